"""Episodes concatenated on the filter's time grid, as flat arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.learn.corpus import Episode
from agent.learn.weights.initialization import get_observed_interval
from rules.compiler.program import Program
from rules.compiler.symbols import Tables
from rules.compiler.tables import NONE
from rules.events import Action, get_effective_time

# As in the filter, a very wide cell allows mental events only in its last few subcells.
_MAX_SUBCELLS = 8

# `action` is the kind of the action at the cell's end, or NONE. `action_index` counts the timeline's actions
# before the cell, and `tempo` multiplies the action rates within it.
CELL = np.dtype(
    [
        ("t", "f8"),
        ("until", "f8"),
        ("episode", "i8"),
        ("action_index", "i8"),
        ("action", "i8"),
        ("open", "?"),
        ("tempo", "f8"),
    ],
    align=True,
)


@dataclass(frozen=True)
class GridTimeline:
    episodes: Sequence[Episode]
    cells: NDArray[Any]
    first_cell: NDArray[np.int64]  # by episode, followed by the total
    first_action: NDArray[np.int64]  # likewise
    actions: list[Action]

    @property
    def widths(self) -> NDArray[np.float64]:
        widths: NDArray[np.float64] = self.cells["until"] - self.cells["t"]
        return widths


def ensure_window(program: Program, episode: Episode) -> Episode:
    """If `episode` has no window, give it one from the filter's start time to its last action."""
    if episode.window:
        return episode
    start, end = get_observed_interval(episode)
    start -= float(program.tables[0]["lead_in"])
    return replace(episode, events=list(episode.actions), window=(start, end))


def build_timeline(program: Program, episodes: Sequence[Episode]) -> GridTimeline:
    tables, n_actions = program.tables[0], len(program.names.actions)
    kinds, grid = {name: n for n, name in enumerate(program.names.actions)}, _TimeGrid(tables)
    parts, actions, first_action = [], list[Action](), [0]
    for index, episode in enumerate(episodes):
        now, end = ensure_window(program, episode).window or (0.0, 0.0)
        cells, last, first = [], n_actions, int(tables["first_cell"])
        for action in [*episode.actions, None]:
            until = get_effective_time(action) if action else end
            # Every action ends a cell, even if no time has passed.
            subcells = list(grid.split_gap(now, until, first))
            if action and not subcells:
                subcells = [(now, now, first, False)]
            kind = kinds.get(action.action, n_actions) if action else NONE
            cells += [
                (a, b, index, len(actions), kind if b == until else NONE, is_open, grid.tempo[last][cell])
                for a, b, cell, is_open in subcells
            ]
            actions += [action] if action else []
            now, last, first = until, kind, 0
        parts.append(np.array(cells, CELL))
        first_action.append(len(actions))
    first_cell = np.cumsum([0, *map(len, parts)])
    return GridTimeline(
        episodes, np.concatenate(parts, dtype=CELL), first_cell, np.array(first_action), actions
    )


class _TimeGrid:
    def __init__(self, tables: Tables) -> None:
        n = tables["n_cells"]
        self._ends, self._widest = tables["cell_end"][:n].tolist(), float(tables["widest_cell"])
        self.tempo = (
            tables["multiplier_after"][: tables["n_actions"] + 1, :n] * tables["multiplier_idle"][:n]
        ).tolist()

    def split_gap(self, anchor: float, until: float, cell: int) -> Iterator[tuple[float, float, int, bool]]:
        """Yield each subcell's start, end and table cell, and whether mental events can occur in it."""
        now = anchor
        while now < until:
            while anchor + self._ends[cell] <= now:
                cell += 1
            end = min(until, anchor + self._ends[cell])
            count = math.ceil((end - now) / self._widest - 1e-6)
            is_open = count <= _MAX_SUBCELLS + 1
            if count > 1:
                end = now + (end - now) / count if is_open else end - _MAX_SUBCELLS * self._widest
            yield now, end, cell, is_open
            now = end
