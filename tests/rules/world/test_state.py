import random
from itertools import permutations

import pytest

from rules.events import Action, ActionAlternative, Fact
from rules.load import parse_model
from rules.syntax import nodes as s
from rules.world import groups, proofs
from rules.world.axioms import Axioms
from rules.world.samples import SampledWorld
from rules.world.state import MAX_FLUENTS, World
from tests.rules.world.test_against_problog import FLUENTS, UNCONDITIONAL, draw_action, draw_model

ROOMS = """action go(place), see(place). fluent at(place), seen(place), lit(place). initially at(hall).
go(P) initiates at(P). see(P) initiates seen(P)."""
CARRYING = """
action go(person, place), get(person, thing), drop(person, thing). fluent at(thing, place), has(person, thing).
unique at(X, _). unique has(_, X).
go(P, L) initiates at(P, L). get(P, X) initiates has(P, X). get(_, X) terminates at(X, _).
drop(P, X) terminates has(P, X). drop(P, X) initiates at(X, L) when at(P, L).
at(X, L) holds when has(P, X), at(P, L).
"""


def build_world(text, *events):
    world = World(Axioms(parse_model(text)))
    for line in events:
        world.apply_event(parse_action(line) if isinstance(line, str) else line)
    return world


def parse_action(words, p=1.0, *others, by=None):
    action, *args = words.split()
    return Action("s", 0, action, tuple(args), p, others, by=by)


def parse_fact(words, holds=True, p=1.0):
    fluent, *args = words.split()
    return Fact("s", 0, fluent, holds, tuple(args), p)


def get_probabilities(world, name):
    return {" ".join(args): round(p, 9) for (fluent, args), p in world.facts.items() if fluent == name}


def test_a_start_wins_over_an_end_by_the_same_action():
    world = build_world(ROOMS + "go(P) terminates at(_).")
    assert world.apply_action(parse_action("go hall")) == {}
    assert world.apply_action(parse_action("go yard")) == {("at", ("hall",)): 0, ("at", ("yard",)): 1}


def test_alternatives_exclude_one_another():
    world = build_world(
        ROOMS + "unique at(_).", parse_action("go yard", 0.5, ActionAlternative("go", ("shed",), 0.3))
    )
    assert get_probabilities(world, "at") == {"hall": 0.2, "yard": 0.5, "shed": 0.3}
    assert world.get_any_probability(s.Atom("at"), {}) == pytest.approx(1)


@pytest.mark.parametrize(
    ("fact", "expected"),
    [
        (parse_fact("at yard"), {"yard": 1}),
        (parse_fact("at yard", False), {"hall": 0.4, "shed": 0.6}),
        (parse_fact("at yard", p=0.5), {"hall": 0.1, "yard": 0.75, "shed": 0.15}),
        (parse_fact("at loft"), {"loft": 1}),
        (parse_fact("at loft", p=0.5), {"hall": 0.1, "yard": 0.25, "shed": 0.15, "loft": 0.5}),
        (parse_fact("at"), {"hall": 0.2, "yard": 0.5, "shed": 0.3}),
    ],
)
def test_an_observation_corrects_the_mutually_exclusive_fluents(fact, expected):
    events = parse_action("go yard", 0.5, ActionAlternative("go", ("shed",), 0.3)), fact
    assert get_probabilities(build_world(ROOMS + "unique at(_).", *events), "at") == expected
    samples = SampledWorld(Axioms(parse_model(ROOMS + "unique at(_).")), 4000, 0)
    for event in events:
        samples.apply_event(event)
    assert get_probabilities(samples, "at") == pytest.approx(expected, abs=0.04)


def test_initial_values_of_a_unique_fluent_exclude_one_another():
    text = "action a. fluent at(place). unique at(_). 0.5 :: initially at(hall), at(yard)."
    assert get_probabilities(build_world(text, parse_fact("at hall", False)), "at") == {"yard": 1}


def test_of_two_unique_values_that_one_event_starts_the_later_axiom_wins():
    for weight in ("", "0.99 :: see(P) initiates lit(P)."):
        world = build_world(
            ROOMS + "unique at(_). see(_) initiates at(shed). see(P) initiates at(P)." + weight, "see yard"
        )
        assert get_probabilities(world, "at") == {"yard": 1}


