"""Boolean formulas over uncertain fluents. Constants are folded during construction."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from rules.world.store import Ground


@dataclass(frozen=True, slots=True)
class Gate:
    kind: Literal["and", "or", "not"]
    parts: tuple[Formula, ...]


Formula = bool | Ground | Gate


def combine_formulas(kind: Literal["and", "or"], parts: Iterable[Formula]) -> Formula:
    absorbing = kind == "or"
    kept = []
    for part in parts:
        if part is absorbing:
            return absorbing
        if not isinstance(part, bool):
            kept.append(part)
    if len(kept) > 1:
        return Gate(kind, tuple(kept))
    return kept[0] if kept else not absorbing


def negate_formula(formula: Formula) -> Formula:
    return not formula if isinstance(formula, bool) else Gate("not", (formula,))


def build_literal(fluent: Ground, p: float) -> Formula:
    return fluent if 0 < p < 1 else p > 0


def iter_fluents(formula: Formula) -> Iterator[Ground]:
    if isinstance(formula, Gate):
        for part in formula.parts:
            yield from iter_fluents(part)
    elif not isinstance(formula, bool):
        yield formula


def substitute_values(formula: Formula, values: Mapping[Ground, bool]) -> Formula:
    """Return `formula` simplified with the truth `values` of some fluents."""
    if not isinstance(formula, Gate):
        return formula if isinstance(formula, bool) else values.get(formula, formula)
    if formula.kind == "not":
        return negate_formula(substitute_values(formula.parts[0], values))
    return combine_formulas(formula.kind, (substitute_values(part, values) for part in formula.parts))
