"""The daemon without I/O: a journal entry goes in, and publications come out."""

from collections import deque
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import Protocol

import structlog
from msgspec import Struct
from msgspec.structs import replace

from adapters.codec import encode_lines
from agent.daemon.core.clocks import Instant
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.outbox import TriggerRecords
from agent.daemon.core.outputs import OutputEncoder
from agent.daemon.core.registry import find_idle_stream
from agent.daemon.core.rejections import RejectionReporter
from agent.daemon.core.router import InputRouter, InputRouterState
from agent.daemon.core.trackers import EVERY_TOPIC, DerivedFacts, TrackerRouter, TrackerRouterState
from agent.daemon.settings import Settings
from agent.mind.messages import Belief, Message
from agent.protocol.topics import COMMAND_KINDS, Publication
from rules.errors import InputError, UnknownAssistError
from rules.events import Control, End, Event, Feedback, Label, get_effective_time
from rules.scenes import Scene
lazy from agent.mind.tracker import Tracker

MAX_EXPIRED_STREAMS = 20_000  # or `max_streams`, if that is higher
LOG_LOSS_WINDOW = 1000  # actions

log = structlog.get_logger()

type Batches = Iterator[list[Publication]]


class Observer(Protocol):
    """Receives what the trackers take and return. It must not raise."""

    def observe_event(self, event: Event | Scene) -> None: ...

    def observe_messages(self, messages: list[Message]) -> None: ...

    def forget_stream(self, stream: str) -> None: ...


class ProcessorState(Struct):
    trackers: TrackerRouterState
    router: InputRouterState
    published: TriggerRecords
    state_lost_at: float | None = None


