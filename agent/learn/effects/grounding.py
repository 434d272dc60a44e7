"""Ground instances of axioms, computed once per distinct action."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.effects.bias import list_fluent_atoms
from agent.learn.effects.circuit import END
from agent.learn.effects.interpretations import Ground
from rules.events import get_object_kind
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings, ground_arguments, is_same_object, match_atom

# A candidate that affects this many fluents at one action is skipped.
MAX_REACH = 512
MAX_DEPTH = 4  # of nested derived fluents


class GroundAction(NamedTuple):
    action: str
    args: tuple[str, ...]
    actor: str


class Grounding:
    """Indexes the fluents that can ever hold. Only those can be terminated or satisfy a condition."""

    def __init__(
        self,
        actions: Iterable[GroundAction],
        observed: Iterable[Ground],
        model: Model,
        axioms: list[s.Effect],
    ) -> None:
        self.indices: dict[Ground, int] = {}
        self.conditions = array("i")  # 2 x fluent, plus 1 under `not`
        self._index: dict[tuple[str, int, str], list[Ground]] = defaultdict(list)
        self._unique, self._derived = model.get_statements(s.Unique), model.get_statements(s.Derived)
        self._exclusive: dict[Ground, list[int]] = {}
        self._rows: dict[s.Effect, NDArray[np.int32]] = {}
        self._actions: dict[str, list[tuple[int, GroundAction]]] = defaultdict(list)
        for index, action in enumerate(actions):
            self._actions[action.action].append((index, action))
        for fluent in observed:
            self._add_fluent(fluent)
        initiating, known_count = [axiom for axiom in axioms if axiom.initiates], -1
        while len(self.indices) > known_count:
            known_count = len(self.indices)
            for axiom in initiating:
                for _, action in self._actions[axiom.action.name]:
                    for bindings, _ in list(self._match_axiom(axiom, action)):
                        self._add_fluent((axiom.fluent.name, ground_arguments(axiom.fluent, bindings)))
            for rule in self._derived:
                for bindings, _ in list(self._join_atoms(_get_positive_atoms(rule.body), {})):
                    self._add_fluent((rule.fluent.name, ground_arguments(rule.fluent, bindings)))
            initiating = [axiom for axiom in initiating if axiom.body]
        # For each fluent, the span of `conditions` with its derivations, each closed by END.
        self.derivations = np.zeros((len(self.indices), 2), np.int32)
        for fluent, index in self.indices.items():
            first = len(self.conditions)
            for derivation in islice(self._iter_derivations(fluent, ()), MAX_REACH):
                self.conditions.extend([*derivation, END])
            self.derivations[index] = first, len(self.conditions)

    def get_rows(self, axiom: s.Effect, limit: int | None = None) -> NDArray[np.int32]:
        """Return one row per instance: action, fluent, whether it initiates, and the span of its conditions."""
        if axiom not in self._rows:
            self._rows[axiom] = np.array(self._list_rows(axiom, limit), np.int32).reshape(-1, 5)
        return self._rows[axiom]

    def _list_rows(self, axiom: s.Effect, limit: int | None) -> list[tuple[int, ...]]:
        # Actions that differ only in arguments that the axiom ignores have the same instances.
        uses = [x for atom in (axiom.action, *list_fluent_atoms(axiom)) for x in atom.args]
        uses += [axiom.actor, *(x for term in axiom.body for x in term.sides)]
        read = [i for i, arg in enumerate(axiom.action.args) if isinstance(arg, str) or uses.count(arg) > 1]
        rows_by_key: dict[object, list[tuple[int, ...]]] = {}
        rows: list[tuple[int, ...]] = []
        for index, action in self._actions[axiom.action.name]:
            key = action.actor, *(action.args[i : i + 1] for i in read)
            if key not in rows_by_key:
                instances = list(islice(self._iter_instances(axiom, action), limit))
                if len(instances) == limit:
                    return []
                rows_by_key[key] = [row for x in instances for row in self._build_rows(axiom, *x)]
            rows += [(index, *row) for row in rows_by_key[key]]
        return rows

    def _build_rows(self, axiom: s.Effect, fluent: Ground, conditions: list[int]) -> list[tuple[int, ...]]:
        span = len(self.conditions), len(self.conditions) + len(conditions)
        self.conditions.extend(conditions)
        ended = [(x, False, *span) for x in self.find_exclusive_fluents(fluent)] if axiom.initiates else []
        return [(self.indices[fluent], axiom.initiates, *span), *ended]

    def find_exclusive_fluents(self, fluent: Ground) -> list[int]:
        """Return the fluents that `unique` terminates when `fluent` is initiated."""
        if fluent not in self._exclusive:
            others = {
                other
                for group in self._unique
                for atom in group.fluents
                if atom.name == fluent[0] and (bindings := match_atom(atom, fluent[1], {})) is not None
                for exclusive in group.fluents
                for other, _ in self._match_fluents(exclusive, bindings)
            }
            self._exclusive[fluent] = sorted(self.indices[other] for other in others - {fluent})
        return self._exclusive[fluent]

    def _add_fluent(self, fluent: Ground) -> None:
        if fluent not in self.indices and UNKNOWN not in fluent[1]:
            self.indices[fluent] = len(self.indices)
            for position, arg in [(-1, ""), *enumerate(fluent[1])]:
                self._index[fluent[0], position, get_object_kind(arg)].append(fluent)

    def _iter_derivations(self, fluent: Ground, path: tuple[Ground, ...]) -> Iterator[list[int]]:
        """Yield each derivation of `fluent`, expanded to fluents that actions set."""
        for rule in self._derived:
            head = match_atom(rule.fluent, fluent[1], {}) if rule.fluent.name == fluent[0] else None
            if head is None or fluent in path or len(path) == MAX_DEPTH:
                continue
            for bindings, positive in self._join_atoms(_get_positive_atoms(rule.body), head):
                if (
                    negated := self._list_negated_conditions(rule.body, bindings)
                ) is not None and fluent not in positive:
                    extended_path = (*path, fluent)
                    choices = [
                        [[2 * self.indices[x]], *islice(self._iter_derivations(x, extended_path), MAX_REACH)]
                        for x in positive
                    ]
                    yield from (list(chain(negated, *parts)) for parts in product(*choices))

    def _iter_instances(self, axiom: s.Effect, action: GroundAction) -> Iterator[tuple[Ground, list[int]]]:
        for bindings, positive in self._match_axiom(axiom, action):
            started = axiom.fluent.name, ground_arguments(axiom.fluent, bindings)
            heads = [(started, bindings)] if axiom.initiates else self._match_fluents(axiom.fluent, bindings)
            for fluent, full in heads:
                if (
                    fluent in self.indices
                    and (negated := self._list_negated_conditions(axiom.body, full)) is not None
                ):
                    yield fluent, [2 * self.indices[x] for x in positive] + negated

    def _list_negated_conditions(self, body: tuple[s.Term, ...], bindings: Bindings) -> list[int] | None:
        """Return the negated conditions, or None if an inequality fails."""
        if any(
            is_same_object(*ground_arguments(s.Atom("!=", term.sides), bindings))
            for term in body
            if term.sides
        ):
            return None
        atoms = (term.atoms[0] for term in body if term.negated)
        return [2 * self.indices[x] + 1 for atom in atoms for x, _ in self._match_fluents(atom, bindings)]

    def _match_axiom(self, axiom: s.Effect, action: GroundAction) -> Iterator[tuple[Bindings, list[Ground]]]:
        """Yield the bindings and fluents of each match of the action and the positive conditions."""
        bindings = match_atom(axiom.action, action.args, {})
        if bindings is not None and axiom.actor != s.ANY:
            bindings = match_atom(s.Atom("by", (axiom.actor,)), (action.actor,), bindings)
        if bindings is None:
            return
        missing = [variable for variable in axiom.action.variables if variable not in bindings]
        atoms = list_fluent_atoms(axiom)
        if not any(variable in atom.args for variable in missing for atom in atoms):
            yield from self._join_atoms(_get_positive_atoms(axiom.body), bindings)

    def _join_atoms(self, atoms: list[s.Atom], bindings: Bindings) -> Iterator[tuple[Bindings, list[Ground]]]:
        if not atoms:
            yield bindings, []
            return
        for fluent, extended in self._match_fluents(atoms[0], bindings):
            for full, rest in self._join_atoms(atoms[1:], extended):
                yield full, [fluent, *rest]

    def _match_fluents(self, atom: s.Atom, bindings: Bindings) -> Iterator[tuple[Ground, Bindings]]:
        args = ground_arguments(atom, bindings)
        known = [(i, get_object_kind(arg)) for i, arg in enumerate(args) if arg != UNKNOWN]
        for fluent in min((self._index.get((atom.name, *key), []) for key in known or [(-1, "")]), key=len):
            if (extended := match_atom(atom, fluent[1], bindings)) is not None:
                yield fluent, extended


def _get_positive_atoms(body: tuple[s.Term, ...]) -> list[s.Atom]:
    return [term.atoms[0] for term in body if term.atoms and not term.negated]
