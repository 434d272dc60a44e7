"""Soft orders and limits against a weighted count of every match."""

import math
import random
from itertools import combinations, product

import numpy as np
import pytest

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode, read_episodes
from agent.mind.sampling import sample
from rules.compiler.program import compile_model
from rules.load import parse_model
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_beliefs


def compute_order(first, second, soft):
    return (1 + np.tanh((second - first) / soft / 2)) / 2


def compute_proximity(first, second, soft, limit=0.0):
    return np.exp(-((np.maximum(abs(second - first) - limit, 0) / soft) ** 2) / 2)


def count_matches(events, names, weight, t, decay):
    candidates = product(*([e for e in events if e.action == name] for name in names))
    matches = [m for m in candidates if len(set(m)) == len(m)]
    return sum(weight(*m) * math.exp(-(t - min(e.t for e in m)) / decay) for m in matches)


def generate_events(seed, n, origin=0.0, gaps=(0, 0.1, 0.35, 0.6, 1.5), names="abc"):
    rng, t = random.Random(seed), origin
    atoms = (f"{rng.choice(names)} rag#{rng.randrange(2)}" for _ in range(n))
    return [make_action(t := t + rng.choice(gaps), atom, id=f"{i:04}") for i, atom in enumerate(atoms)]


BODIES = {
    "a before b soft 300ms": ("ab", lambda a, b: compute_order(a.t, b.t, 0.3)),
    "a after b soft 50ms": ("ab", lambda a, b: compute_order(b.t, a.t, 0.05)),
    "a equal b soft 400ms": ("ab", lambda a, b: compute_proximity(a.t, b.t, 0.4)),
    "a equal b within 500ms soft 200ms": ("ab", lambda a, b: compute_proximity(a.t, b.t, 0.2, 0.5)),
    "a then a soft 200ms": ("aa", lambda a, b: compute_order(a.t, b.t, 0.2)),
    "a then b then c soft 200ms": (
        "abc",
        lambda a, b, c: compute_order(a.t, b.t, 0.2) * compute_order(b.t, c.t, 0.2),
    ),
    "a before b soft 200ms, b before c": (
        "abc",
        lambda a, b, c: compute_order(a.t, b.t, 0.2) * (b.id < c.id),
    ),
    "a before c soft 100ms, b equal c soft 1s": (
        "abc",
        lambda a, b, c: compute_order(a.t, c.t, 0.1) * compute_proximity(b.t, c.t, 1),
    ),
    "a before b within 1s soft 300ms": (
        "ab",
        lambda a, b: compute_order(a.t, b.t, 0.3) * compute_proximity(a.t, b.t, 0.3, 1),
    ),
    "a before b soft 50ms, within 2.02s": (
        "ab",
        lambda a, b: compute_order(a.t, b.t, 0.05) * (abs(a.t - b.t) < 2.02),
    ),
    "a, b, c, within 1s soft 300ms": (
        "abc",
        lambda *m: math.prod(compute_proximity(x.t, y.t, 0.3, 1) for x, y in combinations(m, 2)),
    ),
    "a(X) before b(X) soft 100ms": ("ab", lambda a, b: compute_order(a.t, b.t, 0.1) * (a.args == b.args)),
    "a before b soft 300ms, b before a soft 1s": (
        "ab",
        lambda a, b: compute_order(a.t, b.t, 0.3) * compute_order(b.t, a.t, 1),
    ),
}
HEADER = "action a(thing), b(thing), c(thing), h. 0 :: h. "


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("origin", [-5.0, 1.7e9])
def test_a_match_counts_by_the_product_of_its_kernels(body, origin):
    events = generate_events(int(origin), 36, origin)
    actual = select_beliefs(observe_events(create_tracker(f"{HEADER} 1 :: h <- {body} decay 1.5s."), events))
    expected = [count_matches(events[: n + 1], *BODIES[body], e.t, 1.5) for n, e in enumerate(events)]
    assert [belief.intensity["h"] for belief in actual] == pytest.approx(expected, abs=1e-5)
    assert max(expected) > 0.1


