"""Cuts recorded scenes into examples, each a person's situation and future path."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.tracks.movements import MovementDetector
from agent.mind.paths.situations import MISSING_POINT, FloatArray, Points, Shape, Situations, build_situations
from agent.mind.paths.trails import MovementProbabilities, TrackHistory, build_conditions
from rules.errors import UserError
from rules.scenes import TRACK_TIMEOUT, Scene

_TIME_TOLERANCE = 1e-4  # s

type SceneBeliefs = tuple[Scene, MovementProbabilities]


class Windows(NamedTuple):
    situations: Situations
    future: Points  # [N, future]

    def select_rows(self, rows: NDArray[np.intp] | slice) -> Windows:
        return Windows(self.situations.select_rows(rows), self.future[rows])


def cut_windows(scenes: Iterable[Scene], shape: Shape, every: float | None = None) -> Windows:
    """Return a window per person tracked through a full past and future, every `every` seconds or step.

    `scenes` must be in time order within each stream. Raises UserError if there is no window.
    """
    return cut_conditioned_windows(((scene, {}) for scene in scenes), shape, every)[0]


def cut_conditioned_windows(
    scenes: Iterable[SceneBeliefs], shape: Shape, every: float | None = None
) -> tuple[Windows, FloatArray]:
    """Like `cut_windows`, and also return the belief about each window's person at its present time."""
    parts = list(_iter_windows(scenes, shape, every or shape.step))
    if not parts:
        seconds = (shape.past + shape.future - 1) * shape.step
        raise UserError(f"no track lasts the {seconds:g} s that a path window needs; give longer tracks")
    windows, conditions = zip(*parts, strict=True)
    return concatenate_windows(list(windows)), np.concatenate(conditions)


def concatenate_windows(parts: list[Windows]) -> Windows:
    columns = zip(*(part.situations for part in parts), strict=True)
    return Windows(Situations(*map(np.concatenate, columns)), np.concatenate([part.future for part in parts]))


def _iter_windows(
    scenes: Iterable[SceneBeliefs], shape: Shape, every: float
) -> Iterator[tuple[Windows, FloatArray]]:
    cutters: dict[str, _WindowCutter] = {}
    for scene, beliefs in scenes:
        if scene.stream not in cutters:
            cutters[scene.stream] = _WindowCutter(shape, every)
        yield from cutters[scene.stream].observe_scene(scene, beliefs)


class _WindowCutter:
    """Buffers each situation, as the live forecaster would see it, until its future is observed."""

    def __init__(self, shape: Shape, every: float) -> None:
        self._shape, self._every = shape, every
        self._trails = TrackHistory(
            shape, min_duration=(shape.past + shape.future) * shape.step + TRACK_TIMEOUT
        )
        self._pending: list[tuple[float, list[str], Situations, FloatArray]] = []
        self._due = -np.inf

    def observe_scene(
        self, scene: Scene, beliefs: MovementProbabilities
    ) -> Iterator[tuple[Windows, FloatArray]]:
        shape = self._shape
        if (
            self._trails.scene is not None
            and not 0 <= scene.t - self._trails.scene.t <= TRACK_TIMEOUT + _TIME_TOLERANCE
        ):
            self._pending, self._due = [], -np.inf
        self._trails.observe_scene(scene)
        while self._pending and self._pending[0][0] + shape.future * shape.step <= scene.t + _TIME_TOLERANCE:
            t, ids, situations, conditions = self._pending.pop(0)
            future = self._trails.interpolate_positions(
                ids, [t + shape.step * (1 + k) for k in range(shape.future)]
            )
            if len(rows := np.flatnonzero(~np.isnan(future).any(axis=1))):
                yield Windows(situations, future).select_rows(rows), conditions[rows]
        if scene.t >= self._due - _TIME_TOLERANCE:
            trails, is_person = self._trails.sample_latest()
            if len(rows := np.flatnonzero(is_person & ~np.isnan(trails[:, 0]))):
                ids = [scene.entities[row].id for row in rows]
                situations = build_situations(trails, is_person, rows, shape.neighbours)
                self._pending.append((scene.t, ids, situations, build_conditions(beliefs, ids, shape)))
                self._due = scene.t + self._every


def find_next_movements(windows: Windows, shape: Shape) -> FloatArray:
    """Return the first movement action after each window's present, one-hot, or zeros if there is none."""
    conditions = np.zeros((len(windows.future), len(shape.conditions)), np.float32)
    for row, track in enumerate(np.hstack([windows.situations.past, windows.future]).tolist()):
        mover = MovementDetector(0.0, track[0])
        for index in range(1, len(track)):
            action = mover.observe_position(index * shape.step, track[index])
            if action in shape.conditions and index >= shape.past:
                conditions[row, shape.conditions.index(action)] = 1
                break
    return conditions


def degrade_tracks(
    situations: Situations, rng: np.random.Generator, noise: float | FloatArray = 0.0, dropped: float = 0.0
) -> Situations:
    """Simulate tracking errors.

    Add `noise` metres on each axis (a scalar, or one value per person), and remove the fraction `dropped` of
    the neighbours and of the person's earlier points.
    """
    past, others = situations.past, situations.others
    if np.any(noise):
        spread = np.reshape(noise, (-1, 1))
        past = past + spread * rng.standard_normal((*past.shape, 2)).view(complex)[..., 0]
        others = others + spread[..., None] * rng.standard_normal((*others.shape, 2)).view(complex)[..., 0]
    if dropped:
        missed = rng.random(past.shape) < dropped
        missed[:, -1] = False
        past = np.where(missed, MISSING_POINT, past)
        others = np.where(rng.random((*others.shape[:2], 1)) < dropped, MISSING_POINT, others)
    return Situations(past, others, situations.other_is_person)
