"""Periodic maintenance tasks: journal sync and pruning, idle expiry, snapshots and garbage collection."""

import asyncio
import gc
import sqlite3

from agent.daemon.service import Service

POLL_INTERVAL = 0.5  # seconds
GC_INTERVAL = 600.0
GC_MAX_STREAMS = 100


async def sync_periodically(service: Service, interval: float) -> None:
    """The sync runs in a thread, so that no event waits for the disk."""
    database = service.journal.database
    synced_count = 0
    while interval:
        await asyncio.sleep(interval)
        if database.commit_count != synced_count:
            commit_count = database.commit_count
            try:
                await asyncio.to_thread(database.sync)
            except OSError as error:
                service.handle_storage_error(error)
            else:
                synced_count = commit_count


async def maintain_journal(service: Service) -> None:
    """Expire idle streams, prune the journal and retry after a storage error. Raises on corruption."""
    journal = service.journal
    while service.corruption is None:
        await asyncio.sleep(POLL_INTERVAL)
        service.process_deadlines()  # for idle streams, which set no alarm
        journal.record_clock(always=service.storage_error is not None)
        if not service.flush_outputs():
            continue
        try:
            await journal.prune_entries()
            if service.storage_error is not None:
                await asyncio.to_thread(journal.database.sync)
                service.clear_storage_error()
        except (sqlite3.Error, OSError) as error:
            service.handle_storage_error(error)
    raise service.corruption


async def collect_garbage_periodically(service: Service) -> None:
    """Collect cycles, such as those of closed connections, while offline or with few streams."""
    while True:
        await asyncio.sleep(GC_INTERVAL)
        if not service.is_online or len(service.journal.processor.router.registry.live) <= GC_MAX_STREAMS:
            gc.collect()


async def write_snapshots_periodically(service: Service) -> None:
    while True:
        await asyncio.sleep(POLL_INTERVAL)
        if service.journal.is_snapshot_due and service.storage_error is None and service.flush_outputs():
            await service.journal.write_snapshot_in_background()
