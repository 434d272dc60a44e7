"""The hypotheses in the workspace, as Python values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.events import MAX_ARGS

_MIN_WEIGHT = 1e-3
_SLOT_SIZE = 3 + MAX_ARGS  # the integers of a `layout.IntentionSlot`


class Slot(NamedTuple):
    intention: int
    position: int
    bound: tuple[int, ...]


class HypothesisList(NamedTuple):
    weights: dict[tuple[Slot, ...], float]  # as published, by active intentions
    last_action: int
    last_action_time: float
    grid_origin: float
    tempo_age: float  # the seconds for which the tempo has run


class HypothesisReader:
    def __init__(self, tables: Any, workspaces: NDArray[Any]) -> None:
        workspace = workspaces[0]
        self._width, self._is_calibrated = int(tables["width"]), bool(tables["calibrated"])
        self._cell_starts = [0.0, *tables["cell_end"][: tables["n_cells"]].tolist()]
        self._clock = workspaces["clock"][
            ["now", "last_action_time", "grid_origin", "last_action", "cell", "n_actions"]
        ]
        self._current = workspaces["hypotheses"]["current"]
        self._sets = [
            (x["n"], x["state"][0], x["weight"][0], x["values"][0])
            for x in np.split(workspace["hypotheses"]["sets"], 2)
        ]
        states = workspace["states"]["items"]
        self._states = states.view(np.int32).reshape(len(states), -1)

    def read_hypotheses(self) -> HypothesisList:
        """Return those that the latest `Engine.update` left, without the negligible ones."""
        now, last_action_time, grid_origin, last_action, cell, action_count = self._clock.item()
        counts, state_ids, weights, values = self._sets[self._current.item()]
        count = counts.item()
        weights = weights[:count]
        if self._is_calibrated and action_count:
            corrected = weights * values[self._width - 1 :: self._width][:count]
            weights = corrected / total if (total := corrected.sum()) > 0 else weights
        merged: dict[tuple[Slot, ...], float] = {}
        for state, weight in zip(self._states[state_ids[:count]].tolist(), weights.tolist(), strict=True):
            if weight >= _MIN_WEIGHT:
                starts = range(1, 1 + state[0] * _SLOT_SIZE, _SLOT_SIZE)
                slots = tuple(
                    [Slot(state[i], state[i + 1], tuple(state[i + 3 : i + _SLOT_SIZE])) for i in starts]
                )
                merged[slots] = merged.get(slots, 0.0) + weight
        tempo_age = max(now - grid_origin, self._cell_starts[cell])
        return HypothesisList(merged, last_action, last_action_time, grid_origin, tempo_age)
