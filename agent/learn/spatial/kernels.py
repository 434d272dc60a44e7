"""Fits each spatial relation's edge and softness by the likelihood of the actions."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agent.learn.batch import Floats
from agent.learn.features.evaluate import RelationOverrides
from agent.learn.optimize.fisher import ScoringStep, maximize_objective
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from agent.learn.spatial.geometry import SceneGeometry
from agent.learn.spatial.selection import compute_score
from rules.spatial_kernels import Kernel

_MAX_STEPS = 8
_STEP_SIZE = 0.02
_TOLERANCE = 0.3  # nats
# The prior precision of shifts: an edge's in units of its initial softness, and a softness's as a logarithm.
_PRIOR_PRECISION = np.array([0.02, 1.0])
_MAX_STEP_SIZE = np.array([3.0, 0.7])


class _KernelState(NamedTuple):
    shifts: Floats  # by relation: of its edge and its softness
    model: ChoiceModel

    @property
    def objective(self) -> float:
        return self.model.objective - float((_PRIOR_PRECISION * self.shifts**2).sum()) / 2


def fit_kernels(
    model: ChoiceModel, features: ConjunctionFeatures, geometry: SceneGeometry, start: dict[str, Kernel]
) -> tuple[dict[str, Kernel], ChoiceModel]:
    """Return the kernels that changed, and the choice model fitted with them.

    A search compensates for a kernel that is too wide with negations, as in `in_front(ball), not
    on_left(ball)`, which leaves the kernel little to gain. So the rules are also tried without their
    negated relations.
    """

    def drop_negated_relations(column: ChoiceRule) -> ChoiceRule:
        terms = zip(column.body, features.get_body(column.body), strict=True)
        return ChoiceRule(
            column.head, tuple(t for t, x in terms if not (x.negated and x.atoms[0].name in start))
        )

    models, columns = [model], list(dict.fromkeys(map(drop_negated_relations, model.columns)))
    if columns != model.columns:
        bodies = features.get_columns([column.body for column in columns])
        models.append(
            ChoiceModel(model.chosen, model.offset, columns, bodies, np.zeros(len(columns))).fit_weights()
        )
    return max(
        (_fit_significant_kernels(x, features, geometry, start) for x in models),
        key=lambda found: (
            compute_score(found[1], features) - len(found[0]) * _compute_kernel_penalty(features)
        ),
    )


def _compute_kernel_penalty(features: ConjunctionFeatures) -> float:
    """Return the complexity penalty of a kernel's two parameters, in nats."""
    return math.log(features.row_count)


def _fit_significant_kernels(
    model: ChoiceModel, features: ConjunctionFeatures, geometry: SceneGeometry, start: dict[str, Kernel]
) -> tuple[dict[str, Kernel], ChoiceModel]:
    """Fit the kernels of `start` that the rules read, and reset each whose gain is below its penalty.

    The gain is measured, since the curvature can overestimate it twofold: a narrower, softer kernel with a
    larger factor is nearly equivalent, so the likelihood has a long curved ridge.
    """
    used = {term.atoms[0].name for column in model.columns for term in features.get_body(column.body)}
    start = {name: kernel for name, kernel in start.items() if name in used}
    if not start:
        return {}, model
    problem = _KernelProblem(features, geometry, start)
    state = problem.build_state(model, np.zeros((len(start), 2)))
    state = maximize_objective(state, lambda x: x.objective, problem.propose_step, _TOLERANCE, _MAX_STEPS)
    gains = [
        state.model.objective - problem.reset_kernel(state, n).model.objective for n in range(len(start))
    ]
    for n in np.argsort(gains).tolist():
        trial = problem.reset_kernel(state, n)
        if state.model.objective - trial.model.objective <= _compute_kernel_penalty(features):
            state = trial
    shifts = zip(start.items(), state.shifts, strict=True)
    return {
        name: _shift_kernel(kernel, shift) for (name, kernel), shift in shifts if shift.any()
    }, state.model


def _shift_kernel(kernel: Kernel, shift: Floats) -> Kernel:
    return replace(
        kernel, edge=kernel.edge + kernel.soft * float(shift[0]), soft=kernel.soft * math.exp(shift[1])
    )


class _KernelProblem:
    def __init__(
        self, features: ConjunctionFeatures, geometry: SceneGeometry, start: dict[str, Kernel]
    ) -> None:
        self._features, self._geometry, self._start = features, geometry, list(start.items())
        self._predicates = np.array([features.program.names.predicate[name] for name in start])

    def _compute_probabilities(self, n: int, shift: Floats) -> np.ndarray:
        name, kernel = self._start[n]
        return self._geometry.compute_probabilities(name, _shift_kernel(kernel, shift))

    def _reevaluate_features(self, model: ChoiceModel, probabilities: np.ndarray) -> ChoiceModel:
        bodies = [self._features.get_body(column.body) for column in model.columns]
        overrides = RelationOverrides(self._predicates, self._geometry.objects, probabilities)
        return model.replace_weights(model.log_factors, self._features.evaluate_bodies(bodies, overrides))

    def build_state(self, model: ChoiceModel, shifts: Floats) -> _KernelState:
        probabilities = np.stack([self._compute_probabilities(n, shift) for n, shift in enumerate(shifts)])
        return _KernelState(shifts, self._reevaluate_features(model, probabilities).fit_weights())

    def reset_kernel(self, state: _KernelState, n: int) -> _KernelState:
        shifts = state.shifts.copy()
        shifts[n] = 0
        return self.build_state(state.model, shifts)

    def propose_step(self, state: _KernelState) -> ScoringStep[_KernelState]:
        """Compute a Fisher scoring step on the kernels, with the rule weights profiled out."""
        model, probabilities = (
            state.model,
            np.stack([self._compute_probabilities(n, shift) for n, shift in enumerate(state.shifts)]),
        )
        derivatives = []
        for n, shift in enumerate(state.shifts):
            for delta in _STEP_SIZE * np.eye(2):
                perturbed = probabilities.copy()
                perturbed[n] = self._compute_probabilities(n, shift + delta)
                derivative = (self._reevaluate_features(model, perturbed).scores - model.scores) / _STEP_SIZE
                derivatives.append(derivative - (derivative * model.probabilities).sum(axis=0))
        centred = np.stack(derivatives)  # by parameter, action and row
        weighted, flat = centred * model.probabilities, centred.reshape(len(derivatives), -1)
        with_weights = np.array(
            [
                weighted[:, head] @ derivative
                for head, derivative in zip(model.heads, model.derivatives, strict=True)
            ]
        )
        prior = np.tile(_PRIOR_PRECISION, len(state.shifts))
        information = weighted.reshape(flat.shape) @ flat.T + np.diag(prior)
        information -= with_weights.T @ np.linalg.solve(model.information, with_weights)
        gradient = flat @ model.residuals.ravel() - prior * state.shifts.ravel()
        step = np.linalg.solve(information, gradient)
        clipped = step.reshape(-1, 2).clip(-_MAX_STEP_SIZE, _MAX_STEP_SIZE)
        trials = (self.build_state(model, state.shifts + clipped / 2**halvings) for halvings in range(3))
        return ScoringStep(float(step @ gradient) / 2, trials)
