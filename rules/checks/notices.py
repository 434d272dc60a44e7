"""Probable mistakes in a valid model, which `intentd check` reports without failing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from rules.events import format_ground_atom, get_object_kind
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import ground_arguments
from rules.world.store import matches_pattern

_MIN_NAME_LENGTH = 4  # shorter words are often one edit apart, as `pan` and `pen` are

type _Occurrences = dict[str, list[s.SourceLocation]]


class Notice(NamedTuple):
    line: int
    text: str


def list_notices(model: Model) -> list[Notice]:
    objects, signals = _index_names(model)
    # An object that is named after an action or a fluent, as in `asked(open)`, is spelled correctly.
    objects = {name: locations for name, locations in objects.items() if name not in model.symbols}
    declared_kinds = {get_object_kind(kind) for x in model.get_statements(s.Kinds) for kind in x.kinds}
    notices = {
        *_find_misspellings("object", objects, {s.SELF}, declared_kinds),
        *_find_misspellings("signal", signals, set(), set()),
        *_find_unset_guards(model),
    }
    return sorted(notices)


def _index_names(model: Model) -> tuple[_Occurrences, _Occurrences]:
    """Return where each kind of object occurs, and where each signal does."""
    objects: _Occurrences = defaultdict(list)
    signals: _Occurrences = defaultdict(list)
    for statement in model.statements:
        for node in () if isinstance(statement, s.Declaration) else _iter_nodes(statement):
            match node:
                case s.Comparison(str() as signal) | s.Slope(signal):
                    signals[signal].append(statement.location)
                case s.Atom(args=names) | s.Term(sides=names) | s.Kinds(kinds=names):
                    location = node.location if isinstance(node, s.Atom) else statement.location
                    for name in names:
                        if isinstance(name, str):
                            objects[get_object_kind(name)].append(location)
                case s.Landmark(str() as name) | s.Zone(str() as name) | s.Effect(actor=str() as name):
                    objects[get_object_kind(name)].append(statement.location)
    return objects, signals


def _iter_nodes(node: object) -> Iterator[object]:
    if isinstance(node, tuple):
        for item in node:
            yield from _iter_nodes(item)
    elif is_dataclass(node):
        yield node
        for field in fields(node):
            yield from _iter_nodes(getattr(node, field.name))


def _find_misspellings(
    sort: str, occurrences: _Occurrences, built_in: set[str], declared: set[str]
) -> Iterator[Notice]:
    """Yield each name that occurs once and is one edit from another. Two `declared` names are both intended."""
    reported: set[str] = set()
    # The undeclared and the later of two names is the likelier mistake.
    for name in sorted(occurrences, key=lambda name: (name in declared, -occurrences[name][0].line)):
        if len(occurrences[name]) > 1 or name in built_in:
            continue
        for other in (*occurrences, *built_in):
            if other not in reported and not {name, other} <= declared and _is_one_edit_apart(name, other):
                reported.add(name)
                yield Notice(
                    occurrences[name][0].line, f"the {sort} {name!r} occurs once; did you mean {other!r}?"
                )
                break


def _is_one_edit_apart(a: str, b: str) -> bool:
    """Whether one character is inserted, replaced or swapped. Series such as bin_a, bin_b or bin1, bin2 are not."""
    if abs(len(a) - len(b)) > 1 or max(len(a), len(b)) < _MIN_NAME_LENGTH:
        return False
    if len({re.sub(r"\d+|_.$", "", name) for name in (a, b)}) == 1:
        return False
    while a[:1] == b[:1]:
        a, b = a[1:], b[1:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]


def _find_unset_guards(model: Model) -> Iterator[Notice]:
    """Yield each fluent that an assist depends on, also through derivations, and that no statement makes true."""
    derivations = model.get_statements(s.Derived)
    setters = [x.fluent for x in model.statements if isinstance(x, s.Initially | s.Derived | s.SignalFluent)]
    setters += [effect.fluent for effect in model.get_statements(s.Effect) if effect.initiates]
    guards = _list_fluent_atoms(model, model.get_statements(s.AssistRule))
    dependencies = {
        name for atom in guards for name in (atom.name, *model.fluent_dependencies.get(atom.name, ()))
    }
    guards += _list_fluent_atoms(model, (rule for rule in derivations if rule.fluent.name in dependencies))
    reported = set()
    for atom in guards:
        pattern = atom.name, ground_arguments(atom, {})
        is_set = any(matches_pattern(pattern, (x.name, ground_arguments(x, {}))) for x in setters)
        if not (is_set or atom.name in model.relations or pattern in reported):
            reported.add(pattern)
            yield Notice(
                atom.location.line,
                f"no statement sets the guard {format_ground_atom(*pattern)}, so it is false until an event reports it",
            )


def _list_fluent_atoms(model: Model, rules: Iterable[s.AssistRule | s.Derived]) -> list[s.Atom]:
    atoms = (term.atoms[0] for rule in rules for term in rule.body if term.kind == "atom")
    return [atom for atom in atoms if model.get_sort(atom) == "fluent"]
