"""The tracker: an event or a time goes in, and messages come out. It has no socket, clock or file."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, KeysView, Mapping, Set

from msgspec import Raw
from msgspec.structs import replace

from agent.mind.environment import StreamEnvironment
from agent.mind.filter.engine import Engine
from agent.mind.messages import Assist, Message
from agent.mind.space import Space
from agent.mind.state import carryover
from agent.mind.state.clock import check_timestamp
from agent.mind.state.deduplication import build_id_entry, is_duplicate, record_end, record_id
from agent.mind.state.event_log import TimedEvent
from agent.mind.state.packing import encode
from agent.mind.state.records import IdHistory
from agent.mind.state.serialization import (
    compute_model_key,
    decode_space_state,
    decode_tracker_state,
    get_source_digest,
)
from agent.mind.stream import Stream
from agent.mind.streams import ConvertedStream, StreamTable
from rules.aliases import NameAliases
from rules.clock import MAX_FORWARD_JUMP, MAX_LATENESS
from rules.errors import InputError
from rules.events import (
    MAX_ALTERNATIVES,
    Action,
    Control,
    End,
    Event,
    Fact,
    Feedback,
    Heartbeat,
    Label,
    Signals,
    get_effective_time,
    get_object_kind,
)
from rules.model import Model
from rules.scenes import Scene, get_person_stream
from rules.syntax.source import suggest_name
from rules.unify import UNKNOWN
from rules.world.state import Assignment, World
from rules.world.store import Changes

MAX_TIME = 1e12  # seconds either side of 0; beyond it a float cannot resolve a millisecond
_MAX_UNKNOWN_NAMES = 1000


class Tracker:
    """Follows any number of streams with one model.

    >>> from rules.load import parse_model
    >>> tracker = Tracker(parse_model('''
    ...     action pick_up(thing), move_to(place), soak(thing).
    ...     intention want_to_soak(thing) lasts 1min.
    ...     plan want_to_soak(X): pick_up(X), move_to(sink), soak(X).
    ...     assist turn_on(sink) when want_to_soak(X).'''))
    >>> steps = [("pick_up", ("rag#1",)), ("move_to", ("sink",))]
    >>> for t, (action, args) in enumerate(steps):
    ...     for message in tracker.observe(Action("kitchen", float(t), action, args)):
    ...         if message.kind == "assist":
    ...             print(message.state, message.assist, "for", message.intention)
    start turn_on(sink) for want_to_soak(rag#1)
    """

    def __init__(self, model: Model, detail: bool = False) -> None:
        self.model = model
        self.engine = Engine(model)
        self.engine.warm_up()
        self.space = Space(model)
        self.unknown: Counter[str] = Counter()
        self.unknown_objects: Counter[str] = Counter()  # by kind; see `Model.known_objects`
        self.duplicate_count = 0
        self._actions = frozenset(model.get_names("action"))
        self._aliases = NameAliases(model) or None
        self._environment = StreamEnvironment(self.engine, detail)
        self._table = StreamTable(self._environment)
        get_source_digest()  # now, since an upgrade may replace the files of a running process

    @property
    def streams(self) -> KeysView[str]:
        return self._table.live.keys()

    @property
    def expired_streams(self) -> KeysView[str]:
        return self._table.expired.keys()

    @property
    def unknown_guards(self) -> Mapping[str, list[str]]:
        """By stream, the guard fluents whose value was lost and has not been observed since."""
        return self._environment.unknown_guards

    @property
    def paused_streams(self) -> Set[str]:
        return self._environment.paused_streams

    @property
    def is_state_lost(self) -> bool:
        return self._table.is_state_lost

    def get_stream(self, name: str) -> Stream | None:
        """Return a live stream. Read it before any other stream is used, which may evict it."""
        if stream := self._table.live.get(name):
            stream.load()
            stream.apply_shared_changes()
        return stream

    def get_latest_time(self, stream: str) -> float | None:
        """Return the latest time of a live stream's events."""
        return found.latest if (found := self._table.live.get(stream)) else None

    def world(self, stream: str) -> World | None:
        """Return the fluents of a live or expired stream, read-only."""
        return (
            found.history.world
            if (found := self.get_stream(stream))
            else self._table.get_expired_world(stream)
        )

    def observe(self, event: Event | Scene | Assignment, has_timestamp: bool = True) -> list[Message]:
        """Process the stream's deadlines up to the event, then the event. InputError leaves beliefs unchanged.

        `has_timestamp` is False if the caller, and not the producer, supplied the event's time.
        """
        if self._aliases is not None:
            event = self._aliases.translate_event(event)
        if isinstance(event, (Action, Fact)):
            return self._handle_event(event, has_timestamp)
        if isinstance(event, Label):
            return []
        t = float(event.t)
        _check_time(t)
        if isinstance(event, Scene):
            return self.space.observe_scene(event, self.observe)
        if isinstance(event, End):
            return self._handle_end(event, has_timestamp)
        stream = self._table.live.get(event.stream)
        if isinstance(event, Feedback):
            if stream is None:
                return self._table.handle_late_feedback(event)
            stream.load()
            t = stream.triggers.assists.get_feedback_time(event)
            return stream.process_deadlines(t) + stream.handle_feedback(event, t)
        if isinstance(event, Control):
            return self._handle_control(event, t, has_timestamp)
        stream = stream or self._table.open_stream(event.stream, t)
        if (messages := self._check_clock(stream, event, t)) is not None:
            return messages
        messages = stream.process_deadlines(t)
        if isinstance(event, Heartbeat):
            return messages + stream.handle_heartbeat(t)
        return messages + (
            stream.handle_signals(event) if isinstance(event, Signals) else stream.handle_event(t, event)
        )

    def advance(self, t: float, stream: str | None = None) -> list[Message]:
        """Process the deadlines up to `t`, of one stream or of all."""
        live = self._table.live
        names = live if stream is None else live.keys() & {stream}
        self._environment.is_finishing = t == math.inf
        try:
            messages: list[Message] = []
            for name in names if self._environment.is_finishing else ():
                messages += live[name].drop_daily_timers()
            return messages + [message for name in names for message in live[name].process_deadlines(t)]
        finally:
            self._environment.is_finishing = False

    def deadline(self, stream: str) -> float | None:
        """Return when, on its own clock, the stream next needs `advance`; None while it is idle."""
        found = self._table.live.get(stream)
        return found.deadline if found and found.deadline < math.inf else None

    def has_pending_timer(self, stream: str) -> bool:
        """Whether `expire` would lose an alert with a pending deadline, or an assist that the robot has accepted."""
        if self.deadline(stream) is None or (found := self.get_stream(stream)) is None:
            return False
        assists = found.state.assists.values()
        if any(assist.accepted_until is not None for assist in assists):
            return True
        has_alerts = any(
            rule.timed_terms for rule in self._environment.policy.rules_by_intention.get(None, ())
        )
        return has_alerts and bool(found.rebuild_reason or assists or found.state.assist_deadline < math.inf)

    def finish(self) -> list[Message]:
        """Process every remaining deadline, so that all open triggers end."""
        return self.advance(math.inf)

    def interrupt(self, reason: str) -> list[Message]:
        """End all open triggers now."""
        return [
            message for stream in self._table.live.values() for message in stream.interrupt(-math.inf, reason)
        ]

    def expire(self, stream: str, erase: bool = False) -> list[Message]:
        """End a stream's triggers and drop its belief. Its facts, cooldowns, signal values and ids stay.

        With `erase` those go too, and a guard that had a value becomes unknown.
        """
        self.space.forget_stream(stream)
        return self._table.expire_stream(stream, "forgotten", erase)

    def forget(self, stream: str) -> list[Message]:
        """End a stream's triggers, and erase everything but its count of episodes."""
        self.space.forget_stream(stream)
        return self._table.close_stream(stream, -math.inf, "forgotten", erase=True)

    def shift_clock(self, stream: str, offset: float) -> None:
        """Add `offset` seconds to all of a stream's times, because its clock was set."""
        self._table.shift_clock(stream, offset)

    def mark_state_lost(self, is_lost: bool = True) -> None:
        """Make the guards unknown in every live stream, and in each other stream when it next begins an episode."""
        self._table.mark_state_lost(is_lost)

    def open_assists(self, stream: str) -> list[Assist]:
        found = self.get_stream(stream)
        return [replace(assist.message) for assist in found.state.assists.values()] if found else []

    def export_state(self) -> bytes:
        """Return the state of all streams, in the snapshot's format."""
        state = self._table.export_state(compute_model_key(self.model))
        state.unknown_actions = self.unknown
        state.space = Raw(encode(self.space.export_state()))
        return encode(state)

    def import_state(
        self,
        data: bytes,
        *,
        reason: str = "reload",
        streams: Callable[[str], bool] | None = None,
        derived_facts: Mapping[str, Changes] | None = None,
        converted_streams: Mapping[str, ConvertedStream] | None = None,
    ) -> None:
        """Continue, in a new tracker, from `export_state` of one with the same or an edited model.

        Under an edited model each stream gets an immediate deadline, at which it rebuilds its belief from its
        recent events. Triggers that no longer hold then end with `reason`. `streams` selects streams by name, so
        that several states can be merged. `derived_facts` and `converted_streams` are the results of
        `derive_facts` and `convert_streams`.
        """
        if streams is None and (self.streams or self.expired_streams):
            raise InputError("import_state needs a new tracker, but this one already has streams")
        state = decode_tracker_state(data)
        is_same_model = state.model_key == compute_model_key(self.model)
        self._table.import_state(
            state, None if is_same_model else reason, streams, derived_facts or {}, converted_streams or {}
        )
        self.unknown = Counter(
            {name: count for name, count in state.unknown_actions.items() if name not in self._actions}
        )
        space = self.space.export_state()
        for name, scene in decode_space_state(state).scenes.items():
            if streams is None or any(streams(get_person_stream(name, id)) for id in scene.relations.people):
                space.scenes[name] = scene
        self.space.import_state(space)

    def convert_streams(
        self, data: bytes, derived_facts: Mapping[str, Changes]
    ) -> dict[str, ConvertedStream]:
        """Do most of `import_state`'s work ahead, for the streams that do not change until then, in any thread."""
        return self._table.convert_streams(decode_tracker_state(data), derived_facts)

    def has_new_fluents(self, data: bytes) -> bool:
        """Whether this model declares a fluent for which the exported state `data` has no values."""
        return bool(carryover.FactMigration(decode_tracker_state(data), self.engine.axioms).new_fluents)

    def derive_facts(self, events: Iterable[Event]) -> dict[str, Changes]:
        """Return, by stream, the facts that `events` leave under this model. It changes no stream."""
        return carryover.derive_facts(self.engine.axioms, events)

    def _handle_event(self, event: Action | Fact, has_timestamp: bool) -> list[Message]:
        t = float(get_effective_time(event))
        _check_time(t)
        if event.id is not None and self._is_duplicate(
            event, id_entry := build_id_entry(event), has_timestamp
        ):
            return []
        if event.p != 1 or (isinstance(event, Action) and event.alternatives):
            _check_probabilities(event)
        stream = self._table.live.get(event.stream) or self._table.open_stream(event.stream, t)
        if (messages := self._check_clock(stream, event, t)) is not None:
            return messages
        if event.id is not None:
            record_id(self._get_id_history(event.stream), id_entry, has_timestamp)
        if isinstance(event, Action):
            if (known_objects := self.model.known_objects.get(event.action)) is None:
                _count_name(self.unknown, event.action)
            elif known_objects:
                for position, arg in enumerate(event.args):
                    kinds = known_objects.get(position)
                    if kinds and (kind := get_object_kind(arg)) not in kinds and kind != UNKNOWN:
                        _count_name(self.unknown_objects, kind)
        if stream.deadline <= t or stream.rebuild_reason:
            return stream.process_deadlines(t) + stream.handle_event(t, event)
        return stream.handle_event(t, event)

    def _handle_end(self, event: End, has_timestamp: bool) -> list[Message]:
        if event.id is not None:
            if self._is_duplicate(event, id_entry := build_id_entry(event), has_timestamp):
                return []
            record_id(self._get_id_history(event.stream), id_entry, has_timestamp)
        if id_history := self._table.ids.get(event.stream):
            record_end(id_history, event)
        t, messages = event.t, []
        if stream := self._table.live.get(event.stream):
            stream.load()
            if t - stream.state.now > MAX_FORWARD_JUMP:
                t = stream.state.now
            elif t - stream.state.now > MAX_LATENESS:
                stream.record_jump(t)
            messages = stream.process_deadlines(t)
        self.space.forget_stream(event.stream)
        return messages + self._table.close_stream(event.stream, t, "ended", erase=False)

    def _handle_control(self, control: Control, t: float, has_timestamp: bool) -> list[Message]:
        """A command is never late: it acts at the stream's present time if its own is out of range."""
        if (
            control.intention is not None
            and control.intention not in self._environment.policy.intention_indices
        ):
            hint = suggest_name(control.intention, self.model.get_names("intention"))
            raise InputError(f"the model has no intention {control.intention!r}{hint}")
        if control.intention is not None and len(control.args) > (
            arity := len(self.model.symbols[control.intention].types)
        ):
            raise InputError(f"args has {len(control.args)} objects, but {control.intention} takes {arity}")
        stream = self.get_stream(control.stream)
        if stream is None and control.paused is not None:
            self._environment.set_paused(control.stream, control.paused)
            return []
        stream = stream or self._table.open_provisionally(control.stream, t)
        if not 0 < t - stream.latest <= MAX_FORWARD_JUMP:
            t = stream.state.now
        elif has_timestamp and t - stream.state.now > MAX_LATENESS:
            stream.record_jump(t)
        return stream.process_deadlines(t) + stream.handle_control(control, t)

    def _get_id_history(self, stream: str) -> IdHistory:
        return self._table.ids.get(stream) or self._table.ids.setdefault(stream, IdHistory())

    def _is_duplicate(self, event: Action | Fact | End, id_entry: bytes, has_timestamp: bool) -> bool:
        id_history = self._table.ids.get(event.stream)
        is_repeat = id_history is not None and is_duplicate(
            id_history, id_entry, str(event.id), has_timestamp
        )
        self.duplicate_count += is_repeat
        return is_repeat

    def _check_clock(self, stream: Stream, event: TimedEvent, t: float) -> list[Message] | None:
        """Return None if the event is to be processed as usual, or else the messages of a clock correction."""
        if stream.record:
            stream.load()
        if stream.state.is_clock_provisional:
            self._table.adopt_clock(stream, t)
        if self._table.has_scenes:
            stream.align_clock(t)
        before_jump = stream.state.clock.before_jump
        correction = check_timestamp(stream.state, stream.history, event, t)
        if correction is None:
            return None
        messages: list[Message] = []
        if correction.is_revert:
            stream.revert_clock(correction.t)
        else:
            self.space.forget_stream(stream.name)
            messages = self._table.reset_clock(stream, correction.t, before_jump)
        return messages + [message for buffered in correction.events for message in self.observe(buffered)]


def _count_name(counts: Counter[str], name: str) -> None:
    is_full = len(counts) >= _MAX_UNKNOWN_NAMES and name not in counts
    counts["(others)" if is_full else name] += 1


def _check_time(t: float) -> None:
    if not -MAX_TIME < t < MAX_TIME:
        raise InputError(f"t must be in seconds, within {MAX_TIME:g} of 0, not {t}")


def _check_probabilities(event: Action | Fact) -> None:
    alternatives = event.alternatives if isinstance(event, Action) else ()
    if len(alternatives) > MAX_ALTERNATIVES:
        raise InputError(f"{len(alternatives)} alternatives are too many; the limit is {MAX_ALTERNATIVES}")
    for p in (event.p, *(alternative.p for alternative in alternatives)):
        if not 0 <= p <= 1:
            raise InputError(f"p must be between 0 and 1, not {p}")
