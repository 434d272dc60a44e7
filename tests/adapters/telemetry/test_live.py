import json
from math import inf
from random import Random

import msgspec
import pytest

from adapters.codec import decode_events, encode_event
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.sources import PRESETS, BareSource
from rules.errors import InputError, UserError
from rules.events import Action, End, Heartbeat, Signals

TESLAMATE = PRESETS["teslamate"][0]
OVMS_SPEED, OVMS_BRAKE, *_ = PRESETS["ovms"]
RAMP = [{"t": tick / 10, "speed": 10 + tick / 10, "gap": 20, "lead_speed": 11} for tick in range(30)]


def send_message(feed, message, now=0.0):
    return feed.feed(json.dumps(message).encode(), now)


def get_action_names(events):
    return [event.action for event in events if isinstance(event, Action)]


def send_values(feed, source, values):
    return [event for now, value in values for event in feed.feed_value(source, str(value).encode(), now)]


def test_single_samples_arrays_and_messagepack_agree():
    feed = TelemetryFeed("car")
    singly = [event for sample in RAMP for event in send_message(feed, sample)]
    assert get_action_names(singly) == ["accelerate"]
    assert send_message(TelemetryFeed("car"), RAMP) == singly
    assert TelemetryFeed("car").feed(msgspec.msgpack.encode(RAMP), 0.0) == singly


def test_every_sample_gives_signals_with_headway_and_acceleration():
    signals = [
        event.signals for event in send_message(TelemetryFeed("car"), RAMP) if isinstance(event, Signals)
    ]
    assert len(signals) == len(RAMP)
    assert signals[-1] == pytest.approx(
        {"speed": 12.9, "gap": 20, "lead_speed": 11, "headway": 20 / 12.9, "acceleration": 1}, abs=0.01
    )


def test_extra_signals_are_kept_and_text_is_omitted():
    sample = {"speed": 0, "Brake": True, "leftIndicator": "off", "rpm": "800", "gear": "D", "at": {}, "id": 7}
    lost = dict.fromkeys(("gap", "lead_speed", "headway", "acceleration"))
    assert send_message(TelemetryFeed("car"), sample, now=5.0) == [
        Signals("car", 5.0, {"speed": 0, "brake": 1, "left_indicator": 0, "rpm": 800, **lost})
    ]


def test_a_cars_own_acceleration_and_headway_take_precedence():
    (event,) = send_message(TelemetryFeed("car"), {"speed": 10, "gap": 10, "headway": 3, "acceleration": -2})
    assert (event.signals["headway"], event.signals["acceleration"]) == (3, -2)


def test_the_largest_sample_can_be_recorded_and_read_back():
    (event,) = send_message(TelemetryFeed("car"), {"speed": 1} | {f"s{i}": i for i in range(59)})
    assert decode_events(encode_event(event), "car", 0.0) == [event]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (12.5, "object"),
        ({"t": 1.5, "gap": 3}, "needs `speed`"),
        ({"t": 1.5, "speed": "fast"}, "must be a number"),
        ({"t": 1.5, "speed": True}, "must be a number"),
        ({"t": 1.5, "speed": "inf"}, "cannot be"),
        ({"t": 1.5, "speed": 10**400}, "cannot be|range"),
        ({"t": 1.5, "speed": 255}, "unit"),
        ({"t": 1.7e12, "speed": 1}, "milliseconds"),
        ({"t": 0.1, "speed": 1}, "older"),
        ({"t": 1.5, "speed": 1, "stream": "van"}, "names the stream"),
        ({"t": 1.5, "speed": 1} | {f"s{i}": 1 for i in range(60)}, "too many"),
        ([{"t": 9, "speed": 1}, {"t": 9.1, "speed": []}], "sample 2 of 2"),
        ([{"end": True}, {"speed": 1}], "needs its time"),
    ],
)
def test_a_rejected_message_changes_nothing(message, reason):
    feed = TelemetryFeed("car")
    events = send_message(feed, RAMP[:15])
    with pytest.raises(InputError, match=reason):
        send_message(feed, message)
    assert events + send_message(feed, RAMP[15:]) == send_message(TelemetryFeed("car"), RAMP)


def test_an_end_lets_the_clock_restart():
    feed = TelemetryFeed("car")
    first = send_message(feed, RAMP)
    assert send_message(feed, {"alive": True, "t": 3}) == [Heartbeat("car", 3, True)]
    assert send_message(feed, {"end": True}, now=1e9) == [End("car", 2.9, True)]
    assert send_message(feed, RAMP) == first


def test_no_message_means_steady_where_only_changes_are_sent():
    feed = TelemetryFeed("1")
    events = send_values(feed, TESLAMATE, [(100 + second, 5 * second) for second in range(11)])
    assert get_action_names(events) == ["free_accelerate"]
    assert events[-1].signals["speed"] == pytest.approx(50 / 3.6)
    assert feed.advance(feed.deadline() - 0.01) == []
    steady, signals = feed.advance(feed.deadline())
    assert (steady, signals.signals["acceleration"]) == (Action("1", 110, "cruise"), 0)
    assert feed.deadline() is None


