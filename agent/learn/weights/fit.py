"""Fits every parameter of a model: coarsely on samples of growing size, then precisely on all the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agent.learn.batch import Floats
from agent.learn.corpus import Episode, compute_median_gap
from agent.learn.result import Progress
from agent.learn.weights.initialization import initialize_parameters, replace_setting
from agent.learn.weights.likelihood import Likelihood
from agent.learn.weights.notes import annotate_statements
from agent.learn.weights.parameters import ParameterVector
from agent.learn.weights.scoring import maximize_likelihood
from rules import limits
from rules.errors import UserError
from rules.load import build_model
from rules.model import Model

_MIN_SAMPLE_EVENTS = 700
_SAMPLE_GROWTH = 4
_LARGE_SAMPLE_EVENTS = _SAMPLE_GROWTH * _MIN_SAMPLE_EVENTS
_REFINED_PARAMETERS = 10
_MAX_TOTAL_LOSS = 50.0  # total nats lost by using fewer hypotheses

# In nats per event: the loss allowed for fewer hypotheses in the coarse and fine stages, and the change in
# likelihood that justifies halving the grid step.
_COARSE_LOSS, _FINE_LOSS = 1.2e-2, 2e-3
_GRID_TOLERANCE = 1e-3
_GRID_SAMPLE_EVENTS = 4000


def fit_weights(model: Model, episodes: Sequence[Episode], progress: Progress | None = None) -> Model:
    """Maximize the likelihood under a weak prior around the given values. Frozen statements and zeros are kept."""
    require_actions(model, episodes)
    initial = initialize_parameters(model, episodes)
    return finalize_model(
        initial, Likelihood.build_for_fitting(initial, episodes), progress or (lambda _: None)
    )


def require_actions(model: Model, episodes: Sequence[Episode]) -> None:
    known = set(model.get_names("action"))
    if not any(action.action in known for episode in episodes for action in episode.actions):
        raise UserError("the recordings hold none of the model's actions; check their names against `action`")


def finalize_model(initial: Model, likelihood: Likelihood, progress: Progress, near: bool = False) -> Model:
    """Fit on all the data, round and annotate. `near` skips the samples, for a model close to the optimum."""
    vector = likelihood.list_parameters(initial)
    if not vector.parameters:
        return build_model(initial.statements, initial.source)
    x = vector.values if near else fit_on_samples(vector, likelihood, progress)
    progress(f"fitting {len(x)} parameters on all {len(likelihood):,} events")
    fine = likelihood.select_hypothesis_limit(
        vector.build_model(x), min(_FINE_LOSS, _MAX_TOTAL_LOSS / len(likelihood))
    )
    statements = annotate_statements(vector, *_fit_all_events(vector, fine, x), likelihood.episodes)
    return build_model(_select_grid(Model(statements), replace(fine, grid=None)).statements, initial.source)


def fit_on_samples(vector: ParameterVector, likelihood: Likelihood, progress: Progress) -> Floats:
    """Fit on samples of growing size, each only to within the sampling error of the next."""
    x = vector.values
    # Equal weights give tied hypotheses, at which the likelihood is discontinuous.
    x = vector.clip_to_bounds(x + np.random.default_rng(0).normal(0, 1e-3, len(x)))
    sizes = [len(likelihood) // _SAMPLE_GROWTH**power for power in range(12, 0, -1)]
    for size in (size for size in sizes if size >= _MIN_SAMPLE_EVENTS):
        progress(f"fitting {len(x)} parameters on {size:,} events")
        sample = likelihood.take_events(size).select_hypothesis_limit(vector.build_model(x), _COARSE_LOSS)
        x = maximize_likelihood(
            vector, sample, sample, x, tolerance=len(x) * (0.5 if size < _LARGE_SAMPLE_EVENTS else 2.0)
        ).x
    return x


def _fit_all_events(vector: ParameterVector, fine: Likelihood, x: Floats) -> tuple[Floats, Floats]:
    """Return the optimum and its standard errors."""
    coarse = fine.select_hypothesis_limit(vector.build_model(x), _COARSE_LOSS)
    # Overfitting alone gains half a nat per parameter, so large data sets use a loose tolerance.
    estimate = maximize_likelihood(
        vector, fine, coarse, x, tolerance=len(x) * (0.05 if len(fine) < _LARGE_SAMPLE_EVENTS else 2.0)
    )
    x = estimate.x.copy()
    if len(x) > 2 * _REFINED_PARAMETERS:
        # Most of the remaining gain is in the few parameters with the most information, which are cheap to fit alone.
        selected = np.argsort(-np.diag(estimate.derivatives.information))[:_REFINED_PARAMETERS]
        x[selected] = maximize_likelihood(
            vector.select_subset(selected, x), fine, coarse, x[selected], tolerance=2.0 * _REFINED_PARAMETERS
        ).x
    return x, estimate.derivatives.errors


def _select_grid(model: Model, likelihood: Likelihood) -> Model:
    """Choose the coarsest grid step whose halving barely changes the likelihood. Finer steps slow the tracker."""
    if not model.get_names("intention", "mental"):
        return model
    sample, grid = likelihood.take_events(_GRID_SAMPLE_EVENTS), model.settings.grid

    def compute_halving_gain(step: float) -> Floats:
        coarse, fine = sample.compute_by_event([replace_setting(model, "grid", x) for x in (step, step / 2)])
        change: Floats = (fine - coarse).sum(axis=1)
        return change

    while grid / 2 >= limits.MIN_SECONDS and abs(compute_halving_gain(grid).mean()) > _GRID_TOLERANCE:
        grid /= 2
    # Doubling must barely change any event's likelihood, and stops at the median gap between actions.
    median_gap = compute_median_gap(likelihood.episodes)
    while (
        model.settings.grid <= grid <= median_gap / 2
        and np.abs(compute_halving_gain(2 * grid)).mean() < _GRID_TOLERANCE
    ):
        grid *= 2
    return model if grid == model.settings.grid else replace_setting(model, "grid", float(f"{grid:.3g}"))
