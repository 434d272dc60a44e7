"""The history of some fluents over a recording: their probability at any time, its causes, and intervals."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile, zip_longest
from typing import NamedTuple

from rules.duplicates import drop_duplicates
from rules.errors import InputError
from rules.events import (
    Action,
    End,
    Event,
    Fact,
    Heartbeat,
    Signals,
    format_ground_atom,
    get_effective_time,
)
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import match_atom
from rules.world.axioms import Axioms
from rules.world.queries import Cause, Query, QueryResult, build_answer, build_match
from rules.world.samples import SampledWorld
from rules.world.scenes import get_scene_name, localize_facts, update_scene_facts
from rules.world.signals import convert_signals_to_facts
from rules.world.state import Assignment, World, get_event_time
from rules.world.store import Changes, Ground

MAX_CAUSES = 16

TimelineEvent = Action | Fact | Assignment | End
# A time, and whether it is just after: an action's effect does not hold at the action's own instant.
Instant = tuple[float, bool]
_BEGINNING = -math.inf, False


class _Change(NamedTuple):
    at: Instant
    p: float
    event: TimelineEvent | None


def sort_events(model: Model, events: Iterable[Event | Assignment]) -> list[TimelineEvent]:
    """Sort `events` stably by time, dropping duplicates and converting signals to facts."""
    kept: list[TimelineEvent] = []
    ended: dict[str, float] = {}
    signals: dict[str, list[Event]] = defaultdict(list)
    for event in drop_duplicates(events):
        if not isinstance(event, TimelineEvent | Signals):
            continue
        if get_event_time(event) < ended.get(event.stream, -math.inf):
            raise InputError(
                f"the clock of stream {event.stream} goes back after its end at t={ended[event.stream]}, "
                "so a time is ambiguous; give each episode a stream of its own"
            )
        if isinstance(event, End):
            ended[event.stream] = event.t
        if isinstance(event, Signals | End):
            signals[event.stream].append(event)
        if not isinstance(event, Signals):
            kept.append(event)
    for stream, own in signals.items():
        final_heartbeat = Heartbeat(stream, 1e300, True)
        measured = convert_signals_to_facts(
            model.get_statements(s.SignalFluent), [*sorted(own, key=get_effective_time), final_heartbeat]
        )
        kept += [event for event in measured if isinstance(event, Fact)]
    return sorted(kept, key=get_event_time)


@dataclass
class _StreamHistory:
    """One stream's world, and each change to the queried fluents."""

    world: World | SampledWorld
    changes: dict[Ground, list[_Change]] = field(default_factory=dict)
    now: Instant = _BEGINNING
    inexact_from: Instant = (math.inf, True)
    live: bool = False
    end: End | None = None  # if that was its last event


