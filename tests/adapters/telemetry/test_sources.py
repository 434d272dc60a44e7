"""Each preset against its source's behaviour, and the values that stand for no measurement."""

from math import inf
from random import Random

import pytest

from adapters.telemetry.car import Car
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.sources import PRESETS
from adapters.telemetry.table import read_telemetry
from agent.mind.tracker import Tracker
from rules.events import Action, Signals
from rules.load import load_model

TOPICS = {"teslamate": "teslamate/cars/1/{}", "ovms": "ovms/me/1/metric/{}", "wican": "wican/1/{}"}


def convert_messages(preset, messages):
    feed, events = TelemetryFeed("1", PRESETS[preset]), []
    for t, name, value in messages:
        events += feed.feed(str(value).encode(), t, TOPICS[preset].format(name))
    return events + feed.advance(inf)


def list_actions(events):
    return [event.action for event in events if isinstance(event, Action)]


def list_values(events, name):
    return [event.signals[name] for event in events if isinstance(event, Signals) and name in event.signals]


def replay_driving(events):
    tracker = Tracker(load_model("driving"))
    return [message for event in events for message in tracker.observe(event)] + tracker.finish()


def compute_max_aggression(events):
    return max(x.intentions.get("aggressive", 0) for x in replay_driving(events) if x.kind == "belief")


def round_like_teslamate(speed):
    return round(round(speed / 0.44704) * 1.609344)


@pytest.mark.parametrize(
    ("unit", "speed", "sentinel", "expected"),
    [("m/s", 20, -1, "cruise"), ("m/s", 5, -1, "cruise"), ("mph", 0, -1, "stand"), ("km/h", 0, 255, "stand")],
)
@pytest.mark.parametrize("seconds", [[15, 30], [15, 16], [0, 1], range(10, 22)])
def test_a_sentinel_speed_is_missing(unit, speed, sentinel, expected, seconds):
    rows = [f"{t},{sentinel if t in seconds else speed}\n" for t in range(45)]
    events = list(read_telemetry([f"time,Vehicle speed ({unit})\n", *rows], "car.csv"))
    assert list_actions(events) == [expected]
    assert [t for t, value in enumerate(list_values(events, "speed")) if value is None] == list(seconds)


@pytest.mark.parametrize("speeds", [[0, -0.5, -1.0, -1.5], [70, 255 / 3.6, 72], [30, 22.5, 14]])
def test_a_speed_that_the_car_can_reach_is_kept(speeds):
    car = Car("car")
    events = [
        event for t, speed in enumerate(speeds) for event in car.observe_sample(t / 10, {"speed": speed})
    ]
    assert list_values(events, "speed") == speeds


@pytest.mark.parametrize("speeds", [[30] * 9 + [0] + [30] * 9, [60] + [20] * 9])
def test_an_impossible_jump_is_no_manoeuvre(speeds):
    car = Car("car")
    events = [event for t, speed in enumerate(speeds) for event in car.observe_sample(t, {"speed": speed})]
    assert list_actions(events) == ["cruise"]


@pytest.mark.parametrize("sample", [{"gap": -1.0}, {"gap": 0.0}, {"headway": -1.0}, {"headway": 0.0}])
def test_no_leader_is_not_tailgating(sample):
    assert list_values(Car("car").observe_sample(0, {"speed": 20.0} | sample), "headway") == [None]


def test_a_headway_without_a_gap_gives_following():
    car = Car("car")
    events = [event for t in range(5) for event in car.observe_sample(t, {"speed": 20.0, "headway": 1.0})]
    assert list_actions(events) == ["follow"]


@pytest.mark.parametrize("interval", [60, 600])
@pytest.mark.parametrize(("preset", "name"), [("ovms", "v/p/speed"), ("teslamate", "speed")])
def test_no_manoeuvre_is_invented_between_sparse_samples(preset, name, interval):
    events = convert_messages(
        preset, [(interval * i, name, x) for i, x in enumerate((48, 103, 22, 87, 77, 0))]
    )
    assert list_actions(events) == ["cruise", "stand"]
    assert compute_max_aggression(events) < 0.3


@pytest.mark.parametrize(("name", "status"), [("shift_state", "P"), ("shift_state", ""), ("state", "asleep")])
def test_teslamate_parks_without_a_zero(name, status):
    slowing = [(2.5 * i, "speed", 48 - 8 * i) for i in range(6)]
    messages = [(0, "shift_state", "D"), *slowing, (16, name, status), (17, "state", "online")]
    assert list_actions(convert_messages("teslamate", messages)) == ["free_decelerate", "stand"]


def test_teslamate_flickering_between_two_mph_is_steady():
    random, messages, previous = Random(0), [], None
    for tick in range(1500):
        speed = round_like_teslamate(25 + tick / 500 + random.gauss(0, 0.05))
        if speed != previous:
            messages.append((0.3 * tick, "speed", previous := speed))
    assert list_actions(convert_messages("teslamate", messages)) == ["cruise"]


def test_a_gentle_teslamate_driver_is_not_aggressive():
    messages, previous = [], None
    for tick in range(400):
        phase = 2.9 * tick % 100
        speed = round_like_teslamate(max(0.8 * min(phase, 30, 85 - phase), 0))
        if speed != previous:
            messages.append((2.9 * tick, "speed", previous := speed))
    events = convert_messages("teslamate", messages)
    assert list_actions(events).count("free_accelerate") == 12
    assert compute_max_aggression(events) < 0.5


@pytest.mark.parametrize(("percent", "is_braking"), [(0, False), (2, False), (30, True)])
def test_an_ovms_pedal_at_rest_is_not_braking(percent, is_braking):
    events = convert_messages("ovms", [(0, "v/e/footbrake", percent)])
    assert list_values(events, "brake") == [percent if is_braking else 0]
    assert any(belief.fluents.get("braking") for belief in replay_driving(events)) == is_braking


@pytest.mark.parametrize(("name", "speed"), [("v/e/on", 0), ("s/v3/connected", None)])
def test_ovms_reports_a_car_that_is_off_or_offline(name, speed):
    events = convert_messages("ovms", [(0, "v/p/speed", 9), (1, name, "yes"), (5, name, "no")])
    assert list_values(events, "speed")[-1] == speed


@pytest.mark.parametrize(("last_speed", "speed", "action"), [(5, 0, "stand"), (60, None, "cruise")])
def test_wican_repeats_its_last_speed_after_the_engine_stops(last_speed, speed, action):
    speeds = [last_speed + max(30 - 5 * t, 0) for t in range(200)]
    events = convert_messages("wican", [(t, "data", f'{{"SPEED": {x}}}') for t, x in enumerate(speeds)])
    assert list_actions(events).count("free_decelerate") == 1
    assert (list_values(events, "speed")[-1], list_actions(events)[-1]) == (speed, action)
