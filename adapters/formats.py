"""The registry of recording formats and their readers."""

import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC
from typing import NamedTuple

from adapters.annotations.columns import find_event_field
from adapters.annotations.table import read_actions
from adapters.captures.capture import Capture
from adapters.captures.lines import read_capture
from adapters.codec import KIND_KEYS, decode_record
from adapters.dialogues.events import read_dialogue_events
from adapters.files import Record, build_line_error
from adapters.handmethat.recorded import read_documents, read_text_log
from adapters.options import RecordingFile
from adapters.payloads import decode_payload
from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.table import read_telemetry
from adapters.values import check_stream, default_zone, parse_time
from rules.errors import InputError, UserError
from rules.events import Event
from rules.scenes import Scene

# NumPy and MCAP's decompressors are slow to load.
lazy from adapters.captures.mcap import open_mcap
lazy from adapters.tracks.recorded import read_frames, read_table

_CHECKED_RECORD_COUNT = 100

_logger = logging.getLogger(__name__)


class _Format(NamedTuple):
    keys: tuple[str, ...]  # one of these in the first JSON record identifies the format
    read_json: Callable[[Iterable[Record], RecordingFile], Iterator[Event | Scene]]
    text_suffixes: tuple[str, ...] = ()
    read_text: Callable[[Iterable[str], RecordingFile], Iterator[Event | Scene]] | None = None


def _read_events(records: Iterable[Record], file: RecordingFile) -> Iterator[Event]:
    unchecked_count = _CHECKED_RECORD_COUNT
    for line, record in records:
        try:
            yield from decode_record(record, file.stream)
            if unchecked_count:
                unchecked_count = 0 if _report_column_names(record, file.source) else unchecked_count - 1
        except InputError as error:
            raise build_line_error(file.source, line, error) from None


def _report_column_names(record: bytes, source: str) -> bool:
    """Log the keys that a table would read and an event does not, and return whether there are any."""
    value = decode_payload(record)
    keys = value.keys() if isinstance(value, dict) and "action" in value else ()
    fields = {key: find_event_field(key) for key in keys if key not in KIND_KEYS}
    if renames := [f"`{key}` to `{field}`" for key, field in fields.items() if field and field not in keys]:
        _logger.warning(
            "%s: an event's unknown keys are ignored, as they are live; rename %s", source, ", ".join(renames)
        )
    return bool(renames)


def _read_handmethat_json(records: Iterable[Record], file: RecordingFile) -> Iterator[Event]:
    return read_documents(records, file.source, file.stream, file.options.merge_robot, file.suffix != ".json")


def _read_handmethat_text(lines: Iterable[str], file: RecordingFile) -> Iterator[Event]:
    return read_text_log(lines, file.source, file.stream, file.options.merge_robot)


def _read_telemetry_json(records: Iterable[Record], file: RecordingFile) -> Iterator[Event]:
    if file.options.columns or file.options.units:
        raise UserError(f"{file.source}: --column and --unit are for tables; JSON samples are in SI units")
    feeds: dict[str, TelemetryFeed] = {}
    for line, record in records:
        try:
            sample = decode_payload(record)
            if not isinstance(sample, dict) or sample.get("t") is None:
                raise InputError("a recorded sample needs a time: add `t`")
            stream = file.stream if sample.get("stream") is None else check_stream(str(sample["stream"]))
            if stream not in feeds:
                feeds[stream] = TelemetryFeed(stream)
            yield from feeds[stream].feed(record, parse_time(sample["t"]))
        except InputError as error:
            raise build_line_error(file.source, line, error) from None


def _read_telemetry_table(lines: Iterable[str], file: RecordingFile) -> Iterator[Event]:
    return read_telemetry(lines, file.source, file.options, file.stream)


def _read_dialogue(lines: Iterable[str], file: RecordingFile) -> Iterator[Event]:
    if file.dialogue_handler:
        file.dialogue_handler(lines, file.source)
        return iter(())
    return read_dialogue_events(lines, file.source, file.stream)


def _route_capture(capture: Capture, file: RecordingFile) -> Iterator[Event | Scene]:
    if file.options.route is None:
        raise UserError(f"{capture.source}: it holds MQTT messages; `intentd convert` makes them events")
    default_zone.set(UTC)  # as in the daemon, for the rest of this file's context
    items = file.options.route(capture, file.options.merge_robot)
    return (item for item in items if file.include_scenes or not isinstance(item, Scene))


def read_capture_events(lines: Iterable[str], file: RecordingFile) -> Iterator[Event | Scene]:
    return _route_capture(read_capture(lines, file.source), file)


def read_mcap_events(location: str, file: RecordingFile) -> Iterator[Event | Scene]:
    with open_mcap(location, file.source) as capture:
        yield from _route_capture(capture, file)


READERS = {
    "events": _Format(KIND_KEYS, _read_events),
    "actions": _Format((), _read_events, (".csv", ".tsv"), read_actions),
    "segments": _Format((), _read_events),
    "handmethat": _Format(
        ("action_list", "reset", "arguments"), _read_handmethat_json, (".txt",), _read_handmethat_text
    ),
    "telemetry": _Format(("speed",), _read_telemetry_json, (".csv", ".tsv"), _read_telemetry_table),
    "tracks": _Format(
        ("entities",),
        lambda records, file: read_frames(records, file),  # The lambdas keep the import lazy.
        (".csv", ".tsv", ".txt"),
        lambda lines, file: read_table(lines, file),
    ),
    "dialogue": _Format((), _read_events, (".txt",), _read_dialogue),
    "capture": _Format((), _read_events, (".txt", ".log"), read_capture_events),
    "mcap": _Format((), _read_events),
}
FORMATS = tuple(READERS)
