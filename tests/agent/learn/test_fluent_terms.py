import random

from agent.learn.corpus import read_episodes
from agent.learn.fit import fit
from rules.events import Action, Fact
from rules.load import parse_model
from rules.syntax import nodes as s


def generate_weather_events():
    """Only the observed weather tells who will open an umbrella."""
    rng = random.Random(0)
    for day in range(12):
        for t in range(40):
            if t % 2 == 0:
                raining = rng.random() < 0.5
                yield Fact(f"day-{day}", t - 0.5, "raining", raining)
            weights = (8, 1, 1) if raining else (1, 5, 4)
            yield Action(f"day-{day}", t, rng.choices(("shelter", "walk", "look"), weights)[0])


def test_fit_finds_rules_on_the_fluents_that_it_is_given():
    given = parse_model("action shelter, walk, look. fluent raining, dry. dry holds when not raining.")
    model = fit(read_episodes(generate_weather_events()), given)
    factor = {"raining": 1.0, "dry": 1.0}
    for rule in model.get_statements(s.Rule):
        if rule.effect == "multiply" and len(rule.body) == 1 and rule.body[0].kind == "atom":
            factor[rule.body[0].atoms[0].name] *= model.get_weight(rule) ** (
                1 if rule.head.name == "shelter" else -0.5
            )
    assert factor["raining"] / factor["dry"] > 10  # it is 36 in truth
    assert model.get_statements(s.Derived) == given.get_statements(s.Derived)
