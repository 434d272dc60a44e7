"""Operators' and robots' commands, and assists that outlast `ttl` or `idle_expiry`."""

import pytest

from agent.daemon.journal.playback import find_journal, read_journal_events
from rules.events import Control
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode

CELL = """
action ask, wave.
intention needs_part lasts 10min.
resource arm.
plan needs_part: ask, wave.
assist fetch when needs_part using arm ttl 20s.
"""
ASSERTION = {"intention": "needs_part", "holds": True}


def write_model(directory, text):
    (directory / "model.rules").write_text(text)
    return str(directory / "model.rules")


def get_reasons(daemon, stream="k"):
    return [assist.get("reason") for assist in daemon.get_payloads(f"intentd/assist/{stream}")]


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_pause_ends_assists_and_survives_a_restart(tmp_path, has_snapshot):
    daemon = SimulatedDaemon(directory=tmp_path)
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    for stream in "k", "new":
        daemon.send_message(f"intentd/control/{stream}", {"paused": True})
    if has_snapshot:
        daemon.journal.write_snapshot()
    daemon.restart()
    daemon.send_message("intentd/events/new", make_episode(STEPS_UNTIL_ASSIST))
    assert (get_reasons(daemon), get_reasons(daemon, "new")) == ([None, "paused"], [])
    daemon.send_message("intentd/control/new", {"paused": False})
    assert daemon.get_states("assist", "new") == ["start"]
    events = read_journal_events(find_journal(str(tmp_path)))
    assert [event.paused for event in events if isinstance(event, Control)] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "message", "reason"),
    [
        ("events", {"result": "declined"}, "only on intentd/feedback/k"),
        ("events", {"paused": True}, "only on intentd/control/k"),
        ("events", {"intention": "want_to_soak", "holds": False}, "only on intentd/control/k"),
        ("feedback", {"paused": True}, "feedback is one object"),
        ("control", {"result": "declined"}, "control message is one object"),
        ("control", {"fluent": "running", "args": ["sink"], "holds": True}, "control message is one object"),
        ("control", {"intention": "want_to_sink", "holds": True}, "no intention"),
    ],
)
def test_a_command_is_accepted_only_on_its_own_topic(kind, message, reason):
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    [start] = daemon.get_payloads("intentd/assist/k")
    [(topic, rejection)] = daemon.send_message(f"intentd/{kind}/k", message | {"id": start["id"]})
    assert topic == "intentd/rejected"
    assert reason in rejection["reason"]


@pytest.mark.parametrize("t", [-500, 55, 86400, 1.8e9])
def test_a_commands_time_does_not_set_the_streams_clock(t):
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    [start] = daemon.get_payloads("intentd/assist/k")
    daemon.send_message("intentd/control/k", {"t": t, "paused": False})
    daemon.send_message("intentd/feedback/k", {"t": t, "id": start["id"], "result": "accepted"})
    assert daemon.get_states("assist") == ["start"]
    daemon.send_message("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
    assert [(m["state"], m["t"]) for m in daemon.get_payloads("intentd/intention/k")][1:] == [
        ("completed", 4)
    ]
    assert daemon.get_payloads("intentd/rejected") == []


@pytest.mark.parametrize("stream", ["cell:ann", "cell:bob"])
def test_a_stream_that_an_assertion_opens_takes_its_producers_clock(tmp_path, stream):
    daemon = SimulatedDaemon(write_model(tmp_path, CELL))
    daemon.send_message("intentd/control/cell:ann", ASSERTION)
    daemon.send_message("intentd/events/cell:ann", {"t": 5, "action": "ask"})
    daemon.send_message(f"intentd/control/{stream}", ASSERTION)
    daemon.send_message(f"intentd/events/{stream}", {"t": 6, "action": "ask"})
    assert daemon.get_payloads(f"intentd/belief/{stream}")[-1]["t"] == 6
    assert daemon.get_payloads("intentd/rejected") == []
    assert get_reasons(daemon, "cell:ann") == [None]
    daemon.advance_time(25)
    assert get_reasons(daemon, "cell:ann") == [None, "expired"]


def test_max_streams_rejects_an_assertion_but_not_a_pause(tmp_path):
    daemon = SimulatedDaemon(write_model(tmp_path, CELL), max_streams=1)
    daemon.send_message("intentd/events/k", {"action": "wave"})
    assert daemon.send_message("intentd/control/new", {"paused": True}) == []
    [(_, rejection)] = daemon.send_message("intentd/control/new", ASSERTION)
    assert "max_streams" in rejection["reason"]


def test_a_command_reaches_the_model_of_the_streams_events(tmp_path):
    daemon = SimulatedDaemon(MODEL, models={"intentd/events/cell*": write_model(tmp_path, CELL)})
    daemon.send_message("intentd/control/cell:ann", {"paused": True})
    daemon.send_message("intentd/control/cell:ann", ASSERTION)
    assert (daemon.get_states("intention", "cell:ann"), get_reasons(daemon, "cell:ann")) == (["started"], [])


def test_an_accepted_assist_outlives_its_ttl_idle_expiry_and_a_restart(tmp_path):
    daemon = SimulatedDaemon(write_model(tmp_path, CELL), tmp_path, idle_expiry=30.0)
    daemon.send_message("intentd/control/k", ASSERTION)
    [start] = daemon.get_payloads("intentd/assist/k")
    daemon.send_message("intentd/feedback/k", {"id": start["id"], "result": "accepted", "eta": 30})
    daemon.advance_time(50)
    assert daemon.restart() == []
    assert daemon.get_retained()["intentd/open_assists/k"]["assists"] == [start]
    daemon.send_message("intentd/feedback/k", {"id": start["id"], "result": "done"})
    assert get_reasons(daemon) == [None, "done"]


@pytest.mark.parametrize("is_erased", [False, True])
async def test_feedback_for_an_ended_stream_frees_its_resource(tmp_path, is_erased):
    daemon = SimulatedDaemon(MODEL, models={"intentd/events/cell*": write_model(tmp_path, CELL)})
    daemon.send_message("intentd/control/cell:ann", ASSERTION)
    [start] = daemon.get_payloads("intentd/assist/cell:ann")
    daemon.send_message("intentd/feedback/cell:ann", {"id": start["id"], "result": "accepted"})
    daemon.send_message("intentd/control/cell:bob", ASSERTION)
    daemon.send_message("intentd/events/cell:ann", {"end": True})
    if is_erased:
        await daemon.journal.forget_stream("cell:ann")
    daemon.advance_time(30)
    assert daemon.get_states("assist", "cell:bob") == []
    daemon.send_message("intentd/feedback/cell:ann", {"id": start["id"], "result": "done"})
    assert daemon.get_states("assist", "cell:bob") == ["start"]
    assert ("cell:ann" in daemon.processor.router.registry) != is_erased


@pytest.mark.parametrize(
    ("body", "start_count"), [("no action for 2d", 1), ("time 09:00 to 10:00", 7), ("no action for 9d", 0)]
)
def test_an_alert_timer_postpones_idle_expiry_until_retention(tmp_path, body, start_count):
    daemon = SimulatedDaemon(write_model(tmp_path, f"action wave. assist check_in when {body}."))
    daemon.send_message("intentd/events/k", {"action": "wave"})
    for _ in range(10 * 24):
        daemon.advance_time(3600)
    starts = [assist for assist in daemon.get_payloads("intentd/assist/k") if assist["state"] == "start"]
    assert [start["intention"] for start in starts] == [None] * start_count
    assert (len(daemon.processor.router.registry), daemon.get_retained()) == (0, {})
