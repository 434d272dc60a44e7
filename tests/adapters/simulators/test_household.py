from itertools import islice, pairwise
from statistics import median

import pytest

from adapters.codec import decode_events, encode_event
from adapters.simulators.household import simulate
from rules.events import Action, Fact, Label

ACTION_BY_INTENTION = {
    f"want_to_{final_action}": final_action
    for final_action in ("pick_up", "put", "toggle_on", "soak", "clean", "heat", "cool", "slice")
} | {"want_to_open_to_get": "pick_up"}


@pytest.fixture(scope="module")
def simulated_events():
    return list(simulate("home", 5000, seed=1))


def filter_by_type(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_seed_and_stream_determine_the_events():
    def list_actions(stream, seed):
        return [(e.t, e.action, e.args) for e in filter_by_type(Action, simulate(stream, 200, seed))]

    assert list_actions("a", 1) == list_actions("a", 1)
    assert list_actions("a", 1) != list_actions("a", 2)
    assert list_actions("a", 1) != list_actions("b", 1)


def test_events_are_in_time_order_and_within_the_requested_duration(simulated_events):
    assert all(a.t <= b.t for a, b in pairwise(simulated_events))
    assert 4980 < simulated_events[-1].t < 5000
    assert all(label.t < label.until <= 5000 for label in filter_by_type(Label, simulated_events))


def test_an_endless_run_is_lazy_and_begins_as_a_short_one_does(simulated_events):
    assert list(islice(simulate("home", float("inf"), seed=1), 300)) == simulated_events[:300]


def test_events_survive_the_codec(simulated_events):
    assert [
        decode_events(encode_event(event), "home", 0.0)[0] for event in simulated_events
    ] == simulated_events


@pytest.mark.parametrize("seed", range(5))
def test_a_soak_comes_within_seconds(seed):
    events = list(simulate("home", 10, seed))
    assert [x.intention for x in filter_by_type(Label, events)[:2]] == ["want_to_pick_up", "want_to_soak"]
    names = [event.action for event in filter_by_type(Action, events)]
    assert names[:6] == ["move_to", "pick_up", "move_to", "put", "toggle_on", "soak"]


def test_the_action_rate_is_about_one_action_a_second_with_pauses(simulated_events):
    gaps = [b.t - a.t for a, b in pairwise(filter_by_type(Action, simulated_events))]
    assert 0.9 < median(gaps) < 1.3
    assert min(gaps) < 0.8 and max(gaps) > 4


def test_every_intention_occurs_and_most_end_just_before_their_action(simulated_events):
    action_at = {round(action.t - 0.001, 3): action for action in filter_by_type(Action, simulated_events)}
    labels = filter_by_type(Label, simulated_events)[:-1]
    assert {label.intention for label in labels} == set(ACTION_BY_INTENTION)
    finished = [label for label in labels if label.until in action_at]
    assert 0.8 < len(finished) / len(labels) < 0.97
    for label in finished:
        final_action = action_at[label.until]
        assert (final_action.action, final_action.args[:1]) == (
            ACTION_BY_INTENTION[label.intention],
            label.args,
        )


def test_the_person_makes_errors(simulated_events):
    pairs = [(a.action, b.action) for a, b in pairwise(filter_by_type(Action, simulated_events))]
    assert 10 < pairs.count(("move_to", "move_to")) < 0.05 * len(pairs)


@pytest.mark.parametrize("seed", range(5))
def test_every_action_is_possible_in_the_world_that_the_events_describe(seed):
    location, held, location_by_item, states = None, None, {}, set()
    for event in simulate("home", 3000, seed):
        if isinstance(event, Fact):
            if event.fluent == "at":
                location = event.args[0]
            elif event.fluent in ("inside", "ontop"):
                location_by_item[event.args[0]] = event.args[1]
            else:
                (states.add if event.holds else states.remove)((event.fluent, *event.args))
        if not isinstance(event, Action):
            continue
        name, item = event.action, event.args[0]
        if name == "move_to":
            assert item != location
            location = item
        elif name in ("pick_up", "put"):
            assert event.args[1] == location
            assert location not in ("cabinet", "refrigerator") or ("opened", location) in states
            if name == "put":
                assert held == item
                held, location_by_item[item] = None, location
            else:
                assert held is None and location_by_item.pop(item) == location
                held = item
        else:
            assert location_by_item.get(item, item) == location
            assert name not in ("clean", "slice") or held == event.args[1]
            assert name != "clean" or ("soaked", held) in states
            assert name not in ("soak", "heat") or ("running", location) in states
            terminated = {"close": "opened", "toggle_off": "running", "clean": "dusty"}
            initiated = {"open": "opened", "toggle_on": "running", "soak": "soaked"}
            initiated |= {"heat": "cooked", "cool": "frozen", "slice": "sliced"}
            if name in terminated:
                states.remove((terminated[name], item))
            else:
                assert (initiated[name], item) not in states
                states.add((initiated[name], item))
