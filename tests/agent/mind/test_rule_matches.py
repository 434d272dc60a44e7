"""Intensities against a count of every match."""

import math
import random
from itertools import pairwise, product

import pytest

from rules.events import Fact
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_beliefs

OBJECTS = ["rag#1", "rag#2", "cup#1"]


def is_rag(event):
    return event.args[0].startswith("rag")


def is_ordered(*events):
    return all(a.id < b.id for a, b in pairwise(events))


def compute_span(*events):
    return max(e.t for e in events) - min(e.t for e in events)


BODIES = {
    "a": ("a", lambda a: True),
    "a, b": ("ab", lambda a, b: True),
    "a, a": ("aa", lambda a, b: True),
    "a, b, a before b": ("ab", is_ordered),
    "a after b": ("ba", is_ordered),
    "a then a then b": ("aab", is_ordered),
    "a equal b": ("ab", lambda a, b: a.t == b.t),
    "a before b within 1s": ("ab", lambda a, b: is_ordered(a, b) and compute_span(a, b) <= 1),
    "a then b then c within 2s": ("abc", lambda *e: is_ordered(*e) and compute_span(*e) <= 2),
    "a, b, c, within 1.5s": ("abc", lambda *e: compute_span(*e) <= 1.5),
    "a before c, b before c": ("abc", lambda a, b, c: is_ordered(a, c) and is_ordered(b, c)),
    "a(rag)": ("a", is_rag),
    "a('rag#2') then b(rag)": ("ab", lambda a, b: a.args == ("rag#2",) and is_rag(b) and is_ordered(a, b)),
    "a(X), b(X)": ("ab", lambda a, b: a.args == b.args),
    "a(X) then b(Y) then c(X)": ("abc", lambda a, b, c: a.args == c.args and is_ordered(a, b, c)),
    "a(X), dirty(X)": ("a", lambda a: a.args == ("cup#1",)),
    "a(X), not dirty(X)": ("a", is_rag),
    "a, a before h": ("a", lambda a: True),
}


@pytest.mark.parametrize("body", BODIES)
def test_an_excitation_rule_adds_its_decayed_matches(body):
    assert max(check_counts_and_get_max(body, seed, origin=1.7e9 * (seed % 2)) for seed in range(6)) > 0.1


def check_counts_and_get_max(body, seed, origin):
    names, is_match = BODIES[body]
    tracker = create_tracker(f"""action a(thing), b(thing), c(thing), h. fluent dirty(thing). initially dirty('cup#1').
        0 :: h. 1 :: h <- {body} decay 1.5s.""")
    rng, events, t, max_count = random.Random(seed), [], origin, 0
    for n in range(30):
        t += rng.choice([0, 0.25, 0.5, 1])
        events.append(make_action(t, f"{rng.choice('abc')} {rng.choice(OBJECTS)}", id=f"{n:02}"))
        candidates = product(*([e for e in events if e.action == name] for name in names))
        matches = [m for m in candidates if len(set(m)) == len(m) and is_match(*m)]
        expected = sum(math.exp(-(t - min(e.t for e in match)) / 1.5) for match in matches)
        assert tracker.observe(events[-1])[-1].intensity["h"] == pytest.approx(expected, abs=2e-6)
        max_count = max(max_count, expected)
    return max_count


