"""Copying a stream between its own arrays, the workspace and the snapshot."""

from agent.mind.kernel.hypotheses import get_hypotheses, get_values, set_precision
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    FLUENT_ROWS,
    MAX_STATES,
    FactRow,
    FilterClock,
    HypothesisSet,
    PartialMatch,
    StreamArrays,
)
from agent.mind.kernel.match.excitation import find_end_row
from agent.mind.kernel.states import clear_states, copy_to_draft, intern_draft, intern_idle_state
from agent.mind.kernel.update.skips import clear_skip_layer
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import Vector
from rules.compiler.tables import ModelTables
from rules.events import MAX_ARGS
from rules.limits import HISTORY, SKIP_DEPTH

_MAX_RETAINED_STATES = MAX_STATES // 16  # from one event to the next


@kernel
def _copy_rows(model: ModelTables, target: Vector[PartialMatch], source: Vector[PartialMatch]) -> None:
    for i in range(model.n_excitation_rules):
        rule = model.excitation_rules[i]
        # Include the empty row that marks the end.
        for row in range(rule.first_row, min(find_end_row(source, rule) + 1, rule.end_row)):
            target[row] = source[row]


@kernel
def initialize_stream(model: ModelTables, workspace: Workspace, t: float) -> None:
    """Start a stream at time `t`, with one idle hypothesis and no history."""
    clock, hypotheses = workspace.clock, get_hypotheses(workspace)
    clock.now = clock.last_action_time = clock.grid_origin = t
    clock.last_action, clock.cell = model.n_actions, model.first_cell
    clock.n_actions = clock.n_history_facts = clock.n_fluents = 0
    for depth in range(SKIP_DEPTH):
        clear_skip_layer(clock.skips[depth])
    for row in range(model.n_rows):
        workspace.excitation.rows[row].mask = 0
    clear_states(workspace)
    hypotheses.n = 1
    hypotheses.state[0], hypotheses.weight[0] = intern_idle_state(workspace), 1.0
    fill_vector(hypotheses.values, 0.0, model.width)
    set_precision(model, workspace, False)


@kernel
def _are_facts_equal(a: Vector[FactRow], b: Vector[FactRow], n: int, compare_times: bool) -> bool:
    equal = True
    for row in range(n):
        equal &= (a[row].predicate == b[row].predicate) & (a[row].p == b[row].p)
        equal &= not compare_times or (a[row].t == b[row].t) & (a[row].serial == b[row].serial)
        for i in range(MAX_ARGS):
            equal &= a[row].args[i] == b[row].args[i]
    return equal


@kernel
def _are_facts_loaded(workspace: Workspace, clock: FilterClock, facts: Vector[FactRow]) -> bool:
    """Whether the workspace has exactly these facts, as after the previous event of the same stream."""
    loaded, loaded_facts = workspace.clock, workspace.match.facts
    return (
        (loaded.last_action_time, loaded.n_actions, loaded.n_history_facts, loaded.n_fluents)
        == (clock.last_action_time, clock.n_actions, clock.n_history_facts, clock.n_fluents)
        and _are_facts_equal(loaded_facts[:HISTORY], facts, min(clock.n_history_facts, HISTORY), True)
        and _are_facts_equal(loaded_facts[FLUENT_ROWS:], facts[HISTORY:], clock.n_fluents, False)
    )


@kernel
def load_stream(model: ModelTables, workspace: Workspace, arrays: StreamArrays) -> None:
    """Load a stream's arrays. The cached rates stay valid if its facts are already in the workspace."""
    clocks, facts, states, values, rows = arrays
    clock, hypotheses = clocks[0], get_hypotheses(workspace)
    if not _are_facts_loaded(workspace, clock, facts):
        copy_vector(workspace.match.facts, facts, min(clock.n_history_facts, HISTORY))
        copy_vector(workspace.match.facts[FLUENT_ROWS:], facts[HISTORY:], clock.n_fluents)
        workspace.rates.stale = True
    workspace.clock = clock
    workspace.rates.stale |= model.n_excitation_rules > 0
    _copy_rows(model, workspace.excitation.rows, rows)
    # If this stream can fill the state table, states from other streams would change its result.
    can_fill_table = model.max_active > 1 and model.hypotheses * model.n_intentions > MAX_STATES // 8
    if can_fill_table or not 0 < workspace.states.n <= _MAX_RETAINED_STATES:
        clear_states(workspace)
    hypotheses.n = clock.n_hypotheses
    for i in range(hypotheses.n):
        copy_to_draft(workspace, states[i])
        hypotheses.state[i], hypotheses.weight[i] = intern_draft(workspace), values[i, 0]
        copy_vector(get_values(model, hypotheses, i), values[i][1:], model.width)
    set_precision(model, workspace, False)


@kernel
def store_stream(model: ModelTables, workspace: Workspace, arrays: StreamArrays) -> None:
    clocks, facts, states, values, rows = arrays
    clock, hypotheses = workspace.clock, get_hypotheses(workspace)
    clock.n_hypotheses = hypotheses.n
    clocks[0] = clock
    copy_vector(facts, workspace.match.facts, min(clock.n_history_facts, HISTORY))
    copy_vector(facts[HISTORY:], workspace.match.facts[FLUENT_ROWS:], clock.n_fluents)
    _copy_rows(model, rows, workspace.excitation.rows)
    for i in range(hypotheses.n):
        states[i], values[i, 0] = workspace.states.items[hypotheses.state[i]], hypotheses.weight[i]
        copy_vector(values[i][1:], get_values(model, hypotheses, i), model.width)


@kernel
def compact_states(workspace: Workspace) -> None:
    """If the table is large, keep only the states in use, as `store_stream` and `load_stream` would."""
    states, hypotheses = workspace.states, get_hypotheses(workspace)
    if states.n <= _MAX_RETAINED_STATES:
        return
    for i in range(hypotheses.n):
        states.retained[i] = states.items[hypotheses.state[i]]
    clear_states(workspace)
    for i in range(hypotheses.n):
        copy_to_draft(workspace, states.retained[i])
        hypotheses.state[i] = intern_draft(workspace)


@kernel
def _copy_hypotheses(model: ModelTables, target: HypothesisSet, source: HypothesisSet) -> None:
    if not model.terminations_only:  # whose forecast does not modify the hypotheses
        target.n = source.n
        copy_vector(target.state, source.state, source.n)
        copy_vector(target.weight, source.weight, source.n)
        copy_vector(target.values, source.values, source.n * model.width)


@kernel
def take_snapshot(model: ModelTables, workspace: Workspace) -> None:
    """Save everything that a forecast modifies."""
    snapshot = workspace.snapshot
    snapshot.clock, snapshot.epoch = workspace.clock, workspace.rates.epoch
    _copy_rows(model, snapshot.rows, workspace.excitation.rows)
    _copy_hypotheses(model, snapshot.hypotheses, get_hypotheses(workspace))


@kernel
def restore_snapshot(model: ModelTables, workspace: Workspace) -> None:
    snapshot = workspace.snapshot
    workspace.clock = snapshot.clock
    _copy_rows(model, workspace.excitation.rows, snapshot.rows)
    _copy_hypotheses(model, get_hypotheses(workspace), snapshot.hypotheses)
    workspace.rates.stale |= workspace.rates.epoch != snapshot.epoch
