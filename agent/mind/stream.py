"""One observed person: the messages that each event and each deadline produce."""

import math
from contextlib import suppress

from msgspec.structs import astuple

from agent.mind.decide.context import DecisionContext
from agent.mind.decide.needs import StreamNeeds
from agent.mind.decide.policy import INACTIVITY_FACTOR
from agent.mind.decide.resources import ResourcePool
from agent.mind.decide.rules import NeedQuery
from agent.mind.decide.timing import get_next_occurrence
from agent.mind.decide.triggers import Triggers
from agent.mind.details import add_detail
from agent.mind.environment import StreamEnvironment
from agent.mind.filter.beliefs import read_belief
from agent.mind.filter.output import FilterOutput
from agent.mind.messages import Belief, Message, NeedSummary
from agent.mind.state import carryover, liveness
from agent.mind.state.event_log import Assertion
from agent.mind.state.guards import mark_facts_observed
from agent.mind.state.history import History
from agent.mind.state.packing import pack_value, unpack_value
from agent.mind.state.records import FilterState, StreamRecord, StreamState
from agent.mind.state.skipped_steps import MIN_SKIPPED_P, expire_skipped_steps, update_skipped_steps
from rules.clock import ClockResetDetector
from rules.events import Action, Control, Fact, Feedback, Signals
from rules.world.derived_signals import DerivedState
from rules.world.signals import SignalMonitor
from rules.world.state import WorldEvent
from rules.world.store import Changes, Pattern

# If an event is this far behind the producer's heartbeats or signals, triggers are decided at their time instead.
_MAX_EVENT_LAG = 2.0
# Decisions in an inactive interval are at least this fraction of it apart, so that a long one costs few.
_MIN_DECISION_SPACING = 1 / 16
_EVICT_OLDEST_INTERVAL = 16  # events
_MAX_REPORTED_NEEDS = 5


