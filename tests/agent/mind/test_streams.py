"""Invariants of the tracker's messages, on random and invalid event streams."""

import math
import random

import msgspec
import pytest

from rules.errors import InputError
from rules.events import Action, ActionAlternative, End, Fact, Feedback, Heartbeat, Label, Signals
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

FULL_MODEL = """action get(thing), go(place), use(thing, place), rest. mental urge.
fluent holding(thing), seen(thing). fluent loud when sound > 3 for 1s.
intention chore(thing), tidy lasts 20s. intention nap lasts 1min. exclusive tidy, nap.
0.005 :: get. 0.005 :: go. 0.005 :: use. 0.005 :: rest. 0.02 :: urge. 0.03 :: chore.
0.4 :: plan chore(X): get(X), go(P)+, use(X, P). 0.2 :: get <- during tidy. x30 :: rest <- during nap.
0.5 :: go completes nap. x0.2 :: nap <- done nap. x0.1 :: nap <- loud. x2 :: rest <- time 22:00 to 06:00.
0.1 :: rest <- urge decay 3s. 0.1 :: use(X, _) <- get(X) then go within 4s. 0.05 :: chore(X) <- get(X).
x3 :: use(X, _) <- holding(X). prefer x9 :: get(rag) <- during tidy. prefer x2 :: get(X) <- seen(X).
get(X) initiates holding(X). get(X) terminates holding(_). get(X) initiates seen(X).
assist clear(X) when chore(X) ttl 5s cooldown 2s. assist fetch(X) when tidy, next get(X).
assist stand_by when chore. assist dim when nap, not loud.
"""
EXTREME_FACTORS = "".join(
    f"x1e9 :: {head} <- not last rest. "
    for head in ("go", "tidy", "use(rag, _)", "use(_, sink)", "urge") * 40
)
MODELS = {
    "full": FULL_MODEL,
    "factorized": FULL_MODEL
    + "pace 0.5. resolution 1s. tempo after go: x0 until 1s, x1. focus 3. threshold 0.5.",
    "calibrated": FULL_MODEL
    + "pace 1. focus 1. trust 0.2. "
    + "hint x1e9 :: tidy <- last go. hint x0 :: idle. " * 40,
    "noisy": FULL_MODEL + "noise drop 0.2, confuse 0.2, false 0.01. timezone 'America/Lima'.",
    "one hypothesis": FULL_MODEL + "hypotheses 1. grid 1ms.",
    "two hypotheses": FULL_MODEL + "hypotheses 2. grid 1d. threshold 0.02. release 0.01.",
    "huge weights": FULL_MODEL
    + EXTREME_FACTORS
    + "prefer x1e9 :: get(rag). " * 40
    + "1e9 :: go <- go then go.",
    "no rates": FULL_MODEL + "pace 1e9. x0 :: get. x0 :: go. x0 :: use. x0 :: rest.",
}


def make_random_action(rng, t, **fields):
    object_id, location = (
        rng.choice(["rag", "rag#1", "rag#1", "cup#7", "_"]),
        rng.choice(["sink", "sink", "bin"]),
    )
    return make_action(
        t,
        rng.choice(
            [f"get {object_id}", f"go {location}", f"use {object_id} {location}", "rest", "get", "odd x"]
        ),
        **fields,
    )


def make_random_actions(seed, count):
    rng = random.Random(seed)
    t = 0
    events = []
    for index in range(count):
        t += rng.choice([0.1, 0.2, 0.7, 3])
        events.append(make_random_action(rng, t, id=str(index), by=rng.choice([None] * 9 + ["robot"])))
    return events


def make_random_event(rng, t, messages):
    assists = select_triggers(messages[-20:], "assist")
    uncertain_fields = {
        "p": rng.choice([0, 1e-320, 0.3]),
        "alternatives": (ActionAlternative("rest", (), 0.3), ActionAlternative("odd", (), 0.1)),
    }
    rare_events = [
        make_random_action(rng, t, **uncertain_fields),
        make_random_action(rng, t, p=rng.choice([0, 1e-320, 0.6])),
        make_random_action(rng, t, by="robot"),
        make_random_action(rng, t - rng.choice([1, 5, 100])),
        Heartbeat("s", t, True),
        Signals("s", t, {"sound": rng.choice([0, 9, None])}),
        Fact("s", t, rng.choice(["holding", "loud", "odd"]), rng.random() < 0.5, ("rag#1",), 0.8),
        Feedback("s", t, assists[-1].id if assists else "none", rng.choice(["done", "failed", "declined"])),
    ]
    if rng.random() < 0.02:
        return End("s", t, True)
    return rng.choice(rare_events) if rng.random() < 0.4 else make_random_action(rng, t)


def check_endings(messages):
    opened, ended = {}, set()
    for message in select_triggers(messages):
        if message.state not in ("start", "started"):
            assert opened.pop(message.id).t <= message.t
            assert message.reason
            ended.add(message.id)
            continue
        assert message.id not in opened and message.id not in ended
        if message.kind == "assist":
            assert "_" not in message.args
            assert all(getattr(other, "assist", None) != message.assist for other in opened.values())
            assert any(other.kind == "intention" for other in opened.values())
        opened[message.id] = message
    assert not opened


def check_value_ranges(belief):
    assert sum(belief.next.p.values()) == pytest.approx(1, abs=1e-4)
    assert all(0 <= p <= 1.00001 for p in (*belief.intentions.values(), *belief.next.p.values()))
    assert all(0 <= rate < math.inf for rate in belief.intensity.values())
    assert belief.t - 1e-3 <= belief.next.t < math.inf
    assert all(0 <= p <= 1.00001 for cell in belief.grid or () for p in cell.p.values())


