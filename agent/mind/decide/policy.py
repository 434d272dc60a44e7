"""Every decision to start or end a trigger. The policy reads a stream and changes nothing.

The lifecycles act on its options, and the inspector prints the same options as explanations.
"""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import islice

from msgspec import Struct

from agent.mind.decide.conditions import BodySolution, BodySolver, Cutoffs
from agent.mind.decide.context import DecisionContext
from agent.mind.decide.offers import (
    contains_assist,
    covers_rule,
    find_need_offer,
    find_offer,
    get_owner,
    is_expected_step,
)
from agent.mind.decide.posteriors import (
    read_posteriors,
    round_to_scale,
    select_arguments,
    select_posteriors,
    sum_continuing,
)
from agent.mind.decide.rules import CompiledAssistRule, compile_assist_rule
from agent.mind.decide.timing import has_elapsed
from agent.mind.filter.engine import Engine
from agent.mind.filter.output import FilterOutput
from agent.mind.filter.utility import compute_utility
from agent.mind.state.guards import Guards
from agent.mind.state.records import (
    ActiveIntention,
    AssistKey,
    IntentionPosterior,
    Offer,
    OpenAssist,
    StreamState,
)
from rules.events import Action
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, ground_arguments

# An intention is retracted, whatever its probability, after an inactive interval of this many times its `lasts`.
INACTIVITY_FACTOR = 3.0
# An assist on the forecast starts when the action and each object that it names are more likely than not.
MIN_FORECAST_P = 0.5
MAX_OPEN_ASSISTS = 16


class ReasonCode(StrEnum):
    """`DUE` starts a trigger. Every other code names the first test that prevents it."""

    DUE = auto()
    OPEN = auto()
    THRESHOLD = auto()
    STALE = auto()
    SILENT = auto()
    FINISHED = auto()
    SUPPORT = auto()
    UNSTABLE = auto()
    INTENTION = auto()
    CONDITION = auto()
    UNKNOWN = auto()
    COOLDOWN = auto()
    OFFERED = auto()
    SHARED = auto()
    RESOURCE = auto()
    CROWDED = auto()
    PAUSED = auto()
    RUNNING = auto()
    UTILITY = auto()
    WAIT = auto()
    DELAY = auto()


class IntentionOption(Struct, gc=False):
    code: ReasonCode
    p: float
    args: tuple[str, ...] = ()
    posteriors: Sequence[IntentionPosterior] = ()
    since: float = 0.0
    support: float = 0.0


class IntentionReview(Struct, gc=False):
    """The present posteriors of an active intention, and its ending if it has one."""

    posteriors: list[IntentionPosterior]
    p: float
    end_reason: str | None = None
    p_completed: float = 0.0


class AssistOption(Struct, gc=False):
    code: ReasonCode
    rule: CompiledAssistRule
    solution: BodySolution | None = None
    p: float = 0.0
    expected_utility: float = 0.0
    due_at: float = math.inf  # when to evaluate it again if no event comes


