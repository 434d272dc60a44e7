"""Logs with one reading a row, as the Car Scanner app writes them: SECONDS, PID, VALUE and UNITS."""

from collections.abc import Iterator, Mapping

from adapters.tables.numbers import NumberParser
from adapters.tables.rows import Table, slugify_text
from adapters.tables.times import TimeParser
from adapters.tables.units import TELEMETRY_UNITS, get_si_factor
from adapters.telemetry.car import CORE_SIGNALS, MAX_EXTRA_SIGNALS, Car, check_value
from adapters.values import check_name
from rules.errors import InputError, UserError
from rules.events import Event

_HEADER = ["seconds", "pid", "value", "units"]
# The app names each reading in the language of the phone.
_SPEED_PIDS = ("vehicle_speed", "скорость_автомобиля")


def is_readings_header(header: list[str]) -> bool:
    return [slugify_text(cell) for cell in header[:4]] == _HEADER


def read_readings(
    table: Table, numbers: NumberParser, stream: str, pid_by_signal: Mapping[str, str]
) -> Iterator[Event]:
    """If `pid_by_signal` names any signal other than the speed, the PIDs that it omits are skipped."""
    names = dict.fromkeys(() if "speed" in pid_by_signal else _SPEED_PIDS, "speed") | {
        slugify_text(p): s for s, p in pid_by_signal.items()
    }
    car, times, signal_names = Car(stream), TimeParser(numbers), set()
    for time_cell, pid, cell, unit, *_ in table:
        name = names.get(slugify_text(pid)) or (
            None if pid_by_signal.keys() - {"speed"} else slugify_text(pid)[:128]
        )
        t = times.parse_seconds(time_cell)
        if car.t is not None and t < car.t:
            raise InputError(f"time goes back from {car.t} to {t}: sort the rows")
        try:
            value = numbers.parse_quantity(cell)[0]
        except ValueError:
            continue  # a non-numeric reading, such as the state of the fuel system
        if name:
            signal_names.add(name := check_name(name, "a PID"))
            if len(signal_names) > MAX_EXTRA_SIGNALS:
                raise InputError("there are too many PIDs: name those you need with --column SIGNAL=PID")
            factor = (
                get_si_factor(name, unit) if name in CORE_SIGNALS or unit.lower() in TELEMETRY_UNITS else 1.0
            )
            yield from car.observe_sample(t, {name: check_value(name, value * factor)})
    if "speed" not in signal_names:
        raise UserError(f"{table.source}: no PID is the vehicle's speed: name it with --column speed=PID")
