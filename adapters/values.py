"""Validate and normalise the names, times and probabilities of events. Invalid values raise InputError."""

import re
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from reprlib import repr as brief
lazy from difflib import get_close_matches
lazy from zoneinfo import ZoneInfo, available_timezones

from rules.errors import InputError
from rules.events import MAX_ARGS, normalize_name

MAX_NAME = 128
# The year 5138 in Unix seconds, but 1973 in milliseconds, so the commonest wrong unit is caught.
MAX_TIME = 1e11
MAX_SIGNAL = 1e15

Scalar = str | int | float

# The zone of times without an offset, or None for this machine's. Each recording is read in its own context.
default_zone: ContextVar[tzinfo | None] = ContextVar("default_zone", default=UTC)

# Control characters, line and direction marks, and the code points that MQTT forbids.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)
_TOPIC_SYNTAX = re.compile("[/+#]")


def check_text(value: Scalar, description: str) -> str:
    """Return `value` as stripped, printable text. `description` names it in the error message.

    >>> check_text(7.0, "id")
    '7'
    """
    if isinstance(value, float):
        if not abs(value) < float("inf"):
            raise InputError(f"{description} must be text or a finite number, not {value}")
        value = int(value) if value.is_integer() else value
    text = str(value)
    if len(text) > MAX_NAME:
        raise InputError(f"{description} is {len(text)} characters long; the limit is {MAX_NAME}")
    if not text.isprintable() and _UNPRINTABLE.search(text):
        raise InputError(f"{description} {brief(text)} has a control character")
    text = text.strip()
    if not text:
        raise InputError(f"{description} is empty")
    return text


@lru_cache(maxsize=4096)
def check_name(name: str, description: str) -> str:
    """Return the normalised form of an action, fluent, signal or intention name."""
    return check_text(normalize_name(check_text(name, description)), description)


@lru_cache(maxsize=4096)
def check_args(args: tuple[Scalar, ...]) -> tuple[str, ...]:
    if len(args) > MAX_ARGS:
        raise InputError(f"{len(args)} args are too many; the limit is {MAX_ARGS}")
    return tuple(check_text(arg, "an argument") for arg in args)


@lru_cache(maxsize=4096)
def check_stream(name: str) -> str:
    """Return `name` if it is valid, unchanged, as one level of a topic."""
    if check_text(name, "the stream name") != name:
        raise InputError(f"the stream name {brief(name)} starts or ends with a space")
    if _TOPIC_SYNTAX.search(name):
        raise InputError(f"the stream name {brief(name)} cannot be a topic level: leave out /, + and #")
    return name


def sanitize_stream_name(text: str) -> str:
    """Convert arbitrary `text`, such as a file name, to a valid stream name.

    >>> sanitize_stream_name("take #2")
    'take _2'
    """
    return _TOPIC_SYNTAX.sub("_", _UNPRINTABLE.sub("_", text))[-MAX_NAME:].strip() or "_"


def check_probability(p: float | None) -> float:
    if p is None:
        return 1.0
    if not 0.0 <= p <= 1.0:
        raise InputError(f"p must be between 0 and 1, not {p}")
    return p


def check_signal(value: float | bool | None, name: str) -> float | None:
    if value is None:
        return None
    if not abs(value) <= MAX_SIGNAL:
        raise InputError(f"signal {name} cannot be {value}; send null when it has no value")
    return float(value)


def load_zone(name: str | None) -> tzinfo | None:
    """Return the IANA time zone `name`. None stands for this machine's, as it does in `datetime`."""
    if name is None:
        return None
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except KeyError, ValueError, OSError:
        zones = available_timezones()
        matches = [zone for zone in sorted(zones) if zone.lower().endswith(name.lower())]
        example = (matches or get_close_matches(name, zones, 1) or ["Europe/Berlin"])[0]
        raise InputError(f"unknown time zone {brief(name)}: give an IANA name, such as {example}") from None


def list_instants(local_time: datetime, zone: tzinfo | None) -> tuple[float, float]:
    """Return the earlier and the later Unix time of `local_time`. They differ only in a repeated hour."""
    try:
        first = local_time.replace(tzinfo=zone).timestamp()
        second = first if zone is UTC else local_time.replace(tzinfo=zone, fold=1).timestamp()
    except ValueError, OverflowError, OSError:
        raise InputError(f"{local_time} is out of range for this machine's time zone") from None
    return first, max(first, second)


def scale_unix_time(number: float) -> float:
    """Return seconds. Unix times in seconds, milliseconds, microseconds and nanoseconds have disjoint ranges."""
    if abs(number) < MAX_TIME:
        return number
    return round(number * next((f for f in (1e-3, 1e-6) if abs(number) * f < MAX_TIME), 1e-9), 6)


def parse_time(value: object) -> float:
    """Return seconds from a number or ISO 8601. A time without an offset is in `default_zone`.

    >>> parse_time("1970-01-01T01:00:12.5+01:00")
    12.5
    """
    seconds = value if type(value) is float else _convert_to_seconds(value)
    if not -MAX_TIME < seconds < MAX_TIME:
        remedy = "divide milliseconds by 1000" if abs(seconds) < float("inf") else "it must be finite"
        raise InputError(f"{brief(value)} is not a time in seconds: {remedy}")
    return float(seconds)


def _convert_to_seconds(value: object) -> float:
    if type(value) is int:
        return value
    if isinstance(value, str | float):
        try:
            return float(value)
        except ValueError:
            value = _parse_iso_time(str(value))
    if not isinstance(value, datetime):
        raise InputError(f"{brief(value)} is not a time: give seconds or ISO 8601")
    return value.timestamp() if value.tzinfo else list_instants(value, default_zone.get())[0]


def _parse_iso_time(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return text
