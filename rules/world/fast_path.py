"""The fast path: a certain action whose effects are certain and depend on nothing that can change.

Its axioms are matched once, with a placeholder for each argument that no axiom tests. An event then only
substitutes its arguments, even for objects that were never seen before.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from msgspec import Struct

from rules.events import MAX_ARGS
from rules.syntax import nodes as s
from rules.unify import UNKNOWN
from rules.world.store import ArgumentGetter, Pattern

PLACEHOLDERS = tuple(f"\0{position}" for position in range(MAX_ARGS))


class FastEffects(Struct, frozen=True):
    """Each getter takes a fluent's arguments from `constants` followed by the action's."""

    constants: tuple[str, ...]
    ends: tuple[tuple[str, ArgumentGetter], ...]
    starts: tuple[tuple[str, ArgumentGetter], ...]


def find_tested_positions(effects: Iterable[s.Effect]) -> list[int]:
    """Return the positions of the action's arguments that determine whether an axiom applies."""
    positions = set()
    for effect in effects:
        tested = [effect.actor, *effect.action.args, *(arg for term in effect.body for arg in term.arguments)]
        for position, arg in enumerate(effect.action.args):
            if isinstance(arg, str) or (arg != s.ANY and tested.count(arg) > 1):
                positions.add(position)
    return sorted(positions)


def compile_fast_effects(ends: Sequence[Pattern], starts: Sequence[Pattern]) -> FastEffects:
    constants = tuple({arg: None for _, args in (*ends, *starts) for arg in args if arg not in PLACEHOLDERS})
    row = constants + PLACEHOLDERS

    def build_getters(patterns: Sequence[Pattern]) -> tuple[tuple[str, ArgumentGetter], ...]:
        return tuple(
            (name, _build_getter([row.index(arg) for arg in args])) for name, args in dict.fromkeys(patterns)
        )

    cleared = {name for name, args in ends if set(args) <= {UNKNOWN}}
    ends = [(name, args) for name, args in ends if name not in cleared or set(args) <= {UNKNOWN}]
    return FastEffects(constants, build_getters(ends), build_getters(starts))


def _build_getter(indices: list[int]) -> ArgumentGetter:
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
