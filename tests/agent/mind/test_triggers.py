"""When intentions and assists start and end, and which ids they get."""

import pytest

from rules.errors import InputError
from rules.events import End, Fact, Feedback, Heartbeat, Signals
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_triggers

SOAKING = """action get(thing), go, soak(thing), chat. fluent running. skip 0.
intention want(thing) lasts 1min. 0.001 :: get. 0.001 :: go. 0.001 :: soak. 0.001 :: chat. 0.01 :: want.
0.1 :: plan want(X): get(X), go, soak(X). x0.0001 :: chat <- during want.
"""
TAP = SOAKING + "assist tap when want(X), not running cooldown 5s."
FETCH = SOAKING + "assist fetch(X) when want, next soak(X)."


def list_transitions(messages):
    return [(m.state, m.reason) for m in select_triggers(messages)]


def start_assist(model=TAP, *earlier_events):
    tracker = create_tracker(model)
    [assist] = select_triggers(
        observe_events(tracker, [*earlier_events, make_action(0, "get rag#1"), make_action(1, "go")]),
        "assist",
    )
    return tracker, assist


def list_started_assists(messages):
    return [m.assist for m in select_triggers(messages, "assist") if m.state == "start"]


def test_an_assist_starts_before_the_final_action_and_ends_with_it():
    events = [make_action(0, "get rag#1", id="e1"), make_action(1, "go"), make_action(2, "soak rag#1")]
    messages = select_triggers(observe_events(create_tracker(TAP), events))
    assert list_transitions(messages) == [
        ("started", None),
        ("start", None),
        ("done", "completed"),
        ("completed", "completed"),
    ]
    assert (messages[0].intention, messages[0].active, messages[3].active) == (
        "want(rag#1)",
        ["want(rag#1)"],
        [],
    )
    assert "plan want(X)" in messages[0].because[0].rule
    assert messages[0].because[0].events[0].id == "e1"


@pytest.mark.parametrize(
    ("event", "endings"),
    [
        (Fact("s", 2.0, "running", True), [("cancel", "unneeded")]),
        (make_action(2, "chat"), [("cancel", "contradicted"), ("retracted", "contradicted")]),
        (End("s", 2.0, True), [("cancel", "ended"), ("retracted", "ended")]),
    ],
)
def test_an_assist_is_cancelled_when_its_intention_or_condition_ends(event, endings):
    tracker, _ = start_assist()
    assert list_transitions(tracker.observe(event)) == endings
    assert tracker.open_assists("s") == []


def test_finish_ends_all_triggers_and_leaves_no_deadline():
    tracker, _ = start_assist(TAP.replace("cooldown", "ttl"))
    assert list_transitions(tracker.finish()) == [("cancel", "expired"), ("retracted", "lapsed")]
    assert tracker.deadline("s") is None


def test_an_assist_with_an_unknown_argument_does_not_start():
    messages = observe_events(
        create_tracker(SOAKING + "assist fetch(X) when want(X)."),
        [make_action(0, "get"), make_action(1, "go")],
    )
    assert [m.intention for m in select_triggers(messages)] == ["want(_)"]


def test_a_declined_assist_restarts_only_after_its_cooldown():
    tracker, assist = start_assist()
    assert list_transitions(tracker.observe(Feedback("s", 2.0, assist.id, "declined"))) == [
        ("cancel", "declined")
    ]
    assert list_started_assists(tracker.observe(Fact("s", 3.0, "running", False))) == []
    assert list_started_assists(tracker.observe(Fact("s", 7.5, "running", False))) == ["tap"]
    with pytest.raises(InputError, match="no recent assist"):
        tracker.observe(Feedback("s", 8.0, "nobody's", "done"))


def test_feedback_on_another_clock_is_rejected():
    tracker, assist = start_assist()
    with pytest.raises(InputError, match="the stream's clock"):
        tracker.observe(Feedback("s", 1.8e9, assist.id, "done"))
    assert tracker.open_assists("s") == [assist]


@pytest.mark.parametrize("is_retracted_first", [False, True])
def test_a_done_assist_is_not_repeated_when_its_intention_is_retracted_and_restarted(is_retracted_first):
    tracker, assist = start_assist()
    middle = [Feedback("s", 2.0, assist.id, "done"), make_action(2, "chat")]
    messages = observe_events(
        tracker,
        [*middle[:: -1 if is_retracted_first else 1], make_action(6, "get rag#1"), make_action(7, "go")],
    )
    assert [m.state for m in select_triggers(messages, "intention")] == ["retracted", "started"]
    assert list_started_assists(messages) == []


