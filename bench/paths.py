"""Path forecasts on three public data sets, beside baselines, and what a live scene costs.

    OMP_NUM_THREADS=1 python bench/paths.py DIRECTORY [sdd] [nsp] [eth-ucy] [nba] [speed] [--validate]

DIRECTORY contains sdd/trajnet_pixels.tar.xz, sdd/nsp_split.csv.gz, eth-ucy/eth_ucy.tar.xz and
nba/score_{train,test}.tar.xz. With --validate, sdd scores every fourth training video and opens no test
file; the settings were chosen that way.
"""

import argparse
import csv
import gzip
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from time import process_time

import numpy as np
import torch

from adapters.tables.units import FOOT
from adapters.tracks.live import TracksFeed
from adapters.tracks.recorded import read_table_scenes
from agent.learn.paths.scoring import ClusterBaseline, ConstantVelocityBaseline, score_paths
from agent.learn.paths.training import Training, train_paths
from agent.learn.paths.windows import (
    Windows,
    concatenate_windows,
    cut_windows,
    degrade_tracks,
    find_next_movements,
)
from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
from agent.mind.paths.situations import Forecaster, Shape, Situations
from agent.mind.paths.trails import ScenePaths
from rules.scenes import Scene

PIXEL = 0.04  # m, for every video alike
DRONE = Training()
STREET = Training(steps=3000, degraded=0.3)
COURT = Training(decay=0.1, log_scale=0.03, reverse=0.0)
ETH_UCY = {
    "eth": ("biwi_eth",),
    "hotel": ("biwi_hotel",),
    "univ": ("students001", "students003"),
    "zara1": ("crowds_zara01",),
    "zara2": ("crowds_zara02",),
}

Table = dict[str, np.ndarray]


def read_archive(
    archive: Path, units: dict[str, str], directory: str = ""
) -> Iterator[tuple[str, Iterator[Scene]]]:
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePath(member.name)
            if member.isfile() and directory in ("", path.parent.name):
                lines = tar.extractfile(member).read().decode().splitlines()
                yield path.stem, read_table_scenes(lines, member.name, path.stem, units)


def compare_forecasters(train: Windows, test: Windows, shape: Shape, training: Training) -> Table:
    network = train_paths(train, shape, training)
    table = {
        "constant velocity": score_paths(ConstantVelocityBaseline(shape), test),
        "typical paths": score_paths(ClusterBaseline(shape, train), test),
        "CV spread": score_paths(ConstantVelocityForecaster(shape.step, shape.future), test),
        "network": score_paths(network, test),
        "  given the true next movement": score_paths(network, test, find_next_movements(test, shape)),
    }
    for name, degradation in {
        "  noise of 5 cm": {"noise": 0.05},
        "  noise of 10 cm": {"noise": 0.1},
        "  30% of points and neighbours dropped": {"dropped": 0.3},
    }.items():
        situations = degrade_tracks(test.situations, np.random.default_rng(0), **degradation)
        table[name] = score_paths(network, Windows(situations, test.future))
    alone = test.situations._replace(others=test.situations.others * np.nan)
    table["  all neighbours dropped"] = score_paths(network, Windows(alone, test.future))
    return {name: np.array(errors) for name, errors in table.items()}


def print_table(title: str, table: Table, unit: float = 1.0) -> None:
    print(f"\n{title}\n{'':40}   ADE20   FDE20    ADE1    FDE1")
    for name, errors in table.items():
        print(
            f"{name:40}" + "".join(f"{error / unit:8.{3 if unit == 1 else 2}f}" for error in errors),
            flush=True,
        )


def run_sdd(directory: Path, validate: bool = False) -> None:
    shape, units = Shape(bearings=True), {"frame": "30fps", "x": f"{PIXEL}m/px"}

    def load_videos(split: str) -> list[Windows]:
        found = read_archive(directory / "sdd/trajnet_pixels.tar.xz", units, split)
        return [cut_windows(scenes, shape) for _, scenes in sorted(found)]

    train = load_videos("train")
    test = concatenate_windows(train[1::4] if validate else load_videos("test"))
    if validate:
        del train[1::4]
    title = f"Stanford Drone, TrajNet {'validation' if validate else 'test'} split, {len(test.future)} tracks, pixels"
    print_table(title, compare_forecasters(concatenate_windows(train), test, shape, DRONE), PIXEL)


