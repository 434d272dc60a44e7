"""The filter and its forecast against exact ones."""

import math
import random
from itertools import product

import numpy as np
import pytest

from rules.events import ActionAlternative
from tests.agent.mind.chain_oracle import ExactFilter
from tests.agent.mind.particle_oracle import SYN1, SYN2, ParticleFilter
from tests.agent.mind.tracker_helpers import create_tracker, make_action, observe_events, select_beliefs

BASE = {"a": 0.2, "b": 0.1, "c": 0.15}
ONSET = {"i": 0.1, "j": 0.05}
TWO_INTENTIONS = """action a, b, c. intention i, j lasts 10s. grid 20ms. skip 0.1. hypotheses 512.
0.2 :: a. 0.1 :: b. 0.15 :: c. 0.1 :: i. 0.05 :: j.
0.8 :: plan i: a, b, a. x5 :: c <- during j. x0.5 :: a <- not during i. 0.4 :: b completes j."""


def build_exact_filter(exclusive=False, focus=2, drop=0.0, confuse=0.0, false=0.0, multiplier=1.0, pace=0.0):
    """A state is the position in i's plan or None, whether j is active, and whether j has just completed."""

    def list_actions(position, j):
        for action, rate in BASE.items():
            yield rate * get_factor(action, position, j), action, position
        for skipped in () if position is None else range(min(2, 3 - position)):
            action, after = "aba"[position + skipped], position + skipped + 1
            yield 0.8 * 0.1**skipped * get_factor(action, position, j), action, after if after < 3 else None

    def get_factor(action, position, j):
        return (5 if action == "c" and j else 1) * (0.5 if action == "a" and position is None else 1)

    def get_scale(position, j):
        return multiplier**j * (pace / sum(rate for rate, *_ in list_actions(position, j)) if pace else 1)

    def list_onsets(position, j):
        if position is None and (exclusive or focus > j):
            yield ONSET["i"], (0, j and not exclusive, False)
        if not j and (exclusive or focus > (position is not None)):
            yield ONSET["j"], (None if exclusive else position, True, False)

    def list_transitions(state):
        position, j, _ = state
        transitions = [(0.1 * (position is not None), (None, j, False)), (0.1 * j, (position, False, False))]
        for rate, _, after in list_actions(position, j):
            transitions.append(
                (drop * rate * get_scale(position, j) * (after != position), (after, j, False))
            )
        return transitions + ([] if pace else list(list_onsets(position, j)))

    def list_reports(position, j, scale):
        for (rate, action, after), report in product(list_actions(position, j), BASE):
            rate *= scale * ((1 - confuse) * (report == action) + confuse / 3)
            ends = 0.4 * (j and action == "b")
            yield rate * (1 - ends), report, (after, j, False)
            yield rate * ends, report, (after, False, True)

    def list_emissions(state):
        position, j, _ = state
        onset_odds = list(list_onsets(position, j)) if pace else []
        scale = (1 - drop) * get_scale(position, j) / (1 + sum(odds for odds, _ in onset_odds))
        emissions, total = [*list_reports(position, j, scale)], sum(r for r, *_ in list_actions(position, j))
        for odds, (p, k, _) in onset_odds:
            emissions += list_reports(p, k, scale * total * odds / sum(r for r, *_ in list_actions(p, k)))
        return emissions + [(false / 3, report, (position, j, False)) for report in BASE]

    return ExactFilter((None, False, False), list_transitions, list_emissions)


VARIANTS = {
    "": {},
    "exclusive i, j.": {"exclusive": True},
    "mental m. 0.2 :: m. 1e-9 :: a <- m decay 2s.": {},
    "focus 1.": {"focus": 1},
    "tempo during j: x2.": {"multiplier": 2},
    "pace 0.7.": {"pace": 0.7},
    "pace 0.7. exclusive i, j. tempo during j: x2.": {"pace": 0.7, "exclusive": True, "multiplier": 2},
    "noise drop 0.2, confuse 0.1, false 0.05.": {"drop": 0.2, "confuse": 0.1, "false": 0.05},
}


