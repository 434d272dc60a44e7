"""One connection to the broker: a paho client on the asyncio loop, with manual acknowledgements."""

import asyncio
import math
import select
import socket
import ssl
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, cast

import structlog
from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from agent.protocol.address import NO_DELAY
from agent.protocol.topics import Delivery, Publication

BATCH_SECONDS = 0.003  # seconds of reading, between two commits
# A commit's cost barely depends on its size, so under lag a batch grows to this fraction of the lag.
BATCH_LAG_FRACTION = 0.1
MAX_BATCH_SECONDS = 0.012
MAX_UNCONFIRMED = 1000  # paho reads this many packets per call, and sends no keepalive meanwhile
PROBE_DELAY = 0.25
MIN_WINDOW = 10  # of unacknowledged messages; Mosquitto's default is 20

_PROBE_TOPIC = "probe"
_CORK = getattr(socket, "TCP_CORK", None)  # Linux only

log = structlog.get_logger()


class ConnectionListener(Protocol):
    def handle_connect(self, is_resumed: bool) -> None:
        """The broker accepted the connection. If `is_resumed`, the session's queued messages come first."""

    def handle_message(self, message: Delivery) -> None:
        """The broker redelivers `message` on the next connection, unless it is acknowledged."""

    def handle_batch_end(self, has_more: bool) -> None:
        """A batch of packets has been read. If `has_more`, others are waiting, locally or in the broker."""

    def handle_disconnect(self, unconfirmed: list[Publication]) -> None:
        """The connection closed, perhaps before it was accepted. `unconfirmed` may have been lost."""


