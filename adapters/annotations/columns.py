"""The column roles of an action table."""

import re
from collections.abc import Mapping
from itertools import pairwise

from adapters.annotations.phases import is_phase_column
from adapters.tables.agreement import select_clock
from adapters.tables.columns import (
    Columns,
    Heading,
    Rows,
    TableSchema,
    describe_missing_header,
    get_cells,
    get_position,
    list_unassigned_headings,
)
from adapters.tables.numbers import NumberParser
from adapters.tables.rows import SAMPLE_ROW_COUNT, Table
from adapters.tables.times import is_clock_time, is_time_unit
from adapters.tables.units import SECONDS_PER_UNIT
from rules.errors import InputError, UserError

CASE_NAMES = ("case_id", "case_concept_name", "caseid", "case")  # the stream of a process log
SENSOR_NAMES = (
    "sensor",
    "sensor_name",
    "sensor_id",
    "device",
    "device_name",
    "device_id",
    "entity",
    "entity_id",
)

# `id` has no default name, since a column called `id` often numbers people or rows. `phase` is found by its values.
_NAMES = {
    "t": "t start start_time start_timestamp started started_at begin begin_time onset time timestamp "
    "time_stamp time_timestamp datetime date_time event_time time_of_day when seconds complete_timestamp "
    "start_frame frame",
    "date": "date day start_date",
    "until": "until end end_time end_timestamp ended ended_at stop stop_time stop_timestamp finish end_frame "
    "stop_frame complete_timestamp time_timestamp",
    "duration": "duration",
    "action": "action action_name verb concept_name behavior behaviour event event_name event_type step label "
    "activity activity_name",
    "intention": "intention intent goal activity task label",
    "p": "p confidence probability prob",
    "by": "by",
    "id": "",
    "phase": "",
    "stream": "stream person person_id user user_id participant participant_id subject subject_id worker "
    f"worker_id operator resident session session_id episode episode_id video video_id trial {' '.join(CASE_NAMES)}",
    "args": "args arguments arg argument object noun item thing target tool arg1 arg2 arg3 arg4 "
    "arg_1 arg_2 arg_3 arg_4",
}
_SCHEMA = TableSchema(
    _NAMES,
    unit_suffixes={*SECONDS_PER_UNIT, "utc"},
    unranked_roles=("stream", "args"),
    multi_column_roles=("stream", "args"),
    joinable_roles=("t", "until", "action", "intention"),
    has_slug_suffixes=True,
)
_UNAMBIGUOUS_NAMES = {"action", "verb", "intention"}
_LABEL_NAMES = ("label", "activity", "activity_name")  # an action in some tables, and an intention in others
_STATE_NAMES = ("state", "status", "value", "message", "reading")
_HEADER_FORMATS = {"hh:mm": "h:mm", "mm:ss": "m:ss", "dd/mm/yyyy": "dmy", "mm/dd/yyyy": "mdy", "%": "%"}
_TIME_FORMAT_SUFFIX = re.compile(r" - (?:hh:mm:)?ss[.:]\w+$")
_DATE = re.compile(r"\d{1,4}[-./]\w{1,3}[-./]\d{1,4}")
_MIN_LABEL_RUN = 5  # the mean number of rows that one value spans


def is_action_header(header: list[str], strict: bool = False) -> bool:
    """Whether `header` names a time and an action. `strict` ignores names that other tables use too."""
    names = {heading.name for heading in parse_headings(header)}
    loose_names = {*_NAMES["action"].split(), *_NAMES["intention"].split(), *SENSOR_NAMES}
    return bool(
        names & (_UNAMBIGUOUS_NAMES if strict else loose_names) and names & {*_NAMES["t"].split(), "date"}
    )


def find_event_field(name: str) -> str | None:
    """Return the field of an action that a column called `name` would fill."""
    return next((role for role in ("args", "p", "until", "stream") if name in _NAMES[role].split()), None)


def has_required_columns(header: list[str], requested: Mapping[str, str]) -> bool:
    headings = parse_headings(header)
    roles = _SCHEMA.assign_roles(headings, requested).keys()
    has_action = roles & {"action", "intention"} or any(heading.name in SENSOR_NAMES for heading in headings)
    return bool(roles & {"t", "date"} and has_action)


def check_roles(requested: Mapping[str, str]) -> None:
    if unknown := sorted(requested.keys() - _NAMES.keys()):
        raise UserError(f"--column {unknown[0]}: the columns of actions are {', '.join(_NAMES)}")


