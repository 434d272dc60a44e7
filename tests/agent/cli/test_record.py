"""`record`, and captures read as the daemon would have read them."""

import asyncio
import json
import signal
import subprocess

import msgspec
import pytest
from mcap.reader import make_reader

from adapters.captures.capture import CapturedMessage
from adapters.captures.lines import LinesWriter
from adapters.recordings import ReadOptions, read_events
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.sources import PRESETS
from agent.cli.captures import decode_capture
from rules.errors import UserError
from rules.events import Action, End, Feedback
from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon, stop_daemon
from tests.agent.soaking import MODEL, filter_triggers, make_episode, parse_lines

SOAKING = "Human makes the rag 2 soaked in the sink."

ROUTED = ReadOptions(route=decode_capture)


def record_and_read(path, *messages, **settings):
    """Write (time, topic, payload) triples as a capture, and return its events."""
    with open(path, "wb") as file:
        writer = LinesWriter(file, settings)
        for t, topic, payload in messages:
            payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            writer.write_message(CapturedMessage(topic, payload, t, t))
    return list(read_events(str(path), options=ROUTED))


async def wait_until_contains(path, text):
    async with asyncio.timeout(TIMEOUT):
        while text not in path.read_bytes():
            await asyncio.sleep(0.01)


async def test_a_replay_matches_the_daemons_triggers_also_after_a_kill(intentd, mosquitto, tmp_path):
    plots, killed = tmp_path / "plots.mcap", [tmp_path / "killed.mcap", tmp_path / "killed.jsonl"]
    async with open_tap(mosquitto) as tap:
        await tap.send("intentd/events/old", {"action": "soak"}, retain=True)
        daemon = start_daemon(intentd, mosquitto)
        recorders = [intentd.start("record", path, "--broker", mosquitto.url) for path in killed]
        recorders.append(intentd.start("record", plots, "--broker", mosquitto.url, "--outputs"))
        for recorder in recorders:
            await read_until(recorder.stderr, "Recording")
        await tap.wait_for_status(b"online")
        first, second, *rest = make_episode()
        await tap.send("intentd/events/a b", first)
        await tap.send("intentd/events/a b", b"rubbish")
        await tap.send("intentd/events/a b", msgspec.msgpack.encode(second))
        await tap.send("intentd/events/a b", rest)
        await tap.wait_for_message("intentd/intention/a b", state="completed")
        await tap.send("intentd/events/last", {"t": 0, "end": True})
        for path in (*killed, plots):
            await wait_until_contains(path, b"events/last")
        for recorder, number in zip(recorders, (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM), strict=True):
            recorder.send_signal(number)
        await stop_daemon(daemon)
    assert [recorder.wait(TIMEOUT) for recorder in recorders] == [-9, -9, 0]
    assert [path.stat().st_mode & 0o777 for path in (*killed, plots)] == [0o600] * 3

    replayed = intentd("replay", killed[0], "--model", MODEL)
    assert replayed.returncode == 0
    assert "killed.mcap:2: refused, as by the daemon" in replayed.stderr and "not closed" in replayed.stderr
    assert filter_triggers(parse_lines(replayed.stdout)) == filter_triggers(tap.received) != []
    events = [list(read_events(str(path), options=ROUTED)) for path in (*killed, plots)]
    assert events[0] == events[1] == events[2]
    assert [event.stream for event in events[0]] == ["a b"] * 5 + ["last"]

    with open(plots, "rb") as file:
        plotted = [json.loads(m.data) for *_, m in make_reader(file).iter_messages("intentd/belief/a b")]
    assert [{it["name"]: it["value"] for it in belief["intentions"]} for belief in plotted[:5]] == [
        belief["intentions"] for belief in tap.get_payloads("intentd/belief/a b")[:5]
    ]


async def test_record_logs_in_reconnects_and_omits_the_password(intentd, stopped_mosquitto, tmp_path):
    broker, path, passwords = stopped_mosquitto, tmp_path / "a.jsonl", tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "viewer", "sesame"], check=True)
    login_settings = "allow_anonymous false", f"password_file {passwords}"
    broker.start(*login_settings)
    refused = intentd("record", path, "--broker", broker.url)
    assert (refused.returncode, path.exists()) == (2, False)

    env = {"INTENTD_USERNAME": "viewer", "INTENTD_PASSWORD": "sesame", "INTENTD_PRESETS": "teslamate"}
    recorder = intentd.start("record", path, "--broker", broker.url, env=env)
    await read_until(recorder.stderr, "Recording")
    broker.stop()
    broker.start(*login_settings)
    assert "has a gap" in await read_until(recorder.stderr, "Recording")
    async with open_tap(broker, "viewer", "sesame") as tap:
        await tap.send("teslamate/cars/1/speed", b"36")
    await wait_until_contains(path, b"cars/1")
    assert b"sesame" not in path.read_bytes()
    assert next(read_events(str(path), options=ROUTED)).signals["speed"] == pytest.approx(10)


