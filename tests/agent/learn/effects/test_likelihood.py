"""Compares the circuit with the event calculus in the cases where the circuit is exact."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from agent.learn.effects.bias import LanguageBias
from agent.learn.effects.data import EffectData
from agent.learn.effects.declarations import SymbolUsage
from agent.learn.effects.interpretations import interpret_recording
from agent.learn.effects.likelihood import TheoryLikelihood
from rules.events import Action, ActionAlternative, Fact
from rules.load import parse_model
from rules.syntax.nodes import Effect
from rules.world.axioms import Axioms
from rules.world.state import World

DECLARED = "action a(o, o), b(o), c(o, o). fluent f(o, o), g(o), h(o), d(o). "
ARITY = {"a": 2, "b": 1, "c": 2, "f": 2, "g": 1, "h": 1, "d": 1}
PLAIN = [
    "a(X, Y) initiates f(X, Y)", "a(X, Y) terminates f(X, _)", "b(X) initiates g(X)", "c(_, Y) terminates g(Y)",
    "c(X, u) initiates h(X)", "b(X) terminates h(_)", "c(X, Y) initiates f(Y, X)", "a(X, X) initiates g(X)",
    "b(X) by self initiates h(X)",
]  # fmt: skip
TOGGLES = ["a(X, _) initiates g(X) when not g(X)", "a(X, _) terminates g(X) when g(X)"]
CONDITIONAL = [
    "b(X) initiates h(Y) when f(X, Y)", "c(X, Y) terminates f(X, Y) when not g(X)",
    "a(X, Y) initiates h(X) when not f(_, Y), g(Y)", "c(X, _) initiates g(X) when d(X)",
    "b(X) terminates f(Y, _) when f(X, Y), X != Y", "b(X) terminates g(X) when not d(X)",
    "a(X, Y) terminates f(X, Z) when Z != Y",
]  # fmt: skip
BACKGROUND = [
    "unique g(X), h(X).",
    "d(X) holds when f(X, Y), not h(Y).",
    "d(X) holds when f(X, Y), d(Y), g(Y).",
]


def sample_atom(rng, names):
    name = rng.choice(names)
    return name, tuple(rng.choices("uvw", k=ARITY[name]))


def sample_stream(rng, name, length, uncertain, facts):
    for t in range(length):
        if t and (rng.random() < facts or t == length - 1):
            fluent, args = sample_atom(rng, "fgh" if uncertain or t < length - 1 else "fghd")
            yield Fact(name, t, fluent, rng.random() < 0.5, args, rng.choice([1, 0.7]) if uncertain else 1)
        else:
            others = (
                (ActionAlternative(*sample_atom(rng, "abc"), 0.3),)
                if uncertain and rng.random() < 0.3
                else ()
            )
            p = 0.6 if others else rng.choice([1, 0.8]) if uncertain else 1
            yield Action(name, t, *sample_atom(rng, "abc"), p, others, by=rng.choice([None, "robot"]))


def predict_with_calculus(model, streams):
    axioms = Axioms(model)
    for events in streams:
        world = World(axioms)
        for event in events:
            if isinstance(event, Fact):
                p = world.probability(event.fluent, *event.args)
                yield p if event.holds else 1 - p
            world.apply_event(event)


def build_likelihood(model, streams):
    examples = list(interpret_recording(event for events in streams for event in events))
    theory = {replace(axiom, weight=None): model.get_weight(axiom) for axiom in model.get_statements(Effect)}
    data = EffectData(examples, model, LanguageBias(model, SymbolUsage(examples)), list(theory))
    return TheoryLikelihood(data, theory), theory, np.zeros(data.noise_count)


def add_random_weights(rng, axioms):
    return "".join(f"{rng.uniform(0.1, 0.9)} :: {axiom}. " for axiom in axioms)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("family", ["uncertain", "toggling", "logical"])
def test_circuit_matches_the_event_calculus(family, seed):
    rng = random.Random(seed)
    if family == "logical":
        axioms = [f"{axiom}." for axiom in rng.sample(PLAIN, 6) + rng.sample(CONDITIONAL + TOGGLES, 4)]
        # If one action initiates two mutually exclusive fluents, the calculus keeps the later one.
        has_conflict = sum(" initiates g" in x or " initiates h" in x for x in axioms) > 1
        text = " ".join(axioms + BACKGROUND[1:] + ["unique f(X, _)." if has_conflict else BACKGROUND[0]])
    else:
        text = "0.4 :: initially g(u). " + add_random_weights(
            rng, rng.sample(PLAIN, 7) + TOGGLES * (family == "toggling")
        )
    model = parse_model(DECLARED + text)
    facts = 0 if family == "toggling" else 0.3
    streams = [list(sample_stream(rng, str(n), 12, family != "logical", facts)) for n in range(20)]
    likelihood, theory, no_noise = build_likelihood(model, streams)
    assert likelihood.predict_evidence(theory, no_noise) == pytest.approx(
        list(predict_with_calculus(model, streams)), abs=1e-9
    )


def test_em_reaches_the_maximum_of_the_exact_likelihood():
    rng = random.Random(0)
    text = (
        DECLARED + "{} :: b(X) initiates g(X). {} :: a(X, _) initiates g(X). {} :: c(X, _) terminates g(X)."
    )
    truth, streams = Axioms(parse_model(text.format(0.7, 0.3, 0.6))), []
    for n in range(150):
        world, actions = World(truth), [Action(str(n), t, *sample_atom(rng, "abc"), 0.9) for t in range(8)]
        for action in actions:
            world.apply_event(action)
        streams.append([*actions, Fact(str(n), 9, "g", rng.random() < world.probability("g", "u"), ("u",))])

    def compute_loss(p):
        return -sum(map(math.log, predict_with_calculus(parse_model(text.format(*p)), streams)))

    likelihood, theory, no_noise = build_likelihood(parse_model(text.format(0.5, 0.5, 0.5)), streams)
    fit = likelihood.fit_theory(theory, no_noise, 500, 1e-10)
    found = list(fit.theory.values())
    assert fit.log_likelihood == pytest.approx(-compute_loss(found), abs=1e-3)
    assert (
        minimize(compute_loss, found, bounds=[(0.01, 0.99)] * 3, options={"maxiter": 3}).fun
        > compute_loss(found) - 1e-3
    )