class Processor:
    def __init__(self, trackers: TrackerRouter | Tracker, settings: Settings) -> None:
        self.trackers = (
            trackers if isinstance(trackers, TrackerRouter) else TrackerRouter({EVERY_TOPIC: trackers})
        )
        self.router = InputRouter(settings)
        self.outputs = OutputEncoder(settings)
        self.rejections = RejectionReporter(settings.publish_prefix, settings.encoding)
        self.observer: Observer | None = None
        self.event_count = 0
        self.duplicate_count = 0
        self.surprises: deque[float] = deque(
            maxlen=LOG_LOSS_WINDOW
        )  # of the latest actions, under these models
        self.state_lost_at: float | None = None  # monotonic
        self._is_shadow = settings.output_prefix is not None
        self._timed_streams: set[str] = set()  # past `idle_expiry`, and kept for a pending timer
        self._max_streams = settings.max_streams
        self._idle_expiry = min(settings.idle_expiry, settings.retention)
        self._retention = settings.retention
        self._logged_counts: dict[Tracker, tuple[int, int]] = {}  # of unknown actions and unknown guards

    def export_state(self) -> ProcessorState:
        """The result shares data with this object, so encode it before the next entry."""
        return ProcessorState(
            self.trackers.export_state(),
            self.router.export_state(),
            self.outputs.export_state(),
            self.state_lost_at,
        )

    def import_state(self, state: ProcessorState, reason: str, derived_facts: DerivedFacts) -> None:
        self.trackers.import_state(state.trackers, reason, derived_facts)
        self.router.import_state(state.router)
        self.outputs.import_state(state.published)
        self.state_lost_at = state.state_lost_at
        self.replace_trackers(self.trackers)

    def replace_trackers(self, trackers: TrackerRouter) -> None:
        """Continue with `trackers`, which have imported the state, and set their deadlines."""
        self.trackers = trackers
        self._logged_counts.clear()
        self.surprises.clear()
        for stream, monotonic in list(self.router.registry.live.items()):
            self._update_deadline(stream)
            if trackers.get_latest_time(stream) is None:
                self.router.registry.record_input(stream, monotonic, is_live=False)

    def apply_entry(self, entry: JournalEntry, is_replay: bool = False) -> Batches:
        """Yield each event's publications as soon as they exist, and set `entry.events`. Exhaust the iterator.

        With `is_replay`, the trackers receive the stored `entry.events`, whatever the settings are now.
        An internal error is reported as a rejection: if it stopped the daemon, so would the replay.
        """
        now = Instant(entry.wall, entry.monotonic)
        try:
            match entry.kind:
                case EntryKind.MESSAGE:
                    yield from self._handle_message(entry, now, is_replay)
                case EntryKind.FEED_DEADLINE:
                    events = self.router.advance_feed(entry.stream, entry.t)
                    yield from self._observe_events(
                        entry, self._select_stored_events(entry, events) if is_replay else events, now
                    )
                case EntryKind.DEADLINE:
                    yield self._handle_deadline(entry.stream, entry.t, now)
                case EntryKind.IDLE_EXPIRY | EntryKind.RETENTION_EXPIRY | EntryKind.FORGET:
                    yield from self._remove_stream(entry, now)
                case EntryKind.BASELINE:
                    self.router.set_baseline(entry.topic, entry.payload, now)
                case EntryKind.STOP:
                    yield self.outputs.encode_messages(self.trackers.end_triggers(), now)
                case EntryKind.STATE_LOSS_EXPIRY:
                    self.trackers.mark_state_lost(False)
                    self.state_lost_at = None
        except Exception as error:
            yield self.rejections.report_error(entry.topic, error, now)

    def iter_capacity_expiries(self, stream: str, now: Instant) -> Iterator[JournalEntry]:
        """Yield the entries to apply before a message of `stream`: at `max_streams`, ended streams expire early."""
        registry = self.router.registry
        while len(registry) - (stream in registry) >= self._max_streams and registry.ended:
            yield self._build_expiry(next(iter(registry.ended)), now)

    def get_next_alarm(self) -> float:
        """Return the monotonic time of the next deadline, or infinity. Expiry sets no alarm."""
        return min(self.router.clocks.get_next_alarm(), self.router.feed_clocks.get_next_alarm())

    def pop_due_timers(
        self, now: Instant, busy: Container[str] = (), unread: float = 0.0
    ) -> Iterator[JournalEntry]:
        """Yield the deadlines and expiries that are due. Apply each before taking the next.

        `busy` streams have queued input, and the inputs of the last `unread` seconds have not been read.
        """
        router, registry = self.router, self.router.registry
        for kind, clocks in (
            (EntryKind.FEED_DEADLINE, router.feed_clocks),
            (EntryKind.DEADLINE, router.clocks),
        ):
            for stream, deadline in clocks.pop_due_timers(Instant(now.wall, now.monotonic - unread)):
                if stream not in busy:
                    yield JournalEntry(kind, stream, *now, t=deadline)
        idle_since, retained_since = now.monotonic - self._idle_expiry, now.monotonic - self._retention
        for streams in registry.ended, registry.live:
            while (idle := find_idle_stream(streams, idle_since, busy, self._timed_streams)) is not None:
                if self.trackers.has_pending_timer(idle):
                    self._timed_streams.add(idle)
                else:
                    yield self._build_expiry(idle, now)
        while (idle := find_idle_stream(registry.live, retained_since, busy)) is not None:
            yield self._build_expiry(idle, now)
        if self.state_lost_at is not None and self.state_lost_at <= retained_since:
            yield JournalEntry(EntryKind.STATE_LOSS_EXPIRY, "", *now)
        while (idle := find_idle_stream(registry.expired, retained_since, busy)) is not None:
            yield JournalEntry(EntryKind.RETENTION_EXPIRY, idle, *now)
        while len(registry.expired) > max(MAX_EXPIRED_STREAMS, self._max_streams):
            yield JournalEntry(EntryKind.RETENTION_EXPIRY, next(iter(registry.expired)), *now)

    def handle_retained_message(self, topic: str, payload: bytes, now: Instant) -> list[Publication]:
        """A retained input is ignored. A retained output is from an earlier run, and may show orphaned triggers."""
        root, _, stream = topic.rpartition("/")
        registry = self.router.registry
        if (
            f"{root}/+" in self.outputs.retained_filters
            and stream not in registry
            and stream not in registry.expired
        ):
            registry.record_input(stream, now.monotonic, is_live=False)  # so that its topics expire
        return self.outputs.end_orphans(topic, payload, now)

    def get_retained_state(self) -> list[Publication]:
        """Return the retained messages to publish again after connecting."""
        configs = [
            config for stream in self.router.registry.live for config in self.outputs.build_discovery(stream)
        ]
        return configs + self.outputs.get_retained_state()

    def _handle_message(self, entry: JournalEntry, now: Instant, is_replay: bool) -> Batches:
        stream, registry = entry.stream, self.router.registry
        is_new = stream not in registry
        assigned_time = self.router.clocks.get_timestamp(stream, now)
        is_command = is_new and self.router.get_kind(entry.topic) in COMMAND_KINDS.values()
        try:
            if is_new and not is_command:
                self._check_capacity()
            events = self.router.decode_payload(entry.topic, entry.payload, now, self.trackers.get_venue)
            if is_command and type(command := events[0]) is Control and command.intention:
                self._check_capacity()  # of the commands, only an assertion opens a stream
        except Exception:
            if not (is_replay and entry.events):
                self._update_deadline(stream)  # `pop_due_timers` skips the deadline of a busy stream
                raise
            events = []
        if is_new and not is_command:
            yield self.outputs.build_discovery(stream)
        yield from self._observe_events(
            entry, self._select_stored_events(entry, events) if is_replay else events, now, assigned_time
        )
        if is_command:
            if self.trackers.get_latest_time(stream) is None:
                return  # it has not opened the stream, which therefore has no retained topics
            yield self.outputs.build_discovery(stream)
        self._record_input(stream, now)

    def _check_capacity(self) -> None:
        if (count := len(self.router.registry)) >= self._max_streams:
            raise InputError(f"{count:,} streams are live, which is the limit; raise `max_streams`")

    def _observe_events(
        self,
        entry: JournalEntry,
        events: Sequence[Event | Scene],
        now: Instant,
        assigned_time: float | None = None,
    ) -> Batches:
        """`assigned_time` is what the router gave to events without a timestamp."""
        observed = []
        publications: list[Publication] | None
        for event in events:
            if type(event) is Label:
                continue
            if type(event) is Feedback:
                event = replace(event, id=self.outputs.get_tracker_id(event.stream, event.id))
            try:
                if isinstance(event, Scene):
                    publications = self._observe_scene(event, entry, now)
                else:
                    publications = self._observe_event(event, entry, now, event.t != assigned_time)
            except Exception as error:
                if self._is_shadow and isinstance(error, UnknownAssistError):
                    continue  # the robot reports on the live daemon's assists
                publications = self.rejections.report_error(entry.topic, error, now)
            if publications is not None:
                observed.append(event)
                yield publications
        self._update_deadline(entry.stream)
        entry.events = encode_lines(observed)
        self.event_count += len(observed)
        self._log_unknown_names()

    def _log_unknown_names(self) -> None:
        """Log each new action that a model does not declare, and each stream whose guards have become unknown."""
        for tracker in self.trackers.instances:
            counts = len(tracker.unknown), len(tracker.unknown_guards)
            if counts != (logged_counts := self._logged_counts.get(tracker, (0, 0))):
                self._logged_counts[tracker] = counts
                for action in islice(tracker.unknown, logged_counts[0], None):
                    log.warning("the model does not know this action", action=action)
                for stream, fluents in islice(tracker.unknown_guards.items(), logged_counts[1], None):
                    log.warning(
                        "guards are unknown, and block assists until observed", stream=stream, fluents=fluents
                    )

    def _observe_event(
        self, event: Event, entry: JournalEntry, now: Instant, has_timestamp: bool
    ) -> list[Publication] | None:
        """Return None for a duplicate."""
        stream, clocks = event.stream, self.router.clocks
        if type(event) is End and stream != entry.stream and not self.trackers.get_tracker(stream):
            return []  # a person who crossed a scene without an event
        t = get_effective_time(event) if has_timestamp and type(event) not in COMMAND_KINDS else None
        self._follow_wall_step(stream, t, entry, now)
        age = clocks.get_age(stream, t, now, entry.queue_delay) if entry.queue_delay else 0.0
        messages = self.trackers.observe_event(event, entry.topic, has_timestamp)
        if messages is None:
            self.duplicate_count += 1
            if self.duplicate_count.bit_count() == 1:  # at each power of two
                log.info("dropped a duplicate event", stream=stream, total=self.duplicate_count)
            return None
        if self.observer:
            self.observer.observe_event(event)
        self.router.update_clock(event, self.trackers.get_latest_time(stream), now, age, has_timestamp)
        if stream != entry.stream:
            self._update_deadline(stream)
            self._record_input(stream, now)
        return self._encode_messages(stream, messages, now, age)

    def _observe_scene(self, scene: Scene, entry: JournalEntry, now: Instant) -> list[Publication]:
        messages = self.trackers.observe_event(scene, entry.topic) or []
        for stream in dict.fromkeys(message.stream for message in messages):
            if (latest := self.trackers.get_latest_time(stream)) is None:
                self.router.clocks.remove_stream(stream)
            else:
                self.router.clocks.update_time(stream, latest, now, entry.queue_delay)
            self.router.registry.record_input(stream, now.monotonic, is_live=latest is not None)
        if self.observer:
            self.observer.observe_event(scene)
        return self._encode_messages(scene.stream, messages, now, entry.queue_delay)

    def _follow_wall_step(self, stream: str, t: float | None, entry: JournalEntry, now: Instant) -> None:
        if step := self.router.clocks.apply_wall_step(stream, t, now, entry.queue_delay):
            log.info("the wall clock has stepped; shifting the stream", stream=stream, seconds=round(step, 3))
            self.trackers.shift_clock(stream, step)

    def _handle_deadline(self, stream: str, deadline: float, now: Instant) -> list[Publication]:
        self.router.skip_to(stream, deadline)
        messages = self.trackers.advance_time(stream, deadline)
        self._update_deadline(stream)
        return self._encode_messages(stream, messages, now, self.router.clocks.get_lag(stream))

    def _build_expiry(self, stream: str, now: Instant) -> JournalEntry:
        """An ended stream has no facts. Keeping each passer-by of a scene would displace streams that have."""
        has_state = stream in self.router.registry.live or self.router.has_device_values(stream)
        return JournalEntry(EntryKind.IDLE_EXPIRY if has_state else EntryKind.RETENTION_EXPIRY, stream, *now)

    def _remove_stream(self, entry: JournalEntry, now: Instant) -> Batches:
        stream, router = entry.stream, self.router
        is_idle_expiry = entry.kind == EntryKind.IDLE_EXPIRY
        was_expired = stream in router.registry.expired
        latest = self.trackers.get_latest_time(stream)
        if latest is None and was_expired:
            latest = router.clocks.get_timestamp(stream, now)
        yield from self._observe_events(entry, router.end_scene(stream), now)
        if is_idle_expiry:
            router.expire_stream(stream)
        else:
            router.forget_stream(stream)
            if latest is not None:  # so that the journal, read as a recording, loses the facts too
                entry.events += encode_lines([End(stream, latest, True)])
        if self.observer:
            self.observer.forget_stream(stream)
        if entry.kind == EntryKind.FORGET:
            messages = self.trackers.forget_stream(stream)
        else:
            messages = self.trackers.expire_stream(stream, erase=not is_idle_expiry)
        self._log_unknown_names()
        yield self._encode_messages(stream, messages, now)
        if not was_expired:
            yield self.outputs.clear_retained_outputs(stream)

    def _encode_messages(
        self, stream: str, messages: list[Message], now: Instant, age: float = 0.0
    ) -> list[Publication]:
        for message in messages:
            if message.stream != stream:  # another stream of its scene
                self._update_deadline(message.stream)
            if type(message) is Belief and message.surprise is not None:
                self.surprises.append(message.surprise)
        if self.observer:
            self.observer.observe_messages(messages)
        return self.outputs.encode_messages(messages, now, age)

    def _update_deadline(self, stream: str) -> None:
        self._timed_streams.discard(stream)
        self.router.clocks.set_deadline(stream, self.trackers.get_deadline(stream))

    def _record_input(self, stream: str, now: Instant) -> None:
        is_live = self.trackers.get_latest_time(stream) is not None
        registry = self.router.registry
        # An input without effect, such as a duplicate, must not turn durable state into an ended stream.
        if is_live or stream not in registry.expired:
            registry.record_input(stream, now.monotonic, is_live)
        else:
            registry.expired[stream] = now.monotonic
            registry.expired.move_to_end(stream)

    def _select_stored_events(
        self, entry: JournalEntry, decoded: Sequence[Event | Scene]
    ) -> Sequence[Event | Scene]:
        """Return the entry's stored events. If they equal `decoded`, those are exact and need no parsing."""
        if encode_lines(list(decoded)) == entry.events:
            return decoded
        if events := entry.decode_events():
            self.router.skip_to(entry.stream, events[-1].t)  # its feed may have missed the episode's start
        return events
