"""A fleet of long-lived streams, each with one event in 10 s.

Each stream is first sent enough simulated household events, without ids, to fill its history. The daemon is then
restarted and watched for a minute, with a `retention` so short that a snapshot falls within it. `--quick` has a
tenth of the streams at the same total rate, so it checks no target.
"""

import json
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import count
from statistics import median, quantiles
from time import perf_counter, sleep

from adapters.codec import encode_event
from bench.speed.harness import BenchmarkSetup, ResultRow
from bench.speed.live import (
    TICK,
    Deployment,
    MonitoredProcess,
    RawMqttClient,
    open_deployment,
    simulate_household,
)

STREAMS, PERIOD = 10_000, 10.0
RATE = STREAMS / PERIOD
HOUSEHOLDS = 100  # distinct ones, which the streams repeat
HISTORY, STAGGER = 129, 64  # events that fill a history, and between two of its checkpoints
BURST = 50  # events, too few for any belief to be coalesced
STOP_TIMEOUT = 20.0  # of the systemd unit
OUTPUTS = "intentd/belief/+", "intentd/intention/+", "intentd/assist/+", "intentd/rejected"


class Fleet:
    def __init__(self, streams: int) -> None:
        self._stream_count, self._event_sequences = streams, []
        for seed in range(HOUSEHOLDS):
            events = (
                json.loads(encode_event(item))
                for item in simulate_household("home", seed, 2 * (HISTORY + STAGGER))
            )
            self._event_sequences.append(
                [{k: item[k] for k in item.keys() - {"stream", "t", "until"}} for item in events]
            )
        self._sent_at: dict[str, deque[float]] = defaultdict(deque)
        self.delays: list[float] = []

    def fill_histories(self, client: RawMqttClient, daemon: MonitoredProcess) -> None:
        """Each stream's last event is sent in a separate pass, so that no stream is idle for long at the end."""
        sent_count = 0
        for part, batch_size in (slice(-1), 50), (slice(-1, None), 500):
            for number in range(self._stream_count):
                history = self._event_sequences[number % HOUSEHOLDS][: HISTORY + number % STAGGER]
                events = [event | {"t": PERIOD * index} for index, event in list(enumerate(history))[part]]
                client.send(
                    client.encode_publish(f"intentd/events/home-{number}", json.dumps(events).encode())
                )
                sent_count += len(events)
                if (number + 1) % batch_size == 0:
                    daemon.wait_for_event_count(sent_count)

    def publish_events(self, client: RawMqttClient, stop: threading.Event) -> None:
        start = perf_counter()
        for sent_count in count():
            turn, number = divmod(sent_count, self._stream_count)
            sequence = self._event_sequences[number % HOUSEHOLDS]
            payload = json.dumps(sequence[(HISTORY + number % STAGGER + turn) % len(sequence)]).encode()
            packet = client.encode_publish(f"intentd/events/home-{number}", payload)
            if stop.wait(max(0.0, start + sent_count / RATE - perf_counter())):
                return
            self._sent_at[f"intentd/belief/home-{number}"].append(perf_counter())
            client.send(packet)

    def record_delays(self, client: RawMqttClient, stop: threading.Event) -> None:
        for message in client.receive_messages(2.0):
            if TICK not in message.payload and (send_times := self._sent_at[message.topic]):
                self.delays.append(perf_counter() - send_times.popleft())
            if stop.is_set():
                return

    def measure_load(
        self, deployment: Deployment, daemon: MonitoredProcess, seconds: float
    ) -> tuple[float, float]:
        """Return the share of a core and the peak megabytes, over an interval that includes a whole snapshot."""
        while daemon.list_children():
            sleep(0.1)
        client, stop = deployment.connect_client("intentd/belief/+"), threading.Event()
        threads = [
            threading.Thread(target=item, args=(client, stop), daemon=True)
            for item in (self.publish_events, self.record_delays)
        ]
        initial_event_count = daemon.get_metrics()["events"]
        start, cpu, peak, has_saved = perf_counter(), daemon.get_cpu_seconds(), 0.0, False
        for thread in threads:
            thread.start()
        while (
            (is_saving := bool(daemon.list_children())) or not has_saved or perf_counter() < start + seconds
        ):
            has_saved, peak = has_saved or is_saving, max(peak, daemon.get_megabytes())
            sleep(0.1)
        cpu_share = (
            (daemon.get_cpu_seconds() - cpu) / (daemon.get_metrics()["events"] - initial_event_count) * RATE
        )
        stop.set()
        for thread in threads:
            thread.join()
        return cpu_share, peak


