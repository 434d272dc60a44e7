"""Follow a running daemon from Python.

async with Subscriber("mqtt://127.0.0.1:1883", kinds=[Assist]) as intentd:
    async for assist in intentd:
        print(assist.state, assist.name, assist.args)
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable
from types import TracebackType
from typing import Self, cast, get_args

import aiomqtt
import msgspec

from adapters.payloads import is_messagepack
from agent.mind.messages import Assist, Belief, Intention
from agent.protocol.address import DEFAULT_BROKER, NO_DELAY, Address, parse_address
from agent.protocol.runner import AssistRunner, Handler, Result
from agent.protocol.shares import Share, decode_share
from agent.protocol.topics import (
    DEFAULT_PREFIX,
    FEEDBACK,
    ONLINE,
    STATUS,
    OpenAssists,
    Rejection,
    Status,
    build_topic,
)

__all__ = ["Assist", "Belief", "Intention", "OpenAssists", "Output", "Rejection", "Status", "Subscriber"]

DEDUPLICATION_CAPACITY = 4096
KEEPALIVE = 5  # seconds; a lost connection is noticed within twice this
RECONNECT_DELAY = 1.0

log = logging.getLogger(__name__)


Output = Belief | Intention | Assist | OpenAssists | Rejection | Status


def create_mqtt_client(address: Address, keepalive: int = 60) -> aiomqtt.Client:
    """Return a client with a clean session, for use in `async with`."""
    return aiomqtt.Client(
        address.host,
        address.port,
        username=address.username,
        password=address.password,
        keepalive=keepalive,
        tls_context=address.tls,
        socket_options=[NO_DELAY],
    )


class Subscriber[T: Output]:
    """The daemon's outputs as typed messages, whichever encoding it uses, and each trigger only once.

    It is subscribed once entered. A failed or lost connection raises `aiomqtt.MqttError`: stop acting,
    and enter a new one, which receives the current state as retained messages.
    """

    def __init__(
        self,
        broker: str | Address = DEFAULT_BROKER,
        stream: str = "+",
        kinds: Iterable[type[T]] = get_args(Output),
        prefix: str = DEFAULT_PREFIX,
        keepalive: int = 60,
    ) -> None:
        self._address = parse_address(broker) if isinstance(broker, str) else broker
        self._client = create_mqtt_client(self._address, keepalive)
        self._prefix = prefix
        self._kinds = {kind.kind: kind for kind in kinds}
        self._filters = [
            build_topic(prefix, name, None if kind in (Status, Rejection) else stream)
            for name, kind in self._kinds.items()
        ]
        if STATUS in self._kinds:
            self._filters += [build_topic(prefix, Share.kind, "+"), build_topic(prefix, STATUS, "+")]
        self._stream = stream
        self._shares: dict[str, Share | None] = {}
        self._statuses: dict[str, bytes] = {}
        self._seen: OrderedDict[tuple[str, str, str, float | None], None] = OrderedDict()

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        try:
            codes = await self._client.subscribe([(name, 1) for name in self._filters])
            # An access list for one daemon need not allow the topics of several.
            if any(code != 0 and code != 1 for code in codes[: len(self._kinds)]):
                raise aiomqtt.MqttError(f"the broker denies one of {', '.join(self._filters)}")
        except BaseException:
            await self._client.__aexit__(None, None, None)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._client.__aexit__(kind, error, trace)

    async def __aiter__(self) -> AsyncIterator[T]:
        async for message in self._client.messages:
            output = self._decode_output(message.topic.value, bytes(message.payload))
            if output is not None and not self._is_duplicate(output):
                yield output

    async def serve(self, handler: Handler, eta: float | Callable[[Assist], float] = 10.0) -> None:
        """Run `handler` for each assist, one at a time, until cancelled. It needs no `async with`.

        `eta` is the seconds that an assist takes. `handler` is cancelled when its assist ends, the daemon goes
        offline or the connection is lost, and must return or raise only once the robot has stopped. Returning
        reports `done`, and raising `failed`. If the first connection fails, raise `aiomqtt.MqttError`; a lost
        one is made again.
        """
        runner = AssistRunner(handler, eta if callable(eta) else lambda _: eta)
        has_connected = False
        while True:
            subscriber = Subscriber[Assist | Status](
                self._address, self._stream, [Assist, Status], self._prefix, KEEPALIVE
            )
            try:
                async with subscriber:
                    has_connected = True
                    await runner.run(subscriber, subscriber.feedback)
            except aiomqtt.MqttError as error:
                if not has_connected:
                    raise
                log.warning("no connection to %s: %s", self._address, error)
            await asyncio.sleep(RECONNECT_DELAY)

    async def feedback(self, assist: Assist, result: Result, eta: float | None = None) -> None:
        """Report the `result` of an assist. With `accepted`, `eta` is the seconds that the robot expects to need."""
        payload = msgspec.json.encode(
            {"id": assist.id, "result": result} | ({} if eta is None else {"eta": eta})
        )
        await self._client.publish(build_topic(self._prefix, FEEDBACK, assist.stream), payload, qos=1)

    def _decode_output(self, topic: str, payload: bytes) -> T | None:
        level, _, daemon = topic.removeprefix(f"{self._prefix}/").partition("/")
        if level == Share.kind:
            was_known = self._shares.get(daemon) is not None
            self._shares[daemon] = decode_share(daemon, payload)
            return None if was_known else cast(T | None, self._build_status(daemon))  # it may have come first
        if level == STATUS:
            self._statuses[daemon] = payload
            return cast(T | None, self._build_status(daemon))
        kind = self._kinds.get(level)
        if kind is None or not payload:  # an empty message only clears a retained one
            return None
        try:
            if is_messagepack(payload):
                return msgspec.msgpack.decode(payload, type=kind)
            return msgspec.json.decode(payload, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.warning("skipped a message on %r that is not the daemon's: %s", topic, error)
            return None

    def _build_status(self, daemon: str) -> Status | None:
        """Return None if the daemon's status or claim was cleared, or it does not own the stream."""
        payload, share = self._statuses.get(daemon), self._shares.get(daemon)
        if not payload or (daemon and share is None):
            return None
        status = Status(payload == ONLINE, share)
        return status if self._stream == "+" or status.covers(self._stream) else None

    def _is_duplicate(self, output: Output) -> bool:
        """QoS 1 may deliver twice. `sent` distinguishes that from a later episode with the same ids."""
        if not isinstance(output, Intention | Assist):
            return False
        key = (output.stream, output.id, output.state, output.sent)
        if key in self._seen:
            return True
        self._seen[key] = None
        if len(self._seen) > DEDUPLICATION_CAPACITY:
            self._seen.popitem(last=False)
        return False
