"""Estimates one track's position, velocity and heading from its past measurements.

Points and directions are complex numbers, x + iy, in metres. Dividing by a heading rotates a vector into
the person's own frame, where the real part points ahead and the imaginary part to the left.
"""

from math import exp, sqrt
from typing import Self

from msgspec import Struct

type Point = tuple[float, float]  # a complex number in a stored record

MAX_SPEED = 15.0  # m/s; a faster track means that the tracker swapped two people
MIN_SPEED = 0.3  # m/s; below it, the direction of travel does not give the heading

_MIN_JUMP = 1.0  # m; a shorter step may be a measurement error, at any frame rate
_PROCESS_NOISE = 0.5  # m²/s³, the variance that a velocity gains in a second
_INITIAL_JITTER = 0.1  # m
_MIN_JITTER = 0.02
_JITTER_TIME_CONSTANT = 3.0  # s
_INITIAL_SPEED_DEVIATION = 3.0  # m/s


def to_point(value: complex) -> Point:
    return value.real, value.imag


class MotionState(Struct, frozen=True, gc=False):
    t: float
    position: Point
    velocity: Point
    heading: Point | None
    jitter: float
    covariance: tuple[float, float, float]
    measurement: Point
    previous_measurement: tuple[float, Point] | None
    sample_count: int


class Motion:
    """A constant-velocity Kalman filter that estimates its own measurement noise, `jitter`.

    >>> motion = Motion(0.0, 0j)
    >>> for step in range(1, 20):
    ...     motion.update(step / 10, step * 0.1j)
    >>> round(motion.speed, 2), motion.heading
    (1.0, 1j)
    """

    def __init__(self, t: float, measurement: complex) -> None:
        self.t = t
        self.position = measurement
        self.velocity = 0j
        self.speed = 0.0
        self.heading: complex | None = None  # of length 1; kept while standing, None before the first move
        self.jitter = _INITIAL_JITTER  # the standard deviation of a measurement, along one axis
        # The position's variance, its covariance with the velocity, and the velocity's variance.
        self._covariance = (_INITIAL_JITTER**2, 0.0, _INITIAL_SPEED_DEVIATION**2)
        self._measurement = measurement
        self._previous: tuple[float, complex] | None = None  # the measurement before it, with its time
        self._sample_count = 1

    def is_jump(self, t: float, measurement: complex) -> bool:
        """Whether `measurement` is too far to reach by `t`. The caller should then start a new Motion."""
        return (
            abs(measurement - self._measurement) > max(MAX_SPEED * (t - self.t), _MIN_JUMP) + 4 * self.jitter
        )

    def update(self, t: float, measurement: complex) -> None:
        """Add a measurement. One that is no later than the last is ignored."""
        dt = t - self.t
        if dt <= 0:
            return
        self._update_jitter(t, measurement)
        pp, pv, vv = self._covariance
        pp += dt * (2 * pv + dt * (vv + dt * _PROCESS_NOISE / 3))
        pv += dt * (vv + dt * _PROCESS_NOISE / 2)
        vv += dt * _PROCESS_NOISE
        innovation_variance = pp + self.jitter**2
        position_gain, velocity_gain = pp / innovation_variance, pv / innovation_variance
        predicted = self.position + dt * self.velocity
        self.position = predicted + position_gain * (measurement - predicted)
        self.velocity += velocity_gain * (measurement - predicted)
        retained = 1 - position_gain
        self._covariance = (pp * retained, pv * retained, vv - pv * pv / innovation_variance)
        self._previous = (self.t, self._measurement)
        self.t, self._measurement = t, measurement
        self.speed = abs(self.velocity)
        if self.speed > MIN_SPEED + 2 * self.jitter:
            self.heading = self.velocity / self.speed

    def export_state(self) -> MotionState:
        return MotionState(
            self.t,
            to_point(self.position),
            to_point(self.velocity),
            None if self.heading is None else to_point(self.heading),
            self.jitter,
            self._covariance,
            to_point(self._measurement),
            self._previous and (self._previous[0], to_point(self._previous[1])),
            self._sample_count,
        )

    @classmethod
    def from_state(cls, state: MotionState) -> Self:
        motion, previous = cls(state.t, complex(*state.measurement)), state.previous_measurement
        motion.position, motion.velocity = complex(*state.position), complex(*state.velocity)
        motion.speed = abs(motion.velocity)
        motion.heading = state.heading and complex(*state.heading)
        motion.jitter, motion._covariance = state.jitter, state.covariance
        motion._previous = previous and (previous[0], complex(*previous[1]))
        motion._sample_count = state.sample_count
        return motion

    def _update_jitter(self, t: float, measurement: complex) -> None:
        """Use the distance of the last measurement from the line between its two neighbours."""
        if self._previous is None:
            return
        start_t, start = self._previous
        fraction = (self.t - start_t) / (t - start_t)
        residual = abs(self._measurement - start - fraction * (measurement - start))
        variance = residual**2 / (2 * (1 + fraction**2 + (1 - fraction) ** 2))
        self._sample_count += 1
        gain = max(1 / self._sample_count, 1 - exp((self.t - t) / _JITTER_TIME_CONSTANT))
        self.jitter = max(sqrt(self.jitter**2 + gain * (variance - self.jitter**2)), _MIN_JITTER)
