"""Decode JSON or MessagePack bytes into built-in values, within the limits on size and depth."""

import re
from codecs import BOM_UTF8

import msgspec

from rules.errors import InputError

MAX_PAYLOAD = 1 << 20
MAX_DEPTH = 32


_DEPTH_ERROR = f"the message is nested more than {MAX_DEPTH} deep"
_NOT_FINITE = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,\]}]")


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_PAYLOAD:
        raise InputError(f"the message has {len(payload):,} bytes; the limit is {MAX_PAYLOAD:,}")


def is_messagepack(payload: bytes) -> bool:
    """JSON starts with an ASCII byte or a byte order mark; a MessagePack map, array or float never does."""
    return payload >= b"\x80" and not payload.startswith(BOM_UTF8)


def decode_payload(payload: bytes) -> object:
    check_size(payload)
    if not payload.strip():
        raise InputError("the message is empty")
    is_packed = is_messagepack(payload)
    try:
        value = (
            msgspec.msgpack.decode(payload)
            if is_packed
            else msgspec.json.decode(payload.removeprefix(BOM_UTF8))
        )
    except RecursionError:
        raise InputError(_DEPTH_ERROR) from None
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        if not is_packed and (number := _NOT_FINITE.search(payload)):
            raise InputError(f"{number[1].decode()} is not a JSON number: numbers must be finite") from None
        raise InputError(f"not valid {'MessagePack' if is_packed else 'JSON'}: {error}") from None
    _check_depth(value)
    return value


def convert_value[T](value: object, target_type: type[T]) -> T:
    """Convert a built-in `value` to `target_type`. Raise InputError, naming the invalid field."""
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("$.", "")) from None


def _check_depth(value: object) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise InputError(_DEPTH_ERROR)
