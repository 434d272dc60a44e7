"""Publish recorded events to a broker, shifted to the current time."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable

import aiomqtt
from msgspec.structs import replace

from adapters.codec import encode_event
from agent.cli.events import Recording
from agent.cli.terminal import print_notice
from agent.client import create_mqtt_client
from agent.protocol.address import Address
from agent.protocol.topics import COMMAND_KINDS, EVENTS, TRACKS, build_topic
from rules.errors import UserError
from rules.events import Action, Event, Label, get_effective_time
from rules.scenes import Scene
from rules.world.scenes import get_scene_name


async def publish_recordings(
    recordings: Iterable[Recording], address: Address, prefix: str, speed: float
) -> None:
    count = 0
    try:
        async with create_mqtt_client(address) as client:
            async for event in replay_in_real_time(
                (event for _, events in recordings for event in events), speed
            ):
                await publish_event(client, prefix, event)
                count += 1
    except aiomqtt.MqttError as error:
        raise UserError(
            f"{address}: {error}, after {count} events; check the address and the broker"
        ) from None
    print_notice(f"Published {count} events to {address}.")


async def publish_event(client: aiomqtt.Client, prefix: str, event: Event | Scene) -> None:
    kind = TRACKS if type(event) is Scene else COMMAND_KINDS.get(type(event), EVENTS)
    await client.publish(build_topic(prefix, kind, event.stream), encode_event(event), qos=1)


async def replay_in_real_time(events: Iterable[Event | Scene], speed: float) -> AsyncIterator[Event | Scene]:
    """Shift each stream to start now. Timestamps keep their intervals at any `speed`, since those are evidence."""
    starts: dict[str, tuple[float, float, float]] = {}
    scenes: set[str] = set()
    for event in events:
        if isinstance(event, Scene):
            scenes.add(event.stream)
        elif type(event) is Label or (
            get_scene_name(event.stream) in scenes and type(event) not in COMMAND_KINDS
        ):
            continue  # the daemon derives a tracked person's events from the frames
        t = event.t if isinstance(event, Scene) else get_effective_time(event)
        scene = get_scene_name(event.stream)
        origin = scene if scene in scenes and not isinstance(event, Scene) else event.stream
        if origin not in starts:
            if type(event) in COMMAND_KINDS:  # its time may be on another clock than the stream's
                yield replace(event, t=time.time())
                continue
            starts[origin] = (t, time.time(), time.monotonic())
        first_time, wall_start, monotonic_start = starts[origin]
        await asyncio.sleep(monotonic_start + (t - first_time) / speed - time.monotonic())
        yield _shift_time(event, wall_start - first_time)


def _shift_time(event: Event | Scene, seconds: float) -> Event | Scene:
    if type(event) is Action and event.until is not None:
        return replace(event, t=event.t + seconds, until=event.until + seconds)
    return replace(event, t=event.t + seconds)
