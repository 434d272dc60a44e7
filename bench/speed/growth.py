"""Growth of an event's cost.

Each row makes one parameter ten or more times larger. The large and the small case are interleaved in one process.
"""

import gc
import os
import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from statistics import fmean

from agent.mind.tracker import Tracker
from bench.speed.harness import BenchmarkSetup, ResultRow
from bench.speed.tracker import ROUND_EVENT_COUNT, load_episodes, measure_interleaved
from rules.events import Action
from rules.load import load_model, parse_model
from rules.model import Model

ACTIONS = [f"a{n}" for n in range(40)]

Case = tuple[Tracker, Iterator[Action]]


def build_synthetic_model(rules: int = 100, intentions: int = 5, pace: bool = True) -> Model:
    rng, names = random.Random(0), [f"i{n}" for n in range(intentions)]
    lines = [f"action {', '.join(f'{a}(thing)' for a in ACTIONS)}. intention {', '.join(names)}. focus 1."]
    lines += [
        "pace 1." if pace else "",
        *(f"plan {name}: {', '.join(rng.sample(ACTIONS, 4))}." for name in names),
    ]
    bodies = (
        "last {0}",
        "last {0} then {1}",
        "last {0}, earlier {1} within 3 actions",
        "during {2}, last {0}",
    )
    unique_rules: dict[str, None] = {}
    while len(unique_rules) < rules:
        body = rng.choice(bodies).format(*rng.sample(ACTIONS, 2), rng.choice(names))
        unique_rules[f"{rng.choice(ACTIONS)} <- {body}."] = None
    return parse_model(
        "\n".join([*lines, *(f"x{rng.uniform(0.5, 2):.2f} :: {rule}" for rule in unique_rules)])
    )


def build_random_case(model: Model, objects: int = 10, gap: float = 1.0) -> Case:
    rng, names = random.Random(1), model.get_names("action")
    actions = (Action("s", n * gap, rng.choice(names), (f"thing#{rng.randrange(objects)}",)) for n in count())
    return Tracker(model), actions


def generate_endless_stream(setup: BenchmarkSetup) -> Iterator[Action]:
    """Repeat all episodes as one stream, with new object ids in each episode."""
    actions, clock = [item for episode in load_episodes(setup, "handmethat") for item in episode], count()
    locations = {item.args[0] for item in actions if item.action == "move_to"}
    for repetition in count():
        for item in actions:
            args = tuple(
                arg if arg in locations else f"{arg}#{repetition}-{item.stream}" for arg in item.args
            )
            yield Action("home", float(next(clock)), item.action, args)


def compare_cases(description: str, large: Case, small: Case, max_ratio: float, rounds: int) -> ResultRow:
    cases = {"large": large, "small": small}
    costs = measure_interleaved(
        {name: (tracker.observe, actions, ROUND_EVENT_COUNT) for name, (tracker, actions) in cases.items()},
        rounds,
    )
    measured, baseline = fmean(costs["large"]), fmean(costs["small"])
    ratio = measured / baseline
    return ResultRow(
        description,
        f"{measured:.0f} µs",
        f"itself, {baseline:.0f} µs",
        f"{ratio:.1f}x",
        f"under {max_ratio:g}x",
        ratio < max_ratio,
    )


def get_resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_long_history(setup: BenchmarkSetup, rounds: int) -> Iterator[ResultRow]:
    model, events = load_model("handmethat"), 100_000 if setup.quick else 1_000_000
    old, actions, sizes = Tracker(model), generate_endless_stream(setup), []
    for _ in range(2):
        for action in islice(actions, events // 2):
            old.observe(action)
        sizes.append(get_resident_megabytes())
    new_case = Tracker(model), generate_endless_stream(setup)
    yield compare_cases(
        f"A stream after {events:,} events, against a new one", (old, actions), new_case, 1.2, rounds
    )
    yield ResultRow("Memory gained in the second half of those", f"{sizes[1] - sizes[0]:.1f} MB")


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    rounds, default_model, model_without_pace = (
        4 if setup.quick else 20,
        build_synthetic_model(),
        build_synthetic_model(pace=False),
    )
    cases = {
        "Rules, 30,000 against 300": (
            build_random_case(build_synthetic_model(rules=30_000)),
            build_random_case(build_synthetic_model(rules=300)),
            100,
        ),
        "Intentions, 100 against 10": (
            build_random_case(build_synthetic_model(intentions=100)),
            build_random_case(build_synthetic_model(intentions=10)),
            10,
        ),
        "Distinct objects, a million against 10": (
            build_random_case(default_model, objects=10**6),
            build_random_case(default_model),
            2,
        ),
        "Inactivity under `pace`, a day against 1 s": (
            build_random_case(default_model, gap=86400),
            build_random_case(default_model),
            100,
        ),
        "Inactivity without `pace`, the same": (
            build_random_case(model_without_pace, gap=86400),
            build_random_case(model_without_pace),
            100,
        ),
    }
    for description, (large, small, max_ratio) in cases.items():
        yield compare_cases(description, large, small, max_ratio, rounds)
    yield from measure_long_history(setup, rounds)
