"""The audit trail, shadow mode and the drift metrics."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent.cli.main import app
from agent.daemon.journal.audit import read_audit_trail
from agent.daemon.journal.database import JOURNAL
from agent.daemon.journal.erasure import forget_offline
from agent.daemon.journal.snapshots import SNAPSHOT
from agent.daemon.ops.admin import AdminHandler
from agent.daemon.service import Service
from agent.daemon.settings import Settings
from rules.errors import UserError
from rules.load import load_model
from tests.agent.daemon.rig import SimulatedDaemon, read_stored_bytes
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode


def start_assist(daemon, stream="k"):
    daemon.send_message(f"intentd/events/{stream}", make_episode(STEPS_UNTIL_ASSIST))
    return daemon.get_payloads(f"intentd/assist/{stream}")[-1]


def write_candidate(directory, old="20s", new="25s"):
    (directory / "candidate.rules").write_text(Path(MODEL).read_text().replace(old, new))
    return str(directory / "candidate.rules")


def run_command(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def list_stored_models(directory):
    with closing(sqlite3.connect(directory / JOURNAL)) as connection:
        return [row[0] for row in connection.execute("SELECT hash FROM models")]


async def test_explain_prints_a_trigger_of_a_replaced_model(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path)
    start = start_assist(daemon)
    daemon.send_message("intentd/feedback/k", {"id": start["id"], "result": "accepted", "eta": 4})
    assert run_command("explain", start["id"], "--state-dir", tmp_path).stdout.endswith("none yet\n")
    daemon.advance_time(1)
    daemon.send_message("intentd/feedback/k", {"id": start["id"], "result": "failed"})
    await daemon.reload(model=write_candidate(tmp_path))
    daemon.journal.close()

    text = run_command("explain", start["id"], "--state-dir", tmp_path).stdout
    fields = [tuple(line.split(maxsplit=1)) for line in text.splitlines()]
    assert {
        ("assist", "turn_on(sink)"),
        ("model", f"{load_model(MODEL).hash} ({MODEL})"),
        ("rule", "line 9: assist turn_on(sink) when want_to_soak(X), not running(sink)."),
        ("condition", "not running(sink) = 1"),
        ("evidence", "t=1.000  move_to(sink)"),
    } <= set(fields)
    assert [(label, value.rpartition("  ")[2]) for label, value in fields[-3:]] == [
        ("feedback", "accepted, eta 4 s"),
        ("feedback", "failed"),
        ("ending", "t=3.000, cancel: failed"),
    ]
    model_text = run_command("explain", start["id"], "--state-dir", tmp_path, "--model-text").stdout
    assert model_text == Path(MODEL).read_text()
    intention_id = daemon.get_payloads("intentd/intention/k")[0]["id"]
    assert "plan want_to_soak" in run_command("explain", intention_id, "--state-dir", tmp_path).stdout


def test_explain_escapes_control_characters(tmp_path):
    model = write_candidate(tmp_path, "fluent", "# \x1b[2J\nfluent")
    start = start_assist(SimulatedDaemon(model, tmp_path))
    assert "# \\x1b[2J" in run_command("explain", start["id"], "--state-dir", tmp_path, "--model-text").stdout


@pytest.mark.parametrize("cause", ["retention", "forget", "offline forget"])
async def test_triggers_and_replaced_models_are_erased(tmp_path, cause):
    state_directory = tmp_path / "state"
    state_directory.mkdir()
    daemon = SimulatedDaemon(directory=state_directory, retention=1000.0)
    start = start_assist(daemon)
    daemon.send_message("intentd/events/k", {"t": 3, "end": True})
    await daemon.reload(model=(candidate := write_candidate(tmp_path)))
    await daemon.journal.forget_stream("another")
    assert read_audit_trail(state_directory / JOURNAL, start["id"]).models
    if cause == "retention":
        daemon.advance_time(1001)
        daemon.journal.write_snapshot()
        await daemon.journal.prune_entries()
    elif cause == "forget":
        await daemon.journal.forget_stream("k")
    else:
        daemon.journal.close()
        assert forget_offline(state_directory, "k")
    with pytest.raises(UserError, match="no trigger has the id"):
        read_audit_trail(state_directory / JOURNAL, start["id"])
    assert list_stored_models(state_directory) == [load_model(candidate).hash]
    assert cause == "retention" or b"rag#1" not in read_stored_bytes(state_directory)


def test_a_journal_of_the_first_format_gains_an_audit_trail(tmp_path):
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as connection:
        connection.executescript(Path(__file__).with_name("journal-format-1.sql").read_text())
    with pytest.raises(UserError, match="no trigger has the id"):
        read_audit_trail(tmp_path / JOURNAL, "first-intention")
    SimulatedDaemon(directory=tmp_path).send_message("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
    [record] = read_audit_trail(tmp_path / JOURNAL, "first-intention").records
    assert record.message.state == "completed"


def test_a_shadow_daemon_publishes_only_under_its_own_prefix(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path, output_prefix="shadow", home_assistant=True)
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    for stream in "k", "other":
        assert daemon.send_message(f"intentd/feedback/{stream}", {"id": "live", "result": "done"}) == []
    daemon.send_message("intentd/events/k", b"invalid")
    daemon.advance_time(1e6)
    assert {publication.topic for publication in daemon.published} == {
        "shadow/rejected",
        *(f"shadow/{kind}/k" for kind in ("belief", "intention", "assist", "open_assists")),
    }


@pytest.mark.parametrize(("first", "second"), [(None, "shadow"), ("shadow", None)])
def test_a_shadow_and_a_live_daemon_never_share_a_journal(tmp_path, first, second):
    daemon = SimulatedDaemon(directory=tmp_path, output_prefix=first)
    daemon.send_message("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    with pytest.raises(UserError, match="its own --state-dir"):
        daemon.restart(output_prefix=second)


@pytest.mark.parametrize("settings", [{}, {"client_id": "north", "streams": ("k",)}])
def test_a_shadow_daemon_has_its_own_session_directory_and_status(settings):
    live, shadow = Settings(**settings), Settings(**settings, output_prefix="shadow")
    assert shadow.session_id != live.session_id
    assert shadow.get_state_directory() != live.get_state_directory()
    assert shadow.status_topic == live.status_topic.replace("intentd", "shadow")


@pytest.mark.parametrize("output_prefix", ["site/intentd", "site/intentd/assist", "site", "a/#", ""])
def test_an_output_prefix_that_is_invalid_or_overlaps_the_prefix_is_rejected(output_prefix):
    with pytest.raises(UserError, match="output_prefix"):
        Settings(prefix="site/intentd", output_prefix=output_prefix)


def test_a_shift_replays_through_a_candidate_with_one_notice(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path)
    for stream in "a", "b":
        feedback = {"id": start_assist(daemon, stream)["id"], "result": "done"}
        daemon.send_message(f"intentd/feedback/{stream}", feedback)
    daemon.send_message("intentd/control/a", {"paused": True})
    daemon.send_message("intentd/events/a", {"action": "move_to", "args": ["attic#1"]})
    result = run_command("replay", tmp_path, "--model", write_candidate(tmp_path, "turn_on", "open"))
    assert (result.exit_code, result.stderr.splitlines()) == (
        0,
        [
            "The model does not name these objects: attic (1)",
            "Skipped feedback that fits no assist of this model (2).",
        ],
    )


async def test_health_reports_the_model_and_drift():
    daemon = SimulatedDaemon()
    admin = AdminHandler(Service(daemon.journal, Settings()), None)
    assert admin.get_metrics()["log_loss"] is None
    daemon.send_message("intentd/feedback/k", {"id": start_assist(daemon)["id"], "result": "failed"})
    daemon.send_message("intentd/events/k", {"action": "pick_up", "args": ["cup", "shelf"]})
    daemon.send_message("intentd/events/k", {"action": "move_to", "args": ["attic"]})
    daemon.send_message("intentd/events/k", {"action": "juggle"})
    surprises = [
        belief["surprise"] for belief in daemon.get_payloads("intentd/belief/k") if "surprise" in belief
    ]
    metrics = admin.get_metrics()
    assert metrics["log_loss"] == pytest.approx(sum(surprises) / len(surprises), abs=1e-4)
    assert metrics["model"] == load_model(MODEL).hash
    assert (metrics["unknown_action_names"], metrics["unknown_object_names"]) == ({"juggle": 1}, {"attic": 1})
    assert metrics["assists"] == {"failed": 1}


def test_state_lost_clears_after_retention_and_stays_clear(tmp_path):
    daemon = SimulatedDaemon(directory=tmp_path, retention=1000.0)
    daemon.send_message("intentd/events/old", make_episode(1))
    daemon.journal.database.prune_entries(daemon.journal.database.seq, float("inf"), 0, 0)
    (tmp_path / SNAPSHOT).unlink()
    for is_lost in True, True, False, False:
        daemon.restart()
        assert daemon.processor.trackers.is_state_lost == is_lost
        daemon.advance_time(600)
    assert start_assist(daemon)["state"] == "start"
