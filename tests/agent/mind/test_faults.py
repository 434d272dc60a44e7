"""Assists stay safe and live through restarts, model edits, expiry, lost state and wrong times."""

from functools import partial

import pytest

from agent.mind.state import cache
from agent.mind.state.serialization import forget_stream
from agent.mind.tracker import Tracker
from rules.events import Action, Control, End, Fact, Feedback
from tests.agent.mind.shifts import CELL, START_TIME, Shift
from tests.agent.mind.test_lifecycle import HAND_OVER, reach, report, start_with_queue, summarize
from tests.agent.mind.test_state import (
    MODEL,
    UNIX_TIME,
    begin_plan,
    break_sink,
    decline_assist,
    get_starts,
    observe_all,
    reload_model,
)
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events

STOVE = "action wave. fluent running. assist warn when running for 10s."
STATE_FAULTS = ("edit", "shutdown", "expiry", "forget", "clock_step", "clock_reset")
TIME_FAULTS = ("wrong_time", "wrong_control_time", "wrong_end_time")


def make_waves(t, count):
    return [make_action(t + index, "wave") for index in range(count)]


def start_warning():
    tracker = create_tracker(STOVE)
    observe_events(tracker, [make_action(999, "wave"), Fact("s", 1000.0, "running", True)])
    [start] = get_starts(tracker.advance(1010))
    return tracker, start


@pytest.mark.parametrize("seed", range(2))
def test_eviction_restarts_and_ticks_change_no_trigger(seed, monkeypatch):
    expected = Shift(seed).run(50).finish()
    monkeypatch.setattr(cache, "MAX_RESIDENT_STREAMS", 1)
    assert Shift(seed, ("restart", "tick")).run(50).finish() == expected
    assert any(message.kind == "assist" for message in expected)


@pytest.mark.parametrize("faults", [STATE_FAULTS, TIME_FAULTS], ids=["state", "time"])
@pytest.mark.parametrize("seed", [3, 9])
def test_a_shift_with_faults_keeps_its_invariants(faults, seed):
    assert Shift(seed, faults).run(50).check_recovery().finish()


def test_offers_that_keep_each_other_queued_do_not_repeat_without_end():
    tracker = create_tracker(CELL)
    messages = observe_events(
        tracker, [Action(name, START_TIME, "mount", ("housing",)) for name in ("cell:ann", "cell:bo")]
    )
    starts = get_starts(messages + tracker.advance(START_TIME + 3000))
    assert max(start.t for start in starts if start.name == "hand") < START_TIME + 600


@pytest.mark.parametrize(
    "command",
    [Control("s", UNIX_TIME + 3600, paused=False), Control("s", UNIX_TIME + 3600, "want", holds=False)],
)
def test_a_command_with_a_wrong_time_does_not_move_the_stream(command):
    tracker = create_tracker(MODEL)
    observe_all(tracker, [*make_waves(UNIX_TIME, 1), command, *make_waves(UNIX_TIME + 1, 2)])
    [start] = get_starts(observe_events(tracker, begin_plan(UNIX_TIME + 3)))
    ending = tracker.observe(Feedback("s", UNIX_TIME + 5, start.id, "done"))[0]
    assert start.t < ending.t == UNIX_TIME + 5


@pytest.mark.parametrize("event", [End("ann", 1e9, True), reach("cy", 1e9, "pin")], ids=["end", "new stream"])
def test_a_time_that_is_years_ahead_does_not_move_the_scene(event):
    tracker, _ = start_with_queue()
    assert all(t < 10 for _, t, _, _ in summarize(tracker.observe(event)))


def test_a_cooldown_that_begins_at_a_wrong_time_ends_at_the_right_one():
    tracker = create_tracker(MODEL)
    [start] = get_starts(observe_events(tracker, begin_plan(0)))
    events = [make_action(80000, "wave"), Feedback("s", 3.0, start.id, "declined"), *make_waves(4, 2)]
    assert get_starts(observe_all(tracker, [*events, *begin_plan(3000), make_action(3002, "soak rag")])) == []
    assert len(get_starts(observe_events(tracker, begin_plan(3700)))) == 1


@pytest.mark.parametrize(("is_expired", "t"), [(False, 0), (True, 0), (True, UNIX_TIME + 10)])
def test_an_unconfirmed_jump_uses_up_no_cooldown(is_expired, t):
    tracker = create_tracker(MODEL)
    decline_assist(tracker, UNIX_TIME)
    tracker.observe(make_action(UNIX_TIME + 80000, "wave"))
    if is_expired:
        tracker.expire("s")
    events = [*make_waves(t, 3), *begin_plan(t + 3000), make_action(t + 3002, "soak rag")]
    assert get_starts(observe_all(tracker, events)) == []
    assert len(get_starts(observe_events(tracker, begin_plan(t + 3700)))) == 1


@pytest.mark.parametrize(("is_expired", "t"), [(False, 0), (True, 1020)])
def test_an_alert_that_a_clock_reset_or_expiry_cancels_starts_again(is_expired, t):
    tracker, _ = start_warning()
    if is_expired:
        tracker.expire("s")
    assert [start.t for start in get_starts(observe_all(tracker, make_waves(t, 3)))] == [t]


