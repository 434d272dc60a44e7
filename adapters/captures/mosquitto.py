"""Parse one line of `mosquitto_sub`'s output into a message."""

import re
from collections.abc import Callable

import msgspec
from msgspec import Struct

from adapters.captures.capture import CapturedMessage
from adapters.payloads import decode_payload
from adapters.values import parse_time
from rules.errors import InputError

ADVICE = "capture with mosquitto_sub -R -F '%U %t %x'"

_JSON_START = re.compile(r'\s*\{(?=.*"tst"\s*:)(?=.*"payloadlen"\s*:)')
_HEX_START = re.compile(r"\d+\.\d{9} [^\s/]*/")
_VERBOSE_START = re.compile(r'[^\s,;"{\[/]+/\S+ (?:\{|\[\s*\{|o(?:n|ff)line$)')


class _JsonLine(Struct, gc=False):
    tst: str | int
    topic: str
    payloadlen: int
    retain: int = 0
    payload: object = None


def select_parser(first_line: str) -> Callable[[str], CapturedMessage | None] | None:
    parsers = (
        (_JSON_START, _parse_json_line),
        (_HEX_START, _parse_hex_line),
        (_VERBOSE_START, _parse_verbose_line),
    )
    return next((parse for pattern, parse in parsers if pattern.match(first_line)), None)


def _parse_json_line(text: str) -> CapturedMessage | None:
    """Parse `-F %j` output. Return None for a retained message that it did not preserve."""
    try:
        line = msgspec.json.decode(text, type=_JsonLine)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"not a line of mosquitto_sub -F %j: {error}") from None
    if line.retain and not (isinstance(line.payload, str) and len(line.payload.encode()) == line.payloadlen):
        return None
    if not isinstance(line.payload, str | None):
        raise InputError(f"-F %J leaves out what is not JSON, and rewrites the rest; {ADVICE}")
    payload = (line.payload or "").encode()
    if len(payload) != line.payloadlen:
        raise InputError(f"-F %j kept {len(payload)} of the payload's {line.payloadlen} bytes; {ADVICE}")
    # mosquitto_sub writes local time as 12:00:00Z+0100.
    t = parse_time(re.sub(r"Z(?=[+-])", "", str(line.tst)))
    return CapturedMessage(line.topic, payload, t, t, bool(line.retain))


def _parse_hex_line(text: str) -> CapturedMessage:
    """Parse `-F '%U %t %x'` output. The topic may contain spaces; the hex payload cannot."""
    time, _, rest = text.partition(" ")
    topic, space, digits = rest.rstrip().rpartition(" ")
    try:
        topic, payload = (topic, bytes.fromhex(digits)) if space else (digits, b"")
    except ValueError:
        if not rest.endswith(" "):
            raise InputError(f"the payload is not hex; {ADVICE}") from None
        topic, payload = rest[:-1], b""
    t = parse_time(time)
    return CapturedMessage(topic, payload, t, t)


def _parse_verbose_line(text: str) -> CapturedMessage:
    """Parse `-v` output, which has no arrival time or payload length. It suits one-line JSON with a `t`."""
    topic, space, rest = text.partition(" ")
    if "/" not in topic or not space:
        raise InputError(
            f"with -v, a payload of several lines cannot be told from the next message; {ADVICE}"
        )
    payload = rest.encode()
    try:
        value = decode_payload(payload)
    except InputError:
        value = None
    items = value if isinstance(value, list) else [value]
    has_times = all(isinstance(item, dict) and item.get("t") is not None for item in items)
    return CapturedMessage(topic, payload, 0.0 if has_times else None, 0.0)
