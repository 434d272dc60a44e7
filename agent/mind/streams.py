"""A tracker's streams by name, from their first event through expiry to erasure."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from agent.mind.decide.assists import get_robot_timeout
from agent.mind.decide.needs import StreamNeeds
from agent.mind.environment import StreamEnvironment
from agent.mind.messages import Message
from agent.mind.scene import SceneGroup, SceneStream
from agent.mind.state import carryover
from agent.mind.state.history import diff_facts
from agent.mind.state.packing import pack_value, unpack_value
from agent.mind.state.records import (
    STATE_VERSION,
    IdHistory,
    SceneGroupState,
    StreamRecord,
    StreamState,
    TrackerState,
)
from agent.mind.stream import Stream
from rules.clock import MAX_FORWARD_JUMP, MAX_LATENESS, ClockResetDetector
from rules.errors import UnknownAssistError
from rules.events import Feedback
from rules.world.scenes import get_scene_name, update_scene_facts
from rules.world.state import World
from rules.world.store import Changes

_MAX_ENDED_STREAMS = 4096  # whose ids and episode counts are kept


class ConvertedStream(NamedTuple):
    """A stream's packed state before and after its conversion to an edited model."""

    source: bytes
    state: bytes
    now: float
    new_shared_facts: Changes  # its values of the fluents that the old model did not share


