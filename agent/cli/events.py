"""Read events from the files on the command line, and print events as JSON lines."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

from agent.cli.options import ReadArguments
from agent.cli.timezones import select_read_timezone
from rules.errors import UserError
from rules.events import Event
from rules.scenes import NO_VENUE, Scene
lazy from adapters.captures.capture import Capture
lazy from adapters.codec import encode_lines
lazy from adapters.recordings import ReadOptions, read_with_scenes
lazy from agent.cli.captures import decode_capture
lazy from agent.daemon.journal.playback import find_journal, read_journal_events
lazy from agent.daemon.settings import load_settings
lazy from rules.aliases import NameAliases
lazy from rules.model import Model
lazy from rules.space.layout import venue_of

# A recording's name for messages, and a lazy iterator over its events.
type Recording = tuple[str, Iterator[Event | Scene]]

BATCH_SIZE = 64  # events


def open_recordings(
    files: list[str], read_args: ReadArguments, model: Model | None = None
) -> list[Recording]:
    """Open `files` lazily. For tracks, `model` supplies the landmarks and the name of the shot action."""
    venue = venue_of(model) if model else NO_VENUE

    # Not functools.partial, which would import the daemon's router for every format.
    def route_capture(capture: Capture, merge_robot: bool) -> Iterator[Event | Scene]:
        settings = load_settings(read_args.config, {}) if read_args.config else None
        return decode_capture(capture, merge_robot, venue, settings)

    options = ReadOptions(
        merge_robot=read_args.merge_robot,
        columns=_parse_assignments("--column", read_args.columns),
        units=_parse_assignments("--unit", read_args.units),
        stream=read_args.stream,
        route=route_capture,
        venue=venue,
        timezone=select_read_timezone(read_args.timezone, model),
        sheet=read_args.sheet,
    )
    aliases = NameAliases(model) if model else None
    stream_owners: dict[str, str] = {}

    def read_file(file: str) -> Iterator[Event | Scene]:
        journal = find_journal(file)
        items = (
            read_journal_events(journal)
            if journal
            else read_with_scenes(file, read_args.format, options, stream_owners)
        )
        return map(aliases.translate_event, items) if aliases else items

    return [("standard input" if file == "-" else file, read_file(file)) for file in files]


def drop_scenes(items: Iterable[Event | Scene]) -> Iterator[Event]:
    return (item for item in items if not isinstance(item, Scene))


def get_batch_size(name: str) -> int:
    """Batches are faster, but an event from a pipe must not wait for later ones."""
    return BATCH_SIZE if os.path.isfile(name) or os.path.isdir(name) else 1


def iter_batches[T](items: Iterator[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items. On an error, yield the partial batch before raising."""
    while True:
        batch: list[T] = []
        try:
            batch.extend(islice(items, size))
        except Exception:
            yield batch
            raise
        if not batch:
            return
        yield batch


def print_events(events: Iterator[Event | Scene], size: int = BATCH_SIZE) -> None:
    for batch in iter_batches(events, size):
        sys.stdout.buffer.write(encode_lines(batch))


def _parse_assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        role, _, value = text.partition("=")
        if not role or not value:
            raise UserError(f"{option} {text}: write it as ROLE=VALUE, such as speed={text.strip('=')}")
        pairs[role] = value
    return pairs
