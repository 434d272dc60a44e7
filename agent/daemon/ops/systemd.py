"""systemd's notification protocol. Outside systemd it does nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def send_notification(*states: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client, suppress(OSError):
            client.setblocking(False)
            client.sendto("\n".join(states).encode(), address.replace("@", "\0", address[0] == "@"))


async def ping_watchdog() -> None:
    """It runs on the event loop, so that a blocked loop trips the watchdog."""
    period = os.environ.get("WATCHDOG_USEC", "")
    while period.isdecimal() and int(period):
        send_notification("WATCHDOG=1")
        await asyncio.sleep(int(period) / 4e6)
