"""Compiles conditions to literals, and variable-free literals to tests that are common to all bodies."""

import math
from typing import NamedTuple

import numpy as np

from rules import limits
from rules.compiler import tables as t
from rules.compiler.symbols import Scope, SymbolTable, Tables
from rules.syntax import nodes as s


class Literal(NamedTuple):
    """A row of `rules.compiler.tables.LiteralRow`."""

    predicate: int
    args: tuple[int, ...]
    negated: bool
    min_lag: int
    max_lag: int
    max_age: float
    step: int

    @property
    def selectivity(self) -> tuple[int, ...]:
        """A sort key that puts first the literals that are likeliest to be false."""
        return self.max_lag - self.min_lag, max(self.args) <= 0, self.min_lag


def get_required_step(names: SymbolTable, term: s.Term) -> int:
    if term.kind == "during" and len(term.atoms) == 2:
        return 1 + names.predicate[term.atoms[1].name]
    return t.INITIAL_STEP if term.kind == "starting" else t.NONE


def compile_literals(names: SymbolTable, term: s.Term, scope: Scope) -> list[Literal]:
    def make_literal(atom: s.Atom, min_lag: int = 0, max_lag: int = 0, predicate: int = 0) -> Literal:
        max_age = math.inf if term.seconds is None else term.seconds
        args = tuple(names.encode_args(atom, scope))
        predicate = predicate or names.predicate[atom.name]
        return Literal(
            predicate, args, term.negated, min_lag, max_lag, max_age, get_required_step(names, term)
        )

    if term.kind == "last":
        backwards = enumerate(reversed(term.atoms))
        return [make_literal(atom, lag, lag) for lag, atom in backwards if atom != s.ANY_ACTION]
    if term.kind == "earlier":
        return [make_literal(term.atoms[0], 1, term.actions or limits.HISTORY)]
    if term.atoms:
        return [make_literal(term.atoms[0])]
    offset = 1 + names.times.index(term.minutes) if term.minutes else 0
    return [make_literal(s.ANY_ACTION, predicate=names.idle + offset)]


class GroundTestTable:
    def __init__(self) -> None:
        self._indices: dict[tuple[int, tuple[int, ...], int, int, float], int] = {}

    def get_index(self, literal: Literal) -> int:
        """Return the index of the test that some fact matches `literal`, with variables as wildcards."""
        args = literal.args if min(literal.args) >= 0 else tuple(max(arg, 0) for arg in literal.args)
        key = literal.predicate, args, literal.min_lag, literal.max_lag, literal.max_age
        return self._indices.setdefault(key, 1 + len(self._indices))

    def write_tables(self, tables: Tables) -> None:
        rows, first = [], dict[tuple[int, int], int]()
        tested_lags, tested_args = [0] * t.PREDICATES, [0] * t.PREDICATES
        for (predicate, args, min_lag, max_lag, max_age), index in self._indices.items():
            position = next((i for i, arg in enumerate(args) if arg), t.NONE)
            list_key = predicate, args[position] % limits.KINDS
            rows.append((args, position, min_lag, max_lag, first.get(list_key, 0), max_age))
            first[list_key] = index
            tested_lags[predicate] = max(tested_lags[predicate], 1 + max_lag)
            tested_args[predicate] = max(tested_args[predicate], 1 + position)
        tables["tested_lags"], tables["tested_args"] = tested_lags, tested_args
        tables["tests"][1 : 1 + len(rows)] = np.array(rows, t.GroundTest.dtype)
        first_test = tables["first_test"]
        for list_key, index in first.items():
            first_test[list_key] = index
