"""What a start keeps for the next, and what keeps a long run's pauses short."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest

from agent.daemon.journal import model_cache
from agent.daemon.journal.model_cache import load_cached_model
from rules.errors import UserError
from rules.load import PACKS, load_model
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.live import open_tap, read_until
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode


@pytest.mark.parametrize("pack", PACKS)
def test_a_cached_model_is_the_parsed_one_without_parsing(pack, tmp_path, monkeypatch):
    load_cached_model(pack, tmp_path)
    monkeypatch.setattr(model_cache, "load_model", None)
    cached, fresh = load_cached_model(pack, tmp_path), load_model(pack)
    assert (repr(cached.statements), cached.source, cached.symbols) == (
        repr(fresh.statements),
        fresh.source,
        fresh.symbols,
    )
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600]


def test_an_edit_or_a_damaged_copy_means_parsing_again(tmp_path):
    model, directory, text = tmp_path / "my.rules", tmp_path / "state", Path(MODEL).read_text()
    model.write_text("rubbish(")
    with pytest.raises(UserError):
        load_cached_model(str(model), directory)
    assert not directory.exists()
    for action in "wave", "nod_":
        model.write_text(f"{text}action {action}.")
        assert action in load_cached_model(str(model), directory).get_names("action")
    [copy] = directory.iterdir()
    copy.write_bytes(copy.read_bytes()[:-9])
    assert "nod_" in load_cached_model(str(model), directory).get_names("action")


@pytest.mark.parametrize("shared", ["", "shared running."])
def test_streams_that_come_and_go_leave_nothing_for_the_cycle_collector(tmp_path, shared):
    (tmp_path / "my.rules").write_text(Path(MODEL).read_text() + shared)
    daemon = SimulatedDaemon(str(tmp_path / "my.rules"), idle_expiry=100.0)

    def send_inputs():
        for stream in "cell:ana", "cell:bo":
            daemon.send_message(f"intentd/events/{stream}", make_episode(STEPS_UNTIL_ASSIST))
        for t in range(5):
            daemon.send_message(
                "intentd/tracks/hall", {"t": t, "entities": [{"id": 1, "kind": "person", "x": t, "y": 0}]}
            )
            daemon.send_message("intentd/telemetry/car", {"t": t, "speed": t})
        daemon.send_message("intentd/handmethat/home", b"Human moves to the sink.")
        daemon.send_message("intentd/events/cell:ana", {"t": -1e6, "action": "soak"})
        daemon.advance_time(1000)

    for _ in range(2):  # msgspec builds its decoders once, when an expired stream first returns
        send_inputs()
    gc.collect()
    gc.disable()
    try:
        send_inputs()
        assert (len(daemon.processor.router.registry), gc.collect()) == (0, 0)
    finally:
        gc.enable()


async def test_a_last_snapshot_that_takes_too_long_is_given_up_and_nothing_is_lost(
    mosquitto, intentd, tmp_path
):
    options = "run", "--model", MODEL, "--broker", mosquitto.url, "--state-dir", tmp_path / "state"
    script = (
        "from agent.daemon import process; process.FINAL_SNAPSHOT_TIMEOUT = 0; "
        "from agent.cli.main import main; main()"
    )
    intentd.started.append(
        daemon := subprocess.Popen(
            [sys.executable, "-c", script, *options], stderr=subprocess.PIPE, text=True
        )
    )
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode(1))
        await tap.wait_for_message("intentd/belief/k")
        daemon.terminate()
        await read_until(daemon.stderr, "no time for a last snapshot")
        assert daemon.wait() == 0
        assert "streams=1" in await read_until(intentd.start(*options).stderr, "recovered")
