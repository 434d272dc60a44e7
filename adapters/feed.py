"""The interface of every live adapter."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from rules.events import Event
from rules.scenes import Scene


class Feed[State: Struct](Protocol):
    """Converts the payloads of one stream or scene to events. A subclass inherits the defaults below.

    `State` is a record that snapshots store as MessagePack, so its field names are a storage format.
    It holds no settings, and can be imported into a feed that has other settings.
    """

    def feed(self, payload: bytes, now: float, topic: str = "") -> Sequence[Event | Scene]:
        """Return the events of `payload`, received on `topic` at the time `now`.

        Raises InputError if it is rejected. That changes nothing, except that a rejected timestamp
        counts towards detecting a clock reset.
        """

    def deadline(self) -> float | None:
        """Return the time at which to call `advance` if no payload arrives, or None for no timer."""
        return None

    def advance(self, t: float) -> list[Event]:
        """Return the events that follow from receiving nothing until `t`."""
        return []

    def finish(self) -> Sequence[Event | Scene]:
        """End the input: return any buffered events, and an `End` for each episode that the feed opened."""
        return []

    def forget_stream(self, stream: str) -> None:
        """Erase the data of `stream` without any event. Do nothing if the feed has none."""

    def export_state(self) -> State:
        """Return a record that shares no mutable object with the feed."""

    def import_state(self, state: State) -> None:
        """Replace the feed's state with a copy of `state`."""
