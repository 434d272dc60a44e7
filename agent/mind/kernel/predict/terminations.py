"""The fast path beside `integrator`, for factorized models whose only transition between actions is termination.

No rule then affects the action hazard, so all hypotheses with one intention have the same survival probability.
They are propagated as one group, and the result is distributed to them at the end of the interval.
"""

import math

from agent.mind.kernel.hypotheses import (
    add_child,
    begin_pass,
    compute_published_weights,
    end_pass,
    get_hypotheses,
    get_values,
    is_significant,
    keep_parent,
    record_link,
)
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import NEGLIGIBLE_FRACTION, TERMINATION, FilterClock
from agent.mind.kernel.match.conditions import compute_time_mask
from agent.mind.kernel.match.excitation import compute_curve_mean
from agent.mind.kernel.match.rates import add_exposure
from agent.mind.kernel.predict.hazards import accumulate_onsets, compute_onset_odds, record_termination
from agent.mind.kernel.predict.integrator import enter_cell, prepare_rates
from agent.mind.kernel.predict.time_of_day import apply_time_of_day_factors, compute_rescaled_total
from agent.mind.kernel.states import intern_idle_state
from agent.mind.kernel.vectors import add_scaled, copy_vector, fill_vector
from agent.mind.kernel.workspace import PredictWorkspace, Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import NONE, ModelTables
from rules.limits import CELLS

_IDLE = 0  # the first group, whose whole weight counts as terminated


@kernel
def _get_group_index(workspace: Workspace, state_id: int) -> int:
    state = workspace.states.items[state_id]
    return workspace.predict.group_index[state.slots[0].intention] if state.n else _IDLE


@kernel
def _add_group(predict: PredictWorkspace, intention: int) -> int:
    group = predict.groups[predict.n_groups]
    group.intention = intention
    group.active = 0.0 if intention == NONE else 1.0
    group.terminated = 1 - group.active
    group.weight = group.published_weight = group.acted_active = group.acted_idle = 0.0
    predict.n_groups += 1
    return predict.n_groups - 1


@kernel
def gather_groups(model: ModelTables, workspace: Workspace) -> None:
    hypotheses, predict = get_hypotheses(workspace), workspace.predict
    compute_published_weights(model, workspace)
    fill_vector(predict.group_index, NONE, model.n_intentions)
    predict.n_groups = predict.n_segments = 0
    _add_group(predict, NONE)
    for i in range(hypotheses.n):
        if is_significant(model, workspace, i):
            index = _get_group_index(workspace, hypotheses.state[i])
            if index == NONE:
                intention = workspace.states.items[hypotheses.state[i]].slots[0].intention
                index = predict.group_index[intention] = _add_group(predict, intention)
            predict.groups[index].weight += hypotheses.weight[i]
            predict.groups[index].published_weight += workspace.hypotheses.published_weights[i]


@kernel
def _get_action_rate(model: ModelTables, clock: FilterClock, intention: int) -> float:
    """Return the rate of actions in the current cell, without false alarms."""
    multipliers = model.multiplier_idle if intention == NONE else model.latent_types[intention].multiplier
    return (
        model.base_action_rate
        * model.multiplier_after[clock.last_action, clock.cell]
        * multipliers[clock.cell]
    )


@kernel
def _find_min_exit_rate(model: ModelTables, workspace: Workspace) -> float:
    """This rate is subtracted from every exponent, so that a long interval does not underflow."""
    min_rate = _get_action_rate(model, workspace.clock, NONE)
    for i in range(1, workspace.predict.n_groups):
        group = workspace.predict.groups[i]
        if group.active > 0:
            rate = _get_action_rate(model, workspace.clock, group.intention)
            min_rate = min(min_rate, rate + model.latent_types[group.intention].termination_rate)
    return min_rate + model.false_alarms


@kernel
def _begin_segment(model: ModelTables, workspace: Workspace) -> None:
    predict = workspace.predict
    if predict.n_segments == CELLS:
        _flush_acted_weights(model, workspace)
    predict.onset_multipliers[predict.n_segments] = model.multiplier_starting[workspace.clock.cell]
    fill_vector(predict.acted_weights[predict.n_segments], 0.0, predict.n_groups)
    predict.n_segments += 1


