"""Read a telemetry table as events."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from reprlib import repr as brief

from msgspec.structs import replace

from adapters.options import DEFAULT_OPTIONS, ReadOptions
from adapters.tables.columns import MIN_CONSTANT_ROWS, describe_missing_header, get_position
from adapters.tables.numbers import DECIMAL, LOST_VALUES, MISSING_VALUES, NumberParser, find_missing_marks
from adapters.tables.rows import SAMPLE_ROW_COUNT, Table
from adapters.tables.times import TimeParser, is_clock_time, join_time_cells
from adapters.tables.units import DAY, TELEMETRY_UNITS, get_si_factor
from adapters.telemetry.car import CORE_SIGNALS, Car, Values, check_value, parse_signal_value
from adapters.telemetry.columns import (
    CAR_LENGTH,
    LYFT_HEADER,
    SignalColumn,
    TableLayout,
    VehicleColumns,
    find_layout,
    get_default_stream,
    is_lyft_first_row,
    is_signal_header,
)
from adapters.telemetry.readings import is_readings_header, read_readings
from adapters.telemetry.slope import MAX_DROPOUT
from adapters.values import check_stream
from rules.errors import InputError, UserError
from rules.events import End, Event, normalize_text

_MAX_UNITLESS_SPEED = 70.0  # m/s; a speed above it that has no unit is more likely in km/h
_MIN_TIME_STEP = 0.0005  # s; a spreadsheet's dates count in days
_MAX_IMPLAUSIBLE_STEPS = 10

_logger = logging.getLogger(__name__)


def is_telemetry_header(row: list[str], columns: Mapping[str, str]) -> bool:
    return is_lyft_first_row(row) or is_readings_header(row) or is_signal_header(row, columns)


def read_telemetry(
    lines: Iterable[str], source: str, options: ReadOptions = DEFAULT_OPTIONS, stream: str | None = None
) -> Iterator[Event]:
    """Yield the events of the CSV file `source`, as a live feed would. Raise UserError for bad input.

    `stream` is for a table that names none, and defaults to that of `options` or the file's name.
    """
    stream = stream or get_default_stream(source, options)

    def is_header(row: list[str]) -> bool:
        is_lyft = table.is_first_line and is_lyft_first_row(row)
        return is_lyft or is_readings_header(row) or is_signal_header(row, options.columns)

    with Table(lines, source) as table:
        if not table.find_header(is_header, get_position(options.columns, "t")):
            message = describe_missing_header(
                table.first_line, "a time and a speed", "--column t=HEADER --column speed=HEADER"
            )
            raise UserError(f"{source}: {message}")
        if is_lyft_first_row(table.header):
            table.set_column_names(LYFT_HEADER)
        number_parser = NumberParser(table.separator, options.units.get(DECIMAL))
        sample = table.peek_rows(SAMPLE_ROW_COUNT)
        if not sample:
            raise InputError("the table has no rows under its header; check whatever wrote it")
        number_parser.infer_decimal_mark(cell for row in sample for cell in row)
        if is_readings_header(table.header):
            yield from read_readings(table, number_parser, stream, options.columns)
            return
        options = replace(options, units={key: unit for key, unit in options.units.items() if key != DECIMAL})
        layout = find_layout(table.header, source, stream, options, sample, number_parser)
        if len(layout.joined_time_indices) > 1:
            table.join_columns(layout.joined_time_indices, join_time_cells)
            sample = table.peek_rows(SAMPLE_ROW_COUNT)
        indices = [vehicle.stream for vehicle in layout.vehicles if isinstance(vehicle.stream, int)]
        has_default_stream = options.stream or not any(row[index] for row in sample for index in indices)
        header_line = table.line
        reader = _TelemetryRowReader(
            layout, table.header, number_parser, sample, stream if has_default_stream else ""
        )
        for row in table:
            yield from reader.read_row(row)
        table.line = header_line
        reader.check_totals()
        yield from reader.end_episodes()
    if reader.untimed_count:
        _logger.warning("%s: %d rows have no readable time, and were left out", source, reader.untimed_count)


class _TelemetryRowReader:
    def __init__(
        self,
        layout: TableLayout,
        header: list[str],
        number_parser: NumberParser,
        sample: list[list[str]],
        default_stream: str,
    ) -> None:
        self._layout, self._header, self._number_parser = layout, header, number_parser
        self._time_parser = TimeParser(number_parser, layout.time_unit, "t", header[layout.time_index])
        self._time_parser.infer_date_order(row[layout.time_index] for row in sample)
        self._cars: dict[str, Car] = {}
        self._implausible_count: int | None = 0 if layout.seconds_assumed else None
        self._default_stream = default_stream  # for a blank cell, which is an error if this is empty
        self._missing_times = find_missing_marks(row[layout.time_index] for row in sample)
        self._sample_count = self._step_count = 0
        self._last_step = 0.0
        self._has_speed = False
        self._spellings: dict[str, str] = {}  # the first of the stream names that look alike
        self.untimed_count = 0

    def check_totals(self) -> None:
        if not self._has_speed:
            raise InputError(
                "no row has both a time and a speed: check --column t=HEADER --column speed=HEADER"
            )
        if self._sample_count >= MIN_CONSTANT_ROWS and not self._step_count:
            raise InputError(
                f"{self._header[self._layout.time_index]!r} never changes, so it is no time: "
                "give the right column with --column t=HEADER"
            )
        if self._implausible_count and self._last_step < _MIN_TIME_STEP:
            raise self._build_step_error()

    def _build_step_error(self) -> InputError:
        return InputError(
            f"rows are {self._last_step:g} apart, so the times are unlikely to be seconds: "
            "use --unit t=ms for milliseconds, --unit t=days for a spreadsheet's dates, or --unit t=s"
        )

    def read_row(self, row: list[str]) -> Iterator[Event]:
        if (row_time := self._parse_time(row[self._layout.time_index])) is None:
            self.untimed_count += 1
            return
        for vehicle in self._layout.vehicles:
            stream = vehicle.stream
            if isinstance(stream, int):
                stream = self._parse_stream(row[stream])
                if self._layout.has_episodes and stream not in self._cars:
                    yield from self.end_episodes()
            if values := self._parse_values(vehicle, row):
                car = self._cars.get(stream) or self._cars.setdefault(stream, Car(stream))
                t = row_time
                if car.t is not None and t < car.t and self._layout.is_engine_time:
                    yield End(stream, car.t, True)
                    car = self._cars[stream] = Car(stream)
                elif car.t is not None:
                    if t < car.t and is_clock_time(row[self._layout.time_index]):
                        t += DAY * round((car.t - t) / DAY)  # past midnight
                    self._check_step(car.t, t)
                yield from car.observe_sample(t, values)

    def end_episodes(self) -> Iterator[Event]:
        if self._layout.has_episodes:
            yield from (End(car.stream, car.t, True) for car in self._cars.values() if car.t is not None)
            self._cars.clear()

    def _parse_stream(self, cell: str) -> str:
        if not (
            name := self._spellings.setdefault(normalize_text(cell), " ".join(cell.split()))
            or self._default_stream
        ):
            raise InputError(
                "the row names no stream: fill it in, or give --stream NAME or --column stream=-"
            )
        if self._layout.has_episodes:
            with suppress(ValueError):  # Lyft writes episode 3 as 3.000000000000000000e+00
                number, unit = self._number_parser.parse_quantity(name)
                name = name if unit else f"{number:.15g}"
        return check_stream(name)

    def _parse_time(self, cell: str) -> float | None:
        """Return None for an unreadable engine run time, which an OBD adapter may omit or corrupt, or -1."""
        if cell in self._missing_times:
            return None
        if self._layout.is_engine_time and not (is_clock_time(cell) or cell.replace(".", "", 1).isdigit()):
            return None
        seconds = self._time_parser.parse_seconds(cell)
        if not self._time_parser.assumed_seconds:
            self._implausible_count = None
        return seconds

    def _check_step(self, previous_t: float, t: float) -> None:
        self._sample_count += 1
        self._step_count += t > previous_t
        if t < previous_t:
            remedy = (
                "give --timezone NAME if the clocks went back, " if self._time_parser.repeated_time else ""
            )
            raise InputError(
                f"time goes back from {previous_t} to {t}: {remedy}sort the rows, or use --column stream=HEADER"
            )
        if self._implausible_count is not None and t > previous_t:
            self._last_step = t - previous_t
            is_plausible = _MIN_TIME_STEP <= self._last_step <= MAX_DROPOUT
            self._implausible_count = None if is_plausible else self._implausible_count + 1
            if self._implausible_count == _MAX_IMPLAUSIBLE_STEPS:
                raise self._build_step_error()

    def _parse_values(self, vehicle: VehicleColumns, row: list[str]) -> Values:
        """Return the row's signals. A blank cell is a value that was not measured, and None is a lost signal."""
        values: Values = {}
        for column in vehicle.columns:
            cell = row[column.index]
            if cell.lower() in LOST_VALUES:
                values[column.signal] = None
            elif (value := self._parse_value(column, cell)) is not None:
                values[column.signal] = value
        speed = values.get("speed")
        if speed is None:
            return {
                name: value for name, value in values.items() if name == "speed" or name not in CORE_SIGNALS
            }
        self._has_speed = True
        if self._layout.si_assumed and speed > _MAX_UNITLESS_SPEED:
            raise InputError(
                f"a speed of {speed:g} is implausible in m/s: say which unit, as in --unit speed=km/h"
            )
        if vehicle.positions:
            lead, follower = (self._parse_value(SignalColumn("gap", i), row[i]) for i in vehicle.positions)
            values["gap"] = None if lead is None or follower is None else lead - follower - CAR_LENGTH
        return values

    def _parse_value(self, column: SignalColumn, cell: str) -> float | None:
        is_measured = column.signal in CORE_SIGNALS
        if cell.lower() in MISSING_VALUES:
            return None
        try:
            if cell.isalpha():
                return check_value(column.signal, parse_signal_value(cell, switch=not is_measured))
            value, unit = self._number_parser.parse_quantity(cell)
            is_converted = unit and (is_measured or unit.lower() in TELEMETRY_UNITS)
            factor = get_si_factor(column.signal, unit) if unit and is_converted else column.factor
            return check_value(column.signal, value * factor)
        except ValueError:
            if is_measured:
                raise InputError(
                    f"{self._header[column.index]!r} must be a number, not {brief(cell)}"
                ) from None
            return None  # a column of text, such as a gear or a remark
