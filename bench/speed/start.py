"""From the command to `online`, and to `--help`.

Each start is a new process with the previous one's state directory, and is timed until the broker delivers its
status. The cold start has an empty kernel cache; `--quick` leaves it out.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

from bench.speed.harness import INTENTD, BenchmarkSetup, ResultRow, measure_command
from bench.speed.live import PACK, Deployment, open_deployment

LARGE = "home-d", "kitchen"  # the tasks with the largest fitted models
# It exits immediately, since the daemon's time does not count an exit either.
IMPORT_TORCH = sys.executable, "-c", "import os, torch; os._exit(0)"


def _time_start(deployment: Deployment, model: str | Path, **environment: str) -> tuple[float, bool]:
    """Return the seconds to `online`, and whether the daemon logged a kernel compilation."""
    status, start = deployment.connect_client("intentd/status"), perf_counter()
    daemon = deployment.start_daemon(model, Path(model).stem, **environment)
    status.wait_for_message("intentd/status", b"online")
    elapsed = perf_counter() - start
    daemon.stop()
    announced = "Compiling the tracker" in daemon.log.read_text()
    daemon.log.unlink()
    return elapsed, announced


def _measure_warm_start(
    deployment: Deployment, description: str, model: str | Path, rounds: int
) -> ResultRow:
    first, _ = _time_start(deployment, model)
    pairs = [
        (_time_start(deployment, model)[0], measure_command(*IMPORT_TORCH).seconds) for _ in range(rounds)
    ]
    measured, baseline = map(median, zip(*pairs, strict=True))
    cells = (
        f"{measured:.2f} s; the first, {first:.2f} s",
        f"`import torch`, {baseline:.2f} s",
        f"{measured / baseline:.2f}x",
    )
    return ResultRow(f"Start to `online`, {description}", *cells, "faster", measured < baseline)


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    rounds = 1 if setup.quick else 5
    elapsed = median(measure_command(*INTENTD, "--help").seconds for _ in range(2 * rounds + 1))
    yield ResultRow("`--help`", f"{elapsed:.2f} s", target="under 0.3 s", is_met=elapsed < 0.3)
    with open_deployment(setup.temporary_directory) as deployment:
        yield _measure_warm_start(deployment, f"the `{PACK}` pack", PACK, rounds)
        for task in LARGE:
            model = setup.fit_model(task)
            yield _measure_warm_start(
                deployment, f"{model.stat().st_size / 1e6:.1f} MB of rules fitted to {task}", model, rounds
            )
        if not setup.quick:
            cache = {"NUMBA_CACHE_DIR": str(deployment.directory / "kernels")}
            (cold, announced), (warm, announced_again) = (
                _time_start(deployment, PACK, **cache) for _ in range(2)
            )
            yield ResultRow(
                "The first start on a machine, and the next",
                f"{cold:.1f} s, then {warm:.2f} s",
                target="announced, and cached",
                is_met=announced and not announced_again,
            )
