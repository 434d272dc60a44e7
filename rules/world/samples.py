"""Monte Carlo inference for the calculus, over deterministic worlds. It has no limit on coupling."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from random import Random

from msgspec.structs import replace

from rules.events import Action, ActionAlternative, Fact
from rules.world.axioms import Axioms
from rules.world.state import EMPTY, World, WorldEvent
from rules.world.store import Changes, Ground

_Outcome = tuple[tuple[Ground, float], ...]


class SampledWorld:
    """Applies events like a World. Identical samples are stored once, with their count."""

    exact = False

    def __init__(self, axioms: Axioms, count: int, seed: int) -> None:
        self._axioms = axioms
        self._count = count
        self._random = Random(seed)
        self._worlds = [(World(axioms, EMPTY), count)]
        self.facts: Changes = {}
        self.assign_fluents(axioms.initially)

    def apply_event(self, event: WorldEvent) -> Changes:
        if isinstance(event, Action):
            return self._split_worlds(lambda world, n: self._sample_action(world, event, n))
        return self._apply_fact(event) if isinstance(event, Fact) else self.assign_fluents(event.fluents)

    def assign_fluents(self, fluents: Changes) -> Changes:
        prior = World(self._axioms, EMPTY)
        prior.assign_fluents(fluents)
        groups = prior.take_snapshot().groups
        certain = all(p in (0, 1) for p in fluents.values())

        def draw_outcome() -> _Outcome:
            values = {x: float(self._random.random() < p) for x, p in fluents.items()}
            for fluent, (members, states) in groups.items():
                if fluent == members[0]:
                    (state,) = self._random.choices(list(states), list(states.values()))
                    values |= {member: float(state >> i & 1) for i, member in enumerate(members)}
            return tuple(values.items())

        return self._split_worlds(
            lambda _, n: Counter({draw_outcome(): n} if certain else (draw_outcome() for _ in range(n)))
        )

    def _sample_action(self, world: World, action: Action, n: int) -> Counter[_Outcome]:
        alternatives: list[Action | ActionAlternative] = [action, *action.alternatives]
        step_lists = [*(world.build_steps(alternative, action.by) for alternative in alternatives), []]
        weights = [*(x.p for x in alternatives), max(0.0, 1 - sum(x.p for x in alternatives))]

        def draw_outcomes() -> Iterator[_Outcome]:
            for steps in self._random.choices(step_lists, weights, k=n):
                after: Changes = {}
                for step in steps:
                    if self._random.random() < step.p:
                        after |= {fluent: float(fluent == step.starts) for fluent in step.targets}
                yield tuple(after.items())

        return Counter(draw_outcomes())

    def _split_worlds(self, draw_outcomes: Callable[[World, int], Counter[_Outcome]]) -> Changes:
        worlds = []
        for world, count in self._worlds:
            drawn = draw_outcomes(world, count)
            for remaining, (outcome, n) in zip(reversed(range(len(drawn))), drawn.items(), strict=True):
                child = self._copy_world(world) if remaining else world
                child.overwrite_facts(dict(outcome))
                worlds.append((child, n))
        return self._merge_worlds(worlds)

    def _apply_fact(self, fact: Fact) -> Changes:
        """Resample a fraction `fact.p` from the worlds consistent with `fact`. If there are none, set the fact."""
        update_counts = [sum(self._random.random() < fact.p for _ in range(n)) for _, n in self._worlds]
        pairs = list(zip(self._worlds, update_counts, strict=True))
        worlds = [(world, n - update_count) for (world, n), update_count in pairs if n > update_count]
        consistent = [x for x in self._worlds if x[0].probability(fact.fluent, *fact.args) == fact.holds]
        if consistent:
            drawn = self._random.choices(
                [x for x, _ in consistent], [n for _, n in consistent], k=sum(update_counts)
            )
            return self._merge_worlds([*worlds, *Counter(drawn).items()])
        for (world, n), update_count in pairs:
            if update_count:
                worlds.append((self._copy_world(world) if n > update_count else world, update_count))
                worlds[-1][0].apply_fact(replace(fact, p=1.0))
        return self._merge_worlds(worlds)

    def _copy_world(self, world: World) -> World:
        return World(self._axioms, world.take_snapshot())

    def _merge_worlds(self, worlds: list[tuple[World, int]]) -> Changes:
        merged: dict[frozenset[Ground], tuple[World, int]] = {}
        for world, n in worlds:
            key = frozenset(world.take_snapshot().stored)
            merged[key] = world, n + (merged[key][1] if key in merged else 0)
        self._worlds = list(merged.values())
        holding: Changes = defaultdict(float)
        for world, n in self._worlds:
            for fluent, p in world.facts.items():
                holding[fluent] += n * p
        before, self.facts = self.facts, {fluent: n / self._count for fluent, n in holding.items()}
        return {x: self.facts.get(x, 0.0) for x in before | self.facts if before.get(x) != self.facts.get(x)}
