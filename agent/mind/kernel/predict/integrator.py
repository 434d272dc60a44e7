"""Integration of an interval without actions, cell by cell, for the filter and for the forecast.

Within a cell, a hypothesis survives unchanged, or makes one transition and survives in the new state. Rates are
constant over the cell, so both probabilities have closed forms at any width.
"""

import math

from agent.mind.kernel.hypotheses import (
    add_child,
    begin_pass,
    end_pass,
    get_children,
    get_hypotheses,
    get_values,
    is_significant,
    keep_modified,
    prune_hypotheses,
    record_link,
)
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    LATENT_JUMPS,
    MENTAL_EVENT,
    MISSED_STEP,
    ONSET,
    TERMINATION,
    FilterClock,
    LatentTransition,
    StateRates,
)
from agent.mind.kernel.match.conditions import compute_time_mask
from agent.mind.kernel.match.excitation import (
    AFTER_EVENT,
    AT_END,
    ON_AVERAGE,
    apply_jumps_to_rows,
    apply_jumps_to_values,
    compute_mean_decay,
    decay_rows,
    decay_values,
    plan_jumps,
    set_decay_factors,
)
from agent.mind.kernel.match.rates import begin_epoch
from agent.mind.kernel.predict.hazards import (
    accumulate_actions,
    compute_hazard,
    compute_transition_rate,
    get_target_state,
    is_onset_at_action,
    record_termination,
)
from agent.mind.kernel.states import allocate_stamp, copy_slot_values, get_onset_column
from agent.mind.kernel.vectors import copy_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import NONE, ModelTables

# A cell longer than `widest_cell` is split into segments. If there are many, only the last _MAX_SEGMENTS are
# integrated in full, and the time before them is one segment in which intentions can only terminate.
_MAX_SEGMENTS = 8


@kernel
def prepare_rates(model: ModelTables, workspace: Workspace, span: float) -> None:
    """Update decay factors, latent jumps and the epoch for a pass over the next `span` seconds."""
    middle = workspace.clock.now + span / 2
    set_decay_factors(model, workspace, span)
    if model.n_latent_rows:
        for i in range(model.n_latent_types):
            jumps = workspace.excitation.jumps[LATENT_JUMPS + i]
            plan_jumps(model, workspace, jumps, model.n_actions + 1 + i, workspace.arguments.wildcard, middle)
    time_mask = compute_time_mask(model, workspace, middle) if model.n_times else 0
    if workspace.rates.stale or time_mask != workspace.match.time_mask:
        workspace.match.time_mask = time_mask
        begin_epoch(model, workspace)


@kernel
def _apply_transition(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    transition: LatentTransition,
    values: FloatVector,
    repeats: float,
    t: float,
    support: float,
) -> None:
    """Update `child_values`, which start as the parent's `values` at the cell's end, for a transition at `t`."""
    kind, child_values = transition.kind, workspace.hypotheses.child_values
    if kind in (ONSET, MENTAL_EVENT) and model.n_latent_rows:
        jumps = LATENT_JUMPS + transition.latent_type
        apply_jumps_to_values(model, workspace, jumps, child_values, repeats, ON_AVERAGE)
    if kind == MENTAL_EVENT:
        return
    old, new = workspace.states.items[state_id], workspace.states.items[transition.target]
    for i in range(new.n):
        child_values[get_onset_column(model, i)] = t
        child_values[get_onset_column(model, i) + 1] = support
    copy_slot_values(model, old, new, values, child_values)
    done_column = model.n_latent_rows + transition.latent_type
    if kind == ONSET:
        child_values[done_column] = 0.0
    elif kind == MISSED_STEP:
        child_values[done_column] = new.n < old.n
    else:
        record_termination(model, old.slots[transition.slot], child_values)


@kernel
def apply_transition_now(
    model: ModelTables, workspace: Workspace, state_id: int, transition: LatentTransition, values: FloatVector
) -> None:
    """Set `child_values` to the parent's `values` after `transition`. Requires `get_target_state`."""
    copy_vector(workspace.hypotheses.child_values, values, model.width)
    _apply_transition(model, workspace, state_id, transition, values, 1.0, workspace.clock.now, 1.0)


