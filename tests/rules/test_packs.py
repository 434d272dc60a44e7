"""The bundled packs, through the tracker: each intention starts before its last action, and no assist is wasted."""

from collections import Counter
from random import Random

import pytest

from adapters.simulators import driver, household
from adapters.simulators.house import LOCATIONS
from adapters.telemetry.car import Car
from agent.mind.tracker import Tracker
from rules.events import Action, Fact, Label, Signals, format_ground_atom
from rules.load import PACKS, load_model


def parse_actions(script, gap=1.0):
    """Parse "verb object location, verb object, ..." into actions, `gap` seconds apart."""
    steps = [step.split() for step in script.split(",")]
    return [Action("s", gap * i, verb, tuple(args)) for i, (verb, *args) in enumerate(steps)]


def collect_triggers(pack, events):
    tracker = Tracker(load_model(pack))
    messages = [message for event in events for message in tracker.observe(event)]
    return [item for item in messages + tracker.finish() if item.kind != "belief"]


def list_started_intentions(messages):
    return [item.intention for item in messages if item.state == "started"]


def list_started_assists(messages):
    return [item.assist for item in messages if item.state == "start"]


def is_labelled(message, labels):
    name = message.intention.partition("(")[0]
    return any(item.intention == name and item.t <= message.t <= item.until for item in labels)


FETCH_APPLE = "move_to table, pick_up apple#0 table"
SOAK = "pick_up rag#1 table, move_to sink, put rag#1 sink, toggle_on sink, soak rag#1"
SCRIPTS = [
    ("handmethat", "want_to_open_to_get(_)", "move_to cabinet, open cabinet, pick_up cup#0 cabinet"),
    ("handmethat", "want_to_put(apple#0)", f"{FETCH_APPLE}, move_to shelf, put apple#0 shelf"),
    ("handmethat", "want_to_soak(rag#1)", SOAK),
    ("handmethat", "want_to_soak(rag)", SOAK.replace("#1", "")),
    ("handmethat", "want_to_soak(_)", "move_to sink, toggle_on sink, soak rag#1"),
    ("handmethat", "want_to_clean(_)", f"{SOAK}, pick_up rag#1 sink, move_to floor, clean shoe#0 rag#1"),
    ("handmethat", "want_to_clean(_)", "pick_up broom#0 floor, move_to toilet, clean toilet broom#0"),
    (
        "handmethat",
        "want_to_heat(apple#0)",
        f"{FETCH_APPLE}, move_to stove, put apple#0 stove, toggle_on stove, heat apple#0",
    ),
    (
        "handmethat",
        "want_to_cool(apple#0)",
        f"{FETCH_APPLE}, move_to refrigerator, open refrigerator, put apple#0 refrigerator, "
        "close refrigerator, cool apple#0",
    ),
    (
        "handmethat",
        "want_to_slice(apple#0)",
        f"{FETCH_APPLE}, move_to shelf, put apple#0 shelf, pick_up knife#0 shelf, slice apple#0 knife#0",
    ),
    ("kitchen", "need_onion_to_cook", "open fridge, take onion, close fridge, take knife, cut onion"),
    ("kitchen", "need_water", "take glass, turn_on tap, pour water"),
]


@pytest.mark.parametrize(("pack", "intention", "script"), SCRIPTS)
def test_an_intention_starts_before_its_last_action_and_is_completed_by_it(pack, intention, script):
    actions = parse_actions(script)
    start, end = [
        item
        for item in collect_triggers(pack, actions)
        if item.kind == "intention" and item.intention == intention
    ]
    assert start.t < actions[-1].t
    assert (end.state, end.t) == ("completed", actions[-1].t)


@pytest.mark.parametrize(
    ("verb", "goal"),
    [("bring", "pick_up"), ("move", "put"), ("open", "open_to_get")]
    + [(verb, verb) for verb in ("toggle_on", "soak", "clean", "heat", "cool", "slice")],
)
@pytest.mark.parametrize("requested_object", ["something", "footwear"])
def test_a_request_reveals_the_intention_and_binds_nothing(verb, goal, requested_object):
    messages = collect_triggers(
        "handmethat", parse_actions(f"move_to table, request {verb} {requested_object}")
    )
    assert list_started_intentions(messages) == [f"want_to_{goal}(_)"]


@pytest.mark.parametrize("script", [script for pack, _, script in SCRIPTS if pack == "handmethat"])
def test_inactivity_starts_nothing_in_the_household(script):
    actions = parse_actions(script)
    for n in range(1, len(actions) + 1):
        later = [item for item in collect_triggers("handmethat", actions[:n]) if item.t > actions[n - 1].t]
        assert list_started_intentions(later) + list_started_assists(later) == []


