"""Waiting for the robot, and asserting or denying an intention."""

import math
from random import Random

import pytest
from msgspec.structs import replace

from agent.mind.explain.inspector import StreamInspector
from rules.errors import InputError
from rules.events import Control, Fact, Feedback
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

CELL = """
    action mount(part), grease, screw, test, pack.
    intention build_std, build_hd lasts 3min.
    exclusive build_std, build_hd.
    focus 1.
    plan build_std: mount(housing), mount(shaft), mount(gear_s), grease, mount(cover_s), screw, pack.
    plan build_hd: mount(housing), mount(shaft), mount(gear_h), mount(bearing), grease, mount(cover_h), screw, test.
"""
HAND_OVER = "assist hand_over(X) when build_hd, next mount(X) using arm ttl 40s. resource arm."
STANDARD = ["mount housing", "mount shaft", "mount gear_s", "grease", "mount cover_s", "screw", "pack"]
HEAVY = ["mount housing", "mount shaft", "mount gear_h"]


def make_actions(steps, start=0):
    return [make_action(start + 5 * index, step) for index, step in enumerate(steps)]


def list_transitions(messages):
    return [(x.t, x.intention, x.reason or x.state) for x in select_triggers(messages, "intention")]


def get_belief(tracker):
    return StreamInspector(tracker).inspect_stream("s").belief


def copy_tracker(tracker, text):
    copy = create_tracker(text)
    copy.import_state(tracker.export_state())
    return copy


def wait_for_robot(text, accepted_at=10.0, until=60.0):
    tracker = create_tracker(text)
    start = select_triggers(observe_events(tracker, make_actions(HEAVY)), "assist")[0]
    tracker.observe(Feedback("s", accepted_at, start.id, "accepted"))
    before = get_belief(tracker)
    assert not list_transitions(tracker.observe(Feedback("s", until, start.id, "done")))
    return tracker, before


def test_queued_worker_keeps_the_intention_and_gets_the_arm():
    tracker = create_tracker(CELL + HAND_OVER)
    events = [replace(x, stream=name) for x in make_actions(HEAVY) for name in ("cell:ann", "cell:bo")]
    (first,) = select_triggers(observe_events(tracker, events), "assist")
    tracker.observe(Feedback("cell:ann", 11.0, first.id, "accepted"))
    messages = tracker.observe(Feedback("cell:ann", 45.0, first.id, "done"))
    assert [(x.t, x.state) for x in select_triggers(messages) if x.stream == "cell:bo"] == [(45, "start")]


@pytest.mark.parametrize("accepted_at", [10.0, 18.0])
def test_wait_is_no_evidence_but_the_interval_before_it_is(accepted_at):
    tracker, before = wait_for_robot(CELL + HAND_OVER, accepted_at)
    after = get_belief(tracker)
    assert after.intentions == before.intentions
    assert after.next.t - 60 == pytest.approx(before.next.t - accepted_at, abs=0.01)
    ((t, _, reason),) = list_transitions(tracker.finish())
    assert reason == "lapsed"
    assert 65 < t < 100


def test_person_who_waited_is_ready_to_act():
    tracker, _ = wait_for_robot(CELL + HAND_OVER + "tempo: x0 until 3s, x3 until 8s, x0.5.")
    (belief,) = select_beliefs(tracker.observe(make_action(60.5, "mount bearing")))
    assert belief.next.action == "grease"
    assert belief.surprise < 0.5


def test_wait_does_not_age_earlier_actions():
    rule = "x3 :: test <- earlier mount(shaft) within 6s."
    tracker, before = wait_for_robot(CELL + HAND_OVER + rule)
    assert get_belief(tracker).intensity == before.intensity


@pytest.mark.parametrize("edit", ["", "action wave. 0 :: wave."])
def test_wait_survives_export_and_rebuild(edit):
    tracker, _ = wait_for_robot(CELL + HAND_OVER)
    for step in (make_action(62, "mount bearing"), make_action(66, "grease")):
        copy = copy_tracker(tracker, CELL + HAND_OVER + edit)
        (expected,), (actual,) = select_beliefs(tracker.observe(step)), select_beliefs(copy.observe(step))
        assert actual.intentions == expected.intentions
        assert actual.surprise == expected.surprise < 0.5


def test_late_action_within_a_wait_gives_the_ordered_belief():
    text, actions = CELL + HAND_OVER, [make_action(40, "mount bearing"), make_action(62, "grease")]
    ordered, _ = wait_for_robot(text)
    late, _ = wait_for_robot(text)
    surprise = select_beliefs(observe_events(ordered, actions))[0].surprise
    assert select_beliefs(observe_events(late, actions[::-1]))[1].surprise == surprise < 0.5
    assert get_belief(late).intentions == get_belief(ordered).intentions


@pytest.mark.parametrize("setting", ["", "hypotheses 1.", "pace 0.2.", "trust 0.5."])
@pytest.mark.parametrize("t", [6.0, 200.0])
def test_assertion_starts_at_once_and_keeps_progress(setting, t):
    tracker = create_tracker(CELL + setting, detail=True)
    observe_events(tracker, make_actions(STANDARD[:2]))
    messages = tracker.observe(Control("s", t, "build_hd"))
    assert list_transitions(messages)[-1] == (t, "build_hd", "started")
    belief = get_belief(tracker)
    assert belief.intentions == {"build_std": 0, "build_hd": 1}
    assert belief.next.args == ("gear_h",)