def infer_positions(table: Table, requested: Mapping[str, str]) -> dict[str, str]:
    """Return the `--column` options of a table without a recognised header, or raise UserError.

    Only a start, perhaps an end, and one column of text are unambiguous.
    """
    time_position = get_position(requested, "t")
    is_located = table.find_header(lambda header: True, time_position or 1)
    if is_located and time_position:
        headings = parse_headings(table.header)
        _SCHEMA.check_columns(headings, _SCHEMA.assign_roles(headings, requested), requested)
    if not is_located or table.has_header:
        options = "--column t=HEADER with --column action=HEADER, or with --column speed=HEADER for a car"
        raise UserError(
            f"{table.source}: {describe_missing_header(table.first_line, 'a time and an action', options)}"
        )
    sample = table.peek_rows(SAMPLE_ROW_COUNT)
    first_row, times, index = sample[0], list[str](), 0
    while index < len(first_row) - 1 and len(times) < 2 and first_row[index][:1].isdigit():
        has_two_cells = bool(_DATE.fullmatch(first_row[index])) and is_clock_time(first_row[index + 1])
        times.append(f"{index + 1},{index + 2}" if has_two_cells else str(index + 1))
        index += 2 if has_two_cells else 1
    has_one_name = index == len(first_row) - 1 and not first_row[index][:1].isdigit()
    has_known_times = len(times) == 1 or (len(times) == 2 and _are_intervals(sample))
    positions = dict(zip(("t", "until"), times if has_known_times else times[:1] or ["1"], strict=False))
    positions |= {"action": str(index + 1)} | dict(requested)
    if has_known_times and not time_position and (has_one_name or "action" in requested):
        return positions
    cells = ", ".join(f"{n}={cell[:30]!r}" for n, cell in enumerate(first_row[:20], 1))
    options = " ".join(f"--column {role}={text}" for role, text in positions.items())
    raise UserError(
        f"{table.source}: it has no header, and its columns are {cells}: give their positions, as in {options}"
    )


def find_columns(
    header: list[str],
    requested: Mapping[str, str],
    sample: Rows,
    number_parser: NumberParser,
    time_unit: str | None,
) -> Columns:
    """Assign the roles by name, and correct them by the values in `sample`. Raise InputError if it is ambiguous."""
    headings = parse_headings(header)
    columns = _SCHEMA.assign_roles(headings, requested, sample)
    if "t" not in columns and "date" in columns:
        columns["t"] = columns.pop("date")
    for role in ("t", "until", "duration"):
        if len(columns.get(role, ())) > 1 and not _SCHEMA.is_list(role, headings, requested):
            columns[role] = select_clock(columns[role], sample, number_parser, time_unit)
    _SCHEMA.check_columns(headings, columns, requested)
    if "t" not in columns:
        raise InputError("no column is left for the time: use --column t=HEADER")
    if "action" not in requested:
        columns = _correct_action(headings, columns, requested, sample)
    if "phase" not in requested:
        phases = [
            h
            for h in list_unassigned_headings(headings, columns)
            if is_phase_column(h.name, get_cells(h, sample))
        ]
        columns |= {"phase": phases[:1]} if phases else {}
    return columns


def parse_headings(header: list[str]) -> list[Heading]:
    """Keep only units that are time units, time formats or `%`."""
    headings = _SCHEMA.parse_headings([_TIME_FORMAT_SUFFIX.sub("", text) for text in header])
    return [
        h._replace(
            text=header[h.column_index],
            unit=h.unit if h.unit is None or is_time_unit(h.unit) else _HEADER_FORMATS.get(h.unit.lower()),
        )
        for h in headings
    ]


def _are_intervals(sample: Rows) -> bool:
    """Whether two leading columns of numbers are starts and ends, as opposed to ids or durations."""
    try:
        starts, ends = ([float(row[index]) for row in sample] for index in (0, 1))
    except ValueError:
        return bool(_DATE.match(sample[0][0]) or is_clock_time(sample[0][0]))
    return all(start <= end <= 3 * max(starts) for start, end in zip(starts, ends, strict=True))


def _correct_action(
    headings: list[Heading], columns: Columns, requested: Mapping[str, str], sample: Rows
) -> Columns:
    """Take the action from a sensor's column if there is no other, or if the other is a label or a phase."""
    action = columns.get("action", [None])[0]
    if action and action.name.startswith("event") and is_phase_column(action.name, get_cells(action, sample)):
        others = [heading for heading in headings if heading != action]
        if "action" in (reassigned := _SCHEMA.assign_roles(others, requested, sample)):
            kept = {role: matches for role, matches in columns.items() if role != "intention"}
            return kept | {role: reassigned[role] for role in ("action", "intention") if role in reassigned}
    unassigned = list_unassigned_headings(headings, columns)
    sensor = [h for name in SENSOR_NAMES for h in unassigned if h.name == name][:1]
    sensor += [h for h in unassigned if sensor and h.name in _STATE_NAMES][:1]
    if action is None:
        is_label_table = "intention" in columns and columns.keys() & {"until", "duration"}
        return columns | {"action": sensor} if sensor and not is_label_table else columns
    if action.name not in _LABEL_NAMES:
        return columns
    run_count = _count_runs([action, *columns.get("args", ())], sample)
    is_sparse = not all(get_cells(action, sample))
    if sensor and (is_sparse or _count_runs(sensor, sample) >= max(2 * run_count, 4)):
        has_intention = "intention" in columns or "intention" in requested
        return columns | {"action": sensor} | ({} if has_intention else {"intention": [action]})
    if len(sample) >= _MIN_LABEL_RUN * max(run_count, 4):
        varying = [h for h in unassigned if h.name != "id" and _count_runs([h], sample) > 3 * run_count]
        if varying:
            raise InputError(
                f"{action.text!r} stays the same over many rows while {varying[0].text!r} changes, so it may be a "
                f"label: give --column action={varying[0].column_index + 1} if so, or --column "
                f"action={action.column_index + 1} if each row is an action, or --format tracks for positions"
            )
    return columns


def _count_runs(headings: list[Heading], sample: Rows) -> int:
    values = ([row[heading.column_index] for heading in headings] for row in sample)
    return 1 + sum(a != b for a, b in pairwise(values))
