"""Each fast path of the kernel against the general path."""

import math
import random

import msgspec
import pytest

from agent.mind.kernel.layout import MAX_STATES
from rules.events import Action, ActionAlternative, Fact
from tests.agent.mind.tracker_helpers import (
    create_tracker,
    make_action,
    observe_events,
    select_beliefs,
    select_triggers,
)

ACTIONS = ["go", "take", "put", "wipe"]
OBJECTS = ["cup", "cup#1", "rag", "rag#2", "stone"]
INTENTIONS = ["drink", "tidy", "rest"]


def generate_factorized_model(seed):
    """Similar to the output of `fit`, with short-lived intentions so that terminations matter."""
    rng = random.Random(seed)

    def sample_factor():
        return f"x{math.exp(rng.uniform(-1.5, 1.5)):.3f}"

    def sample_multiplier(subject):
        return (
            f"tempo {subject}: {sample_factor()} until 0.7s, {sample_factor()} until 3s, {sample_factor()}."
        )

    lines = [
        "action go(thing), take(thing), put(thing), wipe(thing). fluent wet(thing).",
        "focus 1. hypotheses 512. pace 0.4. grid 2s.",
        *(f"intention {name} lasts {rng.choice([3, 10, 60])}s." for name in INTENTIONS),
        *map(sample_multiplier, ["idle", "starting", "after go", "during tidy"]),
        "plan drink: take(cup), go?, put(cup)?. 0.3 :: _ completes rest. 0.6 :: wipe completes tidy.",
        "x0.3 :: tidy <- done tidy. x3 :: rest <- done drink. wipe(X) initiates wet(X).",
        "x4 :: tidy <- time 00:01 to 00:02. x0.2 :: go <- time 00:00 to 00:01.",
        rng.choice(
            ["x2 :: put <- last take, not time 00:01 to 00:02.", "0.2 :: put <- time 00:00 to 00:01."]
        ),
        rng.choice(["", "exclusive drink, tidy, rest."]),
        rng.choice(["", "noise drop 0, confuse 0.2, false 0.05."]),
        rng.choice(["", "trust 0.7. hint x3 :: tidy <- last wipe."]),
    ]
    for _ in range(12):
        a, b, c = rng.choices(ACTIONS, k=3)
        during = f"during {rng.choice(INTENTIONS)}"
        body = rng.choice([f"{during} after {b}", f"{during}, earlier {c}", f"last {b}(X), wet(X)"])
        lines.append(f"{sample_factor()} :: {a} <- {body}.")
    return "\n".join(lines)


def generate_events(seed, stream="s", length=40):
    rng, t = random.Random(seed), 0.0
    for _ in range(length):
        t += rng.choice([0.0, 0.3, 1.0, 2.5, 6.0, 20.0])
        if rng.random() < 0.1:
            yield Fact(stream, t, "wet", rng.random() < 0.5, (rng.choice(OBJECTS),))
        else:
            yield Action(stream, t, rng.choice(ACTIONS), (rng.choice(OBJECTS),))


@pytest.mark.parametrize("seed", range(12))
def test_the_termination_fast_path_equals_the_integrator(seed):
    fast, slow = (
        create_tracker(generate_factorized_model(seed)),
        create_tracker(generate_factorized_model(seed)),
    )
    assert fast.engine.program.tables["terminations_only"].all()
    slow.engine.program.tables["terminations_only"] = False
    for actual, expected in zip(
        *(select_beliefs(observe_events(x, generate_events(seed))) for x in (fast, slow)), strict=True
    ):
        assert actual.intentions == pytest.approx(expected.intentions, abs=1e-5)
        assert actual.intensity == pytest.approx(expected.intensity, rel=1e-4, abs=1e-5)
        assert actual.next.t == pytest.approx(expected.next.t, abs=2e-3)
        # The two take the mean of `done` over different spans.
        assert actual.next.p == pytest.approx(expected.next.p, abs=5e-3)


@pytest.mark.parametrize("seed", range(8))
def test_messages_do_not_depend_on_previous_workspace_contents(seed):
    alone, shared = (
        create_tracker(generate_factorized_model(seed)),
        create_tracker(generate_factorized_model(seed)),
    )
    messages = []
    for event, other in zip(generate_events(seed), generate_events(seed + 100, "other"), strict=True):
        shared.observe(other)
        messages += shared.observe(event)
    assert msgspec.json.encode(messages) == msgspec.json.encode(observe_events(alone, generate_events(seed)))


