"""Fluents that follow a measured signal, with hysteresis in value and in time."""

import math
from collections.abc import Iterable, Iterator, Mapping

from rules.events import End, Event, Fact, Signals
from rules.syntax.nodes import Share, SignalFluent
from rules.world.derived_signals import (
    DerivedSignals,
    DerivedState,
    SignalTest,
    SignalValues,
    advance_clock,
    compile_test,
    get_max_interval,
)
from rules.world.state import Assignment, get_event_time

type GateStates = dict[str, tuple[bool, float]]  # by fluent: whether it holds, and when that changes

_MAX_SIGNALS = 256


class _GateRule:
    def __init__(self, rule: SignalFluent) -> None:
        self.name = rule.fluent.name
        self.start = compile_test(rule.start)
        self.stop = compile_test(rule.stop) if rule.stop else None
        self.start_delay = rule.start.seconds or 0.0
        self.stop_delay = (rule.stop or rule.start).seconds or 0.0
        signals = [test.signal for test in (rule.start, rule.stop) if test]
        self.reads_only_shares = all(isinstance(signal, Share) for signal in signals)
        # A share is lost after one window without samples.
        self.timeout = rule.start.signal.seconds if isinstance(rule.start.signal, Share) else math.inf


class SignalRules:
    """A model's signal fluents, compiled once for all streams."""

    def __init__(self, rules: list[SignalFluent]) -> None:
        self.gates = [_GateRule(rule) for rule in rules]
        self.derived = DerivedSignals(test for rule in rules for test in (rule.start, rule.stop) if test)


class _Gate:
    """One such fluent in one stream. It changes at `flips_at`, unless later values cancel that."""

    __slots__ = ("flips_at", "holds", "rule")

    def __init__(self, rule: _GateRule, holds: bool, flips_at: float) -> None:
        self.rule = rule
        self.holds = holds
        self.flips_at = flips_at

    def update_state(self, t: float, values: SignalValues) -> bool:
        """Return whether `flips_at` has changed."""
        rule, previous = self.rule, self.flips_at
        starts = _is_satisfied(rule.start, values)
        if self.holds:
            stops = _is_satisfied(rule.stop, values) if rule.stop else not starts
            should_flip, delay = stops or values.get(rule.start[0]) is None, rule.stop_delay
        else:
            should_flip = starts and not (rule.stop and _is_satisfied(rule.stop, values))
            delay = rule.start_delay
        self.flips_at = min(previous, t + delay) if should_flip else math.inf
        return self.flips_at != previous


def _is_satisfied(test: SignalTest, values: SignalValues) -> bool:
    key, compare, threshold = test
    return (value := values.get(key)) is not None and compare(value, threshold)


