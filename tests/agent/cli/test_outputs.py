"""The files that the commands write, and model names that are both a file and a pack."""

import resource
import shutil
from functools import partial
from pathlib import Path

import pytest

from agent.cli.fit import fit
from agent.cli.options import ReadArguments
from agent.cli.simulate import simulate_events
from agent.daemon.journal.model_cache import load_cached_model
from agent.daemon.settings import load_settings
from agent.learn.encoder import has_weights
from agent.learn.paths.storage import forecaster_for
from rules.errors import UserError
from rules.load import load_model

LOG = "docs/examples/log.csv"
EVENTS = "".join(f'{{"t": {t}, "action": "{"ab"[t % 2]}"}}\n' for t in range(20))


def run_with_file_size_limit(intentd, byte_count, *args):
    set_limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (byte_count, byte_count))
    process = intentd.start(*args, preexec_fn=set_limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    errors = process.communicate()[1]
    return process.returncode, errors


def test_a_failed_report_names_its_file_and_leaves_only_the_old_report(intentd, tmp_path):
    output = tmp_path / "report.html"
    command = "report", LOG, "-m", "kitchen", "-o", output
    assert intentd(*command).returncode == 0
    page = output.read_bytes()
    code, errors = run_with_file_size_limit(intentd, 4096, *command)
    assert (code, [path.read_bytes() for path in tmp_path.iterdir()]) == (1, [page])
    assert f"File too large: '{output}'" in errors


def test_a_failed_recording_names_its_file_and_leaves_nothing(intentd, stopped_mosquitto, tmp_path):
    output = tmp_path / "shift.jsonl"
    code, errors = run_with_file_size_limit(intentd, 1, "record", output, "--broker", stopped_mosquitto.url)
    assert (code, output.exists()) == (1, False)
    assert f"{output}: File too large" in errors


def test_init_writes_both_files_or_neither(intentd, tmp_path):
    (log := tmp_path / "log.jsonl").write_text(EVENTS)
    assert intentd("init", log, "-o", tmp_path / "first").returncode == 0
    size = max(path.stat().st_size for path in (tmp_path / "first").iterdir())
    directory = tmp_path / "new/site"
    code, errors = run_with_file_size_limit(intentd, size - 1, "init", log, "-o", directory)
    assert (code, directory.parent.exists(), str(directory) in errors) == (1, False, True)


def test_an_output_never_replaces_a_recording(intentd, tmp_path):
    monday, tuesday = (Path(shutil.copy(LOG, tmp_path / name)) for name in ("monday.csv", "tuesday.csv"))
    for command in ["fit", tmp_path], ["effects", tuesday], ["report", tuesday, "-m", "kitchen"]:
        result = intentd(*command, "-o", monday)
        assert (result.returncode, f"{monday}: it is a recording" in result.stderr) == (2, True)
    assert monday.read_bytes() == tuesday.read_bytes()


def test_a_fit_that_is_interrupted_in_the_encoder_keeps_the_old_model_and_weights(tmp_path, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    before = {"log.jsonl": EVENTS, "m.rules": "action a, b. mental m.", "m.safetensors": "old weights"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("agent.cli.fit.fit_encoder", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(
            ["log.jsonl"],
            Path("m.rules"),
            "m.rules",
            keep_rules=True,
            encoder=True,
            **ReadArguments()._asdict(),
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_file_wins_over_a_pack_and_a_directory_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("driving").write_text("action wave. 1 :: wave.")
    Path("kitchen").mkdir()
    for suffix in ".safetensors", ".paths.safetensors":
        Path("driving" + suffix).touch()
        Path("kitchen" + suffix).touch()
    for load in load_model, lambda name: load_cached_model(name, tmp_path / "state"):
        assert load("driving").get_names("action") == ["wave"]
        assert "take" in load("kitchen").get_names("action")
    assert {event.action for event in simulate_events("driving", 1, 20, 0) if hasattr(event, "action")} == {
        "wave"
    }
    assert (has_weights("driving"), has_weights("kitchen")) == (True, False)
    assert forecaster_for("kitchen")
    with pytest.raises(UserError, match=r"driving\.paths\.safetensors: damaged"):
        forecaster_for("driving")


def test_a_file_beside_the_configuration_wins_over_a_pack(tmp_path):
    (config := tmp_path / "intentd.toml").write_text('model = "kitchen"')
    assert load_settings(config, {}).model == "kitchen"
    (tmp_path / "kitchen").touch()
    assert load_settings(config, {}).model == str(tmp_path / "kitchen")
