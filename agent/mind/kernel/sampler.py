"""The entry point that samples a stream from a model: one hypothesis, advanced by Ogata's thinning algorithm."""

import numpy as np

from agent.mind.kernel.hypotheses import get_hypotheses, get_values
from agent.mind.kernel.jit import Array, entry_point, kernel
from agent.mind.kernel.layout import (
    IN_T,
    LATENT_JUMPS,
    MAX_SERIALS,
    MENTAL_EVENT,
    NO_INTENTION,
    ONSET,
    ObservedAlternative,
)
from agent.mind.kernel.match.arguments import NEW_OBJECTS, compute_argument_weights, get_object_id
from agent.mind.kernel.match.excitation import (
    AT_END,
    apply_jumps_to_rows,
    decay_rows,
    decay_values,
    get_mean_count,
    set_decay_factors,
)
from agent.mind.kernel.match.patterns import is_match
from agent.mind.kernel.match.rates import get_rates
from agent.mind.kernel.predict.hazards import (
    compute_hazard,
    compute_transition_rate,
    get_target_state,
    is_onset_at_action,
    normalize_onsets,
    sum_action_rates,
)
from agent.mind.kernel.predict.integrator import apply_transition_now, enter_cell, prepare_rates
from agent.mind.kernel.states import allocate_stamp
from agent.mind.kernel.transfer import initialize_stream, load_stream, store_stream
from agent.mind.kernel.update.events import decode_event, update_fluents
from agent.mind.kernel.update.evidence import condition_on_action, remove_completed_intentions
from agent.mind.kernel.vectors import copy_vector, fill_vector, sample_index
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import IntVector, Vector
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS
from rules.limits import KINDS

# Objects that the model does not name take the last serials.
FIRST_NEW_SERIAL = MAX_SERIALS - int(NEW_OBJECTS)

_TIME_OF_DAY_STEP = 60.0
_MAX_ATTEMPTS = 1000

LATENT_EVENT, END_OF_STREAM = -1, -2


@kernel
def _list_event_rates(model: ModelTables, workspace: Workspace) -> float:
    """Fill `event_rates`, and return their sum."""
    hypotheses, event_rates = get_hypotheses(workspace), workspace.sampler.event_rates
    state_id, values = hypotheses.state[0], get_values(model, hypotheses, 0)
    workspace.excitation.pin = allocate_stamp(workspace)
    prepare_rates(model, workspace, 0.0)
    scale, rates = compute_hazard(model, workspace, state_id, values)[1], workspace.rates.by_state[state_id]
    action_rate = scale * sum_action_rates(model, workspace, rates, values)
    total = action_rate * normalize_onsets(model, workspace, state_id, values)
    event_rates[rates.end_transition] = total
    for i in range(rates.first_transition, rates.end_transition):
        transition = workspace.rates.transitions[i]
        if is_onset_at_action(model, transition):
            event_rates[i] = action_rate * workspace.predict.onset_weights[i]
        else:
            event_rates[i] = compute_transition_rate(model, workspace, transition, values, scale)
        total += event_rates[i]
    return total