def test_an_expired_stream_does_not_repeat_an_alert_whose_rule_was_edited():
    tracker, start = start_warning()
    tracker.observe(Feedback("s", 1011.0, start.id, "done"))
    tracker.expire("s")
    assert (
        get_starts(reload_model(tracker, STOVE.replace("10s", "9s")).observe(make_action(1020, "wave"))) == []
    )


def test_a_duration_does_not_count_across_a_model_that_does_not_time_it():
    tracker = create_tracker(STOVE)
    tracker.observe(Fact("s", 0.0, "running", True))
    tracker = reload_model(tracker, "action wave. fluent running.")
    observe_events(tracker, [Fact("s", 1.0, "running", False), Fact("s", 8.0, "running", True)])
    assert [start.t for start in get_starts(reload_model(tracker, STOVE).finish())] == [18]


@pytest.mark.parametrize("method", ["expire", "forget"])
def test_lost_state_makes_the_guards_of_a_stream_that_is_not_live_unknown(method):
    tracker = create_tracker(MODEL)
    tracker.observe(Fact("s", 0.0, "seen", True, ("x",)))
    getattr(tracker, method)("s")
    tracker.mark_state_lost()
    assert get_starts(observe_events(tracker, [*begin_plan(1), End("s", 3.0, True)])) == []
    assert len(get_starts(observe_events(reload_model(tracker, MODEL), begin_plan(4)))) == 1


def test_a_shared_fact_outlives_the_stream_that_set_it_in_an_idle_stream_that_expires():
    tracker = create_tracker(MODEL + "shared broken.")
    observe_events(
        tracker, [make_action(0, "wave"), break_sink(1.0, stream="sensor"), End("sensor", 2.0, True)]
    )
    tracker.expire("s")
    assert get_starts(observe_events(tracker, begin_plan(100))) == []


def test_forgetting_a_scenes_last_stream_in_exported_state_does_not_free_a_moving_arm():
    tracker = create_tracker(HAND_OVER + ".")
    [start] = get_starts(tracker.observe(reach("ann", 1, "bolt")))
    tracker.observe(Feedback("ann", 2.0, start.id, "accepted"))
    state, tracker = forget_stream(tracker.export_state(), "ann"), create_tracker(HAND_OVER + ".")
    tracker.import_state(state)
    assert b"bolt" not in state
    assert [x.t for x in get_starts(tracker.observe(reach("bo", 3, "nut")) + tracker.finish())] == [62]


def test_a_stream_that_is_not_imported_holds_its_resource_only_until_its_deadline():
    tracker = reload_model(start_with_queue()[0], HAND_OVER + ".", streams=lambda name: name == "bo")
    assert summarize(tracker.advance(11)) == [("bo", 11, "start", None)]


def test_merged_states_share_one_scene():
    tracker, start = start_with_queue()
    state, merged = tracker.export_state(), create_tracker(HAND_OVER + ".")
    for name in ("ann", "bo"):
        merged.import_state(state, streams=name.__eq__)
    assert summarize(merged.observe(Feedback("ann", 3.0, start.id, "done")))[1:] == [("bo", 3, "start", None)]


@pytest.mark.parametrize("next_episode", [[], [Action("ann", 3.5, "wave")]])
def test_an_acceptance_that_crosses_the_end_of_its_stream_takes_the_resource_back(next_episode):
    tracker, start = start_with_queue()
    assert summarize(observe_events(tracker, [End("ann", 3.0, True), *next_episode]))[1][:3] == (
        "bo",
        3,
        "start",
    )
    assert report(tracker, start, 4, "accepted") == [("bo", 4, "cancel", "preempted")]
    assert report(tracker, start, 9, "done") == [("bo", 9, "start", None)]


@pytest.mark.parametrize("erase", [Tracker.forget, partial(Tracker.expire, erase=True)])
def test_erasure_removes_a_streams_objects_from_its_scenes_holds(erase):
    tracker, start = start_with_queue()
    report(tracker, start, 3, "accepted")
    erase(tracker, "ann")
    assert b"bolt" not in tracker.export_state()


def test_a_command_opens_a_stream_on_the_clock_to_which_its_scene_was_set():
    tracker, _ = start_with_queue()
    observe_all(tracker, [Action(name, UNIX_TIME + n, "wave") for n in range(2) for name in ("ann", "bo")])
    messages = observe_events(tracker, [Control("cy", UNIX_TIME + 2, "mount", ("pin",), True)])
    assert summarize(messages) == [("cy", UNIX_TIME + 2, "start", None)]


def test_a_first_event_that_is_years_after_its_streams_command_does_not_move_the_scene():
    tracker, _ = start_with_queue()
    events = [Control("cy", 3.0, "mount", ("pin",), False), Action("cy", UNIX_TIME, "wave")]
    assert summarize(observe_events(tracker, events)) == []
