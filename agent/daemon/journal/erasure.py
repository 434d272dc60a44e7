"""Erases one stream from the state directory: its entries, its triggers, and its part of its scene's frames."""

import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import json, msgpack
from msgspec.structs import replace

from adapters.codec import encode_lines
from adapters.payloads import is_messagepack
from adapters.tracks.frames import remove_entities
from agent.daemon.core.entries import JournalEntry
from agent.daemon.core.outbox import Trigger, build_ending, decode_trigger
from agent.daemon.core.router import InputRouter
from agent.daemon.journal.database import JOURNAL, MISSING_UP_TO, JournalDatabase, is_corruption
from agent.daemon.journal.directory import lock_directory
from agent.daemon.journal.salvage import find_journal_copies, salvage_journal
from agent.daemon.journal.snapshots import Snapshot, SnapshotFile
from agent.daemon.settings import Settings
from agent.mind.messages import Assist, Intention
from agent.mind.state.serialization import forget_stream, has_stream
from agent.protocol.topics import TRACKS, OpenAssists, Publication
from rules.errors import InputError, UserError
from rules.events import Event
from rules.scenes import Scene, get_person_stream

FORGOTTEN = "forgotten"  # metadata: the streams that were erased while no daemon ran
READER_TIMEOUT = 60.0


def forget_offline(directory: Path, stream: str) -> bool:
    """Erase `stream` while no daemon runs, and return whether any file held it."""
    if not (directory / JOURNAL).exists():
        raise UserError(f"{directory}: there is no journal here; give the daemon's --state-dir or --config")
    try:
        with lock_directory(directory):
            is_known = _erase_from_snapshot(SnapshotFile(directory), stream)
            try:
                return _erase_from_database(directory, stream, is_known)
            except sqlite3.Error as error:
                if not is_corruption(error):
                    raise
            salvage_journal(directory)
            return _erase_from_database(directory, stream, is_known)
    except sqlite3.Error as error:
        raise UserError(f"{directory}: cannot use the journal: {error}") from None


def erase_from_journal(database: JournalDatabase, stream: str, up_to: int) -> Iterator[bool]:
    """Erase in short steps, yielding after each whether it found the stream. Truncate the WAL afterwards."""
    yield _redact_outbox(database, stream)
    yield from erase_from_frames(database, "journal", stream, up_to)
    for first, last in database.split_rows("journal", up_to):
        yield database.delete_entries(stream, first, last) > 0
    yield from _erase_triggers(database, stream)
    while database.release_free_pages():
        yield False
    for path in find_journal_copies(database.path.parent) if database.path else ():
        path.unlink()


def erase_from_frames(database: JournalDatabase, table: str, stream: str, up_to: float) -> Iterator[bool]:
    """Remove the person `stream` from the frames in `table`, yielding after each step whether one showed them."""
    for first, last in database.split_rows(table, up_to):
        while entries := database.get_scene_entries(table, stream, first, last):
            is_found = False
            for seq, entry in entries:
                cleaned, has_person = _remove_person(entry, stream)
                is_found |= has_person
                if cleaned != entry:
                    database.update_entry(table, seq, cleaned)
            database.commit()
            first = seq + 1
            yield is_found
        yield False


def retry_wal_truncation(database: JournalDatabase) -> Iterator[float]:
    """Yield seconds to sleep while a reader keeps erased rows in the write-ahead log. Raise OSError on timeout."""
    deadline = time.monotonic() + READER_TIMEOUT
    while not database.truncate_wal():
        if time.monotonic() > deadline:
            raise OSError(
                f"another process has been reading {JOURNAL} for {READER_TIMEOUT:g} s, so the erased rows are "
                "still on disk; close it, and run `intentd forget` again"
            )
        yield 0.1


def _erase_triggers(database: JournalDatabase, stream: str) -> Iterator[bool]:
    """Also delete each retired model that no other stream's trigger names."""
    uncited = database.get_retired_models()
    for first, last in database.split_rows("triggers", math.inf):
        yield database.delete_entries(stream, first, last, "triggers") > 0
        uncited = [
            model_hash for model_hash in uncited if not database.is_model_cited(model_hash, first, last)
        ]
    database.delete_models(uncited)


