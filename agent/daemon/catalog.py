"""Every topic that the daemon reads or writes under its prefix."""

from functools import cache
from typing import NamedTuple, get_args

from agent.client import Output, Status
from agent.daemon.core.queries import Reply, Request
from agent.daemon.core.router import InputRouter
from agent.daemon.settings import Settings
from agent.mind.messages import Assist, Intention
from agent.protocol import schemas
from agent.protocol.schemas import Schema
from agent.protocol.shares import Share
from agent.protocol.topics import CONTROL, EVENTS, FEEDBACK, OFFLINE, ONLINE, STATUS, OpenAssists, build_topic

_INPUT_SCHEMAS = {
    EVENTS: schemas.build_events_schema,
    FEEDBACK: schemas.build_feedback_schema,
    CONTROL: schemas.build_control_schema,
    "handmethat": schemas.build_handmethat_schema,
    "telemetry": schemas.build_telemetry_schema,
    "tracks": schemas.build_tracks_schema,
}
SHARE_STATUS = "share_status"  # the status of one daemon of several
_RETAINED = (Intention.kind, OpenAssists.kind, STATUS, Share.kind, SHARE_STATUS)
_STATUS: Schema = {
    "title": "Status",
    "description": Status.__doc__,
    "enum": [ONLINE.decode(), OFFLINE.decode()],
}


class Topic(NamedTuple):
    kind: str
    is_input: bool
    schema: Schema
    last_level: str | None = "stream"  # what the level after the kind identifies, if there is one

    @property
    def is_per_stream(self) -> bool:
        return self.last_level == "stream"

    @property
    def is_retained(self) -> bool:
        return self.kind in _RETAINED

    @property
    def qos(self) -> int:
        return int(self.is_input or self.is_retained or self.kind == Assist.kind)

    def build_name(self, prefix: str, level: str) -> str:
        return build_topic(
            prefix, STATUS if self.kind == SHARE_STATUS else self.kind, self.last_level and level
        )


@cache
def get_topics() -> dict[str, Topic]:
    """Return the topics by kind. They are derived from the daemon's own types, so none can be missed."""
    kinds = [name.split("/")[1] for name in InputRouter(Settings()).filters]
    topics = [Topic(kind, True, _INPUT_SCHEMAS.get(kind, dict)()) for kind in kinds]
    topics.append(Topic(Request.kind, True, schemas.build_schema(Request)))
    for output in (*get_args(Output), Reply):
        schema = _STATUS if output is Status else schemas.build_schema(output)
        topics.append(
            Topic(output.kind, False, schema, "stream" if "stream" in output.__struct_fields__ else None)
        )
    topics.append(Topic(Share.kind, False, schemas.build_schema(Share), "daemon"))
    topics.append(Topic(SHARE_STATUS, False, _STATUS, "daemon"))
    return {topic.kind: topic for topic in topics}
