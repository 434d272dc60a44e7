"""The other commands, each on an input and on one ten times as large.

Times are CPU times and include the command's start. The baseline for `convert` uses the standard library on
the larger file: it parses each line or row and prints it as JSON, without validation or derived events.
"""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import process_time

from adapters.codec import encode_event
from bench.fluents import PAPER, make_arrivals, query_problog
from bench.speed import inputs
from bench.speed.harness import BenchmarkSetup, CommandCost, ResultRow, run_intentd
from bench.speed.inputs import write_lines

SIZE_FACTOR, MAX_GROWTH = 10, 12
_PROBLOG_EVENT_COUNT = 100  # events

# Description, file suffix, line generator, and line count of the smaller file.
_FORMATS = (
    ("JSON events", "jsonl", inputs.generate_household_events, 30_000),
    ("a table of actions", "csv", inputs.generate_action_table, 20_000),
    ("a capture", "jsonl", inputs.generate_capture, 20_000),
    ("HandMeThat steps", "jsonl", inputs.generate_handmethat_steps, 20_000),
    ("telemetry", "csv", inputs.generate_telemetry, 20_000),
    ("tracks", "csv", inputs.generate_tracks, 10_000),
    ("dialogues", "txt", inputs.generate_dialogues, 10_000),
)


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    for measure_part in (
        _measure_convert,
        _measure_ask,
        _measure_effects,
        _measure_scoring,
        _measure_simulate,
        _measure_check,
        _measure_smooth,
    ):
        yield from measure_part(setup)


def _measure_growth(
    description: str, size: int, measure_size: Callable[[int], CommandCost]
) -> tuple[ResultRow, CommandCost]:
    """Return the row that compares both sizes, and the cost of the larger input."""
    small, large = measure_size(size), measure_size(SIZE_FACTOR * size)
    ratio = large.cpu_seconds / small.cpu_seconds
    measured = "; ".join(f"{cost.cpu_seconds:.2f} s, {cost.megabytes:.0f} MB" for cost in (small, large))
    description = description.format(f"{size:,} and {SIZE_FACTOR * size:,}")
    return ResultRow(
        description, measured, "", f"grows {ratio:.1f}x", f"at most {MAX_GROWTH}x", ratio <= MAX_GROWTH
    ), large


def _scale_size(setup: BenchmarkSetup, full: int) -> int:
    return max(1, full // 10) if setup.quick else full


def _measure_convert(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    def measure_size(file: Path, lines: Callable[[int], Iterator[str]], size: int) -> CommandCost:
        return run_intentd(
            "convert", write_lines(file, lines(size)), output=setup.temporary_directory / "converted"
        )

    for name, suffix, lines, size in _FORMATS:
        file = setup.temporary_directory / f"recording.{suffix}"
        row, large = _measure_growth(
            f"`convert` {{}} lines of {name}", _scale_size(setup, size), partial(measure_size, file, lines)
        )
        if suffix != "txt":
            peer = _time_standard_library(file, setup.temporary_directory / "converted")
            ratio = f"{row.ratio}; {large.cpu_seconds / peer:.1f}x the peer"
            row = row._replace(peer=f"`{suffix.removesuffix('l')}` {peer:.2f} s", ratio=ratio)
        yield row


def _time_standard_library(file: Path, output: Path) -> float:
    start = process_time()
    with file.open() as lines, output.open("w") as out:
        records = csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines)
        out.writelines(json.dumps(record) + "\n" for record in records)
    return process_time() - start


def _measure_ask(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    model = write_lines(setup.temporary_directory / "located.rules", [PAPER])

    def measure_size(size: int) -> CommandCost:
        file = write_lines(
            setup.temporary_directory / "arrivals.jsonl",
            (encode_event(x).decode() for x in make_arrivals(size)),
        )
        return run_intentd("ask", file, "--model", model, "located(bob,kitchen)")

    yield _measure_growth("`ask` after {} uncertain events", _scale_size(setup, 10_000), measure_size)[0]
    if find_spec("problog") and not setup.quick:
        measured, start = measure_size(_PROBLOG_EVENT_COUNT).cpu_seconds, process_time()
        query_problog(make_arrivals(_PROBLOG_EVENT_COUNT))
        baseline = process_time() - start
        peer = f"ProbLog {baseline:.2f} s, without its compiler's process"
        yield ResultRow(
            f"`ask` after {_PROBLOG_EVENT_COUNT}", f"{measured:.2f} s", peer, f"{measured / baseline:.2f}x"
        )


def _measure_effects(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    model = setup.temporary_directory / "effects.rules"

    def write_stories(size: int) -> Path:
        return write_lines(setup.temporary_directory / "stories.txt", inputs.generate_dialogues(size))

    def measure_learning(size: int) -> CommandCost:
        return run_intentd("effects", write_stories(size), "-o", model)

    def measure_answering(size: int) -> CommandCost:
        return run_intentd("answer", write_stories(size), "--model", model)

    measure_learning(100)  # compiles its kernel
    yield _measure_growth("`effects` from {} sentences", _scale_size(setup, 2000), measure_learning)[0]
    yield _measure_growth("`answer` over {} sentences", _scale_size(setup, 5000), measure_answering)[0]


def _measure_scoring(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    file = setup.temporary_directory / "labelled.jsonl"

    def measure_size(command: tuple[object, ...], seconds: int) -> CommandCost:
        run_intentd("simulate", "handmethat", "--streams", 10, "--seconds", seconds, output=file)
        return run_intentd(*command, file, "--model", "handmethat")

    measure_size(("eval",), 10)  # compiles the kernels
    for command in (("eval",), ("report", "-o", setup.temporary_directory / "report.html")):
        description = f"`{command[0]}` of ten people for {{}} s"
        yield _measure_growth(description, _scale_size(setup, 200), partial(measure_size, command))[0]


def _measure_simulate(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    def measure_size(model: str, seconds: int) -> CommandCost:
        return run_intentd("simulate", model, "--seconds", seconds)

    measure_size("syn1", 1)  # compiles the sampler
    for model, seconds in (("handmethat", 20_000), ("syn1", 2000)):
        yield _measure_growth(
            f"`simulate {model}` for {{}} s", _scale_size(setup, seconds), partial(measure_size, model)
        )[0]


def _measure_check(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    def measure_size(size: int) -> CommandCost:
        return run_intentd(
            "check", write_lines(setup.temporary_directory / "many.rules", inputs.generate_factor_rules(size))
        )

    yield _measure_growth("`check` {} rules", _scale_size(setup, 3000), measure_size)[0]


def _measure_smooth(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    """The encoder is trained on a small input, since its size does not depend on the data."""
    if setup.quick or not find_spec("torch"):
        return
    file, model = setup.temporary_directory / "sampled.jsonl", setup.temporary_directory / "encoded.rules"

    def write_samples(streams: int) -> Path:
        run_intentd("simulate", "syn1", "--seconds", 15, "--streams", streams, output=file)
        return file

    run_intentd("fit", write_samples(10), "--rules", "syn1", "--keep-rules", "--encoder", "-o", model)
    yield _measure_growth(
        "`smooth` {} streams", 100, lambda n: run_intentd("smooth", write_samples(n), "--model", model)
    )[0]
