"""`intentd demo`."""

from itertools import chain, islice
from typing import Annotated

from typer import Argument, Option

from agent.cli.options import MODEL_HELP, Seed, UiPort, UiSend, check_positive_number


def demo(
    pack: Annotated[str, Argument(metavar="[PACK]", help=MODEL_HELP)] = "cell",
    seconds: Annotated[
        float, Option(metavar="N", callback=check_positive_number, help="How long to run.")
    ] = 30,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="P", help="The broker's port on loopback; 0 finds a free one.")
    ] = 0,
    seed: Seed = 0,
    ui_port: UiPort = 0,
    ui_send: UiSend = False,
) -> None:
    """Watch the daemon follow a simulated person.

    Starts a broker of its own, so it needs nothing else, and serves the live page.

    \b
    intentd demo
    intentd demo handmethat
    intentd demo pedestrian
    intentd demo driving --seconds 60 --port 1884
    """
    import asyncio

    from adapters.simulators.cell import AssemblyCell
    from agent.cli.compilation import open_tracker
    from agent.cli.show import CELL_SPEEDUP, SPEEDUP, run_demo
    from agent.cli.simulate import simulate_events
    from rules.load import is_pack, load_model

    tracker = open_tracker(load_model(pack))
    if pack == "cell" and is_pack(pack):
        cell = AssemblyCell("cell-1", seconds * CELL_SPEEDUP, seed)
        asyncio.run(run_demo(tracker, cell, seconds, port, ui_port, ui_send))
        return
    events = simulate_events(pack, 1, seconds * SPEEDUP, seed)
    first_events = list(islice(events, 1))  # a sampler compiles here, before `seconds` starts to count
    asyncio.run(run_demo(tracker, chain(first_events, events), seconds, port, ui_port, ui_send))
