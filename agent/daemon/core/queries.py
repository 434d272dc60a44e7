"""Queries of a stream's current fluents. They change no state, so they are not journalled."""

from typing import ClassVar

from msgspec import Struct

from adapters.codec import check_stream
from adapters.payloads import convert_value, decode_payload
from agent.daemon.core.clocks import Instant
from agent.daemon.core.processor import Processor
from agent.daemon.settings import Settings
from agent.protocol.topics import Publication, build_topic, create_encoder
from rules.errors import InputError
from rules.world.queries import Match, evaluate_query, parse_query

MAX_QUERY_BYTES = 4096


class Request(Struct):
    """A fluent to look up, such as `inside(X,sink)`. The reply repeats `id`."""

    kind: ClassVar[str] = "query"

    query: str
    id: str | int | None = None


class Reply(Struct, omit_defaults=True):
    """The fluents that fit a query, the likeliest first and `p` its probability; or else an `error`."""

    kind: ClassVar[str] = "answer"

    stream: str
    query: str
    id: str | int | None = None
    t: float | None = None
    p: float | None = None
    matches: list[Match] | None = None
    exact: bool = True
    error: str | None = None


class QueryHandler:
    def __init__(self, processor: Processor, settings: Settings) -> None:
        self._processor = processor
        self._prefix = settings.publish_prefix
        self._share = settings.get_share()
        self._encode = create_encoder(settings.encoding)
        self.root = build_topic(settings.prefix, Request.kind, "")

    def answer_query(self, topic: str, payload: bytes, now: Instant) -> list[Publication]:
        """A request that cannot be read has no id to reply to, and is rejected like any other input."""
        try:
            stream = check_stream(topic.removeprefix(self.root))
            if self._share and not self._share.covers(stream):
                return []
            if len(payload) > MAX_QUERY_BYTES:
                raise InputError(f"a query holds at most {MAX_QUERY_BYTES:,} bytes")
            request = convert_value(decode_payload(payload), Request)
            reply = self._encode(self._build_reply(stream, request))
        except Exception as error:
            return self._processor.rejections.report_error(topic, error, now)
        return [Publication(build_topic(self._prefix, Reply.kind, stream), reply)]

    def _build_reply(self, stream: str, request: Request) -> Reply:
        reply = Reply(stream, request.query, request.id)
        tracker = self._processor.trackers.get_tracker(stream)
        world = tracker.world(stream) if tracker else None
        try:
            if tracker is None or world is None:
                raise InputError(f"stream {stream} is not live")
            query = parse_query(request.query, tracker.engine.axioms, _reject_time)
            if tracker.space.has_person(stream):
                tracker.space.layout.check_query(query.atom)
            answer = evaluate_query(query, stream, world)
        except InputError as error:
            reply.error = str(error)
            return reply
        return Reply(
            stream,
            request.query,
            request.id,
            tracker.get_latest_time(stream),
            answer.p,
            answer.matches,
            answer.exact,
        )


def _reject_time(_: str) -> float:
    raise InputError("a live query is about the present; for the past, run `intentd ask` on a recording")
