"""Conditions on time: `time`, `for` and `no action for`, and when each next changes between events."""

import math
from collections.abc import Iterable, Iterator

from agent.mind.decide.context import DecisionContext
from agent.mind.filter.engine import Engine
from agent.mind.state.records import StreamState
from rules.syntax import nodes as s
from rules.world.store import Changes, Pattern, matches_pattern

SECONDS_PER_DAY = 86400
_TOLERANCE = 1e-6  # so that a duration holds at its own deadline


class FactTimer:
    """Records since when each fluent under a `for` has been true, or false, with probability `threshold`."""

    def __init__(self, terms: Iterable[s.Term], threshold: float) -> None:
        durations = [(term.atoms[0].name, term.duration) for term in terms if term.duration and term.atoms]
        self.fluents = {name for name, _ in durations}
        self._max_duration = max((duration for _, duration in durations), default=0.0)
        self._threshold = threshold

    def record_changes(self, state: StreamState, changes: Changes, t: float) -> None:
        for fact, p in changes.items():
            if fact[0] not in self.fluents:
                continue
            if p >= self._threshold:
                state.true_since.setdefault(fact, t)
            else:
                state.true_since.pop(fact, None)
            if 1 - p < self._threshold:
                state.false_since[fact] = math.inf
            elif state.false_since.get(fact) == math.inf:
                # An entry older than every duration reads the same as none.
                oldest = t - self._max_duration
                state.false_since = {
                    other: since for other, since in state.false_since.items() if since > oldest
                }
                state.false_since[fact] = t

    def synchronize_facts(self, state: StreamState, facts: Changes) -> None:
        """Start the missing timers and drop the unused, after a model edit or at the start of an episode."""
        state.true_since = {fact: t for fact, t in state.true_since.items() if fact[0] in self.fluents}
        state.false_since = {fact: t for fact, t in state.false_since.items() if fact[0] in self.fluents}
        if self.fluents:
            self.record_changes(state, dict.fromkeys(state.false_since, 0.0) | facts, state.now)


def has_elapsed(since: float, duration: float | None, t: float) -> bool:
    return duration is None or t - since >= duration - _TOLERANCE


def get_false_since(state: StreamState, pattern: Pattern) -> float:
    """Return since when no fact has fitted `pattern`."""
    return max(
        (since for fact, since in state.false_since.items() if matches_pattern(pattern, fact)),
        default=state.started_at,
    )


def is_in_time_range(context: DecisionContext, term: s.Term) -> bool:
    start, length = _get_time_range(term)
    elapsed = (context.t + context.engine.encoder.get_utc_offset(context.t) - start) % SECONDS_PER_DAY
    return elapsed < length and has_elapsed(0.0, term.duration, elapsed)


def list_change_times(context: DecisionContext, term: s.Term) -> Iterator[float]:
    """Yield the future times at which a timed term can change with no event."""
    state, duration = context.state, term.duration or 0.0
    if term.minutes:
        start, length = _get_time_range(term)
        times = (
            get_next_occurrence(context.engine, context.t, start + offset) for offset in (duration, length)
        )
        yield from (t for t in times if t < context.max_time_of_day)
        return
    name = term.atoms[0].name if term.atoms else ""
    if term.kind == "inactivity":
        starts = [state.last_action_at]
    elif name in state.intentions:
        starts = [state.intentions[name].t]
    elif term.negated:
        starts = [state.started_at, *(since for fact, since in state.false_since.items() if fact[0] == name)]
    else:
        starts = [since for fact, since in state.true_since.items() if fact[0] == name]
    yield from (since + duration for since in starts if not has_elapsed(since, duration, context.t))


def _get_time_range(term: s.Term) -> tuple[float, float]:
    """Return the second of the day at which the term becomes true, and for how long it stays so."""
    start, stop = (60 * minute for minute in term.minutes or ())
    length = (stop - start) % SECONDS_PER_DAY or SECONDS_PER_DAY
    return (stop, SECONDS_PER_DAY - length) if term.negated else (start, length)


def get_next_occurrence(engine: Engine, t: float, second_of_day: float) -> float:
    """Return the first time after `t` at which the model's zone has this time of day."""
    get_utc_offset = engine.encoder.get_utc_offset
    offset = get_utc_offset(t)
    day_count = (t + offset - second_of_day) // SECONDS_PER_DAY + 1
    occurrence = day_count * SECONDS_PER_DAY + second_of_day - offset
    # Where the zone's offset changes meanwhile, the earlier time is safe: a decision there sets the next timer.
    adjusted = occurrence + offset - get_utc_offset(occurrence)
    return adjusted if t < adjusted < occurrence else occurrence
