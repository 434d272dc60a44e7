"""What a reader is given besides a recording's contents."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from adapters.captures.capture import Route
from rules.scenes import NO_VENUE, Venue


class ReadOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Settings that a recording does not contain."""

    merge_robot: bool = False  # HandMeThat: the robot's steps count as the person's
    columns: dict[str, str] = {}  # tables, such as {"speed": "Vehicle Speed Sensor"}
    units: dict[str, str] = {}  # tables, such as {"speed": "km/h"}
    stream: str | None = None  # for events that name none; the file's name by default
    route: Route | None = None  # captures: converts MQTT messages to events
    venue: Venue = NO_VENUE  # tracks: the model's scene declarations
    timezone: str | None = "UTC"  # of times without an offset; None is this machine's
    sheet: str | None = None  # workbooks: the first with any content by default


DEFAULT_OPTIONS = ReadOptions()

type DialogueHandler = Callable[[Iterable[str], str], None]  # a file's lines, and its name in messages


class RecordingFile(NamedTuple):
    source: str  # its name in messages
    suffix: str
    stream: str
    options: ReadOptions
    include_scenes: bool
    dialogue_handler: DialogueHandler | None
