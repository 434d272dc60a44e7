"""`replay` from file to file, with the `handmethat` pack.

A hundred simulated people act at once. The baseline is the standard library: `json.loads` of each input line and
`json.dumps` of each output, from and to files. Times are CPU times, less the command's start. The tracker's share is
measured on the same events, already decoded.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from time import process_time
from typing import Any

import msgspec

from adapters.recordings import read_events
from agent.mind.tracker import Tracker
from bench.speed.harness import BenchmarkSetup, ResultRow, run_intentd
from bench.speed.inputs import generate_household_events, write_lines
from rules.load import load_model

PACK = "handmethat"
MAX_RATIO, MAX_MEMORY_GROWTH = 1.5, 1.1
_CHUNK = 1000


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    count = 100_000 if setup.quick else 1_000_000
    inputs, outputs = (
        setup.temporary_directory / "replay-in.jsonl",
        setup.temporary_directory / "replay-out.jsonl",
    )
    costs = []
    for size in (1, 1, count // 10, count):  # the first compiles the tracker
        write_lines(inputs, generate_household_events(size))
        costs.append(run_intentd("replay", inputs, "--model", PACK, output=outputs))
    _, start, small, large = costs
    tracker, library = (
        _time_tracker(inputs),
        _time_json(inputs, outputs, setup.temporary_directory / "replay-peer.jsonl"),
    )
    seconds, megabytes = large.cpu_seconds - start.cpu_seconds, outputs.stat().st_size / 1e6
    outputs.unlink()
    yield ResultRow(
        f"{count:,} events in, {megabytes:,.0f} MB out",
        f"{seconds:.1f} s, the tracker {tracker:.1f} s",
        f"`json` {library:.1f} s",
        f"{seconds / library:.2f}x the time",
        f"at most {MAX_RATIO}x",
        seconds <= MAX_RATIO * library,
    )
    growth = large.megabytes / small.megabytes
    yield ResultRow(
        "Peak memory",
        f"{large.megabytes:.0f} MB",
        f"{small.megabytes:.0f} MB for a tenth",
        f"{growth:.2f}x",
        f"flat, within {MAX_MEMORY_GROWTH}x",
        growth <= MAX_MEMORY_GROWTH,
    )


def _time_chunks(items: Iterable[Any], process_chunk: Callable[[list[Any]], object]) -> float:
    """Return the CPU seconds of `process_chunk` over `items`, excluding the time to produce them."""
    items, seconds = iter(items), 0.0
    while chunk := list(islice(items, _CHUNK)):
        start = process_time()
        process_chunk(chunk)
        seconds += process_time() - start
    return seconds


def _time_tracker(inputs: Path) -> float:
    observe = Tracker(load_model(PACK)).observe

    def observe_all(events: list[Any]) -> None:
        for event in events:
            observe(event)

    return _time_chunks(read_events(str(inputs)), observe_all)


def _time_json(inputs: Path, outputs: Path, copy: Path) -> float:
    start = process_time()
    with inputs.open() as lines:
        for line in lines:
            json.loads(line)
    seconds, dumps = process_time() - start, json.JSONEncoder(separators=(",", ":")).encode
    with outputs.open("rb") as lines, copy.open("w") as file:
        messages = map(msgspec.json.decode, lines)
        seconds += _time_chunks(messages, lambda chunk: file.writelines(dumps(x) + "\n" for x in chunk))
    copy.unlink()
    return seconds
