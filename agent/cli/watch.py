"""`intentd watch`."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Annotated
lazy import asyncio

from typer import Argument, Option
lazy from aiomqtt import MqttError

from agent.cli.options import Broker, Config, Prefix
from agent.cli.terminal import print_notice
from rules.errors import UserError
lazy from adapters.codec import check_stream
lazy from agent.cli.dashboard import open_dashboard
lazy from agent.cli.formatting import print_json, print_message
lazy from agent.client import Assist, Belief, Intention, OpenAssists, Output, Rejection, Status, Subscriber
lazy from agent.daemon.settings import Settings, load_settings

RETRY_SECONDS = 1.0

type OutputHandler = Callable[[Output | None], None]  # None means that the connection was lost


def watch(
    stream: Annotated[str | None, Argument(metavar="[STREAM]", help="Follow only this stream.")] = None,
    broker: Broker = None,
    config: Config = None,
    prefix: Prefix = None,
    triggers: Annotated[bool, Option("--triggers", help="Print lines, without the beliefs.")] = False,
    lines: Annotated[bool, Option("--lines", help="Print a line for each message, as into a pipe.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON lines, as replay does.")] = False,
) -> None:
    """Follow a daemon in a live table, until Ctrl-C.

    \b
    intentd watch --broker mqtt://127.0.0.1:1883
    intentd watch kitchen-1 --triggers --json
    """
    settings = load_settings(config, os.environ, broker=broker, prefix=prefix)
    stream_filter = check_stream(stream) if stream else "+"
    kinds: list[type[Output]] = [Status, Rejection, Intention, Assist, *([] if triggers else [Belief])]

    def print_line(output: Output | None) -> None:
        if output is not None and json:
            print_json(output, settings.prefix)
        elif output is not None:
            print_message(output)

    display: AbstractContextManager[OutputHandler] = nullcontext(print_line)
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not (json or lines or triggers):
        display, kinds = open_dashboard(settings.prefix), [*kinds, OpenAssists]
    with suppress(KeyboardInterrupt), display as handle_output:
        asyncio.run(_receive_outputs(settings, stream_filter, kinds, handle_output))


async def _receive_outputs(
    settings: Settings, stream: str, kinds: list[type[Output]], handle_output: OutputHandler
) -> None:
    """Raise UserError if the first connection fails. Reconnect after any later failure."""
    address = settings.get_address()
    connected: bool | None = None
    while True:
        try:
            async with Subscriber(address, stream, kinds, settings.prefix) as outputs:
                connected = True
                print_notice(f"Watching {settings.prefix} on {address}.")
                async for output in outputs:
                    handle_output(output)
        except MqttError as error:
            if connected is None:
                raise UserError(f"{address}: {error}; check the address and the broker") from None
            if connected:
                handle_output(None)
                print_notice(f"Lost {address}; reconnecting.")
            connected = False
            await asyncio.sleep(RETRY_SECONDS)
