"""Incremental matching of excitation rules: counts of partial matches jump at events and decay between them."""

import math

from agent.mind.kernel.hypotheses import get_hypotheses
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import JumpList, PartialMatch
from agent.mind.kernel.match.merging import MAX_COUNT, merge_partial_matches
from agent.mind.kernel.match.patterns import bind_pattern
from agent.mind.kernel.match.timing import compute_extension_weight, is_expired, is_within_limits
from agent.mind.kernel.vectors import fill_vector
from agent.mind.kernel.workspace import ExcitationWorkspace, Workspace
from rules.compiler.records import FloatVector, IntVector, Vector
from rules.compiler.tables import NONE, ExcitationRule, ModelTables
from rules.limits import ROWS, TERMS, VARIABLES

# Decay factors over one cell: at its end, on average, on average after an event within it, and 1.
# An early event has longer to act, so the third is the mean over ages with a triangular weight.
AT_END, ON_AVERAGE, AFTER_EVENT, NO_DECAY = range(4)


@kernel
def compute_curve_mean(first: float, last: float, x: float) -> float:
    """Return the mean of a curve that decays from `first` to `last`, which is `first * exp(-x)`."""
    return first * (1 - x / 2 + x * x / 6) if x < 1e-3 else (first - last) / x


@kernel
def compute_mean_decay(x: float) -> float:
    """Return the mean of exp(-u) for u from 0 to `x`."""
    return compute_curve_mean(1.0, math.exp(-x), x)


@kernel
def set_decay_factors(model: ModelTables, workspace: Workspace, span: float) -> None:
    decay = workspace.excitation.decay
    for i in range(model.n_excitation_rules):
        x = span / model.excitation_rules[i].decay
        decay[AT_END, i], decay[ON_AVERAGE, i] = math.exp(-x), compute_mean_decay(x)
        decay[AFTER_EVENT, i], decay[NO_DECAY, i] = compute_mean_decay(2 * x / 3), 1.0


@kernel
def find_end_row(rows: Vector[PartialMatch], rule: ExcitationRule) -> int:
    """Return the end index of the rule's rows in use, which are contiguous from `first_row`."""
    row = rule.first_row
    while row < rule.end_row and rows[row].mask != 0:
        row += 1
    return row


@kernel
def decay_rows(model: ModelTables, workspace: Workspace) -> None:
    rows = workspace.excitation.rows
    for i in range(model.n_excitation_rules):
        for row in range(model.excitation_rules[i].first_row, find_end_row(rows, model.excitation_rules[i])):
            count = rows[row].count * workspace.excitation.decay[AT_END, i]
            rows[row].count = count if count > 1e-30 else 0.0


@kernel
def decay_values(
    model: ModelTables, workspace: Workspace, values: FloatVector, level: int, result: FloatVector
) -> None:
    decay = workspace.excitation.decay
    for row in range(model.n_latent_rows):
        result[row] = values[row] * decay[level, model.row_rule[row]] if values[row] > 1e-30 else 0.0
    for column in range(model.n_latent_rows, model.width):
        result[column] = values[column]


@kernel
def get_mean_count(model: ModelTables, workspace: Workspace, row: int, values: FloatVector) -> float:
    """Return a row's mean count over the cell. `values` are a hypothesis's, already averaged."""
    if row < model.n_latent_rows:
        return values[row]
    return workspace.excitation.rows[row].count * workspace.excitation.decay[ON_AVERAGE, model.row_rule[row]]


@kernel
def _extend_match(rule: ExcitationRule, match: PartialMatch, term: int, args: IntVector, t: float) -> bool:
    """Add an event to `match` as `term`, if it fits. Clear the times and variables that are no longer needed."""
    if match.mask >> term & 1 or rule.needs[term] & ~match.mask or not is_within_limits(rule, match, term, t):
        return False
    if not bind_pattern(rule.args[term], args, match.bound):
        return False
    match.mask |= 1 << term
    match.times[term] = t
    for i in range(TERMS):
        if not rule.keep_times[match.mask] >> i & 1:
            match.times[i] = 0.0
    for variable in range(VARIABLES):
        if not rule.keep_variables[match.mask] >> variable & 1:
            match.bound[variable] = 0
    return True


@kernel
def _is_same_match(a: PartialMatch, b: PartialMatch) -> bool:
    if a.mask != b.mask:
        return False
    equal = True
    for i in range(TERMS):
        equal &= a.times[i] == b.times[i]
    for variable in range(VARIABLES):
        equal &= a.bound[variable] == b.bound[variable]
    return equal


