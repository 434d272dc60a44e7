"""Score the `driving` pack and fitted models on simulated trips, or the pack on logs of ordinary driving.

    python bench/driving.py
    python bench/driving.py LOG...

Each trip has one mood and a driver of its own. The probability of `aggressive` is read from the latest belief
once a second, and also after each action.
"""

import argparse
import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from random import Random

import numpy as np

from adapters.recordings import read_events
from adapters.simulators import driver
from adapters.telemetry.car import Car
from agent.learn.corpus import read_episodes
from agent.learn.fit import fit
from agent.mind.messages import Belief
from agent.mind.tracker import Tracker
from rules.events import Action, Event, Label, Signals
from rules.load import load_model
from rules.model import Model

type Trip = tuple[Label, list[Signals]]

TRAINING_SEED, TEST_SEED = 1000, 3000  # the pack's factors were chosen on seeds below both
THRESHOLD = 0.8


def simulate_trips(seed: int, count: int) -> list[Trip]:
    """The first trip is left out, since its start is scripted."""
    trips: list[Trip] = []
    for event in driver.simulate("car", inf, seed):
        if isinstance(event, Label):
            if len(trips) > count:
                break
            trips.append((event, []))
        elif isinstance(event, Signals):
            trips[-1][1].append(event)
    return trips[1:]


def record_trip(trip: Trip, stream: str, is_noisy: bool) -> list[Event]:
    """Return the trip's label and events. A noisy recording is at 1 Hz, with dropouts and missed leaders."""
    label, samples = trip
    car, random, resumes_at = Car(stream), Random(stream), -inf
    events: list[Event] = []
    for sample in islice(samples, 0, None, driver.RATE if is_noisy else 1):
        speed, gap = sample.signals["speed"] or 0.0, sample.signals["gap"]
        if is_noisy:
            if sample.t < resumes_at:
                continue
            if random.random() < 0.003:
                resumes_at = sample.t + random.uniform(3, 30)
            speed = abs(speed + random.gauss(0, 0.15))
            gap = gap * random.lognormvariate(0, 0.1) if gap and random.random() > 0.05 else None
        events += car.observe_sample(sample.t, {"speed": speed, "gap": gap})
    return [Label(stream, label.t, label.until, label.intention), *events]


def record_trips(trips: list[Trip], is_noisy: bool) -> Iterator[list[Event]]:
    return (record_trip(trip, f"trip-{index}", is_noisy) for index, trip in enumerate(trips))


def track_aggression(model: Model, events: Iterable[Event]) -> tuple[list[float], list[float]]:
    """Return the probability of `aggressive` once a second, and after each action."""
    tracker, by_second, by_action = Tracker(model), [], []
    latest: dict[str, float] = defaultdict(float)
    read_at: dict[str, float] = defaultdict(lambda: -inf)
    for event in events:
        for message in tracker.observe(event):
            if isinstance(message, Belief):
                latest[message.stream] = message.intentions.get("aggressive", 0.0)
        if isinstance(event, Action):
            by_action.append(latest[event.stream])
        elif isinstance(event, Signals) and event.t >= read_at[event.stream] + 0.99:
            read_at[event.stream] = event.t
            by_second.append(latest[event.stream])
    return by_second, by_action


def print_scores(name: str, model: Model, trips: list[Trip], recordings: list[list[Event]]) -> None:
    results = [track_aggression(model, events) for events in recordings]
    cells = []
    for series in zip(*results, strict=True):
        p = np.concatenate(series)
        truth = np.repeat([label.intention == "aggressive" for label, _ in trips], list(map(len, series)))
        is_high = p >= THRESHOLD
        cells += [
            f"{np.mean((p - truth) ** 2):.3f}",
            f"{is_high[~truth].mean():.1%}",
            f"{is_high[truth].mean():.1%}",
        ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_shares(trips: list[Trip]) -> None:
    """Print each share's mean, and the range that 8 trips are expected to span."""
    rows = defaultdict(list)
    for label, samples in trips:
        speed, headway = (
            np.array([x.signals[name] for x in samples], float) for name in ("speed", "headway")
        )
        slope = abs(speed[3 * driver.RATE :] - speed[: -3 * driver.RATE]) / 3
        rows[label.intention].append(
            [100 * x.mean() for x in (headway < 1, headway < 0.6, slope > 0.5, slope > 1)]
        )
    print("| Mood | Headway under 1 s | Under 0.6 s | Over 0.5 m/s² | Over 1 m/s² |")
    for mood, shares in rows.items():
        summary = zip(np.mean(shares, axis=0), *np.quantile(shares, [1 / 9, 8 / 9], axis=0), strict=True)
        print(
            f"| {mood} |", " | ".join(f"{x:.1f}% ({low:.1f} to {high:.1f})" for x, low, high in summary), "|"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the recognition of aggressive driving.")
    parser.add_argument("logs", nargs="*", help="telemetry of ordinary driving")
    parser.add_argument("--training-trips", type=int, default=30)
    parser.add_argument("--test-trips", type=int, default=100)
    arguments = parser.parse_args()
    gc.disable()  # millions of samples stay in memory
    pack = load_model("driving")
    for log in arguments.logs:
        p = np.array(track_aggression(pack, read_events(log))[0])
        print(
            f"| {log} | {len(p):,} samples | mean {p.mean():.2f} | {np.mean(p >= THRESHOLD):.1%} aggressive |"
        )
    if arguments.logs:
        return
    training = simulate_trips(TRAINING_SEED, arguments.training_trips)
    test = simulate_trips(TEST_SEED, arguments.test_trips)
    print_shares(test)
    print("| Model and input | Brier | Normal at 0.8 | Aggressive at 0.8 | The same three, at actions |")
    for is_noisy, input_name in (True, "1 Hz, noisy"), (False, "10 Hz"):
        recordings = list(record_trips(test, is_noisy))
        print_scores(f"Pack, {input_name}", pack, test, recordings)
        model = fit(read_episodes(event for events in record_trips(training, is_noisy) for event in events))
        print_scores(f"Fitted, {input_name}", model, test, recordings)


if __name__ == "__main__":
    main()
