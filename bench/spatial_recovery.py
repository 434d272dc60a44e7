"""Recovery of planted spatial rules: four rule sets, each learned by column generation and by the transformer.

    python bench/spatial_recovery.py [--sequences 2400] [--sets 1 2 3 4] [--searches columns transformer]

The scenes and actions come from the plain code below, which shares nothing with the tracker or the learners.
"""

import argparse
import cmath
import math
import random
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from agent.learn.batch import encode_episodes
from agent.learn.corpus import read_episodes
from agent.learn.fit import fit
from agent.learn.scenes import build_default_relations, delay_relations, derive_relations
from rules.compiler.program import compile_model
from rules.events import Action
from rules.load import build_model
from rules.model import Model
from rules.scenes import Entity, Scene, get_person_stream
from rules.syntax import nodes as s
from rules.syntax.parser import parse_statements
from rules.syntax.printer import format_statement
from rules.syntax.source import Source

ACTIONS = {"dribble": 0.4, "call": 0.2, "pass": 0.15, "block": 0.15, "shoot": 0.1}
PEOPLE, OBJECTS = 5, {"ball": 1.5, "basket": 0.0, "cone": 0.0}  # with their speeds
STEP, WARM_UP = 0.25, 4
AXES = {"in_front": 1, "on_left": 1j, "on_right": -1j, "behind": -1}


Recorded = list[Scene | Action]
Choices = list[tuple[str, list[float]]]  # each action, with the exact truth of each planted body before it


class Planted(NamedTuple):
    rules: list[tuple[float, str, str]]  # factor, head, body
    near: tuple[float, float] = (1.5, 0.25)  # edge and softness, in metres
    in_front: tuple[float, float] = (45, 8)  # in degrees
    court: float = 6.0  # its side, which sets how often things are near


SETS = {
    1: Planted([(3, "shoot", "in_front(basket)"), (2, "pass", "on_left(ball)"), (4, "block", "near(cone)")]),
    2: Planted(
        [
            (4, "shoot", "near(basket), behind(cone)"),
            (3, "pass", "on_right(ball), last dribble"),
            (0.3, "dribble", "approaching(ball)"),
            (2.5, "call", "moving_away(basket), not near(ball)"),
        ],
        court=5.0,
    ),
    3: Planted(
        [
            (3, "block", "near(O), in_front(O), approaching(O)"),
            (5, "shoot", "moving_away(ball), behind(cone), last dribble"),
            (2, "call", "on_left(basket), last pass then _"),
            (0.4, "dribble", "near(ball)"),
            (3, "pass", "last call"),
        ],
        court=7.0,
    ),
    4: Planted(
        [
            (4, "shoot", "near(basket)"),
            (3, "pass", "near(ball), last dribble"),
            (3, "block", "in_front(cone)"),
            (0.3, "dribble", "in_front(ball)"),
            (2.5, "call", "on_right(basket), not last call"),
            (2, "block", "behind(ball), moving_away(cone)"),
        ],
        near=(2.5, 0.5),
        in_front=(30, 5),
        court=8.0,
    ),
}


