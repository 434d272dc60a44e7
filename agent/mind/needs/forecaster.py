"""Updates a stream's need state with its events, and forecasts its needs."""

import math
from bisect import bisect_right
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from agent.mind.filter.primitives import specialize_entry_point
from agent.mind.needs import kernel
from agent.mind.needs.model import NeedModel
from agent.mind.needs.state import MAX_INSTANCES, NeedRecord, NeedState
from rules.events import Action, ActionAlternative, Fact, format_ground_atom, get_object_kind

MIN_PROBABILITY = 0.05
_UNTRACKED = -1


class Need(Struct, frozen=True, gc=False):
    """A forecast, made at `t`, that the person will begin the model's action on `object`."""

    object: str  # an instance of `kind` that the stream has named, or else `kind`
    kind: str
    p: float
    needed_at: float
    wait_value: float  # the expected utility of not offering now; 0 where that of offering is not positive
    t: float
    utc_offset: float

    def compute_utility(self, waste_cost: float = 1.0) -> float:
        """Return the expected utility of offering now."""
        return self.p - waste_cost * (1.0 - self.p)

    def is_due(self, waste_cost: float = 1.0) -> bool:
        """Return whether to offer now. `waste_cost` must be the one that was given to `forecast`."""
        return self.compute_utility(waste_cost) > self.wait_value


class _EncodedAction(NamedTuple):
    values: kernel.Array  # the `encoded` argument of kernel.record_action
    atom: str
    is_take: bool
    has_unknown_kinds: bool
    has_instances: bool


def get_likeliest_alternative(action: Action) -> Action | ActionAlternative | None:
    """Return the most probable of `action` and its alternatives, or None if no action is more probable."""
    if not action.alternatives:
        return action if action.p >= 0.5 else None
    alternatives: list[Action | ActionAlternative] = [action, *action.alternatives]
    likeliest = max(alternatives, key=attrgetter("p"))
    return likeliest if likeliest.p >= 1.0 - sum(alternative.p for alternative in alternatives) else None


def _hash_name(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), "little", signed=True)


