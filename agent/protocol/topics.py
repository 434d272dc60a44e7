"""Topic names, and the MQTT message types other than the tracker's own."""

from collections.abc import Callable
from typing import ClassVar

import msgspec
from msgspec import Struct

from agent.mind.messages import Assist
from agent.protocol.shares import Share
from rules.events import Control, Feedback

DEFAULT_PREFIX = "intentd"
HANDMETHAT = "handmethat"
TELEMETRY = "telemetry"
TRACKS = "tracks"
EVENTS = "events"
FEEDBACK = "feedback"
CONTROL = "control"
STATUS = "status"
ONLINE = b"online"
OFFLINE = b"offline"

# A command comes from a robot or an operator, and not from the producer that sets the stream's clock.
# Each type is accepted only on its own topic, so that an access list can restrict it.
COMMAND_KINDS: dict[type, str] = {Feedback: FEEDBACK, Control: CONTROL}

# September 2001. A later timestamp is treated as Unix time.
MIN_UNIX_TIME = 1e9


class Delivery(Struct, gc=False):
    """A message from the broker. One of QoS 0 has the `packet_id` 0."""

    topic: str
    payload: bytes
    packet_id: int
    is_duplicate: bool
    is_retained: bool


class Publication(Struct, gc=False):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    id: str | None = None  # of the trigger that it starts or ends
    expires: float | None = None  # for a start: the Unix time from which it must not be sent
    seq: int = 0  # its index in the journal's outbox


class PrintedMessage(Struct, gc=False):
    """A message as `replay` and `watch --json` print it."""

    topic: str
    payload: object


class OpenAssists(Struct, gc=False):
    """A stream's assists that have started and not ended. Void while the status is `offline`."""

    kind: ClassVar[str] = "open_assists"

    stream: str
    t: float
    assists: list[Assist]


class Rejection(Struct, gc=False):
    """Why an input on `topic` was refused; `suppressed` counts the unreported refusals before it."""

    kind: ClassVar[str] = "rejected"

    topic: str
    reason: str
    sent: float
    suppressed: int = 0


class Status(Struct, frozen=True):
    """While the daemon is not online, every assist is void."""

    kind: ClassVar[str] = STATUS

    online: bool
    share: Share | None = None  # of that daemon, where several divide the streams

    def covers(self, stream: str) -> bool:
        """Whether it is the status of this stream's daemon."""
        return self.share is None or self.share.covers(stream)


def create_encoder(encoding: str) -> Callable[[object], bytes]:
    return msgspec.msgpack.Encoder().encode if encoding == "msgpack" else msgspec.json.Encoder().encode


def build_topic(prefix: str, kind: str, stream: str | None = None) -> str:
    """
    >>> build_topic("intentd", "belief", "kitchen-1"), build_topic("intentd", STATUS)
    ('intentd/belief/kitchen-1', 'intentd/status')
    """
    return f"{prefix}/{kind}" if stream is None else f"{prefix}/{kind}/{stream}"
