"""A robot that takes time: acceptance, retries, priorities, resuming, and the operator's pause."""

import pytest

from rules.errors import InputError
from rules.events import Action, Control, End, Fact, Feedback
from tests.agent.mind.tracker_helpers import create_tracker, observe_events, select_triggers

CELL = """action reach(part), look, fit(part), wave. fluent blocked. resource arm.
intention mount(part) lasts 10min. 0.01 :: plan mount(X): reach(X), look, fit(X). 0.01 :: mount.
0.00001 :: reach. 0.00001 :: look. 0.00001 :: fit. 0.00001 :: wave.
"""
HAND_OVER = CELL + "assist hand(X) when mount(X), not blocked using arm ttl 10s"


def reach(stream, t, part):
    return Action(stream, float(t), "reach", (part,))


def set_blocked(t, holds):
    return Fact("ann", float(t), "blocked", holds)


def summarize(messages):
    return [(m.stream, m.t, m.state, m.reason) for m in select_triggers(messages, "assist")]


def start_with_queue(options=""):
    """Start an assist for ann at t=1, with bo waiting for the arm."""
    tracker = create_tracker(HAND_OVER + options + ".")
    [start] = select_triggers(
        observe_events(tracker, [reach("ann", 1, "bolt"), reach("bo", 2, "nut")]), "assist"
    )
    return tracker, start


def report(tracker, start, t, result, eta=None):
    return summarize(tracker.observe(Feedback(start.stream, float(t), start.id, result, eta)))


def test_an_accepted_assist_outlasts_its_ttl():
    tracker, start = start_with_queue()
    assert report(tracker, start, 3, "accepted") + summarize(tracker.advance(40)) == []
    assert report(tracker, start, 41, "done") == [("ann", 41, "done", "done"), ("bo", 41, "start", None)]


@pytest.mark.parametrize(
    "cancellation", [set_blocked(4, True), End("ann", 4.0, True), Control("ann", 4.0, paused=True)]
)
def test_an_accepted_assist_holds_its_resources_past_a_cancellation(cancellation):
    tracker, start = start_with_queue()
    report(tracker, start, 3, "accepted")
    assert [entry[:3] for entry in summarize(tracker.observe(cancellation))] == [("ann", 4, "cancel")]
    state, tracker = tracker.export_state(), create_tracker(HAND_OVER + ".")
    tracker.import_state(state)
    assert summarize(tracker.advance(19)) == []
    assert report(tracker, start, 20, "failed") == [("bo", 20, "start", None)]


@pytest.mark.parametrize(
    ("options", "eta", "expiry"), [("", None, 63), ("", 21, 66), (" timeout 20s", 30, 23)]
)
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_robot_that_never_reports_times_out(options, eta, expiry, is_cancelled):
    tracker, start = start_with_queue(options)
    report(tracker, start, 3, "accepted", eta)
    if is_cancelled:
        tracker.observe(End("ann", 4.0, True))
    ending = [] if is_cancelled else [("ann", expiry, "cancel", "timeout")]
    assert summarize(tracker.advance(expiry)) == [*ending, ("bo", expiry, "start", None)]


def test_an_acceptance_that_crosses_the_expiry_takes_the_resource_back():
    tracker, start = start_with_queue()
    assert summarize(tracker.advance(11)) == [("ann", 11, "cancel", "expired"), ("bo", 11, "start", None)]
    assert report(tracker, start, 12, "accepted") == [("bo", 12, "cancel", "preempted")]
    assert report(tracker, start, 15, "done") == [("bo", 15, "start", None)]


def test_one_wrong_time_does_not_free_an_accepted_resource():
    tracker, start = start_with_queue()
    report(tracker, start, 3, "accepted")
    tracker.observe(Action("ann", 3600.0, "wave"))
    with pytest.raises(InputError, match="too late"):
        tracker.observe(Action("ann", 4.0, "wave"))
    messages = observe_events(tracker, [Action("ann", 5.0, "wave"), reach("cy", 6, "pin")])
    assert summarize(messages) == []


@pytest.mark.parametrize("retries", [0, 2])
def test_a_failed_assist_is_retried_as_often_as_stated(retries):
    tracker = create_tracker(HAND_OVER + f" retries {retries}.")
    starts = select_triggers(tracker.observe(reach("ann", 1, "bolt")), "assist")
    for start in starts:
        report(tracker, start, start.t + 1, "failed")
        starts += select_triggers(tracker.advance(start.t + 5), "assist")
    assert [start.t for start in starts] == [1, 3, 5][: retries + 1]
    assert len({start.id for start in starts}) == len(starts)


def test_an_assist_resumes_when_its_guard_clears():
    events = [reach("ann", 1, "bolt"), set_blocked(2, True), set_blocked(3, False)]
    assert summarize(observe_events(create_tracker(HAND_OVER + "."), events)) == [
        ("ann", 1, "start", None),
        ("ann", 2, "cancel", "unneeded"),
        ("ann", 3, "start", None),
    ]


def test_a_flickering_guard_does_not_flap_the_assist():
    tracker = create_tracker(HAND_OVER + ".")
    flicker = [set_blocked(2 + n / 4, n % 2 == 0) for n in range(80)]
    messages = observe_events(tracker, [reach("ann", 1, "bolt"), *flicker]) + tracker.advance(25)
    assert [t for _, t, state, _ in summarize(messages) if state == "start"] == [1, 2.25, flicker[-1].t + 2]


