import time

import pytest

from tests.agent.live import open_tap
from tests.agent.soaking import (
    MODEL,
    STEPS_UNTIL_ASSIST,
    filter_triggers,
    make_episode,
    parse_lines,
    write_lines,
)


def test_replay_prints_one_belief_per_event_and_ends_every_trigger(intentd, tmp_path):
    file = write_lines(tmp_path / "k.jsonl", make_episode(STEPS_UNTIL_ASSIST))
    result = intentd("replay", file, "--model", MODEL)
    assert (result.returncode, result.stderr) == (0, "")
    messages = parse_lines(result.stdout)
    assert [payload["t"] for _, payload in messages if payload.get("cause") == "event"] == [0, 1, 2]
    assert sorted(payload["state"] for _, payload in filter_triggers(messages)) == [
        "cancel",
        "retracted",
        "start",
        "started",
    ]
    assert not any("sent" in payload or "grid" in payload for _, payload in messages)


def test_the_bytes_are_the_same_on_every_run(intentd):
    events = intentd("simulate", "handmethat", "--streams", 2, "--seconds", 60).stdout
    first, second = (
        intentd(
            "replay", "-", "--model", "handmethat", "--detail", input=events, env={"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first.stdout == second.stdout
    beliefs = [payload for _, payload in parse_lines(first.stdout) if payload.get("cause") == "event"]
    assert {belief["stream"] for belief in beliefs} == {"home-1", "home-2"}
    assert {"grid", "rules", "ahead"} <= beliefs[-1].keys()


def test_several_files_are_one_recording(intentd, tmp_path):
    events = make_episode(stream="k")
    parts = [write_lines(tmp_path / "a.jsonl", events[:2]), write_lines(tmp_path / "b.jsonl", events[2:])]
    whole = write_lines(tmp_path / "whole.jsonl", events)
    assert intentd("replay", *parts, "-m", MODEL).stdout == intentd("replay", whole, "-m", MODEL).stdout != ""


def test_a_refused_event_is_reported_with_its_location_and_the_rest_are_processed(intentd, tmp_path):
    first, *rest = make_episode(start=1e6)
    file = write_lines(tmp_path / "k.jsonl", [first, {"t": 3, "action": "soak", "args": ["rag"]}, *rest])
    result = intentd("replay", file, "--model", MODEL)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert line.startswith(f"{file}: event 2 (stream k, t=3.0): ")
    assert '"state":"completed"' in result.stdout


def test_unknown_actions_are_counted_on_standard_error(intentd):
    events = '{"t": 0, "action": "juggle"}\n{"t": 1, "action": "juggle"}\n'
    result = intentd("replay", "-", "--model", MODEL, input=events)
    assert (result.returncode, result.stderr) == (0, "The model does not know these actions: juggle (2)\n")


async def test_replay_to_a_broker_starts_now_keeps_intervals_and_omits_labels(intentd, mosquitto, tmp_path):
    events = [
        {"t": 100, "until": 900, "intention": "want_to_soak"},
        {"t": 100, "action": "move_to", "args": ["sink"]},
        {"t": 150, "until": 200, "action": "soak", "args": ["rag"]},
        {"t": 300, "id": "a1", "result": "done"},
    ]
    file = write_lines(tmp_path / "k.jsonl", events)
    async with open_tap(mosquitto) as tap:
        before = time.time()
        assert intentd("replay", file, "--to", mosquitto.url, "--speed", 1000).returncode == 0
        feedback = await tap.wait_for_message("intentd/feedback/k")
    first, second = tap.get_payloads("intentd/events/k")
    assert before <= first["t"] <= time.time()
    gaps = [t - first["t"] for t in (second["t"], second["until"], feedback["t"])]
    assert gaps == pytest.approx([50, 100, 200])


def test_replay_to_an_unreachable_broker_gives_a_one_line_error(intentd, stopped_mosquitto):
    result = intentd("replay", "-", "--to", stopped_mosquitto.url, input="")
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert line.startswith(stopped_mosquitto.url)


def test_a_file_read_in_batches_prints_what_a_pipe_does_up_to_a_bad_line(intentd, tmp_path):
    lines = "".join(f'{{"stream": "s", "t": {t}, "action": "move_to"}}\n' for t in range(150)) + "{oops}\n"
    (file := tmp_path / "cut.jsonl").write_text(lines)
    for command in (["convert"], ["replay", "--model", "handmethat"]):
        from_file, from_pipe = intentd(*command, file), intentd(*command, "-", input=lines)
        assert (from_file.returncode, from_file.stdout) == (2, from_pipe.stdout)
        assert '"t":149.0' in from_file.stdout and "cut.jsonl:151" in from_file.stderr
