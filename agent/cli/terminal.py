"""Terminal output."""

import logging
import sys
from collections.abc import Iterable


def escape_unprintable(text: str) -> str:
    r"""Escape the control characters of `text`, so that the terminal does not interpret them.

    >>> print(escape_unprintable("rag\x1b[2J"))
    rag\x1b[2J
    """
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines`, escaped, to standard output."""
    print("\n".join(map(escape_unprintable, lines)))


def print_notice(*lines: str) -> None:
    """Print `lines`, escaped, to standard error."""
    for line in lines:
        print(escape_unprintable(line), file=sys.stderr)


class NoticeHandler(logging.Handler):
    """Prints log records as notices. Of records with an equal `deduplication_key`, it prints the first."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_keys: set[object] = set()

    def emit(self, record: logging.LogRecord) -> None:
        key = getattr(record, "deduplication_key", None)
        if key is None or key not in self._printed_keys:
            self._printed_keys.add(key)
            print_notice(record.getMessage())