class NeedForecaster:
    """Serves all streams of one model, from one thread. With `is_learning` unset, counts are frozen."""

    def __init__(self, model: NeedModel, is_learning: bool = True) -> None:
        self.model, self.is_learning = model, is_learning
        settings = model.settings
        self._columns = {kind: column for column, kind in enumerate(settings.kinds)}
        self._roles = {role: index for index, role in enumerate(settings.roles, 1)}
        self._encode_action = lru_cache(maxsize=4096)(self._build_encoded_action)
        self._parameters = np.zeros(1, kernel.PARAMETERS)
        for name in kernel.PARAMETERS.names or ():
            if name != "ensemble_starts":
                self._parameters[name] = getattr(settings, name)
        self._parameters["ensemble_starts"] = np.cumsum((0, *settings.tree_counts))
        self._delays = np.array(settings.decision_delays, float)
        self._eligible = np.zeros(settings.column_count, np.uint8)
        self._features = np.zeros((kernel.MAX_CANDIDATES, kernel.FEATURE_COUNT), np.float32)
        self._results = np.zeros((kernel.MAX_CANDIDATES + 1, kernel.RESULT_COLUMN_COUNT))
        self._shared_arrays = (
            *(self._parameters, self._delays, model.keys, model.counts, model.object_counts, model.trees),
            np.zeros((2, kernel.KEY_COUNT), np.int64),
            self._eligible,
            np.zeros((kernel.RATE_ROW_COUNT, settings.column_count), np.float32),
            self._features,
            self._results,
        )
        state = self.create_state()
        personal_arrays = state.context, state.objects, state.rows, state.counts
        self._forecast_needs = specialize_entry_point(
            kernel.forecast_needs, *self._shared_arrays, *personal_arrays, 0.0, 0.0, 0.0, 0.0
        )
        self._learn_interval = specialize_entry_point(
            kernel.learn_interval, *self._get_learning_arrays(state), 0, 0.0, 0.0, 0.0
        )
        self._record_action = specialize_entry_point(
            kernel.record_action,
            self._parameters,
            state.context,
            state.objects,
            np.zeros(3, np.int64),
            0.0,
            0.0,
        )

    def create_state(self) -> NeedState:
        return NeedState(self.model.settings)

    def import_state(self, record: NeedRecord) -> NeedState:
        """Restore the result of `NeedState.export_record`, also that of an earlier model."""
        return NeedState.from_record(self.model.settings, record)

    def observe_action(self, state: NeedState, action: Action, utc_offset: float = 0.0) -> None:
        """Add `action`, once it has ended. A late action counts as having ended with the latest one."""
        alternative = get_likeliest_alternative(action)
        if alternative is None or action.by is not None:
            return
        end = max(action.t if action.until is None else action.until, state.context["anchor_time"].item())
        self._update_counts(state, end, action.t, utc_offset)
        encoded = self._encode_action(alternative.action, alternative.args)
        values = encoded.values
        if encoded.has_unknown_kinds:
            values = values.copy()
            for position, name in enumerate(alternative.args):
                values[3 + 2 * position] = self._find_column(state, name, encoded.is_take and position == 0)
        if encoded.has_instances:
            for position, name in enumerate(alternative.args):
                self._add_instance(state, name, encoded.is_take and position == 0)
        self._record_action(self._parameters, state.context, state.objects, values, action.t, end)
        state.recent_actions = [*state.recent_actions[-2:], encoded.atom]
        if encoded.is_take:
            state.last_taken = encoded.atom

    def observe_fact(self, state: NeedState, fact: Fact) -> None:
        """Add the objects that `fact` names to the candidates, or remove them if it does not hold."""
        holds = fact.holds == (fact.p >= 0.5)
        for position, name in enumerate(fact.args):
            role = fact.fluent, position
            if role not in self.model.settings.listing_roles:
                continue
            column = self._find_column(state, name, holds)
            if column == _UNTRACKED:
                continue
            entry = state.objects[column]
            if holds:
                self._add_instance(state, name, False)
                if not entry["is_listed"]:
                    entry["role"], entry["is_listed"] = self._roles.get(role, 0), 1
                    entry["touched_at"] = max(entry["touched_at"], fact.t)
            else:
                instances = state.instances.get(get_object_kind(name), [])
                if name in instances:
                    instances.remove(name)
                entry["is_listed"] = entry["is_listed"] and bool(instances)
            context = state.context[0]
            if context["anchor_time"] == -math.inf:
                context["anchor_time"] = context["session_start"] = fact.t

    def end_episode(self, state: NeedState, t: float, utc_offset: float = 0.0) -> None:
        """Count the outcomes of the episode that ends at `t`, and clear everything except the counts."""
        self._update_counts(state, t, math.inf, utc_offset)
        state.clear_history()

    def forecast(
        self,
        state: NeedState,
        t: float,
        utc_offset: float = 0.0,
        waste_cost: float = 1.0,
        min_p: float = MIN_PROBABILITY,
    ) -> list[Need]:
        """Return the needs with a probability of at least `min_p`, most probable first. `state` is unchanged."""
        needs = []
        results = self._results[: self._evaluate_candidates(state, t, utc_offset, waste_cost, min_p)]
        for column, p, delay, useful_later, wasted_later in results.tolist():
            if p >= min_p:
                kind = state.get_kind(int(column))
                instances = state.instances.get(kind)
                wait_value = max(0.0, useful_later - waste_cost * wasted_later)
                needs.append(
                    Need(instances[0] if instances else kind, kind, p, t + delay, wait_value, t, utc_offset)
                )
        needs.sort(key=attrgetter("p"), reverse=True)
        return needs

    def compute_next_decision_time(self, state: NeedState, t: float) -> float:
        """Return the first time after `t` at which to forecast if no action arrives, or infinity."""
        anchor_time: float = state.context["anchor_time"].item()
        delays = self.model.settings.decision_delays
        index = bisect_right(delays, t, key=anchor_time.__add__)
        return anchor_time + delays[index] if index < len(delays) else math.inf

    def find_last_decision_time(self, state: NeedState, t: float) -> float:
        """Return the latest action or timer at or before `t`; `t` itself once the timers have run out."""
        anchor_time: float = state.context["anchor_time"].item()
        delays = self.model.settings.decision_delays
        index = bisect_right(delays, t, key=anchor_time.__add__)
        if index == len(delays):
            return t
        return anchor_time + delays[index - 1] if index else min(anchor_time, t)

    def explain_need(self, state: NeedState, need: Need) -> str:
        """Return the counts behind `need`, which `forecast` must have returned since `state` last changed."""
        keys, _, _ = self.describe_decision(state, need.t, need.utc_offset)
        column = self._find_column(state, need.kind, False)
        elapsed = need.t - state.context["anchor_time"].item()
        suffix = f" and {_format_duration(elapsed)} without an action" if elapsed >= 1 else ""
        minute = int((need.t + need.utc_offset) % kernel.DAY // 1200 * 20)
        descriptions = {
            index: f"after {', '.join(state.recent_actions[-length:]) or 'the start'}{suffix}"
            for length, index in enumerate((kernel.UNIGRAM, kernel.BIGRAM, kernel.TRIGRAM), 1)
        }
        descriptions[kernel.TIME_OF_DAY] = f"in the 20 min from {minute // 60:02}:{minute % 60:02}"
        descriptions[kernel.REMAINING_COUNT] = "with this many listed objects left"
        if state.last_taken:
            age = _format_duration(need.t - state.context["last_taken_at"].item())
            descriptions[kernel.LAST_TAKEN] = f"about {age} after {state.last_taken}"
        descriptions[kernel.PRIOR] = "overall"
        counts = {index: self._get_counts(state, keys[index], column) for index in descriptions}
        best = max(counts, key=lambda index: counts[index][0] / (counts[index][1] + kernel.PSEUDO_COUNT))
        hits, trials = counts[best]
        atom = format_ground_atom(self.model.action, (need.kind,))
        return f"{descriptions[best]}, {atom} followed in {hits} of {trials} cases"

    def describe_decision(
        self, state: NeedState, t: float, utc_offset: float
    ) -> tuple[kernel.Array, kernel.Array, kernel.Array]:
        """Return the context keys, the eligible columns and the object states of a decision at `t`."""
        keys, eligible = np.empty(kernel.KEY_COUNT, np.int64), np.empty_like(self._eligible)
        object_states = np.empty((2, len(eligible)), np.int16)
        kernel.describe_decision(
            *(self._parameters, self._delays, state.context, state.objects, float(t), float(utc_offset)),
            *(keys, eligible, object_states),
        )
        return keys, eligible, object_states

    def compute_features(
        self, state: NeedState, t: float, utc_offset: float
    ) -> tuple[list[str], kernel.Array]:
        """Return the candidate kinds at `t`, and one row of kernel.FEATURE_NAMES for each."""
        count = self._evaluate_candidates(state, t, utc_offset, 1.0, math.inf)
        columns = self._results[:count, kernel.KIND].tolist()
        return [state.get_kind(int(column)) for column in columns], self._features[:count].copy()

    def _evaluate_candidates(
        self, state: NeedState, t: float, utc_offset: float, waste_cost: float, min_p: float
    ) -> int:
        anchor_time = state.context["anchor_time"].item()
        if not state.recent_actions and not -math.inf < anchor_time < t:
            return 0  # the facts of an episode's first instant may be incomplete
        return self._forecast_needs(
            *self._shared_arrays,
            state.context,
            state.objects,
            state.rows,
            state.counts,
            max(t, anchor_time),
            utc_offset,
            waste_cost,
            min_p,
        )

    def _get_learning_arrays(self, state: NeedState) -> tuple[kernel.Array, ...]:
        return (
            *(self._parameters, self._delays, self._eligible, state.context, state.objects),
            *(state.pending, state.pending_eligible, state.rows, state.counts),
        )

    def _update_counts(self, state: NeedState, until: float, known_until: float, utc_offset: float) -> None:
        if not self.is_learning:
            state.context["pending_count"] = 0
            return
        step = 0
        while (
            step := self._learn_interval(
                *self._get_learning_arrays(state), step, until, known_until, utc_offset
            )
        ) >= 0:
            state.reserve_rows()

    def _build_encoded_action(self, action: str, args: tuple[str, ...]) -> _EncodedAction:
        kinds = tuple(map(get_object_kind, args))
        atom = format_ground_atom(action, kinds[:1])
        is_take = action == self.model.action and bool(args)
        values = [_hash_name(atom), _hash_name(format_ground_atom(action, kinds)), is_take]
        for position, kind in enumerate(kinds):
            values += self._columns.get(kind, _UNTRACKED), self._roles.get((action, position), 0)
        has_unknown_kinds = any(kind not in self._columns for kind in kinds)
        return _EncodedAction(np.array(values, np.int64), atom, is_take, has_unknown_kinds, kinds != args)

    def _find_column(self, state: NeedState, name: str, may_allocate: bool) -> int:
        kind = get_object_kind(name)
        column = self._columns.get(kind, state.spare_columns.get(kind, _UNTRACKED))
        return state.allocate_column(kind) if column == _UNTRACKED and may_allocate else column

    def _add_instance(self, state: NeedState, name: str, is_taken: bool) -> None:
        """Record the instance `name`. Once taken, it is preferred, unless objects are used only once."""
        kind = get_object_kind(name)
        if kind == name or self._find_column(state, name, False) == _UNTRACKED:
            return
        instances = state.instances.setdefault(kind, [])
        if name in instances:
            if not is_taken:
                return
            instances.remove(name)
        del instances[MAX_INSTANCES - 1 :]
        instances.insert(0 if is_taken and not self.model.settings.is_single_use else len(instances), name)

    def _get_counts(self, state: NeedState, key: int, column: int) -> tuple[int, int]:
        """Return the fitted plus the personal hits and trials of `column` under `key`."""
        rows = state.rows[: state.context["row_count"][0]]
        start, stop = self.model.keys.searchsorted(key), self.model.keys.searchsorted(key, "right")
        pairs = self.model.counts[1 + start : 1 + stop, :2, column].tolist()
        pairs += state.counts[rows["index"][rows["key"] == key], :, column].tolist()
        return sum(hits for hits, _ in pairs), sum(trials for _, trials in pairs)


def _format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
