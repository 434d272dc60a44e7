"""Assist rules, prepared for evaluation."""

from typing import NamedTuple

from msgspec import Struct

from agent.mind.state.records import AssistKey
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement
from rules.unify import ground_arguments
from rules.world.store import Pattern

DEFAULT_TTL = 30.0
DEFAULT_COOLDOWN = 300.0

# Terms that bind variables cheaply come first, and tests come last, when their variables are bound.
_SOLVING_ORDER = {"need": 0, "skipped": 0, "requested": 0, "next": 3} | dict.fromkeys(s.ORDERS, 2)
_FLUENT_ORDER, _TEST_ORDER = 1, 4


class NeedQuery(NamedTuple):
    action: str
    lead_time: float
    horizon: float
    positions: tuple[int, ...]  # of the arguments that the condition names


class CompiledAssistRule(Struct, frozen=True):
    """Its conditions are guards, which are plain fluents and `!=`, and causes, which are all the others."""

    statement: s.AssistRule
    text: str
    name: str
    ground_key: AssistKey | None  # if its head has no variable
    intention_name: str | None
    intention: s.Term | None
    conditions: list[s.Term]
    causes: list[s.Term]  # all the conditions if the rule has neither an intention nor another cause
    required_variables: frozenset[s.Variable]  # of the intention, which nothing else may bind
    required_fact: Pattern | None  # if no fact fits it, the body need not be solved
    need: NeedQuery | None
    request: s.Atom | None  # the arguments of its `requested`
    timed_terms: list[s.Term]  # those that can become true or false between events, by the clock alone
    resources: tuple[str, ...]
    cooldown: float
    priority: float
    threshold: float  # of its intention, or else the model's
    is_recurring: bool  # it may start again, under the same intention, after its causes cease and return


def compile_assist_rule(model: Model, statement: s.AssistRule) -> CompiledAssistRule:
    body = statement.body
    intention = next((x for x in body if x.atoms and model.get_sort(x.atoms[0]) == "intention"), None)
    conditions = sorted((term for term in body if term is not intention), key=_get_solving_order)
    causes = [term for term in conditions if term.kind not in ("atom", "unequal") or term.duration]
    bound_atoms = [statement.head, *(atom for term in conditions if not term.negated for atom in term.atoms)]
    used_variables = {variable for atom in bound_atoms for variable in atom.variables}
    fluents = (term.atoms[0] for term in conditions if term.kind == "atom" and not term.negated)
    timed_terms = [term for term in body if term.duration or term.minutes]
    needs = (
        NeedQuery(
            term.atoms[0].name,
            statement.lead_time or 0.0,
            term.seconds or 0.0,
            tuple(position for position, arg in enumerate(term.atoms[0].args) if arg != s.ANY),
        )
        for term in conditions
        if term.kind == "need"
    )
    return CompiledAssistRule(
        statement,
        format_statement(statement),
        statement.head.name,
        None if statement.head.variables else (statement.head.name, ground_arguments(statement.head, {})),
        intention.atoms[0].name if intention else None,
        intention,
        conditions,
        causes if causes or intention else conditions,
        frozenset(used_variables.intersection(intention.atoms[0].variables) if intention else ()),
        next(((atom.name, ground_arguments(atom, {})) for atom in fluents), None),
        next(needs, None),
        next((s.Atom("requested", term.sides) for term in conditions if term.kind == "requested"), None),
        timed_terms,
        tuple(atom.name for atom in statement.using),
        DEFAULT_COOLDOWN if statement.cooldown is None else statement.cooldown,
        statement.priority or 0.0,
        model.symbols[intention.atoms[0].name].threshold if intention else model.settings.threshold,
        bool(not intention or timed_terms or any(x.kind in ("need", "skipped", "requested") for x in causes)),
    )


def _get_solving_order(term: s.Term) -> int:
    if term.negated or not (term.atoms or term.kind == "requested"):
        return _TEST_ORDER
    return _SOLVING_ORDER.get(term.kind, _FLUENT_ORDER)
