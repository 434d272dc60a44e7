import cmath
import math
import random

import numpy as np
import pytest
from msgspec.structs import replace

from agent.learn.batch import encode_episodes
from agent.learn.corpus import read_episodes
from agent.learn.features.evaluate import RelationOverrides
from agent.learn.fit import fit
from agent.learn.scenes import delay_relations, derive_relations
from agent.learn.spatial import column_search
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from agent.learn.spatial.gains import estimate_rule_gains, replace_rules
from agent.learn.spatial.generator import RuleGenerator
from agent.learn.spatial.geometry import SceneGeometry, iterate_update_times
from agent.learn.spatial.kernels import fit_kernels
from agent.learn.spatial.selection import simplify_rules
from agent.learn.spatial.terms import list_candidate_terms
from agent.mind.tracker import Tracker
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import Action, Fact, Label
from rules.load import parse_model
from rules.scenes import Entity, Scene
from rules.space.layout import Layout
from rules.syntax import nodes as s
from rules.syntax.printer import format_body, format_rule_file


def generate_reported_episodes(n, seed=0):
    """x6 :: wave <- lit, last nod.   x0.2 :: nod <- noisy.   Both fluents are uncertain."""
    rng, events, last = random.Random(seed), [], None
    for t in range(n):
        p = {name: rng.choice([0, 0, 0.3, 0.7, 1]) for name in ("lit", "noisy", "cold")}
        for name, probability in p.items():
            events += [Fact("ann", t, name, False), Fact("ann", t, name, True, p=probability)]
        rates = {"wave": 1 + 5 * p["lit"] * (last == "nod"), "nod": 2 * (1 - 0.8 * p["noisy"]), "wait": 1}
        [last] = rng.choices(list(rates), list(rates.values()))
        events.append(Action("ann", t + 0.5, last))
    return read_episodes(events)


def generate_tracks(scenes, seed=0, labelled=False):
    """People pass a ball and a cone, and kick eight times as readily within 3 m of the ball."""
    rng, items = random.Random(seed), []
    for n in range(scenes):
        ball, cone = (complex(rng.uniform(-4, 4), rng.uniform(-4, 4)) for _ in range(2))
        speed, action = cmath.rect(1, rng.uniform(0, math.tau)), None
        if labelled:
            goal, target = rng.choice([("play", ball), ("tidy", cone)])
            speed = target / abs(target)
            items.append(Label(f"s{n}:1", 0, 9, goal))
        for frame in range(12):
            t, position = frame / 4, speed * (frame / 4 - 3 * labelled)
            entities = {"1": ("person", position), "b": ("ball", ball), "c": ("cone", cone)}
            items += [Action(f"s{n}:1", t, action)] if action else []
            items.append(
                Scene(f"s{n}", t, tuple(Entity(i, k, z.real, z.imag) for i, (k, z) in entities.items()))
            )
            near = 1 / (1 + math.exp((abs(ball - position) - 3) / 0.25))
            [action] = rng.choices(["kick", "look", "wait"], [0.4 * (1 + 7 * near), 1, 1])
    return items


def fit_recorded(items, text=None):
    given = parse_model(text) if text else None
    return fit(read_episodes(derive_relations(items, given)), given, recorded=items)


def get_factors(model):
    rules = [
        x
        for x in model.get_statements(s.Rule)
        if x.effect == "multiply" and model.get_sort(x.head) == "action"
    ]
    return {f"{x.head.name} <- {format_body(x.body)}": x.weight for x in rules}


def build_features(world, episodes):
    n = sum(len(episode.actions) for episode in episodes)
    features = ConjunctionFeatures(
        world, episodes, list_candidate_terms(world, episodes, []), np.arange(n), {}
    )
    indices = {format_body((term,)): t for t, term in enumerate(features.terms)}
    names = world.get_names("action")
    chosen = np.array([names.index(a.action) for episode in episodes for a in episode.actions])
    start = ChoiceModel.from_base_rates(chosen, np.zeros((len(names), n), np.float32))

    def fit_rules(*rules):
        added = [
            ChoiceRule(names.index(head), tuple(sorted(map(indices.get, body)))) for head, *body in rules
        ]
        return start.add_columns(added, features.get_columns([column.body for column in added])).fit_weights()

    return features, fit_rules


FLUENTS = "action wave, nod, wait. fluent lit, noisy, cold."
SPACE = """action kick, look, wait. spatial near. spatial in_front. spatial in_zone.
           zone pitch: (0, -9), (9, -9), (9, 9), (0, 9)."""


@pytest.mark.parametrize("search", ["columns", "transformer"])
def test_both_searches_find_rules_over_uncertain_fluents(search):
    model = fit(generate_reported_episodes(4000), parse_model(FLUENTS), search=search)
    assert get_factors(model) == pytest.approx({"wave <- lit, last nod": 6, "nod <- noisy": 0.2}, rel=0.2)