def _erase_from_snapshot(snapshot_file: SnapshotFile, stream: str) -> bool:
    snapshot = snapshot_file.read_snapshot()
    if snapshot is None:
        snapshot_file.path.unlink(missing_ok=True)  # an unreadable one may hold the stream
        return False
    state = snapshot.state
    router = InputRouter(Settings())  # feeds export the state that they import, whatever the settings
    router.import_state(state.router)
    is_known = stream in router.registry or stream in router.registry.expired
    is_known |= any(has_stream(data, stream) for data in state.trackers.trackers)
    router.forget_stream(stream)
    state.router = router.export_state()
    state.trackers.routes.pop(stream, None)
    state.trackers.trackers = [forget_stream(data, stream) for data in state.trackers.trackers]
    state.trackers.open_triggers = state.trackers.open_triggers.forget_stream(stream)
    state.published = state.published.forget_stream(stream)
    snapshot_file.write_snapshot(Snapshot(snapshot.seq, state, snapshot.time))
    return is_known


def _erase_from_database(directory: Path, stream: str, is_known: bool) -> bool:
    with closing(JournalDatabase(directory)) as database:
        # Recorded first: with its first rows deleted, a complete journal would look pruned.
        database.set_metadata(MISSING_UP_TO, database.get_missing_up_to())
        is_known |= any(name == stream for name, *_ in database.get_backlog_totals())
        database.delete_backlog(stream, math.inf)
        for topic, payload in database.get_open_triggers():
            if topic.rpartition("/")[2] == stream:
                ending = build_ending(decode_trigger(topic, payload), "forgotten")
                is_retained = isinstance(ending, Intention)
                database.append_outbox(
                    Publication(topic, _redact_payload(ending, payload), 1, is_retained, ending.id)
                )
        steps = [
            *erase_from_frames(database, "backlog", stream, math.inf),
            *erase_from_journal(database, stream, database.seq),
        ]
        if is_known := is_known or any(steps):
            forgotten = json.decode(database.get_metadata(FORGOTTEN) or "[]")
            database.set_metadata(FORGOTTEN, json.encode([*forgotten, stream]).decode())
        database.commit()
        for delay in retry_wal_truncation(database):
            time.sleep(delay)
    return is_known


def _redact_outbox(database: JournalDatabase, stream: str) -> bool:
    """Of the stream's undelivered triggers keep only the endings, without content. Return whether it had a start."""
    has_start = False
    database.commit()
    for publication in database.get_outbox():
        *_, kind, name = publication.topic.split("/")
        if (
            name != stream
            or kind not in (Assist.kind, Intention.kind, OpenAssists.kind)
            or not publication.payload
        ):
            continue
        if publication.id is None or publication.expires is not None:
            database.delete_outbox(publication.seq)
            has_start = True
        else:
            ending = decode_trigger(publication.topic, publication.payload)
            database.update_outbox(publication.seq, _redact_payload(ending, publication.payload))
    database.commit()
    return has_start


def _redact_payload(ending: Trigger, payload: bytes) -> bytes:
    """Encode `ending` as `payload` is encoded, with its id and without what the person did."""
    if isinstance(ending, Assist):
        ending = replace(ending, assist="", name="", args=(), intention="", alternatives=None, because=None)
    else:
        ending = replace(ending, intention="", active=[], because=[], skipped=None)
    return msgpack.encode(ending) if is_messagepack(payload) else json.encode(ending)


def _remove_person(entry: JournalEntry, stream: str) -> tuple[JournalEntry, bool]:
    """Also return whether the entry showed them. A frame that cannot be parsed may show anyone, so it is emptied."""

    def is_person(entity_id: str) -> bool:
        return get_person_stream(entry.stream, entity_id) == stream

    def remove_entity(item: Event | Scene) -> Event | Scene:
        if isinstance(item, Scene):
            return replace(
                item, entities=tuple(entity for entity in item.entities if not is_person(entity.id))
            )
        return item

    events = entry.decode_events()
    kept = [remove_entity(item) for item in events if item.stream != stream]
    if kept != events:
        entry = replace(entry, events=encode_lines(kept))
    try:
        is_frame = entry.topic.endswith(f"/{TRACKS}/{entry.stream}")
        payload = remove_entities(entry.payload, is_person) if is_frame else entry.payload
    except InputError:
        return replace(entry, payload=b""), kept != events
    return replace(entry, payload=payload), kept != events or payload != entry.payload
