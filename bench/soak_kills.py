"""Kill the daemon and restart its broker repeatedly, and compare its output with a replay.

    python -m bench.soak_kills [--events 100000] [--kills 50] [--restarts 10]

Half the streams give their events no id, so that only the journal can detect a redelivery.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from adapters.codec import encode_event
from adapters.simulators.household import simulate
from agent.daemon.journal.database import JOURNAL
from agent.daemon.journal.playback import read_journal_events
from agent.daemon.service import COALESCE_INTERVAL
from agent.mind.tracker import Tracker
from agent.protocol.address import NO_DELAY
from rules.events import Action, End, Fact, get_effective_time
from rules.load import load_model
from tests.conftest import Command, Mosquitto

TIMEOUT = 300
MODEL = "handmethat"
# No deadline passes on the wall clock, and the low rate sends some of every burst through the backlog.
SETTINGS = {"INTENTD_GRACE": "3600", "INTENTD_MAX_RATE": "50"}


class SoakClient:
    """The producer and the robot in one client, whose session outlives the broker's restarts."""

    def __init__(self, broker, filters=("status", "belief/+", "intention/+", "assist/+", "rejected")):
        self.received = []
        self.counts = Counter()
        self.online = False
        self._changed = threading.Condition()
        self._unacknowledged_count = 0
        self._filters = [(f"intentd/{name}", 1) for name in filters]
        self._client = client = Client(CallbackAPIVersion.VERSION2, "peer", clean_session=False)
        client.reconnect_delay_set(0.05, 0.2)
        client.on_connect, client.on_message, client.on_publish = (
            self._handle_connect,
            self._handle_message,
            self._handle_publish,
        )
        client.connect(broker.host, broker.port)
        client.loop_start()

    def send(self, stream, payload):
        with self._changed:
            self._unacknowledged_count += 1
        self._client.publish(f"intentd/events/{stream}", payload, qos=1)

    def wait_until(self, condition):
        with self._changed:
            if not self._changed.wait_for(condition, TIMEOUT):
                raise TimeoutError(f"the condition did not hold within {TIMEOUT} s")

    def wait_for_acknowledgements(self):
        self.wait_until(lambda: not self._unacknowledged_count)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def _handle_connect(self, client, _data, flags, *_):
        client.socket().setsockopt(*NO_DELAY)
        if not flags.session_present:
            client.subscribe(self._filters)

    def _handle_publish(self, *_):
        with self._changed:
            self._unacknowledged_count -= 1
            self._changed.notify_all()

    def _handle_message(self, _client, _data, message):
        kind = message.topic.split("/")[1]
        with self._changed:
            if kind == "status":
                self.online = message.payload == b"online"
                self.counts[message.payload.decode()] += 1
            elif message.payload:
                self.received.append((kind, json.loads(message.payload)))
            self._changed.notify_all()


