"""Garbage collector tuning. A full collection blocks the event loop in proportion to the heap size."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG_THRESHOLD = 5000  # objects; loading a few evicted streams exceeds Python's default


@contextmanager
def pause_collection() -> Iterator[None]:
    """Disable collection during startup, then freeze the heap and collect only the young generations."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_THRESHOLD, gc.get_threshold()[1], _NEVER)
        gc.enable()


def leak_until_exit(state: object) -> None:
    """Never free `state`, since freeing a large fleet object by object takes seconds."""
    cycle: list[object] = [state]
    cycle.append(cycle)
    gc.freeze()
