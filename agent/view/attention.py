"""The encoder's attention for the streams that a report shows. Importing this loads torch."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from typing import Any

from agent.learn.corpus import Episode
from agent.learn.encoder import smoothing, storage
from agent.view.timeline import StreamTimeline
from rules.model import Model

MAX_CELLS = 3000  # for the whole report
_MAX_ACTIONS = 10  # per cell, those with the largest weights


def compute_attention_maps(
    model: Model, rules_file: str, timelines: Sequence[StreamTimeline], episodes: Sequence[Episode]
) -> list[list[Any]]:
    """Return each timeline's first cells, as the time and the attended actions with each head's weight."""
    encoder = storage.load_encoder(model, rules_file)
    maps = []
    for timeline in timelines:
        shown = set(map(id, timeline.actions))
        matching = [
            e for e in episodes if e.stream == timeline.stream and not shown.isdisjoint(map(id, e.actions))
        ]
        cells = (
            c for c in smoothing.smooth(model, encoder, matching, attention=True) if c.until >= timeline.start
        )
        maps.append(
            [
                (cell.until, _select_attended_actions(cell))
                for cell in islice(cells, MAX_CELLS // len(timelines))
            ]
        )
    return maps


def _select_attended_actions(cell: smoothing.SmoothedCell) -> list[tuple[float, str, list[float]]]:
    attended = nlargest(_MAX_ACTIONS, cell.attention or (), key=lambda it: max(it.heads))
    return [(it.t, it.action, [round(weight, 2) for weight in it.heads]) for it in attended]
