"""All possible matches of the counted rules in a range of cells, for any mental history.

Cell c has two points: 2c, its midpoint, for a mental event, and 2c + 1, its end, for an action. A slot is one
of the filter's partial-match rows, and an update is one point adding to one slot.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.encoder.timeline import GridTimeline
from agent.mind.filter.primitives import evaluate_soft_relation
from rules.compiler.bodies import build_scope
from rules.compiler.program import Program
from rules.compiler.tables import NONE
from rules.matching import build_pattern
from rules.syntax import nodes as s
from rules.unify import match_atom

# `source` is the last update of the slot being extended, or NONE where a match begins. `entry` is the point
# at which the update joins its slot: its own, or a later one if its first slot has aged out.
UPDATE = np.dtype(
    [
        ("slot", "i8"),
        ("entry", "i8"),
        ("rule", "i8"),
        ("terms", "i8"),
        ("point", "i8"),
        ("predicate", "i8"),
        ("source", "i8"),
        ("weight", "f8"),
        ("complete", "?"),
    ],
    align=True,
)

# The filter merges a soft rule's rows by their counts. Those are unknown here, so more slots are kept.
_MAX_SOFT_SLOTS = 512


class _PartialMatch(NamedTuple):
    mask: int = 0
    times: tuple[tuple[int, float], ...] = ()
    bound: tuple[tuple[s.Variable, str], ...] = ()


class _RuleMatcher:
    """Matches one compiled counted rule."""

    def __init__(self, program: Program, index: int) -> None:
        tables = program.tables[0]
        counted = tables["excitation_rules"][index]
        rule = program.model.statements[tables["rules"][counted["rule"]]["statement"]]
        assert isinstance(rule, s.Rule)
        pattern = build_pattern(program.model, rule)
        self._atoms, self.kernels, self._scope = pattern.terms, pattern.kernels, build_scope(rule.body)
        self._reach = counted["reach"].tolist()
        self._needs, self._span = counted["needs"].tolist(), counted["span"].tolist()
        self._keep_times = counted["keep_times"].tolist()
        self._keep_variables = counted["keep_variables"].tolist()
        self.predicates: list[int] = counted["predicate"][: counted["n_terms"]].tolist()
        self.complete = (1 << len(self.predicates)) - 1
        self.max_slots = _MAX_SOFT_SLOTS if self.kernels else int(counted["end_row"] - counted["first_row"])

    def is_expired(self, partial: _PartialMatch, t: float) -> bool:
        waiting = [term for term in range(len(self.predicates)) if not partial.mask >> term & 1]
        return any(t - earlier > self._span[i][term] for i, earlier in partial.times for term in waiting)

    def merge_old_times(self, partial: _PartialMatch, t: float) -> _PartialMatch:
        """For a soft rule, replace the times beyond the kernel's reach with -inf, since they are equivalent."""
        times = tuple((i, x if t - x <= self._reach[i] else -math.inf) for i, x in partial.times)
        return partial._replace(times=times)

    def compute_weight(self, partial: _PartialMatch, term: int, t: float) -> float:
        weight = 1.0
        for first, second, ordered, limit, soft in self.kernels:
            times = dict((*partial.times, (term, t)))
            if term in (first, second) and first in times and second in times:
                weight *= evaluate_soft_relation(times[second] - times[first], ordered, limit, soft)
        return weight

    def extend_match(
        self, partial: _PartialMatch, term: int, args: tuple[str, ...], t: float
    ) -> _PartialMatch | None:
        if partial.mask >> term & 1 or self._needs[term] & ~partial.mask:
            return None
        atom, bound = self._atoms[term], dict(partial.bound)
        bindings = match_atom(atom, args, bound) if atom.args else bound
        if bindings is None:
            return None
        mask = partial.mask | 1 << term
        keep_times, keep_variables = self._keep_times[mask], self._keep_variables[mask]
        if not (keep_times or keep_variables):
            return _PartialMatch(mask)
        times = sorted((i, earlier) for i, earlier in (*partial.times, (term, t)) if keep_times >> i & 1)
        kept = [(v, bindings[v]) for v, n in self._scope.items() if v in bindings and keep_variables >> n & 1]
        return _PartialMatch(mask, tuple(times), tuple(kept))


class _EventPoint(NamedTuple):
    position: int
    t: float
    episode: int
    predicates: range  # the events that may occur there
    args: tuple[str, ...]


def _iter_points(program: Program, timeline: GridTimeline, cells: slice) -> Iterator[_EventPoint]:
    latent = range(program.names.first_latent, program.names.first_latent + len(program.names.latent_types))
    for c, (t, until, episode, action_index, action, is_open, _) in enumerate(timeline.cells[cells].tolist()):
        if is_open:
            yield _EventPoint(2 * c, (t + until) / 2, episode, latent, ())
        if action != NONE:
            yield _EventPoint(
                2 * c + 1, until, episode, range(action, action + 1), timeline.actions[action_index].args
            )


class _MatchSlots:
    """The updates so far, and each open slot's index and updates, least recently updated first."""

    def __init__(self) -> None:
        self.updates: list[tuple[Any, ...]] = []
        self.open: dict[_PartialMatch, tuple[int, list[int]]] = {}
        self._indices = count()

    def add_update(self, partial: _PartialMatch, entry: int, update: tuple[Any, ...]) -> None:
        slot, indices = self.open.pop(partial) if partial in self.open else (next(self._indices), [])
        self.open[partial] = slot, indices
        indices.append(len(self.updates))
        self.updates.append((slot, entry, *update))

    def expire_matches(self, matcher: _RuleMatcher, point: _EventPoint) -> None:
        for partial in [partial for partial in self.open if partial.times]:
            if matcher.is_expired(partial, point.t):
                del self.open[partial]
            elif matcher.kernels and (older := matcher.merge_old_times(partial, point.t)) != partial:
                for update in self.open.pop(partial)[1]:
                    self.add_update(older, point.position, self.updates[update][2:])


def list_updates(program: Program, timeline: GridTimeline, cells: slice) -> NDArray[Any]:
    """Return UPDATE records, by rule and then by entry point."""
    points, slots = list(_iter_points(program, timeline, cells)), _MatchSlots()
    for rule in range(program.tables[0]["n_excitation_rules"]):
        matcher, episode = _RuleMatcher(program, rule), NONE
        for point in points:
            if point.episode != episode:
                slots.open, episode = {}, point.episode
            terms = [i for i, predicate in enumerate(matcher.predicates) if predicate in point.predicates]
            if not terms:
                continue
            slots.expire_matches(matcher, point)
            # Listed first, so that a point cannot extend a match that it made itself.
            for partial, source in [
                (_PartialMatch(), NONE),
                *((p, indices[-1]) for p, (_, indices) in slots.open.items()),
            ]:
                for term in terms:
                    if extended := matcher.extend_match(partial, term, point.args, point.t):
                        size, done = extended.mask.bit_count(), extended.mask == matcher.complete
                        weight = matcher.compute_weight(partial, term, point.t)
                        update = rule, size, point.position, matcher.predicates[term], source, weight, done
                        slots.add_update(extended, point.position, update)
            while len(slots.open) > matcher.max_slots:
                del slots.open[next(p for p in slots.open if p.mask != matcher.complete)]
    return np.array(slots.updates, UPDATE)