class Timeline:
    """Tracks the fluents that match `atoms`: exactly or, given a number of `samples`, by Monte Carlo."""

    def __init__(
        self,
        axioms: Axioms,
        atoms: Iterable[s.Atom],
        events: Sequence[TimelineEvent],
        samples: int = 0,
        seed: int = 0,
    ) -> None:
        self._axioms = axioms
        self._samples = samples
        self._seed = seed
        self._is_queried = cache(partial(_matches_any_atom, set(atoms)))
        self._scenes: dict[str, dict[str, _StreamHistory]] = defaultdict(dict)
        self._scene_facts: dict[str, Changes] = defaultdict(dict)
        for stream in dict.fromkeys(event.stream for event in events):
            self._get_history(stream)
        for event in events:
            self._apply_event(event)

    def _get_history(self, stream: str) -> _StreamHistory:
        histories = self._scenes[self._get_scene(stream)]
        if stream not in histories:
            history = histories[stream] = _StreamHistory(self._create_world())
            self._record_changes(history, history.world.facts, _BEGINNING, None)
        return histories[stream]

    def _get_scene(self, stream: str) -> str:
        return get_scene_name(stream) if self._axioms.shared else stream

    def _create_world(self) -> World | SampledWorld:
        return SampledWorld(self._axioms, self._samples, self._seed) if self._samples else World(self._axioms)

    def _apply_event(self, event: TimelineEvent) -> None:
        scene = self._get_scene(event.stream)
        at = get_event_time(event), isinstance(event, Action | End)
        histories, scene_facts = self._scenes[scene], self._scene_facts[scene]
        own = histories[event.stream]
        own.end = event if isinstance(event, End) else None
        own.live = own.end is None
        if isinstance(event, End):
            is_scene_empty = not any(history.live for history in histories.values())
            if is_scene_empty:
                scene_facts.clear()
            for stream, history in histories.items() if is_scene_empty else [(event.stream, own)]:
                old, history.world = history.world, self._create_world()
                history.world.assign_fluents(localize_facts(stream, scene_facts))
                self._record_changes(history, dict.fromkeys(old.facts, 0.0) | history.world.facts, at, event)
            return
        self._record_changes(own, changes := own.world.apply_event(event), at, event)
        if self._axioms.shared and (
            updates := update_scene_facts(self._axioms, scene_facts, event.stream, changes)
        ):
            for stream, history in histories.items():
                if history is not own:
                    self._record_changes(
                        history, history.world.assign_fluents(localize_facts(stream, updates)), at, event
                    )

    def _record_changes(
        self, history: _StreamHistory, changes: Changes, at: Instant, event: TimelineEvent | None
    ) -> None:
        history.now = max(history.now, at)
        if not history.world.exact:
            history.inexact_from = min(history.inexact_from, history.now)
        for fluent in filter(self._is_queried, changes):
            past = history.changes.setdefault(fluent, [])
            if changes[fluent] != (past[-1].p if past else 0.0):
                # A frame is ordered after its actions, but describes the instant before their effects.
                is_assigned = isinstance(event, Assignment) and fluent in event.fluents
                since = max(at, past[-1].at if past else at) if is_assigned else history.now
                past.append(_Change(since, changes[fluent], event))

    def answer_query(self, query: Query, stream: str, threshold: float | None = None) -> QueryResult:
        """A query without a time refers to the end. With a `threshold`, each match has its intervals."""
        history = self._get_history(stream)
        matches = []
        at = (math.inf if query.t is None else query.t), False
        for fluent, changes in history.changes.items():
            bindings = match_atom(query.atom, fluent[1], {}) if fluent[0] == query.atom.name else None
            if bindings is None:
                continue
            past = changes[: bisect_right(changes, at, key=lambda change: change.at)]
            while query.t is None and history.end and past and isinstance(past[-1].event, End):
                past.pop()
            match = build_match(fluent, past[-1].p if past else 0.0, bindings)
            match.because = _list_causes(fluent, past, stream)
            match.intervals = None if threshold is None else _compute_intervals(changes, threshold)
            # List a fluent that does not hold only if the query names all its arguments.
            if match.p or match.intervals or (past and fluent[1] == query.atom.args):
                matches.append(match)
        return build_answer(query, stream, matches, at < history.inexact_from)


def _matches_any_atom(atoms: set[s.Atom], fluent: Ground) -> bool:
    return any(atom.name == fluent[0] and match_atom(atom, fluent[1], {}) is not None for atom in atoms)


def _list_causes(fluent: Ground, past: list[_Change], stream: str) -> list[Cause]:
    """Return the events that changed `fluent` since it was last certain, or the one that made it certain."""
    if past and isinstance(past[-1].event, Assignment) and fluent in past[-1].event.fluents:
        past = past[-1:]  # a frame replaces a relation's probability
    uncertain = list(takewhile(lambda change: 0 < change.p < 1, reversed(past[-MAX_CAUSES:])))
    return [_build_cause(change.event, stream) for change in uncertain[::-1] or past[-1:] if change.event]


def _build_cause(event: TimelineEvent, stream: str) -> Cause:
    other = None if event.stream == stream else event.stream
    if isinstance(event, Assignment):
        return Cause(event.t, "frame", stream=other)
    text, by = "end", None
    if isinstance(event, Action):
        text, by = format_ground_atom(event.action, event.args), event.by
    elif isinstance(event, Fact):
        text = f"observed {'' if event.holds else 'not '}{format_ground_atom(event.fluent, event.args)}"
    return Cause(get_effective_time(event), text, event.id, by, other)


def _compute_intervals(changes: list[_Change], threshold: float) -> list[tuple[float | None, float | None]]:
    """Return the maximal intervals with a probability of at least `threshold`. None means unbounded."""
    edges: list[float] = []
    for (t, _), p, _ in changes:
        if (p >= threshold) != len(edges) % 2:
            # Two crossings at one instant leave neither a gap nor an interval.
            if edges and edges[-1] == t:
                edges.pop()
            else:
                edges.append(t)
    times = [t if t > -math.inf else None for t in edges]
    return list(zip_longest(times[::2], times[1::2]))
