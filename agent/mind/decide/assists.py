"""The lifecycle of a stream's assists. Each start has an id and exactly one ending.

An assist is `OFFERED` until the robot accepts it, and its `ttl` applies only then. Its ending is published when it
leaves `OFFERED` or `ACCEPTED`. It holds its resources in those phases and in `WITHDRAWN`, where the ending is out
but the robot has not yet reported, and may still be moving.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto

from msgspec.structs import replace

from agent.mind.decide.offers import apply_ending, find_offer, get_owner, record_offer, set_main_rule
from agent.mind.decide.resources import ResourcePool
from agent.mind.decide.rules import CompiledAssistRule
from agent.mind.messages import Assist, Step
from agent.mind.state.records import ActiveIntention, AssistKey, EndedAssist, OpenAssist, StreamState
from rules.clock import MAX_LATENESS
from rules.errors import InputError, UnknownAssistError
from rules.events import Feedback

MIN_ROBOT_TIMEOUT = 60.0
_ETA_TIMEOUT_FACTOR = 3.0
_MAX_ENDED_ASSISTS = 64  # that feedback may still name
_MAX_FEEDBACK_DELAY = 86400.0
_FINAL_RESULTS = ("done", "failed", "declined")
_RETRACTION_REASONS = ("lapsed", "contradicted", "silent")


class AssistPhase(Enum):
    OFFERED = auto()
    ACCEPTED = auto()
    WITHDRAWN = auto()
    ENDED = auto()  # without a final report from the robot
    REPORTED = auto()


class AssistInput(Enum):
    ACCEPT = auto()
    REPORT = auto()  # done, failed or declined
    CANCEL = auto()  # any ending that the tracker decides
    TIMEOUT = auto()  # of the `ttl`, or of an accepted assist


# Any other pair changes nothing.
TRANSITIONS = {
    (AssistPhase.OFFERED, AssistInput.ACCEPT): AssistPhase.ACCEPTED,
    (AssistPhase.OFFERED, AssistInput.REPORT): AssistPhase.REPORTED,
    (AssistPhase.OFFERED, AssistInput.CANCEL): AssistPhase.ENDED,
    (AssistPhase.OFFERED, AssistInput.TIMEOUT): AssistPhase.ENDED,
    (AssistPhase.ACCEPTED, AssistInput.ACCEPT): AssistPhase.ACCEPTED,  # renews the timeout
    (AssistPhase.ACCEPTED, AssistInput.REPORT): AssistPhase.REPORTED,
    (AssistPhase.ACCEPTED, AssistInput.CANCEL): AssistPhase.WITHDRAWN,
    (AssistPhase.ACCEPTED, AssistInput.TIMEOUT): AssistPhase.ENDED,
    (AssistPhase.WITHDRAWN, AssistInput.ACCEPT): AssistPhase.WITHDRAWN,
    (AssistPhase.WITHDRAWN, AssistInput.REPORT): AssistPhase.REPORTED,
    (AssistPhase.ENDED, AssistInput.ACCEPT): AssistPhase.WITHDRAWN,  # it crossed the ending in transit
    (AssistPhase.ENDED, AssistInput.REPORT): AssistPhase.REPORTED,
}
_INPUTS = {"accepted": AssistInput.ACCEPT, "expired": AssistInput.TIMEOUT, "timeout": AssistInput.TIMEOUT}
_INPUTS |= dict.fromkeys(_FINAL_RESULTS, AssistInput.REPORT)


class AssistLifecycle:
    __slots__ = ("_resources", "_rules_by_text", "_state", "_stream")

    def __init__(
        self,
        stream: str,
        state: StreamState,
        resources: ResourcePool,
        rules_by_text: Mapping[str, CompiledAssistRule],
    ) -> None:
        self._stream = stream
        self._state = state
        self._resources = resources
        self._rules_by_text = rules_by_text

    def get_intention(self, assist: OpenAssist) -> ActiveIntention | None:
        return next((x for x in self._state.intentions.values() if x.id == assist.intention_id), None)

    def start_assist(
        self, message: Assist, rule: CompiledAssistRule, intention: ActiveIntention | None, step: Step | None
    ) -> Assist:
        assist = self._state.assists[message.assist] = OpenAssist(
            replace(message),
            intention.id if intention else None,
            rule.text,
            rule.resources,
            rule.cooldown,
            step,
        )
        offer = record_offer(self._state, assist.key, get_owner(intention), rule)
        set_main_rule(offer, rule.text)
        offer.expected_step = step if rule.need else None
        offer.retained_until = message.t + rule.need.horizon if rule.need else -math.inf
        self._resources.acquire_resources(message.id, assist.key, rule.resources, message.t, assist.deadline)
        return message

    def apply_transition(
        self, assist_id: str, reason: str, t: float, eta: float | None = None
    ) -> list[Assist]:
        """Apply a feedback result or a reason to end. Return the ending, if this publishes one."""
        state, assist = self._state, self._find_open_assist(assist_id)
        phase = TRANSITIONS.get((self._get_phase(assist_id), _INPUTS.get(reason, AssistInput.CANCEL)))
        if phase is None:
            return []
        messages = (
            [self._end_assist(assist, t, reason)] if assist and phase is not AssistPhase.ACCEPTED else []
        )
        ended = state.ended_assists.get(assist_id)
        subject = assist or ended
        rule = self._rules_by_text.get(subject.rule) if subject else None
        if reason == "accepted" and (holder := subject or self._resources.get_hold(assist_id)):
            until = t + get_robot_timeout(rule, eta)
            self._resources.acquire_resources(assist_id, holder.key, holder.resources, t, until)
            if assist:
                assist.accepted_until = until
        elif phase is AssistPhase.REPORTED or (phase is AssistPhase.ENDED and reason != "timeout"):
            self._resources.release_resources(assist_id)
        if hold := self._resources.get_hold(assist_id):
            hold.is_open = phase is AssistPhase.ACCEPTED
        if ended and phase is AssistPhase.REPORTED:
            if reason == "declined":
                self._start_cooldown(ended.key, t, ended.cooldown)
            elif ended.reason in _RETRACTION_REASONS:
                self._start_cooldown(ended.key, t, ended.intention_lasts)
            ended.reason = reason
        # A late report says nothing about a newer start of the same assist.
        if subject and (assist or all(other.key != subject.key for other in state.assists.values())):
            offer = find_offer(state, subject.key)
            rule_texts = (subject.rule, *(offer.other_rules if offer else ()))
            apply_ending(state, subject.key, reason, filter(None, map(self._rules_by_text.get, rule_texts)))
        return messages

    def end_for_intention(self, intention: ActiveIntention | None, t: float, reason: str) -> list[Assist]:
        """End the assists of `intention`, or with None those of rules without one."""
        state, intention_id = self._state, intention.id if intention else None
        if intention and reason != "completed":
            # A retracted intention may return, so what the robot has attempted for it gets a cooldown.
            for ended in state.ended_assists.values():
                if ended.intention_id == intention_id and ended.reason in ("done", "failed"):
                    self._start_cooldown(ended.key, t, ended.intention_lasts)
        ids = [assist.message.id for assist in state.assists.values() if assist.intention_id == intention_id]
        return [message for assist_id in ids for message in self.apply_transition(assist_id, reason, t)]

    def get_feedback_time(self, feedback: Feedback) -> float:
        """Return `feedback.t`, or the present if that is implausibly long after the assist's deadline."""
        state, assist = self._state, self._find_open_assist(feedback.id)
        ended, hold = state.ended_assists.get(feedback.id), self._resources.get_hold(feedback.id)
        if not (assist or ended or hold):
            raise UnknownAssistError(
                f"stream {self._stream} has no recent assist with the id {feedback.id!r}"
            )
        deadline = max(
            assist.deadline if assist else -math.inf,
            ended.t + ended.ttl if ended else -math.inf,
            self._resources.get_expiry(feedback.id),
        )
        if feedback.t > deadline + _MAX_FEEDBACK_DELAY:
            raise InputError(
                f"t={feedback.t} is over a day after the assist's deadline t={deadline}; "
                "use the stream's clock, or leave t out"
            )
        return float(feedback.t) if feedback.t <= max(deadline, state.now) + MAX_LATENESS else state.now

    def _find_open_assist(self, assist_id: str) -> OpenAssist | None:
        return next(
            (assist for assist in self._state.assists.values() if assist.message.id == assist_id), None
        )

    def _get_phase(self, assist_id: str) -> AssistPhase:
        if assist := self._find_open_assist(assist_id):
            return AssistPhase.OFFERED if assist.accepted_until is None else AssistPhase.ACCEPTED
        if self._resources.get_hold(assist_id):
            return AssistPhase.WITHDRAWN
        ended = self._state.ended_assists.get(assist_id)
        return AssistPhase.ENDED if ended and ended.reason not in _FINAL_RESULTS else AssistPhase.REPORTED

    def _end_assist(self, assist: OpenAssist, t: float, reason: str) -> Assist:
        state, start, intention = self._state, assist.message, self.get_intention(assist)
        del state.assists[start.assist]
        state.ended_assists[start.id] = EndedAssist(
            *assist.key,
            start.t,
            start.ttl,
            assist.cooldown,
            assist.intention_id,
            intention.lasts if intention else 0.0,
            reason,
            assist.rule,
            assist.resources,
        )
        if len(state.ended_assists) > _MAX_ENDED_ASSISTS:
            del state.ended_assists[next(iter(state.ended_assists))]
        return replace(
            start,
            t=max(t, start.t),
            state="done" if reason in ("done", "completed") else "cancel",
            reason=reason,
            intention_p=intention.p if intention else start.intention_p,
            alternatives=None,
            because=None,
        )

    def _start_cooldown(self, key: AssistKey, t: float, duration: float) -> None:
        state = self._state
        # A time that may yet be reverted must not discard the other cooldowns.
        confirmed_time = t if state.clock.before_jump is None else min(t, state.clock.before_jump)
        state.cooldowns = {other: until for other, until in state.cooldowns.items() if until > confirmed_time}
        state.cooldowns[key] = max(t + duration, state.cooldowns.get(key, t))


def get_robot_timeout(rule: CompiledAssistRule | None, eta: float | None) -> float:
    if rule and rule.statement.timeout:
        return rule.statement.timeout
    lead_time = rule.need.lead_time if rule and rule.need else 0.0
    return max(MIN_ROBOT_TIMEOUT, _ETA_TIMEOUT_FACTOR * max(eta or 0.0, lead_time))
