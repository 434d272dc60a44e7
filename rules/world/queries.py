"""Queries about fluents, such as `located(bob,L)@4`, and their results."""

import re
from collections.abc import Callable
from reprlib import repr as brief
from typing import NamedTuple

from msgspec import Struct

from rules.errors import InputError
from rules.events import format_ground_atom, normalize_name
from rules.spatial_kernels import DEFAULT_KERNELS as RELATIONS
from rules.syntax import nodes as s
from rules.syntax.source import suggest_name
from rules.unify import Bindings
from rules.world.axioms import Axioms
from rules.world.state import World
from rules.world.store import Ground

MAX_LENGTH = 1000

_QUERY = re.compile(r"([^(@]+)(?:\((.*)\))?\s*(?:@(.+))?")
_ARGUMENT = re.compile(r"\s*('(?:[^']|'')+'|[^,'()\s][^,'()]*)\s*,")


class Query(NamedTuple):
    text: str
    atom: s.Atom
    t: float | None


class Cause(Struct, omit_defaults=True):
    """An action or an observed fact. `stream` is set if it occurred in another stream."""

    t: float
    event: str
    id: str | None = None
    by: str | None = None
    stream: str | None = None


class Match(Struct, omit_defaults=True):
    fluent: str
    p: float
    bindings: dict[str, str] = {}
    because: list[Cause] | None = None
    intervals: list[tuple[float | None, float | None]] | None = None


class QueryResult(Struct, omit_defaults=True):
    """`p` is that of the most probable match, which comes first."""

    query: str
    p: float
    stream: str
    matches: list[Match]
    exact: bool = True


def parse_query(text: str, axioms: Axioms, parse_time: Callable[[str], float]) -> Query:
    """Objects are written as in messages; a capitalised one needs single quotes."""
    parts = _QUERY.fullmatch(text.strip()) if len(text) <= MAX_LENGTH else None
    listed = f"{parts[2]}," if parts and parts[2] else ""
    if parts is None or _ARGUMENT.sub("", listed):
        raise InputError(f"{brief(text)} is not a query; write one like located(bob,L)@4")
    name, args = (
        normalize_name(parts[1]),
        tuple(_parse_argument(arg.strip()) for arg in _ARGUMENT.findall(listed)),
    )
    if name not in axioms.arity:
        hint = suggest_name(name, axioms.arity) or "; `intentd check` lists them"
        hint = f"; add `spatial {name}.` to have it read from tracks" if name in RELATIONS else hint
        raise InputError(f"{text}: {name} is not one of the model's fluents{hint}")
    if len(args) not in (0, axioms.arity[name]):
        raise InputError(f"{text}: wrong number of arguments; {name} takes {axioms.arity[name]}")
    try:
        return Query(text, s.Atom(name, args), parse_time(parts[3].strip()) if parts[3] else None)
    except InputError as error:
        raise InputError(f"{text}: {error}") from None


def _parse_argument(text: str) -> s.Argument:
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    return s.Variable(text) if re.fullmatch(r"[A-Z_]\w*", text) else text


def build_match(fluent: Ground, p: float, bindings: Bindings) -> Match:
    return Match(
        format_ground_atom(*fluent), round(p, 12), {variable.name: x for variable, x in bindings.items()}
    )


def build_answer(query: Query, stream: str, matches: list[Match], exact: bool) -> QueryResult:
    matches.sort(key=lambda match: (-match.p, match.fluent))
    return QueryResult(query.text, matches[0].p if matches else 0.0, stream, matches, exact)


def evaluate_query(query: Query, stream: str, world: World) -> QueryResult:
    return build_answer(
        query, stream, [build_match(*found) for found in world.find_matches(query.atom, {})], world.exact
    )
