import json
import signal

import pytest

from adapters.codec import decode_record
from agent.daemon.mqtt.embedded import find_free_port
from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode, parse_lines


def test_help_imports_no_heavy_library(intentd):
    result = intentd("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {name} " in result.stdout for name in ("run", "replay", "convert", "check", "demo"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "lark", "rich", "structlog", "asyncio", "paho", "torch"}


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["convert", "missing.jsonl"], "missing.jsonl: cannot read it"),
        (["convert", "-", "--format", "xml"], "choose from events"),
        (["convert", "-", "--unit", "km/h"], "speed=km/h"),
        (["check", "missing.rules"], "missing.rules"),
        (["replay", "-"], "give --model"),
        (["replay", "-", "--model", MODEL, "--speed", "2"], "--speed goes with --to"),
        (["replay", "-", "--modle", MODEL], "--model"),
        (["simulate", "--seconds", "nan"], "above 0"),
        (["run"], "give --model"),
        (["run", "--config", "missing.toml"], "missing.toml: cannot read it"),
        (["run", "--model", MODEL, "--broker", "mqtt://127.0.0.1:port"], "mqtt://HOST:PORT"),
        (["simulate", "syn1", "--model", "syn2"], "give the model once"),
    ],
)
def test_a_user_error_gives_one_line_and_exit_code_2(intentd, args, expected_message):
    result = intentd(*args)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert expected_message in line


def test_a_closed_pipe_prints_no_error(intentd):
    process = intentd.start("simulate", "driving", "--seconds", 1e6)
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait(TIMEOUT)) == ("", 1)


def test_check_describes_a_model_or_locates_its_error(intentd, tmp_path):
    assert "want_to_soak" in intentd("check", MODEL).stdout
    (tmp_path / "bad.rules").write_text("action soak.\nsaok <- soak.\n")
    result = intentd("check", tmp_path / "bad.rules")
    assert result.returncode == 2
    assert "bad.rules:2" in result.stderr


def test_convert_applies_the_columns_and_units_it_is_given(intentd, tmp_path):
    (tmp_path / "van.csv").write_text("t,wheels\n0,36\n1,72\n")
    result = intentd("convert", tmp_path / "van.csv", "--column", "speed=wheels", "--unit", "speed=km/h")
    samples = [event for event in map(json.loads, result.stdout.splitlines()) if "signals" in event]
    assert [sample["signals"]["speed"] for sample in samples] == pytest.approx([10, 20])
    assert {sample["stream"] for sample in samples} == {"van"}


@pytest.mark.parametrize("model", ["handmethat", "driving", "syn1"])
def test_simulated_events_follow_the_seed_and_convert_to_themselves(intentd, model):
    first, repeated, other = (
        intentd("simulate", model, "--streams", 2, "--seconds", 30, "--seed", seed).stdout
        for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert len({json.loads(line)["stream"] for line in first.splitlines()}) == 2
    converted = intentd("convert", "-", input=first).stdout
    for line, original in zip(converted.splitlines(), first.splitlines(), strict=True):
        assert decode_record(line.encode(), "-") == decode_record(original.encode(), "-")


async def test_watch_prints_text_and_json_and_reconnects(intentd, mosquitto):
    text = intentd.start("watch", "--broker", mosquitto.url)
    data = intentd.start("watch", "k", "--broker", mosquitto.url, "--triggers", "--json")
    for watcher in (text, data):
        await read_until(watcher.stderr, "Watching")
    start_daemon(intentd, mosquitto)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/rejected", {"topic": "x", "reason": "\x1b[2J", "sent": 0})
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
    output = await read_until(text.stdout, "start turn_on(sink)")
    assert "started want_to_soak(rag#1)" in output
    assert "x: \\x1b[2J" in output
    topics = [topic for topic, _ in parse_lines(await read_until(data.stdout, '"state":"start"'))]
    assert topics == ["intentd/status", "intentd/rejected", "intentd/intention/k", "intentd/assist/k"]

    mosquitto.stop()
    mosquitto.start()
    await read_until(text.stderr, "Watching")
    text.send_signal(signal.SIGINT)
    assert text.wait(TIMEOUT) == 0


async def test_the_demo_shows_actions_a_rising_intention_and_an_assist(intentd):
    demo = intentd.start("demo", "handmethat", "--seconds", TIMEOUT, "--port", find_free_port())
    output = await read_until(demo.stdout, "  assist  ")
    assert output.index("  action  ") < output.index("  belief  ") < output.index("started want_to_")
    demo.send_signal(signal.SIGINT)
    rest, notices = demo.communicate(timeout=TIMEOUT)
    assert (demo.returncode, rest.split()[-1]) == (0, "offline")
    assert "mqtt://127.0.0.1:" in notices
    assert "Traceback" not in notices


async def test_the_default_demo_hands_a_part_to_a_worker(intentd):
    demo = intentd.start("demo", "--seconds", TIMEOUT, "--port", find_free_port())
    output = await read_until(demo.stdout, "fetch(")
    demo.send_signal(signal.SIGINT)
    demo.communicate(timeout=TIMEOUT)
    assert "  assist  " in output
    assert demo.returncode == 0


def test_a_cached_sampler_gives_no_compilation_notice(intentd):
    results = [intentd("simulate", "syn1", "--seconds", 1) for _ in range(2)]
    assert (results[1].returncode, results[1].stderr) == (0, "")


def test_the_demo_ends_by_itself(intentd):
    result = intentd("demo", "driving", "--seconds", 2)
    assert (result.returncode, result.stdout.split()[-1]) == (0, "offline")


def test_the_demo_names_a_port_that_is_taken(intentd, mosquitto):
    result = intentd("demo", "--port", mosquitto.port)
    assert result.returncode == 2
    assert result.stderr.startswith(f"--port {mosquitto.port}: ")