@kernel
def _add_acted_weight(
    model: ModelTables, workspace: Workspace, index: int, active: float, idle: float
) -> None:
    """Record the weight of group `index` that reports an action while `active`, and when `idle`."""
    predict, clock, false_rate = workspace.predict, workspace.clock, model.false_alarms
    group, acted = predict.groups[index], predict.acted_weights[predict.n_segments - 1]
    if false_rate > 0:
        active_false = active * false_rate / (false_rate + _get_action_rate(model, clock, group.intention))
        idle_false = idle * false_rate / (false_rate + _get_action_rate(model, clock, NONE))
        workspace.forecast.false_alarm_mass += active_false + idle_false
        active -= active_false
        idle -= idle_false
    acted[index] += active
    acted[_IDLE] += idle
    group.acted_active += active
    group.acted_idle += idle


@kernel
def _propagate_survival(
    model: ModelTables, workspace: Workspace, span: float, shift: float, survival: float
) -> float:
    """Propagate each group's survival probability over `span` seconds. Return the total unnormalized weight.

    For each unit of active weight, `active_survival` remains active without an action, and `lifetime` is its
    expected time active. `transfer` times the termination rate has become idle without an action.
    """
    idle_rate = _get_action_rate(model, workspace.clock, NONE) + model.false_alarms
    idle_survival, exit_rate = math.exp((shift - idle_rate) * span), -1.0
    total = active_survival = transfer = lifetime = 0.0
    for i in range(workspace.predict.n_groups):
        group, hazard, termination_rate = workspace.predict.groups[i], 0.0, 0.0
        if group.active > 0:
            hazard = _get_action_rate(model, workspace.clock, group.intention) + model.false_alarms
            termination_rate = model.latent_types[group.intention].termination_rate
            if hazard + termination_rate != exit_rate:
                exit_rate = hazard + termination_rate
                active_survival = math.exp((shift - exit_rate) * span)
                slower, faster = max(active_survival, idle_survival), min(active_survival, idle_survival)
                transfer = span * compute_curve_mean(slower, faster, abs(exit_rate - idle_rate) * span)
                lifetime = span * compute_curve_mean(1.0, active_survival, exit_rate * span)
        if survival:
            weight = survival * group.weight
            terminated_and_acted = group.active * termination_rate * max(lifetime - transfer, 0.0)
            idle = weight * (group.terminated * (1 - idle_survival) + terminated_and_acted)
            _add_acted_weight(model, workspace, i, weight * group.active * hazard * lifetime, idle)
        group.terminated = group.terminated * idle_survival + group.active * termination_rate * transfer
        group.active *= active_survival
        total += group.weight * (group.active + group.terminated)
    return total


@kernel
def _update_time_of_day(model: ModelTables, workspace: Workspace, span: float) -> None:
    time_mask, forecast = (
        compute_time_mask(model, workspace, workspace.clock.now + span / 2),
        workspace.forecast,
    )
    if time_mask == (forecast.time_mask if forecast.rescaled else workspace.match.time_mask):
        return
    _flush_acted_weights(model, workspace)
    if model.first_timed == NONE:
        prepare_rates(model, workspace, span)
    else:
        apply_time_of_day_factors(model, workspace, time_mask)


@kernel
def integrate_groups(model: ModelTables, workspace: Workspace, until: float, survival: float) -> float:
    """The equivalent of `integrator.integrate_segment` for groups."""
    clock = workspace.clock
    end = min(until, enter_cell(model, clock))
    span = end - clock.now
    if survival:
        if model.n_times:
            _update_time_of_day(model, workspace, span)
        _begin_segment(model, workspace)
    shift = 0.0 if survival else _find_min_exit_rate(model, workspace)
    total = max(_propagate_survival(model, workspace, span, shift, survival), 1e-300)
    scale = 1 / total
    for i in range(workspace.predict.n_groups):
        group = workspace.predict.groups[i]
        group.terminated *= scale
        group.active *= scale
        if group.active * max(group.weight, group.published_weight) < workspace.hypotheses.min_weight:
            group.active = 0.0
    clock.now = end
    return math.log(total) - shift * span


@kernel
def compute_group_probabilities(model: ModelTables, predict: PredictWorkspace, result: FloatVector) -> None:
    """Fill `result` with each intention's probability after calibration."""
    groups, total = predict.groups, 1e-300
    for i in range(predict.n_groups):
        total += groups[i].published_weight * (groups[i].active + groups[i].terminated)
    scale = 1 / total
    fill_vector(result, 0.0, model.n_intentions)
    for i in range(1, predict.n_groups):
        result[groups[i].intention] = groups[i].published_weight * groups[i].active * scale


