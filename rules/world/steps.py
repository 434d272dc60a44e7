"""An action as a list of steps on ground fluents, each with its own probability and condition."""

from collections.abc import Iterable
from typing import NamedTuple

from rules.unify import ground_arguments
from rules.world.axioms import Axioms, EffectInstance
from rules.world.formulas import Formula
from rules.world.proofs import Prover, find_candidates
from rules.world.store import Ground, Store, matches_pattern


class Step(NamedTuple):
    """With probability `p`, if the condition held before the event: end some fluents, then start one."""

    ends: tuple[Ground, ...]
    starts: Ground | None
    p: float
    condition: Formula = True

    @property
    def targets(self) -> tuple[Ground, ...]:
        return (*self.ends, self.starts) if self.starts else self.ends


# The alternatives of one event, each with its probability. The remainder is that of no event.
Branches = list[tuple[float, list[Step]]]


def build_steps(
    instances: Iterable[EffectInstance], axioms: Axioms, stored: Store, prover: Prover
) -> list[Step]:
    steps: list[Step] = []
    started: list[Ground] = []
    for effect, p, bindings, body in instances:
        if not effect.initiates:
            for fluent, bound in find_candidates(stored, effect.fluent, bindings):
                solutions = prover.solve_body(body, bound) if body else ((bound, True),)
                steps += [Step((fluent,), None, p, condition) for _, condition in solutions]
            continue
        for bound, condition in prover.solve_body(body, bindings) if body else ((bindings, True),):
            fluent = effect.fluent.name, ground_arguments(effect.fluent, bound)
            steps.append(Step(find_conflicts(fluent, axioms, stored, started), fluent, p, condition))
            started.append(fluent)
    return steps


def find_conflicts(
    fluent: Ground, axioms: Axioms, stored: Store, started: Iterable[Ground] = ()
) -> tuple[Ground, ...]:
    """Return the fluents that starting `fluent` terminates, including those that the same event `started`."""
    conflicts: set[Ground] = set()
    for pattern in axioms.get_conflict_patterns(fluent):
        conflicts.update(
            stored.find_fluents(*pattern), (other for other in started if matches_pattern(pattern, other))
        )
    return tuple(sorted(conflicts - {fluent}))
