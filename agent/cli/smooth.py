"""`intentd smooth`."""

import sys
from typing import Annotated

from typer import Option
lazy import msgspec

from agent.cli.episodes import WindowOption, build_episodes
from agent.cli.events import open_recordings
from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import Files, ReadArguments, add_read_options
from rules.errors import UserError
lazy from agent.learn.encoder import has_weights, require_torch, smoothing, storage
lazy from rules.load import load_model


@add_read_options
def smooth(
    files: Files,
    model: Annotated[str, Option("--model", "-m", metavar="M", help="A .rules file from fit --encoder.")],
    attention: Annotated[
        bool, Option("--attention", help="Add each cell's attention weights on actions.")
    ] = False,
    window: WindowOption = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Estimate offline, with the encoder, when mental events and intentions occurred.

    Prints one JSON object for each cell of the grid.

    \b
    intentd smooth friday.jsonl --model home.rules --attention
    """
    reduce_gc_frequency()

    loaded_model = load_model(model)
    require_torch()
    if not has_weights(model):
        raise UserError(f"{model} has no encoder beside it; make one with intentd fit --encoder")

    encoder = storage.load_encoder(loaded_model, model)
    episodes = build_episodes(open_recordings(files, read_args, loaded_model), window, loaded_model)
    for cell in smoothing.smooth(loaded_model, encoder, episodes, attention):
        sys.stdout.buffer.write(msgspec.json.encode(cell) + b"\n")