def test_the_tap_is_turned_on_once_and_only_while_the_person_stands_there():
    assert list_started_assists(collect_triggers("handmethat", parse_actions(SOAK))) == ["turn_on(sink)"]
    assert (
        list_started_assists(
            collect_triggers("handmethat", parse_actions("move_to bed, request soak something"))
        )
        == []
    )


def test_the_tap_is_left_off_once_the_person_has_shut_it():
    script = "pick_up rag#1 table, move_to sink, put rag#1 sink, toggle_on sink, toggle_off sink"
    assert list_started_assists(collect_triggers("handmethat", parse_actions(script))) == ["turn_on(sink)"]


def test_forecast_arguments_have_their_declared_types():
    tracker = Tracker(load_model("handmethat"))
    messages = [message for event in household.simulate("s", 600, 3) for message in tracker.observe(event)]
    steps = {(x.next.action, x.next.args) for x in messages if x.kind == "belief"}
    carried = {
        args[0] for action, args in steps if action in ("pick_up", "put", "soak", "slice", "heat", "cool")
    }
    locations = {args[-1] for action, args in steps if action in ("pick_up", "put", "move_to", "open")}
    assert len(carried) > 5
    assert carried.isdisjoint(LOCATIONS)
    assert locations <= {*LOCATIONS, "_"}


def test_the_pack_names_the_simulated_persons_intention_after_most_actions():
    tracker, labels, outcomes = Tracker(load_model("handmethat")), [], []
    for event in household.simulate("s", 600, 3):
        messages = tracker.observe(event)
        if isinstance(event, Label):
            labels.append(event)
        elif isinstance(event, Action):
            by_name = Counter()
            for atom, p in [x for x in messages if x.kind == "belief"][-1].intentions.items():
                by_name[atom.partition("(")[0]] += p
            by_name[None] = 1 - by_name.total()
            expected = next((x.intention for x in labels if x.t <= event.t <= x.until), None)
            outcomes.append(by_name.most_common(1)[0][0] == expected)
    assert sum(outcomes) > 0.7 * len(outcomes)


def test_a_cup_taken_to_the_sink_starts_no_water():
    assert (
        list_started_assists(
            collect_triggers("handmethat", parse_actions("pick_up cup#0 table, move_to sink, put cup#0 sink"))
        )
        == []
    )


@pytest.mark.parametrize("rag", ["rag", "rag#1"])
def test_the_forecast_fetches_another_cloth(rag):
    script = f"pick_up {rag} table, move_to sink, put {rag} sink, toggle_on sink, move_to bathtub"
    assert list_started_assists(collect_triggers("handmethat", parse_actions(script))) == [
        "turn_on(sink)",
        "fetch(rag)",
    ]


def test_household_fluents_follow_the_actions():
    tracker, facts = Tracker(load_model("handmethat")), {}
    for action in parse_actions(
        f"{SOAK}, pick_up rag#1 sink, move_to cabinet, open cabinet, put rag#1 cabinet"
    ):
        facts |= tracker.observe(action)[0].fluents
    holding = {fluent for fluent, p in facts.items() if p}
    assert holding == {"at(cabinet)", "opened(cabinet)", "soaked(rag#1)", "inside(rag#1,cabinet)"}


def run_household(events):
    tracker = Tracker(load_model("handmethat"))
    messages = [message for event in events for message in tracker.observe(event)]
    facts = tracker.world(events[0].stream).facts
    return {format_ground_atom(*fluent) for fluent in facts if fluent[0] != "surface"}, messages


def test_the_household_starts_from_the_initial_facts_and_cleaning_has_its_effects():
    initial_facts = [("inside", "rag#1", "box#0"), ("dusty", "oven"), ("stained", "oven"), ("stained", "bed")]
    facts = [Fact("s", 0, name, True, tuple(args)) for name, *args in initial_facts]
    script = "pick_up rag#1 box#0, move_to oven, clean oven rag#1, put rag#1 tray#2"
    assert run_household(facts + parse_actions(script))[0] == {
        "at(oven)",
        "stained(bed)",
        "ontop(rag#1,tray#2)",
    }


def test_the_robot_at_the_sink_is_not_the_person_at_the_sink():
    robot = [("move_to", "sink"), ("pick_up", "cup#1", "sink"), ("put", "cup#1", "sink")]
    events = parse_actions("move_to table, pick_up rag#1 table")
    events += [Action("s", 1.5, name, tuple(args), by="robot") for name, *args in robot]
    facts, messages = run_household(events)
    assert facts == {"at(table)", "holding(rag#1)", "inside(cup#1,sink)"}
    assert not [message for message in messages if message.kind == "assist"]


