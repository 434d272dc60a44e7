"""How well and how fast weights and counted rules are recovered. Prints the figures of docs/benchmarks.md.

    python bench/recovery.py TASKS [weights] [templates] [large] [planted] [soft] [real]

TASKS is a directory of NAME.train.jsonl.gz and NAME.test.jsonl.gz, with NHP's times in baselines.jsonl.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from math import prod
from pathlib import Path
from random import Random

from adapters.recordings import read_events
from agent.learn.corpus import Episode, read_episodes
from agent.learn.counted.bodies import Body, build_terms, extract_body, make_body
from agent.learn.counted.search import discover
from agent.learn.weights.fit import fit_weights
from agent.learn.weights.initialization import is_base_rate, replace_setting
from agent.learn.weights.likelihood import Likelihood
from agent.mind.sampling import sample
from bench import jitter
from rules.load import build_model, load_model, parse_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement

WINDOW = (0.0, 15.0)

# Tables 5 and 8 of the mental-states paper.
TEMPLATES = {
    "syn1": "action a1, a2. mental m1. grid 250ms. m1 <- a1. a1 <- a2. a2 <- m1.",
    "syn2": "action a1, a2. mental m1, m2. grid 250ms. m1 <- a1. m2 <- a2. a1 <- a2. a2 <- m1.",
}
REAL = ("handmethat", "breakfast", "breakfast-noisy", "home-a", "home-d", "kitchen", "driving", "basketball")


def load_episodes(tasks: Path, name: str, part: str) -> list[Episode]:
    events = read_events(str(tasks / f"{name}.{part}.jsonl.gz"))
    return read_episodes(events, WINDOW if name in TEMPLATES else None)


def time_learner(
    learn: Callable[..., Model], model: Model, episodes: list[Episode]
) -> tuple[Model, float, str]:
    wall, cpu = time.perf_counter(), time.process_time()
    fitted = learn(model, episodes)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return fitted, cpu, f"{cpu:.1f} s CPU, {wall:.1f} s wall"


def score_per_action(model: Model, episodes: list[Episode]) -> float:
    likelihood = Likelihood.from_episodes(model, episodes)
    return float(likelihood.compute_totals([model])[0]) / len(likelihood.batch.actions)


def compare_with_pack(fitted: Model, given: Model, test: list[Episode]) -> str:
    """A finer grid alone raises the likelihood, so `given` is also scored on the grid of `fitted`."""
    models = fitted, given, replace_setting(given, "grid", fitted.settings.grid)
    own, theirs, regridded = (score_per_action(model, test) for model in models)
    return f"test {own:.4f}, {own - theirs:+.4f} on the pack, {own - regridded:+.4f} on it at the same grid"


def index_rules(model: Model) -> dict[tuple[str, Body | None], s.Rule]:
    return {(rule.head.name, extract_body(model, rule)): rule for rule in model.get_statements(s.Rule)}


def print_rules(fitted: Model, true: Model) -> None:
    found, expected = index_rules(fitted), index_rules(true)
    print(f"  rules: {'the true ones' if found.keys() == expected.keys() else 'NOT the true ones'}")
    for key in found | expected:
        texts = [format_statement(side[key]) if key in side else "-" for side in (found, expected)]
        print(f"    {texts[0]:<50} true: {texts[1]}")
    fitted_chains = compute_chain_products(fitted)
    for chain, product in compute_chain_products(true).items():
        if chain in fitted_chains:
            print(f"    {chain}: product {fitted_chains[chain]:.3f}, true {product:.3f}")


def compute_chain_products(model: Model) -> dict[str, float]:
    """Return weight x decay into a mental event times that out of it, which is what actions identify."""
    rules = [rule for rule in model.get_statements(s.Rule) if rule.body]
    return {
        f"{out.head.name} via {into.head.name}": prod(
            model.get_weight(x) * (x.decay or 0) for x in (into, out)
        )
        for into in rules
        for out in rules
        if model.get_sort(into.head) == "mental" and any(into.head in term.atoms for term in out.body)
    }


def run_weights(tasks: Path) -> None:
    rows = map(json.loads, (tasks / "baselines.jsonl").read_text().splitlines())
    nhp = {row["task"]: row["fit_cpu_s"] for row in rows if row["method"] == "nhp"}
    names, total = (*TEMPLATES, "handmethat", "driving", "basketball", "kitchen"), 0.0
    for name in names:
        given = pack = load_model(name)
        if name in TEMPLATES:
            given = build_model(
                replace(x, weight=None, decay=None) if isinstance(x, s.Rule) else x
                for x in pack.statements
                if not is_base_rate(x)
            )
        fitted, cpu, timing = time_learner(fit_weights, given, load_episodes(tasks, name, "train"))
        total += cpu
        comparison = compare_with_pack(fitted, pack, load_episodes(tasks, name, "test"))
        print(f"{name}: {timing} (NHP {nhp[name]} s); {comparison}")
    print(f"{sum(nhp[name] for name in names) / total:.1f} times faster than NHP")


def run_templates(tasks: Path) -> None:
    for name, text in TEMPLATES.items():
        fitted, _, timing = time_learner(discover, parse_model(text), load_episodes(tasks, name, "train"))
        print(
            f"{name}: {timing}; {compare_with_pack(fitted, load_model(name), load_episodes(tasks, name, 'test'))}"
        )
        print_rules(fitted, load_model(name))


def run_large(_: Path) -> None:
    for name, text in TEMPLATES.items():
        episodes = read_episodes(sample(load_model(name), 10_000, WINDOW[1], seed=1), WINDOW)
        fitted, _cpu, timing = time_learner(discover, parse_model(text), episodes)
        print(f"{name}, 10,000 streams: {timing}")
        print_rules(fitted, load_model(name))


def make_planted_model(seed: int) -> Model:
    """Six actions, and a rule each of one, two and three terms with random heads, relations and numbers."""
    random, names = Random(seed), list("abcdef")
    statements: list[s.Statement] = [s.Declaration("action", tuple(map(s.Atom, names)))]
    base = {name: random.uniform(0.15, 0.35) for name in names}
    statements += [s.Rule("add", s.Atom(name), weight=rate) for name, rate in base.items()]
    # Heads are among the last three and terms come before their head, so no rate explodes.
    for size in (1, 2, 3):
        head = random.randrange(3, 6)
        order = tuple((i, i + 1) for i in range(size - 1) if random.random() < 0.7)
        body = make_body(tuple(random.sample(names[:head], size)), order)
        decay, added = random.uniform(0.7, 2.0), random.uniform(0.1, 0.5) * base[names[head]]
        # The rule adds 10 to 50% to its head's base rate, were its terms to come at theirs.
        orders = [x for x in permutations(range(size)) if all(x[i] < x[j] for i, j in body.order)]
        matches = len(orders) * prod(base[name] * decay for name in body.terms)
        weight = added / matches
        statements.append(s.Rule("add", s.Atom(names[head]), build_terms(body), weight, decay))
    return build_model(statements)


def run_planted(_: Path, seeds: range = range(2000, 2010)) -> None:
    exact = 0
    for seed in seeds:
        true = make_planted_model(seed)
        episodes = read_episodes(sample(true, 2400, WINDOW[1], seed), WINDOW)
        fitted, _cpu, timing = time_learner(
            discover, build_model(true.get_statements(s.Declaration)), episodes
        )
        found, expected = index_rules(fitted), index_rules(true)
        if found.keys() == expected.keys():
            exact += 1
            error = max(abs(fitted.get_weight(found[k]) / true.get_weight(expected[k]) - 1) for k in expected)
            print(f"seed {seed}: exact, worst weight off by {error:.0%}; {timing}")
        else:
            print(f"seed {seed}: {timing}")
            print_rules(fitted, true)
    print(f"{exact} of {len(seeds)} exact")


def run_soft(_: Path) -> None:
    cases = {
        "before, soft 300ms": (jitter.make_logistic_kernel(0.3), 0.0, "a before b", ""),
        "equal, soft 400ms": (jitter.make_gaussian_kernel(0.4), 0.0, "a equal b", " within 500ms"),
        "before, times off by 200ms": (jitter.is_ordered, 0.2, "a before b", ""),
        "before, hard": (jitter.is_ordered, 0.0, "a before b", ""),
    }
    for name, (kernel, error, body, limit) in cases.items():
        train, test = (jitter.generate_streams(kernel, 1000, seed, error) for seed in (11, 12))
        hard = score_per_action(fit_weights(parse_model(f"action a, b, h. h <- {body}{limit}."), train), test)
        print(f"{name}: hard rule, test {hard:.4f}")
        for learn, rules in ((fit_weights, f"h <- {body} soft 1s."), (discover, "")):
            fitted, _cpu, timing = time_learner(learn, parse_model(f"action a, b, h. {rules}"), train)
            found = " ".join(format_statement(rule) for rule in fitted.get_statements(s.Rule) if rule.body)
            print(f"  {learn.__name__}: {score_per_action(fitted, test) - hard:+.4f}; {timing}; {found}")


def run_real(tasks: Path) -> None:
    for name in REAL:
        train, test = load_episodes(tasks, name, "train"), load_episodes(tasks, name, "test")
        names = sorted({action.action for episode in train for action in episode.actions})
        bare = build_model([s.Declaration("action", tuple(map(s.Atom, names)))])
        fitted, _, timing = time_learner(discover, bare, train)
        rules = sum(bool(rule.body) for rule in fitted.get_statements(s.Rule))
        print(f"{name}: {timing}; {rules} rules, test {score_per_action(fitted, test):.3f}")


def main() -> None:
    runners = run_weights, run_templates, run_large, run_planted, run_soft, run_real
    parts = {runner.__name__.removeprefix("run_"): runner for runner in runners}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    warm_up_model = parse_model("action a.")
    score_per_action(discover(warm_up_model, few := read_episodes(sample(warm_up_model, 3, 100, 0))), few)
    for name in arguments.parts or parts:
        print(f"== {name}", flush=True)
        parts[name](arguments.tasks)


if __name__ == "__main__":
    main()
