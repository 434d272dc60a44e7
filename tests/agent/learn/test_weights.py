import numpy as np
import pytest

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode, read_episodes
from agent.learn.weights.fit import fit_weights
from agent.learn.weights.likelihood import Likelihood
from agent.learn.weights.parameters import ParameterVector
from agent.learn.weights.scoring import compute_derivatives
from agent.mind.sampling import sample
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import Action, Label
from rules.load import parse_model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file, format_statement

HIDDEN = """action a, b. mental m. grid 250ms.
0.4 :: a. 0.1 :: b. 0.1 :: m. 0.5 :: m <- a decay 1s. 1.5 :: b <- m decay 1s."""
TEA = """action boil, pour, wander. intention tea lasts {lasts}s.
0.02 :: boil. 0.02 :: pour. 0.2 :: wander. {onset} :: tea. {rate} :: plan tea: boil, pour."""


def sample_episodes(text, streams, seconds=20.0):
    return read_episodes(sample(parse_model(text), streams, seconds, seed=3), (0.0, seconds))


def find_rule(model, head, *body):
    def list_body_names(x):
        return tuple(atom.name for term in x.body for atom in term.atoms)

    return next(x for x in model.get_statements(s.Rule) if x.head.name == head and list_body_names(x) == body)


def compute_log_likelihood(model, episodes):
    return Likelihood.from_episodes(model, episodes).compute_totals([model])[0]


def test_an_omitted_base_rate_is_events_over_time():
    episodes = sample_episodes("action a. 0.7 :: a.", 50)
    rate = sum(len(episode.actions) for episode in episodes) / (50 * 20)
    assert find_rule(fit_weights(parse_model("action a."), episodes), "a").weight == pytest.approx(
        rate, rel=0.01
    )


def test_weights_decays_and_factors_are_recovered():
    true = "action a, b, c. 0.4 :: a. 0.2 :: b. 0.2 :: c. 0.9 :: b <- a decay 500ms. x4 :: c <- last b."
    fitted = fit_weights(
        parse_model("action a, b, c. b <- a. x1.5 :: c <- last b."), sample_episodes(true, 300)
    )
    assert find_rule(fitted, "b", "a").weight == pytest.approx(0.9, rel=0.15)
    assert find_rule(fitted, "b", "a").decay == pytest.approx(0.5, rel=0.15)
    assert find_rule(fitted, "c", "b").weight == pytest.approx(4, rel=0.15)


def test_with_events_hidden_the_fit_is_as_likely_as_the_truth():
    episodes = sample_episodes(HIDDEN, 150)
    fitted = fit_weights(parse_model("action a, b. mental m. grid 250ms. m <- a. b <- m."), episodes)
    assert (
        compute_log_likelihood(fitted, episodes) > compute_log_likelihood(parse_model(HIDDEN), episodes) - 3
    )
    caused = find_rule(fitted, "b", "m")
    assert caused.weight * caused.decay == pytest.approx(1.5, rel=0.3)


@pytest.mark.parametrize("labelled", [1.0, 0.5, 0.0])
def test_a_plan_is_fitted_with_all_some_or_no_labels(labelled):
    episodes = sample_episodes(TEA.format(lasts=30, onset=0.05, rate=1), 60, 100.0)
    for episode in episodes[int(labelled * len(episodes)) :]:
        episode.labels.clear()
    fitted = fit_weights(parse_model(TEA.format(lasts=30, onset=0.01, rate=0.3)), episodes)
    assert fitted.get_statements(s.Plan)[0].weight == pytest.approx(1, rel=0.25)
    assert find_rule(fitted, "tea").weight == pytest.approx(0.05, rel=0.3)


def test_labels_constrain_only_if_they_name_an_intention():
    model = parse_model(TEA.format(lasts=30, onset=0.05, rate=1))
    actions = [Action("x", float(t), name) for t, name in enumerate(["wander", "boil", "pour", "wander"])]
    free, foreign, named = (
        compute_log_likelihood(model, [Episode("x", actions, labels)])
        for labels in ([], [Label("x", 0, 0.5, "nap")], [Label("x", 0, 0.5, "tea")])
    )
    assert foreign == free > named


