"""Converts one car's samples, from any source, to Signals and Actions."""

from msgspec import Struct, field

from adapters.codec import MAX_SIGNALS
from adapters.tables.numbers import MISSING_VALUES
from adapters.telemetry.regimes import RegimeDetector
from adapters.telemetry.validity import SpeedValidator, is_valid_distance
from adapters.values import check_signal
from rules.errors import InputError
from rules.events import Action, Event, Signals

type Values = dict[str, float | None]

CORE_SIGNALS = ("speed", "gap", "lead_speed")
MAX_EXTRA_SIGNALS = MAX_SIGNALS - len(CORE_SIGNALS) - 2  # headway and acceleration are always added
MAX_SPEED = 150.0  # m/s
_MIN_HEADWAY_SPEED = 0.5  # m/s; below it the headway is undefined
_SWITCH_VALUES = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}


def parse_signal_value(text: str, switch: bool) -> float | None:
    """Parse a number, a missing value or, if `switch`, a word for on or off. Raises ValueError otherwise.

    >>> [parse_signal_value(text, switch=True) for text in ("12.5", "On", "no", "")]
    [12.5, 1.0, 0.0, None]
    """
    word = text.strip().lower()
    if word in MISSING_VALUES:
        return None
    return _SWITCH_VALUES[word] if switch and word in _SWITCH_VALUES else float(word)


def check_value(name: str, value: float | None) -> float | None:
    """Return `value`, which is in SI units. Raises InputError if it is out of range for the signal `name`."""
    value = check_signal(value, name)
    if value is not None and abs(value) > MAX_SPEED and name in ("speed", "lead_speed"):
        raise InputError(f"{name} is {value:g} m/s, and the limit is {MAX_SPEED:g}: check its unit")
    return value


def compute_headway(gap: float | None, speed: float | None) -> float | None:
    return None if gap is None or gap <= 0 or speed is None or speed < _MIN_HEADWAY_SPEED else gap / speed


class Car(Struct):
    """One car's latest timestamp and regime detector. It is stored."""

    stream: str
    t: float | None = None
    detector: RegimeDetector = field(default_factory=RegimeDetector)
    validator: SpeedValidator = field(default_factory=SpeedValidator)
    speed_step: float = 0.0  # m/s; the source measures in multiples of it, and rounds again to another unit

    def clamp_time(self, t: float) -> float:
        return t if self.t is None else max(t, self.t)

    def observe_sample(self, t: float, values: Values) -> list[Event]:
        """Return the events of a validated sample no older than `self.t`. Takes ownership of `values`.

        An action precedes the signals, since it is backdated.
        """
        self.t = t
        events: list[Event] = []
        for name in ("gap", "headway"):
            if (distance := values.get(name)) is not None and not is_valid_distance(name, distance):
                values[name] = None
        if "speed" in values:
            speed = values["speed"]
            if speed is not None and not self._accept_speed(t, speed):
                speed = values["speed"] = None
            gap = values.setdefault("gap", None)
            lead_speed = values.setdefault("lead_speed", None)
            if gap is None and speed and (headway := values.get("headway")):
                gap = headway * speed
            if speed is not None and (
                change := self.detector.update_regime(t, self._quantize_speed(speed), gap, lead_speed)
            ):
                events.append(Action(self.stream, *change))
            values.setdefault("headway", compute_headway(gap, speed))
            values.setdefault("acceleration", None if speed is None else self.detector.estimator.acceleration)
        events.append(Signals(self.stream, t, values))
        return events

    def _accept_speed(self, t: float, speed: float) -> bool:
        was_jump = self.validator.is_after_jump
        is_valid = self.validator.validate_speed(t, speed)
        if is_valid and was_jump:  # the speed before the jump may have been the wrong one
            self.detector.estimator.mark_dropout()
        return is_valid

    def _quantize_speed(self, speed: float) -> float:
        """Return the magnitude that the source measured: reversing faster is accelerating too."""
        return round(abs(speed) / self.speed_step) * self.speed_step if self.speed_step else abs(speed)
