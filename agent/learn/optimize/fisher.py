"""Fisher scoring: Newton's method with the expected information in place of the Hessian."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class ScoringStep[State](NamedTuple):
    """One iteration's gain under the quadratic model, in nats, and its line search as lazily evaluated states."""

    predicted_gain: float
    trials: Iterable[State]


def maximize_objective[State](
    state: State,
    objective: Callable[[State], float],
    propose_step: Callable[[State], ScoringStep[State]],
    tolerance: float,
    max_steps: int,
    is_converged: Callable[[float, float], bool] = lambda gain, predicted_gain: False,
) -> State:
    """Repeatedly move to the first trial that raises `objective`.

    Stop when a step predicts less than `tolerance`, no trial improves, or `is_converged` accepts a step's
    actual and predicted gain.
    """
    for _ in range(max_steps):
        step = propose_step(state)
        if step.predicted_gain < tolerance:
            break
        previous = objective(state)
        improved = next((trial for trial in step.trials if objective(trial) > previous), None)
        if improved is None:
            break
        state = improved
        if is_converged(objective(state) - previous, step.predicted_gain):
            break
    return state
