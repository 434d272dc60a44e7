"""Displacement errors of path forecasts, and two baselines."""

from typing import NamedTuple, cast

import numpy as np
from scipy.cluster.vq import kmeans2

from agent.learn.paths.windows import Windows
from agent.mind.paths.situations import (
    FloatArray,
    Forecaster,
    PathForecast,
    Points,
    Shape,
    Situations,
    interpolate_gaps,
)

_BATCH_SIZE = 2048
_SPEED_BINS = 6
_MIN_UNIT = 0.05  # metres per step, so that the unit of a stationary person is not zero


class PathErrors(NamedTuple):
    """Mean distances in metres: over the whole path (ADE) and at its end (FDE)."""

    ade: float  # of the best of the K paths
    fde: float  # likewise, with the best path chosen independently of the ADE's
    likeliest_ade: float
    likeliest_fde: float


def score_paths(forecaster: Forecaster, windows: Windows, conditions: FloatArray | None = None) -> PathErrors:
    total = np.zeros(4)
    for start in range(0, len(windows.future), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        given = None if conditions is None else conditions[rows]
        paths = forecaster.forecast(windows.situations.select_rows(rows), given).paths
        distance = np.abs(paths - windows.future[rows, None])
        ade, fde = distance.mean(axis=2), distance[..., -1]
        total += [ade.min(axis=1).sum(), fde.min(axis=1).sum(), ade[:, 0].sum(), fde[:, 0].sum()]
    return PathErrors(*(total / len(windows.future)).tolist())


class ConstantVelocityBaseline:
    """One path, which repeats the last step."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forecast(self, situations: Situations, conditions: FloatArray | None = None) -> PathForecast:
        past = interpolate_gaps(situations.past)[:, None]
        paths = past[..., -1:] + np.diff(past[..., -2:]) * np.arange(1, self.shape.future + 1)
        return PathForecast(paths, np.ones((len(past), 1), np.float32))


class ClusterBaseline:
    """K cluster centres of the training futures for each speed bin, normalized by heading and speed."""

    def __init__(self, shape: Shape, windows: Windows) -> None:
        self.shape = shape
        now, unit, speed = _get_last_step(windows.situations)
        self._edges = np.unique(np.quantile(speed, np.arange(1, _SPEED_BINS) / _SPEED_BINS))
        bins = np.searchsorted(self._edges, speed)
        futures = (windows.future - now[:, None]) / unit[:, None]
        self._paths = np.zeros((len(self._edges) + 1, shape.paths, shape.future), complex)
        self._weights = np.full(self._paths.shape[:2], 1 / shape.paths, np.float32)
        for speed_bin in np.unique(bins):
            members = futures[bins == speed_bin].view(float)
            count = min(shape.paths, len(np.unique(members, axis=0)))
            centres, labels = kmeans2(members, count, iter=30, minit="++", seed=0)
            sizes = np.bincount(labels, minlength=shape.paths)
            order = np.argsort(-sizes, kind="stable")
            self._paths[speed_bin] = centres.view(complex)[order % count]
            self._weights[speed_bin] = sizes[order] / sizes.sum()

    def forecast(self, situations: Situations, conditions: FloatArray | None = None) -> PathForecast:
        now, unit, speed = _get_last_step(situations)
        bins = np.searchsorted(self._edges, speed)
        return PathForecast(now[:, None, None] + unit[:, None, None] * self._paths[bins], self._weights[bins])


def _get_last_step(situations: Situations) -> tuple[Points, Points, FloatArray]:
    past = interpolate_gaps(situations.past)
    step = past[:, -1] - past[:, -2]
    speed = np.abs(step)
    unit = np.exp(1j * np.angle(step)) * (speed + _MIN_UNIT)
    return past[:, -1], cast(Points, unit), cast(FloatArray, speed)
