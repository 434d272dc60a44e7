from itertools import product
from random import Random

import msgspec
import numpy as np
import pytest

from agent.learn.corpus import Episode, read_episodes
from agent.learn.counted.bodies import (
    Body,
    build_terms,
    extract_body,
    is_expressible,
    list_neighbours,
    make_body,
)
from agent.learn.counted.changes import RuleChange, group_into_stages
from agent.learn.counted.master import HeadEvents
from agent.learn.counted.observed import build_initial_solution
from agent.learn.counted.search import discover
from agent.learn.counted.timeline import EventTimeline
from agent.learn.weights.likelihood import Likelihood
from agent.mind.sampling import sample
from rules.events import Action
from rules.load import build_model, parse_model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file, format_statement

NAMES = ["a", "b", "c"]
BASES = "action a, b, c, d. 0.4 :: a. 0.4 :: b. 0.4 :: c. 0.1 :: d. "


def sample_episodes(text, streams, seed=0):
    return read_episodes(sample(parse_model(text), streams, 20.0, seed), (0.0, 20.0))


def get_rule_forms(model):
    model = parse_model(model) if isinstance(model, str) else model
    return {(rule.head.name, extract_body(model, rule)) for rule in model.get_statements(s.Rule) if rule.body}


def make_dense_episodes(seed):
    """Return episodes with tied times and enough events to reach the count limit."""
    random = Random(seed)
    streams = [sorted(round(random.uniform(0, 6), 1) for _ in range(n)) for n in (0, 1, 12, 70)]
    return [
        Episode(str(n), [Action(str(n), t, random.choice(NAMES)) for t in times], window=(0.0, 8.0))
        for n, times in enumerate(streams)
    ]


def test_batch_counts_give_the_filter_likelihood_for_every_body():
    base_model = parse_model("action a, b, c. 0.3 :: a. 0.2 :: b. 0.1 :: c.")
    bodies = {Body(("a",))}
    for _ in range(2):
        bodies |= {other for body in bodies for other in list_neighbours(body, NAMES, has_ties=True)}
    written = sorted(body for body in bodies if is_expressible(base_model, body))
    assert len(written) > 100 and any(body.equal for body in written)
    written += [body._replace(soft=0.08) for body in written[::4] if body.order or body.equal]
    episodes = make_dense_episodes(0)
    likelihood, timeline = (
        Likelihood.from_episodes(base_model, episodes),
        EventTimeline.from_episodes(NAMES, episodes),
    )
    for body, head in product(written, "ac"):
        model = build_model(
            [*base_model.statements, s.Rule("add", s.Atom(head), build_terms(body), 0.7, 1.3)]
        )
        rates = [build_initial_solution(model, HeadEvents(timeline, name)).rates for name in NAMES]
        actual = sum(np.log(rate[:-1]).sum() - rate[-1] for rate in rates)
        assert actual == pytest.approx(likelihood.compute_totals([model])[0], rel=1e-7), format_statement(
            model.statements[-1]
        )


def test_equivalent_bodies_have_one_canonical_form():
    spellings = ("d <- a then b then c.", "d <- c after b, a before b.", "d <- c, b, a, a then b, b then c.")
    assert len({frozenset(get_rule_forms(BASES + text)) for text in spellings}) == 1
    assert get_rule_forms(BASES + "d <- a, a before d.") == {("d", make_body(("a",)))}


@pytest.mark.parametrize("body", ["a", "a, b", "b then a", "a then b then c", "a then c, b", "a then a"])
def test_search_recovers_exactly_the_generating_rule(body):
    expected = f"{BASES} 0.8 :: d <- {body} decay 1s."
    fitted = discover(parse_model("action a, b, c, d."), sample_episodes(expected, 400))
    assert get_rule_forms(fitted) == get_rule_forms(expected)
    assert (fitted.statements[-1].weight, fitted.statements[-1].decay) == pytest.approx((0.8, 1), rel=0.3)
    assert parse_model(format_rule_file(fitted.statements)).statements == fitted.statements


def test_simultaneous_events_give_equal():
    random, episodes = Random(1), []
    for episode in sample_episodes(BASES, 150):
        events = list(episode.actions)
        for t in (x.t for x in episode.actions if x.action == "a" and random.random() < 0.4):
            events += [Action("x", t, "b"), Action("x", min(t + random.expovariate(1), 20.0), "d")]
        episodes.append(Episode("x", sorted(events, key=lambda x: x.t), window=(0.0, 20.0)))
    fitted = get_rule_forms(discover(parse_model("action a, b, c, d."), episodes))
    assert {form for form in fitted if form[0] == "d"} == get_rule_forms(BASES + "d <- a equal b.")


