"""Frames on intentd/tracks/SCENE."""

import json
import struct

import msgspec
import pytest

from adapters.codec import encode_event
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.queries import QueryHandler
from agent.daemon.journal.erasure import forget_offline
from agent.daemon.journal.playback import find_journal, read_journal_events
from agent.daemon.journal.snapshots import SNAPSHOT
from agent.daemon.mqtt.backlog import Backlog
from agent.daemon.settings import Settings
from rules.scenes import Scene, get_person_stream
from tests.agent.courts import COURT, build_play_scenes
from tests.agent.daemon.rig import SimulatedDaemon, decompress_frames, read_stored_bytes


def send_walk(daemon, frames, id=7):
    """Northwards, to the door at (8, 12)."""
    for n in frames:
        daemon.send_message(
            "intentd/tracks/lobby", {"t": n / 10, "entities": [{"id": id, "x": 8, "y": 2 + n / 8}]}
        )
        daemon.advance_time(0.1)


def test_a_door_opens_and_all_ends_when_the_frames_stop():
    daemon = SimulatedDaemon("pedestrian", paths=2)
    send_walk(daemon, range(60))
    assert [x["assist"] for x in daemon.get_payloads("intentd/assist/lobby:7")] == ["open(door#north)"]
    assert len(daemon.get_payloads("intentd/belief/lobby:7")[-1]["paths"]) == 2
    daemon.advance_time(2.1)
    assert daemon.get_states("assist", "lobby:7") == ["start", "cancel"]
    assert daemon.get_states("intention", "lobby:7") == ["started", "retracted"]
    daemon.advance_time(2 * 86400)
    assert (
        daemon.get_retained(),
        len(daemon.processor.router.registry),
        daemon.get_payloads("intentd/rejected"),
    ) == (
        {},
        0,
        [],
    )


def test_a_restart_in_the_middle_of_a_walk_changes_nothing(tmp_path):
    steady, restarted = (
        SimulatedDaemon("pedestrian", paths=1),
        SimulatedDaemon("pedestrian", tmp_path, paths=1),
    )
    send_walk(steady, range(80))
    send_walk(restarted, range(30))
    assert restarted.journal.write_snapshot()
    send_walk(restarted, range(30, 40))
    restarted.restart()
    send_walk(restarted, range(40, 80))
    for kind in "belief", "assist":
        assert (
            restarted.get_payloads(f"intentd/{kind}/lobby:7")
            == steady.get_payloads(f"intentd/{kind}/lobby:7")
            != []
        )
    restarted.journal.close()
    assert sum(isinstance(x, Scene) for x in read_journal_events(find_journal(str(tmp_path)))) == 80


def test_dropping_a_scene_ends_the_people_in_it():
    daemon = SimulatedDaemon("pedestrian")
    send_walk(daemon, range(60))
    daemon.apply_entry(JournalEntry(EntryKind.FORGET, "lobby", *daemon.now))
    assert daemon.get_states("assist", "lobby:7") == ["start", "cancel"]
    assert not daemon.processor.trackers.instances[0].streams


def test_people_who_have_left_free_capacity_for_others():
    daemon = SimulatedDaemon("pedestrian", max_streams=5)
    for person in range(20):
        send_walk(daemon, [30 * person], id=person)
    assert len(daemon.processor.router.registry) <= 6
    assert daemon.get_payloads("intentd/belief/lobby:19")


def test_a_basket_of_the_topics_model_shows_shots(tmp_path):
    (tmp_path / "m.rules").write_text(COURT)
    daemon = SimulatedDaemon("pedestrian", models={"intentd/tracks/court": str(tmp_path / "m.rules")})
    for scene in build_play_scenes():
        daemon.send_message("intentd/tracks/court", encode_event(scene))
    assert {"scored": 1} in [x.get("fluents") for x in daemon.get_payloads("intentd/belief/court:bob")]


def test_a_live_query_reads_relations_and_refuses_those_that_are_not_worked_out():
    daemon = SimulatedDaemon("pedestrian")
    send_walk(daemon, range(70))

    def send_query(query):
        request = json.dumps({"query": query}).encode()
        (reply,) = QueryHandler(daemon.processor, Settings()).answer_query(
            "intentd/query/lobby:7", request, daemon.now
        )
        return json.loads(reply.payload)

    assert send_query("near(door)")["matches"] == [{"fluent": "near(door#north)", "p": 1}]
    assert send_query("near(robot)")["p"] == 0
    assert "only for door, robot" in send_query("near(table)")["error"]


SECRET = 1234.5625  # where one person stands; exact in any width of float


def find_secret_encodings(directory):
    stored = [read_stored_bytes(directory)]
    encodings = [b"1234.56", b"Dr Secret", *(struct.pack(form, SECRET) for form in ("<d", ">d"))]
    return [encoding for encoding in encodings if any(encoding in data for data in stored)]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize(
    ("model", "scene"), [("pedestrian", "lobby"), ("syn1", "s" * 128)], ids=["short", "long"]
)
async def test_a_forgotten_person_leaves_no_position_and_the_others_keep_theirs(
    tmp_path, running, model, scene
):
    def make_frame(n):
        people = [{"id": 7, "x": SECRET, "y": 0, "name": "Dr Secret"}, {"id": 77, "x": 8, "y": 2 + n / 8}]
        return (msgspec.json if n % 2 else msgspec.msgpack).encode({"t": n / 10, "entities": people})

    daemon, topic = SimulatedDaemon(model, tmp_path, paths=2), f"intentd/tracks/{scene}"
    # The last two are rejected.
    for payload in [*map(make_frame, range(100)), make_frame(3), make_frame(101)[:-5]]:
        daemon.send_message(topic, payload)
    backlog = Backlog(daemon.journal.database, Settings())
    backlog.add_entry(JournalEntry(EntryKind.MESSAGE, scene, *daemon.now, topic, make_frame(103)))
    assert daemon.journal.write_snapshot()
    assert {b"1234.56", b"Dr Secret", struct.pack(">d", SECRET)} <= {*find_secret_encodings(tmp_path)}
    assert struct.pack(">d", SECRET) in decompress_frames((tmp_path / SNAPSHOT).read_bytes())
    if running:
        assert not await daemon.journal.forget_stream(get_person_stream(scene, "8"))
        assert await daemon.journal.forget_stream(get_person_stream(scene, "7"))
        assert [x["id"] for x in json.loads(backlog.pop_next_entry().payload)["entities"]] == [77]
    else:
        daemon.journal.close()
        assert not forget_offline(tmp_path, get_person_stream(scene, "8"))
        assert forget_offline(tmp_path, get_person_stream(scene, "7"))
    assert not find_secret_encodings(tmp_path)
    daemon.restart()
    assert daemon.processor.trackers.get_latest_time(get_person_stream(scene, "77")) == pytest.approx(9.9)
    assert daemon.processor.trackers.get_latest_time(get_person_stream(scene, "7")) is None
    scenes = [x for x in read_journal_events(find_journal(str(tmp_path))) if isinstance(x, Scene)]
    assert [[item.id for item in x.entities] for x in scenes] == [["77"]] * 100
