"""Conditions and derived fluents, solved against the fluents with a nonzero probability."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from rules.events import get_object_kind
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings, are_distinct, ground_arguments, match_atom
from rules.world.formulas import Formula, build_literal, combine_formulas, negate_formula
from rules.world.store import Ground, Pattern, Store, get_denial, matches_pattern

# Work limits for one prover, which serves one event.
MAX_DEPTH = 32
MAX_RECURSIVE_GOALS = 200
MAX_JOIN_STEPS = 50_000
_MIN_JOIN_STEPS = 16  # for each further join, so that its first matches are still found


class DerivationRules(Protocol):
    """The part of `rules.world.axioms.Axioms` that a prover reads."""

    derived: dict[str, list[s.Derived]]
    recursive: set[str]
    unique_with_derived: set[str]

    def get_conflict_patterns(self, fluent: Ground) -> list[Pattern]: ...


class Derivation(NamedTuple):
    """A ground body. It holds if all of `present` hold, and none of `absent`."""

    present: tuple[Ground, ...]
    absent: tuple[Ground, ...]


def order_for_solving(body: Iterable[s.Term]) -> tuple[s.Term, ...]:
    """Put inequalities and negations last, when their variables are bound."""
    return tuple(sorted(body, key=lambda term: (term.negated, term.kind == "unequal")))


def find_candidates(store: Store, atom: s.Atom, bindings: Bindings) -> Iterator[tuple[Ground, Bindings]]:
    """Yield the fluents that match `atom`, sorted so that the store's insertion order has no effect."""
    for fluent in sorted(store.find_fluents(atom.name, ground_arguments(atom, bindings))):
        if (bound := match_atom(atom, fluent[1], bindings)) is not None:
            yield fluent, bound