class SignalMonitor:
    """One stream's signal fluents. A signal keeps its value until the next sample; a lost one ends the fluent.

    It updates `signals` and `derived` in place.
    """

    def __init__(
        self,
        rules: SignalRules,
        signals: SignalValues,
        derived: DerivedState,
        gate_states: Mapping[str, tuple[bool, float]] = frozendict(),
    ) -> None:
        self._derived_signals, self._signals, self._state = rules.derived, signals, derived
        rules.derived.adapt_state(derived)
        self._values = signals | derived.values
        self._conditions_met = rules.derived.evaluate_conditions(self._values)
        self._due_at = self._compute_due_time()
        self._gates = [_Gate(rule, *gate_states.get(rule.name, (False, math.inf))) for rule in rules.gates]
        self._sample_gates = [gate for gate in self._gates if not gate.rule.reads_only_shares]
        self._update_deadline()

    @property
    def deadline(self) -> float:
        """When `process_deadline` is next due."""
        if self._timeout == math.inf:
            return self._flips_at
        return min(self._flips_at, self._state.sampled_at + self._timeout)

    def export_gates(self) -> GateStates:
        return {gate.rule.name: (gate.holds, gate.flips_at) for gate in self._gates}

    def list_stable_fluents(self) -> list[str]:
        """Return the fluents that agree with a known value of their signal."""
        return [
            gate.rule.name
            for gate in self._gates
            if gate.flips_at == math.inf and self._values.get(gate.rule.start[0]) is not None
        ]

    def handle_sample(self, t: float, signals: Mapping[str, float | None]) -> None:
        values = self._values
        for name, value in signals.items():
            if name in self._signals or len(self._signals) < _MAX_SIGNALS:
                values[name] = self._signals[name] = None if value is None else float(value)
        if not self._derived_signals.is_empty and self._update_derived(t, signals):
            self.update_gates(t)
            return
        has_changed = False
        for gate in self._sample_gates:
            has_changed |= gate.update_state(t, values)
        if has_changed:
            self._update_deadline()

    def update_gates(self, t: float) -> None:
        for gate in self._gates:
            gate.update_state(t, self._values)
        self._update_deadline()

    def process_deadline(self, t: float) -> tuple[str, bool] | None:
        """Return the first fluent that changes by `t`, with its new value."""
        for gate in self._gates:
            key = gate.rule.start[0]
            if self._state.sampled_at + gate.rule.timeout <= t and self._can_time_out(gate):
                self._values[key] = self._state.values[key] = None
                self.update_gates(t)
        flipped = next((gate for gate in self._gates if gate.flips_at <= t), None)
        if flipped is None:
            return None
        flipped_at = flipped.flips_at
        flipped.holds, flipped.flips_at = not flipped.holds, math.inf
        flipped.update_state(flipped_at, self._values)
        self._update_deadline()
        return flipped.rule.name, flipped.holds

    def _update_derived(self, t: float, signals: Mapping[str, float | None]) -> bool:
        """Return whether a share has a new value. Shares are integrated only if one is due or its input changes."""
        derived, state = self._derived_signals, self._state
        now = state.elapsed + (t - state.sampled_at if -math.inf < state.sampled_at < t else 0.0)
        derived.update_slopes(state, now, signals, self._values)
        conditions_met, updates = derived.evaluate_conditions(self._values), None
        if (
            now >= self._due_at
            or conditions_met != self._conditions_met
            or now - state.elapsed > get_max_interval(state)
        ):
            updates = derived.integrate_shares(state, now, self._conditions_met)
            self._conditions_met = conditions_met
        advance_clock(state, t, now)
        if updates:
            self._values |= updates
            self._due_at = self._compute_due_time()
        return bool(updates)

    def _compute_due_time(self) -> float:
        return min((share.due_at for share in self._state.shares.values()), default=math.inf)

    def _can_time_out(self, gate: _Gate) -> bool:
        return gate.holds and gate.rule.timeout < math.inf and self._values[gate.rule.start[0]] is not None

    def _update_deadline(self) -> None:
        self._flips_at = self._timeout = math.inf
        for gate in self._gates:
            if gate.flips_at < self._flips_at:
                self._flips_at = gate.flips_at
            if gate.rule.timeout < self._timeout and self._can_time_out(gate):
                self._timeout = gate.rule.timeout


def convert_signals_to_facts(
    fluents: list[SignalFluent], events: Iterable[Event | Assignment]
) -> Iterator[Event | Assignment]:
    """Yield one stream's time-ordered `events`, with the signals replaced by the facts that they produce."""
    rules = SignalRules(fluents)
    monitor = SignalMonitor(rules, {}, DerivedState())
    for event in events:
        while (t := monitor.deadline) < math.inf and t <= get_event_time(event):
            if change := monitor.process_deadline(t):
                yield Fact(event.stream, t, *change)
        if isinstance(event, End):
            monitor = SignalMonitor(rules, {}, DerivedState())
        if isinstance(event, Signals):
            monitor.handle_sample(event.t, event.signals)
        else:
            yield event
