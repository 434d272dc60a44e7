"""One hypothesis's action and transition rates in the current cell. `values` hold its mean counts there."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    FINISHED,
    MAX_PRODUCT,
    MENTAL_EVENT,
    MISSED_STEP,
    ONSET,
    TERMINATION,
    DiscreteState,
    FilterClock,
    IntentionSlot,
    LatentTransition,
    StateRates,
)
from agent.mind.kernel.match.excitation import get_mean_count
from agent.mind.kernel.match.rates import add_exposure, get_rates, is_bound_onset
from agent.mind.kernel.predict.time_of_day import compute_rescaled_total
from agent.mind.kernel.states import add_intention, copy_to_draft, follow_edge, intern_draft, remove_slot
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS


@kernel
def sum_action_rates(
    model: ModelTables, workspace: Workspace, rates: StateRates, values: FloatVector
) -> float:
    """Return the rules' total rate of actions, and fill `excitation_rates` for the latent types."""
    total, excitation_rates = rates.total, workspace.predict.excitation_rates
    if model.n_excitation_rules:
        fill_vector(excitation_rates, 0.0, model.n_latent_types)
    for i in range(rates.first_excitation_term, rates.end_term):
        term = workspace.rates.terms[i]
        rate = term.total * get_mean_count(model, workspace, term.row, values)
        if term.head < model.n_actions:
            total += rate
        elif not is_bound_onset(model, term):
            excitation_rates[term.head - model.n_actions - 1] += rate
    return total


@kernel
def _compute_hazard_multiplier(model: ModelTables, clock: FilterClock, state: DiscreteState) -> float:
    multiplier = model.multiplier_after[clock.last_action, clock.cell]
    if state.n == 0:
        multiplier *= model.multiplier_idle[clock.cell]
    for i in range(state.n):
        multiplier *= model.latent_types[state.slots[i].intention].multiplier[clock.cell]
    return multiplier


@kernel
def is_onset_at_action(model: ModelTables, transition: LatentTransition) -> bool:
    """In a factorized model, an intention starts at its first action, and never between actions."""
    return model.base_action_rate > 0 and transition.kind == ONSET


@kernel
def compute_transition_rate(
    model: ModelTables, workspace: Workspace, transition: LatentTransition, values: FloatVector, scale: float
) -> float:
    """Requires `sum_action_rates` for the same hypothesis. `scale` is from its `compute_hazard`."""
    rate = transition.rate
    if transition.kind == TERMINATION or transition.kind == MISSED_STEP:
        return rate * (scale if transition.kind == MISSED_STEP else 1.0)
    if transition.term == NONE:
        rate += workspace.predict.excitation_rates[transition.latent_type]
    elif workspace.rates.terms[transition.term].row != NONE:
        rate *= get_mean_count(model, workspace, workspace.rates.terms[transition.term].row, values)
    latent = model.latent_types[transition.latent_type]
    for other in range(latent.first_done, latent.end_done):
        factor = 1 + values[model.n_latent_rows + other] * (latent.after_done[other] - 1)
        rate = min(rate * factor, MAX_PRODUCT)
    return rate


@kernel
def compute_hazard(
    model: ModelTables, workspace: Workspace, state_id: int, values: FloatVector
) -> tuple[float, float]:
    """Return the rate of reported actions, and the scale that converts the rules' rates to actions a second.

    In a factorized model the rules determine only which action occurs.
    """
    total = sum_action_rates(model, workspace, get_rates(model, workspace, state_id), values)
    multiplier = _compute_hazard_multiplier(model, workspace.clock, workspace.states.items[state_id])
    scale = multiplier * (model.base_action_rate / total if model.base_action_rate else 1.0)
    return (1 - model.drop) * scale * total + model.false_alarms, scale


