"""The joint distribution of uncertain fluents. Different groups, and ungrouped fluents, are independent."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence

from rules.world import groups as g
from rules.world.formulas import Formula, Gate, build_literal, combine_formulas, iter_fluents, negate_formula
from rules.world.steps import Branches, Step
from rules.world.store import Changes, Ground

MAX_CASES = 4096  # the limit on case splits for one probability
MAX_WORK = 200_000  # the limit on the literals that case splits visit for one event

Marginals = Mapping[Ground, float]


class JointDistribution:
    """Its methods take the marginal probabilities, and return those that change."""

    def __init__(self, groups: dict[Ground, g.Group]) -> None:
        self.groups = groups
        self.exact = True
        self.work_left = MAX_WORK

    def compute_probability(self, formula: Formula, marginals: Marginals, budget: int = MAX_CASES) -> float:
        """Factorize `formula` into independent parts, and expand the rest over one group at a time."""
        if not isinstance(formula, Gate):
            return float(formula) if isinstance(formula, bool) else marginals[formula]
        if formula.kind == "not":
            return 1 - self.compute_probability(formula.parts[0], marginals, budget)
        parts = [
            combine_formulas(formula.kind, component)
            for component in self._find_components(formula.parts, iter_fluents)
        ]
        if len(parts) == 1:
            fluents = list(iter_fluents(formula))
            group = self._get_group(fluents[0], marginals)
            max_case_count = min(len(group.states), 1 << len(set(fluents).intersection(group.members)))
            self.work_left -= len(fluents) * max_case_count
            cases = g.split_cases(group, parts) if self.work_left > 0 and budget else []
            if cases and (budget := budget // len(cases)):
                return sum(
                    sum(x.values()) * self.compute_probability(rest, marginals, budget)
                    for (rest,), x in cases
                )
            parts = list(formula.parts)
            self.exact = False
        probabilities = [self.compute_probability(part, marginals, budget) for part in parts]
        return (
            math.prod(probabilities) if formula.kind == "and" else 1 - math.prod(1 - p for p in probabilities)
        )

    def apply_branches(self, branches: Branches, marginals: Marginals) -> tuple[Changes, list[Ground]]:
        """Apply an event. Also return the fluents whose group exceeded MAX_STATES and was dropped."""
        parts = [branches]
        if len(branches) == 1 and branches[0][0] == 1:
            parts = [[(1.0, steps)] for steps in self._find_components(branches[0][1], _list_step_fluents)]
        self.work_left = MAX_WORK
        after: Changes = {}
        ungrouped: list[Ground] = []
        for part in parts:
            fluents = (fluent for _, steps in part for step in steps for fluent in _list_step_fluents(step))
            group = self._merge_groups(fluents, marginals)
            if group := group and g.apply_branches(group, part):
                after |= self.store_group(group)
            else:
                changed = self._compute_marginals_after(part, marginals)
                after |= changed
                ungrouped += changed
                self.detach_fluents(changed)
                self.exact = False
        return after, ungrouped

    def condition_on(self, formula: Formula, confidence: float, marginals: Marginals) -> Changes | None:
        """Condition on `formula`. Return None if it is impossible, or its group exceeds MAX_STATES."""
        group = self._merge_groups(iter_fluents(formula), marginals)
        self.exact &= group is not None
        group = group and g.condition_group(group, formula, confidence)
        return group and self.store_group(group)

    def store_group(self, group: g.Group) -> Changes:
        self._replace_group(group, g.keep_uncertain(group))
        return g.compute_marginals(group)

    def detach_fluents(self, fluents: Iterable[Ground]) -> None:
        """Make `fluents` independent of all others."""
        detached = [fluent for fluent in fluents if fluent in self.groups]
        for fluent in detached:
            if group := self.groups.get(fluent):
                self._replace_group(group, g.keep_uncertain(group, detached))

    def _replace_group(self, old: g.Group, new: g.Group) -> None:
        for fluent in old.members:
            self.groups.pop(fluent, None)
        if len(new.members) > 1:
            self.groups.update(dict.fromkeys(new.members, new))

    def _get_group(self, fluent: Ground, marginals: Marginals) -> g.Group:
        return self.groups.get(fluent) or g.build_singleton(fluent, marginals.get(fluent, 0.0))

    def _get_representative(self, fluent: Ground) -> Ground:
        return self.groups[fluent].members[0] if fluent in self.groups else fluent

    def _merge_groups(self, fluents: Iterable[Ground], marginals: Marginals) -> g.Group | None:
        return g.multiply_groups(
            self._get_group(representative, marginals)
            for representative in dict.fromkeys(map(self._get_representative, fluents))
        )

    def _find_components[T](
        self, items: Sequence[T], get_fluents: Callable[[T], Iterable[Ground]]
    ) -> list[list[T]]:
        """Partition `items`, keeping their order, into components that share no group."""
        parent = list(range(len(items)))

        def find_root(index: int) -> int:
            while parent[index] != index:
                parent[index] = parent[parent[index]]
                index = parent[index]
            return index

        first: dict[Ground, int] = {}
        for index, item in enumerate(items):
            for fluent in get_fluents(item):
                parent[find_root(index)] = find_root(
                    first.setdefault(self._get_representative(fluent), index)
                )
        sets: dict[int, list[T]] = {}
        for index, item in enumerate(items):
            sets.setdefault(find_root(index), []).append(item)
        return list(sets.values())

    def _compute_marginals_after(self, branches: Branches, marginals: Marginals) -> Changes:
        """Return each fluent's marginal after the event, without building the resulting joint."""
        after: Changes = {}
        for weight, steps in branches:
            trials: Changes = {("", (str(n),)): step.p for n, step in enumerate(steps)}
            holds: dict[Ground, Formula] = {}
            for step, trial in zip(steps, trials, strict=True):
                fires = combine_formulas("and", (step.condition, build_literal(trial, step.p)))
                for fluent in step.targets:
                    before = holds.get(fluent, build_literal(fluent, marginals.get(fluent, 0.0)))
                    starts = fluent == step.starts
                    holds[fluent] = combine_formulas(
                        "or" if starts else "and", (before, fires if starts else negate_formula(fires))
                    )
            combined = ChainMap(trials, marginals)  # type: ignore[arg-type]
            for fluent, formula in holds.items():
                p = marginals.get(fluent, 0.0)
                after[fluent] = after.get(fluent, p) + weight * (
                    self.compute_probability(formula, combined) - p
                )
        return after


def _list_step_fluents(step: Step) -> tuple[Ground, ...]:
    return step.targets if step.condition is True else (*step.targets, *iter_fluents(step.condition))
