"""The daemon's baselines, which echo each event:  python -m bench.speed.echoes paho|aiomqtt PORT

Each uses its own name as the prefix of its topics. Like the daemon, it reads at QoS 1 and answers at QoS 0.
"""

import asyncio
import sys

import aiomqtt
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from agent.protocol.address import NO_DELAY


def run_paho_echo(port: int) -> None:
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda client, _, message: client.publish("paho/belief/echo", message.payload)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(*NO_DELAY)
    client.subscribe("paho/events/#", 1)
    client.publish("paho/status", b"online", retain=True)
    client.loop_forever()


async def run_aiomqtt_echo(port: int) -> None:
    async with aiomqtt.Client("127.0.0.1", port, socket_options=[NO_DELAY]) as client:
        await client.subscribe("aiomqtt/events/#", 1)
        await client.publish("aiomqtt/status", b"online", retain=True)
        async for message in client.messages:
            await client.publish("aiomqtt/belief/echo", message.payload)


if __name__ == "__main__":
    if sys.argv[1] == "paho":
        run_paho_echo(int(sys.argv[2]))
    else:
        asyncio.run(run_aiomqtt_echo(int(sys.argv[2])))
