"""Encode and decode events. If any event in a message is invalid, the whole message is rejected."""

from reprlib import repr as brief
from typing import Any

import msgspec

from adapters.payloads import MAX_PAYLOAD, convert_value, decode_payload, is_messagepack
from adapters.values import (
    Scalar,
    check_args,
    check_name,
    check_probability,
    check_signal,
    check_stream,
    check_text,
    parse_time,
)
from rules.errors import InputError
from rules.events import (
    FEEDBACK_RESULTS,
    MAX_ALTERNATIVES,
    Action,
    ActionAlternative,
    Control,
    End,
    Event,
    Fact,
    Feedback,
    Heartbeat,
    Label,
    Signals,
)
from rules.scenes import Scene

__all__ = [
    "check_stream",
    "decode_control",
    "decode_events",
    "decode_feedback",
    "decode_payload",
    "decode_record",
    "encode_event",
    "encode_lines",
    "parse_time",
]

MAX_SIGNALS = 64
MAX_ETA = 86400.0
# Recognisers round their probabilities: eight with three decimals can exceed 1 by this much.
_ROUNDING_TOLERANCE = 0.004
KIND_KEYS = ("action", "fluent", "signals", "alive", "end", "intention", "result", "paused")


class _WireAlternative(msgspec.Struct, gc=False):
    action: str
    args: tuple[Scalar, ...] | None = None
    p: float | None = None


class _WireEvent(msgspec.Struct, gc=False):
    """The keys of every kind of event. A null equals an omitted key."""

    stream: str | int | None = None
    t: Any = None
    action: str | None = None
    args: tuple[Scalar, ...] | None = None
    p: float | None = None
    id: Scalar | None = None
    until: Any = None
    by: Scalar | None = None
    alternatives: tuple[_WireAlternative, ...] | None = None
    fluent: str | None = None
    holds: bool | None = None
    signals: dict[str, float | bool | None] | None = None
    alive: bool | None = None
    end: bool | None = None
    intention: str | None = None
    result: str | None = None
    eta: float | None = None
    paused: bool | None = None


class _StrictWireEvent(_WireEvent, forbid_unknown_fields=True):
    """Forbids unknown keys, so that a message needs no depth check."""


_json_decoder = msgspec.json.Decoder(_StrictWireEvent | list[_StrictWireEvent])
_messagepack_decoder = msgspec.msgpack.Decoder(_StrictWireEvent | list[_StrictWireEvent])
_encoder = msgspec.json.Encoder()


def decode_events(payload: bytes, stream: str, now: float) -> list[Event]:
    """Decode the event, or array of events, in a message on `stream`'s topic.

    >>> decode_events(b'{"action": "Pick Up", "args": ["rag#2"]}', "kitchen", 12.5)[0].action
    'pick_up'
    """
    return _decode_message(payload, check_stream(stream), now)


def decode_record(record: bytes, default_stream: str) -> list[Event]:
    """Decode a file's record, in which an event must have a time and may name any stream."""
    return _decode_message(record, default_stream, None)


def decode_feedback(payload: bytes, stream: str, now: float) -> Feedback:
    message = decode_payload(payload)
    if isinstance(message, dict) and message.get("result") is not None:
        event = _build_event(message, check_stream(stream), now)
        if isinstance(event, Feedback):
            return event
    raise InputError("feedback is one object, with the assist's `id` and a `result`")


def decode_control(payload: bytes, stream: str, now: float) -> Control:
    message = decode_payload(payload)
    if isinstance(message, dict) and (message.get("paused"), message.get("holds")) != (None, None):
        event = _build_event(message, check_stream(stream), now)
        if isinstance(event, Control):
            return event
    raise InputError("a control message is one object, with either `paused`, or `intention` and `holds`")


def encode_event(event: Event | Scene) -> bytes:
    return _encoder.encode(event)


def encode_lines(events: list[Event | Scene]) -> bytes:
    return _encoder.encode_lines(events)


def _decode_message(payload: bytes, stream: str, now: float | None) -> list[Event]:
    message = _parse_payload(payload)
    if not isinstance(message, list):
        return [_build_event(message, stream, now)]
    events: list[Event] = []
    try:
        for item in message:
            events.append(_build_event(item, stream, now))
    except InputError as error:
        raise InputError(f"event {len(events) + 1} of {len(message)}: {error}") from None
    return events


def _parse_payload(payload: bytes) -> object:
    """Try the typed decoder first. The generic one is slower, but allows extra keys and explains errors."""
    if len(payload) <= MAX_PAYLOAD:
        try:
            return (_messagepack_decoder if is_messagepack(payload) else _json_decoder).decode(payload)
        except msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError:
            pass
    return decode_payload(payload)


