"""The daemon as a process: startup, maintenance tasks and shutdown."""

import asyncio
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, closing, nullcontext
from pathlib import Path

import structlog

from agent.daemon.core.processor import Processor
from agent.daemon.core.trackers import TrackerRouter
from agent.daemon.journal.database import is_corruption
from agent.daemon.journal.salvage import salvage_journal
from agent.daemon.journal.writer import JournaledProcessor
from agent.daemon.ops import garbage_collection, maintenance, systemd
from agent.daemon.ops.admin import AdminHandler, describe_models
from agent.daemon.ops.admin_socket import serve_admin_socket
from agent.daemon.ops.signals import catch_stop_signals
from agent.daemon.service import Service
from agent.daemon.settings import Settings
from rules.errors import UserError
lazy from agent.daemon.ops.metrics import serve_metrics

FINAL_SNAPSHOT_TIMEOUT = 15.0  # seconds after the stop signal; within the service manager's timeout of 20

log = structlog.get_logger()

type PageServer = Callable[[Processor], AbstractAsyncContextManager[object]]


def run_daemon(
    settings: Settings,
    directory: Path,
    load_models: Callable[[], TrackerRouter],
    serve_page: PageServer | None = None,
) -> None:
    """Run until SIGTERM or SIGINT. `load_models` must reread the models on each call."""
    while True:
        try:
            with closing(
                JournaledProcessor(Processor(load_models(), settings), settings, directory)
            ) as journal:
                with garbage_collection.pause_collection():
                    _recover_state(journal)
                log.info(
                    "recovered",
                    state_dir=str(directory),
                    streams=len(journal.processor.router.registry.live),
                    **describe_models(journal.processor.trackers),
                )
                asyncio.run(
                    _run_service(journal, settings, directory, load_models, serve_page or nullcontext)
                )
            garbage_collection.leak_until_exit(journal)
            return
        except sqlite3.Error as error:
            if not is_corruption(error):
                raise UserError(f"{directory}: cannot use the journal: {error}; check the disk") from None
            damaged_path = salvage_journal(directory)
            log.error(
                "the journal is damaged; continuing with its readable rows",
                reason=str(error),
                kept_as=str(damaged_path),
            )


def _recover_state(journal: JournaledProcessor) -> None:
    notified_at = time.monotonic()
    for _ in journal.recover_state():
        if time.monotonic() > notified_at + 5:
            notified_at = time.monotonic()
            systemd.send_notification("EXTEND_TIMEOUT_USEC=60000000", "WATCHDOG=1")


async def _run_service(
    journal: JournaledProcessor,
    settings: Settings,
    directory: Path,
    load_models: Callable[[], TrackerRouter],
    serve_page: PageServer,
) -> None:
    service = Service(journal, settings)
    admin = AdminHandler(service, load_models)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, admin.reload_requested.set)
    with catch_stop_signals() as stop, ExitStack() as stack:
        if settings.metrics_port:
            stack.enter_context(
                serve_metrics(settings.metrics_host, settings.metrics_port, admin.get_metrics)
            )
        async with serve_admin_socket(directory, admin.handle_request), serve_page(journal.processor):
            jobs = [
                maintenance.maintain_journal(service),
                maintenance.sync_periodically(service, settings.sync_interval),
                maintenance.write_snapshots_periodically(service),
                maintenance.collect_garbage_periodically(service),
                systemd.ping_watchdog(),
                admin.reload_on_request(),
                stop.wait(),
            ]
            tasks = [asyncio.create_task(job) for job in (*jobs, service.run(stop))]
            systemd.send_notification("READY=1")
            try:
                # A failed maintenance task stops the daemon. Only `stop.wait()` returns a true value.
                for finished in asyncio.as_completed(tasks):
                    if await finished:
                        break
                systemd.send_notification("STOPPING=1")
                deadline = asyncio.get_running_loop().time() + FINAL_SNAPSHOT_TIMEOUT
                for task in tasks[:-1]:
                    task.cancel()
                await tasks[-1]
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        await _write_final_snapshot(journal, deadline)


async def _write_final_snapshot(journal: JournaledProcessor, deadline: float) -> None:
    try:
        async with asyncio.timeout_at(deadline):
            if journal.database.is_committed:
                await journal.write_snapshot_in_background()
    except TimeoutError:
        log.warning("no time for a last snapshot; the next start replays the journal from the previous one")
