"""One scene's recent positions, at any frame rate, and the forecasts computed from them."""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from agent.mind.paths.situations import (
    MISSING_POINT,
    BoolArray,
    FloatArray,
    Forecaster,
    PathForecast,
    Points,
    Shape,
    build_situations,
)
from rules.motion import Point, to_point
from rules.scenes import PERSON_KINDS, TIME_TOLERANCE, TRACK_TIMEOUT, Scene

type MovementProbabilities = Mapping[str, Mapping[str, float]]  # by id, then by next movement

_MISSING_TRACK = ([0.0], [MISSING_POINT])
_MAX_SAMPLES_PER_STEP = 16  # bounds the memory that a fast producer uses


class TrailState(Struct, frozen=True):
    times: list[float]
    points: list[Point]


class TrackHistory:
    def __init__(self, shape: Shape, min_duration: float = 0.0) -> None:
        self._ages = [shape.step * index for index in reversed(range(shape.past))]
        self._duration = max(min_duration, self._ages[0])
        self._min_interval = shape.step / _MAX_SAMPLES_PER_STEP
        self._tracks: dict[str, tuple[list[float], list[complex]]] = {}
        self.scene: Scene | None = None

    def observe_scene(self, scene: Scene) -> None:
        """Add a frame. Discard the tracks that have timed out, or are later than it after a clock reset."""
        self.scene = scene
        cutoff = scene.t - TRACK_TIMEOUT - TIME_TOLERANCE
        self._tracks = {id: track for id, track in self._tracks.items() if cutoff <= track[0][-1] <= scene.t}
        oldest = scene.t - self._duration
        for entity in scene.entities:
            times, points = self._tracks.setdefault(entity.id, ([], []))
            if len(times) > 1 and times[-1] - times[-2] < self._min_interval:
                del times[-1], points[-1]
            times.append(scene.t)
            points.append(complex(entity.x, entity.y))
            while len(times) > 1 and times[1] < oldest:
                del times[0], points[0]

    def forget_track(self, id: str) -> None:
        if self._tracks.pop(id, None) and self.scene:
            self.scene = replace(self.scene, entities=tuple(x for x in self.scene.entities if x.id != id))

    def export_state(self) -> dict[str, TrailState]:
        return {
            id: TrailState(list(times), list(map(to_point, points)))
            for id, (times, points) in self._tracks.items()
        }

    def import_state(self, trails: Mapping[str, TrailState]) -> None:
        self._tracks = {
            id: (list(trail.times), [complex(*point) for point in trail.points])
            for id, trail in trails.items()
        }

    def sample_latest(self) -> tuple[Points, BoolArray]:
        """Return the past positions of the last frame's entities, [entities, past], and a mask of people."""
        t, entities = (self.scene.t, self.scene.entities) if self.scene else (0.0, ())
        trails = self.interpolate_positions(
            [entity.id for entity in entities], [t - age for age in self._ages]
        )
        return trails, np.array([entity.kind in PERSON_KINDS for entity in entities], bool)

    def interpolate_positions(self, ids: list[str], query_times: list[float]) -> Points:
        """Return the positions [ids, query_times], with MISSING_POINT outside a track's stored range."""
        tracks = [self._tracks.get(id, _MISSING_TRACK) for id in ids]
        points = [_interpolate_point(t, times, points) for times, points in tracks for t in query_times]
        return np.array(points, complex).reshape(len(ids), len(query_times))


def _interpolate_point(t: float, times: list[float], points: list[complex]) -> complex:
    index = bisect_left(times, t)
    if index == 0:
        return points[0] if times[0] - t <= TIME_TOLERANCE else MISSING_POINT
    if index == len(times):
        return points[-1] if t - times[-1] <= TIME_TOLERANCE else MISSING_POINT
    fraction = (times[index] - t) / (times[index] - times[index - 1])
    return points[index] + fraction * (points[index - 1] - points[index])


def build_conditions(beliefs: MovementProbabilities, ids: list[str], shape: Shape) -> FloatArray:
    return np.array(
        [[beliefs.get(id, {}).get(name, 0.0) for name in shape.conditions] for id in ids], np.float32
    )


class ScenePaths:
    """Call `observe` with every frame of one scene, and `forecast` at any time."""

    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster = forecaster
        self.history = TrackHistory(forecaster.shape)

    def observe(self, scene: Scene) -> None:
        self.history.observe_scene(scene)

    def forecast(self, beliefs: MovementProbabilities | None = None) -> tuple[list[str], PathForecast]:
        """Return the ids of the people in the last frame, and their forecasts in that order.

        `beliefs` gives, for any of those ids, the probability of each next movement, as `next.p` does.
        """
        shape, scene = self.forecaster.shape, self.history.scene
        trails, is_person = self.history.sample_latest()
        ids = [entity.id for entity in scene.entities if entity.kind in PERSON_KINDS] if scene else []
        conditions = build_conditions(beliefs, ids, shape) if beliefs and ids else None
        situations = build_situations(trails, is_person, np.flatnonzero(is_person), shape.neighbours)
        return ids, self.forecaster.forecast(situations, conditions)