def run_nsp(directory: Path) -> None:
    shape = Shape(bearings=True, neighbours=0)
    tracks: dict[str, dict[tuple[str, str], list[complex]]] = {"train": {}, "test": {}}
    with gzip.open(directory / "sdd/nsp_split.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            point = PIXEL * complex(float(row["x_px"]), -float(row["y_px"]))
            tracks[row["split"]].setdefault((row["scene"], row["track"]), []).append(point)

    def load_windows(split: str) -> Windows:
        past, future = np.hsplit(np.array(list(tracks[split].values())), [shape.past])
        no_neighbours = np.zeros((len(past), 0, shape.past), complex)
        return Windows(Situations(past, no_neighbours, np.zeros((len(past), 0), bool)), future)

    title = f"Stanford Drone, NSP-SFM's test split, {len(tracks['test'])} tracks without neighbours, pixels"
    print_table(title, compare_forecasters(load_windows("train"), load_windows("test"), shape, DRONE), PIXEL)


def run_eth_ucy(directory: Path) -> None:
    shape = Shape()
    found = read_archive(directory / "eth-ucy/eth_ucy.tar.xz", {"frame": "25fps", "x": "m"})
    files = {name: cut_windows(scenes, shape) for name, scenes in found}
    tables = []
    for scene, names in ETH_UCY.items():
        train = concatenate_windows([windows for name, windows in files.items() if name not in names])
        test = concatenate_windows([files[name] for name in names])
        tables.append(compare_forecasters(train, test, shape, STREET))
        print_table(
            f"ETH/UCY, {scene} left out, {len(test.future)} windows, metres",
            dict(list(tables[-1].items())[:4]),
        )
    print_table(
        "ETH/UCY, mean of five, metres", {row: np.mean([t[row] for t in tables], axis=0) for row in tables[0]}
    )


def run_nba(directory: Path) -> None:
    shape = Shape(past=5, future=10, neighbours=12, centre=(47 * FOOT, 25 * FOOT))

    def load_windows(split: str, every: float) -> Windows:
        clips = read_archive(directory / f"nba/score_{split}.tar.xz", {})
        return cut_windows((scene for _, scenes in clips for scene in scenes), shape, every)

    train, test = load_windows("train", 0.6), load_windows("test", 1.2)
    title = f"NBA scoring clips, 5 points seen and 10 (4 s) predicted, {len(test.future)} windows, metres"
    print_table(title, compare_forecasters(train, test, shape, COURT))


def measure_speed(_: Path) -> None:
    """From a frame's JSON to everyone's actions and forecasts. Untrained weights cost the same as trained."""
    shape, random = Shape(), np.random.default_rng(0)

    def make_frames(people: int) -> list[bytes]:
        steps = 0.13 * np.exp(1j * random.normal(0, 0.1, (300, people)).cumsum(axis=0))
        points = random.uniform(0, 30, (people, 2)).view(complex)[:, 0] + steps.cumsum(axis=0)
        entities = [
            [{"id": i, "x": p.real, "y": p.imag} for i, p in enumerate(row)] for row in points.tolist()
        ]
        return [json.dumps({"t": n / 10, "entities": frame}).encode() for n, frame in enumerate(entities)]

    def measure_cost(forecaster: Forecaster, payloads: list[bytes]) -> tuple[float, float]:
        feed, paths, elapsed = TracksFeed("hall", scenes=True), ScenePaths(forecaster), np.zeros(2)
        for payload in payloads:
            start = process_time()
            scene = feed.feed(payload, 0.0)[-1]
            fed = process_time()
            paths.observe(scene)
            paths.forecast()
            elapsed += fed - start, process_time() - fed
        return tuple(1000 * elapsed / len(payloads))

    feed = TracksFeed("hall", scenes=True)
    examples = cut_windows((feed.feed(payload, 0.0)[-1] for payload in make_frames(10)), shape)
    forecasters = {
        "CV spread": ConstantVelocityForecaster(),
        "network": train_paths(examples, shape, Training(steps=1)),
    }
    print("\nCPU time a frame       adapter  forecasts  of a core at 10 Hz")
    for people in (1, 50, 500):
        for name, forecaster in forecasters.items():
            adapter, forecasts = measure_cost(forecaster, make_frames(people))
            print(
                f"{people:4} people, {name:8}{adapter:6.2f} ms{forecasts:8.2f} ms{adapter + forecasts:8.1f}%"
            )


def main() -> None:
    parts = {"sdd": run_sdd, "nsp": run_nsp, "eth-ucy": run_eth_ucy, "nba": run_nba, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--validate", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}: choose from {', '.join(parts)}")
    torch.set_num_threads(1)
    if args.validate:
        run_sdd(args.directory, validate=True)
        return
    for name in args.parts or parts:
        parts[name](args.directory)


if __name__ == "__main__":
    main()
