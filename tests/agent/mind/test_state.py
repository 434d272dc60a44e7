"""Facts, cooldowns and ids outlive model edits, idle expiry and clock faults."""

import random

import msgspec
import pytest

from agent.mind.explain.inspector import StreamInspector
from agent.mind.state.serialization import forget_stream, has_stream
from rules.duplicates import drop_duplicates
from rules.errors import InputError
from rules.events import Action, End, Fact, Feedback, Heartbeat, Signals
from rules.world.state import MAX_FLUENTS
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

MODEL = """action get(thing), go, soak(thing), wave, repair(thing), smash(thing). fluent broken(thing), seen(thing).
skip 0. intention want(thing) lasts 1min. 0.001 :: get. 0.001 :: go. 0.001 :: soak. 0.1 :: wave. 0.01 :: want.
0.1 :: plan want(X): get(X), go, soak(X). repair(X) terminates broken(X).
assist tap when want(X), not broken(sink) cooldown 1h.
"""
EDITED = "action nod. " + MODEL
UNIX_TIME = 1.8e9


def break_sink(t=0.0, holds=True, stream="s"):
    return Fact(stream, t, "broken", holds, ("sink",))


def begin_plan(t):
    return [make_action(t, "get rag"), make_action(t + 1, "go")]


def get_starts(messages):
    return [message for message in select_triggers(messages, "assist") if message.state == "start"]


def observe_all(tracker, events):
    """Continue past rejections, as the daemon does."""
    messages = []
    for event in events:
        try:
            messages += tracker.observe(event)
        except InputError:
            continue
    return messages


def reload_model(tracker, text, **options):
    new_tracker = create_tracker(text)
    new_tracker.import_state(tracker.export_state(), **options)
    return new_tracker


def decline_assist(tracker, t=0.0):
    [start] = get_starts(observe_events(tracker, begin_plan(t)))
    observe_events(tracker, [Feedback("s", t + 2, start.id, "declined"), make_action(t + 3, "soak rag")])


@pytest.mark.parametrize("detail", [False, True])
def test_export_and_import_change_no_message(detail):
    rng = random.Random(0)
    events = [
        make_action(
            t - rng.choice([0, 0, 0, 5]),
            rng.choice(["get rag", "go", "soak rag", "wave", "repair sink"]),
            id=str(t),
        )
        for t in range(200)
    ]
    expected = observe_events(create_tracker(MODEL, detail), events)
    tracker, messages = create_tracker(MODEL, detail), []
    for start in range(0, 200, 25):
        messages += observe_events(tracker, events[start : start + 25])
        state, tracker = tracker.export_state(), create_tracker(MODEL, detail)
        tracker.import_state(state)
    assert messages == expected
    assert get_starts(expected)


def test_an_old_fact_and_a_cooldown_survive_a_model_edit():
    guarded, declined = create_tracker(MODEL), create_tracker(MODEL)
    guarded.observe(break_sink())
    decline_assist(declined)
    for tracker in guarded, declined:
        observe_events(tracker, [make_action(10 + n, "wave") for n in range(300)])
    assert get_starts(observe_events(reload_model(guarded, EDITED), begin_plan(400))) == []
    assert get_starts(observe_events(reload_model(declined, EDITED), begin_plan(400))) == []
    assert len(get_starts(observe_events(reload_model(declined, EDITED), begin_plan(4000)))) == 1


def test_open_triggers_keep_their_ids_under_an_edited_model():
    tracker = create_tracker(MODEL)
    opened = select_triggers(observe_events(tracker, begin_plan(0)))
    tracker = reload_model(tracker, EDITED.replace("cooldown 1h", "cooldown 2h"))
    assert tracker.advance(tracker.deadline("s")) == []
    endings = select_triggers(tracker.observe(make_action(2, "soak rag")))
    assert {(m.id, m.reason) for m in endings} == {(m.id, "completed") for m in opened}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("assist tap", "assist shower", [("assist", "cancel")]),
        ("want", "wish", [("assist", "cancel"), ("intention", "retracted"), ("intention", "started")]),
    ],
)
def test_a_rebuild_ends_what_no_longer_holds_and_starts_no_assist(old, new, expected):
    tracker = create_tracker(MODEL)
    observe_events(tracker, begin_plan(0))
    messages = select_triggers(
        reload_model(tracker, MODEL.replace(old, new)).observe(Fact("s", 0.5, "seen", True, ("x",)))
    )
    assert [(m.kind, m.state) for m in messages] == expected
    assert {m.reason for m in messages} <= {"reload", None}


def test_a_fact_survives_a_model_that_does_not_declare_it():
    tracker = create_tracker(MODEL)
    observe_events(tracker, [break_sink(), *(make_action(n, "wave") for n in range(200))])
    tracker = reload_model(tracker, MODEL.replace("broken", "faulty"))
    assert get_starts(observe_events(reload_model(tracker, MODEL), begin_plan(300))) == []


