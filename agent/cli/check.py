"""`intentd check`."""

from typing import Annotated

from typer import Argument

from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import MODEL_HELP
from agent.cli.terminal import print_lines
lazy from rules.describe import describe_model
lazy from rules.load import load_model


def check(model: Annotated[str, Argument(metavar="M", help=MODEL_HELP)]) -> None:
    """Validate a model, describe it, and point out probable mistakes.

    \b
    intentd check handmethat
    intentd check my.rules
    """
    reduce_gc_frequency()

    print_lines(describe_model(load_model(model)).rstrip("\n").split("\n"))
