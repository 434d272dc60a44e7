"""The robot's side of the assist lifecycle."""

import asyncio
import logging
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import Literal

from aiomqtt import MqttError

from adapters.codec import MAX_ETA
from agent.mind.messages import Assist
from agent.protocol.topics import Status

MAX_RENEWAL_INTERVAL = 10.0  # seconds

log = logging.getLogger(__name__)

type Result = Literal["accepted", "done", "failed", "declined"]
type Handler = Callable[[Assist], Awaitable[object]]
type SendFeedback = Callable[[Assist, Result, float | None], Awaitable[None]]


class AssistRunner:
    """Runs each start at most once and one at a time. It outlives a connection, so that no result is lost."""

    def __init__(self, handler: Handler, get_eta: Callable[[Assist], float]) -> None:
        self._handler = handler
        self._get_eta = get_eta
        self._statuses: dict[str | None, Status] = {}  # by daemon
        self._expiries: dict[tuple[str, str, float | None], float] = {}  # of the starts already received
        self._queue: list[Assist] = []
        self._queue_changed = asyncio.Event()
        self._current: Assist | None = None  # accepted, and its result has yet to be sent
        self._is_withdrawn = False
        self._job: asyncio.Task[Result] | None = None

    async def run(self, outputs: AsyncIterable[Assist | Status], send: SendFeedback) -> None:
        """Serve one connection. However that ends, the handler has stopped by then."""
        tasks = [asyncio.create_task(self._read_outputs(outputs)), asyncio.create_task(self._run_queue(send))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            self._statuses.clear()
            self._withdraw_assists(lambda _: True)
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(MqttError):  # the next connection sends it
                await self._send_result(send)

    async def _read_outputs(self, outputs: AsyncIterable[Assist | Status]) -> None:
        async for output in outputs:
            self._handle_output(output)

    def _handle_output(self, output: Assist | Status) -> None:
        if isinstance(output, Status):
            self._statuses[output.share.daemon if output.share else None] = output
            self._withdraw_assists(lambda assist: not self._is_online(assist.stream))
        elif output.state != "start":
            self._withdraw_assists(lambda assist: (assist.stream, assist.id) == (output.stream, output.id))
        elif (key := (output.stream, output.id, output.sent)) not in self._expiries:
            now = time.time()
            self._expiries = {other: expiry for other, expiry in self._expiries.items() if expiry > now}
            self._expiries[key] = _get_expiry(output)
            if self._is_online(output.stream):
                self._queue.append(output)
                self._queue_changed.set()

    def _is_online(self, stream: str) -> bool:
        return any(status.online and status.covers(stream) for status in self._statuses.values())

    def _withdraw_assists(self, is_selected: Callable[[Assist], bool]) -> None:
        """The handler is cancelled only once, so that it can finish stopping the robot."""
        self._queue = [assist for assist in self._queue if not is_selected(assist)]
        if self._current and not self._is_withdrawn and is_selected(self._current):
            self._is_withdrawn = True
            if self._job:
                self._job.cancel()

    async def _run_queue(self, send: SendFeedback) -> None:
        while True:
            await self._send_result(send)
            while not self._queue:
                self._queue_changed.clear()
                await self._queue_changed.wait()
            assist = self._queue.pop(0)
            if time.time() < _get_expiry(assist):
                await self._run_assist(assist, send)
            else:
                log.warning("skipped the assist %s, whose ttl has passed on this machine's clock", assist.id)

    async def _run_assist(self, assist: Assist, send: SendFeedback) -> None:
        eta = self._get_eta(assist)
        if not 0 < eta <= MAX_ETA:
            raise ValueError(f"eta must be above 0 and at most {MAX_ETA:g} seconds, not {eta}")
        self._current = assist
        self._is_withdrawn = False
        await send(assist, "accepted", eta)
        if self._is_withdrawn or time.time() >= _get_expiry(assist):
            return
        job = self._job = asyncio.create_task(self._call_handler(assist))
        while not (await asyncio.wait([job], timeout=min(eta / 2, MAX_RENEWAL_INTERVAL)))[0]:
            await send(assist, "accepted", eta)

    async def _call_handler(self, assist: Assist) -> Result:
        try:
            await self._handler(assist)
        except Exception:
            log.exception("the handler of the assist %s failed", assist.id)
            return "failed"
        return "done"

    async def _send_result(self, send: SendFeedback) -> None:
        """Wait for the handler first, since a result frees the assist's resources."""
        if self._current is None:
            return
        if job := self._job:
            await asyncio.wait([job])
        await send(self._current, job.result() if job and not job.cancelled() else "failed", None)
        self._current = self._job = None


def _get_expiry(start: Assist) -> float:
    return (start.sent or 0.0) + start.ttl
