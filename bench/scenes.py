"""Scenes through the tracker: CPU time for a crowd, and the pedestrian pack against its simulator.

Usage: python bench/scenes.py [MODEL ...]. A model without path weights uses constant velocity.
"""

import sys
import time

import msgspec

from adapters.codec import encode_event
from adapters.simulators import pedestrian
from adapters.tracks.live import TracksFeed
from agent.learn.paths.storage import forecaster_for
from agent.mind.messages import Assist, Belief, Intention
from agent.mind.tracker import Tracker
from rules.events import Label
from rules.load import load_model
from rules.scenes import Scene

PEOPLE, SECONDS, WARM_UP = 50, 30, 10


def measure_cpu_fraction(model: str, frames: list[bytes], paths: int) -> float:
    """Return the fraction of one core used, from each frame's JSON to that of its messages."""
    tracker, feed = Tracker(load_model(model)), TracksFeed("lobby", scenes=True)
    if paths:
        tracker.space.forecast_paths(forecaster_for(model), paths)
    start = time.process_time()
    for frame in frames:
        for item in feed.feed(frame, 0.0):
            for message in tracker.observe(item):
                msgspec.json.encode(message)
    return (time.process_time() - start) / SECONDS


def format_accuracy(seed: int) -> str:
    tracker, feed = Tracker(load_model("pedestrian")), TracksFeed("lobby", scenes=True)
    walks: list[Label] = []
    triggers: list[Intention | Assist] = []
    for item in pedestrian.simulate("lobby", 1800, seed):
        if isinstance(item, Label):
            walks.append(item)
        else:
            triggers += [
                m for x in feed.feed_scene(item) for m in tracker.observe(x) if not isinstance(m, Belief)
            ]

    def find_labels(m: Intention | Assist) -> list[Label]:
        during = (w for w in walks if w.stream == m.stream and w.t <= m.t <= w.until)
        return [w for w in during if m.intention == f"head_for({w.args[0]})"]

    started = [m for m in triggers if m.state == "started"]
    opened = [m for m in triggers if isinstance(m, Assist) and (m.state, m.name) == ("start", "open")]
    found = {walk: m.t for m in reversed(started) for walk in find_labels(m)}
    lead = sum((walk.until - t) / (walk.until - walk.t) for walk, t in found.items()) / len(found)
    return (
        f"{sum(bool(find_labels(m)) for m in started)} of {len(started)} announcements right; "
        f"{len(found)} of {len(walks)} walks found, with {lead:.0%} of the walk to come; "
        f"{sum(bool(find_labels(m)) for m in opened)} of {len(opened)} doors opened rightly, "
        f"in {sum(w.args[0].startswith('door') for w in walks)} walks to a door"
    )


def main() -> None:
    # The lobby is allowed more than PEOPLE, since those who leave are replaced only after a while.
    simulated = pedestrian.simulate("lobby", SECONDS + WARM_UP, 0, people=PEOPLE + 6)
    scenes = [x for x in simulated if isinstance(x, Scene) and x.t >= WARM_UP]
    print(f"{sum(len(x.entities) - 1 for x in scenes) / len(scenes):.1f} people a frame, at 10 Hz")
    frames = list(map(encode_event, scenes))
    for model in sys.argv[1:] or ["pedestrian"]:
        print(
            model,
            *(f"{paths} paths: {measure_cpu_fraction(model, frames, paths):.1%};" for paths in (0, 3, 20)),
        )
    print(format_accuracy(seed=100))


if __name__ == "__main__":
    main()
