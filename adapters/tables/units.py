"""Units of time, length, speed and acceleration, and their conversion factors to SI."""

import re
from collections.abc import Mapping

from rules.errors import InputError

DAY = 86400.0
FOOT = 0.3048

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "\u03bcs"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
    "days": DAY,
}
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1e3, "ft": FOOT, "feet": FOOT, "in": 0.0254, "yd": 0.9144}
_SPEED = {
    **dict.fromkeys(("m/s", "mps", "ms-1"), 1.0),
    **dict.fromkeys(("km/h", "kmh", "kph", "kmph", "km/hr"), 1 / 3.6),
    **dict.fromkeys(("mph", "mi/h"), 0.44704),
    **dict.fromkeys(("ft/s", "fps"), FOOT),
}
# Only a car's own speeds take these, since in another column `kn` may be a force.
_OTHER_SPEEDS = {
    **dict.fromkeys(("kn", "kt", "kts", "knot", "knots"), 1852 / 3600),
    **dict.fromkeys(("meters/second", "metres/second", "m/sec"), 1.0),
}
_ACCELERATION = {"m/s2": 1.0, "m/s^2": 1.0, "m/s²": 1.0, "mps2": 1.0, "ft/s2": FOOT, "g": 9.80665}
_RATE_UNITS = ("fps", "hz")
_STATED_RATE = re.compile(
    r"\b(?:frame[ _]?rate|fps)[ \t:=,;]+([1-9]\d*(?:\.\d+)?)|(?<![\d.])([1-9]\d*(?:\.\d+)?) ?fps\b",
    re.IGNORECASE,
)
_SCALED_UNIT = re.compile(r"\s*(-?)(\d*\.?\d+(?:e-?\d+)?)?\s*([a-z/]+)\s*")

# Telemetry converts every signal in one of these units, so adding a unit changes that signal's values.
_TELEMETRY_TIME = {unit: SECONDS_PER_UNIT[unit] for unit in ("s", "sec", "seconds", "ms", "us", "ns", "days")}
_TELEMETRY_LENGTH = {unit: _METRES[unit] for unit in ("m", "cm", "mm", "km", "ft")}
TELEMETRY_UNITS = _SPEED | _TELEMETRY_LENGTH | _TELEMETRY_TIME | _ACCELERATION
SPEED_UNITS = _SPEED.keys() | _OTHER_SPEEDS.keys()
_UNITS_BY_SIGNAL = {
    **dict.fromkeys(("t", "headway"), _TELEMETRY_TIME),
    **dict.fromkeys(("speed", "lead_speed"), _SPEED | _OTHER_SPEEDS),
    "gap": _TELEMETRY_LENGTH,
    "acceleration": _ACCELERATION,
}


def get_si_factor(signal: str, unit: str) -> float:
    """Return the factor that converts `signal` from `unit` to SI.

    >>> round(36 * get_si_factor("speed", "km/h"), 6)
    10.0
    """
    factors = _UNITS_BY_SIGNAL.get(signal, TELEMETRY_UNITS)
    if factor := factors.get(unit.strip().lower()):
        return factor
    multiplier, symbol = _split_multiplier(unit)
    if not multiplier or symbol not in factors:
        raise InputError(
            f"{unit!r} is not a unit of {signal}: use one of {', '.join(factors)}, "
            f"or a multiple such as 0.1{next(iter(factors))}"
        )
    return multiplier * factors[symbol]


def is_known_unit(text: str) -> bool:
    return any(
        text.lower() in units
        for units in (TELEMETRY_UNITS, SECONDS_PER_UNIT, _METRES, _OTHER_SPEEDS, ("px", "%"))
    )


def find_frame_rate(text: str) -> str | None:
    """Return the frame rate that a title or a comment states, as a unit.

    >>> find_frame_rate("# framerate: 16.00"), find_frame_rate("Filmed at 29.97 FPS"), find_frame_rate("take 2")
    ('16.00fps', '29.97fps', None)
    """
    match = _STATED_RATE.search(text)
    return match and f"{match[1] or match[2]}fps"


def is_imperial(speed_unit: str | None) -> bool:
    return speed_unit is not None and get_si_factor("speed", speed_unit) in (_SPEED["mph"], _SPEED["ft/s"])


def parse_frame_rate(unit: str) -> float | None:
    """Return the frames per second of a unit such as `25fps` or `10 Hz`, or None for any other unit."""
    rate, symbol = _split_multiplier(unit)
    return rate if symbol in _RATE_UNITS and unit[0].isdigit() else None


def parse_period(role: str, unit: str) -> float:
    """Return the seconds per `unit`, which is a frame rate or a multiple of a time unit.

    >>> parse_period("frame", "25fps"), parse_period("frame", "0.4s"), parse_period("t", "ms")
    (0.04, 0.4, 0.001)
    """
    multiplier, symbol = _split_multiplier(unit)
    if multiplier <= 0 or symbol not in ("s", "ms", "us", "ns", *_RATE_UNITS):
        raise InputError(f"{unit!r} is not a unit of {role}: write it as --unit frame=25fps or --unit t=ms")
    return 1 / multiplier if symbol in _RATE_UNITS else multiplier * SECONDS_PER_UNIT[symbol]


def parse_axis_scales(units: Mapping[str, str]) -> tuple[float, float]:
    """Return the metres per unit of x and of y. A size per pixel negates y, which points down in an image.

    >>> parse_axis_scales({"x": "4cm/px"}), parse_axis_scales({"x": "m", "y": "-m"})
    ((0.04, -0.04), (1.0, -1.0))
    """
    x_unit = units.get("x") or units.get("y", "m")
    y_unit = units.get("y") or units.get("x", "m")
    return _parse_length(x_unit), _parse_length(y_unit) * (-1 if y_unit.lower().endswith("/px") else 1)


def _parse_length(unit: str) -> float:
    multiplier, symbol = _split_multiplier(unit)
    symbol = symbol.removesuffix("/px")
    if not multiplier or symbol not in _METRES.keys() - {"km"}:
        raise InputError(f"{unit!r} is not a unit of length: write it as --unit x=ft or --unit x=0.04m/px")
    return multiplier * _METRES[symbol]


def _split_multiplier(unit: str) -> tuple[float, str]:
    """Split `0.4s` into (0.4, "s"). Return (0.0, "") if `unit` has another form."""
    match = _SCALED_UNIT.fullmatch(unit.lower())
    return (float(match[1] + (match[2] or "1")), match[3]) if match else (0.0, "")
