"""`need` conditions on written plans."""

import math
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from statistics import median

import pytest

from agent.mind.sampling import sample
from rules.events import Action, Fact, Heartbeat
from rules.load import parse_model
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

VARIANTS = """
    action mount(part), grease, screw, test, pack.
    intention build_std, build_hd lasts 3min.
    exclusive build_std, build_hd.
    focus 1.
    noise drop 0.05, confuse 0.05, false 0.002.
    plan build_std: mount(housing), mount(shaft), mount(gear_s), grease, mount(cover_s), screw, pack.
    plan build_hd: mount(housing), mount(shaft), mount(gear_h), mount(bearing), grease, mount(cover_h), screw, test.
"""
BRANCHES = """
    action mount(part), grease, screw.
    intention build lasts 3min.
    focus 1.
    plan build: mount(housing), mount(shaft), (mount(gear_s), grease, mount(cover_s))
        | (mount(gear_h), grease, mount(cover_h)) | (mount(gear_x), grease, mount(cover_x)), screw.
"""
SIMULATED = """
    action start, mount(part), grease, screw, leave.
    intention build lasts 200s.
    focus 1.
    0.1 :: build.
    0 :: start. 0 :: mount. 0.02 :: grease. 0 :: screw. 0.002 :: leave.
    leave completes build.
    0.2 :: plan build: start, mount(base), (3 :: mount(left) | (grease, mount(right))), mount(seal)?,
        (mount(bolt), screw)+, {mount(lid), grease}, screw, screw, screw, screw, screw, screw.
"""


def get_needs(tracker, query_index=0, t=None):
    stream = tracker.get_stream("s")
    context = stream.create_context(stream.state.now if t is None else t)
    return {need.args: need for need in context.get_needs(stream.environment.need_queries[query_index])}


@cache
def sample_actions(text):
    return [x for x in sample(parse_model(text), 1, 250_000, seed=1) if isinstance(x, Action)]


def list_starts(text, events):
    messages = observe_events(create_tracker(text), events)
    return [(x.t, x.assist) for x in select_triggers(messages, "assist") if x.state == "start"]


@pytest.mark.parametrize("elapsed", [0, 4])
@pytest.mark.parametrize(
    "timing",
    ["", "tempo: x0.05 until 3s, x4 until 8s, x0.5. tempo after grease: x0.3 until 20s, x1.", "pace 0.25."],
)
def test_probabilities_and_times_agree_with_simulation(timing, elapsed):
    text = f"{SIMULATED} {timing} assist fetch(X) when need mount(X) within 25s lead_time 6s."
    actions = sample_actions(text)
    times = [x.t for x in actions]
    delays, pending, count = defaultdict(list), defaultdict(int), 0
    for index, action in enumerate(actions[:-50]):
        t = action.t + elapsed
        if action.action == "start" and times[index + 1] > t:
            count += 1
            episode = []
            for later in actions[index + 1 : bisect_left(times, t + 25)]:
                if later.action in ("start", "leave"):
                    break
                episode += [later] * (later.action == "mount")
            for args in {x.args for x in episode}:
                pending[args] += 1
                delays[args] += [x.t - t for x in episode if x.args == args and x.t >= t + 6][:1]
    # Later episodes are left out on both sides.
    tracker = create_tracker(text.replace("0.1 :: build.", "0.1 :: build. x1 :: build <- last leave."))
    tracker.observe(make_action(0, "start"))
    needs = get_needs(tracker, t=elapsed)
    assert count > 700
    assert len(needs) == 6
    for args, need in needs.items():
        assert need.p == pytest.approx(len(delays[args]) / count, abs=0.04), args
        assert need.p_pending == pytest.approx(pending[args] / count, abs=0.04), args
        if len(delays[args]) > 200:
            assert need.t - elapsed == pytest.approx(median(delays[args]), abs=1.5), args


def test_next_step_has_the_closed_form_when_the_horizon_is_long():
    tracker = create_tracker("""
        action start, mount(part). intention build lasts 100s. skip 0. 0 :: start. 0 :: mount.
        0.5 :: plan build: start, mount(base), start.
        assist fetch(X) when need mount(X) within 1h lead_time 2s.""")
    tracker.observe(make_action(0, "start"))
    need = get_needs(tracker)["base",]
    assert need.p_pending == pytest.approx(0.5 / 0.51, abs=1e-3)
    assert need.p == pytest.approx(0.5 / 0.51 * math.exp(-0.51 * 2), abs=1e-3)
    assert need.t == pytest.approx(2 + math.log(2) / 0.51, abs=0.1)


@pytest.mark.parametrize("lead_time", ["", "lead_time 2s"])
def test_step_that_two_variants_share_is_offered(lead_time):
    text = f"{VARIANTS} assist hand_over(X) when need mount(X) within 60s {lead_time}."
    assert list_starts(text, [make_action(0, "mount housing")]) == [(0, "hand_over(shaft)")]
    tracker = create_tracker(text)
    tracker.observe(make_action(0, "mount housing"))
    shares = get_needs(tracker)["shaft",].intention_shares
    assert shares == pytest.approx({"build_std": 0.5, "build_hd": 0.5}, abs=0.05)


@pytest.mark.parametrize("lead_time", ["", "lead_time 4s"])
@pytest.mark.parametrize("intention", ["", "build,"])
def test_part_of_one_branch_is_offered_only_once_the_branch_is_known(intention, lead_time):
    text = f"{BRANCHES} assist hand_over(X) when {intention} need mount(X) within 60s {lead_time}."
    steps = ["mount housing", "mount shaft", "mount gear_h", "grease"]
    starts = list_starts(text, [make_action(5 * index, step) for index, step in enumerate(steps)])
    (cover,) = [start for start in starts if start[1] != "hand_over(shaft)"]
    assert cover in [(10, "hand_over(cover_h)"), (15, "hand_over(cover_h)")]