def make_streams(events, streams, seed):
    events_by_stream = {}
    for number in range(streams):
        name = f"home-{number}"
        simulated = (
            event for event in simulate(name, 1e9, seed + number) if isinstance(event, Action | Fact)
        )
        events_by_stream[name] = [
            msgspec.structs.replace(event, id=f"e{index}" if number % 2 else None)
            for index, event in enumerate(islice(simulated, events // streams))
        ]
    return events_by_stream


def replay_events(events):
    tracker = Tracker(load_model(MODEL))
    return [(m.kind, json.loads(msgspec.json.encode(m))) for event in events for m in tracker.observe(event)]


def summarize_messages(messages):
    """Return each stream's last belief, and each id's distinct starts and endings."""
    beliefs, starts, endings = {}, defaultdict(set), defaultdict(set)
    for kind, message in messages:
        if kind == "belief":
            beliefs[message["stream"]] = message
        elif kind != "rejected":
            text = json.dumps({key: value for key, value in message.items() if key != "sent"})
            (starts if message["state"].startswith("start") else endings)[message["id"]].add(text)
    return beliefs, starts, endings


def run_soak_test(directory, intentd, broker, events, kills, restarts, streams=20, seed=0):
    """Return the run's metrics and a list of failures, which should be empty."""
    rng, events_by_stream = random.Random(seed), make_streams(events, streams, seed)
    body = [
        event
        for row in zip(*(stream[:-1] for stream in events_by_stream.values()), strict=True)
        for event in row
    ]
    closing = [
        event
        for name, item in events_by_stream.items()
        for event in (item[-1], End(name, get_effective_time(item[-1]), True, "end"))
    ]
    expected_beliefs, expected_starts, expected_endings = summarize_messages(replay_events(body + closing))
    disruptions = ["kill"] * kills + ["restart"] * restarts
    rng.shuffle(disruptions)

    def start_broker():
        broker.start("persistence true", f"persistence_location {directory}/")

    def start_daemon():
        options = "--model", MODEL, "--broker", broker.url, "--state-dir", directory / "state"
        with open(directory / "daemon.log", "a") as log:
            return intentd.start("run", *options, env=SETTINGS, stdout=subprocess.DEVNULL, stderr=log)

    start_broker()
    client, daemon = SoakClient(broker), start_daemon()
    client.wait_until(lambda: client.online)
    for number, disruption in enumerate(disruptions):
        burst = body[len(body) * number // len(disruptions) : len(body) * (number + 1) // len(disruptions)]
        # Coalescing makes the number of responses vary, so the disruption comes after the first few.
        min_received_count = len(client.received) + rng.randint(1, streams)
        for event in burst:
            client.send(event.stream, encode_event(event))
        client.wait_until(lambda: len(client.received) >= min_received_count)  # noqa: B023
        time.sleep(rng.random() * len(burst) / 2500)
        starts = client.counts["online"]
        if disruption == "kill":
            daemon.kill()
            daemon.wait()
            daemon = start_daemon()
        else:
            client.wait_for_acknowledgements()  # the producer's own resend of an event with no id would be a new event
            broker.stop()
            start_broker()
        client.wait_until(lambda: client.counts["online"] > starts)  # noqa: B023

    def get_health():
        return json.loads(intentd("health", "--state-dir", directory / "state").stdout)

    def wait_until_drained(marker):
        """Send an invalid marker message, and wait until it is rejected and all output is delivered."""
        client.send(marker, b"")
        client.wait_until(
            lambda: any(m.get("topic", "").endswith(marker) for _, m in client.received[-5000:])
        )
        while (metrics := get_health())["backlog"] or metrics["undelivered"]:
            pass

    wait_until_drained("first-marker")
    time.sleep(3 * COALESCE_INTERVAL)  # otherwise the last belief would include a coalesced one's fluents
    for event in closing:
        client.send(event.stream, encode_event(event))
    wait_until_drained("second-marker")
    wait_until_drained("third-marker")
    client.close()

    beliefs, starts, endings = summarize_messages(client.received)
    log = (directory / "daemon.log").read_text()
    # If an outage exceeds an assist's ttl, the daemon does not publish the assist, and logs that.
    expired = set(re.findall(r"assist expired in a queue.* id='(\w+)'", log)) - {*starts, *endings}
    id_count = len(expected_endings)
    for key in expired:
        del expected_endings[key]
    journal = Counter(event.stream for event in read_journal_events(directory / "state" / JOURNAL))
    failures = [
        f"{name}: {journal[name]} events in the journal"
        for name, item in events_by_stream.items()
        if journal[name] != len(item) + 1
    ]
    failures += [
        f"{name}: another last belief"
        for name in events_by_stream
        if beliefs.get(name) != expected_beliefs[name]
    ]
    failures += [
        f"{key}: ended as {endings[key]}, not {expected_endings[key]}"
        for key in {*expected_endings, *endings}
        if endings[key] != expected_endings[key]
    ]
    failures += [f"{key}: another start" for key in starts if starts[key] != expected_starts[key]]
    failures += [
        f"{key}: no start"
        for key, [text] in expected_starts.items()
        if '"started"' in text and key not in starts
    ]
    failures += [
        line for line in log.splitlines() if "[error" in line and "unless it is restarting" not in line
    ]
    triggers = sum(kind in ("intention", "assist") for kind, _ in client.received)
    metrics = {
        "events": sum(map(len, events_by_stream.values())),
        "kills": kills,
        "broker restarts": restarts,
        "ids": id_count,
        "assists that expired in an outage": len(expired),
        "assists ended before they could start": len(expected_endings) - len(starts),
        "triggers delivered again": triggers - len(starts) - len(endings),
    }
    return metrics, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("events", 100_000), ("kills", 50), ("restarts", 10), ("seed", 0):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as name:
        intentd, broker = Command(Path(name)), Mosquitto(Path(name))
        try:
            metrics, failures = run_soak_test(Path(name), intentd, broker, **vars(parser.parse_args()))
        finally:
            intentd.kill_all()
            broker.stop()
    print(json.dumps(metrics | {"failures": len(failures)}, indent=1), *failures[:20], sep="\n")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
