"""Firing the rules that hold: each adds a term to an intensity, or multiplies it by a factor."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import MAX_LIST, MAX_PRODUCT, DiscreteState, FiredFactor, RateTerm, StateRates
from agent.mind.kernel.match.conditions import match_group, solve_body
from agent.mind.kernel.match.excitation import find_end_row
from agent.mind.kernel.match.patterns import resolve_pattern
from agent.mind.kernel.vectors import copy_vector
from agent.mind.kernel.workspace import RateCache, Workspace
from rules.compiler.tables import ADD, FIRST_INTENTION, NONE, ExcitationRule, ModelTables, RuleRow
from rules.limits import VARIABLES


@kernel
def _add_term(cache: RateCache, head: int, rate: float, statement: int) -> RateTerm:
    term = cache.terms[cache.n_terms]
    cache.n_terms = min(cache.n_terms + 1, MAX_LIST - 1)
    term.head, term.rate, term.statement = head, rate, statement
    term.row = term.edge = term.slot = term.latent_type = NONE
    return term


@kernel
def _add_factor(cache: RateCache, rule: RuleRow, factor: float, owner: int) -> FiredFactor:
    fired = cache.fired[cache.n_fired]
    cache.n_fired = min(cache.n_fired + 1, MAX_LIST - 1)
    fired.head, fired.statement = rule.head, rule.statement
    fired.factor, fired.latent_type, fired.constrained = factor, owner - FIRST_INTENTION, False
    return fired


@kernel
def fire_group(model: ModelTables, workspace: Workspace, rates: StateRates, owner: int, step: int) -> None:
    if model.first_body[owner] == model.first_body[owner + 1]:
        return
    cache = workspace.rates
    for match_index in range(match_group(model, workspace, owner, step)):
        match = workspace.match.matches[match_index]
        for rule_index in range(match.first_rule, match.end_rule):
            rule, weight = model.rules[rule_index], model.weight[rule_index]
            if rule.effect == ADD:
                term = _add_term(cache, rule.head, weight * match.truth, rule.statement)
                term.latent_type = owner - FIRST_INTENTION
                resolve_pattern(rule.args, match.bound, term.args)
                continue
            factor = 1 + match.truth * (weight - 1)
            # A factor on a whole head is listed only for details, or if it can be an intention's reason.
            if rule.constrained or workspace.detail or (owner >= FIRST_INTENTION and factor > 1):
                fired = _add_factor(cache, rule, factor, owner)
                if rule.constrained and resolve_pattern(rule.args, match.bound, fired.args):
                    fired.constrained = rates.constrained = True
                    continue
            rates.factor[rule.head] = min(rates.factor[rule.head] * factor, MAX_PRODUCT)


@kernel
def add_plan_terms(model: ModelTables, cache: RateCache, state: DiscreteState, slot_index: int) -> None:
    slot = state.slots[slot_index]
    latent, node = model.latent_types[slot.intention], model.nodes[slot.position]
    for edge_index in range(node.first_edge, node.end_edge):
        edge = model.edges[edge_index]
        term = _add_term(cache, edge.action, latent.plan_rate * edge.fraction, latent.plan_statement)
        term.edge, term.slot, term.latent_type = edge_index, slot_index, slot.intention
        resolve_pattern(edge.args, slot.bound, term.args)


@kernel
def add_excitation_terms(model: ModelTables, workspace: Workspace, excitation: ExcitationRule) -> None:
    """Add a term for each grounding of each complete match."""
    rows, match = workspace.excitation.rows, workspace.match
    rule, weight = model.rules[excitation.rule], model.weight[excitation.rule]
    for row in range(excitation.first_row, find_end_row(rows, excitation)):
        if rows[row].mask == (1 << excitation.n_terms) - 1:
            copy_vector(match.stack[0].bound, rows[row].bound, VARIABLES)
            match.stack[0].truth = 1.0
            for i in range(solve_body(model, workspace, model.bodies[excitation.body])):
                term = _add_term(
                    workspace.rates, rule.head, weight * match.groundings[i].truth, rule.statement
                )
                term.row = row
                resolve_pattern(rule.args, match.groundings[i].bound, term.args)
                for j in range(excitation.n_terms):
                    term.latent_type = max(term.latent_type, excitation.predicate[j] - model.n_actions - 1)
