"""One stream's world: the probability of each fluent, and what events do to it."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct

from rules.events import Action, ActionAlternative, Event, Fact, get_effective_time
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings
from rules.world import groups as g
from rules.world.axioms import Axioms
from rules.world.estimates import Estimator
from rules.world.formulas import Formula, combine_formulas, negate_formula
from rules.world.joint import JointDistribution
from rules.world.proofs import Prover, find_candidates
from rules.world.steps import Branches, Step, build_steps, find_conflicts
from rules.world.store import DENIAL_PREFIX, Changes, Ground, Store, get_denial

MAX_FLUENTS = 2048
MAX_DERIVED = 512  # of MAX_FLUENTS are reserved for derived fluents, in a model that has any
_MAX_FAST_WRITE = 64  # a batch this small cannot evict its own fluents
_MAX_RECURSIVE_WORK = 5000  # replaces `joint.MAX_WORK` where a recursive rule is involved


class Assignment(Struct, frozen=True):
    """Probabilities from outside the calculus, which replace the current ones."""

    stream: str
    t: float
    fluents: Changes


WorldEvent = Action | Fact | Assignment


def get_event_time(event: Event | Assignment) -> float:
    return event.t if isinstance(event, Assignment) else get_effective_time(event)


class WorldSnapshot(NamedTuple):
    stored: Changes
    materialized: Changes
    groups: dict[Ground, g.Group]
    exact: bool
    as_declared: bool

    def export_derived_state(self) -> object:
        """Return everything but `stored`, as plain data."""
        return self.materialized, _export_groups(self.groups), self.exact, self.as_declared

    @classmethod
    def from_state(cls, stored: Changes, derived_state: Any) -> WorldSnapshot:
        materialized, groups, exact, as_declared = derived_state
        return cls(stored, materialized, _import_groups(groups), exact, as_declared)


EMPTY = WorldSnapshot({}, {}, {}, exact=True, as_declared=False)  # without even the initial fluents


class World:
    """Each method that takes an event returns the fluents whose probability changed.

    >>> from rules.load import parse_model
    >>> world = World(Axioms(parse_model("action go(place). fluent at(place). 0.8 :: go(P) initiates at(P).")))
    >>> world.apply_event(Action("bob", 1.0, "go", ("yard",), p=0.5))
    {('at', ('yard',)): 0.4}
    >>> world.probability("at", "yard"), world.probability("at", "hall")
    (0.4, 0.0)
    """

    def __init__(self, axioms: Axioms, snapshot: WorldSnapshot | None = None) -> None:
        stored, materialized, groups, exact, self._as_declared = snapshot or EMPTY
        self._axioms = axioms
        self.evicted_facts: set[Ground] = set()  # dropped from a full table; the reader clears it
        self._stored = Store(stored)
        self._materialized = Store(materialized) if axioms.derived else None
        self._joint = JointDistribution(dict(groups))
        self._joint.exact = exact
        if snapshot is None:
            self.assign_fluents(axioms.initially)
            self._as_declared = True
        if self._materialized and not stored:
            self._update_derived(self._materialized, axioms.negation_only_heads)

    def take_snapshot(self) -> WorldSnapshot:
        materialized = dict(self._materialized.p) if self._materialized else {}
        return WorldSnapshot(
            dict(self._stored.p), materialized, dict(self._joint.groups), self.exact, self._as_declared
        )

    def export_derived_state(self) -> object:
        """Return everything but `stored_facts`, as plain data."""
        materialized = self._materialized.export_state() if self._materialized else None
        groups = _export_groups(self._joint.groups)
        return self._stored.export_state()[1], materialized, groups, self.exact, self._as_declared

    @classmethod
    def import_state(cls, axioms: Axioms, stored_facts: Changes, derived_state: Any) -> World:
        world = cls.__new__(cls)
        index, materialized, groups, exact, world._as_declared = derived_state
        world._axioms = axioms
        world.evicted_facts = set()
        world._stored = Store.import_state(stored_facts, index)
        world._materialized = Store.import_state(*materialized) if materialized else None
        world._joint = JointDistribution(_import_groups(groups))
        world._joint.exact = exact
        return world

    @property
    def stored_facts(self) -> Changes:
        """The fluents that hold a value of their own, without the derived ones. Do not change it."""
        return self._stored.p

    @property
    def facts(self) -> Changes:
        """Every fluent that may hold. Do not change it."""
        return (self._materialized or self._stored).p

    @property
    def exact(self) -> bool:
        """False once a limit has been passed, and answers may be approximate."""
        return self._joint.exact

    def probability(self, name: str, *args: str) -> float:
        return (self._materialized or self._stored).p.get((name, args), 0.0)

    def may_hold(self, name: str, args: tuple[str, ...]) -> bool:
        """Return whether any fluent matches `args` (objects, kinds or `_`): a fast test before `find_matches`."""
        return bool((self._materialized or self._stored).find_fluents(name, args))

    def find_matches(self, atom: s.Atom, bindings: Bindings) -> list[tuple[Ground, float, Bindings]]:
        """Return each fluent that may hold and matches `atom`, with its probability and bindings."""
        store = self._materialized or self._stored
        return [(fluent, store.p[fluent], bound) for fluent, bound in find_candidates(store, atom, bindings)]

    def get_any_probability(self, atom: s.Atom, bindings: Bindings) -> float:
        found = self.find_matches(atom, bindings)
        if len(found) < 2:
            return found[0][1] if found else 0.0
        prover, joint = self._create_prover(), JointDistribution(self._joint.groups)
        formula = combine_formulas("or", (prover.build_formula(fluent) for fluent, _, _ in found))
        if prover.hit_limit:
            return 1 - math.prod(1 - p for _, p, _ in found)
        return _compute_bounded_probability(joint, formula, self._stored.p, prover)

    def apply_event(self, event: WorldEvent) -> Changes:
        if isinstance(event, Action):
            return self.apply_action(event)
        return self.apply_fact(event) if isinstance(event, Fact) else self.assign_fluents(event.fluents)

    def apply_action(self, action: Action) -> Changes:
        if action.action not in self._axioms.actions_with_effects and not action.alternatives:
            return {}
        certain = action.p == 1 and not action.alternatives
        if certain and (fast_effects := self._axioms.get_fast_effects(action, self._as_declared)):
            row = fast_effects.constants + action.args
            after = self._stored.find_terminated_fluents(fast_effects.ends, row)
            for name, get_arguments in fast_effects.starts:
                after[name, get_arguments(row)] = 1.0
            return self.overwrite_facts(after) if after else after
        alternatives: Iterable[Action | ActionAlternative] = (action, *action.alternatives)
        return self._apply_branches(
            [(x.p, steps) for x in alternatives if x.p and (steps := self.build_steps(x, action.by))]
        )

    def build_steps(self, alternative: Action | ActionAlternative, by: str | None) -> list[Step]:
        """Return the steps of an action in the current state."""
        instances = self._axioms.get_instances(alternative.action, alternative.args, by, self._as_declared)
        prover = self._create_prover()
        steps = build_steps(instances, self._axioms, self._stored, prover)
        self._joint.exact &= not prover.hit_limit
        return steps

    def apply_fact(self, fact: Fact) -> Changes:
        """Apply an observation that is correct with probability `fact.p`, and otherwise uninformative.

        Condition on a value that was possible. Set one that was not, since an unobserved event caused it.
        """
        axioms, fluent = self._axioms, (fact.fluent, fact.args)
        if axioms.arity.get(fact.fluent) != len(fact.args) or UNKNOWN in fact.args or not fact.p:
            return {}
        if fact.fluent in axioms.derived:
            return self._apply_derived_fact(fact)
        if fluent in self._joint.groups and (changes := self._condition_on(fact)) is not None:
            return changes
        if fact.fluent in axioms.static and self.probability(fact.fluent, *fact.args) != fact.holds:
            self._as_declared = False
        ends = find_conflicts(fluent, axioms, self._stored) if fact.holds else (fluent,)
        if fact.p < 1:
            return self._apply_branches([(1.0, [Step(ends, fluent if fact.holds else None, fact.p)])])
        return self.overwrite_facts(dict.fromkeys(ends, 0.0) | {fluent: float(fact.holds)})

    def assign_fluents(self, fluents: Changes) -> Changes:
        """Set probabilities directly. The fluents become independent, except for `unique` constraints."""
        if self._axioms.static and not self._axioms.static.isdisjoint(name for name, _ in fluents):
            self._as_declared = False
        self._joint.detach_fluents(fluents)
        return self._write_marginals(fluents, [fluent for fluent, p in fluents.items() if 0 < p < 1])

    def overwrite_facts(self, certain: Changes) -> Changes:
        """Make each fluent true or false, whatever it was."""
        if self._joint.groups:
            self._joint.detach_fluents(certain)
        if self._materialized or len(certain) > _MAX_FAST_WRITE:
            return self._write_marginals(certain)
        changes = self._stored.write_probabilities(certain)
        excess = len(self._stored.p) - MAX_FLUENTS
        return changes | self._evict_oldest_fluents(excess) if excess > 0 else changes

    def _create_prover(self) -> Prover:
        return Prover(self._axioms, self._stored, self._materialized or self._stored)

    def _condition_on(self, fact: Fact) -> Changes | None:
        """Return None if `fact` had probability 0, or a limit prevents conditioning on it."""
        prover = self._create_prover()
        formula = prover.build_formula((fact.fluent, fact.args))
        if prover.hit_limit:
            self._joint.exact = False
            return None
        after = self._joint.condition_on(
            formula if fact.holds else negate_formula(formula), fact.p, self._stored.p
        )
        return None if after is None else self._write_marginals(after)

    def _apply_derived_fact(self, fact: Fact) -> Changes:
        """Condition on `fact` if possible. Otherwise store it, or its denial, which overrides the rules."""
        axioms, fluent = self._axioms, (fact.fluent, fact.args)
        conditioned = self._condition_on(fact)
        prover, denial = self._create_prover(), get_denial(fluent)
        if not fact.holds:
            step = Step((fluent,), denial, fact.p)
            return self._apply_branches([(1.0, [step])]) if conditioned is None else conditioned
        conflicts = self._find_derivable_conflicts(fluent, prover)
        if conditioned is not None:
            # Where the rules derive both `fluent` and a conflict, the observed one wins.
            holds = prover.build_formula(fluent)
            steps = [
                Step((), get_denial(x), fact.p, combine_formulas("and", (holds, prover.build_formula(x))))
                for x in conflicts
            ]
            steps = [step for step in steps if self._is_possible(step.condition, prover)]
            return conditioned | self._apply_branches([(1.0, steps)]) if steps else conditioned
        ends = (*find_conflicts(fluent, axioms, self._stored), denial)
        if fact.fluent in axioms.started and prover.build_derivation_formula(fluent) is not True:
            # The stored value overrides the conflicts until an action ends it.
            steps = [Step((*ends, *map(get_denial, conflicts)), fluent, fact.p)]
            return self._apply_branches([(1.0, steps)])
        starts = [*map(get_denial, conflicts), *([] if fact.fluent in axioms.started else [fluent])]
        steps = [Step(ends, None, 1.0), *(Step((), x, 1.0) for x in starts)]
        return self._apply_branches([(fact.p, steps)])

    def _is_possible(self, formula: Formula, prover: Prover) -> bool:
        joint = JointDistribution(self._joint.groups)
        return _compute_bounded_probability(joint, formula, self._stored.p, prover) > g.NEGLIGIBLE

    def _find_derivable_conflicts(self, fluent: Ground, prover: Prover) -> list[Ground]:
        patterns = self._axioms.get_conflict_patterns(fluent)
        return sorted(
            {other for pattern in patterns for other in prover.find_derivable_fluents(pattern)} - {fluent}
        )

    def _end_overrides(self, fluents: Iterable[Ground]) -> Changes:
        """End each observation that overrides the rules for one of `fluents`, once the rules have caught up.

        A denial ends when its fluent is no longer derived. A value that no action could end does so when the
        rules derive it, or newly derive one of its `unique` conflicts.
        """
        axioms, stored, prover = self._axioms, self._stored.p, self._create_prover()
        steps = []
        for fluent in (x for x in fluents if x[0] in axioms.derived):
            if (denial := get_denial(fluent)) in stored:
                steps.append(
                    Step((denial,), None, 1.0, negate_formula(prover.build_derivation_formula(fluent)))
                )
            if fluent in stored and fluent[0] not in axioms.started:
                causes = [prover.build_derivation_formula(fluent)]
                for other in self._find_derivable_conflicts(fluent, prover):
                    is_allowed = negate_formula(prover.build_stored_literal(get_denial(other)))
                    causes.append(
                        combine_formulas("and", (is_allowed, prover.build_derivation_formula(other)))
                    )
                steps.append(Step((fluent,), None, 1.0, combine_formulas("or", causes)))
        self._joint.exact &= not prover.hit_limit
        steps = [step for step in steps if step.condition is not False and not prover.hit_limit]
        return self._apply_branches([(1.0, steps)], ends_overrides=False) if steps else {}

    def _apply_branches(self, branches: Branches, ends_overrides: bool = True) -> Changes:
        """The alternatives are mutually exclusive, so the outcome is their mixture."""
        known, names = self._stored.p, self._axioms.coupled
        after: Changes = {}
        coupled: Branches = []
        for weight, steps in branches:
            outcome: Changes = {}
            others = []
            for step in steps:
                fluent = step.starts or step.ends[0]
                if fluent[0] in names:
                    others.append(step)
                else:
                    p = outcome[fluent] if fluent in outcome else known.get(fluent, 0.0)
                    outcome[fluent] = p + step.p * (1 - p) if step.starts else p * (1 - step.p)
            for fluent, p in outcome.items():
                before = known.get(fluent, 0.0)
                after[fluent] = p if weight == 1 else after.get(fluent, before) + weight * (p - before)
            if others:
                coupled.append((weight, others))
        if not coupled:
            return self._write_marginals(after)
        joined, ungrouped = self._joint.apply_branches(coupled, known)
        return self._write_marginals(after | joined, ungrouped, ends_overrides)

    def _write_marginals(
        self, after: Changes, ungrouped: Iterable[Ground] = (), ends_overrides: bool = True
    ) -> Changes:
        """Store marginals. The `ungrouped` fluents are regrouped with those that they exclude under `unique`."""
        stored, after = self._stored, {fluent: _round_extremes(p) for fluent, p in after.items()}
        capacity = MAX_FLUENTS - (MAX_DERIVED if self._materialized else 0)
        may_overflow = len(stored.p) + len(after) > capacity
        new = [fluent for fluent in after if fluent not in stored.p] if may_overflow else ()
        changes = stored.write_probabilities(after)
        for fluent in ungrouped:
            if fluent not in self._joint.groups and (
                pattern_lists := self._axioms.get_unique_patterns(fluent)
            ):
                self._group_conflicts(
                    sorted({x for pattern in pattern_lists[0] for x in stored.find_fluents(*pattern)})
                )
        if len(stored.p) > capacity:
            changes |= self._evict_oldest_fluents(len(stored.p) - capacity)
            for fluent in new:
                if fluent not in stored.p:
                    del after[fluent]
                    changes.pop(fluent, None)
        if not self._materialized:
            return changes
        before = self._update_derived(self._materialized, after | changes)
        if ends_overrides:
            for fluent in self._end_overrides(before):
                before.setdefault(fluent, math.nan)
        facts = self._materialized.p
        return {fluent: now for fluent, p in before.items() if (now := facts.get(fluent, 0.0)) != p}

    def _group_conflicts(self, conflicts: list[Ground]) -> None:
        """At most one holds, so their marginals determine their joint distribution."""
        states = {1 << i: self._stored.p[fluent] for i, fluent in enumerate(conflicts)}
        none = 1 - sum(states.values())
        if 1 < len(conflicts) < g.MAX_STATES and none > -1e-9:
            self._joint.detach_fluents(conflicts)
            self._joint.store_group(
                g.Group(tuple(conflicts), states | ({0: none} if none > g.NEGLIGIBLE else {}))
            )

    def _evict_oldest_fluents(self, count: int) -> Changes:
        """Evict the `count` least recently changed fluents, except those that hold `initially`."""
        evicted = self._stored.drop_oldest(count, keep=self._axioms.initially)
        if self._joint.groups:
            self._joint.detach_fluents(evicted)
        if len(self.evicted_facts) < MAX_FLUENTS:
            self.evicted_facts.update(evicted)
        self._joint.exact = False
        return evicted

    def _update_derived(self, materialized: Store, touched: Iterable[Ground]) -> Changes:
        """Update `materialized` for the `touched` fluents. Return the old probability of each that it affects."""
        stored = self._stored.p
        before = self._add_dependents(materialized, touched)
        after = self._compute_probabilities(list(before))
        if self._axioms.unique_with_derived:
            self._normalize_conflicts(materialized, after)
        materialized.write_probabilities({fluent: _round_extremes(p) for fluent, p in after.items()})
        self._joint.exact &= len(materialized.p) <= MAX_FLUENTS
        if len(materialized.p) > MAX_FLUENTS:
            oldest = list(
                islice((x for x in materialized.p if x not in stored), len(materialized.p) - MAX_FLUENTS)
            )
            before = {x: materialized.p[x] for x in oldest} | before
            if len(self.evicted_facts) < MAX_FLUENTS:
                self.evicted_facts.update(oldest)
            materialized.write_probabilities(dict.fromkeys(oldest, 0.0))
        return before

    def _add_dependents(self, materialized: Store, touched: Iterable[Ground]) -> Changes:
        """Add to `materialized` every fluent that may now hold. Return the old probability of each dependent."""
        axioms, prover = self._axioms, self._create_prover()
        queue = list(dict.fromkeys((name.removeprefix(DENIAL_PREFIX), args) for name, args in touched))
        before = {fluent: materialized.p.get(fluent, 0.0) for fluent in queue}
        # Below 1, since a prover past its limit takes a probability of 1 as proof.
        materialized.write_probabilities({fluent: 0.5 for fluent, p in before.items() if not p})
        searched: set[Ground] = set()
        for fluent in queue:
            rules = axioms.dependent_rules.get(fluent[0], ())
            dependents = [x for rule, term in rules for x in prover.find_dependents(fluent, rule, term)]
            for pattern in (
                axioms.get_conflict_patterns(fluent) if fluent[0] in axioms.unique_with_derived else ()
            ):
                if pattern not in searched:
                    searched.add(pattern)
                    dependents += sorted(
                        {*materialized.find_fluents(*pattern), *prover.find_derivable_fluents(pattern)}
                    )
            for dependent in dependents:
                if len(before) > 2 * MAX_FLUENTS and dependent not in materialized.p:
                    self._joint.exact = False
                elif dependent not in before:
                    before[dependent] = materialized.p.get(dependent, 0.0)
                    materialized.write_probabilities({dependent: before[dependent] or 0.5})
                    queue.append(dependent)
        self._joint.exact &= not prover.hit_limit
        return before

    def _compute_probabilities(self, fluents: list[Ground]) -> Changes:
        """Compute exactly within the work limits, and estimate the remaining `fluents` by sampling."""
        stored, prover, joint = self._stored.p, self._create_prover(), JointDistribution(self._joint.groups)
        probabilities: Changes = {}
        for fluent in fluents:
            formula = prover.build_formula(fluent)
            if prover.hit_limit:
                break
            p = _compute_bounded_probability(joint, formula, stored, prover)
            if not joint.exact:
                break
            probabilities[fluent] = p
        else:
            return probabilities
        prover = self._create_prover()
        estimator = Estimator(self._axioms, prover, stored, self._joint.groups)
        probabilities |= estimator.estimate_probabilities(fluents[len(probabilities) :])
        self._joint.exact &= estimator.is_exact and not prover.hit_limit
        return probabilities

    def _normalize_conflicts(self, materialized: Store, probabilities: Changes) -> None:
        """Where the rules derive several values of a `unique` fluent, scale their probabilities to a sum of 1."""
        axioms = self._axioms
        uniques = dict.fromkeys(
            tuple(patterns)
            for fluent in probabilities
            if fluent[0] in axioms.unique_with_derived
            for patterns in axioms.get_unique_patterns(fluent)
        )
        for patterns in uniques:
            found = sorted(
                {x for pattern in patterns for x in materialized.find_fluents(*pattern) if x in probabilities}
            )
            # The pattern of a kind also matches its instances, which do not exclude one another.
            members = [x for x in found if list(patterns) in axioms.get_unique_patterns(x)]
            if (total := sum(probabilities[x] for x in members)) > 1 + 1e-9:
                self._joint.exact = False
                for member in members:
                    probabilities[member] /= total


def _compute_bounded_probability(
    joint: JointDistribution, formula: Formula, stored: Changes, prover: Prover
) -> float:
    if prover.recursive_goal_count:
        joint.work_left = min(joint.work_left, _MAX_RECURSIVE_WORK)
    return joint.compute_probability(formula, stored)


def _round_extremes(p: float) -> float:
    return 0.0 if p < g.NEGLIGIBLE else 1.0 if p > 1 - g.NEGLIGIBLE else p


def _export_groups(groups: dict[Ground, g.Group]) -> dict[tuple[Ground, ...], g.States]:
    return {group.members: group.states for group in groups.values()}


def _import_groups(states_by_members: dict[tuple[Ground, ...], g.States]) -> dict[Ground, g.Group]:
    groups = map(g.Group._make, states_by_members.items())
    return {fluent: group for group in groups for fluent in group.members}
