"""A small model and an episode of it, shared by the tests of the daemon and of the commands."""

import json
from pathlib import Path

MODEL = str(Path(__file__).with_name("soaking.rules"))

STEPS = [
    ("pick_up", ["rag#1", "table"]),
    ("move_to", ["sink"]),
    ("put", ["rag#1", "sink"]),
    ("toggle_on", ["sink"]),
    ("soak", ["rag#1"]),
]
STEPS_UNTIL_ASSIST = 3  # after this many steps, the intention and its assist are open


def make_episode(step_count=None, start=0.0, gap=1.0, **fields):
    return [
        {"t": start + index * gap, "action": action, "args": args, **fields}
        for index, (action, args) in enumerate(STEPS[:step_count])
    ]


def write_lines(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def parse_lines(text):
    return [(line["topic"], line["payload"]) for line in map(json.loads, text.splitlines())]


def filter_triggers(messages):
    """Return the intentions and assists among (topic, payload) pairs, without their `sent` field."""
    return [
        (topic, {key: value for key, value in payload.items() if key != "sent"})
        for topic, payload in messages
        if topic.split("/")[1] in ("intention", "assist")
    ]
