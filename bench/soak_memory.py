"""The daemon's memory and disk over many events, with streams coming and going. It needs Linux's /proc.

    python -m bench.soak_memory [--events 10000000]

A hundred streams are live at a time. Each sends 500 events with ids and ever new objects, in arrays of 100,
and then either ends or is left to expire.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from agent.daemon.ops.admin_socket import send_request
from bench.soak_kills import TIMEOUT, SoakClient
from tests.agent.soaking import MODEL, STEPS
from tests.conftest import Command, Mosquitto

LIVE_STREAM_COUNT, BATCH_COUNT, BATCH_SIZE = 100, 5, 100
MAX_IN_FLIGHT = 20_000  # events sent but not yet processed
SETTINGS = {"INTENTD_IDLE_EXPIRY": "30", "INTENTD_JOURNAL_MB": "64", "INTENTD_LOG_LEVEL": "warning"}


def encode_batch(number, batch_index, is_last):
    steps = [
        *STEPS,
        *[("move_to", [f"spot#{number}-{batch_index}-{n % 7}"]) for n in range(BATCH_SIZE - len(STEPS))],
    ]
    events = [
        {"t": batch_index * BATCH_SIZE + n, "action": action, "args": args, "id": f"{batch_index}-{n}"}
        for n, (action, args) in enumerate(steps)
    ]
    if is_last:
        events[-1] = {"t": events[-1]["t"], "end": True}
    return json.dumps(events)


def get_resident_megabytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def run_soak_test(directory, intentd, broker, events):
    broker.start()
    state_directory = directory / "state"
    options = "--model", MODEL, "--broker", broker.url, "--state-dir", state_directory
    daemon = intentd.start("run", *options, env=SETTINGS, stdout=subprocess.DEVNULL, stderr=None)
    client = SoakClient(broker, ["status"])
    client.wait_until(lambda: client.online)
    print("events      streams ever  live  resident MB  disk MB")
    sent_count, report_at = 0, 0
    for generation in range(events // (LIVE_STREAM_COUNT * BATCH_COUNT * BATCH_SIZE)):
        for batch_index in range(BATCH_COUNT):
            for number in range(generation * LIVE_STREAM_COUNT, (generation + 1) * LIVE_STREAM_COUNT):
                client.send(
                    f"s{number}",
                    encode_batch(number, batch_index, is_last=batch_index == BATCH_COUNT - 1 and number % 2),
                )
            sent_count += LIVE_STREAM_COUNT * BATCH_SIZE
            min_processed = sent_count - MAX_IN_FLIGHT if sent_count < events else sent_count
            while (metrics := send_request(state_directory, {}, TIMEOUT))["events"] < min_processed:
                time.sleep(0.05)
        if sent_count >= report_at or sent_count == events:
            report_at = sent_count - sent_count % (events // 10) + events // 10
            disk = sum(
                (state_directory / name).stat().st_size
                for name in ("journal.db", "journal.db-wal", "snapshot")
            )
            memory = get_resident_megabytes(daemon.pid)
            row = f"{(generation + 1) * LIVE_STREAM_COUNT:12,} {metrics['streams']:5} {memory:12.1f}"
            print(f"{sent_count:<11,} {row} {disk / 2**20:8.1f}", flush=True)
    print(json.dumps(send_request(state_directory, {}, TIMEOUT)))
    client.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as name:
        intentd, broker = Command(Path(name)), Mosquitto(Path(name))
        try:
            run_soak_test(Path(name), intentd, broker, parser.parse_args().events)
        finally:
            intentd.kill_all()
            broker.stop()


if __name__ == "__main__":
    main()