@kernel
def _advance_to_next_event(model: ModelTables, workspace: Workspace, until: float) -> int:
    """Return the next event's transition, `end_transition` for an action, or NONE if none precedes `until`."""
    clock, hypotheses = workspace.clock, get_hypotheses(workspace)
    values = get_values(model, hypotheses, 0)
    while clock.now < until:
        end = min(until, enter_cell(model, clock))
        if model.n_times:
            end = min(end, (clock.now // _TIME_OF_DAY_STEP + 1) * _TIME_OF_DAY_STEP)
        # Counts only decay within a cell, so the current rate bounds all later ones.
        max_rate = _list_event_rates(model, workspace)
        t = min(clock.now + np.random.exponential() / max(max_rate, 1e-300), end)
        set_decay_factors(model, workspace, t - clock.now)
        decay_values(model, workspace, values, AT_END, values)
        decay_rows(model, workspace)
        clock.now = t
        if t < end and np.random.random() * max_rate < _list_event_rates(model, workspace):
            rates = workspace.rates.by_state[hypotheses.state[0]]
            first = rates.first_transition
            return first + sample_index(
                workspace.sampler.event_rates[first:], rates.end_transition - first + 1
            )
    return NONE


@kernel
def _sample_args(
    model: ModelTables, workspace: Workspace, state_id: int, sampled: ObservedAlternative, pattern: IntVector
) -> None:
    """Fill `sampled.args` by rejection sampling against the factors on arguments."""
    rates, arguments = workspace.rates.by_state[state_id], workspace.arguments
    compute_argument_weights(model, workspace, sampled.action, state_id)
    fill_vector(sampled.args, 0, MAX_ARGS)
    weights = arguments.levels[arguments.level].weights
    for _ in range(_MAX_ATTEMPTS):
        for i in range(model.arity[sampled.action]):
            candidate = sample_index(weights[i], model.n_kinds + arguments.n_instances)
            new_object = (FIRST_NEW_SERIAL + np.random.randint(int(NEW_OBJECTS))) * KINDS
            sampled.args[i] = pattern[i] or get_object_id(model, arguments, candidate) or new_object
        acceptance = 1.0
        for i in range(rates.first_fired, rates.end_fired):
            fired = workspace.rates.fired[i]
            if fired.constrained and fired.head == sampled.action:
                factor = fired.factor if is_match(fired.args, sampled.args) else 1.0
                acceptance *= factor / max(fired.factor, 1.0)
        if np.random.random() < acceptance:
            return


@kernel
def _sample_action(model: ModelTables, workspace: Workspace, sampled: ObservedAlternative) -> None:
    hypotheses, weights = get_hypotheses(workspace), workspace.sampler.action_weights
    state_id, values = hypotheses.state[0], get_values(model, hypotheses, 0)
    rates = get_rates(model, workspace, state_id)
    terms = workspace.rates.terms[rates.first_term : rates.end_term]
    copy_vector(weights, rates.rate, model.n_actions)
    for i in range(len(terms)):
        term = terms[i]
        weights[model.n_actions + i] = term.total if term.head < model.n_actions else 0.0
        if term.row != NONE:
            weights[model.n_actions + i] *= get_mean_count(model, workspace, term.row, values)
        elif term.head < model.n_actions:
            weights[term.head] = max(weights[term.head] - term.total, 0.0)
    chosen, pattern = sample_index(weights, model.n_actions + len(terms)), workspace.arguments.wildcard
    sampled.action, sampled.p = chosen, 1.0
    if chosen >= model.n_actions:
        sampled.action, pattern = terms[chosen - model.n_actions].head, terms[chosen - model.n_actions].args
    _sample_args(model, workspace, state_id, sampled, pattern)


@kernel
def _perform_action(model: ModelTables, workspace: Workspace) -> None:
    """Sample an action, condition on it, and sample one of the resulting hypotheses."""
    update = workspace.update
    update.n_alternatives, update.onset_label = 1, 0
    _sample_action(model, workspace, update.alternatives[0])
    state = workspace.states.items[get_hypotheses(workspace).state[0]]
    update.label = state.slots[0].intention if state.n else NO_INTENTION
    condition_on_action(model, workspace)
    hypotheses = get_hypotheses(workspace)
    chosen = sample_index(hypotheses.weight, hypotheses.n)
    copy_vector(get_values(model, hypotheses, 0), get_values(model, hypotheses, chosen), model.width)
    hypotheses.n = 1
    hypotheses.state[0], hypotheses.weight[0] = hypotheses.state[chosen], 1.0


@entry_point
def sample_next_event(
    models: Vector[ModelTables],
    workspaces: Vector[Workspace],
    clock: Array,
    facts: Array,
    states: Array,
    values: Array,
    rows: Array,
    seed: int,
) -> int:
    """Apply the fluents in `request.event`, then sample the next event before its time.

    Return the action's index, LATENT_EVENT or END_OF_STREAM. `sampler.state` is the state at that instant.
    """
    model, workspace, arrays = models[0], workspaces[0], (clock, facts, states, values, rows)
    np.random.seed(seed)
    if clock[0].n_hypotheses:
        load_stream(model, workspace, arrays)
    else:
        initialize_stream(model, workspace, 0.0)
    decode_event(workspace, workspace.request.event)
    update_fluents(workspace, workspace.request.event)
    index = _advance_to_next_event(model, workspace, workspace.request.event[IN_T])
    hypotheses, result = get_hypotheses(workspace), END_OF_STREAM
    state_id = hypotheses.state[0]
    is_action = index == workspace.rates.by_state[state_id].end_transition
    if index != NONE and not is_action:
        transition = workspace.rates.transitions[index]
        hypotheses.state[0] = get_target_state(model, workspace, state_id, transition)
        apply_transition_now(model, workspace, state_id, transition, get_values(model, hypotheses, 0))
        copy_vector(get_values(model, hypotheses, 0), workspace.hypotheses.child_values, model.width)
        if model.n_latent_rows and transition.kind in (ONSET, MENTAL_EVENT):
            jumps = LATENT_JUMPS + transition.latent_type
            apply_jumps_to_rows(workspace, jumps, jumps + 1, False)
        is_action, result = is_onset_at_action(model, transition), LATENT_EVENT
    if is_action:
        _perform_action(model, workspace)
        result = workspace.update.alternatives[0].action
    workspace.sampler.state = workspace.states.items[get_hypotheses(workspace).state[0]]
    remove_completed_intentions(model, workspace)
    store_stream(model, workspace, arrays)
    return result
