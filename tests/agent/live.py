"""A daemon process, and a client that records every message on its broker."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from agent.client import create_mqtt_client
from agent.protocol.address import parse_address
from tests.agent.soaking import MODEL, make_episode

TIMEOUT = 120

# Not the loop's own executor, which a failed test would wait on while the process that it reads still runs.
_readers = ThreadPoolExecutor()


def start_daemon(intentd, broker, *args, model=MODEL, env=None):
    return intentd.start("run", "--model", model, "--broker", broker.url, *args, env=env)


async def stop_daemon(daemon):
    """Assert a clean exit, and return the log."""
    daemon.terminate()
    stdout, log = await asyncio.to_thread(daemon.communicate, timeout=TIMEOUT)
    assert (daemon.returncode, stdout) == (0, ""), log
    assert "Traceback" not in log
    return log


async def read_until(pipe, text):
    """Read a process's output up to the first line that has `text`, and return all of it."""
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(await asyncio.wait_for(asyncio.wrap_future(_readers.submit(pipe.readline)), TIMEOUT))
        assert lines[-1], f"the output ended without {text!r}: {lines}"
    return "".join(lines)


class Tap:
    def __init__(self, client):
        self.client = client
        self.received = []

    async def send(self, topic, payload, retain=False):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload)
        await self.client.publish(topic, payload, qos=1, retain=retain)

    async def wait_for_message(self, topic, **fields):
        """Return the next payload on `topic` that has these fields."""
        async with asyncio.timeout(TIMEOUT):
            async for message in self.client.messages:
                is_json = message.payload.startswith(b'{"') and message.payload.endswith(b"}")
                payload = json.loads(message.payload) if is_json else bytes(message.payload)
                self.received.append((message.topic.value, payload))
                if message.topic.value == topic and all(payload.get(k) == v for k, v in fields.items()):
                    return payload
        raise AssertionError("the messages ended")

    async def wait_for_status(self, expected):
        while await self.wait_for_message("intentd/status") != expected:
            pass

    async def wait_until_processed(self):
        """Wait until the daemon has processed every input so far. A belief, at QoS 0, could come too early."""
        await self.send("intentd/events/marker", make_episode())
        await self.wait_for_message("intentd/intention/marker", state="completed")

    def get_payloads(self, topic):
        return [payload for name, payload in self.received if name == topic]


@asynccontextmanager
async def open_tap(broker, username=None, password=None):
    async with create_mqtt_client(parse_address(broker.url, username, password)) as client:
        await client.subscribe("#", qos=1)
        yield Tap(client)
