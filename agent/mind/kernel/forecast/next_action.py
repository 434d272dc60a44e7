"""The next action's distribution: prediction continues until nearly all of the weight has acted."""

import math

from agent.mind.kernel.hypotheses import compute_intention_probabilities, get_hypotheses, set_precision
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import FilterClock, StateRates
from agent.mind.kernel.match.arguments import (
    NEW_OBJECTS,
    compute_argument_weights,
    get_candidate,
    get_object_id,
    scale_candidates,
)
from agent.mind.kernel.match.rates import flush_exposure, get_rates
from agent.mind.kernel.predict.integrator import accumulate_next_actions, prepare_rates
from agent.mind.kernel.predict.interval import predict_segment
from agent.mind.kernel.predict.terminations import (
    accumulate_remainder,
    compute_group_probabilities,
    gather_groups,
)
from agent.mind.kernel.transfer import restore_snapshot
from agent.mind.kernel.vectors import add_scaled, copy_vector, fill_vector, find_argmax, sum_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import IntVector
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS

# The remaining weight then acts at the current rates.
_MIN_SURVIVAL = 0.03
_HORIZON = 1e8
# States with less than this fraction of the likeliest state's mass do not contribute to the arguments.
_MIN_ARGUMENT_FRACTION = 0.05
# A forecast is valid until it ends, or until the time since the last action has grown by this factor.
_VALIDITY_FACTOR = 1.5


@kernel
def reset_action_mass(model: ModelTables, workspace: Workspace) -> None:
    forecast = workspace.forecast
    fill_vector(forecast.action_mass, 0.0, model.n_actions)
    fill_vector(forecast.first_latent_p, 0.0, model.n_latent_types)
    fill_vector(forecast.latent_mass, 0.0, model.n_latent_types)
    forecast.false_alarm_mass = 0.0
    for i in range(forecast.n_exposed):
        workspace.rates.by_state[forecast.exposed_states[i]].total_exposure = 0.0
    forecast.n_exposed = 0


@kernel
def finish_action_mass(model: ModelTables, workspace: Workspace) -> float:
    """Apply recogniser noise to `action_mass`, and return its sum."""
    flush_exposure(model, workspace)
    mass, false_alarms = workspace.forecast.action_mass, workspace.forecast.false_alarm_mass
    total = sum_vector(mass, model.n_actions)
    noise = (model.confuse * total + false_alarms) / model.n_actions
    for action in range(model.n_actions):
        mass[action] = (1 - model.confuse) * mass[action] + noise
    return total + false_alarms


@kernel
def _record_crossings(model: ModelTables, workspace: Workspace) -> None:
    """Record the first times at which an intention's probability crosses the requested bounds."""
    forecast, request = workspace.forecast, workspace.request
    if model.terminations_only:
        compute_group_probabilities(model, workspace.predict, forecast.future_p)
    else:
        compute_intention_probabilities(model, workspace, forecast.future_p)
    for i in range(model.n_intentions):
        present, future = forecast.present_p[i], forecast.future_p[i]
        if present < request.rising_bounds[i] <= future:
            forecast.rise_time = min(forecast.rise_time, workspace.clock.now)
        if (
            future < request.falling_bounds[i, 0] <= present
            or future < request.falling_bounds[i, 1] <= present
        ):
            forecast.fall_time = min(forecast.fall_time, workspace.clock.now)


@kernel
def _get_segment_limit(model: ModelTables, clock: FilterClock, horizon: float) -> float:
    """The last cell is unbounded, so each segment in it doubles the time since the last action."""
    if clock.cell < model.n_cells - 1:
        return horizon
    return min(horizon, clock.now + max(clock.now - clock.grid_origin, model.cell_end[0]))


