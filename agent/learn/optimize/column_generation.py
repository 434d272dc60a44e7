"""Column generation: fit the active rules, price all other candidates in one pass, add and drop rules, repeat."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.batch import Floats, Ints
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.optimize.coordinate_descent import (
    TOLERANCE,
    apply_rules,
    compute_row_moments,
    compute_rule_moments,
    count_rule_events,
    run_coordinate_descent,
    sum_moments,
    sweep_option,
)
from agent.learn.optimize.losses import Loss, Rates
from agent.learn.threads import map_in_parallel
from agent.learn.workers import split_into_chunks

ALL_ROWS = -1  # the fold index of a fit on all rows
SELECTED_HEAD = -1  # the head of a rule whose body selects the option through a variable

_INITIAL_RIDGE = 2.0
_FIXED_RIDGE = {"always": 0.15, "median": 1.5}
# Selection inflates a rule's weight, so a lasso penalty of this fraction of its entry threshold shrinks it.
_LASSO_FRACTION = 0.3
_SWEEPS = 8
_MIN_LOG_FACTOR = 0.02
# Candidates are priced in blocks of this many products. Each body has a fixed cost, counted in cells.
_PRICING_BLOCK_SIZE, _BODY_COST = 10_000_000, 20
# A cell is a row in which a rule's body holds. One thread's job has this many.
_CELLS_PER_JOB = 2_000_000
# From this many cells, options are optimized in parallel, which takes more sweeps but far cheaper ones.
_MIN_PARALLEL_CELLS = 20_000_000


class WeightedRule(NamedTuple):
    terms: Any
    head: int
    factor: float
    positives: float  # rows in which the body held and the head was chosen
    support: float  # rows in which the body held


@dataclass
class Regularizer:
    """`rule_penalty` is the gain, in nats, that a rule must exceed. `ridge` is the prior precision by family."""

    rule_penalty: float
    ridge: dict[str, float] = field(default_factory=dict)

    def get_ridge(self, family: str) -> float:
        return _FIXED_RIDGE.get(family) or self.ridge.get(family, _INITIAL_RIDGE)


@dataclass
class _ActiveSet:
    bodies: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    heads: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    log_factors: Floats = field(default_factory=lambda: np.zeros(0))

    def add_rules(self, bodies: Ints, heads: Ints) -> None:
        self.bodies, self.heads = np.append(self.bodies, bodies), np.append(self.heads, heads)
        self.log_factors = np.append(self.log_factors, np.zeros(len(bodies)))

    def keep_rules(self, mask: NDArray[np.bool_]) -> None:
        self.bodies, self.heads = self.bodies[mask], self.heads[mask]
        self.log_factors = self.log_factors[mask]


def _estimate_gains(gradient: Floats, variance: Floats, ridge: Floats) -> Floats:
    """Return the second-order estimate of the gain from adding each rule."""
    return gradient**2 / (2 * (variance + ridge))


class RuleRegression:
    """Sparse log-linear regression of each row's `chosen` option, with rates `offset` times the rules' factors.

    It minimizes `loss` plus the `Regularizer`, separately for each fold. `heads` maps a feature family
    to the options that its rules may have, with "" for the default.
    """

    # Of the Student's t prior on log factors: most are near zero, and a few are large.
    degrees_of_freedom = 4.0
    is_small = False  # whether it has few rules at any penalty, so that tuning skips the highest

    def __init__(
        self,
        bodies: FeatureMatrix,
        chosen: Ints,
        offset: NDArray[np.floating[Any]],
        weights: Floats,
        folds: Ints,
        loss: Loss = Loss.CATEGORICAL,
        heads: dict[str, slice] | None = None,
    ) -> None:
        self._terms, self.chosen, self.weights, self.folds = bodies.terms, chosen, weights, folds
        self.offset, self.loss = offset, loss
        self._is_normalized = loss is Loss.CATEGORICAL
        self.families, self._family = np.unique(np.array(bodies.families, str), return_inverse=True)
        self._allowed = np.zeros((len(self.families), len(offset)), bool)
        for index, family in enumerate(self.families.tolist()):
            self._allowed[index, (heads or {}).get(family, (heads or {}).get("", slice(None)))] = True
        self._is_intercept = self.families[self._family] == "always"
        columns = bodies.matrix.tocsc()
        self._cells = (
            columns.indptr.astype(np.int64),
            columns.indices.astype(np.uint32),
            np.maximum(columns.data - 2, 0).astype(np.uint16),
        )
        self._selecting = np.unique(bodies.matrix.indices[bodies.matrix.data > 1]).astype(np.int64)
        fixed_head = np.setdiff1d(np.arange(len(bodies.terms)), self._selecting)
        costs = (np.diff(columns.indptr)[fixed_head].astype(np.int64) + _BODY_COST) * len(offset)
        self._blocks = [fixed_head[span] for span in split_into_chunks(costs.tolist(), _PRICING_BLOCK_SIZE)]
        self.fits: dict[int, _ActiveSet] = defaultdict(_ActiveSet)

    def _count_cells(self, bodies: Ints) -> Ints:
        return np.asarray(self._cells[0][bodies + 1] - self._cells[0][bodies])

    def _group_by_option(self, active: _ActiveSet) -> list[Ints]:
        """Return each option's rules, largest group first. Empty if they are few, or not separable by option."""
        cells = self._count_cells(active.bodies)
        if not self._is_normalized or cells.sum() < _MIN_PARALLEL_CELLS or SELECTED_HEAD in active.heads:
            return []
        costs = np.bincount(active.heads, cells)
        return [
            indices for head in np.argsort(-costs) if len(indices := np.flatnonzero(active.heads == head))
        ]

    def _map_rules(self, kernel: Any, bodies: Ints, heads: Ints, *inputs: Any) -> Floats:
        """Run a `kernel` that treats each rule independently, in parallel if the rules have many cells."""

        def run_chunk(chunk: slice) -> Any:
            return kernel(*self._cells, bodies[chunk], heads[chunk], *inputs)

        if (cells := self._count_cells(bodies)).sum() <= _CELLS_PER_JOB:
            return np.asarray(run_chunk(slice(None)))
        return np.concatenate(
            map_in_parallel(run_chunk, split_into_chunks(cells.tolist(), _CELLS_PER_JOB)), axis=-1
        )

    def compute_rates(self, fold: int) -> Rates:
        active, rates = self.fits[fold], self.offset.astype(float, order="C")

        def apply_group(group: Ints) -> None:
            apply_rules(
                *self._cells, active.bodies[group], active.heads[group], active.log_factors[group], rates
            )

        map_in_parallel(apply_group, self._group_by_option(active) or [np.arange(len(active.bodies))])
        return rates, self.loss.compute_normalizers(rates)

    def _compute_moments(self, bodies: Ints, heads: Ints, rates: Rates, weights: Floats) -> Floats:
        return self._map_rules(compute_rule_moments, bodies, heads, *rates, weights, self._is_normalized)

    def _count_events(self, bodies: Ints, heads: Ints, weights: Floats) -> Floats:
        return self._map_rules(count_rule_events, bodies, heads, self.chosen, weights)

    def _get_ridges(self, regularizer: Regularizer) -> Floats:
        """Return each feature's ridge penalty."""
        return np.array([regularizer.get_ridge(f) for f in self.families.tolist()])[self._family]

    def optimize_fold(self, fold: int, regularizer: Regularizer, rounds: int) -> None:
        weights = self.weights * (self.folds != fold)
        ridge, penalty = self._get_ridges(regularizer), regularizer.rule_penalty
        if fold == ALL_ROWS and ALL_ROWS not in self.fits:
            # Only this fit may start from another: a fold's would leak that fold's validation rows.
            # The lowest fold is used, since threads finish in any order.
            self.fits[ALL_ROWS] = deepcopy(self.fits[min(self.fits)]) if self.fits else _ActiveSet()
        active, rates = self.fits[fold], self.compute_rates(fold)
        for _ in range(rounds):
            if not len(active.bodies) and self._is_intercept.any():
                active.add_rules(*np.nonzero(self._allowed[self._family] & self._is_intercept[:, None]))
            else:
                active.add_rules(*self._price_candidates(active, rates, weights, ridge, penalty))
            counts = self._count_events(active.bodies, active.heads, weights)
            self._optimize_weights(active, counts, rates, weights, ridge, penalty)
            _, variance = self._compute_moments(active.bodies, active.heads, rates, weights)
            kept = (
                active.log_factors**2 * (variance + ridge[active.bodies])
                > penalty * (1 - _LASSO_FRACTION) ** 2
            )
            kept &= np.abs(active.log_factors) > _MIN_LOG_FACTOR
            kept |= self._is_intercept[active.bodies]
            active.keep_rules(kept)
            del rates  # They can be most of the memory in use.
            rates = self.compute_rates(fold)
            self._optimize_weights(active, counts[kept], rates, weights, ridge, penalty)

    def _optimize_weights(
        self, active: _ActiveSet, counts: Floats, rates: Rates, weights: Floats, ridge: Floats, penalty: float
    ) -> None:
        bodies, heads, ridge, nu = active.bodies, active.heads, ridge[active.bodies], self.degrees_of_freedom
        _, variance = self._compute_moments(bodies, heads, rates, weights)
        lasso = _LASSO_FRACTION * np.sqrt(2 * penalty * (variance + ridge))
        lasso[self._is_intercept[bodies]] = 0
        precision = ridge * (nu + 1) / (nu + ridge * active.log_factors**2)
        rules = active.log_factors, counts, precision, lasso
        if not (options := self._group_by_option(active)):
            run_coordinate_descent(
                *self._cells, bodies, heads, *rules, *rates, weights, self._is_normalized, _SWEEPS
            )
            return

        def sweep_rules(scales: Floats, group: Ints) -> float:
            option_rates = rates[0][heads[group[0]]]
            return float(sweep_option(*self._cells[:2], group, bodies, *rules, option_rates, scales))

        for _ in range(_SWEEPS):
            gain = sum(map_in_parallel(partial(sweep_rules, weights / rates[1]), options))
            rates[0].sum(axis=0, out=rates[1])
            if gain < TOLERANCE * len(weights):
                return

    def _price_candidates(
        self, active: _ActiveSet, rates: Rates, weights: Floats, ridge: Floats, rule_penalty: float
    ) -> tuple[Ints, Ints]:
        """Return the best inactive rules whose estimated gain exceeds `rule_penalty`."""
        moments, n = compute_row_moments(self.chosen, *rates, weights, self._is_normalized), len(self.offset)
        allowed = self._allowed[self._family]
        has_fixed_head = active.heads != SELECTED_HEAD
        allowed[active.bodies[has_fixed_head], active.heads[has_fixed_head]] = False

        def price_block(block: Ints) -> tuple[Ints, Ints, Floats]:
            sums = sum_moments(*self._cells[:2], block, moments)
            gains = _estimate_gains(sums[:, :n], sums[:, n:], ridge[block, None])
            bodies, heads = np.nonzero((gains > rule_penalty) & allowed[block])
            return block[bodies], heads, gains[bodies, heads]

        found = [
            self._price_selecting_rules(active, rates, weights, ridge, rule_penalty),
            *map_in_parallel(price_block, self._blocks),
        ]
        bodies, heads, gains = map(np.concatenate, zip(*found, strict=True))
        # Candidates are correlated, so their gains do not add. Adding few per round keeps the model small.
        best = np.argsort(-gains, kind="stable")[: max(200, len(active.bodies))]
        return bodies[best], heads[best]

    def _price_selecting_rules(
        self, active: _ActiveSet, rates: Rates, weights: Floats, ridge: Floats, rule_penalty: float
    ) -> tuple[Ints, Ints, Floats]:
        bodies = np.setdiff1d(self._selecting, active.bodies)
        heads = np.full(len(bodies), SELECTED_HEAD)
        expected, variance = self._compute_moments(bodies, heads, rates, weights)
        gains = _estimate_gains(
            self._count_events(bodies, heads, weights) - expected, variance, ridge[bodies]
        )
        return bodies[gains > rule_penalty], heads[gains > rule_penalty], gains[gains > rule_penalty]

    def validate_fold(self, fold: int, regularizer: Regularizer) -> tuple[float, dict[str, float]]:
        """Return the log likelihood of the fold's validation rows, and by family its slope towards a lower ridge."""
        active, rates = self.fits[fold], self.compute_rates(fold)
        weights = self.weights * (self.folds == fold)
        count = self._count_events(active.bodies, active.heads, weights)
        expected, _ = self._compute_moments(active.bodies, active.heads, rates, weights)
        _, variance = self._compute_moments(active.bodies, active.heads, rates, self.weights - weights)
        ridge = self._get_ridges(regularizer)[active.bodies]
        gradients = (count - expected) * active.log_factors * ridge / (variance + ridge)
        by_family = np.bincount(self._family[active.bodies], gradients, len(self.families))
        likelihood = self.loss.compute_log_likelihood(rates, self.chosen, weights)
        return likelihood, dict(zip(self.families.tolist(), by_family.tolist(), strict=True))

    def list_rules(self, fold: int) -> Iterator[WeightedRule]:
        active = self.fits[fold]
        ones = np.ones(self.offset.shape), np.ones(len(self.chosen))
        count = self._count_events(active.bodies, active.heads, self.weights).tolist()
        support = self._compute_moments(active.bodies, active.heads, ones, self.weights)[0].tolist()
        terms = [self._terms[body] for body in active.bodies.tolist()]
        return map(
            WeightedRule, terms, active.heads.tolist(), np.exp(active.log_factors).tolist(), count, support
        )
