"""Conditioning on an action: each hypothesis branches on every explanation, and the action enters the history."""

import math

from agent.mind.kernel.hypotheses import (
    add_child,
    begin_pass,
    end_pass,
    get_children,
    get_hypotheses,
    get_values,
    keep_modified,
    keep_parent,
    prune_hypotheses,
    record_link,
    sum_weights,
)
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    ACTION,
    ENDING,
    FINISHED,
    MAX_SURPRISE,
    NO_INTENTION,
    ONSET_AT_ACTION,
    UNLABELLED,
    ActionBranch,
    DiscreteState,
    FilterClock,
    IntentionSlot,
)
from agent.mind.kernel.match.arguments import compute_args_probability, compute_argument_weights
from agent.mind.kernel.match.excitation import (
    NO_DECAY,
    apply_jumps_to_rows,
    apply_jumps_to_values,
    plan_jumps,
)
from agent.mind.kernel.match.patterns import bind_pattern
from agent.mind.kernel.match.rates import get_rates
from agent.mind.kernel.predict.hazards import (
    compute_hazard,
    get_target_state,
    normalize_onsets,
    sum_action_rates,
)
from agent.mind.kernel.predict.integrator import apply_transition_now, prepare_rates
from agent.mind.kernel.states import (
    DRAFT,
    allocate_stamp,
    copy_slot_values,
    copy_to_draft,
    follow_edge,
    get_onset_column,
    intern_draft,
    remove_slot,
)
from agent.mind.kernel.update.branches import add_confused_branches, adjust_completion, list_correct_branches
from agent.mind.kernel.update.skips import record_skip, shift_skip_layers, update_skip_probabilities
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import UpdateWorkspace, Workspace
from rules.compiler.records import FloatVector, IntVector
from rules.compiler.tables import INITIAL_STEP, NONE, ModelTables
from rules.events import MAX_ARGS
from rules.limits import HISTORY

# A misreported action gets its own branch if it has this fraction of the state's rate, and if the branch has
# this multiple of `min_weight`.
_MIN_CONFUSED_FRACTION = 0.01
_MIN_CONFUSED_WEIGHT = 100.0
# Positive, so that a label that the model cannot explain does not remove every hypothesis.
_LABEL_MISMATCH_WEIGHT = 1e-9


@kernel
def _bind_slot(update: UpdateWorkspace, pattern: IntVector, args: IntVector, slot: IntentionSlot) -> bool:
    """Bind the slot's variables to `args` if they match `pattern`. Return whether they do."""
    copy_vector(update.tentative_bound, slot.bound, MAX_ARGS)
    for i in range(MAX_ARGS):
        update.action_args[i] = args[i] if args[i] or pattern[i] < 0 else pattern[i]
    if not bind_pattern(pattern, update.action_args, update.tentative_bound):
        return False
    copy_vector(slot.bound, update.tentative_bound, MAX_ARGS)
    return True


@kernel
def _apply_branch(
    model: ModelTables, workspace: Workspace, state_id: int, branch: ActionBranch, args: IntVector
) -> bool:
    """Build the DRAFT state after the action, and fill `completion_p`. Return False if `args` do not fit."""
    update, draft = workspace.update, copy_to_draft(workspace, workspace.states.items[state_id])
    if branch.term != NONE:
        term = workspace.rates.terms[branch.term]
        if branch.binds and not _bind_slot(update, model.edges[term.edge].args, args, draft.slots[term.slot]):
            return False
        follow_edge(model, draft.slots[term.slot], term.edge)
    for i in range(draft.n):
        slot = draft.slots[i]
        latent = model.latent_types[slot.intention]
        slot.step = latent.step_after[branch.action]
        if branch.binds and latent.binding[branch.action] != NONE:
            _bind_slot(update, model.links[latent.binding[branch.action]].args, args, slot)
        update.completion_p[i] = 0.0
        if branch.completion_p != NONE:
            update.completion_p[i] = branch.completion_p
        elif latent.completion[branch.action] != NONE and slot.position != FINISHED:
            link, rates = model.links[latent.completion[branch.action]], workspace.rates.by_state[state_id]
            if not branch.binds or _bind_slot(update, link.args, args, slot):
                update.completion_p[i] = adjust_completion(model, rates, slot.intention, link.p)
    return True


@kernel
def _compute_label_weight(update: UpdateWorkspace, state: DiscreteState, kind: int) -> float:
    if update.label == UNLABELLED:
        return 1.0
    agrees = state.n == 0 and update.label == NO_INTENTION
    for i in range(state.n):
        agrees |= state.slots[i].intention == update.label
    agrees &= update.onset_label == NONE or update.onset_label == (kind == ONSET_AT_ACTION)
    return 1.0 if agrees else _LABEL_MISMATCH_WEIGHT


