"""Derives a need model's durations, vocabulary and decision times from the training data."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np

from agent.learn.corpus import Episode
from agent.learn.needs.replay import list_events
from agent.learn.needs.scoring import find_needs, get_taken_kind
from agent.mind.needs import kernel
from agent.mind.needs.model import MAX_DECISION_DELAYS, MAX_KINDS, NeedSettings
from rules.errors import UserError
from rules.events import Action, Fact, get_effective_time, get_object_kind

MIN_NEED_COUNT = 5
MIN_CALENDAR_TIME = 1e8  # smaller times count from the start of a recording, and have no time of day
HORIZON_PER_LEAD_TIME = 10
MIN_LISTED_SHARE, MAX_REPEAT_SHARE = 0.8, 0.1


def derive_settings(
    episodes: list[Episode], action: str, lead_time: float | None, horizon: float | None
) -> NeedSettings:
    """Return the settings of a model without trees. Raise UserError if `episodes` cannot train one."""
    actions = [event for episode in episodes for event in episode.actions]
    if not any(get_taken_kind(event, action) for event in actions):
        names = ", ".join(sorted({event.action for event in actions if event.args})[:20]) or "none"
        raise UserError(
            f"no action {action!r} in the data has an argument; the actions with one are: {names}"
        )
    lead_time, horizon = _derive_durations(episodes, action, lead_time, horizon)
    need_counts, first_need_count = Counter[str](), 0
    for episode in episodes:
        for (_, kind), times in find_needs(episode.actions, action, horizon).items():
            need_counts[kind] += len(times)
            first_need_count += 1
    if need_counts.total() < MIN_NEED_COUNT:
        raise UserError(
            f"the data hold {need_counts.total()} needs for {action!r} with horizon={horizon:g} s, and fitting"
            f" requires {MIN_NEED_COUNT}; give more recordings or a shorter horizon"
        )
    listing_roles, listed_share = _find_listing_roles(episodes, action)
    role_counts = Counter(
        (event.action, position) for event in actions for position in range(len(event.args))
    )
    roles = dict.fromkeys([*listing_roles, *(role for role, _ in role_counts.most_common())])
    uses_time_of_day = min(event.t for event in actions) > MIN_CALENDAR_TIME
    return NeedSettings(
        action=action,
        lead_time=lead_time,
        horizon=horizon,
        kinds=tuple(kind for kind, _ in need_counts.most_common(MAX_KINDS)),
        roles=tuple(roles)[: kernel.ROLE_COUNT - 1],
        listing_roles=listing_roles,
        decision_delays=_derive_decision_delays(episodes, lead_time, horizon),
        uses_time_of_day=uses_time_of_day,
        requires_listing=listed_share >= MIN_LISTED_SHARE,
        is_single_use=first_need_count >= (1 - MAX_REPEAT_SHARE) * need_counts.total(),
    )


def _derive_durations(
    episodes: list[Episode], action: str, lead_time: float | None, horizon: float | None
) -> tuple[float, float]:
    """Default to a horizon of five mean intervals between the starts of `action`, less the longest 10%."""
    if horizon is None:
        intervals = [
            later - earlier
            for episode in episodes
            for earlier, later in pairwise(
                sorted({e.t for e in episode.actions if get_taken_kind(e, action)})
            )
        ]
        if not intervals and not lead_time:
            raise UserError(f"no episode has {action!r} twice, so the horizon has no default; give one")
        typical = np.minimum(intervals, np.quantile(intervals, 0.9)).mean() if intervals else 0.0
        horizon = float(f"{max(5 * typical, 5 * (lead_time or 0)):.2g}")
    if lead_time is None:
        lead_time = horizon / HORIZON_PER_LEAD_TIME
    if not 0 <= lead_time < horizon < math.inf:
        raise UserError(f"lead_time={lead_time:g} s must be at least 0 and less than horizon={horizon:g} s")
    return float(lead_time), float(horizon)


def _find_listing_roles(episodes: list[Episode], action: str) -> tuple[tuple[tuple[str, int], ...], float]:
    """Return the fluent arguments that named an object before it was taken, and the share so named."""
    role_counts, taken_count, listed_count = Counter[tuple[str, int]](), 0, 0
    for episode in episodes:
        roles_by_kind: dict[str, set[tuple[str, int]]] = {}
        for event in list_events(episode):
            if isinstance(event, Fact) and event.holds:
                for position, name in enumerate(event.args):
                    roles_by_kind.setdefault(get_object_kind(name), set()).add((event.fluent, position))
            elif (kind := get_taken_kind(event, action)) is not None:
                taken_count += 1
                listed_count += kind in roles_by_kind
                role_counts.update(roles_by_kind.get(kind, ()))
    roles = sorted(role for role, count in role_counts.items() if count >= 0.05 * listed_count)
    return tuple(roles), listed_count / taken_count


def _derive_decision_delays(episodes: list[Episode], lead_time: float, horizon: float) -> tuple[float, ...]:
    """Return delays that start dense, and reach the gaps after which the person still acts."""
    gaps = [0.0]
    for episode in episodes:
        events = list_events(episode)
        gaps += (b.t - get_effective_time(a) for a, b in pairwise(events) if isinstance(b, Action))
    longest = max(float(np.quantile(gaps, 0.999)), horizon / 2)
    window = horizon - lead_time
    delays = [0.0]
    while delays[-1] < longest and len(delays) < MAX_DECISION_DELAYS:
        max_step = window / 6 if delays[-1] < 2 * horizon else window / 3
        delays.append(delays[-1] + min(max(delays[-1], window / 24), max_step))
    return tuple(delays)