@pytest.mark.parametrize("body", ["a before b", "a then b then c within 1.27s", "a equal b within 0.52s"])
def test_little_softness_gives_the_hard_relation(body):
    events = generate_events(3, 60, gaps=(0.1, 0.35, 0.6))
    hard, soft = (
        [
            x.intensity["h"]
            for x in select_beliefs(
                observe_events(create_tracker(f"{HEADER} 1 :: h <- {text} decay 1s."), events)
            )
        ]
        for text in (body, f"{body} soft 1ms")
    )
    assert soft == pytest.approx(hard, abs=1e-5)
    assert max(hard) > 0.1


@pytest.mark.parametrize(("soft", "error"), [(0.02, 1e-5), (5.0, 2e-3)])
def test_more_partial_matches_than_rows_are_merged_and_not_lost(soft, error):
    # The actions are improbable, which keeps a thousand of them below the bound on counts.
    events = [make_action(n / 20, "a", p=0.02) for n in range(1000)]
    tracker = create_tracker(f"action a, b, h. 0 :: h. 1 :: h <- a before b soft {soft}s decay 30s.")
    observe_events(tracker, events)
    expected = sum(0.02 * compute_order(e.t, 50, soft) * math.exp((e.t - 50) / 30) for e in events)
    assert tracker.observe(make_action(50, "b"))[-1].intensity["h"] == pytest.approx(expected, rel=error)


MENTAL = {
    "m before a soft 500ms": lambda m, a, b: compute_order(m, a, 0.5),
    "a before m soft 2s": lambda m, a, b: compute_order(a, m, 2),
    "m equal a soft 500ms": lambda m, a, b: compute_proximity(m, a, 0.5, 0.1),
    "b then m then a soft 500ms": lambda m, a, b: (
        compute_order(b, m, 0.5)
        * compute_order(m, a, 0.5)
        * np.exp((np.minimum(m, b) - np.minimum(m, a)) / 3)
    ),
}


@pytest.mark.parametrize("body", MENTAL)
def test_matches_with_a_mental_event_have_their_expected_count(body):
    # h is too rare for its absence to be evidence, so m stays a Poisson process.
    tracker = create_tracker(
        "action a, b, h. mental m. grid 100ms. hypotheses 256. 1e3 :: a. tempo: x1e-3. 0 :: h. 0.5 :: m."
        f" 1 :: h <- {body} decay 3s."
    )
    for n in range(81):
        belief = tracker.observe(make_action(n / 5, {65: "b", 72: "a"}.get(n, "wait")))[-1]
        if n in (72, 75, 80):
            m = np.arange(0.005, n / 5, 0.01)
            weights = MENTAL[body](m, 14.4, 13.0) * np.exp((np.minimum(m, 14.4) - n / 5) / 3)
            assert belief.intensity["h"] * 1e3 == pytest.approx(0.5 * 0.01 * weights.sum(), rel=0.04)


SWAPPED = "action a, b, h. 0.3 :: a. 0.3 :: b. 0.1 :: h. 2 :: h <- a before b soft 500ms decay 1s."


def test_the_forecast_counts_a_pair_in_the_wrong_order():
    weight = 2 * compute_order(0.2, 0, 0.5)
    weighted = f"action a, b, h. 0.3 :: a. 0.3 :: b. 0.1 :: h. {weight} :: h <- b then a decay 1s."
    soft, hard = (
        observe_events(create_tracker(text), [make_action(0, "b"), make_action(0.2, "a")])[-1].next
        for text in (SWAPPED, weighted)
    )
    assert (soft.p, soft.t) == (pytest.approx(hard.p), pytest.approx(hard.t))


