"""Facts, cooldowns and devices' last values under reloads, expiry, clock steps, damage and `forget`."""

import asyncio
import json
import math
import random
import sqlite3
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from adapters.mapping import ActionSource
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.journal import erasure
from agent.daemon.journal.database import JOURNAL
from agent.daemon.journal.erasure import forget_offline
from agent.daemon.journal.playback import read_journal_events
from agent.daemon.journal.salvage import salvage_journal
from agent.daemon.journal.snapshots import SNAPSHOT
from tests.agent.daemon.rig import WALL, SimulatedDaemon, read_stored_bytes

RULES = """
action pick_up(thing), move_to(place), soak(thing), wave.
fluent out_of_order(place).
intention want_to_soak(thing) lasts 20s.
plan want_to_soak(X): pick_up(X), move_to(sink), soak(X).
0.001 :: pick_up. 0.001 :: move_to. 0.001 :: soak.
assist turn_on(sink) when want_to_soak(X), not out_of_order(sink) cooldown 1h.
"""
COOLDOWN = 3600.0
DAY = 86400.0
DOOR = ActionSource("doors/+", "{1}", "wave", when={"open": True})


def write_model(directory, addition="", name="model.rules"):
    (directory / name).write_text(RULES + addition)
    return str(directory / name)


def create_daemon(directory, **settings):
    (directory / "state").mkdir()
    return SimulatedDaemon(write_model(directory), directory / "state", **settings)


@pytest.fixture
def daemon(tmp_path):
    return create_daemon(tmp_path, actions=(DOOR,))


def send_event(daemon, stream, **event):
    return daemon.send_message(f"intentd/events/{stream}", event)


def set_guard(daemon, stream, holds=True, place="sink"):
    send_event(daemon, stream, fluent="out_of_order", args=[place], holds=holds)


def run_plan(daemon, stream, feedback=None, has_timestamps=False):
    """Perform the whole plan, and return whether the assist started."""
    starts = []
    for action, argument in ("pick_up", "rag"), ("move_to", "sink"), ("soak", "rag"):
        daemon.advance_time(1)
        t = daemon.now.wall + 0.01 if has_timestamps else None
        for _, message in send_event(daemon, stream, t=t, action=action, args=[argument]):
            if message.get("state") == "start":
                starts.append(message)
                if feedback:
                    daemon.send_message(
                        f"intentd/feedback/{stream}", {"id": message["id"], "result": feedback}
                    )
    return bool(starts)


def get_broken_locations(daemon, stream):
    """Return the places that are out of order."""
    tracker = daemon.processor.trackers.get_tracker(stream)
    world = tracker and tracker.world(stream)
    return {args[0] for name, args in world.facts if name == "out_of_order"} if world else set()


def create_history(daemon):
    """Give ann a guard, ben a cooldown and the hall an open door, each before many other events."""
    set_guard(daemon, "ann")
    assert run_plan(daemon, "ben", "declined")
    assert daemon.send_message("doors/hall", {"open": True})
    for stream in "ann", "ben":
        daemon.send_message(f"intentd/events/{stream}", [{"action": "wave"}] * 150)


def check_history(daemon):
    assert daemon.send_message("doors/hall", {"open": True}) == []
    assert [run_plan(daemon, stream) for stream in ("ann", "ben", "new")] == [False, False, True]


def prune_journal(daemon):
    assert daemon.journal.write_snapshot()
    while daemon.journal.database.prune_entries(daemon.journal.database.seq, math.inf, 0, 0):
        pass


def stop_daemon(daemon):
    daemon.apply_entry(JournalEntry(EntryKind.STOP, "", *daemon.now))
    assert daemon.journal.write_snapshot()
    daemon.journal.close()


def zero_page(path, content):
    data = bytearray(path.read_bytes())
    offset = data.index(content) // 1024 * 1024
    data[offset : offset + 1024] = bytes(1024)
    path.write_bytes(data)


@pytest.mark.parametrize("change", ["reload", "model", "settings", "routing"])
async def test_state_survives_a_change_without_the_journal(daemon, tmp_path, change):
    create_history(daemon)
    prune_journal(daemon)
    edited = write_model(tmp_path, "action nod.", "edited.rules")
    if change == "reload":
        await daemon.reload(model=edited)
    elif change == "model":
        daemon.restart(model=edited)
    elif change == "settings":
        daemon.restart(actions=(ActionSource("bell", "hall", "wave"), DOOR), presets=("teslamate",))
    else:
        await daemon.reload(models={"intentd/events/ann": edited})
        assert "nod" in daemon.processor.trackers.get_tracker("ann").model.get_names("action")
        await daemon.reload(models={})
    check_history(daemon)