@kernel
def _add_completions(
    model: ModelTables, workspace: Workspace, parent: int, weight: float, kind: int, action: int
) -> None:
    """Add the DRAFT state as a child, once for each subset of its intentions that the action may complete."""
    update, draft = workspace.update, workspace.states.items[DRAFT]
    before = update.before_completion.slots
    for i in range(draft.n):
        before[i].position, before[i].step = draft.slots[i].position, draft.slots[i].step
    intention = draft.slots[0].intention if draft.n else NONE
    if kind == ONSET_AT_ACTION:
        intention = update.onset_intention
    for subset in range(1 << draft.n):
        child_weight = weight
        for i in range(draft.n):
            completed = subset >> i & 1
            child_weight *= update.completion_p[i] if completed else 1 - update.completion_p[i]
            draft.slots[i].position = ENDING if completed else before[i].position
            draft.slots[i].step = INITIAL_STEP if completed else before[i].step  # so that completions merge
        if child_weight > 0:
            child = add_child(model, workspace, intern_draft(workspace), child_weight)
            record_link(workspace, parent, child, child_weight, kind, intention, action)


@kernel
def _explain_action(
    model: ModelTables,
    workspace: Workspace,
    parent: int,
    state_id: int,
    values: FloatVector,
    alternative: int,
    rate: float,
    fraction: float,
    kind: int,
) -> None:
    """Branch on `alternative` for the `fraction` of `parent` that acts from `state_id` at `rate`."""
    update, state = workspace.update, workspace.states.items[state_id]
    observed, child_values = update.alternatives[alternative], workspace.hypotheses.child_values
    weight = get_hypotheses(workspace).weight[parent] * fraction
    min_fraction = max(
        _MIN_CONFUSED_FRACTION, _MIN_CONFUSED_WEIGHT * workspace.hypotheses.min_weight / weight
    )
    total = sum_action_rates(model, workspace, get_rates(model, workspace, state_id), values)
    scale = weight * rate / total
    n = list_correct_branches(model, workspace, state_id, values, observed, scale)
    if model.confuse > 0:
        n = add_confused_branches(model, workspace, state_id, total, observed.noise_p, min_fraction, n)
    scale *= _compute_label_weight(update, state, kind)
    copy_vector(child_values, values, model.width)
    apply_jumps_to_values(model, workspace, alternative, child_values, 1.0, NO_DECAY)
    for i in range(state.n):
        child_values[get_onset_column(model, i) + 1] = 1.0
    for i in range(n):
        branch = update.branches[i]
        if _apply_branch(model, workspace, state_id, branch, observed.args):
            observed.posterior += scale * branch.density
            if model.has_skip_edges:
                record_skip(model, workspace, branch, scale * branch.density)
            _add_completions(model, workspace, parent, scale * branch.density, kind, branch.action)


@kernel
def _compute_resolution_factor(model: ModelTables, clock: FilterClock, hazard: float) -> float:
    """Return the likelihood ratio for a time that is known only to within `model.resolution`."""
    x = min(hazard * model.resolution / 2, 20.0)
    if x < 1e-6:
        return 1.0
    decay = math.exp(-x)
    return (1 - decay) / x if clock.now == clock.last_action_time else (1 / decay - decay) / (2 * x)


@kernel
def _condition_parent(model: ModelTables, workspace: Workspace, parent: int, alternative: int) -> float:
    """Add the parent's children for one alternative. Return its density of reported actions of any kind."""
    parents, update = get_hypotheses(workspace), workspace.update
    state_id, values = parents.state[parent], get_values(model, parents, parent)
    observed, rates = update.alternatives[alternative], workspace.rates.by_state[state_id]
    hazard, scale = compute_hazard(model, workspace, state_id, values)
    factor = _compute_resolution_factor(model, workspace.clock, hazard)
    rate = observed.p * factor * (1 - model.drop) * scale * sum_action_rates(model, workspace, rates, values)
    if observed.action == model.n_actions:  # an unknown action is no evidence
        keep_parent(model, workspace, parent, observed.p, workspace.hypotheses.precision)
        observed.posterior += observed.p * parents.weight[parent]
        return hazard * factor
    no_onset_p = normalize_onsets(model, workspace, state_id, values)
    _explain_action(model, workspace, parent, state_id, values, alternative, rate, no_onset_p, ACTION)
    for i in range(rates.first_transition, rates.end_transition):
        transition, p = workspace.rates.transitions[i], workspace.predict.onset_weights[i]
        if p > 0 and get_target_state(model, workspace, state_id, transition) != NONE:
            apply_transition_now(model, workspace, state_id, transition, values)
            target, started = transition.target, update.onset_values
            copy_vector(started, workspace.hypotheses.child_values, model.width)
            update.onset_intention = transition.latent_type
            _explain_action(model, workspace, parent, target, started, alternative, rate, p, ONSET_AT_ACTION)
    if model.false_alarms > 0:
        fraction = observed.p * factor * model.false_alarms * observed.noise_p
        keep_parent(model, workspace, parent, fraction, workspace.hypotheses.precision)
        observed.posterior += fraction * parents.weight[parent]
    return hazard * factor


