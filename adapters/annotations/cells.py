"""Parse the names in a row of an action table: its stream, actions, intention and arguments."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from adapters.annotations.columns import SENSOR_NAMES
from adapters.annotations.labels import Atom
from adapters.annotations.phases import Phase, parse_phase, split_phase
from adapters.options import RecordingFile
from adapters.tables.columns import Columns, Rows
from adapters.tables.numbers import LOST_VALUES, MISSING_VALUES
from adapters.values import check_args, check_name, check_signal, check_stream
from rules.errors import InputError

_CALL = re.compile(r"(\w+)\((.*)\)")
_NUMBER = re.compile(r"-?\d{1,15}([.,]\d+)?")
# `Na` and `nan` may be objects, so only the spellings that programs write for no value count.
_MISSING_ARGS = frozenset(("", "-", "?", "null", "Null", "NULL", "nil", "NaN", "NA", "n/a", "N/A", "#N/A"))

_logger = logging.getLogger(__name__)


class RowNames(NamedTuple):
    actions: tuple[Atom, ...]
    intention: Atom | None
    args: tuple[str, ...]
    action_phase: Phase
    intention_phase: Phase
    signals: dict[str, float | None]  # a sensor's numeric state


class NameParser:
    """Few combinations of names occur, so `get_stream` and `get_names` cache their results."""

    def __init__(self, columns: Columns, file: RecordingFile, rows: Rows) -> None:
        self._columns, self._file = columns, file
        self._indices = defaultdict(
            list, {role: [h.column_index for h in hs] for role, hs in columns.items()}
        )
        self.is_sensor_log = "action" in columns and columns["action"][0].name in SENSOR_NAMES
        self._stream_headings = [
            h for h in columns.get("stream", ()) if any(row[h.column_index] for row in rows)
        ]
        self._has_reported_nan = False
        self._actions = actions = self._list_distinct(rows, "action")
        # Tiers are columns of which a row fills any, as opposed to the parts of one name.
        self._has_tiers = len(self._indices["action"]) > 1 and any(not a[0] and any(a) for a in actions)
        self._numeric_sensors = set() if self._has_tiers else self._find_numeric_sensors(actions)
        intentions = {" ".join(filter(None, cells)) for cells in self._list_distinct(rows, "intention")} - {
            ""
        }
        phases = {split_phase(text)[1] for text in intentions}
        self._has_marked_intentions = phases == {Phase.START, Phase.STOP}
        marks = self._list_distinct(rows, "phase", "intention") if "phase" in columns else set()
        self._is_phase_of_intention = (
            len(marks) > 1 and all(bool(m[0]) == any(m[1:]) for m in marks) and not all(m[0] for m in marks)
        )
        self.get_stream = self._memoize_reader(self._read_stream, "stream")
        self.get_names = self._memoize_reader(self._read_names, "action", "intention", "args", "phase")

    def _list_distinct(self, rows: Rows, *roles: str) -> set[tuple[str, ...]]:
        indices = [index for role in roles for index in self._indices[role]]
        return {
            tuple(map(_blank_if_missing, cells))
            for cells in {tuple(map(row.__getitem__, indices)) for row in rows}
        }

    def _find_numeric_sensors(self, actions: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
        """Return the sensors whose states, in the last of the action's columns, are measurements."""
        states = defaultdict(set)
        for cells in actions if len(self._indices["action"]) > 1 else ():
            if cells[-1] and cells[-1].lower() not in LOST_VALUES:
                states[cells[:-1]].add(cells[-1])
        return {
            sensor
            for sensor, values in states.items()
            if all(map(_NUMBER.fullmatch, values))
            and not {float(value.replace(",", ".")) for value in values} <= {0, 1}
            and (self.is_sensor_log or any(not value.lstrip("-").isdigit() for value in values))
        }

    def _memoize_reader[T](self, read: Callable[[list[str]], T], *roles: str) -> Callable[[list[str]], T]:
        indices = [index for role in roles for index in self._indices[role]]
        cache: dict[tuple[str, ...], T] = {}

        def read_cached_value(row: list[str]) -> T:
            if (cells := tuple(map(row.__getitem__, indices))) not in cache:
                cache[cells] = read(row)
            return cache[cells]

        return read_cached_value

    def _read_stream(self, row: list[str]) -> str:
        cells = [" ".join(row[heading.column_index].split()) for heading in self._stream_headings]
        if not all(cells) and (any(cells) or not self._file.options.stream):
            raise InputError(
                f"{self._stream_headings[cells.index('')].text!r} is blank: "
                "fill it in, remove the row, or give --column stream=-"
            )
        return check_stream(".".join(filter(None, cells)) or self._file.stream)

    def _read_names(self, row: list[str]) -> RowNames:
        cells = tuple(_blank_if_missing(row[index]) for index in self._indices["action"])
        texts = list(cells) if self._has_tiers else [" ".join(filter(None, cells))]
        signals: dict[str, float | None] = {}
        is_lost = len(cells) > 1 and not self._has_tiers and cells[-1].lower() in LOST_VALUES
        if cells[:-1] in self._numeric_sensors:
            name = check_name(" ".join(cells[:-1]), "the sensor")
            texts, value = [], float(cells[-1].replace(",", ".")) if cells[-1] and not is_lost else None
            signals[name] = check_signal(value, name)
        elif is_lost or (self.is_sensor_log and not cells[-1]):
            texts = []
        texts = [text.rstrip(".") if (text.rstrip("."),) in self._actions else text for text in texts]
        actions = tuple(_parse_atom(text, "the action") for text in texts if text)
        intention = " ".join(
            filter(None, (_blank_if_missing(row[index]) for index in self._indices["intention"]))
        )
        action_phase, intention_phase = self._read_phase(row), Phase.POINT
        if self._has_marked_intentions:
            intention, intention_phase = split_phase(intention)
        elif self._is_phase_of_intention or not actions:
            action_phase, intention_phase = Phase.POINT, action_phase
        intention_atom = _parse_atom(intention, "the intention") if intention else None
        return RowNames(actions, intention_atom, self._read_args(row), action_phase, intention_phase, signals)

    def _read_phase(self, row: list[str]) -> Phase:
        cell = row[self._indices["phase"][0]] if "phase" in self._columns else ""
        if (phase := parse_phase(cell)) is None:
            raise InputError(
                f"{cell[:60]!r} is neither a start nor a stop: correct it, or give --column phase=-"
            )
        return phase

    def _read_args(self, row: list[str]) -> tuple[str, ...]:
        cells = [(h.name, row[h.column_index]) for h in self._columns.get("args", ())]
        lists = (_split_items(cell) if name in ("args", "arguments") else (cell,) for name, cell in cells)
        args = tuple(item for items in lists for item in items if item not in _MISSING_ARGS)
        if "nan" in args and not self._has_reported_nan:
            self._has_reported_nan = True
            _logger.warning(
                "%s: 'nan' is read as an object; blank it if it means no value", self._file.source
            )
        return args


def _blank_if_missing(cell: str) -> str:
    return "" if cell.lower() in MISSING_VALUES else cell


def _parse_atom(text: str, description: str) -> Atom:
    if call := _CALL.fullmatch(text):
        return check_name(call[1], description), check_args(_split_items(call[2]))
    return check_name(text, description), ()


def _split_items(cell: str) -> tuple[str, ...]:
    """
    >>> _split_items("['rag#2', 'sink']"), _split_items("rag#2; sink")
    (('rag#2', 'sink'), ('rag#2', 'sink'))
    """
    return tuple(item for part in re.split("[,;|]", cell.strip("[]")) if (item := part.strip(" '\"")))
