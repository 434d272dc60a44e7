"""Parse times into seconds: numbers in any unit, clock times, and dates in ISO 8601 or a local format."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from reprlib import repr as brief

lazy from dateutil import parser

from adapters.tables.numbers import NumberParser
from adapters.tables.units import DAY, SECONDS_PER_UNIT, parse_frame_rate
from adapters.values import MAX_TIME, default_zone, list_instants, parse_time, scale_unix_time
from rules.errors import InputError

# Values of `--unit t=` that are formats instead of units.
DATE_ORDERS, CLOCK_FORMATS = ("dmy", "mdy"), ("h:mm", "m:ss")
WALL_CLOCK, ELAPSED = "clock", "elapsed"
TIME_FORMATS = (*DATE_ORDERS, *CLOCK_FORMATS, WALL_CLOCK, ELAPSED)

_MAX_DISORDER = 60.0  # s by which rows may be out of order without implying that the clocks went back
_UNIX_EPOCH_SERIAL_DAY = 25569  # spreadsheets count days from 1899
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?(?:\s*([ap])\.?m\.?)?", re.IGNORECASE)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_LOCAL_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)\b")
_FULL_DATE = re.compile(r"\d{4}([./-])\d\d?\1\d|[a-z]{3}.*\b\d{4}\b", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]?(\d*)[eE]\+?(\d+)")
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def is_time_unit(text: str) -> bool:
    return text.lower() in (*SECONDS_PER_UNIT, *TIME_FORMATS) or parse_frame_rate(text) is not None


def is_clock_time(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def join_time_cells(cells: list[str]) -> str:
    """Join a time that is spread over several columns.

    >>> join_time_cells(["25.03.2024", "8:00:05"]), join_time_cells(["2024", "3", "25", "8", "0"])
    ('25.03.2024 08:00:05', '2024-03-25 08:00')
    """
    if len(cells) >= 3 and all(cell[:1].isdigit() and ":" not in cell for cell in cells):
        parts = [cell.zfill(2) for cell in cells]
        return f"{'-'.join(parts[:3])} {':'.join(parts[3:])}".strip()
    date = cells[0].removesuffix(" 00:00:00")
    return " ".join([date, *(cell.zfill(8) if cell.count(":") == 2 else cell for cell in cells[1:])]).strip()


class TimeParser:
    """`unit` is from the header or `--unit ROLE=`. It may list several specifiers, as in `m:ss,elapsed`.

    A time without an offset is in `default_zone`, unless `heading` names UTC. In the hour that repeats when the
    clocks go back, it is the instant that keeps the rows in order.
    """

    def __init__(
        self, number_parser: NumberParser, unit: str | None = None, role: str = "t", heading: str = ""
    ) -> None:
        self._zone = (
            UTC if re.search(r"(?<![a-z])(?i:utc|gmt)(?![a-z+-])|UTC$", heading) else default_zone.get()
        )
        self.is_descending = False
        self.reset_order()
        self._number_parser, self._role = number_parser, role
        self.specifiers = [specifier.strip().lower() for specifier in unit.split(",")] if unit else []
        self._factor = None
        for specifier in self.specifiers:
            if rate := parse_frame_rate(specifier):
                self._factor = 1 / rate
            elif specifier in SECONDS_PER_UNIT:
                self._factor = SECONDS_PER_UNIT[specifier]
            elif specifier not in TIME_FORMATS:
                choices = ", ".join(("s, ms, us, ns, min, h, days, 25fps", *TIME_FORMATS))
                raise InputError(f"{specifier!r} is not a unit of {role}: use one of {choices}")
        self._date_order = next((item for item in self.specifiers if item in DATE_ORDERS), None)
        self.assumed_seconds = False  # whether the last cell was a bare number, and nothing gave its unit

    def reset_order(self) -> None:
        self.previous_time: float | None = None  # of the last cell without an offset
        self.backward_step_count = 0
        self.repeated_time: datetime | None = None  # one that goes back as if the clocks of another zone did

    def infer_date_order(self, cells: Iterable[str]) -> None:
        """Take the order of day and month from the first unambiguous date, such as 25/03/2024."""
        for cell in cells:
            if self._date_order:
                return
            if date := _LOCAL_DATE.match(cell):
                self._date_order = _detect_date_order(date)

    def parse_seconds(self, cell: str) -> float:
        """
        >>> times = TimeParser(NumberParser(";"))
        >>> [times.parse_seconds(cell) for cell in ("1,5", "1500 ms", "0:01:30", "2.1.1970 00:00")]
        [1.5, 1.5, 90.0, 86400.0]
        """
        self.assumed_seconds = False
        if _ISO_TIME.match(cell):  # fast path for the most common date format
            try:
                return self._convert_date(datetime.fromisoformat(cell))
            except ValueError, InputError:
                pass
        elif ":" not in cell:
            try:
                number, unit = self._number_parser.parse_quantity(cell)
                if unit is None or unit.lower() in SECONDS_PER_UNIT:
                    return parse_time(self._convert_number(cell, number, unit))
            except ValueError:
                pass
        if clock := _CLOCK.fullmatch(cell):
            return self._parse_clock(clock)
        with suppress(ValueError):
            return self._convert_date(datetime.fromisoformat(cell.upper()))
        return self._convert_date(self._parse_date(cell))

    def _convert_date(self, date: datetime) -> float:
        if date.tzinfo:
            return parse_time(date)
        t, later = list_instants(date, self._zone)
        sign = -1 if self.is_descending else 1
        if self.is_descending:
            t, later = later, t
        if (previous := self.previous_time) is not None and (step := sign * (previous - t)) > _MAX_DISORDER:
            if sign * (previous - later) <= _MAX_DISORDER:
                t = later
            else:
                self.backward_step_count += 1
                if step < 3600 and date.hour < 4:
                    self.repeated_time = self.repeated_time or date
        self.previous_time = t
        return parse_time(t)

    def _convert_number(self, cell: str, number: float, unit: str | None) -> float:
        if number > 1e8 and (rounded := _ROUNDED.fullmatch(cell)) and len(rounded[1]) < 9:
            raise InputError(
                f"a spreadsheet has rounded the time to {cell}: export it again with all its digits, "
                f"or take another column with --column {self._role}=HEADER"
            )
        factor = SECONDS_PER_UNIT[unit.lower()] if unit else self._factor
        if factor is None:
            self.assumed_seconds = abs(number) < MAX_TIME
            return scale_unix_time(number)
        if factor == DAY and _UNIX_EPOCH_SERIAL_DAY < number < MAX_TIME / DAY:
            seconds = round((number - _UNIX_EPOCH_SERIAL_DAY) * DAY, 3)
            return self._convert_date(datetime(1970, 1, 1) + timedelta(seconds=seconds))
        return number if factor == 1.0 else round(number * factor, 6)

    def _parse_clock(self, clock: re.Match[str]) -> float:
        first, second, third, fraction, meridiem = clock.groups()
        hours, minutes, seconds = int(first), int(second), int(third or 0)
        if meridiem:
            hours = hours % 12 + (12 if meridiem.lower() == "p" else 0)
        elif third is None and (fraction or "m:ss" in self.specifiers):
            hours, minutes, seconds = 0, hours, minutes
        elif third is None and "h:mm" not in self.specifiers:
            raise InputError(
                f"{clock[0]} could be hours and minutes, or minutes and seconds: "
                f"give --unit {self._role}=h:mm or --unit {self._role}=m:ss"
            )
        return float(f"{hours * 3600 + minutes * 60 + seconds}.{fraction or 0}")

    def _parse_date(self, cell: str) -> datetime:
        error = InputError(f"{brief(cell)} is not a time: give seconds, H:MM:SS or ISO 8601")
        if date := _LOCAL_DATE.match(cell):
            order = self._date_order = self._date_order or _detect_date_order(date)
            if order is None and int(date[1]) != int(date[3]):
                raise InputError(
                    f"{date[0]} could have the day or the month first: "
                    f"give --unit {self._role}=dmy or --unit {self._role}=mdy"
                )
            day, month = (date[1], date[3]) if order == "dmy" else (date[3], date[1])
            if int(month) > 12:
                raise InputError(
                    f"{date[0]} has no month {month}, if the dates are {order}: use one date order"
                )
            year = datetime.strptime(date[4], "%Y" if len(date[4]) == 4 else "%y").year
            cell = f"{year}-{month:0>2}-{day:0>2} {cell[date.end() :].lstrip(', T')}"
            with suppress(ValueError):
                return datetime.fromisoformat(cell)
        elif len(cell) > 100 or not _FULL_DATE.search(cell):
            raise error
        # dateutil reads GMT+8 the POSIX way, as eight hours behind; loggers mean ahead.
        text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", cell)
        try:
            with warnings.catch_warnings(action="ignore"):
                parsed, reparsed = (
                    parser.parse(text, default=day, tzinfos=_get_utc_offset) for day in _DEFAULT_DATES
                )
            parsed.utcoffset()  # raises ValueError if it is a day or more
        except ValueError, OverflowError:
            raise error from None
        if parsed != reparsed:  # a missing part of the date was taken from the default
            raise error
        return parsed


def _get_utc_offset(zone: str | None, offset: int | None) -> int | None:
    """An abbreviation such as CET is accepted only if it is that of `default_zone`, in winter or in summer."""
    if offset is None and zone is not None:
        for month in (1, 7):
            time = datetime.now(UTC).replace(month=month, day=1).astimezone(default_zone.get())
            if time.tzname() == zone:
                return int((time.utcoffset() or timedelta()).total_seconds())
        raise InputError(f"the zone {zone} is ambiguous: write it as +01:00, or give --timezone NAME")
    return offset


def _detect_date_order(date: re.Match[str]) -> str | None:
    if int(date[3]) > 12:
        return "mdy"
    return "dmy" if int(date[1]) > 12 or date[2] == "." else None
