"""Applies the policy's decisions to a stream's lifecycles.

Endings precede starts, and an assist ends before its intention.
"""

import math

from agent.mind.decide import offers
from agent.mind.decide.assists import AssistLifecycle
from agent.mind.decide.context import DecisionContext
from agent.mind.decide.intentions import IntentionLifecycle, create_trigger_id
from agent.mind.decide.policy import AssistOption, Policy, ReasonCode
from agent.mind.decide.proposals import build_start_message, get_expected_step
from agent.mind.decide.reasons import ReasonIndex
from agent.mind.decide.resources import ResourcePool
from agent.mind.decide.rules import CompiledAssistRule
from agent.mind.decide.timing import list_change_times
from agent.mind.filter.output import FilterOutput
from agent.mind.messages import Message
from agent.mind.state.records import ActiveIntention, OpenAssist, QueuedAssist, StreamState
from rules.events import Action, format_ground_atom


class Triggers:
    __slots__ = (
        "_policy", "_reasons", "_state", "_stream", "assists", "intentions", "is_waiting_for_stability", "resources",
    )  # fmt: skip

    def __init__(
        self, policy: Policy, reasons: ReasonIndex, stream: str, state: StreamState, resources: ResourcePool
    ) -> None:
        self._policy = policy
        self._reasons = reasons
        self._stream = stream
        self._state = state
        self.resources = resources
        self.intentions = IntentionLifecycle(stream, state, policy.model_hash)
        self.assists = AssistLifecycle(stream, state, resources, policy.rules_by_text)
        self.is_waiting_for_stability = (
            False  # an intention is past its threshold, but backtracking is not stable
        )

    def update_triggers(
        self,
        context: DecisionContext,
        output: FilterOutput | None,
        action: Action | None,
        end_reason: str | None = None,
    ) -> list[Message]:
        """`action` is the person's own and latest, if they probably just did it.

        Without `output` the intentions stay as they are. `end_reason` replaces the reason of a retraction.
        """
        state = self._state
        messages = self._review_intentions(context, output, end_reason) if output and state.intentions else []
        if state.offers or state.assists:
            messages += self._review_assists(context, action)
        if output and output.max_intention_p >= context.engine.min_threshold:
            messages += self._start_intentions(context, output)
        if self._policy.rules:
            messages += self._start_assists(context, output.next_time if output else context.t, True)
        return messages

    def reconcile_triggers(
        self, context: DecisionContext, output: FilterOutput, reason: str
    ) -> list[Message]:
        """End, with `reason`, what a rebuilt belief does not support. No assist starts, as it may have been given."""
        state, policy, symbols = self._state, self._policy, context.engine.model.symbols
        messages: list[Message] = []
        for intention in list(state.intentions.values()):
            symbol = symbols[intention.name] if intention.name in policy.intention_indices else None
            if symbol and len(symbol.types) == len(intention.args):
                intention.lasts = symbol.lasts
            else:
                messages += self.end_intention(intention, context.t, reason, intention.p)
        messages += self._review_intentions(context, output, reason)
        for assist in list(state.assists.values()):
            messages += self._reconcile_assist(context, assist, reason)
        self.rebind_offers()
        if not state.is_interrupted:
            messages += self._start_intentions(context, output)
            self._start_assists(context, output.next_time, is_publishing=False)
        return messages

    def rebind_offers(self) -> None:
        """Give each offer whose rule was edited the rule of the same name, so that it is not repeated."""
        policy = self._policy
        for key, offer in self._state.offers.items():
            if offer.rule not in policy.rules_by_text:
                offer.rule = next((rule.text for rule in policy.rules if rule.name == key[0]), "")

    def end_intention(self, intention: ActiveIntention, t: float, reason: str, p: float) -> list[Message]:
        state = self._state
        messages: list[Message] = []
        if state.assists or state.ended_assists:
            messages += self.assists.end_for_intention(intention, t, reason)
        messages.append(self.intentions.end_intention(intention, t, reason, p))
        if state.offers:
            offers.remove_owner(state, intention.id)
        return messages

    def end_all_triggers(self, t: float, reason: str) -> list[Message]:
        messages: list[Message] = [*self.assists.end_for_intention(None, t, reason)]
        for intention in list(self._state.intentions.values()):
            messages += self.end_intention(intention, t, reason, intention.p)
        self.resources.set_queue([])
        return messages

    def _review_intentions(
        self, context: DecisionContext, output: FilterOutput, end_reason: str | None
    ) -> list[Message]:
        messages: list[Message] = []
        for intention in list(self._state.intentions.values()):
            review = self._policy.review_intention(context, output, intention)
            intention.posteriors, intention.p = review.posteriors, review.p
            if reason := review.end_reason and (end_reason or review.end_reason):
                p = review.p_completed if reason == "completed" else review.p
                messages += self.end_intention(intention, context.t, reason, p)
        return messages

    def _start_intentions(self, context: DecisionContext, output: FilterOutput) -> list[Message]:
        engine, history = context.engine, context.history
        messages: list[Message] = []
        min_threshold = engine.min_threshold
        for index, p in enumerate(output.intention_p):
            if p < min_threshold or engine.symbols[index].name in self._state.intentions:
                continue
            option = self._policy.evaluate_intention(context, output, index)
            if option.code is ReasonCode.DUE:
                symbol = engine.symbols[index]
                because = self._reasons.explain_intention(
                    symbol.name, index, option.since, history.log, history.world
                )
                messages.append(self.intentions.start_intention(context.t, symbol, option, because))
            elif option.code is ReasonCode.UNSTABLE:
                self.is_waiting_for_stability = True
        return messages

    def _review_assists(self, context: DecisionContext, action: Action | None) -> list[Message]:
        state, policy = self._state, self._policy
        messages: list[Message] = []
        for assist in list(state.assists.values()):
            reason = policy.review_assist(context, assist, action)
            if reason and not (reason == "unneeded" and self._transfer_assist(context, assist)):
                messages += self.assists.apply_transition(assist.message.id, reason, context.t)
                if reason == "unneeded" and (offer := offers.find_offer(state, assist.key)):
                    rule = policy.rules_by_text[assist.rule]
                    if policy.may_resume(context, rule, assist.key):
                        offers.allow_restart(offer, context.t)
        open_keys = [assist.key for assist in state.assists.values()]
        for key, offer in list(state.offers.items()):
            if offer.other_rules:
                offer.other_rules = tuple(x.text for x in policy.list_other_rules(context, key, offer))
            if key not in open_keys and policy.is_offer_obsolete(context, key, offer, action):
                if offer.other_rules and not offers.is_expected_step(action, offer.expected_step):
                    offer.rule, offer.other_rules = offer.other_rules[0], offer.other_rules[1:]
                else:
                    del state.offers[key]
        return messages

    def _transfer_assist(self, context: DecisionContext, assist: OpenAssist) -> bool:
        """Keep an assist open that its own rule no longer needs, if another that has called for it still does."""
        policy, offer = self._policy, offers.find_offer(self._state, assist.key)
        intention_name = policy.rules_by_text[assist.rule].intention_name
        for rule in policy.list_other_rules(context, assist.key, offer) if offer else ():
            is_compatible = rule.intention_name == intention_name and set(rule.resources) <= set(
                assist.resources
            )
            if offer and is_compatible and policy.still_holds(context, rule, rule.conditions, assist.key):
                assist.rule = rule.text
                offers.set_main_rule(offer, rule.text)
                return True
        return False

    def _reconcile_assist(self, context: DecisionContext, assist: OpenAssist, reason: str) -> list[Message]:
        intention = self.assists.get_intention(assist)
        for rule in self._policy.rules_by_intention.get(intention.name if intention else None, ()):
            if self._policy.still_holds(context, rule, rule.conditions, assist.key):
                assist.rule, assist.cooldown = rule.text, rule.cooldown
                assist.resources = tuple(dict.fromkeys(assist.resources + rule.resources))
                self.resources.acquire_resources(
                    assist.message.id, assist.key, assist.resources, context.t, assist.deadline
                )
                return []
        return [*self.assists.apply_transition(assist.message.id, reason, context.t)]

    def _list_active_rules(self) -> list[CompiledAssistRule]:
        rules_by_intention = self._policy.rules_by_intention
        rules: list[CompiledAssistRule] = []
        for name in (*self._state.intentions, None):
            rules += rules_by_intention.get(name, ())
        return rules

    def _start_assists(
        self, context: DecisionContext, next_action_at: float, is_publishing: bool
    ) -> list[Message]:
        """Start the assists that are due, queue those that wait for a resource, and set the assist deadline."""
        state, policy, rules = self._state, self._policy, self._list_active_rules()
        options = [
            option
            for rule in rules
            if not policy.can_skip_rule(context, rule)
            for option in policy.evaluate_assist(context, rule)
            if option.solution
        ]
        if not (options or state.offers or policy.has_resources or policy.has_timers):
            state.assist_deadline = math.inf
            return []
        if len(options) > 1:
            options.sort(key=_get_start_order)
        messages: list[Message] = []
        queue: list[QueuedAssist] = []
        holding_keys = []
        deadline = math.inf
        for option in options:
            rule, solution = option.rule, option.solution
            assert solution
            if messages:  # a start changes which resources are free and which assists are open
                option = policy.evaluate_solution(context, rule, solution)
            code, key = option.code, (rule.name, solution.args)
            deadline = min(deadline, option.due_at)
            if code is ReasonCode.DUE and is_publishing:
                messages.append(self._start_assist(context, option, next_action_at))
            elif code is ReasonCode.DUE or code is ReasonCode.SHARED:
                offers.record_offer(state, key, offers.get_owner(solution.intention), rule)
            elif code is ReasonCode.RESOURCE:
                queue.append(self.resources.create_queue_entry(key, rule.resources, rule.priority, context.t))
            if code is ReasonCode.DELAY or code is ReasonCode.RESOURCE or code is ReasonCode.RUNNING:
                holding_keys.append(key)
        for key, offer in state.offers.items():
            if offer.restart_delay is not None:
                if not offers.contains_assist(holding_keys, key):
                    offer.holds_since = None
                elif offer.holds_since is None:
                    offer.holds_since = context.t
        if policy.has_resources:
            self.resources.set_queue(queue)
        if policy.has_timers:
            deadline = min(deadline, self._get_next_change(context, rules))
        state.assist_deadline = deadline
        return messages

    def _start_assist(self, context: DecisionContext, option: AssistOption, next_action_at: float) -> Message:
        state, rule, solution = self._state, option.rule, option.solution
        assert solution
        state.assist_count += 1
        owner = solution.intention.id if solution.intention else self._stream
        assist_id = create_trigger_id(
            owner, format_ground_atom(rule.name, solution.args), state.trigger_seed, state.assist_count
        )
        message = build_start_message(context, self._stream, assist_id, rule, solution, next_action_at)
        if state.request and solution.answer:
            state.request.assist_ids[solution.answer.args[0]] = assist_id
        return self.assists.start_assist(message, rule, solution.intention, get_expected_step(solution))

    def _get_next_change(self, context: DecisionContext, rules: list[CompiledAssistRule]) -> float:
        """Return when a condition of `rules` can next change with no event."""
        next_change = math.inf
        for rule in rules:
            if rule.need:
                next_change = min(
                    next_change,
                    context.needs.compute_next_decision_time(rule.need, context.history, context.t),
                )
            for term in rule.timed_terms:
                next_change = min([next_change, *list_change_times(context, term)])
        return next_change


def _get_start_order(option: AssistOption) -> tuple[float, float]:
    """The higher priority goes first, and then the earlier need."""
    need = option.solution.need if option.solution else None
    return -option.rule.priority, need.t if need else -math.inf
