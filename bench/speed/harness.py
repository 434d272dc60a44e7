"""Shared by the parts of the speed benchmark: input paths, command timing and the result table."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

INTENTD = (sys.executable, "-m", "agent.cli")

# On Linux a command's peak memory includes its parent's, so a minimal launcher process starts it.
_LAUNCHER_SOURCE = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, file=file)
sys.exit(bool(status))"""


class BenchmarkSetup(NamedTuple):
    task_directory: Path
    temporary_directory: Path
    model_directory: Path
    quick: bool

    def get_task_path(self, name: str, split: str) -> Path:
        return self.task_directory / f"{name}.{split}.jsonl.gz"

    def fit_model(self, name: str) -> Path:
        """Return the path of the model fitted to a task's training file, running `fit` if it does not exist."""
        path = self.model_directory / f"{name}.rules"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            run_intentd("fit", self.get_task_path(name, "train"), "-o", path)
        return path


class ResultRow(NamedTuple):
    """One measurement. `is_met` is None if there is no target."""

    description: str
    measured: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None


class CommandCost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak


def measure_command(*command: object, output: Path = Path(os.devnull)) -> CommandCost:
    """Run `command`, and exit if it fails. With several processes, the peak memory is the largest one's."""
    arguments = list(map(str, command))
    with output.open("wb") as sink, NamedTemporaryFile("r") as cost:
        launcher = sys.executable, "-S", "-c", _LAUNCHER_SOURCE, cost.name
        process = subprocess.run([*launcher, *arguments], stdout=sink, stderr=subprocess.PIPE, check=False)
        if process.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed:\n{process.stderr.decode()[-2000:]}")
        return CommandCost(*map(float, cost.read().split()))


def run_intentd(*args: object, output: Path = Path(os.devnull)) -> CommandCost:
    return measure_command(*INTENTD, *args, output=output)


def print_table(heading: str, rows: Iterable[ResultRow]) -> None:
    print(f"\n## {heading.rstrip('.')}\n\n| Work | intentd | Peer | Ratio | Target |\n{'| --- ' * 5}|")
    for *cells, target, is_met in rows:
        verdict = {None: "", True: ": met", False: ": **missed**"}[is_met if is_met is None else bool(is_met)]
        print(f"| {' | '.join(cells)} | {target}{verdict} |", flush=True)
