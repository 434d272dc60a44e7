"""The generated files are current, and true of a real daemon behind the shipped access list."""

import json
import os
import subprocess

import pytest
from jsonschema import Draft7Validator

from adapters.codec import decode_events, encode_event
from adapters.simulators import driver, household
from agent.cli.foxglove import build_layout
from agent.daemon.catalog import get_topics
from deploy.generate import DEPLOY_DIRECTORY, generate_files
from rules.errors import InputError
from tests.agent.live import open_tap, start_daemon, stop_daemon
from tests.agent.soaking import STEPS_UNTIL_ASSIST, make_episode

USERS = ("intentd", "sensor", "robot", "operator", "viewer")


def load_validator(kind):
    return Draft7Validator(json.loads((DEPLOY_DIRECTORY / f"schemas/{kind}.json").read_text()))


def test_the_generated_files_are_current():
    names = {*generate_files(), *(f"schemas/{path.name}" for path in DEPLOY_DIRECTORY.glob("schemas/*"))}
    committed = {
        name: (DEPLOY_DIRECTORY / name).read_text() for name in names if (DEPLOY_DIRECTORY / name).exists()
    }
    stale = sorted(name for name in names if committed.get(name) != generate_files().get(name))
    assert not stale, "run `python -m deploy.generate`, and commit deploy/"


@pytest.mark.parametrize("kind", get_topics())
def test_each_schema_is_valid_and_has_a_form_that_foxglove_reads(kind):
    Draft7Validator.check_schema(get_topics()[kind].schema)

    def check_schema(schema, in_array=False):
        assert schema["type"] in ("boolean", "string", "number", "integer", "object", "array")
        if schema["type"] == "array":
            assert not in_array
            check_schema(schema["items"], in_array=True)
        elif schema["type"] == "object":
            for field in schema["properties"].values():
                check_schema(field)

    check_schema(build_layout("intentd", get_topics()[kind].build_name("intentd", "a")).schema)


def test_simulated_events_are_valid():
    events = [*household.simulate("home", 120, 0), *driver.simulate("car", 10, 0)]
    assert len({type(event) for event in events}) >= 3
    load_validator("events").validate([json.loads(encode_event(event)) for event in events])


@pytest.mark.parametrize(
    "message",
    [
        {"action": "put"},
        {"t": "2026-01-01T00:00:00Z", "action": "put", "args": ["rag", 2], "id": 7},
        {"action": "put", "p": 0.5, "alternatives": [{"action": "soak", "p": 0.5}]},
        [{"fluent": "running", "args": ["sink"]}, {"alive": True}, {"signals": {"speed": None}}],
        {"action": "put", "p": 7},
        {"action": "put", "args": list("abcde")},
        {"end": False},
        {"id": "a", "result": "perhaps"},
        {},
    ],
)
def test_the_schema_of_events_agrees_with_the_decoder(message):
    if load_validator("events").is_valid(message):
        assert decode_events(json.dumps(message).encode(), "a", 0.0)
    else:
        with pytest.raises(InputError):
            decode_events(json.dumps(message).encode(), "a", 0.0)


@pytest.fixture
def secured_broker(stopped_mosquitto, tmp_path):
    """The container's broker, started by its own script, with its paths and port replacements here."""
    broker = stopped_mosquitto
    replacements = {
        "/tmp/passwords": f"{tmp_path}/passwords",
        "/mosquitto/config/mosquitto.acl": f"{DEPLOY_DIRECTORY}/mosquitto.acl",
        "/mosquitto/data/": f"{tmp_path}/",
        "listener 1883 0.0.0.0": "",
        "exec mosquitto": "exit #",
    }
    script, settings = (
        (DEPLOY_DIRECTORY / "container" / name).read_text() for name in ("start-broker.sh", "mosquitto.conf")
    )
    for original, replacement in replacements.items():
        script, settings = script.replace(original, replacement), settings.replace(original, replacement)
    passwords = {f"{user.replace('intentd', 'daemon').upper()}_PASSWORD": f"{user}!" for user in USERS}
    subprocess.run(["sh", "-c", script], env=os.environ | passwords, check=True)
    broker.start(settings)
    return broker


