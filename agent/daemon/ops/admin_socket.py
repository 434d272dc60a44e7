"""The Unix socket in the state directory, by which `health` and `forget` reach a running daemon.

A request and its response are one line of JSON each. Only the directory's owner can connect.
"""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, chdir, suppress
from pathlib import Path
from typing import Any

# Used from within the directory, since a socket's path holds only about 100 bytes.
SOCKET_NAME = "control"

Document = dict[str, Any]


@asynccontextmanager
async def serve_admin_socket(
    directory: Path, handle_request: Callable[[Document], Awaitable[Document]]
) -> AsyncIterator[None]:
    async def serve_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError):
            writer.write(
                json.dumps(await handle_request(json.loads(await reader.readline()))).encode() + b"\n"
            )
        writer.close()

    listener = socket.socket(socket.AF_UNIX)
    (directory / SOCKET_NAME).unlink(missing_ok=True)
    with chdir(directory):
        listener.bind(SOCKET_NAME)
        os.chmod(SOCKET_NAME, 0o600)
    server = await asyncio.start_unix_server(serve_client, sock=listener)
    try:
        yield
    finally:
        server.close()
        (directory / SOCKET_NAME).unlink(missing_ok=True)


def send_request(directory: Path, request: Document, timeout: float) -> Document | None:
    """Return the response, or None if no daemon runs in `directory`. Raises OSError if one does not respond."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(timeout)
        try:
            with chdir(directory):
                client.connect(SOCKET_NAME)
        except FileNotFoundError, ConnectionRefusedError:
            return None
        client.sendall(json.dumps(request).encode() + b"\n")
        with client.makefile("rb") as lines:
            line = lines.readline()
    if not line:
        raise ConnectionError(f"{directory}: the daemon stopped before it answered")
    response: Document = json.loads(line)
    return response
