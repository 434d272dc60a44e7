"""`intentd run` as a process, against Mosquitto."""

import asyncio
import json
import signal
import subprocess
import time

import pytest

from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon, stop_daemon
from tests.agent.soaking import STEPS_UNTIL_ASSIST, filter_triggers, make_episode, parse_lines

TRANSCRIPT = """Welcome to the world!
The human agent has taken a list of actions towards a goal, which includes:
Human moves to the shelf.
Human picks up the rag#1 at the shelf.
Human moves to the sink.
Human puts the rag#1 into the sink.
Human toggles the sink on.
Human makes the rag#1 soaked in the sink.
You reach the goal!
"""


async def test_mosquittos_own_clients_see_the_triggers_that_replay_prints(mosquitto, intentd, tmp_path):
    transcript = tmp_path / "home.txt"
    transcript.write_text(TRANSCRIPT)
    expected = filter_triggers(parse_lines(intentd("replay", transcript, "--model", "handmethat").stdout))
    assert {topic for topic, _ in expected} == {"intentd/intention/home", "intentd/assist/home"}

    start_daemon(intentd, mosquitto, model="handmethat")
    broker = ["-h", mosquitto.host, "-p", str(mosquitto.port), "-q", "1"]
    topics = ["-t", "intentd/status", "-t", "intentd/intention/+", "-t", "intentd/assist/+"]
    limits = ["-C", str(1 + len(expected)), "-W", str(TIMEOUT)]
    command = ["mosquitto_sub", *broker, *topics, *limits, "-F", '{"topic": "%t", "payload": %p}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as subscriber:
        await read_until(subscriber.stdout, "online")
        subprocess.run(
            ["mosquitto_pub", *broker, "-t", "intentd/handmethat/home", "-f", transcript], check=True
        )
        assert filter_triggers(parse_lines(subscriber.stdout.read())) == expected


async def test_it_starts_with_the_broker_down_and_survives_a_broker_restart(stopped_mosquitto, intentd):
    broker = stopped_mosquitto
    daemon = start_daemon(intentd, broker)
    await read_until(daemon.stderr, "cannot reach the broker")
    broker.start()
    events = make_episode()
    async with open_tap(broker) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", events[:STEPS_UNTIL_ASSIST])
        started = await tap.wait_for_message("intentd/assist/k", state="start")
    broker.stop()
    await read_until(daemon.stderr, "lost the broker")
    broker.start()
    async with open_tap(broker) as tap:
        await tap.wait_for_status(b"online")
        await tap.wait_until_processed()
        assert tap.get_payloads("intentd/open_assists/k")[0]["assists"] == [started]
    assert "lost the session" in await stop_daemon(daemon)


async def test_it_stops_cleanly_with_the_broker_down(stopped_mosquitto, intentd):
    daemon = start_daemon(intentd, stopped_mosquitto)
    await read_until(daemon.stderr, "cannot reach the broker")
    assert "stopped" in await stop_daemon(daemon)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_ends_open_triggers_before_going_offline(mosquitto, intentd, stop):
    daemon = start_daemon(intentd, mosquitto)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
        await tap.wait_for_message("intentd/assist/k", state="start")
        daemon.send_signal(stop)
        await tap.wait_for_status(b"offline")
    assert await asyncio.to_thread(daemon.wait, TIMEOUT) == 0
    assert (
        tap.get_payloads("intentd/assist/k")[-1]["reason"]
        == tap.get_payloads("intentd/intention/k")[-1]["reason"]
        == "shutdown"
    )
    assert tap.get_payloads("intentd/open_assists/k")[-1]["assists"] == []


async def test_after_a_kill_it_reads_queued_inputs_but_starts_no_expired_assist(mosquitto, intentd):
    daemon = start_daemon(intentd, mosquitto)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        daemon.kill()
        await tap.wait_for_status(b"offline")
        for event in make_episode() * 30:  # more than the broker has in flight
            await tap.send("intentd/events/filler", {"action": event["action"], "args": event["args"]})
        await tap.send("intentd/events/old", make_episode(STEPS_UNTIL_ASSIST, start=time.time() - 3600))
        start_daemon(intentd, mosquitto)
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/new", make_episode(STEPS_UNTIL_ASSIST, start=time.time() - 3600))
        await tap.wait_until_processed()
    assert json.loads(intentd("health", "--broker", mosquitto.url).stdout)["events"] == 150 + 3 + 3 + 5
    assert tap.get_payloads("intentd/intention/old")[0]["state"] == "started"
    assert tap.get_payloads("intentd/assist/old") == []
    assert tap.get_payloads("intentd/assist/new")[0]["state"] == "start"


async def test_open_triggers_of_a_lost_journal_are_ended_at_the_next_start(mosquitto, intentd, tmp_path):
    daemon = start_daemon(intentd, mosquitto, "--state-dir", tmp_path / "lost")
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
        [started] = (await tap.wait_for_message("intentd/open_assists/k"))["assists"]
        await tap.wait_until_processed()
        daemon.kill()
        await tap.wait_for_status(b"offline")
        start_daemon(intentd, mosquitto)
        # The killed daemon may not have acknowledged its marker, so `wait_until_processed` could return early.
        await tap.wait_for_message("intentd/assist/k", state="cancel")
        if tap.get_payloads("intentd/open_assists/k")[-1]["assists"]:
            await tap.wait_for_message("intentd/open_assists/k", assists=[])
        if tap.get_payloads("intentd/intention/k")[-1]["active"]:
            await tap.wait_for_message("intentd/intention/k", active=[])
    _, ending = tap.get_payloads("intentd/assist/k")
    assert (ending["id"], ending["state"], ending["reason"]) == (started["id"], "cancel", "restart")
    assert (
        tap.get_payloads("intentd/open_assists/k")[-1]["assists"]
        == tap.get_payloads("intentd/intention/k")[-1]["active"]
        == []
    )
    assert tap.get_payloads("intentd/rejected") == []


async def test_a_retained_action_is_not_a_new_one_and_invalid_input_is_rejected(mosquitto, intentd):
    async with open_tap(mosquitto) as tap:
        await tap.send("intentd/events/k", make_episode(), retain=True)
        daemon = start_daemon(intentd, mosquitto)
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", b"\x00\xff invalid")
        await tap.wait_until_processed()
    assert tap.get_payloads("intentd/belief/k") == []
    assert [rejection["topic"] for rejection in tap.get_payloads("intentd/rejected")] == ["intentd/events/k"]
    await stop_daemon(daemon)


async def test_a_deadline_is_processed_without_input(mosquitto, intentd):
    start_daemon(intentd, mosquitto)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        heartbeats = [{"t": STEPS_UNTIL_ASSIST - 1 + index / 10, "alive": True} for index in range(3)]
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST) + heartbeats)
        assert (await tap.wait_for_message("intentd/assist/k", state="cancel"))["reason"] == "stale"


