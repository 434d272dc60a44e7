"""The streams that the daemon knows, ordered by their latest input."""

from collections import OrderedDict
from collections.abc import Container

from msgspec import Struct

type InputTimes = dict[str, float]  # monotonic, by stream, the oldest first


class RegistryState(Struct, omit_defaults=True):
    live: InputTimes = {}
    ended: InputTimes = {}
    expired: InputTimes = {}


class StreamRegistry:
    """An ended stream still has retained topics. An expired one has only durable state, and is not counted."""

    def __init__(self, state: RegistryState) -> None:
        self.live = OrderedDict(state.live)
        self.ended = OrderedDict(state.ended)
        self.expired = OrderedDict(state.expired)

    def __contains__(self, stream: str) -> bool:
        return stream in self.live or stream in self.ended

    def __len__(self) -> int:
        return len(self.live) + len(self.ended)

    def export_state(self) -> RegistryState:
        return RegistryState(dict(self.live), dict(self.ended), dict(self.expired))

    def record_input(self, stream: str, monotonic: float, is_live: bool) -> None:
        streams = self.live if is_live else self.ended
        if stream in streams:
            streams.move_to_end(stream)
        else:
            self.remove_stream(stream)
        streams[stream] = monotonic

    def expire_stream(self, stream: str) -> None:
        for streams in self.live, self.ended:
            if stream in streams:
                self.expired[stream] = streams.pop(stream)

    def remove_stream(self, stream: str) -> None:
        for streams in self.live, self.ended, self.expired:
            streams.pop(stream, None)


def find_idle_stream(
    streams: InputTimes, since: float, excluded: Container[str], exempt: Container[str] = ()
) -> str | None:
    """Return a stream that has had no input after the monotonic time `since`."""
    for stream, monotonic in streams.items():
        if monotonic > since:
            break
        if stream not in exempt and stream not in excluded:
            return stream
    return None