def test_a_carried_object_is_where_its_carrier_is_and_stays_where_it_is_dropped():
    world = build_world(CARRYING, "go ann hall", "get ann bag", "get bag key")
    assert world.apply_action(parse_action("go ann yard")) == {
        ("at", (object_name, location)): location == "yard"
        for object_name in ("ann", "bag", "key")
        for location in ("hall", "yard")
    }
    for line in ("drop ann bag", "go ann shed"):
        world.apply_action(parse_action(line))
    assert get_probabilities(world, "at") == {"ann shed": 1, "bag yard": 1, "key yard": 1}


def test_observing_a_derived_fluent_updates_its_dependencies():
    world = build_world(
        CARRYING, "go ann hall", "get ann bag", parse_action("go ann yard", 0.3), parse_fact("at bag yard")
    )
    assert get_probabilities(world, "at") == {"ann yard": 1, "bag yard": 1}


def test_a_cycle_of_derivations_is_not_self_supporting():
    world = build_world(CARRYING, "go ann hall", "get ann bag", "get bag box", "get box ann")
    assert get_probabilities(world, "at") == {}


def test_a_derived_fluent_of_a_kind_follows_each_instance():
    text = """action fill(thing). fluent full(thing), big(thing), heavy(thing). fill(X) initiates full(X).
    heavy(X) holds when big(X), full(X)."""
    for events in ((parse_fact("big box"), "fill box#1"), ("fill box#1", parse_fact("big box"))):
        assert get_probabilities(build_world(text, *events), "heavy") == {"box#1": 1}


def test_an_effect_can_bind_the_actor():
    text = """action go(place). fluent at(place), was(person, place).
    go(P) by self initiates at(P). go(P) by W initiates was(W, P)."""
    world = build_world(text, "go hall", parse_action("go sink", by="robot"))
    assert (get_probabilities(world, "at"), get_probabilities(world, "was")) == (
        {"hall": 1},
        {"self hall": 1, "robot sink": 1},
    )


def test_an_argument_that_is_left_out_neither_starts_nor_ends_anything():
    world = build_world(CARRYING, "go ann hall", "get ann bag")
    assert [
        world.apply_action(parse_action(line)) for line in ("drop", "drop ann", "get ann", "go ann _")
    ] == [{}] * 4


def test_a_static_fact_can_still_be_observed():
    text = ROOMS + "initially lit(hall). go(P) initiates seen(P) when lit(P)."
    world = build_world(text, "go yard", "go hall", parse_fact("lit shed"), "go shed")
    assert get_probabilities(world, "seen") == {"hall": 1, "shed": 1}


def test_a_batch_of_probabilities_can_be_set():
    world = build_world(ROOMS + "fluent easy. easy holds when at(P), lit(P).")
    assert world.assign_fluents({("lit", ("hall",)): 0.25}) == {("lit", ("hall",)): 0.25, ("easy", ()): 0.25}


def test_past_the_limit_the_oldest_fluent_is_evicted_but_never_an_initial_one():
    world = build_world(ROOMS, *(f"see room#{n}" for n in range(MAX_FLUENTS - 1)))
    assert world.exact
    assert world.apply_action(parse_action("see loft")) == {("seen", ("loft",)): 1, ("seen", ("room#0",)): 0}
    assert (len(world.facts), world.probability("at", "hall"), world.exact) == (MAX_FLUENTS, 1, False)


def test_no_event_makes_more_fluents_than_the_limit():
    text = ROOMS + "fluent pair(place, place). pair(A, B) holds when seen(A), lit(B)."
    world = build_world(text)
    known = dict(world.facts)
    for name, count in (("seen", 48), ("lit", 48), ("at", 9000)):
        changes = world.assign_fluents({(name, (f"room#{n}",)): 1.0 for n in range(count)})
        known = {fluent: p for fluent, p in (known | changes).items() if p}
        assert known == world.facts
        assert len(known) <= MAX_FLUENTS >= len(changes) / 2


def test_past_the_limit_of_a_group_a_unique_fluent_still_has_one_value(monkeypatch):
    monkeypatch.setattr(groups, "MAX_STATES", 8)
    rng, world = random.Random(0), build_world(CARRYING, "go ann hall")
    for _ in range(60):
        line = rng.choice(("go ann hall", "go ann yard", "go ann shed", "get ann bag", "drop ann bag"))
        world.apply_action(parse_action(line, 0.8))
        assert sum(p for text, p in get_probabilities(world, "at").items() if "ann" in text) == pytest.approx(
            1
        )
    assert not world.exact
    assert all(len(group.states) <= 8 for group in world.take_snapshot().groups.values())


