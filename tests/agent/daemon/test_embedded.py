"""The demo's broker shuts down in any state of its connections, and loses no message at a disconnect."""

import asyncio
import socket
from contextlib import suppress

import pytest

from agent.client import create_mqtt_client
from agent.daemon.mqtt.embedded import run_embedded_broker
from tests.agent.live import TIMEOUT

CONNECT = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"


async def publish_once(address):
    """Its round trips also give the broker time to handle the other clients."""
    async with create_mqtt_client(address) as client:
        await client.publish("t", b"", qos=1)


@pytest.mark.parametrize("loop_iterations", range(4))
async def test_shutdown_completes_after_a_publisher_is_cancelled(loop_iterations):
    """The PUBACK reaches a closed socket, so the connection is reset while the broker closes it."""
    async with asyncio.timeout(TIMEOUT), run_embedded_broker() as address:
        async with create_mqtt_client(address) as client:
            await client.publish("t", b"", qos=1)
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await client.publish("t", b"", qos=1)
            for _ in range(loop_iterations):
                await asyncio.sleep(0)
        await publish_once(address)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("sent", [b"", CONNECT[:5], CONNECT])
async def test_shutdown_closes_an_idle_connection(sent):
    async with asyncio.timeout(TIMEOUT), run_embedded_broker() as address:
        client = socket.create_connection((address.host, address.port), TIMEOUT)
        client.sendall(sent)
        await publish_once(address)
    with client, client.makefile("rb") as replies:
        assert replies.read() == (b"\x20\x02\x00\x00" if sent == CONNECT else b"")
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_messages_sent_just_before_a_disconnect_are_routed():
    payloads = [bytes([index]) for index in range(1, 31)]
    packets = b"".join(b"\x32\x06\x00\x01t\x00" + payload * 2 for payload in payloads)  # QoS 1; id, payload
    async with (
        asyncio.timeout(TIMEOUT),
        run_embedded_broker() as address,
        create_mqtt_client(address) as client,
    ):
        await client.subscribe("t", 1)
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writer.write(CONNECT + packets)
        await reader.readexactly(4 + 4 * len(payloads))  # CONNACK and the PUBACKs
        writer.write(b"\xe0\x00")
        writer.close()
        assert [(await anext(client.messages)).payload for _ in payloads] == payloads
