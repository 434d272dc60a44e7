"""The connection and reconnection without the service, against Mosquitto."""

import asyncio
import os
import signal
import time
from contextlib import asynccontextmanager
from functools import partial
from itertools import count, pairwise

import pytest
from structlog.testing import capture_logs

from agent.daemon.mqtt import connection
from agent.daemon.mqtt.acknowledgements import LINGER, PendingAcknowledgements
from agent.daemon.mqtt.connection import MAX_UNCONFIRMED
from agent.daemon.mqtt.reconnect import Reconnector
from agent.protocol.address import Address, parse_address
from agent.protocol.topics import Publication
from tests.agent.live import TIMEOUT, open_tap


class Recorder:
    def __init__(self):
        self.ready = asyncio.Event()
        self.inbox = asyncio.Queue()

    def handle_connect(self, is_resumed):
        self.is_resumed = is_resumed
        self.ready.set()

    def handle_message(self, message):
        self.inbox.put_nowait(message)

    def handle_batch_end(self, has_more):
        self.has_more = has_more

    def handle_disconnect(self, unconfirmed):
        self.unconfirmed = unconfirmed
        self.ready.clear()


@asynccontextmanager
async def open_connection(broker, wait=True, keepalive=10):
    recorder = Recorder()
    address = broker if isinstance(broker, Address) else parse_address(broker.url)
    reconnector = Reconnector(address, "client", keepalive, "will", recorder)
    task = asyncio.create_task(reconnector.maintain_connection())
    try:
        async with asyncio.timeout(TIMEOUT):
            if wait:
                await recorder.ready.wait()
                await reconnector.connection.subscribe(["in"], 1)
            yield reconnector, recorder
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_only_unacknowledged_messages_are_redelivered(mosquitto):
    async with open_tap(mosquitto) as tap:
        async with open_connection(mosquitto) as (reconnector, recorder):
            await tap.send("in", b"first")
            await tap.send("in", b"second")
            reconnector.connection.publish([], [(await recorder.inbox.get()).packet_id])
            await recorder.inbox.get()
            await reconnector.close(TIMEOUT)
        async with open_connection(mosquitto) as (_, recorder):
            assert recorder.is_resumed
            assert (await recorder.inbox.get()).payload == b"second"


async def test_a_burst_larger_than_the_window_and_the_socket_arrives_in_order(mosquitto):
    payloads = [b"%d" % index + b" " * 4000 for index in range(2 * MAX_UNCONFIRMED + 5)]
    async with open_tap(mosquitto) as tap, open_connection(mosquitto) as (reconnector, _):
        reconnector.connection.publish(
            [*(Publication("out", payload, qos=1) for payload in payloads), Publication("end", b"", 1)]
        )
        await tap.wait_for_message("end")
    assert tap.get_payloads("out") == payloads


async def test_beliefs_do_not_queue_behind_a_full_window(mosquitto):
    triggers = [Publication("trigger", b"", qos=1)] * (2 * MAX_UNCONFIRMED)
    async with open_tap(mosquitto) as tap, open_connection(mosquitto) as (reconnector, _):
        reconnector.connection.publish([*triggers, Publication("belief", b"")])
        await tap.wait_for_message("belief")
    assert len(tap.get_payloads("trigger")) <= MAX_UNCONFIRMED


async def test_a_lost_connection_returns_the_triggers_and_not_the_beliefs(mosquitto):
    trigger = Publication("trigger", b"1", 1)
    async with open_connection(mosquitto) as (reconnector, recorder):
        mosquitto.stop()
        reconnector.connection.publish([trigger, Publication("belief", b"1")])
        while recorder.ready.is_set():
            await asyncio.sleep(0.01)
    assert recorder.unconfirmed == [trigger]


async def test_another_client_with_the_same_client_id_is_reported(mosquitto):
    with capture_logs() as logs:
        async with open_connection(mosquitto), open_connection(mosquitto, wait=False):
            while not (errors := [entry["event"] for entry in logs if entry["log_level"] == "error"]):
                await asyncio.sleep(0.05)
    assert "its own `client_id`" in errors[0]


async def test_inputs_behind_the_brokers_window_set_has_more(stopped_mosquitto):
    stopped_mosquitto.start("max_inflight_messages 20")
    async with (
        open_tap(stopped_mosquitto) as tap,
        open_connection(stopped_mosquitto) as (reconnector, recorder),
    ):
        for _ in range(60):
            await tap.send("in", b"")
        for windows, has_more in (1, True), (2, False):
            for _ in range(20 * windows):
                reconnector.connection.publish([], [(await recorder.inbox.get()).packet_id])
            while recorder.has_more != has_more:
                await asyncio.sleep(0.01)
        assert recorder.inbox.empty()