def test_braking_after_minutes_of_steady_speed_has_a_recent_onset():
    feed = TelemetryFeed("1")
    events = send_values(feed, TESLAMATE, [(0, 50)] + [(300 + s, 40 - 10 * s) for s in range(5)])
    detected = [(e.action, e.t) for e in events + feed.advance(inf) if isinstance(e, Action)]
    assert detected == [("cruise", 0), ("free_decelerate", 300), ("stand", 304)]


def test_a_jump_after_a_lost_connection_is_not_braking():
    feed = TelemetryFeed("1")
    assert get_action_names(send_values(feed, TESLAMATE, [(0, 100), (600, 60)]) + feed.advance(inf)) == [
        "cruise"
    ]


def test_drifting_by_single_mph_is_steady():
    values = [(7 * step, round(1.609 * (60 + abs(step % 6 - 3)))) for step in range(20)]
    assert get_action_names(send_values(TelemetryFeed("1"), TESLAMATE, values)) == ["cruise"]


def test_the_wait_between_ovms_updates_is_not_steady():
    feed = TelemetryFeed("car")
    assert get_action_names(send_values(feed, OVMS_SPEED, [(5 * i, 80 - 20 * i) for i in range(5)])) == [
        "free_decelerate"
    ]
    assert get_action_names(feed.advance(60)) == ["stand"]


@pytest.mark.parametrize("seed", range(10))
def test_timers_change_nothing_and_always_terminate(seed):
    random, now, speed = Random(seed), 0.0, 30
    gap = BareSource("car/+/gap", "gap")
    timed, untimed, with_timers, without = TelemetryFeed("1"), TelemetryFeed("1"), [], []
    for _ in range(200):
        now += random.choice((0, 0.3, 1, 4, 60))
        speed = min(max(speed + random.choice((-9, -1, 1, 9)), 0), 200)
        source, value = random.choice(((TESLAMATE, speed), (TESLAMATE, speed), (gap, speed), (OVMS_BRAKE, 1)))
        while (deadline_time := timed.deadline()) is not None and deadline_time <= now:
            with_timers += timed.advance(deadline_time)
        with_timers += send_values(timed, source, [(now, value)])
        without += send_values(untimed, source, [(now, value)])
    assert with_timers == without
    onsets = [event.t for event in without if isinstance(event, Action)]
    assert len(onsets) > 10
    assert onsets == sorted(onsets)
    timed.advance(now + 60)
    assert timed.deadline() is None


def test_a_gap_on_its_own_topic_turns_cruising_into_following():
    feed = TelemetryFeed("1")
    events = send_values(feed, TESLAMATE, [(0, 36)])
    events += send_values(feed, BareSource("car/+/gap", "gap", "cm"), [(10, 1200), (11, 1200)])
    assert get_action_names(events) == ["cruise", "follow"]
    assert events[-1].signals["headway"] == pytest.approx(1.2)


@pytest.mark.parametrize("payload", [b"fast", b"yes", b"\xff", b"9999", b"inf", b'{"speed": 3}'])
def test_a_bad_bare_value_keeps_the_deadline(payload):
    feed = TelemetryFeed("1")
    feed.feed_value(TESLAMATE, b"50", 0.0)
    with pytest.raises(InputError):
        feed.feed_value(TESLAMATE, payload, 60.0)
    assert get_action_names(feed.advance(60.0)) == ["cruise"]


def test_a_switch_on_its_own_topic_is_one_signal():
    assert TelemetryFeed("c").feed_value(BareSource("car/+/brake", "brake"), b"yes", 2.0) == [
        Signals("c", 2.0, {"brake": 1.0})
    ]


def test_wican_picks_its_key_and_sets_no_timer():
    feed, payload = TelemetryFeed("w"), b'{"0D-VehicleSpeed": 36.000000, "Fuel": 9}'
    (event,) = [event for source in PRESETS["wican"] for event in feed.feed_value(source, payload, 1.0)]
    assert event.signals["speed"] == pytest.approx(10)
    assert feed.deadline() is None


def test_the_last_plus_names_the_stream():
    assert OVMS_SPEED.find_stream("ovms/owner/leaf/metric/v/p/speed") == "leaf"
    assert OVMS_SPEED.find_stream("ovms/owner/leaf/metric/v/p/gpsspeed") is None
    assert BareSource("van/speed", unit="mph", stream="van").find_stream("van/speed") == "van"


@pytest.mark.parametrize(
    "settings",
    [
        {"topic": "car/+/speed"},
        {"topic": "car/+/speed", "unit": "m"},
        {"topic": "car/speed", "unit": "mph"},
        {"topic": "car/+/#", "unit": "mph"},
        {"topic": "car/+/speed", "signal": "Speed"},
        {"topic": "car/+/speed", "unit": "mph", "interval": -1},
    ],
)
def test_a_source_that_cannot_work_is_rejected(settings):
    with pytest.raises(UserError):
        msgspec.convert(settings, BareSource)
