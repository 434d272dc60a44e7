"""Fisher scoring on the tracker's likelihood, with derivatives by finite differences.

With latent events EM needs hundreds of passes, since it uses only the complete-data curvature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

from agent.learn.batch import Floats
from agent.learn.optimize.fisher import ScoringStep, maximize_objective
from agent.learn.weights.likelihood import ARRIVAL, WAIT, Likelihood
from agent.learn.weights.parameters import ParameterVector

# The prior's standard deviation, on the scale of `ParameterVector`: a factor of 7 either way.
PRIOR_WIDTH = 2.0

# Small enough that hypotheses nearly always merge identically at both points. Where they do not, the
# likelihood is discontinuous, and the difference quotient far exceeds any true score.
_STEP_SIZE = 1e-8
_MAX_SCORE = 30.0
_MASKED_EVENTS = 20
_MODELS_PER_PASS = 16
_RADII = (2.0, 0.8, 0.4, 0.15)
_MAX_STEPS = 25
_MIN_PREDICTED_GAIN = 0.05  # nats
_CORRECTIONS = 2
_DAMPING = 10.0


@dataclass(frozen=True)
class Derivatives:
    """The likelihood's gradient, and the derivatives of the log intensities by parameter and event."""

    gradient: Floats
    scores: Floats

    @cached_property
    def information(self) -> Floats:
        """The Fisher information of a point process, plus the prior's precision."""
        return self.scores @ self.scores.T + np.eye(len(self.scores)) / PRIOR_WIDTH**2

    @property
    def errors(self) -> Floats:
        """Standard errors, on the scale of `ParameterVector`."""
        errors: Floats = np.sqrt(np.diag(np.linalg.inv(self.information)))
        return errors


@dataclass(frozen=True)
class Estimate:
    """Parameters with their log likelihoods. `derivatives` were computed at `x` or one step earlier."""

    x: Floats
    by_event: Floats
    derivatives: Derivatives


def compute_derivatives(
    vector: ParameterVector, coarse: Likelihood, x: Floats, by_event: Floats
) -> Derivatives:
    """Differentiate the `coarse` likelihood, with importance weights towards the finer `by_event`."""
    origin = coarse.compute_by_event([vector.build_model(x)])[0]
    weights = np.exp((origin - by_event).sum(axis=1).clip(-1.0, 1.0))
    # A long inter-event interval legitimately has a large score, in proportion to its log survival.
    max_score = _MAX_SCORE + 10 * np.abs(origin[:, WAIT])
    gradient, scores = np.empty(len(x)), np.empty((len(x), len(coarse)))
    for first in range(0, len(x), _MODELS_PER_PASS):
        rows = slice(first, first + _MODELS_PER_PASS)
        perturbed = coarse.compute_by_event(
            [vector.build_model(x + _STEP_SIZE * unit) for unit in np.eye(len(x))[rows]]
        )
        quotients = (perturbed - origin) / _STEP_SIZE
        quotients[_extend_mask(np.abs(quotients).max(axis=2) > max_score)] = 0.0
        gradient[rows], scores[rows] = quotients.sum(axis=2) @ weights, quotients[:, :, ARRIVAL]
    return Derivatives(gradient, scores)


