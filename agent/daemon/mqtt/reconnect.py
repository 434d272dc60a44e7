"""Reconnection to the broker, with exponential backoff."""

import asyncio
from contextlib import suppress

import structlog
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from agent.daemon.mqtt.connection import Connection, ConnectionListener
from agent.protocol.address import Address
from agent.protocol.topics import OFFLINE

MIN_RETRY_DELAY = 0.1
MAX_RETRY_DELAY = 5.0
CONNECT_TIMEOUT = 3.0
STABLE_DURATION = 10.0  # seconds; a shorter connection may have been taken over by a client with the same id
TAKEOVER_THRESHOLD = 3

log = structlog.get_logger()


class Reconnector:
    """While disconnected, `connection` discards message is published, so the listener must withhold triggers."""

    def __init__(
        self, address: Address, client_id: str, keepalive: int, will_topic: str, listener: ConnectionListener
    ) -> None:
        self.address, self._client_id, self._keepalive = address, client_id, keepalive
        self._will_topic, self._listener = will_topic, listener
        self._loop = asyncio.get_running_loop()
        self._enabled = asyncio.Event()
        self._enabled.set()
        self._is_closing = False
        self.connection = Connection(listener)
        self.connection_count = 0
        self.last_error: str | None = None

    async def maintain_connection(self) -> None:
        """Connect, and reconnect whenever the connection is lost, until closed or cancelled."""
        delay, takeover_count = MIN_RETRY_DELAY, 0
        while not self._is_closing:
            await self._enabled.wait()
            started_at = self._loop.time()
            was_accepted = await self._run_connection()
            if was_accepted and (
                self._loop.time() - started_at > STABLE_DURATION or not self._enabled.is_set()
            ):
                delay, takeover_count = MIN_RETRY_DELAY, 0
            elif not was_accepted:
                takeover_count = 0  # the broker is down, so this is no takeover
            elif (takeover_count := takeover_count + 1) == TAKEOVER_THRESHOLD:
                log.error(
                    "the broker keeps closing the connection; "
                    "unless it is restarting, give each daemon its own `client_id`",
                    client_id=self._client_id,
                )
            await asyncio.sleep(delay)
            delay = min(2 * delay, MAX_RETRY_DELAY)

    def record_connection(self, is_resumed: bool) -> None:
        """The listener calls this from `handle_connect`."""
        log.info("connected", broker=str(self.address), client_id=self._client_id, resumed=is_resumed)
        if self.connection_count and not is_resumed:
            log.warning("the broker has lost the session, and with it any inputs sent meanwhile")
        self.connection_count += 1
        self.last_error = None

    def suspend_connection(self) -> None:
        """Drop the connection until `resume_connection`, so that the broker publishes the last will."""
        self._enabled.clear()
        self.connection.abort()

    def resume_connection(self) -> None:
        self._enabled.set()

    async def close(self, timeout: float) -> None:
        """Disconnect once the broker has confirmed everything."""
        connection, self._is_closing = self.connection, True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while connection.undelivered_count:
                    await asyncio.sleep(0.005)
                if connection.is_accepted:
                    connection.disconnect()
                    await connection.closed.wait()

    async def _run_connection(self) -> bool:
        """Connect, and wait until the connection closes. Return whether the broker accepted it."""
        address, client = self.address, self._create_client()
        self.connection = connection = Connection(self._listener)
        try:
            await asyncio.to_thread(client.connect, address.host, address.port, self._keepalive)
            connection.open(client)
            while self._enabled.is_set() and not connection.closed.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._keepalive / 4):
                        await connection.closed.wait()
                connection.send_keepalive()
        except OSError as error:
            self._log_failure("cannot reach the broker; retrying", error.strerror or str(error))
            return False
        finally:
            connection.abort()
        if self._is_closing or not self._enabled.is_set():
            return connection.is_accepted
        if connection.is_accepted:
            log.warning("lost the broker; reconnecting", broker=str(address))
        elif connection.refusal_reason:
            message = "the broker refuses the connection; check `username` and `password`"
            self._log_failure(message, connection.refusal_reason)
        else:
            self._log_failure("cannot reach the broker; retrying", "it gave no answer in MQTT")
        return connection.is_accepted

    def _create_client(self) -> Client:
        """Create one client per connection, so that the connecting thread shares nothing with the loop."""
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, clean_session=False, manual_ack=True)
        client.connect_timeout = CONNECT_TIMEOUT
        client.max_inflight_messages = 0  # Connection enforces the limit
        client.username_pw_set(self.address.username, self.address.password)
        if self.address.tls:
            client.tls_set_context(self.address.tls)
        client.will_set(self._will_topic, OFFLINE, qos=1, retain=True)
        # With this hook set, paho writes only in `loop_write`.
        client.on_socket_register_write = lambda *_: None
        return client

    def _log_failure(self, message: str, reason: str) -> None:
        """Log a failure once, not at every retry."""
        if reason != self.last_error:
            self.last_error = reason
            log.warning(message, broker=str(self.address), reason=reason)
