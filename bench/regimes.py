"""How the causal regimes agree with offline labels of the Lyft episodes, and what a sample costs.

    python bench/regimes.py DIRECTORY

DIRECTORY contains episodes_0-100.csv.gz and recomputed_regimes_0-100.csv.gz. The detector's settings were
chosen on the even episodes.
"""

import argparse
import csv
import gzip
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import NamedTuple

from adapters.telemetry.live import TelemetryFeed
from adapters.telemetry.regimes import RegimeDetector
from adapters.telemetry.table import read_telemetry
from rules.events import Action, Signals

NAMES = {
    "A": "accelerate",
    "D": "decelerate",
    "F": "follow",
    "C": "cruise",
    "Fa": "free_accelerate",
    "Fd": "free_decelerate",
    "S": "stand",
}
TREND = dict.fromkeys(NAMES.values(), 0) | {
    "accelerate": 1,
    "free_accelerate": 1,
    "decelerate": -1,
    "free_decelerate": -1,
}
FOLLOWING = {"accelerate", "decelerate", "follow"}


class Sample(NamedTuple):
    t: float
    speed: float
    gap: float | None
    lead_speed: float | None


Samples = list[Sample]
Episode = tuple[Samples, list[str]]
Degrade = Callable[[Samples, Random], Samples]


def round_to_kmh(samples: Samples) -> Samples:
    return [s._replace(speed=round(s.speed * 3.6) / 3.6) for s in samples]


def upsample_to_50_hz(samples: Samples) -> Samples:
    return [
        a._replace(t=a.t + (b.t - a.t) * k / 5, speed=a.speed + (b.speed - a.speed) * k / 5)
        for a, b in pairwise(samples)
        for k in range(5)
    ]


def make_noise_filter(deviation: float) -> Degrade:
    return lambda samples, random: [s._replace(speed=s.speed + random.gauss(0, deviation)) for s in samples]


CONDITIONS: dict[str, Degrade] = {
    "50 Hz, interpolated": lambda samples, _: upsample_to_50_hz(samples),
    "5 Hz": lambda samples, _: samples[::2],
    "2 Hz": lambda samples, _: samples[::5],
    "1 Hz": lambda samples, _: samples[::10],
    "0.2 Hz": lambda samples, _: samples[::50],
    "30% of samples lost": lambda samples, random: [s for s in samples if random.random() > 0.3],
    "2 s lost in every 10": lambda samples, _: [s for s in samples if s.t % 10 < 8],
    "Times off by up to 30 ms": lambda samples, random: sorted(
        s._replace(t=s.t + random.uniform(-0.03, 0.03)) for s in samples
    ),
    "Noise of 0.03 m/s": make_noise_filter(0.03),
    "Noise of 0.1 m/s": make_noise_filter(0.1),
    "Whole km/h": lambda samples, _: round_to_kmh(samples),
    "Whole km/h at 1 Hz": lambda samples, _: round_to_kmh(samples[::10]),
    "Whole km/h, each repeated 10 times": lambda samples, _: round_to_kmh(
        [s._replace(speed=samples[i - i % 10].speed) for i, s in enumerate(samples)]
    ),
}


def load_episodes(directory: Path) -> list[Episode]:
    samples: dict[str, Samples] = defaultdict(list)
    with gzip.open(directory / "episodes_0-100.csv.gz", "rt") as lines:
        for event in read_telemetry(lines, "episodes"):
            if isinstance(event, Signals):
                speed, gap, lead_speed = (event.signals[name] for name in Sample._fields[1:])
                assert speed is not None
                samples[event.stream].append(Sample(event.t, speed, gap, lead_speed))
    labels: dict[str, list[str]] = defaultdict(list)
    with gzip.open(directory / "recomputed_regimes_0-100.csv.gz", "rt") as lines:
        for row in csv.DictReader(lines):
            labels[row["case_id"]].append(NAMES[row["regime"]])
    return [(samples[episode], labels[episode]) for episode in samples]