@pytest.mark.parametrize("seed", range(8))
def test_recording_the_lattice_changes_no_belief_or_trigger(seed):
    plain, detailed = (
        observe_events(create_tracker(generate_factorized_model(seed), detail), generate_events(seed))
        for detail in (False, True)
    )
    assert [(m.id, m.state, m.t) for m in select_triggers(plain)] == [
        (m.id, m.state, m.t) for m in select_triggers(detailed)
    ]
    for actual, expected in zip(select_beliefs(plain), select_beliefs(detailed), strict=True):
        assert actual.intentions == pytest.approx(expected.intentions, abs=2e-6)
        assert actual.next.p == pytest.approx(expected.next.p, abs=2e-6)


TERMS = [
    "last go",
    "last take(cup)",
    "last put(rag) then _",
    "not last wipe",
    "earlier go('cup#1') within 3 actions",
    "earlier take within 8s",
    "not earlier put(cup) within 2 actions",
    "wet(rag)",
    "not wet(cup)",
]


@pytest.mark.parametrize("seed", range(10))
def test_prefiltered_bodies_equal_fully_solved_bodies(seed, monkeypatch):
    rng = random.Random(seed)
    bodies = [", ".join(rng.sample(TERMS, rng.randint(1, 5))) for _ in range(40)]
    text = "action go(thing), take(thing), put(thing), wipe(thing). fluent wet(thing).\n" + "\n".join(
        f"x{rng.uniform(0.5, 2):.2f} :: {rng.choice(ACTIONS)} <- {body}." for body in bodies
    )
    uncertainty = {"p": 0.6, "alternatives": (ActionAlternative("take", ("cup",), 0.3),)}
    events = [
        msgspec.structs.replace(x, **uncertainty) if isinstance(x, Action) and rng.random() < 0.3 else x
        for x in generate_events(seed)
    ]
    prefiltered = create_tracker(text)
    monkeypatch.setattr("rules.compiler.bodies.MAX_PREFILTER_TESTS", 0)
    solved = create_tracker(text)
    solved.engine.program.tables["gates"] = 0
    assert not solved.engine.program.tables["bodies"]["tests"].any()
    for actual, expected in zip(
        *(select_beliefs(observe_events(x, events)) for x in (prefiltered, solved)), strict=True
    ):
        assert actual.intensity == pytest.approx(expected.intensity, rel=1e-9, abs=2e-6)


@pytest.mark.parametrize("extra", ["", "noise drop 0.01, confuse 0, false 0."])
def test_an_intention_with_only_calibrated_weight_survives_an_interval(extra):
    """If it were pruned by its filtered weight, its probability would go to the other intention and start it."""
    tracker = create_tracker(
        f"""action a, b. intention cook, tidy lasts 1h. focus 1. pace 0.1. hints 0.5. {extra}
        1 :: a. 1 :: b. 1000 :: cook. 1e-5 :: tidy. hint x100 :: tidy <- last a."""
    )
    (belief,) = tracker.observe(make_action(0, "a"))
    assert 0.4 < belief.intentions["tidy"] < 0.6
    assert tracker.advance(5.0) == []
    later = select_beliefs(tracker.observe(Action("s", 5.0, "b", by="robot")))[0]
    assert later.intentions == pytest.approx(belief.intentions, abs=0.01)


def test_other_streams_use_no_capacity_in_a_full_state_table():
    text = f"action {', '.join(f'a{n}(thing)' for n in range(12))}. fluent calm. focus 3. hypotheses 256. pace 1."
    for n in range(100):
        steps = ", ".join(f"a{step % 12}(X)" for step in (n, 5 * n + 1, 7 * n + n // 12))
        text += f" intention i{n}(thing) lasts 20s. 0.002 :: i{n}. plan i{n}(X): {steps}."
        text += f" x0 :: i{n} <- calm." * (n > 6)
    alone, shared, max_state_count = create_tracker(text), create_tracker(text), 0
    for t, atom in enumerate(["a2 box#2", "a1 box#1", "a1 box#1", "a7 box#1", "a10 box#1"]):
        shared.observe(Fact(f"other{t}", 0.0, "calm", True))
        observe_events(shared, [Action(f"other{t}", 1.0 + n, f"a{n}", (f"cup#{n}",)) for n in range(2)])
        assert shared.observe(make_action(2 * t, atom)) == alone.observe(make_action(2 * t, atom))
        max_state_count = max(max_state_count, alone.engine.workspaces["states"]["n"][0])
    assert max_state_count == MAX_STATES