def test_a_new_fluent_takes_its_value_from_past_events():
    events = [make_action(0, "smash sink"), *(make_action(n, "wave") for n in range(200))]
    tracker, edited = (
        create_tracker(MODEL),
        create_tracker(MODEL.replace("broken", "faulty") + "smash(X) initiates faulty(X)."),
    )
    observe_events(tracker, events)
    state = tracker.export_state()
    assert edited.has_new_fluents(state) and not create_tracker(EDITED).has_new_fluents(state)
    edited.import_state(state, derived_facts=edited.derive_facts(events))
    assert get_starts(observe_events(edited, begin_plan(300))) == []


def test_an_edit_of_initially_applies_only_to_unchanged_facts():
    tracker = create_tracker(MODEL + "initially seen(a). initially seen(b).")
    observe_events(
        tracker, [Fact("s", 0.0, "seen", False, ("a",)), *(make_action(n, "wave") for n in range(200))]
    )
    tracker = reload_model(tracker, MODEL + "initially seen(a). initially seen(c).")
    assert tracker.world("s").facts == {("seen", ("c",)): 1}


def test_a_new_signal_fluent_reads_the_last_value():
    tracker = create_tracker(MODEL)
    tracker.observe(Signals("s", 0.0, {"heat": 90.0}))
    tracker = reload_model(tracker, MODEL + "fluent hot when heat > 50.")
    tracker.advance(1)
    assert tracker.world("s").probability("hot") == 1


@pytest.mark.parametrize("data", [b"", b"text", msgspec.msgpack.encode({"version": 99})])
def test_import_refuses_other_data(data):
    with pytest.raises(InputError, match=r"export_state|upgrade"):
        create_tracker(MODEL).import_state(data)


def test_idle_expiry_keeps_facts_and_cooldowns():
    guarded, declined = create_tracker(MODEL), create_tracker(MODEL)
    guarded.observe(break_sink())
    decline_assist(declined)
    for tracker in guarded, declined:
        tracker.expire("s")
        assert not tracker.streams
        assert get_starts(observe_events(reload_model(tracker, EDITED), begin_plan(100))) == []
    assert guarded.world("s").probability("broken", "sink") == 1


def test_shared_facts_outlive_the_expiry_of_their_scene():
    tracker = create_tracker(MODEL + "shared broken.")
    tracker.observe(break_sink(stream="other"))
    tracker.expire("other")
    assert get_starts(observe_events(tracker, begin_plan(100))) == []


@pytest.mark.parametrize("observation", [break_sink(200.0, holds=False), make_action(200, "repair sink")])
@pytest.mark.parametrize("cause", ["retention", "full table", "unreadable state"])
def test_a_lost_guard_blocks_its_assist_until_it_is_observed(cause, observation):
    tracker = create_tracker(MODEL)
    if cause == "unreadable state":
        tracker.mark_state_lost()
    else:
        tracker.observe(break_sink())
    if cause == "retention":
        tracker.expire("s", erase=True)
    if cause == "full table":
        observe_events(tracker, [Fact("s", 1.0, "seen", True, (f"x#{n}",)) for n in range(MAX_FLUENTS)])
    tracker = reload_model(tracker, MODEL)
    assert get_starts(observe_events(tracker, begin_plan(198))) == []
    assert tracker.world("s").probability("broken", "sink") == 0
    assert tracker.unknown_guards == {"s": ["broken"]}
    assert [verdict.code for verdict in StreamInspector(tracker).inspect_stream("s").assists] == ["unknown"]
    assert len(get_starts(tracker.observe(observation))) == 1
    assert tracker.unknown_guards == {}


def test_a_derived_guard_is_unknown_until_its_own_inputs_are_observed():
    text = MODEL.replace("not broken(sink)", "not unusable(X)")
    tracker = create_tracker(text + "fluent unusable(thing). unusable(X) holds when broken(X).")
    tracker.mark_state_lost()
    assert get_starts(observe_events(tracker, [make_action(0, "repair sink"), *begin_plan(1)])) == []
    assert len(get_starts(tracker.observe(make_action(3, "repair rag")))) == 1


def test_another_stream_can_observe_a_lost_shared_guard():
    tracker = create_tracker(MODEL + "shared broken.")
    tracker.mark_state_lost()
    observe_events(tracker, [make_action(0, "wave"), break_sink(holds=False, stream="sensor")])
    assert len(get_starts(observe_events(tracker, begin_plan(1)))) == 1


def test_forget_erases_one_stream_from_exported_state():
    tracker = create_tracker(MODEL)
    observe_events(tracker, [break_sink(), Action("other", 0.0, "wave", id="1")])
    state = forget_stream(tracker.export_state(), "other")
    assert (has_stream(state, "other"), has_stream(state, "s")) == (False, True)


