"""The forecaster that needs no weights: constant velocity, with fixed variations of speed and direction."""

import numpy as np

from agent.mind.paths.situations import FloatArray, PathForecast, Shape, Situations, interpolate_gaps

# The final speed as a fraction of the current one, the final turn in degrees, and the weight.
_AHEAD = [(1.0, 0, 0.2), (0.75, 0, 0.08), (1.3, 0, 0.06), (0.35, 0, 0.05), (0.0, 0, 0.04), (-0.8, 0, 0.01)]
_LEFT = [(1.0, 12, 0.08), (1.0, 28, 0.06), (0.65, 25, 0.04), (1.3, 20, 0.03), (1.0, 52, 0.03)]
_LEFT += [(0.6, 75, 0.02), (1.0, 90, 0.02)]
_HYPOTHESES = sorted(
    _AHEAD + _LEFT + [(speed, -turn, p) for speed, turn, p in _LEFT], key=lambda hypothesis: -hypothesis[2]
)
_SPEEDS, _TURNS, _WEIGHTS = np.array(_HYPOTHESES).T
_RESPONSE_TIME = 1.5  # s, the time constant of a change of velocity
_MIN_SPREAD_SPEED = 0.3  # m/s; the paths of a slower person spread as at this speed
_TURNING = {"left": _TURNS > 20, "right": _TURNS < -20, "turn_around": _SPEEDS < 0}
_STOPPING = np.abs(_SPEEDS - 0.2) <= 0.2
_ONWARD = ~np.any([*_TURNING.values(), _STOPPING], axis=0)
_MASK_BY_MOVEMENT = {**_TURNING, "stop": _STOPPING, "straight": _ONWARD, "start": _ONWARD}


class ConstantVelocityForecaster:
    """Its weights are fitted to no data. A movement's probability goes to the paths that match it."""

    def __init__(self, step: float = 0.4, future: int = 12) -> None:
        self.shape = Shape(step=step, past=3, future=future, paths=len(_HYPOTHESES), neighbours=0)
        progress = 1 - np.exp(-step * np.arange(1, future + 1) / _RESPONSE_TIME)
        self._changes = np.outer(_SPEEDS * np.exp(1j * np.radians(_TURNS)) - 1, progress.cumsum())
        masked_weights = np.array([_WEIGHTS * _MASK_BY_MOVEMENT[name] for name in self.shape.conditions])
        self._conditional_weights = masked_weights / masked_weights.sum(axis=1, keepdims=True)

    def forecast(self, situations: Situations, conditions: FloatArray | None = None) -> PathForecast:
        past = interpolate_gaps(situations.past)
        velocity = (past[:, -1] - past[:, -3]) / 2
        unit = np.exp(1j * np.angle(velocity)) * np.maximum(
            np.abs(velocity), _MIN_SPREAD_SPEED * self.shape.step
        )
        drift = past[:, -1:] + velocity[:, None] * np.arange(1, self.shape.future + 1)
        weights = np.tile(_WEIGHTS, (len(past), 1))
        if conditions is not None:
            weights *= np.maximum(1 - conditions.sum(axis=1, keepdims=True), 0)
            weights += conditions @ self._conditional_weights
        order = np.argsort(-weights, axis=1, kind="stable")
        weights = np.take_along_axis(weights / weights.sum(axis=1, keepdims=True), order, 1)
        return PathForecast(
            drift[:, None] + unit[:, None, None] * self._changes[order], weights.astype(np.float32)
        )