@pytest.mark.parametrize("seed", range(6))
def test_monte_carlo_agrees_with_exact_inference(seed):
    rng = random.Random(seed)
    axioms = Axioms(draw_model(rng, coupled=True))
    world, samples = World(axioms), SampledWorld(axioms, 4000, seed)
    for t in range(6):
        event = draw_action(rng, t)
        world.apply_event(event)
        samples.apply_event(event)
    assert [samples.facts.get(x, 0) for x in FLUENTS] == pytest.approx(
        [world.facts.get(x, 0) for x in FLUENTS], abs=0.04
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_fast_path_does_what_the_general_one_does(seed):
    rng = random.Random(seed)
    axioms = [
        *UNCONDITIONAL,
        "p(X, X) initiates g(X)",
        "p(X, Y) initiates d(Y) when fixed(X), X != Y",
        "q(X) by X initiates d(X)",
    ]
    lines = [
        *rng.sample(axioms, 7),
        *rng.sample(["unique r(X, _)", "unique f(X), g(X)", "unique f(_)"], rng.randint(0, 2)),
    ]
    text = (
        "action p(a, a), q(a). fluent f(a), g(a), d(a), r(a, a), fixed(a). initially fixed(a), fixed('b#1')."
    )
    fast, general = (build_world(text + "".join(f" {line}." for line in lines)) for _ in range(2))
    for _ in range(150):
        args = rng.choices(("a", "a#1", "a#2", "b", "b#1", "_"), k=rng.choice((0, 1, 2, 2, 2, 3)))
        words, by = " ".join([rng.choice("pq"), *args]), rng.choice((None, "robot", "a"))
        assert fast.apply_action(parse_action(words, by=by)) == general.apply_action(
            parse_action(words, 1.0, ActionAlternative("q", (), 0.0), by=by)
        )


def test_a_condition_on_an_instance_does_not_narrow_the_kind_that_an_action_names():
    text = ROOMS + "fluent safe(place), used(place). go(P) initiates used(P) when lit(P), safe(P)."
    world = build_world(text, parse_fact("lit room#1"), parse_fact("safe room#2"), "go room")
    assert get_probabilities(world, "used") == {}
    for event in (parse_fact("safe room#1"), parse_action("go room")):
        world.apply_event(event)
    assert get_probabilities(world, "used") == {"room": 1}


NOT_IN_YARD, IN_YARD, IN_SHED = (
    parse_fact("at bag yard", False),
    parse_fact("at bag yard"),
    parse_fact("at bag shed"),
)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([NOT_IN_YARD], {}),
        ([parse_fact("at bag yard", False, 0.75)], {"yard": 0.25}),
        ([NOT_IN_YARD, "go ann hall", "go ann yard"], {"yard": 1}),
        ([NOT_IN_YARD, parse_action("go ann hall", 0.25), "go ann yard"], {"yard": 0.25}),
        ([NOT_IN_YARD, IN_YARD, "go ann hall"], {"hall": 1}),
        ([IN_SHED], {"shed": 1}),
        ([parse_fact("at bag shed", p=0.75)], {"shed": 0.75, "yard": 0.25}),
        ([NOT_IN_YARD, IN_SHED, "go ann hall"], {"shed": 1}),
        ([NOT_IN_YARD, IN_SHED, "get ann bag"], {"yard": 1}),
        ([IN_SHED, parse_fact("at bag shed", False)], {"yard": 1}),
    ],
)
def test_an_observed_fact_overrides_a_derivation(events, expected):
    events = [parse_action(x) if isinstance(x, str) else x for x in ("go ann yard", "get ann bag", *events)]
    axioms = Axioms(parse_model(CARRYING))
    world, samples, published = World(axioms), SampledWorld(axioms, 2000, 0), {}
    for event in events:
        published |= world.apply_event(event)
        samples.apply_event(event)
        world = World(axioms, world.take_snapshot())
    expected = {f"bag {place}": p for place, p in expected.items()}
    for source, tolerance in ((world, 1e-9), (samples, 0.04)):
        actual = {text: p for text, p in get_probabilities(source, "at").items() if "bag" in text}
        assert actual == pytest.approx(expected, abs=tolerance)
    assert {fluent: p for fluent, p in published.items() if p} == world.facts
    assert world.exact


MODES = """action wait. fluent near, far, off, mode(kind), blocked. unique mode(_). blocked holds when near.
mode(slow) holds when near. mode(fast) holds when far. mode(stop) holds when off."""


