"""Each discrete state's action rates and transitions, cached until the observed facts change."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    MAX_LIST,
    MENTAL_EVENT,
    MISSED_STEP,
    ONSET,
    TERMINATION,
    DiscreteState,
    LatentTransition,
    RateTerm,
    StateRates,
)
from agent.mind.kernel.match.argument_factors import apply_argument_factors
from agent.mind.kernel.match.conditions import assume_state, index_facts, retract_state
from agent.mind.kernel.match.firing import add_excitation_terms, add_plan_terms, fire_group
from agent.mind.kernel.states import allocate_stamp, can_start
from agent.mind.kernel.vectors import add_scaled, copy_vector, fill_vector, sum_vector
from agent.mind.kernel.workspace import RateCache, Workspace
from rules.compiler.tables import EVERY_STATE, FIRST_INTENTION, NONE, SHARED, ModelTables
from rules.events import MAX_ARGS

_COMMON = 0  # the entry of `RateCache.by_state` from which every state's rates start


@kernel
def get_completion_index(model: ModelTables, intention: int) -> int:
    """Return the index in `StateRates.factor` of the factor on an intention's completion odds."""
    return model.n_actions + 1 + model.n_latent_types + intention


@kernel
def add_exposure(workspace: Workspace, state_id: int, exposure: float) -> None:
    rates, forecast = workspace.rates.by_state[state_id], workspace.forecast
    if rates.pending_exposure + rates.total_exposure == 0 and exposure > 0:
        forecast.exposed_states[forecast.n_exposed] = state_id
        forecast.n_exposed += 1
    rates.pending_exposure += exposure


@kernel
def flush_exposure(model: ModelTables, workspace: Workspace) -> None:
    """Convert each state's pending exposure to action mass, while its rates are still valid."""
    forecast = workspace.forecast
    for i in range(forecast.n_exposed):
        rates = workspace.rates.by_state[forecast.exposed_states[i]]
        if rates.pending_exposure > 0:
            add_scaled(forecast.action_mass, rates.rate, rates.pending_exposure, model.n_actions)
            rates.total_exposure += rates.pending_exposure
            rates.pending_exposure = 0.0


@kernel
def begin_epoch(model: ModelTables, workspace: Workspace) -> None:
    """Invalidate all states' rates, and evaluate the rules that read no latent state."""
    flush_exposure(model, workspace)
    cache, common = workspace.rates, workspace.rates.by_state[_COMMON]
    cache.epoch, cache.stale = allocate_stamp(workspace), False
    cache.n_terms = cache.n_fired = cache.n_transitions = 0
    index_facts(model, workspace)
    # A model without excitation rules never writes these, and the workspace outlives a model.
    fill_vector(workspace.predict.excitation_rates, 0.0, model.n_latent_types)
    common.constrained = False
    fill_vector(common.factor, 1.0, get_completion_index(model, model.n_intentions))
    fire_group(model, workspace, common, SHARED, NONE)
    common.end_term, common.end_fired = cache.n_terms, cache.n_fired


@kernel
def _add_transition(
    cache: RateCache, kind: int, latent_type: int, rate: float, term: int
) -> LatentTransition:
    transition = cache.transitions[cache.n_transitions]
    cache.n_transitions = min(cache.n_transitions + 1, MAX_LIST - 1)
    transition.kind, transition.latent_type, transition.rate = kind, latent_type, rate
    transition.term, transition.target = term, NONE
    return transition


@kernel
def is_bound_onset(model: ModelTables, term: RateTerm) -> bool:
    """Whether `term` starts an intention with a bound argument, which makes it a separate transition."""
    bound = False
    for i in range(MAX_ARGS):
        bound |= term.args[i] != 0
    return bound and term.head > model.n_actions


@kernel
def _is_full(model: ModelTables, state: DiscreteState) -> bool:
    return state.n == model.max_active and not model.has_exclusions