@pytest.mark.parametrize(("result", "expected"), [("done", []), ("failed", [("ann", 6, "start", None)])])
def test_a_cancelled_assist_resumes_only_after_the_robot_has_stopped(result, expected):
    tracker = create_tracker(HAND_OVER + ".")
    [start] = select_triggers(tracker.observe(reach("ann", 1, "bolt")), "assist")
    report(tracker, start, 2, "accepted")
    assert len(summarize(observe_events(tracker, [set_blocked(3, True), set_blocked(4, False)]))) == 1
    assert report(tracker, start, 6, result) == expected


@pytest.mark.parametrize(("freed_at", "first"), [(5, "cy"), (63, "bo")])
def test_priority_orders_the_queue_but_cannot_starve_it(freed_at, first):
    tracker, start = start_with_queue(
        " timeout 5min. fluent urgent. assist stop when urgent using arm priority 5"
    )
    report(tracker, start, 3, "accepted")
    tracker.observe(Fact("cy", freed_at - 1.0, "urgent", True))
    assert report(tracker, start, freed_at, "done")[1][0] == first


def test_a_stream_does_not_pass_the_queue_with_its_own_next_assist():
    tracker, start = start_with_queue(". assist oil(X) when mount(X), look then wave using arm")
    observe_events(tracker, [Action("ann", 3.0, "look"), Action("ann", 3.5, "wave")])
    assert report(tracker, start, 4, "done")[1][0] == "bo"


def test_a_pause_cancels_and_blocks_until_it_is_lifted():
    tracker = create_tracker(HAND_OVER + ".")
    messages = observe_events(
        tracker, [reach("ann", 1, "bolt"), Control("ann", 2.0, paused=True), End("ann", 3.0, True)]
    )
    assert summarize(messages) == [("ann", 1, "start", None), ("ann", 2, "cancel", "paused")]
    state, tracker = tracker.export_state(), create_tracker("action nod. " + HAND_OVER + ".")
    tracker.import_state(state)
    belief, *others = tracker.observe(reach("ann", 4, "nut"))
    assert belief.paused and summarize(others) == []
    assert summarize(tracker.observe(Control("ann", 5.0, paused=False))) == [("ann", 5, "start", None)]


def test_a_guard_never_binds_a_variable_of_the_intention():
    tracker = create_tracker(CELL + "fluent near(part). assist open(X) when mount(X), near(X).")
    messages = observe_events(
        tracker, [Fact("ann", 0.0, "near", True, ("door",)), Action("ann", 1.0, "reach")]
    )
    assert [m.intention for m in select_triggers(messages)] == ["mount(_)"]


def test_p_is_the_probability_of_the_whole_body():
    tracker = create_tracker(HAND_OVER + ".")
    [start] = select_triggers(
        observe_events(tracker, [Fact("ann", 0.0, "blocked", True, p=0.1), reach("ann", 1, "bolt")]), "assist"
    )
    assert start.p == pytest.approx(0.9 * start.intention_p, abs=1e-6)
    assert (start.model, start.because[0].line) == (tracker.model.hash, 4)
    assert start.because[0].conditions == {"mount(bolt)": start.intention_p, "not blocked": 0.9}
    assert [event.action for event in start.because[0].events] == ["reach(bolt)"]


TWO_RULES = """action wave. fluent expected, requested. resource arm.
assist fetch when expected using arm. assist fetch when requested using arm retries 1."""


def start_two_rules():
    tracker = create_tracker(TWO_RULES)
    [start] = select_triggers(tracker.observe(Fact("ann", 1.0, "expected", True)))
    report(tracker, start, 2, "accepted")
    return tracker, start


def test_an_ended_assist_starts_again_when_another_rule_newly_calls_for_it():
    tracker, start = start_two_rules()
    report(tracker, start, 3, "done")
    [second] = select_triggers(tracker.observe(Fact("ann", 4.0, "requested", True)))
    assert report(tracker, second, 5, "done") == [("ann", 5, "done", "done")]
    assert summarize(tracker.observe(Fact("ann", 6.0, "requested", False)) + tracker.advance(7)) == []
    assert summarize(tracker.observe(Fact("ann", 8.0, "requested", True))) == [("ann", 8, "start", None)]


def test_an_assist_that_two_rules_share_lasts_while_either_holds_and_is_not_repeated():
    tracker, start = start_two_rules()
    events = [Fact("ann", 3.0, "requested", True), Fact("ann", 4.0, "expected", False)]
    assert summarize(observe_events(tracker, events)) == []
    assert report(tracker, start, 5, "done") + summarize(tracker.finish()) == [("ann", 5, "done", "done")]


def test_a_shared_assist_has_the_retries_of_either_rule():
    tracker, start = start_two_rules()
    tracker.observe(Fact("ann", 3.0, "requested", True))
    assert report(tracker, start, 4, "failed") + summarize(tracker.advance(6)) == [
        ("ann", 4, "cancel", "failed"),
        ("ann", 5, "start", None),
    ]
