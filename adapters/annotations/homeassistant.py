"""The CSV file that Home Assistant's History page downloads: a row for each state of each entity."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite

from adapters.tables.numbers import LOST_VALUES, NumberParser
from adapters.tables.rows import slugify_text
from adapters.values import check_name, check_signal
from rules.events import Action, Event, Signals, normalize_name

COLUMN_OPTIONS = {"t": "last_changed", "action": "entity_id"}

_HEADER = {"entity_id", "state", "last_changed"}
_DATE = re.compile(r"\d{4}-\d\d-\d\dT")


def is_header(row: list[str]) -> bool:
    return {slugify_text(cell) for cell in row} >= _HEADER


class StateHistory:
    def __init__(
        self, header: list[str], rows: list[list[str]], stream: str, number_parser: NumberParser
    ) -> None:
        names = [slugify_text(cell) for cell in header]
        self._entity_index, self._state_index = names.index("entity_id"), names.index("state")
        self._stream, self._number_parser = stream, number_parser
        states = {(row[self._entity_index], normalize_name(row[self._state_index])) for row in rows}
        self._slug_counts = Counter((entity, slugify_text(state)) for entity, state in states)
        self._states: list[tuple[float, str, str, Event | None]] = []

    def add_row(self, t: float, row: list[str]) -> None:
        entity, state = row[self._entity_index], row[self._state_index]
        # A button's sensor returns to no state after each press.
        if entity.endswith("_action") and state.lower() in ("none", "unknown"):
            state = ""
        event = self._build_event(t, entity, state) if state and state.lower() not in LOST_VALUES else None
        self._states.append((t, entity, state.lower(), event))

    def generate_events(self) -> Iterator[Event]:
        """Yield state changes. The export's initial states and a return from an outage are not actions."""
        states = sorted(self._states, key=lambda state: state[:2])
        last_states: dict[str, str] = {}
        signal_names: dict[str, str] = {}  # of the entities that have a numeric value now
        for t, entity, state, event in states:
            if not isinstance(event, Signals) and entity in signal_names:
                del last_states[entity]
                yield Signals(self._stream, t, {signal_names.pop(entity): None})
            if state not in LOST_VALUES and last_states.get(entity) != state:
                last_states[entity] = state
                if isinstance(event, Signals):
                    (signal_names[entity],) = event.signals
                    yield event
                elif event and t > states[0][0]:
                    yield event

    def _build_event(self, t: float, entity: str, state: str) -> Event:
        name = check_name(slugify_text(re.sub(r"(?i)^(binary_)?sensor\.", "", entity)), "the entity")
        if _DATE.match(state):  # the state of a button or a scene is its last activation time
            return Action(self._stream, t, name)
        with suppress(ValueError):
            if isfinite(value := self._number_parser.parse_quantity(state)[0]):
                return Signals(self._stream, t, {name: check_signal(value, name)})
        slug = slugify_text(state)
        if not slug or self._slug_counts[entity, slug] > 1:  # Only symbols distinguish it, as in `Vol+`.
            slug = normalize_name(state)
        return Action(self._stream, t, check_name(f"{name}_{slug}"[:128], "the state"))
