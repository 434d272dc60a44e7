"""Solves the body of an assist rule against the intentions, the fluents, the forecasts and the clock."""

import math
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from agent.mind.decide.context import DecisionContext
from agent.mind.decide.needs import NeedForecast
from agent.mind.decide.orders import get_actions_since_onset, match_order
from agent.mind.decide.posteriors import select_arguments, select_posteriors, sum_continuing
from agent.mind.decide.requests import RequestAnswer, get_standing_answer, list_answers
from agent.mind.decide.rules import CompiledAssistRule
from agent.mind.decide.timing import get_false_since, has_elapsed, is_in_time_range
from agent.mind.filter.beliefs import StepForecast
from agent.mind.state.records import ActiveIntention
from rules.matching import build_order_pattern
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings, are_distinct, ground_arguments, match_atom


class Cutoffs(Struct, gc=False):
    """The probabilities below which a condition has no match."""

    condition: float  # of each fluent, order and skipped step, and of each argument of the intention
    forecast: float  # of the path to a `next` action, and of each object that it names
    need: float
    is_lead_time_ignored: bool = False  # a need also counts if it is too close to be served in time
    requires_offer: bool = False  # only the object that has been offered answers a request


class TermMatch(Struct, gc=False):
    term: s.Term
    bindings: Bindings
    p: float = 1.0
    forecast: StepForecast | None = None
    need: NeedForecast | None = None
    answer: RequestAnswer | None = None


class BodySolution(Struct, gc=False):
    """One way in which a rule's body holds. `p` is the probability of the whole body."""

    args: tuple[str, ...]
    p: float
    bindings: Bindings
    intention: ActiveIntention | None
    intention_args: tuple[str, ...]
    matches: tuple[TermMatch, ...]

    @property
    def need(self) -> NeedForecast | None:
        return next((match.need for match in self.matches if match.need), None)

    @property
    def answer(self) -> RequestAnswer | None:
        return next((match.answer for match in self.matches if match.answer), None)

    @property
    def forecast(self) -> StepForecast | None:
        return next((match.forecast for match in self.matches if match.forecast), None)


