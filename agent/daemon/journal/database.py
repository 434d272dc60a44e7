"""The daemon's SQLite file: its inputs, its triggers, and the texts of the models that gave them."""

import math
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from agent.daemon.core.clocks import Instant
from agent.daemon.core.entries import JournalEntry
from agent.daemon.journal.directory import sync_file
from agent.protocol.topics import Publication
from rules.errors import UserError
from rules.model import Model
from rules.scenes import MAX_STREAM_PREFIX_LENGTH

FORMAT = 2
JOURNAL = "journal.db"
ENTRY_TABLES = "journal", "backlog"
ROW_OVERHEAD = 100  # bytes, beside the payload and the events

MISSING_UP_TO = "missing_up_to"  # metadata: entries up to this `seq` may have been pruned or lost

_APPLICATION_ID = 0x696E7464  # "intd"
_PAGE_SIZE = 1024  # small, since each commit writes whole pages
_BUSY_TIMEOUT_MS = 5000
# How much is deleted or searched before the event loop runs again.
_BATCH_BYTES = 1 << 18
_BATCH_ROWS = 2000
_FIELDS = "kind, stream, wall, monotonic, topic, payload, waited, t, arrival, receipt, events"
_PLACEHOLDERS = ", ".join("?" * len(JournalEntry.__struct_fields__))
_APPEND = f"INSERT INTO journal VALUES (?, {_PLACEHOLDERS})"
_COLUMNS = """kind INTEGER, stream TEXT, wall REAL, monotonic REAL, topic TEXT, payload BLOB, waited REAL,
    t REAL, arrival INTEGER, receipt INTEGER, events BLOB"""
# What format 2 adds. `retired` is the monotonic time at which a model was replaced, and `text` is compressed.
_AUDIT_SCHEMA = f"""
CREATE TABLE triggers (
    seq INTEGER PRIMARY KEY, wall REAL, monotonic REAL, stream TEXT, id TEXT, topic TEXT, payload BLOB);
CREATE TABLE models (hash TEXT UNIQUE, name TEXT, retired REAL, text BLOB);
PRAGMA user_version = {FORMAT};
"""
SCHEMA = f"""
PRAGMA page_size = {_PAGE_SIZE};
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE journal (seq INTEGER PRIMARY KEY, {_COLUMNS});
CREATE TABLE backlog (seq INTEGER PRIMARY KEY, {_COLUMNS});
CREATE INDEX backlog_by_stream ON backlog (stream, seq);
CREATE TABLE outbox (
    topic TEXT, payload BLOB, qos INTEGER, retain INTEGER, id TEXT, expires REAL, seq INTEGER PRIMARY KEY);
CREATE TABLE open (id TEXT UNIQUE, topic TEXT, payload BLOB);
CREATE TABLE notes (name TEXT PRIMARY KEY, value);
PRAGMA application_id = {_APPLICATION_ID};
{_AUDIT_SCHEMA}
COMMIT;
"""

type Row = tuple[Any, ...]


