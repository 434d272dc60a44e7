"""Rewrites the files of deploy/ that follow from the message types:  python -m deploy.generate"""

import json
from importlib.metadata import version
from pathlib import Path

from agent.daemon.core.queries import Request
from agent.daemon.settings import Settings
from agent.protocol.catalog import Topic, get_topics
from agent.protocol.shares import Share
from agent.protocol.topics import DEFAULT_PREFIX, FEEDBACK

FOLDER = Path(__file__).parent
DRAFT = "http://json-schema.org/draft-07/schema#"
LEVELS = {
    "stream": "One observed person, vehicle or scene.",
    "daemon": "The client id of one of several daemons that divide the streams.",
}


def generated() -> dict[str, str]:
    """Each file's text, by its path within deploy/."""
    every = list(get_topics().values())
    files = {f"schemas/{topic.kind}.json": _json({"$schema": DRAFT} | topic.schema) for topic in every}
    return files | {"asyncapi.json": _json(_asyncapi(every)), "mosquitto.acl": _access_list(every)}


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _asyncapi(every: list[Topic]) -> dict[str, object]:
    return {
        "asyncapi": "3.0.0",
        "id": "urn:intentd",
        "info": {
            "title": "intentd",
            "version": version("intentd"),
            "description": "Actions in; beliefs, intentions and assists out. The prefix intentd is a setting. "
            "Inputs may also be MessagePack, and so may outputs, by a setting.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:1883", "protocol": "mqtt", "protocolVersion": "3.1.1"}},
        "channels": {topic.kind: _channel(topic) for topic in every},
        "operations": {topic.kind: _operation(topic) for topic in every},
    }


def _channel(topic: Topic) -> dict[str, object]:
    message = {"payload": {"$ref": f"./schemas/{topic.kind}.json"}}
    channel: dict[str, object] = {
        "address": topic.name(DEFAULT_PREFIX, f"{{{topic.last_level}}}"),
        "messages": {topic.kind: message | ({"contentType": "text/plain"} if "enum" in topic.schema else {})},
    }
    if topic.last_level:
        channel["parameters"] = {topic.last_level: {"description": LEVELS[topic.last_level]}}
    return channel


def _operation(topic: Topic) -> dict[str, object]:
    return {
        "action": "receive" if topic.is_input else "send",
        "channel": {"$ref": f"#/channels/{topic.kind}"},
        "bindings": {"mqtt": {"qos": topic.qos, "retain": topic.retained, "bindingVersion": "0.2.0"}},
    }


def _access_list(every: list[Topic]) -> str:
    def may(access: str, chosen: list[Topic], stream: str = "+") -> list[str]:
        return [f"topic {access} {topic.name(DEFAULT_PREFIX, stream)}" for topic in chosen]

    inputs = [topic for topic in every if topic.is_input]
    outputs = [topic for topic in every if not topic.is_input]
    lines = [
        "# Who may do what under the prefix intentd. Made by `python -m deploy.generate`: edit a copy.",
        "# Mosquitto drops what it does not allow without a word to the sender.",
        "",
        "# The daemon, and nobody else, may write what makes a robot act. It reads back what it has retained.",
        "# Add a `topic read` for each preset or [[values]] topic that you use.",
        "user intentd",
        *may("read", inputs, "#"),
        *may("write", [topic for topic in outputs if not topic.retained]),
        *may("readwrite", [topic for topic in outputs if topic.retained]),
        f"topic write {Settings().discovery_prefix}/sensor/+/+/config",
        "",
        "# Whatever observes people. It learns only whether the daemon is up, and why an input was refused.",
        "user sensor",
        *may("write", [topic for topic in inputs if topic.kind not in (FEEDBACK, Request.kind)]),
        *may("read", [topic for topic in outputs if not topic.by_stream and topic.kind != Share.kind]),
        "",
        "user robot",
        *may("read", outputs),
        *may("write", [get_topics()[FEEDBACK], get_topics()[Request.kind]]),
        "",
        "# For `intentd watch`, `intentd record` and dashboards.",
        "user viewer",
        f"topic read {DEFAULT_PREFIX}/#",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    files = generated()
    for stale in FOLDER.glob("schemas/*.json"):
        stale.unlink()
    for name, text in files.items():
        (FOLDER / name).write_text(text)