@kernel
def _compute_support(
    model: ModelTables, rates: StateRates, transition: LatentTransition, rate: float
) -> float:
    """Return the fraction of an onset's `rate` that is due to observed events, not to its base rate."""
    if transition.kind != ONSET or transition.term != NONE:
        return 1.0
    head = model.n_actions + 1 + transition.latent_type
    return max(0.0, 1 - model.base[head] * min(rates.factor[head], 1.0) / rate)


@kernel
def _list_transition_rates(
    model: ModelTables,
    workspace: Workspace,
    rates: StateRates,
    scale: float,
    min_rate: float,
    terminations_only: bool,
) -> tuple[float, float]:
    """Fill `transition_rates`, with 0 below `min_rate`. Return their sum, and the sum over mental events."""
    total = mental_total = 0.0
    for i in range(rates.first_transition, rates.end_transition):
        transition, rate = workspace.rates.transitions[i], 0.0
        if transition.kind == TERMINATION or not (terminations_only or is_onset_at_action(model, transition)):
            rate = compute_transition_rate(model, workspace, transition, workspace.predict.mean_values, scale)
        rate = workspace.predict.transition_rates[i] = rate if rate >= min_rate else 0.0
        total += rate
        if transition.kind == MENTAL_EVENT:
            mental_total += rate
    return total, mental_total


@kernel
def _compute_child_hazard(
    model: ModelTables, workspace: Workspace, target: int, transition: LatentTransition, repeats: float
) -> float:
    """Return the child's rate of reported actions for the rest of the cell."""
    child_values, means = workspace.hypotheses.child_values, workspace.predict.child_mean_values
    if not model.n_latent_rows:
        return compute_hazard(model, workspace, target, child_values)[0]
    for column in range(model.width):
        is_count = column < model.n_latent_rows
        means[column] = workspace.predict.mean_values[column] if is_count else child_values[column]
    if transition.kind in (ONSET, MENTAL_EVENT):
        jumps = LATENT_JUMPS + transition.latent_type
        apply_jumps_to_values(model, workspace, jumps, means, repeats, AFTER_EVENT)
    return compute_hazard(model, workspace, target, means)[0]


@kernel
def _propagate_parent(
    model: ModelTables,
    workspace: Workspace,
    parent: int,
    span: float,
    shift: float,
    terminations_only: bool,
    forecasting: bool,
) -> None:
    parents, means = get_hypotheses(workspace), workspace.predict.mean_values
    state_id, weight = parents.state[parent], parents.weight[parent]
    values, child_values = get_values(model, parents, parent), workspace.hypotheses.child_values
    rates, min_rate = workspace.rates.by_state[state_id], workspace.hypotheses.min_weight / (weight * span)
    decay_values(model, workspace, values, ON_AVERAGE, means)
    hazard, scale = compute_hazard(model, workspace, state_id, means)
    total_rate, mental_rate = _list_transition_rates(
        model, workspace, rates, scale, min_rate, terminations_only
    )
    exit_rate = hazard + total_rate
    survival = math.exp(min((shift - exit_rate) * span, 300.0))
    lifetime = span * compute_mean_decay(exit_rate * span) if forecasting else 0.0
    if forecasting:
        accumulate_actions(model, workspace, state_id, means, weight * lifetime, scale, 0.0)
    decay_values(model, workspace, values, AT_END, child_values)
    keep_modified(model, workspace, parent, state_id, survival)
    if not total_rate > 0:
        return
    # One branch represents one or more mental events, so it counts as their expected number.
    mental_repeats = 1 / compute_mean_decay(mental_rate * span)
    middle = workspace.clock.now + span / 2
    for i in range(rates.first_transition, rates.end_transition):
        transition, rate = workspace.rates.transitions[i], workspace.predict.transition_rates[i]
        target = get_target_state(model, workspace, state_id, transition) if rate > 0 else NONE
        if target == NONE:
            continue
        kind, latent_type = transition.kind, transition.latent_type
        repeats = mental_repeats if kind == MENTAL_EVENT else 1.0
        decay_values(model, workspace, values, AT_END, child_values)
        support = _compute_support(model, rates, transition, rate)
        _apply_transition(model, workspace, state_id, transition, values, repeats, middle, support)
        # On average a third of the cell remains after a second mental event, and half after the first.
        child_hazard = _compute_child_hazard(model, workspace, target, transition, (1 + 2 * repeats) / 3)
        slower = (
            survival if exit_rate <= child_hazard else math.exp(min((shift - child_hazard) * span, 300.0))
        )
        child_weight = (
            weight * rate * span * slower * compute_mean_decay(abs(exit_rate - child_hazard) * span)
        )
        child = add_child(model, workspace, target, max(child_weight, 1e-200))
        record_link(workspace, parent, child, child_weight, kind, latent_type, NONE)
        if forecasting and child != NONE:
            get_children(workspace).acted_weight[child] += max(weight * rate * lifetime - child_weight, 0.0)
            if kind in (ONSET, MENTAL_EVENT):
                workspace.forecast.latent_mass[latent_type] += weight * rate * lifetime
                workspace.forecast.first_latent_p[latent_type] += (
                    parents.unchanged_weight[parent] * rate * lifetime
                )


