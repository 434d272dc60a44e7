"""Validates the payloads of live telemetry: samples, and bare values."""

from reprlib import repr as brief
from typing import Literal

from msgspec import Struct

from adapters.payloads import check_size, decode_payload
from adapters.telemetry.car import (
    CORE_SIGNALS,
    MAX_EXTRA_SIGNALS,
    MAX_SPEED,
    Values,
    check_value,
    parse_signal_value,
)
from adapters.telemetry.sources import BareSource
from adapters.values import check_name, check_signal, parse_time
from rules.errors import InputError

_RESERVED_KEYS = frozenset(("t", "stream", "id", "end", "alive"))


class Sample(Struct, gc=False):
    t: float | None
    content: Values | Literal["end", "alive"]


def decode_samples(payload: bytes, stream: str) -> list[Sample]:
    """Decode one sample, or an array of samples, from JSON or MessagePack."""
    message = decode_payload(payload)
    items = message if isinstance(message, list) else [message]
    samples: list[Sample] = []
    try:
        for item in items:
            sample = _convert_sample(item, stream)
            if sample.t is None and sample.content != "end" and len(items) > 1:
                raise InputError("each sample of an array needs its time, `t`")
            samples.append(sample)
    except InputError as error:
        if len(items) == 1:
            raise
        raise InputError(f"sample {len(samples) + 1} of {len(items)}: {error}") from None
    return samples


def decode_bare_value(source: BareSource, payload: bytes) -> Values:
    """Return the signal of `source` in SI units, or an empty dictionary if `payload` does not give it."""
    raw: object
    if source.key is None:
        check_size(payload)
        raw = payload.decode("utf-8-sig", "replace")
    elif isinstance(message := decode_payload(payload), dict):
        if source.key not in message:
            return {}
        raw = message[source.key]
    else:
        raise InputError(f"expected an object with the key {source.key!r}, not {brief(message)}")
    if source.is_status:
        status = str(raw).strip()
        if status in source.zero_on:
            return {source.signal: 0.0}
        return {source.signal: None} if status in source.missing_on else {}
    try:
        value = check_signal(_convert_number(source.signal, raw), source.signal)
    except ValueError:
        raise InputError(f"{source.signal} must be a number, not {brief(raw)}") from None
    if value is not None:
        value = 0.0 if abs(value) < source.dead_band else value * source.si_factor
    return {source.signal: check_value(source.signal, value)}


def _convert_sample(item: object, stream: str) -> Sample:
    if not isinstance(item, dict):
        raise InputError(f'a sample is an object such as {{"speed": 12.5}}, not {brief(item)}')
    if item.get("stream") is not None and str(item["stream"]) != stream:
        raise InputError(f"the sample names the stream {brief(item['stream'])}, but its topic {stream!r}")
    t = None if item.get("t") is None else parse_time(item["t"])
    if item.get("end") is True:
        if "speed" in item:
            raise InputError("`end` and `speed` are different kinds of event: send them separately")
        return Sample(t, "end")
    if item.get("alive") is True and "speed" not in item:
        return Sample(t, "alive")
    return Sample(t, _convert_values(item))


def _convert_values(sample: dict[object, object]) -> Values:
    values: Values = {}
    for key, raw in sample.items():
        # The common case, which needs none of the checks below.
        if key in CORE_SIGNALS and type(raw) is float and abs(raw) <= MAX_SPEED and key not in values:
            values[str(key)] = raw
            continue
        if not isinstance(key, str):
            raise InputError(f"a signal's name is text, not {brief(key)}")
        if key in _RESERVED_KEYS:
            continue
        name = check_name(key, "a signal name")
        if name in values:
            raise InputError(f"two signals are called {name}, spelled differently")
        try:
            values[name] = check_value(name, _convert_number(name, raw))
        except ValueError:
            # Cars send a VIN, a gear letter or a position beside their signals.
            if name in CORE_SIGNALS:
                raise InputError(f"{name} must be a number in SI units or null, not {brief(raw)}") from None
    if "speed" not in values:
        raise InputError("a sample needs `speed`, in m/s")
    if len(values) > MAX_EXTRA_SIGNALS and len(values.keys() - set(CORE_SIGNALS)) > MAX_EXTRA_SIGNALS:
        raise InputError(f"the sample has too many further signals; the limit is {MAX_EXTRA_SIGNALS}")
    return values


def _convert_number(name: str, raw: object) -> float | None:
    if type(raw) is float or type(raw) is int or raw is None:
        return raw
    if isinstance(raw, str):
        return parse_signal_value(raw, switch=name not in CORE_SIGNALS)
    if isinstance(raw, bool) and name not in CORE_SIGNALS:
        return float(raw)
    raise ValueError
