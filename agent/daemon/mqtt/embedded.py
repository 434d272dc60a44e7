"""An in-process broker for the demo. It does not redeliver messages, so it is unfit for deployment."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker

from agent.protocol.address import Address
from rules.errors import UserError

LOOPBACK = "127.0.0.1"
SHUTDOWN_TIMEOUT = 2.0  # seconds
_DISCONNECT = b"\xe0"  # the packet's first byte


class _DrainingReader(StreamReaderAdapter):  # type: ignore[misc]
    """Delays a DISCONNECT, at which amqtt discards the messages that it has acknowledged but not yet routed."""

    def __init__(self, reader: asyncio.StreamReader, broker: Broker) -> None:
        super().__init__(reader)
        self._broker = broker

    async def read(self, n: int = -1) -> bytes:
        data: bytes = await super().read(n)
        while data == _DISCONNECT and any(
            handler.reader is self and not session.delivered_message_queue.empty()
            for session, handler in self._broker.sessions.values()
        ):
            await asyncio.sleep(0)
        return data


def find_free_port(requested: int = 0) -> int:
    """Return `requested` if that loopback port is free, or any free port if it is 0."""
    try:
        with socket.create_server((LOOPBACK, requested)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise UserError(f"--port {requested}: {error.strerror}; choose another, or leave it out") from None


@asynccontextmanager
async def run_embedded_broker(port: int = 0) -> AsyncIterator[Address]:
    """Listen on loopback only, without authentication. The shutdown never waits for a client.

    This function owns the listening socket. amqtt's own listener waits at shutdown until every transport
    has closed, and it never closes one that has sent no CONNECT or that the client has reset.
    """
    address = Address(LOOPBACK, find_free_port(port))
    for logger_name in ("amqtt", "transitions"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    broker = Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()

    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await broker.external_connected(
            _DrainingReader(reader, broker), StreamWriterAdapter(writer), "default"
        )

    server = await asyncio.start_server(handle_client, address.host, address.port)
    try:
        yield address
    finally:
        server.close()
        server.abort_clients()
        # Not asyncio.timeout, because amqtt suppresses CancelledError in several places.
        await asyncio.wait([asyncio.create_task(broker.shutdown())], timeout=SHUTDOWN_TIMEOUT)