@kernel
def _set_terminated_values(model: ModelTables, workspace: Workspace, parent: int) -> None:
    parents, child_values = get_hypotheses(workspace), workspace.hypotheses.child_values
    state = workspace.states.items[parents.state[parent]]
    copy_vector(child_values, get_values(model, parents, parent), model.width)
    if state.n:
        record_termination(model, state.slots[0], child_values)


@kernel
def scatter_groups(model: ModelTables, workspace: Workspace, start_time: float) -> None:
    """Split each hypothesis in its group's proportions. The idle child may exceed the hypothesis limit by 1."""
    parents, idle = begin_pass(workspace), intern_idle_state(workspace)
    for parent in range(parents.n):
        if is_significant(model, workspace, parent):
            state_id = parents.state[parent]
            group = workspace.predict.groups[_get_group_index(workspace, state_id)]
            fraction = group.terminated if state_id == idle else group.active
            keep_parent(model, workspace, parent, fraction, workspace.hypotheses.precision)
            if state_id != idle:
                _set_terminated_values(model, workspace, parent)
                weight = parents.weight[parent] * group.terminated
                child = add_child(model, workspace, idle, weight)
                record_link(workspace, parent, child, weight, TERMINATION, group.intention, NONE)
    end_pass(model, workspace, start_time)


@kernel
def _accumulate_state(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    values: FloatVector,
    fraction: float,
    acted: float,
) -> None:
    """Add to the forecast a state's `fraction` of its group's `acted` weight."""
    predict, group = workspace.predict, _get_group_index(workspace, state_id)
    total = compute_rescaled_total(model, workspace, state_id)
    odds, without_onset = compute_onset_odds(model, workspace, state_id, values), acted
    if odds > 0:
        without_onset = 0.0
        for i in range(predict.n_segments):
            without_onset += predict.acted_weights[i, group] / (1 + predict.onset_multipliers[i] * odds)
        mass = fraction * max(acted - without_onset, 1e-300) / odds
        min_odds = NEGLIGIBLE_FRACTION * workspace.hypotheses.min_weight / mass
        accumulate_onsets(model, workspace, state_id, mass, min_odds)
    add_exposure(workspace, state_id, fraction * without_onset / total)


@kernel
def _flush_acted_weights(model: ModelTables, workspace: Workspace) -> None:
    """Convert the groups' acted weights to action mass, under the current rates."""
    hypotheses, predict, idle_weight = get_hypotheses(workspace), workspace.predict, 0.0
    fill_vector(predict.idle_values, 0.0, model.width)
    for i in range(hypotheses.n):
        if is_significant(model, workspace, i):
            state_id, values = hypotheses.state[i], get_values(model, hypotheses, i)
            group = predict.groups[_get_group_index(workspace, state_id)]
            fraction = hypotheses.weight[i] / group.weight
            if fraction * group.acted_active >= NEGLIGIBLE_FRACTION * workspace.hypotheses.min_weight:
                _accumulate_state(model, workspace, state_id, values, fraction, group.acted_active)
            _set_terminated_values(model, workspace, i)
            weight = fraction * group.acted_idle
            add_scaled(predict.idle_values, workspace.hypotheses.child_values, weight, model.width)
            idle_weight += weight
    idle = intern_idle_state(workspace)
    if idle_weight > 0 and idle != NONE:
        for column in range(model.width):
            predict.idle_values[column] /= idle_weight
        _accumulate_state(model, workspace, idle, predict.idle_values, 1.0, idle_weight)
    for i in range(predict.n_groups):
        predict.groups[i].acted_active = predict.groups[i].acted_idle = 0.0
    predict.n_segments = 0


@kernel
def accumulate_remainder(model: ModelTables, workspace: Workspace, survival: float) -> None:
    """End a forecast: the remaining weight, `survival`, acts at the current rates."""
    _begin_segment(model, workspace)
    for i in range(workspace.predict.n_groups):
        group = workspace.predict.groups[i]
        weight = survival * group.weight
        _add_acted_weight(model, workspace, i, weight * group.active, weight * group.terminated)
    _flush_acted_weights(model, workspace)
    if workspace.forecast.rescaled:
        apply_time_of_day_factors(model, workspace, workspace.match.time_mask)