def test_assertion_replaces_a_rival_and_recovers_the_shared_steps():
    tracker = create_tracker(CELL)
    observe_events(tracker, make_actions(STANDARD[:3]))
    messages = tracker.observe(Control("s", 11.0, "build_hd"))
    assert list_transitions(messages) == [(11, "build_std", "contradicted"), (11, "build_hd", "started")]
    assert get_belief(tracker).next.args == ("gear_h",)


@pytest.mark.parametrize("intention", ["build_std", "build_hd"])
@pytest.mark.parametrize("steps", [[], STANDARD])
def test_assertion_begins_a_new_episode_at_the_first_step(steps, intention):
    tracker = create_tracker(CELL)
    observe_events(tracker, make_actions(steps))
    assert list_transitions(tracker.observe(Control("s", 31.0, intention))) == [(31, intention, "started")]
    assert get_belief(tracker).next.args == ("housing",)


def test_denial_ends_the_intention_and_the_rival_keeps_its_progress():
    tracker = create_tracker(CELL)
    observe_events(tracker, make_actions(STANDARD[:2]))
    messages = tracker.observe(Control("s", 6.0, "build_std", holds=False))
    assert list_transitions(messages) == [(6, "build_hd", "started")]
    assert get_belief(tracker).next.args == ("gear_h",)
    messages = tracker.observe(Control("s", 6.0, "build_hd", holds=False))
    assert list_transitions(messages) == [(6, "build_hd", "denied")]


def test_denial_of_a_certain_intention_leaves_an_idle_belief():
    tracker = create_tracker(CELL)
    messages = observe_events(
        tracker, [Control("s", 0.0, "build_hd"), Control("s", 0.0, "build_hd", holds=False)]
    )
    assert list_transitions(messages)[-1] == (0, "build_hd", "denied")
    assert get_belief(tracker).intentions == {"build_std": 0, "build_hd": 0}
    assert list_transitions(observe_events(tracker, make_actions(HEAVY, 1))) == [(11, "build_hd", "started")]


def test_arguments_and_concurrent_intentions():
    tracker = create_tracker("""
        action pick_up(thing), soak(thing), boil, brew, pour. intention wash(thing), tea lasts 5min.
        plan wash(X): pick_up(X), soak(X). plan tea: boil, brew, pour.""")
    observe_events(tracker, make_actions(["boil", "brew"]))
    assert list_transitions(tracker.observe(Control("s", 6.0, "wash", ("rag#1",)))) == [
        (6, "wash(rag#1)", "started")
    ]
    assert not list_transitions(tracker.observe(Control("s", 7.0, "wash", ("cup",), holds=False)))
    messages = tracker.observe(Control("s", 8.0, "wash", ("rag",), holds=False))
    assert list_transitions(messages) == [(8, "wash(rag#1)", "denied")]
    assert get_belief(tracker).next.action == "pour"
    with pytest.raises(InputError, match="args has 1 objects, but tea takes 0"):
        tracker.observe(Control("s", 9.0, "tea", ("cup",)))


def test_assertion_survives_late_events_export_and_a_model_edit():
    text = CELL + "fluent lit. x2 :: test <- lit."
    events = [*make_actions(STANDARD[:2]), Fact("s", 6.0, "lit", True), Control("s", 7.0, "build_hd")]
    ordered, late = create_tracker(text), create_tracker(text)
    observe_events(ordered, events)
    observe_events(late, [events[index] for index in (0, 3, 2, 1)])
    trackers = [ordered, late, copy_tracker(late, text), copy_tracker(late, text + "fluent open.")]
    beliefs = [select_beliefs(x.observe(make_action(9, "mount gear_h")))[0] for x in trackers]
    assert [x.intentions for x in beliefs] == [beliefs[0].intentions] * 4
    assert beliefs[0].intentions["build_hd"] > 0.99
    renamed = copy_tracker(ordered, text.replace("build_hd", "heavy"))
    assert select_beliefs(renamed.observe(make_action(12, "mount bearing")))[0].intentions["heavy"] > 0.9


@pytest.mark.parametrize("setting", ["noise drop 0.05, confuse 0.05.", "pace 0.2. tempo: x0.1 until 2s, x2."])
@pytest.mark.parametrize("seed", range(3))
def test_random_shift_gives_the_same_messages_across_exports(setting, seed):
    text = f"""{CELL} {setting} resource arm. assist warn(X) when skipped mount(X).
        assist hand_over(X) when need mount(X) within 30s using arm lead_time 1s."""
    random, tracker, copy = Random(seed), create_tracker(text), create_tracker(text)
    t, step_index, assist_ids = 0.0, 0, []
    for index in range(300):
        t += random.expovariate(0.3)
        choice = random.random()
        if choice < 0.1:
            event = Control("s", t, random.choice(["build_std", "build_hd"]), holds=random.random() < 0.6)
        elif choice < 0.4 and assist_ids:
            event = Feedback("s", t, assist_ids[-1], random.choice(["accepted", "accepted", "done"]))
        else:
            step_index += random.choice([1, 1, 1, 1, 2])
            event = make_action(t - random.choice([0, 0, 0, 4]), STANDARD[step_index % len(STANDARD)])
        if index % 25 == 0:
            copy = copy_tracker(copy, text)
        messages = tracker.observe(event)
        assert copy.observe(event) == messages
        assist_ids += [x.id for x in select_triggers(messages, "assist") if x.state == "start"]
        for belief in (x for x in messages if x.kind == "belief"):
            assert 0 <= sum(belief.intentions.values()) <= 1 + 1e-5
            assert math.isfinite(belief.next.t)
    assert len(assist_ids) > 20
    assert copy.finish() == tracker.finish()