async def test_many_streams_interleave_independently(mosquitto, intentd):
    start_daemon(intentd, mosquitto, env={"INTENTD_GRACE": "600"})
    streams = [f"s{index}" for index in range(40)]
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        for event in make_episode():
            for stream in streams:
                await tap.send(f"intentd/events/{stream}", event)
        await tap.wait_until_processed()
    histories = [
        [(m["t"], m["state"], m["p"]) for m in tap.get_payloads(f"intentd/intention/{s}")] for s in streams
    ]
    assert [state for _, state, _ in histories[0]] == ["started", "completed"]
    assert histories == [histories[0]] * len(streams)


async def test_it_logs_in_and_never_logs_a_password(stopped_mosquitto, intentd, tmp_path):
    broker, passwords = stopped_mosquitto, tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "robot", "hunter2"], check=True)
    broker.start("allow_anonymous false", f"password_file {passwords}")
    environment = {"INTENTD_USERNAME": "robot", "INTENTD_LOG_LEVEL": "debug"}

    refused = start_daemon(intentd, broker, env=environment | {"INTENTD_PASSWORD": "hunter1"})
    log = await read_until(refused.stderr, "the broker refuses") + await stop_daemon(refused)
    daemon = start_daemon(intentd, broker, env=environment | {"INTENTD_PASSWORD": "hunter2"})
    async with open_tap(broker, "robot", "hunter2") as tap:
        await tap.wait_for_status(b"online")
    assert "hunter" not in log + await stop_daemon(daemon)


async def test_it_loads_no_large_library_that_it_does_not_use(mosquitto, intentd):
    daemon = start_daemon(intentd, mosquitto, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imports = await read_until(daemon.stderr, "] online")
    assert " numba\n" in imports
    assert [name for name in ("torch", "scipy.linalg._basic", "pygments") if f" {name}\n" in imports] == []
