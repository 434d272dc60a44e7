"""The demo on one event loop: a broker, the daemon, a simulated person and a subscriber that prints outputs."""

import asyncio
from collections.abc import Iterable

from adapters.simulators.cell import AssemblyCell
from agent.cli.cell import run_live_shift
from agent.cli.formatting import print_message
from agent.cli.publishing import publish_event
from agent.cli.terminal import print_notice
from agent.client import Assist, Belief, Intention, Output, Rejection, Status, Subscriber, create_mqtt_client
from agent.daemon.core.processor import Processor
from agent.daemon.journal.writer import JournaledProcessor
from agent.daemon.mqtt.embedded import run_embedded_broker
from agent.daemon.ops.logs import configure_logs
from agent.daemon.ops.signals import catch_stop_signals
from agent.daemon.service import Service
from agent.daemon.settings import Settings
from agent.view.server import serve_page
from rules.events import Action, Event, Label, get_effective_time
from rules.scenes import Scene
lazy from agent.mind.tracker import Tracker

SPEEDUP = 20.0  # simulated seconds per real second
TRACK_SPEEDUP = 2.0  # likewise for tracks
CELL_SPEEDUP = 6.0  # and for the assembly cell
MAX_PAUSE = 1.0
ACTION_PAUSE = 0.4  # after each action
DRAIN_TIMEOUT = 2.0

# The simulated clock falls behind the real one only during ACTION_PAUSE, which this grace period covers.
GRACE = 5.0


async def run_demo(
    tracker: Tracker,
    source: Iterable[Event | Scene] | AssemblyCell,
    seconds: float,
    port: int,
    ui_port: int | None,
    ui_send: bool,
) -> None:
    configure_logs("warning", "text")
    async with run_embedded_broker(port) as address:
        settings = Settings(broker=str(address), grace=GRACE)
        simulation = _Simulation(settings)
        kinds: list[type[Output]] = [Status, Rejection, Belief, Intention, Assist]
        processor = Processor(tracker, settings)
        async with (
            serve_page(processor, settings, ui_port, ui_send) as page,
            Subscriber(address, kinds=kinds) as outputs,
        ):
            print_notice(
                "A simulated person acts, faster than life, and the daemon infers why. Ctrl-C stops.",
                f"To see its beliefs: {page}",
                f"To listen in: intentd watch --broker {address}",
                "",
            )
            service = Service(JournaledProcessor(processor, settings), settings)
            with catch_stop_signals() as stop:
                daemon = asyncio.create_task(service.run(stop))
                printer = asyncio.create_task(simulation.print_outputs(outputs))
                publisher = asyncio.create_task(
                    run_live_shift(source, address, CELL_SPEEDUP, simulation.print_action)
                    if isinstance(source, AssemblyCell)
                    else simulation.publish_events(source)
                )
                tasks = [daemon, printer, publisher, asyncio.create_task(stop.wait())]
                await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
                publisher.cancel()
                stop.set()
                await daemon
                await asyncio.wait([printer], timeout=DRAIN_TIMEOUT)
            printer.cancel()
            results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


class _Simulation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._online = asyncio.Event()
        self._pending_action_times: set[float] = set()

    async def publish_events(self, events: Iterable[Event | Scene]) -> None:
        await self._online.wait()
        async with create_mqtt_client(self._settings.get_address()) as client:
            t = 0.0
            for event in events:
                if isinstance(event, Scene):
                    await asyncio.sleep((event.t - t) / TRACK_SPEEDUP)
                    t = event.t
                    await publish_event(client, self._settings.prefix, event)
                    continue
                if type(event) is Label:
                    continue
                await asyncio.sleep(min((get_effective_time(event) - t) / SPEEDUP, MAX_PAUSE))
                t = get_effective_time(event)
                self.print_action(event)
                await publish_event(client, self._settings.prefix, event)
                if type(event) is Action:
                    await asyncio.sleep(ACTION_PAUSE)

    def print_action(self, event: Event) -> None:
        if type(event) is Action:
            print_message(event)
            self._pending_action_times.add(get_effective_time(event))

    async def print_outputs(self, outputs: Subscriber[Output]) -> None:
        """Print outputs until the daemon is offline. Of the beliefs, print only each action's own."""
        async for output in outputs:
            if isinstance(output, Belief):
                if output.t not in self._pending_action_times:
                    continue
                self._pending_action_times.remove(output.t)
            print_message(output)
            if isinstance(output, Status):
                if not output.online:
                    return
                self._online.set()
