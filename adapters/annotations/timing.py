"""Parse each row's start and end time, resolving ambiguous cells from the whole column."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from statistics import median

from adapters.tables.columns import MIN_CONSTANT_ROWS, Columns
from adapters.tables.numbers import MISSING_VALUES, NumberParser, find_missing_marks
from adapters.tables.times import ELAPSED, WALL_CLOCK, TimeParser, is_clock_time, join_time_cells
from adapters.tables.units import DAY
from rules.errors import InputError

_MAX_BACKWARD_STEP = 3600.0  # seconds; a clock time that is this much before the last may be of the next day
_SPREADSHEET_DATES = (36526, 54789)  # the years 2000 to 2049, in days
_MAX_SERIAL_DATE_STEP = 0.05  # days; over an hour, whereas 0.05 s between actions is implausible
_MAX_CLOCK_CHANGES = 3  # a file that goes back more often is not in time order

_logger = logging.getLogger(__name__)


class IntervalParser:
    def __init__(
        self,
        columns: Columns,
        units: Mapping[str, str],
        number_parser: NumberParser,
        rows: list[list[str]],
        frame_rate: str | None,
    ):
        self._indices = {role: headings[0].column_index for role, headings in columns.items()}
        self._heading = start = columns["t"][0]
        unit = units.get("t") or start.unit or (frame_rate if start.name.endswith("frame") else None)
        if unit is None and start.name.endswith("frame"):
            raise InputError(f"{start.text!r} counts frames: give their rate, as in --unit t=25fps")
        self._time_parsers = {"t": TimeParser(number_parser, unit, "t", start.text)}
        for role in columns.keys() & {"until", "duration"}:
            role_unit = units.get(role) or columns[role][0].unit or (unit if role == "until" else None)
            self._time_parsers[role] = TimeParser(number_parser, role_unit, role, columns[role][0].text)
        date_indices = [self._indices[role] for role in ("t", "date", "until") if role in self._indices]
        for time_parser in self._time_parsers.values():
            time_parser.infer_date_order(row[index] for index in date_indices for row in rows)
        self._missing_marks = find_missing_marks(row[start.column_index] for row in rows)
        with suppress(InputError):
            first, last = (self._parse_time("t", row) for row in (rows[0], rows[-1]))
            self._time_parsers["t"].is_descending = first > last + _MAX_BACKWARD_STEP
        self._time_parsers["t"].reset_order()
        self._last_times: dict[str, float] = {}
        self._day_offsets: dict[str, float] = {}

    def has_time(self, row: list[str]) -> bool:
        return row[self._indices["t"]] not in self._missing_marks

    def parse_interval(self, row: list[str], stream: str) -> tuple[float, float | None]:
        if not row[self._indices["t"]]:
            raise InputError("the row has no time: fill it in, or remove the row")
        t = self._parse_time("t", row)
        until = None
        is_time_of_day = is_clock_time(row[self._indices["t"]])
        if self._has_value("until", row):
            self._time_parsers["until"].previous_time = t
            until = self._parse_time("until", row)
            if is_time_of_day and t - until > DAY / 2:
                until += DAY
        elif self._has_value("duration", row):
            until = round(t + self._time_parsers["duration"].parse_seconds(row[self._indices["duration"]]), 6)
        if until is not None and until < t:
            raise InputError(
                "the row ends before it starts: correct its times, or leave ends out with --column until=-"
            )
        offset = self._update_day_offset(stream, t) if is_time_of_day and "date" not in self._indices else 0.0
        return t + offset, None if until is None else until + offset

    def check_times(self, starts: list[float], source: str, is_requested: bool) -> None:
        """`is_requested` means that `--column` named the time, so that it may be constant."""
        distinct, time_parser = sorted(set(starts)), self._time_parsers["t"]
        if len(distinct) == 1 and len(starts) >= MIN_CONSTANT_ROWS and not is_requested:
            raise InputError(
                f"{self._heading.text!r} never changes, so it is no time: give the right column with "
                f"--column t=HEADER, or --column t={self._heading.column_index + 1} if all happened at once"
            )
        if time_parser.repeated_time and time_parser.backward_step_count <= _MAX_CLOCK_CHANGES:
            _logger.warning(
                "%s: the time steps back by under an hour at %s, and the rows were sorted; if the clocks went back "
                "then, give the log's zone with --timezone NAME to keep their order",
                source,
                time_parser.repeated_time,
            )
        if not self._time_parsers["t"].assumed_seconds or len(distinct) < 2:
            return
        are_dates = _SPREADSHEET_DATES[0] <= distinct[0] and distinct[-1] < _SPREADSHEET_DATES[1]
        if are_dates and median(b - a for a, b in pairwise(distinct)) < _MAX_SERIAL_DATE_STEP:
            raise InputError("the times look like a spreadsheet's dates: give --unit t=days, or --unit t=s")

    def _has_value(self, role: str, row: list[str]) -> bool:
        cell = row[self._indices[role]] if role in self._indices else ""
        return cell.lower() not in MISSING_VALUES and cell not in self._missing_marks

    def _parse_time(self, role: str, row: list[str]) -> float:
        cell = row[self._indices[role]]
        if "date" in self._indices and is_clock_time(cell):
            cell = join_time_cells([row[self._indices["date"]], cell])
        return self._time_parsers[role].parse_seconds(cell)

    def _update_day_offset(self, stream: str, t: float) -> float:
        specifiers = self._time_parsers["t"].specifiers
        last = self._last_times.get(stream, t)
        self._last_times[stream] = t
        if t < last - _MAX_BACKWARD_STEP and ELAPSED not in specifiers:
            if WALL_CLOCK not in specifiers:
                raise InputError(
                    f"the clock goes back by {(last - t) / 3600:.1f} h: add a date column, or give "
                    f"--unit t={','.join([*specifiers, WALL_CLOCK])} if a new day begins, "
                    f"or --unit t={','.join([*specifiers, ELAPSED])} if the rows are out of order"
                )
            self._day_offsets[stream] = self._day_offsets.get(stream, 0.0) + DAY
        return self._day_offsets.get(stream, 0.0)
