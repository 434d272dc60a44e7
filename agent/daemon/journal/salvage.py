"""Replaces a corrupt journal with a new one that has its readable rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from agent.daemon.journal.database import JOURNAL, MISSING_UP_TO, SCHEMA, Row, is_corruption
from agent.daemon.journal.snapshots import SnapshotFile

DAMAGED_JOURNAL = f"{JOURNAL}.damaged"
_TEMPORARY_JOURNAL = f"{JOURNAL}.salvage"
_MAX_ROWID = 1 << 48


def salvage_journal(directory: Path) -> Path:
    """Return the new path of the corrupt file. The new journal records up to which entry rows may be missing."""
    path = directory / JOURNAL
    temporary_path = directory / _TEMPORARY_JOURNAL
    snapshot_file = SnapshotFile(directory)
    snapshot_seq = snapshot_file.read_seq()
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(0o600)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(temporary_path)) as target:
        target.executescript(f"PRAGMA journal_mode = OFF; {SCHEMA}")
        for table in "notes", "open", "outbox", "backlog", "triggers", "models":
            _copy_rows(source, target, table, 0, _MAX_ROWID)
        metadata = dict(target.execute("SELECT * FROM notes"))
        # In two ranges, so that skipping corrupt rows of the first cannot skip any of the second.
        covered_gap = _copy_rows(source, target, "journal", 0, snapshot_seq)
        max_seq = snapshot_seq if snapshot_file.is_final(snapshot_seq) else _MAX_ROWID
        later_gap = _copy_rows(source, target, "journal", snapshot_seq, max_seq)
        first_seq, last_seq = target.execute("SELECT min(seq), max(seq) FROM journal").fetchone()
        if later_gap == _MAX_ROWID:  # the end is unreadable, and nothing says where it was
            later_gap = max(last_seq or 0, snapshot_seq) + 1
        earlier_gap = metadata.get(MISSING_UP_TO, (first_seq or 1) - 1)
        target.execute(
            "REPLACE INTO notes VALUES (?, ?)", (MISSING_UP_TO, max(earlier_gap, covered_gap, later_gap))
        )
        target.commit()
    for suffix in "-wal", "-shm":
        (directory / f"{JOURNAL}{suffix}").unlink(missing_ok=True)
    damaged_path = path.replace(directory / DAMAGED_JOURNAL)
    temporary_path.replace(path)
    return damaged_path


def find_journal_copies(directory: Path) -> list[Path]:
    """Return the files that `salvage_journal` has left. They hold inputs that cannot be erased by stream."""
    return [path for name in (DAMAGED_JOURNAL, _TEMPORARY_JOURNAL) if (path := directory / name).exists()]


def _copy_rows(
    source: sqlite3.Connection, target: sqlite3.Connection, table: str, after: int, up_to: int
) -> int:
    """Copy the readable rows in a range of rowids. Return the highest rowid that was skipped, or 0."""
    skipped_up_to = 0
    for rowid, row in _iter_rows(source, table, after, up_to):
        if row is None:
            skipped_up_to = rowid
        else:
            target.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    return skipped_up_to


def _iter_rows(
    source: sqlite3.Connection, table: str, after: int, up_to: int
) -> Iterator[tuple[int, Row | None]]:
    """Yield each rowid with its row, or with None where it ends a range that was skipped."""
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT 1"
    skipped_count = 0
    while after < up_to:
        try:
            row = source.execute(query, (after, up_to)).fetchone()
        except sqlite3.Error as error:
            if str(error) == f"no such table: {table}":  # in an earlier format
                return
            if not is_corruption(error):
                raise
            step = 1 + skipped_count // 16  # grows, since the table's end may be unreadable
            skipped_count += step
            after = min(after + step, up_to)
            yield after, None
            continue
        if row is None or row[0] <= after:
            return
        after = row[0]
        skipped_count = 0
        yield after, row[1:]
