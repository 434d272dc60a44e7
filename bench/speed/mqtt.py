"""Over Mosquitto on loopback, at QoS 1, with the journal on.

Simulated households go to the daemon with its default settings, and in alternate rounds to an echo. An event
counts once its own belief has come back, and a round ends when all of its events have.

For overload, many seconds of work are sent at once, so that beliefs are coalesced after the first second. The time
runs until the daemon has counted every event and all triggers have arrived, which must be those of a replay.
The echo gets the first 20,000 of the same events at once.
"""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from statistics import median, quantiles
from time import perf_counter, sleep, thread_time

from adapters.codec import encode_event
from agent.mind.messages import Belief
from agent.mind.tracker import Tracker
from bench.speed.harness import BenchmarkSetup, ResultRow
from bench.speed.live import (
    PACK,
    TICK,
    Deployment,
    MonitoredProcess,
    RawMqttClient,
    open_deployment,
    simulate_household,
)
from rules.events import End, Event, get_effective_time
from rules.load import load_model

STREAMS = 100
WARMUP_EVENT_COUNT = 25  # events of each
ARRAY, ROUND, OVERLOAD = 20, 2000, 80_000  # events; the broker queues 100,000 messages
PAUSE = 0.001  # before each timed event, so that the broker and its subscriber are idle
RESPONSE_TIMEOUT = 3.0  # after which the missing beliefs of a round are assumed to be coalesced

Messages = list[list[Event]]


class Responder:
    """The daemon or an echo, with its measurements."""

    def __init__(self, prefix: str, process: MonitoredProcess, client: RawMqttClient) -> None:
        self._prefix, self.process, self._client = prefix, process, client
        self.delays: list[float] = []
        self.rates: list[float] = []
        self.events = 0
        client.wait_for_message(f"{prefix}/status", b"online")

    def measure_latency(self, messages: Messages) -> None:
        for packet in self._encode_packets(messages):
            sleep(PAUSE)
            self.delays.append(self._time_responses(packet, 1))

    def measure_throughput(self, messages: Messages) -> None:
        events = sum(map(len, messages))
        self.rates.append(events / self._time_responses(b"".join(self._encode_packets(messages)), events))

    def measure_overload(self, messages: Messages, triggers: int) -> tuple[float, list[bytes]]:
        """Return the events per second and the trigger payloads, to which the client must be subscribed."""
        data, events = b"".join(self._encode_packets(messages)), sum(map(len, messages))
        self.events += events
        start = perf_counter()
        self._client.send(data)
        triggers_received = (
            item.payload
            for item in self._client.receive_messages(RESPONSE_TIMEOUT)
            if "/belief/" not in item.topic
        )
        payloads = list(islice(triggers_received, triggers))
        self.process.wait_for_event_count(self.events)
        return events / (perf_counter() - start), payloads

    def _encode_packets(self, messages: Messages) -> list[bytes]:
        return [
            self._client.encode_publish(f"{self._prefix}/events/{events[0].stream}", _encode_payload(events))
            for events in messages
        ]

    def _time_responses(self, data: bytes, events: int) -> float:
        self.events += events
        start = last = perf_counter()
        self._client.send(data)
        for _ in islice(
            (item for item in self._client.receive_messages(RESPONSE_TIMEOUT) if TICK not in item.payload),
            events,
        ):
            last = perf_counter()
        if last == start:
            raise SystemExit(f"{self._prefix} does not answer:\n{self.process.log.read_text()[-2000:]}")
        return last - start


def _encode_payload(events: list[Event]) -> bytes:
    return encode_event(events[0]) if len(events) == 1 else b"[%s]" % b",".join(map(encode_event, events))


