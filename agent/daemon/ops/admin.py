"""An operator's requests to a running daemon: metrics, a model reload, and forgetting a stream."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice
from statistics import fmean

import structlog

from agent.daemon.core.trackers import TrackerRouter
from agent.daemon.ops import systemd
from agent.daemon.ops.admin_socket import Document
from agent.daemon.service import Service
from rules.errors import UserError

MAX_LISTED = 20  # streams, actions or objects

log = structlog.get_logger()


class AdminHandler:
    def __init__(self, service: Service, load_models: Callable[[], TrackerRouter]) -> None:
        self._service = service
        self._journal = service.journal
        self._load_models = load_models
        self.reload_requested = asyncio.Event()
        self._edit_lock = asyncio.Lock()  # a reload must not derive facts of a stream that is being forgotten
        self._reload_count = 0
        self._failed_reload_count = 0

    async def handle_request(self, request: Document) -> Document:
        if "forget" not in request:
            return self.get_metrics()
        stream = str(request["forget"])
        async with self._edit_lock:
            try:
                backlog = self._service.admission.backlog
                is_queued = stream in backlog
                backlog.forget_stream(stream)
                return {"known": await self._journal.forget_stream(stream) or is_queued}
            except (sqlite3.Error, OSError) as error:
                log.error("cannot forget a stream", reason=str(error))
                return {"error": str(error)}
            finally:
                self._service.flush_outputs()

    def get_metrics(self) -> Document:
        service, journal, processor = self._service, self._journal, self._journal.processor
        connection_error = (
            service.reconnector.last_error or service.claims.last_error or "not connected to the broker"
        )
        last_error = None if service.is_online else connection_error
        if service.storage_error:
            last_error = f"cannot write the journal: {service.storage_error}"
        unknown_guards = processor.trackers.unknown_guards
        trackers = processor.trackers.instances
        unknown_actions = sum((tracker.unknown for tracker in trackers), Counter[str]())
        unknown_objects = sum((tracker.unknown_objects for tracker in trackers), Counter[str]())
        return {
            "healthy": last_error is None,
            "trouble": last_error,
            "online": service.is_online,
            **describe_models(processor.trackers),
            "streams": len(processor.router.registry.live),
            "open_triggers": sum(map(len, processor.outputs.open_triggers.values())),
            "streams_with_unknown_guards": len(unknown_guards),
            "unknown_guards": dict(islice(unknown_guards.items(), MAX_LISTED)),
            "state_lost": processor.trackers.is_state_lost,
            "paused_streams": len({stream for tracker in trackers for stream in tracker.paused_streams}),
            "log_loss": round(fmean(processor.surprises), 4) if processor.surprises else None,
            "unknown_actions": unknown_actions.total(),
            "unknown_action_names": dict(unknown_actions.most_common(MAX_LISTED)),
            "unknown_objects": unknown_objects.total(),
            "unknown_object_names": dict(unknown_objects.most_common(MAX_LISTED)),
            "assists": dict(processor.outputs.assist_outcomes),
            "undelivered": service.undelivered_count,
            "backlog": len(service.admission.backlog),
            "journal_bytes": journal.database.get_size(),
            "snapshot_age_seconds": round(journal.snapshot_age, 3),
            "messages": service.admission.message_count,
            "events": processor.event_count,
            "rejected": processor.rejections.count,
            "duplicates": processor.duplicate_count,
            "redelivered": service.admission.redelivered_count,
            "passed_over": service.admission.foreign_count,
            "triggers": journal.trigger_count,
            "beliefs_thinned": processor.outputs.coalesced_count,
            "connections": service.reconnector.connection_count,
            "reloads": self._reload_count,
            "reloads_failed": self._failed_reload_count,
        }

    async def reload_on_request(self) -> None:
        while await self.reload_requested.wait():
            self.reload_requested.clear()
            systemd.send_notification("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                async with self._edit_lock:
                    await self._reload_models()
            except Exception as error:
                self._failed_reload_count += 1
                is_internal = not isinstance(error, UserError)
                log.error("not reloaded; the old model runs on", reason=str(error), exc_info=is_internal)
            systemd.send_notification("READY=1")

    async def _reload_models(self) -> None:
        trackers = await asyncio.to_thread(self._load_models)
        has_changed = trackers.key != self._journal.processor.trackers.key
        if has_changed:
            await self._journal.reload_trackers(trackers)
            self._service.flush_outputs()
        self._reload_count += 1
        log.info("reloaded", changed=has_changed, **describe_models(self._journal.processor.trackers))


def describe_models(trackers: TrackerRouter) -> Document:
    """`model` is the hash of the model for all other topics, or of the last one in `models`."""
    return {
        "model": trackers.default_model.hash,
        "models": {model.source.name: model.hash for model in trackers.models},
    }
