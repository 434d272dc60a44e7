"""The fluents with a nonzero probability, indexed by name and first argument."""

from collections.abc import Callable, Container, Iterable
from typing import Any

from rules.unify import UNKNOWN, is_same_object

Ground = tuple[str, tuple[str, ...]]
Changes = dict[Ground, float]
# In a pattern `_` matches anything, a kind matches its instances, and an instance matches its kind.
Pattern = Ground

ArgumentGetter = Callable[[tuple[str, ...]], tuple[str, ...]]  # a pattern's arguments, from a row of objects

_Bucket = dict[Ground, None]

DENIAL_PREFIX = "not "  # no declared name contains a space


def get_denial(fluent: Ground) -> Ground:
    """Return the stored fluent which records that the derived `fluent` was observed to be false."""
    return DENIAL_PREFIX + fluent[0], fluent[1]


def matches_pattern(pattern: Pattern, fluent: Ground) -> bool:
    return pattern[0] == fluent[0] and all(map(is_same_object, pattern[1], fluent[1]))


class Store:
    def __init__(self, facts: Changes) -> None:
        self.p: Changes = {}  # in the order of their latest change
        self._by_name: dict[str, dict[str, dict[str, _Bucket]]] = {}  # then by kind, then by object
        self.write_probabilities(facts)

    def export_state(self) -> tuple[Changes, object]:
        """Include the index, whose order is that in which searches return fluents."""
        return self.p, self._by_name

    @classmethod
    def import_state(cls, facts: Changes, index: Any) -> Store:
        store = cls.__new__(cls)
        store.p, store._by_name = facts, index
        return store

    def find_fluents(self, name: str, args: tuple[str, ...]) -> list[Ground]:
        found: list[Ground] = []
        kinds = self._by_name.get(name)
        if not kinds:
            return found
        if not args or args[0] == UNKNOWN:
            for objects in kinds.values():
                for bucket in objects.values():
                    found += bucket
        else:
            kind, numbered, _ = args[0].partition("#")
            if kind not in kinds:
                return found
            objects = kinds[kind]
            for key in (args[0], kind) if numbered else objects:
                if key in objects:
                    found += objects[key]
        for position in range(1, len(args)) if found and len(args) > 1 else ():
            if (arg := args[position]) != UNKNOWN:
                found = [fluent for fluent in found if is_same_object(fluent[1][position], arg)]
        return found

    def find_terminated_fluents(
        self, patterns: Iterable[tuple[str, ArgumentGetter]], row: tuple[str, ...]
    ) -> Changes:
        ended = {}
        for name, get_arguments in patterns:
            if self._by_name.get(name):
                for fluent in self.find_fluents(name, get_arguments(row)):
                    ended[fluent] = 0.0
        return ended

    def write_probabilities(self, after: Changes) -> Changes:
        """Store the probabilities `after`, and return those that changed."""
        changes, known = {}, self.p
        for fluent, p in after.items():
            before = known.get(fluent, 0.0)
            if p == before:
                continue
            changes[fluent] = p
            if before:
                del known[fluent]
            if p:
                known[fluent] = p
                if before:
                    continue
            name, args = fluent
            first = args[0] if args else ""
            kind = first.partition("#")[0]
            if p:
                self._by_name.setdefault(name, {}).setdefault(kind, {}).setdefault(first, {})[fluent] = None
                continue
            kinds = self._by_name[name]
            objects = kinds[kind]
            if len(objects[first]) > 1:
                del objects[first][fluent]
            elif len(objects) > 1:
                del objects[first]
            else:
                del kinds[kind]
        return changes

    def drop_oldest(self, count: int, keep: Container[Ground]) -> Changes:
        dropped: Changes = {}
        while len(dropped) < count:
            fluent = next(iter(self.p))
            if fluent in keep:
                self.p[fluent] = self.p.pop(fluent)
            else:
                dropped |= self.write_probabilities({fluent: 0.0})
        return dropped
