"""Read a recording incrementally, as text lines and as JSON records."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import cast

from adapters.payloads import MAX_PAYLOAD
from rules.errors import InputError, UserError

# A record and the line on which it starts.
Record = tuple[int, bytes]

_GZIP_MAGIC = b"\x1f"
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_decode_prefix = json.JSONDecoder().raw_decode


@contextmanager
def open_lines(path: str, source: str) -> Iterator[Iterator[str]]:
    """Open a file or `-`, gzipped or not, as lines. A line over MAX_PAYLOAD is split into several chunks."""
    try:
        with ExitStack() as stack:
            raw = cast(
                io.BufferedReader, sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            )
            data = gzip.GzipFile(fileobj=raw) if raw.peek(1).startswith(_GZIP_MAGIC) else raw
            text = io.TextIOWrapper(data, encoding="utf-8-sig")
            stack.callback(text.detach)  # Standard input must stay open.
            yield iter(partial(text.readline, MAX_PAYLOAD + 1), "")
    except UnicodeDecodeError:
        raise UserError(f"{source}: not UTF-8 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{source}: the gzip file is damaged or cut short ({error})") from None
    except OSError as error:
        raise UserError(f"{source}: cannot read it: {error.strerror or error}") from None


def build_line_error(source: str, line: int, reason: InputError | str) -> UserError:
    return UserError(f"{source}:{line}: {reason}")


def read_json_records(lines: Iterable[str], source: str) -> Iterator[Record]:
    """Yield each JSON object, whether it is on one line, on several lines, or in an array."""
    lines = iter(lines)
    for lineno, line in enumerate(lines, 1):
        text = line.strip().removeprefix("\ufeff")
        if text.startswith("{") and text.endswith("}") and len(line) <= MAX_PAYLOAD:
            yield lineno, text.encode()
        elif text:
            yield from _read_multiline_records(chain([line], lines), lineno, source)


def _read_multiline_records(lines: Iterator[str], lineno: int, source: str) -> Iterator[Record]:
    """Parse any layout, more slowly. `lineno` is the line of `text[offset]`."""
    text, offset, in_array = "", 0, False
    while True:
        gap = cast(re.Match[str], _BETWEEN_RECORDS.match(text, offset))
        lineno += gap[0].count("\n")
        offset = gap.end()
        if offset == len(text):
            text, offset = next(lines, ""), 0
            if not text:
                break
        elif text[offset] == ("]" if in_array else "["):
            offset += 1
            in_array = not in_array
        elif text[offset] != "{":
            raise build_line_error(
                source, lineno, f"expected a JSON object, not {text[offset : offset + 20].strip()!r}"
            )
        else:
            text, offset, end = _read_object(text, offset, lines, lineno, source)
            yield lineno, text[offset:end].encode()
            lineno += text.count("\n", offset, end)
            offset = end
    if in_array:
        raise build_line_error(source, lineno, "the file ends before the array's closing ]")


def _read_object(
    text: str, offset: int, lines: Iterator[str], lineno: int, source: str
) -> tuple[str, int, int]:
    """Read until the object at `text[offset]` closes. Return the buffer and the object's span in it."""
    while True:
        try:
            return text, offset, _decode_prefix(text, offset)[1]
        except json.JSONDecodeError as error:
            error_line = lineno + text.count("\n", offset, min(error.pos, len(text) - 1))
            # No token spans lines, so an error before a newline is not caused by incomplete input.
            is_malformed = text.find("\n", error.pos) >= 0
            if not is_malformed and len(text) - offset > MAX_PAYLOAD:
                raise build_line_error(
                    source, lineno, f"a record is over the limit of {MAX_PAYLOAD:,} bytes"
                ) from None
            if is_malformed or not (next_text := _read_at_least(lines, len(text) - offset)):
                context = f", in the record from line {lineno}" if error_line != lineno else ""
                raise build_line_error(source, error_line, f"not valid JSON: {error.msg}{context}") from None
            text, offset = text[offset:] + next_text, 0
        except RecursionError, ValueError:
            raise build_line_error(
                source, lineno, "a record is nested too deep or has too long a number"
            ) from None


def _read_at_least(lines: Iterator[str], size: int) -> str:
    """Read whole lines of `size` characters in total. Doubling the buffer keeps repeated scans linear."""
    chunks = []
    for line in lines:
        chunks.append(line)
        size -= len(line)
        if size <= 0:
            break
    return "".join(chunks)
