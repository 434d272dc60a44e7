"""Scores offers against the objects that the person went on to need."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from agent.mind.needs.forecaster import get_likeliest_alternative
from rules.events import Action, get_object_kind


class NeedOffer(NamedTuple):
    """An assist that started at `t`, for the kind or instance `object`."""

    stream: str
    t: float
    object: str
    p: float
    cancelled_at: float = math.inf


@dataclass(frozen=True)
class OfferScores:
    """A ratio is None where its denominator is 0."""

    need_count: int
    offer_count: int
    useful_count: int
    net_utility: float | None  # (useful - waste_cost * wasted) / need_count
    precision: float | None
    recall: float | None
    mean_p: float | None  # equals `precision` if the offers are calibrated
    median_lead_time: float | None  # seconds from a useful offer to its need


def get_taken_kind(event: object, action: str) -> str | None:
    """Return the kind of the first argument, if `event` is most probably the person's own `action`."""
    if not isinstance(event, Action) or event.by is not None:
        return None
    alternative = get_likeliest_alternative(event)
    return (
        get_object_kind(alternative.args[0])
        if alternative and alternative.action == action and alternative.args
        else None
    )


def find_needs(actions: Iterable[Action], action: str, horizon: float) -> dict[tuple[str, str], list[float]]:
    """Return, by stream and kind, the start times of each `action` that is the first for over `horizon`."""
    start_times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in actions:
        if (kind := get_taken_kind(event, action)) is not None:
            start_times[event.stream, kind].append(event.t)
    for times in start_times.values():
        times.sort()
    return {
        key: [t for previous, t in zip([-math.inf, *times], times, strict=False) if t - previous > horizon]
        for key, times in start_times.items()
    }


def score_offers(
    offers: Iterable[NeedOffer],
    actions: Iterable[Action],
    action: str,
    lead_time: float,
    horizon: float,
    waste_cost: float = 1.0,
) -> OfferScores:
    """Score `offers` against the needs in `actions`.

    An offer is useful if a need of its kind begins between `lead_time` and `horizon` after it, it is not
    cancelled within `lead_time`, and no earlier offer serves that need. Any other offer is wasted.
    """
    need_times = find_needs(actions, action, horizon)
    ordered = sorted(offers, key=lambda offer: offer.t)
    lead_times: dict[tuple[str, str, float], float] = {}  # by need
    for offer in ordered:
        kind, ready_at = get_object_kind(offer.object), offer.t + lead_time
        times = need_times.get((offer.stream, kind), [])
        index = bisect_left(times, ready_at)
        if index < len(times) and times[index] <= offer.t + horizon and offer.cancelled_at >= ready_at:
            lead_times.setdefault((offer.stream, kind, times[index]), times[index] - offer.t)
    need_count, useful_count = sum(map(len, need_times.values())), len(lead_times)
    utility = useful_count - waste_cost * (len(ordered) - useful_count)
    return OfferScores(
        need_count=need_count,
        offer_count=len(ordered),
        useful_count=useful_count,
        net_utility=utility / need_count if need_count else None,
        precision=useful_count / len(ordered) if ordered else None,
        recall=useful_count / need_count if need_count else None,
        mean_p=fmean(offer.p for offer in ordered) if ordered else None,
        median_lead_time=median(lead_times.values()) if lead_times else None,
    )
