"""The baseline that `eval` reports: a table of need rates after the last action and its object."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from operator import itemgetter

from agent.learn.corpus import Episode
from agent.learn.needs.scoring import NeedOffer, find_needs, get_taken_kind
from rules.events import Action, get_effective_time, get_object_kind

PSEUDO_COUNT = 2


def _get_context(action: Action) -> tuple[str, ...]:
    return action.action, *map(get_object_kind, action.args[:1])


class _NeedTable:
    def __init__(self) -> None:
        self.trials = Counter[tuple[str, ...]]()
        self.hits = defaultdict[tuple[str, ...], Counter[str]](Counter)

    def add_trial(self, action: Action, needed_kinds: list[str]) -> None:
        self.trials[_get_context(action)] += 1
        self.hits[_get_context(action)].update(needed_kinds)


def _list_trials(
    episode: Episode, action: str, lead_time: float, horizon: float
) -> list[tuple[Action, list[str]]]:
    """Return each action of `episode`, with the kinds that are needed between `lead_time` and `horizon` after it."""
    needs = sorted(
        (t, kind) for (_, kind), times in find_needs(episode.actions, action, horizon).items() for t in times
    )
    trials = []
    for event in episode.actions:
        t = get_effective_time(event)
        first = bisect_left(needs, t + lead_time, key=itemgetter(0))
        last = bisect_right(needs, t + horizon, key=itemgetter(0))
        trials.append((event, [kind for _, kind in needs[first:last]]))
    return trials


def compute_baseline_offers(
    training: Sequence[Episode] | None,
    episodes: Sequence[Episode],
    action: str,
    lead_time: float,
    horizon: float,
    waste_cost: float = 1.0,
) -> list[NeedOffer]:
    """Return the offers in `episodes` of a table that is counted on `training`, or online if that is None.

    After each action it offers every kind with a positive expected utility, unless that kind was offered or
    taken within `horizon`.
    """
    table = _NeedTable()
    for episode in training or ():
        for trial in _list_trials(episode, action, lead_time, horizon):
            table.add_trial(*trial)
    offers = []
    for episode in episodes:
        pending = deque(_list_trials(episode, action, lead_time, horizon) if training is None else ())
        blocked_until: dict[str | None, float] = {}  # by kind
        for event in episode.actions:
            t, context = get_effective_time(event), _get_context(event)
            while pending and get_effective_time(pending[0][0]) + horizon < t:
                table.add_trial(*pending.popleft())
            blocked_until[get_taken_kind(event, action)] = event.t + horizon
            for kind, hit_count in table.hits[context].items():
                p = hit_count / (table.trials[context] + PSEUDO_COUNT)
                if p > waste_cost * (1 - p) and t >= blocked_until.get(kind, t):
                    blocked_until[kind] = t + horizon
                    offers.append(NeedOffer(episode.stream, t, kind, p))
        for trial in pending:
            table.add_trial(*trial)
    return offers
