"""The cell pack in closed loop with its simulator."""

import asyncio
import json
from collections import defaultdict
from functools import partial

import pytest

from adapters.simulators.cell import AssemblyCell
from agent.cli.cell import run_live_shift, run_shift
from agent.cli.simulate import simulate_events
from agent.mind.messages import Assist
from agent.mind.tracker import Tracker
from agent.protocol.address import parse_address
from rules.events import Feedback, Label
from rules.load import load_model
from tests.agent.live import TIMEOUT, open_tap, start_daemon
from tests.agent.mind.tracker_helpers import observe_events, select_triggers


@pytest.fixture(scope="module")
def model():
    return load_model("cell")


def assert_one_ending_each(ids_and_states):
    states = defaultdict(list)
    for id, state in ids_and_states:
        states[id].append(state)
    assert states
    assert {tuple(x) for x in states.values()} <= {("start", "done"), ("start", "cancel")}


def test_the_simulator_counts_unsafe_commands_and_its_workers_wait_for_parts():
    cell = AssemblyCell("cell", 300, seed=0)
    for id in ("first", "second"):
        cell.start_fetch(id, "cell:ann", "bearing")
    results = [(x.id, x.result) for x in cell.advance(300) if isinstance(x, Feedback)]
    assert results == [("first", "accepted"), ("second", "failed"), ("first", "done")]
    assert cell.double_booking_count == 1
    assert all(max(worker.waits) > 200 for worker in cell.workers.values())


def test_the_arm_is_never_double_booked_and_no_worker_waits_long(model):
    tracker = Tracker(model)
    cells = [AssemblyCell(f"cell-{seed}", 300, seed) for seed in range(10)]
    assists = [item for cell in cells for item in run_shift(cell, tracker) if isinstance(item, Assist)]
    assert_one_ending_each((assist.id, assist.state) for assist in assists)
    assert {"done", "failed", "unneeded"} <= {assist.reason for assist in assists}
    assert [cell.double_booking_count + cell.blocked_start_count for cell in cells] == [0] * len(cells)
    waits = [wait for cell in cells for worker in cell.workers.values() for wait in worker.waits]
    assert max(waits) < 60
    assert len(waits) < sum(cell.delivery_count for cell in cells) / 2


def test_a_simulated_shift_replays_with_the_assists_that_its_feedback_names(model):
    events = list(simulate_events("cell", 1, 200, seed=3))
    assists = select_triggers(observe_events(Tracker(model), events), "assist")
    assert {x.id for x in assists} >= {x.id for x in events if isinstance(x, Feedback)} != set()
    assert {x.stream for x in events if isinstance(x, Label)} == {"cell-1:ann", "cell-1:bo"}


def select_trigger_payloads(messages, stream):
    """QoS 1 may repeat a trigger, and only a live one has `sent`."""
    topics = f"intentd/intention/{stream}", f"intentd/assist/{stream}"
    payloads = (payload | {"sent": None} for topic, payload in messages if topic in topics)
    return list({(payload["id"], payload["state"]): payload for payload in payloads}.values())


async def test_a_live_shift_survives_kills_and_its_replay_gives_the_same_triggers(
    mosquitto, intentd, tmp_path
):
    env = {"INTENTD_GRACE": "3600"}  # so that only the simulated clock makes a deadline due
    start = partial(
        start_daemon, intentd, mosquitto, "--state-dir", tmp_path / "state", model="cell", env=env
    )
    cell = AssemblyCell("cell", 3600, seed=1)
    daemon = start()
    async with open_tap(mosquitto) as tap, asyncio.timeout(TIMEOUT):
        shift = asyncio.create_task(run_live_shift(cell, parse_address(mosquitto.url), 20, lambda _: None))
        for topic, fields in (
            ("assist/cell:ann", {"state": "start"}),
            ("feedback/cell:bo", {"result": "accepted"}),
        ):
            await tap.wait_for_message(f"intentd/{topic}", **fields)
            daemon.kill()
            await tap.wait_for_status(b"offline")
            daemon = start()
            await tap.wait_for_status(b"online")
        await tap.wait_for_message("intentd/assist/cell:bo", state="done")
        cell.end_shift_early()
        await shift
        await tap.send("intentd/events/marker", {"action": "ask", "args": ["bearing"]})
        await tap.wait_for_message("intentd/assist/marker", state="start")
    replay = await asyncio.to_thread(intentd, "replay", tmp_path / "state", "--model", "cell")
    replayed = [(line["topic"], line["payload"]) for line in map(json.loads, replay.stdout.splitlines())]
    for stream in cell.workers:
        triggers = select_trigger_payloads(tap.received, stream)
        assert triggers == select_trigger_payloads(replayed, stream)
        assert_one_ending_each((x["id"], x["state"]) for x in triggers if "assist" in x)