@kernel
def forecast_action(model: ModelTables, workspace: Workspace) -> None:
    """Normalize `action_mass`, and set `step` to the likeliest action and the median time.

    This modifies the clock, the rows and the hypotheses, so take a snapshot first.
    """
    clock, hypotheses, forecast = workspace.clock, get_hypotheses(workspace), workspace.forecast
    step, mass, present, origin = forecast.step, forecast.action_mass, clock.now, clock.grid_origin
    reset_action_mass(model, workspace)
    copy_vector(hypotheses.unchanged_weight, hypotheses.weight, hypotheses.n)
    compute_intention_probabilities(model, workspace, forecast.present_p)
    set_precision(model, workspace, True)
    if model.terminations_only:
        gather_groups(model, workspace)
    forecast.rise_time = forecast.fall_time = math.inf
    survival, horizon = 1.0, present + _HORIZON
    step.t = horizon
    while survival > _MIN_SURVIVAL and clock.now < horizon:
        start = clock.now
        log_survival = predict_segment(model, workspace, _get_segment_limit(model, clock, horizon), survival)
        next_survival = survival * math.exp(log_survival)
        if next_survival <= 0.5 < survival:
            step.t = start + (clock.now - start) * math.log(0.5 / survival) / log_survival
        survival = next_survival
        if survival > 1e-100:
            _record_crossings(model, workspace)
    if model.terminations_only:
        accumulate_remainder(model, workspace, survival)
    else:
        accumulate_next_actions(model, workspace, get_hypotheses(workspace).weight, survival)
    forecast.fall_time = min(
        forecast.fall_time, max(clock.now, origin + _VALIDITY_FACTOR * (present - origin))
    )
    set_precision(model, workspace, False)
    total = finish_action_mass(model, workspace)
    for action in range(model.n_actions):
        mass[action] = mass[action] / total if total > 0 else 1 / model.n_actions
    if model.resolution > 0:
        gap = math.floor((step.t - origin) / model.resolution + 0.5) * model.resolution
        step.t = max(origin + gap, present)
    step.action = find_argmax(mass, model.n_actions)
    step.p = mass[step.action]


@kernel
def _add_term_arguments(
    model: ModelTables,
    workspace: Workspace,
    rates: StateRates,
    action: int,
    pattern: IntVector,
    weight: float,
) -> None:
    """Add the argument distribution of one rate term to `argument_mixture`."""
    arguments, scaled = workspace.arguments, workspace.forecast.argument_weights
    level, n = arguments.levels[arguments.level], model.n_kinds + arguments.n_instances
    for i in range(model.arity[action]):
        mixture = workspace.forecast.argument_mixture[i]
        if pattern[i] != 0:
            mixture[get_candidate(model, arguments, pattern[i])] += weight
        elif not rates.constrained:
            add_scaled(mixture, level.weights[i], weight / level.totals[i], n)
        else:
            copy_vector(scaled, level.weights[i], n)
            for index in range(rates.first_fired, rates.end_fired):
                fired = workspace.rates.fired[index]
                if fired.constrained and fired.head == action and fired.args[i] != 0:
                    scale_candidates(model, arguments, scaled, fired.args[i], fired.factor)
            add_scaled(mixture, scaled, weight / (sum_vector(scaled, n) + 1e-300), n)


@kernel
def _add_state_arguments(model: ModelTables, workspace: Workspace, state_id: int, action: int) -> None:
    rates = workspace.rates.by_state[state_id]
    compute_argument_weights(model, workspace, action, state_id)
    base_rate = rates.rate[action]
    for i in range(rates.first_term, rates.end_term):
        term = workspace.rates.terms[i]
        if term.head == action:
            base_rate -= term.total if term.row == NONE else 0.0
            rate = term.total * (1.0 if term.row == NONE else workspace.excitation.rows[term.row].count)
            _add_term_arguments(model, workspace, rates, action, term.args, rates.total_exposure * rate)
    weight = rates.total_exposure * max(base_rate, 0.0)
    _add_term_arguments(model, workspace, rates, action, workspace.arguments.wildcard, weight)


@kernel
def forecast_args(model: ModelTables, workspace: Workspace) -> None:
    """After `forecast_action`, set `step.args` to the likeliest objects, with 0 for a new object."""
    forecast, step = workspace.forecast, workspace.forecast.step
    action = step.action
    fill_vector(step.args, 0, MAX_ARGS)
    if model.arity[action] == 0:
        return
    restore_snapshot(model, workspace)
    prepare_rates(model, workspace, 0.0)
    compute_argument_weights(model, workspace, action, NONE)
    n, max_mass = model.n_kinds + workspace.arguments.n_instances, 0.0
    for i in range(model.arity[action]):
        fill_vector(forecast.argument_mixture[i], 0.0, n)
    for i in range(forecast.n_exposed):
        rates = get_rates(model, workspace, forecast.exposed_states[i])
        max_mass = max(max_mass, rates.total_exposure * rates.rate[action])
    for i in range(forecast.n_exposed):
        rates = workspace.rates.by_state[forecast.exposed_states[i]]
        if rates.total_exposure * rates.rate[action] >= _MIN_ARGUMENT_FRACTION * max_mass:
            _add_state_arguments(model, workspace, forecast.exposed_states[i], action)
    for i in range(model.arity[action]):
        mixture = forecast.argument_mixture[i]
        total = sum_vector(mixture, n) + 1e-300
        mixture[0] *= 2 / NEW_OBJECTS  # A known object must be twice as likely as any one new object.
        best = find_argmax(mixture, n)
        step.args[i] = get_object_id(model, workspace.arguments, best)
        step.args_p[i] = mixture[best] / total
