"""The column roles and units of a telemetry table."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath

from msgspec import Struct

from adapters.options import ReadOptions
from adapters.tables.agreement import select_clock, select_speed
from adapters.tables.columns import (
    OMITTED,
    Columns,
    Heading,
    Rows,
    TableSchema,
    list_unassigned_headings,
    report_columns,
)
from adapters.tables.numbers import NumberParser
from adapters.tables.rows import slugify_text
from adapters.tables.times import is_time_unit
from adapters.tables.units import SPEED_UNITS, TELEMETRY_UNITS, get_si_factor, is_imperial
from adapters.telemetry.car import MAX_EXTRA_SIGNALS
from adapters.values import check_name, check_stream, sanitize_stream_name
from rules.errors import InputError

# The Lyft files give the centres of both cars but not their lengths, so a typical length is assumed.
CAR_LENGTH = 4.5
LYFT_HEADER = ["id", "x_lead", "v_lead", "a_lead", "x_follow", "v_follow", "a_follow", "timestamps"]
_NGSIM_HEADER = ["event", "t_s", "spacing_m", "v_follow_mps", "v_rel_mps", "v_lead_mps"]

_NAMES = {
    "t": "time timestamp timestamps datetime date_time seconds elapsed elapsed_time device_time gps_time",
    "stream": "episode episode_id vehicle vehicle_id car car_id trip trip_id case_id driver driver_id vin",
    "speed": "v velocity vehicle_speed vehicle_speed_sensor speed_obd gps_speed speed_gps ego_speed v_ego "
    "v_follow follower_speed",
    "gap": "spacing range lead_distance distance_ahead distance_to_lead following_distance",
    "lead_speed": "v_lead leader_speed lead_velocity speed_lead",
    "headway": "time_headway thw time_gap",
    "acceleration": "accel acc",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES.items() for name in (role, *names.split())}
_SCHEMA = TableSchema(_NAMES, TELEMETRY_UNITS, unranked_roles=_NAMES.keys())


class SignalColumn(Struct, frozen=True):
    signal: str
    index: int
    factor: float = 1.0


class VehicleColumns(Struct, frozen=True):
    """One car's columns. `stream` is its name, or the index of the column that names it."""

    stream: str | int
    columns: list[SignalColumn]
    positions: tuple[int, int] | None = None  # column indices of the leader's and its own, instead of a gap


class TableLayout(Struct, frozen=True):
    time_index: int
    vehicles: list[VehicleColumns]
    has_episodes: bool = False  # a stream's rows are contiguous, and it ends after the last
    seconds_assumed: bool = False
    si_assumed: bool = False
    time_unit: str | None = None
    joined_time_indices: list[int] = []  # the columns of a time that has several
    is_engine_time: bool = False  # the time is the engine's run time, which resets for each trip


def is_signal_header(header: list[str], requested: Mapping[str, str]) -> bool:
    """Whether `header` names a time and a speed, or is that of a known data set."""
    headings = _parse_headings(header)
    roles = {"t" if heading.name == "date" else _ROLE_BY_NAME.get(heading.name) for heading in headings}
    roles |= {role for role, matches in _SCHEMA.select_columns(headings, requested).items() if matches}
    return {"t", "speed"} <= roles or (not requested and bool(_find_dataset_layout(header, "car")))


def find_layout(
    header: list[str],
    source: str,
    stream: str,
    options: ReadOptions,
    sample: Rows,
    number_parser: NumberParser,
) -> TableLayout:
    """`stream` is for a table that names none. Raise InputError if anything is ambiguous."""
    if not options.columns and not options.units and (layout := _find_dataset_layout(header, stream)):
        return layout
    cell_units = _find_cell_units(sample, number_parser)
    headings = [h._replace(unit=h.unit or cell_units.get(h.column_index)) for h in _parse_headings(header)]
    columns = _assign_signals(headings, options, sample, number_parser)
    layout = _build_layout(columns, stream, options)
    named = {role: matches for role, matches in columns.items() if role in _NAMES or role in options.columns}
    report_columns(source, named, list_unassigned_headings(headings, columns))
    return layout