async def test_a_reload_derives_a_new_fluent_from_the_journal(daemon, tmp_path):
    send_event(daemon, "ann", action="soak", args=["rag"])
    daemon.send_message("intentd/events/ann", [{"action": "wave"}] * 150)
    await daemon.reload(model=write_model(tmp_path, "fluent wet(thing). soak(X) initiates wet(X)."))
    assert ("wet", ("rag",)) in daemon.processor.trackers.get_tracker("ann").world("ann").facts


def test_idle_expiry_keeps_state_and_retention_leaves_the_guard_unknown(tmp_path):
    daemon = create_daemon(tmp_path, actions=(DOOR,), idle_expiry=60.0)
    create_history(daemon)
    daemon.advance_time(600)
    assert (len(daemon.processor.router.registry), daemon.get_retained()) == (0, {})
    daemon.journal.write_snapshot()
    daemon.restart()
    check_history(daemon)
    with capture_logs() as logs:
        daemon.advance_time(8 * DAY)
    assert daemon.processor.trackers.unknown_guards == {"ann": ["out_of_order"]}
    assert [(entry["stream"], entry["fluents"]) for entry in logs] == [("ann", ["out_of_order"])]
    assert daemon.send_message("doors/hall", {"open": True})
    assert (get_broken_locations(daemon, "ann"), run_plan(daemon, "ann")) == (set(), False)
    set_guard(daemon, "ann", False)
    assert run_plan(daemon, "ann")


def test_the_number_of_expired_streams_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("agent.daemon.core.processor.MAX_EXPIRED_STREAMS", 3)
    daemon = create_daemon(tmp_path, idle_expiry=10.0, max_streams=2)
    for stream in "abcde":
        set_guard(daemon, stream)
        daemon.advance_time(20)
    assert list(daemon.processor.router.registry.expired) == ["c", "d", "e"]
    assert list(daemon.processor.trackers.unknown_guards) == ["a", "b"]


@pytest.mark.parametrize("has_timestamps", [False, True])
@pytest.mark.parametrize("interruption", ["none", "restart", "reboot"])
@pytest.mark.parametrize("step", [-WALL + 100, -7200, -60, 7200])
def test_a_wall_clock_step_keeps_facts_and_the_remaining_cooldown(daemon, step, interruption, has_timestamps):
    set_guard(daemon, "ann")
    assert run_plan(daemon, "ben", "declined", has_timestamps)
    if interruption == "reboot":  # it starts without the date, which NTP sets later
        daemon.system.reboot()
        daemon.system.wall_offset -= WALL
        daemon.restart()
        daemon.system.wall_offset += WALL
    daemon.system.wall_offset += step
    if interruption == "restart":
        daemon.restart()
    for seconds in 10, COOLDOWN - 60:
        daemon.advance_time(seconds)
        assert not run_plan(daemon, "ben", has_timestamps=has_timestamps)
        assert daemon.get_payloads("intentd/belief/ben")[-1]["t"] == pytest.approx(daemon.now.wall, abs=0.1)
        assert daemon.restart() == []
    daemon.advance_time(60)
    assert [run_plan(daemon, stream, has_timestamps=has_timestamps) for stream in ("ann", "ben")] == [
        False,
        True,
    ]
    assert daemon.get_payloads("intentd/rejected") == []


def test_a_producer_whose_clock_did_not_step_is_not_shifted(daemon):
    send_event(daemon, "ann", t=WALL + 1, action="wave")
    daemon.system.wall_offset -= 7200
    for t in WALL + 5, None:
        daemon.advance_time(5)
        send_event(daemon, "ann", t=t, action="wave")
    assert [belief["t"] - WALL for belief in daemon.get_payloads("intentd/belief/ann")] == [1, 5, 10]


def test_an_outage_across_a_reboot_is_measured_by_the_wall_clock(daemon):
    assert run_plan(daemon, "ben", "declined")
    daemon.system.elapsed += 2 * COOLDOWN
    daemon.system.reboot()
    daemon.restart()
    assert run_plan(daemon, "ben")


