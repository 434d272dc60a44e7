import math
from random import Random

import pytest

from agent.mind.tracker import Tracker
from rules.errors import UserError
from rules.events import Fact, Heartbeat, Signals
from rules.load import parse_model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file
from rules.world.signals import convert_signals_to_facts

OFTEN_CLOSE = "fluent often_close when share(headway < 1s over 20s) > 50%."
MODEL = parse_model(f"""
    action go.
    {OFTEN_CLOSE}
    fluent restless when share(abs_slope(speed over 3s) > 1m/s2, speed > 36km/h over 1min) >= 30% for 2s.
    fluent close when headway < 1s for 500ms until headway > 2s.
""")


def list_changes(fluent, samples, until=None):
    """Return when `fluent` changes, for `samples` of (t, signals)."""
    events = [Signals("s", t, signals) for t, signals in samples]
    events.append(Heartbeat("s", until or events[-1].t, True))
    fluents = parse_model(f"action go. {fluent}").get_statements(s.SignalFluent)
    return [event.t for event in convert_signals_to_facts(fluents, events) if isinstance(event, Fact)]


def test_a_signal_fluent_has_hysteresis_in_time_and_value():
    headways = [(0, 0.9), (0.2, 1.1), (1, 0.9), (1.2, 0.8), (2, 1.5), (3, 2.5), (4, 0.1), (5, None)]
    fluent = "fluent close when headway < 1s for 500ms until headway > 2s."
    assert list_changes(fluent, [(t, {"headway": x}) for t, x in headways], 99) == [1.5, 3, 4.5, 5]


@pytest.mark.parametrize("rate", [1, 3, 20])
@pytest.mark.parametrize("far", [2.0, None])
def test_a_share_crosses_a_half_after_its_half_life_at_any_rate(rate, far):
    samples = [(i / rate, {"headway": 0.5 if 200 <= i / rate < 400 else far}) for i in range(500 * rate)]
    half_life = 20 * math.log(2)
    delays = [t % 200 - half_life for t in list_changes(OFTEN_CLOSE, samples)]
    assert delays == pytest.approx([0.7, 0.7], abs=0.7)


def test_a_share_needs_a_fifth_of_its_window_and_is_lost_after_a_window_of_inactivity():
    assert list_changes(OFTEN_CLOSE, [(t, {"headway": 0.5}) for t in range(11)], 1e9) == [5, 30]


def test_the_sample_before_a_dropout_does_not_fill_it():
    samples = [(t, {"headway": 0.5 if t == 299 else 2.0}) for t in (*range(300), *range(330, 400))]
    assert list_changes("fluent close when share(headway < 1s over 4min) > 2%.", samples) == []


def test_samples_that_are_minutes_apart_give_no_share():
    assert list_changes(OFTEN_CLOSE, [(600 * i, {"headway": 0.5}) for i in range(30)]) == []


@pytest.mark.parametrize("interval", [0.05, 1, 5, 600])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_slope_is_interpolated_between_samples(interval, sign):
    samples = [(i * interval, {"speed": sign * 0.8 * i * interval}) for i in range(100)]
    fluent = "fluent fast when abs_slope(speed over 3s) > {}m/s2."
    assert list_changes(fluent.format(0.79), samples) == [pytest.approx(max(3, interval), abs=0.06)]
    assert list_changes(fluent.format(0.81), samples) == []


def generate_samples():
    random, speed = Random(0), 20.0
    for second in range(0, 600, 10):
        headway, slope = random.choice((0.5, 0.5, 3.0, None)), random.choice((0, 0, 1.5, -1.5))
        for tick in range(20 * (second % 200 < 170)):
            speed = min(max(speed + slope / 2, 0), 40)
            yield Signals("s", second + tick / 2, {"headway": headway, "speed": speed})


@pytest.mark.parametrize("interruption", ["none", "export", "clock shift"])
def test_the_tracker_changes_fluents_when_fitting_does(interruption):
    events = list(generate_samples())
    facts = convert_signals_to_facts(
        MODEL.get_statements(s.SignalFluent), [*events, Heartbeat("s", 1e6, True)]
    )
    expected = [(fact.t, {fact.fluent: float(fact.holds)}) for fact in facts if isinstance(fact, Fact)]
    tracker, changes, offset = Tracker(MODEL), [], 0.0
    for index, event in enumerate(events):
        if index % 37 == 1 and interruption == "export":
            data, tracker = tracker.export_state(), Tracker(MODEL)
            tracker.import_state(data)
        elif index % 37 == 1 and interruption == "clock shift":
            tracker.shift_clock("s", -1024.0)
            offset -= 1024.0
        beliefs = tracker.observe(Signals("s", event.t + offset, event.signals))
        changes += [(belief.t - offset, belief.fluents) for belief in beliefs]
    changes += [(belief.t - offset, belief.fluents) for belief in tracker.finish()]
    assert {name for _, fluents in expected for name in fluents} == set(MODEL.get_names("fluent"))
    assert [change for change in changes if change[1]] == expected


def test_derived_signals_are_printed_as_they_are_parsed():
    assert parse_model(format_rule_file(MODEL.statements)).statements == MODEL.statements


def test_the_keywords_remain_valid_names():
    model = parse_model(
        "action share(thing), over, abs_slope(thing). fluent a when share > 1. fluent b when abs_slope."
        "fluent c when share(over, share > 2 over 5s) > 1%. x2 :: over <- last share(X), a."
    )
    assert model.get_names("fluent") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("comparison", "reason"),
    [
        ("share(a over 5s) > 0.5", "percentage"),
        ("share(a over 5s) > 150%", "percentage"),
        ("share(a over 0s) > 5%", "over, in seconds"),
        ("share(abs_slope(a over 0s) over 1s) > 5%", "over, in seconds"),
        ("share(a > 1) > 5%", "`over`"),
    ],
)
def test_a_malformed_share_is_rejected(comparison, reason):
    with pytest.raises(UserError, match=reason):
        parse_model(f"action go. fluent f when {comparison}.")
