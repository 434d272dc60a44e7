"""Recognizes the impossible values by which sensors report that they have no measurement."""

from math import inf

from msgspec import Struct

from adapters.tables.units import get_si_factor

# Phones report -1, and OBD-II a byte of all ones. Rounded, in m/s.
_SENTINEL_SPEEDS = frozenset(
    round(value * get_si_factor("speed", unit), 6)
    for value, unit in ((-1, "m/s"), (-1, "km/h"), (-1, "mph"), (255, "km/h"))
)
_MIN_POSITIVE_SENTINEL = 70.0  # m/s
_SENTINEL_MARGIN = 2.0  # m/s; a sentinel is a real speed if the car was this close to it
_MAX_ACCELERATION = 15.0  # m/s²
_MIN_REFRESH_INTERVAL = 1.0  # s; loggers repeat a speed between two measurements


def is_valid_distance(signal: str, value: float) -> bool:
    """A gap that is computed from two positions may be slightly negative, so only -1 means no leader."""
    return value > 0 if signal == "headway" else value != -1


class SpeedValidator(Struct, gc=False):
    """One car's latest valid speed. It is stored."""

    t: float = -inf
    speed: float = 0.0
    is_after_jump: bool = False  # the latest speed was rejected for changing too fast

    def validate_speed(self, t: float, speed: float) -> bool:
        """Return whether a car can have `speed` at `t`, and record it if so."""
        change = abs(speed - self.speed)
        is_sentinel = not 0 <= speed < _MIN_POSITIVE_SENTINEL and round(speed, 6) in _SENTINEL_SPEEDS
        if is_sentinel and (change > _SENTINEL_MARGIN or speed * self.speed <= 0):
            return False
        self.is_after_jump = change > _MAX_ACCELERATION * max(t - self.t, _MIN_REFRESH_INTERVAL)
        if not self.is_after_jump:
            self.t, self.speed = t, speed
        return not self.is_after_jump
