"""The losses of a rule regression, as weighted log likelihoods of non-negative rates."""

from enum import Enum, auto

import numpy as np

from agent.learn.batch import Floats, Ints

type Rates = tuple[Floats, Floats]  # rates by option and row, and each row's normalizer


class Loss(Enum):
    CATEGORICAL = auto()  # a row chooses one option: log(rate[chosen] / sum of its rates)
    POISSON = auto()  # a row has one option, and an event if `chosen` is 0: events * log(rate) - rate

    def compute_normalizers(self, rates: Floats) -> Floats:
        return rates.sum(axis=0) if self is Loss.CATEGORICAL else np.ones(rates.shape[1])

    def compute_log_likelihood(self, rates: Rates, chosen: Ints, weights: Floats) -> float:
        by_option, normalizers = rates
        rows = np.flatnonzero((chosen >= 0) & (weights > 0))
        total = weights[rows] @ np.log(np.maximum(by_option[chosen[rows], rows] / normalizers[rows], 1e-300))
        return float(total - by_option[0] @ weights if self is Loss.POISSON else total)
