"""Read a table of actions and labels as events, in time order."""

import logging
from collections.abc import Iterable, Iterator, Mapping

from adapters.annotations import epic, homeassistant
from adapters.annotations.builder import INTERVAL, PAUSE, EventBuilder
from adapters.annotations.columns import (
    check_roles,
    find_columns,
    has_required_columns,
    infer_positions,
    parse_headings,
)
from adapters.annotations.spellings import CASE, unify_spellings
from adapters.annotations.timing import IntervalParser
from adapters.options import RecordingFile
from adapters.tables.columns import Columns, get_position, list_unassigned_headings, report_columns
from adapters.tables.numbers import DECIMAL, NumberParser
from adapters.tables.rows import Table
from adapters.tables.times import is_clock_time, join_time_cells
from adapters.tables.units import find_frame_rate
from rules.errors import InputError, UserError
from rules.events import Event

MAX_ROWS = 1_000_000

_SAMPLE_ROW_COUNT = 2000  # rows by which the roles are checked; one label may span hundreds
_NUMERIC_ROLES = ("t", "until", "duration", "p")
_UNIT_KEYS = (*_NUMERIC_ROLES, DECIMAL, CASE, INTERVAL, PAUSE)

_logger = logging.getLogger(__name__)


def read_actions(lines: Iterable[str], file: RecordingFile) -> Iterator[Event]:
    """Read the whole table, since rows may be in any order."""
    source, requested, units = file.source, file.options.columns, file.options.units
    if unknown := sorted(units.keys() - _UNIT_KEYS):
        raise UserError(f"--unit {unknown[0]}: a table of actions has units for {', '.join(_UNIT_KEYS)}")
    check_roles(requested)
    with Table(lines, source) as table:
        time_position = get_position(requested, "t")
        if not table.find_header(
            lambda row: has_required_columns(row, _add_defaults(row, requested)), time_position
        ):
            requested = infer_positions(table, requested)
        header_line, sample = table.line, table.peek_rows(_SAMPLE_ROW_COUNT)
        if not sample:
            raise InputError("the table has no rows under its header; check whatever wrote it")
        number_parser = NumberParser(table.separator, units.get(DECIMAL))
        columns = find_columns(
            table.header, _add_defaults(table.header, requested), sample, number_parser, units.get("t")
        )
        is_history = homeassistant.is_header(table.header) and "action" not in requested
        is_epic = bool(epic.get_column_options(table.header))
        if is_history:
            columns["action"] += [h for h in parse_headings(table.header) if h.name == "state"]
        unread = (
            [] if is_history or is_epic else list_unassigned_headings(parse_headings(table.header), columns)
        )
        report_columns(source, columns, unread, " (--column stream=HEADER or args=HEADER reads one)")
        numbered_rows = _read_rows(table, columns, sample[0], keeps_all_columns=is_epic)
        table.line = header_line
        rows = [row for _, row in numbered_rows]
        if is_epic:
            epic.replace_with_class_names(table.header, rows, source)
        unify_spellings(
            rows, [h.column_index for r in ("stream", "args") for h in columns.get(r, ())], units.get(CASE)
        )
        indices = [headings[0].column_index for role, headings in columns.items() if role in _NUMERIC_ROLES]
        number_parser.infer_decimal_mark(row[index] for row in rows for index in indices)
        interval_parser = IntervalParser(columns, units, number_parser, rows, find_frame_rate(table.preamble))
        timed_rows = [item for item in numbered_rows if interval_parser.has_time(item[1])]
        if not timed_rows:
            raise InputError(
                "every time is -1, which marks a missing value: give another with --column t=HEADER"
            )
        if untimed_count := len(rows) - len(timed_rows):
            _logger.warning("%s: %d rows have the time -1, and were left out", source, untimed_count)
        if is_history:
            history = homeassistant.StateHistory(table.header, rows, file.stream, number_parser)
            for table.line, row in timed_rows:
                history.add_row(interval_parser.parse_interval(row, file.stream)[0], row)
            return history.generate_events()
        builder = EventBuilder(columns, file, number_parser, interval_parser, rows)
        for table.line, row in timed_rows:
            builder.add_row(row)
        table.line = header_line
        return iter(builder.build_events())


def _add_defaults(header: list[str], requested: Mapping[str, str]) -> dict[str, str]:
    defaults = homeassistant.COLUMN_OPTIONS if homeassistant.is_header(header) else {}
    return epic.get_column_options(header) | defaults | dict(requested)


def _read_rows(
    table: Table, columns: Columns, first_row: list[str], keeps_all_columns: bool
) -> list[tuple[int, list[str]]]:
    """Return each row with its line, up to the last column that is read. Reduce each time to one column."""
    widths = {role: 1 + max(h.column_index for h in headings) for role, headings in columns.items()}
    width = len(table.header) if keeps_all_columns else max(widths.values())
    # Without a header, a row may simply end where it has no more to say.
    table.min_width = (
        width
        if table.has_header
        else max(widths["t"], columns.get("action", columns["t"])[0].column_index + 1)
    )
    if len(columns["t"]) == 2 and is_clock_time(first_row[columns["t"][1].column_index]):
        columns["date"], columns["t"] = columns["t"][:1], columns["t"][1:]  # The date applies to an end too.
    for role in ("t", "until"):
        if len(columns.get(role, ())) > 1:
            table.join_columns([heading.column_index for heading in columns[role]], join_time_cells)
    rows = []
    for row in table:
        rows.append((table.line, row[:width]))
        if len(rows) > MAX_ROWS:
            raise InputError(f"the table has over {MAX_ROWS:,} rows: split it, or save it as JSON lines")
    return rows
