"""The restricted master problem: optimal weights, decays and softness for one head's current rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from agent.learn.batch import Floats
from agent.learn.counted.bodies import Body
from agent.learn.counted.timeline import EventTimeline
from agent.learn.optimize.fisher import ScoringStep, maximize_objective
from rules import limits

# The base rate gets this pseudo-count, so that no event has zero intensity.
_BASE_PSEUDOCOUNT = 0.5
_STEP_SIZE = 1e-4
_TOLERANCE = 0.02
_MAX_STEPS = 30


@dataclass(frozen=True, eq=False)
class CountColumn:
    """A rule's decayed count at each head event, followed by its integral. `body` is None for the base rate.

    `derivatives` are those of `count` with respect to the logs of `times`. `statement` is the rule's index in
    the input model, or None for a new rule.
    """

    body: Body | None
    decay: float
    count: Floats
    derivatives: Floats
    frozen: bool = False
    statement: int | None = None

    @property
    def times(self) -> tuple[float, ...]:
        return (self.decay, self.body.soft) if self.body and self.body.soft else (self.decay,)


class HeadEvents:
    """The events of one name. The log likelihood of a complete timeline is a sum over heads."""

    def __init__(self, timeline: EventTimeline, name: str) -> None:
        self.timeline, self.name = timeline, name
        self.events = timeline.find_scored_events(name)
        # A decay below the clock resolution would make the likelihood of simultaneous events unbounded.
        shortest, longest = timeline.decays[0] / 4, min(timeline.decays[-1] * 100, limits.MAX_SECONDS)
        self.time_ranges = np.array(
            [(max(shortest, limits.MIN_SECONDS), longest), (limits.MIN_SECONDS, longest)]
        )

    def build_base_column(self, frozen: bool = False, statement: int | None = None) -> CountColumn:
        count = np.append(np.ones(len(self.events)), self.timeline.seconds)
        return CountColumn(None, math.inf, count, 0 * count[None], frozen, statement)

    def build_column(
        self, body: Body, decay: float, frozen: bool = False, statement: int | None = None
    ) -> CountColumn:
        bodies, decays = [body, body], [decay, decay * (1 + _STEP_SIZE)]
        if body.soft:
            bodies.append(body._replace(soft=body.soft * (1 + _STEP_SIZE)))
            decays.append(decay)
        counts = np.column_stack(self.timeline.compute_counts(self.events, bodies, decays))
        return CountColumn(body, decay, counts[0], (counts[1:] - counts[0]) / _STEP_SIZE, frozen, statement)

    def compute_penalty(self, body: Body | None) -> float:
        return compute_rule_penalty(body, len(self.events), len(self.timeline.names))


def compute_rule_penalty(body: Body | None, event_count: int, name_count: int) -> float:
    """Return the penalty in nats: BIC for two or three parameters, plus the description length of `body`."""
    if body is None:
        return 0.0
    bic = (1.5 if body.soft else 1) * math.log(max(event_count, 8))
    return bic + len(body.terms) * math.log(3 * name_count)


@dataclass(frozen=True, eq=False)
class HeadFit:
    """Columns and their weights. Column 0 is the base rate."""

    head: HeadEvents
    columns: tuple[CountColumn, ...]
    weights: Floats

    @cached_property
    def rates(self) -> Floats:
        """The intensity at each event, followed by its integral."""
        rates: Floats = self.weights @ np.array([column.count for column in self.columns])
        return np.maximum(rates, 1e-300)

    @cached_property
    def log_likelihood(self) -> float:
        prior = _BASE_PSEUDOCOUNT * math.log(max(self.weights[0], 1e-300))
        return float(np.log(self.rates[:-1]).sum() - self.rates[-1] + prior)

    @cached_property
    def objective(self) -> float:
        return self.log_likelihood - sum(self.head.compute_penalty(column.body) for column in self.columns)

    @cached_property
    def free(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if not column.frozen]

    def count_explained_events(self, i: int) -> float:
        """Return the expected number of events caused by column `i`."""
        return float(self.weights[i] * np.sum(self.columns[i].count[:-1] / self.rates[:-1]))

    def compute_scores(self, decaying: Sequence[int]) -> tuple[Floats, Floats]:
        """Return per-event scores and the gradient in the free weights, then the log times of `decaying`."""
        rows = [self.columns[i].count for i in self.free]
        rows += [self.weights[i] * row for i in decaying for row in self.columns[i].derivatives]
        derivatives = np.array(rows).reshape(len(rows), len(self.rates))
        scores = derivatives[:, :-1] / self.rates[:-1]
        return scores, scores.sum(axis=1) - derivatives[:, -1]

    def add_column(self, column: CountColumn, weight: float) -> HeadFit:
        return HeadFit(self.head, (*self.columns, column), np.append(self.weights, weight))

    def transfer_to(self, head: HeadEvents) -> HeadFit:
        """Return the same rules and parameters, evaluated on the events of `head`."""
        columns = (
            head.build_column(x.body, x.decay, x.frozen) if x.body else head.build_base_column(x.frozen)
            for x in self.columns
        )
        return HeadFit(head, tuple(columns), self.weights)

    def remove_column(self, i: int) -> HeadFit:
        """Return a copy without column `i`, whose events are attributed to the base rate."""
        weights = np.delete(self.weights, i)
        if not self.columns[0].frozen:
            weights[0] += self.count_explained_events(i) / self.head.timeline.seconds
        return HeadFit(self.head, self.columns[:i] + self.columns[i + 1 :], weights)

    def solve_weights(self, decaying: Sequence[int] | None = None) -> HeadFit:
        """Run Fisher scoring on the non-negative weights and the times of `decaying` (default: all)."""
        time_indices = [i for i in self.free if i and (decaying is None or i in decaying)]
        return maximize_objective(
            self,
            lambda solution: solution.log_likelihood,
            lambda solution: solution._compute_step(time_indices),
            _TOLERANCE,
            _MAX_STEPS if self.free else 0,
            is_converged=lambda gain, _: gain < _TOLERANCE,
        )

    def _compute_step(self, time_indices: list[int]) -> ScoringStep[HeadFit]:
        scores, gradient = self.compute_scores(time_indices)
        ranges = self.head.time_ranges
        information, n = scores @ scores.T, len(self.free)
        min_step = np.append(-self.weights[self.free], np.zeros(len(scores) - n))
        if self.free[0] == 0:
            gradient[0] += _BASE_PSEUDOCOUNT / self.weights[0]
            information[0, 0] += _BASE_PSEUDOCOUNT / self.weights[0] ** 2
            min_step[0] *= 0.9
        times = (x for i in time_indices for x in zip(self.columns[i].times, ranges, strict=False))
        for row, (time, allowed) in enumerate(times, n):
            log_bounds = np.log(allowed / time)
            min_step[row] = min(max(log_bounds[0], -1.0), 0.0)
            if log_bounds[1] <= 0 and gradient[row] >= 0:
                gradient[row] = 0.0
            information[row, row] += 0.5
        # Scale to a unit diagonal, since rates differ by many orders of magnitude.
        scale = np.sqrt(np.diag(information) + (1e-3 * gradient) ** 2 + 1e-200)
        lower = np.linalg.cholesky(information / np.outer(scale, scale) + 1e-8 * np.eye(len(scale)))
        target = np.linalg.solve(lower, gradient / scale) - lower.T @ (min_step * scale)
        step = nnls(lower.T, target, maxiter=100 * len(scale))[0] / scale + min_step
        step /= max(1.0, step[n:].max(initial=0.0))
        trials = (self._apply_step(step * length, time_indices) for length in (1, 0.4, 0.1, 0.01))
        return ScoringStep(float(gradient @ step - step @ information @ step / 2), trials)

    def _apply_step(self, step: Floats, time_indices: list[int]) -> HeadFit:
        weights, columns = self.weights.copy(), list(self.columns)
        weights[self.free] = np.clip(weights[self.free] + step[: len(self.free)], 0.0, limits.WEIGHT)
        changes = iter(step[len(self.free) :].tolist())
        for i in time_indices:
            old = columns[i]
            time_changes = [(time, next(changes)) for time in old.times]
            if old.body and any(abs(change) > 1e-3 for _, change in time_changes):
                decay, *soft = (
                    min(time * math.exp(change), limits.MAX_SECONDS) for time, change in time_changes
                )
                body = old.body._replace(soft=sum(soft))
                columns[i] = self.head.build_column(body, decay, statement=old.statement)
        return replace(self, columns=tuple(columns), weights=weights)