@kernel
def record_action(workspace: Workspace, action_p: float, total: float) -> None:
    """Add the alternatives to the match counts and, if `action_p` is at least 0.5, to the history."""
    clock, alternatives, best = workspace.clock, workspace.update.alternatives, 0
    for i in range(workspace.update.n_alternatives):
        observed = alternatives[i]
        observed.posterior = action_p * observed.posterior / total if total > 0 else observed.p
        best = i if observed.posterior > alternatives[best].posterior else best
    apply_jumps_to_rows(workspace, 0, workspace.update.n_alternatives, True)
    workspace.rates.stale = True
    if action_p < 0.5:
        return
    clock.n_actions += 1
    clock.last_action, clock.cell = alternatives[best].action, 0
    clock.last_action_time = clock.grid_origin = clock.now
    for i in range(workspace.update.n_alternatives):
        if alternatives[i].posterior != 0:
            fact = workspace.match.facts[clock.n_history_facts % HISTORY]
            fact.predicate, fact.p = alternatives[i].action, alternatives[i].posterior
            fact.t, fact.serial = clock.now, clock.n_actions
            copy_vector(fact.args, alternatives[i].args, MAX_ARGS)
            clock.n_history_facts += 1


@kernel
def condition_on_action(model: ModelTables, workspace: Workspace) -> None:
    """Condition on `alternatives`. The sum of their `p` is the probability that an action occurred."""
    update, arguments, now = workspace.update, workspace.arguments, workspace.clock.now
    workspace.excitation.pin = allocate_stamp(workspace)
    for i in range(update.n_alternatives):
        observed = update.alternatives[i]
        plan_jumps(model, workspace, workspace.excitation.jumps[i], observed.action, observed.args, now)
    prepare_rates(model, workspace, 0.0)
    fill_vector(update.best_statement_weights, 0.0, model.n_latent_types)
    if model.has_skip_edges:
        shift_skip_layers(model, workspace)
    parents = begin_pass(workspace)
    action_p = density = 0.0
    for i in range(update.n_alternatives):
        observed = update.alternatives[i]
        action_p = min(action_p + observed.p, 1.0)
        if model.confuse > 0 or model.false_alarms > 0:
            compute_argument_weights(model, workspace, observed.action, NONE)
            args_p = compute_args_probability(model, arguments, observed.args, arguments.wildcard)
            observed.noise_p = args_p / model.n_actions
        observed.posterior = density = 0.0
        for parent in range(parents.n):
            if parents.weight[parent] >= workspace.hypotheses.min_weight:
                density += parents.weight[parent] * _condition_parent(model, workspace, parent, i)
    total = sum_weights(get_children(workspace))
    if action_p < 1 - 1e-9:
        fraction = total * (1 - action_p) / action_p
        for parent in range(parents.n):
            keep_parent(model, workspace, parent, fraction, workspace.hypotheses.precision)
    end_pass(model, workspace, now)
    update.log_likelihood += math.log(max(total, 1e-30))
    update.log_action_p = math.log(max(total / max(density, 1e-300), 1e-30))
    surprise = min(max(0.0, math.log(action_p) - update.log_action_p), MAX_SURPRISE)
    is_known = update.alternatives[0].action < model.n_actions
    workspace.output.summary.surprise = surprise if is_known else MAX_SURPRISE
    if model.has_skip_edges:
        update_skip_probabilities(model, workspace)
    record_action(workspace, action_p, total)


@kernel
def remove_completed_intentions(model: ModelTables, workspace: Workspace) -> None:
    """Remove the intentions that the action completed, mark them done, and prune. Call after reading the belief."""
    parents, states, any_completed = begin_pass(workspace), workspace.states.items, False
    child_values = workspace.hypotheses.child_values
    for parent in range(parents.n):
        state = states[parents.state[parent]]
        for i in range(state.n):
            any_completed |= state.slots[i].position <= ENDING
    if any_completed:
        for parent in range(parents.n):
            state, values = states[parents.state[parent]], get_values(model, parents, parent)
            draft = copy_to_draft(workspace, state)
            copy_vector(child_values, values, model.width)
            for i in range(state.n - 1, -1, -1):
                if state.slots[i].position <= ENDING:
                    child_values[model.n_latent_rows + state.slots[i].intention] = 1.0
                    remove_slot(draft, i)
            copy_slot_values(model, state, draft, values, child_values)
            keep_modified(model, workspace, parent, intern_draft(workspace), 1.0)
        end_pass(model, workspace, workspace.clock.now)
    prune_hypotheses(model, workspace)
