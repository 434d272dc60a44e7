"""Assists whose conditions are temporal relations between actions."""

import pytest

from agent.mind.explain.inspector import StreamInspector
from rules.events import Fact
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_triggers

COOKING = """action enter, gas(hob), spark(hob), leave. fluent lit. intention cook lasts 1h. grid 100ms.
0.1 :: enter. 0.1 :: gas. 0.1 :: spark. 0.1 :: leave. 1e-9 :: cook.
100 :: cook <- enter decay 100ms. leave completes cook.
"""


def list_assists(conditions, *events):
    messages = observe_events(
        create_tracker(f"{COOKING} assist vent(H) when cook, {conditions}."),
        [make_action(0, "enter"), *events],
    )
    assert select_triggers(messages, "intention")
    return [(m.state, m.assist) for m in select_triggers(messages, "assist")]


@pytest.mark.parametrize(
    ("conditions", "gap", "should_start"),
    [
        ("gas(H) before spark(H)", 0.1, True),
        ("gas(H) before spark(H)", -0.1, False),
        ("spark(H) after gas(H) within 1s", 1.5, False),
        # The threshold is 0.8, which the logistic passes at 1.39 times the softness and the Gaussian at 0.67.
        ("gas(H) before spark(H) soft 1s", 1.45, True),
        ("gas(H) before spark(H) soft 1s", 1.35, False),
        ("gas(H) equal spark(H) soft 1s", -0.65, True),
        ("gas(H) equal spark(H) soft 1s", 0.7, False),
        ("gas(H) before spark(H), spark before enter", 1, False),
        ("gas(H) before spark(H), enter before gas, not lit", 1, True),
        ("gas(H) equal gas(H)", 1, False),
    ],
)
def test_an_assist_starts_when_an_order_reaches_the_threshold(conditions, gap, should_start):
    events = sorted(
        [make_action(5, "gas left"), make_action(5 + gap, "spark left")], key=lambda event: event.t
    )
    assert list_assists(conditions, *events) == ([("start", "vent(left)")] if should_start else [])


ORDER = "gas(H) before spark(H)"


@pytest.mark.parametrize(
    "events",
    [
        [make_action(5, "gas left"), make_action(6, "spark right")],
        [make_action(5, "gas left"), make_action(6, "spark")],
        [
            make_action(5, "gas left", p=0.7),
            make_action(5.5, "gas left", p=0.7),
            make_action(6, "spark left"),
        ],
        [
            make_action(5, "gas left"),
            make_action(6, "leave"),
            make_action(7, "enter"),
            make_action(9, "spark left"),
        ],
    ],
    ids=["another object", "no object", "uncertain", "an earlier episode"],
)
def test_an_uncertain_order_starts_no_assist(events):
    assert list_assists(ORDER, *events) == []


def test_many_facts_do_not_evict_an_action_from_the_order_window():
    facts = [Fact("s", 5 + n / 100, "lit", bool(n % 2)) for n in range(300)]
    assert list_assists(ORDER, make_action(5, "gas left"), *facts, make_action(9, "spark left")) == [
        ("start", "vent(left)")
    ]


def test_the_verdict_names_the_order():
    tracker = create_tracker(f"{COOKING} assist vent when cook, gas before spark soft 1s.")
    observe_events(
        tracker, [make_action(0, "enter"), make_action(5, "gas left"), make_action(5.5, "spark left")]
    )
    (verdict,) = StreamInspector(tracker).inspect_stream("s").assists
    assert verdict.text == "“gas before spark soft 1s” does not hold with probability 0.8."


def list_start_times(completion_probability, *events):
    """Return the assists' start times. Actions are evidence of the intention, so it restarts after completion."""
    tracker = create_tracker(f"""action gas, spark, stir, serve. intention cook lasts 60s. 0.05 :: cook.
    1e-4 :: gas. 1e-4 :: spark. 1e-4 :: stir. 1e-4 :: serve. {completion_probability} :: serve completes cook.
    0.3 :: gas <- during cook. 0.3 :: spark <- during cook. 0.3 :: stir <- during cook.
    0.1 :: serve <- during cook. assist vent when cook, gas before spark.""")
    messages = observe_events(
        tracker, [*(make_action(t, "stir") for t in range(1, 30, 2)), *(make_action(*x) for x in events)]
    )
    assert [m.state for m in select_triggers(messages, "intention")] == ["started", "completed", "started"]
    return [m.t for m in select_triggers(messages, "assist") if m.state == "start"]


def test_an_order_is_not_used_again_after_a_completion_that_is_only_likely():
    events = (30, "gas"), (31, "spark"), (32, "serve"), (33, "stir"), (34, "gas"), (35, "spark")
    assert list_start_times(0.9, *events) == [31, 35]


def test_an_order_does_not_span_a_completion_within_one_step_of_the_grid():
    assert list_start_times(1, (30, "gas"), (30.3, "serve"), (31, "spark")) == []
