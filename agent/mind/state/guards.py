"""Guards whose value was lost. An assist that depends on one does not start until it is observed again.

`StreamState.unknown_facts` holds patterns. One with a wildcard stays, with `observed_facts` as its exceptions.
"""

from collections.abc import Iterable, Iterator

from agent.mind.state.records import StreamState
from rules.events import Action, Fact
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, ground_arguments, is_same_object, match_atom
from rules.world.axioms import Axioms
from rules.world.state import Assignment, WorldEvent
from rules.world.store import Pattern, matches_pattern

_MAX_PATTERNS = 1024


class Guards:
    """The stored fluents on which a model's assists depend."""

    def __init__(self, model: Model, axioms: Axioms) -> None:
        self._axioms = axioms
        initially_true = {name for name, _ in axioms.initially}
        self.patterns: set[Pattern] = set()
        for rule in model.get_statements(s.AssistRule):
            for term in rule.body:
                if term.kind != "atom" or model.get_sort(atom := term.atoms[0]) != "fluent":
                    continue
                # A lost fact reads as false, which already blocks a plain positive condition.
                if term.negated or atom.name in axioms.derived or atom.name in initially_true:
                    self.patterns.update(
                        self._expand_pattern((atom.name, ground_arguments(atom, {})), frozenset())
                    )
        # Each frame of tracks gives the spatial relations again.
        self.patterns = {pattern for pattern in self.patterns if pattern[0] not in model.relations}

    def is_unknown(self, state: StreamState, query: Pattern) -> bool:
        """Whether the value of a condition on `query` depends on a lost fact."""
        if query[0] in self._axioms.derived and _fits_any_pattern(query, state.observed_facts):
            return False
        return any(
            matches_pattern(pattern, unknown)
            and not (UNKNOWN in unknown[1] and _fits_any_pattern(pattern, state.observed_facts))
            for pattern in self._expand_pattern(query, frozenset())
            for unknown in state.unknown_facts
        )

    def mark_lost(self, state: StreamState, facts: Iterable[Pattern]) -> None:
        """Mark those of `facts` as unknown that a guard reads."""
        if not (lost := {fact for fact in facts if _fits_any_pattern(fact, self.patterns)}):
            return
        state.unknown_facts |= lost
        state.observed_facts -= lost
        if len(state.unknown_facts) > _MAX_PATTERNS:
            state.unknown_facts = self.generalize_facts(state.unknown_facts)
            state.observed_facts = set()

    def generalize_facts(self, facts: Iterable[Pattern]) -> set[Pattern]:
        """Return the model's own patterns that fit any of `facts`."""
        return {pattern for fact in facts for pattern in self.patterns if matches_pattern(pattern, fact)}

    def get_observed_patterns(self, event: WorldEvent) -> list[Pattern]:
        """Return the patterns whose value `event` determines, whatever it was before."""
        if isinstance(event, Assignment):
            return list(event.fluents)
        if event.p < 0.5:
            return []
        if isinstance(event, Fact):
            fact = event.fluent, event.args
            if self._axioms.arity.get(event.fluent) != len(event.args) or UNKNOWN in event.args:
                return []
            return [fact, *self._axioms.get_conflict_patterns(fact)] if event.holds else [fact]
        return list(self._get_effects(event))

    def _get_effects(self, action: Action) -> Iterator[Pattern]:
        for effect, p, bindings, body in self._axioms.get_instances(
            action.action, action.args, action.by, False
        ):
            if p >= 0.5 and not body:
                fact = effect.fluent.name, ground_arguments(effect.fluent, bindings)
                yield fact
                if effect.initiates:
                    yield from self._axioms.get_conflict_patterns(fact)

    def _expand_pattern(self, pattern: Pattern, visited: frozenset[Pattern]) -> Iterator[Pattern]:
        """Yield `pattern`, and the patterns from which it is derived."""
        name, args = pattern
        if name not in self._axioms.derived or name in self._axioms.started:
            yield pattern
        for rule in self._axioms.derived.get(name, ()) if pattern not in visited else ():
            bindings = match_atom(rule.fluent, args, {})
            if bindings is None and UNKNOWN not in args:
                continue
            for atom in (atom for term in rule.body for atom in term.atoms):
                yield from self._expand_pattern(
                    (atom.name, ground_arguments(atom, bindings or {})), visited | {pattern}
                )


def mark_facts_observed(state: StreamState, patterns: Iterable[Pattern]) -> None:
    for pattern in patterns:
        state.unknown_facts -= {
            unknown for unknown in state.unknown_facts if _covers_pattern(pattern, unknown)
        }
        if len(state.observed_facts) >= _MAX_PATTERNS:
            state.observed_facts.remove(min(state.observed_facts))
        state.observed_facts.add(pattern)
    if not state.unknown_facts:
        state.observed_facts = set()


def _covers_pattern(general: Pattern, specific: Pattern) -> bool:
    return general[0] == specific[0] and all(
        a == UNKNOWN or (b != UNKNOWN and is_same_object(a, b))
        for a, b in zip(general[1], specific[1], strict=False)
    )


def _fits_any_pattern(pattern: Pattern, others: Iterable[Pattern]) -> bool:
    return any(matches_pattern(pattern, other) for other in others)
