"""The log-linear choice model: each rule multiplies its head's rate by 1 + P(body) (factor - 1), as in the tracker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agent.learn.batch import Bools, Floats, Ints, Singles
from agent.learn.optimize.fisher import ScoringStep, maximize_objective

Conjunction = tuple[int, ...]  # term indices, ascending

# The precision of a normal prior on each log factor, which keeps it finite for a rule without exceptions.
RIDGE = 0.1
_MAX_STEP_SIZE = 2.0
_MAX_STEPS = 25
_TOLERANCE = 0.02  # nats


class ChoiceRule(NamedTuple):
    """A rule without its weight. One with an empty body is a base rate."""

    head: int
    body: Conjunction


def compute_log_multipliers(features: Singles, log_factors: Floats) -> Singles:
    """
    >>> float(np.exp(compute_log_multipliers(np.float32([[0.5]]), np.log([3.0]))).round(3)[0, 0])
    2.0
    """
    return np.log(1 - features + features * np.exp(log_factors).astype(np.float32)[:, None])


@dataclass(frozen=True)
class ChoiceModel:
    """Weighted rules with their likelihood of each row's `chosen` action, and its derivatives."""

    chosen: Ints
    offset: Singles  # by action and row: the log factors of frozen rules
    columns: list[ChoiceRule]
    features: Singles  # by column and row
    log_factors: Floats

    @staticmethod
    def from_base_rates(chosen: Ints, offset: Singles) -> ChoiceModel:
        counts = np.bincount(chosen, minlength=len(offset)) + 0.5
        columns = [ChoiceRule(head, ()) for head in range(len(offset))]
        return ChoiceModel(
            chosen, offset, columns, np.ones_like(offset), np.log(counts / counts.mean())
        ).fit_weights()

    @cached_property
    def heads(self) -> Ints:
        return np.array([column.head for column in self.columns])

    @property
    def rules(self) -> range:
        """The indices of the columns after the base rates."""
        return range(len(self.offset), len(self.columns))

    @cached_property
    def scores(self) -> Singles:
        scores = self.offset.copy()
        for head, effect in zip(
            self.heads, compute_log_multipliers(self.features, self.log_factors), strict=True
        ):
            scores[head] += effect
        return scores

    @cached_property
    def probabilities(self) -> Singles:
        rates = np.exp(np.maximum(self.scores - self.scores.max(axis=0), -60))
        return np.asarray(rates / rates.sum(axis=0))

    @cached_property
    def residuals(self) -> Singles:
        return np.asarray((self.chosen == np.arange(len(self.offset))[:, None]) - self.probabilities)

    @cached_property
    def objective(self) -> float:
        """The log likelihood plus the log prior."""
        chosen_probabilities = self.probabilities[self.chosen, np.arange(len(self.chosen))]
        return float(
            np.log(chosen_probabilities).sum(dtype=float) - RIDGE / 2 * self.log_factors @ self.log_factors
        )

    @cached_property
    def derivatives(self) -> Singles:
        """The derivative of each column's head score with respect to its log factor, by row."""
        scaled = self.features * np.exp(self.log_factors).astype(np.float32)[:, None]
        return np.asarray(scaled / (1 - self.features + scaled))

    @cached_property
    def gradient(self) -> Floats:
        by_head = self.derivatives @ self.residuals.T
        return np.asarray(by_head[np.arange(len(self.heads)), self.heads] - RIDGE * self.log_factors)

    @cached_property
    def information(self) -> Floats:
        """The Fisher information plus the prior's precision."""
        expected = self.derivatives * self.probabilities[self.heads]
        result = -(expected @ expected.T).astype(float)
        for head in np.unique(self.heads):
            indices = np.flatnonzero(self.heads == head)
            result[np.ix_(indices, indices)] += expected[indices] @ self.derivatives[indices].T
        # The relative term covers single-precision rounding where columns are nearly collinear.
        return np.asarray(result + np.diag(RIDGE + 2e-5 * np.abs(result.diagonal())))

    def estimate_drop_losses(self) -> Floats:
        """Return the second-order loss from dropping each column and refitting the others."""
        return np.asarray(self.log_factors**2 / np.linalg.inv(self.information).diagonal() / 2)

    def replace_weights(self, log_factors: Floats, features: Singles | None = None) -> ChoiceModel:
        return ChoiceModel(
            self.chosen,
            self.offset,
            self.columns,
            self.features if features is None else features,
            log_factors,
        )

    def select_columns(self, kept: Sequence[int]) -> ChoiceModel:
        index = list(kept)
        columns = [self.columns[j] for j in index]
        return ChoiceModel(self.chosen, self.offset, columns, self.features[index], self.log_factors[index])

    def select_rows(self, rows: Bools) -> ChoiceModel:
        return ChoiceModel(
            self.chosen[rows], self.offset[:, rows], self.columns, self.features[:, rows], self.log_factors
        )

    def drop_column(self, j: int) -> ChoiceModel:
        return self.select_columns([k for k in range(len(self.columns)) if k != j])

    def add_columns(self, columns: Sequence[ChoiceRule], features: Singles, log: float = 0.0) -> ChoiceModel:
        log_factors = np.append(self.log_factors, np.full(len(columns), log))
        return ChoiceModel(
            self.chosen,
            self.offset,
            [*self.columns, *columns],
            np.vstack([self.features, features]),
            log_factors,
        )

    def fit_weights(self) -> ChoiceModel:
        return maximize_objective(
            self, lambda x: x.objective, ChoiceModel._propose_step, _TOLERANCE, _MAX_STEPS
        )

    def _propose_step(self) -> ScoringStep[ChoiceModel]:
        step = np.linalg.solve(self.information, self.gradient)
        clipped = step / max(1.0, np.abs(step).max() / _MAX_STEP_SIZE)
        trials = (self.replace_weights(self.log_factors + clipped / 2**halvings) for halvings in range(5))
        return ScoringStep(float(step @ self.gradient) / 2, trials)
