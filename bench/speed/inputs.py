"""Inputs of any size, as the lines of a file."""

import gzip
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from heapq import merge
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from random import Random
from typing import Any

from adapters.codec import encode_event
from adapters.simulators import household
from rules.events import Label

PEOPLE = 100
_VERBS = "take", "put", "open", "close", "wash", "fill", "pour", "cut"
_OBJECTS = "cup", "kettle", "knife", "bread", "plate", "fridge"
_NAMES = "Ann", "Bob", "Cy", "Di"
_LOCATIONS = "garden", "kitchen", "garage", "office", "hallway"


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines)
    return path


def duplicate_streams(task: Path, count: int) -> Iterator[str]:
    """Yield each stream under `count` names. Copies are adjacent, so that `fit` puts them in one fold."""
    streams: dict[str, list[dict[str, Any]]] = defaultdict(list)
    with gzip.open(task) as lines:
        for event in map(json.loads, lines):
            streams[event["stream"]].append(event)
    for (name, events), copy in product(streams.items(), range(count)):
        yield from (json.dumps(event | {"stream": f"{name}.{copy}"}) for event in events)


def generate_household_events(count: int) -> Iterator[str]:
    """Yield the interleaved events of simulated people, as JSON lines without labels."""
    people = (household.simulate(f"home-{n}", math.inf, n) for n in range(PEOPLE))
    unlabelled = ((event for event in events if not isinstance(event, Label)) for events in people)
    for event in islice(merge(*unlabelled, key=lambda event: event.t), count):
        yield encode_event(event).decode()


def _generate_actions(count: int) -> Iterator[tuple[float, str, str, str]]:
    """Yield each action's time, stream, name and object."""
    random = Random(0)
    for n in range(count):
        yield 1.7e9 + n / 4, f"home-{n % PEOPLE}", random.choice(_VERBS), random.choice(_OBJECTS)


def generate_action_table(count: int) -> Iterator[str]:
    yield "time,stream,action,object"
    for t, *cells in _generate_actions(count):
        yield ",".join([datetime.fromtimestamp(t, UTC).isoformat(), *cells])


def generate_capture(count: int) -> Iterator[str]:
    yield json.dumps({"intentd_recording": 1, "settings": {}})
    for t, stream, action, object_id in _generate_actions(count):
        message = {"topic": f"intentd/events/{stream}", "payload": {"action": action, "args": [object_id]}}
        yield json.dumps({"received": t, "steady": t} | message)


def generate_handmethat_steps(count: int) -> Iterator[str]:
    for here, there in islice(pairwise(cycle(("floor", "sink", "table", "sofa"))), count):
        yield json.dumps({"name": "human-move", "arguments": ["h", here, there]})


def generate_telemetry(count: int) -> Iterator[str]:
    """A car that speeds up and slows down behind another, ten times a second."""
    yield "t,speed,gap"
    for n in range(count):
        yield f"{n / 10},{15 + 8 * math.sin(n / 90):.2f},{30 + 12 * math.cos(n / 140):.2f}"


def generate_tracks(count: int) -> Iterator[str]:
    """Ten people who walk in circles, at ten frames a second."""
    yield "t,id,x,y"
    for frame, person in (divmod(n, 10) for n in range(count)):
        angle = person + frame / (20 + 3 * person)
        yield f"{frame / 10},{person},{2 * person + 3 * math.cos(angle):.2f},{3 * math.sin(angle):.2f}"


def generate_dialogues(count: int) -> Iterator[str]:
    """Stories of ten lines in bAbI's layout. People move about, and every fifth line asks where one is."""
    random, locations = Random(0), {}
    for n in range(count):
        locations = locations if n % 10 else {}
        if n % 5 == 4:
            person = random.choice(list(locations))
            yield f"{n % 10 + 1} Where is {person}?\t{locations[person]}"
        else:
            person, location = random.choice(_NAMES), random.choice(_LOCATIONS)
            locations[person] = location
            yield f"{n % 10 + 1} {person} went to the {location}."


def generate_factor_rules(count: int) -> Iterator[str]:
    names = [f"act_{n}" for n in range(50)]
    yield f"pace 0.5. action {', '.join(names)}."
    for head, last, earlier in islice(product(names, repeat=3), count):
        yield f"x1.5 :: {head} <- last {last}, earlier {earlier}."
