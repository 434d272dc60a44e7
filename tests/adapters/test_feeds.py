"""What every Feed guarantees: exported state, erasure and clock handling."""

import json
from cmath import exp

import msgspec
import pytest

from adapters.handmethat.live import HandMeThatFeed
from adapters.mapping import ActionSource, MappingFeed
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.sources import PRESETS
from adapters.tracks.live import TracksFeed
from rules.errors import InputError
from rules.events import Action, End, Signals
from rules.scenes import Scene

UNIX_TIME = 1.8e9
HOUR, YEAR = 3600, 366 * 86400
DOOR = ActionSource("zigbee/+", "home", "open", ("{1}",), when={"contact": False})
SPEED_TOPIC = "teslamate/cars/1/speed"


def build_sample(t, index):
    return {"t": t, "speed": 10 + abs(index % 40 - 20) / 8, "gap": 20}


def build_frame(t, index):
    alice, bob = 2 * exp(index * 0.07j), 9 + 0j
    ball = alice if index < 30 else bob
    positions = [("alice", "person", alice), ("bob", "person", bob), ("b", "ball", ball)]
    return {
        "t": t,
        "entities": [{"id": id, "kind": kind, "x": z.real, "y": z.imag} for id, kind, z in positions],
    }


def build_messages(build_payload, offsets=None, start=UNIX_TIME):
    """80 messages at 10 Hz, as (payload, now, topic). `offsets` gives the timestamp's error by index."""
    offsets = offsets or {}
    return [
        (json.dumps(build_payload(start + n / 10 + offsets.get(n, 0), n)).encode(), n / 10, "")
        for n in range(80)
    ]


def send_messages(feed, messages):
    items = []
    for message in messages:
        try:
            items += feed.feed(*message)
        except InputError as error:
            assert "older than the last" in str(error)
    return items


def create_tracks_feed():
    return TracksFeed("hall", scenes=True)


def create_telemetry_feed():
    return TelemetryFeed("1", PRESETS["teslamate"])


OFFSETS = {20: HOUR} | dict.fromkeys(range(50, 80), -HOUR)
STEPS = (b"Human moves to the sink.", b"Recall your task", b"Human moves to the sink.", b"You reach the goal")
CASES = {
    "tracks": (create_tracks_feed, "hall", build_messages(build_frame, OFFSETS)),
    "samples": (create_telemetry_feed, "1", build_messages(build_sample, OFFSETS)),
    "bare values": (
        create_telemetry_feed,
        "1",
        [(b"%d" % (n % 9 * 5), n * n, SPEED_TOPIC) for n in range(20)],
    ),
    "handmethat": (lambda: HandMeThatFeed("home"), "home", [(text, 0, "") for text in STEPS * 2]),
    "mapping": (
        lambda: MappingFeed("home", [DOOR]),
        "home",
        [(b'{"contact": %s}' % value, 0, "zigbee/door") for value in (b"false", b"false", b"true", b"false")],
    ),
}
periodic_feeds = pytest.mark.parametrize(
    ("create_feed", "build_payload"),
    [(create_tracks_feed, build_frame), (create_telemetry_feed, build_sample)],
    ids=["tracks", "telemetry"],
)


@pytest.mark.parametrize(("create_feed", "stream", "messages"), CASES.values(), ids=CASES)
def test_restoring_after_every_message_changes_no_output(create_feed, stream, messages):
    unbroken, feed, items = create_feed(), create_feed(), []
    expected = send_messages(unbroken, messages)
    for message in messages:
        items += send_messages(feed, [message])
        state = feed.export_state()
        feed = create_feed()
        feed.import_state(msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=type(state)))
    assert any(isinstance(item, Action) for item in expected)
    assert (items, feed.deadline(), feed.finish()) == (expected, unbroken.deadline(), unbroken.finish())


@pytest.mark.parametrize(("create_feed", "stream", "messages"), CASES.values(), ids=CASES)
def test_exported_state_is_a_copy_and_forget_erases_only_its_stream(create_feed, stream, messages):
    feed = create_feed()
    send_messages(feed, messages[:2])
    state = feed.export_state()
    encoded = msgspec.msgpack.encode(state)
    feed.forget_stream("other")
    assert feed.export_state() == state != create_feed().export_state()
    send_messages(feed, messages[2:])
    feed.import_state(state)
    send_messages(feed, messages[2:])
    feed.forget_stream(stream)
    assert msgspec.msgpack.encode(state) == encoded
    assert feed.export_state() == create_feed().export_state()