def compute_sigmoid(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def compute_relations(planted: Planted, offset: complex, velocity: complex, own: complex) -> dict[str, float]:
    """Return the relations to an object at `offset` with `velocity`, for a person with velocity `own`."""
    closing = -((velocity - own) * offset.conjugate()).real / abs(offset)
    found = {
        "near": compute_sigmoid((planted.near[0] - abs(offset)) / planted.near[1]),
        "approaching": compute_sigmoid((closing - 0.5) / 0.1),
        "moving_away": compute_sigmoid((-closing - 0.5) / 0.1),
    }
    for name, axis in AXES.items():
        edge, soft = planted.in_front if name == "in_front" else (45, 8)
        found[name] = compute_sigmoid((edge - abs(math.degrees(cmath.phase(offset / own / axis)))) / soft)
    return found


def evaluate_body(body: str, around: dict[str, dict[str, float]], past: list[str]) -> float:
    """A body holds if it does for some object O."""
    p, linked = 1.0, []
    for term in body.split(", "):
        words = term.removeprefix("not ").replace("(", " ").rstrip(")").split()
        if words[1] == "O":
            linked.append(words[0])
            continue
        back = 2 if "then" in words else 1
        holds = (
            past[-back:][:1] == words[1:2] and len(past) >= back
            if words[0] == "last"
            else around[words[1]][words[0]]
        )
        p *= 1 - holds if term.startswith("not ") else holds
    if not linked:
        return p
    return 1 - math.prod(1 - p * math.prod(values[name] for name in linked) for values in around.values())


def generate_scene(
    planted: Planted, name: str, length: int, rng: random.Random, choices: Choices
) -> Iterator[Scene | Action]:
    """Everything moves in a straight line, so the tracker's smoothing sees the true velocities."""
    speeds = {str(n): rng.uniform(0.8, 1.4) for n in range(PEOPLE)} | OBJECTS
    velocity = {id: cmath.rect(speed, rng.uniform(0, math.tau)) for id, speed in speeds.items()}
    midway = {id: planted.court * complex(rng.random(), rng.random()) for id in speeds}
    pasts: dict[str, list[str]] = {id: [] for id in speeds if id not in OBJECTS}
    for frame in range(-WARM_UP, length):
        t = STEP * (frame + WARM_UP)
        at = {id: midway[id] + velocity[id] * STEP * (frame - length / 2) for id in speeds}
        if frame >= 0:
            yield from (Action(get_person_stream(name, me), t, past[-1]) for me, past in pasts.items())
        yield Scene(
            name,
            t,
            tuple(Entity(id, id if id in OBJECTS else "person", z.real, z.imag) for id, z in at.items()),
        )
        # Each action is chosen just after the one before; the first at first sight, when only distances are known.
        for me, past in pasts.items() if frame >= 0 or not t else ():
            around = {
                id: compute_relations(planted, at[id] - at[me], velocity[id], velocity[me])
                for id in at
                if id != me
            }
            if not t:
                around = {
                    id: dict.fromkeys(values, 0.0) | {"near": values["near"]} for id, values in around.items()
                }
            rates, features = dict(ACTIONS), [evaluate_body(body, around, past) for *_, body in planted.rules]
            for (factor, head, _), p in zip(planted.rules, features, strict=True):
                rates[head] *= 1 + p * (factor - 1)
            past += rng.choices(list(rates), list(rates.values()))
            if frame < length - 1:  # the last is never shown
                choices.append((past[-1], features))


def generate_data(planted: Planted, sequences: int, length: int, seed: int) -> tuple[Recorded, Choices]:
    rng, choices = random.Random(seed), Choices()
    scenes = (generate_scene(planted, f"court{n}", length, rng, choices) for n in range(sequences // PEOPLE))
    return [x for events in scenes for x in events], choices


def fit_oracle(planted: Planted, choices: Choices) -> str:
    """Maximum likelihood given the true bodies, kernels and geometry. Its errors are those of the sample alone."""
    features, names = np.array([row for _, row in choices]), list(ACTIONS)
    taken = np.eye(len(names))[[names.index(action) for action, _ in choices]]
    heads = np.eye(len(names))[[*(names.index(head) for _, head, _ in planted.rules), *range(1, len(names))]]
    # base rates, relative to the first
    features = np.hstack([features, np.ones((len(features), len(names) - 1))])

    def compute_scores(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The log likelihood, and each action's part in its gradient."""
        effects = 1 + features * np.expm1(logs)
        rates = np.exp(np.log(effects) @ heads)
        probabilities = rates / rates.sum(axis=1, keepdims=True)
        return np.log(probabilities[taken > 0]).sum(), (taken - probabilities) @ heads.T * features * np.exp(
            logs
        ) / effects

    def compute_loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood, parts = compute_scores(logs)
        return -likelihood, -parts.sum(axis=0)

    logs, n = minimize(compute_loss, np.zeros(len(heads)), jac=True, method="L-BFGS-B").x, len(planted.rules)
    true, parts = np.log([factor for factor, *_ in planted.rules]), compute_scores(logs)[1]
    covariance = np.linalg.inv(parts.T @ parts)[:n, :n]
    errors = np.expm1(np.random.default_rng(0).multivariate_normal(np.zeros(n), covariance, 20_000))
    return (
        f"worst factor off by {np.abs(np.expm1(logs[:n] - true)).max():.1%}, "
        f"worst log factor by {np.abs(logs[:n] / true - 1).max():.1%}; "
        f"largest standard error {covariance.diagonal().max() ** 0.5:.1%}; "
        f"all factors within 10% in {(np.abs(errors).max(axis=1) <= 0.1).mean():.0%} of such samples"
    )


def build_planted_statements(planted: Planted) -> list[s.Statement]:
    lines = [f"{rate} :: {name}." for name, rate in ACTIONS.items()]
    lines += [f"x{factor} :: {head} <- {body}." for factor, head, body in planted.rules]
    lines += ["spatial near {}m soft {}m.".format(*planted.near)]
    lines += ["spatial in_front {}deg soft {}deg.".format(*planted.in_front)]
    return list(parse_statements(Source("planted", "\n".join(lines))))


def index_factors(statements: list[s.Statement]) -> dict[tuple[str, frozenset[s.Term]], s.Rule]:
    rules = (x for x in statements if isinstance(x, s.Rule) and x.effect == "multiply")
    return {(rule.head.name, frozenset(rule.body)): rule for rule in rules}


def compute_log_likelihood(model: Model, recorded: Recorded) -> float:
    """Return the tracker's log likelihood in nats per action."""
    program = compile_model(model)
    batch = encode_episodes(
        program, [delay_relations(x) for x in read_episodes(derive_relations(recorded, model))]
    )
    return float(batch.run_filter(program.tables).log_likelihood.sum() / len(batch.actions))


def print_report(planted: Planted, model: Model, test: Recorded) -> None:
    statements = build_planted_statements(planted)
    true, found = index_factors(statements), index_factors(list(model.statements))
    errors = []
    for key, rule in found.items():
        verdict = "not planted"
        if key in true and rule.weight and (weight := true[key].weight):
            errors.append((abs(rule.weight / weight - 1), abs(math.log(rule.weight, weight) - 1)))
            verdict = f"planted x{weight:g}"
        print(f"    {format_statement(rule):<72}{verdict}")
    for key in true.keys() - found.keys():
        print(f"    {format_statement(true[key]):<72}MISSED")
    for kernel in (
        x for x in model.get_statements(s.Spatial) if x not in build_default_relations().statements
    ):
        print(f"    {format_statement(kernel)}")
    # The planted rules borrow the fitted timing, so that the two differ in the choice of actions alone.
    rest = [x for x in model.statements if not isinstance(x, s.Rule | s.Spatial)]
    gap = compute_log_likelihood(model, test) - compute_log_likelihood(
        build_model([*rest, *statements]), test
    )
    worst, worst_log = (max(column) for column in zip(*errors or [(math.nan,) * 2], strict=True))
    print(
        f"    {len(errors)} of {len(true)} rules and {len(found) - len(errors)} others; worst factor off by "
        f"{worst:.1%}, worst log factor by {worst_log:.1%}; held out {gap:+.4f} nats an action against the planted"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=2400)
    parser.add_argument("--length", type=int, default=12, help="actions in a sequence")
    parser.add_argument("--sets", type=int, nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--searches", nargs="+", default=["columns", "transformer"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for number in options.sets:
        seed = 100 * options.seed + number
        recorded, choices = generate_data(SETS[number], options.sequences, options.length, seed)
        test, _ = generate_data(SETS[number], 300, options.length, 50 + seed)
        print(f"set {number}, oracle: {fit_oracle(SETS[number], choices)}", flush=True)
        episodes = read_episodes(derive_relations(recorded, build_default_relations()))
        for search in options.searches:
            start = time.process_time()
            model = fit(episodes, build_default_relations(), search=search, recorded=recorded)
            print(f"set {number}, {search}: {time.process_time() - start:.1f} CPU s")
            print_report(SETS[number], model, test)


if __name__ == "__main__":
    main()
