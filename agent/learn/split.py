"""Divides recordings into an earlier part to fit and a later part to score."""

import math
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from agent.learn.corpus import Episode
from rules.clock import MIN_UNIX_TIME
from rules.errors import UserError
from rules.events import Fact, get_effective_time
from rules.world.state import get_event_time


def split_by_time(episodes: Sequence[Episode], fraction: float) -> tuple[list[Episode], list[Episode]]:
    """Return the episodes that hold the first `fraction` of the actions, and the rest.

    Episodes on one calendar are all cut at the same time. Those on clocks of their own stay whole, in their order.
    """
    times = sorted(get_effective_time(action) for episode in episodes for action in episode.actions)
    if times and (len(episodes) == 1 or times[0] >= MIN_UNIX_TIME):
        cut = times[int(fraction * len(times))]
        earlier = [_slice_episode(episode, -math.inf, cut) for episode in episodes]
        later = [_slice_episode(episode, cut, math.inf) for episode in episodes]
    else:
        totals = accumulate(len(episode.actions) for episode in episodes)
        count = min(max(sum(total <= fraction * len(times) for total in totals), 1), len(episodes) - 1)
        earlier, later = list(episodes[:count]), list(episodes[count:])
    earlier, later = ([episode for episode in part if episode.actions] for part in (earlier, later))
    if not (earlier and later):
        raise UserError(f"--split {fraction:g} leaves no actions in one of the parts; give more recordings")
    return earlier, later


def _slice_episode(episode: Episode, start: float, stop: float) -> Episode:
    """Facts from before `start` are restated at it, so that the later part knows them."""
    events = [
        replace(event, t=max(event.t, start)) if isinstance(event, Fact) else event
        for event in episode.events
        if get_event_time(event) < stop and (get_event_time(event) >= start or isinstance(event, Fact))
    ]
    labels = [
        replace(label, t=max(label.t, start), until=min(label.until, stop))
        for label in episode.labels
        if label.t < stop and label.until >= start
    ]
    window = episode.window and (max(episode.window[0], start), min(episode.window[1], stop))
    return Episode(episode.stream, events, labels, window)
