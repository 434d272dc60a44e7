"""One event from Python: update and forecast.

Each task's test file is fed episode by episode, and then with its episodes interleaved. The tracker and the baselines
alternate in short rounds, so that both run under the same load. The ratios are of mean CPU times, and the
ticks that an event triggers count towards it.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, cycle, islice, zip_longest
from statistics import fmean, median
from time import thread_time_ns

lazy import torch

from adapters.recordings import read_events
from agent.mind.tracker import Tracker
from bench.speed.harness import BenchmarkSetup, ResultRow
from rules.events import Action
from rules.load import load_model
lazy from bench.speed.peers import build_gru, build_nhp

TASKS = ("handmethat", "breakfast", "breakfast-noisy", "home-a", "home-d", "kitchen", "driving", "basketball")
ROUND_EVENT_COUNT = 250  # events

Step = Callable[[Action], object]


def load_episodes(setup: BenchmarkSetup, task: str) -> list[list[Action]]:
    streams = defaultdict(list)
    for event in read_events(str(setup.get_task_path(task, "test"))):
        if isinstance(event, Action):
            streams[event.stream].append(event)
    return list(streams.values())


def repeat_episodes(recorded: list[list[Action]], interleaved: bool = False) -> Iterator[Action]:
    """Repeat the episodes for ever, under new stream names."""
    actions = [*filter(None, chain(*(zip_longest(*recorded) if interleaved else recorded)))]
    for n, item in enumerate(cycle(actions)):
        yield Action(
            f"{item.stream}-{n // len(actions)}", item.t, item.action, item.args, item.p, item.alternatives
        )


def time_steps(step: Step, actions: Iterable[Action]) -> list[float]:
    """Return the CPU microseconds of `step` for each action."""
    costs = []
    for action in list(actions):
        start = thread_time_ns()
        step(action)
        costs.append((thread_time_ns() - start) / 1000)
    return costs


def measure_interleaved(
    runners: dict[str, tuple[Step, Iterator[Action], int]], rounds: int
) -> dict[str, list[float]]:
    """Each runner is a step function, its events, and the number of events in a round."""
    costs = defaultdict(list)
    gc.freeze()  # or a collection over torch's modules would count against the runner that triggered it
    for _ in range(rounds):
        for name, (step, actions, n) in runners.items():
            costs[name] += time_steps(step, islice(actions, n))
    return costs


def compute_p99(costs: list[float]) -> float:
    return sorted(costs)[len(costs) * 99 // 100]


def format_costs(costs: list[float]) -> str:
    return f"{median(costs):,.0f} µs (mean {fmean(costs):,.0f})"


def build_comparison(
    description: str, measured: list[float], peer: str, baseline: list[float], target: float | None
) -> ResultRow:
    ratio = fmean(baseline) / fmean(measured)
    verdict = (f"{target:g}x", ratio >= target) if target else ()
    return ResultRow(
        description,
        format_costs(measured),
        f"{peer}, {format_costs(baseline)}",
        f"{ratio:.{2 if ratio < 10 else 0}f}x",
        *verdict,
    )


def measure_pack(setup: BenchmarkSetup, rounds: int) -> Iterator[ResultRow]:
    model, recorded = load_model("handmethat"), load_episodes(setup, "handmethat")
    names, intentions = model.get_names("action"), model.get_names("intention")
    costs = measure_interleaved(
        {
            "ours": (Tracker(model).observe, repeat_episodes(recorded), ROUND_EVENT_COUNT),
            "in turn": (
                Tracker(model).observe,
                repeat_episodes(recorded, interleaved=True),
                ROUND_EVENT_COUNT,
            ),
            "GRU": (build_gru(names, intentions), repeat_episodes(recorded), ROUND_EVENT_COUNT),
            "NHP": (build_nhp(names, last_only=False), repeat_episodes(recorded), 5),
            "NHP, last": (build_nhp(names, last_only=True), repeat_episodes(recorded), 5),
        },
        rounds,
    )
    yield build_comparison("`handmethat` pack", costs["ours"], "GRU", costs["GRU"], 1)
    yield build_comparison("The same", costs["ours"], "NHP", costs["NHP"], 100)
    yield build_comparison(
        "The same", costs["ours"], "NHP from its last event only", costs["NHP, last"], None
    )
    yield build_comparison(
        f"The same, {len(recorded)} streams in turn", costs["in turn"], "GRU", costs["GRU"], None
    )


def measure_fitted_model(setup: BenchmarkSetup, task: str, rounds: int) -> Iterator[ResultRow]:
    model, recorded = load_model(str(setup.fit_model(task))), load_episodes(setup, task)
    costs = measure_interleaved(
        {
            "ours": (Tracker(model).observe, repeat_episodes(recorded), ROUND_EVENT_COUNT),
            "in turn": (
                Tracker(model).observe,
                repeat_episodes(recorded, interleaved=True),
                ROUND_EVENT_COUNT,
            ),
            "GRU": (
                build_gru(model.get_names("action"), model.get_names("intention")),
                repeat_episodes(recorded),
                ROUND_EVENT_COUNT,
            ),
        },
        rounds,
    )
    row = build_comparison(f"Fitted to {task}", costs["ours"], "GRU", costs["GRU"], 1)
    spread = compute_p99(costs["ours"]) / median(costs["ours"])
    measured = f"{row.measured}, p99 {spread:.1f}x; in turn {median(costs['in turn']):.0f} µs"
    yield row._replace(measured=measured, target="1x, p99 under 5x", is_met=row.is_met and spread < 5)


def generate_rows(setup: BenchmarkSetup) -> Iterator[ResultRow]:
    torch.set_num_threads(1)
    rounds = 6 if setup.quick else 40
    with torch.inference_mode():
        yield from measure_pack(setup, rounds)
        for task in TASKS:
            yield from measure_fitted_model(setup, task, rounds)