@pytest.mark.parametrize("extra", VARIANTS)
@pytest.mark.parametrize("uncertain", [False, True])
def test_belief_and_forecast_equal_the_continuous_time_filter(extra, uncertain):
    # Cells end at every edge of a tempo, so this one, which has no effect, keeps them fine.
    fine = "tempo: " + "".join(f"x1 until {n / 10}s, " for n in range(1, 60)) + "x1."
    tracker, chain, rng = (
        create_tracker(TWO_INTENTIONS + extra + fine),
        build_exact_filter(**VARIANTS[extra]),
        random.Random(2),
    )
    if "pace" not in extra:
        chain.predict_interval(16 * 0.02)
    t = 0.0
    for n in range(25):
        first, second = rng.sample("abc", 2)
        alternatives = {first: 0.6, second: 0.3} if uncertain and n else {first: 1.0}
        others = tuple(ActionAlternative(name, (), p) for name, p in alternatives.items() if name != first)
        [belief] = select_beliefs(
            tracker.observe(make_action(t, first, p=alternatives[first], alternatives=others))
        )
        chain.observe_action(alternatives)
        # The time before the first event is one cell, where only one of the two can start.
        if n > 2:
            assert belief.intentions["i"] == pytest.approx(
                chain.compute_probability(lambda s: s[0] is not None), abs=0.01
            )
        if n > 2 and not uncertain:
            assert belief.intentions["j"] == pytest.approx(
                chain.compute_probability(lambda s: s[1] or s[2]), abs=0.01
            )
        assert belief.next.p == pytest.approx(
            {x: chain.compute_next_probability(x.__eq__) for x in BASE}, abs=0.01
        )
        assert belief.next.t - t == pytest.approx(chain.compute_median_delay(), rel=0.03)
        gap = rng.choice([0.1, 0.3, 0.5, 1, 2])
        t += gap
        chain.predict_interval(gap)


def test_a_plan_binds_its_object_as_enumeration_does():
    tracker = create_tracker("""action get(thing), use(thing). kind thing: cup, rag. intention i(thing) lasts 1d.
        skip 0. pace 1. 1 :: get. 1 :: use. 0.5 :: i. 8 :: plan i(X): get(X), use(X).""")
    # With no history, an argument is a known kind with probability 1/12, for the plan as for the base rate.
    weights = {"i(cup)": 0.5 * 8 / 10, "i(_)": 0.5 * 1 / 10, "idle": 1 / 2}
    total = sum(weights.values())
    [first] = select_beliefs(tracker.observe(make_action(0, "get cup")))
    assert first.intentions == pytest.approx(
        {k: p / total for k, p in weights.items() if k != "idle"}, abs=1e-5
    )
    assert (first.next.action, first.next.args) == ("use", ("cup",))
    # The plan cannot use a rag, so whichever way it is active, this action is unplanned.
    weights = {"i(cup)": weights["i(cup)"] / 10, "i(_)": weights["i(_)"] / 10 + 0.5 / 3 / 10, "idle": 0.5 / 3}
    [second] = select_beliefs(tracker.observe(make_action(0, "use rag")))
    assert second.intentions["i(cup)"] == pytest.approx(weights["i(cup)"] / sum(weights.values()), abs=1e-5)


def test_median_time_follows_the_hazard_multiplier():
    belief = create_tracker("action a. 1 :: a. tempo after a: x0 until 2s, x0.5 until 3s, x4.").observe(
        make_action(10, "a")
    )[0]
    assert belief.next.t == pytest.approx(13 + (math.log(2) - 0.5) / 4, abs=1e-3)


def test_time_of_day_scales_an_onset():
    model = "action a. intention i. pace 1. 0.25 :: i. x4 :: i <- time 07:00 to 09:00."
    probabilities = [
        create_tracker(model).observe(make_action(3600 * hour, "a"))[0].intentions["i"] for hour in (6, 8)
    ]
    assert probabilities == pytest.approx([0.2, 0.5])


def test_calibration_changes_published_weights_but_not_filtered_weights():
    plain = "action a, b. intention i lasts 1d. pace 1. focus 1. 1 :: i. x3 :: a <- during i. "
    trackers = (
        create_tracker(plain),
        create_tracker(plain + "trust 0.5. hints 0.3. hint x4 :: i <- last b. hint x2 :: idle <- last a."),
    )
    for t, action in enumerate("abba"):
        [filtered], [published] = (
            select_beliefs(tracker.observe(make_action(t, action))) for tracker in trackers
        )
        p = filtered.intentions["i"]
        tempered, calibrated = p**0.5 / (p**0.5 + (1 - p) ** 0.5), 4 / 5 if action == "b" else 1 / 3
        assert published.intentions["i"] == pytest.approx(0.7 * tempered + 0.3 * calibrated, abs=1e-4)
        assert published.next == filtered.next


def test_an_unknown_alternative_does_not_change_the_belief():
    model = "action a, b. intention i lasts 1h. 1e-4 :: a. 1e-4 :: b. 0.01 :: plan i: a, b."
    [alone] = select_beliefs(create_tracker(model).observe(make_action(0, "a", p=0.9)))
    [beside] = select_beliefs(
        create_tracker(model).observe(
            make_action(0, "a", p=0.9, alternatives=(ActionAlternative("odd", (), 0.1),))
        )
    )
    assert beside.intentions == alone.intentions


