"""Infers declarations and argument types for data that come without a model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from adapters.dialogues.ontology import LOCATION_FLUENT, Ontology
from agent.learn.effects.interpretations import Interpretation, ObservedFact
from rules.errors import UserError
from rules.events import get_object_kind
from rules.syntax import nodes as s

UNION = "_or_"

type Slot = tuple[str, int]


class SymbolUsage:
    """The action and fluent names in the data, and the object kinds seen in each argument."""

    def __init__(self, interpretations: Iterable[Interpretation]) -> None:
        self.actions: dict[str, int] = {}
        self.fluents: dict[str, int] = {}
        self.objects: dict[Slot, set[str]] = defaultdict(set)
        self.by_others: set[str] = set()
        steps = [step for interpretation in interpretations for step in interpretation.steps]
        for name, args in dict.fromkeys(step.fluent for step in steps if isinstance(step, ObservedFact)):
            self._add_symbol(self.fluents, name, args)
        for step in steps:
            if not isinstance(step, ObservedFact):
                for alternative in (step, *step.alternatives):
                    self._add_symbol(self.actions, alternative.action, alternative.args)  # type: ignore[attr-defined]
                if step.by:
                    self.by_others.add(step.action)

    def _add_symbol(self, arities: dict[str, int], name: str, args: tuple[str, ...]) -> None:
        arities[name] = max(arities.get(name, 0), len(args))
        for position, arg in enumerate(args):
            self.objects[name, position].add(get_object_kind(arg))


def infer_declarations(usage: SymbolUsage, kinds: Mapping[str, str], ontology: Ontology) -> list[s.Statement]:
    """`kinds` maps the dialogues' objects to kinds.

    The ontology's relations between those are declared too.
    """
    for name in usage.actions.keys() & usage.fluents.keys():
        raise UserError(f"{name} names both an action and a fluent in the data; rename one")
    types = _infer_types(usage, kinds, ontology)
    present = set(kinds.values())
    fluents = {name: _build_typed_atom(name, arity, types) for name, arity in usage.fluents.items()}
    for name, state in ontology.states.items():
        slots = [[kind for kind in state.get_kinds(i) if kind in present] for i in range(len(state.of))]
        if len(slots) == 2 and all(slots) and name not in usage.actions:
            fluents[name] = s.Atom(name, tuple(UNION.join(slot) for slot in slots))
    carrying = [name for name, state in ontology.states.items() if state.carries and len(state.of) == 2]
    actions = tuple(_build_typed_atom(name, arity, types) for name, arity in sorted(usage.actions.items()))
    return [
        s.Setting("format", s.FORMAT),
        s.Declaration("action", actions),
        s.Declaration("fluent", tuple(fluents.values())),
        *(
            _build_carry_rule(name)
            for name in fluents
            if kinds and LOCATION_FLUENT in fluents and name in carrying
        ),
    ]


def _build_carry_rule(relation: str) -> s.Derived:
    carrier, item, location = map(s.Variable, "PTL")
    conditions = s.Atom(relation, (carrier, item)), s.Atom(LOCATION_FLUENT, (carrier, location))
    return s.Derived(
        s.Atom(LOCATION_FLUENT, (item, location)), tuple(s.Term("atom", (atom,)) for atom in conditions)
    )


def _build_typed_atom(name: str, arity: int, types: Mapping[Slot, str]) -> s.Atom:
    return s.Atom(name, tuple(types[name, position] for position in range(arity)))


def _infer_types(usage: SymbolUsage, kinds: Mapping[str, str], ontology: Ontology) -> dict[Slot, str]:
    """Give arguments that share an object one type, named from the ontology if possible."""
    types, groups = {}, list[tuple[list[Slot], set[str]]]()
    for slot, objects in usage.objects.items():
        if objects <= kinds.keys():
            types[slot] = UNION.join(sorted({kinds[name] for name in objects}))
            continue
        overlapping = [group for group in groups if group[1] & objects]
        groups = [group for group in groups if not group[1] & objects]
        slots = [slot, *(other for group in overlapping for other in group[0])]
        groups.append((slots, objects.union(*(group[1] for group in overlapping))))
    used: Counter[str] = Counter()
    for slots, objects in groups:
        known = Counter(ontology.kinds[name] for name in sorted(objects) if name in ontology.kinds)
        name = max(known, key=known.__getitem__, default="object")
        used[name] += 1
        types |= dict.fromkeys(slots, name if used[name] == 1 else f"{name}{used[name]}")
    return types
