"""The daemon as an operator meets it: kills, a full disk, floods, reloads, TLS, health and metrics."""

import asyncio
import json
import resource
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from agent.client import create_mqtt_client
from agent.daemon.journal.database import JOURNAL
from agent.daemon.mqtt.embedded import find_free_port
from agent.daemon.ops.admin_socket import send_request
from agent.daemon.settings import load_settings
from bench.soak_kills import run_soak_test
from rules.errors import UserError
from tests.agent.daemon.rig import read_stored_bytes
from tests.agent.daemon.test_connection import open_connection
from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon, stop_daemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, filter_triggers, make_episode, parse_lines

LONG_GRACE = {"INTENTD_GRACE": "600"}  # however slow the machine, no deadline passes


def test_kills_and_broker_restarts_lose_nothing_and_end_every_id_once(stopped_mosquitto, intentd, tmp_path):
    metrics, faults = run_soak_test(
        tmp_path, intentd, stopped_mosquitto, events=1500, kills=3, restarts=1, streams=4
    )
    assert faults == []
    assert metrics["ids"] > 100


async def test_an_assist_that_the_queue_cancels_never_starts_and_open_assist_carries_on(
    mosquitto, intentd, tmp_path
):
    state = tmp_path / "state"
    daemon = start_daemon(intentd, mosquitto, "--state-dir", state, env=LONG_GRACE)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
        started = await tap.wait_for_message("intentd/assist/k", state="start")
        daemon.kill()
        await tap.wait_for_status(b"offline")
        for event in make_episode():
            await tap.send("intentd/events/queued", event)
        start_daemon(intentd, mosquitto, "--state-dir", state, env=LONG_GRACE)
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode()[STEPS_UNTIL_ASSIST:])
        await tap.wait_until_processed()
    assert "start" not in [assist["state"] for assist in tap.get_payloads("intentd/assist/queued")]
    assert [(a["id"], a["reason"]) for a in tap.get_payloads("intentd/assist/k") if a != started] == [
        (started["id"], "unneeded")
    ]

    replayed = parse_lines(intentd("replay", state, "--model", MODEL).stdout)
    received = filter_triggers((topic, payload) for topic, payload in tap.received if topic.endswith("/k"))
    assert set(map(str, received)) == {
        str(line) for line in filter_triggers(replayed) if line[0].endswith("/k")
    }


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
async def test_a_full_disk_is_reported_and_the_broker_keeps_the_inputs(mosquitto, intentd, tmp_path):
    state = tmp_path / "state"
    daemon = start_daemon(intentd, mosquitto, "--state-dir", state, env=LONG_GRACE)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        for step in (
            b"picks up the rag 1 at the table",
            b"moves to the sink",
            b"puts the rag 1 into the sink",
        ):
            await tap.send("intentd/handmethat/k", b"Human %s." % step)
        await tap.wait_for_status(b"offline")
        assert "cannot write the journal" in send_request(state, {}, TIMEOUT)["trouble"]
        assert tap.get_payloads("intentd/intention/k") == []
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, limits)
        await tap.wait_for_status(b"online")
        await tap.wait_until_processed()
    assert send_request(state, {}, TIMEOUT)["events"] == 3 + len(make_episode())
    assert [message["state"] for message in tap.get_payloads("intentd/intention/k")] == ["started"]
    assert "cannot write the journal" in await stop_daemon(daemon)


async def test_a_flood_waits_on_disk_while_a_quiet_stream_is_answered(mosquitto, intentd, tmp_path):
    state, arrays = tmp_path / "state", 15
    settings = LONG_GRACE | {"INTENTD_MAX_RATE": "10"}
    daemon = start_daemon(intentd, mosquitto, "--state-dir", state, env=settings)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        daemon.send_signal(signal.SIGSTOP)  # so that all of the flood is ahead of the quiet stream
        for n in range(arrays):
            await tap.send("intentd/events/flood", [{"t": 300 * n + i, "action": "soak"} for i in range(300)])
        await tap.send("intentd/events/quiet", make_episode(1))
        await tap.send("intentd/events/huge", b" " * (2 << 20))
        daemon.send_signal(signal.SIGCONT)
        await tap.wait_for_message("intentd/belief/quiet")
        assert max(belief["t"] for belief in tap.get_payloads("intentd/belief/flood")) < 300 * arrays - 1
        await tap.wait_for_message("intentd/belief/flood", t=300 * arrays - 1)
        await tap.wait_until_processed()
    assert send_request(state, {}, TIMEOUT)["events"] == 300 * arrays + 1 + len(make_episode())
    assert ["the limit is" in rejection["reason"] for rejection in tap.get_payloads("intentd/rejected")] == [
        True
    ]