async def test_real_messages_pass_the_access_list_and_match_their_description(intentd, secured_broker):
    env = {"INTENTD_USERNAME": "intentd", "INTENTD_PASSWORD": "intentd!"}
    daemon = start_daemon(intentd, secured_broker, "--detail", env=env)
    async with (
        open_tap(secured_broker, "viewer", "viewer!") as viewer,
        open_tap(secured_broker, "sensor", "sensor!") as sensor,
        open_tap(secured_broker, "robot", "robot!") as robot,
        open_tap(secured_broker, "operator", "operator!") as operator,
    ):
        await viewer.wait_for_status(b"online")
        await sensor.send("intentd/assist/a", b"forged")
        await sensor.send("intentd/feedback/a", b"forged")
        await robot.send("intentd/events/a", b"forged")
        await viewer.send("intentd/status", b"forged")
        for tap, kind in (
            (sensor, "control"),
            (robot, "control"),
            (operator, "events"),
            (operator, "feedback"),
        ):
            await tap.send(f"intentd/{kind}/a", b"forged")
        await sensor.send("intentd/telemetry/car", {"t": 0, "speed": 12.5, "gap": None})
        await sensor.send("intentd/handmethat/h", {"name": "human-move", "arguments": ["h", "floor", "sink"]})
        await sensor.send("intentd/events/a", make_episode(STEPS_UNTIL_ASSIST))
        assist = await robot.wait_for_message("intentd/assist/a", state="start")
        await robot.send("intentd/feedback/a", {"id": assist["id"], "result": "done"})
        await robot.wait_for_message("intentd/assist/a", state="done")
        await operator.send("intentd/control/a", {"paused": True})
        await operator.wait_for_message("intentd/belief/a", paused=True)
        await sensor.send("intentd/events/a", {"t": -1e9, "action": "put"})
        await sensor.wait_for_message("intentd/rejected")
        await stop_daemon(daemon)
        await viewer.wait_for_status(b"offline")
    assert {topic for topic, _ in sensor.received} == {"intentd/status", "intentd/rejected"}

    kinds = set()
    for name, payload in viewer.received:
        kinds.add(kind := name.split("/")[1])
        assert payload != b"forged"
        payload = (
            payload
            if isinstance(payload, dict)
            else payload.decode()
            if kind == "status"
            else json.loads(payload)
        )
        load_validator(kind).validate(payload)
        if transform := build_layout("intentd", name).transform:
            filled = {key: value for key, value in transform(payload).items() if value is not None}
            Draft7Validator(build_layout("intentd", name).schema).validate(filled)
    assert kinds >= {
        "events",
        "feedback",
        "control",
        "belief",
        "intention",
        "assist",
        "open_assists",
        "rejected",
        "status",
    }

    async with open_tap(secured_broker, "viewer", "viewer!") as late_viewer:
        retained = [await anext(late_viewer.client.messages) for _ in range(3)]
    assert {(m.topic.value.split("/")[1], m.qos) for m in retained} == {
        (topic.kind, topic.qos)
        for topic in get_topics().values()
        if topic.is_retained and topic.last_level != "daemon"
    }


async def test_a_share_passes_the_access_list_and_matches_its_description(intentd, secured_broker):
    login = {"INTENTD_USERNAME": "intentd", "INTENTD_PASSWORD": "intentd!"}
    start_daemon(
        intentd, secured_broker, env=login | {"INTENTD_CLIENT_ID": "north", "INTENTD_STREAMS": "hall-*"}
    )
    async with (
        open_tap(secured_broker, "robot", "robot!") as robot,
        open_tap(secured_broker, "sensor", "sensor!") as sensor,
    ):
        load_validator("share").validate(
            await robot.wait_for_message(get_topics()["share"].build_name("intentd", "north"))
        )
        status = get_topics()["share_status"].build_name("intentd", "north")
        assert await robot.wait_for_message(status) == await sensor.wait_for_message(status) == b"online"
        await robot.send("intentd/share/south", {"daemon": "south", "streams": ["*"]})
        await sensor.send("intentd/events/hall-1", make_episode(STEPS_UNTIL_ASSIST))
        await robot.wait_for_message("intentd/assist/hall-1", state="start")
    assert robot.get_payloads("intentd/share/south") == []
