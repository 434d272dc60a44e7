"""The topics that the daemon reads, and the feed that converts each to events. Captures use it too."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

from msgspec import Struct, field
from msgspec.structs import replace

from adapters.codec import check_stream, decode_control, decode_events, decode_feedback
from adapters.feed import Feed
from adapters.handmethat.live import HandMeThatFeed, HandMeThatState
from adapters.mapping import MappingFeed, MappingState, find_mapped_stream, list_topic_filters
from adapters.telemetry.live import TelemetryFeed, TelemetryState
from adapters.tracks.live import TracksFeed, TracksState
from agent.daemon.core.clocks import Instant, StreamClock, StreamClocks
from agent.daemon.core.registry import RegistryState, StreamRegistry
from agent.daemon.settings import Settings
from agent.protocol.topics import (
    COMMAND_KINDS,
    CONTROL,
    EVENTS,
    FEEDBACK,
    HANDMETHAT,
    TELEMETRY,
    TRACKS,
    build_topic,
)
from rules.errors import InputError
from rules.events import Event
from rules.scenes import NO_VENUE, Scene, Venue, get_stream_prefix

MAPPINGS = "mappings"


class InputRouterState(Struct, omit_defaults=True):
    """By stream. It holds no settings, and each kind of feed has the field of its name."""

    handmethat: dict[str, HandMeThatState] = {}
    telemetry: dict[str, TelemetryState] = {}
    tracks: dict[str, TracksState] = {}
    mappings: dict[str, MappingState] = {}
    clocks: dict[str, StreamClock] = {}
    feed_clocks: dict[str, StreamClock] = {}
    registry: RegistryState = field(default_factory=RegistryState)


class InputRouter:
    """The state of streams that depends on no model: their feeds, their clocks and their latest inputs."""

    def __init__(self, settings: Settings) -> None:
        self._bare_sources = bare_sources = settings.get_bare_sources()
        self._actions = settings.actions
        self._kinds = {
            build_topic(settings.prefix, kind): kind
            for kind in (EVENTS, FEEDBACK, CONTROL, HANDMETHAT, TELEMETRY, TRACKS)
        }
        self._factories: dict[str, Callable[[str], Feed[Any]]] = {
            HANDMETHAT: lambda stream: HandMeThatFeed(stream, settings.merge_robot),
            TELEMETRY: lambda stream: TelemetryFeed(stream, bare_sources),
            TRACKS: lambda stream: TracksFeed(stream, scenes=True),
            MAPPINGS: lambda stream: MappingFeed(stream, settings.actions),
        }
        self._feeds: dict[str, dict[str, Feed[Any]]] = {kind: {} for kind in self._factories}
        self.feed_clocks = StreamClocks(grace=0.0)  # for the deadlines of cars and scenes
        self.clocks = StreamClocks(settings.grace)
        self.registry = StreamRegistry(RegistryState())

    @property
    def filters(self) -> list[str]:
        return self.get_filters(())

    def export_state(self) -> InputRouterState:
        feed_states = {
            kind: {stream: feed.export_state() for stream, feed in feeds.items()}
            for kind, feeds in self._feeds.items()
        }
        return InputRouterState(
            **feed_states,
            clocks=self.clocks.export_state(),
            feed_clocks=self.feed_clocks.export_state(),
            registry=self.registry.export_state(),
        )

    def import_state(self, state: InputRouterState) -> None:
        for kind, feeds in self._feeds.items():
            for stream, feed_state in getattr(state, kind).items():
                feeds[stream] = self._factories[kind](stream)
                feeds[stream].import_state(feed_state)
        self.clocks.import_state(state.clocks)
        self.feed_clocks.import_state(state.feed_clocks)
        self.registry = StreamRegistry(state.registry)

    def get_filters(self, streams: Sequence[str]) -> list[str]:
        """Return the topic filters for `streams`, or for all. A command may be about anyone in their scenes."""
        # `#` rather than `+`, so that a stream name with a slash is rejected with a reason instead of ignored.
        filters = [
            f"{root}/{level}"
            for root, kind in self._kinds.items()
            for level in (streams if streams and kind not in COMMAND_KINDS.values() else ["#"])
        ]
        device_filters = [
            *(source.topic for source in self._bare_sources),
            *list_topic_filters(self._actions),
        ]
        return [*filters, *dict.fromkeys(device_filters)]

    def get_kind(self, topic: str) -> str | None:
        """Return the topic's level after the prefix, or None for a device's own topic."""
        return self._kinds.get(topic.rpartition("/")[0])

    def has_device_values(self, stream: str) -> bool:
        return stream in self._feeds[TELEMETRY] or stream in self._feeds[MAPPINGS]

    def get_stream(self, topic: str) -> str:
        """Raise InputError if `topic` is not an input topic."""
        root, _, stream = topic.rpartition("/")
        if root not in self._kinds:
            stream = find_mapped_stream(self._actions, topic) or self._find_cars(topic)[0]
        return stream if stream in self.registry.live else check_stream(stream)

    def decode_payload(
        self, topic: str, payload: bytes, now: Instant, get_venue: Callable[[str], Venue] = lambda _: NO_VENUE
    ) -> Sequence[Event | Scene]:
        root, _, stream = topic.rpartition("/")
        kind = self._kinds.get(root)
        if kind == EVENTS:
            events = decode_events(payload, stream, self.clocks.get_timestamp(stream, now))
            for event in events:
                if own_kind := COMMAND_KINDS.get(type(event)):
                    own_topic = build_topic(root.removesuffix(f"/{EVENTS}"), own_kind, stream)
                    raise InputError(f"{own_kind} is accepted only on {own_topic}")
            return events
        if kind == FEEDBACK:
            # A robot whose clock is ahead must not make the stream's deadlines due.
            t = self.clocks.get_timestamp(stream, now)
            feedback = decode_feedback(payload, stream, t)
            return [replace(feedback, t=min(feedback.t, t))]
        if kind == CONTROL:
            t = self.clocks.get_timestamp(stream, now)
            return [replace(decode_control(payload, stream, t), t=t)]
        if kind:
            return self._run_feed(kind, stream, topic, payload, now, get_venue)
        if mapped_stream := find_mapped_stream(self._actions, topic):
            return self._run_feed(MAPPINGS, mapped_stream, topic, payload, now, get_venue)
        cars = self._find_cars(topic)
        return [
            event for car in cars for event in self._run_feed(TELEMETRY, car, topic, payload, now, get_venue)
        ]

    def find_mapped_stream(self, topic: str) -> str | None:
        """Return the stream of `topic` if `[[actions]]` tables read it."""
        return None if topic.rpartition("/")[0] in self._kinds else find_mapped_stream(self._actions, topic)

    def set_baseline(self, topic: str, payload: bytes, now: Instant) -> None:
        """Store a retained message as its device's last value. An invalid one is ignored."""
        if (stream := self.find_mapped_stream(topic)) is None:
            return
        feed = cast(MappingFeed, self._feeds[MAPPINGS].get(stream) or self._factories[MAPPINGS](stream))
        with suppress(InputError):
            check_stream(stream)
            feed.set_baseline(payload, topic)
            self._feeds[MAPPINGS][stream] = feed
            if stream not in self.registry:  # It has only durable state, which `retention` bounds.
                self.registry.expired[stream] = now.monotonic
                self.registry.expired.move_to_end(stream)

    def update_clock(
        self, event: Event, latest: float | None, now: Instant, lag: float = 0.0, has_timestamp: bool = True
    ) -> None:
        """`latest` is the stream's latest time after `event`, or None if the stream is not live."""
        if type(event) in COMMAND_KINDS:
            self.skip_to(event.stream, event.t)
            if latest is not None and event.stream not in self.clocks:  # an assertion has opened the stream
                self.clocks.update_time(event.stream, latest, now, has_timestamp=False)
        elif latest is None:
            self.clocks.remove_stream(event.stream)
        else:
            self.clocks.update_time(event.stream, latest, now, lag, has_timestamp)

    def advance_feed(self, stream: str, t: float) -> list[Event]:
        """Return the events that follow from a scene or a car sending nothing until `t`."""
        feed = self._feeds[TRACKS].get(stream) or self._feeds[TELEMETRY].get(stream)
        if feed is None:
            return []
        events = feed.advance(t)
        self.feed_clocks.set_deadline(stream, feed.deadline())
        return events

    def skip_to(self, stream: str, t: float) -> None:
        """Tell a simulator's feed, which has no clock, that its stream has reached `t`."""
        if feed := self._feeds[HANDMETHAT].get(stream):
            feed.advance(t)

    def end_scene(self, stream: str) -> Sequence[Event | Scene]:
        """Return an `End` for everyone in `stream`, if it is a scene."""
        feed = self._feeds[TRACKS].pop(stream, None)
        return feed.finish() if feed else []

    def expire_stream(self, stream: str) -> None:
        """Cancel an idle stream's deadlines. Its devices' last values are kept."""
        self.feed_clocks.remove_stream(stream)
        self.clocks.suspend_stream(stream)
        self.registry.expire_stream(stream)

    def forget_stream(self, stream: str) -> None:
        for feeds in self._feeds.values():
            feeds.pop(stream, None)
        for scene, feed in self._feeds[TRACKS].items():
            if stream.startswith(get_stream_prefix(scene)):
                feed.forget_stream(stream)
        self.feed_clocks.remove_stream(stream)
        self.clocks.remove_stream(stream)
        self.registry.remove_stream(stream)

    def _run_feed(
        self,
        kind: str,
        stream: str,
        topic: str,
        payload: bytes,
        now: Instant,
        get_venue: Callable[[str], Venue],
    ) -> Sequence[Event | Scene]:
        feed = self._feeds[kind].get(stream)
        if feed is None:
            feed = self._factories[kind](stream)
            if kind == HANDMETHAT and stream in self.registry.live:  # other inputs began its episode
                feed.import_state(
                    HandMeThatState(math.floor(self.clocks.get_timestamp(stream, now)) + 1.0, True)
                )
        if kind == TRACKS and isinstance(feed, TracksFeed):
            feed.venue = get_venue(topic)  # at each frame, since the model may have been reloaded
        items = feed.feed(
            payload, self.clocks.get_timestamp(stream, now) if kind == MAPPINGS else now.wall, topic
        )
        self._feeds[kind][stream] = feed
        if kind == TELEMETRY:
            self.feed_clocks.update_time(stream, now.wall, now)
        elif items and isinstance(scene := items[-1], Scene):
            self.feed_clocks.update_time(stream, scene.t, now)
        if kind in (TELEMETRY, TRACKS):
            self.feed_clocks.set_deadline(stream, feed.deadline())
        return items

    def _find_cars(self, topic: str) -> list[str]:
        streams = [
            stream for source in self._bare_sources if (stream := source.find_stream(topic)) is not None
        ]
        if not streams:
            topics = ", ".join(f"{root}/STREAM" for root in self._kinds)
            raise InputError(f"this is not an input topic: use one of {topics}, with no / in STREAM")
        return list(dict.fromkeys(streams))
