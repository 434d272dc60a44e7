"""The timing component: a piecewise-constant action hazard, given the last action and the intention."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from agent.learn.batch import Floats, Ints
from agent.learn.factorized.components import ComponentData, build_gap_features, build_tempo_steps
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.optimize.column_generation import RuleRegression
from agent.learn.optimize.losses import Loss
from agent.learn.result import round_significant
from rules import limits
from rules.syntax import nodes as s

_QUANTILES = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.98)
_CLUSTER_RATIO, _MAX_CLUSTER_EDGES = 2.0, 3
_MIN_RECURRING_FRACTION = 0.15
_TICKS = (3600.0, 60.0, 10.0, 5.0, 2.0, 1.0, 0.5, 0.25, 0.2, 0.1, 0.05, 0.04, 0.02, 0.01)
# A clock is coarse if the median gap has at most this many ticks.
_MAX_COARSE_TICKS = 50
# The cap on one tick's cumulative hazard: a constant gap has no finite maximum-likelihood hazard.
_MAX_TICK_HAZARD = 8.0
# The side of an edge that a rule scales, and also the exponent of its factor in the step at that edge.
_UNTIL, _BEYOND = -1, 1


def detect_clock_resolution(gaps: Floats) -> float:
    """Return the tick of a coarse clock, or 0."""
    positive = gaps[gaps > 0]
    for tick in _TICKS if len(positive) else ():
        if np.abs(positive / tick - np.round(positive / tick)).max() < 1e-3 and positive.min() > tick / 2:
            return tick if np.median(positive) <= _MAX_COARSE_TICKS * tick else 0.0
    return 0.0


def choose_tempo_edges(gaps: Floats, resolution: float) -> list[float]:
    """Return the hazard's step times: quantiles of `gaps`, moved between ticks on a coarse clock."""
    quantiles = np.quantile(gaps, _QUANTILES).tolist() if len(gaps) else []
    # The empty interval between two clusters of gaps gets its own step.
    ordered = np.unique(gaps[gaps > 0])
    jumps = np.flatnonzero(ordered[1:] > _CLUSTER_RATIO * ordered[:-1] + resolution)[-_MAX_CLUSTER_EDGES:]
    quantiles += [*ordered[jumps].tolist(), *(0.98 * ordered[jumps + 1] - resolution).tolist()]
    # So does a gap that recurs exactly, as with a periodic report.
    values, counts = np.unique(np.round(gaps[gaps > 0], 4), return_counts=True)
    for value in values[counts > _MIN_RECURRING_FRACTION * len(gaps)].tolist():
        quantiles += [value - resolution, value] if resolution else [0.94 * value, 1.06 * value]
    if resolution:
        edges = {round((round(q / resolution) + 0.5) * resolution, 6) for q in [0.0, *quantiles]}
    else:
        edges = {float(f"{q:.2g}") for q in quantiles}
    return sorted(edge for edge in edges if limits.MIN_SECONDS <= edge <= limits.MAX_SECONDS)


