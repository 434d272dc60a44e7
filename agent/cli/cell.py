"""Closes the loop between the simulated cell and intentd, in this process or through a broker."""

import asyncio
import math
from collections.abc import Callable, Iterator

from adapters.simulators.cell import AssemblyCell
from agent.cli.publishing import publish_event
from agent.client import Status, Subscriber, create_mqtt_client
from agent.mind.messages import Assist, Message
from agent.protocol.address import Address
from agent.protocol.topics import DEFAULT_PREFIX
from rules.events import Event, Heartbeat, Label
lazy from agent.mind.tracker import Tracker

_LIVE_STEP = 0.25  # simulated seconds
_HEARTBEAT_INTERVAL = 1.0  # likewise


def run_shift(cell: AssemblyCell, tracker: Tracker) -> Iterator[Event | Message]:
    """Yield each of the cell's events and each of the tracker's messages, in order."""
    while not cell.is_over:
        deadlines = (tracker.deadline(stream) for stream in cell.workers)
        t = min([cell.next_time, *(deadline for deadline in deadlines if deadline is not None)])
        events = cell.advance(t)
        messages = [] if events else tracker.advance(t)
        yield from messages
        for event in events:
            yield event
            yield from (event_messages := tracker.observe(event))
            messages += event_messages
        for message in messages:
            if isinstance(message, Assist):
                _command_arm(cell, message)


def simulate_shift(tracker: Tracker, scene: str, seconds: float, seed: int) -> Iterator[Event]:
    """Yield the events of one shift, including the arm's feedback on the tracker's assists."""
    return (
        item for item in run_shift(AssemblyCell(scene, seconds, seed), tracker) if isinstance(item, Event)
    )


async def run_live_shift(
    cell: AssemblyCell, address: Address, speed: float, on_event: Callable[[Event], None]
) -> None:
    """Run at `speed` times real time. While the daemon is offline, run in real time with the arm stopped."""
    is_online = asyncio.Event()

    async def follow_daemon(outputs: Subscriber[Assist | Status]) -> None:
        async for output in outputs:
            if isinstance(output, Assist):
                _command_arm(cell, output)
            elif output.online:
                is_online.set()
            else:
                is_online.clear()
                if cell.fetch:
                    cell.cancel_fetch(cell.fetch.id)

    kinds: list[type[Assist | Status]] = [Assist, Status]
    async with (
        Subscriber(address, kinds=kinds) as outputs,
        create_mqtt_client(address) as client,
        asyncio.TaskGroup() as tasks,
    ):
        follower = tasks.create_task(follow_daemon(outputs))
        await is_online.wait()
        while not cell.is_over:
            await asyncio.sleep(_LIVE_STEP / speed if is_online.is_set() else _LIVE_STEP)
            events = cell.advance(cell.t + _LIVE_STEP)
            # The daemon's timers run in real time, so heartbeats tell it how far the simulation is.
            if math.fmod(cell.t, _HEARTBEAT_INTERVAL) == 0 and not cell.is_over:
                events += [Heartbeat(stream, cell.t, True) for stream in cell.workers]
            for event in events:
                if not isinstance(event, Label):
                    on_event(event)
                    await publish_event(client, DEFAULT_PREFIX, event)
        follower.cancel()


def _command_arm(cell: AssemblyCell, assist: Assist) -> None:
    if assist.state == "start":
        cell.start_fetch(assist.id, assist.stream, assist.args[0])
    else:
        cell.cancel_fetch(assist.id)