def test_with_few_hypotheses_an_intention_still_has_its_whole_probability():
    model = "action a(thing). intention i(thing). pace 1. 1 :: i. 9 :: plan i(X): (a, a) | (a, a, a). skip 0."
    few, many = (
        create_tracker(f"{model} hypotheses {n}.").observe(make_action(0, "a cup"))[0].intentions
        for n in (1, 64)
    )
    assert few == many == {"i(_)": 0.5}


@pytest.mark.parametrize("model", [SYN1, SYN2], ids=["syn1", "syn2"])
def test_the_synthetic_models_agree_with_a_large_particle_filter(model):
    tracker, particles, rng = create_tracker(model), ParticleFilter(model, 20_000, 1), random.Random(4)
    particles.predict_interval(1 / (0.3 if model == SYN1 else 0.58))
    t, errors = 0.0, []
    for _ in range(16):
        action = rng.randrange(2)
        [belief] = tracker.observe(make_action(t, f"a{action + 1}"))
        particles.observe_action(action)
        p, median = particles.forecast_action()
        rates = np.array([belief.intensity["a1"], belief.intensity["a2"]]) / particles.compute_rates()[
            :2
        ].mean(1)
        errors.append([belief.next.p["a1"] - p, (belief.next.t - t) / median - 1, *(rates - 1)])
        gap = rng.choice([0.1, 0.3, 0.6, 1, 2.5])
        t += gap
        particles.predict_interval(gap)
    assert (np.abs(errors).mean(0) < [0.015, 0.05, 0.07, 0.07]).all()
    assert (np.abs(errors).max(0) < [0.03, 0.12, 0.15, 0.15]).all()


def test_the_smoothed_grid_equals_enumeration_of_the_onset():
    model = """action a, b. intention i lasts 1e9s. grid 1s. 0.5 :: a. 0.5 :: b. 0.1 :: i.
        x1.8 :: a <- during i. x0.2 :: b <- during i."""
    actions = "bbabaaa"
    grid = select_beliefs(
        observe_events(create_tracker(model, detail=True), [make_action(t, x) for t, x in enumerate(actions)])
    )[-1].grid
    # The total rate is constant, so only the action types are evidence. The onset precedes action n.
    weights = [
        math.exp(-0.1 * n) * (1 - math.exp(-0.1)) * math.prod(1.8 if x == "a" else 0.2 for x in actions[n:])
        for n in range(len(actions))
    ]
    total = sum(weights) + math.exp(-0.1 * len(actions))
    assert [(cell.t, cell.until) for cell in grid] == [(n - 1, n) for n in range(len(actions))]
    assert [cell.p["i"] for cell in grid] == pytest.approx([w / total for w in weights], abs=1e-5)


# Each state is likelier to be replaced by the next than to cause its own, distinct action.
MOODS = """action go, a0, a1, a2, a3, a4. intention goal, s1, s2, s3, s4 lasts 1h. exclusive s1, s2, s3, s4.
grid 20ms. 1e-6 :: go. 0 :: a0. 0 :: a1. 0 :: a2. 0 :: a3. 0 :: a4. 0 :: s1. 0 :: s2. 0 :: s3. 0 :: s4.
0.1 :: goal. 0.001 :: go <- during goal.
1 :: a0 <- last go, not during s1, not during s2, not during s3, not during s4.
1.25 :: s1 <- last go, not during s2, not during s3, not during s4.
1 :: a1 <- during s1. 1 :: a2 <- during s2. 1 :: a3 <- during s3. 1 :: a4 <- during s4.
1.25 :: s2 <- during s1.
"""


def test_backtracking_takes_a_round_for_each_mental_event_that_changes_the_forecast():
    belief, started = create_tracker(MOODS, detail=True).observe(make_action(0, "go"))
    assert (belief.backtracking.rounds, belief.backtracking.stable) == (3, True)
    assert (belief.next.action, belief.next_intention.intention, belief.ahead[0].action) == ("a0", "s1", "a2")
    assert (started.intention, started.t) == ("goal", 0)


def test_a_trigger_waits_until_backtracking_is_stable():
    tracker = create_tracker(MOODS + "1.25 :: s3 <- during s2. 1.25 :: s4 <- during s3.")
    [belief] = tracker.observe(make_action(0, "go"))
    assert belief.intentions["goal"] > 0.9
    assert not belief.backtracking.stable
    later = tracker.advance(10)
    at = next(n for n, m in enumerate(later) if m.kind == "intention" and m.intention == "goal")
    assert later[at].t > 0
    assert [m for m in later[:at] if m.kind == "belief"][-1].backtracking.stable


def test_an_uncertain_condition_counts_once_however_many_actions_fit_another():
    tracker = create_tracker(
        "action a, b. fluent wet. 0.5 :: initially wet. 1 :: b. x3 :: b <- earlier a, wet."
    )
    for t in range(5):
        [belief] = select_beliefs(tracker.observe(make_action(t, "a")))
    assert belief.intensity["b"] == pytest.approx(1 + 0.5 * (3 - 1))
