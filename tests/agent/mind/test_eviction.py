"""Evicting a stream between any two events changes none of its messages."""

import random
from itertools import islice

import msgspec
import numpy as np
import pytest

from adapters.simulators import driver, household
from agent.mind.explain.inspector import StreamInspector
from agent.mind.tracker import Tracker
from rules.errors import InputError
from rules.events import Action, ActionAlternative, Feedback, Heartbeat
from rules.load import load_model, parse_model
from tests.agent.mind.tracker_helpers import create_tracker, make_action

SCENE = """
action go(place), take(thing), drop(thing). intention carry(thing) lasts 20s. focus 1. pace 1.
fluent at(place), lying(thing), free(thing). shared lying. resource arm.
0.8 :: drop(X) initiates lying(X). 0.9 :: take(X) terminates lying(X). go(P) initiates at(P). unique at(_).
free(X) holds when lying(X), not at(hall).
1 :: carry. 1 :: plan carry(X): take(X), go+, drop(X). 0.01 :: go. 0.01 :: take. 0.01 :: drop.
assist lift(X) when carry(X), not free(X) using arm.
"""


def make_event_factory(simulator, step=1):
    def make_events(stream, seed):
        return list(islice(simulator.simulate(stream, 1e6, seed), 0, 300 * step, step))

    return make_events


def make_carry_actions(stream, seed):
    rng, steps = random.Random(seed), []
    for n in range(100):
        object_id = f"box#{rng.randrange(4) if n % 2 else n}"
        steps += [("take", object_id), ("go", rng.choice(["hall", "yard"])), ("drop", object_id)]
    return [Action(f"room:{stream}", t, name, (arg,)) for t, (name, arg) in enumerate(steps)]


def perturb_events(events, rng):
    """Return `events` with late, duplicate and uncertain events and heartbeats mixed in."""
    events = [
        msgspec.structs.replace(event, id=f"e{n}", **rng.choice([{}] * 5 + [UNCERTAIN_FIELDS]))
        if isinstance(event, Action)
        else event
        for n, event in enumerate(events)
    ]
    for index in rng.sample(range(3, len(events)), 15):
        events.insert(
            index, rng.choice([events[index - 3], Heartbeat(events[index].stream, events[index].t, True)])
        )
        events[index - 1], events[index - 2] = events[index - 2], events[index - 1]
    return events


UNCERTAIN_FIELDS = {"p": 0.8, "alternatives": (ActionAlternative("take", ("box#1",), 0.1),)}


def record_outputs(model, streams):
    tracker = Tracker(model)
    rng = random.Random(0)
    outputs, assists = [], []
    for event in (event for batch in zip(*streams, strict=False) for event in batch):
        assist = rng.choice(assists[-5:]) if assists and rng.random() < 0.1 else None
        feedback = assist and Feedback(assist.stream, assist.t, assist.id, rng.choice(["done", "declined"]))
        for item in filter(None, (event, feedback)):
            try:
                messages = tracker.observe(item)
            except InputError as error:
                outputs.append(str(error))
            else:
                outputs += messages
                assists += [message for message in messages if message.kind == "assist"]
    details = [StreamInspector(tracker).inspect_stream(name) for name in list(tracker.streams)]
    facts = [list(tracker.world(name).facts.items()) for name in tracker.streams]
    return msgspec.json.encode(
        [outputs, details, facts, tracker.finish(), tracker.interrupt("stop")]
    ), assists


@pytest.mark.parametrize(
    ("model", "make_events"),
    [
        ("handmethat", make_event_factory(household)),
        ("driving", make_event_factory(driver, step=3)),
        (SCENE, make_carry_actions),
    ],
    ids=["household", "driver", "scene"],
)
def test_eviction_changes_no_message(model, make_events, monkeypatch):
    model = parse_model(model) if model == SCENE else load_model(model)
    streams = [perturb_events(make_events(f"s{n}", n), random.Random(n)) for n in range(3)]
    expected, assists = record_outputs(model, streams)
    monkeypatch.setattr("agent.mind.state.cache.MAX_RESIDENT_STREAMS", 1)
    assert assists
    assert record_outputs(model, streams)[0] == expected


def test_the_resident_stream_count_is_limited(monkeypatch):
    monkeypatch.setattr("agent.mind.state.cache.MAX_RESIDENT_STREAMS", 3)
    tracker = create_tracker("action go.")
    for n in range(20):
        tracker.observe(Action(f"s{n % 10}", float(n), "go"))
    assert len(tracker.get_stream("s0").environment.cache.resident) == 3


def test_a_stream_whose_events_cannot_be_packed_stays_resident(monkeypatch):
    monkeypatch.setattr("agent.mind.state.cache.MAX_RESIDENT_STREAMS", 1)
    tracker = create_tracker("action go.")
    tracker.observe(make_action(1, "go", p=np.float32(0.5)))
    tracker.observe(Action("other", 1.0, "go"))
    assert tracker.observe(make_action(0, "go"))[0].t == 1


def test_frequently_used_streams_become_resident(monkeypatch):
    monkeypatch.setattr("agent.mind.state.cache.MAX_RESIDENT_STREAMS", 5)
    tracker = create_tracker("action go.")
    for name in [*"abcdefghij", *"abc" * 60]:
        tracker.observe(Action(name, 0.0, "go"))
    assert {*"abc"} <= tracker.get_stream("a").environment.cache.resident.keys()
