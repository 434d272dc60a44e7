"""Runs passes over recordings on threads, on processes or on a cluster, each as an Executor.

Chunk boundaries depend on the data alone and results are joined in order, so neither the executor nor its
worker count can change a result.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from agent.learn.threads import count_cores, get_thread_pool


class Workers(NamedTuple):
    """An executor, and `share`, which broadcasts a value and returns a handle to pass as a job's argument."""

    executor: Executor
    share: Callable[[Any], Any] = lambda value: value

    def map[T](self, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Submit all `jobs` now, and yield their results in order."""
        return _iterate_results([self.executor.submit(function, *job) for job in jobs][::-1])


def _iterate_results[T](pending: list[Future[T]]) -> Iterator[T]:
    try:
        while pending:
            yield pending.pop().result()
    finally:
        for future in pending:
            future.cancel()


_configured_workers: ContextVar[Workers | None] = ContextVar("workers", default=None)


@contextmanager
def using(workers: Workers) -> Iterator[None]:
    """Within this context, `fit` and `evaluate` run their passes over recordings on `workers`."""
    token = _configured_workers.set(workers)
    try:
        yield
    finally:
        _configured_workers.reset(token)


def get_configured_workers() -> Workers | None:
    return _configured_workers.get()


def get_kernel_workers() -> Workers:
    return get_configured_workers() or Workers(get_thread_pool())


def split_into_chunks(sizes: Iterable[int], min_size: int) -> list[slice]:
    """Group consecutive items into slices. Each but the last has a total size of at least `min_size`.

    >>> split_into_chunks([2, 2, 9, 1], 3)
    [slice(0, 2, None), slice(2, 3, None), slice(3, 4, None)]
    """
    chunks, start, end, total = [], 0, 0, 0
    for end, size in enumerate(sizes, 1):
        if (total := total + size) >= min_size:
            chunks.append(slice(start, end))
            start, total = end, 0
    return [*chunks, slice(start, end)] if start < end else chunks


@contextmanager
def on_processes(jobs: int) -> Iterator[None]:
    """Use one process per core, at most `jobs`, for `evaluate`, whose jobs hold the GIL.

    The processes start at the first job and inherit the first shared value. Later ones are pickled with each job.
    """
    if (process_count := min(jobs, count_cores())) < 2:
        yield
        return
    shared: list[Any] = []

    def share_value(value: Any) -> Any:
        if shared:
            return value
        shared.append(value)
        return _InheritedValue()

    # A forked process has the libraries and the kernel loaded already, and shares their memory.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    executor = ProcessPoolExecutor(process_count, context, _initialize_process, (shared,))
    try:
        with using(Workers(executor, share_value)):
            yield
    except BrokenExecutor as error:
        raise OSError("a worker process was killed, possibly because memory ran out") from error
    finally:
        executor.shutdown(cancel_futures=True)


_inherited: list[Any] = []


class _InheritedValue:
    def __reduce__(self) -> tuple[Any, ...]:
        return _get_inherited_value, ()


def _get_inherited_value() -> Any:
    return _inherited[0]


def _initialize_process(shared: list[Any]) -> None:
    _inherited[:] = shared
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches these too, and needs no traceback from each
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent process does. The pool's processes would otherwise outlive a killed parent."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
