"""Unification of atoms with object names. `agent.mind.kernel.match.patterns` does the same on object ids."""

from collections.abc import Mapping

from rules.events import get_object_kind
from rules.syntax.nodes import ANY, Argument, Atom, Variable

type Bindings = Mapping[Variable, str]

UNKNOWN = "_"


def is_same_object(a: str, b: str) -> bool:
    """A kind matches any of its instances, and UNKNOWN matches anything."""
    return a == b or UNKNOWN in (a, b) or a == get_object_kind(b) or b == get_object_kind(a)


def match_atom(atom: Atom, args: tuple[str, ...], bindings: Bindings) -> Bindings | None:
    """Extend `bindings` so that `atom` matches `args`, or return None.

    An unknown argument binds nothing, and an instance narrows a variable that is bound to its kind.
    """
    bound = dict(bindings)
    for position, pattern in enumerate(atom.args):
        value = args[position] if position < len(args) else UNKNOWN
        if isinstance(pattern, str):
            if value == UNKNOWN or not is_same_object(pattern, value):
                return None
        elif pattern != ANY and value != UNKNOWN and (known := bound.setdefault(pattern, value)) != value:
            if known in (UNKNOWN, get_object_kind(value)):
                bound[pattern] = value
            elif value != get_object_kind(known):
                return None
    return bound


def ground_arguments(atom: Atom, bindings: Bindings) -> tuple[str, ...]:
    return tuple([arg if isinstance(arg, str) else bindings.get(arg, UNKNOWN) for arg in atom.args])


def are_distinct(sides: tuple[Argument, ...], bindings: Bindings) -> bool:
    """Return whether the two sides of `!=` are known to be different objects."""
    return not is_same_object(*ground_arguments(Atom("!=", sides), bindings))
