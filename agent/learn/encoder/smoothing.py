"""Applies a trained encoder to whole recordings."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from msgspec import Struct

from agent.learn.corpus import Episode
from agent.learn.encoder.decoder import Decoder, is_decodable
from agent.learn.encoder.elbo import compute_log_likelihood, estimate_total_elbo
from agent.learn.encoder.network import AttentionEncoder, build_inputs, select_device
from agent.learn.encoder.timeline import GridTimeline, build_timeline, ensure_window
from agent.learn.encoder.windows import cut_windows
from agent.mind.filter.engine import MIN_PUBLISHED_P
from rules.compiler.program import compile_model
from rules.compiler.tables import NONE
from rules.events import get_effective_time
from rules.model import Model


class AttendedAction(Struct, gc=False):
    """An action, and the weight that each head gave it."""

    t: float
    action: str
    heads: list[float]


class SmoothedCell(Struct, omit_defaults=True, gc=False):
    """`p` is the probability of each mental event or intention onset between `t` and `until`."""

    stream: str
    t: float
    until: float
    p: dict[str, float]
    action: str | None = None  # the one at `until`
    intentions: dict[str, float] | None = None  # active at that action
    attention: list[AttendedAction] | None = None


def smooth(
    model: Model, encoder: AttentionEncoder, episodes: Sequence[Episode], attention: bool = False
) -> Iterator[SmoothedCell]:
    """Yield the cells of each episode in time order."""
    if not episodes:
        return
    program, labelled = compile_model(model), bool(encoder.labelled)
    timeline, names = build_timeline(program, episodes), program.names
    inputs = build_inputs(program, timeline, select_device())
    for chunk, encoded in encoder.encode_chunks(
        inputs, torch.arange(len(timeline.cells), device=select_device())
    ):
        cells = timeline.cells[chunk.cpu().numpy()].tolist()
        mental, active = encoded.mental[:, 1:].exp().tolist(), encoded.active[:, :-1].exp().tolist()
        for row, (t, until, episode, action_index, action, _, _) in enumerate(cells):
            p = _label_probabilities(names.latent_types, mental[row])
            cell = SmoothedCell(episodes[episode].stream, round(t, 6), round(until, 6), p)
            if action != NONE:
                cell.action = timeline.actions[action_index].action
                cell.intentions = _label_probabilities(names.intentions, active[row]) if labelled else None
            if attention:
                cell.attention = _list_attended_actions(
                    timeline, encoded.neighbours[row], encoded.attention[row]
                )
            yield cell


def _label_probabilities(names: list[str], probabilities: list[float]) -> dict[str, float]:
    return {name: round(p, 6) for name, p in zip(names, probabilities, strict=True) if p >= MIN_PUBLISHED_P}


def _list_attended_actions(timeline: GridTimeline, neighbours: Any, attention: Any) -> list[AttendedAction]:
    return [
        AttendedAction(
            get_effective_time(timeline.actions[n]), timeline.actions[n].action, [round(x, 4) for x in heads]
        )
        for n, heads in zip(neighbours.tolist(), attention.T.tolist(), strict=True)
        if n != NONE
    ]


def compute_elbo(
    model: Model, encoder: AttentionEncoder, episodes: Sequence[Episode], draws: int = 4
) -> float | None:
    """Return the ELBO of the filter's log likelihood, or None if the decoder does not cover the model."""
    program = compile_model(model)
    if not is_decodable(model, episodes) or program.tables[0]["arity"].any():
        return None
    timeline, device = build_timeline(program, episodes), select_device()
    inputs, windows = build_inputs(program, timeline, device), cut_windows(program, timeline, device)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        bound = estimate_total_elbo(encoder, Decoder(program).to(device), inputs, windows, draws)
    # The decoder scores the time to an episode's first action, on which the filter conditions.
    if unwindowed := [episode for episode in episodes if not episode.window]:
        for sign, subset in (
            (1, unwindowed),
            (-1, [ensure_window(program, episode) for episode in unwindowed]),
        ):
            bound += sign * compute_log_likelihood(program, subset)
    return bound
