"""`fit` and `eval` on a task's data and on ten times as much.

The larger input has each stream under ten names. `fit` refuses more than 200,000 actions rather than sampling, so its
limit plays no part. What keeps its ratio down is that it tunes on fewer folds as the data grow: on five up to 7,000
actions, and on one above 17,500. "Cores" is CPU time over wall time.
"""

from collections.abc import Iterator
from pathlib import Path

from bench.speed.harness import BenchmarkSetup, CommandCost, ResultRow, run_intentd
from bench.speed.inputs import duplicate_streams, write_lines

SMALL, LARGE = "breakfast", "handmethat"
WORST = "kitchen"  # the most actions and the most rules
SIZE_FACTOR, MAX_GROWTH = 10, 12


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    _compile_kernels(setup)
    for task in (SMALL,) if setup.quick else (SMALL, LARGE):
        yield from _measure_growth(
            setup, "fit", task, "train", "-o", setup.temporary_directory / "fitted.rules"
        )
        yield from _measure_growth(setup, "eval", task, "test", "--model", setup.fit_model(task))
    if not setup.quick:
        yield from _measure_growth(
            setup, "fit", WORST, "train", "-o", setup.temporary_directory / "fitted.rules"
        )


def _compile_kernels(setup: BenchmarkSetup) -> None:
    """Every kernel is compiled before anything is timed."""
    recording, model = setup.get_task_path("driving", "test"), setup.temporary_directory / "warm.rules"
    run_intentd("fit", recording, "-o", model)
    run_intentd("eval", recording, "--model", model)


def _measure_growth(
    setup: BenchmarkSetup, command: str, task: str, split: str, *options: str | Path
) -> Iterator[ResultRow]:
    costs = []
    for count in (1, SIZE_FACTOR):
        lines = list(duplicate_streams(setup.get_task_path(task, split), count))
        actions = sum('"action"' in line for line in lines)
        costs.append(
            run_intentd(command, write_lines(setup.temporary_directory / "data.jsonl", lines), *options)
        )
        description = f"`{command}` {task}, {actions:,} actions"
        if count == 1:
            yield ResultRow(description, _format_cost(costs[0]))
    small, large = costs
    ratio = large.seconds / small.seconds
    growth = f"{ratio:.1f}x ({large.cpu_seconds / small.cpu_seconds:.1f}x the CPU time)"
    yield ResultRow(
        description,
        _format_cost(large),
        "a tenth of the data",
        growth,
        f"at most {MAX_GROWTH}x",
        ratio <= MAX_GROWTH,
    )


def _format_cost(cost: CommandCost) -> str:
    return f"{cost.seconds:.1f} s, {cost.cpu_seconds / cost.seconds:.1f} cores, {cost.megabytes:.0f} MB"
