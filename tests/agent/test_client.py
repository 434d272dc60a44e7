import asyncio
import time

import aiomqtt
import msgspec
import pytest

from agent.client import Assist, Belief, Intention, OpenAssists, Status, Subscriber
from tests.agent.live import TIMEOUT, open_tap, start_daemon
from tests.agent.soaking import STEPS_UNTIL_ASSIST, make_episode


async def collect_until(outputs, predicate):
    collected = []
    async with asyncio.timeout(TIMEOUT):
        async for output in outputs:
            collected.append(output)
            if predicate(output):
                break
    return collected


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
async def test_a_robot_receives_typed_messages_and_sends_feedback(mosquitto, intentd, encoding):
    start_daemon(intentd, mosquitto, env={"INTENTD_ENCODING": encoding})
    async with Subscriber(mosquitto.url, stream="k") as outputs, open_tap(mosquitto) as tap:
        assert await collect_until(outputs, bool) == [Status(online=True)]
        await tap.send("intentd/events/other", make_episode())
        await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
        received = await collect_until(outputs, lambda output: isinstance(output, OpenAssists))
        [assist] = received[-1].assists
        assert (assist.name, assist.args) == ("turn_on", ("sink",))
        await outputs.feedback(assist, "done")
        received += await collect_until(outputs, lambda output: isinstance(output, Assist))
    assert (received[-1].id, received[-1].state) == (assist.id, "done")
    assert {type(output) for output in received} == {Belief, Intention, Assist, OpenAssists}
    assert {output.stream for output in received} == {"k"}


async def test_duplicates_and_foreign_messages_are_skipped(mosquitto):
    start = Assist("k", 1.0, "a1", "start", "go", "go", (), "leave", 0.9, 2.0, 30.0, sent=5.0)
    fields = {name: getattr(start, name) for name in Assist.__struct_fields__}
    async with Subscriber(mosquitto.url, kinds=[Assist]) as outputs, open_tap(mosquitto) as tap:
        for payload in (fields, fields, b"hello", b"", {"id": "a2"}, fields | {"state": "done"}):
            await tap.send("intentd/assist/k", payload)
        received = await collect_until(outputs, lambda assist: assist.state == "done")
    assert [assist.state for assist in received] == ["start", "done"]


async def test_a_lost_connection_is_raised(mosquitto):
    with pytest.raises(aiomqtt.MqttError):
        async with Subscriber(mosquitto.url) as outputs:
            mosquitto.stop()
            await collect_until(outputs, bool)


class Robot:
    """Serves the assists that the test publishes in the daemon's place. An assist runs until `finished` is set."""

    def __init__(self, tap):
        self.tap = tap
        self.calls = []
        self.finished = asyncio.Event()

    async def run_assist(self, assist):
        self.calls.append(f"begin {assist.id}")
        try:
            await self.finished.wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)  # braking
            self.calls.append(f"stopped {assist.id}")
            raise
        if assist.id == "broken":
            raise RuntimeError("the gripper is jammed")

    async def send_assist(self, assist_id, state="start", sent=None):
        assist = Assist(
            "k", 1.0, assist_id, state, "go", "go", (), None, 0.9, 2.0, 600.0, sent=sent or time.time()
        )
        await self.tap.send("intentd/assist/k", msgspec.json.encode(assist))

    async def wait_for_feedback(self, assist_id, result):
        return await self.tap.wait_for_message("intentd/feedback/k", id=assist_id, result=result)


@pytest.fixture
async def robot(mosquitto):
    """It is running the assist `first`, and has renewed it."""
    async with open_tap(mosquitto) as tap:
        robot = Robot(tap)
        await tap.send("intentd/status", b"online", retain=True)
        robot.task = asyncio.create_task(Subscriber(mosquitto.url).serve(robot.run_assist, eta=0.1))
        sent = time.time()
        async with asyncio.timeout(TIMEOUT):
            while not robot.calls:  # until it has subscribed
                await robot.send_assist("first", sent=sent)
                await asyncio.sleep(0.01)
        await robot.send_assist("first", sent=sent)
        for _ in range(2):
            assert (await robot.wait_for_feedback("first", "accepted"))["eta"] == 0.1
        yield robot
        robot.task.cancel()
        await asyncio.wait([robot.task])


async def test_serve_runs_fresh_assists_once_and_in_turn(robot):
    await robot.send_assist("stale", sent=time.time() - 601)
    for assist_id in "cancelled", "broken", "last":
        await robot.send_assist(assist_id)
    await robot.send_assist("cancelled", "cancel")
    await robot.tap.wait_for_message("intentd/assist/k", state="cancel")
    for _ in range(2):
        await robot.wait_for_feedback("first", "accepted")
    assert robot.calls == ["begin first"]
    robot.finished.set()
    for assist_id, result in ("first", "done"), ("broken", "failed"), ("last", "done"):
        await robot.wait_for_feedback(assist_id, result)
    assert robot.calls == ["begin first", "begin broken", "begin last"]


@pytest.mark.parametrize("cause", ["cancel", "done", "offline", "shutdown"])
async def test_serve_reports_failed_once_the_handler_has_stopped(robot, cause):
    if cause == "offline":
        await robot.tap.send("intentd/status", b"offline")
    elif cause == "shutdown":
        robot.task.cancel()
    else:
        await robot.send_assist("first", cause)
    await robot.wait_for_feedback("first", "failed")
    assert robot.calls == ["begin first", "stopped first"]


async def test_serve_stops_on_a_lost_connection_and_reports_on_the_next(robot, mosquitto):
    mosquitto.stop()
    mosquitto.start()
    async with open_tap(mosquitto) as robot.tap:
        await robot.wait_for_feedback("first", "failed")
    assert robot.calls == ["begin first", "stopped first"]
