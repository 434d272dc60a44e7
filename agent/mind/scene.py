"""Streams that share fluents or resources, and are therefore decided together."""

import math
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter

from agent.mind.decide.resources import ResourcePool, find_next_stream
from agent.mind.environment import StreamEnvironment
from agent.mind.filter.output import FilterOutput
from agent.mind.messages import Belief, Message
from agent.mind.state.carryover import clamp_resource_times, shift_resource_times
from agent.mind.state.history import diff_facts
from agent.mind.state.records import SceneGroupState, StreamRecord, StreamState
from agent.mind.stream import Stream
from rules.clock import MAX_FORWARD_JUMP, MAX_LATENESS
from rules.events import Action, Control, Feedback, Signals
from rules.world.scenes import localize_facts, update_scene_facts
from rules.world.state import WorldEvent
from rules.world.store import Changes, Pattern

_MAX_OBSERVED_FACTS = 1024
_MAX_OUTDATED_DEADLINES = 64


class SceneGroup:
    def __init__(self, state: SceneGroupState) -> None:
        self.state = state
        self.streams: dict[str, SceneStream] = {}
        self.stream_indices = count()
        # The streams that take each change at once. The others are idle, and catch up before their next belief.
        self.subscribers: dict[str, SceneStream] = {}
        self._deadlines: list[tuple[float, int, str]] = []  # a heap, with outdated entries

    def schedule_stream(self, stream: SceneStream) -> None:
        """Call this whenever the stream's deadline or clock offset has changed."""
        if len(self._deadlines) > 2 * len(self.streams) + _MAX_OUTDATED_DEADLINES:
            self.schedule_all_streams()
        elif (deadline := stream.get_scene_deadline()) < math.inf:
            heappush(self._deadlines, (deadline, stream.index, stream.name))

    def schedule_all_streams(self) -> None:
        self._deadlines = []
        for stream in self.streams.values():
            self.schedule_stream(stream)

    def process_deadlines(self, t: float) -> list[Message]:
        """Process all streams' deadlines in time order, so that the result does not depend on which is asked."""
        messages: list[Message] = []
        while self._deadlines and self._deadlines[0][0] <= t:
            deadline, index, name = self._deadlines[0]
            stream = self.streams.get(name)
            if stream and stream.index == index and stream.get_scene_deadline() == deadline:
                messages += stream.process_next_deadline() + self.propagate_changes(stream)
            else:
                heappop(self._deadlines)
        return messages

    def propagate_changes(self, source: SceneStream) -> list[Message]:
        """Send one stream's updates to the others, then grant the resources that have become free."""
        source.load()
        state = self.state
        t = max(state.now, source.state.now + source.clock_offset)
        updates, source.updates = source.updates, {}
        if source.observed_patterns:
            self._share_observations(source)
        messages: list[Message] = []
        for stream in sorted(self.subscribers.values(), key=attrgetter("index")) if updates else ():
            if stream is not source and not stream.unsubscribe_if_idle(t):
                messages += stream.handle_updates(t, updates)
        return messages + self.grant_resources(t)

    def grant_resources(self, t: float) -> list[Message]:
        """Let each queued stream whose resources are free decide again, the best claim first."""
        messages: list[Message] = []
        served: set[str] = set()
        while (
            self.state.resources.queue
            and (name := find_next_stream(self.state.resources, t, served)) is not None
        ):
            served.add(name)
            messages += self.streams[name].handle_updates(t, {})
        return messages

    def review_holders(self, source: str, t: float) -> list[Message]:
        """After an assist of `source` is accepted, let the streams that hold or await its resources decide again."""
        holds = self.state.resources.holds.values()
        own = {
            resource
            for hold in holds
            if hold.stream == source and hold.is_active(t)
            for resource in hold.resources
        }
        names = [hold.stream for hold in holds if hold.is_active(t) and not own.isdisjoint(hold.resources)]
        names += self.state.resources.queue
        streams = [
            self.streams[name] for name in dict.fromkeys(names) if name in self.streams and name != source
        ]
        return [message for stream in streams for message in stream.handle_updates(t, {})]

    def _share_observations(self, source: SceneStream) -> None:
        patterns, source.observed_patterns = source.observed_patterns, []
        if len(self.state.observed_facts) < _MAX_OBSERVED_FACTS:
            self.state.observed_facts.update(patterns)
        for name in self.streams.keys() & source.environment.unknown_guards.keys():
            Stream.mark_facts_observed(self.streams[name], patterns)