class Connection:
    """Publications keep their order within each QoS. Reading pauses while the socket is not writable.

    A broker limits the unacknowledged messages in flight, so an empty socket does not imply an empty queue.
    A probe request detects a full window: at its response, the number in flight is the largest seen so far.
    """

    def __init__(self, listener: ConnectionListener) -> None:
        self._listener, self._loop = listener, asyncio.get_running_loop()
        self._client: Client | None = None
        self._is_write_blocked = False
        self._busy_since = math.inf  # since when inputs have been waiting, if they are now
        self._next_read: asyncio.Handle | None = None
        self._inbox: deque[MQTTMessage] = deque()
        self._send_queue: deque[Publication] = deque()  # QoS 1, beyond MAX_UNCONFIRMED
        self._unconfirmed: deque[tuple[MQTTMessageInfo, Publication]] = deque()
        self._requests: dict[int | None, asyncio.Future[list[ReasonCode]]] = {}
        self._received_count = self._acknowledged_count = self._acknowledged_at_probe = 0  # QoS 1 only
        self._probes: dict[int | None, int] = {}  # `_acknowledged_count` when each probe was sent
        self._probe_timer: asyncio.TimerHandle | None = None
        self._window = MIN_WINDOW
        self._is_window_full = False
        self.is_accepted = False
        self.refusal_reason: str | None = None
        self.closed = asyncio.Event()

    @property
    def undelivered_count(self) -> int:
        return len(self._send_queue) + len(self._unconfirmed)

    @property
    def is_writable(self) -> bool:
        return not (self._is_write_blocked or self._send_queue)

    def iter_undelivered_publications(self) -> Iterable[Publication]:
        """Yield the QoS 1 publications that the broker has not acknowledged, oldest first."""
        yield from (publication for info, publication in self._unconfirmed if not info.is_published())
        yield from self._send_queue

    def open(self, client: Client) -> None:
        """Take over a client that has just connected its socket."""
        self._client, self._socket = client, cast(socket.socket, client.socket())
        self._descriptor = self._socket.fileno()
        client.on_connect, client.on_socket_close = self._on_connect, self._on_socket_close
        client.on_subscribe = client.on_unsubscribe = self._on_response
        client.on_message = self._on_message
        self._set_option(*NO_DELAY)
        self._loop.add_reader(self._descriptor, self._read_batch)
        self._write_packets()

    def publish(self, publications: Sequence[Publication], acknowledged: Sequence[int] = ()) -> None:
        """`acknowledged` are the packet ids of deliveries."""
        client = self._client
        if client is None or not (publications or acknowledged):
            return
        for packet_id in acknowledged:
            client.ack(packet_id, 1)
        self._acknowledged_count += len(acknowledged)
        for publication in publications:
            if publication.qos:
                self._send_queue.append(publication)
                self._drain_send_queue(client)
            else:
                client.publish(publication.topic, publication.payload, 0, publication.retain)
        self._write_packets(cork=len(publications) + len(acknowledged) > 1)

    async def subscribe(self, filters: list[str], qos: int) -> list[str]:
        """Return the filters that the broker denies."""
        packet_id = self._client.subscribe([(name, qos) for name in filters])[1] if self._client else None
        codes = await self._expect_response(packet_id)
        return [name for name, code in zip(filters, codes, strict=False) if code.is_failure]

    async def fetch_retained_messages(self, filters: list[str]) -> None:
        """Receive the retained messages under `filters`, and no later ones."""
        if self._client:
            self._client.subscribe([(name, 0) for name in filters])
        await self._expect_response(self._client.unsubscribe(filters)[1] if self._client else None)

    def send_keepalive(self) -> None:
        if self._client:
            self._client.loop_misc()
            self._write_packets()

    def disconnect(self) -> None:
        """Disconnect cleanly, so that the broker publishes no last will."""
        if self._client:
            self._client.disconnect()
            self._write_packets()

    def abort(self) -> None:
        self._on_socket_close()
        if self.closed.is_set():
            self._socket.close()

    def _read_batch(self) -> None:
        client, inbox = self._client, self._inbox
        has_more = True
        started_at = monotonic()
        scaled_duration = (started_at - self._busy_since) * BATCH_LAG_FRACTION
        deadline = started_at + (
            min(scaled_duration, MAX_BATCH_SECONDS) if scaled_duration > BATCH_SECONDS else BATCH_SECONDS
        )
        if self._next_read:
            self._next_read.cancel()
            self._next_read = None
        if client is None or self._is_write_blocked:
            return
        try:
            while has_more and monotonic() < deadline:
                has_requests = bool(self._requests)  # a response must not overtake the messages before it
                if not inbox:
                    client.loop_read()  # as many packets as there are unconfirmed triggers
                while inbox:  # not from paho's callback, within which a failed write would deadlock
                    it = inbox.popleft()
                    self._listener.handle_message(
                        Delivery(it.topic, bytes(it.payload), it.mid, it.dup, it.retain)
                    )
                    if inbox and not has_requests and monotonic() > deadline:
                        break
                has_more = self._client is not None and (bool(inbox) or self._is_readable())
        except Exception:
            log.exception("internal error while reading; reconnecting")
            self.abort()
        # Polled, because an `on_publish` hook makes paho build two costly objects for every belief.
        while self._unconfirmed and self._unconfirmed[0][0].is_published():
            self._unconfirmed.popleft()
        is_busy = has_more or self._is_window_full
        self._busy_since = min(self._busy_since, started_at) if is_busy else math.inf
        self._listener.handle_batch_end(is_busy)
        if self._client is None:
            return
        if self._send_queue:
            self._drain_send_queue(client)
            self._write_packets(cork=True)
        if has_more:  # the loop sees neither the inbox nor what TLS has decrypted
            self._next_read = self._loop.call_soon(self._read_batch)
        needs_probe = is_busy or self._acknowledged_count - self._acknowledged_at_probe >= MIN_WINDOW
        if needs_probe and self._probe_timer is None:
            self._probe_timer = self._loop.call_later(PROBE_DELAY, self._send_probe)

    def _is_readable(self) -> bool:
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        return bool(decrypted or select.select([self._descriptor], [], [], 0)[0])

    def _write_packets(self, cork: bool = False) -> None:
        client = self._client
        if client is None:
            return
        # paho writes each packet separately, and the broker would wake for each.
        if cork and _CORK:
            self._set_option(socket.IPPROTO_TCP, _CORK, 1)
            client.loop_write()
            self._set_option(socket.IPPROTO_TCP, _CORK, 0)
        else:
            client.loop_write()
        if self._client is None or client.want_write() == self._is_write_blocked:
            return
        self._is_write_blocked = not self._is_write_blocked
        if self._is_write_blocked:
            self._loop.remove_reader(self._descriptor)
            self._loop.add_writer(self._descriptor, self._write_packets)
        else:
            self._loop.add_reader(self._descriptor, self._read_batch)
            self._loop.remove_writer(self._descriptor)
            self._loop.call_soon(self._read_batch)

    def _set_option(self, level: int, option: int, value: int) -> None:
        with suppress(OSError):  # the socket may just have been reset
            self._socket.setsockopt(level, option, value)

    def _drain_send_queue(self, client: Client) -> None:
        """Publish up to MAX_UNCONFIRMED. Under load that limit is reached, as PUBACKs queue behind inputs."""
        while self._send_queue and len(self._unconfirmed) < MAX_UNCONFIRMED:
            first = self._send_queue[0]
            info = client.publish(first.topic, first.payload, first.qos, first.retain)
            # paho rejects a packet id that is still in use, and the retry uses the next one.
            if info.rc != MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
                self._unconfirmed.append((info, self._send_queue.popleft()))

    def _send_probe(self) -> None:
        """Send an UNSUBSCRIBE without effect, because paho has no callback for PINGRESP."""
        self._probe_timer, self._acknowledged_at_probe = None, self._acknowledged_count
        if self._client:
            self._probes[self._client.unsubscribe(_PROBE_TOPIC)[1]] = self._acknowledged_count
            self._write_packets()

    def _expect_response(self, packet_id: int | None) -> asyncio.Future[list[ReasonCode]]:
        """Return a future for the response, which never completes if the connection closes."""
        self._requests[packet_id] = response = self._loop.create_future()
        self._write_packets()
        return response

    def _on_connect(self, _client: Client, _data: Any, flags: ConnectFlags, code: ReasonCode, _: Any) -> None:
        if code.is_failure:
            self.refusal_reason = str(code)
        else:
            self.is_accepted = True
            self._listener.handle_connect(flags.session_present)

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        if message.qos:
            self._received_count += 1
        self._inbox.append(message)

    def _on_response(self, _client: Client, _data: Any, mid: int, codes: list[ReasonCode], _: Any) -> None:
        if mid in self._probes:
            in_flight = self._received_count - self._probes.pop(mid)
            self._is_window_full = in_flight >= self._window
            self._window = max(in_flight, self._window)
        elif (response := self._requests.pop(mid, None)) and not response.done():
            response.set_result(codes)

    def _on_socket_close(self, *_: Any) -> None:
        """paho calls this while the descriptor is still ours to unregister."""
        if self._client is not None:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._client.on_socket_close = None
            self._client = None
            self._is_write_blocked = False
            self._inbox.clear()
            self.closed.set()
            self._listener.handle_disconnect(list(self.iter_undelivered_publications()))
            self._unconfirmed.clear()
            self._send_queue.clear()