def test_independent_actions_give_no_rules():
    assert not get_rule_forms(discover(parse_model("action a, b, c, d."), sample_episodes(BASES, 300)))


def test_templates_are_edited_or_removed_and_frozen_rules_are_kept():
    frozen = "0.001234 :: b <- c then c decay 3s frozen."
    templates = parse_model(f"action a, b, c, d. d <- b then a, c. a <- c. {frozen}")
    fitted = discover(templates, sample_episodes(BASES + "0.8 :: d <- a then b decay 1s.", 400))
    assert get_rule_forms(fitted) == get_rule_forms(f"{BASES} d <- a then b. {frozen}")
    assert frozen in map(format_statement, fitted.statements)


def test_search_handles_unix_times_and_long_gaps_without_a_window():
    expected = BASES + "0.8 :: d <- a decay 1s."
    episodes = [
        Episode(x.stream, [msgspec.structs.replace(a, t=a.t + 1.7e9 + 1e6 * n) for a in x.actions])
        for n, x in enumerate(sample_episodes(expected, 200))
    ]
    assert get_rule_forms(discover(parse_model("action a, b, c, d."), episodes)) == get_rule_forms(expected)
    joined = Episode("all", [action for episode in episodes for action in episode.actions])
    fitted = discover(parse_model("action a, b, c, d, never."), [joined])
    assert get_rule_forms(expected) <= get_rule_forms(fitted)
    assert np.isfinite(Likelihood.from_episodes(fitted, [joined]).compute_totals([fitted])[0])


@pytest.mark.parametrize("text", ["action a, b.", "action a, b. mental m. m <- a. b <- m."])
def test_search_accepts_a_single_action(text):
    assert not get_rule_forms(discover(parse_model(text), [Episode("x", [Action("x", 5.0, "a")])]))


def test_template_on_a_latent_event_is_corrected():
    start = "action a, b. mental m. grid 250ms. "
    expected = start + "0.5 :: a. 0.05 :: b. 0.15 :: m. 3 :: b <- m then a decay 1.5s."
    assert get_rule_forms(
        discover(parse_model(start + "b <- m. a <- b."), sample_episodes(expected, 150))
    ) == get_rule_forms(expected)


def test_changes_are_staged_as_edits_then_rules_then_deactivations():
    model = parse_model("action a, b. mental m. m <- a. b <- m. a <- b.")
    into, out, plain = (i for i, x in enumerate(model.statements) if isinstance(x, s.Rule))
    edits = [
        RuleChange("m", into, Body(("b",))),
        RuleChange("b", out, make_body(("m", "a"), ((0, 1),))),
    ]
    others = [
        RuleChange("b", None, Body(("a",))),
        RuleChange("a", plain, None),
        RuleChange("m", into, None),
    ]
    deactivations = [RuleChange("b", out, None), RuleChange("b", out, Body(("a",)))]
    assert group_into_stages(model, deactivations + others + edits) == (edits, others, deactivations)


@pytest.mark.parametrize("expected", ["1.5 :: m <- a decay 500ms. 3 :: b <- m then c decay 1s.", "b <- c."])
def test_unused_mental_event_is_kept_only_if_it_improves_the_fit(expected):
    start = "action a, b, c. mental m. grid 250ms. "
    expected = start + "0.3 :: a. 0.05 :: b. 0.6 :: c. 0.05 :: m. " + expected
    assert get_rule_forms(
        discover(parse_model(start + "m <- a. b <- c."), sample_episodes(expected, 80))
    ) == get_rule_forms(expected)


def test_unsearchable_rules_keep_their_bodies():
    factor = "x3 :: c <- last b. "
    expected = BASES + factor + "0.8 :: d <- a decay 1s."
    fitted = discover(parse_model("action a, b, c, d. x1.2 :: c <- last b."), sample_episodes(expected, 100))
    assert get_rule_forms(fitted) == get_rule_forms(expected)
    assert next(x.weight for x in fitted.get_statements(s.Rule) if x.effect == "multiply") == pytest.approx(
        3, rel=0.2
    )