@pytest.mark.parametrize("name", MODELS)
def test_every_start_has_one_ending_and_every_value_is_in_range(name):
    assist_count = 0
    for seed, t in enumerate([0.0, 1.8e9, -9e10, 9e11]):
        tracker, rng, messages = create_tracker(MODELS[name], detail=seed == 1), random.Random(seed), []
        for _ in range(120):
            t += rng.choice([0, 1e-9, 0.3, 1, 1, 2, 2, 4, 30] * 4 + [1e4, 1e9])
            try:
                messages += tracker.observe(make_random_event(rng, t, messages))
            except InputError as error:
                assert any(word in str(error) for word in ("too late", "too far ahead", "assist"))
            if rng.random() < 0.05:
                messages += tracker.advance(t + 10) if rng.random() < 0.7 else tracker.interrupt("shutdown")
        messages += tracker.finish()
        check_endings(messages)
        for belief in (m for m in messages if m.kind == "belief"):
            check_value_ranges(belief)
        assert tracker.deadline("s") is None
        assist_count += len(select_triggers(messages, "assist"))
    assert assist_count >= 10 or name not in ("full", "factorized", "noisy")


@pytest.mark.parametrize("name", ["full", "factorized"])
def test_ticks_and_other_streams_change_nothing(name):
    events = [msgspec.structs.replace(e, t=e.t * 8) for e in make_random_actions(1, 80)]
    expected = observe_events(create_tracker(MODELS[name]), events)
    ticked = create_tracker(MODELS[name])
    messages = []
    for event, other in zip(events, make_random_actions(2, 80), strict=True):
        for lead_seconds in (20, 5, 1, 0.1):
            messages += ticked.advance(event.t - lead_seconds, "s")
        ticked.observe(msgspec.structs.replace(other, stream="other"))
        messages += ticked.observe(event)
    assert messages == expected
    assert len(select_beliefs(expected)) < len(expected) - len(select_triggers(expected))


def test_a_belief_depends_neither_on_later_events_nor_on_published_triggers():
    events = make_random_actions(3, 60)
    expected_beliefs = select_beliefs(observe_events(create_tracker(FULL_MODEL), events))
    assert select_beliefs(observe_events(create_tracker(FULL_MODEL), events[:30])) == expected_beliefs[:30]
    eager = create_tracker(FULL_MODEL)
    assert [select_beliefs(eager.finish() + eager.observe(event))[0] for event in events] == expected_beliefs
    detailed = select_beliefs(observe_events(create_tracker(FULL_MODEL, detail=True), events))
    assert [(b.intentions, b.next) for b in detailed] == [(b.intentions, b.next) for b in expected_beliefs]


def test_late_events_give_the_belief_of_the_ordered_stream():
    events, rng = make_random_actions(4, 220), random.Random(0)
    ordered = select_beliefs(observe_events(create_tracker(FULL_MODEL), events))
    tracker = create_tracker(FULL_MODEL)
    for start in range(0, 220, 10):
        belief = select_beliefs(observe_events(tracker, rng.sample(events[start : start + 10], 10)))[-1]
        expected = ordered[start + 9]
        assert (belief.t, belief.intentions, belief.next) == (expected.t, expected.intentions, expected.next)


def test_duplicates_and_labels_are_ignored_even_after_the_end():
    events = [*make_random_actions(5, 30), End("s", 99.0, True, "end")]
    noisy = [x for event in events for x in (event, Label("s", event.t, 99.0, "nap"), event, events[0])]
    assert observe_events(create_tracker(FULL_MODEL), noisy) == observe_events(
        create_tracker(FULL_MODEL), events
    )


@pytest.mark.parametrize(
    "event",
    [
        *(make_action(t, "rest", id="x") for t in (math.nan, math.inf, 1e300, -100)),
        make_action(9, "rest", until=math.inf),
        make_action(9, "rest", p=math.nan),
        make_action(9, "rest", alternatives=(ActionAlternative("go", (), -1),)),
        make_action(9, "rest", alternatives=(ActionAlternative("go", (), 0.01),) * 8),
        Heartbeat("s", math.nan, True),
        End("s", math.inf, True),
    ],
)
def test_a_rejected_event_changes_nothing(event):
    tracker = create_tracker(FULL_MODEL)
    before = make_action(0, "get rag")
    after = make_action(1, "go sink", id="x")
    messages = tracker.observe(before)
    with pytest.raises(InputError):
        tracker.observe(event)
    assert messages + tracker.observe(after) == observe_events(create_tracker(FULL_MODEL), [before, after])


def test_unknown_actions_are_counted_and_produce_beliefs():
    tracker = create_tracker(FULL_MODEL)
    assert (
        len(select_beliefs(observe_events(tracker, [make_action(0, "odd"), make_action(1, "odd a b c d")])))
        == 2
    )
    assert tracker.unknown == {"odd": 2}


def test_object_ids_stay_correct_for_thousands_of_new_objects():
    tracker = create_tracker("""action get(a, b, c, d), use(a). intention i(a) lasts 1min. fluent held(a). 1 :: i.
        0.001 :: get. 0.001 :: use. plan i(X): get(X, _, _, _), use(X). get(X, _, _, _) initiates held(X).
        x2 :: use <- held(_). hypotheses 4.""")
    for n in range(9000):
        get = Action("s", 2.0 * n, "get", tuple(f"{kind}#{n}" for kind in "wxyz"))
        assert select_beliefs(tracker.observe(get))[0].next.args == (f"w#{n}",)
        tracker.observe(make_action(2 * n + 1, f"use w#{n}"))