def test_wildcard_sums_the_branches():
    text = f"{BRANCHES} assist light when need mount(_) within 60s. assist fetch(X) when need mount(X) within 60s."
    tracker = create_tracker(text)
    observe_events(tracker, [make_action(0, "mount housing"), make_action(5, "mount shaft")])
    assert get_needs(tracker, 0)["_",].p > 0.95
    assert get_needs(tracker, 1)["cover_s",].p == pytest.approx(0.3, abs=0.03)


def test_bound_argument_is_named_and_unbound_one_is_not():
    tracker = create_tracker("""
        action pick_up(thing), wave, soak(thing). intention wash(thing) lasts 1min.
        0 :: wave.
        plan wash(X): wave, pick_up(X), soak(X).
        assist fetch(X) when need soak(X) within 60s.""")
    assert select_beliefs(tracker.observe(make_action(0, "wave")))[0].needs == []
    (need,) = select_beliefs(tracker.observe(make_action(2, "pick_up rag#2")))[0].needs
    assert (need.action, need.args) == ("soak", ("rag#2",))
    assert need.p > 0.8


def test_concurrent_intentions_do_not_add_up_to_more_than_one():
    tracker = create_tracker("""
        action a, b, pour. intention tea, soup lasts 10min. 0 :: a. 0 :: b. skip 0.
        plan tea: a, pour. plan soup: b, pour.
        assist boil when need pour within 60s.""")
    observe_events(tracker, [make_action(0, "a"), make_action(0.1, "b")])
    rate = 8 / 600 + 1 / 600
    single_p = 8 / 9 * (1 - math.exp(-rate * 60))
    assert get_needs(tracker)[()].p == pytest.approx(1 - (1 - single_p) ** 2, abs=0.01)


def test_uncertain_need_is_deferred_while_the_next_action_can_decide_it_in_time():
    text = """
        action start, left, right, work, mount(part). intention build lasts 1h. 0 :: start. skip 0.
        0.1 :: plan build: start, (2 :: left, work, mount(lid)) | (right, work), work.
        tempo: x0.01 until 10s, x5.
        assist fetch(X) when need mount(X) within 120s lead_time {}s."""
    events = [make_action(0, "start"), make_action(12, "left")]
    assert list_starts(text.format(5), events) == [(12, "fetch(lid)")]
    assert list_starts(text.format(30), events) == [(0, "fetch(lid)")]


def test_need_becomes_due_between_events_with_a_bounded_number_of_decisions():
    tracker = create_tracker("""
        action load, unload(thing). intention wash lasts 10h. 0 :: load. 0 :: unload. skip 0.
        0.1 :: plan wash: load, unload(laundry).
        tempo after load: x0.0001 until 30min, x1.
        assist fetch(X) when need unload(X) within 60s lead_time 20s.""")
    assert not select_triggers(tracker.observe(make_action(0, "load")), "assist")
    messages, decision_count = [], 0
    while (deadline := tracker.deadline("s")) is not None:
        messages += tracker.advance(deadline)
        decision_count += 1
        assert decision_count < 100
    start = select_triggers(messages, "assist")[0]
    assert 1740 < start.t <= 1780
    assert start.needed_at == pytest.approx(1807, abs=3)


@pytest.mark.parametrize(("onset", "expected"), [("", {}), ("0.1 :: build.", {("housing",): 0.95})])
def test_first_step_is_needed_while_idle_only_at_a_written_onset_rate(onset, expected):
    tracker = create_tracker(f"""
        action mount(part), screw. intention build lasts 100s. {onset} skip 0.
        0.2 :: plan build: mount(housing), screw.
        assist fetch(X) when need mount(X) within 30min.""")
    tracker.observe(Heartbeat("s", 0.0, True))
    needs = {args: need.p for args, need in get_needs(tracker).items() if need.p > 0.05}
    assert needs == pytest.approx(expected, abs=0.02)


def test_plans_that_exclude_one_another_share_an_idle_persons_need():
    tracker = create_tracker("""action mount(part), wave. intention a, b lasts 10min. focus 1. skip 0.
        0 :: a. 0.3 :: a <- idle. 0 :: b. 0.1 :: b <- idle. 0.0001 :: mount.
        1 :: plan a: mount(base), mount(x). 1 :: plan b: mount(base), mount(y).
        assist fetch(X) when need mount(X) within 60s.""")
    belief = select_beliefs(tracker.observe(make_action(0, "wave", by="robot")))[0]
    p = {need.args[0]: need.p for need in belief.needs}
    assert p == pytest.approx({"base": 1.0, "x": 0.75, "y": 0.25}, abs=0.05)


def test_a_queued_need_is_served_although_it_has_come_within_the_lead_time():
    tracker = create_tracker("""action mount(part). fluent busy. resource arm. focus 1. skip 0.
        intention build lasts 10min. 0.1 :: plan build: mount(base), mount(cover). 0.0001 :: mount.
        tempo: x0.01 until 10s, x10. assist other when busy using arm ttl 12s.
        assist fetch(X) when need mount(X) within 60s using arm lead_time 6s.""")
    messages = observe_events(tracker, [Fact("other", 0.0, "busy", True), make_action(0, "mount base")])
    starts = [m for m in select_triggers(messages + tracker.advance(13), "assist") if m.state == "start"]
    assert [(m.t, m.assist) for m in starts] == [(0, "other"), (12, "fetch(cover)")]
