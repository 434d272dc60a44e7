"""Supervised training on labels and the filter's posterior samples, for models that the decoder cannot score."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent.learn.batch import encode_episodes, list_label_indices
from agent.learn.encoder.network import MASKED_LOGIT, AttentionEncoder, EncoderInputs, EncoderOutput
from agent.learn.encoder.timeline import GridTimeline
from agent.mind.filter.primitives import MENTAL_EVENT, NO_INTENTION, ONSET, ONSET_AT_ACTION, UNLABELLED
from rules.compiler.program import Program

_DRAWS = 32
_BATCH_SIZE = 512
# Every fifth block of 25 actions is held out for early stopping.
_FOLD_ACTIONS, _FOLD_COUNT = 25, 5
_VALIDATION_INTERVAL, _STALL_LIMIT = 20, 8


def sample_posterior(
    program: Program, timeline: GridTimeline, draws: int, seed: int = 0
) -> NDArray[np.float32]:
    """Return, per cell and mental event, the fraction of posterior samples that contain it, given any labels."""
    batch = encode_episodes(program, timeline.episodes)
    if program.names.intentions:
        batch = batch.apply_labels(list_label_indices(timeline.episodes, program.names.intentions))
    cells = timeline.cells
    ends = np.flatnonzero(cells["action"] >= 0)
    # Complex numbers sort by their real part first: here by episode, and then by time.
    order = cells["episode"] + 1j * cells["until"]
    probabilities = np.zeros((len(cells), len(program.names.latent_types)), np.float32)
    for history in batch.run_filter(program.tables, draws=draws, seed=seed).histories:
        events = history[np.isin(history["kind"], (ONSET, MENTAL_EVENT, ONSET_AT_ACTION))]
        episode = np.searchsorted(batch.stream_starts, events["event"], "right") - 1
        cell = np.searchsorted(order, episode + 0.5j * (events["t"] + events["until"]))
        opened = events["kind"] == ONSET_AT_ACTION
        cell[opened] = ends[np.searchsorted(batch.actions, events["event"][opened])]
        # Facts can extend an episode beyond the cells that its actions span.
        inside = cell < timeline.first_cell[episode + 1]
        np.add.at(probabilities, (cell[inside], events["latent_type"][inside]), 1 / draws)
    return probabilities


class _Targets(NamedTuple):
    mental: Tensor  # by cell
    label: Tensor  # by cell: a column of `EncoderOutput.active`, or UNLABELLED

    def compute_loss(self, cells: Tensor, encoded: EncoderOutput) -> Tensor:
        label = self.label[cells]
        named = encoded.active.gather(1, label.clamp(min=0)[:, None])[:, 0] * (label != UNLABELLED)
        return -(self.mental[cells] * encoded.mental).sum() - named.sum()


def _build_targets(program: Program, timeline: GridTimeline, inputs: EncoderInputs) -> _Targets:
    device, intentions = inputs.action_index.device, program.names.intentions
    sampled = torch.tensor(sample_posterior(program, timeline, _DRAWS), device=device)
    sampled *= inputs.offset > MASKED_LOGIT
    mental = torch.cat([(1 - sampled.sum(1, keepdim=True)).relu(), sampled], 1)
    label = torch.full_like(inputs.action_index, UNLABELLED)
    if intentions:
        indices = list_label_indices(timeline.episodes, intentions)
        label[inputs.has_action] = torch.tensor(
            np.where(indices == NO_INTENTION, len(intentions), indices), device=device
        )
    return _Targets(mental / mental.sum(1, keepdim=True), label)


def train_supervised(
    encoder: AttentionEncoder, program: Program, timeline: GridTimeline, inputs: EncoderInputs, steps: int
) -> Iterator[None]:
    """Yield after each step, and finally restore the weights with the lowest validation loss."""
    targets = _build_targets(program, timeline, inputs)
    encoder.labelled.fill_(bool((targets.label != UNLABELLED).any()))
    held_out = inputs.action_index // _FOLD_ACTIONS % _FOLD_COUNT == _FOLD_COUNT - 1
    train = (~held_out).nonzero()[:, 0]
    validation = held_out.nonzero()[:, 0] if held_out.any() else train
    validation = validation[torch.randperm(len(validation))[: 16 * _BATCH_SIZE]]
    optimizer = torch.optim.AdamW(encoder.parameters(), 3e-3, weight_decay=0.05)
    best, best_loss, stall_count = deepcopy(encoder.state_dict()), torch.inf, 0
    for step in range(steps):
        cells = train[torch.randint(len(train), (_BATCH_SIZE,))]
        optimizer.zero_grad()
        torch.autograd.backward(targets.compute_loss(cells, encoder(inputs, cells)))
        optimizer.step()
        if (step + 1) % _VALIDATION_INTERVAL == 0 or step + 1 == steps:
            loss = sum(float(targets.compute_loss(*x)) for x in encoder.encode_chunks(inputs, validation))
            stall_count += 1
            if loss < best_loss:
                best, best_loss, stall_count = deepcopy(encoder.state_dict()), loss, 0
            if stall_count == _STALL_LIMIT:
                break
        yield
    encoder.load_state_dict(best)
