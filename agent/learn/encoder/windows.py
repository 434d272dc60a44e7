"""Splits a timeline into fixed-size windows, so that the decoder's time and memory are linear."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent.learn.encoder.matches import list_updates
from agent.learn.encoder.timeline import GridTimeline
from rules.compiler.program import Program
from rules.compiler.tables import NONE

WINDOW_CELLS = 1024
# A window inside an episode gets unscored context of this many times the longest decay, up to a limit.
_CONTEXT_DECAYS = 12
_CONTEXT_CELLS = 4 * WINDOW_CELLS


class MatchLevel(NamedTuple):
    """The updates of matches of one size, by slot. The index NONE reads the padding after a level."""

    rule: Tensor
    point: Tensor
    predicate: Tensor
    source: Tensor  # in the level below
    source_age: Tensor
    weight: Tensor  # of the soft relations that the update completes
    gap: Tensor  # seconds since the slot's last update
    continues: Tensor  # False at a slot's first update
    max_length: int


class DecoderWindow(NamedTuple):
    cells: Tensor  # in the timeline
    scored: Tensor  # by cell, as are the next five
    width: Tensor
    open: Tensor
    tempo: Tensor
    action: Tensor
    tied: Tensor  # the cell's action came at the same time as the one before
    levels: list[MatchLevel]
    latest: Tensor  # by point and rule: the last complete match before it, among all levels, or NONE
    age: Tensor  # that match's age at the point before


def cut_windows(
    program: Program, timeline: GridTimeline, device: torch.device, size: int = WINDOW_CELLS
) -> list[DecoderWindow]:
    tables, cells, windows = program.tables[0], timeline.cells, []
    reach = _CONTEXT_DECAYS * tables["excitation_rules"]["decay"][: tables["n_excitation_rules"]].max(
        initial=0.0
    )
    for start in range(0, len(cells), size):
        earliest = max(timeline.first_cell[cells["episode"][start]], start - _CONTEXT_CELLS)
        first = earliest + np.searchsorted(cells["until"][earliest:start], cells["t"][start] - reach)
        span = slice(int(first), min(start + size, len(cells)))
        windows.append(_build_window(program, timeline, span, start, device))
    return windows


def _build_window(
    program: Program, timeline: GridTimeline, span: slice, start: int, device: torch.device
) -> DecoderWindow:
    def to_tensors(*arrays: NDArray[Any]) -> Any:
        return [
            torch.tensor(a.astype(np.float32 if a.dtype == float else a.dtype), device=device) for a in arrays
        ]

    cells, updates = timeline.cells[span], list_updates(program, timeline, span)
    width, index = cells["until"] - cells["t"], np.arange(span.start, span.stop)
    times = np.stack([cells["t"] + width / 2, cells["until"]], 1).ravel()
    t = times[updates["entry"]]
    in_level, overall = np.full(len(updates) + 1, NONE), np.full(len(updates) + 1, NONE)
    levels, offset = [], 0
    for size in range(1, updates["terms"].max(initial=0) + 1):
        rows = np.flatnonzero(updates["terms"] == size)
        rows = rows[np.argsort(updates["slot"][rows], kind="stable")]
        level = updates[rows]
        in_level[rows] = np.arange(len(rows))
        overall[rows] = offset + in_level[rows]
        offset += len(rows)
        continues = np.diff(level["slot"], prepend=NONE) == 0
        source_age = t[rows] - np.where(level["source"] == NONE, times[level["point"]], t[level["source"]])
        gap = np.diff(t[rows], prepend=0.0) * continues
        links = level["rule"], level["point"], level["predicate"], in_level[level["source"]]
        longest = int(np.unique(level["slot"], return_counts=True)[1].max())
        levels.append(
            MatchLevel._make([*to_tensors(*links, source_age, level["weight"], gap, continues), longest])
        )
    latest = _find_latest_complete_match(
        updates, np.repeat(cells["episode"], 2), program.tables[0]["n_excitation_rules"]
    )
    before = np.stack([cells["t"], cells["t"] + width / 2], 1).reshape(-1, 1)
    age = np.where(latest == NONE, 0.0, before - np.append(t, 0.0)[latest])
    by_cell = index, index >= start, width, cells["open"], cells["tempo"], cells["action"], width == 0
    return DecoderWindow._make([*to_tensors(*by_cell), levels, *to_tensors(overall[latest], age)])


def _find_latest_complete_match(
    updates: NDArray[Any], episodes: NDArray[np.int64], n_rules: int
) -> NDArray[np.int64]:
    latest = np.full((len(episodes), n_rules), NONE)
    for rule in range(n_rules):
        rows = np.flatnonzero(updates["complete"] & (updates["rule"] == rule))
        if len(rows):
            index = np.searchsorted(updates["point"][rows], np.arange(len(episodes))) - 1
            found = (index >= 0) & (episodes[updates["point"][rows[index]]] == episodes)
            latest[found, rule] = rows[index[found]]
    return latest
