"""A plan as a finite state machine. Each node is a distinct remainder of the plan (a Brzozowski derivative)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rules.syntax.nodes import Atom, Steps

MAX_NODES = 512

_EMPTY_STEPS = Steps("order")


@dataclass(frozen=True)
class PlanEdge:
    """Action `atom` leads to node `target`, at this `fraction` of the plan's rate."""

    atom: Atom
    target: int
    fraction: float
    is_required: bool  # it is a next step that the plan cannot do without
    is_skip: bool = False  # it passes over such a step


@dataclass(frozen=True)
class PlanNode:
    """The plan may end at a `complete` node, and must end at a node without edges."""

    edges: tuple[PlanEdge, ...]
    complete: bool


class PlanTooLargeError(Exception):
    pass


def build_automaton(steps: Steps, skip: float) -> list[PlanNode]:
    """Return the nodes, the initial one first. Each also has its successors' edges, scaled by `skip`."""
    remainders, index = [steps], {steps: 0}
    direct: list[list[PlanEdge]] = []
    for remainder in remainders:
        options = list(_list_first_steps(remainder))
        for _, _, rest, _ in options:
            if index.setdefault(rest, len(index)) == len(remainders):
                remainders.append(rest)
        if len(remainders) > MAX_NODES:
            raise PlanTooLargeError
        total = sum(weight for _, weight, _, _ in options)
        direct.append(
            [
                PlanEdge(atom, index[rest], weight / total, is_required)
                for atom, weight, rest, is_required in options
            ]
        )
    return [
        PlanNode(_add_skip_edges(direct, node, skip), _can_end(rest)) for node, rest in enumerate(remainders)
    ]


def _add_skip_edges(direct: list[list[PlanEdge]], node: int, skip: float) -> tuple[PlanEdge, ...]:
    fractions: dict[tuple[Atom, int], float] = defaultdict(float)
    required = {(edge.atom, edge.target) for edge in direct[node] if edge.is_required}
    skipping = set()
    for edge in direct[node]:
        fractions[edge.atom, edge.target] += edge.fraction
        for later in direct[edge.target] if skip else ():
            fractions[later.atom, later.target] += skip * edge.fraction * later.fraction
            if edge.is_required:
                skipping.add((later.atom, later.target))
    skipping -= {(edge.atom, edge.target) for edge in direct[node]}
    return tuple(
        PlanEdge(*key, fraction, key in required, key in skipping) for key, fraction in fractions.items()
    )


def _can_end(steps: Steps) -> bool:
    if steps.kind in ("step", "?", "*"):
        return steps.kind != "step"
    return (any if steps.kind == "choice" else all)(map(_can_end, steps.parts))


def _concatenate_steps(*parts: Steps) -> Steps:
    flat = tuple(inner for part in parts for inner in (part.parts if part.kind == "order" else (part,)))
    return flat[0] if len(flat) == 1 else Steps("order", flat)


def _list_first_steps(steps: Steps) -> Iterator[tuple[Atom, float, Steps, bool]]:
    """Yield each step that can come first, with its weight, the remainder after it and whether it is required."""
    if steps.atom:
        yield steps.atom, steps.weight or 1.0, _EMPTY_STEPS, True
    for position, part in enumerate(steps.parts):
        later = steps.parts[position + 1 :]
        if steps.kind == "any_order":
            others = steps.parts[:position] + later
            later = (Steps("any_order", others),) if len(others) > 1 else others
        elif steps.kind != "order":
            later = (Steps("*", (part,)),) if steps.kind in ("+", "*") else ()
        for atom, weight, rest, is_required in _list_first_steps(part):
            is_optional = _can_end(steps) and _can_end(rest)
            yield atom, weight, _concatenate_steps(rest, *later), is_required and not is_optional
        if steps.kind == "order" and not _can_end(part):
            return
