"""Trains the encoder jointly with the decoder, alternating with the rule search."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from agent.learn.corpus import Episode
from agent.learn.counted.search import discover
from agent.learn.encoder.decoder import Decoder, is_decodable
from agent.learn.encoder.elbo import compute_log_likelihood, sample_elbo
from agent.learn.encoder.imitation import train_supervised
from agent.learn.encoder.network import AttentionEncoder, build_inputs, select_device
from agent.learn.encoder.timeline import build_timeline
from agent.learn.encoder.windows import DecoderWindow, cut_windows
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import get_effective_time
from rules.model import Model

MAX_STEPS = 1500
_MIN_STEPS, _EPOCHS = 300, 30
_ENCODER_RATE, _DECODER_RATE = 5e-3, 1e-2
_MAX_TAU, _MIN_TAU = 0.3, 0.1  # temperatures of the Gumbel-softmax


def fit_encoder(
    model: Model,
    episodes: Sequence[Episode],
    progress: Callable[[int, int], None] | None = None,
    refine_rules: bool = True,
    *,
    causal: bool = False,
    steps: int | None = None,
    seed: int = 0,
) -> tuple[Model, AttentionEncoder]:
    """Return the trained model and its encoder.

    Without `refine_rules` only weights change, and only if the likelihood rises. `progress` is called with
    the completed and total step counts.
    """
    if not model.get_names("mental", "intention"):
        raise UserError("the model has no mental event or intention, so an encoder has nothing to infer")
    if not any(episode.actions for episode in episodes):
        raise UserError("cannot train the encoder: the recordings contain no actions of a person")
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        trainer = _Trainer(model, episodes, causal)
        steps = steps or trainer.get_default_steps()
        for done, _ in enumerate(trainer.train_network(steps, refine_rules), 1):
            if progress:
                progress(done, steps)
    return trainer.state.model, trainer.encoder


class _ModelState:
    """A model with its compiled program and its training inputs for `episodes`."""

    def __init__(self, model: Model, episodes: Sequence[Episode]) -> None:
        self.model, self._episodes, self.program = model, episodes, compile_model(model)
        self.decodable = is_decodable(model, episodes)
        self.timeline = build_timeline(self.program, episodes)
        self.inputs = build_inputs(self.program, self.timeline, select_device())

    @cached_property
    def windows(self) -> list[DecoderWindow]:
        return cut_windows(self.program, self.timeline, select_device())

    @cached_property
    def log_likelihood(self) -> float:
        return compute_log_likelihood(self.program, self._episodes)


class _Trainer:
    def __init__(self, model: Model, episodes: Sequence[Episode], causal: bool) -> None:
        self.state, self._episodes = _ModelState(model, episodes), episodes
        gaps = np.concatenate(
            [np.diff([get_effective_time(action) for action in e.actions]) for e in episodes]
        )
        self._scale = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
        self.encoder = AttentionEncoder(self.state.program, self._scale, causal).to(select_device())

    def get_default_steps(self) -> int:
        if not self.state.decodable:
            return MAX_STEPS
        return min(max(_EPOCHS * len(self.state.windows), _MIN_STEPS), MAX_STEPS)

    def train_network(self, steps: int, refine_rules: bool) -> Iterator[None]:
        """Yield after each step."""
        phase_steps = steps // 6
        if self.state.decodable:
            # Train the encoder alone first, since an untrained one would drive the mental weights to zero.
            yield from self._maximize_elbo(phase_steps)
            yield from self._maximize_elbo(2 * phase_steps, jointly=True)
            steps -= 3 * phase_steps
            if refine_rules:
                self._set_model(_ModelState(discover(self.state.model, self._episodes), self._episodes))
            if refine_rules and self.state.decodable:
                yield from self._maximize_elbo(phase_steps, jointly=True)
                steps -= phase_steps
        if self.state.decodable:
            yield from self._maximize_elbo(steps, anneal=True)
        else:
            yield from train_supervised(
                self.encoder, self.state.program, self.state.timeline, self.state.inputs, steps
            )

    def _maximize_elbo(self, steps: int, jointly: bool = False, anneal: bool = False) -> Iterator[None]:
        state = self.state
        decoder = Decoder(state.program).to(select_device()).requires_grad_(jointly)
        optimizer, order = torch.optim.Adam(self.encoder.parameters()), list[int]()
        optimizer.add_param_group({"params": decoder.parameters()})
        for step in range(steps):
            fraction = step / steps
            annealed = fraction if anneal else 0.0
            optimizer.param_groups[0]["lr"] = _ENCODER_RATE * (1 + math.cos(math.pi * annealed)) / 2
            optimizer.param_groups[1]["lr"] = _DECODER_RATE * min(2 - 2 * fraction, 1)
            temperature = _MAX_TAU * (_MIN_TAU / _MAX_TAU) ** annealed
            order = order or torch.randperm(len(state.windows)).tolist()
            window = state.windows[order.pop()]
            optimizer.zero_grad()
            log_p = self.encoder(state.inputs, window.cells).mental
            torch.autograd.backward(-sample_elbo(decoder, window, log_p, temperature))
            optimizer.step()
            yield
        # The ELBO favours weights that suit the encoder, so accept them only by the filter's likelihood.
        if jointly:
            updated = _ModelState(decoder.export_model(), self._episodes)
            if updated.log_likelihood > state.log_likelihood:
                self._set_model(updated)

    def _set_model(self, state: _ModelState) -> None:
        old, new = self.state.program.names, state.program.names
        if (old.actions, old.latent_types, old.objects) != (new.actions, new.latent_types, new.objects):
            self.encoder = AttentionEncoder(state.program, self._scale, self.encoder.causal).to(
                select_device()
            )
        self.state = state
