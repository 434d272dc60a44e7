"""Reads a journal as a recording."""

from collections.abc import Iterator
from pathlib import Path

from agent.daemon.journal.database import JOURNAL, read_journal
from rules.events import Event
from rules.scenes import Scene


def find_journal(name: str) -> Path | None:
    """Return the journal's path if `name` is a journal or a state directory."""
    path = Path(name) / JOURNAL if Path(name).is_dir() else Path(name)
    return path if path.suffix == Path(JOURNAL).suffix and path.is_file() else None


def read_journal_events(path: Path) -> Iterator[Event | Scene]:
    """Yield the events with the times and in the order in which the trackers received them."""
    with read_journal(path) as entries:
        for _, entry in entries:
            yield from entry.decode_events()