@kernel
def _find_row_to_evict(excitation: ExcitationWorkspace, rule: ExcitationRule, t: float) -> int:
    """Among the rows that are not pinned, return an expired one, or else the one with the smallest count."""
    evicted, min_count = NONE, math.inf
    for row in range(rule.first_row, rule.end_row):
        count = -1.0 if is_expired(rule, excitation.rows[row], t) else excitation.rows[row].count
        if count < min_count and excitation.pinned[row] != excitation.pin:
            evicted, min_count = row, count
    return evicted


@kernel
def _find_or_add_row(
    model: ModelTables, workspace: Workspace, rule: ExcitationRule, match: PartialMatch, t: float
) -> int:
    rows, row = workspace.excitation.rows, rule.first_row
    while row < rule.end_row and rows[row].mask != 0:
        if _is_same_match(rows[row], match):
            return row
        row += 1
    if row == rule.end_row:
        row = _find_row_to_evict(workspace.excitation, rule, t)
        if row == NONE:
            return NONE
    elif row + 1 < rule.end_row:
        rows[row + 1].mask = 0  # Later rows hold stale data from another stream or a forecast.
    complete = (1 << rule.n_terms) - 1
    workspace.rates.stale |= match.mask == complete or rows[row].mask == complete
    rows[row] = match
    rows[row].count = 0.0
    if row < model.n_latent_rows:
        hypotheses = get_hypotheses(workspace)
        for i in range(hypotheses.n):
            hypotheses.values[i * model.width + row] = 0.0
    return row


@kernel
def plan_jumps(
    model: ModelTables, workspace: Workspace, jumps: JumpList, predicate: int, args: IntVector, t: float
) -> None:
    """Fill `jumps` with the increments that this event would cause. A source of NONE starts a new match."""
    jumps.n = 0
    excitation, rows = workspace.excitation, workspace.excitation.rows
    for mention in range(model.first_mention[predicate], model.first_mention[predicate + 1]):
        rule, first = model.excitation_rules[model.mentions[mention]], jumps.n
        if rule.n_kernels:
            merge_partial_matches(model, workspace, rule, find_end_row(rows, rule), t)
        for term in range(rule.n_terms):
            if rule.predicate[term] != predicate:
                continue
            for row in range(rule.first_row - 1, find_end_row(rows, rule)):
                match, is_new = excitation.candidates[jumps.n], row < rule.first_row
                if is_new:
                    match.mask = 0
                    fill_vector(match.bound, 0, VARIABLES)
                else:
                    excitation.candidates[jumps.n] = rows[row]
                if jumps.n + 1 < ROWS and _extend_match(rule, match, term, args, t):
                    jumps.source[jumps.n] = NONE if is_new else row
                    if not is_new:
                        excitation.pinned[row] = excitation.pin
                        jumps.weight[jumps.n] = compute_extension_weight(rule, rows[row], term, t)
                    jumps.n += 1
        # Target rows are allocated afterwards, so that the event cannot extend a match that it created.
        for i in range(first, jumps.n):
            jumps.target[i] = _find_or_add_row(model, workspace, rule, excitation.candidates[i], t)
            if jumps.target[i] != NONE:
                excitation.pinned[jumps.target[i]] = excitation.pin


@kernel
def apply_jumps_to_values(
    model: ModelTables, workspace: Workspace, index: int, values: FloatVector, repeats: float, level: int
) -> None:
    """Apply `jumps[index]` to one hypothesis, `repeats` times. New matches have the decay factor `level`."""
    jumps, increments = workspace.excitation.jumps[index], workspace.excitation.increments
    for i in range(jumps.n):
        if 0 <= jumps.target[i] < model.n_latent_rows:
            initial, source = (
                workspace.excitation.decay[level, model.row_rule[jumps.target[i]]],
                jumps.source[i],
            )
            increments[i] = repeats * (initial if source == NONE else jumps.weight[i] * values[source])
    for i in range(jumps.n):
        if 0 <= jumps.target[i] < model.n_latent_rows:
            values[jumps.target[i]] = min(values[jumps.target[i]] + increments[i], MAX_COUNT)


@kernel
def apply_jumps_to_rows(workspace: Workspace, first: int, end: int, by_posterior: bool) -> None:
    """Apply `jumps[first:end]` to the rows as alternatives: all increments use the counts before any of them."""
    rows, increments = workspace.excitation.rows, workspace.excitation.increments
    for applying in range(2):
        n = 0
        for index in range(first, end):
            jumps = workspace.excitation.jumps[index]
            weight = workspace.update.alternatives[index].posterior if by_posterior else 1.0
            for i in range(min(jumps.n, ROWS - n)):
                source, target = jumps.source[i], jumps.target[i]
                if not applying:
                    increments[n] = weight * (1.0 if source == NONE else jumps.weight[i] * rows[source].count)
                elif target != NONE:
                    rows[target].count = min(rows[target].count + increments[n], MAX_COUNT)
                n += 1
