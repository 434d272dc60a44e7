"""When an assist that has ended may start again."""

from collections.abc import Iterable

from agent.mind.decide.rules import CompiledAssistRule
from agent.mind.messages import Step
from agent.mind.state.records import ActiveIntention, AssistKey, Offer, StreamState
from rules.events import Action
from rules.unify import is_same_object

_RETRY_DELAY = 1.0
MAX_RESTART_DELAY = 60.0
_MAX_OFFERS = 512
_FAILURE_REASONS = ("failed", "timeout", "expired")
# Endings that say nothing about the need, so the assist starts again if its body holds.
_INTERRUPTION_REASONS = (
    "stale",
    "paused",
    "preempted",
    "shutdown",
    "clock",
    "forgotten",
    "reload",
    "restart",
)


def contains_assist(keys: Iterable[AssistKey], key: AssistKey) -> bool:
    """fetch(rag) and fetch(rag#2) are the same assist."""
    name, args = key
    return any(
        name == other_name and len(args) == len(other_args) and all(map(is_same_object, args, other_args))
        for other_name, other_args in keys
    )


def is_expected_step(action: Action | None, step: Step | None) -> bool:
    if action is None or step is None:
        return False
    return action.action == step.action and all(map(is_same_object, action.args, step.args))


def get_owner(intention: ActiveIntention | None) -> str:
    return intention.id if intention else ""


def find_offer(state: StreamState, key: AssistKey) -> Offer | None:
    if offer := state.offers.get(key):
        return offer
    return next((offer for other, offer in state.offers.items() if contains_assist([other], key)), None)


def find_need_offer(state: StreamState, rule: CompiledAssistRule, args: tuple[str, ...]) -> Offer | None:
    """Return the offer of another object that meets the same need, such as another instance of the kind."""
    offers = (offer for offer in state.offers.values() if offer.rule == rule.text)
    return next((offer for offer in offers if offer.expected_step and offer.expected_step.args == args), None)


def covers_rule(offer: Offer, rule: CompiledAssistRule) -> bool:
    """A recurring rule whose causes arose only after the assist had ended calls for a new one."""
    return offer.rule in (rule.text, "") or rule.text in offer.other_rules or not rule.is_recurring


def set_main_rule(offer: Offer, rule_text: str) -> None:
    if rule_text in offer.other_rules:
        offer.other_rules = tuple(offer.rule if text == rule_text else text for text in offer.other_rules)
        offer.rule = rule_text


def record_offer(state: StreamState, key: AssistKey, owner: str, rule: CompiledAssistRule) -> Offer:
    """Keep the assist from starting again for `owner`."""
    offer = find_offer(state, key)
    if offer is None:
        if len(state.offers) >= _MAX_OFFERS:
            del state.offers[next(iter(state.offers))]
        offer = state.offers[key] = Offer({owner}, rule.text)
    offer.owners.add(owner)
    if not covers_rule(offer, rule):
        offer.other_rules += (rule.text,)
        offer.failure_count = 0
    offer.restart_delay = offer.holds_since = None
    return offer


def remove_offer(state: StreamState, key: AssistKey) -> None:
    state.offers = {
        other: offer for other, offer in state.offers.items() if not contains_assist([other], key)
    }


def remove_owner(state: StreamState, owner: str) -> None:
    for offer in state.offers.values():
        offer.owners.discard(owner)
    state.offers = {key: offer for key, offer in state.offers.items() if offer.owners}


def allow_restart(offer: Offer, t: float) -> None:
    """The first restart is immediate. Each later one waits twice as long, so that a noisy guard cannot flap."""
    offer.restart_delay = min(2.0**offer.restart_count, MAX_RESTART_DELAY) if offer.restart_count else 0.0
    offer.restart_count = min(offer.restart_count + 1, 16)
    offer.is_attempted = False
    offer.retained_until = max(offer.retained_until, t + MAX_RESTART_DELAY)


def apply_ending(
    state: StreamState, key: AssistKey, reason: str, rules: Iterable[CompiledAssistRule]
) -> None:
    """Update an assist's offer for its ending, or for feedback that came after the ending.

    It is retried as often as any of the `rules` that call for it allows.
    """
    offer = find_offer(state, key)
    if offer is None:
        return
    max_retries = max((rule.statement.retries or 0 for rule in rules), default=0)
    if reason == "failed" and offer.restart_delay is not None:
        return  # the robot has stopped because of the cancellation
    offer.is_attempted |= reason in ("accepted", "done", "failed", "timeout")
    if reason in ("overtaken", "declined"):
        remove_offer(state, key)
    elif reason in _INTERRUPTION_REASONS:
        offer.restart_delay = 0.0
    elif reason in _FAILURE_REASONS and offer.failure_count < max_retries:
        offer.failure_count += 1
        offer.restart_delay = _RETRY_DELAY
    elif reason in ("done", "failed"):
        offer.restart_delay = None