class StreamTable:
    def __init__(self, environment: StreamEnvironment) -> None:
        self._environment = environment
        self._axioms = environment.engine.axioms
        self.has_scenes = bool(self._axioms.shared or environment.engine.model.resources)
        self.live: dict[str, Stream] = {}
        self.expired: dict[str, StreamRecord] = {}
        # Kept past the end of an episode, since a duplicate can arrive after it.
        self.ids: dict[str, IdHistory] = {}
        self.is_state_lost = False
        self._ended_since_loss: set[str] = set()
        self._learned_needs: dict[str, dict[str, tuple[bytes, float]]] = {}  # likewise
        self._scenes: dict[str, SceneGroup] = {}
        self._expired_counts: Counter[str] = Counter()  # by scene, whose facts they keep alive
        # Ended episodes, so that the same events in the next one give new trigger ids.
        self._episodes: dict[str, int] = {}

    def open_stream(self, name: str, t: float) -> Stream:
        """Begin an episode at `t`, from the stream's durable state if it has expired."""
        state = self._pop_expired_stream(name)
        if state is None:
            state = StreamState(t, t, learned_needs=self._learned_needs.pop(name, {}))
        elif t < state.now - MAX_LATENESS:  # its clock was set back meanwhile
            carryover.move_clock(state, t, self._environment.timer_limits)
        if self.is_state_lost and name not in self._ended_since_loss:
            state.unknown_facts |= self._environment.policy.guards.patterns
            state.observed_facts = set()
        state.clock = ClockResetDetector()
        state.now = state.last_action_at = t
        if not -math.inf < state.started_at <= t:
            state.started_at = t
        state.episode = state.trigger_seed = self._episodes.get(name, 0)
        stream = self._add_stream(name, None)
        stream.open(state)
        return stream

    def mark_state_lost(self, is_lost: bool) -> None:
        self.is_state_lost = is_lost
        self._ended_since_loss.clear()
        if not is_lost:
            return
        for scene in self._scenes.values():
            scene.state.observed_facts.clear()
        for stream in self.live.values():
            stream.mark_lost(self._environment.policy.guards.patterns)
            stream.state.observed_facts.clear()

    def open_provisionally(self, name: str, t: float) -> Stream:
        """Begin an episode at an operator's time `t`, or at the scene's time if `t` is on another clock."""
        scene_time = self._get_scene_time(name)
        if scene_time is not None and not _is_same_clock(t, scene_time):
            t = scene_time
        stream = self.open_stream(name, t)
        stream.state.clock.latest = t
        stream.state.is_clock_provisional = True
        return stream

    def adopt_clock(self, stream: Stream, t: float) -> None:
        """Move a provisional clock to `t`, the producer's first timestamp, if that is on another clock."""
        stream.state.is_clock_provisional = False
        if _is_same_clock(t, stream.latest):
            return
        if self._get_scene_time(stream.name) is None:
            stream.shift_clock(t - stream.state.now)
        else:
            Stream.shift_clock(stream, t - stream.state.now)  # the scene keeps its own time

    def close_stream(self, name: str, t: float, reason: str, erase: bool) -> list[Message]:
        """End the episode, and drop its facts and cooldowns. `erase` also drops the ids and learned counts."""
        stream, state = self.live.get(name), self._pop_expired_stream(name)
        self._environment.unknown_guards.pop(name, None)
        messages = self._end_episode(name, t, reason)
        if self.is_state_lost:
            self._ended_since_loss.add(name)
        if erase:
            self._erase_records(name)
        elif self._environment.need_sources.learned and (
            state := stream.export_durable_state() if stream else state
        ):
            self._environment.cache.resident.pop(name, None)
            needs = StreamNeeds(self._environment.need_sources, state)
            needs.end_episode(max(t, state.now))
            needs.export_state(state)
            self._learned_needs[name] = state.learned_needs
        self._release_scene(name)
        return messages

    def handle_late_feedback(self, feedback: Feedback) -> list[Message]:
        """Hold or release the resources of an assist whose stream has ended."""
        scene = self._scenes.get(get_scene_name(feedback.stream))
        hold = scene.state.resources.holds.get(feedback.id) if scene else None
        if scene is None or hold is None or hold.stream != feedback.stream:
            raise UnknownAssistError(f"stream {feedback.stream} has no assists")
        now = scene.state.now
        t = feedback.t if now < feedback.t <= max(hold.until, now + MAX_LATENESS) else now
        messages = scene.process_deadlines(t)
        if feedback.result == "accepted":
            timeout = max(get_robot_timeout(None, feedback.eta), self._environment.timer_limits.robot_timeout)
            hold.until = t + timeout
            scene.state.resources.holds[feedback.id] = hold
            return messages + scene.review_holders(feedback.stream, t)
        scene.state.resources.holds.pop(feedback.id, None)
        messages += scene.grant_resources(t)
        self._release_scene(feedback.stream)
        return messages

    def expire_stream(self, name: str, reason: str, erase: bool) -> list[Message]:
        if stream := self.live.get(name):
            stream.load()
            stream.apply_shared_changes()  # it may be the last to keep the scene's facts alive
        messages = self._end_episode(name, -math.inf, reason)
        state = stream.export_durable_state() if stream else self._pop_expired_stream(name)
        self._environment.cache.resident.pop(name, None)
        if erase:
            self._erase_records(name)
        if state and erase:
            changed_facts = diff_facts(self._axioms.initially, state.facts)
            unknown_facts = self._environment.policy.guards.generalize_facts(
                [*changed_facts, *state.unknown_facts]
            )
            state = StreamState(
                state.now, state.now, facts=self._axioms.initially, unknown_facts=unknown_facts
            )
        if state:
            self._environment.report_unknown_guards(name, state)
            if carryover.has_durable_state(state, self._axioms.initially):
                self._add_expired_stream(name, StreamRecord(pack_value(state)))
        self._release_scene(name)
        return messages

    def reset_clock(self, stream: Stream, t: float, before_jump: float | None) -> list[Message]:
        """Begin a new episode at `t`. Facts carry over, and so does the remaining time of each cooldown."""
        messages = self._end_episode(stream.name, -math.inf, "clock")
        state = stream.export_durable_state()
        self._environment.cache.resident.pop(stream.name, None)
        state.clock.before_jump = before_jump
        carryover.move_clock(state, t, self._environment.timer_limits)
        self._add_expired_stream(stream.name, StreamRecord(pack_value(state)))
        scene = self._scenes.get(get_scene_name(stream.name))
        if scene and not scene.streams:
            carryover.shift_resource_times(scene.state.resources, t - scene.state.now)
            scene.state.now = -math.inf
        self.open_stream(stream.name, t)
        return messages

    def shift_clock(self, name: str, offset: float) -> None:
        if stream := self.live.get(name):
            stream.shift_clock(offset)
        elif state := self._pop_expired_stream(name):
            carryover.shift_times(state, offset)
            self._add_expired_stream(name, StreamRecord(pack_value(state)))

    def get_expired_world(self, name: str) -> World | None:
        if name not in self.expired:
            return None
        world = World(self._axioms)
        world.assign_fluents(
            diff_facts(self._axioms.initially, unpack_value(self.expired[name].state, StreamState).facts)
        )
        return world

    def export_state(self, model_key: str) -> TrackerState:
        return TrackerState(
            STATE_VERSION,
            model_key,
            fluents=carryover.get_stored_fluents(self._axioms),
            initial_facts=self._axioms.initially,
            streams={name: stream.export_record() for name, stream in self.live.items()},
            expired_streams=self.expired,
            scenes={name: scene.state for name, scene in self._scenes.items()},
            ids=self.ids,
            episodes=self._episodes,
            shared_fluents=set(self._axioms.shared),
            unknown_guards=self._environment.unknown_guards,
            is_state_lost=self.is_state_lost,
            ended_since_loss=self._ended_since_loss,
            learned_needs=self._learned_needs,
            paused_streams=self._environment.paused_streams,
        )

    def import_state(
        self,
        source: TrackerState,
        rebuild_reason: str | None,
        is_selected: Callable[[str], bool] | None,
        derived_facts: Mapping[str, Changes],
        converted_streams: Mapping[str, ConvertedStream],
    ) -> None:
        """`rebuild_reason` is None if `source` has this model's key."""

        def select_streams[T](by_stream: dict[str, T]) -> dict[str, T]:
            return {
                name: value for name, value in by_stream.items() if is_selected is None or is_selected(name)
            }

        self.ids |= select_streams(source.ids)
        self._episodes |= select_streams(source.episodes)
        self._environment.unknown_guards.update(select_streams(source.unknown_guards))
        self._learned_needs |= select_streams(source.learned_needs)
        self._ended_since_loss.update(select_streams(dict.fromkeys(source.ended_since_loss)))
        self._environment.paused_streams.update(select_streams(dict.fromkeys(source.paused_streams)))
        self.is_state_lost |= source.is_state_lost
        migration = carryover.FactMigration(source, self._axioms)
        for scene_name, scene in source.scenes.items() if self.has_scenes else ():
            scene.facts = {fact: p for fact, p in scene.facts.items() if migration.is_shared(fact)}
            resources = scene.resources
            resources.queue = (
                select_streams(resources.queue) if self._environment.policy.has_resources else {}
            )
            for hold in resources.holds.values():
                if is_selected and not is_selected(hold.stream):  # this tracker will never end its assist
                    hold.is_open = False
            if group := self._scenes.get(scene_name):
                carryover.merge_scenes(group.state, scene)
            else:
                self._scenes[scene_name] = SceneGroup(scene)
        for name, record in select_streams(source.streams | source.expired_streams).items():
            scene_name = get_scene_name(name)
            if self.has_scenes and scene_name not in self._scenes:
                self._scenes[scene_name] = SceneGroup(SceneGroupState())
            if rebuild_reason:
                converted = converted_streams.get(name)
                if converted is None or converted.source != record.state:
                    converted = self._convert_stream(source, migration, record, derived_facts.get(name, {}))
                if converted.new_shared_facts:
                    scene_facts = self._scenes[scene_name].state.facts
                    update_scene_facts(self._axioms, scene_facts, name, converted.new_shared_facts)
                record = StreamRecord(converted.state, None, record.latest, converted.now, rebuild_reason)
            if name in source.streams:
                self._add_stream(name, record)
            else:
                self._add_expired_stream(name, record)

    def convert_streams(
        self, source: TrackerState, derived_facts: Mapping[str, Changes]
    ) -> dict[str, ConvertedStream]:
        migration = carryover.FactMigration(source, self._axioms)
        return {
            name: self._convert_stream(source, migration, record, derived_facts.get(name, {}))
            for name, record in (source.streams | source.expired_streams).items()
        }

    def _convert_stream(
        self,
        source: TrackerState,
        migration: carryover.FactMigration,
        record: StreamRecord,
        derived_facts: Changes,
    ) -> ConvertedStream:
        state = unpack_value(record.state, StreamState)
        packed = record.state
        if migration.is_needed:
            migration.migrate_stream(state, derived_facts)
            packed = pack_value(state)
        new_shared_facts: Changes = {}
        if self.has_scenes and source.shared_fluents is not None:
            changes = diff_facts(self._axioms.initially, state.facts)
            new_shared_facts = {x: p for x, p in changes.items() if x[0] not in source.shared_fluents}
        return ConvertedStream(record.state, packed, state.now, new_shared_facts)

    def _get_scene_time(self, name: str) -> float | None:
        """Return the time of the latest event in the stream's scene, if a live stream has sent one."""
        scene = self._scenes.get(get_scene_name(name))
        if not (scene and scene.streams and scene.state.now > -math.inf):
            return None
        offset = max(stream.clock_offset for stream in scene.streams.values())
        return (
            scene.state.now - offset if offset < -MAX_FORWARD_JUMP else scene.state.now
        )  # every clock was set

    def _add_stream(self, name: str, record: StreamRecord | None) -> Stream:
        if self.has_scenes:
            scene_name = get_scene_name(name)
            scene = self._scenes.get(scene_name) or self._scenes.setdefault(
                scene_name, SceneGroup(SceneGroupState())
            )
            self.live[name] = SceneStream(self._environment, name, record, scene)
        else:
            self.live[name] = Stream(self._environment, name, record)
        return self.live[name]

    def _end_episode(self, name: str, t: float, reason: str) -> list[Message]:
        stream = self.live.pop(name, None)
        self._episodes[name] = self._episodes.pop(name, 0) + (stream is not None)
        if len(self._episodes) > _MAX_ENDED_STREAMS + len(self.live) + len(self.expired):
            oldest = next(
                other for other in self._episodes if other not in self.live and other not in self.expired
            )
            del self._episodes[oldest]
            self.ids.pop(oldest, None)
            self._learned_needs.pop(oldest, None)
            self._ended_since_loss.discard(oldest)
        if stream and self.is_state_lost:
            self._ended_since_loss.add(name)
        messages = stream.close(t, reason) if stream else []
        self._environment.cache.resident.pop(name, None)
        return messages

    def _erase_records(self, name: str) -> None:
        """Erase what the table and the scene keep of a stream beyond its episodes."""
        self.ids.pop(name, None)
        self._learned_needs.pop(name, None)
        if scene := self._scenes.get(get_scene_name(name)):
            carryover.anonymize_holds(scene.state.resources, name)

    def _add_expired_stream(self, name: str, record: StreamRecord) -> None:
        self.expired[name] = record
        self._expired_counts[get_scene_name(name)] += 1

    def _pop_expired_stream(self, name: str) -> StreamState | None:
        if (record := self.expired.pop(name, None)) is None:
            return None
        scene_name = get_scene_name(name)
        self._expired_counts[scene_name] -= 1
        if not self._expired_counts[scene_name]:
            del self._expired_counts[scene_name]
        state: StreamState = unpack_value(record.state, StreamState)
        return state

    def _release_scene(self, name: str) -> None:
        scene_name = get_scene_name(name)
        scene = self._scenes.get(scene_name)
        if scene is None or scene.streams or scene_name in self._expired_counts:
            return
        # The robot may still be working for a stream that has ended.
        resources = scene.state.resources
        if any(hold.until > scene.state.now for hold in resources.holds.values()):
            scene.state = SceneGroupState(resources=resources, now=scene.state.now)
        else:
            del self._scenes[scene_name]


def _is_same_clock(t: float, latest: float) -> bool:
    return -MAX_LATENESS <= t - latest <= MAX_FORWARD_JUMP