def test_an_observation_of_a_purely_derived_fluent_lasts_until_the_rules_agree():
    world, values = build_world(MODES), []
    for words, holds in [("blocked", True), ("far", True), ("near", True), ("near", False)]:
        world.apply_event(parse_fact(words, holds))
        values.append(world.probability("blocked"))
    assert values == [1, 1, 1, 0]


def test_derived_values_of_a_unique_fluent_share_the_probability_until_one_is_observed():
    world = build_world(MODES, parse_fact("near"), parse_fact("far"))
    assert (get_probabilities(world, "mode"), world.exact) == ({"slow": 0.5, "fast": 0.5}, False)
    for fact, expected in [("mode slow", "slow"), ("mode manual", "manual"), ("off", "stop")]:
        world.apply_event(parse_fact(fact))
        assert get_probabilities(world, "mode") == {expected: 1}


@pytest.mark.parametrize("seed", range(10))
def test_a_unique_fluent_never_sums_to_more_than_one_and_follows_each_certain_observation(seed):
    rng, world = random.Random(seed), build_world(CARRYING)
    for _ in range(25):
        person, place, p = rng.choice(("ann", "bo")), rng.choice(("hall", "yard")), rng.choice((1, 1, 0.6))
        line = rng.choice((f"go {person} {place}", f"get {person} bag", f"drop {person} bag"))
        fact = parse_fact(f"at bag {place}", rng.random() < 0.5, p)
        event = fact if rng.random() < 0.3 else parse_action(line, p)
        world.apply_event(event)
        assert sum(p for text, p in get_probabilities(world, "at").items() if "bag" in text) <= 1 + 1e-6
        assert event is not fact or p < 1 or world.probability("at", "bag", place) == fact.holds


LINKS = """action meet(person, person), part(person, person).
fluent knows(person, person), linked(person, person), alone(person), known(person).
meet(A, B) initiates knows(A, B). part(A, B) terminates knows(A, B). initially known(p0), known(p1).
linked(A, B) holds when knows(A, B). linked(A, B) holds when knows(B, A).
linked(A, C) holds when knows(A, B), linked(B, C). alone(A) holds when known(A), not linked(A, p3)."""


def list_meetings(person_count, p):
    return [parse_action(f"meet p{a} p{b}", p) for a, b in permutations(range(person_count), 2)]


def test_past_the_work_limit_recursive_fluents_are_estimated_and_marked_inexact(monkeypatch):
    events = [*list_meetings(4, 0.3)[:6], parse_action("part p0 p1", 0.5)]
    exact = build_world(LINKS, *events)
    monkeypatch.setattr(proofs, "MAX_RECURSIVE_GOALS", 1)
    estimated = build_world(LINKS, *events)
    assert estimated.facts == pytest.approx(exact.facts, abs=0.03)
    assert (exact.exact, estimated.exact) == (True, False)


def test_estimates_respect_dependence_and_observations(monkeypatch):
    events = [
        "go ann hall",
        parse_action("get ann bag", 0.7),
        "get bag key",
        parse_action("go ann yard", 0.4),
    ]
    events.append(parse_fact("at key shed", p=0.5))
    exact = build_world(CARRYING, *events)
    monkeypatch.setattr(proofs, "MAX_RECURSIVE_GOALS", 0)
    assert build_world(CARRYING, *events).facts == pytest.approx(exact.facts, abs=0.03)


def test_a_dense_recursive_fluent_is_estimated_for_seven_people():
    world = build_world(LINKS, *list_meetings(7, 0.6))
    assert len(linked := get_probabilities(world, "linked")) == 49
    assert min(linked.values()) > 0.98
    assert world.get_any_probability(s.Atom("linked"), {}) == pytest.approx(1)
    world.apply_event(parse_fact("linked p0 p1", False))
    assert (world.probability("linked", "p0", "p1"), world.exact) == (0, False)


def test_recursion_over_certain_facts_stays_exact():
    world = build_world(LINKS, *list_meetings(6, 1.0), "meet p0 q", "part p0 q")
    assert get_probabilities(world, "linked") == {f"p{a} p{b}": 1 for a in range(6) for b in range(6)}
    assert world.exact


def test_a_join_stops_at_the_work_limit():
    text = """action wait. fluent a(thing), b(thing), c(thing), d(thing), top(thing).
    top(X) holds when d(X), a(A), b(B), c(C)."""
    world = build_world(text)
    world.assign_fluents({(name, (f"x{n}",)): 1.0 for name in "abc" for n in range(300)})
    assert world.apply_event(parse_fact("d y")) == {("d", ("y",)): 1, ("top", ("y",)): 1}
    assert not world.exact