class Policy:
    def __init__(self, engine: Engine) -> None:
        model = engine.model
        self._engine = engine
        self.model_hash = model.hash
        self._off_threshold = model.settings.release
        self._waste_cost = model.settings.waste_cost
        # Half of the break-even probability, so that an assist that is nearly certain to be late does not start.
        self.min_need_p = self._waste_cost / (1 + self._waste_cost) / 2
        self._off_cutoffs = Cutoffs(
            self._off_threshold, 0.0, self.min_need_p, is_lead_time_ignored=True, requires_offer=True
        )
        self.rules = [
            compile_assist_rule(model, statement) for statement in model.get_statements(s.AssistRule)
        ]
        self.has_resources = any(rule.resources for rule in self.rules)
        self.has_timers = any(rule.need or rule.timed_terms for rule in self.rules)
        self.rules_by_text = {rule.text: rule for rule in self.rules}
        self.rules_by_intention: dict[str | None, list[CompiledAssistRule]] = {}
        for rule in self.rules:
            self.rules_by_intention.setdefault(rule.intention_name, []).append(rule)
        self.intention_indices = {name: index for index, name in enumerate(engine.names.intentions)}
        self.guards = Guards(model, engine.axioms)

    def evaluate_intention(
        self, context: DecisionContext, output: FilterOutput, index: int
    ) -> IntentionOption:
        engine, state = self._engine, context.state
        symbol = engine.symbols[index]
        p = output.intention_p[index]
        if symbol.name in state.intentions:
            return IntentionOption(ReasonCode.OPEN, p)
        if p < symbol.threshold:
            return IntentionOption(ReasonCode.THRESHOLD, p)
        if state.heartbeats.is_stale:
            return IntentionOption(ReasonCode.STALE, p)
        if context.silent_for >= INACTIVITY_FACTOR * symbol.lasts:
            return IntentionOption(ReasonCode.SILENT, p)
        posteriors = read_posteriors(engine, output, context.history.objects, index)
        args = select_arguments(posteriors, symbol.threshold)
        posteriors = select_posteriors(posteriors, args)
        total = p_continuing = support = weighted_onset = 0.0
        for posterior in posteriors:
            total += posterior.p
            p_continuing += posterior.p_continuing
            support += posterior.support
            weighted_onset += posterior.p * posterior.since
        if p_continuing < self._off_threshold:
            return IntentionOption(ReasonCode.FINISHED, p)
        if support < self._off_threshold:
            return IntentionOption(ReasonCode.SUPPORT, p, support=support)
        if not output.stable:
            return IntentionOption(ReasonCode.UNSTABLE, p)
        since = round_to_scale(min(context.t, weighted_onset / total), 1e3)
        return IntentionOption(ReasonCode.DUE, p, args, posteriors, since, support)

    def review_intention(
        self, context: DecisionContext, output: FilterOutput, intention: ActiveIntention
    ) -> IntentionReview:
        engine = self._engine
        index = self.intention_indices[intention.name]
        posteriors = select_posteriors(
            read_posteriors(engine, output, context.history.objects, index), intention.args
        )
        p = sum_continuing(posteriors)
        if p < self._off_threshold:
            p_completed = output.done_p[index]
            if p_completed < (1 - p) / 2:
                return IntentionReview(posteriors, p, "lapsed" if context.silent_for else "contradicted")
            # Completion needs the confidence of a start, or the next step would start the intention again.
            if p <= 1 - engine.symbols[index].threshold + 1e-6:
                return IntentionReview(posteriors, p, "completed", min(round_to_scale(p_completed, 1e6), 1.0))
        is_timed_out = context.silent_for >= INACTIVITY_FACTOR * intention.lasts
        return IntentionReview(posteriors, p, "silent" if is_timed_out else None)

    def can_skip_rule(self, context: DecisionContext, rule: CompiledAssistRule) -> bool:
        """Whether no solution could start an assist or set a timer, by tests that are cheaper than solving."""
        state = context.state
        if rule.request:
            return state.request is None
        if rule.ground_key and (offer := state.offers.get(rule.ground_key)) and not state.cooldowns:
            is_final = offer.restart_delay is None and offer.retained_until <= context.t
            return is_final and _is_offer_binding(
                offer, rule, state.intentions.get(rule.intention_name or "")
            )
        return False

    def evaluate_assist(self, context: DecisionContext, rule: CompiledAssistRule) -> list[AssistOption]:
        """Return an option for each solution of the body, or one that says why there is none."""
        state = context.state
        intention = state.intentions.get(rule.intention_name or "")
        code = ReasonCode.CONDITION
        if rule.intention and intention is None:
            code = ReasonCode.INTENTION
        elif context.is_paused:
            code = ReasonCode.PAUSED
        elif state.heartbeats.is_stale:
            code = ReasonCode.STALE
        elif intention and intention.p < rule.threshold:
            code = ReasonCode.THRESHOLD
        elif rule.request:
            # A request is one choice: the likeliest object that the guards and the cooldowns allow.
            for solution in (
                self.create_solver(context, rule).solve_body(rule.conditions) if state.request else ()
            ):
                if (
                    option := self.evaluate_solution(context, rule, solution)
                ).code is not ReasonCode.COOLDOWN:
                    return [option]
        elif not rule.required_fact or context.history.world.may_hold(*rule.required_fact):
            solutions = list(self.create_solver(context, rule).solve_body(rule.conditions))
            if rule.need and rule.resources:
                solutions += self._solve_queued_needs(
                    context, rule, [solution.args for solution in solutions]
                )
            if options := [
                self.evaluate_solution(context, rule, x) for x in solutions if UNKNOWN not in x.args
            ]:
                return options
        return [AssistOption(code, rule)]

    def evaluate_solution(
        self, context: DecisionContext, rule: CompiledAssistRule, solution: BodySolution
    ) -> AssistOption:
        need = solution.need
        # The guards and the named intention scale every outcome of the need alike.
        p_pending = need.p_pending * solution.p / need.p if need else solution.p
        expected_utility = compute_utility(solution.p, p_pending, self._waste_cost)
        code, due_at = self._classify_solution(context, rule, solution, expected_utility)
        return AssistOption(code, rule, solution, solution.p, expected_utility, due_at)

    def review_assist(
        self, context: DecisionContext, assist: OpenAssist, action: Action | None
    ) -> str | None:
        """Return the reason to end an open assist, if there is one."""
        if context.t >= assist.deadline:
            return "expired" if assist.accepted_until is None else "timeout"
        if context.is_paused:
            return "paused"
        if is_expected_step(action, assist.expected_step):
            return "overtaken"
        if assist.accepted_until is None and context.resources.is_contested(assist.message.id, context.t):
            return "preempted"
        rule = self.rules_by_text[assist.rule]
        return None if self.still_holds(context, rule, rule.conditions, assist.key) else "unneeded"

    def list_other_rules(
        self, context: DecisionContext, key: AssistKey, offer: Offer
    ) -> list[CompiledAssistRule]:
        """Return those of the offer's other rules whose causes still hold."""
        rules = filter(None, map(self.rules_by_text.get, offer.other_rules))
        return [rule for rule in rules if self.still_holds(context, rule, rule.causes, key)]

    def may_resume(self, context: DecisionContext, rule: CompiledAssistRule, key: AssistKey) -> bool:
        """Whether an assist that has become unneeded may start again: a guard stopped it, or it recurs."""
        return rule.is_recurring or self.still_holds(context, rule, rule.causes, key)

    def is_offer_obsolete(
        self, context: DecisionContext, key: AssistKey, offer: Offer, action: Action | None
    ) -> bool:
        """Whether the occasion of an ended assist is over, so that the next one counts as new."""
        rule = self.rules_by_text.get(offer.rule)
        if is_expected_step(action, offer.expected_step):
            return True
        if rule is None:
            return "" in offer.owners
        if not rule.is_recurring or context.t < offer.retained_until:
            return False
        if rule.need and rule.need.action in self._engine.model.learned_needs:
            return context.needs.find_last_decision_time(rule.need, context.t) >= offer.retained_until
        # A wait is no evidence, so offers that keep each other queued would otherwise repeat without end.
        if (
            rule.need
            and not offer.is_attempted
            and not _is_wait_unbroken(context.state, offer, rule.need.horizon)
        ):
            return True
        return not self.still_holds(context, rule, rule.causes, key)

    def still_holds(
        self, context: DecisionContext, rule: CompiledAssistRule, conditions: list[s.Term], key: AssistKey
    ) -> bool:
        """Whether the rule's intention and `conditions` give this assist at the off threshold."""
        if key[0] != rule.name or len(key[1]) != len(rule.statement.head.args):
            return False
        if rule.need and rule.need.action in self._engine.model.learned_needs:
            # A learned need says nothing of the time within the lead time, so it stands until its horizon.
            conditions = [term for term in conditions if term.kind != "need"]
        return (
            next(BodySolver(context, rule, self._off_cutoffs).solve_body(conditions, key[1]), None)
            is not None
        )

    def create_solver(self, context: DecisionContext, rule: CompiledAssistRule) -> BodySolver:
        return BodySolver(context, rule, Cutoffs(rule.threshold, MIN_FORECAST_P, self.min_need_p))

    def _solve_queued_needs(
        self, context: DecisionContext, rule: CompiledAssistRule, solved_args: list[tuple[str, ...]]
    ) -> list[BodySolution]:
        """A need that has come within the lead time while it was queued stays, since the person is waiting for it."""
        queued_args = [args for name, args in context.resources.list_queued_keys() if name == rule.name]
        cutoffs = Cutoffs(rule.threshold, MIN_FORECAST_P, self.min_need_p, is_lead_time_ignored=True)
        return [
            solution
            for args in queued_args
            if args not in solved_args
            for solution in islice(BodySolver(context, rule, cutoffs).solve_body(rule.conditions, args), 1)
        ]

    def _classify_solution(
        self,
        context: DecisionContext,
        rule: CompiledAssistRule,
        solution: BodySolution,
        expected_utility: float,
    ) -> tuple[ReasonCode, float]:
        """Return the reason code, and when it changes by the clock alone."""
        state, t = context.state, context.t
        key = rule.name, solution.args
        if state.cooldowns and (cooldown_end := get_cooldown_end(state, key, t)) is not None:
            return ReasonCode.COOLDOWN, cooldown_end
        offer = find_offer(state, key) or (
            solution.need and find_need_offer(state, rule, solution.need.fulfilled_by)
        )
        if offer and not _is_offer_binding(offer, rule, solution.intention):
            offer = None
        if offer and offer.restart_delay is None:
            has_timer = offer.retained_until > t and not (solution.need and solution.need.learned)
            return ReasonCode.OFFERED, offer.retained_until if has_timer else math.inf
        if state.assists and contains_assist([assist.key for assist in state.assists.values()], key):
            return ReasonCode.SHARED, math.inf
        if contains_assist(context.resources.list_held_keys(t), key):
            return ReasonCode.RUNNING, context.resources.get_next_expiry(t)
        if state.unknown_facts and any(
            self.guards.is_unknown(
                state, (term.atoms[0].name, ground_arguments(term.atoms[0], solution.bindings))
            )
            for term in rule.conditions
            if term.kind == "atom"
        ):
            return ReasonCode.UNKNOWN, math.inf
        # The person has asked, so even an unlikely answer is due, unless a search may yet find a better one.
        if (answer := solution.answer) and answer.is_provisional and expected_utility <= 0:
            return ReasonCode.WAIT, math.inf
        if need := solution.need:
            if expected_utility <= 0:
                return ReasonCode.UTILITY, math.inf
            if expected_utility <= need.wait_value * solution.p / need.p:
                return ReasonCode.WAIT, math.inf
        if offer and offer.restart_delay:
            holds_since = t if offer.holds_since is None else offer.holds_since
            if not has_elapsed(holds_since, offer.restart_delay, t):
                return ReasonCode.DELAY, holds_since + offer.restart_delay
        if not context.resources.is_available(key, rule.resources, rule.priority, t):
            return ReasonCode.RESOURCE, context.resources.get_next_expiry(t)
        return ReasonCode.DUE if len(state.assists) < MAX_OPEN_ASSISTS else ReasonCode.CROWDED, math.inf


def _is_offer_binding(offer: Offer, rule: CompiledAssistRule, intention: ActiveIntention | None) -> bool:
    """Whether `offer` prevents or delays a start by `rule` under `intention`."""
    return get_owner(intention) in offer.owners and (
        offer.restart_delay is not None or covers_rule(offer, rule)
    )


def _is_wait_unbroken(state: StreamState, offer: Offer, horizon: float) -> bool:
    """Whether the person has waited, and has not acted, since the offer was made."""
    return state.last_action_at <= offer.retained_until - horizon + 1e-3 < state.waited_until


def get_cooldown_end(state: StreamState, key: AssistKey, t: float) -> float | None:
    """Return when a declined or attempted assist may start again, if that is after `t`."""
    ends = (until for other, until in state.cooldowns.items() if t < until and contains_assist([other], key))
    return max(ends, default=None)
