"""The `start` message of an assist, with its deadline, alternatives and reason."""

from collections.abc import Sequence
from functools import lru_cache

from agent.mind.decide.conditions import BodySolution, TermMatch
from agent.mind.decide.context import DecisionContext
from agent.mind.decide.needs import NeedForecast
from agent.mind.decide.requests import RequestAnswer, list_answers
from agent.mind.decide.rules import DEFAULT_TTL, CompiledAssistRule
from agent.mind.messages import Assist, AssistAlternative, Evidence, Reason, Step
from agent.mind.state.records import ActiveIntention
from rules.events import Action, format_ground_atom
from rules.syntax import nodes as s
from rules.syntax.printer import format_body
from rules.unify import UNKNOWN, ground_arguments, match_atom

_MAX_ALTERNATIVES = 3
_MIN_ALTERNATIVE_P = 0.05
_MAX_CITED_EVENTS = 3


def build_start_message(
    context: DecisionContext,
    stream: str,
    assist_id: str,
    rule: CompiledAssistRule,
    solution: BodySolution,
    next_action_at: float,
) -> Assist:
    t, need, forecast = context.t, solution.need, solution.forecast
    needed_at = need.t if need else forecast.step.t if forecast else next_action_at
    if solution.answer:
        needed_at = t
    intention, intention_text = solution.intention, None
    if intention:
        intention_text = format_ground_atom(intention.name, solution.intention_args)
    elif need and (intention := _find_served_intention(context, solution)):
        intention_text = intention.atom
    atom = format_ground_atom(rule.name, solution.args)
    return Assist(
        stream,
        t,
        assist_id,
        "start",
        atom,
        rule.name,
        solution.args,
        intention_text,
        round(solution.p, 6),
        round(needed_at, 3),
        _compute_ttl(rule, needed_at - t),
        intention_p=intention.p if intention else None,
        model=context.engine.model.hash,
        alternatives=_list_alternatives(context, rule, solution) or None,
        because=[_build_reason(context, rule, solution, atom)],
    )


def get_expected_step(solution: BodySolution) -> Step | None:
    """Return the action that the assist prepares, with `_` for each argument that may be anything."""
    for match in solution.matches:
        if match.need:
            atom = match.term.atoms[0]
            patterns = atom.args or (s.ANY,) * len(match.need.args)
            args = tuple(
                UNKNOWN if x == s.ANY else arg
                for x, arg in zip(patterns, match.need.fulfilled_by, strict=True)
            )
            return Step(atom.name, args, match.need.t, match.p)
        if match.forecast:
            step = match.forecast.step
            return Step(
                step.action, tuple(x if x in solution.args else UNKNOWN for x in step.args), step.t, step.p
            )
    return None


def _compute_ttl(rule: CompiledAssistRule, time_to_need: float) -> float:
    """For a need, the default lasts while the robot could still begin and be in time."""
    if rule.statement.ttl or rule.need is None:
        return rule.statement.ttl or DEFAULT_TTL
    lead_time, horizon = rule.need.lead_time, rule.need.horizon
    return max(round(time_to_need - lead_time, 3), lead_time, min(DEFAULT_TTL, horizon))


def _find_served_intention(context: DecisionContext, solution: BodySolution) -> ActiveIntention | None:
    shares = solution.need.intention_shares if solution.need else {}
    candidates = [
        x for x in context.state.intentions.values() if not shares or shares.get(x.name, 0.0) >= 0.5
    ]
    return max(candidates, key=lambda intention: intention.p, default=None)


def _list_alternatives(
    context: DecisionContext, rule: CompiledAssistRule, solution: BodySolution
) -> list[AssistAlternative]:
    candidates: Sequence[NeedForecast | RequestAnswer]
    if rule.request:
        atom, candidates = rule.request, list_answers(context.state)
    elif rule.need:
        atom = next(term.atoms[0] for term in rule.conditions if term.kind == "need")
        candidates = context.get_needs(rule.need)
    else:
        return []
    fixed = {
        variable: value for variable, value in solution.bindings.items() if variable not in atom.variables
    }
    alternatives = []
    min_p = 0.0 if rule.request else _MIN_ALTERNATIVE_P  # the runners-up of a request come next in any case
    for candidate in candidates:
        if candidate.p >= min_p and (bindings := match_atom(atom, candidate.args, fixed)) is not None:
            args = ground_arguments(rule.statement.head, bindings)
            if args != solution.args and UNKNOWN not in args:
                alternatives.append(AssistAlternative(args, round(candidate.p, 6)))
    return alternatives[:_MAX_ALTERNATIVES]


def _build_reason(
    context: DecisionContext, rule: CompiledAssistRule, solution: BodySolution, atom: str
) -> Reason:
    conditions = {
        _format_term(match.term, tuple(solution.bindings.items())): round(match.p, 6)
        for match in solution.matches
    }
    clauses = [
        _describe_match(context, rule, match, text)
        for match, text in zip(solution.matches, conditions, strict=False)
    ]
    events = (
        [event for reason in solution.intention.because for event in reason.events]
        if solution.intention
        else []
    )
    for event in _list_latest_actions(context):
        if event not in events:
            events.append(event)
    text = f"{atom}, because {'; '.join(clauses)}."
    return Reason(rule.text, events, rule.statement.location.line or None, conditions, text)


@lru_cache(maxsize=4096)
def _format_term(term: s.Term, bindings: tuple[tuple[s.Variable, str], ...]) -> str:
    """Return the term with its variables replaced by their values."""
    return format_body([s.substitute_variables(term, dict(bindings))])


def _describe_match(context: DecisionContext, rule: CompiledAssistRule, match: TermMatch, text: str) -> str:
    if match.need:
        return _describe_need(context, rule, match)
    if match.answer:
        return f"the request means {match.answer.args[0]} with {match.p:.0%}: {match.answer.reason}"
    return text if round(match.p, 6) == 1 else f"{text} ({match.p:.0%})"


def _describe_need(context: DecisionContext, rule: CompiledAssistRule, match: TermMatch) -> str:
    assert match.need and rule.need
    need = match.need
    action = format_ground_atom(rule.need.action, tuple(arg for arg in need.args if arg != UNKNOWN))
    evidence = context.needs.explain_need(rule.need, need)
    return f"{action} is {match.p:.0%} likely, in about {need.t - context.t:.0f} s: {evidence}"


def _list_latest_actions(context: DecisionContext) -> list[Evidence]:
    events: list[Evidence] = []
    for entry in reversed(context.history.log):
        if isinstance(action := entry.event, Action) and action.by is None:
            events.insert(0, Evidence(entry.t, format_ground_atom(action.action, action.args), action.id))
            if len(events) == _MAX_CITED_EVENTS:
                break
    return events