def test_record_never_overwrites(intentd, stopped_mosquitto, tmp_path):
    (path := tmp_path / "precious.mcap").write_text("precious")
    result = intentd("record", path, "--broker", stopped_mosquitto.url)
    assert (result.returncode, path.read_text()) == (2, "precious")
    assert "exists already" in result.stderr


async def test_captures_by_mosquitto_sub_give_the_same_events_or_an_error(mosquitto, tmp_path):
    formats = {"hex": ["-F", "%U %t %x"], "json": ["-F", "%j"], "verbose": ["-v"]}
    subscribe = ["mosquitto_sub", "-h", mosquitto.host, "-p", str(mosquitto.port), "-t", "#", "-C", "5"]
    async with open_tap(mosquitto) as tap:
        await tap.send("site/a/status", b"online", retain=True)
        subscribers = {
            name: await asyncio.create_subprocess_exec(*subscribe, *flags, stdout=subprocess.PIPE)
            for name, flags in formats.items()
        }
        lines = {name: [await process.stdout.readline()] for name, process in subscribers.items()}
        await tap.send("site/a/events/k", '{"t": 1, "action": "put", "args": ["café"]}'.encode())
        await tap.send("lamp/state", b"")
        await tap.send("site/a/handmethat/h", SOAKING.encode())
        await tap.send("site/a/events/k", msgspec.msgpack.encode({"t": 0, "action": "soak"}))
        for name, process in subscribers.items():
            lines[name] += (await process.communicate())[0].splitlines(keepends=True)

    def read_capture(name, count):
        (tmp_path / name).write_bytes(b"".join(lines[name][:count]))
        return list(read_events(str(tmp_path / name), options=ROUTED))

    sent = [Action("k", 1, "put", ("café",)), Action("h", 0, "soak", ("rag#2",)), Action("k", 0, "soak")]
    assert (read_capture("hex", 5), read_capture("json", 4), read_capture("verbose", 3)) == (
        sent,
        sent[:2],
        sent[:1],
    )
    for name, count in ("json", 5), ("verbose", 4):
        with pytest.raises(UserError, match="capture with mosquitto_sub -R -F '%U %t %x'"):
            read_capture(name, count)


def test_a_message_without_a_time_is_timestamped_by_its_streams_clock(tmp_path):
    assert record_and_read(
        tmp_path / "a.jsonl",
        (1000.0, "intentd/events/a", {"t": 5, "action": "put"}),
        (1002.0, "intentd/feedback/a", {"id": "x", "result": "done"}),
        (1003.0, "intentd/events/a", {"end": True}),
        (1004.0, "intentd/events/a", {"action": "put"}),
    ) == [Action("a", 5, "put"), Feedback("a", 7, "x", "done"), End("a", 8, True), Action("a", 1004, "put")]


def test_a_car_that_reports_only_changes_gets_implied_events(tmp_path):
    speeds = [(1000.0 + n, b"%d" % (30 + 5 * n)) for n in range(6)]
    car = TelemetryFeed("1")
    reported = [event for t, speed in speeds for event in car.feed_value(PRESETS["teslamate"][0], speed, t)]
    implied = car.advance(2000.0)
    messages = [(t, "teslamate/cars/1/speed", speed) for t, speed in speeds]
    assert (
        implied
        and record_and_read(tmp_path / "a.jsonl", *messages, presets=["teslamate"]) == reported + implied
    )


def test_a_capture_with_two_prefixes_or_no_inputs_is_refused(tmp_path):
    path, event = tmp_path / "capture.txt", '{"t": 0, "action": "put"}'
    path.write_text(f"one/events/a {event}\ntwo/events/a {event}\n")
    with pytest.raises(UserError, match=r"capture\.txt:2: inputs under both one and two"):
        list(read_events(str(path), options=ROUTED))
    path.write_text(f"one/belief/a {event}\n")
    with pytest.raises(UserError, match="no message on an input topic"):
        list(read_events(str(path), options=ROUTED))