def test_an_assist_starts_again_after_its_intention_completed():
    tracker, assist = start_assist()
    events = [
        Feedback("s", 2.0, assist.id, "done"),
        make_action(3, "soak rag#1"),
        make_action(9, "get rag#1"),
        make_action(10, "go"),
    ]
    assert list_started_assists(observe_events(tracker, events)) == ["tap"]


def test_two_intentions_share_one_assist():
    extra_rules = "intention other lasts 1min. fluent calm. 9 :: other <- calm. assist tap when other."
    tracker, assist = start_assist(TAP + extra_rules)
    messages = observe_events(
        tracker, [Fact("s", 1.0, "calm", True), Feedback("s", 4.0, assist.id, "done"), make_action(5, "odd")]
    )
    assert [m.intention for m in select_triggers(messages, "intention")] == ["other"]
    assert list_started_assists(messages) == []


def test_an_assist_with_a_kind_is_not_repeated_for_its_instance():
    tracker = create_tracker(
        SOAKING.replace("go, soak(X)", "get(X), soak(X)") + "assist dry(X) when want(X)."
    )
    messages = observe_events(tracker, [make_action(0, "get rag"), make_action(1, "get rag#1")])
    assert len(list_started_assists(messages)) == 1


def test_robot_actions_and_improbable_actions_do_not_cancel_an_assist():
    tracker, assist = start_assist(FETCH)
    assert assist.assist == "fetch(rag#1)"
    assert (
        select_triggers(
            observe_events(
                tracker, [make_action(2, "soak rag#1", by="robot"), make_action(3, "soak rag#1", p=0.01)]
            )
        )
        == []
    )


def test_a_stale_stream_has_no_assist_until_heartbeats_resume():
    heartbeats = [Heartbeat("s", t, True) for t in (-2.0, -1.0)]
    tracker, first = start_assist(TAP, *heartbeats)
    assert list_transitions(tracker.advance(5)) == [("cancel", "stale")]
    assert tracker.observe(heartbeats[1]) == []
    [second] = select_triggers(tracker.observe(Heartbeat("s", 6.0, True)))
    assert (second.state, second.assist) == ("start", "tap")
    assert second.id != first.id


def test_an_assist_done_while_the_stream_is_stale_does_not_restart():
    tracker, assist = start_assist(TAP, Heartbeat("s", -2.0, True), Heartbeat("s", -1.0, True))
    assert (
        list_started_assists(
            observe_events(tracker, [Feedback("s", 5.0, assist.id, "done"), Heartbeat("s", 6.0, True)])
        )
        == []
    )


def test_actions_from_long_before_the_latest_heartbeat_start_nothing():
    events = [
        Heartbeat("s", 0.0, True),
        Heartbeat("s", 900.0, True),
        make_action(0, "get rag#1"),
        make_action(1, "go"),
    ]
    assert select_triggers(observe_events(create_tracker(TAP), events)) == []


def test_the_base_rate_alone_starts_no_intention():
    tracker = create_tracker("action a. intention i lasts 1d. 100 :: i. 0.01 :: a. assist help when i.")
    messages = tracker.observe(make_action(0, "a", by="robot")) + tracker.finish()
    assert select_triggers(messages) == []
    assert len(messages) < 500


def test_a_signal_becomes_a_fluent_at_its_deadline():
    tracker = create_tracker("action a. fluent close when headway < 1.2s for 500ms.")
    assert tracker.observe(Signals("s", 1.0, {"headway": 1.0})) == []
    [belief] = tracker.advance(9)
    assert (belief.t, belief.fluents) == (1.5, {"close": 1})


def test_ids_repeat_between_runs_but_not_between_episodes():
    episode = [make_action(0, "get rag#1"), make_action(1, "go"), End("s", 2.0, True)]
    first, second = (
        [m.id for m in select_triggers(observe_events(create_tracker(TAP), episode * 2))] for _ in range(2)
    )
    assert first == second
    assert len(set(first)) == 4


def test_an_id_is_the_same_with_default_and_explicit_probability():
    text = "action reach, look, fit. intention mount. plan mount: reach, look, fit. 1e-5 :: reach."
    implicit, explicit = (
        select_triggers(create_tracker(text).observe(make_action(1, "reach", **p)))
        for p in ({}, {"p": float("1")})
    )
    assert implicit == explicit != []
