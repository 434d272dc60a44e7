"""Compiles rules to tables. Rules with the same conditions have one body, which is evaluated once."""

from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rules import limits
from rules.compiler import tables as t
from rules.compiler.literals import GroundTestTable, Literal, compile_literals, get_required_step
from rules.compiler.symbols import Scope, SymbolTable, Tables
from rules.model import Model
from rules.syntax import nodes as s

_EFFECTS = {"add": t.ADD, "prefer": t.PREFER}
_LATENT = ("during", "starting", "idle")
MAX_PREFILTER_TESTS = t.BODY_TESTS  # further conditions are solved as literals

NumberedRule = tuple[int, s.Rule]


def build_scope(body: tuple[s.Term, ...]) -> Scope:
    variables = dict.fromkeys(v for term in body for atom in term.atoms for v in atom.variables)
    return {variable: index for index, variable in enumerate(variables)}


def build_variable_mask(atoms: list[s.Atom], scope: Scope) -> int:
    return sum({1 << scope[variable] for atom in atoms for variable in atom.variables})


def _sort_terms(terms: tuple[s.Term, ...]) -> list[s.Term]:
    """Put latent terms first, as the most selective, and negations last, when their variables are bound."""
    return sorted(terms, key=lambda term: (term.negated, term.kind not in _LATENT))


class _Conditions(NamedTuple):
    owner: int
    step: int
    gate: int
    tests: list[tuple[int, bool]]  # (index, negated)
    literals: list[Literal]  # those that the owner and the tests do not decide
    scope: Scope
    size: int  # the statement_index of conditions, for the limits
    timed: bool = False


class _Body(NamedTuple):
    group: int
    conditions: _Conditions
    rules: list[NumberedRule]

    @property
    def is_calibration(self) -> bool:
        return all(rule.effect == "hint" for _, rule in self.rules)

    def is_pure_scaling(self, model: Model) -> bool:
        """Whether all rules are positive factors on whole heads, in every state."""
        return (self.group, self.conditions.literals) == (t.SHARED, []) and all(
            rule.effect != "add" and model.get_weight(rule) > 0 and set(rule.head.args) <= {s.ANY}
            for _, rule in self.rules
        )


def _find_first_timed_body(bodies: list[_Body], model: Model) -> int:
    """Return the index of the first body that reads the time of day, or NONE unless all such only scale."""
    timed = [n for n, body in enumerate(bodies) if body.conditions.timed and not body.is_calibration]
    return timed[0] if timed and all(bodies[n].is_pure_scaling(model) for n in timed) else t.NONE


