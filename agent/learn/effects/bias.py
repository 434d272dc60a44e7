"""The language bias: the axioms that a model's declarations allow, from general to specific."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product

from agent.learn.effects.declarations import UNION, Slot, SymbolUsage
from rules.model import Model
from rules.syntax import nodes as s

MAX_CONDITIONS = 3
# Maximum number of object kinds in an argument for it to be specialized to, or filled with, a constant.
MAX_SPECIALIZED_KINDS, MAX_FILLED_KINDS = 24, 4

type Scope = Mapping[s.Variable, Slot]


class LanguageBias:
    def __init__(self, model: Model, usage: SymbolUsage) -> None:
        self.usage = usage
        self.types = {name: symbol.types for name, symbol in model.symbols.items()}
        self.actions = [name for name in model.get_names("action") if name in usage.actions]
        self.fluents = _list_supported_fluents(model)
        # A derived fluent is a target only if it is recursive or the model already initiates it.
        started = {x.fluent.name for x in model.statements if isinstance(x, s.Effect | s.Initially)}
        self.targets = [x for x in self.fluents if x in started or x in model.fluent_dependencies.get(x, {x})]
        self.kinds: dict[str, set[str]] = defaultdict(set)
        for listed in model.get_statements(s.Kinds):
            self.kinds[listed.type].update(listed.kinds)

    def iter_unconditional_axioms(self) -> Iterator[s.Effect]:
        """Yield the axioms that have no condition."""
        for action, scope in self._iter_actions():
            for name, initiates in product(self.targets, (True, False)):
                for fluent in self._iter_atoms(name, scope, allow_any=not initiates):
                    yield s.Effect(action, initiates, fluent)

    def iter_indirect(self) -> Iterator[s.Effect]:
        """Yield the axioms on an object that is no argument of the action, which one condition binds."""
        for action, scope in self._iter_actions():
            for slot in self._list_slots(*self.fluents):
                variable = _make_variable(self._get_type(slot), scope)
                extended = {**scope, variable: slot}
                for link in self._iter_atoms(slot[0], extended, allow_any=False):
                    if link.args[slot[1]] != variable or (
                        len(link.args) > 1 and link.variables == [variable]
                    ):
                        continue
                    for name, initiates in product(self.targets, (True, False)):
                        for fluent in self._iter_atoms(name, extended, allow_any=not initiates):
                            if variable in fluent.args and fluent != link:
                                yield s.Effect(action, initiates, fluent, body=(s.Term("atom", (link,)),))

    def iter_refinements(self, axiom: s.Effect) -> Iterator[s.Effect]:
        """Yield the axioms that are one step more specific than `axiom`."""
        used = [atom for term in axiom.body for atom in term.atoms]
        scope: dict[s.Variable, Slot] = {}
        for atom in (axiom.action, *used):
            for position, arg in enumerate(atom.args):
                if arg in atom.variables:
                    scope.setdefault(arg, (atom.name, position))
        if len(axiom.body) < MAX_CONDITIONS:
            for term in self._iter_conditions(scope):
                is_redundant = term.atoms == (axiom.fluent,) and not (axiom.initiates and term.negated)
                if not is_redundant and term not in axiom.body and not set(term.atoms) & set(used):
                    yield replace(axiom, body=(*axiom.body, term))
        for variable in axiom.action.variables:
            if len(names := self._list_constants(scope[variable], MAX_SPECIALIZED_KINDS)) > 1:
                yield from (_substitute_variable(axiom, variable, name) for name in names)
        for position, arg in enumerate(axiom.fluent.args):
            for name in (
                self._list_constants((axiom.fluent.name, position), MAX_SPECIALIZED_KINDS)
                if arg == s.ANY
                else ()
            ):
                args = (*axiom.fluent.args[:position], name, *axiom.fluent.args[position + 1 :])
                yield replace(axiom, fluent=s.Atom(axiom.fluent.name, args))
        if axiom.actor == s.ANY and axiom.action.name in self.usage.by_others:
            yield replace(axiom, actor=s.SELF)

    def _iter_conditions(self, scope: Scope) -> Iterator[s.Term]:
        for name in self.fluents:
            for atom in self._iter_atoms(name, scope, allow_any=True):
                yield from (s.Term("atom", (atom,), negated) for negated in (False, True))
        for left, right in combinations(scope, 2):
            if self._is_compatible(scope[left], scope[right]):
                yield s.Term("unequal", sides=(left, right))

    def _iter_actions(self) -> Iterator[tuple[s.Atom, Scope]]:
        for name in self.actions:
            scope: dict[s.Variable, Slot] = {}
            for slot in self._list_slots(name):
                scope[_make_variable(self._get_type(slot), scope)] = slot
            yield s.Atom(name, tuple(scope)), scope

    def _iter_atoms(self, name: str, scope: Scope, allow_any: bool) -> Iterator[s.Atom]:
        """Yield each way to fill fluent `name` with compatible variables (else constants) or with `_`."""
        choices: list[list[s.Argument]] = []
        for slot in self._list_slots(name):
            compatible = [variable for variable, source in scope.items() if self._is_compatible(source, slot)]
            options = compatible or self._list_constants(slot, MAX_FILLED_KINDS)
            choices.append([*options, s.ANY] if allow_any else [*options])
        for args in product(*choices):
            atom = s.Atom(name, args)
            if len(set(atom.variables)) == len(atom.variables) and args.count(s.ANY) < max(len(args), 2):
                yield atom

    def _list_constants(self, slot: Slot, max_count: int) -> list[str]:
        objects = self.usage.objects.get(slot, set())
        return sorted(objects) if len(objects) <= max_count else []

    def _is_compatible(self, a: Slot, b: Slot) -> bool:
        """Whether two slots share a type, including a member of `a_or_b`, or an object."""
        shared_type = set(self._get_type(a).split(UNION)) & set(self._get_type(b).split(UNION))
        return bool(shared_type or self._get_objects(a) & self._get_objects(b))

    def _get_objects(self, slot: Slot) -> set[str]:
        return self.usage.objects.get(slot, set()) | self.kinds[self._get_type(slot)]

    def _list_slots(self, *names: str) -> list[Slot]:
        return [(name, position) for name in names for position in range(len(self.types[name]))]

    def _get_type(self, slot: Slot) -> str:
        return self.types[slot[0]][slot[1]]


def _list_supported_fluents(model: Model) -> list[str]:
    """Return the fluents that depend on neither a signal nor a negated derived fluent."""
    unsupported = {x.fluent.name for x in model.get_statements(s.SignalFluent)}
    for rule in model.get_statements(s.Derived):
        if any(term.negated and term.atoms[0].name in model.fluent_dependencies for term in rule.body):
            unsupported.add(rule.fluent.name)
    dependencies = model.fluent_dependencies
    return [x for x in model.get_names("fluent") if not unsupported & {x, *dependencies.get(x, ())}]


def list_fluent_atoms(axiom: s.Effect) -> list[s.Atom]:
    """Return the affected fluent, followed by the atoms of the conditions."""
    return [axiom.fluent, *(atom for term in axiom.body for atom in term.atoms)]


def get_specificity(axiom: s.Effect) -> int:
    """Return the number of conditions and constants in `axiom`."""
    atoms = [axiom.action, *list_fluent_atoms(axiom)]
    names = {arg for atom in atoms for arg in atom.args if isinstance(arg, str)}
    return len(axiom.body) + len(names) + (axiom.actor != s.ANY)


def _make_variable(type_name: str, scope: Scope) -> s.Variable:
    initial = "L" if type_name == "place" else type_name[0].upper()
    letter = initial if "A" <= initial <= "Z" and UNION not in type_name else "X"
    names = (s.Variable(f"{letter}{index if index > 1 else ''}") for index in range(1, len(scope) + 2))
    return next(variable for variable in names if variable not in scope)


def _substitute_variable(axiom: s.Effect, variable: s.Variable, name: str) -> s.Effect:
    def substitute_atom(atom: s.Atom) -> s.Atom:
        return s.Atom(atom.name, tuple(name if arg == variable else arg for arg in atom.args))

    if any(variable in term.sides for term in axiom.body):
        return axiom
    body = tuple(replace(term, atoms=tuple(map(substitute_atom, term.atoms))) for term in axiom.body)
    return replace(
        axiom, action=substitute_atom(axiom.action), fluent=substitute_atom(axiom.fluent), body=body
    )
