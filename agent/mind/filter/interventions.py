"""Changes to a stream's arrays that are no observation: a skipped interval, and an asserted or denied intention."""

import math
from typing import Any

import numpy as np

from agent.mind.filter.arrays import FilterArrays
from agent.mind.filter.plans.patterns import ObjectIds, bind_step
from agent.mind.kernel.layout import NO_PLAN
from rules.compiler.tables import INITIAL_STEP
from rules.events import MAX_ARGS
from rules.limits import HISTORY

# An assertion conditions the belief if observed events support the intention with this probability.
_MIN_SUPPORTED_P = 0.05
# Otherwise recent actions are aligned with its plan, where a next step is this much likelier than another action.
_STEP_LIKELIHOOD_RATIO = 30.0
_MAX_ALIGNMENTS = 64
_MAX_AGE_FACTOR = 3.0  # times `lasts`; older actions are not aligned
# Positive, so that a denial cannot remove every hypothesis.
_DENIED_WEIGHT = 1e-6

type _SlotRow = tuple[
    int, int, int, ObjectIds, float, float
]  # an `IntentionSlot`, its onset time and support


def skip_interval(tables: Any, clock: Any, t: float) -> None:
    """Move `clock` to `t` with no change to the hypotheses.

    The tempo does not run past the start of its fastest cell: a person who waits is ready to act.
    """
    if not clock["n_hypotheses"] or t <= clock["now"]:
        return
    cell_count = tables["n_cells"]
    cell_ends = tables["cell_end"][:cell_count]
    during = tables["latent_types"]["multiplier"][: tables["n_intentions"], :cell_count]
    multipliers = tables["multiplier_after"][clock["last_action"], :cell_count] * during.max(
        axis=0, initial=1e-9
    )
    peak = int(multipliers.argmax())
    age = max(
        clock["now"] - clock["grid_origin"],
        min(t - clock["grid_origin"], cell_ends[peak - 1] if peak else 0.0),
    )
    clock["now"], clock["grid_origin"] = t, t - age
    clock["cell"] = max(clock["cell"], np.searchsorted(cell_ends, age, "right"))