def test_the_choice_model_gives_the_trackers_own_likelihood():
    world = parse_model(SPACE)
    episodes = read_episodes(derive_relations(generate_tracks(20), world))
    features, fit_rules = build_features(world, episodes)
    found = fit_rules(
        ("kick", "near(O)", "in_front(O)", "last look"), ("look", "in_zone(pitch)", "not near(ball)")
    )
    heads = [s.Atom(world.get_names("action")[column.head]) for column in found.columns]
    rules = [
        s.Rule("multiply" if column.body else "add", head, features.get_body(column.body), math.exp(log))
        for head, column, log in zip(heads, found.columns, found.log_factors, strict=True)
    ]

    def compute_tracker_likelihood(text):
        program = compile_model(parse_model(f"{SPACE} pace 1. {text}"))
        batch = encode_episodes(program, episodes)
        return batch.run_filter(program.tables).log_likelihood[batch.actions]

    gain = compute_tracker_likelihood(format_rule_file(rules)) - compute_tracker_likelihood(
        "x1 :: kick <- near, in_front, in_zone."
    )
    expected = np.log(3 * found.probabilities[found.chosen, np.arange(len(gain))])
    assert expected.std() > 0.05
    assert gain == pytest.approx(expected, abs=1e-3)


def test_scene_geometry_agrees_with_the_trackers_relations():
    world, items = parse_model(SPACE), generate_tracks(20)
    episodes = [delay_relations(episode) for episode in read_episodes(derive_relations(items, world))]
    features, layout = build_features(world, episodes)[0], Layout(world)
    scenes = [item for item in items if isinstance(item, Scene)]
    geometry = SceneGeometry(layout, features.program.names, scenes, list(iterate_update_times(episodes)))
    relations = np.array([features.program.names.predicate[name] for name in layout.kernels])
    probabilities = np.stack([geometry.compute_probabilities(*pair) for pair in layout.kernels.items()])
    bodies = [(term,) for term in features.terms]
    overrides = features.evaluate_bodies(
        bodies, RelationOverrides(relations, geometry.objects, probabilities)
    )
    assert 0 < np.abs(overrides - features.evaluate_bodies(bodies)).max() <= 0.05


def test_redundant_rules_are_merged():
    features, fit_rules = build_features(parse_model(FLUENTS), generate_reported_episodes(3000))
    split = ("nod", "noisy", "cold"), ("nod", "noisy", "not cold")
    simplified = simplify_rules(fit_rules(*split, ("wave", "lit"), ("wave", "lit", "not last nod")), features)
    assert {format_body(features.get_body(simplified.columns[j].body)) for j in simplified.rules} == {
        "noisy",
        "lit, last nod",
    }


def test_complementary_negations_merge_into_one_positive_term():
    features, fit_rules = build_features(parse_model(FLUENTS), generate_reported_episodes(3000))
    simplified = simplify_rules(
        fit_rules(("nod", "cold", "not noisy"), ("nod", "not noisy", "not cold")), features
    )
    assert [format_body(features.get_body(simplified.columns[j].body)) for j in simplified.rules] == ["noisy"]


def test_a_rule_is_credited_with_the_rules_that_it_makes_redundant():
    features, fit_rules = build_features(parse_model(FLUENTS), generate_reported_episodes(4000))
    patched, true = fit_rules(("wave", "noisy"), ("wait", "noisy")), fit_rules(("nod", "noisy"))
    (evidence,) = estimate_rule_gains(patched, true.columns[-1:], features)
    assert set(evidence.displaced) == set(patched.columns[-2:])
    assert replace_rules(patched, true.columns[-1], evidence.displaced, features).columns == true.columns


def test_the_generator_extends_a_prompt():
    rng, prompt = np.random.default_rng(0), ChoiceRule(2, (1, 4))
    sampled = RuleGenerator(np.full(9, 0.5, np.float32), 3, rng).sample_rules(
        np.ones((200, 9), np.float32), [prompt] * 200
    )
    assert all(x.head == 2 and {*x.body} > {1, 4} for x in sampled)
    assert {t for x in sampled for t in x.body} == set(range(9))


def test_labels_that_lie_in_one_fold_are_enough():
    items = [x for x in generate_tracks(10, labelled=True) if not isinstance(x, Label) or x.stream == "s0:1"]
    assert len(fit_recorded(items).get_names("intention")) == 1