def test_forget_erases_a_person_from_buffered_frames():
    feed = create_tracks_feed()
    send_messages(feed, build_messages(build_frame, {20: HOUR})[:21])
    feed.forget_stream("hall:alice")
    encoded = msgspec.msgpack.encode(feed.export_state())
    assert b"bob" in encoded and b"alice" not in encoded


def test_device_values_survive_an_unrelated_change_of_settings():
    feed = MappingFeed("home", [DOOR])
    assert feed.feed(b'{"contact": false}', 0, "zigbee/door")
    other = ActionSource("zigbee/+", "home", "report", ("{1}",))
    edited = MappingFeed("home", [other, msgspec.structs.replace(DOOR, p=0.9)])
    edited.import_state(feed.export_state())
    assert edited.feed(b'{"contact": false}', 1, "zigbee/door") == [Action("home", 1, "report", ("door",))]


@periodic_feeds
@pytest.mark.parametrize("start", [1000, UNIX_TIME])
@pytest.mark.parametrize("offset", [1, 30, HOUR, 2 * YEAR, -1, -30, -900])
def test_one_wrong_timestamp_changes_nothing_after_it(create_feed, build_payload, start, offset):
    messages = build_messages(build_payload, {25: offset}, start)
    expected = send_messages(create_feed(), messages[:25] + messages[26:])
    assert send_messages(create_feed(), messages) == expected


@periodic_feeds
@pytest.mark.parametrize("start", [1e6, UNIX_TIME])
@pytest.mark.parametrize("offset", [30, HOUR, 2 * YEAR, -90, -HOUR])
def test_a_clock_step_is_followed_and_loses_no_input(create_feed, build_payload, start, offset):
    messages = build_messages(build_payload, dict.fromkeys(range(25, 80), offset), start)
    items = send_messages(create_feed(), messages)
    times = [item.t for item in items if isinstance(item, Scene | Signals)]
    assert times == [json.loads(payload)["t"] for payload, *_ in messages]
    assert any(isinstance(item, Action) and times[25] <= item.t <= times[-1] for item in items)


@periodic_feeds
def test_a_gap_that_the_arrival_time_confirms_is_not_buffered(create_feed, build_payload):
    feed = create_feed()
    send_messages(feed, build_messages(build_payload))
    assert feed.feed(json.dumps(build_payload(UNIX_TIME + HOUR, 0)).encode(), HOUR)[-1].t == UNIX_TIME + HOUR


@periodic_feeds
def test_an_end_releases_the_buffered_input(create_feed, build_payload):
    feed = create_feed()
    send_messages(feed, build_messages(build_payload, {79: HOUR}))
    *_, last, end = [x for x in feed.feed(b'{"end": true}', 8) if x.stream != "hall:bob"]
    assert isinstance(end, End) and last.t == end.t == UNIX_TIME + 7.9 + HOUR


@periodic_feeds
def test_inputs_without_timestamps_follow_a_step_back_of_the_receivers_clock(create_feed, build_payload):
    times = [UNIX_TIME + n / 10 - (HOUR if n > 25 else 0) for n in range(80)]
    messages = [(json.dumps(build_payload(None, n)).encode(), now, "") for n, now in enumerate(times)]
    assert send_messages(create_feed(), messages)[-1].t == times[-1]


@pytest.mark.parametrize("offset", [HOUR, -HOUR])
def test_one_wrong_timestamp_in_an_array_costs_no_other_sample(offset):
    samples = [build_sample(UNIX_TIME + n / 10, n) for n in range(40)]
    with_error = [*samples[:20], build_sample(UNIX_TIME + offset, 0), *samples[20:]]
    expected = create_telemetry_feed().feed(json.dumps(samples).encode(), 0)
    assert create_telemetry_feed().feed(json.dumps(with_error).encode(), 0) == expected


def test_a_redelivered_array_is_not_a_clock_reset():
    feed, payload = create_telemetry_feed(), json.dumps([build_sample(n, n) for n in range(200)]).encode()
    feed.feed(payload, 0)
    with pytest.raises(InputError, match="older than the last"):
        feed.feed(payload, 1)
