"""Graceful shutdown on SIGTERM and SIGINT."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def catch_stop_signals() -> Iterator[asyncio.Event]:
    """Yield an event that both signals set. After the block they end the process again, however stuck it is."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
            stack.callback(loop.remove_signal_handler, number)
        yield stop