@kernel
def _find_min_exit_rate(model: ModelTables, workspace: Workspace) -> float:
    """This rate is subtracted from every exponent, so that a long interval does not underflow."""
    hypotheses, means, min_rate = get_hypotheses(workspace), workspace.predict.mean_values, math.inf
    for i in range(hypotheses.n):
        if is_significant(model, workspace, i):
            state, rate = workspace.states.items[hypotheses.state[i]], 0.0
            for j in range(state.n):
                rate += model.latent_types[state.slots[j].intention].termination_rate
            decay_values(model, workspace, get_values(model, hypotheses, i), ON_AVERAGE, means)
            min_rate = min(min_rate, rate + compute_hazard(model, workspace, hypotheses.state[i], means)[0])
    return min_rate


@kernel
def accumulate_next_actions(
    model: ModelTables, workspace: Workspace, weights: FloatVector, factor: float
) -> None:
    """Add each hypothesis's next action to the forecast, with the mass `factor * weights[i]`."""
    hypotheses = get_hypotheses(workspace)
    for i in range(hypotheses.n):
        if weights[i] > 0:
            state_id, values = hypotheses.state[i], get_values(model, hypotheses, i)
            hazard, scale = compute_hazard(model, workspace, state_id, values)
            if hazard > 0:
                accumulate_actions(
                    model, workspace, state_id, values, factor * weights[i] / hazard, scale, 0.0
                )


@kernel
def enter_cell(model: ModelTables, clock: FilterClock) -> float:
    """Advance `clock.cell` to the cell that contains `clock.now`, and return its end time."""
    while clock.grid_origin + model.cell_end[clock.cell] <= clock.now:
        clock.cell += 1
    return clock.grid_origin + model.cell_end[clock.cell]


@kernel
def integrate_segment(model: ModelTables, workspace: Workspace, until: float, survival: float) -> float:
    """Advance towards `until` by at most one cell, and return the log probability of no action meanwhile.

    A forecast passes `survival`, the probability of no action so far, to accumulate actions. The filter passes 0.
    """
    clock = workspace.clock
    start, end = clock.now, min(until, enter_cell(model, clock))
    n_segments = math.ceil((end - start) / model.widest_cell - 1e-6)
    terminations_only = n_segments > _MAX_SEGMENTS + 1
    if terminations_only:
        end -= _MAX_SEGMENTS * model.widest_cell
    elif n_segments > 1:
        end = start + (end - start) / n_segments
    span = end - start
    workspace.excitation.pin = allocate_stamp(workspace)
    prepare_rates(model, workspace, span)
    shift = 0.0 if survival else _find_min_exit_rate(model, workspace)
    parents = begin_pass(workspace)
    for parent in range(parents.n):
        if is_significant(model, workspace, parent):
            if survival:
                parents.weight[parent] *= survival
                parents.unchanged_weight[parent] *= survival
            _propagate_parent(model, workspace, parent, span, shift, terminations_only, survival > 0)
    clock.now = end
    total = end_pass(model, workspace, start)
    if survival and total:
        accumulate_next_actions(model, workspace, get_hypotheses(workspace).acted_weight, 1.0)
    decay_rows(model, workspace)
    if model.n_latent_rows:
        apply_jumps_to_rows(workspace, LATENT_JUMPS, LATENT_JUMPS + model.n_latent_types, False)
    prune_hypotheses(model, workspace)
    return math.log(max(total / (survival or 1.0), 1e-300)) - shift * span
