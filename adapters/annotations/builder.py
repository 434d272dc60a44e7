"""Build actions, labels and signals from the rows of an action table."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from reprlib import repr as brief

from msgspec.structs import replace

from adapters.annotations.cells import NameParser
from adapters.annotations.columns import CASE_NAMES
from adapters.annotations.labels import Atom, Step, generate_run_labels
from adapters.annotations.phases import Phase, pair_phases
from adapters.annotations.timing import IntervalParser
from adapters.options import RecordingFile
from adapters.tables.columns import Columns, Rows
from adapters.tables.numbers import MISSING_VALUES, NumberParser
from adapters.tables.times import TimeParser
from adapters.values import check_args, check_probability, check_text
from rules.errors import InputError
from rules.events import Action, Event, Label, Signals, get_effective_time

# Keys of --unit: the end of its interval from which an action counts, and the longest gap within a label.
INTERVAL, PAUSE = "interval", "pause"

_MAX_ACTION_DURATION = 3600.0  # s; a longer interval is a sensor's state, such as a pressed bed mat

_logger = logging.getLogger(__name__)


class EventBuilder:
    def __init__(
        self, columns: Columns, file: RecordingFile, numbers: NumberParser, times: IntervalParser, rows: Rows
    ):
        self._columns, self._file = columns, file
        self._number_parser, self._interval_parser = numbers, times
        self._name_parser = NameParser(columns, file, rows)
        units = file.options.units
        self._p_unit = units.get("p") or (columns["p"][0].unit if "p" in columns else None)
        self._max_gap = (
            TimeParser(numbers, role=PAUSE).parse_seconds(units[PAUSE]) if PAUSE in units else None
        )
        if units.get(INTERVAL) not in (None, "start", "end"):
            raise InputError(f"--unit {INTERVAL}={units[INTERVAL]}: give `start` or `end`")
        self._steps: dict[str, list[tuple[Action, Atom | None, Phase]]] = defaultdict(list)
        self._label_marks: list[tuple[Label, Phase]] = []
        self._signals: list[Signals] = []
        self._skipped_count = 0

    def add_row(self, row: list[str]) -> None:
        stream = self._name_parser.get_stream(row)
        t, until = self._interval_parser.parse_interval(row, stream)
        actions, intention, extra_args, action_phase, intention_phase, signals = self._name_parser.get_names(
            row
        )
        if signals:
            self._signals.append(Signals(stream, t, dict(signals)))
        if intention and (intention_phase is not Phase.POINT or not (actions or signals)):
            if until is None and intention_phase is Phase.POINT and not self._name_parser.is_sensor_log:
                raise InputError(
                    "a label with no action needs an end: add a column `until`, or use --column until=HEADER"
                )
            args = check_args(intention[1] + (() if actions else extra_args))
            if until is not None or intention_phase is not Phase.POINT:
                self._label_marks.append(
                    (Label(stream, t, t if until is None else until, intention[0], args), intention_phase)
                )
            intention = None
        elif not (actions or signals):
            # The row belongs to a tier that was not requested, or its sensor is offline.
            if "action" not in self._file.options.columns and not self._name_parser.is_sensor_log:
                raise InputError(
                    "the row names no action: fill it in, remove it, "
                    "or name the column with --column action=HEADER to skip such rows"
                )
            self._skipped_count += 1
        for name, args in actions:
            by, id = self._read_text("by", row), self._read_text("id", row)
            action = Action(
                stream, t, name, check_args(args + extra_args), self._read_probability(row), (), until, by, id
            )
            self._steps[stream].append((action, intention, action_phase))

    def build_events(self) -> list[Event]:
        actions = [action for steps in self._steps.values() for action, _, _ in steps]
        source = self._file.source
        self._interval_parser.check_times(
            [action.t for action in actions], source, "t" in self._file.options.columns
        )
        counts_from_start = self._should_count_from_start(actions)
        labels = sorted(self._pair_labels(), key=lambda label: (label.until, label.intention))
        events: list[Event] = [*labels, *self._signals]
        for marks in self._steps.values():
            if all(a[0].t >= b[0].t for a, b in pairwise(marks)) and marks[0][0].t > marks[-1][0].t:
                marks.reverse()  # The log has its newest row first.
            steps = (
                list(self._pair_actions(marks)) if "phase" in self._columns else [mark[:2] for mark in marks]
            )
            if counts_from_start:
                steps = [(replace(action, until=None), intention) for action, intention in steps]
            steps.sort(key=lambda step: get_effective_time(step[0]))
            events += generate_run_labels([step for step in steps if step[0].by is None], self._max_gap)
            events += [action for action, _ in steps]
        if not events:
            raise InputError("no row names an action: give the right column with --column action=HEADER")
        if self._skipped_count:
            _logger.warning(
                "%s: %d rows give no action or label, and were left out", source, self._skipped_count
            )
        return sorted(events, key=lambda event: (get_effective_time(event), event.stream))

    def _should_count_from_start(self, actions: list[Action]) -> bool:
        """A recognised action is known only at its end, but a sensor reports its state from the start."""
        if INTERVAL in self._file.options.units:
            return self._file.options.units[INTERVAL] == "start"
        durations = [action.until - action.t for action in actions if action.until is not None]
        is_process_log = any(heading.name in CASE_NAMES for heading in self._columns.get("stream", ()))
        is_long = max(durations, default=0) > _MAX_ACTION_DURATION and not is_process_log
        if is_long or (self._name_parser.is_sensor_log and (durations or "phase" in self._columns)):
            message = "%s: the intervals look like a sensor's, so each counts from its start; --unit %s=end undoes that"
            _logger.warning(message, self._file.source, INTERVAL, extra={"deduplication_key": message})
            return True
        return False

    def _pair_actions(self, marks: list[tuple[Action, Atom | None, Phase]]) -> Iterator[Step]:
        """A start or a stop without its partner is an action at that time."""
        marks = sorted(marks, key=lambda mark: mark[0].t)
        stops = pair_phases(((action.action, action.args, action.by), phase) for action, _, phase in marks)
        paired_stops = set(stops.values())
        for index, (action, intention, phase) in enumerate(marks):
            if phase is Phase.OTHER:
                self._skipped_count += 1
            elif index not in paired_stops:
                yield replace(action, until=marks[stops[index]][0].t) if index in stops else action, intention

    def _pair_labels(self) -> Iterator[Label]:
        marks = sorted(self._label_marks, key=lambda mark: mark[0].t)
        stops = pair_phases(((label.stream, label.intention, label.args), phase) for label, phase in marks)
        self._skipped_count += sum(phase is not Phase.POINT for _, phase in marks) - 2 * len(stops)
        for index, (label, phase) in enumerate(marks):
            if index in stops:
                yield replace(label, until=marks[stops[index]][0].t)
            elif phase is Phase.POINT:
                yield label

    def _get_cell(self, role: str, row: list[str]) -> str:
        cell = row[self._columns[role][0].column_index]
        return "" if cell.lower() in MISSING_VALUES else cell

    def _read_text(self, role: str, row: list[str]) -> str | None:
        cell = role in self._columns and self._get_cell(role, row)
        return check_text(cell, role) if cell else None

    def _read_probability(self, row: list[str]) -> float:
        if "p" not in self._columns or not (cell := self._get_cell("p", row)):
            return 1.0
        try:
            p, unit = self._number_parser.parse_quantity(cell)
        except ValueError:
            raise InputError(f"p must be a number from 0 to 1, not {brief(cell)}") from None
        if (unit or self._p_unit) == "%":
            return check_probability(round(p / 100, 12))
        if 1 < p <= 100:
            raise InputError(f"p is from 0 to 1, not {p:g}: for percentages, give --unit p=%")
        return check_probability(p)
