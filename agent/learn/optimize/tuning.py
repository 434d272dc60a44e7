"""Chooses the ridge penalties and the rule penalty by cross-validation."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from agent.learn.optimize.column_generation import Regularizer, RuleRegression
from agent.learn.threads import map_in_parallel

_RIDGE_RANGE = 0.03, 3000.0
_INITIAL_STEP = 2.5
# Rule penalties, tried in order while the larger model has a clearly better validation likelihood.
_RULE_PENALTIES = (0.4, 0.12, 0.04)
_MIN_GAIN = 0.003  # nats per validation row


def optimize_folds(
    regressions: Sequence[RuleRegression], folds: Sequence[int], regularizer: Regularizer, rounds: int
) -> None:
    jobs = [(regression, fold) for regression in regressions for fold in folds]
    map_in_parallel(lambda job: job[0].optimize_fold(job[1], regularizer, rounds), jobs)


def tune_regularizer(regressions: Sequence[RuleRegression], folds: Sequence[int]) -> Regularizer:
    """Return the best regularization, and leave `regressions` fitted to each fold under it."""
    rows = sum(r.weights[np.isin(r.folds, folds) & (r.chosen >= 0)].sum() for r in regressions)
    scale = max(1.0, rows / len(folds) / 1000) ** 0.5
    penalties = (
        _RULE_PENALTIES[1:] if all(regression.is_small for regression in regressions) else _RULE_PENALTIES
    )
    best = Regularizer(scale * penalties[0])
    likelihood = _tune_ridge(regressions, folds, best, 8)
    for rule_penalty in penalties[1:]:
        before, trial = (
            [deepcopy(r.fits) for r in regressions],
            Regularizer(scale * rule_penalty, dict(best.ridge)),
        )
        gain = _tune_ridge(regressions, folds, trial, 5) - likelihood
        if gain <= _MIN_GAIN * rows:
            for regression, fits in zip(regressions, before, strict=True):
                regression.fits = fits
            break
        best, likelihood = trial, likelihood + gain
    return best


def _tune_ridge(
    regressions: Sequence[RuleRegression], folds: Sequence[int], regularizer: Regularizer, steps: int
) -> float:
    """Scale each family's ridge along the sign of its validation gradient, by less after each sign change."""
    step_factor: dict[str, float] = defaultdict(lambda: _INITIAL_STEP)
    previous: dict[str, float] = defaultdict(float)
    jobs = [(regression, fold) for regression in regressions for fold in folds]
    optimize_folds(regressions, folds, regularizer, 3)
    results = map_in_parallel(lambda job: job[0].validate_fold(job[1], regularizer), jobs)
    for _ in range(steps - 1):
        for family in sorted({family for _, gradients in results for family in gradients}):
            direction = float(np.sign(sum(gradients.get(family, 0.0) for _, gradients in results)))
            step_factor[family] **= 0.5 if direction * previous[family] < 0 else 1.0
            previous[family] = direction
            regularizer.ridge[family] = float(
                np.clip(regularizer.get_ridge(family) / step_factor[family] ** direction, *_RIDGE_RANGE)
            )
        optimize_folds(regressions, folds, regularizer, 1)
        results = map_in_parallel(lambda job: job[0].validate_fold(job[1], regularizer), jobs)
    return sum(likelihood for likelihood, _ in results)
