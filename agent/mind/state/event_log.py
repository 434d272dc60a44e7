"""A stream's recent events. An encoded entry is decoded only when something reads that far back."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from agent.mind.filter.output import Lattice
from agent.mind.state.packing import encode
from rules.events import Action, ActionAlternative, Fact, Heartbeat, Signals
from rules.world.state import Assignment, WorldEvent


class InactiveInterval(Struct, frozen=True):
    """The time from the previous entry to this one. If `is_skipped`, it is no evidence."""

    is_skipped: bool


class Assertion(Struct, frozen=True):
    """An operator says whether `intention` is active. Actions older than `max_age` belong to an earlier episode."""

    intention: str
    args: tuple[str, ...]
    holds: bool
    max_age: float


type LoggedEvent = WorldEvent | InactiveInterval | Assertion
type TimedEvent = WorldEvent | Heartbeat | Signals

# An event is stored as its index here and its fields by position, so only append to either.
_EVENT_TYPES = Action, Fact, Assignment, Heartbeat, Signals, InactiveInterval, Assertion
_ALTERNATIVES_INDEX = Action.__struct_fields__.index("alternatives")


class LogEntry(Struct, gc=False):
    t: float  # differs from the event's own time after a clock correction
    event: LoggedEvent
    credit: list[int] | None  # by intention, the statement that best explains the action
    lattice: Lattice | None


class EventLog:
    __slots__ = ("encoded", "recent")

    def __init__(self, encoded: list[bytes]) -> None:
        self.encoded = encoded  # the older entries
        self.recent: list[LogEntry] = []

    def __len__(self) -> int:
        return len(self.encoded) + len(self.recent)

    def __reversed__(self) -> Iterator[LogEntry]:
        return chain(reversed(self.recent), map(decode_entry, reversed(self.encoded)))

    def read_from(self, start: int) -> list[LogEntry]:
        return [*map(decode_entry, self.encoded[start:]), *self.recent[max(start - len(self.encoded), 0) :]]

    def truncate(self, length: int) -> None:
        del self.recent[max(length - len(self.encoded), 0) :]
        del self.encoded[length:]

    def drop_oldest(self, count: int) -> None:
        del self.recent[: max(count - len(self.encoded), 0)]
        del self.encoded[:count]

    def encode_entries(self) -> list[bytes]:
        """Return all entries, without their lattices."""
        return [*self.encoded, *map(encode_entry, self.recent)]


def encode_entry(entry: LogEntry) -> bytes:
    return encode((entry.t, entry.credit, _EVENT_TYPES.index(type(entry.event)), astuple(entry.event)))


def decode_entry(data: bytes) -> LogEntry:
    t, credit, type_index, fields = msgpack.decode(data)
    return LogEntry(t, _build_event(type_index, fields), credit, None)


def encode_event(event: TimedEvent) -> bytes:
    return encode((_EVENT_TYPES.index(type(event)), astuple(event)))


def decode_event(data: bytes) -> TimedEvent:
    event: TimedEvent = _build_event(*msgpack.decode(data))
    return event


def _build_event(type_index: int, fields: list[Any]) -> Any:
    """Build the event without type conversion, so that it equals the original even with an integer time."""
    event_type: Any = _EVENT_TYPES[type_index]
    if event_type is Action:
        fields[_ALTERNATIVES_INDEX] = [
            ActionAlternative(item["action"], tuple(item.get("args", ())), item.get("p", 1.0))
            for item in fields[_ALTERNATIVES_INDEX]
        ]
    return event_type(*[tuple(field) if type(field) is list else field for field in fields])