async def test_sighup_reloads_a_model_under_open_triggers_and_refuses_a_bad_one(mosquitto, intentd, tmp_path):
    model, text = tmp_path / "my.rules", Path(MODEL).read_text()
    model.write_text(text)
    daemon = start_daemon(intentd, mosquitto, model=model, env=LONG_GRACE)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
        started = await tap.wait_for_message("intentd/intention/k")
        for edit, outcome, event in (
            ("rubbish(", "the old model runs on", 3),
            ("action wave.", "] reloaded", 4),
        ):
            model.write_text(text + edit)
            daemon.send_signal(signal.SIGHUP)
            await read_until(daemon.stderr, outcome)
            await tap.send("intentd/events/k", make_episode()[event])
            belief = await tap.wait_for_message("intentd/belief/k", t=event)
            assert ("wave" in belief["intensity"]) == (outcome == "] reloaded")
        ending = await tap.wait_for_message("intentd/intention/k")
    assert (ending["id"], ending["state"]) == (started["id"], "completed")


async def test_systemd_health_metrics_and_forget(stopped_mosquitto, intentd, tmp_path):
    broker, port, state = stopped_mosquitto, find_free_port(), tmp_path / ("a long name " * 10)
    state.mkdir()
    (state / JOURNAL).write_bytes(b"not what was written here" * 100)
    name = f"intentd-test-{port}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(TIMEOUT)
        environment = LONG_GRACE | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "400000"}
        daemon = start_daemon(intentd, broker, "--state-dir", state, "--metrics-port", port, env=environment)
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert "the journal is damaged" in await read_until(daemon.stderr, "cannot reach the broker")
    sick = intentd("health", "--state-dir", state)
    assert (sick.returncode, json.loads(sick.stdout)["online"]) == (1, False)

    rival = intentd("run", "--model", MODEL, "--broker", broker.url, "--state-dir", state)
    assert (rival.returncode, "another intentd is using it" in rival.stderr) == (2, True)

    broker.start()
    async with open_tap(broker) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/k", {"t": 0, "fluent": "running", "args": ["sink"], "holds": False})
        await tap.send(
            "intentd/events/k", json.dumps(make_episode(STEPS_UNTIL_ASSIST)).replace("rag", "diary").encode()
        )
        await tap.wait_for_message("intentd/open_assists/k")
        assert intentd("health", "--state-dir", state).returncode == 0
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode().splitlines()
        assert {"intentd_events_total 4.0", "intentd_open_triggers 2.0", "intentd_state_lost 1.0"} <= set(
            metrics
        )

        assert intentd("forget", "k", "--state-dir", state).returncode == 0
        assert (await tap.wait_for_message("intentd/assist/k"))["reason"] == "forgotten"
    assert b"diary" not in read_stored_bytes(state)
    async with open_tap(broker) as late:
        await late.wait_until_processed()
    assert late.get_payloads("intentd/intention/k") == late.get_payloads("intentd/open_assists/k") == []
    await stop_daemon(daemon)
    assert intentd("health", "--state-dir", state).returncode == 1


def create_certificate(directory, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *options]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


async def test_tls_verifies_the_broker_and_presents_a_client_certificate(
    stopped_mosquitto, intentd, tmp_path
):
    broker, port = stopped_mosquitto, find_free_port()
    for name in ("broker", "robot", "stranger"):
        create_certificate(tmp_path, name, "-addext", "subjectAltName=IP:127.0.0.1")
    files = {"cafile": "robot.pem", "certfile": "broker.pem", "keyfile": "broker.key"}
    broker.start(
        f"listener {port} 127.0.0.1",
        "require_certificate true",
        *(f"{k} {tmp_path / v}" for k, v in files.items()),
    )

    def load_address(authority, host="127.0.0.1"):
        keys = f'ca_file = "{authority}.pem"\ncert_file = "robot.pem"\nkey_file = "robot.key"'
        (tmp_path / "tls.toml").write_text(f'broker = "mqtts://{host}:{port}"\n{keys}')
        return load_settings(tmp_path / "tls.toml", {}).get_address()

    for address in load_address("stranger"), load_address("broker", "localhost"):
        async with open_connection(address, wait=False) as (reconnector, _):
            while reconnector.last_error is None:
                await asyncio.sleep(0.01)
        assert "certificate verify failed" in reconnector.last_error

    address = load_address("broker")
    intentd.start("run", "--model", MODEL, "--config", tmp_path / "tls.toml", env=LONG_GRACE)
    async with open_tap(broker) as tap, create_mqtt_client(address) as secure:
        await tap.wait_for_status(b"online")
        padded = [json.dumps(event | {"note": "x" * 20_000}) for event in make_episode()]
        await asyncio.gather(*(secure.publish("intentd/events/k", payload, qos=1) for payload in padded))
        await tap.wait_for_message("intentd/intention/k", state="completed")


def test_secrets_come_from_files_and_never_cross_in_clear_by_mistake(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2 \r\n")
    login = {"INTENTD_USERNAME": "robot", "INTENTD_PASSWORD_FILE": str(tmp_path / "password")}
    assert load_settings(None, login).get_address().password == "hunter2 "
    with pytest.raises(UserError, match="write mqtts://"):
        load_settings(None, {"INTENTD_CA_FILE": "ca.pem"})
    with pytest.raises(UserError, match=r"ca_file .*password: .*PEM"):
        load_settings(None, {"INTENTD_CA_FILE": str(tmp_path / "password")}, broker="mqtts://localhost")
