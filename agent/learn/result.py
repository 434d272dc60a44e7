"""What every learner returns and reports."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.model import Model

type Progress = Callable[[str], None]


class FitResult(NamedTuple):
    """A fitted model, and each action's log likelihood under parameters that were fitted without it.

    That is NaN for an action in no validation fold, and None from a learner that trains on every action.
    """

    model: Model
    validation_log_likelihood: NDArray[np.float64] | None = None

    def is_better_than(self, other: FitResult, margin: float = 0.0) -> bool:
        """Compare on the actions that both validated, crediting this result with `margin` nats per action."""
        assert self.validation_log_likelihood is not None and other.validation_log_likelihood is not None
        return bool(np.nansum(self.validation_log_likelihood + margin - other.validation_log_likelihood) > 0)


def round_significant(value: float) -> float:
    """Round to the three significant digits that a fitted file shows."""
    return float(f"{value:.3g}")