CONDITIONS = {
    "last a": lambda e: e[-1].action == "a",
    "not last a(rag)": lambda e: not (e[-1].action == "a" and is_rag(e[-1])),
    "last a(X) then b(X)": lambda e: [x.action for x in e[-2:]] == ["a", "b"] and e[-1].args == e[-2].args,
    "last a then _": lambda e: [x.action for x in e[-2:-1]] == ["a"],
    "earlier a within 2 actions": lambda e: any(x.action == "a" for x in e[-3:-1]),
    "earlier a(cup) within 2h": lambda e: any(x.action == "a" and not is_rag(x) for x in e[-3:-1]),
    "last b(X), not earlier a(X)": lambda e: (
        e[-1].action == "b" and not any(x.action == "a" and x.args == e[-1].args for x in e)
    ),
    "time 22:30 to 06:30": lambda e: not 6.5 <= (e[-1].t / 3600 + 9) % 24 < 22.5,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_factor_applies_while_its_conditions_hold(condition):
    tracker = create_tracker(
        f"action a(thing), b(thing), h. timezone 'Asia/Tokyo'. 1 :: h. x3 :: h <- {condition}."
    )
    rng = random.Random(5)
    events = [make_action(1.7e9 + 3600 * n, f"{rng.choice('ab')} {rng.choice(OBJECTS)}") for n in range(50)]
    expected = [3 if CONDITIONS[condition](events[: n + 1]) else 1 for n in range(50)]
    assert [belief.intensity["h"] for belief in select_beliefs(observe_events(tracker, events))] == expected
    assert set(expected) == {1, 3}


def test_a_factor_on_an_uncertain_fluent_counts_by_its_probability():
    tracker = create_tracker("action h. fluent wet. 1 :: h. x5 :: h <- wet.")
    assert tracker.observe(Fact("s", 0.0, "wet", True, p=0.25))[0].intensity["h"] == 2


FACTORS = [(4, "cup", "_"), (0.5, "_", "sink"), (3, "cup", "sink"), (0, "rag", "bin"), (2, "cup", "_")]


@pytest.mark.parametrize("copies", [0, 40])
def test_factors_on_arguments_equal_the_sum_over_all_arguments(copies):
    factors = FACTORS + [(1.05, "rag", "_")] * copies
    rules = "".join(f"x{f} :: put({x}, {y}) <- last go. " for f, x, y in factors)
    belief = create_tracker(f"action put(thing, place), go. 1 :: put. 1 :: go. {rules}").observe(
        make_action(0, "go")
    )[0]
    object_weights = {"cup": 1, "rag": 1, "sink": 0.05, "bin": 0.05, "new": 10}
    location_weights = {"cup": 0.05, "rag": 0.05, "sink": 1, "bin": 1, "new": 10}
    rate = sum(
        object_weights[x]
        * location_weights[y]
        / 12.1**2
        * math.prod(f for f, a, b in factors if a in (x, "_") and b in (y, "_"))
        for x, y in product(object_weights, location_weights)
    )
    assert belief.intensity["put"] == pytest.approx(rate, abs=1e-5)
    assert belief.next.p == pytest.approx({"put": rate / (1 + rate), "go": 1 / (1 + rate)}, abs=1e-5)


def test_a_preference_moves_the_arguments_and_not_the_rate():
    tracker = create_tracker("action get(thing), go. 1 :: get. 0.1 :: go. prefer x50 :: get(cup) <- last go.")
    belief = tracker.observe(make_action(0, "go"))[0]
    assert (belief.next.action, belief.next.args, belief.intensity["get"]) == ("get", ("cup",), 1)


@pytest.mark.parametrize(("body", "gap"), [("m then a", 99), ("m then a within 1s", 1)])
def test_matches_with_a_mental_event_have_their_expected_count(body, gap):
    # h is too rare for its absence to be evidence, so m stays a Poisson process.
    tracker = create_tracker(
        "action a, h. mental m. grid 100ms. 1e3 :: a. tempo: x1e-3. 0 :: h. 0.5 :: m."
        f" 1 :: h <- {body} decay 2s."
    )
    tracker.observe(make_action(0, "wait"))
    for n in range(1, 60):
        tracker.observe(make_action(n / 4, "wait"))
    expected = 0.5 * 2 * (1 - math.exp(-min(gap, 15) / 2))
    assert tracker.observe(make_action(15, "a"))[-1].intensity["h"] * 1e3 == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("body", ["dirty(X), open(P), not dirty(P)", "open(P), dirty(X), not dirty(P)"])
def test_a_join_of_many_uncertain_fluents_combines_every_match(body):
    rng, names = random.Random(0), [f"cup#{n}" for n in range(20)]
    tracker = create_tracker(f"action put(t). fluent dirty(t), open(t). 0 :: put. 1 :: put(X) <- {body}.")
    for t, (fluent, name) in enumerate(product(("open", "dirty"), names)):
        belief = tracker.observe(Fact("s", float(t), fluent, True, args=(name,), p=rng.uniform(0.1, 0.6)))[-1]
    get_p = tracker.world("s").probability
    open_and_clean = [get_p("open", name) * (1 - get_p("dirty", name)) for name in names]
    expected = sum(1 - math.prod(1 - get_p("dirty", name) * p for p in open_and_clean) for name in names)
    assert belief.intensity["put"] == pytest.approx(expected, abs=1e-4)
