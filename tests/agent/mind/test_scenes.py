"""Streams of one scene share fluents and resources."""

import random

import pytest

from rules.events import Action, End, Fact, Feedback, Heartbeat
from tests.agent.mind.tracker_helpers import create_tracker, observe_events, select_beliefs, select_triggers

CELL = """
action reach(part), look, take(part), fit(part). fluent taken(part), has(worker, part). shared taken, has.
intention mount(part) lasts 1min. plan mount(X): reach(X), look, fit(X). resource arm.
0.0001 :: reach. 0.0001 :: look. 0.0001 :: fit.
take(X) initiates taken(X). take(X) by W initiates has(W, X).
"""
HAND_OVER = CELL + "assist hand(X) when mount(X), not taken(X) ttl 10s."
WITH_ARM = CELL + "assist hand(X) when mount(X), not taken(X) using arm ttl 5s."


def make_stream_action(stream, t, atom, **fields):
    action, *args = atom.split()
    return Action(stream, float(t), action, tuple(args), **fields)


def summarize_assists(messages):
    return [(m.stream, m.t, m.state, m.assist, m.reason) for m in select_triggers(messages, "assist")]


def test_the_part_that_one_worker_took_is_not_offered_to_the_other():
    events = [
        make_stream_action("a:ann", 1, "take bolt"),
        make_stream_action("a:bo", 2, "reach bolt"),
        make_stream_action("b:cy", 2, "reach bolt"),
    ]
    assert summarize_assists(observe_events(create_tracker(HAND_OVER), events)) == [
        ("b:cy", 2, "start", "hand(bolt)", None)
    ]


def test_an_assist_is_cancelled_when_another_stream_falsifies_its_condition():
    messages = observe_events(
        create_tracker(HAND_OVER),
        [make_stream_action("bo", 1, "reach bolt"), make_stream_action("ann", 3, "take bolt")],
    )
    assert summarize_assists(messages)[1:] == [("bo", 3, "cancel", "hand(bolt)", "unneeded")]
    assert {m.stream: m.fluents for m in messages if m.kind == "belief" and m.t == 3} == {
        "ann": {"taken(bolt)": 1, "has(self,bolt)": 1},
        "bo": {"taken(bolt)": 1, "has(ann,bolt)": 1},
    }


def test_an_assist_can_bind_another_stream_in_a_shared_fluent():
    tracker = create_tracker(CELL + "assist ask_for(W, X) when mount(X), has(W, X), W != self.")
    events = [
        make_stream_action("ann", 1, "take bolt"),
        make_stream_action("ann", 2, "reach bolt"),
        make_stream_action("bo", 3, "reach bolt"),
    ]
    assert summarize_assists(observe_events(tracker, events)) == [
        ("bo", 3, "start", "ask_for(ann,bolt)", None)
    ]


def test_a_rewind_keeps_the_effects_of_other_streams_and_propagates_its_changes():
    tracker = create_tracker(HAND_OVER)
    observe_events(
        tracker,
        [
            make_stream_action("ann", 1, "take nut"),
            make_stream_action("bo", 2, "look"),
            make_stream_action("ann", 3, "take bolt"),
            make_stream_action("bo", 5, "look"),
        ],
    )
    observe_events(tracker, [make_stream_action("bo", 1.5, "take pin")])
    for stream in ("ann", "bo"):
        assert {args[0] for name, args in tracker.world(stream).facts if name == "taken"} == {
            "nut",
            "bolt",
            "pin",
        }


def test_a_scene_lasts_until_its_last_stream_has_ended():
    tracker = create_tracker(HAND_OVER)
    observe_events(
        tracker,
        [
            Heartbeat("bo", 0, True),
            make_stream_action("ann", 1, "take bolt"),
            End("ann", 2, True),
            make_stream_action("cy", 2, "look"),
        ],
    )
    assert [tracker.world(stream).probability("taken", "bolt") for stream in ("bo", "cy")] == [1, 1]
    observe_events(tracker, [End("bo", 3, True), End("cy", 3, True), make_stream_action("ann", 4, "look")])
    assert not tracker.world("ann").facts


@pytest.mark.parametrize(
    ("release_resource", "t"),
    [
        (lambda tracker, id: tracker.observe(Feedback("ann", 5, id, "done")), 5),
        (lambda tracker, id: tracker.observe(End("ann", 5, True)), 5),
        (lambda tracker, id: tracker.observe(Fact("cy", 5, "taken", True, ("bolt",))), 5),
        (lambda tracker, id: tracker.advance(6, "bo"), 6),
        (lambda tracker, id: tracker.forget("ann"), 3),
    ],
    ids=["done", "ended", "unneeded", "expired", "forgotten"],
)
def test_a_resource_passes_to_the_stream_that_has_waited_longest(release_resource, t):
    tracker = create_tracker(WITH_ARM)
    events = [
        make_stream_action("ann", 1, "reach bolt"),
        make_stream_action("bo", 2, "reach nut"),
        make_stream_action("cy", 3, "reach pin"),
    ]
    (start,) = select_triggers(observe_events(tracker, events), "assist")
    ending, next_start = summarize_assists(release_resource(tracker, start.id))
    assert (ending[0], next_start) == ("ann", ("bo", t, "start", "hand(nut)", None))


