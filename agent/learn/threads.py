"""Parallel map over this machine's cores. The kernels release the GIL, so threads suffice."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


@cache
def get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count_cores())


def map_in_parallel[A, B](function: Callable[[A], B], jobs: Iterable[A]) -> list[B]:
    """Apply `function` to `jobs` on the calling thread and on idle pool threads, so that calls may nest."""
    pending, results = deque(enumerate(partial(function, job) for job in jobs)), dict[int, B]()

    def run_pending_jobs() -> None:
        while True:
            try:
                index, job = pending.popleft()
            except IndexError:
                return
            results[index] = job()

    futures = [
        get_thread_pool().submit(run_pending_jobs) for _ in range(min(len(pending), count_cores()) - 1)
    ]
    try:
        run_pending_jobs()
    finally:
        pending.clear()
    for future in futures:
        if not future.cancel():
            future.result()
    # A cancelled future stays in the pool's queue for a while, and must not keep the results alive.
    return [results.pop(index) for index in range(len(results))]