def test_the_forecast_weighs_mental_events_yet_to_come():
    text = (
        "action a, h. mental m. grid 50ms. 0.3 :: a. 1 :: m. 0 :: h. 2 :: h <- a equal m soft 500ms decay 2s."
    )
    actual = create_tracker(text).observe(make_action(0, "a"))[-1].next.p["h"]
    # Each m independently fails to cause an h by time t. The stream began 16 steps before its first action.
    t, m = np.arange(0.005, 25, 0.01)[:, None], np.arange(-0.795, 4, 0.01)
    caused = (
        4
        * compute_proximity(0, m, 0.5, 0.05)
        * (np.exp(-abs(m) / 2) - np.exp((np.minimum(m, 0) - t) / 2))
        * (m < t)
    )
    no_h = np.exp(np.expm1(-caused).sum(axis=1) * 0.01)
    # The forecast's wide cells cause the same error with hard rules.
    assert actual == pytest.approx(1 - np.sum(0.3 * np.exp(-0.3 * t[:, 0]) * no_h) * 0.01, abs=0.04)


def compute_rates_and_integral(episode):
    """Of h under SWAPPED: the intensity at each of its events, and the integral over the window."""
    a, b, h = (np.array([e.t for e in episode.actions if e.action == name]) for name in "abh")
    first, last, weight = (
        np.minimum.outer(a, b),
        np.maximum.outer(a, b),
        2 * compute_order(a[:, None], b, 0.5),
    )
    rates = [0.1 + np.sum(weight * np.exp(first - t) * (last < t)) for t in h]
    return rates, 0.1 * 20 + np.sum(weight * (np.exp(first - last) - np.exp(first - 20)))


def test_the_batch_likelihood_and_the_sampler_follow_the_kernel():
    model = parse_model(SWAPPED)
    episodes = read_episodes(sample(model, 300, 20.0, 1), (0.0, 20.0))
    rates, integrals = zip(*map(compute_rates_and_integral, episodes), strict=True)
    sampled_count = sum(map(len, rates))
    assert sampled_count == pytest.approx(sum(integrals), abs=3 * math.sqrt(sampled_count))
    others = (sum(len(e.actions) for e in episodes) - sampled_count) * math.log(0.3) - 0.6 * 20 * len(
        episodes
    )
    expected = np.log(np.concatenate(rates)).sum() - sum(integrals) + others
    program = compile_model(model)
    assert encode_episodes(program, episodes).run_filter(
        program.tables
    ).log_likelihood.sum() == pytest.approx(expected)


def test_the_sampler_weighs_mental_events_by_the_kernel():
    text = "action a, h. mental m. 0.5 :: a. 0.5 :: m. 0 :: h. 1 :: h <- m equal a soft 300ms decay 1s."
    events = sample(parse_model(f"{text} grid 10ms."), 6, 500.0, 2)
    gap = np.arange(-3, 3, 0.001)
    expected = 0.25 * 3000 * np.sum(compute_proximity(0, gap, 0.3, 0.01) * np.exp(-abs(gap))) / 1e3
    assert sum(getattr(e, "action", "") == "h" for e in events) == pytest.approx(expected, rel=0.15)


def test_a_late_event_and_a_neighbouring_stream_change_nothing():
    text = "action a, b, h. mental m. grid 250ms. 0.5 :: m. 1 :: h <- m before a soft 1s, a equal b soft 1s."
    events = [make_action(n * 0.4, "ab"[n % 3 == 0]) for n in range(30)]
    mixed = create_tracker(text)
    for event in [*events[:20], *events[21:25], events[20], *events[25:]]:
        mixed.observe(type(event)("other", event.t * 2, "b"))
        actual = mixed.observe(event)[-1]
    assert actual.intensity == observe_events(create_tracker(text), events)[-1].intensity
    program = compile_model(parse_model(text))
    assert np.isfinite(
        encode_episodes(program, [Episode("s", events)]).run_filter(program.tables).log_likelihood
    ).all()
