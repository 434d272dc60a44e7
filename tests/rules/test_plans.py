import random
from itertools import permutations

import pytest

from rules.compiler.plans import build_automaton
from rules.syntax.nodes import Atom, Steps

MAX_LENGTH = 5


def concatenate_languages(languages):
    result = {""}
    for language in languages:
        result = {a + b for a in result for b in language if len(a + b) <= MAX_LENGTH}
    return result


def list_words(steps):
    """Return every action sequence of the plan, up to MAX_LENGTH."""
    parts = [list_words(part) for part in steps.parts]
    match steps.kind:
        case "step":
            return {steps.atom.name}
        case "order":
            return concatenate_languages(parts)
        case "any_order":
            return set().union(*map(concatenate_languages, permutations(parts)))
        case "choice":
            return set().union(*parts)
    counts = {"?": (0, 1), "+": range(1, MAX_LENGTH + 1), "*": range(MAX_LENGTH + 1)}[steps.kind]
    return set().union(*(concatenate_languages(parts * n) for n in counts))


def list_accepted_words(nodes):
    found, reached = set(), {("", 0)}
    for _ in range(MAX_LENGTH + 1):
        found |= {word for word, n in reached if nodes[n].complete}
        reached = {(word + edge.atom.name, edge.target) for word, n in reached for edge in nodes[n].edges}
    return found


def generate_plan(rng, depth):
    kind = rng.choice(["step", "order", "any_order", "choice", "?", "+", "*"]) if depth else "step"
    if kind == "step":
        return Steps(kind, atom=Atom(rng.choice("abc")))
    return Steps(
        kind, tuple(generate_plan(rng, depth - 1) for _ in range(1 if kind in "?+*" else rng.randint(2, 3)))
    )


def test_an_automaton_accepts_exactly_the_words_of_its_plan():
    for seed in range(200):
        plan = generate_plan(random.Random(seed), 3)
        nodes = build_automaton(plan, 0)
        assert list_accepted_words(nodes) == list_words(plan), seed
        assert all(
            sum(edge.fraction for edge in node.edges) == pytest.approx(1) for node in nodes if node.edges
        )


def test_one_step_can_be_skipped_but_not_two():
    first = build_automaton(Steps("order", tuple(Steps("step", atom=Atom(name)) for name in "abc")), 0.05)[0]
    assert {edge.atom.name: edge.fraction for edge in first.edges} == {"a": 1, "b": 0.05}
