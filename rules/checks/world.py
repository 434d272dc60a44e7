"""Checks of fluent axioms."""

from collections import defaultdict
from itertools import product

from rules import limits
from rules.checks.checker import Checker
from rules.syntax import nodes as s
from rules.unify import ground_arguments, match_atom


def check_effect(checker: Checker, effect: s.Effect) -> None:
    checker.require_declaration(effect.action, "action")
    checker.require_declaration(effect.fluent, "fluent")
    checker.require_not_spatial(effect.fluent)
    checker.require_range(effect.weight, 0, 1, "a probability")
    binders = _check_conditions(checker, effect.body, effect.action, s.Atom("by", (effect.actor,)))
    if effect.initiates:
        checker.require_all_arguments(effect.fluent)
        checker.require_bound(effect.fluent, binders, "the action or a condition, outside `not`")
    else:
        binders.append(effect.fluent)
    checker.require_bound_inequalities(effect.body, binders)


def _check_conditions(checker: Checker, body: tuple[s.Term, ...], *binders: s.Atom) -> list[s.Atom]:
    """Return the atoms that bind variables: `binders` and the positive conditions of `body`."""
    checker.require(len(body) <= limits.CONDITIONS, f"at most {limits.CONDITIONS} conditions")
    for term in body:
        allowed = term.kind in ("atom", "unequal")
        checker.require(allowed, "only fluents, `not` and `!=` can be conditions here", *term.atoms[:1])
        for atom in term.atoms:
            checker.require_declaration(atom, "fluent")
    return [*binders, *(atom for term in body if not term.negated for atom in term.atoms)]


def check_derived_rule(checker: Checker, rule: s.Derived) -> None:
    checker.require_declaration(rule.fluent, "fluent")
    checker.require_not_spatial(rule.fluent)
    checker.require_all_arguments(rule.fluent)
    binders = _check_conditions(checker, rule.body)
    checker.require_bound(rule.fluent, binders, "a condition, outside `not`")
    checker.require_bound_inequalities(rule.body, binders)
    for atom in (term.atoms[0] for term in rule.body if term.negated):
        circular = rule.fluent.name in checker.model.fluent_dependencies.get(atom.name, ())
        checker.require(not circular, f"{rule.fluent.name} would depend on its own negation", atom)


def check_unique(checker: Checker, statement: s.Unique) -> None:
    checker.require_not_spatial(*statement.fluents)
    for atom in statement.fluents:
        checker.require_declaration(atom, "fluent")
        checker.require_all_arguments(atom)
        checker.require_distinct_variables(atom)
        has_same_variables = set(atom.variables) == set(statement.fluents[0].variables)
        checker.require(
            has_same_variables, "these fluents must have the same variables; write _ for the others", atom
        )
    shared = {atom.name for x in checker.model.get_statements(s.Shared) for atom in x.fluents}
    is_consistent = len({atom.name in shared for atom in statement.fluents}) == 1
    checker.require(is_consistent, "share all of these fluents or none")
    totals: dict[object, float] = defaultdict(float)
    for initial, atom in product(checker.model.get_statements(s.Initially), statement.fluents):
        if initial.fluent.name == atom.name:
            key = frozenset((match_atom(atom, ground_arguments(initial.fluent, {}), {}) or {}).items())
            totals[key] += checker.model.get_weight(initial)
            is_normalized = totals[key] <= 1 + 1e-9
            checker.require(
                is_normalized, "the initial values of a `unique` fluent add up to more than 1", initial.fluent
            )
    has_alternatives = len(statement.fluents) > 1 or s.ANY in statement.fluents[0].args
    checker.require(
        has_alternatives, "write _ for the argument that has one value, as in unique located(P, _)"
    )


def check_shared_statement(checker: Checker, statement: s.Shared) -> None:
    checker.require_not_spatial(*statement.fluents)
    for atom in statement.fluents:
        checker.require_declaration(atom, "fluent", bare=True)
        derived = atom.name in checker.model.fluent_dependencies
        checker.require(not derived, f"{atom.name} is derived; share the fluents that it depends on", atom)


def check_initial_facts(checker: Checker, statement: s.Initially) -> None:
    checker.require_declaration(statement.fluent, "fluent")
    checker.require_not_spatial(statement.fluent)
    checker.require_all_arguments(statement.fluent)
    checker.require(all(isinstance(arg, str) for arg in statement.fluent.args), "name objects, not variables")
    checker.require_range(statement.weight, 0, 1, "a probability")
