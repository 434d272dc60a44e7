"""Record MQTT messages to a file that stays readable if the process is killed."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import aiomqtt
import msgspec

from adapters.captures.capture import CapturedMessage
from adapters.captures.lines import LinesWriter
from adapters.captures.mcap import McapWriter
from adapters.payloads import MAX_PAYLOAD
from agent.cli.captures import ROUTING_SETTINGS
from agent.cli.foxglove import build_layout
from agent.cli.terminal import print_notice
from agent.client import create_mqtt_client
from agent.daemon.catalog import get_topics
from agent.daemon.core.router import InputRouter
from agent.daemon.settings import Settings
from rules.errors import UserError

RETRY_SECONDS = 1.0
SYNC_SECONDS = 1.0


async def record_to_file(path: Path, settings: Settings, outputs: bool, seconds: float | None) -> None:
    if str(path) != "-" and path.suffix.lower() not in (".mcap", ".jsonl", ".ndjson"):
        raise UserError(f"{path}: end its name in .mcap or .jsonl, to choose the format")
    with _create_file(path) as file:
        recorder = None
        try:
            recorder = _Recorder(file, path, settings, outputs)
            await recorder.run(seconds)
        except BaseException as error:
            is_empty = not (recorder and recorder.message_count)
            if is_empty and str(path) != "-":
                path.unlink()
            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                outcome = "nothing was recorded" if is_empty else "the messages saved before it can be read"
                raise OSError(f"{path}: {error.strerror}; {outcome}") from None
            raise
    print_notice(f"Recorded {recorder.message_count:,} messages.")


@contextmanager
def _create_file(path: Path) -> Iterator[IO[bytes]]:
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise UserError(f"{path}: it exists already; choose another name, or remove it first") from None
    except OSError as error:
        raise UserError(f"{path}: cannot create it: {error.strerror}") from None
    file = os.fdopen(descriptor, "wb")
    try:
        yield file
    finally:
        with suppress(OSError):  # a failed write has been reported, and would only fail again
            file.close()


class _Recorder:
    def __init__(self, file: IO[bytes], path: Path, settings: Settings, outputs: bool) -> None:
        self._file = file
        self._on_disk = str(path) != "-"
        self._address = settings.get_address()
        self._prefix = settings.prefix
        self._router = InputRouter(settings)
        self._filters = self._router.filters
        output_topics = [topic for topic in get_topics().values() if outputs and not topic.is_input]
        self._outputs = [topic.build_name(settings.prefix, "+") for topic in output_topics]
        routing_settings = msgspec.to_builtins({key: getattr(settings, key) for key in ROUTING_SETTINGS})
        self._writer = (
            McapWriter(file, routing_settings, partial(build_layout, settings.prefix))
            if path.suffix.lower() == ".mcap"
            else LinesWriter(file, routing_settings)
        )
        self._offset = time.time() - time.monotonic()
        self._connected: bool | None = None
        self.message_count = 0

    async def run(self, seconds: float | None) -> None:
        self._file.flush()
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, stop.set)
        if seconds:
            loop.call_later(seconds, stop.set)
        tasks = [
            asyncio.create_task(job)
            for job in (self._maintain_connection(), self._sync_periodically(), stop.wait())
        ]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.wait(tasks)
        for task in done:
            task.result()
        self._writer.finish_capture()
        self._file.flush()
        if self._on_disk:
            os.fsync(self._file.fileno())

    async def _maintain_connection(self) -> None:
        """Raise UserError if the first connection fails. Reconnect after any later failure."""
        while True:
            try:
                async with create_mqtt_client(self._address) as client:
                    await self._receive_messages(client)
            except aiomqtt.MqttError as error:
                if self._connected is None:
                    raise UserError(f"{self._address}: {error}; check the address and the broker") from None
                if self._connected:
                    print_notice(f"Lost {self._address}; the recording has a gap until it is back.")
                self._connected = False
                await asyncio.sleep(RETRY_SECONDS)

    async def _receive_messages(self, client: aiomqtt.Client) -> None:
        filters = [*self._filters, *self._outputs]
        codes = await client.subscribe([(name, 1) for name in filters])
        if denied := [name for name, code in zip(filters, codes, strict=True) if code != 0 and code != 1]:
            raise aiomqtt.MqttError(f"the broker denies {', '.join(denied)}")
        self._connected = True
        print_notice(f"Recording {self._prefix} on {self._address}.")
        try:
            async for message in client.messages:
                self._write_message(message)
        except asyncio.CancelledError:
            while len(client.messages):  # these have been acknowledged
                self._write_message(await anext(client.messages))
            raise

    def _write_message(self, message: aiomqtt.Message) -> None:
        # A retained input is not a new action. A retained output is the state from which a plot starts.
        topic = message.topic.value
        is_baseline = message.retain and self._router.find_mapped_stream(topic) is not None
        if message.retain and not is_baseline and not any(map(message.topic.matches, self._outputs)):
            return
        # One byte past the limit is enough to be refused again.
        payload = bytes(message.payload)[: MAX_PAYLOAD + 1]
        self._writer.write_message(
            CapturedMessage(topic, payload, time.time(), time.monotonic() + self._offset, is_baseline)
        )
        self._file.flush()
        self.message_count += 1

    async def _sync_periodically(self) -> None:
        synced_count = -1
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            if self._on_disk and synced_count != self.message_count:
                synced_count = self.message_count
                await asyncio.to_thread(os.fsync, self._file.fileno())