def _find_cell_units(sample: Rows, number_parser: NumberParser) -> dict[int, str]:
    units = {}
    for row in sample:
        for index, cell in enumerate(row):
            with suppress(ValueError, InputError):
                unit = number_parser.parse_quantity(cell)[1]
                if unit and (unit.lower() in TELEMETRY_UNITS or unit.lower() in SPEED_UNITS):
                    units[index] = unit
    return units


def get_default_stream(source: str, options: ReadOptions) -> str:
    if options.stream:
        return check_stream(options.stream)
    return "car" if source == "-" else sanitize_stream_name(PurePath(source.removesuffix(".gz")).stem)


def is_lyft_first_row(row: list[str]) -> bool:
    """Whether `row` starts a Lyft episode: an id, then a leader at position 0, at time 0."""
    try:
        episode, x_lead, _, _, x_follow, _, _, t = map(float, row[:-1] if row[-1:] == [""] else row)
    except ValueError:
        return False
    return episode.is_integer() and x_follow < x_lead == 0 and t == 0


def _find_dataset_layout(header: list[str], stream: str) -> TableLayout | None:
    """Return the layout of a Lyft, NGSIM or OpenACC table, or None for any other."""
    names = list(map(slugify_text, header))
    indices = {name: index for index, name in enumerate(names)}
    if indices.keys() >= set(LYFT_HEADER):
        columns = [SignalColumn("speed", indices["v_follow"]), SignalColumn("lead_speed", indices["v_lead"])]
        vehicle = VehicleColumns(indices["id"], columns, (indices["x_lead"], indices["x_follow"]))
        return TableLayout(indices["timestamps"], [vehicle], has_episodes=True)
    if indices.keys() >= set(_NGSIM_HEADER):
        roles = {"speed": "v_follow_mps", "gap": "spacing_m", "lead_speed": "v_lead_mps"}
        columns = [SignalColumn(role, indices[name]) for role, name in roles.items()]
        return TableLayout(indices["t_s"], [VehicleColumns(indices["event"], columns)], has_episodes=True)
    # In OpenACC, IVSn is the gap between vehicle n and its follower n + 1.
    followers = []
    for leader in (int(match[1]) for name in names if (match := re.fullmatch(r"ivs(\d{1,3})", name))):
        roles = {"speed": f"speed{leader + 1}", "gap": f"ivs{leader}", "lead_speed": f"speed{leader}"}
        if roles["speed"] in indices:
            columns = [SignalColumn(role, indices[name]) for role, name in roles.items() if name in indices]
            followers.append(VehicleColumns(sanitize_stream_name(f"{stream}-{leader + 1}"), columns))
    return (
        TableLayout(indices["time"], followers, has_episodes=True)
        if followers and "time" in indices
        else None
    )


def _build_layout(columns_by_role: Columns, stream: str, options: ReadOptions) -> TableLayout:
    assigned = {role: matches[0] for role, matches in columns_by_role.items()}
    if unknown := options.units.keys() - assigned.keys():
        raise InputError(f"a unit is given for {min(unknown)}, but no column holds it")
    units = {role: options.units.get(role, heading.unit) for role, heading in assigned.items()}
    if "t" not in options.units and not is_time_unit(units["t"] or "s"):
        units["t"] = None  # a zone or a format
    # Only a table that uses the names of a live sample is known to be in its units.
    si_assumed = units["speed"] is None
    if si_assumed and (slugify_text(assigned["t"].text), slugify_text(assigned["speed"].text)) != (
        "t",
        "speed",
    ):
        raise _build_unit_error("speed", assigned["speed"], "km/h, mph or m/s")
    if "lead_speed" in units:
        units["lead_speed"] = units["lead_speed"] or units["speed"]
    if "gap" in units and units["gap"] is None and is_imperial(units["speed"]):
        raise _build_unit_error("gap", assigned["gap"], "m or ft")

    stream_heading = assigned.pop("stream", None)
    time = assigned.pop("t")
    columns = {
        role: SignalColumn(role, h.column_index, _get_factor(role, units[role], options))
        for role, h in assigned.items()
    }
    vehicle = VehicleColumns(
        stream if stream_heading is None else stream_heading.column_index, list(columns.values())
    )
    return TableLayout(
        time.column_index,
        [vehicle],
        seconds_assumed=units["t"] is None,
        si_assumed=si_assumed,
        time_unit=units["t"],
        joined_time_indices=[heading.column_index for heading in columns_by_role["t"]],
        is_engine_time=time.name in ("engine_runtime", "engine_run_time"),
    )