@pytest.mark.parametrize("start", [5.0, WALL + 0.5])
def test_events_without_a_time_do_not_follow_one_wrong_timestamp(daemon, start):
    send_event(daemon, "ann", t=start, action="wave")
    send_event(daemon, "ann", t=start + 3600, action="wave")
    assert run_plan(daemon, "ann")
    assert daemon.get_payloads("intentd/belief/ann")[-1]["t"] == pytest.approx(start + 3)


def test_restarted_ids_count_and_a_duplicate_is_left_out_of_the_journal(daemon):
    first_run = [{"t": WALL - 3600 + number, "id": number, "action": "wave"} for number in range(1, 11)]
    second_run = [event | {"t": event["t"] + 3600} for event in first_run]
    with capture_logs() as logs:
        daemon.send_message("intentd/events/ann", first_run + second_run + second_run[-1:])
    assert (daemon.processor.event_count, daemon.processor.duplicate_count) == (20, 1)
    assert [entry["event"] for entry in logs] == ["dropped a duplicate event"]
    assert len(list(read_journal_events(daemon.directory / JOURNAL))) == 20


def test_without_a_snapshot_the_whole_journal_is_replayed(daemon):
    create_history(daemon)
    for _ in range(2100):
        send_event(daemon, "ann", signals={"lux": 1})
    (daemon.directory / SNAPSHOT).unlink()
    daemon.restart()
    check_history(daemon)


def test_without_a_snapshot_and_the_start_of_the_journal_guards_are_unknown(daemon):
    create_history(daemon)
    prune_journal(daemon)
    (daemon.directory / SNAPSHOT).write_bytes(b"torn")
    for _ in range(2):
        daemon.restart()
        assert not run_plan(daemon, "ann")
    assert daemon.processor.trackers.unknown_guards == {"ann": ["out_of_order"]}
    set_guard(daemon, "ann", False)
    assert run_plan(daemon, "ann")


@pytest.mark.parametrize("content", [b'"lux": 20}', b'"lux": 99}', b"SQLite format"])
def test_damage_to_rows_that_the_snapshot_covers_loses_nothing(daemon, content):
    create_history(daemon)
    for lux in range(100):
        send_event(daemon, "zed", signals={"lux": lux})
    stop_daemon(daemon)
    zero_page(daemon.directory / JOURNAL, content)
    salvage_journal(daemon.directory)
    daemon.restart()
    check_history(daemon)


@pytest.mark.parametrize("is_covered", [True, False])
def test_salvage_keeps_later_rows_and_open_triggers_and_reports_a_gap(daemon, is_covered):
    for lux in range(100):
        send_event(daemon, "zed", signals={"lux": lux})
    if is_covered:
        daemon.journal.write_snapshot()
    set_guard(daemon, "ann")
    set_guard(daemon, "ben", False)
    for action, argument in ("pick_up", "rag"), ("move_to", "sink"):
        send_event(daemon, "ben", action=action, args=[argument])
    daemon.journal.database.close()
    zero_page(daemon.directory / JOURNAL, b'"lux": 20}')
    salvage_journal(daemon.directory)
    assert daemon.restart() == []
    daemon.advance_time(60)
    assert daemon.get_states("assist", "ben") == ["start", "cancel"]
    assert (get_broken_locations(daemon, "ann"), run_plan(daemon, "zed")) == ({"sink"}, is_covered)


@pytest.mark.parametrize("mode", ["running", "offline", "damaged"])
async def test_forget_leaves_no_data_and_costs_other_streams_nothing(daemon, mode):
    create_history(daemon)
    prune_journal(daemon)
    for action, argument in ("pick_up", "diary"), ("move_to", "sink"):
        send_event(daemon, "zed", action=action, args=[argument])
    daemon.journal.write_snapshot()
    payload = json.dumps({"action": "soak", "args": ["diary"]}).encode()
    if mode == "running":  # its endings are undelivered
        daemon.journal.record_entry(
            JournalEntry(EntryKind.MESSAGE, "zed", *daemon.now, "intentd/events/zed", payload)
        )
        assert await daemon.journal.forget_stream("zed")
    else:
        daemon.journal.close()
        (daemon.directory / f"{SNAPSHOT}.0.draft").write_bytes(payload)
        assert not forget_offline(daemon.directory, "misspelt")
        if mode == "damaged":
            zero_page(daemon.directory / JOURNAL, b"SQLite format")
        assert forget_offline(daemon.directory, "zed")
    assert b"diary" not in read_stored_bytes(daemon.directory)
    daemon.restart()
    assert not [topic for topic in daemon.get_retained() if topic.endswith("zed")]
    if mode != "damaged":
        start, ending = daemon.get_payloads("intentd/assist/zed")
        assert (ending["id"], ending["assist"]) == (start["id"], "")
    check_history(daemon)


