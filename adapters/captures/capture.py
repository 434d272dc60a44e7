"""The types that all capture formats share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rules.errors import UserError
from rules.events import Event
from rules.scenes import Scene

VERSION = 1


class CapturedMessage(NamedTuple):
    """One message. `steady` is a monotonic Unix time, which a step of the wall clock does not affect."""

    topic: str
    payload: bytes
    received: float | None  # None where neither the capture nor the payload has a time
    steady: float
    is_retained: bool = False  # a device's state when the capture began, which is not an action


class Capture(NamedTuple):
    source: str
    settings: dict[str, Any] | None  # the daemon's input settings, if recorded
    messages: Iterator[tuple[int, CapturedMessage]]  # each with its line, or its number in a binary file


class TruncatedCaptureError(UserError):
    """The file ends inside a message, as after a crash. All earlier messages are valid."""


# Converts a capture to events. The caller supplies it, since the daemon maps topics to adapters.
Route = Callable[[Capture, bool], Iterator[Event | Scene]]


def check_version(version: object, source: str) -> None:
    if str(version) != str(VERSION):
        raise UserError(f"{source}: its format is version {version!s:.20}; upgrade intentd to read it")
