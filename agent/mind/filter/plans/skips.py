"""The required plan steps that the latest actions probably passed over."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from agent.mind.filter.arrays import FilterArrays
from agent.mind.filter.plans.patterns import ObjectIds, resolve_step
from rules.compiler.program import Program

_MIN_TERM_P = 1e-4
_MIN_TERM_FRACTION = 0.1  # of the largest term; a smaller one does not set the time


class _PassedStep(NamedTuple):
    action: int
    pattern: list[int]
    intention: int
    share: float  # of the skip edge


class SkipPosterior(NamedTuple):
    """A ground step, summed over intentions and actions. It has the likeliest intention and the earliest time."""

    action: int
    args: ObjectIds
    intention: int
    t: float
    p: float


class SkipReader:
    def __init__(self, program: Program) -> None:
        self._tables = program.tables[0]
        self._list_passed_steps = cache(self._list_passed_steps)  # type: ignore[method-assign]

    def read_skips(self, arrays: FilterArrays) -> list[SkipPosterior]:
        terms: dict[tuple[int, ObjectIds], list[tuple[float, float, int]]] = defaultdict(list)
        for t, layer_p, total_weight, candidates in arrays.clock["skips"][0].tolist():
            for edge, bound, weight in candidates.tolist() if layer_p >= _MIN_TERM_P else ():
                if weight > 0 and (p := layer_p * weight / total_weight) >= _MIN_TERM_P:
                    for action, pattern, intention, share in self._list_passed_steps(edge):
                        terms[action, resolve_step(pattern, bound.tolist())].append((p * share, t, intention))
        posteriors = []
        for (action, args), found in terms.items():
            max_p, _, intention = max(found)
            t = min(t for p, t, _ in found if p >= _MIN_TERM_FRACTION * max_p)
            posteriors.append(SkipPosterior(action, args, intention, t, min(sum(x[0] for x in found), 1.0)))
        return posteriors

    def _list_passed_steps(self, skip_index: int) -> list[_PassedStep]:
        """Return the required steps that the skip edge `skip_index` can pass over."""
        tables = self._tables
        edges, nodes, skip = tables["edges"], tables["nodes"], tables["edges"][skip_index]
        start_nodes = tables["latent_types"]["start_node"][: tables["n_intentions"]].tolist()
        node = max(start for start in start_nodes if start <= skip["target"])
        intention = start_nodes.index(node)
        while nodes["end_edge"][node] <= skip_index:
            node += 1
        paths = [
            (int(step["action"]), step["args"].tolist(), float(step["fraction"] * later["fraction"]))
            for step in edges[nodes["first_edge"][node] : nodes["end_edge"][node]]
            if step["is_required"]
            for later in edges[nodes["first_edge"][step["target"]] : nodes["end_edge"][step["target"]]]
            if (later["action"], later["target"]) == (skip["action"], skip["target"])
            and (later["args"] == skip["args"]).all()
        ]
        total = sum(weight for _, _, weight in paths)
        return [_PassedStep(action, pattern, intention, weight / total) for action, pattern, weight in paths]
