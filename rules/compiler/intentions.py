"""Compiles intentions to tables: plans, completions, steps and argument bindings."""

from collections import Counter
from typing import Any

import numpy as np

from rules import limits
from rules.compiler import tables as t
from rules.compiler.plans import MAX_NODES, PlanTooLargeError, build_automaton
from rules.compiler.symbols import Scope, SymbolTable, Tables
from rules.events import MAX_ARGS
from rules.syntax import nodes as s


def write_latent_types(names: SymbolTable, tables: Tables) -> None:
    latent_types = tables["latent_types"][: len(names.latent_types)]
    latent_types["start_node"] = latent_types["completion"] = latent_types["binding"] = t.NONE
    latent_types["after_done"] = 1.0
    for latent, name in zip(latent_types, names.intentions, strict=False):
        symbol = names.model.symbols[name]
        latent["arity"] = len(symbol.types)
        latent["termination_rate"] = 1 / symbol.lasts
        latent["reactivation_p"] = symbol.threshold
    for group in names.model.get_statements(s.Exclusive):
        members = [names.get_latent_type(atom) for atom in group.intentions]
        latent_types["excludes"][np.ix_(members, members)] = True
    _write_plans(names, tables)
    _write_links(names, tables)
    _write_steps(names, latent_types)
    _write_relevant_actions(len(names.actions), latent_types)


def _write_relevant_actions(unknown: int, latent_types: Tables) -> None:
    """List first the actions whose effect on an intention differs from the unknown action's."""
    for latent in latent_types:
        step, completion = latent["step_after"], latent["completion"]
        relevant = (step[:unknown] != step[unknown]) | (completion[:unknown] != completion[unknown])
        latent["n_relevant_actions"] = relevant.sum()
        latent["actions"][:unknown] = np.argsort(~relevant, kind="stable")


def _get_argument_scope(intention: s.Atom) -> dict[s.Variable, int]:
    return {arg: i for i, arg in enumerate(intention.args) if isinstance(arg, s.Variable) and arg != s.ANY}


def _get_plan_scope(names: SymbolTable, plan: s.Plan) -> Scope:
    """Number the intention's arguments, then the variables that occur in several steps."""
    scope, arity = _get_argument_scope(plan.head), len(names.model.symbols[plan.head.name].types)
    uses = Counter(variable for atom in s.list_step_atoms(plan.steps) for variable in atom.variables)
    shared = [variable for variable, count in uses.items() if count > 1 and variable not in scope]
    names.check_limit(
        arity + len(shared), MAX_ARGS, "arguments and shared variables in one plan", plan.location
    )
    return scope | {variable: arity + i for i, variable in enumerate(shared)}


def _write_plans(names: SymbolTable, tables: Tables) -> None:
    nodes: list[tuple[int, int, bool]] = []
    edges: list[tuple[Any, ...]] = []
    for index, plan in enumerate(names.model.statements):
        if not isinstance(plan, s.Plan):
            continue
        latent = tables["latent_types"][names.get_latent_type(plan.head)]
        start, scope = len(nodes), _get_plan_scope(names, plan)
        latent["start_node"], latent["plan_statement"] = start, index
        latent["plan_rate"] = names.model.get_weight(plan)
        try:
            positions = build_automaton(plan.steps, names.model.settings.skip)
        except PlanTooLargeError:
            message = f"this plan has over {MAX_NODES} positions; use fewer unordered steps"
            raise names.model.source.build_error(plan.location, message) from None
        for node in positions:
            nodes.append((len(edges), len(edges) + len(node.edges), node.complete))
            for edge in node.edges:
                action, args = names.predicate[edge.atom.name], names.encode_args(edge.atom, scope)
                edges.append(
                    (action, args, start + edge.target, edge.is_required, edge.is_skip, edge.fraction)
                )
        names.check_limit(len(nodes), limits.PLAN_NODES, "plan positions", plan.location)
        names.check_limit(len(edges), limits.PLAN_EDGES, "plan steps", plan.location)
    tables["nodes"][: len(nodes)] = np.array(nodes, t.PlanNodeRow.dtype)
    tables["edges"][: len(edges)] = np.array(edges, t.PlanEdgeRow.dtype)
    tables["has_skip_edges"] = tables["edges"]["is_skip"][: len(edges)].any()


def _write_links(names: SymbolTable, tables: Tables) -> None:
    model = names.model
    links: list[tuple[list[int], float]] = []
    # A completion by any action comes first, so that one by a named action overrides it.
    for completion in sorted(model.get_statements(s.Completion), key=lambda c: c.action != s.ANY_ACTION):
        named = completion.action != s.ANY_ACTION
        actions = names.predicate[completion.action.name] if named else slice(len(names.actions) + 1)
        tables["latent_types"]["completion"][names.get_latent_type(completion.intention), actions] = len(
            links
        )
        args = names.encode_args(completion.action, _get_argument_scope(completion.intention))
        links.append((args, model.get_weight(completion)))
    for rule in model.get_statements(s.Rule):
        if (
            rule.head.variables
            and model.get_sort(rule.head) == "action"
            and (rule.effect == "add" or model.get_weight(rule) > 1)
        ):
            for atom in (a for term in rule.body if not term.negated for a in term.atoms if a.args):
                args = names.encode_args(rule.head, _get_argument_scope(atom))
                if model.get_sort(atom) == "intention" and min(args) < 0:
                    tables["latent_types"]["binding"][
                        names.get_latent_type(atom), names.predicate[rule.head.name]
                    ] = len(links)
                    links.append((args, 1.0))
    names.check_limit(len(links), limits.RULES, "completions")
    tables["links"][: len(links)] = np.array(links, t.ArgumentLink.dtype)


def _write_steps(names: SymbolTable, latent_types: Tables) -> None:
    """Distinguish only the steps that some rule reads, so that fewer hypotheses are needed."""
    terms = {term for rule in names.model.get_statements(s.Rule) for term in rule.body}
    referenced = [term for term in terms if term.kind == "during" and len(term.atoms) == 2]
    for term in terms:
        if term.kind == "starting":
            latent_types["step_after"][names.get_latent_type(term.atoms[0])] = 1 + len(names.actions)
    for term in referenced:
        action = names.predicate[term.atoms[1].name]
        latent_types["step_after"][names.get_latent_type(term.atoms[0]), action] = 1 + action
