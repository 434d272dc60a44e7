"""Calibrates the published belief: a mixture of the tempered filter posterior and the `hint` rules' prediction."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from agent.learn.batch import Bools, Floats
from rules.syntax import nodes as s


class Calibration(NamedTuple):
    inverse_temperature: float  # the setting `trust`
    hint_share: float  # the setting `hints`

    def build_settings(self) -> list[s.Statement]:
        settings: list[s.Statement] = []
        if self.inverse_temperature < 1:
            settings.append(s.Setting("trust", self.inverse_temperature))
        if self.hint_share:
            settings.append(s.Setting("hints", self.hint_share))
        return settings


def select_calibration(
    filtered: Floats,
    hinted: Floats,
    truth: Bools,
    inverse_temperatures: Sequence[float],
    hint_shares: Sequence[float],
    min_improvement: float = 0.0,
) -> Calibration:
    """Minimize the Brier score by grid search. Hints must lower it by the fraction `min_improvement`.

    The arrays are by action and intention. `hinted` has an extra first column, for no intention.
    """
    posterior = np.column_stack([np.maximum(1 - filtered.sum(axis=1), 0), filtered])
    tempered = {exponent: normalize_rows(posterior**exponent) for exponent in inverse_temperatures}

    def compute_brier_score(calibration: Calibration) -> float:
        exponent, share = calibration
        published = (1 - share) * tempered[exponent] + share * hinted
        score = float(((published[:, 1:] - truth) ** 2).sum())
        return score / (1 - min_improvement) if share else score

    return min(map(Calibration._make, product(inverse_temperatures, hint_shares)), key=compute_brier_score)


def normalize_rows(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
