"""Selects the smallest adequate hypothesis limit. The tracker's cost per event grows with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.learn.authorship import HYPOTHESES_NOTE
from agent.learn.batch import Floats
from agent.learn.factorized.learner import FactorizedLearner
from rules.syntax import nodes as s

_CANDIDATE_LIMITS = (16, 24, 32, 48)
_MAX_LOG_LOSS_INCREASE, _MAX_BRIER_INCREASE = 0.001, 0.0005  # per action


def select_hypothesis_limit(
    learner: FactorizedLearner, tables: dict[int, Any], baseline: tuple[Floats, Floats], truth: NDArray[Any]
) -> Iterator[s.Setting]:
    """Yield the lowest `hypotheses` setting that validates as well as `baseline`, if any. Modifies `tables`.

    `truth` is indexed by action and intention. Where it is NaN, the baseline belief is used instead.
    """
    is_validation, truth = learner.is_validation, np.where(np.isnan(truth), baseline[1], truth)

    def compute_losses(likelihood: Floats, filtered: Floats) -> Floats:
        return np.array(
            [-likelihood[is_validation].mean(), ((filtered - truth)[is_validation] ** 2).sum(axis=1).mean()]
        )

    allowed = compute_losses(*baseline) + np.array([_MAX_LOG_LOSS_INCREASE, _MAX_BRIER_INCREASE])
    # Regardless of the score, there must be one hypothesis per intention and one for none.
    for limit in (limit for limit in _CANDIDATE_LIMITS if limit > len(learner.intentions)):
        for compiled in tables.values():
            compiled[0]["hypotheses"] = limit
        if (compute_losses(*learner.validate_folds(tables)) <= allowed).all():
            yield s.Setting("hypotheses", limit, note=HYPOTHESES_NOTE.format(limit))
            return
