"""Garbage collector settings for the batch commands."""

import atexit
import gc

_GC_THRESHOLD = 50_000  # new objects


def reduce_gc_frequency() -> None:
    """Collect rarely, and not at exit. Libraries, models and recordings mostly live until the process ends.

    With Python's defaults, collection takes a third of a short command's time.
    """
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