def _assign_signals(
    headings: list[Heading], options: ReadOptions, sample: Rows, number_parser: NumberParser
) -> Columns:
    requested = {check_name(role, "a signal name"): text for role, text in options.columns.items()}
    assigned = _SCHEMA.assign_roles(headings, requested, sample)
    if "t" not in assigned and (
        dates := [h for h in list_unassigned_headings(headings, assigned) if h.name == "date"]
    ):
        assigned["t"] = dates
    for role, select in ("t", select_clock), ("speed", select_speed):
        if len(assigned.get(role, ())) > 1 and not _SCHEMA.is_list(role, headings, requested):
            assigned[role] = select(assigned[role], sample, number_parser, options.units.get(role))
    _SCHEMA.check_columns(headings, assigned, requested)
    if missing := {"t", "speed"} - assigned.keys():
        raise InputError(f"no column is left for {min(missing)}: use --column {min(missing)}=HEADER")
    if any(role not in _NAMES and text != OMITTED for role, text in requested.items()):
        return assigned
    omitted = {"id", *(role for role, text in requested.items() if text == OMITTED)}
    extra_headings = [h for h in list_unassigned_headings(headings, assigned) if h.name not in omitted]
    if len(extra_headings) > MAX_EXTRA_SIGNALS:
        raise InputError(
            f"{len(extra_headings)} further columns are too many (the limit is {MAX_EXTRA_SIGNALS}): "
            "name those you need with --column SIGNAL=HEADER"
        )
    for heading in extra_headings:
        name = slugify_text(heading.text) if heading.name in assigned else heading.name
        name = f"{name}_{heading.column_index + 1}" if name in assigned else name
        assigned[check_name(name, "a column name")] = [heading]
    return assigned


def _get_factor(role: str, unit: str | None, options: ReadOptions) -> float:
    """An extra signal in an unknown unit, such as rpm or %, is not converted."""
    if unit is None or not (role in _NAMES or role in options.units or unit.lower() in TELEMETRY_UNITS):
        return 1.0
    return get_si_factor(role, unit)


def _build_unit_error(role: str, heading: Heading, choices: str) -> InputError:
    return InputError(
        f"the column {heading.text!r} could be in {choices}: write the unit in its header, "
        f"as in '{heading.text} ({choices.split()[0].rstrip(',')})', or use --unit {role}=UNIT"
    )


def _parse_headings(header: list[str]) -> list[Heading]:
    return [_resolve_brackets(heading) for heading in _SCHEMA.parse_headings(header)]


def _resolve_brackets(heading: Heading) -> Heading:
    """Brackets may hold part of a name, as in `Speed (OBD)`, or a time's zone or format, instead of a unit."""
    name, _, suffix = heading.name.rpartition("_")
    if heading.unit is None and suffix in SPEED_UNITS and _ROLE_BY_NAME.get(name) in ("speed", "lead_speed"):
        return heading._replace(name=name, unit=suffix)
    if heading.unit is None or heading.unit.lower() in TELEMETRY_UNITS:
        return heading
    if slugify_text(heading.text) in _ROLE_BY_NAME:
        return heading._replace(name=slugify_text(heading.text), unit=None)
    return heading._replace(unit=None) if _ROLE_BY_NAME.get(heading.name) == "t" else heading
