"""Captures with one message a line: intentd's JSON Lines, and the outputs of `mosquitto_sub`."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, Any

import msgspec
from msgspec import Raw, Struct

from adapters.captures import mosquitto
from adapters.captures.capture import VERSION, Capture, CapturedMessage, TruncatedCaptureError, check_version
from adapters.files import build_line_error
from adapters.payloads import MAX_PAYLOAD, convert_value, decode_payload, is_messagepack
from adapters.values import parse_time
from rules.errors import InputError, UserError

# A JSON escape takes up to six characters for a byte of the payload or of the topic.
MAX_LINE = 7 * MAX_PAYLOAD

_HEADER_START = re.compile(r'\s*\{.*"intentd_recording"\s*:')


class _CaptureHeader(Struct):
    intentd_recording: int
    settings: dict[str, Any]


class _CaptureLine(Struct, omit_defaults=True, gc=False):
    """Exactly one of `payload`, `text` and `base64` is set, and it reproduces the payload byte for byte."""

    received: float
    steady: float
    topic: str
    payload: Raw = Raw()
    text: str | None = None
    base64: bytes | None = None
    retained: bool = False


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_CaptureLine).decode


class LinesWriter:
    def __init__(self, file: IO[bytes], settings: dict[str, Any]) -> None:
        self._file = file
        file.write(_encode(_CaptureHeader(VERSION, settings)) + b"\n")

    def write_message(self, message: CapturedMessage) -> None:
        line = _CaptureLine(
            message.received or 0.0, message.steady, message.topic, retained=message.is_retained
        )
        payload = message.payload
        if _can_inline(payload):
            line.payload = Raw(payload)
        else:
            try:
                line.text = payload.decode()
            except UnicodeDecodeError:
                line.base64 = payload
        self._file.write(_encode(line) + b"\n")

    def finish_capture(self) -> None:
        """Do nothing: the format has no footer."""


def is_capture_start(first_line: str) -> bool:
    return bool(_HEADER_START.match(first_line) or mosquitto.select_parser(first_line))


def reject_binary_capture(start: bytes, source: str) -> None:
    """Raise UserError if a non-UTF-8 file is a capture, since the advice to save it as UTF-8 would be wrong."""
    if start.startswith(b"\x89MCAP"):
        raise UserError(f"{source}: it is MCAP; end its name in .mcap, or give --format mcap")
    if is_capture_start(start.partition(b"\n")[0].decode(errors="replace")):
        raise _build_binary_error(source)


def read_capture(lines: Iterable[str], source: str) -> Capture:
    numbered = _join_chunks(lines, source)
    lineno, first_line = next(numbered, (1, ""))
    if _HEADER_START.match(first_line):
        settings = _parse_settings(first_line, source, lineno)
        messages = _parse_lines(numbered, lambda line: _parse_recorded_line(line, settings), source)
        return Capture(source, settings, messages)
    if (parse := mosquitto.select_parser(first_line)) is None:
        raise build_line_error(
            source, lineno, f"not a capture; make one with intentd record, or {mosquitto.ADVICE}"
        )
    return Capture(source, None, _parse_lines(chain([(lineno, first_line)], numbered), parse, source))


def _can_inline(payload: bytes) -> bool:
    if len(payload.splitlines()) != 1 or payload != payload.strip():
        return False
    if is_messagepack(payload) or payload.startswith(BOM_UTF8):
        return False
    try:
        decode_payload(payload)
    except InputError:
        return False
    return True


def _parse_settings(line: str, source: str, lineno: int) -> dict[str, Any]:
    try:
        header = convert_value(decode_payload(line.encode()), dict[str, Any])
        check_version(header.get("intentd_recording"), source)
        return convert_value(header, _CaptureHeader).settings
    except InputError as error:
        raise build_line_error(source, lineno, f"the recording's header is damaged: {error}") from None


def _parse_recorded_line(text: str, settings: dict[str, Any]) -> CapturedMessage | None:
    try:
        line = _decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        if not _HEADER_START.match(text):
            raise InputError(f"not a recorded message: {error}") from None
        if convert_value(decode_payload(text.encode()), _CaptureHeader) != _CaptureHeader(VERSION, settings):
            raise InputError("a recording with other settings starts here; keep it in its own file") from None
        return None
    payload = bytes(line.payload) if line.text is None else line.text.encode()
    return CapturedMessage(
        line.topic, line.base64 or payload, parse_time(line.received), parse_time(line.steady), line.retained
    )


def _parse_lines(
    lines: Iterator[tuple[int, str]], parse: Callable[[str], CapturedMessage | None], source: str
) -> Iterator[tuple[int, CapturedMessage]]:
    for lineno, line in lines:
        try:
            message = parse(line.removesuffix("\n"))
        except InputError as error:
            if line.endswith("\n"):
                raise build_line_error(source, lineno, error) from None
            raise TruncatedCaptureError(f"{source}:{lineno}: the last line is incomplete ({error})") from None
        if message is not None:
            yield lineno, message


def _join_chunks(chunks: Iterable[str], source: str) -> Iterator[tuple[int, str]]:
    """Yield the non-blank lines with their numbers. A line with a large payload arrives in several chunks."""
    lineno, line = 1, ""
    try:
        for chunk in chunks:
            line += chunk
            if len(line) > MAX_LINE:
                raise build_line_error(
                    source, lineno, f"the line is over the limit of {MAX_LINE:,} bytes; delete it"
                )
            if line.endswith("\n"):
                if not line.isspace():
                    yield lineno, line.removeprefix("\ufeff")
                lineno, line = lineno + 1, ""
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":
            raise TruncatedCaptureError(f"{source}:{lineno}: the last line is incomplete") from None
        raise _build_binary_error(source) from None
    if line.strip():
        yield lineno, line


def _build_binary_error(source: str) -> UserError:
    return UserError(f"{source}: it has binary data, which a capture keeps only as hex: {mosquitto.ADVICE}")
