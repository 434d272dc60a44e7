"""`intentd replay`."""

import os
from typing import Annotated
lazy import asyncio

from typer import Option

from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import (
    Detail,
    Files,
    ModelOption,
    Paths,
    Prefix,
    ReadArguments,
    add_read_options,
    check_positive_number,
)
from rules.errors import UserError
lazy from agent.cli.compilation import open_tracker
lazy from agent.cli.events import open_recordings
lazy from agent.cli.publishing import publish_recordings
lazy from agent.cli.replay_output import print_replay
lazy from agent.daemon.settings import load_settings
lazy from agent.learn.paths.storage import forecaster_for
lazy from rules.load import load_model


@add_read_options
def replay(
    files: Files,
    model: ModelOption = None,
    detail: Detail = False,
    paths: Paths = None,
    to: Annotated[
        str | None, Option(metavar="URL", help="Publish the inputs to this broker instead.")
    ] = None,
    speed: Annotated[
        float | None,
        Option(
            metavar="X",
            callback=check_positive_number,
            help="With --to: the speed as a multiple of real time.",
        ),
    ] = None,
    prefix: Prefix = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Run recordings through a model, or into a live daemon.

    Prints what the daemon would publish, one JSON object a line.

    \b
    intentd replay episode.json --model handmethat
    intentd replay drive.csv --to mqtt://127.0.0.1:1883 --speed 10
    """
    reduce_gc_frequency()

    if to is not None:
        if model or detail or paths:
            raise UserError("with --to, the daemon has the model: leave out --model, --detail and --paths")

        recordings = open_recordings(files, read_args)
        settings = load_settings(None, os.environ, broker=to, prefix=prefix)
        asyncio.run(publish_recordings(recordings, settings.get_address(), settings.prefix, speed or 1.0))
    elif model is None:
        raise UserError("give --model M to print what it infers, or --to URL to publish the inputs")
    elif speed is not None:
        raise UserError("--speed goes with --to; without it a replay runs as fast as it can")
    else:
        # No environment here: the same command must print the same bytes.
        settings = load_settings(None, {}, prefix=prefix)
        recordings = open_recordings(files, read_args, loaded_model := load_model(model))
        tracker = open_tracker(loaded_model, detail)
        if paths:
            tracker.space.forecast_paths(forecaster_for(model), paths)
        print_replay(recordings, tracker, settings.prefix)
