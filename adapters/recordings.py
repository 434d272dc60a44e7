"""Read any recording as events: find its files, detect their formats and call their readers."""

import os
import re
from collections.abc import Iterator
from contextvars import copy_context
from functools import partial
from itertools import chain, count, islice, repeat
from pathlib import Path, PurePath
from typing import cast

from adapters.annotations import homeassistant
from adapters.annotations.columns import is_action_header
from adapters.annotations.segments import is_segments_start, read_segments
from adapters.captures.lines import is_capture_start, reject_binary_capture
from adapters.dialogues.script import is_dialogue_start
from adapters.files import Record, build_line_error, open_lines, read_json_records
from adapters.formats import FORMATS, READERS, read_capture_events, read_mcap_events
from adapters.handmethat.text import starts_with_simulator_text
from adapters.options import DEFAULT_OPTIONS, DialogueHandler, ReadOptions, RecordingFile
from adapters.payloads import decode_payload
from adapters.tables.rows import MAX_TITLE_LINES, has_header
from adapters.telemetry.table import is_telemetry_header
from adapters.tracks.rows import is_track_table
from adapters.values import check_stream, default_zone, load_zone, sanitize_stream_name
from rules.errors import InputError, UserError
from rules.events import Event
from rules.scenes import Scene
lazy from adapters.tables.workbook import read_sheet_lines
lazy from adapters.tracks.recorded import select_track_files

__all__ = ["FORMATS", "ReadOptions", "read_events", "read_events_and_dialogues", "read_with_scenes"]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_XLSX_SUFFIXES = (".xlsx", ".xlsm")
# A date, a clock time or two numbers: a row of a table that has no header.
_TIMED_ROW = re.compile(r"\s*(?:\d{1,4}[-./]\d\d?[-./]\d|\d\d?:\d\d|[\d.]++\s++[\d.]++\s)")
_JSON_START = re.compile(r"\s*(?:\{|\[\s*(?:[{\]]|$))")
_FORMAT_BY_ROLE = {"action": "actions", "intention": "actions", "speed": "telemetry", "x": "tracks"}


def read_events(
    path: str, format: str | None = None, options: ReadOptions = DEFAULT_OPTIONS
) -> Iterator[Event]:
    """Lazily read the events of a file, a directory or `-`. Raise UserError, naming the file and line."""
    return cast(Iterator[Event], _read_files(path, format, options, include_scenes=False, handler=None))


def read_with_scenes(
    path: str,
    format: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    stream_owners: dict[str, str] | None = None,
) -> Iterator[Event | Scene]:
    """Like `read_events`, but in a recording of tracks each frame's Scene follows its events.

    Calls that share one `stream_owners`, initially empty, give different files different default streams.
    """
    return _read_files(path, format, options, True, None, stream_owners)


def read_events_and_dialogues(
    path: str, format: str | None, options: ReadOptions, dialogue_handler: DialogueHandler
) -> Iterator[Event]:
    """Like `read_events`, but pass dialogue files to `dialogue_handler`, since events lose weights and questions."""
    return cast(Iterator[Event], _read_files(path, format, options, False, dialogue_handler))


def _read_files(
    path: str,
    format: str | None,
    options: ReadOptions,
    include_scenes: bool,
    handler: DialogueHandler | None,
    stream_owners: dict[str, str] | None = None,
) -> Iterator[Event | Scene]:
    if format is not None and format not in READERS:
        raise UserError(f"there is no format {format!r}: choose from {', '.join(FORMATS)}")
    zone = load_zone(options.timezone)
    stream_owners = {} if stream_owners is None else stream_owners
    for location, name in _find_files(path, format, options):
        suffix, stem = _split_file_name(name)
        stream = (
            check_stream(options.stream) if options.stream else _claim_stream(stem, location, stream_owners)
        )
        source = "standard input" if location == "-" else location
        file = RecordingFile(source, suffix, stream, options, include_scenes, handler)
        context = copy_context()
        context.run(default_zone.set, zone)
        yield from iter(partial(context.run, next, _read_file(location, file, format)), None)


def _read_file(location: str, file: RecordingFile, format: str | None) -> Iterator[Event | Scene]:
    if file.suffix in _WORKBOOK_SUFFIXES:
        raise UserError(
            f"{file.source}: this kind of workbook is not read; save it as .xlsx, or save its sheet as CSV (UTF-8)"
        )
    if file.suffix == ".mcap" or format == "mcap":
        yield from read_mcap_events(location, file)
    elif file.suffix in _XLSX_SUFFIXES:
        yield from _read_lines(read_sheet_lines(location, file.source, file.options.sheet), file, format)
    else:
        with open_lines(location, file.source) as lines:
            yield from _read_lines(lines, file, format)


