"""Recovery of the soft kernels that `bench.jitter` generates, with weight 1.5 and decay 1.5."""

import pytest
from msgspec.structs import replace

from agent.learn.corpus import Episode, read_episodes
from agent.learn.counted.bodies import extract_body
from agent.learn.counted.search import discover
from agent.learn.weights.fit import fit_weights
from agent.learn.weights.likelihood import Likelihood
from agent.mind.sampling import sample
from bench.jitter import SECONDS, generate_streams, is_ordered, make_gaussian_kernel, make_logistic_kernel
from rules.compiler.program import compile_model
from rules.load import parse_model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file, format_statement


def learn_model(learn, rules, episodes):
    model = learn(parse_model(f"action a, b, h. {rules}"), episodes)
    assert parse_model(format_rule_file(model.statements)).statements == model.statements
    return model


def get_counted_rules(model):
    return [rule for rule in model.get_statements(s.Rule) if rule.body and rule.effect == "add"]


def compute_log_likelihood(model, episodes):
    return Likelihood.from_episodes(model, episodes).compute_totals([model])[0]


@pytest.mark.parametrize(
    ("kernel", "body", "expected"),
    [
        (make_logistic_kernel(0.3), "b after a soft 1s", (0.3, 0)),
        (make_gaussian_kernel(0.4), "a equal b soft 100ms", (0.4, 0)),
        (make_gaussian_kernel(0.3, 1.0), "a, b, within 2s soft 1s", (0.3, 1.0)),
    ],
)
def test_parameters_of_a_given_kernel_are_fitted(kernel, body, expected):
    (rule,) = get_counted_rules(learn_model(fit_weights, f"h <- {body}.", generate_streams(kernel, 300, 1)))
    assert (rule.body[-1].soft, rule.body[-1].seconds or 0) == pytest.approx(expected, rel=0.25)
    assert (rule.weight, rule.decay) == pytest.approx((1.5, 1.5), rel=0.1)
    assert "soft ±" in rule.note


def test_on_jittered_times_a_soft_order_predicts_better_than_a_hard_one():
    train, test = (generate_streams(is_ordered, 200, seed, jitter=0.25) for seed in (1, 2))
    hard, soft = (learn_model(fit_weights, f"h <- a before b{x}.", train) for x in ("", " soft 1s"))
    assert compute_log_likelihood(soft, test) > compute_log_likelihood(hard, test) + 20


@pytest.mark.parametrize("learn", [fit_weights, discover])
def test_frozen_kernel_is_unchanged(learn):
    frozen = "1 :: h <- a before b soft 2s decay 1s frozen."
    assert frozen in map(
        format_statement,
        learn_model(learn, frozen, generate_streams(make_logistic_kernel(0.3), 30, 1)).statements,
    )


@pytest.mark.parametrize(
    ("kernel", "given", "kind", "soft"),
    [
        (make_logistic_kernel(0.3), "", "then", 0.3),
        (make_logistic_kernel(0.3), "h <- a before b soft 2s.", "before", 0.3),
        (
            make_logistic_kernel(0.3),
            "x1.1 :: a <- last b frozen.",
            "then",
            0.3,
        ),  # takes the search for hidden events
        (make_gaussian_kernel(0.4), "", "equal", 0.4),
        (make_gaussian_kernel(0.4), "h <- a equal b soft 1s.", "equal", 0.4),
        (is_ordered, "", "then", None),
        (is_ordered, "h <- a then b soft 500ms.", "then", None),
        (is_ordered, "x1.1 :: a <- last b frozen.", "then", None),
        (is_ordered, "x1.1 :: a <- last b frozen. h <- a then b soft 500ms.", "then", None),
    ],
)
def test_the_search_softens_an_order_only_if_it_is_soft(kernel, given, kind, soft):
    (rule,) = (
        x
        for x in get_counted_rules(learn_model(discover, given, generate_streams(kernel, 200, 1)))
        if x.head.name == "h"
    )
    assert rule.body == (
        s.Term(kind, (s.Atom("a"), s.Atom("b")), soft=soft and pytest.approx(soft, rel=0.3)),
    )


@pytest.mark.parametrize("given", ["", "x1.1 :: a <- last b frozen."])
def test_order_stays_hard_if_a_soft_one_exceeds_the_row_limit(given):
    filler_rules = "action z. 0 :: z. 1 :: z <- z frozen. " + "1 :: z <- z equal z frozen. " * 31
    model = learn_model(discover, given + filler_rules, generate_streams(make_logistic_kernel(0.3), 60, 1))
    compile_model(model)
    assert not any(term.soft for rule in get_counted_rules(model) for term in rule.body)
    assert any(rule.head.name == "h" and rule.body[0].kind == "then" for rule in get_counted_rules(model))


def test_single_stream_is_split_for_cross_validation():
    shifted = [
        replace(action, t=action.t + 1.7e9 + n * SECONDS)
        for n, episode in enumerate(generate_streams(make_gaussian_kernel(0.4), 100, 1))
        for action in episode.actions
    ]
    (rule,) = get_counted_rules(learn_model(discover, "", [Episode("all", shifted)]))
    assert rule.body[0].soft == pytest.approx(0.4, rel=0.2)


@pytest.mark.parametrize(
    "body",
    [
        "a before b soft 1s, b before h",
        "a before b soft 1s, b before h soft 2s",
        "a before b soft 1s, b before a soft 1s",
        "a then b then h soft 1s, a before h soft 1s",
    ],
)
def test_unrepresentable_soft_bodies_have_no_canonical_form(body):
    model = parse_model(f"action a, b, h, z. z <- {body}.")
    assert extract_body(model, model.statements[-1]) is None


def test_likelihood_with_a_mental_event_peaks_at_the_true_softness():
    text = "action a, b. mental m. grid 250ms. hypotheses 16. 0.5 :: a. 0.05 :: b. 0.15 :: m."
    models = [
        parse_model(f"{text} 3 :: b <- m then a soft {x}s decay 1.5s.") for x in (0.1, 0.7, 5, 0.7 + 1e-8)
    ]
    episodes = read_episodes(sample(models[1], 200, 20.0, 0), (0.0, 20.0))
    sharp, true, vague, perturbed = Likelihood.from_episodes(models[1], episodes).compute_totals(models)
    assert true > max(sharp, vague) + 10
    assert perturbed == pytest.approx(true, abs=1e-4)
