"""Choose among columns that measure the same quantity, such as two clocks, if their values agree."""

from collections.abc import Callable
from statistics import median

from adapters.tables.columns import Heading, Rows, get_cells
from adapters.tables.numbers import NumberParser
from adapters.tables.times import TimeParser, is_time_unit
from adapters.tables.units import get_si_factor
from rules.errors import InputError

_MAX_CLOCK_DRIFT = 2.0  # s; a clock may have a resolution of one second
_MAX_SPEED_ERROR, _MAX_RELATIVE_SPEED_ERROR = 1.0, 0.1
_MIN_UNIX_TIME = 1e9

type Series = dict[int, float]  # by row index


def select_clock(
    candidates: list[Heading], sample: Rows, number_parser: NumberParser, unit: str | None
) -> list[Heading]:
    """If the clocks run alike, return the one with dates and the finest resolution, else all `candidates`."""
    series = {}
    for heading in candidates:
        heading_unit = heading.unit if heading.unit and is_time_unit(heading.unit) else None
        time_parser = TimeParser(number_parser, unit or heading_unit)
        time_parser.infer_date_order(get_cells(heading, sample))
        series[heading] = _parse_series(heading, sample, time_parser.parse_seconds)

    def is_agreement(pairs: list[tuple[float, float]]) -> bool:
        offset = median(a - b for a, b in pairs)
        return sum(abs(a - b - offset) <= _MAX_CLOCK_DRIFT for a, b in pairs) > 0.8 * len(pairs)

    return _select_headings(
        series, is_agreement, lambda times: (max(times) >= _MIN_UNIX_TIME, len(set(times)))
    )


def select_speed(
    candidates: list[Heading], sample: Rows, number_parser: NumberParser, unit: str | None
) -> list[Heading]:
    """If the speeds agree, return the one with the most values, else all `candidates`."""
    if unit is None and len({heading.unit is None for heading in candidates}) > 1:
        return candidates
    series = {}
    for heading in candidates:
        numbers = _parse_series(heading, sample, lambda cell: number_parser.parse_quantity(cell)[0])
        try:
            factor = get_si_factor("speed", unit or heading.unit or "m/s")
        except InputError:
            return candidates
        series[heading] = {index: number * factor for index, number in numbers.items()}

    def is_agreement(pairs: list[tuple[float, float]]) -> bool:
        count = sum(abs(a - b) <= max(_MAX_SPEED_ERROR, _MAX_RELATIVE_SPEED_ERROR * abs(a)) for a, b in pairs)
        return count > 0.5 * len(pairs)

    return _select_headings(series, is_agreement, lambda speeds: (len(speeds),))


def _parse_series(heading: Heading, sample: Rows, parse: Callable[[str], float]) -> Series:
    series = {}
    for index, cell in enumerate(get_cells(heading, sample)):
        try:
            series[index] = parse(cell)
        except ValueError, InputError:
            continue
    return series


def _select_headings(
    series: dict[Heading, Series],
    is_agreement: Callable[[list[tuple[float, float]]], bool],
    get_preference: Callable[[list[float]], tuple[int, ...]],
) -> list[Heading]:
    """A column that is unreadable or constant is ignored if another varies."""
    usable = [heading for heading, values in series.items() if len(set(values.values())) > 1]
    if not (usable := usable or [heading for heading, values in series.items() if values]):
        return list(series)
    best = max(usable, key=lambda heading: get_preference(list(series[heading].values())))
    for other in usable:
        pairs = [
            (value, series[other][index]) for index, value in series[best].items() if index in series[other]
        ]
        if not (pairs and is_agreement(pairs)):
            return usable
    return [best]
