"""Converts third-party MQTT payloads to actions, using the `[[actions]]` tables of the settings."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, product
from typing import Literal

from msgspec import Struct, json

from adapters.feed import Feed
from adapters.payloads import check_size, decode_payload
from adapters.tables.units import SECONDS_PER_UNIT
from adapters.topics import check_topic_filter, find_shared_topic, match_wildcards
from adapters.values import (
    check_args,
    check_name,
    check_probability,
    check_stream,
    list_instants,
    load_zone,
    parse_time,
    scale_unix_time,
)
from rules.errors import InputError, UserError
from rules.events import MAX_ARGS, Action

MAX_ACTIONS = 64  # from one table and one message
MAX_DEVICE_VALUES = 1000  # per stream

_MAX_KEY_LENGTH = 256
_MAX_CLOCK_ERROR = 900.0  # s; a time without an offset that is further from its arrival suggests a wrong zone
_FIELD = re.compile(r"\{([^{}]+)\}")
_STRUCTURED_PAYLOAD = re.compile(rb'(?:\xef\xbb\xbf)?\s*[{\["]|[\x80-\x9f]|[\xde\xdf]\x00')

_logger = logging.getLogger(__name__)

type FieldValue = str | bool | int | float
type ActionAtom = tuple[str, tuple[str, ...]]


class _MissingFieldError(Exception):
    """The message lacks a field that a table reads, so that table does not apply."""


class ActionSource(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[actions]]` table. In a template, `{1}` is the match of the first wildcard, and `{a.b}` a field."""

    topic: str
    stream: str
    action: str
    args: tuple[str, ...] = ()
    when: dict[str, FieldValue | list[FieldValue]] = {}
    per: str | None = None
    repeats: bool = False
    t: str | None = None
    p: str | float | None = None
    counter: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        try:
            check_topic_filter(self.topic, allows_any_depth=True)
            load_zone(self.timezone)
            templates = (
                self.stream,
                self.action,
                *self.args,
                *map(str, (self.per, self.t, self.p, self.counter)),
            )
            if any(brace in _FIELD.sub("", text) for text in templates for brace in "{}"):
                raise InputError("a brace is unmatched; write a field as {name}")
            fields = [*self.when, *(name for text in templates for name in _FIELD.findall(text))]
            wildcard_count = self.topic.count("+") + self.topic.count("#")
            if any(name.isdecimal() and not 1 <= int(name) <= wildcard_count for name in fields):
                raise InputError("{1} stands for the first + or # of the topic, and there are too few")
            if self.counter is not None and not _FIELD.search(self.counter):
                raise InputError('`counter` takes a field in braces, as in "{count}"')
            if not all(name.isdecimal() for name in _FIELD.findall(self.stream)):
                raise InputError("the stream is a fixed name, or takes a level of the topic, as in {1}")
            if len(self.args) > MAX_ARGS:
                raise InputError(f"an action has at most {MAX_ARGS} args")
            check_stream(_FIELD.sub("x", self.stream))
            check_name(_FIELD.sub("x", self.action), "the action")
            check_probability(None if isinstance(self.p, str) else self.p)
        except InputError as error:
            raise UserError(f"actions from {self.topic!r}: {error}") from None

    @property
    def name(self) -> str:
        """Identifies the table in stored state, whatever its position and its other keys."""
        return json.encode([self.topic, self.action, self.args, self.per, self.when], order="sorted").decode()

    def find_stream(self, topic: str) -> str | None:
        """Return the stream of a message on `topic`, or None if `topic` does not match."""
        wildcards = match_wildcards(self.topic, topic)
        if wildcards is None:
            return None
        levels = [wildcard.replace("/", ".") for wildcard in wildcards]
        return _FIELD.sub(lambda field: levels[int(field[1]) - 1], self.stream)


def check_sources(sources: Sequence[ActionSource]) -> None:
    """A message is journalled and queued under one stream, so tables that share a topic must agree on it."""
    for first, second in product(sources, repeat=2):
        shared_topic = find_shared_topic(first.topic, second.topic)
        if shared_topic and first.find_stream(shared_topic) != second.find_stream(shared_topic):
            raise UserError(
                f"actions from {shared_topic!r} go to two streams; give its tables the same `stream`"
            )


