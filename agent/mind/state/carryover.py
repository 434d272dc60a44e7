"""What a `StreamState` keeps across idle expiry, a clock correction and a model edit."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from agent.mind.state.history import diff_facts
from agent.mind.state.packing import pack_value, unpack_value
from agent.mind.state.records import ResourceState, SceneGroupState, StreamState, TrackerState
from rules.clock import ClockResetDetector
from rules.events import Action, End, Event, Fact
from rules.world.axioms import Axioms
from rules.world.scenes import get_scene_name, localize_facts, update_scene_facts
from rules.world.state import World
from rules.world.store import DENIAL_PREFIX, Changes, Ground


class TimerLimits(NamedTuple):
    """The longest durations that a model sets, in seconds."""

    cooldown: float
    robot_timeout: float
    offer_retention: float


def keep_durable_state(state: StreamState, facts: Changes) -> StreamState:
    """Return the state without its events and triggers. Of its clock, only an unconfirmed jump stays."""
    return StreamState(
        state.now,
        state.now,
        clock=ClockResetDetector(before_jump=state.clock.before_jump),
        facts=facts,
        checkpoint_facts=pack_value(facts),
        undeclared_facts=state.undeclared_facts,
        unknown_facts=state.unknown_facts,
        observed_facts=state.observed_facts,
        signals=state.signals,
        signal_gates=state.signal_gates,
        derived_signals=state.derived_signals,
        ended_assists=state.ended_assists,
        cooldowns=state.cooldowns,
        offers=state.offers,
        resources=state.resources,
        learned_needs=state.learned_needs,
        started_at=state.started_at,
        true_since=state.true_since,
        false_since=state.false_since,
    )


def shift_times(state: StreamState, offset: float) -> None:
    """Add `offset` seconds to every time but those of the recent events."""
    map_times(state, lambda t: t + offset)
    state.clock.shift_times(offset)
    state.out_of_range_events = []
    state.learned_needs = {
        action: (data, shift + offset) for action, (data, shift) in state.learned_needs.items()
    }
    shift_resource_times(state.resources, offset)
    for offer in state.offers.values():
        offer.retained_until += offset
    for assist in state.assists.values():
        if assist.accepted_until is not None:
            assist.accepted_until += offset
    state.cooldowns = {key: until + offset for key, until in state.cooldowns.items()}
    state.signal_gates = {name: (holds, t + offset) for name, (holds, t) in state.signal_gates.items()}


def move_clock(state: StreamState, t: float, limits: TimerLimits) -> None:
    """Make `t` the present. An unconfirmed jump may have been a wrong time, so it uses up no cooldown."""
    before_jump, now, cooldowns = state.clock.before_jump, state.now, state.cooldowns
    shift_times(state, t - now)
    if before_jump is not None and before_jump > -math.inf:
        origin = t if before_jump <= t <= now else before_jump
        state.cooldowns = {
            key: _limit_timer(until, now, origin, limits.cooldown) + t - origin
            for key, until in cooldowns.items()
        }


def clamp_times(state: StreamState, t: float, limits: TimerLimits) -> None:
    """Move the present back to `t`, with each later time in the past and each timer that was set after `t`."""
    now = state.now
    map_times(state, lambda time: min(time, t))
    state.cooldowns = {
        key: _limit_timer(until, now, t, limits.cooldown) for key, until in state.cooldowns.items()
    }
    for offer in state.offers.values():
        offer.retained_until = _limit_timer(offer.retained_until, now, t, limits.offer_retention)
    for assist in state.assists.values():
        if assist.accepted_until is not None:
            assist.accepted_until = _limit_timer(assist.accepted_until, now, t, limits.robot_timeout)
    clamp_resource_times(state.resources, now, t, limits)


def clamp_resource_times(state: ResourceState, now: float, t: float, limits: TimerLimits) -> None:
    for hold in state.holds.values():
        hold.until = _limit_timer(hold.until, now, t, limits.robot_timeout)
    for entry in (entry for entries in state.queue.values() for entry in entries):
        entry.since = min(entry.since, t)


def _limit_timer(until: float, now: float, t: float, max_duration: float) -> float:
    """Return a timer's end after the present has moved from `now` back to `t`, as if it was set by `t`."""
    return min(until, t + max(max_duration, until - now))


def map_times(state: StreamState, convert: Callable[[float], float]) -> None:
    """Convert each past time. The belief and heartbeat deadlines keep their distance from `now`."""
    offset = convert(state.now) - state.now
    state.now += offset
    state.belief_deadline += offset
    state.assist_deadline += offset
    state.waited_until = convert(state.waited_until)
    state.started_at = convert(state.started_at)
    state.true_since = {fact: convert(t) for fact, t in state.true_since.items()}
    state.false_since = {fact: convert(t) if t < math.inf else t for fact, t in state.false_since.items()}
    for step in state.skipped_steps:
        step.t = convert(step.t)
    for offer in state.offers.values():
        offer.holds_since = None
    state.last_action_at = convert(state.last_action_at)
    state.last_signal_at = convert(state.last_signal_at)
    if state.derived_signals:
        state.derived_signals.sampled_at = convert(state.derived_signals.sampled_at)
    state.heartbeats.times = sorted(set(map(convert, state.heartbeats.times)))
    state.heartbeats.stale_at += offset
    state.completion_times = {name: convert(t) for name, t in state.completion_times.items()}
    for intention in state.intentions.values():
        intention.t = convert(intention.t)
        intention.since = convert(intention.since)
        intention.previous_completion = convert(intention.previous_completion)
    for assist in state.assists.values():
        start = assist.message
        t = convert(start.t)
        assist.message = replace(start, t=t, needed_at=start.needed_at + t - start.t)
    for ended in state.ended_assists.values():
        ended.t = convert(ended.t)


