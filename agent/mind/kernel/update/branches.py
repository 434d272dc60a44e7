"""The ways in which one state can have produced a reported action, listed in `UpdateWorkspace.branches`."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import MAX_PRODUCT, FiredFactor, ObservedAlternative, StateRates
from agent.mind.kernel.match.arguments import compute_args_probability, compute_argument_weights
from agent.mind.kernel.match.excitation import get_mean_count
from agent.mind.kernel.match.patterns import is_match
from agent.mind.kernel.match.rates import get_completion_index
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector, Vector
from rules.compiler.tables import NONE, ModelTables


@kernel
def _add_branch(workspace: Workspace, n: int, term: int, action: int, binds: bool, density: float) -> int:
    """Write branch `n`, and return the new number of branches. A branch without density is not counted."""
    branch = workspace.update.branches[n]
    branch.term, branch.action, branch.binds = term, action, binds
    branch.density, branch.completion_p = density, NONE
    return n + 1 if density > 0 else n


@kernel
def _update_best_statement(workspace: Workspace, latent_type: int, statement: int, weight: float) -> None:
    """Keep, for each latent type, the statement with the largest `weight` in explaining the action."""
    if latent_type >= 0 and weight > workspace.update.best_statement_weights[latent_type]:
        workspace.output.best_statements[latent_type] = statement
        workspace.update.best_statement_weights[latent_type] = weight


@kernel
def _apply_factors(
    workspace: Workspace, factors: Vector[FiredFactor], observed: ObservedAlternative, weight: float
) -> float:
    """Return the product of the factors on the observed arguments, and update the best statements."""
    product = 1.0
    for i in range(len(factors)):
        fired = factors[i]
        if fired.head == observed.action and (not fired.constrained or is_match(fired.args, observed.args)):
            product = min(product * fired.factor, MAX_PRODUCT) if fired.constrained else product
            explained = weight * (1 - 1 / max(fired.factor, 1.0))
            _update_best_statement(workspace, fired.latent_type, fired.statement, explained)
    return product


@kernel
def list_correct_branches(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    values: FloatVector,
    observed: ObservedAlternative,
    weight: float,
) -> int:
    """List the branches in which `observed` occurred, as a plan step or outside plans. Return their number."""
    rates, action, arguments = workspace.rates.by_state[state_id], observed.action, workspace.arguments
    compute_argument_weights(model, workspace, action, state_id)
    fired = workspace.rates.fired[rates.first_fired : rates.end_fired]
    factor = (1 - model.confuse) * (
        _apply_factors(workspace, fired, observed, 0.0) if rates.constrained else 1.0
    )
    args_p = compute_args_probability(model, arguments, observed.args, arguments.wildcard)
    unplanned, n = factor * model.base[action] * rates.factor[action] * args_p, 0
    for i in range(rates.first_term, rates.end_term):
        term = workspace.rates.terms[i]
        if term.head == action:
            density = (
                factor * term.rate * compute_args_probability(model, arguments, observed.args, term.args)
            )
            if term.row != NONE:
                density *= get_mean_count(model, workspace, term.row, values)
            _update_best_statement(workspace, term.latent_type, term.statement, weight * density)
            if term.edge == NONE:
                unplanned += density
            else:
                n = _add_branch(workspace, n, i, action, True, density)
    _apply_factors(workspace, fired, observed, weight * unplanned)
    _apply_factors(workspace, arguments.preferences[: arguments.n_preferences], observed, weight * unplanned)
    return _add_branch(workspace, n, NONE, action, True, unplanned)


@kernel
def adjust_completion(model: ModelTables, rates: StateRates, intention: int, p: float) -> float:
    """Return the completion probability `p` after the factors on its odds."""
    weighted = p * rates.factor[get_completion_index(model, intention)]
    return weighted / (weighted + (1 - p)) if weighted > 0 else 0.0


@kernel
def _can_merge_branches(workspace: Workspace, state_id: int) -> bool:
    """Merging changes no sum, but a recorded lattice must keep each action for the learners."""
    return workspace.states.items[state_id].n == 1 and not workspace.lattice.recording


@kernel
def _add_confused_branch(
    model: ModelTables, workspace: Workspace, state_id: int, first: int, n: int, action: int, density: float
) -> int:
    """Actions that leave a single intention at the same step merge into one branch, from index `first` on."""
    if not _can_merge_branches(workspace, state_id) or not density > 0:
        return _add_branch(workspace, n, NONE, action, False, density)
    update, intention = workspace.update, workspace.states.items[state_id].slots[0].intention
    latent, completion_p = model.latent_types[intention], 0.0
    if latent.completion[action] != NONE:
        link = model.links[latent.completion[action]]
        completion_p = adjust_completion(model, workspace.rates.by_state[state_id], intention, link.p)
    step = latent.step_after[action]
    index = update.branch_at_step[step]
    if first <= index < n and latent.step_after[update.branches[index].action] == step:
        branch = update.branches[index]
        branch.density += density
        branch.completion_p += (completion_p - branch.completion_p) * density / branch.density
        return n
    _add_branch(workspace, n, NONE, action, False, density)
    update.branch_at_step[step] = n
    update.branches[n].completion_p = completion_p
    return n + 1


@kernel
def add_confused_branches(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    total: float,
    noise_p: float,
    min_fraction: float,
    n: int,
) -> int:
    """Append the branches in which another action occurred and was misreported, with probability `noise_p`.

    Actions with less than `min_fraction` of the `total` rate are combined into the unknown action.
    """
    rates, state = workspace.rates.by_state[state_id], workspace.states.items[state_id]
    terms, remainder = workspace.rates.terms, total
    noise_p *= model.confuse
    for i in range(rates.first_term, rates.first_excitation_term):
        if terms[i].edge != NONE:
            n = _add_branch(workspace, n, i, terms[i].head, False, noise_p * terms[i].total)
            remainder -= terms[i].total
    if state.n == 0 or min_fraction >= 1:
        return _add_branch(workspace, n, NONE, model.n_actions, False, noise_p * remainder)
    first, latent = n, model.latent_types[state.slots[0].intention]
    for index in range(
        latent.n_relevant_actions if _can_merge_branches(workspace, state_id) else model.n_actions
    ):
        action = latent.actions[index]
        rate = rates.rate[action]
        if rate >= min_fraction * total:
            for i in range(rates.first_term, rates.first_excitation_term):
                if terms[i].edge != NONE and terms[i].head == action:
                    rate -= terms[i].total
            n = _add_confused_branch(model, workspace, state_id, first, n, action, noise_p * rate)
            remainder -= rate
    return _add_confused_branch(model, workspace, state_id, first, n, model.n_actions, noise_p * remainder)
