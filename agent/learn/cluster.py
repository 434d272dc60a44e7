"""A Dask cluster as the workers of `fit` and `evaluate`."""

import hashlib
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from distributed import Client, KilledWorker

import rules
from agent import learn, mind
from agent.learn.workers import Workers, using
from rules.errors import UserError

CONNECT_TIMEOUT = 10  # seconds, for the scheduler to answer and for its first worker to join


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within this context, run passes over recordings on the Dask cluster at `address`, unless it is None."""
    if address is None:
        yield
        return
    if not find_spec("distributed"):
        raise UserError("--cluster needs Dask: install the dask extra, as in pip install 'intentd[dask]'")

    with _connect_client(address) as client:
        _check_cluster_builds(client, address)
        try:
            with using(
                Workers(_BuildCheckingExecutor(client.get_executor(pure=False)), _Broadcaster(client))
            ):
                yield
        except (CancelledError, KilledWorker) as error:
            raise OSError(
                f"{address}: the cluster lost the work; see its logs, then run this again"
            ) from error


@cache
def get_build_id() -> str:
    """Return the version with a hash of the sources.

    The kernels check no bounds and the sources define the table layout, so equal versions are not enough.
    """
    digest = hashlib.sha256()
    for package in (learn, mind, rules):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_text(encoding="utf-8").encode())
    return f"{version('intentd')} (sources {digest.hexdigest()[:8]})"


def _connect_client(address: str) -> Any:
    try:
        return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"--cluster {address}: no Dask scheduler answers ({reason}); give its address, as tcp://HOST:8786"
        ) from None


def _check_cluster_builds(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
    except TimeoutError:
        raise UserError(f"--cluster {address}: it has no workers; start some with `dask worker`") from None
    try:
        scheduler_build = client.run_on_scheduler(get_build_id)
    except ImportError as error:
        scheduler_build = error
    _check_build("the scheduler", scheduler_build, get_build_id())
    for worker, actual in client.run(get_build_id, on_error="return").items():
        _check_build(f"the worker at {worker}", actual, get_build_id())


def _check_build(machine: str, actual: object, expected: str) -> None:
    if actual != expected:
        installed = f"intentd {actual}" if isinstance(actual, str) else "an older intentd or none"
        raise UserError(
            f"--cluster: {machine} has {installed}; install this one there, {expected}, and restart it"
        )


class _BuildCheckingExecutor(Executor):
    """Checks the build in every job, since workers may join at any time."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        return self._executor.submit(_run_job, get_build_id(), function, *args, **keywords)


def _run_job(expected: str, function: Callable[..., Any], *args: Any) -> Any:
    _check_build("a worker that joined later", get_build_id(), expected)
    return function(*args)


class _Broadcaster:
    """Broadcasts each value once, and keeps it on the workers until it is garbage-collected here."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._sent: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._sent:
            (self._sent[id(value)],) = self._client.scatter([value], broadcast=True, hash=False)
            weakref.finalize(value, self._sent.pop, id(value))
        return self._sent[id(value)]
