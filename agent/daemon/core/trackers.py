"""The daemon's trackers, one for each model, and the routing of streams to them."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha256

from msgspec import Struct, field

from agent.daemon.core.outbox import Trigger, TriggerRecords, is_start
from agent.daemon.settings import Settings
from agent.mind.messages import Belief, Message
from agent.protocol.topics import EVENTS, HANDMETHAT, TELEMETRY, TRACKS
from rules.errors import InputError, UnknownAssistError, UserError
from rules.events import Control, End, Event, Feedback
from rules.load import load_model
from rules.model import Model
from rules.scenes import Scene, Venue
from rules.world.store import Changes
lazy from agent.learn.paths.storage import forecaster_for
lazy from agent.mind.streams import ConvertedStream
lazy from agent.mind.tracker import Tracker

EVERY_TOPIC = "#"
SHUTDOWN = "shutdown"

_TOKENS = re.compile(r"#.*|((?:'[^'\n]*'|[^\s'#]+)+)")  # a comment, or else what is between spaces

type DerivedFacts = dict[int, dict[str, Changes]]  # by tracker index and stream
type ConvertedStreams = Mapping[tuple[int, int], dict[str, ConvertedStream]]  # by new and old tracker index


class Route(Struct, frozen=True, gc=False):
    tracker_index: int
    topic: str  # of the stream's first message, so that edited `models` can route it again


class TrackerRouterState(Struct, omit_defaults=True):
    trackers: list[bytes] = []  # from `Tracker.export_state`
    routes: dict[str, Route] = {}
    open_triggers: TriggerRecords = field(default_factory=TriggerRecords)


class TrackerRouter:
    """A stream goes to the model of its first message's topic, and stays there until its state is erased."""

    def __init__(self, trackers: Mapping[str, Tracker], key: str = "") -> None:
        """`trackers` is by topic filter, and the first match wins. `key` identifies the models and their routing."""
        self.key = key
        self.instances = list(dict.fromkeys(trackers.values()))
        self._patterns = [
            (topic.replace("+", "*").replace("#", "*"), self.instances.index(tracker))
            for topic, tracker in trackers.items()
        ]
        self._routes: dict[str, Route] = {}
        self._stream_trackers: dict[str, Tracker] = {}
        self.open_triggers: dict[str, Trigger] = {}  # the starts that have had no ending, by id

    @property
    def unknown_guards(self) -> dict[str, list[str]]:
        """By stream, the fluents whose value was lost and that block an assist."""
        return {
            stream: sorted(names)
            for tracker in self.instances
            for stream, names in tracker.unknown_guards.items()
        }

    @property
    def models(self) -> list[Model]:
        return [tracker.model for tracker in self.instances]

    @property
    def default_model(self) -> Model:
        return self.instances[self._patterns[-1][1]].model

    @property
    def is_state_lost(self) -> bool:
        return any(tracker.is_state_lost for tracker in self.instances)

    def mark_state_lost(self, is_lost: bool) -> None:
        for tracker in self.instances:
            tracker.mark_state_lost(is_lost)

    def export_state(self) -> TrackerRouterState:
        states = [tracker.export_state() for tracker in self.instances]
        return TrackerRouterState(states, dict(self._routes), TriggerRecords.from_starts(self.open_triggers))

    def derive_facts(
        self, state: TrackerRouterState, read_events: Callable[[], Iterable[Event]]
    ) -> DerivedFacts:
        """Compute the fluents that the models of `state` did not declare. It changes nothing, so any thread may."""
        sources = self._find_sources(state)
        return {
            index: tracker.derive_facts(read_events())
            for index, tracker in enumerate(self.instances)
            if any(tracker.has_new_fluents(state.trackers[source]) for source in sources[index])
        }

    def convert_streams(self, state: TrackerRouterState, derived_facts: DerivedFacts) -> ConvertedStreams:
        """Prepare `import_state`. It changes nothing, so any thread may."""
        return {
            (index, source): self.instances[index].convert_streams(
                state.trackers[source], derived_facts.get(index, {})
            )
            for index, sources in enumerate(self._find_sources(state))
            for source in sources
        }

    def import_state(
        self,
        state: TrackerRouterState,
        reason: str,
        derived_facts: DerivedFacts,
        converted: ConvertedStreams = frozendict(),
    ) -> None:
        """Load `state` into these new trackers. A stream whose topic has no model any more is dropped."""
        for stream, route in state.routes.items():
            if (index := self._find_index(route.topic)) is not None:
                self._add_route(stream, Route(index, route.topic))
        for index, sources in enumerate(self._find_sources(state)):
            for source in sources:

                def is_included(stream: str, index: int = index, source: int = source) -> bool:
                    old = state.routes.get(stream)
                    return old is None or (
                        old.tracker_index == source
                        and self._stream_trackers.get(stream) is self.instances[index]
                    )

                self.instances[index].import_state(
                    state.trackers[source],
                    reason=reason,
                    streams=is_included,
                    derived_facts=derived_facts.get(index),
                    converted_streams=converted.get((index, source)),
                )
        starts = state.open_triggers.get_starts()
        self.open_triggers = {key: start for key, start in starts.items() if start.stream in self._routes}

    def observe_event(
        self, event: Event | Scene, topic: str, has_timestamp: bool = True
    ) -> list[Message] | None:
        """Return None if the event is a duplicate."""
        known_tracker = self._stream_trackers.get(event.stream)
        if type(event) is Control:
            if event.intention is None:  # in every tracker, since a pause outlives the stream's route
                return self._track_triggers([x for tracker in self.instances for x in tracker.observe(event)])
            topic = self._find_assertion_topic(event.intention, topic)
        elif known_tracker is None and type(event) is Feedback:
            return self._handle_unrouted_feedback(event)
        tracker = known_tracker or self._get_topic_tracker(topic)
        duplicate_count = tracker.duplicate_count
        messages = tracker.observe(event, has_timestamp=has_timestamp)
        if not messages and tracker.duplicate_count > duplicate_count:
            return None
        if type(event) is Scene:
            for message in messages:
                if self._stream_trackers.get(message.stream) is not tracker:
                    self._add_route(message.stream, Route(self.instances.index(tracker), topic))
        elif known_tracker is None and (event.stream in tracker.streams or type(event) is End):
            self._add_route(event.stream, Route(self.instances.index(tracker), topic))
        return self._track_triggers(messages)

    def get_tracker(self, stream: str) -> Tracker | None:
        return self._stream_trackers.get(stream)

    def get_venue(self, topic: str) -> Venue:
        return self._get_topic_tracker(topic).space.layout.venue

    def has_shared_scenes(self, topic: str) -> bool:
        """Whether the topic's model lets the streams of a scene affect each other."""
        if (index := self._find_index(topic)) is None:
            return False
        tracker = self.instances[index]
        return bool(tracker.engine.axioms.shared or tracker.model.resources)

    def get_deadline(self, stream: str) -> float | None:
        tracker = self._stream_trackers.get(stream)
        return tracker.deadline(stream) if tracker else None

    def get_latest_time(self, stream: str) -> float | None:
        """Return None unless the stream is live."""
        tracker = self._stream_trackers.get(stream)
        return tracker.get_latest_time(stream) if tracker else None

    def has_pending_timer(self, stream: str) -> bool:
        tracker = self._stream_trackers.get(stream)
        return tracker is not None and tracker.has_pending_timer(stream)

    def advance_time(self, stream: str, t: float) -> list[Message]:
        tracker = self._stream_trackers.get(stream)
        return self._track_triggers(tracker.advance(t, stream)) if tracker else []

    def shift_clock(self, stream: str, offset: float) -> None:
        if tracker := self._stream_trackers.get(stream):
            tracker.shift_clock(stream, offset)

    def expire_stream(self, stream: str, erase: bool) -> list[Message]:
        tracker = self._remove_route(stream) if erase else self._stream_trackers.get(stream)
        return self._track_triggers(tracker.expire(stream, erase=erase)) if tracker else []

    def forget_stream(self, stream: str) -> list[Message]:
        """In every tracker, since one may have unknown guards for a stream that is no longer routed."""
        self._remove_route(stream)
        return self._track_triggers(
            [message for tracker in self.instances for message in tracker.forget(stream)]
        )

    def end_triggers(self) -> list[Message]:
        return self._track_triggers(
            [message for tracker in self.instances for message in tracker.interrupt(SHUTDOWN)]
        )

    def _handle_unrouted_feedback(self, feedback: Feedback) -> list[Message]:
        """An assist of an erased stream may still hold a resource, in any tracker."""
        for tracker in self.instances:
            with suppress(UnknownAssistError):
                return self._track_triggers(tracker.observe(feedback))
        raise UnknownAssistError(f"stream {feedback.stream} has no assists")

    def _find_assertion_topic(self, intention: str, control_topic: str) -> str:
        """Return the first of the stream's input topics whose model has `intention`, or else `control_topic`."""
        prefix, control_kind, stream = control_topic.rsplit("/", 2)
        for kind in EVENTS, HANDMETHAT, TELEMETRY, TRACKS, control_kind:
            topic = f"{prefix}/{kind}/{stream.partition(':')[0] if kind == TRACKS else stream}"
            index = self._find_index(topic)
            if index is not None and intention in self.instances[index].model.get_names("intention"):
                return topic
        return control_topic

    def _add_route(self, stream: str, route: Route) -> None:
        self._routes[stream] = route
        self._stream_trackers[stream] = self.instances[route.tracker_index]

    def _remove_route(self, stream: str) -> Tracker | None:
        self._routes.pop(stream, None)
        return self._stream_trackers.pop(stream, None)

    def _find_index(self, topic: str) -> int | None:
        return next(
            (index for pattern, index in self._patterns if pattern == "*" or fnmatchcase(topic, pattern)),
            None,
        )

    def _get_topic_tracker(self, topic: str) -> Tracker:
        if (index := self._find_index(topic)) is None:
            raise InputError(
                "no model is set for this topic: add it to `models`, or set `model` for all others"
            )
        return self.instances[index]

    def _find_sources(self, state: TrackerRouterState) -> list[list[int]]:
        """For each tracker, return the indices in `state.trackers` that it imports."""
        sources = [{min(index, len(state.trackers) - 1)} for index in range(len(self.instances))]
        for route in set(state.routes.values()) if len(state.trackers) > 1 else ():
            if (index := self._find_index(route.topic)) is not None:
                sources[index].add(route.tracker_index)
        return [sorted(indices) for indices in sources]

    def _track_triggers(self, messages: list[Message]) -> list[Message]:
        for message in messages:
            if not isinstance(message, Belief):
                if is_start(message):
                    self.open_triggers[message.id] = message
                else:
                    self.open_triggers.pop(message.id, None)
        return messages


def load_trackers(
    settings: Settings,
    create_tracker: Callable[[Model, bool], Tracker],
    load: Callable[[str], Model] = load_model,
) -> TrackerRouter:
    """Raise UserError for a model that is missing or invalid."""
    names = settings.models | ({EVERY_TOPIC: settings.model} if settings.model else {})
    if not names:
        raise UserError("no model: give --model M, or set `model` in the file given to --config")
    trackers = {name: create_tracker(load(name), settings.detail) for name in dict.fromkeys(names.values())}
    key_parts: list[object] = [settings.detail, settings.paths]
    for topic, name in names.items():
        key_parts += topic, [token for token in _TOKENS.findall(trackers[name].model.source.text) if token]
    for name, tracker in trackers.items() if settings.paths else ():
        forecaster = forecaster_for(name)
        tracker.space.forecast_paths(forecaster, settings.paths)
        key_parts.append(forecaster.shape)
    key = sha256(repr(key_parts).encode()).hexdigest()
    return TrackerRouter({topic: trackers[name] for topic, name in names.items()}, key)
