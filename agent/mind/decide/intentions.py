"""The lifecycle of a stream's intentions: each start has an id and exactly one ending."""

import math
from hashlib import blake2b
from typing import Literal

from agent.mind.decide.policy import IntentionOption
from agent.mind.decide.posteriors import sum_continuing
from agent.mind.messages import Intention, Reason
from agent.mind.state.packing import encode
from agent.mind.state.records import ActiveIntention, StreamState
from rules.events import format_ground_atom
from rules.model import Symbol


def create_trigger_id(*parts: object) -> str:
    return blake2b(encode(parts), digest_size=8).hexdigest()


class IntentionLifecycle:
    __slots__ = ("_model_hash", "_state", "_stream")

    def __init__(self, stream: str, state: StreamState, model_hash: str) -> None:
        self._model_hash = model_hash
        self._stream = stream
        self._state = state

    def start_intention(
        self, t: float, symbol: Symbol, option: IntentionOption, because: list[Reason]
    ) -> Intention:
        state, name, args = self._state, symbol.name, option.args
        # One event can cause two starts with no other event between them, so the id includes a count.
        state.intention_count += 1
        if state.skipped_steps:  # those of an earlier episode
            earliest = max(option.since - symbol.lasts / 100, state.completion_times.get(name, -math.inf))
            state.skipped_steps = [x for x in state.skipped_steps if x.intention != name or x.t > earliest]
        state.intentions[name] = intention = ActiveIntention(
            create_trigger_id(self._stream, name, args, state.trigger_seed, state.intention_count),
            name,
            args,
            format_ground_atom(name, args),
            option.since,
            because,
            t,
            symbol.lasts,
            list(option.posteriors),
            sum_continuing(option.posteriors),
            previous_completion=state.completion_times.get(name, -math.inf),
        )
        return self._build_message(intention, t, "started", None, option.p)

    def end_intention(self, intention: ActiveIntention, t: float, reason: str, p: float) -> Intention:
        del self._state.intentions[intention.name]
        if reason != "completed":
            return self._build_message(intention, t, "retracted", reason, p)
        self._state.completion_times[intention.name] = t
        return self._build_message(intention, t, "completed", reason, p)

    def _build_message(
        self,
        intention: ActiveIntention,
        t: float,
        state: Literal["started", "completed", "retracted"],
        reason: str | None,
        p: float,
    ) -> Intention:
        return Intention(
            self._stream,
            max(intention.t, t),
            intention.id,
            state,
            intention.atom,
            p,
            intention.since,
            [other.atom for other in self._state.intentions.values()],
            intention.because,
            reason,
            model=self._model_hash,
            skipped=[step for step in self._state.skipped_steps if step.intention == intention.name] or None,
        )