async def test_a_broker_that_falls_silent_is_left(mosquitto):
    trigger = Publication("trigger", b"1", 1)
    async with open_connection(mosquitto, keepalive=1) as (reconnector, recorder):
        stalled = reconnector.connection
        mosquitto.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(mosquitto.process.pid, os.WUNTRACED)
            stalled.publish([trigger])
            await stalled.closed.wait()
            assert (recorder.ready.is_set(), recorder.unconfirmed) == (False, [trigger])
        finally:
            mosquitto.process.send_signal(signal.SIGCONT)
        await recorder.ready.wait()
        assert reconnector.connection is not stalled and recorder.is_resumed


@pytest.mark.parametrize(
    "response", [b"HTTP/1.1 400 Bad Request" + b" " * 200, b"\xff" * 9, b"1\x02\x00\x00"]
)
async def test_a_server_that_is_no_broker_is_reported(response):
    async def serve_client(reader, writer):
        writer.write(response)
        await reader.read()
        writer.close()

    server = await asyncio.start_server(serve_client, "127.0.0.1", 0)
    async with (
        server,
        open_connection(Address(*server.sockets[0].getsockname()), False, 1) as (reconnector, recorder),
    ):
        while reconnector.last_error is None:
            await asyncio.sleep(0.01)
    assert (reconnector.last_error, recorder.inbox.empty()) == ("it gave no answer in MQTT", True)


def test_a_commit_is_deferred_only_for_qos_1_within_the_observed_window():
    def add_and_check_deferral(pending, packet_id, now):
        pending.add_packet(packet_id)
        return pending.can_defer(now)

    pending = PendingAcknowledgements()
    assert add_and_check_deferral(pending, 1, 0.0)
    assert pending.pop_packet_ids() == [1]  # as from a broker that sends one at a time
    assert not add_and_check_deferral(pending, 2, 2 * LINGER)
    assert [
        add_and_check_deferral(pending, 3, 1.0),
        add_and_check_deferral(pending, 4, 1.001),
        pending.pop_packet_ids(),
    ] == [True, True, [2, 3, 4]]
    assert [add_and_check_deferral(pending, packet_id, 1.0 + 2 * LINGER) for packet_id in (5, 6, 7)] == [
        True,
        True,
        False,
    ]
    pending.pop_packet_ids()
    assert not add_and_check_deferral(pending, 0, 9.0)


async def test_a_batch_ends_on_time_however_much_paho_has_read(mosquitto, monkeypatch):
    monkeypatch.setattr(connection, "BATCH_LAG_FRACTION", 0.0)
    monkeypatch.setattr(connection, "monotonic", partial(next, count(step=connection.BATCH_SECONDS / 3)))
    async with open_tap(mosquitto) as tap, open_connection(mosquitto) as (reconnector, recorder):
        sizes = [0]
        recorder.handle_batch_end = lambda _: sizes.append(recorder.inbox.qsize())
        reconnector.connection.publish([Publication("in", b"%d" % n, 1) for n in range(50)])
        time.sleep(0.1)  # so that they have all come back before any is read
        await tap.send("in", b"last")
        while sizes[-1] < 51:
            await asyncio.sleep(0.01)
    assert max(after - before for before, after in pairwise(sizes)) <= 3
    assert [recorder.inbox.get_nowait().payload for _ in range(50)] == [b"%d" % n for n in range(50)]


async def test_batches_grow_under_lag_up_to_the_maximum(mosquitto, monkeypatch):
    monkeypatch.setattr(connection, "monotonic", partial(next, count(step=connection.BATCH_SECONDS / 3)))
    async with open_connection(mosquitto) as (reconnector, recorder):
        sizes = [0]
        recorder.handle_batch_end = lambda _: sizes.append(recorder.inbox.qsize())
        reconnector.connection.publish([Publication("in", b"") for _ in range(600)])
        time.sleep(0.3)
        async with asyncio.timeout(TIMEOUT):
            while sizes[-1] < 600:
                await asyncio.sleep(0.01)
    batches = [after - before for before, after in pairwise(sizes)]
    assert batches[0] <= 3 < max(batches) <= 3 * connection.MAX_BATCH_SECONDS / connection.BATCH_SECONDS