class BodyWriter:
    def __init__(self, names: SymbolTable) -> None:
        self.names = names
        self.bodies: list[tuple[Any, ...]] = []
        self.gates: list[int] = []
        self.literals: list[Literal] = []
        self.rules: list[tuple[Any, ...]] = []
        self.weights: list[float] = []
        self._tests = GroundTestTable()
        self._n_conditions = 0

    def add_grouped_rules(self, rules: list[NumberedRule], tables: Tables) -> None:
        owners = t.FIRST_INTENTION + len(self.names.intentions)
        grouped: dict[tuple[int, tuple[s.Term, ...], frozenset[s.Variable]], list[NumberedRule]]
        grouped = defaultdict(list)
        for statement_index, rule in rules:
            families = {"prefer": 1 + self.names.predicate[rule.head.name], "hint": self.names.first_latent}
            key = families.get(rule.effect, 0), rule.body, frozenset(rule.head.variables)
            grouped[key].append((statement_index, rule))
        split, bodies = cache(self._split_conditions), []
        for (family, terms, _), members in grouped.items():
            conditions = split(terms)
            bodies.append(_Body(family * owners + conditions.owner, conditions, members))
        bodies.sort(key=lambda body: (body.group, body.conditions.step, body.conditions.timed))
        tables["first_timed"] = _find_first_timed_body(bodies, self.names.model)
        for body in bodies:
            self._append_body(body.conditions, body.rules)
        groups = np.arange((len(self.names.actions) + 2) * owners + 1)
        tables["first_body"][: len(groups)] = np.searchsorted([body.group for body in bodies], groups)

    def add_body(self, conditions: tuple[s.Term, ...], scope: Scope, rules: list[NumberedRule]) -> int:
        """Add a body that belongs to no group, with its `rules`, and return its index."""
        literals = [x for term in _sort_terms(conditions) for x in compile_literals(self.names, term, scope)]
        self._append_body(_Conditions(t.EVERY_STATE, t.NONE, 0, [], literals, scope, len(literals)), rules)
        return len(self.bodies) - 1

    def write_tables(self, tables: Tables) -> None:
        self.names.check_limit(self._n_conditions, t.LITERALS, "literals")
        self.names.check_limit(len(self.rules), limits.RULES, "rules")
        for field in ("bodies", "gates", "literals", "rules"):
            rows = getattr(self, field)
            tables[field][: len(rows)] = np.array(rows, tables[field].dtype)
        tables["weight"][: len(self.weights)] = self.weights
        self._tests.write_tables(tables)
        times = range(self.names.idle + 1, self.names.idle + 1 + len(self.names.times))
        tables["time_tests"][: len(times)] = tables["first_test"][times, 0]

    def _split_conditions(self, terms: tuple[s.Term, ...]) -> _Conditions:
        scope, count = build_scope(terms), 0
        observed, tests, literals = [], list[tuple[int, bool]](), []
        owner_term = next((x for x in terms if x.kind in ("during", "starting") and not x.negated), None)
        for term in _sort_terms(terms):
            for literal in compile_literals(self.names, term, scope):
                count += 1
                if term.kind not in _LATENT and not term.negated:
                    observed.append(literal)
                if term.kind not in _LATENT and min(literal.args) >= 0 and len(tests) < MAX_PREFILTER_TESTS:
                    tests.append((self._tests.get_index(literal), literal.negated))
                elif term is not owner_term or any(literal.args):  # the group implies the owner's term
                    literals.append(literal)
        gate = self._tests.get_index(min(observed, key=lambda x: x.selectivity)) if observed else 0
        if owner_term:
            owner = t.FIRST_INTENTION + self.names.get_latent_type(owner_term.atoms[0])
            step = get_required_step(self.names, owner_term)
        else:
            owner = t.EVERY_STATE if any(x.kind in _LATENT for x in terms) else t.SHARED
            step = t.NONE
        timed = any(term.minutes for term in terms)
        return _Conditions(owner, step, gate, tests, literals, scope, count, timed)

    def _append_body(self, conditions: _Conditions, rules: list[NumberedRule]) -> None:
        location = rules[0][1].location
        self.names.check_limit(conditions.size, limits.CONDITIONS, "conditions in one rule", location)
        self._n_conditions += conditions.size
        first_literal, first_rule = len(self.literals), len(self.rules)
        self.literals += conditions.literals
        for statement_index, rule in rules:
            args = self.names.encode_args(rule.head, conditions.scope)
            # Factors on the odds of completion are numbered after all heads.
            head = self.names.predicate[rule.head.name]
            if rule.effect == "end":
                head += len(self.names.latent_types)
            self.rules.append((_EFFECTS.get(rule.effect, t.MULTIPLY), head, args, any(args), statement_index))
            self.weights.append(self.names.model.get_weight(rule))
        tests = zip(*conditions.tests, *[(0, False)] * (t.BODY_TESTS - len(conditions.tests)), strict=True)
        ranges = first_literal, len(self.literals), first_rule, len(self.rules)
        exported = build_variable_mask([rules[0][1].head], conditions.scope)
        self.bodies.append((*tests, conditions.step, *ranges, exported))
        self.gates.append(conditions.gate)
