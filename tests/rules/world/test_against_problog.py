import random
from itertools import product

import pytest

from rules.events import Action, ActionAlternative, Fact
from rules.load import parse_model
from rules.world import groups
from rules.world.axioms import Axioms
from rules.world.state import World
from tests.rules.world.problog_oracle import compute_probabilities

OBJECTS = "a", "b"
FLUENTS = [
    (name, args)
    for name, n in (("f", 1), ("g", 1), ("d", 1), ("r", 2))
    for args in product(OBJECTS, repeat=n)
]
UNCONDITIONAL = [
    "p(X, _) initiates f(X)", "p(X, Y) initiates r(X, Y)", "p(X, _) terminates r(X, _)", "q(X) initiates g(X)",
    "q(X) terminates f(X)", "q(_) terminates g(_)", "p(_, a) terminates f(_)", "q(X) by self initiates f(X)",
    "p(_, Y) by robot terminates g(Y)", "q(_) terminates r(X, X)",
]  # fmt: skip
CONDITIONAL = [
    "q(X) initiates f(X) when g(X)", "q(X) initiates g(Y) when r(X, Y), not f(Y)", "q(X) initiates f(X) when d(Y)",
    "p(X, Y) terminates r(X, Z) when Z != Y", "p(X, _) terminates f(Y) when r(X, Y)", "q(X) terminates f(X) when f(X)",
    "p(X, Y) initiates g(X) when not d(_), X != Y", "p(X, _) initiates d(X) when fixed(X)",
    "q(X) terminates g(Y) when not fixed(Y)",
]  # fmt: skip
DERIVED = [
    "d(X) holds when f(X), g(X)", "d(X) holds when r(X, Y), d(Y)", "d(a) holds when not f(_)",
    "d(X) holds when r(X, Y), not g(Y), X != Y",
]  # fmt: skip


def draw_model(rng, coupled):
    axioms = rng.sample(UNCONDITIONAL, 5) + (rng.sample(CONDITIONAL, 3) if coupled else [])
    axioms += ["initially f(a)", "initially r(b, a)"]
    lines = [f"{rng.choice((1, 1, 0.9, 0.35))} :: {axiom}" for axiom in axioms]
    if coupled:
        lines += rng.sample(DERIVED, 2) + ["unique r(X, _)"] * rng.randint(0, 1)
    return parse_model(
        "action p(thing, thing), q(thing). fluent f(thing), g(thing), d(thing), r(thing, thing), fixed(thing)."
        + "".join(f" {line}." for line in ["initially fixed(a)", *lines])
    )


def draw_action(rng, t):
    def draw_ground_action():
        return rng.choice([("p", (rng.choice(OBJECTS), rng.choice(OBJECTS))), ("q", (rng.choice(OBJECTS),))])

    first, second, p = draw_ground_action(), draw_ground_action(), rng.choice((1, 1, 0.7, 0.4))
    others = (ActionAlternative(*second, 0.25),) if p < 1 and first != second and rng.random() < 0.5 else ()
    return Action("s", t, *first, p, others, by=rng.choice((None, None, "robot")))


def assert_agreement(world, model, events, fluents=FLUENTS):
    actual = {fluent: world.facts.get(fluent, 0.0) for fluent in fluents}
    assert actual == pytest.approx(compute_probabilities(model, events, fluents), abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_unconditional_axioms_are_exact_however_small_the_groups(seed, monkeypatch):
    monkeypatch.setattr(groups, "MAX_STATES", 3)
    rng = random.Random(seed)
    model = draw_model(rng, coupled=False)
    model = parse_model(model.source.text + " unique r(X, _)." * (seed % 2))
    world, events = World(Axioms(model)), [draw_action(rng, t) for t in range(10)]
    for event in events:
        world.apply_event(event)
    assert_agreement(world, model, events)


@pytest.mark.parametrize("seed", range(24))
def test_coupled_fluents_are_exact_also_after_observations(seed):
    rng = random.Random(seed)
    model = draw_model(rng, coupled=True)
    axioms = Axioms(model)
    world, events = World(axioms), []
    for t in range(5):
        uncertain = [fluent for fluent, p in world.facts.items() if p < 1 and fluent[0] in axioms.coupled]
        if uncertain and rng.random() < 0.25:
            name, args = rng.choice(uncertain)
            events.append(Fact("s", t, name, rng.random() < 0.5, args))
        else:
            events.append(draw_action(rng, t))
        world.apply_event(events[-1])
        world = World(axioms, world.take_snapshot())
    assert world.exact
    observed = any(isinstance(event, Fact) for event in events)
    assert_agreement(world, model, events, [x for x in FLUENTS if x[0] in axioms.coupled or not observed])
