"""The joint distribution of a few fluents. A state is a bit mask: bit i says that member i holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from rules.world.formulas import Formula, iter_fluents, substitute_values
from rules.world.steps import Branches
from rules.world.store import Changes, Ground

MAX_STATES = 256
NEGLIGIBLE = 1e-13

States = dict[int, float]


class Group(NamedTuple):
    """Immutable, so copies of a world share it."""

    members: tuple[Ground, ...]
    states: States


def build_singleton(fluent: Ground, p: float) -> Group:
    return Group((fluent,), {0: 1 - p, 1: p} if 0 < p < 1 else {int(p): 1.0})


def multiply_groups(groups: Iterable[Group]) -> Group | None:
    """Return the product distribution of `groups`, or None if it exceeds MAX_STATES."""
    members: tuple[Ground, ...] = ()
    states = {0: 1.0}
    for group in groups:
        if len(states) * len(group.states) > MAX_STATES:
            return None
        shift = len(members)
        states = {a | b << shift: x * y for a, x in states.items() for b, y in group.states.items()}
        members += group.members
    return Group(members, states)


def compute_marginals(group: Group) -> Changes:
    sums = [0.0] * len(group.members)
    always = reduce(and_, group.states)
    for state, p in group.states.items():
        while state:
            bit = state.bit_length() - 1
            sums[bit] += p
            state ^= 1 << bit
    return {fluent: 1.0 if always >> i & 1 else min(sums[i], 1.0) for i, fluent in enumerate(group.members)}


def keep_uncertain(group: Group, excluded: Iterable[Ground] = ()) -> Group:
    """Marginalize out the members that are certain or `excluded`."""
    varying = reduce(or_, group.states) & ~reduce(and_, group.states)
    dropped = set(excluded)
    kept = [i for i, fluent in enumerate(group.members) if varying >> i & 1 and fluent not in dropped]
    if len(kept) == len(group.members):
        return group
    gaps = sorted(set(range(len(group.members))) - set(kept), reverse=True)
    states: States = defaultdict(float)
    for state, p in group.states.items():
        for gap in gaps:
            state = state >> gap + 1 << gap | state & (1 << gap) - 1
        states[state] += p
    return Group(tuple(group.members[i] for i in kept), dict(states))


def split_cases(group: Group, formulas: Sequence[Formula]) -> list[tuple[list[Formula], States]]:
    """Partition the states by the members that `formulas` read. Return each part with the simplified formulas."""
    read = {fluent for formula in formulas for fluent in iter_fluents(formula)}
    bits = {fluent: 1 << i for i, fluent in enumerate(group.members) if fluent in read}
    if not bits:
        return [(list(formulas), group.states)]
    mask = sum(bits.values())
    parts: dict[int, States] = defaultdict(dict)
    for state, p in group.states.items():
        parts[state & mask][state] = p
    known = (({fluent: bool(key & bit) for fluent, bit in bits.items()}, part) for key, part in parts.items())
    return [([substitute_values(formula, values) for formula in formulas], part) for values, part in known]


def apply_branches(group: Group, branches: Branches) -> Group | None:
    """Return `group` after an event that involves only its members, or None if it exceeds MAX_STATES."""
    bits = {fluent: 1 << i for i, fluent in enumerate(group.members)}
    no_event_weight = 1 - sum(weight for weight, _ in branches)
    after = defaultdict(
        float,
        {state: p * no_event_weight for state, p in group.states.items()} if no_event_weight > 0 else {},
    )
    for weight, steps in branches:
        masks = [(~sum(bits[f] for f in x.ends), bits[x.starts] if x.starts else 0, x.p) for x in steps]
        for holds, states in split_cases(group, [step.condition for step in steps]):
            for applies, (kept, started, p) in zip(holds, masks, strict=True):
                if applies and len(states := _apply_step(states, kept, started, p)) > MAX_STATES:
                    return None
            for state, p in states.items():
                after[state] += weight * p
    result = _normalize_group(group.members, after)
    return result if len(result.states) <= MAX_STATES else None


def _apply_step(states: States, kept: int, started: int, step_p: float) -> States:
    after = {state: p * (1 - step_p) for state, p in states.items()} if step_p < 1 else {}
    for state, p in states.items():
        new = state & kept | started
        after[new] = after.get(new, 0.0) + p * step_p
    return after


def condition_group(group: Group, formula: Formula, confidence: float) -> Group | None:
    """Mix `group` given `formula`, weighted by `confidence`, with the prior. Return None if it is impossible."""
    consistent = {
        state: p for (holds,), part in split_cases(group, [formula]) if holds for state, p in part.items()
    }
    prior = sum(consistent.values())
    if not prior:
        return None
    after = {
        x: (1 - confidence) * p + confidence * consistent.get(x, 0.0) / prior for x, p in group.states.items()
    }
    return _normalize_group(group.members, after)


def _normalize_group(members: tuple[Ground, ...], states: States) -> Group:
    total = sum(p for p in states.values() if p > NEGLIGIBLE)
    return Group(members, {state: p / total for state, p in states.items() if p > NEGLIGIBLE})