@pytest.mark.parametrize(("script", "holds"), [(["give"], True), (["give", "take"], False)])
def test_the_person_holds_what_the_robot_gave(script, holds):
    facts, _ = run_household([Action("s", t, name, ("cup#1",), by="robot") for t, name in enumerate(script)])
    assert ("holding(cup#1)" in facts) == holds


def test_the_simulated_persons_intentions_are_recognised():
    events = list(household.simulate("s", 1500, 7))
    soakings = [item for item in events if isinstance(item, Label) and item.intention == "want_to_soak"]
    starts = [
        item
        for item in collect_triggers("handmethat", events)
        if item.state == "started" and "soak" in item.intention
    ]
    correct_count = sum(is_labelled(item, soakings) for item in starts)
    assert correct_count >= 0.75 * len(soakings) > 0
    assert correct_count >= 0.9 * len(starts)


@pytest.mark.parametrize("seed", range(3))
def test_the_simulated_driver_is_warned_within_a_minute(seed):
    assert "warn(headway)" in list_started_assists(
        collect_triggers("driving", driver.simulate("s", 60, seed))
    )


@pytest.mark.parametrize("mood", [driver.AGGRESSIVE, driver.CONSERVATIVE], ids=lambda mood: mood.name)
def test_the_mean_shares_of_real_drivers_give_their_mood(mood):
    car, speed, events = Car("s"), 25.0, []
    for t in range(600):
        percent = 99 - t % 100
        headway = 0.5 if percent < mood.very_close.mean else 0.8 if percent < mood.close.mean else 2.0
        speed += 0.7 * (-1) ** (t // 100) * (t % 100 < mood.brisk.mean)
        events += car.observe_sample(t, {"speed": speed, "gap": headway * speed})
    assert list_started_intentions(collect_triggers("driving", events))[-1] == mood.name


def generate_drive(headway_at):
    """Two minutes in which noise changes the regime every second."""
    for t in range(120):
        yield Action("s", float(t), ("accelerate", "follow", "decelerate", "follow")[t % 4])
        yield Signals("s", float(t), {"headway": headway_at(t), "brake": 0.0})


@pytest.mark.parametrize(("headway", "moods"), [(None, []), (1.25, []), (2.5, ["conservative"])])
def test_frequent_changes_of_regime_are_not_aggression(headway, moods):
    assert list_started_intentions(collect_triggers("driving", generate_drive(lambda t: headway))) == moods


def test_a_headway_that_hovers_at_the_limit_warns_once():
    assert list_started_assists(
        collect_triggers("driving", generate_drive(lambda t: 0.5 if t % 6 < 3 else 1.1))
    ) == ["warn(headway)"]


def test_water_is_offered_to_one_who_looks_for_it_and_not_for_every_glass():
    assert list_started_assists(
        collect_triggers("kitchen", parse_actions("take glass, open fridge", gap=3.0))
    ) == ["offer(water)"]
    assert (
        list_started_assists(
            collect_triggers("kitchen", parse_actions("take glass, wash glass, put glass", gap=3.0))
        )
        == []
    )


def test_a_shot_is_predicted():
    messages = collect_triggers("basketball", parse_actions("dribble, shot", gap=3.0))
    start, end = [item for item in messages if item.kind == "intention"]
    assert (start.intention, end.state) == ("good_shooting_opportunity", "completed")
    assert start.t < 3.0
    assert list_started_assists(messages) == ["aim_camera(basket)"]


@pytest.mark.parametrize("pack", ["handmethat", "driving", "basketball", "kitchen"])
def test_unknown_actions_start_no_assist(pack):
    assert (
        list_started_assists(collect_triggers(pack, parse_actions(", ".join(["juggle ball#0", "sing"] * 50))))
        == []
    )


@pytest.mark.parametrize("pack", ["handmethat", "driving", "kitchen"])
def test_random_actions_on_unknown_objects_rarely_start_an_assist(pack):
    model, random = load_model(pack), Random(1)
    actions = []
    for t in range(1000):
        name = random.choice(model.get_names("action"))
        objects = tuple(f"gadget#{random.randrange(30)}" for _ in model.symbols[name].types)
        actions.append(Action("s", float(t), name, objects))
    assert len(list_started_assists(collect_triggers(pack, actions))) <= 5


@pytest.mark.parametrize("pack", PACKS)
def test_every_started_trigger_ends_once(pack):
    names, random = load_model(pack).get_names("action"), Random(2)
    actions = [Action("s", float(t), random.choice(names)) for t in range(300)]
    assert set(Counter(item.id for item in collect_triggers(pack, actions)).values()) <= {2}