@pytest.mark.parametrize("error", [-1e8, -3600, 3600, 1e9])
@pytest.mark.parametrize(
    "create_event",
    [
        lambda t: make_action(t, "wave"),
        lambda t: Fact("s", t, "seen", True, ("x",)),
        lambda t: Heartbeat("s", t, True),
        lambda t: Signals("s", t, {"heat": 1.0}),
    ],
    ids=["action", "fact", "heartbeat", "signals"],
)
@pytest.mark.parametrize("history", ["none", "guard", "cooldown", "plain"])
def test_one_wrong_time_changes_nothing_after_it(history, create_event, error):
    def run_scenario(offset):
        tracker = create_tracker(MODEL)
        if history == "cooldown":
            decline_assist(tracker, UNIX_TIME - 100)
        if history != "none":
            observe_events(
                tracker, [break_sink(UNIX_TIME - 1, holds=history == "guard"), make_action(UNIX_TIME, "wave")]
            )
        events = [create_event(UNIX_TIME + offset), *begin_plan(UNIX_TIME + 1)]
        messages = observe_all(tracker, events)
        return [(m.t, m.assist) for m in get_starts(messages)], select_beliefs(messages)[-1].intentions

    (starts, intentions), (expected_starts, expected_intentions) = run_scenario(error), run_scenario(0)
    assert starts == expected_starts
    assert intentions == pytest.approx(expected_intentions, abs=0.01)
    assert len(starts) == (history in ("none", "plain"))


def test_feedback_with_a_wrong_time_does_not_move_the_stream():
    tracker = create_tracker(MODEL)
    [start] = get_starts(observe_events(tracker, begin_plan(0)))
    [ending] = select_triggers(tracker.observe(Feedback("s", 3600.0, start.id, "done")))
    assert (ending.t, ending.reason) == (1, "done")
    assert [m.reason for m in select_triggers(tracker.observe(make_action(2, "soak rag")))] == ["completed"]


@pytest.mark.parametrize("step", [-UNIX_TIME, -7200, 1e9])
def test_a_clock_step_keeps_facts_and_the_remaining_cooldown(step):
    tracker = create_tracker(MODEL)
    decline_assist(tracker, UNIX_TIME)
    tracker.observe(Fact("s", UNIX_TIME + 4, "seen", True, ("x",)))
    t = UNIX_TIME + step
    assert len(select_beliefs(observe_all(tracker, [make_action(t + n, "wave") for n in range(30)]))) == 30
    assert tracker.world("s").probability("seen", "x") == 1
    assert (
        get_starts(observe_events(tracker, [*begin_plan(t + 3000), make_action(t + 3002, "soak rag")])) == []
    )
    assert len(get_starts(observe_events(tracker, begin_plan(t + 3700)))) == 1


@pytest.mark.parametrize("offset", [-86400.0, 86400.0])
@pytest.mark.parametrize("model", [MODEL, MODEL + "shared broken."], ids=["alone", "scene"])
def test_shift_clock_keeps_the_belief_and_the_open_triggers(model, offset):
    tracker = create_tracker(model)
    opened = select_triggers(observe_events(tracker, begin_plan(UNIX_TIME)))
    deadline = tracker.deadline("s")
    tracker.shift_clock("s", offset)
    assert tracker.deadline("s") == pytest.approx(deadline + offset)
    endings = select_triggers(tracker.observe(make_action(UNIX_TIME + offset + 2, "soak rag")))
    assert {(m.id, m.reason) for m in endings} == {(m.id, "completed") for m in opened}


def number_events(times, action="wave"):
    return [make_action(t, action, id=str(index)) for index, t in enumerate(times)]


@pytest.mark.parametrize(
    ("events", "expected_count"),
    [
        (number_events([0, 1, 2]) * 2, 3),
        (number_events([0, 1, 2]) + number_events([10, 11, 12]), 6),
        (number_events([0, 1, 2]) + number_events([0, 1, 2], "go"), 6),
        ([*number_events([0, 1, 2]), End("s", 3.0, True)] * 3, 9),
        ([*number_events([0, 1, 2]), End("s", 3.0, True, "3")] * 3, 3),
        ([*number_events([UNIX_TIME, UNIX_TIME + 1]), End("s", UNIX_TIME + 2, True)] * 2, 2),
        ([*number_events([0, 1]), End("s", 3.0, True), make_action(1, "wave", id="1")], 2),
    ],
)
def test_restarted_ids_count_and_repeats_do_not(events, expected_count):
    assert len(select_beliefs(observe_events(create_tracker(MODEL), events))) == expected_count
    assert sum(isinstance(event, Action) for event in drop_duplicates(events)) == expected_count


@pytest.mark.parametrize(
    ("between", "t", "event_id", "is_duplicate"),
    [
        ([], 5, "1", True),
        ([], 3600, "1", False),
        ([], 3600, "0c9d3f1e-7b52-4a86-9d41-5f0e6a2b7c38", True),
        ([End("s", 2.0, True)], 5, "1", False),
        ([make_action(2, "go", id="1")], 5, "1", False),
    ],
)
def test_an_event_without_a_timestamp_is_a_duplicate_only_soon_after_the_first(
    between, t, event_id, is_duplicate
):
    tracker = create_tracker(MODEL)
    for event in [make_action(0, "wave", id=event_id), *between]:
        tracker.observe(event, has_timestamp=False)
    assert (tracker.observe(make_action(t, "wave", id=event_id), has_timestamp=False) == []) == is_duplicate
    assert tracker.duplicate_count == is_duplicate