class TimingComponent:
    """A Poisson regression with one row per gap and step reached, whose offset is the exposure in that step."""

    def __init__(self, data: ComponentData) -> None:
        self._data, observed, latents = data, data.observed, data.latents
        timed = np.flatnonzero(~latents.is_first)
        gaps, starts = observed.gap[latents.row[timed]], np.array([0.0, *data.edges])
        ending = np.searchsorted(data.edges, gaps)
        gap, step = np.nonzero(np.arange(len(starts)) <= ending[:, None])
        ends = step == ending[gap]
        exposure = (
            np.minimum(self._estimate_true_gaps(gaps)[gap], np.append(starts[1:], np.inf)[step])
            - starts[step]
        )
        # Each step's baseline hazard is its empirical rate. The regression learns factors on it.
        events = np.bincount(step[ends], minlength=len(starts)) / latents.draws
        time = np.bincount(step, exposure, len(starts)) / latents.draws
        self._baseline_hazard = _forward_fill(
            (events + 0.1) / np.maximum(time, 1e-9),
            time > 0,
            1 / max(float(np.mean(gaps)) if len(gaps) else 1.0, 1e-3),
        )
        rows = timed[gap]
        steps = build_gap_features(starts[step] + 1e-9, data.edges, "")
        early = sparse.csr_array(1 - steps.matrix.toarray())
        steps = FeatureMatrix.concatenate(
            FeatureMatrix([(edge, _BEYOND) for edge in steps.terms], steps.families, steps.matrix),
            FeatureMatrix([(edge, _UNTIL) for edge in steps.terms], steps.families, early),
        )
        scopes = [(("during", name),) for name in data.intentions] + [(("idle", None),)]
        waiting = (
            np.where(latents.gap_intention[rows] < 0, len(scopes) - 1, latents.gap_intention[rows])
            if data.intentions
            else np.full(len(rows), -1)
        )
        last, after_scopes = (
            observed.previous_action[latents.row[rows]],
            [(("after", name),) for name in observed.actions],
        )
        bodies = FeatureMatrix.concatenate(
            *_build_median_features(
                gaps, observed.previous_action[latents.row[timed]], gap, step, data.edges, after_scopes
            ),
            FeatureMatrix.from_index(waiting, scopes, "during"),
            FeatureMatrix.from_index(last, after_scopes, "after"),
            steps.conjoin_with(np.where(waiting == len(scopes) - 1, waiting, -1), scopes, "idle steps", 1),
            steps.conjoin_with(np.where(waiting == len(scopes) - 1, -1, waiting), scopes, "during steps", 1),
            steps.conjoin_with(last, after_scopes, "after steps", 1),
        )
        offset = np.maximum(exposure * self._baseline_hazard[step], 1e-9)[None, :]
        self.regressions: list[RuleRegression] = (
            [data.build_regression(bodies, rows, np.where(ends, 0, -1), offset, loss=Loss.POISSON)]
            if len(rows)
            else []
        )

    def _estimate_true_gaps(self, gaps: Floats) -> Floats:
        """Return each gap's expected true length within its tick, given the hazard in that tick."""
        tick = self._data.resolution
        if not tick:
            return gaps
        values, index, counts = np.unique(np.round(gaps / tick), return_inverse=True, return_counts=True)
        x = np.minimum(-np.log1p(-counts / (np.cumsum(counts[::-1])[::-1] + 0.5)), _MAX_TICK_HAZARD)
        start, end = np.maximum(values - 0.5, 0), values + 0.5
        return np.asarray(tick * (start + (end - start) * (1 / x - 1 / np.expm1(x))))[index]

    def build_statements(self, fold: int) -> Iterator[s.Statement]:
        edges, base_rate = self._data.edges, round_significant(float(np.median(self._baseline_hazard)))
        yield s.Setting("pace", base_rate)
        yield s.Tempo(
            "always",
            None,
            tuple(round_significant(x / base_rate) for x in self._baseline_hazard.tolist()),
            tuple(edges),
        )
        levels: dict[tuple[Any, str | None], float] = {}
        steps: dict[tuple[str, str | None], dict[int, float]] = defaultdict(dict)
        for rule in (rule for regression in self.regressions for rule in regression.list_rules(fold)):
            scope, (edge, side) = rule.terms[0], rule.terms[1:] or (0, 0)
            levels[scope] = levels.get(scope, 1.0) * (1.0 if side == _BEYOND else rule.factor)
            if side:
                steps[scope][edge] = steps[scope].get(edge, 1.0) * rule.factor**side
        for (scope, name), level in levels.items():
            yield s.Tempo(
                scope, s.Atom(name) if name else None, *build_tempo_steps(steps[scope, name], edges, level)
            )


def _build_median_features(
    gaps: Floats, last: Ints, gap: Ints, step: Ints, edges: list[float], after_scopes: list[Any]
) -> Iterator[FeatureMatrix]:
    """Yield features for either side of each action's median gap, which is the time that the forecast reports.

    They get a weak ridge, since the likelihood is insensitive to the median but users are not.
    """
    medians = [
        np.median(gaps[last == action]) if (last == action).any() else 0.0
        for action in range(len(after_scopes))
    ]
    nearest = (
        np.abs(np.subtract.outer(medians, edges)).argmin(axis=1)
        if edges
        else np.zeros(len(after_scopes), int)
    )
    for side in (_UNTIL, _BEYOND) if edges else ():
        inside = (step > nearest[last[gap]]) == (side == _BEYOND)
        terms = [(*after, edge, side) for after, edge in zip(after_scopes, nearest.tolist(), strict=True)]
        yield FeatureMatrix.from_index(np.where(inside, last[gap], -1), terms, "median")


def _forward_fill(values: Floats, known: NDArray[np.bool_], start: float) -> Floats:
    """Fill each step that no gap reached with the value of the previous one."""
    source = np.maximum.accumulate(np.where(known, np.arange(len(values)), -1))
    return np.clip(np.where(source >= 0, values[source], start), 1e-9, 1e4)
