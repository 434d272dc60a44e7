"""One stream's filter and fluents, with the checkpoints and events needed to insert a late event."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from copy import deepcopy
from typing import NamedTuple, Self

from agent.mind.filter.arrays import FilterArrays
from agent.mind.filter.beliefs import StepForecast, read_path
from agent.mind.filter.engine import Engine
from agent.mind.filter.hypotheses import HypothesisList
from agent.mind.filter.interventions import BeliefEditor, skip_interval
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.output import FilterOutput
from agent.mind.filter.primitives import COMMIT, DETAIL, IN_ALTERNATIVES, IN_CHANGES, IN_ITEMS, MAX_SURPRISE
from agent.mind.state.event_log import (
    Assertion,
    EventLog,
    InactiveInterval,
    LogEntry,
    LoggedEvent,
    decode_entry,
)
from agent.mind.state.packing import pack_value, unpack_value
from agent.mind.state.records import FilterState, StreamState
from rules.clock import MAX_LATENESS
from rules.errors import InputError
from rules.events import Action, get_object_kind
from rules.world.state import Assignment, World, WorldSnapshot
from rules.world.store import Changes

# Two checkpoints are kept, so at least this many events can be replayed.
CHECKPOINT_INTERVAL = 64

_SKIPPED_INTERVAL = InactiveInterval(is_skipped=True)


class _Checkpoint(NamedTuple):
    """The state before an event. It is either decoded or packed, and without both it is the initial state."""

    t: float
    packed_facts: bytes | None = None
    packed_filter: bytes = b""
    world: WorldSnapshot | None = None
    arrays: FilterArrays | None = None

    def pack(self) -> _Checkpoint:
        if self.world is None:
            return self
        arrays = self.arrays.to_bytes() if self.arrays else None
        return _Checkpoint(
            self.t, pack_value(self.world.stored), pack_value((arrays, self.world.export_derived_state()))
        )

    def unpack(self, engine: Engine) -> _Checkpoint:
        if self.packed_facts is None:
            return self
        arrays, derived_state = unpack_value(self.packed_filter)
        world = WorldSnapshot.from_state(unpack_value(self.packed_facts), derived_state)
        return _Checkpoint(self.t, world=world, arrays=engine.decode_arrays(arrays) if arrays else None)


class History:
    def __init__(self, engine: Engine, detail: bool) -> None:
        self._engine = engine
        self._flags = DETAIL if detail else 0
        self.objects = ObjectTable(engine.names)
        self.log = EventLog([])
        self.skipped_until = (
            -math.inf
        )  # the interval from `t` to then is skipped, and logged with the next event
        self._checkpoints = [_Checkpoint(-math.inf)]
        self._restore_checkpoint(self._checkpoints[0])

    @classmethod
    def rebuild(cls, engine: Engine, detail: bool, state: StreamState, time_offset: float = 0.0) -> Self:
        """Replay the state's recent events from its checkpoint of the facts, under any model."""
        history = cls(engine, detail)
        if state.checkpoint_facts is not None:
            history.assign_facts(
                "", diff_facts(engine.axioms.initially, unpack_value(state.checkpoint_facts))
            )
        for entry in map(decode_entry, state.recent_events):
            history._append_event(entry.t + time_offset, entry.event)
        history.skipped_until = state.waited_until
        return history

    @classmethod
    def import_state(cls, engine: Engine, detail: bool, state: StreamState, stored: FilterState) -> Self:
        history = cls.__new__(cls)
        history._engine = engine
        history._flags = DETAIL if detail else 0
        history.objects = ObjectTable(engine.names)
        history.objects.import_state(stored.objects)
        history.log = EventLog(state.recent_events)
        history._checkpoints = [_Checkpoint(*fields) for fields in stored.checkpoints]
        history._checkpoints[0] = history._checkpoints[0]._replace(packed_facts=state.checkpoint_facts)
        history.t = stored.t
        history.skipped_until = state.waited_until
        history.arrays = engine.decode_arrays(stored.arrays)
        history.world = World.import_state(engine.axioms, state.facts, stored.world)
        history._unsent_changes = stored.unsent_changes
        if detail:  # lattices are not stored
            history._replay_events(0, [(entry.t, entry.event) for entry in history.log.read_from(0)])
        return history

    def export_state(self, state: StreamState) -> FilterState:
        """Write the facts and events to `state`, and return the rest. Both share data with this object."""
        self._checkpoints = first, *others = [checkpoint.pack() for checkpoint in self._checkpoints]
        state.facts = self.world.stored_facts
        state.checkpoint_facts = first.packed_facts
        state.recent_events = self.log.encode_entries()
        return FilterState(
            self.t,
            self.arrays.to_bytes(),
            self.objects.export_state(),
            self.world.export_derived_state(),
            self._unsent_changes,
            [(first.t, None, first.packed_filter), *(checkpoint[:3] for checkpoint in others)],
        )

    def fork_with_detail(self, min_event_count: int) -> tuple[History, list[LogEntry]]:
        """Return a copy with detail, rewound by at least `min_event_count` if possible, and the events to replay."""
        index = 1 if len(self.log) >= CHECKPOINT_INTERVAL + min_event_count else 0
        fork = History(self._engine, detail=True)
        fork.objects = deepcopy(self.objects)
        fork._checkpoints = [self._checkpoints[index]]
        fork._restore_checkpoint(self._checkpoints[index])
        return fork, self.log.read_from(index * CHECKPOINT_INTERVAL)

    def is_too_late(self, t: float) -> bool:
        if t >= self.t - MAX_LATENESS:
            return t < self._checkpoints[0].t
        # Interventions have the stream's present time, which a backlog of events may be far behind.
        times = (
            entry.t
            for entry in reversed(self.log)
            if not isinstance(entry.event, InactiveInterval | Assertion)
        )
        return t < max(next(times, self.t) - MAX_LATENESS, self._checkpoints[0].t)

    def build_lateness_error(self, t: float) -> InputError:
        return InputError(
            f"too late: t={t} is behind the stream's t={self.t} by more than {MAX_LATENESS:g} s or "
            f'{CHECKPOINT_INTERVAL} events; if its clock restarted, send {{"end": true}} first'
        )

    def insert_event(self, t: float, event: LoggedEvent) -> tuple[FilterOutput, Changes]:
        """Return the filter's output after the stream's latest event, and the fluents that changed."""
        if t >= self.t:
            if self.skipped_until > self.t and t > self.t and event != _SKIPPED_INTERVAL:
                self._append_event(min(t, self.skipped_until), _SKIPPED_INTERVAL)
            return self._append_event(t, event)
        before = dict(self.world.facts)
        index = 1 if len(self._checkpoints) > 1 and t >= self._checkpoints[1].t else 0
        events = [(entry.t, entry.event) for entry in self.log.read_from(index * CHECKPOINT_INTERVAL)]
        position = bisect_right(events, t, key=lambda pair: pair[0])
        earlier, later = events[:position], events[position:]
        if later[0][1] == _SKIPPED_INTERVAL:  # the event divides it
            earlier.append((t, _SKIPPED_INTERVAL))
        output = self._replay_events(index, [*earlier, (t, event)])
        surprise = output.surprise
        for entry in later:
            self._append_event(*entry)
        output.surprise = surprise
        return output, diff_facts(before, self.world.facts)

    def commit_interval(self, t: float) -> None:
        """Count the interval up to `t` as evidence, so that a later `skip_interval` begins there."""
        if t > max(self.t, self.skipped_until):
            self.insert_event(t, InactiveInterval(is_skipped=False))

    def skip_interval(self, t: float) -> None:
        """Make the interval since the latest entry, up to `t`, no evidence. An event within it is not late."""
        self.skipped_until = max(self.skipped_until, t)

    def clamp_times(self, t: float) -> None:
        """Move every event that is later than `t` to `t`."""
        self.skipped_until = min(self.skipped_until, t)
        if self._checkpoints[0].t > t:
            world = self._checkpoints[0].unpack(self._engine).world
            self._checkpoints[0] = _Checkpoint(-math.inf, world=world)
        self._replay_events(0, [(min(entry.t, t), entry.event) for entry in self.log.read_from(0)])

    def assign_facts(self, stream: str, facts: Changes) -> Changes:
        """Set probabilities at the time of the latest event, so that no event becomes late."""
        if not facts:
            return {}
        if self.log:
            return self._append_event(self.t, Assignment(stream, self.t, facts))[1]
        changes = self.world.assign_fluents(facts)
        self._checkpoints = [_Checkpoint(-math.inf, world=self.world.take_snapshot())]
        self._unsent_changes = dict(self.world.facts)
        return changes

    def predict_output(self, t: float) -> FilterOutput:
        """Return the output if no event occurs until `t`. Changes nothing."""
        self._engine.update(self._get_arrays(t), self._encode_tick(t), self._flags)
        return self._engine.forecast()

    def forecast_path(self, t: float) -> list[StepForecast]:
        """Return the likeliest next actions if no event occurs until `t`. Changes nothing."""
        self._engine.forecast_path(self._get_arrays(t), self._encode_tick(t), self._flags)
        return read_path(self._engine, self.objects)

    def predict_hypotheses(self, t: float) -> HypothesisList:
        """Return the hypotheses if no event occurs until `t`. Changes nothing."""
        return self._engine.predict_hypotheses(self._get_arrays(t), self._encode_tick(t), self._flags)

    def _get_arrays(self, t: float) -> FilterArrays:
        """Return the arrays after the interval up to `t` that is skipped but not yet logged."""
        if self.skipped_until <= self.t or t <= self.t:
            return self.arrays
        arrays = self.arrays._replace(clock=self.arrays.clock.copy())
        skip_interval(self._engine.program.tables[0], arrays.clock[0], min(t, self.skipped_until))
        return arrays

    def _encode_tick(self, t: float) -> list[float]:
        return self._engine.encoder.encode_event(max(t, self.t), None, self._unsent_changes, self.objects)

    def _restore_checkpoint(self, checkpoint: _Checkpoint) -> None:
        checkpoint = checkpoint.unpack(self._engine)
        self.t = checkpoint.t
        self.arrays = checkpoint.arrays.copy() if checkpoint.arrays else self._engine.create_arrays()
        axioms = self._engine.axioms
        self.world = World(axioms, checkpoint.world) if checkpoint.world else self._engine.create_world()
        # The kernel receives the initial fluents with the first event that it commits.
        has_committed = checkpoint.arrays and checkpoint.arrays.clock["n_hypotheses"]
        self._unsent_changes = {} if has_committed else dict(self.world.facts)

    def _replay_events(
        self, checkpoint_index: int, events: Iterable[tuple[float, LoggedEvent]]
    ) -> FilterOutput:
        """Replace everything after a checkpoint with `events`."""
        del self._checkpoints[checkpoint_index + 1 :]
        self.log.truncate(checkpoint_index * CHECKPOINT_INTERVAL)
        self._restore_checkpoint(self._checkpoints[-1])
        outputs = [self._append_event(t, event)[0] for t, event in events]
        return outputs[-1] if outputs else self.predict_output(0.0)

    def _append_event(self, t: float, event: LoggedEvent) -> tuple[FilterOutput, Changes]:
        engine, log = self._engine, self.log
        if len(log.encoded) + len(log.recent) == CHECKPOINT_INTERVAL * len(self._checkpoints):
            self._add_checkpoint()
        own_action = None
        if isinstance(event, Action):
            changes = self.world.apply_action(event)
            if event.by is None:
                own_action = event
        elif isinstance(event, (InactiveInterval, Assertion)):
            return self._append_intervention(t, event), {}
        else:
            changes = self.world.apply_event(event)
        unsent = self._unsent_changes
        encoded = engine.encoder.encode_event(
            t, own_action, unsent | changes if unsent else changes, self.objects
        )
        # An event that no rule reads leaves the filter untouched, including the cells of its grid.
        is_relevant = len(encoded) > IN_ITEMS
        if not engine.update(self.arrays, encoded, self._flags | COMMIT if is_relevant else self._flags):
            self.arrays = self.arrays.ensure_fluent_capacity(int(encoded[IN_CHANGES]))
            engine.update(self.arrays, encoded, self._flags | COMMIT)
        output = engine.forecast()
        if is_relevant and unsent:
            self._unsent_changes = {}
        credit = None
        if encoded[IN_ALTERNATIVES]:
            credit = output.best_statements.tolist()
        elif own_action:
            output.surprise = MAX_SURPRISE
        log.recent.append(
            LogEntry(t, event, credit, engine.read_lattice() if self._flags and is_relevant else None)
        )
        self.t = t
        return output, changes

    def _append_intervention(self, t: float, event: InactiveInterval | Assertion) -> FilterOutput:
        engine, lattice = self._engine, None
        tables = engine.program.tables[0]
        if event == _SKIPPED_INTERVAL:
            skip_interval(tables, self.arrays.clock[0], t)
        else:
            self.arrays = self.arrays.ensure_fluent_capacity(len(self._unsent_changes))
            engine.update(self.arrays, self._encode_tick(t), self._flags | COMMIT)
            lattice = engine.read_lattice() if self._flags else None
            self._unsent_changes = {}
        # An edited model may lack the intention, or give it fewer arguments.
        if isinstance(event, Assertion) and event.intention in engine.names.intentions:
            index = engine.names.intentions.index(event.intention)
            args = tuple(map(self._get_asserted_object_id, event.args[: engine.intention_arities[index]]))
            editor = BeliefEditor(tables, self.arrays, index, args)
            if event.holds:
                editor.assert_intention(t - event.max_age)
            else:
                editor.deny_intention()
        self.log.recent.append(LogEntry(t, event, None, lattice))
        self.t = t
        return self.predict_output(t)

    def _get_asserted_object_id(self, name: str) -> int:
        """The kernel matches only the model's kinds to instances, so another kind means its latest instance."""
        if name not in self._engine.names.objects:
            events = (entry.event for entry in reversed(self.log))
            args = (arg for event in events if isinstance(event, Action | Assertion) for arg in event.args)
            name = next((arg for arg in args if get_object_kind(arg) == name), name)
        return self.objects.get_id(name)

    def _add_checkpoint(self) -> None:
        self._checkpoints.append(
            _Checkpoint(self.t, world=self.world.take_snapshot(), arrays=self.arrays.copy())
        )
        if len(self._checkpoints) > 2:
            del self._checkpoints[0]
            self.log.drop_oldest(CHECKPOINT_INTERVAL)
        if self.objects.needs_compaction:
            all_arrays = (checkpoint.unpack(self._engine).arrays for checkpoint in self._checkpoints)
            self.objects.remove_unused_ids(
                i for arrays in all_arrays if arrays for i in arrays.list_object_ids()
            )


def diff_facts(before: Changes, after: Changes) -> Changes:
    """Return the changes that turn `before` into `after`."""
    return {fact: after.get(fact, 0.0) for fact in before | after if before.get(fact) != after.get(fact)}
