"""The arguments and options that several commands share."""

import math
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, BadParameter, Option

MODEL_HELP = (
    "A .rules file, or a pack: handmethat, driving, kitchen, basketball, pedestrian, cell, syn1, syn2."
)


def check_positive_number(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("give a number above 0")
    return value


ModelOption = Annotated[str | None, Option("--model", "-m", metavar="M", help=MODEL_HELP)]
Broker = Annotated[
    str | None,
    Option(metavar="URL", help="The broker, as mqtt://HOST:PORT.  [default: mqtt://127.0.0.1:1883]"),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
StateDir = Annotated[
    str | None, Option(metavar="DIR", help="The daemon's journal.  [default: in ~/.local/state/intentd]")
]
Prefix = Annotated[
    str | None, Option(metavar="TOPIC", help="What every topic starts with.  [default: intentd]")
]
Detail = Annotated[
    bool, Option("--detail", help="Add the grid, each rule's share and three actions ahead to beliefs.")
]
Paths = Annotated[
    int | None,
    Option(metavar="K", min=1, max=20, help="Tracks: add each person's K most probable paths to beliefs."),
]
UiPort = Annotated[
    int | None, Option(min=0, max=65535, metavar="P", help="The live page's port; 0 finds a free one.")
]
UiSend = Annotated[bool, Option("--ui-send", help="Let the live page send actions, which can start assists.")]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler; needs the dask extra."),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same events.")]

Files = Annotated[
    list[str], Argument(metavar="FILE", help="Recordings or directories, gzipped or not, or -.")
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="F",
        help="Where the file does not say: events (JSON), actions (a table), segments (of videos), handmethat, "
        "telemetry, tracks, dialogue, capture or mcap (MQTT messages).",
    ),
]
Stream = Annotated[
    str | None,
    Option(metavar="NAME", help="The stream of events that name none.  [default: the file's name]"),
]
MergeRobot = Annotated[
    bool, Option("--merge-robot", help="HandMeThat: count the robot's steps as the person's.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column", metavar="ROLE=HEADER", help="Tables: the header or position of t, action, speed, x, ..."
    ),
]
Units = Annotated[
    list[str] | None,
    Option("--unit", metavar="ROLE=UNIT", help="Tables: its unit or form, as in t=ms, t=dmy or speed=km/h."),
]


Timezone = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The zone of times that have none.  [default: the model's, or this machine's]"
    ),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="Workbooks: the sheet.  [default: the first]")]
CaptureConfig = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Captures: the settings whose mappings to apply.")
]


class ReadArguments(NamedTuple):
    """The options that control how recordings are read."""

    format: Format = None
    stream: Stream = None
    merge_robot: MergeRobot = False
    columns: Columns = None
    units: Units = None
    timezone: Timezone = None
    sheet: Sheet = None
    config: CaptureConfig = None


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of ReadArguments as options, and pass their values to `command` as `read_args`."""

    @wraps(command)
    def run_command(*args: Any, **values: Any) -> None:
        read_args = ReadArguments(*map(values.pop, ReadArguments._fields))
        command(*args, read_args=read_args, **values)

    command_parameters = [
        parameter for name, parameter in signature(command).parameters.items() if name != "read_args"
    ]
    read_parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in signature(ReadArguments).parameters.values()
    ]
    run_command.__signature__ = signature(command).replace(parameters=command_parameters + read_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in command_parameters + read_parameters
    }
    return run_command
