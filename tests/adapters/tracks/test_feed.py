import json

import msgspec
import pytest

from adapters.tracks.live import TracksFeed
from adapters.values import check_stream
from rules.errors import InputError
from rules.events import Action, End
from rules.scenes import Entity, Scene, Venue, get_person_stream


def encode_frame(t, **positions):
    entities = [
        {"id": id, "kind": "ball" if id == "ball" else "person", "x": position.real, "y": position.imag}
        for id, position in positions.items()
    ]
    return json.dumps({"t": t, "entities": entities}).encode()


def feed_frames(feed, frames):
    return [event for payload in frames for event in feed.feed(payload, 0.0)]


WALK = [encode_frame(n / 10, ann=n * 0.13) for n in range(30)]


def test_each_person_is_a_stream_and_objects_are_not():
    frames = [encode_frame(n / 10, ann=n * 0.13, bob=5j, ball=9 + n * 0.13) for n in range(30)]
    detected = {(event.stream, event.action) for event in feed_frames(TracksFeed("hall"), frames)}
    assert detected == {("hall:ann", "start"), ("hall:ann", "straight"), ("hall:bob", "stop")}


def test_messagepack_reads_like_json():
    packed = [msgspec.msgpack.encode(json.loads(payload)) for payload in WALK]
    assert feed_frames(TracksFeed("hall"), packed) == feed_frames(TracksFeed("hall"), WALK) != []


def test_a_requested_scene_is_in_metres_and_defaults_to_the_arrival_time():
    feed = TracksFeed("hall", scenes=True, scale=(0.5, -0.5))
    entities = [{"id": 1.0, "x": 2, "y": 4, "score": 0.9}, {"id": "d", "kind": "Door", "x": 0, "y": 0}]
    payload = json.dumps({"entities": [*entities, {"id": 2, "x": None, "y": None}]}).encode()
    assert feed.feed(payload, 7.0) == [
        Scene("hall", 7.0, (Entity("1", "person", 1, -2), Entity("d", "door", 0, 0)))
    ]


def test_a_repeated_frame_counts_once():
    twice = [payload for payload in WALK for _ in range(2)]
    assert feed_frames(TracksFeed("hall", scenes=True), twice) == feed_frames(
        TracksFeed("hall", scenes=True), WALK
    )


def test_a_frame_and_a_timer_end_a_timed_out_track_identically():
    framed, timed = TracksFeed("hall"), TracksFeed("hall")
    feed_frames(framed, WALK), feed_frames(timed, WALK)
    assert framed.feed(encode_frame(4.5), 0) == timed.advance(4.5) == []
    assert timed.deadline() == 4.9
    assert framed.feed(encode_frame(9), 0) == timed.advance(4.9) == [End("hall:ann", 4.9, True)]
    assert timed.deadline() is None


def test_end_closes_every_stream_and_lets_the_clock_restart():
    feed = TracksFeed("hall")
    first = feed_frames(feed, WALK)
    assert feed.feed(b'{"end": true}', 0) == [End("hall:ann", 2.9, True)]
    assert feed_frames(feed, WALK) == first


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"[]", "Expected `object`"),
        (b'{"t": 2}', "either `entities`"),
        (b'{"t": 2, "entities": [{"id": 1, "x": 0}]}', "missing required field `y`"),
        (b'{"t": 2, "entities": [{"id": true, "x": 0, "y": 0}]}', r"entities\[0\].id"),
        (b'{"t": 2, "entities": [{"id": "", "x": 0, "y": 0}]}', "empty"),
        (b'{"t": 2, "entities": [{"id": 1, "x": 0, "y": 0}, {"id": "1", "x": 3, "y": 0}]}', "have the id"),
        (b'{"t": 2, "scene": "yard", "entities": []}', "its topic names"),
        (
            msgspec.msgpack.encode({"t": 2, "entities": [{"id": 1, "x": float("nan"), "y": 0}]}),
            "cannot be at",
        ),
        (encode_frame(0.5, ann=0), "older than the last"),
        (encode_frame(1.7e12, ann=0), "milliseconds"),
        (encode_frame(2, **{f"p{n}": n for n in range(1001)}), "the limit is 1,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rejected_frame_changes_nothing(payload, reason):
    feed = TracksFeed("hall")
    before = feed_frames(feed, WALK[:15])
    with pytest.raises(InputError, match=reason):
        feed.feed(payload, 0)
    assert before + feed_frames(feed, WALK[15:]) == feed_frames(TracksFeed("hall"), WALK)


def test_millimetres_taken_for_metres_are_rejected():
    with pytest.raises(InputError, match="give metres"):
        feed_frames(TracksFeed("hall"), [encode_frame(n / 10, ann=n * 130) for n in range(10)])


def test_stream_names_are_topic_levels_and_never_collide():
    pairs = [
        ("a", "b/c"),
        ("a", "b%2Fc"),
        ("a", "b:c"),
        ("a:b", "c"),
        ("a", "+#"),
        ("s" * 128, "1"),
        ("s" * 128, "2"),
    ]
    assert len({check_stream(get_person_stream(*pair)) for pair in pairs}) == len(pairs)


def detect_ball_actions(balls):
    feed = TracksFeed("court", venue=Venue((Entity("rim", "basket", 8, 6),)))
    events = feed_frames(
        feed,
        [encode_frame(n / 10, ann=0, bob=8, cy=4 + 0.5j, ball=position) for n, position in enumerate(balls)],
    )
    return [(e.stream, e.action) for e in events if isinstance(e, Action) and e.action != "stop"]


def test_a_pass_flies_by_a_bystander_and_a_shot_reaches_the_basket():
    balls = [0.3] * 10 + list(range(1, 8)) + [8] * 10 + [8 + n * 1.1j for n in range(1, 8)]
    assert detect_ball_actions(balls) == [("court:ann", "pass"), ("court:bob", "shoot")]


def test_a_dribble_is_no_pass():
    assert detect_ball_actions([0.3] * 10 + [-1.5, -1.5, 0.3, 0.3] * 10) == []
