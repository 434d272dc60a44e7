"""Journal entries: everything that changes the daemon's state."""

from enum import IntEnum

from msgspec import Struct, json

from adapters.codec import decode_record
from rules.events import Event
from rules.scenes import Scene


class EntryKind(IntEnum):
    """The values are stored in the journal."""

    MESSAGE = 0
    REFUSAL = 1  # a message that was rejected before decoding
    DEADLINE = 2  # of the tracker, at `t`
    FEED_DEADLINE = 3  # of a feed that derives events from the absence of input, at `t`
    FORGET = 4  # erases all of the stream's state
    STOP = 5  # ends the triggers of all streams
    IDLE_EXPIRY = 6  # keeps the stream's facts, cooldowns, ids and devices' last values
    RETENTION_EXPIRY = 7  # erases those, and marks the erased guards as unknown
    STATE_LOSS_EXPIRY = 8  # new streams no longer start with unknown guards
    BASELINE = 9  # a retained message on a mapped topic


class JournalEntry(Struct, gc=False):
    """The same entries, applied in the same order to the same state, give the same publications."""

    kind: int
    stream: str
    wall: float
    monotonic: float
    topic: str = ""
    payload: bytes = b""
    queue_delay: float = 0.0  # an upper bound on its time in the broker's queue or the backlog
    t: float = 0.0
    arrival: int = 0  # counts messages
    deduplication_key: int = 0  # identifies a message that the broker delivers again
    # What the trackers received, as JSON lines. These stay valid under other settings and adapters.
    events: bytes = b""

    def decode_events(self) -> list[Event | Scene]:
        events: list[Event | Scene] = []
        for line in self.events.splitlines():
            is_scene = b'"entities":[' in line  # inside a name, its quotes would be escaped
            events += [json.decode(line, type=Scene)] if is_scene else decode_record(line, self.stream)
        return events
