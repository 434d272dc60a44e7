"""`intentd record`."""

import os
from pathlib import Path
from typing import Annotated
lazy import asyncio

from typer import Argument, Option

from agent.cli.options import Broker, Config, Prefix, check_positive_number
lazy from agent.cli.recorder import record_to_file
lazy from agent.daemon.settings import load_settings


def record(
    file: Annotated[Path, Argument(metavar="FILE", help="A new .mcap or .jsonl file, or - for JSON Lines.")],
    broker: Broker = None,
    config: Config = None,
    prefix: Prefix = None,
    outputs: Annotated[bool, Option("--outputs", help="Save the daemon's outputs too, for plots.")] = False,
    seconds: Annotated[
        float | None, Option(metavar="N", callback=check_positive_number, help="Stop after N seconds.")
    ] = None,
) -> None:
    """Save live inputs, until SIGTERM or Ctrl-C.

    Give it the daemon's --config or INTENTD_* variables, and it subscribes to the same topics.

    \b
    intentd record shift.mcap --outputs
    intentd record shift.jsonl --config intentd.toml --seconds 3600
    """
    settings = load_settings(config, os.environ, broker=broker, prefix=prefix)
    asyncio.run(record_to_file(file, settings, outputs, seconds))
