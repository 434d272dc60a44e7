"""Parse a track table into numeric columns: `frame id x y [kind]`, or CSV with a header."""

import csv
import logging
import re
from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from math import isfinite
from reprlib import repr as brief

from adapters.tables.agreement import select_clock
from adapters.tables.columns import (
    OMITTED,
    Columns,
    Heading,
    Rows,
    TableSchema,
    describe_missing_header,
    get_cells,
    get_position,
    is_constant,
    list_unassigned_headings,
    report_columns,
)
from adapters.tables.numbers import DECIMAL, LOST_VALUES, MISSING_VALUES, NumberParser, find_missing_marks
from adapters.tables.rows import SAMPLE_ROW_COUNT, Table
from adapters.tables.times import TIME_FORMATS, TimeParser, is_time_unit, join_time_cells
from adapters.tables.units import find_frame_rate
from adapters.tracks.frames import check_kind
from adapters.values import check_stream, check_text
from rules.errors import InputError, UserError
from rules.events import normalize_text
from rules.scenes import PERSON_KINDS

MAX_ROWS = 20_000_000
PERSON = "person"  # the key of --unit that lists further kinds of people

_NAMES = {
    "t": "t time timestamp seconds",
    "frame": "frame frame_id frame_number step",
    "id": "id track track_id person person_id ped_id agent_id player_id object_id target_id pedestrian_id",
    "x": "x pos_x position_x x_loc",
    "y": "y pos_y position_y y_loc",
    "kind": "kind type class label agent_type",
    "scene": "scene scene_id video clip",
}
_SCHEMA = TableSchema(
    _NAMES, unit_suffixes=("m", "cm", "mm", "ft", "px", "s", "ms", "us", "ns"), varying_roles=("t", "x", "y")
)
_HEADERLESS_ROLES = ("frame", "id", "x", "y", "kind")
_SEPARATORS = "\t;,|"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_ID = re.compile(r"-?\d+[.,]\d*([eE]\+?\d+)?")
_EVENT_NAMES = (
    "event",
    "event_name",
    "event_type",
    "activity",
    "action_name",
    "behavior",
    "task",
)  # not tracks
_X_AFFIX = re.compile(r"^x(?=_|cent|pos|coord)|(?<=_)x$")
_DERIVATIVE = re.compile(r"vel|acc|gyr|mag|speed|orient|rot|size|^[va]_")
_MISSING_POSITIONS = MISSING_VALUES | LOST_VALUES

_logger = logging.getLogger(__name__)


class TrackRows:
    """A whole table in memory, 40 bytes a row, since rows may be grouped by track instead of by time."""

    def __init__(self, columns: Columns, is_headerless: bool, person_kinds: list[str]) -> None:
        self.units = {  # those that the file states
            role: heading.unit
            for role, (heading, *_) in columns.items()
            if heading.unit and (role in ("x", "y") or (role == "t" and is_time_unit(heading.unit)))
        }
        self.time_role = "t" if "t" in columns else "frame"
        self.times, self.xs, self.ys = array("d"), array("d"), array("d")
        self.lines, self.track_indices = array("q"), array("q")
        self.tracks: dict[tuple[str | None, str, str], int] = {}  # by scene, id and kind
        self.is_headerless = is_headerless
        self.indices = {role: headings[0].column_index for role, headings in columns.items()}
        self._person_kinds = set(map(check_kind, person_kinds))

    def add_row(
        self, cells: list[str], line: int, number_parser: NumberParser, time_parser: TimeParser
    ) -> None:
        if len(self.lines) == MAX_ROWS:
            raise InputError(f"the table has over {MAX_ROWS:,} rows: split it, or save it as JSON lines")
        row = {name: cells[index] for name, index in self.indices.items()}
        if row["x"].lower() in _MISSING_POSITIONS or row["y"].lower() in _MISSING_POSITIONS:
            return
        scene = check_stream(normalize_text(row["scene"])) if "scene" in row else None
        kind = check_kind(row.get("kind", "").rstrip("."))
        track = (scene, _parse_id(row["id"]), "person" if kind in self._person_kinds else kind)
        if self.time_role == "t" and not _NUMBER.fullmatch(row["t"]):
            self.times.append(time_parser.parse_seconds(row["t"]))
        else:
            self.times.append(_parse_number(row, self.time_role, number_parser))
        self.xs.append(_parse_number(row, "x", number_parser))
        self.ys.append(_parse_number(row, "y", number_parser))
        self.lines.append(line)
        self.track_indices.append(self.tracks.setdefault(track, len(self.tracks)))


def _parse_number(row: dict[str, str], name: str, number_parser: NumberParser) -> float:
    with suppress(ValueError):
        number, unit = number_parser.parse_quantity(row[name])
        if unit is None and isfinite(number):
            return number
    raise InputError(
        f"{name} must be a finite number such as 12.5, not {brief(row[name])}; a unit goes in the header"
    )


def is_track_table(lines: list[str], requested: Mapping[str, str]) -> bool:
    """Whether a file's first `lines` start a track table. A header with a speed belongs to telemetry."""
    table = Table(lines, "", _SEPARATORS)
    with suppress(csv.Error):
        has_roles = requested.keys() <= _NAMES.keys()
        return (
            _find_header(table, requested if has_roles else {})
            and "speed" not in "".join(table.header).lower()
        )
    return False


def has_track_rows(lines: list[str], requested: Mapping[str, str]) -> bool:
    """Whether a file's first `lines` hold a position. A notes file may name the columns without any."""
    table = Table(lines, "", _SEPARATORS)
    with suppress(InputError, csv.Error):
        if _find_header(table, requested) and "speed" not in "".join(table.header).lower():
            x_index = _assign_roles(table.header, requested)["x"][0].column_index
            return not table.has_header or any(_NUMBER.match(cells[x_index]) for cells in table)
    return False