class Prover:
    """`stored` has what events have set. `materialized` also has every derived fluent that may hold."""

    def __init__(self, axioms: DerivationRules, stored: Store, materialized: Store) -> None:
        self._axioms = axioms
        self._stored = stored
        self._materialized = materialized
        self._proving: list[Ground] = []
        self._derivations: dict[Ground, list[Derivation]] = {}
        self._join_steps = MAX_JOIN_STEPS
        self.recursive_goal_count = 0
        self.hit_limit = False

    def build_formula(self, fluent: Ground) -> Formula:
        """Return the condition for `fluent` in terms of stored fluents. Circular proofs are excluded."""
        if fluent in self._proving:
            return False
        stored_value = self.build_stored_literal(fluent)
        if stored_value is True or fluent[0] not in self._axioms.derived:
            return stored_value
        blocked = combine_formulas("or", map(self.build_stored_literal, self.list_blockers(fluent)))
        if blocked is True:
            return stored_value
        derived = combine_formulas("and", (self.build_derivation_formula(fluent), negate_formula(blocked)))
        return combine_formulas("or", (stored_value, derived))

    def build_stored_literal(self, fluent: Ground) -> Formula:
        return build_literal(fluent, self._stored.p.get(fluent, 0.0))

    def build_derivation_formula(self, fluent: Ground) -> Formula:
        """Return the condition under which the rules derive `fluent`, whatever has been stored about it."""
        if fluent[0] not in self._axioms.derived:
            return False
        if self._proving:
            self.recursive_goal_count += fluent[0] in self._axioms.recursive
            self.hit_limit |= (
                self.recursive_goal_count > MAX_RECURSIVE_GOALS or len(self._proving) >= MAX_DEPTH
            )
            if self.hit_limit:
                return self._materialized.p.get(fluent) == 1
        self._proving.append(fluent)
        formula = combine_formulas("or", map(self._build_body_formula, self.iter_derivations(fluent)))
        self._proving.pop()
        return formula

    def list_blockers(self, fluent: Ground) -> list[Ground]:
        """Return the stored fluents that override a derivation of `fluent`: its denial and its `unique` conflicts."""
        if fluent[0] not in self._axioms.unique_with_derived:
            return [get_denial(fluent)]
        patterns = self._axioms.get_conflict_patterns(fluent)
        conflicts = {other for pattern in patterns for other in self._stored.find_fluents(*pattern)}
        return [get_denial(fluent), *sorted(conflicts - {fluent})]

    def iter_derivations(self, fluent: Ground) -> Iterator[Derivation]:
        """A recursive fluent is visited many times, so its derivations are cached."""
        if fluent[0] not in self._axioms.recursive:
            return self._find_derivations(fluent)
        if fluent not in self._derivations:
            self._derivations[fluent] = list(self._find_derivations(fluent))
        return iter(self._derivations[fluent])

    def _find_derivations(self, fluent: Ground) -> Iterator[Derivation]:
        for rule in self._axioms.derived.get(fluent[0], ()):
            if (bindings := match_atom(rule.fluent, fluent[1], {})) is not None:
                for bound, present in self._join_body(rule.body, bindings):
                    if ground_arguments(rule.fluent, bound) == fluent[1]:
                        yield Derivation(present, self._find_negated_fluents(rule.body, bound))

    def solve_body(self, body: Sequence[s.Term], bindings: Bindings) -> Iterator[tuple[Bindings, Formula]]:
        """Yield the bindings and the condition of each possible match of `body`.

        A variable that `bindings` gives as a kind stays that kind, even if a condition matched an instance.
        """
        for bound, present in self._join_body(body, bindings):
            formula = self._build_body_formula(Derivation(present, self._find_negated_fluents(body, bound)))
            if formula is not False:
                yield {**bound, **bindings}, formula

    def find_dependents(self, fluent: Ground, rule: s.Derived, term: s.Term) -> Iterator[Ground]:
        """Yield the conclusions of `rule` that a change to `fluent` could affect through `term`."""
        bindings = match_atom(term.atoms[0], fluent[1], {})
        if bindings is None:
            return
        if term.negated:
            # A negated instance also affects conclusions about its kind, so it must not narrow them.
            bindings = {variable: get_object_kind(value) for variable, value in bindings.items()}
        yield from self._iter_conclusions(rule, bindings)

    def find_derivable_fluents(self, pattern: Pattern) -> Iterator[Ground]:
        """Yield the fluents that match `pattern` and may have a derivation, even an overridden one."""
        for rule in self._axioms.derived.get(pattern[0], ()):
            # As a kind, a value matches conclusions about both the kind and its instances.
            kinds = {
                variable: get_object_kind(value)
                for variable, value in zip(rule.fluent.args, pattern[1], strict=True)
                if isinstance(variable, s.Variable) and value != UNKNOWN
            }
            yield from (x for x in self._iter_conclusions(rule, kinds) if matches_pattern(pattern, x))

    def _iter_conclusions(self, rule: s.Derived, bindings: Bindings) -> Iterator[Ground]:
        if not rule.fluent.variables:
            yield rule.fluent.name, ground_arguments(rule.fluent, {})
            return
        for bound, _ in self._join_body(rule.body, bindings):
            yield rule.fluent.name, ground_arguments(rule.fluent, bound)

    def _build_body_formula(self, derivation: Derivation) -> Formula:
        def iter_literals() -> Iterator[Formula]:
            yield from map(self.build_formula, derivation.present)
            yield from map(negate_formula, map(self.build_formula, derivation.absent))

        return combine_formulas("and", iter_literals())

    def _find_negated_fluents(self, body: Sequence[s.Term], bindings: Bindings) -> tuple[Ground, ...]:
        atoms = (term.atoms[0] for term in body if term.negated)
        absent = tuple(x for atom in atoms for x, _ in find_candidates(self._materialized, atom, bindings))
        self._join_steps -= len(absent)
        return absent

    def _join_body(
        self, body: Sequence[s.Term], bindings: Bindings
    ) -> Iterator[tuple[Bindings, tuple[Ground, ...]]]:
        """Yield each match of the positive conditions and the inequalities."""
        if self._join_steps <= 0:
            self.hit_limit = True
            self._join_steps = _MIN_JOIN_STEPS
        return self._join_terms(body, bindings)

    def _join_terms(
        self, body: Sequence[s.Term], bindings: Bindings
    ) -> Iterator[tuple[Bindings, tuple[Ground, ...]]]:
        if not body or body[0].negated or not body[0].atoms:
            if all(are_distinct(term.sides, bindings) for term in body if term.sides):
                yield bindings, ()
            return
        for fluent, bound in find_candidates(self._materialized, body[0].atoms[0], bindings):
            if self._join_steps <= 0:
                self.hit_limit = True
                return
            self._join_steps -= 1
            for final_bindings, present in self._join_terms(body[1:], bound):
                yield final_bindings, (fluent, *present)
