"""Restores a processor from the snapshot and the journal entries after it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import structlog

from agent.daemon.core.entries import JournalEntry
from agent.daemon.core.outputs import RESTART
from agent.daemon.core.processor import Processor
from agent.daemon.journal.database import MISSING_UP_TO, JournalDatabase
from agent.daemon.journal.snapshots import Snapshot
from rules.errors import InputError
from rules.events import Event
from rules.scenes import Scene

log = structlog.get_logger()


def restore_processor(
    processor: Processor, database: JournalDatabase, snapshot: Snapshot | None
) -> Iterator[None]:
    """Fill a new processor, yielding after each entry. Nothing is published: the outbox has what is undelivered.

    Without a snapshot the whole journal is replayed. If entries are missing, guards are unknown from there on.
    """
    seq = snapshot.seq if snapshot else 0
    missing_up_to = database.get_missing_up_to()
    if snapshot:
        derived_facts = processor.trackers.derive_facts(
            snapshot.state.trackers, lambda: iter_events(database.iter_entries(), seq)
        )
        processor.import_state(snapshot.state, RESTART, derived_facts)
    elif database.seq:
        log.info("there is no usable snapshot; rebuilding from the journal")
    if database.seq < seq:
        missing_up_to = max(missing_up_to, seq)
    database.set_metadata(MISSING_UP_TO, missing_up_to)
    yield from _replay_entries(processor, database, seq, missing_up_to)
    if missing_up_to > seq:
        log.error("state is lost; an assist does not start until its guards are observed again")
        processor.trackers.mark_state_lost(True)
        processor.state_lost_at = None
    database.seq = max(database.seq, seq, missing_up_to)
    yield from _replay_entries(processor, database, max(seq, missing_up_to), database.seq)


def iter_events(entries: Iterable[tuple[int, JournalEntry]], up_to: int) -> Iterator[Event]:
    """Yield the stored events, other than frames of tracks, of the entries up to the `seq` `up_to`."""
    for seq, entry in entries:
        if seq > up_to:
            break
        with suppress(InputError):
            yield from (event for event in entry.decode_events() if not isinstance(event, Scene))


def _replay_entries(
    processor: Processor, database: JournalDatabase, after: int, up_to: int
) -> Iterator[None]:
    with _suppress_logs():
        for seq, entry in database.iter_entries(after) if after < up_to else ():
            if seq > up_to:
                break
            for _ in processor.apply_entry(entry, is_replay=True):
                pass
            yield


@contextmanager
def _suppress_logs() -> Iterator[None]:
    """For replayed work, which was logged the first time."""
    wrapper_class = structlog.get_config()["wrapper_class"]
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
    try:
        yield
    finally:
        structlog.configure(wrapper_class=wrapper_class)