class BodySolver:
    __slots__ = ("_context", "_cutoffs", "_intention", "_rule")

    def __init__(self, context: DecisionContext, rule: CompiledAssistRule, cutoffs: Cutoffs) -> None:
        self._context = context
        self._rule = rule
        self._cutoffs = cutoffs
        self._intention = context.state.intentions.get(rule.intention_name or "")

    def solve_body(self, conditions: list[s.Term], head_args: tuple[str, ...] = ()) -> Iterator[BodySolution]:
        """Yield the solutions of the rule's intention and `conditions`; with `head_args`, only for that assist."""
        rule, intention = self._rule, self._intention
        bindings: Bindings | None = {}
        intention_args: tuple[str, ...] = ()
        matches: tuple[TermMatch, ...] = ()
        if rule.intention:
            if intention is None or not has_elapsed(intention.t, rule.intention.duration, self._context.t):
                return
            intention_args = select_arguments(intention.posteriors, self._cutoffs.condition)
            bindings = match_atom(rule.intention.atoms[0], intention_args, {})
            if bindings is None or not rule.required_variables.issubset(bindings):
                return
            intention_p = intention.p
            if rule.required_variables and intention_args != intention.args:
                intention_p = sum_continuing(select_posteriors(intention.posteriors, intention_args))
            matches = (TermMatch(rule.intention, bindings, intention_p),)
        if head_args:
            bindings = match_atom(rule.statement.head, head_args, bindings or {})
        if bindings is None:
            return
        for bound, all_matches in self._solve_terms(conditions, bindings, matches):
            args = head_args or self._ground_head(bound, all_matches)
            yield BodySolution(
                args, self._combine_matches(all_matches), bound, intention, intention_args, all_matches
            )

    def _ground_head(self, bindings: Bindings, matches: tuple[TermMatch, ...]) -> tuple[str, ...]:
        """The first condition to bind a variable decides it: a guard must not turn a kind into an instance."""
        if self._rule.ground_key:
            return self._rule.ground_key[1]
        first_bindings = dict(bindings)
        for match in reversed(matches):
            first_bindings.update(match.bindings)
        return ground_arguments(self._rule.statement.head, first_bindings)

    def _combine_matches(self, matches: tuple[TermMatch, ...]) -> float:
        """Fluents are independent. A forecast already includes the doubt about the intention that explains it."""
        forecast_p = independent_p = 1.0
        for match in matches:
            if match.forecast or match.need or match.term is self._rule.intention:
                forecast_p = min(forecast_p, match.p)
            else:
                independent_p *= match.p
        return forecast_p * independent_p

    def _solve_terms(
        self, terms: list[s.Term], bindings: Bindings, matches: tuple[TermMatch, ...]
    ) -> Iterator[tuple[Bindings, tuple[TermMatch, ...]]]:
        if not terms:
            yield bindings, matches
            return
        term, *remaining = terms
        if term.kind in s.ORDERS:
            term_matches = self._match_orders(terms, bindings)
            remaining = [other for other in remaining if other.kind not in s.ORDERS]
        elif term.kind == "need":
            term_matches = self._match_needs(term, bindings)
        elif term.kind == "next":
            # The path is the costliest forecast, so a test that needs none of its objects goes first.
            if any(self._is_ground_and_false(other) for other in remaining):
                return
            term_matches = islice(self._match_path(term, bindings), 1)
        elif term.kind == "requested":
            term_matches = self._match_answers(term, bindings)
        elif term.kind == "skipped":
            term_matches = self._match_skipped_steps(term, bindings)
        elif term.kind == "atom" and not term.negated:
            term_matches = self._match_facts(term, bindings)
        else:
            p = self._evaluate_test(term, bindings)
            term_matches = iter([TermMatch(term, bindings, p)] if p >= self._cutoffs.condition else [])
        for match in term_matches:
            yield from self._solve_terms(remaining, match.bindings, (*matches, match))

    def _is_ground_and_false(self, term: s.Term) -> bool:
        is_ground_test = term.negated and term.kind == "atom" and not term.atoms[0].variables
        return is_ground_test and self._evaluate_test(term, {}) < self._cutoffs.condition

    def _evaluate_test(self, term: s.Term, bindings: Bindings) -> float:
        """Return the probability of a term that binds no variable."""
        context = self._context
        if term.minutes:
            return float(is_in_time_range(context, term))
        if term.sides:
            return float(are_distinct(term.sides, bindings))
        if term.kind == "inactivity":
            return float(has_elapsed(context.state.last_action_at, term.duration, context.t))
        atom = term.atoms[0]
        if term.duration:
            since = get_false_since(context.state, (atom.name, ground_arguments(atom, bindings)))
            if not has_elapsed(since, term.duration, context.t):
                return 0.0
        return 1 - context.history.world.get_any_probability(atom, bindings)

    def _match_facts(self, term: s.Term, bindings: Bindings) -> Iterator[TermMatch]:
        context = self._context
        for fact, p, bound in context.history.world.find_matches(term.atoms[0], bindings):
            since = context.state.true_since.get(fact, math.inf)
            if p >= self._cutoffs.condition and has_elapsed(since, term.duration, context.t):
                yield TermMatch(term, bound, p)

    def _match_orders(self, terms: list[s.Term], bindings: Bindings) -> Iterator[TermMatch]:
        context = self._context
        pattern = build_order_pattern(context.engine.model, terms)
        actions = (
            get_actions_since_onset(context.engine, context.history, self._intention)
            if self._intention
            else []
        )
        for bound, weight in match_order(pattern, actions, bindings, self._cutoffs.condition):
            yield TermMatch(terms[0], bound, weight)

    def _match_skipped_steps(self, term: s.Term, bindings: Bindings) -> Iterator[TermMatch]:
        atom, context = term.atoms[0], self._context
        for step in context.state.skipped_steps:
            is_candidate = step.action == atom.name and step.p >= self._cutoffs.condition
            if is_candidate and (bound := match_atom(atom, step.args, bindings)) is not None:
                yield TermMatch(term, bound, step.p)

    def _match_answers(self, term: s.Term, bindings: Bindings) -> Iterator[TermMatch]:
        state, atom = self._context.state, s.Atom("requested", term.sides)
        standing = get_standing_answer(state)
        for answer in list_answers(state):
            is_eligible = answer.args[0] == standing if standing else not self._cutoffs.requires_offer
            if is_eligible and (bound := match_atom(atom, answer.args, bindings)) is not None:
                yield TermMatch(term, bound, answer.p, answer=answer)

    def _match_needs(self, term: s.Term, bindings: Bindings) -> Iterator[TermMatch]:
        cutoffs, rule = self._cutoffs, self._rule
        for need in self._context.get_needs(rule.need) if rule.need else ():
            if cutoffs.is_lead_time_ignored:
                need = replace(need, p=need.p_pending, wait_value=0.0)
            p = need.p
            if p >= cutoffs.need and (bound := match_atom(term.atoms[0], need.args, bindings)) is not None:
                share = (
                    need.intention_shares.get(rule.intention_name, 0.0)
                    if rule.intention_name and need.intention_shares
                    else 1.0
                )
                if p * share >= cutoffs.need:
                    yield TermMatch(term, bound, p * share, need=need)

    def _match_path(self, term: s.Term, bindings: Bindings) -> Iterator[TermMatch]:
        atom, min_p, context = term.atoms[0], self._cutoffs.forecast, self._context
        branching_arguments = context.engine.model.branching_arguments
        path_p = 1.0
        for forecast in context.get_path():
            step = forecast.step
            path_p *= step.p
            if path_p < min_p or (term.seconds is not None and step.t > context.t + term.seconds):
                return
            arguments = list(zip(step.args, forecast.args_p, strict=False))
            if step.action == atom.name:
                args = tuple([arg if p >= min_p else UNKNOWN for arg, p in arguments])
                named = [pair for x, pair in zip(atom.args, arguments, strict=False) if x != s.ANY]
                is_ground = all(arg != UNKNOWN and p >= min_p for arg, p in named)
                if is_ground and (bound := match_atom(atom, args, bindings)) is not None:
                    yield TermMatch(term, bound, path_p * math.prod(p for _, p in named), forecast)
            # The later steps were forecast as if these objects had been observed.
            for position, (_, p) in enumerate(arguments):
                if (step.action, position) in branching_arguments:
                    path_p *= p
