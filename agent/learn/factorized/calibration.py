"""Hint rules on recent actions, fitted directly to the labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from agent.learn.batch import Bools, Floats, Ints
from agent.learn.calibration import normalize_rows, select_calibration
from agent.learn.factorized.components import format_support
from agent.learn.factorized.observations import Observations
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.optimize.column_generation import ALL_ROWS, RuleRegression
from agent.learn.optimize.tuning import optimize_folds, tune_regularizer
from agent.learn.result import round_significant
from agent.mind.filter.primitives import UNLABELLED
from rules.syntax import nodes as s

_INVERSE_TEMPERATURES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)
_HINT_SHARES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
_MIN_IMPROVEMENT = 0.005  # fraction of the Brier score
_BY_LAST = ("time of day", "lately")
_MIN_CONJUNCTION_ROWS = 5
_FAMILIES = (
    "given",
    "last",
    "last but one",
    "last two",
    "near",
    "far",
    "lately",
    "time of day",
    "fluent",
    "last object",
    "earlier object",
)


class HintRegression:
    """Needs only the labels, so it can be fitted in parallel with the other rules."""

    def __init__(
        self, observed: Observations, intentions: list[str], labels: Ints, folds: Sequence[int]
    ) -> None:
        self._heads = [s.NO_INTENTION, *map(s.Atom, intentions)]
        rows = np.flatnonzero(labels != UNLABELLED)
        intercept = FeatureMatrix.from_index(np.zeros(len(rows), np.int64), [()], "always")
        conditions = observed.conditions_after.select_rows(rows)
        last_bodies = [(s.Term("last", (s.Atom(name),)),) for name in observed.actions]
        joined = (
            conditions.select_families(f).conjoin_with(
                observed.action[rows], last_bodies, f"last, {f}", _MIN_CONJUNCTION_ROWS
            )
            for f in _BY_LAST
        )
        bodies = FeatureMatrix.concatenate(
            intercept, conditions.select_families(*_FAMILIES), *joined
        ).drop_redundant(np.ones(len(rows)), 3)
        offset = np.ones((len(self._heads), len(rows)))
        self._regression = RuleRegression(
            bodies, labels[rows] + 1, offset, np.ones(len(rows)), observed.fold[rows]
        )
        self._regularizer = tune_regularizer([self._regression], folds)
        hinted = np.ones((len(rows), len(self._heads)))
        for fold in folds:
            hinted[observed.fold[rows] == fold] = self._regression.compute_rates(fold)[0].T[
                observed.fold[rows] == fold
            ]
        is_validation = np.isin(observed.fold[rows], folds)
        self._validation_rows, self._hinted = rows[is_validation], normalize_rows(hinted[is_validation])

    def build_statements(self, truth: Bools, filtered: Floats) -> Iterator[s.Statement]:
        """`filtered` holds each action's intention probabilities under the fold that validates it."""
        rows = self._validation_rows
        calibration = select_calibration(
            filtered[rows], self._hinted, truth[rows], _INVERSE_TEMPERATURES, _HINT_SHARES, _MIN_IMPROVEMENT
        )
        yield from calibration.build_settings()
        if calibration.hint_share:
            optimize_folds([self._regression], [ALL_ROWS], self._regularizer, 3)
            for rule in self._regression.list_rules(ALL_ROWS):
                head, weight = self._heads[rule.head], round_significant(rule.factor)
                yield s.Rule("hint", head, rule.terms, weight, note=format_support(rule))
