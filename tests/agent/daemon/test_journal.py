"""State after a kill, a changed model and a damaged file."""

import json
import math
import os
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.outbox import drop_stale_triggers
from agent.daemon.journal import snapshots
from agent.daemon.journal.database import JOURNAL, JournalDatabase
from agent.daemon.journal.snapshots import SNAPSHOT
from agent.daemon.mqtt.backlog import Backlog
from agent.daemon.mqtt.redelivery import DEDUPLICATION_WINDOW, RedeliveryDetector
from agent.daemon.settings import Settings
from agent.protocol.topics import Publication
from rules.errors import InputError, UserError
from tests.agent.daemon.rig import WALL, SimulatedDaemon
from tests.agent.soaking import MODEL, STEPS, STEPS_UNTIL_ASSIST, filter_triggers, make_episode

SIMULATOR_STEPS = [
    b"Human picks up the rag 1 at the table.",
    b"Human moves to the sink.",
    b"Human puts the rag 1 into the sink.",
    b"Human toggles the sink on.",
    b"Human makes the rag 1 soaked in the sink.",
]


@pytest.fixture
def assisting_daemon(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path)
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    return daemon


def write_edited_model(directory, pattern, new):
    (directory / "edited.rules").write_text(re.sub(pattern, new, Path(MODEL).read_text()))
    return str(directory / "edited.rules")


def run_scenario(daemon, interrupt):
    """Every kind of input, with gaps, feedback and expiry between them."""
    rng = random.Random(5)
    for step in range(120):
        action, args = STEPS[step % 5]
        daemon.send_message(f"intentd/events/k{step // 40}", {"action": action, "args": args})
        daemon.send_message("intentd/handmethat/home", SIMULATOR_STEPS[step % 5])
        daemon.send_message("intentd/telemetry/car", {"t": step, "speed": step % 20})
        daemon.send_message("teslamate/cars/1/speed", b"%d" % (step % 30))
        if step % 15 == 2 and (assists := daemon.get_payloads("intentd/assist/home")):
            daemon.send_message("intentd/feedback/home", {"id": assists[-1]["id"], "result": "declined"})
        interrupt(step)
        daemon.advance_time(rng.choice([0.5, 1, 1, 2, 40]))
    daemon.advance_time(1e6)
    # Expiry sets no alarm and runs at the next wake-up, so only the order within a stream is defined.
    return sorted(daemon.published, key=lambda publication: publication.topic.rpartition("/")[2])


def test_kills_at_any_point_change_nothing_that_is_published(tmp_path):
    settings = {"presets": ("teslamate",), "idle_expiry": 200.0}
    daemon = SimulatedDaemon(directory=tmp_path, **settings)

    def interrupt(step):
        if step % 23 == 0:
            daemon.journal.write_snapshot()
        if step % 11 == 0:
            assert daemon.restart() == []

    assert run_scenario(daemon, interrupt) == run_scenario(SimulatedDaemon(**settings), lambda _: None)
    assert len(daemon.get_states("assist", "home")) > 1


