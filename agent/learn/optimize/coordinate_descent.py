"""Coordinate descent for log-linear rules, each of which multiplies one option's rate where its body holds.

`starts`, `rows` and `options` are the feature matrix in CSC form. Kernels that call each other share this
file, since Numba's cache misses edits to a callee in another.
"""

import math
from typing import Any

import numpy as np

from agent.mind.filter.primitives import entry_point, kernel, reduction_kernel

_MAX_STEP, _MAX_LOG_FACTOR = 1.5, 14.0  # of a log factor
TOLERANCE = 1e-5  # gain per row, in nats, below which the descent stops


@kernel
def _scale_rates(
    rows: Any, options: Any, head: int, factor: float, rates: Any, totals: Any, normalized: bool
) -> None:
    for i in range(len(rows)):
        row, option = rows[i], head if head >= 0 else options[i]
        if normalized:
            totals[row] += rates[option, row] * (factor - 1)
        rates[option, row] *= factor


@kernel
def _compute_count_moments(
    rows: Any, options: Any, head: int, rates: Any, totals: Any, weights: Any, normalized: bool
) -> tuple[float, float]:
    """Return the mean and variance of the number of rows that choose the rule's option."""
    expected = variance = 0.0
    for i in range(len(rows)):
        row = rows[i]
        p = rates[head if head >= 0 else options[i], row] / totals[row]
        expected += weights[row] * p
        variance += weights[row] * p * (1 - p if normalized else 1.0)
    return expected, variance


@reduction_kernel
def _sum_at(rows: Any, values: Any) -> float:
    total = 0.0
    for i in range(len(rows)):
        total += values[rows[i]]
    return total


@kernel
def _compute_newton_step(log_factor: float, gradient: float, curvature: float, lasso: float) -> float:
    """Return the clipped, soft-thresholded Newton step on `log_factor`, or 0 if its gain is negligible."""
    unpenalized = log_factor + gradient / curvature
    step = math.copysign(max(abs(unpenalized) - lasso / curvature, 0.0), unpenalized) - log_factor
    step = max(-_MAX_STEP, -_MAX_LOG_FACTOR - log_factor, min(step, _MAX_STEP, _MAX_LOG_FACTOR - log_factor))
    return step if curvature * step * step > 1e-6 else 0.0


@entry_point
def apply_rules(
    starts: Any, rows: Any, options: Any, bodies: Any, heads: Any, log_factors: Any, rates: Any
) -> None:
    for j in range(len(bodies)):
        span = slice(starts[bodies[j]], starts[bodies[j] + 1])
        _scale_rates(rows[span], options[span], heads[j], math.exp(log_factors[j]), rates, rates[0], False)


@entry_point
def count_rule_events(
    starts: Any, rows: Any, options: Any, bodies: Any, heads: Any, chosen: Any, weights: Any
) -> Any:
    """Return each rule's weighted count of rows that chose its option."""
    counts = np.zeros(len(bodies))
    for j in range(len(bodies)):
        span, count = slice(starts[bodies[j]], starts[bodies[j] + 1]), 0.0
        indices, selected = rows[span], options[span]
        for i in range(len(indices)):
            count += weights[indices[i]] * (
                chosen[indices[i]] == (heads[j] if heads[j] >= 0 else selected[i])
            )
        counts[j] = count
    return counts


@entry_point
def compute_rule_moments(
    starts: Any,
    rows: Any,
    options: Any,
    bodies: Any,
    heads: Any,
    rates: Any,
    totals: Any,
    weights: Any,
    normalized: bool,
) -> Any:
    """Return the mean and variance of each rule's count."""
    result = np.zeros((2, len(bodies)))
    for j in range(len(bodies)):
        span = slice(starts[bodies[j]], starts[bodies[j] + 1])
        result[0, j], result[1, j] = _compute_count_moments(
            rows[span], options[span], heads[j], rates, totals, weights, normalized
        )
    return result


@entry_point
def compute_row_moments(chosen: Any, rates: Any, totals: Any, weights: Any, normalized: bool) -> Any:
    """Return each row's residuals and then its variances, by option, in single precision."""
    n, one = len(rates), np.float32(1)
    moments = np.empty((len(totals), 2 * n), np.float32)
    for row in range(len(totals)):
        weight = np.float32(weights[row])
        for option in range(n):
            p = np.float32(rates[option, row] / totals[row])
            moments[row, option] = p * -weight
            moments[row, n + option] = p * (one - p if normalized else one) * weight
        if chosen[row] >= 0:
            moments[row, chosen[row]] += weights[row]
    return moments


@entry_point
def sum_moments(starts: Any, rows: Any, bodies: Any, moments: Any) -> Any:
    """Sum `moments` over the rows of each of `bodies`."""
    sums = np.zeros((len(bodies), moments.shape[1]), np.float32)
    for j in range(len(bodies)):
        total = sums[j]
        for row in rows[starts[bodies[j]] : starts[bodies[j] + 1]]:
            for i in range(len(total)):
                total[i] += moments[row, i]
    return sums


@entry_point
def run_coordinate_descent(
    starts: Any,
    rows: Any,
    options: Any,
    bodies: Any,
    heads: Any,
    log_factors: Any,
    counts: Any,
    ridge: Any,
    lasso: Any,
    rates: Any,
    totals: Any,
    weights: Any,
    normalized: bool,
    sweeps: int,
) -> None:
    """Take Newton steps on one rule at a time, under the categorical loss if `normalized`, else the Poisson loss."""
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(bodies)):
            span = slice(starts[bodies[j]], starts[bodies[j] + 1])
            expected, variance = _compute_count_moments(
                rows[span], options[span], heads[j], rates, totals, weights, normalized
            )
            curvature = variance + ridge[j]
            step = _compute_newton_step(
                log_factors[j], counts[j] - expected - ridge[j] * log_factors[j], curvature, lasso[j]
            )
            if step:
                log_factors[j] += step
                gain += curvature * step * step
                _scale_rates(rows[span], options[span], heads[j], math.exp(step), rates, totals, normalized)
        if gain < TOLERANCE * len(totals):
            return


@entry_point
def sweep_option(
    starts: Any,
    rows: Any,
    indices: Any,
    bodies: Any,
    log_factors: Any,
    counts: Any,
    ridge: Any,
    lasso: Any,
    rates: Any,
    scales: Any,
) -> float:
    """Take a Newton step on each of one option's rules with the row totals fixed, and return the gain.

    This maximizes a tangent lower bound of the likelihood in which the options are independent. `rates` are
    the option's, and `scales` convert them to expected counts. Rows with zero weight keep their rates.
    """
    expectations, gain = rates * scales, 0.0
    for j in indices:
        rule_rows = rows[starts[bodies[j]] : starts[bodies[j] + 1]]
        expected = _sum_at(rule_rows, expectations)
        curvature = expected + ridge[j]
        step = _compute_newton_step(
            log_factors[j], counts[j] - expected - ridge[j] * log_factors[j], curvature, lasso[j]
        )
        if step:
            log_factors[j] += step
            gain += curvature * step * step
            factor = math.exp(step)
            for row in rule_rows:
                expectations[row] *= factor
    for row in range(len(rates)):
        if scales[row]:
            rates[row] = expectations[row] / scales[row]
    return gain