class Stream:
    """While `record` is set the stream is evicted, and `load` must precede any use of its state."""

    state: StreamState
    history: History
    triggers: Triggers
    needs: StreamNeeds
    _signals: SignalMonitor | None  # None until a signal arrives, if the model reads none

    def __init__(self, environment: StreamEnvironment, name: str, record: StreamRecord | None = None) -> None:
        self.environment = environment
        self._engine = environment.engine
        self.name = name
        self.record = record
        self.deadline = record.deadline if record else math.inf
        self.rebuild_reason = record.rebuild_reason if record else None

    @property
    def latest(self) -> float:
        return self.record.latest if self.record else self.state.clock.latest

    def open(self, state: StreamState) -> None:
        """Begin an episode from `state`, which has no events."""
        self._attach_state(
            state, History.rebuild(self._engine, self.environment.detail, state), evict_oldest=True
        )
        self.environment.report_unknown_guards(self.name, self.state)
        self.environment.fact_timer.synchronize_facts(state, self.history.world.facts)
        self.triggers.rebind_offers()
        self._update_deadline()

    def export_record(self) -> StreamRecord:
        if self.record:
            return self.record
        self._store_components()
        filter_state = self.history.export_state(self.state)
        return StreamRecord(
            pack_value(self.state), pack_value(filter_state), self.latest, self.deadline, self.rebuild_reason
        )

    def export_durable_state(self) -> StreamState:
        """Return what outlives this episode's belief."""
        self.load()
        self._store_components()
        return carryover.keep_durable_state(self.state, self.history.world.stored_facts)

    def evict(self) -> None:
        # A Python caller may have put a value in an event that cannot be encoded. The stream then stays resident.
        with suppress(AttributeError, TypeError, UnicodeError, OverflowError):
            self.record = self.export_record()
            del self.state, self.history, self.triggers, self.needs, self._signals

    def load(self) -> None:
        if (record := self.record) is None:
            return
        state, detail = unpack_value(record.state, StreamState), self.environment.detail
        if record.filter is None:
            history = History.rebuild(self._engine, detail, state)
        else:
            history = History.import_state(
                self._engine, detail, state, unpack_value(record.filter, FilterState)
            )
        self.record = None
        self._attach_state(state, history, evict_oldest=state.event_count % _EVICT_OLDEST_INTERVAL == 0)

    def apply_shared_changes(self) -> None:
        """Apply the changes to shared fluents that the loaded stream skipped while it was idle in a scene."""

    def create_context(self, t: float) -> DecisionContext:
        environment, state = self.environment, self.state
        max_time_of_day = math.inf
        if environment.is_finishing and environment.has_time_of_day:
            max_time_of_day = get_next_occurrence(self._engine, max(state.clock.latest, state.started_at), 0)
        is_paused = self.name in environment.paused_streams
        resources = self.triggers.resources
        return DecisionContext(
            t, self._engine, self.history, state, resources, self.needs, is_paused, max_time_of_day
        )

    def handle_event(self, t: float, event: WorldEvent) -> list[Message]:
        if self.record:
            self.load()
        state, history, environment = self.state, self.history, self.environment
        if state.is_waiting:
            self._skip_wait(t)
        output, changes = self._insert_event(t, event)
        latest = history.t
        if latest > state.now:
            state.now = latest
        state.event_count += 1
        state.is_interrupted = False
        # As a tuple, since an event encodes differently when `p` is left out and when it is given as 1.
        state.trigger_seed = state.episode, astuple(event), state.event_count
        action = surprise = skipped = None
        if isinstance(event, Action) and event.by is None:
            surprise = output.surprise
            if event.p >= 0.5 or event.p + sum(other.p for other in event.alternatives) >= 0.5:
                if t >= state.last_action_at:
                    state.last_action_at = t
                    action = event
                if state.skipped_steps or output.skip_count >= MIN_SKIPPED_P:
                    skipped = (
                        update_skipped_steps(self._engine, history, state, event, output.skip_count) or None
                    )
            if state.heartbeats.times:
                liveness.mark_alive(state.heartbeats, state.now)
        if state.unknown_facts or state.undeclared_facts or history.world.evicted_facts:
            self._track_missing_facts(event)
        if changes and environment.fact_timer.fluents:
            environment.fact_timer.record_changes(state, changes, t)
        if environment.need_sources.learned:
            self.needs.observe_event(t, event)
        if environment.requests:
            environment.requests.observe_event(state, history.world, event, action)
        belief = self._build_belief(latest, output, changes, is_tick=False)
        belief.surprise = surprise
        belief.skipped = skipped
        if state.last_signal_at - latest > _MAX_EVENT_LAG:
            return [belief, *self._run_tick(state.last_signal_at, action)]
        return self._apply_policy(belief, output, action)

    def handle_heartbeat(self, t: float) -> list[Message]:
        self.load()
        state = self.state
        if not liveness.is_new_heartbeat(state.heartbeats, t):
            return []
        was_stale = state.heartbeats.is_stale
        state.now = max(state.now, t)
        state.last_signal_at = max(state.last_signal_at, t)
        liveness.record_heartbeat(state.heartbeats, t, state.now)
        self._update_deadline()
        return self._run_tick(state.now) if was_stale else self._run_first_decision(state.now)

    def handle_signals(self, event: Signals) -> list[Message]:
        self.load()
        state = self.state
        state.now = max(state.now, event.t)
        state.last_signal_at = max(state.last_signal_at, event.t)
        monitor = self._signals = self._signals or self._create_signal_monitor()
        monitor.handle_sample(state.now, event.signals)
        if state.unknown_facts:
            self.mark_facts_observed([(name, ()) for name in monitor.list_stable_fluents()])
        self._update_deadline()
        return self.process_deadlines(state.now) + self._run_first_decision(state.now)

    def handle_feedback(self, feedback: Feedback, t: float) -> list[Message]:
        self.load()
        now = self.state.now = max(self.state.now, t)
        endings = self.triggers.assists.apply_transition(feedback.id, feedback.result, now, feedback.eta)
        return [
            *endings,
            *(message for message in self.decide_assists(now) if not isinstance(message, Belief)),
        ]

    def handle_control(self, control: Control, t: float) -> list[Message]:
        self.load()
        now = self.state.now = max(self.state.now, t)
        if control.paused is not None:
            self.environment.set_paused(self.name, control.paused)
        if control.intention is None:
            return self._run_tick(now)
        state = self.state
        if state.is_waiting:
            self._skip_wait(now)
        max_age = now - self._get_episode_start(control.intention)
        self.history.insert_event(
            now, Assertion(control.intention, control.args, control.holds is not False, max_age)
        )
        if control.holds is False:
            return self._run_tick(now, end_reason="denied")
        state.waited_until = max(state.waited_until, now)  # restarts the inactivity timeout
        state.is_interrupted = False
        return self._run_tick(now)

    def decide_assists(self, t: float) -> list[Message]:
        """Decide at `t`. The belief is computed only if an active intention has assists."""
        if not self.environment.policy.rules_by_intention.keys().isdisjoint(self.state.intentions):
            return self._run_tick(t)
        if self.state.is_waiting:
            self._skip_wait(t)
        if self.state.skipped_steps:
            expire_skipped_steps(self._engine, self.state, t)
        was_waiting = self.state.is_waiting
        messages = self.triggers.update_triggers(self.create_context(t), None, None)
        self._update_waiting(t)
        if was_waiting and not self.state.is_waiting:
            self.state.belief_deadline = t
        self._update_deadline()
        return messages

    def drop_daily_timers(self) -> list[Message]:
        """Set the assist deadline again, now that times of day end with the last event's day."""
        if not self.environment.has_time_of_day or self.deadline == math.inf or self.rebuild_reason:
            return []
        self.load()
        return self.decide_assists(self.state.now)

    def process_deadlines(self, t: float) -> list[Message]:
        """Decide at each deadline up to `t`. Deadlines are fixed in stream time, whenever this is called."""
        messages: list[Message] = []
        while self.rebuild_reason or (self.deadline <= t and self.deadline < math.inf):
            messages += self.process_next_deadline()
        return messages

    def process_next_deadline(self) -> list[Message]:
        self.load()
        state = self.state
        if self.rebuild_reason:
            return self._reconcile_triggers(self.rebuild_reason)
        t = max(self.deadline, self.history.t)
        state.now = max(state.now, t)
        if self._signals and self._signals.deadline <= t and (change := self._signals.process_deadline(t)):
            # Not through a subclass, which would process this same deadline first.
            return Stream.handle_event(self, t, Fact(self.name, t, *change))
        if state.heartbeats.stale_at <= t:
            liveness.mark_stale(state.heartbeats)
            ids = [assist.message.id for assist in state.assists.values()]
            return [
                *(x for id in ids for x in self.triggers.assists.apply_transition(id, "stale", t)),
                *self._run_tick(t),
            ]
        return self._run_tick(t) if state.belief_deadline <= t else self.decide_assists(t)

    def revert_clock(self, t: float) -> None:
        """Undo a forward jump of the stream's own clock."""
        self.clamp_times(t)
        self.state.clock = ClockResetDetector(t)

    def record_jump(self, t: float) -> None:
        """Count a command's time `t` as a forward jump of the loaded stream, which the next events may revert."""
        clock = self.state.clock
        if clock.before_jump is None:
            clock.before_jump = clock.latest
        clock.latest = t

    def align_clock(self, t: float) -> None:
        """Relate the loaded stream's clock to its scene's, before an event at `t`."""

    def clamp_times(self, t: float) -> None:
        """Whatever happened after `t` now counts as having happened at `t`."""
        self.load()
        self.history.clamp_times(t)
        self.needs.clamp_times(t)
        carryover.clamp_times(self.state, t, self.environment.timer_limits)
        self.state.belief_deadline = t
        if self._signals:
            self._signals.update_gates(t)
        self._update_deadline()

    def shift_clock(self, offset: float) -> None:
        self.load()
        state = self.state
        self._store_components()
        self.history.export_state(state)
        carryover.shift_times(state, offset)
        self._attach_state(
            state, History.rebuild(self._engine, self.environment.detail, state, offset), False
        )
        self._update_deadline()

    def close(self, t: float, reason: str) -> list[Message]:
        """End the episode."""
        return self.interrupt(t, reason)

    def interrupt(self, t: float, reason: str) -> list[Message]:
        """End all open triggers, at `t` or at the stream's present time if that is later."""
        if self.record and self.deadline == math.inf:
            return []  # an open trigger always has a deadline
        self.load()
        state = self.state
        messages = self.triggers.end_all_triggers(max(t, state.now), reason)
        state.is_waiting = False
        state.belief_deadline = math.inf
        state.is_interrupted = True
        self._update_deadline()
        return messages

    def mark_lost(self, patterns: set[Pattern]) -> None:
        self.load()
        self.environment.policy.guards.mark_lost(self.state, patterns)
        self.environment.report_unknown_guards(self.name, self.state)

    def mark_facts_observed(self, patterns: list[Pattern]) -> None:
        self.load()
        mark_facts_observed(self.state, patterns)
        self.environment.report_unknown_guards(self.name, self.state)

    def _attach_state(self, state: StreamState, history: History, evict_oldest: bool) -> None:
        environment = self.environment
        self.state = state
        self.history = history
        self.triggers = Triggers(
            environment.policy, environment.reasons, self.name, state, self._create_resource_pool()
        )
        self.needs = StreamNeeds(environment.need_sources, state)
        self._signals = self._create_signal_monitor() if environment.signal_rules.gates else None
        if self.name not in environment.cache.resident:
            environment.cache.add_stream(self, evict_oldest)

    def _create_signal_monitor(self) -> SignalMonitor:
        state, rules = self.state, self.environment.signal_rules
        derived = state.derived_signals or DerivedState()
        state.derived_signals = None if rules.derived.is_empty else derived
        gate_states = {gate.name: ((gate.name, ()) in state.facts, math.inf) for gate in rules.gates}
        return SignalMonitor(rules, state.signals, derived, gate_states | state.signal_gates)

    def _create_resource_pool(self) -> ResourcePool:
        return ResourcePool(self.name, self.state.resources, {})

    def _run_first_decision(self, t: float) -> list[Message]:
        """Set the timers of a stream that has sent only heartbeats or signals."""
        state = self.state
        is_first = (
            self.environment.has_standalone_rules
            and not state.event_count
            and state.assist_deadline == math.inf
        )
        return self.decide_assists(t) if is_first else []

    def _get_episode_start(self, name: str) -> float:
        """Return the latest completion of the intention `name`, or of one that cannot be active beside it."""
        times, rivals = self.state.completion_times, self._engine.list_rival_intentions(name)
        return max(times.get(other, -math.inf) for other in (name, *rivals))

    def _update_waiting(self, t: float) -> None:
        state = self.state
        was_waiting = state.is_waiting
        state.is_waiting = self.triggers.resources.is_queued or any(
            assist.accepted_until is not None and (assist.intention_id or assist.expected_step)
            for assist in state.assists.values()
        )
        if state.is_waiting and not was_waiting:
            self.history.commit_interval(t)

    def _skip_wait(self, t: float) -> None:
        """The time that the person has waited for an assist is no evidence about their intention."""
        self.state.waited_until = max(self.state.waited_until, t)
        self.history.skip_interval(t)

    def _store_components(self) -> None:
        self.state.signal_gates = self._signals.export_gates() if self._signals else {}
        self.needs.export_state(self.state)

    def _insert_event(self, t: float, event: WorldEvent) -> tuple[FilterOutput, Changes]:
        return self.history.insert_event(t, event)

    def _track_missing_facts(self, event: WorldEvent) -> None:
        """Update the records of facts that the world does not hold."""
        state, world = self.state, self.history.world
        if state.unknown_facts:
            self.mark_facts_observed(self.environment.policy.guards.get_observed_patterns(event))
        if world.evicted_facts:
            self.mark_lost(world.evicted_facts - world.facts.keys())
            world.evicted_facts.clear()
        if isinstance(event, Fact) and (fact := (event.fluent, event.args)) in state.undeclared_facts:
            p = state.undeclared_facts[fact]
            state.undeclared_facts[fact] = p + event.p * (event.holds - p)

    def _reconcile_triggers(self, reason: str) -> list[Message]:
        state = self.state
        self.rebuild_reason = None
        open_ids = {assist.message.id for assist in state.assists.values()}
        for assist_id, hold in state.resources.holds.items():  # it may have ended under a model with scenes
            hold.is_open = assist_id in open_ids
        if self._signals:
            self._signals.update_gates(state.now)
        self.environment.fact_timer.synchronize_facts(state, self.history.world.facts)
        output = self.history.predict_output(state.now)
        messages = self.triggers.reconcile_triggers(self.create_context(state.now), output, reason)
        if not state.is_interrupted:
            state.belief_deadline = self._compute_next_deadline(state.now, output)
        self._update_deadline()
        return messages

    def _run_tick(
        self, t: float, action: Action | None = None, end_reason: str | None = None
    ) -> list[Message]:
        if self.state.is_waiting:
            self._skip_wait(t)
        output = self.history.predict_output(t)
        return self._apply_policy(self._build_belief(t, output, {}, is_tick=True), output, action, end_reason)

    def _build_belief(self, t: float, output: FilterOutput, changes: Changes, is_tick: bool) -> Belief:
        belief = read_belief(self._engine, self.name, t, output, self.history.objects, changes)
        if is_tick:
            belief.cause = "tick"
        if self.state.heartbeats.is_stale:
            belief.stale = True
        if self.environment.paused_streams:
            belief.paused = self.name in self.environment.paused_streams
        if self.environment.detail:
            add_detail(self._engine, self.history, belief)
        return belief

    def _apply_policy(
        self, belief: Belief, output: FilterOutput, action: Action | None, end_reason: str | None = None
    ) -> list[Message]:
        t, state, triggers = belief.t, self.state, self.triggers
        messages: list[Message] = [belief]
        if state.skipped_steps:
            expire_skipped_steps(self._engine, state, t)
        triggers.is_waiting_for_stability = False
        environment = self.environment
        state.assist_deadline = math.inf
        if (
            state.intentions
            or output.max_intention_p >= self._engine.min_threshold
            or environment.decides_always
            or state.request
            or state.offers  # the offer of an answer outlives its request
        ):
            context = self.create_context(t)
            messages += triggers.update_triggers(context, output, action, end_reason)
            if state.is_waiting or state.assists or environment.policy.has_resources:
                self._update_waiting(t)
            if environment.need_queries:
                belief.needs = _list_needs(context, environment.need_queries)
        state.belief_deadline = math.inf
        if not state.is_waiting and (
            state.intentions or triggers.is_waiting_for_stability or output.rise_time < math.inf
        ):
            state.belief_deadline = self._compute_next_deadline(t, output)
        self._update_deadline()
        return messages

    def _compute_next_deadline(self, t: float, output: FilterOutput) -> float:
        """Return the earliest time at which inactivity could change a trigger, according to the forecast."""
        inactive_since = self.state.inactive_since
        earliest = t
        if t != inactive_since:
            earliest += _MIN_DECISION_SPACING * (t - max(inactive_since, self.history.t))
        deadline = output.rise_time
        if self.triggers.is_waiting_for_stability:
            deadline = min(deadline, t + max(self._engine.model.settings.grid, (t - inactive_since) / 2))
        if deadline < earliest:
            deadline = earliest
        if deadline > inactive_since + self.environment.max_inactivity:
            deadline = math.inf
        for intention in self.state.intentions.values():
            falls_at = max(earliest, output.fall_time)
            deadline = min(deadline, falls_at, inactive_since + INACTIVITY_FACTOR * intention.lasts)
        return max(t + 1e-3 + abs(t) * 1e-15, deadline)

    def _update_deadline(self) -> None:
        state = self.state
        deadline = state.belief_deadline
        if state.heartbeats.stale_at < deadline:
            deadline = state.heartbeats.stale_at
        if state.assist_deadline < deadline:
            deadline = state.assist_deadline
        if state.assists:
            for assist in state.assists.values():
                deadline = min(deadline, assist.deadline)
        if self._signals:
            deadline = min(deadline, self._signals.deadline)
        self.deadline = state.now if self.rebuild_reason else deadline


def _list_needs(context: DecisionContext, queries: list[NeedQuery]) -> list[NeedSummary]:
    needs = {
        (query.action, need.args): NeedSummary(query.action, need.args, round(need.p, 6), round(need.t, 3))
        for query in reversed(queries)
        for need in context.get_needs(query)[:_MAX_REPORTED_NEEDS]
    }
    return sorted(needs.values(), key=lambda need: -need.p)[:_MAX_REPORTED_NEEDS]