def read_rows(
    lines: Iterable[str], source: str, requested: Mapping[str, str], units: Mapping[str, str]
) -> TrackRows:
    if unknown := sorted(requested.keys() - _NAMES.keys()):
        raise UserError(f"--column {unknown[0]}: the columns of tracks are {', '.join(_NAMES)}")
    with Table(lines, source, _SEPARATORS) as table:
        if not _find_header(table, requested):
            options = "--column x=HEADER and so on, or lines of `frame id x y`"
            raise UserError(
                f"{source}: {describe_missing_header(table.first_line, 't (or frame), id, x and y', options)}"
            )
        number_parser = NumberParser(table.separator, units.get(DECIMAL))
        sample = table.peek_rows(SAMPLE_ROW_COUNT)
        headings, columns = _parse_headings(table.header), _assign_roles(table.header, requested, sample)
        if len(columns.get("t", ())) > 1 and not _SCHEMA.is_list("t", headings, requested):
            columns["t"] = select_clock(columns["t"], sample, number_parser, None)
        _SCHEMA.check_columns(headings, columns, requested)
        report_columns(source, columns, list_unassigned_headings(headings, columns))
        if len(columns.get("t", ())) > 1:
            table.join_columns([heading.column_index for heading in columns["t"]], join_time_cells)
            sample = table.peek_rows(SAMPLE_ROW_COUNT)
        rows = TrackRows(columns, not table.has_header, units.get(PERSON, "").split(","))
        if rows.time_role == "frame" and (frame_rate := find_frame_rate(table.preamble)):
            rows.units["frame"] = frame_rate
        number_parser.infer_decimal_mark(row[rows.indices[axis]] for row in sample for axis in "xy")
        time_heading = columns[rows.time_role][0]
        time_format = units["t"] if units.get("t") in TIME_FORMATS else None
        time_parser = TimeParser(number_parser, time_format, "t", time_heading.text)
        time_parser.infer_date_order(get_cells(time_heading, sample))
        missing_marks = find_missing_marks(get_cells(time_heading, sample))
        untimed_count = 0
        for cells in table:
            if cells[time_heading.column_index] in missing_marks:
                untimed_count += 1
            else:
                rows.add_row(cells, table.line, number_parser, time_parser)
    if object_kinds := sorted({kind for *_, kind in rows.tracks} - PERSON_KINDS):
        message = (
            f"{brief(object_kinds)} are objects and get no stream; --unit {PERSON}=KIND makes one a person"
        )
        _logger.info("%s: %s", source, message, extra={"deduplication_key": message})
    if untimed_count:
        _logger.warning("%s: %d rows have the time -1, and were left out", source, untimed_count)
    return rows


def _find_header(table: Table, requested: Mapping[str, str]) -> bool:
    """Only the first line can start a headerless table: below an unknown header, the order is unknown."""
    allows_default_order = all(text == OMITTED for text in requested.values())

    def is_header(cells: list[str]) -> bool:
        if allows_default_order and table.is_first_line and _is_headerless_row(cells):
            return True
        roles = _assign_roles(cells, requested).keys()
        return roles >= {"id", "x", "y"} and bool(roles & {"t", "frame"})

    if not table.find_header(is_header, get_position(requested, "t", "frame")):
        return False
    if allows_default_order and _is_headerless_row(table.header):
        table.set_column_names(list(_HEADERLESS_ROLES[: len(table.header)]))
    return True


def _assign_roles(header: list[str], requested: Mapping[str, str], sample: Rows = ()) -> Columns:
    headings = _parse_headings(header)
    # A requested column also keeps the role of its own name: `--column id=type` leaves it the kind.
    assigned = _SCHEMA.assign_roles(headings, {}, sample) | _SCHEMA.select_columns(headings, requested)
    columns = {role: matches for role, matches in assigned.items() if matches}
    if "t" in columns and "frame" in columns:
        is_unused = is_constant(columns["t"][0], sample) and not is_constant(columns["frame"][0], sample)
        del columns["t" if "frame" in requested or (is_unused and "t" not in requested) else "frame"]
    return columns


def _parse_headings(header: list[str]) -> list[Heading]:
    """Without usual names for the axes, take the only pair such as `x_est` and `y_est` for them."""
    headings = _SCHEMA.parse_headings(header)
    names = {heading.name for heading in headings}
    if names.isdisjoint([*_NAMES["x"].split(), *_EVENT_NAMES]):
        pairs = [
            {name: "x", other: "y"}
            for name in names
            if (other := _X_AFFIX.sub("y", name)) != name and other in names and not _DERIVATIVE.search(name)
        ]
        if len(pairs) == 1:
            return [heading._replace(name=pairs[0].get(heading.name, heading.name)) for heading in headings]
    return headings


def _is_headerless_row(cells: list[str]) -> bool:
    if len(cells) not in (4, 5) or any(_NUMBER.fullmatch(cell) for cell in cells[4:]):
        return False
    is_position = all(_NUMBER.fullmatch(cell) or cell.lower() == "nan" for cell in cells[2:4])
    return is_position and bool(_NUMBER.fullmatch(cells[0]))


@lru_cache(maxsize=4096)
def _parse_id(cell: str) -> str:
    """NumPy writes the id 1 as 1.0, or as 1.000e+00."""
    if _DECIMAL_ID.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return check_text(number, "the id")
    return check_text(normalize_text(cell), "the id")
