"""A model's free parameters as one vector: logs of rates, factors and times, and log odds of probabilities."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agent.learn.batch import Floats, Ints
from rules import limits
from rules.model import Model
from rules.syntax import nodes as s

_MIN_WEIGHT = 1e-12
_MAX_NOISE = 0.95
_MAX_LOG_ODDS = 12.0


@dataclass(frozen=True)
class Parameter:
    """`path` locates the value within a statement, by attributes and indices. A probability has a `ceiling`."""

    statement: int
    path: tuple[str | int, ...]
    ceiling: float | None = None

    def encode_value(self, value: float) -> float:
        if self.ceiling is None:
            return math.log(value)
        fraction = min(value / self.ceiling, 0.999)
        return math.log(fraction / (1 - fraction))

    def decode_value(self, x: float) -> float:
        return math.exp(x) if self.ceiling is None else self.ceiling / (1 + math.exp(-x))

    @property
    def bounds(self) -> tuple[float, float]:
        if self.ceiling is not None:
            return -_MAX_LOG_ODDS, _MAX_LOG_ODDS
        low = limits.MIN_SECONDS if self.path[0] in ("decay", "lasts", "body") else _MIN_WEIGHT
        return math.log(1.01 * (1e-9 if self.path[0] == "steps" else low)), math.log(0.99 * limits.WEIGHT)


class ParameterVector:
    """The parameters of a model that states them all, except zeros and those of unused mental events.

    `shortest_decay` is the lower bound of decays and of the softness of rules on latent events, unless
    their initial value is lower.
    """

    def __init__(self, model: Model, shortest_decay: float = limits.MIN_SECONDS) -> None:
        self.model = model
        unused = find_unused_mental_events(model)
        found = (
            (parameter, _get_at_path(statement, parameter.path))
            for index, statement in enumerate(model.statements)
            if not (isinstance(statement, s.Rule) and statement.head.name in unused)
            for parameter in _list_statement_parameters(index, statement)
        )
        free = [(parameter, value) for parameter, value in found if value]
        self.parameters = [parameter for parameter, _ in free]
        self.low, self.high = np.array([parameter.bounds for parameter in self.parameters]).reshape(-1, 2).T
        self.values = np.array([parameter.encode_value(value) for parameter, value in free])
        decays = np.array([_is_bounded_by_grid(model, parameter) for parameter in self.parameters], bool)
        floor = np.minimum(self.values[decays], math.log(shortest_decay))
        self.low[decays] = np.maximum(self.low[decays], floor)
        self.values = self.clip_to_bounds(self.values)

    def clip_to_bounds(self, x: Floats) -> Floats:
        return np.clip(x, self.low, self.high)

    def select_subset(self, indices: Ints, x: Floats) -> ParameterVector:
        """Return the parameters at `indices`, with the others fixed at `x`."""
        subset = copy(self)
        subset.model, subset.parameters = self.build_model(x), [self.parameters[i] for i in indices]
        subset.low, subset.high, subset.values = self.low[indices], self.high[indices], self.values[indices]
        return subset

    def build_model(self, x: Floats, digits: int = 17) -> Model:
        statements = list(self.model.statements)
        for parameter, value in zip(self.parameters, x.tolist(), strict=True):
            rounded = float(f"{parameter.decode_value(value):.{digits}g}")
            statements[parameter.statement] = _replace_at_path(
                statements[parameter.statement], parameter.path, rounded
            )
        return Model(statements, self.model.source)


def find_unused_mental_events(model: Model) -> set[str]:
    """Return the mental events that affect no action or intention, and are therefore not identifiable."""
    unused = set(model.get_names("mental"))
    while True:
        rules = [rule for rule in model.get_statements(s.Rule) if rule.head.name not in unused]
        used = unused & {atom.name for rule in rules for term in rule.body for atom in term.atoms}
        if not used:
            return unused
        unused -= used


def has_latent_term(model: Model, rule: s.Rule) -> bool:
    return any(
        model.get_sort(atom) != "action" for term in rule.body if model.is_event(term) for atom in term.atoms
    )


def _is_bounded_by_grid(model: Model, parameter: Parameter) -> bool:
    rule = model.statements[parameter.statement]
    soft = parameter.path[-1] == "soft" and isinstance(rule, s.Rule) and has_latent_term(model, rule)
    return soft or parameter.path == ("decay",)


def _list_statement_parameters(index: int, statement: s.Statement) -> list[Parameter]:
    if getattr(statement, "frozen", False):
        return []
    match statement:
        case s.Rule():
            # A time limit is differentiable only if it is soft.
            soft = [i for i, term in enumerate(statement.body) if term.soft]
            kernels = [("body", i, name) for i in soft for name in ("seconds", "soft")]
            return [Parameter(index, path) for path in (("weight",), ("decay",), *kernels)]
        case s.Plan():
            return [
                Parameter(index, path)
                for path in (("weight",), *_iterate_step_paths(statement.steps, ("steps",)))
            ]
        case s.Completion():
            return [Parameter(index, ("weight",), 1.0)]
        case s.Declaration():
            return [Parameter(index, ("lasts",))]
        case s.Tempo():
            return [Parameter(index, ("factors", i)) for i in range(len(statement.factors))]
        case s.Noise():
            probabilities = [Parameter(index, (name,), _MAX_NOISE) for name in ("drop", "confuse")]
            return [*probabilities, Parameter(index, ("false",))]
        case s.Setting("pace" | "skip" as name):
            return [Parameter(index, ("value",), 1.0 if name == "skip" else None)]
    return []


def _iterate_step_paths(steps: s.Steps, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    yield (*path, "weight")
    for i, part in enumerate(steps.parts):
        yield from _iterate_step_paths(part, (*path, "parts", i))


def _get_at_path(node: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        node = node[key] if isinstance(key, int) else getattr(node, key)
    return node


def _replace_at_path(node: Any, path: tuple[str | int, ...], value: float) -> Any:
    if not path:
        return value
    key, inner = path[0], _replace_at_path(_get_at_path(node, path[:1]), path[1:], value)
    return (*node[:key], inner, *node[key + 1 :]) if isinstance(key, int) else replace(node, **{key: inner})