def list_topic_filters(sources: Sequence[ActionSource]) -> list[str]:
    """Omit a filter that another covers, since a broker may deliver a message once per matching filter."""
    filters = dict.fromkeys(source.topic for source in sources)
    return [topic for topic in filters if not any(_is_covered(topic, other) for other in filters)]


def _is_covered(topic_filter: str, other: str) -> bool:
    has_depth = "#" not in topic_filter or ("#" in other and other.count("/") <= topic_filter.count("/"))
    return other != topic_filter and has_depth and match_wildcards(other, topic_filter) is not None


def find_mapped_stream(sources: Sequence[ActionSource], topic: str) -> str | None:
    return next((stream for source in sources if (stream := source.find_stream(topic)) is not None), None)


class DeviceValue(Struct, frozen=True):
    """The actions that a device's last message matched in one table."""

    table: str  # ActionSource.name
    topic: str
    key: str  # the value of the table's `per`
    actions: tuple[ActionAtom, ...]
    counter: str | None = None  # the value of the table's `counter`


class MappingState(Struct):
    last_values: list[DeviceValue] = []  # least recently updated first


class MappingFeed(Feed[MappingState]):
    """Devices repeat their whole state in each message, so only an action that the last lacked is emitted."""

    def __init__(self, stream: str, sources: Sequence[ActionSource]) -> None:
        self.stream = stream
        self._sources = sources
        self._last_values: dict[tuple[str, str, str], DeviceValue] = {}
        self._warned_tables: set[str] = set()

    def feed(self, payload: bytes, now: float, topic: str = "") -> list[Action]:
        return self._update_values(payload, topic, now)

    def set_baseline(self, payload: bytes, topic: str) -> None:
        """Take a retained message as the device's state, so that repeating that state is not an action."""
        self._update_values(payload, topic, None)

    def forget_stream(self, stream: str) -> None:
        if stream == self.stream:
            self._last_values.clear()

    def export_state(self) -> MappingState:
        return MappingState(list(self._last_values.values()))

    def import_state(self, state: MappingState) -> None:
        self._last_values = {(last.table, last.topic, last.key): last for last in state.last_values}

    def _update_values(self, payload: bytes, topic: str, now: float | None) -> list[Action]:
        """Return the message's new actions, or none if `now` is None."""
        value, last_values = _decode_device_payload(payload), self._last_values
        actions, updates = [], {}
        for source in self._sources:
            if (wildcards := match_wildcards(source.topic, topic)) is None:
                continue
            message = _DeviceMessage(value, wildcards)
            with suppress(_MissingFieldError):
                key = (source.name, topic, message.expand_scalar(source.per or "")[:_MAX_KEY_LENGTH])
                if not message.meets_conditions(source):
                    updates[key] = DeviceValue(*key, ())
                    continue
                atoms = message.list_actions(source)
                counter = source.counter and message.expand_scalar(source.counter)[:_MAX_KEY_LENGTH]
                last = last_values.get(key)
                # A stored value has no counter if the table had none then.
                previous = (
                    last.actions if last and (counter is None or last.counter in (None, counter)) else ()
                )
                for name, args in atoms:
                    if now is not None and (source.repeats or (name, args) not in previous):
                        t = self._read_time(source, message, now)
                        actions.append(Action(self.stream, t, name, args, message.get_probability(source.p)))
                if source.per and message.has_list_field(source):  # an object may flicker at a zone's edge
                    atoms = tuple(dict.fromkeys(atoms + previous))[:MAX_ACTIONS]
                updates[key] = DeviceValue(*key, atoms, counter)
        for key, update in updates.items():
            last_values.pop(key, None)
            if update.actions:
                last_values[key] = update
        while len(last_values) > MAX_DEVICE_VALUES:
            del last_values[next(iter(last_values))]
        return actions

    def _read_time(self, source: ActionSource, message: _DeviceMessage, now: float) -> float:
        if source.t is None:
            return now
        text = message.expand_scalar(source.t)
        with suppress(ValueError):
            number, unit = float(text), source.time_unit
            return parse_time(round(number * SECONDS_PER_UNIT[unit], 6) if unit else scale_unix_time(number))
        try:
            time = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            raise InputError(
                f"{source.t} is {text[:40]!r}, which is neither a number nor ISO 8601: "
                "leave `t` out of the table to use the arrival time"
            ) from None
        return parse_time(time if time.tzinfo else self._resolve_local_time(source, time, now))

    def _resolve_local_time(self, source: ActionSource, time: datetime, now: float) -> float:
        """Return the instant nearest to `now`. Without `timezone`, `time` is in UTC or in this machine's zone."""
        zones = [load_zone(source.timezone)] if source.timezone else [UTC, None]
        t = min((t for zone in zones for t in list_instants(time, zone)), key=lambda t: abs(t - now))
        if abs(t - now) <= _MAX_CLOCK_ERROR:
            return t
        if source.name not in self._warned_tables:
            self._warned_tables.add(source.name)
            message = (
                "actions from %r: %s is %+.1f h from its arrival; set the table's `timezone`, or remove `t`"
            )
            _logger.warning(message, source.topic, time, (t - now) / 3600)
        return min(t, now)  # A time in the future would expire the stream's intentions.