class SceneStream(Stream):
    def __init__(
        self, environment: StreamEnvironment, name: str, record: StreamRecord | None, scene: SceneGroup
    ) -> None:
        super().__init__(environment, name, record)
        self._scene = scene
        self.updates: Changes = {}  # of shared fluents, not yet sent to the other streams
        self.observed_patterns: list[Pattern] = []  # likewise
        self.index = next(scene.stream_indices)
        self._may_be_behind = record is not None  # an imported stream may have been idle
        self._unpublished: Changes = {}  # from catching up, for the next belief
        scene.streams[name] = scene.subscribers[name] = self
        scene.schedule_stream(self)

    @property
    def clock_offset(self) -> float:
        """Seconds from this stream's clock to the scene's."""
        return self._scene.state.clock_offsets.get(self.name, 0.0)

    def get_scene_deadline(self) -> float:
        return -math.inf if self.rebuild_reason else self.deadline + self.clock_offset

    def open(self, state: StreamState) -> None:
        self._offset_distant_clock(state.now)
        super().open(state)
        self._copy_scene_facts()
        self.environment.fact_timer.synchronize_facts(state, self.history.world.facts)
        if state.unknown_facts:
            super().mark_facts_observed(sorted(self._scene.state.observed_facts))

    def apply_shared_changes(self) -> None:
        if self._may_be_behind and not self.rebuild_reason:
            self._may_be_behind = False
            self._scene.subscribers[self.name] = self
            self._unpublished |= self._copy_scene_facts()

    def unsubscribe_if_idle(self, t: float) -> bool:
        """Stop taking the scene's changes if none can affect a trigger. Return whether the stream is idle."""
        self.load()
        if self.rebuild_reason or not self._is_idle(t):
            return False
        self._may_be_behind = True
        del self._scene.subscribers[self.name]
        return True

    def process_deadlines(self, t: float) -> list[Message]:
        messages = self._scene.process_deadlines(t + self.clock_offset)
        self.load()
        return messages

    def handle_event(self, t: float, event: WorldEvent) -> list[Message]:
        return self._advance_scene(t) + super().handle_event(t, event) + self._scene.propagate_changes(self)

    def handle_heartbeat(self, t: float) -> list[Message]:
        return self._advance_scene(t) + super().handle_heartbeat(t) + self._scene.propagate_changes(self)

    def handle_signals(self, event: Signals) -> list[Message]:
        return self._advance_scene(event.t) + super().handle_signals(event)

    def handle_feedback(self, feedback: Feedback, t: float) -> list[Message]:
        messages = super().handle_feedback(feedback, t)
        if feedback.result == "accepted":
            messages += self._scene.review_holders(self.name, self.state.now + self.clock_offset)
        return messages + self._scene.propagate_changes(self)

    def handle_control(self, control: Control, t: float) -> list[Message]:
        return super().handle_control(control, t) + self._scene.propagate_changes(self)

    def handle_updates(self, t: float, updates: Changes) -> list[Message]:
        """Apply changes to shared fluents, and decide again at the scene's time `t`."""
        messages = self.process_next_deadline() if self.rebuild_reason else []
        self.load()
        if not updates:
            self.apply_shared_changes()
        now = self.state.now = max(self.state.now, t - self.clock_offset)
        if self.state.is_waiting:
            self._skip_wait(now)
        changes = self.history.assign_facts(self.name, localize_facts(self.name, updates))
        self.environment.fact_timer.record_changes(self.state, changes, now)
        output = self.history.predict_output(now)
        return messages + self._apply_policy(
            self._build_belief(now, output, changes, is_tick=True), output, None
        )

    def revert_clock(self, t: float) -> None:
        super().revert_clock(t)
        scene = self._scene
        others = [stream for stream in scene.streams.values() if stream is not self]
        if all(stream.latest <= t + self.clock_offset + MAX_LATENESS for stream in others):
            # The other streams were offset only to follow the wrong time.
            for stream in others:
                if stream.latest + stream.clock_offset > t + self.clock_offset + MAX_LATENESS:
                    del scene.state.clock_offsets[stream.name]
            now = max([t + self.clock_offset, *(x.latest + x.clock_offset for x in others)])
            if now < scene.state.now:
                clamp_resource_times(
                    scene.state.resources, scene.state.now, now, self.environment.timer_limits
                )
            scene.state.now = now
            for stream in others:
                stream.load()
                if stream.state.now + stream.clock_offset > now + MAX_LATENESS:
                    stream.clamp_times(now - stream.clock_offset)
            scene.schedule_all_streams()

    def record_jump(self, t: float) -> None:
        super().record_jump(t)
        self._scene.state.now = max(self._scene.state.now, t + self.clock_offset)

    def align_clock(self, t: float) -> None:
        """If another stream's wrong time has moved this one ahead of its own producer, move it back."""
        state = self.state
        self._offset_distant_clock(state.now)
        if state.clock.latest <= t < min(state.now, self._scene.state.now - self.clock_offset) - MAX_LATENESS:
            self.clamp_times(t)
            self._set_clock_offset(t)

    def shift_clock(self, offset: float) -> None:
        super().shift_clock(offset)
        state = self._scene.state
        state.clock_offsets[self.name] = self.clock_offset - offset
        if all(stream.clock_offset == self.clock_offset for stream in self._scene.streams.values()):
            state.now -= self.clock_offset
            shift_resource_times(state.resources, -self.clock_offset)
            state.clock_offsets.clear()
            self._scene.schedule_all_streams()
        self._scene.schedule_stream(self)

    def close(self, t: float, reason: str) -> list[Message]:
        self.load()
        del self._scene.streams[self.name]
        self._scene.subscribers.pop(self.name, None)
        self.state.now = max(self.state.now, t)
        scene = self._scene.state
        holds = {id: hold for id, hold in scene.resources.holds.items() if hold.stream == self.name}
        messages = self.interrupt(t, reason)
        # An acceptance may cross the ending, when no stream remembers the assist. An inactive hold does.
        for assist_id, hold in holds.items():
            if hold.resources and assist_id not in scene.resources.holds:
                hold.is_open, hold.until = False, scene.now
                scene.resources.holds[assist_id] = hold
        messages += self._scene.propagate_changes(self)
        self._scene.state.clock_offsets.pop(self.name, None)
        return messages

    def mark_facts_observed(self, patterns: list[Pattern]) -> None:
        self.observed_patterns += [
            pattern for pattern in patterns if pattern[0] in self._engine.axioms.shared
        ]
        super().mark_facts_observed(patterns)

    def _advance_scene(self, t: float) -> list[Message]:
        """A stream more than `MAX_LATENESS` behind the scene has its own clock, so it gets an offset."""
        messages = self.process_deadlines(t)
        state = self._scene.state
        if t + self.clock_offset < state.now - MAX_LATENESS:
            self._set_clock_offset(t)
        state.now = max(state.now, t + self.clock_offset)
        return messages

    def _offset_distant_clock(self, now: float) -> None:
        """A clock that is years ahead gets an offset, or the other streams would run through those years."""
        if MAX_FORWARD_JUMP < now + self.clock_offset - self._scene.state.now < math.inf:
            self._set_clock_offset(now)

    def _set_clock_offset(self, t: float) -> None:
        """Make `t` the scene's present, with the offset of another stream if that is on the same clock."""
        state = self._scene.state
        offset = state.now - t
        known_offsets = (x for x in (0.0, *state.clock_offsets.values()) if abs(x - offset) <= MAX_LATENESS)
        state.clock_offsets[self.name] = next(known_offsets, offset)
        self._scene.schedule_stream(self)

    def _reconcile_triggers(self, reason: str) -> list[Message]:
        self._may_be_behind = False
        self._copy_scene_facts()
        return super()._reconcile_triggers(reason)

    def _is_idle(self, t: float) -> bool:
        """Whether, from the scene's time `t` until the stream's next event, no shared fluent can affect a trigger."""
        state, environment = self.state, self.environment
        if state.intentions or state.assists or environment.needs_shared_updates:
            return False
        is_silent = t - self.clock_offset - state.inactive_since >= environment.max_inactivity
        return is_silent or not environment.is_filter_reading_shared

    def _copy_scene_facts(self) -> Changes:
        axioms = self._engine.axioms
        scene_facts = axioms.initially | localize_facts(self.name, self._scene.state.facts)
        changes = diff_facts(self.history.world.stored_facts, scene_facts)
        return self.history.assign_facts(
            self.name, {fact: p for fact, p in changes.items() if fact[0] in axioms.shared}
        )

    def _run_tick(
        self, t: float, action: Action | None = None, end_reason: str | None = None
    ) -> list[Message]:
        self.apply_shared_changes()
        return super()._run_tick(t, action, end_reason)

    def _build_belief(self, t: float, output: FilterOutput, changes: Changes, is_tick: bool) -> Belief:
        if self._unpublished:
            changes, self._unpublished = self._unpublished | changes, {}
        return super()._build_belief(t, output, changes, is_tick)

    def _update_deadline(self) -> None:
        super()._update_deadline()
        self._scene.schedule_stream(self)

    def _create_resource_pool(self) -> ResourcePool:
        return ResourcePool(self.name, self._scene.state.resources, self._scene.state.clock_offsets)

    def _insert_event(self, t: float, event: WorldEvent) -> tuple[FilterOutput, Changes]:
        self.apply_shared_changes()
        output, changes = self.history.insert_event(t, event)
        self.updates |= update_scene_facts(self._engine.axioms, self._scene.state.facts, self.name, changes)
        return output, changes
