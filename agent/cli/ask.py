"""`intentd ask`."""

import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Argument, BadParameter, Option
lazy import msgspec
lazy from msgspec.structs import replace

from agent.cli.options import (
    MODEL_HELP,
    CaptureConfig,
    Columns,
    Format,
    MergeRobot,
    ReadArguments,
    Seed,
    Sheet,
    Timezone,
    Units,
)
from agent.cli.timezones import select_read_timezone
from rules.errors import InputError, UserError
from rules.events import Event
from rules.scenes import Scene
lazy from adapters.values import default_zone, load_zone, parse_time
lazy from agent.cli.events import open_recordings
lazy from agent.learn.scenes import derive_relations
lazy from rules.load import load_model
lazy from rules.space.layout import Layout
lazy from rules.syntax.source import suggest_name
lazy from rules.world.axioms import Axioms
lazy from rules.world.queries import parse_query
lazy from rules.world.scenes import get_scene_name
lazy from rules.world.timeline import Timeline, sort_events

MAX_SAMPLES = 1_000_000


def _check_threshold(value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise BadParameter("give a probability above 0 and at most 1")
    return value


def _rename_default_scene(items: Iterable[Event | Scene], stream: str) -> Iterator[Event | Scene]:
    """With `--stream lobby:7`, rename a scene whose name defaulted to `stream` to `lobby`."""
    scene = stream.rpartition(":")[0]
    for item in items:
        has_default_name = (
            item.stream == stream if isinstance(item, Scene) else item.stream.startswith(f"{stream}:")
        )
        yield replace(item, stream=scene + item.stream[len(stream) :]) if scene and has_default_name else item


def ask(
    file: Annotated[str, Argument(metavar="FILE", help="A recording or directory, gzipped or not, or -.")],
    queries: Annotated[
        list[str], Argument(metavar="QUERY", help="A fluent, perhaps with variables and @TIME.")
    ],
    model: Annotated[str, Option("--model", "-m", metavar="M", help=MODEL_HELP)],
    stream: Annotated[str | None, Option(metavar="NAME", help="The stream to ask.  [default: each]")] = None,
    intervals: Annotated[
        float | None,
        Option(metavar="P", callback=_check_threshold, help="Add when each match was at least this likely."),
    ] = None,
    samples: Annotated[
        int | None, Option(min=1, max=MAX_SAMPLES, metavar="N", help="Estimate by Monte Carlo.")
    ] = None,
    seed: Seed = 0,
    format: Format = None,
    merge_robot: MergeRobot = False,
    columns: Columns = None,
    units: Units = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    config: CaptureConfig = None,
) -> None:
    """Say how likely a fluent was at some time, and why.

    Prints one JSON object for each query and stream.

    \b
    intentd ask day.jsonl --model home.rules 'located(bob,garden)@4' 'located(bob,L)'
    intentd ask episode.json --model handmethat 'holding(X)' --intervals 0.5
    intentd ask lobby.jsonl --model pedestrian --stream lobby:7 'near(door)@4'
    """
    loaded_model = load_model(model)
    axioms = Axioms(loaded_model)
    with default_zone.set(load_zone(select_read_timezone(timezone, loaded_model))):
        parsed_queries = [parse_query(text, axioms, parse_time) for text in queries]
    ((name, recorded),) = open_recordings(
        [file],
        ReadArguments(format, stream, merge_robot, columns, units, timezone, sheet, config),
        loaded_model,
    )
    items = list(_rename_default_scene(recorded, stream or ""))
    try:
        if any(isinstance(item, Scene) for item in items):
            for query in parsed_queries:
                Layout(loaded_model).check_query(query.atom)
        events = sort_events(loaded_model, derive_relations(items, loaded_model))
    except InputError as error:
        raise UserError(f"{name}: {error}") from None
    streams = list(dict.fromkeys(event.stream for event in events))
    if stream is not None and streams:
        if stream not in streams:
            raise UserError(
                f"{name} has no stream {stream}{suggest_name(stream, streams) or '; leave --stream out'}"
            )
        scene_streams = {
            other for other in streams if axioms.shared and get_scene_name(other) == get_scene_name(stream)
        }
        streams, events = (
            [stream],
            [event for event in events if event.stream == stream or event.stream in scene_streams],
        )
    timeline = Timeline(axioms, [query.atom for query in parsed_queries], events, samples or 0, seed)
    for query in parsed_queries:
        for stream_name in streams or [stream or ""]:
            sys.stdout.buffer.write(
                msgspec.json.encode(timeline.answer_query(query, stream_name, intervals)) + b"\n"
            )
