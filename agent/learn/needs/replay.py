"""Runs a need forecaster over episodes, and stops at each of its decision times."""

import math
from collections.abc import Callable, Iterable, Iterator

from agent.learn.corpus import Episode
from agent.learn.needs.scoring import NeedOffer, get_taken_kind
from agent.mind.needs import NeedForecaster, NeedModel, NeedState
from rules.events import Action, Fact, get_effective_time

type UtcOffset = Callable[[float], float]  # the local zone's offset in seconds at a time


def get_zero_offset(t: float) -> float:
    return 0.0


def list_events(episode: Episode) -> list[Action | Fact]:
    """Return the facts and the person's own actions, in the order in which they become known."""
    return [e for e in episode.events if isinstance(e, Fact) or (isinstance(e, Action) and e.by is None)]


def find_episode_ends(episodes: list[Episode]) -> list[float]:
    """Return when each episode ends: with the start of its stream's next one, or else never."""
    end_times, next_starts = [], dict[str, float]()
    for episode in reversed(episodes):
        end_times.append(next_starts.get(episode.stream, math.inf))
        next_starts[episode.stream] = min((event.t for event in episode.events), default=end_times[-1])
    return end_times[::-1]


def iterate_decisions(
    forecaster: NeedForecaster,
    state: NeedState,
    events: Iterable[Action | Fact],
    utc_offset: UtcOffset,
    start: float = -math.inf,
    stop: float = math.inf,
) -> Iterator[tuple[float, Action | None]]:
    """Apply `events` to `state`. Yield each decision time, with the action that has just ended, if any.

    Decisions between events lie after `start` and before `stop`.
    """
    now = start

    def iterate_deadlines(until: float) -> Iterator[tuple[float, None]]:
        t = now
        while (t := forecaster.compute_next_decision_time(state, t)) < until:
            yield t, None

    for event in events:
        yield from iterate_deadlines(get_effective_time(event))
        now = get_effective_time(event)
        if isinstance(event, Fact):
            forecaster.observe_fact(state, event)
        else:
            forecaster.observe_action(state, event, utc_offset(now))
            yield now, event
    yield from iterate_deadlines(stop)


def replay_offers(
    model: NeedModel,
    episodes: list[Episode],
    waste_cost: float = 1.0,
    is_learning: bool = True,
    utc_offset: UtcOffset = get_zero_offset,
) -> list[NeedOffer]:
    """Return the offers that `model` makes in `episodes`, without a tracker or other conditions."""
    forecaster = NeedForecaster(model, is_learning)
    states: dict[str, NeedState] = {}
    offers = []
    for episode, end_time in zip(episodes, find_episode_ends(episodes), strict=True):
        state = states.pop(episode.stream, None) or forecaster.create_state()
        open_until: dict[str | None, float] = {}  # by kind
        for t, action in iterate_decisions(
            forecaster, state, list_events(episode), utc_offset, stop=end_time
        ):
            open_until.pop(get_taken_kind(action, model.action), None)
            for need in forecaster.forecast(state, t, utc_offset(t), waste_cost):
                if need.is_due(waste_cost) and t >= open_until.get(need.kind, t):
                    open_until[need.kind] = t + model.horizon
                    offers.append(NeedOffer(episode.stream, t, need.object, need.p))
        if end_time < math.inf:
            forecaster.end_episode(state, end_time, utc_offset(end_time))
            states[episode.stream] = state
    return offers
