"""The processor with its journal: each entry is applied to the one and appended to the other."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.outbox import decode_trigger, drop_superseded_state
from agent.daemon.core.outputs import RESTART
from agent.daemon.core.processor import Processor
from agent.daemon.core.trackers import TrackerRouter
from agent.daemon.journal.database import ROW_OVERHEAD, JournalDatabase, read_journal
from agent.daemon.journal.erasure import (
    FORGOTTEN,
    erase_from_frames,
    erase_from_journal,
    retry_wal_truncation,
)
from agent.daemon.journal.recovery import iter_events, restore_processor
from agent.daemon.journal.salvage import find_journal_copies
from agent.daemon.journal.snapshots import Snapshot, SnapshotFile
from agent.daemon.journal.timeline import SystemClock, Timeline
from agent.daemon.settings import Settings
from agent.protocol.topics import Publication
from rules.errors import UserError
from rules.events import Event

RELOAD = "reload"
OUTPUT_PREFIX = "output_prefix"  # metadata: the setting with which the journal was created
# A snapshot is due after this many events, or more with many streams, so that it stays a small share of the work.
SNAPSHOT_EVENTS = 5000
SNAPSHOT_EVENTS_PER_STREAM = 300
SNAPSHOT_INTERVAL = 600.0
VACUUM_INTERVAL = 600.0
CLOCK_RECORD_INTERVAL = 5.0

log = structlog.get_logger()


class JournaledProcessor:
    """Without `directory`, nothing outlives the process."""

    def __init__(
        self,
        processor: Processor,
        settings: Settings,
        directory: Path | None = None,
        clock: SystemClock | None = None,
    ) -> None:
        self.processor = processor
        self.database = JournalDatabase(directory, sync_always=not settings.sync_interval)
        self._directory = directory
        self._snapshot_file = SnapshotFile(directory) if directory else None
        self._output_prefix = settings.output_prefix
        self._retention = settings.retention
        self._max_size = (settings.journal_mb if directory else 8) << 20
        self._timeline = Timeline(clock or SystemClock(), self.database)
        self.get_time = self._timeline.get_time
        # Every input sent before this monotonic time has been read, so nothing in the broker's queue is older.
        self.read_until = self._timeline.initial_read_until
        self._recorded_read_until = -math.inf
        self._snapshot_seq = 0
        self._snapshot_event_count = 0
        self._bytes_since_snapshot = 0
        self._snapshot_at = self._snapshot_attempt_at = self.get_time().monotonic
        self._is_snapshot_outdated = False
        self._snapshot_lock = asyncio.Lock()
        self._vacuum_at = math.inf
        self.trigger_count = 0
        self.beliefs: list[Publication] = []  # and everything else of QoS 0
        self.triggers: list[Publication] = []  # they wait for the next commit
        # If set, it receives the next belief at once, before the rest of its message is processed.
        self.send_next_belief: Callable[[list[Publication]], None] | None = None

    @property
    def snapshot_age(self) -> float:
        return self.get_time().monotonic - self._snapshot_at

    @property
    def is_snapshot_due(self) -> bool:
        event_count = max(SNAPSHOT_EVENTS, SNAPSHOT_EVENTS_PER_STREAM * len(self.processor.router.registry))
        return self._is_snapshot_outdated or (
            self.database.seq > self._snapshot_seq
            and (
                self.processor.event_count - self._snapshot_event_count >= event_count
                or self._bytes_since_snapshot > self._max_size / 4
                or self.get_time().monotonic - self._snapshot_attempt_at
                > min(SNAPSHOT_INTERVAL, self._retention / 10)
            )
        )

    def recover_state(self) -> Iterator[None]:
        """Continue from where the last run stopped, yielding after each replayed entry."""
        database, processor = self.database, self.processor
        self._claim_journal()
        snapshot = self._snapshot_file.read_snapshot() if self._snapshot_file else None
        self._timeline.resume_clocks(snapshot.time if snapshot else None)
        self.read_until = self._timeline.initial_read_until
        self._snapshot_at = self._snapshot_attempt_at = self.get_time().monotonic
        yield from restore_processor(processor, database, snapshot)
        processor.event_count = processor.duplicate_count = processor.rejections.count = 0
        processor.outputs.assist_outcomes.clear()
        if processor.trackers.is_state_lost and processor.state_lost_at is None:
            processor.state_lost_at = self.get_time().monotonic
        self.triggers = database.get_outbox()
        for trigger in () if self._timeline.is_outage_known else self.triggers:
            if trigger.expires is not None and trigger.expires < math.inf:
                trigger.expires = -math.inf  # the start of an assist, whose `ttl` may have passed
        published = [decode_trigger(*row) for row in database.get_open_triggers()]
        outputs = processor.outputs
        outputs.recovered_keys = {trigger.id for trigger in (*published, *self.triggers) if trigger.id}
        outputs.recovered_keys.update(trigger.topic for trigger in self.triggers)
        self.enqueue_publications(
            outputs.reconcile_triggers(published, processor.trackers.open_triggers, RESTART, self.get_time())
        )
        for stream in json.loads(database.get_metadata(FORGOTTEN) or "[]"):
            self.enqueue_publications(outputs.clear_retained_outputs(stream))
        database.set_metadata(FORGOTTEN, None)
        database.replace_models(processor.trackers.models, self.get_time().monotonic)
        if self._snapshot_file:
            self._snapshot_file.unmark_final()
        self._snapshot_seq = snapshot.seq if snapshot else 0
        # The models or the format may have changed. A snapshot that had to be replaced is replaced now.
        self._is_snapshot_outdated = True
        if snapshot is None or database.get_missing_up_to() > snapshot.seq:
            self.write_snapshot()

    def close(self) -> None:
        if self._snapshot_file and self._snapshot_seq == self.database.seq:
            with suppress(OSError):
                self._snapshot_file.mark_final(self._snapshot_seq)
        self.database.close()

    def record_entry(self, entry: JournalEntry) -> None:
        publications: list[Publication] = []
        batch_count = 0
        for batch in self.processor.apply_entry(entry):
            if self.send_next_belief and (belief := next((item for item in batch if not item.qos), None)):
                send = self.send_next_belief
                self.send_next_belief = None
                batch.remove(belief)
                send([belief])
            if batch:
                publications += batch
                batch_count += 1
        self.enqueue_publications(drop_superseded_state(publications) if batch_count > 1 else publications)
        self.database.append_entry(entry)
        self._bytes_since_snapshot += len(entry.payload) + len(entry.events) + ROW_OVERHEAD

    def enqueue_publications(self, publications: list[Publication]) -> None:
        for publication in publications:
            if publication.qos:
                self.database.append_outbox(publication)
                self.triggers.append(publication)
                if publication.id is not None:
                    self.database.append_trigger(publication, self.get_time())
                    self.trigger_count += 1
            else:
                self.beliefs.append(publication)

    def record_clock(self, always: bool = False) -> None:
        if always or self.read_until > self._recorded_read_until + CLOCK_RECORD_INTERVAL:
            self._recorded_read_until = self.read_until
            self._timeline.record_time(self.read_until)

    async def reload_trackers(self, trackers: TrackerRouter) -> None:
        """Move all state to the new `trackers`. The old ones serve while a thread prepares it."""
        processor, database = self.processor, self.database
        database.commit()
        seq = database.seq

        def read_events() -> Iterator[Event]:
            if database.path:
                with read_journal(database.path) as entries:
                    yield from iter_events(entries, seq)

        state = processor.trackers.export_state()
        derived_facts = await asyncio.to_thread(trackers.derive_facts, state, read_events)
        converted = await asyncio.to_thread(trackers.convert_streams, state, derived_facts)
        trackers.import_state(processor.trackers.export_state(), RELOAD, derived_facts, converted)
        processor.replace_trackers(trackers)
        published = [
            start for starts in processor.outputs.open_triggers.values() for start in starts.values()
        ]
        self.enqueue_publications(
            processor.outputs.reconcile_triggers(published, trackers.open_triggers, RELOAD, self.get_time())
        )
        database.replace_models(trackers.models, self.get_time().monotonic)
        self._is_snapshot_outdated = True

    async def forget_stream(self, stream: str) -> bool:
        """Erase `stream` from memory and from every file, and return whether any held it.

        Raise OSError or sqlite3.Error if a file may still hold it.
        """
        database, registry = self.database, self.processor.router.registry
        is_known = await _run_erasure(erase_from_frames(database, "backlog", stream, math.inf))
        is_known |= (
            stream in registry
            or stream in registry.expired
            or stream in self.processor.trackers.unknown_guards
        )
        self.record_entry(JournalEntry(EntryKind.FORGET, stream, *self.get_time()))
        database.commit()
        seq = database.seq
        # The snapshot first, so that a crash cannot leave the stream there without the entry that erases it.
        if not await self.write_snapshot_in_background():
            raise OSError("cannot replace the snapshot; see the daemon's log")
        is_known |= await _run_erasure(erase_from_journal(database, stream, seq - 1))
        database.delete_entries(stream, seq, seq)
        self._vacuum_at = -math.inf  # `prune_entries` retries if a reader outlasts the timeout
        for delay in retry_wal_truncation(database):
            await asyncio.sleep(delay)
        return is_known

    def write_snapshot(self) -> bool:
        """Return whether it succeeded. A failure is only logged, since the journal has every entry."""
        seq = self._begin_snapshot()
        try:
            if self._snapshot_file:
                self._snapshot_file.write_snapshot(self._take_snapshot(seq))
        except OSError as error:
            return self._handle_snapshot_error(error)
        return self._finish_snapshot(seq)

    async def write_snapshot_in_background(self) -> bool:
        async with self._snapshot_lock:
            seq = self._begin_snapshot()
            try:
                if self._snapshot_file:
                    await self._snapshot_file.write_in_child(lambda: self._take_snapshot(seq))
            except OSError as error:
                return self._handle_snapshot_error(error)
            return self._finish_snapshot(seq)

    async def prune_entries(self) -> None:
        """Delete the entries beyond `retention` or `journal_mb` that the snapshot covers."""
        database, now = self.database, self.get_time()
        # The journal cannot wait for a snapshot any longer. What it loses is recorded as missing.
        is_overdue = (
            database.get_size() > 2 * self._max_size and self._snapshot_at < self._snapshot_attempt_at
        )
        up_to = database.seq if is_overdue and not self._snapshot_lock.locked() else self._snapshot_seq
        while database.prune_entries(
            up_to, now.wall - self._retention, now.monotonic - self._retention, self._max_size
        ):
            self._vacuum_at = min(self._vacuum_at, now.monotonic + min(VACUUM_INTERVAL, self._retention / 10))
            await asyncio.sleep(0)
        if now.monotonic >= self._vacuum_at:
            while database.release_free_pages():
                await asyncio.sleep(0)
            if database.truncate_wal():
                self._vacuum_at = math.inf
        for path in find_journal_copies(self._directory) if self._directory else ():
            if path.stat().st_mtime < time.time() - self._retention:
                path.unlink()

    def _claim_journal(self) -> None:
        """A shadow daemon would deliver a live one's outbox, and a live one would act on a shadow's assists."""
        stored = self.database.get_metadata(OUTPUT_PREFIX)
        if stored != self._output_prefix and (
            stored or self.database.seq or self.database.get_missing_up_to()
        ):
            owner = f"the shadow daemon with output_prefix {stored!r}" if stored else "a live daemon"
            raise UserError(
                f"{self._directory}: it holds the state of {owner}; give this one its own --state-dir"
            )
        self.database.set_metadata(OUTPUT_PREFIX, self._output_prefix)

    def _take_snapshot(self, seq: int) -> Snapshot:
        return Snapshot(seq, self.processor.export_state(), self.get_time())

    def _begin_snapshot(self) -> int:
        self._snapshot_attempt_at = self.get_time().monotonic
        self._snapshot_event_count = self.processor.event_count
        self._bytes_since_snapshot = 0
        self._is_snapshot_outdated = False
        return self.database.seq

    def _finish_snapshot(self, seq: int) -> bool:
        self._snapshot_seq = seq
        self._snapshot_at = self.get_time().monotonic
        return True

    def _handle_snapshot_error(self, error: OSError) -> bool:
        log.error("cannot write a snapshot", reason=str(error))
        return False


async def _run_erasure(steps: Iterator[bool]) -> bool:
    """Run the event loop between `steps`, and return whether any of them found the stream."""
    is_found = False
    for is_found_in_step in steps:
        is_found |= is_found_in_step
        await asyncio.sleep(0)
    return is_found