async def test_forget_waits_for_a_reader_without_blocking_and_fails_if_it_stays(daemon, monkeypatch):
    send_event(daemon, "zed", action="pick_up", args=["diary"])
    with closing(sqlite3.connect(daemon.directory / JOURNAL)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM journal").fetchall()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="still on disk"):
            patch.setattr(erasure, "READER_TIMEOUT", 0)
            await daemon.journal.forget_stream("zed")
        forgetting = asyncio.create_task(daemon.journal.forget_stream("zed"))
        await asyncio.sleep(0.3)
        assert run_plan(daemon, "ann") and not forgetting.done()
    await forgetting
    assert b"diary" not in read_stored_bytes(daemon.directory)


@pytest.mark.parametrize("seed", range(6))
async def test_facts_and_cooldowns_agree_with_a_dictionary_model(tmp_path, seed):
    rng, retention = random.Random(seed), 3 * DAY
    daemon = create_daemon(tmp_path, idle_expiry=1000.0, retention=retention)
    places, cooldown_ends, input_times, unknown = {}, {}, {}, set()

    def erase_stream(stream):
        for by_stream in places, cooldown_ends, input_times:
            by_stream.pop(stream, None)

    operations = (
        ["fact"] * 4 + ["plan"] * 5 + ["wait"] * 3 + ["filler", "end", "reload", "restart", "step", "forget"]
    )
    for step in range(100):
        stream, operation = rng.choice(["ann", "ben", "cy"]), rng.choice(operations)
        match operation:
            case "fact":
                place, holds = rng.choice(["sink", "oven"]), rng.random() < 0.4
                set_guard(daemon, stream, holds, place)
                places[stream] = places.get(stream, set()) - {place} | ({place} if holds else set())
                unknown -= {stream} if place == "sink" else set()
            case "plan":
                is_blocked = "sink" in places.get(stream, ()) or stream in unknown
                expected = not is_blocked and daemon.system.elapsed > cooldown_ends.get(stream, -1)
                assert run_plan(daemon, stream, "declined") == expected, step
                if expected:
                    cooldown_ends[stream] = daemon.system.elapsed + COOLDOWN
            case "filler":
                daemon.send_message(f"intentd/events/{stream}", [{"action": "wave"}] * 140)
            case "wait":
                daemon.advance_time(rng.choice([100, 1400, 1400, 2 * DAY]))
                for name in [
                    name for name, t in input_times.items() if daemon.system.elapsed - t > retention
                ]:
                    unknown |= {name} if "sink" in places.get(name, ()) else set()
                    erase_stream(name)
            case "reload":
                await daemon.reload(model=write_model(tmp_path, f"action gesture_{step}."))
            case "restart":
                if rng.random() < 0.5:
                    prune_journal(daemon)
                if rng.random() < 0.5:
                    daemon.journal.record_clock(always=True)
                    daemon.flush()
                    daemon.system.reboot()
                daemon.restart(model=write_model(tmp_path, f"action gesture_{step % 2}."))
            case "step":
                daemon.system.wall_offset += rng.choice([-1, 1]) * rng.choice([30, 7200, 400 * DAY])
            case "end":
                send_event(daemon, stream, end=True)
            case "forget" if rng.random() < 0.5:
                await daemon.journal.forget_stream(stream)
                daemon.flush()
            case "forget":
                daemon.journal.database.close()
                forget_offline(daemon.directory, stream)
                daemon.restart()
        if operation in ("end", "forget"):
            erase_stream(stream)
            unknown.discard(stream)
        elif operation in ("fact", "plan", "filler"):
            input_times[stream] = daemon.system.elapsed
        for name in "ann", "ben", "cy":
            assert get_broken_locations(daemon, name) == places.get(name, set()), (step, operation)
    assert daemon.get_payloads("intentd/rejected") == []
