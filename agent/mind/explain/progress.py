"""Each intention's progress through its plan, computed from a stream's hypotheses."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from agent.mind.filter.arrays import FilterArrays
from rules.compiler.plans import PlanNode, build_automaton
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_atom


class PlanStep(Struct):
    """Given the intention: the probability that this step is unreachable, and that it is the next one."""

    step: str
    behind: float
    next: float


class Progress(Struct):
    intention: str
    steps: list[PlanStep]


class _PlanPosition(NamedTuple):
    plan: s.Plan
    node: PlanNode
    reachable: set[s.Atom]


class PlanIndex:
    def __init__(self, model: Model) -> None:
        # In the compiler's order, so that a slot's position is an index.
        self._positions: list[_PlanPosition] = []
        for plan in model.get_statements(s.Plan):
            nodes = build_automaton(plan.steps, skip=0.0)
            self._positions += [
                _PlanPosition(plan, node, _find_reachable_steps(nodes, n)) for n, node in enumerate(nodes)
            ]

    def compute_progress(self, arrays: FilterArrays) -> list[Progress]:
        """Return each plan's progress position the stream's latest event, the likeliest plan first."""
        weights: dict[int, float] = defaultdict(float)
        hypotheses = int(arrays.clock["n_hypotheses"][0])
        for state, weight in zip(arrays.states[:hypotheses], arrays.values[:, 0].tolist(), strict=False):
            for position in state["slots"]["position"][: state["n"]].tolist():
                if position >= 0 and weight > 0:
                    weights[position] += weight
        by_plan: dict[s.Plan, list[tuple[_PlanPosition, float]]] = defaultdict(list)
        for position, weight in weights.items():
            by_plan[self._positions[position].plan].append((self._positions[position], weight))
        ranked = sorted(by_plan.items(), key=lambda pair: -sum(weight for _, weight in pair[1]))
        return [Progress(plan.head.name, _summarize_steps(plan, positions)) for plan, positions in ranked]


def _summarize_steps(plan: s.Plan, positions: list[tuple[_PlanPosition, float]]) -> list[PlanStep]:
    total, steps = sum(weight for _, weight in positions), []
    for atom in dict.fromkeys(s.list_step_atoms(plan.steps)):
        behind = sum(weight for position, weight in positions if atom not in position.reachable)
        next_weight = sum(
            weight * edge.fraction
            for position, weight in positions
            for edge in position.node.edges
            if edge.atom == atom
        )
        steps.append(PlanStep(format_atom(atom), round(behind / total, 3), round(next_weight / total, 3)))
    return steps


def _find_reachable_steps(nodes: list[PlanNode], start: int) -> set[s.Atom]:
    visited, pending = {start}, [start]
    while pending:
        unvisited = {edge.target for edge in nodes[pending.pop()].edges} - visited
        visited |= unvisited
        pending += unvisited
    return {edge.atom for index in visited for edge in nodes[index].edges}