def test_tempo_pace_and_noise_move_towards_the_truth():
    text = "action a, b. pace {}. noise confuse {}. 1 :: a frozen. 0 :: b. tempo: x{} until 1s, x1."
    fitted = fit_weights(parse_model(text.format(1, 0.05, 1)), sample_episodes(text.format(2, 0.3, 0.2), 100))
    early, late = fitted.get_statements(s.Tempo)[0].factors
    assert fitted.noise.confuse == pytest.approx(0.3, abs=0.06)
    assert fitted.settings.pace * late == pytest.approx(2, rel=0.15)
    assert early / late == pytest.approx(0.2, rel=0.2)
    assert find_rule(fitted, "b").weight == 0


def test_order_comments_and_frozen_rules_survive_and_the_file_reads_back():
    given = parse_model("action a, b.\n0.12345 :: a <- b decay 2s frozen.\nb <- a.  # mine\n0.3 :: a.\n")
    episodes = sample_episodes(HIDDEN, 20)
    fitted = fit_weights(fit_weights(given, episodes), episodes)
    assert format_statement(fitted.statements[1]) == "0.12345 :: a <- b decay 2s frozen."
    assert [x.head.name for x in fitted.get_statements(s.Rule)] == ["a", "b", "a", "b"]
    learned = find_rule(fitted, "b", "a")
    assert learned.weight == float(f"{learned.weight:.3g}")
    assert learned.note.count("fit:") == 1
    assert parse_model(format_rule_file(fitted.statements)).statements == fitted.statements


def test_a_grid_too_coarse_is_made_finer():
    fitted = fit_weights(parse_model(HIDDEN.replace("250ms", "4s")), sample_episodes(HIDDEN, 60))
    assert fitted.settings.grid <= 0.5


def test_waits_and_arrivals_add_up_to_the_trackers_likelihood():
    model = parse_model(HIDDEN)
    for episodes in (sample_episodes(HIDDEN, 5), read_episodes(sample(model, 5, 20, 0))):
        likelihood, program = Likelihood.from_episodes(model, episodes), compile_model(model)
        whole = encode_episodes(program, likelihood.episodes).run_filter(program.tables).log_likelihood
        np.testing.assert_allclose(likelihood.compute_by_event([model])[0].sum(axis=1), whole, atol=1e-9)
        np.testing.assert_allclose(
            likelihood.take_events(30).compute_by_event([model])[0].sum(axis=1), whole[:30], atol=1e-9
        )


def test_the_gradient_of_a_log_rate_is_events_less_exposure():
    model, episodes = parse_model("action a. 2 :: a."), sample_episodes("action a. 0.7 :: a.", 5)
    vector, likelihood = ParameterVector(model), Likelihood.from_episodes(model, episodes)
    derivatives = compute_derivatives(
        vector, likelihood, vector.values, likelihood.compute_by_event([model])[0]
    )
    events = sum(len(episode.actions) for episode in episodes)
    assert derivatives.gradient[0] == pytest.approx(events - 2 * 100, rel=1e-4)
    assert derivatives.errors[0] == pytest.approx(events**-0.5, rel=0.01)


def test_recordings_without_the_models_actions_are_refused():
    with pytest.raises(UserError, match="none of the model's actions"):
        fit_weights(parse_model("action wave."), sample_episodes(HIDDEN, 2))


def test_a_likelihood_does_not_depend_on_the_model_run_before():
    text = TEA.format(lasts=30, onset=0.05, rate=1)
    model, driven = parse_model(text), parse_model(text + " 2 :: tea <- wander decay 60s.")
    totals = Likelihood.from_episodes(model, sample_episodes(text, 5)).compute_totals(
        [model, model, *[driven] * 4, model, model]
    )
    assert totals[0] == totals[-1] == totals[-2]
