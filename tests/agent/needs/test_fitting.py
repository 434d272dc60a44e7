from random import Random

import pytest

from agent.learn.corpus import read_episodes
from agent.learn.needs import (
    NeedOffer,
    OfferScores,
    compute_baseline_offers,
    fit_needs,
    replay_offers,
    score_offers,
)
from rules.errors import UserError
from rules.events import Action
from tests.agent.needs.households import (
    HORIZON,
    LEAD_TIME,
    START,
    fit_builds,
    fit_routines,
    generate_builds,
    generate_noise,
    generate_routines,
)


def score_model(model, events, waste_cost=1.0):
    offers = replay_offers(model, read_episodes(events), waste_cost)
    actions = [event for event in events if isinstance(event, Action)]
    return score_offers(offers, actions, model.action, model.lead_time, model.horizon, waste_cost)


def generate_cues(count, seed):
    """A hint is right 65% of the time. A confirmation follows in time if it is, and inactivity if not."""
    random, actions = Random(seed), []
    for index in range(count):
        t = 2000.0 * index
        actions.append(Action("home", t, "hint"))
        if random.random() < 0.65:
            actions += Action("home", t + 100, "confirm"), Action("home", t + 170, "pick_up", ("cup",))
    return actions


@pytest.mark.parametrize("waste_cost", [0.25, 1, 4])
def test_planted_routines_are_served(waste_cost):
    scores = score_model(fit_routines(), generate_routines(100, seed=1), waste_cost)
    assert scores.net_utility > 0.9
    assert scores.mean_p == pytest.approx(scores.precision, abs=0.1)


def test_listed_parts_are_served_before_their_attachment_begins():
    assert score_model(fit_builds(), generate_builds(20, seed=1)).net_utility > 0.8


def test_an_offer_waits_for_a_surer_cue():
    scores = score_model(
        fit_needs(read_episodes(generate_cues(300, 0)), "pick_up", 60, 600), generate_cues(100, 1)
    )
    assert (scores.precision, scores.recall) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_no_offer(seed):
    model = fit_needs(read_episodes(generate_noise(600, seed)), "pick_up", LEAD_TIME, HORIZON)
    assert replay_offers(model, read_episodes(generate_noise(600, seed + 10))) == []


def test_default_durations_suit_the_data():
    model = fit_needs(read_episodes(generate_builds(60)), "attach")
    assert (model.lead_time, model.horizon) == (10, 100)
    assert score_model(model, generate_builds(20, seed=1)).net_utility > 0.8


def test_fitting_is_deterministic():
    model = fit_needs(read_episodes(generate_routines(200)), "pick_up", LEAD_TIME, HORIZON)
    assert model.to_bytes() == fit_routines().to_bytes()


@pytest.mark.parametrize(
    "actions",
    [
        [Action(f"person{index}", 0.0, "pick_up", ("cup",)) for index in range(5)],
        [Action("home", 0.0, "pick_up", (f"item{index}",)) for index in range(200)],
        [Action("home", START + 700 * index, "pick_up", (f"item{index}",)) for index in range(6)],
    ],
    ids=["single_actions", "one_instant", "no_repetition"],
)
def test_degenerate_data_get_no_offer(actions):
    episodes = read_episodes(actions)
    assert replay_offers(fit_needs(episodes, "pick_up", LEAD_TIME, HORIZON), episodes) == []


@pytest.mark.parametrize(
    ("count", "arguments", "message"),
    [
        (50, ("grab",), "no action 'grab'.*enter, pick_up"),
        (0, ("pick_up",), "no action 'pick_up'"),
        (50, ("pick_up", 600, 60), "lead_time=600 s must be"),
        (50, ("pick_up", -1, 60), "lead_time=-1 s must be"),
        (2, ("pick_up", 60, 600), "fitting requires 5"),
    ],
)
def test_unusable_input_gets_an_error(count, arguments, message):
    with pytest.raises(UserError, match=message):
        fit_needs(read_episodes(generate_routines(count)), *arguments)


def test_scorer_counts_each_need_once():
    actions = [Action("home", t, "pick_up", ("cup#1",)) for t in (100, 120, 300, 500)]  # 120 is a repeat
    offers = [
        NeedOffer("home", 50, "cup#2", 0.9),  # useful, exactly one horizon early
        NeedOffer("home", 80, "cup", 0.9),  # already served
        NeedOffer("home", 105, "cup", 0.9),  # for the repeat
        NeedOffer("home", 270, "cup", 0.5, cancelled_at=275),
        NeedOffer("home", 295, "cup", 0.5),  # within the lead time
        NeedOffer("away", 480, "cup", 0.5),
        NeedOffer("home", 490, "cup", 0.7, cancelled_at=500),  # useful, exactly one lead time early
    ]
    expected = OfferScores(3, 7, 2, -1, 2 / 7, 2 / 3, pytest.approx(0.7), 30)
    assert score_offers(offers, actions, "pick_up", 10, 50) == expected
    assert score_offers([], [], "pick_up", 10, 50) == OfferScores(0, 0, 0, None, None, None, None, None)


def test_baseline_serves_what_the_last_action_foretells():
    training, actions = read_episodes(generate_routines(200)), generate_routines(50, seed=1)
    offers = compute_baseline_offers(training, read_episodes(actions), "pick_up", LEAD_TIME, HORIZON)
    assert score_offers(offers, actions, "pick_up", LEAD_TIME, HORIZON).net_utility == 1
