"""The workers' idle time in the simulated cell: with intentd, with fetches on request only, and with an oracle.

Usage: python bench/cell.py [SHIFT_COUNT [FIRST_SEED [MODEL]]]. It exits with 1 if a safety property fails.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

from adapters.simulators.cell import RACK_PARTS, TRAY_CAPACITY, WORKERS, AssemblyCell, Worker
from agent.cli.cell import run_shift
from agent.mind.messages import Assist
from agent.mind.tracker import Tracker
from rules.load import load_model

SHIFT_SECONDS = 180.0
MAX_WAIT = 60.0

type FindNeeds = Callable[[Worker], Iterator[tuple[float, str]]]  # each missing part, with when it is needed


def find_requested_part(worker: Worker) -> Iterator[tuple[float, str]]:
    if worker.requested_part and worker.waiting_since is not None:
        yield worker.waiting_since, worker.requested_part


def find_future_parts(worker: Worker) -> Iterator[tuple[float, str]]:
    """The oracle knows the tray, and the steps and durations of the product that the worker has begun."""
    t = worker.busy_until
    for (_, args), duration in worker.remaining_steps if len(worker.tray) < TRAY_CAPACITY else ():
        yield from ((t, part) for part in args if part in RACK_PARTS and part not in worker.tray)
        t += duration


def run_baseline(cell: AssemblyCell, find_needs: FindNeeds) -> AssemblyCell:
    """Whenever the arm is free, fetch the part that is needed first."""
    while not cell.is_over:
        cell.advance(cell.next_time)
        needs = [(t, x.stream, part) for x in cell.workers.values() for t, part in find_needs(x)]
        if needs and not cell.fetch and not cell.is_blocked:
            cell.start_fetch("", *min(needs)[1:])
    return cell


def list_waits(cells: list[AssemblyCell]) -> list[float]:
    return [wait for cell in cells for worker in cell.workers.values() for wait in worker.waits]


def main(shift_count: int = 1000, first_seed: int = 1_000_000, model: str = "cell") -> int:
    def create_cells() -> list[AssemblyCell]:
        return [
            AssemblyCell(f"cell-{seed}", SHIFT_SECONDS, seed)
            for seed in range(first_seed, first_seed + shift_count)
        ]

    results = {
        "on request": [run_baseline(cell, find_requested_part) for cell in create_cells()],
        "intentd": create_cells(),
        "oracle": [run_baseline(cell, find_future_parts) for cell in create_cells()],
    }
    tracker, started_at = Tracker(load_model(model)), time.process_time()
    states: dict[tuple[str, str], list[str]] = {}
    endings: Counter[str | None] = Counter()
    for cell in results["intentd"]:
        for assist in (x for x in run_shift(cell, tracker) if isinstance(x, Assist)):
            states.setdefault((assist.stream, assist.id), []).append(assist.state)
            endings[assist.reason] += 1
    print(f"{shift_count} shifts of {SHIFT_SECONDS:g} s, in {time.process_time() - started_at:.0f} s of CPU")
    print("| Arm | Idle time | Longest wait | Deliveries a shift |\n| --- | --- | --- | --- |")
    idle_shares = {}
    for name, cells in results.items():
        waits, delivery_count = list_waits(cells), sum(cell.delivery_count for cell in cells)
        share = idle_shares[name] = sum(waits) / (shift_count * len(WORKERS) * SHIFT_SECONDS)
        print(
            f"| {name} | {share:.2%} | {max(waits, default=0):.0f} s | {delivery_count / shift_count:.1f} |"
        )
    on_request, intentd, oracle = idle_shares.values()
    print(f"intentd removes {(on_request - intentd) / (on_request - oracle):.0%} of what the oracle removes")
    print(f"{endings.pop(None, 0)} starts; endings: {dict(endings.most_common())}")
    violations = {
        "double bookings": sum(cell.double_booking_count for cell in results["intentd"]),
        "starts behind the curtain": sum(cell.blocked_start_count for cell in results["intentd"]),
        f"waits over {MAX_WAIT:g} s": sum(wait > MAX_WAIT for wait in list_waits(results["intentd"])),
        "starts without exactly one ending": sum(
            x not in (["start", "done"], ["start", "cancel"]) for x in states.values()
        ),
    }
    print(", ".join(f"{name}: {count}" for name, count in violations.items()))
    return int(any(violations.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), *sys.argv[3:]))