def _measure_single_daemon(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    streams, seconds = (STREAMS // 10, 5) if setup.quick else (STREAMS, 60)
    fleet = Fleet(streams)

    def build_row(description: str, figure: str, target: str, is_met: bool) -> ResultRow:
        return (
            ResultRow(description, figure)
            if setup.quick
            else ResultRow(description, figure, target=target, is_met=is_met)
        )

    with open_deployment(setup.temporary_directory) as deployment:
        status, daemon = deployment.connect_client("intentd/status"), deployment.start_daemon()
        status.wait_for_message("intentd/status", b"online")
        idle = daemon.get_megabytes()
        yield ResultRow("Memory with no stream", f"{idle:.0f} MB")
        fleet.fill_histories(status, daemon)
        filled, start = daemon.get_megabytes(include_children=False), perf_counter()
        daemon.stop()
        elapsed = perf_counter() - start
        yield build_row(
            f"Stopping with {streams:,} streams", f"{elapsed:.1f} s", "under 20 s", elapsed < STOP_TIMEOUT
        )
        status.wait_for_message("intentd/status", b"offline")
        start, daemon = perf_counter(), deployment.start_daemon(INTENTD_RETENTION=str(10 * seconds))
        status.wait_for_message("intentd/status", b"online")
        yield ResultRow("Starting again", f"{perf_counter() - start:.1f} s")
        cpu_share, peak = fleet.measure_load(deployment, daemon, seconds)
        resident, metrics = max(filled, daemon.get_megabytes(include_children=False)), daemon.get_metrics()
    if metrics["streams"] != streams or metrics["rejected"]:
        raise SystemExit(f"{streams} streams should be live, but the daemon reports {metrics}")
    yield build_row(
        f"CPU at {RATE:,.0f} events a second", f"{cpu_share:.2f} of a core", "under 0.5", cpu_share < 0.5
    )
    memory_text = f"{resident:.0f} MB, or {(resident - idle) / streams * 1e3:.0f} kB a stream"
    yield build_row("Memory", memory_text, "under 500 MB", resident < 500)
    yield build_row("The same, at the peak of a snapshot", f"{peak:.0f} MB", "under 500 MB", peak < 500)
    delays = median(fleet.delays), quantiles(fleet.delays, n=100)[-1], max(fleet.delays)
    cells = [*(f"{1e3 * item:.1f} ms" for item in delays), f"{metrics['beliefs_thinned']} thinned"]
    yield ResultRow("Event to belief: median, p99, longest", ", ".join(cells))


def _collect_outputs(
    setup: BenchmarkSetup, partitions: dict[str, str], halves: list[list]
) -> tuple[dict[str, list], list[float]]:
    """Return the daemons' messages by topic, and their CPU seconds. The last of several is killed half way."""
    payloads_by_topic, cpu = defaultdict(list), Counter()
    with open_deployment(setup.temporary_directory) as deployment:
        client, daemons = deployment.connect_client(*OUTPUTS), {}
        for events in halves:
            for name in partitions.keys() - daemons.keys():
                status = f"intentd/status/{name}" if partitions[name] else "intentd/status"
                watcher = deployment.connect_client(status)
                # No deadline passes on the wall clock, so that two runs can be compared.
                daemons[name] = deployment.start_daemon(
                    name=name, INTENTD_CLIENT_ID=name, INTENTD_STREAMS=partitions[name], INTENTD_GRACE="3600"
                )
                watcher.wait_for_message(status, b"online")
            cpu.subtract({name: daemon.get_cpu_seconds() for name, daemon in daemons.items()})
            for index in range(0, len(events), BURST):
                burst = events[index : index + BURST]
                client.send(
                    b"".join(
                        client.encode_publish(f"intentd/events/{e.stream}", encode_event(e)) for e in burst
                    )
                )
                pending_count = len(burst)
                for message in client.receive_messages(10.0):
                    payloads_by_topic[message.topic].append(message.payload)
                    if "/belief/" in message.topic and TICK not in message.payload:
                        pending_count -= 1
                    if not pending_count:
                        break
            while any(daemon.get_metrics()["undelivered"] for daemon in daemons.values()):
                sleep(0.02)
            for message in client.receive_messages(1.0):
                payloads_by_topic[message.topic].append(message.payload)
            cpu.update({name: daemon.get_cpu_seconds() for name, daemon in daemons.items()})
            if len(partitions) > 1:
                daemons.popitem()[1].kill()
                sleep(0.2)  # for its last will
    return {
        topic: [json.loads(item) | {"sent": 0} for item in payloads]
        for topic, payloads in payloads_by_topic.items()
    }, [*cpu.values()]


def _measure_two_daemons(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    streams = [simulate_household(f"home-{n}", n, 60 if setup.quick else 200) for n in range(HOUSEHOLDS)]
    events = [event for turn in zip(*streams, strict=True) for event in turn]
    halves = [events[: len(events) // 2], events[len(events) // 2 :]]
    single_outputs, [single_cpu] = _collect_outputs(setup, {"all": ""}, halves)
    partitioned_outputs, partition_cpu = _collect_outputs(setup, {"low": "*[0-4]", "high": "*[5-9]"}, halves)
    cpu_text = " and ".join(f"{seconds:.2f}" for seconds in partition_cpu)
    yield ResultRow(
        "Two daemons divide the streams, and one is killed",
        f"{sum(map(len, partitioned_outputs.values())):,} outputs, {cpu_text} s of CPU",
        f"one daemon: {sum(map(len, single_outputs.values())):,}, {single_cpu:.2f} s",
        f"{max(partition_cpu) / single_cpu:.2f}x the CPU",
        "the same outputs",
        single_outputs == partitioned_outputs,
    )


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    yield from _measure_single_daemon(setup)
    yield from _measure_two_daemons(setup)