def _build_event(item: object, stream: str, now: float | None) -> Event:
    wire = item if type(item) is _StrictWireEvent else convert_value(item, _WireEvent)
    if wire.stream is not None and wire.stream != stream:
        event_stream = check_stream(str(wire.stream))
        if now is not None and event_stream != stream:
            raise InputError(f"the event names the stream {event_stream!r}, but its topic names {stream!r}")
        stream = event_stream
    until = None if wire.until is None else parse_time(wire.until)
    if wire.t is not None:
        t = parse_time(wire.t)
    elif now is not None:
        t = now if until is None else min(now, until)
    else:
        raise InputError("a recorded event needs a time: add `t`")
    if until is not None and until < t:
        raise InputError(f"`until` ({until}) is before `t` ({t})")
    args = check_args(wire.args) if wire.args else ()
    event_id = None if wire.id is None else check_text(wire.id, "`id`")

    if wire.action is None:
        return _build_non_action(wire, stream, t, until, args, event_id)
    if wire.fluent or wire.signals or wire.alive or wire.end or wire.intention or wire.paused is not None:
        raise _build_kind_error(wire)
    p = check_probability(wire.p)
    alternatives = _build_alternatives(wire.alternatives, p) if wire.alternatives else ()
    by = None if wire.by is None else check_text(wire.by, "`by`")
    return Action(stream, t, check_name(wire.action, "`action`"), args, p, alternatives, until, by, event_id)


def _build_non_action(
    wire: _WireEvent, stream: str, t: float, until: float | None, args: tuple[str, ...], event_id: str | None
) -> Event:
    if wire.paused is not None:
        if any(getattr(wire, key) for key in KIND_KEYS[:-1]):
            raise _build_kind_error(wire)
        return Control(stream, t, paused=wire.paused)
    match wire.fluent, wire.signals, wire.alive or None, wire.end or None, wire.intention, wire.result:
        case str(fluent), None, None, None, None, _:
            holds, p = wire.holds is not False, check_probability(wire.p)
            return Fact(stream, t, check_name(fluent, "`fluent`"), holds, args, p, event_id)
        case None, dict(signals), None, None, None, _:
            return Signals(stream, t, _check_signals(signals))
        case None, None, True, None, None, _:
            return Heartbeat(stream, t, True)
        case None, None, None, True, None, _:
            return End(stream, t, True, event_id)
        case None, None, None, None, str(intention), None:
            if until is None and wire.holds is not None:
                return Control(stream, t, check_name(intention, "`intention`"), args, wire.holds)
            if until is None:
                raise InputError("a label needs `until`, the time at which its intention ended")
            return Label(stream, t, until, check_name(intention, "`intention`"), args)
        case None, None, None, None, _, str(result):
            if event_id is None:
                raise InputError("feedback needs the `id` of its assist")
            if result not in FEEDBACK_RESULTS:
                raise InputError(f"`result` is one of {', '.join(FEEDBACK_RESULTS)}, not {brief(result)}")
            if wire.eta is not None and not 0 <= wire.eta <= MAX_ETA:
                raise InputError(f"`eta` must be from 0 to {MAX_ETA:g} seconds, not {wire.eta}")
            return Feedback(stream, t, event_id, result, wire.eta)
    raise _build_kind_error(wire)


def _build_kind_error(wire: _WireEvent) -> InputError:
    kind_keys = [f"`{key}`" for key in KIND_KEYS[:-1] if getattr(wire, key) not in (None, False)]
    if wire.paused is not None:
        kind_keys.append("`paused`")
    if kind_keys:
        return InputError(f"{' and '.join(kind_keys)} are different kinds of event: send them separately")
    return InputError(
        "an event needs `action`, `fluent`, `signals`, `intention` or `result`, or a true `alive` or `end`"
    )


def _build_alternatives(wires: tuple[_WireAlternative, ...], first_p: float) -> tuple[ActionAlternative, ...]:
    if len(wires) > MAX_ALTERNATIVES:
        raise InputError(f"{len(wires)} alternatives are too many; the limit is {MAX_ALTERNATIVES}")
    alternatives = [
        ActionAlternative(
            check_name(w.action, "an alternative"), check_args(w.args or ()), check_probability(w.p)
        )
        for w in wires
    ]
    other_p = sum(alternative.p for alternative in alternatives)
    if first_p + other_p > 1.0 + _ROUNDING_TOLERANCE:
        raise InputError(
            f"the action's `p` and its alternatives' sum to {first_p + other_p:.4g}, past 1 (no `p` means 1)"
        )
    if first_p + other_p > 1.0 + 1e-12:
        return tuple(
            ActionAlternative(r.action, r.args, r.p * (1.0 - first_p) / other_p) for r in alternatives
        )
    return tuple(alternatives)


def _check_signals(values: dict[str, float | bool | None]) -> dict[str, float | None]:
    if len(values) > MAX_SIGNALS:
        raise InputError(f"{len(values)} signals are too many; the limit is {MAX_SIGNALS}")
    signals = {check_name(name, "a signal name"): check_signal(value, name) for name, value in values.items()}
    if len(signals) < len(values):
        raise InputError("two signals have one name, spelled differently")
    return signals