def test_a_shutdown_grants_no_resource():
    tracker = create_tracker(WITH_ARM)
    observe_events(
        tracker, [make_stream_action("ann", 1, "reach bolt"), make_stream_action("bo", 2, "reach nut")]
    )
    assert summarize_assists(tracker.interrupt("shutdown")) == [
        ("ann", 1, "cancel", "hand(bolt)", "shutdown")
    ]


def test_a_stream_with_its_own_clock_is_not_advanced_to_the_time_of_other_streams():
    events = [
        make_stream_action("ann", 5000, "look"),
        make_stream_action("bo", 1, "reach nut"),
        make_stream_action("ann", 5001, "look"),
        make_stream_action("ann", 5002, "take nut"),
    ]
    assert [
        summary[1:3] for summary in summarize_assists(observe_events(create_tracker(WITH_ARM), events))
    ] == [
        (1, "start"),
        (3, "cancel"),
    ]


def generate_actions(seed):
    rng, t = random.Random(seed), 0
    for _ in range(120):
        t += rng.choice((0.5, 1, 4, 15))
        atom = rng.choices(("reach {}", "look", "fit {}", "take {}"), (4, 2, 2, 1))[0]
        yield make_stream_action(rng.choice(("ann", "bo", "cy")), t, atom.format(f"bolt#{rng.randrange(30)}"))


@pytest.mark.parametrize("seed", range(3))
def test_ticks_and_snapshots_change_nothing_and_a_resource_is_exclusive(seed):
    reference = create_tracker(WITH_ARM)
    ticked = create_tracker(WITH_ARM)
    rng = random.Random(seed)
    messages = []
    expected = observe_events(reference, generate_actions(seed)) + reference.finish()
    for n, event in enumerate(generate_actions(seed)):
        messages += ticked.advance(event.t - rng.random() / 2, rng.choice(("ann", "bo", None)))
        messages += ticked.observe(event)
        if n % 40 == 39:
            state, ticked = ticked.export_state(), create_tracker(WITH_ARM)
            ticked.import_state(state)
    assert messages + ticked.finish() == expected
    states = [m.state == "start" for m in select_triggers(expected, "assist")]
    assert states == [True, False] * (len(states) // 2)
    assert len(states) > 10


def test_a_late_event_gives_the_ordered_streams_coupled_fluents():
    text = """action go(place), drop. fluent at(place), lies(place), home. unique at(_). initially at(hall).
    go(P) initiates at(P). drop initiates lies(P) when at(P). home holds when at(P), lies(P). x9 :: drop <- home."""
    rng = random.Random(0)
    events = [
        make_stream_action("s", t / 2, rng.choice(("go hall", "go yard", "drop")), p=0.6) for t in range(150)
    ]
    ordered, late = create_tracker(text), create_tracker(text)
    ordered_belief = select_beliefs(observe_events(ordered, events))[-1]
    late_belief = select_beliefs(observe_events(late, [*events[:135], *events[136:], events[135]]))[-1]
    assert late.world("s").facts == pytest.approx(ordered.world("s").facts, abs=1e-12)
    assert late_belief.intensity == pytest.approx(ordered_belief.intensity)


def test_rules_read_a_derived_fluent_as_its_probability():
    text = """action wave. fluent near, facing, engaged. engaged holds when near, facing.
    1 :: wave. x5 :: wave <- engaged."""
    tracker = create_tracker(text)
    observe_events(tracker, [Fact("s", 1, "near", True, p=0.5)])
    (belief,) = tracker.observe(Fact("s", 2, "facing", True, p=0.5))
    assert (belief.fluents, belief.intensity) == (
        {"facing": 0.5, "engaged": 0.25},
        {"wave": pytest.approx(2)},
    )


def test_idle_streams_publish_nothing_for_shared_changes_and_report_them_in_their_next_belief():
    tracker = create_tracker(HAND_OVER)
    events = [make_stream_action(f"s{n}", n, f"take bolt#{n}") for n in range(30)]
    assert [message.stream for message in observe_events(tracker, events)] == [x.stream for x in events]
    restored = create_tracker(HAND_OVER)
    restored.import_state(tracker.export_state())
    messages = tracker.observe(make_stream_action("s0", 40, "reach bolt#29"))
    assert messages == restored.observe(make_stream_action("s0", 40, "reach bolt#29"))
    assert messages[0].fluents["taken(bolt#29)"] == 1
    assert [message.kind for message in select_triggers(messages)] == ["intention"]
    assert tracker.world("s1").probability("has", "s2", "bolt#2") == 1


@pytest.mark.parametrize(
    "rules",
    ["assist warn when taken(pin).", "0 :: mount. 5 :: mount(X) <- taken(X). assist warn when mount(X)."],
)
def test_a_shared_change_can_trigger_a_stream_that_has_no_intention(rules):
    tracker = create_tracker(CELL + rules)
    messages = observe_events(
        tracker, [make_stream_action("bo", 1, "look"), make_stream_action("ann", 2, "take pin")]
    ) + tracker.advance(5)
    assert ("bo", "warn") in {(m.stream, m.assist) for m in select_triggers(messages, "assist")}