class JournalDatabase:
    """Writes are buffered until `commit`, which is atomic and can be retried."""

    def __init__(self, directory: Path | None, sync_always: bool = False) -> None:
        """Without `directory`, the database is in memory."""
        self.path = directory and directory / JOURNAL
        if self.path:
            self.path.touch(0o600)  # SQLite gives its other files the same mode
        self._connection = connection = sqlite3.connect(self.path or ":memory:", isolation_level=None)
        try:
            if (stored_format := read_format(connection, self.path)) < FORMAT:
                connection.executescript(f"BEGIN; {_AUDIT_SCHEMA} COMMIT;" if stored_format else SCHEMA)
            connection.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = {"FULL" if sync_always else "NORMAL"};
                PRAGMA secure_delete = ON; PRAGMA cache_size = -512; PRAGMA wal_autocheckpoint = 4000;
                PRAGMA journal_size_limit = {8 << 20};"""
            )
            self.seq: int = self._fetch_value("SELECT max(seq) FROM journal") or 0  # of the latest entry
            self._outbox_seq: int = self._fetch_value("SELECT max(seq) FROM outbox") or 0
        except BaseException:
            connection.close()
            raise
        self._journal_rows: list[Row] = []
        self._outbox_rows: list[Row] = []
        self._trigger_rows: list[Row] = []
        self._open_rows: dict[str, Row] = {}
        self._ended_ids: list[Row] = []
        self._statements: list[tuple[str, Row]] = []  # executed in order, after those rows
        self._delivered_seq = 0
        self.commit_count = 0

    @property
    def is_committed(self) -> bool:
        return not (self._journal_rows or self._outbox_rows or self._statements)

    @property
    def has_outbox(self) -> bool:
        return self._outbox_seq > self._delivered_seq

    def append_entry(self, entry: JournalEntry) -> None:
        self.seq += 1
        self._journal_rows.append(_build_row(self.seq, entry))

    def append_outbox(self, trigger: Publication) -> None:
        """Also set `trigger.seq`, and update the table of open triggers."""
        self._outbox_seq += 1
        trigger.seq = self._outbox_seq
        payload = bytearray(trigger.payload)
        self._outbox_rows.append(
            (
                trigger.topic,
                payload,
                trigger.qos,
                int(trigger.retain),
                trigger.id,
                trigger.expires,
                trigger.seq,
            )
        )
        if trigger.id is not None:
            self._open_rows.pop(trigger.id, None)
            if trigger.expires is None:
                self._ended_ids.append((trigger.id,))
            else:
                self._open_rows[trigger.id] = trigger.id, trigger.topic, payload

    def append_trigger(self, trigger: Publication, now: Instant) -> None:
        """Keep a start or an ending for the audit trail. It is committed with its outbox row."""
        stream = trigger.topic.rpartition("/")[2]
        self._trigger_rows.append((*now, stream, trigger.id, trigger.topic, bytearray(trigger.payload)))

    def replace_models(self, models: Iterable[Model], monotonic: float) -> None:
        """Store the texts of `models`, and retire all others at `monotonic`."""
        self._add_statement("UPDATE models SET retired = ? WHERE retired IS NULL", monotonic)
        for model in models:
            name = model.source.name.encode(errors="replace").decode()
            text = zlib.compress(model.source.text.encode(), 1)
            self._add_statement("REPLACE INTO models VALUES (?, ?, NULL, ?)", model.hash, name, text)

    def delete_delivered_rows(self, before: int | None) -> None:
        """Delete the outbox rows whose `seq` is below `before`, or all of them."""
        up_to = self._outbox_seq if before is None else before - 1
        if up_to > self._delivered_seq:
            self._delivered_seq = up_to
            self._add_statement("DELETE FROM outbox WHERE seq <= ?", up_to)

    def delete_outbox(self, seq: int) -> None:
        self._add_statement("DELETE FROM outbox WHERE seq = ?", seq)

    def update_outbox(self, seq: int, payload: bytes) -> None:
        self._add_statement("UPDATE outbox SET payload = ? WHERE seq = ?", payload, seq)

    def append_backlog(self, seq: int, entry: JournalEntry) -> None:
        self._add_statement(f"INSERT INTO backlog VALUES (?, {_PLACEHOLDERS})", *_build_row(seq, entry))

    def delete_backlog(self, stream: str, up_to: float) -> None:
        self._add_statement("DELETE FROM backlog WHERE stream = ? AND seq <= ?", stream, up_to)

    def set_metadata(self, name: str, value: str | float | None) -> None:
        self._add_statement("REPLACE INTO notes VALUES (?, ?)", name, value)

    def update_entry(self, table: str, seq: int, entry: JournalEntry) -> None:
        statement = f"UPDATE {table} SET payload = ?, events = ? WHERE seq = ?"
        self._add_statement(statement, entry.payload, entry.events, seq)

    def commit(self) -> None:
        """The commit survives a kill at once, and a power cut after `sync`."""
        if self.is_committed:
            return
        with self._connection as connection:
            connection.execute("BEGIN")
            connection.executemany(_APPEND, self._journal_rows)
            if self._outbox_rows:
                connection.executemany("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?, ?)", self._outbox_rows)
                connection.executemany(
                    "INSERT INTO triggers VALUES (NULL, ?, ?, ?, ?, ?, ?)", self._trigger_rows
                )
                connection.executemany("DELETE FROM open WHERE id = ?", self._ended_ids)
                connection.executemany("REPLACE INTO open VALUES (?, ?, ?)", self._open_rows.values())
            for statement in self._statements:
                connection.execute(*statement)
        for buffer in (
            self._journal_rows,
            self._outbox_rows,
            self._trigger_rows,
            self._open_rows,
            self._ended_ids,
            self._statements,
        ):
            buffer.clear()
        self.commit_count += 1

    def sync(self) -> None:
        """Flush all commits to the disk. Any thread may call it."""
        if self.path:
            sync_file(self.path.with_name(f"{JOURNAL}-wal"))

    def split_rows(self, table: str, up_to: float) -> list[tuple[int, int]]:
        """Commit, and return inclusive ranges of `seq` that cover `table` and are each quick to search."""
        self.commit()
        first = self._fetch_value(f"SELECT min(seq) FROM {table}") or 1
        last = int(min(self._fetch_value(f"SELECT max(seq) FROM {table}") or 0, up_to))
        return [(start, min(start + _BATCH_ROWS - 1, last)) for start in range(first, last + 1, _BATCH_ROWS)]

    def delete_entries(self, stream: str, first: int, last: int, table: str = "journal") -> int:
        """Delete the stream's rows in a range of `seq` immediately, and return their count."""
        statement = f"DELETE FROM {table} WHERE stream = ? AND seq BETWEEN ? AND ?"
        return self._connection.execute(statement, (stream, first, last)).rowcount

    def get_retired_models(self) -> list[str]:
        return [row[0] for row in self._connection.execute("SELECT hash FROM models WHERE retired NOT NULL")]

    def is_model_cited(self, model_hash: str, first: int, last: int) -> bool:
        """Whether a trigger in a range of `seq` names the model."""
        query = "SELECT 1 FROM triggers WHERE seq BETWEEN ? AND ? AND instr(payload, ?)"
        return bool(self._fetch_value(query, first, last, model_hash.encode()))

    def delete_models(self, hashes: Sequence[str]) -> None:
        for model_hash in hashes:
            self._add_statement("DELETE FROM models WHERE hash = ? AND retired NOT NULL", model_hash)
        self.commit()

    def get_scene_entries(
        self, table: str, person: str, first: int, last: int
    ) -> list[tuple[int, JournalEntry]]:
        """Return the first few entries in a range of `seq` of any scene that can contain the stream `person`."""
        is_prefix = f"instr(?, substr(stream || ':', 1, {MAX_STREAM_PREFIX_LENGTH})) = 1"
        query = f"SELECT seq, {_FIELDS} FROM {table} WHERE seq BETWEEN ? AND ? AND {is_prefix} ORDER BY seq LIMIT 64"
        return [
            (seq, JournalEntry(*row)) for seq, *row in self._connection.execute(query, (first, last, person))
        ]

    def prune_entries(self, up_to: int, min_wall: float, min_monotonic: float, max_size: int) -> bool:
        """Delete one batch of rows that are too old on either clock, or beyond `max_size`. False if none are.

        Triggers and retired models go no later than the entries of their time.
        """
        is_oversized = self.get_size() > max_size
        last = self._find_batch_end("journal", up_to, math.inf if is_oversized else min_wall, min_monotonic)
        if last and is_oversized:
            pruned_until = self._fetch_value("SELECT monotonic FROM journal WHERE seq = ?", last)
            min_monotonic = max(min_monotonic, math.nextafter(pruned_until, math.inf))
        if last_trigger := self._find_batch_end("triggers", math.inf, min_wall, min_monotonic):
            self._add_statement("DELETE FROM triggers WHERE seq <= ?", last_trigger)
            self.commit()
            if self._find_batch_end("triggers", math.inf, min_wall, min_monotonic):
                return True  # the rest first, so that their size does not cost later entries
        if has_old_model := self._fetch_value("SELECT 1 FROM models WHERE retired < ?", min_monotonic):
            self._add_statement("DELETE FROM models WHERE retired < ?", min_monotonic)
        if last:
            self.set_metadata(MISSING_UP_TO, max(last, self.get_missing_up_to()))
            self._add_statement("DELETE FROM journal WHERE seq <= ?", last)
        if is_pruned := bool(last or last_trigger or has_old_model):
            self.commit()
        return is_pruned

    def release_free_pages(self) -> bool:
        """Return one batch of free pages to the file system. False if there were none."""
        if free_count := self._fetch_value("PRAGMA freelist_count"):
            self._connection.executescript(f"PRAGMA incremental_vacuum({_BATCH_BYTES // _PAGE_SIZE});")
        return bool(self._fetch_value("PRAGMA freelist_count") < free_count)

    def truncate_wal(self) -> bool:
        """Empty the write-ahead log, which holds deleted rows. Return False at once if a reader prevents it."""
        self._connection.execute("PRAGMA busy_timeout = 0")
        try:
            return not self._fetch_value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")

    def get_size(self) -> int:
        return (
            int(self._fetch_value("PRAGMA page_count") - self._fetch_value("PRAGMA freelist_count"))
            * _PAGE_SIZE
        )

    def get_metadata(self, name: str) -> Any:
        return self._fetch_value("SELECT value FROM notes WHERE name = ?", name)

    def get_missing_up_to(self) -> int:
        """Return the highest `seq` that may be missing other than by `forget`; 0 if the journal is complete."""
        if (seq := self.get_metadata(MISSING_UP_TO)) is None:  # earlier releases do not record it
            seq = (self._fetch_value("SELECT min(seq) FROM journal") or 1) - 1
        return int(seq)

    def iter_entries(self, after: int = 0) -> Iterator[tuple[int, JournalEntry]]:
        """Entries that are committed during the iteration are included."""
        return _iter_entries(self._connection, after)

    def get_last_entry(self) -> JournalEntry | None:
        row = self._connection.execute(f"SELECT {_FIELDS} FROM journal ORDER BY seq DESC LIMIT 1").fetchone()
        return row and JournalEntry(*row)

    def iter_deduplication_keys(self, row_count: int) -> Iterator[tuple[int, int]]:
        """Yield the arrival number and key of each message in the last `row_count` rows."""
        query = "SELECT * FROM (SELECT arrival, receipt FROM {} ORDER BY seq DESC LIMIT ?) WHERE receipt"
        for table in ENTRY_TABLES:
            yield from self._connection.execute(query.format(table), (row_count,))

    def get_next_backlog_entry(self, stream: str, after: int) -> tuple[int, JournalEntry]:
        query = f"SELECT seq, {_FIELDS} FROM backlog WHERE stream = ? AND seq > ? ORDER BY seq LIMIT 1"
        seq, *row = self._connection.execute(query, (stream, after)).fetchone()
        return seq, JournalEntry(*row)

    def get_backlog_totals(self) -> list[tuple[str, int, int, int]]:
        """Return each stream in the backlog, with its message count, their bytes and its last `seq`."""
        query = "SELECT stream, count(*), sum(length(payload)), max(seq) FROM backlog GROUP BY stream"
        return self._connection.execute(query).fetchall()

    def get_outbox(self) -> list[Publication]:
        rows = self._connection.execute("SELECT * FROM outbox ORDER BY seq")
        return [
            Publication(topic, data, qos, bool(retain), *rest) for topic, data, qos, retain, *rest in rows
        ]

    def get_open_triggers(self) -> list[tuple[str, bytes]]:
        """Return the topic and payload of each start that has had no ending."""
        return self._connection.execute("SELECT topic, payload FROM open ORDER BY rowid").fetchall()

    def close(self) -> None:
        self._connection.close()

    def _find_batch_end(self, table: str, up_to: float, min_wall: float, min_monotonic: float) -> int:
        """Return the last `seq` of the first batch of rows that are too old, or 0."""
        size = "length(payload) + length(events)" if table in ENTRY_TABLES else "length(payload)"
        query = f"SELECT seq, wall < ? OR monotonic < ?, {size} FROM {table} WHERE seq <= ?"
        last = batch_bytes = 0
        with closing(self._connection.execute(query, (min_wall, min_monotonic, up_to))) as rows:
            for seq, is_old, row_bytes in rows:
                if batch_bytes >= _BATCH_BYTES or not is_old:
                    break
                last = seq
                batch_bytes += row_bytes + ROW_OVERHEAD
        return last

    def _add_statement(self, statement: str, *values: object) -> None:
        self._statements.append((statement, values))

    def _fetch_value(self, query: str, *values: object) -> Any:
        row = self._connection.execute(query, values).fetchone()
        return row and row[0]