def _extend_mask(discontinuous: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Also mask the events after each discontinuity, where its decaying effect would pass for a derivative."""
    counts = np.cumsum(discontinuous, axis=1)
    mask: NDArray[np.bool_] = counts > np.pad(counts, ((0, 0), (_MASKED_EVENTS, 0)))[:, :-_MASKED_EVENTS]
    return mask


def maximize_likelihood(
    vector: ParameterVector, fine: Likelihood, coarse: Likelihood, x: Floats, tolerance: float
) -> Estimate:
    """Maximize `fine` from `x`, with a prior around `vector.values`, to within about `tolerance` nats."""
    derivatives: Derivatives

    def propose_step(point: _Point) -> ScoringStep[_Point]:
        nonlocal derivatives
        derivatives = compute_derivatives(vector, coarse, point.x, point.by_event)
        return _LineSearch(vector, fine, point).search_step(derivatives, tolerance)

    def is_converged(gain: float, predicted_gain: float) -> bool:
        # If the gain matches the prediction, the quadratic model is accurate and little remains.
        return min(gain, abs(predicted_gain - gain) + gain / 8) < tolerance

    (start,) = _evaluate_points(vector, fine, [x])
    best = maximize_objective(
        start, lambda point: point.objective, propose_step, _MIN_PREDICTED_GAIN, _MAX_STEPS, is_converged
    )
    return Estimate(best.x, best.by_event, derivatives)


class _Point(NamedTuple):
    x: Floats
    by_event: Floats
    objective: float  # log likelihood plus log prior


def _evaluate_points(vector: ParameterVector, likelihood: Likelihood, trials: list[Floats]) -> list[_Point]:
    results = likelihood.compute_by_event([vector.build_model(x) for x in trials])
    return [
        _Point(x, by_event, float(by_event.sum() - np.sum((x - vector.values) ** 2) / (2 * PRIOR_WIDTH**2)))
        for x, by_event in zip(trials, results, strict=True)
    ]


class _LineSearch:
    """Tries many steps, since a trial costs one pass and a gradient costs one per parameter."""

    def __init__(self, vector: ParameterVector, likelihood: Likelihood, start: _Point) -> None:
        self.vector, self.likelihood = vector, likelihood
        self.start = self.latest = self.best = start

    @property
    def gain(self) -> float:
        return self.best.objective - self.start.objective

    def search_step(self, derivatives: Derivatives, tolerance: float) -> ScoringStep[_Point]:
        gradient = derivatives.gradient - (self.start.x - self.vector.values) / PRIOR_WIDTH**2
        information = derivatives.information
        long_step, short_step = (self._solve_step(gradient, information, radius) for radius in _RADII[:2])
        predicted = float(gradient @ long_step - long_step @ information @ long_step / 2)
        if predicted < _MIN_PREDICTED_GAIN:
            return ScoringStep(predicted, [])
        self._try_corrected_step(long_step, derivatives, tolerance)
        if self.gain < predicted / 2 and predicted > tolerance:
            self._try_corrected_step(short_step, derivatives, tolerance)
        if self.gain < predicted / 4 and predicted > tolerance:
            shorter = [self._solve_step(gradient, 2 * information, radius) for radius in _RADII[2:]]
            if not self._try_steps(*shorter) and not self.gain:
                self._try_steps(shorter[-1] / 4, shorter[-1] / 16)
        for _ in range(3):
            step = self.best.x - self.start.x
            if self.gain < max(0.6 * gradient @ step, tolerance) or not self._try_steps(2 * step):
                break
        return ScoringStep(predicted, [self.best])

    def _try_corrected_step(self, step: Floats, derivatives: Derivatives, tolerance: float) -> None:
        """Try `step`, and correct it towards the predicted log intensities, to follow a curved ridge."""
        predicted = self.start.by_event[:, ARRIVAL] + step @ derivatives.scores
        damped = derivatives.information + _DAMPING * np.eye(len(step))
        for _ in range(_CORRECTIONS + 1):
            self._try_steps(step)
            gradient = derivatives.scores @ (predicted - self.latest.by_event[:, ARRIVAL]).clip(-1.0, 1.0)
            correction = np.linalg.solve(damped, gradient)
            if gradient @ correction / 2 < tolerance / 10:
                break
            step = step + correction

    def _solve_step(self, gradient: Floats, information: Floats, radius: float) -> Floats:
        """Maximize the quadratic model within `radius` of the start and within the parameters' bounds."""
        # Far from the optimum, the information understates a log rate's curvature by about the gradient.
        lower = np.linalg.cholesky(information + np.diag(np.abs(gradient)) / (4 * radius))
        low, high = (np.clip(x - self.start.x, -radius, radius) for x in (self.vector.low, self.vector.high))
        step: Floats = lsq_linear(lower.T, np.linalg.solve(lower, gradient), (low, high), method="bvls").x
        return step

    def _try_steps(self, *steps: Floats) -> bool:
        """Evaluate `steps` from the start, and return whether one improves on the best point."""
        trials = [self.vector.clip_to_bounds(self.start.x + step) for step in steps]
        points, previous = _evaluate_points(self.vector, self.likelihood, trials), self.best
        self.latest = points[-1]
        self.best = max(previous, *points, key=lambda point: point.objective)
        return self.best is not previous
