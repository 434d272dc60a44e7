"""`intentd init`."""

import os
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Option

from agent.cli.fetching import FetchOption, HorizonOption, LeadTimeOption, build_fetch_request
from agent.cli.fit import FitOptions, fit_recordings
from agent.cli.options import Files, ReadArguments, add_read_options
from agent.cli.terminal import print_notice
from agent.output_files import check_outputs, write_outputs
from rules.errors import UserError

MODEL, CONFIG = "model.rules", "intentd.toml"

_SETTINGS = f"""\
model = "{MODEL}"
broker = "mqtt://127.0.0.1:1883"
# username = "intentd"    # with INTENTD_PASSWORD in the environment

# Actions arrive on intentd/events/STREAM. A table like this one makes them from a device's own messages.
# [[actions]]
# topic = "zigbee2mqtt/fridge_door"
# stream = "kitchen"
# when = {{ contact = false }}
# action = "open"
# args = ["fridge"]
"""


@add_read_options
def init(
    files: Files,
    directory: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(),
    intentions: Annotated[
        int, Option(metavar="N", min=0, show_default=False, help="Find N intentions that have no labels.")
    ] = 0,
    fetch: FetchOption = None,
    lead_time: LeadTimeOption = None,
    horizon: HorizonOption = None,
    *,
    read_args: ReadArguments,
) -> None:
    """Write a first model and configuration from recordings.

    \b
    intentd init log.csv
    intentd init history.csv --intentions 6 -o home
    """
    model_path, config = directory / MODEL, directory / CONFIG
    for path in (model_path, config):
        if os.path.exists(path):
            raise UserError(f"{path} exists: give another directory with -o, or refit with `intentd fit`")
    check_outputs([model_path, config], make_parents=True)
    options = FitOptions(intentions, fetch=build_fetch_request(fetch, lead_time, horizon))
    model, contents = fit_recordings(files, read_args, model_path, options)
    write_outputs(contents | {config: _SETTINGS.encode()}, make_parents=True)
    print_notice(f"Wrote {len(model.statements):,} statements to {model_path}.")
    if not (model.get_names("intention") or fetch):
        print_notice(
            "With no labels, it only forecasts actions. Add a column `intention`, or give --intentions N."
        )
    print_notice(f"Wrote {config}. With a broker running: intentd run --config {quote(str(config))}")