def is_corruption(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@contextmanager
def read_journal(path: Path) -> Iterator[Iterator[tuple[int, JournalEntry]]]:
    with connect_read_only(path) as connection:
        yield _iter_entries(connection, 0) if read_format(connection, path) else iter(())


@contextmanager
def connect_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a journal, which a daemon may be writing."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UserError(f"{path}: cannot read the journal: {error}") from None


def _build_row(seq: int, entry: JournalEntry) -> Row:
    """sqlite3 binds an int or a bytearray directly, but looks up an adapter for each enum and each `bytes`."""
    kind, stream, wall, monotonic, topic, payload, queue_delay, t, arrival, key, events = astuple(entry)
    return (
        seq,
        int(kind),
        stream,
        wall,
        monotonic,
        topic,
        bytearray(payload),
        queue_delay,
        t,
        arrival,
        key,
        bytearray(events),
    )


def _iter_entries(connection: sqlite3.Connection, after: int) -> Iterator[tuple[int, JournalEntry]]:
    # Short reads, since a long one would keep the write-ahead log from being reused.
    query = f"SELECT seq, {_FIELDS} FROM journal WHERE seq > ? ORDER BY seq LIMIT 32"
    while rows := connection.execute(query, (after,)).fetchall():
        for after, *row in rows:
            yield after, JournalEntry(*row)


def read_format(connection: sqlite3.Connection, path: Path | None) -> int:
    """Return 0 for an empty database."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return 0
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise UserError(f"{path}: this database is not an intentd journal")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise UserError(
            f"{path}: its format is {version}, and this release reads up to {FORMAT}; upgrade intentd"
        )
    return int(version)