@pytest.mark.parametrize("loss", ["later format", "snapshot", "torn snapshot", "weights"])
def test_without_a_usable_snapshot_the_journal_restores_the_stream(
    assisting_daemon, tmp_path, monkeypatch, loss
):
    assisting_daemon.journal.write_snapshot()
    snapshot, model = tmp_path / SNAPSHOT, MODEL
    if loss == "later format":
        monkeypatch.setattr(snapshots, "FORMAT", 0)
    elif loss == "weights":
        model = write_edited_model(tmp_path, "lasts 20s", "lasts 21s")
    elif loss == "snapshot":
        snapshot.unlink()
    else:
        snapshot.write_bytes(snapshot.read_bytes()[:-9])
    assert assisting_daemon.restart(model=model) == []
    assisting_daemon.send_message("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
    assert assisting_daemon.get_states("intention") == ["started", "completed"]
    assert len(assisting_daemon.get_states("assist")) == 2


def test_a_trigger_keeps_its_id_when_the_rebuilt_tracker_derives_another(assisting_daemon, tmp_path):
    assisting_daemon.send_message("intentd/events/k", {"t": 3, "end": True})
    assisting_daemon.journal.write_snapshot()
    assisting_daemon.journal.database.prune_entries(assisting_daemon.journal.database.seq, math.inf, 0, 0)
    assisting_daemon.send_message(
        "intentd/events/k", {"t": 0, "fluent": "running", "args": ["sink"], "holds": False}
    )
    assisting_daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    (tmp_path / SNAPSHOT).unlink()
    assert assisting_daemon.restart() == []
    started = assisting_daemon.get_payloads("intentd/assist/k")[-1]
    assert started["id"] not in assisting_daemon.processor.trackers.open_triggers
    assisting_daemon.restart()
    [(_, done)] = filter_triggers(
        assisting_daemon.send_message("intentd/feedback/k", {"id": started["id"], "result": "done"})
    )
    assert (done["id"], done["state"]) == (started["id"], "done")


def test_what_a_new_model_cannot_carry_over_is_ended_and_no_assist_starts(assisting_daemon, tmp_path):
    assisting_daemon.restart(model=write_edited_model(tmp_path, "(want_to_soak|turn_on)", r"new_\1"))
    assisting_daemon.advance_time(1000)
    assert [(m["state"], m.get("reason")) for m in assisting_daemon.get_payloads("intentd/assist/k")] == [
        ("start", None),
        ("cancel", "restart"),
    ]
    old_start, old_end, new_start, new_end = assisting_daemon.get_payloads("intentd/intention/k")
    assert (old_end["id"], old_end["reason"], old_end["active"]) == (old_start["id"], "restart", [])
    assert (new_start["active"], new_end["id"]) == (["new_want_to_soak(rag#1)"], new_start["id"])


def test_triggers_that_were_not_delivered_come_again_as_they_were(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path)
    payload = json.dumps(make_episode(STEPS_UNTIL_ASSIST)).encode()
    daemon.journal.record_entry(
        JournalEntry(EntryKind.MESSAGE, "k", *daemon.now, "intentd/events/k", payload)
    )
    daemon.journal.database.commit()
    unsent = [replace(trigger, seq=0) for trigger in daemon.journal.triggers]
    daemon.restart()
    assert daemon.published == unsent != []
    assert daemon.restart() == []


@pytest.mark.parametrize("seed", range(5))
def test_the_database_has_the_open_triggers_in_order_wherever_its_commits_fall(seed):
    rng, expected, sent = random.Random(seed), {}, []
    with closing(JournalDatabase(None)) as database:
        for number in range(200):
            key, payload, starts = str(rng.randrange(6)), b"%d" % number, rng.random() < 0.6
            sent.append(Publication("topic", payload, 1, starts, key, 1.0 if starts else None))
            database.append_outbox(sent[-1])
            expected.pop(key, None)
            if starts:
                expected[key] = "topic", payload
            if rng.random() < 0.1:
                database.delete_delivered_rows(before=sent[-1].seq)
                del sent[:-1]
            if rng.random() < 0.2:
                database.commit()
                assert (database.get_open_triggers(), database.get_outbox()) == (
                    list(expected.values()),
                    sent,
                )


def test_an_assist_that_has_expired_or_ended_is_not_sent_again(assisting_daemon):
    def list_topics(wall):
        return [
            (p.topic.split("/")[1], p.expires is not None)
            for p in drop_stale_triggers(assisting_daemon.published, wall)
            if p.qos
        ]

    assert ("assist", True) in list_topics(WALL + 29)
    assert ("assist", True) not in list_topics(WALL + 30)
    assisting_daemon.send_message("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
    assert list_topics(WALL) == [
        ("intention", True),
        ("assist", False),
        ("open_assists", False),
        ("intention", False),
    ]


def test_a_torn_write_loses_only_the_last_commit(assisting_daemon, tmp_path):
    assisting_daemon.send_message("intentd/events/other", make_episode(1))
    copy = tmp_path / "after the power cut"
    copy.mkdir()
    for name in (JOURNAL, SNAPSHOT):
        (copy / name).write_bytes((tmp_path / name).read_bytes())
    (copy / f"{JOURNAL}-wal").write_bytes((tmp_path / f"{JOURNAL}-wal").read_bytes()[:-300])
    assert list(SimulatedDaemon(directory=copy).processor.router.registry.live) == ["k"]


def test_a_journal_of_the_first_format_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as db:
        db.executescript(Path(__file__).with_name("journal-format-1.sql").read_text())
    daemon = SimulatedDaemon(directory=tmp_path)
    daemon.send_message("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
    [ending] = daemon.get_payloads("intentd/intention/k")
    assert (ending["id"], ending["state"]) == ("first-intention", "completed")


def test_a_journal_of_a_later_format_is_refused_and_left_alone(assisting_daemon, tmp_path):
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match=r"format is 99.*upgrade"):
        JournalDatabase(tmp_path)


async def test_the_journal_stays_within_its_size_limit(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path, journal_mb=1)
    for t in range(400):
        daemon.send_message("intentd/events/k", {"t": t, "action": "soak", "note": "x" * 10_000})
    assert daemon.journal.is_snapshot_due
    await daemon.journal.write_snapshot_in_background()
    await daemon.journal.prune_entries()
    assert daemon.journal.database.get_size() <= 1 << 20
    daemon.restart()
    assert daemon.processor.trackers.get_latest_time("k") == 399


def test_large_inputs_are_dropped_a_few_at_a_time_and_their_pages_are_released(tmp_path):
    database = JournalDatabase(tmp_path)
    for _ in range(12):
        database.append_entry(JournalEntry(EntryKind.MESSAGE, "k", 0, 0, payload=b" " * 100_000))
    database.commit()
    left = []
    while database.prune_entries(database.seq, min_wall=1, min_monotonic=0, max_size=1 << 30):
        left.append(len(list(database.iter_entries())))
    assert left == [9, 6, 3, 0]
    assert len(list(iter(database.release_free_pages, False))) > 1
    assert database.truncate_wal()
    assert (tmp_path / JOURNAL).stat().st_size < 50_000


async def test_inputs_past_the_retention_go_once_a_snapshot_covers_them(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path, retention=3600.0)
    for stream, age in ("old", 4000), ("new", 3000):
        daemon.apply_entry(
            JournalEntry(
                EntryKind.MESSAGE,
                stream,
                WALL - age,
                0.0,
                f"intentd/events/{stream}",
                b'{"alive": true}',
            )
        )
    for remaining in ["old", "new"], ["new"]:
        await daemon.journal.prune_entries()
        assert [entry.stream for _, entry in daemon.journal.database.iter_entries()] == remaining
        daemon.journal.write_snapshot()


def test_its_files_are_the_owners_alone_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        daemon = SimulatedDaemon(directory=tmp_path)
    finally:
        os.umask(before)
    daemon.send_message("intentd/events/k", make_episode())
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_only_a_resend_at_the_start_of_a_connection_is_taken_for_a_repeat():
    database = JournalDatabase(None)
    detector = RedeliveryDetector(database)
    for packet in (1, 2):
        key = detector.assign_key(packet, False, "topic", b"same")
        database.append_entry(
            JournalEntry(EntryKind.MESSAGE, "k", 0, 0, arrival=detector.arrival, deduplication_key=key)
        )
    database.commit()

    def detect_redeliveries(*deliveries, resumed=True, arrivals=0):
        detector = RedeliveryDetector(database)
        detector.arrival += arrivals
        detector.handle_connect(resumed)
        return [
            detector.assign_key(packet, dup, "topic", payload) is None for packet, dup, payload in deliveries
        ]

    assert detect_redeliveries((1, True, b"same"), (2, True, b"same"), (3, True, b"same")) == [
        True,
        True,
        False,
    ]
    assert detect_redeliveries((1, False, b"same")) == detect_redeliveries((1, True, b"other")) == [False]
    assert detect_redeliveries((3, True, b"same"), (1, True, b"same")) == [False, False]
    assert (
        detect_redeliveries((1, True, b"same"), arrivals=DEDUPLICATION_WINDOW)
        == detect_redeliveries((1, True, b"same"), resumed=False)
        == [False]
    )


def test_the_backlog_survives_a_kill_takes_streams_in_turn_and_has_a_limit():
    database, settings = JournalDatabase(None), Settings(backlog_mb=1)
    backlog = Backlog(database, settings)
    for number, stream in enumerate("aaabb"):
        backlog.add_entry(
            JournalEntry(EntryKind.MESSAGE, stream, 0, 0, payload=b" " * 400_000, arrival=number)
        )
    database.commit()
    backlog = Backlog(database, settings)
    backlog.check_capacity("b")
    with pytest.raises(InputError, match="backlog_mb"):
        backlog.check_capacity("a")
    assert [backlog.pop_next_entry().arrival for _ in range(len(backlog))] == [0, 3, 1, 4, 2]
    database.commit()
    assert not backlog and not Backlog(database, settings)


def test_a_retained_list_that_lags_behind_a_delivered_ending_causes_no_second_one(assisting_daemon):
    stale = assisting_daemon.published[-1]
    payload = json.dumps(make_episode()[STEPS_UNTIL_ASSIST]).encode()
    assisting_daemon.journal.record_entry(
        JournalEntry(EntryKind.MESSAGE, "k", *assisting_daemon.now, "intentd/events/k", payload)
    )
    _ending, emptied = assisting_daemon.journal.triggers
    assisting_daemon.journal.database.delete_delivered_rows(before=emptied.seq)
    assisting_daemon.journal.database.commit()
    assisting_daemon.restart()
    assert stale.topic == emptied.topic
    assert (
        assisting_daemon.processor.handle_retained_message(stale.topic, stale.payload, assisting_daemon.now)
        == []
    )
