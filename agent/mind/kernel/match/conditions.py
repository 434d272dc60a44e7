"""The truth value of a rule's conditions: a join over recent actions, fluents and one state's intentions."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    FLUENT_ROWS,
    IDLE_ROW,
    LITERAL_CACHE_SIZE,
    MAX_FACTS,
    MAX_LIST,
    SLOT_ROWS,
    TIME_ROWS,
    BodyMatch,
    DiscreteState,
    VariableBinding,
)
from agent.mind.kernel.match.patterns import bind_pattern, resolve_pattern
from agent.mind.kernel.match.prefilter import evaluate_tests, prefilter_bodies
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import MatchWorkspace, Workspace
from rules.compiler.records import IntVector, Vector
from rules.compiler.tables import NONE, BodyRow, LiteralRow, ModelTables
from rules.events import MAX_ARGS
from rules.limits import CONDITIONS, HISTORY, VARIABLES

_CURSOR_START = -2
_MIN_CACHED_FLUENTS = 16  # with fewer, a scan is as fast as the literal cache


@kernel
def compute_time_mask(model: ModelTables, workspace: Workspace, t: float) -> int:
    """Return a bit mask of the model's times of day that hold at `t`."""
    second = (t + workspace.clock.utc_offset) % 86400.0
    mask = 0
    for i in range(model.n_times):
        start, stop = model.times_of_day[i, 0], model.times_of_day[i, 1]
        if (start <= second < stop) if start < stop else (second >= start or second < stop):
            mask |= 1 << i
    return mask


@kernel
def _link_fact(match: MatchWorkspace, row: int) -> None:
    predicate = match.facts[row].predicate
    match.older[row] = match.newest[predicate]
    match.newest[predicate] = row


@kernel
def assert_fact(workspace: Workspace, row: int, predicate: int, p: float) -> None:
    """Link `row` as a fact that holds now with probability `p`. Its arguments are not changed."""
    fact = workspace.match.facts[row]
    fact.predicate, fact.p = predicate, p
    fact.t, fact.serial = workspace.clock.last_action_time, workspace.clock.n_actions
    _link_fact(workspace.match, row)


@kernel
def link_facts(model: ModelTables, workspace: Workspace) -> None:
    """Build each predicate's linked list of facts, newest first."""
    clock, match = workspace.clock, workspace.match
    fill_vector(match.newest, NONE, model.n_predicates)
    for n in range(max(0, clock.n_history_facts - HISTORY), clock.n_history_facts):
        _link_fact(match, n % HISTORY)
    for row in range(FLUENT_ROWS, FLUENT_ROWS + clock.n_fluents):
        assert_fact(workspace, row, match.facts[row].predicate, match.facts[row].p)
    for i in range(model.n_times):
        if match.time_mask >> i & 1:
            assert_fact(workspace, TIME_ROWS + i, model.idle + 1 + i, 1.0)


@kernel
def index_facts(model: ModelTables, workspace: Workspace) -> None:
    link_facts(model, workspace)
    evaluate_tests(model, workspace)


@kernel
def assume_state(model: ModelTables, workspace: Workspace, state: DiscreteState) -> None:
    """Add the state's intentions to the facts, until `retract_state`."""
    for i in range(state.n):
        slot, fact = state.slots[i], workspace.match.facts[SLOT_ROWS + i]
        copy_vector(fact.args, slot.bound, MAX_ARGS)
        fact.step = slot.step
        assert_fact(workspace, SLOT_ROWS + i, model.n_actions + 1 + slot.intention, 1.0)
    if state.n == 0:
        assert_fact(workspace, IDLE_ROW, model.idle, 1.0)


@kernel
def retract_state(model: ModelTables, workspace: Workspace, state: DiscreteState) -> None:
    for i in range(state.n):
        workspace.match.newest[model.n_actions + 1 + state.slots[i].intention] = NONE
    workspace.match.newest[model.idle] = NONE


@kernel
def _find_next_fact(workspace: Workspace, literal: LiteralRow, depth: int) -> int:
    """Return the row of the next fact that matches `literal`, with its bindings in `stack[depth + 1]`."""
    match, clock = workspace.match, workspace.clock
    cursor = match.cursor[depth]
    row = match.newest[literal.predicate] if cursor == _CURSOR_START else match.older[cursor]
    while row != NONE:
        fact = match.facts[row]
        lag = clock.n_actions - fact.serial
        if lag > literal.max_lag or clock.last_action_time - fact.t > literal.max_age:
            return NONE
        if lag >= literal.min_lag and (literal.step == NONE or literal.step == fact.step):
            match.stack[depth + 1] = match.stack[depth]
            if bind_pattern(literal.args, fact.args, match.stack[depth + 1].bound):
                match.cursor[depth] = row
                return row
        row = match.older[row]
    return NONE


@kernel
def _has_free_variable(literal: LiteralRow, bound: IntVector) -> bool:
    for i in range(MAX_ARGS):
        if literal.args[i] < 0 and bound[-1 - literal.args[i]] == 0:
            return True
    return False