def _build_rounds(rounds: int, events: int, array: int = 1) -> list[Messages]:
    """The first round is an untimed warm-up: a household starts with facts, which cost less than actions."""
    events_per_stream = WARMUP_EVENT_COUNT - (-rounds * events // STREAMS)
    streams = [simulate_household(f"home-{number}", number, events_per_stream) for number in range(STREAMS)]
    messages = [
        stream[index : index + array]
        for index in range(WARMUP_EVENT_COUNT, events_per_stream, array)
        for stream in streams
    ]
    size, warmup = events // array, [[event] for stream in streams for event in stream[:WARMUP_EVENT_COUNT]]
    return [warmup, *(messages[index * size : (index + 1) * size] for index in range(rounds))]


def _start_responders(deployment: Deployment, echo: str, *kinds: str) -> tuple[Responder, Responder]:
    """Start the daemon and an echo, with clients subscribed to beliefs and to the other `kinds` of output."""
    peer = deployment.start_process(
        echo, sys.executable, "-m", "bench.speed.echoes", echo, str(deployment.broker.port)
    )
    filters = ["status", *(f"{kind}/+" for kind in ("belief", *kinds))]
    return tuple(
        Responder(prefix, process, deployment.connect_client(*(f"{prefix}/{name}" for name in filters)))
        for prefix, process in (("intentd", deployment.start_daemon()), (echo, peer))
    )


def _check_metrics(daemon: Responder) -> str:
    metrics = daemon.process.get_metrics()
    if metrics["events"] != daemon.events or metrics["rejected"]:
        raise SystemExit(f"the daemon was sent {daemon.events} events, but reports {metrics}")
    return f"{metrics['beliefs_thinned']:,} beliefs thinned"


def _time_tracker(tracker: Tracker, messages: Messages) -> float:
    start = thread_time()
    for events in messages:
        for event in events:
            tracker.observe(event)
    return thread_time() - start


def _measure_latency(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    tracker, tracking = Tracker(load_model(PACK)), []
    with open_deployment(setup.temporary_directory) as deployment:
        daemon, echo = _start_responders(deployment, "paho")
        warmup, *rounds = _build_rounds(10 if setup.quick else 50, 100)
        daemon.measure_throughput(warmup)
        _time_tracker(tracker, warmup)
        for messages in rounds:
            daemon.measure_latency(messages)
            echo.measure_latency(messages)
            for events in messages:
                sleep(PAUSE)
                tracking.append(_time_tracker(tracker, [events]))
        _check_metrics(daemon)
    measured, baseline = median(daemon.delays), median(echo.delays)
    cells = f"{measured * 1e6:.0f} us", f"a paho echo, {baseline * 1e6:.0f} us", f"{measured / baseline:.2f}x"
    yield ResultRow("Event to belief, median", *cells, "within 1.5x", measured <= 1.5 * baseline)
    rest = measured - median(tracking)
    description = (
        f"The same, less the {median(tracking) * 1e6:.0f} us that the tracker alone takes after such a pause"
    )
    yield ResultRow(
        description, f"{rest * 1e6:.0f} us", f"{baseline * 1e6:.0f} us", f"{rest / baseline:.2f}x"
    )
    measured, baseline = (quantiles(item.delays, n=100)[-1] for item in (daemon, echo))
    yield ResultRow(
        "Event to belief, p99",
        f"{measured * 1e6:.0f} us",
        f"{baseline * 1e6:.0f} us",
        f"{measured / baseline:.2f}x",
    )


def _measure_throughput(
    setup: BenchmarkSetup, array: int, description: str, target: int
) -> Iterator[ResultRow]:
    tracker, tracking = Tracker(load_model(PACK)), 0.0
    with open_deployment(setup.temporary_directory) as deployment:
        daemon, echo = _start_responders(deployment, "aiomqtt")
        warmup, *rounds = _build_rounds(5 if setup.quick else 25, ROUND, array)
        daemon.measure_throughput(warmup)
        _time_tracker(tracker, warmup)
        before = daemon.process.get_cpu_seconds()
        for messages in rounds:
            daemon.measure_throughput(messages)
            echo.measure_throughput([[event] for events in messages for event in events])
            tracking += _time_tracker(tracker, messages)
        coalescing_note, cpu = _check_metrics(daemon), daemon.process.get_cpu_seconds() - before
    measured, baseline = median(daemon.rates[1:]), median(echo.rates)
    cells = (
        f"{measured:,.0f}, {coalescing_note}",
        f"an aiomqtt echo, {baseline:,.0f} one by one",
        f"{measured / baseline:.1f}x",
    )
    yield ResultRow(description, *cells, f"{target}x", measured >= target * baseline)
    tracker_us, total_us = (1e6 * seconds / (ROUND * len(rounds)) for seconds in (tracking, cpu))
    cells = (
        f"{total_us:.0f} us",
        f"the tracker alone, {tracker_us:.0f} us",
        f"{total_us - tracker_us:.0f} us more",
    )
    yield ResultRow("CPU for each of those events, with snapshots", *cells)


def _replay_triggers(messages: Messages) -> list[tuple[str, str, str]]:
    tracker = Tracker(load_model(PACK))
    outputs = (item for events in messages for event in events for item in tracker.observe(event))
    return [(item.stream, item.id, item.state) for item in outputs if not isinstance(item, Belief)]


def _measure_overload(
    setup: BenchmarkSetup, array: int, description: str, target: int
) -> Iterator[ResultRow]:
    warmup, load = _build_rounds(1, OVERLOAD // 4 if setup.quick else OVERLOAD, array)
    latest = {events[-1].stream: get_effective_time(events[-1]) for events in load}
    load += [[End(stream, t, True)] for stream, t in latest.items()]  # so that no trigger is left to time out
    expected, warmup_trigger_count = _replay_triggers(warmup + load), len(_replay_triggers(warmup))
    with open_deployment(setup.temporary_directory) as deployment:
        daemon, echo = _start_responders(deployment, "aiomqtt", "intention", "assist")
        echo.measure_throughput([[event] for events in load for event in events][: OVERLOAD // 4])
        _, first = daemon.measure_overload(warmup, warmup_trigger_count)
        measured, rest = daemon.measure_overload(load, len(expected) - warmup_trigger_count)
        metrics = daemon.process.get_metrics()
    actual = [(item["stream"], item["id"], item["state"]) for item in map(json.loads, first + rest)]
    is_equal = sorted(actual, key=itemgetter(0)) == sorted(
        expected, key=itemgetter(0)
    )  # each stream's in order
    if not is_equal or metrics["triggers"] != len(expected):
        raise SystemExit(f"the triggers under overload are not the {len(expected)} of a replay: {metrics}")
    baseline, coalesced_share = echo.rates[0], metrics["beliefs_thinned"] / sum(map(len, load))
    cells = (
        f"{measured:,.0f}, with {coalesced_share:.0%} of beliefs thinned and all {len(expected):,} triggers",
        f"an aiomqtt echo, {baseline:,.0f} one by one",
        f"{measured / baseline:.1f}x",
    )
    yield ResultRow(description, *cells, f"{target}x", measured >= target * baseline)


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    yield from _measure_latency(setup)
    yield from _measure_throughput(setup, 1, "Events a second", 2)
    yield from _measure_throughput(setup, ARRAY, f"Events a second, in arrays of {ARRAY}", 5)
    yield from _measure_overload(setup, 1, "Events a second under overload", 2)
    yield from _measure_overload(setup, ARRAY, f"Events a second under overload, in arrays of {ARRAY}", 5)
