"""Surprise and skipped steps."""

import math

import pytest

from rules.events import ActionAlternative, Fact
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

ASSEMBLY = """
    action attach(part, part), detach(part, part).
    intention assemble lasts 10min.
    plan assemble: attach(interior, _), attach(cabin, _), attach(body, _), attach(roof, _), attach(wheel, _).
"""
LETTERS = "action a, b, c, d, e, f. intention job lasts 10min. focus 1."


def attach_parts(tracker, parts, start=0):
    actions = [
        make_action(start + 20 * index, f"attach {part} chassis") for index, part in enumerate(parts.split())
    ]
    return observe_events(tracker, actions)


def list_skips(text, actions):
    events = [make_action(10 * index, action) for index, action in enumerate(actions.split())]
    beliefs = select_beliefs(observe_events(create_tracker(text), events))
    return [(belief.t, step.action, step.t) for belief in beliefs for step in belief.skipped or ()]


@pytest.mark.parametrize("setting", ["", "pace 1."])
def test_surprise_is_the_negative_log_probability_of_the_action(setting):
    tracker = create_tracker(f"action a, b. fluent lit. 3 :: a. 1 :: b. {setting}")
    events = [
        make_action(0, "a"),
        make_action(1, "b"),
        make_action(2, "b", p=0.5),
        make_action(3, "a", p=0.5, alternatives=(ActionAlternative("b", p=0.5),)),
        make_action(4, "unknown"),
        make_action(0.5, "b"),
        make_action(5, "a", by="robot"),
        Fact("s", 6.0, "lit", True),
    ]
    expected = [-math.log(p) for p in (0.75, 0.25, 0.25, 0.5)] + [20, math.log(4), None, None]
    surprises = [x.surprise for x in select_beliefs(observe_events(tracker, events))]
    assert surprises == pytest.approx(expected, abs=1e-5)


def test_surprise_counts_the_arguments():
    expected, unexpected = (
        select_beliefs(attach_parts(create_tracker(ASSEMBLY), f"interior cabin {part}"))[-1].surprise
        for part in ("body", "banana")
    )
    assert expected + 4 < unexpected < 20


def test_skipped_step_is_reported_once_and_stays_until_completion():
    tracker = create_tracker(ASSEMBLY + "assist warn(X) when skipped attach(X, _).")
    messages = attach_parts(tracker, "interior cabin roof wheel")
    ((step,),) = [x.skipped for x in select_beliefs(messages) if x.skipped]
    assert (step.action, step.args, step.intention, step.t) == ("attach", ("body", "_"), "assemble", 40)
    assert [(x.t, x.assist) for x in select_triggers(messages, "assist") if x.state == "start"] == [
        (40, "warn(body)")
    ]
    ending = select_triggers(messages, "intention")[-1]
    assert ending.state == "completed"
    assert ending.skipped[0].p > step.p
    messages = attach_parts(tracker, "interior cabin body roof wheel", 80)
    assert [x.skipped for x in select_triggers(messages, "intention")] == [None, None]


def test_step_that_is_done_after_all_is_removed():
    messages = attach_parts(create_tracker(ASSEMBLY), "interior cabin roof body wheel")
    assert [x.t for x in select_beliefs(messages) if x.skipped] == [40]
    assert select_triggers(messages, "intention")[-1].skipped is None


def test_skipped_step_expires_after_lasts():
    tracker = create_tracker(ASSEMBLY)
    attach_parts(tracker, "interior cabin body wheel")
    assert [x.args[0] for x in tracker.get_stream("s").state.skipped_steps] == ["roof"]
    tracker.observe(make_action(700, "detach roof cabin"))
    assert not tracker.get_stream("s").state.skipped_steps


def test_dropped_report_competes_with_a_skip():
    certain, noisy = (
        select_beliefs(attach_parts(create_tracker(ASSEMBLY + noise), "interior cabin roof"))[-1].skipped
        for noise in ("", "noise drop 0.3.")
    )
    assert certain[0].p > 0.9
    assert noisy is None


@pytest.mark.parametrize(
    ("plan", "actions", "expected"),
    [
        ("a, b, c, d, e, f", "a b c d e f", []),
        ("a, b, c, d, e, f", "a b d e f", [(30, "c", 20)]),
        ("a, b, c?, d, e, f", "a b d e f", []),
        ("a, b, {c?, d}, e, f", "a b d e f", []),
        ("a, b, c+, d, e, f", "a b c d e f", []),
        ("a, b, {c, d}, e, f", "a b d c e f", []),
    ],
)
def test_later_action_reveals_a_required_step_only(plan, actions, expected):
    assert list_skips(f"{LETTERS} 0.004 :: d. plan job: {plan}.", actions) == expected


def test_step_missing_from_an_unordered_group_is_reported():
    skips = list_skips(f"{LETTERS} plan job: a, b, {{c, d}}, e, f.", "a b d e f")
    assert [action for _, action, _ in skips] == ["c"]


def test_step_keeps_its_probability_when_the_filter_stops_revising_it():
    tracker = create_tracker(f"{LETTERS} plan job: a, b, {{c, d}}, e, f, a, b, e, f.")
    observe_events(tracker, [make_action(10 * index, action) for index, action in enumerate("abdefabe")])
    (step,) = tracker.get_stream("s").state.skipped_steps
    assert step.action == "c"
    assert step.p > 0.9
