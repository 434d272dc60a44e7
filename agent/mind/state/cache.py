"""Which streams are resident. The others are evicted to compressed records, which take a tenth of the memory."""

from typing import Protocol

MAX_RESIDENT_STREAMS = 256


class Evictable(Protocol):
    name: str

    def evict(self) -> None: ...


class StreamCache:
    def __init__(self, is_bounded: bool) -> None:
        self._is_bounded = is_bounded
        self.resident: dict[str, Evictable] = {}

    def add_stream(self, stream: Evictable, evict_oldest: bool) -> None:
        """If the cache is full, evict the newest entry, or the oldest if `evict_oldest`.

        The newest is still in the processor's cache, so it is the cheapest to evict. Evicting the oldest now and
        then lets busy streams become resident.
        """
        while len(self.resident) >= MAX_RESIDENT_STREAMS and self._is_bounded:
            self.resident.pop(next(iter(self.resident) if evict_oldest else reversed(self.resident))).evict()
        self.resident[stream.name] = stream