@kernel
def compute_onset_odds(model: ModelTables, workspace: Workspace, state_id: int, values: FloatVector) -> float:
    """Fill `onset_weights` with each onset's odds before the hazard multiplier, and return their sum.

    Requires `sum_action_rates` for the same hypothesis.
    """
    rates, total = workspace.rates.by_state[state_id], 0.0
    for i in range(rates.first_transition, rates.end_transition):
        transition, odds = workspace.rates.transitions[i], 0.0
        if is_onset_at_action(model, transition):
            odds = compute_transition_rate(model, workspace, transition, values, 1.0)
        if workspace.forecast.rescaled:
            odds *= workspace.forecast.rate_ratios[model.n_actions + 1 + transition.latent_type]
        workspace.predict.onset_weights[i] = odds
        total += odds
    return total


@kernel
def normalize_onsets(model: ModelTables, workspace: Workspace, state_id: int, values: FloatVector) -> float:
    """Fill `onset_weights` with each onset's probability at an action now. Return the probability of none."""
    odds = compute_onset_odds(model, workspace, state_id, values)
    if odds == 0:
        return 1.0
    rates, multiplier = workspace.rates.by_state[state_id], model.multiplier_starting[workspace.clock.cell]
    no_onset_p = 1 / (1 + multiplier * odds)
    for i in range(rates.first_transition, rates.end_transition):
        workspace.predict.onset_weights[i] *= multiplier * no_onset_p
    return no_onset_p


@kernel
def get_target_state(
    model: ModelTables, workspace: Workspace, state_id: int, transition: LatentTransition
) -> int:
    kind, terms = transition.kind, workspace.rates.terms
    if kind == MENTAL_EVENT:
        return state_id
    if transition.target == NONE:
        draft = copy_to_draft(workspace, workspace.states.items[state_id])
        if kind == ONSET:
            slot = add_intention(model, draft, transition.latent_type)
            if transition.term != NONE:
                copy_vector(slot.bound, terms[transition.term].args, MAX_ARGS)
        elif kind == MISSED_STEP:
            follow_edge(model, draft.slots[transition.slot], terms[transition.term].edge)
        if kind == TERMINATION or (kind == MISSED_STEP and draft.slots[transition.slot].position == FINISHED):
            remove_slot(draft, transition.slot)
        transition.target = intern_draft(workspace)
    return transition.target


@kernel
def accumulate_onsets(
    model: ModelTables, workspace: Workspace, state_id: int, mass: float, min_weight: float
) -> None:
    """Add `mass` times each of `onset_weights` above `min_weight` to the forecast, as first actions."""
    rates = workspace.rates.by_state[state_id]
    for i in range(rates.first_transition, rates.end_transition):
        transition, weight = workspace.rates.transitions[i], workspace.predict.onset_weights[i]
        target = get_target_state(model, workspace, state_id, transition) if weight > min_weight else NONE
        if target != NONE:
            add_exposure(workspace, target, mass * weight / compute_rescaled_total(model, workspace, target))
            workspace.forecast.latent_mass[transition.latent_type] += mass * weight


@kernel
def accumulate_actions(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    values: FloatVector,
    exposure: float,
    scale: float,
    min_onset_p: float,
) -> None:
    """Add the actions of `exposure` (weight times seconds) to the forecast. Requires `compute_hazard`."""
    rates, forecast = workspace.rates.by_state[state_id], workspace.forecast
    forecast.false_alarm_mass += exposure * model.false_alarms
    exposure *= (1 - model.drop) * scale
    no_onset_p = normalize_onsets(model, workspace, state_id, values) if model.base_action_rate else 1.0
    add_exposure(workspace, state_id, exposure * no_onset_p)
    for i in range(rates.first_excitation_term, rates.end_term):
        term = workspace.rates.terms[i]
        if term.head < model.n_actions:
            count = get_mean_count(model, workspace, term.row, values)
            forecast.action_mass[term.head] += exposure * no_onset_p * term.total * count
    if no_onset_p < 1:
        mass = exposure * sum_action_rates(model, workspace, rates, values)
        accumulate_onsets(model, workspace, state_id, mass, min_onset_p)


@kernel
def record_termination(model: ModelTables, slot: IntentionSlot, values: FloatVector) -> None:
    """A plan that terminates at an accepting node counts as done."""
    if slot.position >= 0:
        values[model.n_latent_rows + slot.intention] = model.nodes[slot.position].complete