class _DeviceMessage:
    def __init__(self, value: object, wildcards: list[str]) -> None:
        self._value, self._wildcards = value, wildcards

    def meets_conditions(self, source: ActionSource) -> bool:
        conditions = [(self._get_field(name), _to_list(expected)) for name, expected in source.when.items()]
        return all(
            set(map(_format_value, actual)) & set(map(_format_value, expected))
            for actual, expected in conditions
        )

    def has_list_field(self, source: ActionSource) -> bool:
        paths = (path for template in (source.action, *source.args) for path in _FIELD.findall(template))
        return any(isinstance(self._get_value(path), list) for path in paths)

    def list_actions(self, source: ActionSource) -> tuple[ActionAtom, ...]:
        expansions = map(self.expand_template, (source.action, *source.args))
        choices = list(islice(product(*expansions), MAX_ACTIONS + 1))
        if len(choices) > MAX_ACTIONS:
            raise InputError(f"the message would give over {MAX_ACTIONS} actions")
        atoms = ((check_name(name, "the action"), check_args(tuple(args))) for name, *args in choices)
        return tuple(dict.fromkeys(atoms))

    def expand_template(self, template: str) -> list[str]:
        """Return one string per item of a list field, and none if a field is null or empty."""
        values = [
            [_format_value(item) for item in self._get_field(part) if item not in (None, "")]
            if index % 2
            else [part]
            for index, part in enumerate(_FIELD.split(template))
        ]
        return ["".join(parts) for parts in islice(product(*values), MAX_ACTIONS + 1)]

    def expand_scalar(self, template: str) -> str:
        if len(expansions := self.expand_template(template)) != 1:
            raise InputError(f"{template} must have one value in the message, not {len(expansions)}")
        return expansions[0]

    def get_probability(self, p: str | float | None) -> float:
        try:
            return check_probability(float(self.expand_scalar(p)) if isinstance(p, str) else p)
        except ValueError:
            raise InputError(f"{p} must be a number from 0 to 1") from None

    def _get_field(self, path: str) -> list[object]:
        return _to_list(self._get_value(path))

    def _get_value(self, path: str) -> object:
        if path.isdecimal():
            return self._wildcards[int(path) - 1]
        value = self._value
        if path == "payload" and not isinstance(value, dict):
            return value
        for key in [path] if isinstance(value, dict) and path in value else path.split("."):
            if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            elif isinstance(value, dict) and key in value:
                value = value[key]
            else:
                raise _MissingFieldError
        return value


def _decode_device_payload(payload: bytes) -> object:
    """Decode JSON or MessagePack, or else plain text such as ON."""
    check_size(payload)
    if _STRUCTURED_PAYLOAD.match(payload):
        return decode_payload(payload)
    return payload.decode(errors="replace").strip()


def _to_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list) else [value]


def _format_value(value: object) -> str:
    """Give `1`, `1.0` and the plain text 1 the same string, and likewise `true` and the plain text true."""
    if isinstance(value, dict | list):
        raise InputError("a field that the mapping reads holds an object: name one of its keys, as in a.b")
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