def _claim_stream(stem: str, location: str, stream_owners: dict[str, str]) -> str:
    """Return `stem` as a stream name. If another file has it, prefix the directory's name, and then number it."""
    path = os.path.abspath(location)
    qualified = f"{PurePath(path).parent.name}.{stem}"
    names = map(sanitize_stream_name, chain([stem, qualified], (f"{qualified}.{n}" for n in count(2))))
    return next(name for name in names if stream_owners.setdefault(name, path) == path)


def _find_files(path: str, format: str | None, options: ReadOptions) -> list[tuple[str, PurePath]]:
    """Return each file's path, and its name relative to `path`."""
    if path == "-":
        return [(path, PurePath("stdin"))]
    directory = Path(path)
    if not path or not directory.is_dir():
        return [(path, PurePath(directory.name))]
    text_suffixes = _JSON_SUFFIXES + READERS[format or "telemetry"].text_suffixes
    suffixes = (".mcap",) if format == "mcap" else (*text_suffixes, ".mcap")
    names = sorted(file.relative_to(directory) for file in directory.rglob("*") if not file.is_dir())
    visible = {str(directory / n): n for n in names if not any(part.startswith(".") for part in n.parts)}
    file_suffix = {file: _split_file_name(name)[0] for file, name in visible.items()}
    text_files = [file for file in visible if file_suffix[file] == ".txt" and not format]
    track_files = select_track_files(text_files, options.columns)
    files = [file for file in visible if file_suffix[file] in suffixes or file in track_files]
    if not files:
        raise UserError(f"{path}: the directory has no recordings ({', '.join(suffixes)}, or those gzipped)")
    return [(file, visible[file]) for file in files]


def _split_file_name(name: PurePath) -> tuple[str, str]:
    if name.suffix.lower() == ".gz":
        name = name.with_suffix("")
    return name.suffix.lower(), ".".join([*name.parent.parts, name.stem])


def _read_lines(lines: Iterator[str], file: RecordingFile, format: str | None) -> Iterator[Event | Scene]:
    try:
        blank_count, first_line = next(((i, line) for i, line in enumerate(lines) if line.strip()), (0, ""))
    except UnicodeDecodeError as error:
        reject_binary_capture(error.object, file.source)
        raise
    if not first_line:
        raise UserError(f"{file.source}: it is empty; check whatever wrote it")
    head = [first_line]
    if not _JSON_START.match(first_line):
        if format is None and not is_capture_start(first_line):
            head += islice(lines, MAX_TITLE_LINES - 1)
    elif first_line.strip() == "{":
        head += islice(lines, 2)
    lines = chain(repeat("\n", blank_count), head, lines)
    if format == "segments" or (format is None and is_segments_start("".join(head))):
        return read_segments(lines, file.source, file.options.columns)
    if format == "capture" or (format is None and is_capture_start(first_line)):
        return read_capture_events(lines, file)
    if not _JSON_START.match(first_line):
        read_text = READERS[format or _detect_text_format(head, file)].read_text
        if read_text:
            return read_text(lines, file)
    records = read_json_records(lines, file.source)
    for record in records:
        return READERS[format or _detect_json_format(record, file)].read_json(chain([record], records), file)
    return iter(())


def _detect_text_format(head: list[str], file: RecordingFile) -> str:
    first_line = head[0]
    if starts_with_simulator_text(first_line):
        return "handmethat"
    if file.suffix in _JSON_SUFFIXES:
        return "events"
    if table_format := _detect_table_format(head, file):
        return table_format
    if not file.dialogue_handler and _TIMED_ROW.match(first_line):
        return "actions"
    if file.dialogue_handler or is_dialogue_start(first_line):
        return "dialogue"
    raise UserError(f"{file.source}: cannot tell its format; give --format, one of {', '.join(FORMATS)}")


def _detect_table_format(head: list[str], file: RecordingFile) -> str | None:
    """Detect by the `--column` roles, else by the header. Tracks and telemetry may have a `label` too."""
    columns, units = file.options.columns, file.options.units
    for role, format in _FORMAT_BY_ROLE.items():
        if role in columns:
            return format
    if has_header(head, lambda row: is_action_header(row, strict=True) or homeassistant.is_header(row)):
        return "actions"
    if is_track_table(head, columns):
        return "tracks"
    if has_header(head, lambda row: is_telemetry_header(row, columns)) or "speed" in units:
        return "telemetry"
    is_table = file.suffix in READERS["actions"].text_suffixes + _XLSX_SUFFIXES or columns
    return "actions" if is_table or has_header(head, is_action_header) else None


def _detect_json_format(record: Record, file: RecordingFile) -> str:
    """Detect by the record's keys. The default is `events`, whose reader gives the clearest errors."""
    try:
        value = decode_payload(record[1])
    except InputError as error:
        raise build_line_error(file.source, record[0], error) from None
    keys = value.keys() if isinstance(value, dict) else ()
    return next((name for name in READERS if any(key in keys for key in READERS[name].keys)), "events")