def get_stored_fluents(axioms: Axioms) -> dict[str, int]:
    """Return the arity of each fluent that holds a value of its own."""
    return {
        name: arity
        for name, arity in axioms.arity.items()
        if name not in axioms.derived or name in axioms.started
    }


class FactMigration:
    """Converts facts from the model that exported `source` to the model of `axioms`.

    A fact that still had its initial value takes the new model's. Every other fact keeps its value.
    """

    def __init__(self, source: TrackerState, axioms: Axioms) -> None:
        self._fluents = get_stored_fluents(axioms)
        self._initial_facts = axioms.initially
        self._shared_fluents = axioms.shared
        self._old_initial_facts = source.initial_facts
        old_fluents = source.fluents
        if old_fluents is None:  # assume that the old model agreed with this one on the fluents that it used
            used = source.used_fluents
            old_fluents = {name: arity for name, arity in self._fluents.items() if name in used}
            self._old_initial_facts = {fact: p for fact, p in axioms.initially.items() if fact[0] in used}
        self.new_fluents = {name for name, arity in self._fluents.items() if old_fluents.get(name) != arity}
        # An observation of a derived fluent stays, but not a value from before the fluent was derived.
        derived = {name: axioms.arity[name] for name in axioms.derived}
        self._overrides = {DENIAL_PREFIX + name: arity for name, arity in derived.items()}
        self._overrides |= {name: arity for name, arity in derived.items() if name not in old_fluents}
        self.is_needed = source.fluents != self._fluents or source.initial_facts != axioms.initially

    def migrate_stream(self, state: StreamState, derived_facts: Changes) -> None:
        """`derived_facts` supplies values for the fluents that the old model did not declare."""
        checkpoint = self._old_initial_facts
        if state.checkpoint_facts is not None:
            checkpoint = unpack_value(state.checkpoint_facts)
        added = state.undeclared_facts | {
            fact: p for fact, p in derived_facts.items() if fact[0] in self.new_fluents
        }
        state.undeclared_facts = {
            fact: p
            for fact, p in (added | state.facts).items()
            if not self.is_declared(fact[0], len(fact[1]))
        }
        state.checkpoint_facts = pack_value(self._migrate_facts(checkpoint, added))
        state.facts = self._migrate_facts(state.facts, added)

    def is_declared(self, name: str, arity: int) -> bool:
        return self._fluents.get(name, self._overrides.get(name)) == arity

    def is_shared(self, fact: Ground) -> bool:
        return fact[0] in self._shared_fluents and self.is_declared(fact[0], len(fact[1]))

    def _migrate_facts(self, facts: Changes, added: Changes) -> Changes:
        merged = self._initial_facts | added | diff_facts(self._old_initial_facts, facts)
        return {fact: p for fact, p in merged.items() if p and self.is_declared(fact[0], len(fact[1]))}


def derive_facts(axioms: Axioms, events: Iterable[Event]) -> dict[str, Changes]:
    """Return, by stream, the latest value of each fact that `events` change. No belief is computed."""
    worlds: dict[str, World] = {}
    facts: dict[str, Changes] = {}
    shared_facts: dict[str, Changes] = {}
    for event in events:
        if isinstance(event, End):
            worlds.pop(event.stream, None)
            facts.pop(event.stream, None)
        elif isinstance(event, Action | Fact):
            world = worlds.get(event.stream) or worlds.setdefault(event.stream, World(axioms))
            changes = world.apply_event(event)
            facts.setdefault(event.stream, {}).update(changes)
            if axioms.shared:
                scene_facts = shared_facts.setdefault(get_scene_name(event.stream), {})
                scene_facts |= update_scene_facts(axioms, {}, event.stream, changes)
    return {
        stream: changes | localize_facts(stream, shared_facts.get(get_scene_name(stream), {}))
        for stream, changes in facts.items()
    }


def has_durable_state(state: StreamState, initial_facts: Changes) -> bool:
    confirmed_time = state.now if state.clock.before_jump is None else state.clock.before_jump
    return bool(
        state.facts != initial_facts
        or state.undeclared_facts
        or state.unknown_facts
        or state.signals
        or state.offers
        or state.learned_needs
        or state.resources.holds
        or max(state.cooldowns.values(), default=-math.inf) > confirmed_time
    )


def shift_resource_times(state: ResourceState, offset: float) -> None:
    for hold in state.holds.values():
        hold.until += offset
    for entry in (entry for entries in state.queue.values() for entry in entries):
        entry.since += offset


def merge_scenes(scene: SceneGroupState, other: SceneGroupState) -> None:
    """Add `other`, which another model kept under the same name, to `scene`."""
    scene.facts = other.facts | scene.facts
    for assist_id, hold in other.resources.holds.items():
        if hold.is_open or assist_id not in scene.resources.holds:
            scene.resources.holds[assist_id] = hold
    scene.resources.queue.update(other.resources.queue)
    scene.clock_offsets.update(other.clock_offsets)
    scene.now = max(scene.now, other.now)


def anonymize_holds(state: ResourceState, stream: str) -> None:
    """Erase what a forgotten stream's assists were about. Their resources stay held."""
    for hold in state.holds.values():
        if hold.stream == stream:
            hold.key = "", ()
