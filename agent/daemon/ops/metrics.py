"""Prometheus metrics. They are computed per scrape, so they add no cost to an event."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent.daemon.ops.admin_socket import Document
from rules.errors import UserError

SCRAPE_TIMEOUT = 10.0

COUNTERS = {
    "messages": "Input messages received",
    "events": "Events read from them",
    "rejected": "Messages and events refused",
    "duplicates": "Events dropped as repeats of an earlier id",
    "redelivered": "Messages that the journal already had",
    "passed_over": "Messages of streams outside the daemon's share",
    "triggers": "Starts and endings of intentions and assists",
    "beliefs_thinned": "Beliefs skipped by coalescing under load",
    "unknown_actions": "Actions that the model does not declare",
    "unknown_objects": "Arguments of a kind that the model does not name",
    "connections": "Connections to the broker",
    "reloads": "Models reloaded",
    "reloads_failed": "Reloads refused",
}
GAUGES = {
    "healthy": "1 if online and able to write the journal",
    "online": "1 if connected and subscribed",
    "streams": "Live streams",
    "open_triggers": "Intentions and assists that have not ended",
    "streams_with_unknown_guards": "Streams in which a lost guard fluent blocks assists",
    "state_lost": "1 if state was lost, so that a new stream starts with unknown guards",
    "paused_streams": "Streams whose assists an operator has paused",
    "log_loss": "Mean surprise of the latest actions, in nats",
    "undelivered": "Publications that the broker has yet to confirm",
    "backlog": "Messages queued on disk for streams above max_rate",
    "journal_bytes": "Size of the journal",
    "snapshot_age_seconds": "Time since the last snapshot, or the start",
}


class _DaemonCollector(Collector):
    def __init__(self, get_metrics: Callable[[], Document]) -> None:
        self._get_metrics, self._loop = get_metrics, asyncio.get_running_loop()

    async def _read_on_loop(self) -> Document:
        return self._get_metrics()

    def collect(self) -> Iterator[Metric]:
        metrics = asyncio.run_coroutine_threadsafe(self._read_on_loop(), self._loop).result(SCRAPE_TIMEOUT)
        for family, descriptions in (CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES):
            for name, description in descriptions.items():
                yield family(
                    f"intentd_{name}", description, value=math.nan if metrics[name] is None else metrics[name]
                )
        assists = CounterMetricFamily("intentd_assists", "Assists that have ended", labels=["outcome"])
        for outcome, count in metrics["assists"].items():
            assists.add_metric([outcome], count)
        yield assists
        models = GaugeMetricFamily("intentd_model_info", "The running models", labels=["hash"])
        for model_hash in dict.fromkeys(metrics["models"].values()):
            models.add_metric([model_hash], 1)
        yield models


@contextmanager
def serve_metrics(host: str, port: int, get_metrics: Callable[[], Document]) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_DaemonCollector(get_metrics))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise UserError(
            f"metrics on {host}:{port}: {error.strerror}; choose another `metrics_port`"
        ) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
