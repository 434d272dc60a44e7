import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from agent.learn.batch import encode_episodes, get_workspace
from agent.learn.corpus import Episode, read_episodes
from agent.mind.sampling import sample
from agent.mind.tracker import Tracker
from rules.compiler.program import compile_model
from rules.events import Action, Label
from rules.load import parse_model
from tests.agent.mind.particle_oracle import SYN1
from tests.agent.mind.tracker_helpers import make_action, observe_events, select_beliefs

CHORES = """action get(thing), use(thing), rest. kind thing: cup, rag. fluent holding(thing).
intention chore(thing), idling lasts 20s. 0.05 :: get. 0.05 :: use. 0.1 :: rest. 0.1 :: chore. grid 250ms.
0.8 :: plan chore(X): get(X), rest?, use(X). x4 :: rest <- during idling. 0.3 :: rest completes idling.
get(X) initiates holding(X). use(X) terminates holding(X). x0.5 :: get <- holding(_).
"""


def select_actions(events):
    return [event for event in events if isinstance(event, Action)]


def test_sampled_rates_are_the_stationary_ones():
    counts = Counter(event.action for event in sample(parse_model(SYN1), 1, 12_000, 1))
    decay = 1.124
    coupling = np.array([[0, 0.6, 0], [0, 0, 0.8], [0.6, 0, 0]]) * decay
    rates = np.linalg.solve(np.eye(3) - coupling, [0.2, 0.1, 0.3])
    assert [counts["a1"] / 12_000, counts["a2"] / 12_000] == pytest.approx(rates[:2], rel=0.06)


def test_the_sampler_keeps_mental_matches_with_a_time_limit():
    model = parse_model("""action a, h. mental m. 2 :: a. 0 :: h. 0.5 :: m. grid 20ms.
        0.5 :: h <- m then a within 3s decay 1s.""")
    rate = sum(event.action == "h" for event in sample(model, 1, 3000, 1)) / 3000
    assert rate == pytest.approx(0.5 * 0.5 * 2 * (1 - math.exp(-3)), rel=0.12)


@pytest.mark.parametrize("extra", ["", "pace 0.5. tempo after get: x0.2 until 1s, x2."])
def test_beliefs_and_forecasts_are_calibrated_on_sampled_streams(extra):
    model = parse_model(CHORES + extra)
    events = list(sample(model, 1, 5000, 2))
    actions = select_actions(events)
    beliefs = select_beliefs(observe_events(Tracker(model), actions))
    pairs = list(zip(beliefs, actions[1:], strict=False))
    assert np.mean([after.t < belief.next.t for belief, after in pairs]) == pytest.approx(0.5, abs=0.03)
    for name, high in [(name, high) for name in ("get", "use", "rest") for high in (False, True)]:
        gaps = [b.next.p[name] - (a.action == name) for b, a in pairs if (b.next.p[name] > 0.3) == high]
        assert abs(sum(gaps)) <= 2 * math.sqrt(len(gaps))
    hits, last_get_args = [], None
    for before, (belief, after) in zip(actions, pairs, strict=False):
        last_get_args = before.args if before.action == "get" else last_get_args
        if belief.next.action == after.action == "use":
            hits.append((belief.next.args == after.args, last_get_args == after.args))
    forecast_hits, guess_hits = np.mean(hits, axis=0)
    assert forecast_hits >= guess_hits - 0.02 > 0.5
    labels = [event for event in events if isinstance(event, Label) and event.intention == "idling"]
    truth = np.mean([any(x.t <= a.t <= x.until for x in labels) for a in actions])
    assert np.mean([b.intentions.get("idling", 0) for b in beliefs]) == pytest.approx(truth, abs=0.05)


def test_a_seed_fixes_the_sample():
    first, again, other = (list(sample(parse_model(CHORES), 1, 100, seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert all(a.t <= b.t for a, b in pairwise(first))


@pytest.mark.parametrize("extra", ["", "pace 0.5.", "noise drop 0.1, confuse 0.1."])
def test_batch_beliefs_equal_live_beliefs(extra):
    model = parse_model(CHORES + extra)
    actions, program = select_actions(sample(model, 2, 150, 3)), compile_model(model)
    batch = encode_episodes(program, read_episodes(actions))
    live = [
        [sum(p for atom, p in b.intentions.items() if atom.startswith(name)) for name in ("chore", "idling")]
        for b in select_beliefs(observe_events(Tracker(model), actions))
    ]
    assert batch.run_filter(program.tables, active=True).active[batch.actions] == pytest.approx(
        np.array(live), abs=2e-3
    )


@pytest.mark.parametrize("events", [[], [Action("b", 5.0, "rest", by="robot")]])
def test_an_empty_episode_has_a_first_event_and_zero_log_likelihood(events):
    program, episode = compile_model(parse_model(CHORES)), Episode("a", [Action("a", 1.0, "rest")])
    alone, both = (
        encode_episodes(program, episodes) for episodes in ([episode], [episode, Episode("b", events)])
    )
    assert (np.diff(both.stream_starts) > 0).all()
    filtered = both.run_filter(program.tables, draws=20)
    assert filtered.log_likelihood.sum() == alone.run_filter(program.tables).log_likelihood.sum()
    assert all((history["event"] < both.stream_starts[1]).all() for history in filtered.histories)


def test_cached_argument_weights_are_not_reused_by_another_model():
    def compute_likelihood(text):
        program = compile_model(parse_model(text))
        batch = encode_episodes(program, [Episode("s", [make_action(0, "get cup")])])
        return batch.run_filter(program.tables).log_likelihood[0]

    plain, workspace = "action get(thing). kind thing: cup, rag.", get_workspace()[0]
    expected = compute_likelihood(plain)
    for offset in range(6):
        workspace["stamp"] += 100
        compute_likelihood(
            "action get(thing), b, c. kind thing: cup, rag. prefer x99 :: get(cup) <- not last b."
        )
        # With half as many heads, twice the epoch would make the same key.
        workspace["stamp"] = 2 * workspace["arguments"]["instances_epoch"] - offset
        assert compute_likelihood(plain) == expected


def test_the_probabilities_of_all_actions_and_arguments_sum_to_one():
    program = compile_model(
        parse_model("""action put(thing, thing), go. intention i(thing). pace 1. 1 :: i. kind thing: cup, rag.
            plan i(X): put(X, cup), go. x4 :: put(rag, _). x0.2 :: put(_, cup) <- during i.
            prefer x3 :: put(_, rag). 0.1 :: put(cup, _).""")
    )
    object_weights = {"cup": 1, "rag": 1, "unheard_of": 10}
    counts = {"go": 1} | {
        f"put {x} {y}": object_weights[x] * object_weights[y] for x in object_weights for y in object_weights
    }
    batch = encode_episodes(program, [Episode("s", [make_action(0, atom)]) for atom in counts])
    assert np.exp(batch.run_filter(program.tables).log_likelihood) @ list(counts.values()) == pytest.approx(1)
