"""The forward half of backtracking: revise the forecast by the latent events that are likely to precede it."""

from agent.mind.kernel.forecast.next_action import forecast_action, forecast_args
from agent.mind.kernel.hypotheses import add_child, begin_pass, end_pass, get_values, prune_hypotheses
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import MENTAL_EVENT, ONSET, PATH_LENGTH, UNLABELLED
from agent.mind.kernel.predict.hazards import (
    compute_hazard,
    compute_transition_rate,
    get_target_state,
    is_onset_at_action,
)
from agent.mind.kernel.predict.integrator import apply_transition_now, prepare_rates
from agent.mind.kernel.predict.interval import predict_until
from agent.mind.kernel.states import allocate_stamp
from agent.mind.kernel.transfer import restore_snapshot, take_snapshot
from agent.mind.kernel.update.evidence import condition_on_action, remove_completed_intentions
from agent.mind.kernel.vectors import copy_vector, find_argmax
from agent.mind.kernel.workspace import Workspace
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS

MAX_ROUNDS = 4


@kernel
def _condition_on_latent_event(model: ModelTables, workspace: Workspace, latent_type: int) -> None:
    """Condition the hypotheses on an event of `latent_type` at the current time."""
    workspace.excitation.pin = allocate_stamp(workspace)
    prepare_rates(model, workspace, 0.0)
    parents = begin_pass(workspace)
    for parent in range(parents.n):
        state_id, values = parents.state[parent], get_values(model, parents, parent)
        scale, rates = (
            compute_hazard(model, workspace, state_id, values)[1],
            workspace.rates.by_state[state_id],
        )
        for i in range(rates.first_transition, rates.end_transition):
            transition = workspace.rates.transitions[i]
            is_event = transition.latent_type == latent_type and transition.kind in (ONSET, MENTAL_EVENT)
            if is_event and not is_onset_at_action(model, transition):
                target = get_target_state(model, workspace, state_id, transition)
                if target != NONE:
                    apply_transition_now(model, workspace, state_id, transition, values)
                    rate = compute_transition_rate(model, workspace, transition, values, scale)
                    add_child(model, workspace, target, parents.weight[parent] * rate)
    end_pass(model, workspace, workspace.clock.now)
    prune_hypotheses(model, workspace)


@kernel
def _restore_with_assumed_events(model: ModelTables, workspace: Workspace) -> None:
    restore_snapshot(model, workspace)
    for i in range(workspace.forecast.n_assumed):
        _condition_on_latent_event(model, workspace, workspace.forecast.assumed_events[i])


@kernel
def iterate_forecast(model: ModelTables, workspace: Workspace) -> bool:
    """While a latent event probably precedes the forecast action, assume the likeliest and forecast again.

    Stop when two rounds agree on the action. Return False if that takes more than MAX_ROUNDS.
    """
    forecast = workspace.forecast
    forecast.n_assumed = 0
    while True:
        latent_p = 0.0
        for i in range(model.n_latent_types):
            latent_p += forecast.first_latent_p[i]
        if latent_p <= 0.5:
            return True
        if forecast.n_assumed + 1 == MAX_ROUNDS:
            return False
        forecast.assumed_events[forecast.n_assumed] = find_argmax(
            forecast.first_latent_p, model.n_latent_types
        )
        forecast.n_assumed += 1
        previous_action = forecast.step.action
        _restore_with_assumed_events(model, workspace)
        forecast_action(model, workspace)
        if forecast.step.action == previous_action:
            return True


@kernel
def forecast_path(model: ModelTables, workspace: Workspace) -> None:
    """Fill `output.path`: condition on each forecast step as if it were observed, and forecast the next."""
    update, observed = workspace.update, workspace.update.alternatives[0]
    for i in range(PATH_LENGTH):
        if i > 0:
            step = workspace.output.path[i - 1]
            _restore_with_assumed_events(model, workspace)
            predict_until(model, workspace, step.t)
            update.n_alternatives, update.label = 1, UNLABELLED
            observed.action, observed.p = step.action, 1.0
            copy_vector(observed.args, step.args, MAX_ARGS)
            condition_on_action(model, workspace)
            remove_completed_intentions(model, workspace)
            prepare_rates(model, workspace, 0.0)
        take_snapshot(model, workspace)
        forecast_action(model, workspace)
        iterate_forecast(model, workspace)
        forecast_args(model, workspace)
        workspace.output.path[i] = workspace.forecast.step