class BeliefEditor:
    """Edits the hypotheses in `arrays`, which must be committed up to the time of the edit."""

    def __init__(self, tables: Any, arrays: FilterArrays, intention: int, args: ObjectIds) -> None:
        self._tables = tables
        self._arrays = arrays
        self._intention = intention
        self._latent = tables["latent_types"][intention]
        self._args = args + (0,) * (MAX_ARGS - len(args))
        self._done_column = 1 + tables["n_latent_rows"] + intention
        self._onset_column = 1 + tables["n_latent_rows"] + tables["n_intentions"]
        self._weights = arrays.values[: arrays.clock["n_hypotheses"][0], 0]
        self._hypotheses = [self._read_slots(index) for index in range(len(self._weights))]

    def assert_intention(self, since: float) -> None:
        """Make the intention certain. What happened up to `since` belongs to an earlier episode."""
        supported = np.zeros(len(self._weights))
        conditioned = [slots.copy() for slots in self._hypotheses]
        for index, slots in enumerate(conditioned):
            for slot_index, (intention, position, step, bound, onset, support) in enumerate(slots):
                if intention == self._intention and onset > since and (new_bound := self._bind_args(bound)):
                    supported[index] = self._weights[index] * support
                    slots[slot_index] = intention, position, step, new_bound, onset, 1.0
        if supported.sum() >= _MIN_SUPPORTED_P:
            self._store_hypotheses(conditioned, supported)
        else:
            slot = self._align_actions(since)
            self._store_hypotheses(
                [self._insert_slot(slots, slot) for slots in self._hypotheses], self._weights
            )
        if self._tables["calibrated"]:
            self._arrays.values[:, -1] = 1.0

    def deny_intention(self) -> None:
        """Condition on its absence or, if another intention probably runs beside it, only remove it."""
        remaining = [[slot for slot in slots if not self._is_denied(slot)] for slots in self._hypotheses]
        is_denied = np.array([a != b for a, b in zip(remaining, self._hypotheses, strict=True)])
        is_concurrent = is_denied & np.array(list(map(bool, remaining)))
        has_concurrent = self._weights[is_concurrent].sum() > self._weights[is_denied].sum() / 2
        self._store_hypotheses(
            remaining, self._weights * np.where(is_denied & ~has_concurrent, _DENIED_WEIGHT, 1.0)
        )

    def _bind_args(self, bound: ObjectIds) -> ObjectIds | None:
        return bind_step(range(-1, -1 - MAX_ARGS, -1), self._args, bound)

    def _is_denied(self, slot: _SlotRow) -> bool:
        """Denying an argument leaves the hypotheses in which that argument is not yet known."""
        intention, _, _, bound, _, _ = slot
        is_known = all(value or not arg for value, arg in zip(bound, self._args, strict=True))
        return intention == self._intention and is_known and self._bind_args(bound) is not None

    def _insert_slot(self, slots: list[_SlotRow], slot: _SlotRow) -> list[_SlotRow]:
        """Remove the intentions that it excludes and, past `focus`, those with the least support."""
        others = [x for x in slots if x[0] != self._intention and not self._latent["excludes"][x[0]]]
        others.sort(key=lambda other: -other[-1])
        return sorted([slot, *others[: self._tables["max_active"] - 1]])

    def _align_actions(self, since: float) -> _SlotRow:
        """Return the intention at the plan position that best explains the recent actions (Viterbi)."""
        clock, start = self._arrays.clock[0], int(self._latent["start_node"])
        now, nodes, edges = float(clock["now"]), self._tables["nodes"], self._tables["edges"]
        since = max(since, now - _MAX_AGE_FACTOR / self._latent["termination_rate"])
        facts = self._arrays.facts[: min(clock["n_history_facts"], HISTORY)]
        facts = np.sort(facts[(facts["t"] > since) & (facts["p"] >= 0.5)], order="serial")
        initial = start, self._args
        paths = {initial: (0.0, now)}  # by position and bound objects: the score and the onset time
        for fact in facts if start != NO_PLAN else ():
            for (node, bound), (score, onset) in list(paths.items()):
                steps = edges[nodes["first_edge"][node] : nodes["end_edge"][node]]
                for step in steps[steps["action"] == fact["predicate"]]:
                    if new_bound := bind_step(step["args"].tolist(), fact["args"].tolist(), bound):
                        key, new_onset = (int(step["target"]), new_bound), min(onset, float(fact["t"]))
                        if nodes["first_edge"][key[0]] == nodes["end_edge"][key[0]]:
                            key, new_onset = initial, now  # that episode is complete
                        path = score + math.log(_STEP_LIKELIHOOD_RATIO * step["fraction"]), new_onset
                        paths[key] = max(path, paths.get(key, path))
            ranked = sorted(paths, key=paths.__getitem__, reverse=True)
            paths = {key: paths[key] for key in ranked[:_MAX_ALIGNMENTS]}
        (position, bound), (_, onset) = next(iter(paths.items()))
        step_after = INITIAL_STEP if onset == now else int(self._latent["step_after"][clock["last_action"]])
        return self._intention, position, step_after, bound, onset, 1.0

    def _read_slots(self, index: int) -> list[_SlotRow]:
        count, slots = self._arrays.states[index].item()
        values = self._arrays.values[index, self._onset_column :].tolist()
        return [
            (intention, position, step, tuple(bound.tolist()), values[2 * i], values[2 * i + 1])
            for i, (intention, position, step, bound) in enumerate(slots[:count].tolist())
        ]

    def _store_hypotheses(self, hypotheses: list[list[_SlotRow]], weights: Any) -> None:
        """Keep the hypotheses that have a weight. The intention no longer counts as done."""
        states, values, kept = self._arrays.states, self._arrays.values, np.flatnonzero(weights > 0)
        normalized = weights[kept] / weights.sum()
        self._arrays.clock["n_hypotheses"] = count = len(kept)
        values[:count] = values[kept]
        values[:count, 0], values[:count, self._done_column] = normalized, 0.0
        for index, slots in enumerate(hypotheses[x] for x in kept):
            states["n"][index] = len(slots)
            for i, slot in enumerate(slots):
                states["slots"][index, i] = slot[:4]
                values[index, self._onset_column + 2 * i :][:2] = slot[4:]
