"""StreamInspector: its grid against a tracker with `detail=True`, plan progress, and reason codes."""

import pytest
from msgspec.structs import replace

from adapters.simulators.household import simulate
from agent.mind.explain.inspector import StreamInspector
from agent.mind.messages import Assist, Belief
from agent.mind.tracker import Tracker
from rules.events import Action, Fact, Feedback, Heartbeat
from rules.load import load_model, parse_model

SOAKING = """
    action wave, pick_up(thing), move_to(place), soak(thing).
    fluent plugged(place).
    intention want_to_wave lasts 1min.
    plan want_to_wave: wave, wave?.
    intention want_to_soak(thing) lasts 1min.
    plan want_to_soak(X): pick_up(X), move_to(sink), soak(X).
"""


def run_plan(rules, step_count=2, object_args=("rag#1",), stream="k", tracker=None):
    tracker = tracker or Tracker(parse_model(SOAKING + rules))
    for t, (action, args) in enumerate([("pick_up", object_args), ("move_to", ("sink",))][:step_count]):
        tracker.observe(Action(stream, float(t), action, args))
    return tracker


def get_verdict(tracker, stream="k"):
    [verdict] = StreamInspector(tracker).inspect_stream(stream).assists
    return verdict.code, verdict.text


def test_details_equal_those_of_a_tracker_with_detail_also_after_late_events():
    model = load_model("handmethat")
    tracker, detailed = Tracker(model), Tracker(model, detail=True)
    events = [event for event in simulate("k", 300, 1) if isinstance(event, Action | Fact)]
    events[150], events[151] = events[151], events[150]
    incremental, inspection_count = StreamInspector(tracker), 0
    for index, event in enumerate(events):
        tracker.observe(event)
        expected = [m for m in detailed.observe(event) if isinstance(m, Belief)][-1]
        inspectors = [incremental] if index % 3 == 0 else []
        if index % 45 == 0:
            inspectors.append(StreamInspector(tracker))
        for inspector in inspectors:
            details = inspector.inspect_stream("k")
            assert details.belief.grid[-12:] == expected.grid[-12:]
            assert (details.belief.ahead, details.belief.next) == (expected.ahead, expected.next)
            # Every trigger that is not blocked has started.
            assert "due" not in [item.code for item in (*details.intentions, *details.assists)]
            inspection_count += 1
    assert inspection_count > 50


def test_plan_progress_advances_with_each_step():
    for step_count, expected_progress in (1, [1, 0, 0]), (2, [1, 1, 0]):
        plan = StreamInspector(run_plan("", step_count)).inspect_stream("k").plans[0]
        assert (plan.intention, [step.step for step in plan.steps]) == (
            "want_to_soak",
            ["pick_up(X)", "move_to(sink)", "soak(X)"],
        )
        assert [round(step.behind) for step in plan.steps] == expected_progress
        assert plan.steps[step_count].next > 0.8


def test_an_intention_is_below_its_threshold_or_open():
    tracker = run_plan("assist help when want_to_soak(X).", step_count=1)
    assert [item.code for item in StreamInspector(tracker).inspect_stream("k").intentions] == [
        "threshold",
        "threshold",
    ]
    assert get_verdict(tracker) == ("intention", "want_to_soak is not announced.")
    assert [item.code for item in StreamInspector(run_plan("")).inspect_stream("k").intentions] == [
        "threshold",
        "open",
    ]
    assert StreamInspector(tracker).inspect_stream("nobody") is None


@pytest.mark.parametrize(
    ("rule", "object_args", "code", "expected_text"),
    [
        ("help(X) when want_to_soak(X)", ("rag#1",), "open", "help(rag#1)"),
        ("help(X) when want_to_soak(X)", (), "argument", "No object for help(X)"),
        ("help when want_to_soak(cup)", ("rag#1",), "argument", "does not fit want_to_soak(cup)"),
        ("help when want_to_soak(X), not plugged(bath), plugged(sink)", (), "condition", "“plugged(sink)”"),
        ("help when want_to_soak(X), next wave", (), "forecast", "“next wave”"),
    ],
)
def test_a_verdict_names_what_blocks_an_assist(rule, object_args, code, expected_text):
    actual_code, text = get_verdict(run_plan(f"assist {rule}.", object_args=object_args))
    assert (actual_code, expected_text in text) == (code, True)


@pytest.mark.parametrize(("result", "code"), [("declined", "cooldown"), ("failed", "offered")])
def test_feedback_blocks_an_assist(result, code):
    tracker = run_plan("assist help when want_to_soak(X).")
    [assist] = tracker.open_assists("k")
    [ending] = tracker.observe(Feedback("k", 1.5, assist.id, result))
    assert isinstance(ending, Assist)
    assert get_verdict(tracker)[0] == code


def test_stopped_heartbeats_block_an_assist():
    tracker, heartbeat = run_plan("assist help when want_to_soak(X)."), Heartbeat("k", 1.0, True)
    tracker.observe(heartbeat)
    tracker.observe(replace(heartbeat, t=1.5))
    tracker.advance(5.0)
    assert get_verdict(tracker)[0] == "stale"


def test_an_assist_waits_for_its_resource():
    tracker = run_plan("resource arm. assist help when want_to_soak(X) using arm.", stream="home:a")
    run_plan("", stream="home:b", tracker=tracker)
    assert get_verdict(tracker, "home:b") == ("resource", "It is waiting for arm.")
