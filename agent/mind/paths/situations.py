"""The inputs and outputs of a path forecaster."""

from typing import Annotated, NamedTuple, Protocol

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from rules.scenes import MOVEMENTS

Points = NDArray[np.complex128]
FloatArray = NDArray[np.float32]
BoolArray = NDArray[np.bool_]

MISSING_POINT = complex(np.nan, np.nan)


class Shape(Struct, frozen=True, forbid_unknown_fields=True):
    """The dimensions and optional inputs of a forecaster."""

    step: Annotated[float, Meta(ge=0.01, le=2)] = 0.4  # seconds between points
    past: Annotated[int, Meta(ge=3, le=100)] = 8  # points read, the present among them
    future: Annotated[int, Meta(ge=1, le=100)] = 12
    paths: Annotated[int, Meta(ge=1, le=100)] = 20
    neighbours: Annotated[int, Meta(ge=0, le=100)] = 8
    conditions: tuple[str, ...] = MOVEMENTS  # what the conditioning vector holds probabilities of
    bearings: bool = False  # reads the heading against the axes, which walls and roads tend to follow
    centre: tuple[float, float] | None = None  # reads the offset to this point, so the weights suit one site


class Situations(NamedTuple):
    """N people, each with the M entities nearest to them."""

    past: Points  # [N, past], ending in the present, which is never missing
    others: Points  # [N, M, past], all missing where there are fewer than M
    other_is_person: BoolArray  # [N, M]

    def select_rows(self, rows: NDArray[np.intp] | slice) -> Situations:
        return Situations(self.past[rows], self.others[rows], self.other_is_person[rows])


class PathForecast(NamedTuple):
    paths: Points  # [N, K, future], the likeliest first
    weights: FloatArray  # [N, K], adding up to 1


class Forecaster(Protocol):
    shape: Shape

    def forecast(self, situations: Situations, conditions: FloatArray | None = None) -> PathForecast:
        """`conditions` is [N, len(shape.conditions)]. A row of zeros says that nothing is known."""


def build_situations(
    trails: Points, is_person: BoolArray, rows: NDArray[np.intp], neighbours: int
) -> Situations:
    """Return the situations of the entities `rows` of `trails`, which is [entities, past]."""
    others = np.full((len(rows), neighbours, trails.shape[1]), MISSING_POINT)
    other_is_person = np.zeros((len(rows), neighbours), bool)
    if (count := min(neighbours, len(trails) - 1)) > 0:
        distance = np.abs(trails[rows, -1:] - trails[:, -1])
        distance[np.arange(len(rows)), rows] = np.inf
        nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
        others[:, :count], other_is_person[:, :count] = trails[nearest], is_person[nearest]
    return Situations(trails[rows], others, other_is_person)


def interpolate_gaps(past: Points) -> Points:
    """Interpolate each gap linearly, and extrapolate a short track backwards at its mean velocity.

    >>> interpolate_gaps(np.array([[MISSING_POINT, 1, MISSING_POINT, 3]])).real
    array([[0., 1., 2., 3.]])
    """
    is_missing = np.isnan(past)
    if not is_missing.any():
        return past
    indices, last = np.arange(past.shape[1]), past.shape[1] - 1
    before = np.maximum.accumulate(np.where(is_missing, -1, indices), axis=1)
    after = np.minimum.accumulate(np.where(is_missing, last, indices)[:, ::-1], axis=1)[:, ::-1]
    low, high = np.where(before < 0, after, before), np.where(before < 0, last, after)
    start, end = np.take_along_axis(past, low, 1), np.take_along_axis(past, high, 1)
    lines: Points = start + (end - start) * (indices - low) / np.maximum(high - low, 1)
    return lines