def encode_sample(sample: Sample) -> bytes:
    return json.dumps(sample._asdict()).encode()


def detect_actions(samples: Samples) -> list[tuple[Action, float]]:
    """Return each action of a live feed, with the time at which it was emitted."""
    feed = TelemetryFeed("car")
    return [(e, s.t) for s in samples for e in feed.feed(encode_sample(s), s.t) if isinstance(e, Action)]


def format_scores(title: str, episodes: list[Episode], degrade: Degrade = lambda samples, _: samples) -> str:
    """Every 10 Hz label counts, however few samples the detector saw. No regime yet counts as wrong."""
    random = Random(0)
    pairs: list[tuple[str, str | None]] = []
    delays: list[float] = []
    same_as_known = changes = 0
    minutes = 0.0
    for samples, labels in episodes:
        found = detect_actions(degrade(samples, random))
        names = [None, *(action.action for action, _ in found)]
        dated, known = [action.t for action, _ in found], [at for _, at in found]
        for sample, label in zip(samples, labels, strict=True):
            pairs.append((label, names[bisect_right(dated, sample.t)]))
            same_as_known += TREND[label] == TREND.get(names[bisect_right(known, sample.t)] or "")
        delays += [at - action.t for action, at in found]
        changes += len(found[1:])
        minutes += (samples[-1].t - samples[0].t) / 60
    moving = [(label, name) for label, name in pairs if "stand" not in (label, name)]
    fractions = (
        sum(name is not None and TREND[label] == TREND[name] for label, name in pairs) / len(pairs),
        same_as_known / len(pairs),
        sum(name is not None and (label in FOLLOWING) == (name in FOLLOWING) for label, name in moving)
        / len(moving),
        sum(label == name for label, name in pairs) / len(pairs),
    )
    cells = [f"{share:.1%}" for share in fractions]
    cells += [f"{median(delays):.2f} / {max(delays):.2f}", f"{changes / minutes:.1f}"]
    return f"| {title} | {' | '.join(cells)} |"


def measure_microseconds(run: Callable[[], object], samples: int) -> float:
    def time_run() -> float:
        start = perf_counter()
        run()
        return perf_counter() - start

    return min(time_run() for _ in range(5)) / samples * 1e6


def format_timings(episodes: list[Episode], directory: Path) -> str:
    total = sum(len(samples) for samples, _ in episodes)
    payloads = [[encode_sample(sample) for sample in samples] for samples, _ in episodes]
    lines = gzip.decompress((directory / "episodes_0-100.csv.gz").read_bytes()).decode().splitlines()

    def run_detector() -> None:
        for samples, _ in episodes:
            update = RegimeDetector().update_regime
            for sample in samples:
                update(*sample)

    def run_live() -> None:
        for messages in payloads:
            feed = TelemetryFeed("car")
            for message in messages:
                feed.feed(message, 0.0)

    def run_table() -> int:
        return sum(1 for _ in read_telemetry(lines, "episodes"))

    return ", ".join(
        f"{run.__name__.removeprefix('run_')} {measure_microseconds(run, total):.1f}"
        for run in (run_detector, run_live, run_table)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the driving regimes on the Lyft episodes.")
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    episodes = load_episodes(directory)
    print("| Input | Trend | Trend, not dated back | Following | All seven | Delay, s | Changes a minute |")
    print("| --- " * 7 + "|")
    print(format_scores("10 Hz, even episodes", episodes[::2]))
    print(format_scores("10 Hz, odd episodes", episodes[1::2]))
    print(format_scores("10 Hz, all episodes", episodes))
    for title, degrade in CONDITIONS.items():
        print(format_scores(title, episodes, degrade))
    moving = [label for _, labels in episodes for label in labels if label != "stand"]
    print(
        f"\nFollowing, as a share of moving labels: {sum(x in FOLLOWING for x in moving) / len(moving):.1%}"
    )
    print(f"Microseconds a sample: {format_timings(episodes, directory)}")


if __name__ == "__main__":
    main()