def test_labelled_tracks_get_the_factorized_model_only_where_it_predicts_better():
    def replace_actions(items, choose):
        return [replace(x, action=choose(x)) if isinstance(x, Action) else x for x in items]

    rng, items = random.Random(0), generate_tracks(150, labelled=True)
    goals, names = {x.stream: x.intention for x in items if isinstance(x, Label)}, list("abcdef")

    def choose_noisy_action(x):
        step = round(4 * x.t) * (1 if goals[x.stream] == "play" else -1)
        return rng.choice(names) if rng.random() < 0.3 else names[step % 6]

    noisy = fit_recorded(replace_actions(items, choose_noisy_action))
    assert noisy.noise.confuse == pytest.approx(0.3, abs=0.1)
    assert any(x.effect == "hint" and "in_front" in format_body(x.body) for x in noisy.get_statements(s.Rule))
    assert list(get_factors(fit_recorded(items))) == ["kick <- near(ball)"]


def test_an_action_with_an_object_is_fitted_beside_objects_of_other_kinds():
    plan = "action reach(place). zone spot: (-9, -9), (9, -9), (9, 0), (-9, 0). in_zone(P) performs reach(P)."
    assert "reach" in fit_recorded(generate_tracks(40, labelled=True), f"{plan} spatial near.").get_names(
        "action"
    )


def test_tracks_give_a_rule_with_its_kernel_and_the_tracker_runs_it():
    model = parse_model(format_rule_file(fit_recorded(generate_tracks(200)).statements))
    assert get_factors(model) == pytest.approx({"kick <- near(ball)": 8}, rel=0.25)
    assert Layout(model).kernels["near"].edge == pytest.approx(3, abs=0.3)

    def get_kick_probability(distance):
        tracker = Tracker(model)
        tracker.observe(Scene("s", 0, (Entity("1", "person", 0, 0), Entity("b", "ball", distance, 0))))
        return tracker.observe(Action("s:1", 0.25, "look"))[0].next.p["kick"]

    assert get_kick_probability(1) > 0.5 > 0.25 > get_kick_probability(6)


def test_a_right_kernel_is_not_replaced_by_a_narrower_one_and_a_larger_factor():
    world, items = parse_model(SPACE), generate_tracks(60)
    episodes = [delay_relations(episode) for episode in read_episodes(derive_relations(items, world))]
    (features, fit_rules), layout = build_features(world, episodes), Layout(world)
    scenes = [item for item in items if isinstance(item, Scene)]
    geometry = SceneGeometry(layout, features.program.names, scenes, list(iterate_update_times(episodes)))
    true = fit_rules(("kick", "in_front(ball)")).replace_weights(np.log([0.4, 1, 1, 5]))
    for seed in range(20):
        draws = np.random.default_rng(seed).random(features.row_count)
        chosen = (draws > true.probabilities.cumsum(axis=0)[:-1]).sum(axis=0)
        before = ChoiceModel(chosen, true.offset, true.columns, true.features, true.log_factors).fit_weights()
        moved, after = fit_kernels(before, features, geometry, layout.kernels)
        assert not moved
        assert math.exp(after.log_factors[-1]) == pytest.approx(math.exp(before.log_factors[-1]), rel=0.1)


@pytest.mark.parametrize(
    "text", ["spatial near 2m frozen.", "spatial near 2m. fluent close. close holds when near(ball)."]
)
def test_a_kernel_that_is_frozen_or_relied_on_stays(text):
    model = fit_recorded(generate_tracks(60), f"action kick. {text}")
    assert get_factors(model)
    assert Layout(model).kernels["near"].edge == 2


def test_a_frozen_rule_is_not_learned_twice():
    model = fit(
        generate_reported_episodes(4000),
        parse_model(FLUENTS + " x0.2 :: nod <- noisy frozen."),
        search="columns",
    )
    assert get_factors(model) == {"nod <- noisy": 0.2, "wave <- lit, last nod": pytest.approx(6, rel=0.25)}


def test_labelled_tracks_give_hints_from_where_people_walk():
    model = fit_recorded(generate_tracks(60, labelled=True))
    hints = [x for x in model.get_statements(s.Rule) if x.effect == "hint" and x.body]
    towards = {"play": "in_front(ball)", "tidy": "in_front(cone)"}
    assert any(x.weight > 5 and towards.get(x.head.name, "?") in format_body(x.body) for x in hints)


def test_actions_that_depend_on_nothing_seldom_give_a_rule():
    world = parse_model(SPACE)
    features = build_features(world, read_episodes(derive_relations(generate_tracks(40), world)))[0]
    offset, rng = np.zeros((2, features.row_count), np.float32), np.random.default_rng(0)
    starts = (
        ChoiceModel.from_base_rates(rng.integers(2, size=features.row_count), offset) for _ in range(20)
    )
    assert (
        sum(len(column_search.search_rules(start, features, lambda _: None).rules) for start in starts) <= 1
    )


def test_a_search_refuses_to_discard_written_rules():
    with pytest.raises(UserError, match="learns rules afresh"):
        fit(generate_reported_episodes(20), parse_model(FLUENTS + " x2 :: nod <- lit."), search="columns")
