from itertools import islice, pairwise
from math import inf

import numpy as np
import pytest

from adapters.simulators.driver import AGGRESSIVE, CONSERVATIVE, RATE, simulate
from adapters.telemetry.regimes import REGIMES, STAND
from rules.events import Action, Label, Signals


def filter_by_type(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_the_seed_determines_the_events():
    assert list(simulate("car", 30, 1)) == list(simulate("car", 30, 1)) != list(simulate("car", 30, 2))


def test_an_infinite_simulation_is_lazy():
    assert len(list(islice(simulate("car", inf, 0), 50))) == 50


@pytest.mark.parametrize("seed", range(2))
def test_events_are_in_order_and_moods_alternate_without_gaps(seed):
    events = list(simulate("car", 1000, seed))
    assert all(a.t <= b.t for a, b in pairwise(events))
    labels = filter_by_type(Label, events)
    assert (labels[0].t, labels[-1].until) == (0, 1000)
    assert all(a.until == b.t and a.intention != b.intention for a, b in pairwise(labels))


@pytest.mark.parametrize("seed", range(10))
def test_the_first_mood_shows_within_15_seconds(seed):
    events = list(simulate("car", 15, seed))
    assert [label.intention for label in filter_by_type(Label, events)] == ["aggressive"]
    assert min(event.signals["headway"] for event in filter_by_type(Signals, events)) < 1.0
    assert len(filter_by_type(Action, events)) >= 3


def test_trips_have_the_measured_shares_and_every_regime_occurs():
    events = list(simulate("car", 6000, 1))
    samples = filter_by_type(Signals, events)
    speed, gap, headway = (
        np.array([x.signals[name] for x in samples], float) for name in ("speed", "gap", "headway")
    )
    slope = abs(speed - np.roll(speed, 3 * RATE)) / 3
    conditions = np.array([headway < 1, headway < 0.6, slope > 0.5, slope > 1])
    for mood in AGGRESSIVE, CONSERVATIVE:
        trips = [x for x in filter_by_type(Label, events) if x.intention == mood.name]
        shares = [100 * conditions[:, int(RATE * x.t) : int(RATE * x.until)].mean(axis=1) for x in trips]
        for share, measured in zip(np.transpose(shares), mood[1:], strict=True):
            assert measured.low < share.mean() < measured.high
            assert np.ptp(share) > (measured.high - measured.low) / 4
    assert np.nanmin(gap) > 0
    regimes = {event.action for event in filter_by_type(Action, events)}
    assert regimes == {STAND, *(name for pair in REGIMES for name in pair)}