@kernel
def _list_transitions(model: ModelTables, cache: RateCache, rates: StateRates, state: DiscreteState) -> None:
    rates.first_transition = cache.n_transitions
    for i in range(state.n):
        intention = state.slots[i].intention
        rate = model.latent_types[intention].termination_rate
        _add_transition(cache, TERMINATION, intention, rate, NONE).slot = i
    for i in range(rates.first_term, rates.end_term):
        term = cache.terms[i]
        latent_type = term.head - model.n_actions - 1
        if term.edge != NONE and model.drop > 0:
            _add_transition(cache, MISSED_STEP, term.latent_type, model.drop * term.total, i).slot = term.slot
        elif is_bound_onset(model, term) and can_start(model, state, latent_type):
            _add_transition(cache, ONSET, latent_type, term.total, i)
    for latent_type in range(model.n_intentions if _is_full(model, state) else 0, model.n_latent_types):
        if latent_type >= model.n_intentions or can_start(model, state, latent_type):
            kind = ONSET if latent_type < model.n_intentions else MENTAL_EVENT
            _add_transition(cache, kind, latent_type, rates.rate[model.n_actions + 1 + latent_type], NONE)
    rates.end_transition = cache.n_transitions


@kernel
def _fire_rules(model: ModelTables, workspace: Workspace, rates: StateRates, state: DiscreteState) -> None:
    cache, common = workspace.rates, workspace.rates.by_state[_COMMON]
    rates.first_term, rates.first_fired = cache.n_terms, cache.n_fired
    rates.constrained = common.constrained
    copy_vector(rates.factor, common.factor, get_completion_index(model, model.n_intentions))
    n_blocked = model.n_intentions if _is_full(model, state) and not workspace.detail else 0
    for i in range(min(common.end_term, MAX_LIST - 1 - cache.n_terms)):
        if not 0 < cache.terms[i].head - model.n_actions <= n_blocked:
            cache.terms[cache.n_terms] = cache.terms[i]
            cache.n_terms += 1
    for i in range(min(common.end_fired, MAX_LIST - 1 - cache.n_fired)):
        cache.fired[cache.n_fired] = cache.fired[i]
        cache.n_fired += 1
    assume_state(model, workspace, state)
    fire_group(model, workspace, rates, EVERY_STATE, NONE)
    for i in range(state.n):
        fire_group(model, workspace, rates, FIRST_INTENTION + state.slots[i].intention, state.slots[i].step)
        if state.slots[i].position >= 0:
            add_plan_terms(model, cache, state, i)
    rates.first_excitation_term = cache.n_terms
    for i in range(model.n_excitation_rules):
        add_excitation_terms(model, workspace, model.excitation_rules[i])
    retract_state(model, workspace, state)
    rates.end_term, rates.end_fired = cache.n_terms, cache.n_fired


@kernel
def _compute_rates(model: ModelTables, workspace: Workspace, rates: StateRates, state_id: int) -> None:
    terms, state = workspace.rates.terms, workspace.states.items[state_id]
    rates.epoch = workspace.rates.epoch
    _fire_rules(model, workspace, rates, state)
    for head in range(model.n_actions + 1 + model.n_latent_types):
        rates.rate[head] = model.base[head] * rates.factor[head]
    for i in range(rates.first_term, rates.end_term):
        terms[i].total = terms[i].rate = terms[i].rate * rates.factor[terms[i].head]
    if rates.constrained:
        apply_argument_factors(model, workspace, rates, state_id)
    for i in range(rates.first_term, rates.first_excitation_term):
        if not is_bound_onset(model, terms[i]):
            rates.rate[terms[i].head] += terms[i].total
    rates.total = sum_vector(rates.rate, model.n_actions) + 1e-100  # a divisor of `base_action_rate`
    _list_transitions(model, workspace.rates, rates, state)


@kernel
def get_rates(model: ModelTables, workspace: Workspace, state_id: int) -> StateRates:
    """Return a state's rates. `rate[head]` omits the excitation terms, which differ between hypotheses."""
    rates = workspace.rates.by_state[state_id]
    if rates.epoch != workspace.rates.epoch:
        _compute_rates(model, workspace, rates, state_id)
    return rates