@kernel
def _scan_absence(workspace: Workspace, literal: LiteralRow, depth: int) -> float:
    """Return the probability that no fact matches `literal`."""
    absent = 1.0
    while absent > 0:
        row = _find_next_fact(workspace, literal, depth)
        if row == NONE:
            break
        absent *= 1 - workspace.match.facts[row].p
    return absent


@kernel
def _get_absence(workspace: Workspace, literal: LiteralRow, depth: int) -> float:
    """Cache `_scan_absence`, since a join of earlier literals repeats the same arguments."""
    match = workspace.match
    if depth < 2 or workspace.clock.n_fluents < _MIN_CACHED_FLUENTS:
        return _scan_absence(workspace, literal, depth)
    resolve_pattern(literal.args, match.stack[depth].bound, match.literal_args)
    index = 0
    for i in range(MAX_ARGS):
        index = (31 * index + match.literal_args[i]) % LITERAL_CACHE_SIZE
    entry = match.literal_cache[(index + 1021 * depth) % LITERAL_CACHE_SIZE]
    key = match.solve_count * (CONDITIONS + 2) + depth
    is_cached = entry.key == key
    for i in range(MAX_ARGS):
        is_cached &= entry.args[i] == match.literal_args[i]
    if not is_cached:
        copy_vector(entry.args, match.literal_args, MAX_ARGS)
        entry.key, entry.absent = key, _scan_absence(workspace, literal, depth)
    return entry.absent


@kernel
def _advance_literal(workspace: Workspace, literal: LiteralRow, depth: int) -> float:
    """Return the truth value of the literal's next solution, or 0 if there is none."""
    match = workspace.match
    if not literal.negated and _has_free_variable(literal, match.stack[depth].bound):
        row = _find_next_fact(workspace, literal, depth)
        return 0.0 if row == NONE else match.facts[row].p
    # A literal that binds nothing has one solution, or later literals would count once for each fact.
    if match.cursor[depth] != _CURSOR_START:
        return 0.0
    absent = _get_absence(workspace, literal, depth)
    match.cursor[depth] = NONE
    match.stack[depth + 1] = match.stack[depth]
    return absent if literal.negated else 1 - absent


@kernel
def _add_grounding(match: MatchWorkspace, n: int, new: VariableBinding, exported: int) -> int:
    """Groundings that agree on the `exported` variables are combined by noisy-or. Return their number.

    The search begins at the latest one, since a join repeats either it or all of them in their order.
    """
    groundings = match.groundings
    for offset in range(n):
        i = match.latest_grounding + offset
        i = i - n if i >= n else i
        equal = True
        for variable in range(VARIABLES):
            equal &= not exported >> variable & 1 or groundings[i].bound[variable] == new.bound[variable]
        if equal:
            groundings[i].truth = 1 - (1 - groundings[i].truth) * (1 - new.truth)
            match.latest_grounding = i
            return n
    if n == MAX_FACTS:
        return n
    groundings[n] = new
    match.latest_grounding = n
    return n + 1


@kernel
def solve_body(model: ModelTables, workspace: Workspace, body: BodyRow) -> int:
    """Fill `groundings` with the solutions that extend the bindings in `stack[0]`. Return their number."""
    match = workspace.match
    match.cursor[0] = _CURSOR_START
    match.solve_count += 1
    n = depth = 0
    while depth >= 0:
        if depth == body.end_literal - body.first_literal:
            n = _add_grounding(match, n, match.stack[depth], body.exported)
            if body.exported == 0 and match.groundings[0].truth == 1:
                break
            depth -= 1
            continue
        truth = _advance_literal(workspace, model.literals[body.first_literal + depth], depth)
        if truth > 0:
            depth += 1
            match.stack[depth].truth *= truth
            match.cursor[depth] = _CURSOR_START
        else:
            depth -= 1
    return n


@kernel
def _add_match(matches: Vector[BodyMatch], n: int, body: BodyRow, truth: float) -> int:
    matches[n].first_rule, matches[n].end_rule, matches[n].truth = body.first_rule, body.end_rule, truth
    return min(n + 1, MAX_LIST - 1)


@kernel
def match_group(model: ModelTables, workspace: Workspace, group: int, step: int) -> int:
    """Fill `matches` for a group of bodies whose owner is at `step`. Return the number of matches."""
    match, n = workspace.match, 0
    for i in range(model.first_body[group], prefilter_bodies(model, match, group)):
        body = model.bodies[match.passing[i]]
        if body.step != NONE and body.step != step:
            continue
        if body.first_literal == body.end_literal and body.exported == 0:
            n = _add_match(match.matches, n, body, match.passing_truth[i])
            continue
        match.stack[0].truth = match.passing_truth[i]
        fill_vector(match.stack[0].bound, 0, VARIABLES)
        for j in range(solve_body(model, workspace, body)):
            copy_vector(match.matches[n].bound, match.groundings[j].bound, VARIABLES)
            n = _add_match(match.matches, n, body, match.groundings[j].truth)
    return n
