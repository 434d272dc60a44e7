"""Vectorized distances, bearings and closing speeds between people and objects. Points are complex, x + iy."""

from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.spatial_kernels import Kernel

Points = NDArray[np.complex128]
FloatArray = NDArray[np.float64]

_WITHIN_SOFTNESS = 0.05  # the softness of `within`, as a fraction of it


class Geometry(NamedTuple):
    """Arrays of one shape, with an item for each pair of a person and an object."""

    distance: FloatArray
    bearing: Points  # of length 1 in the person's frame, 1 ahead and 1j to the left; 0 without a heading
    closing: FloatArray  # m/s by which the distance shrinks


def compute_geometry(offset: Points, velocity: Points, heading: Points) -> Geometry:
    """`offset` and `velocity` are the object's, less the person's. A `heading` of 0 is not known."""
    distance = np.abs(offset)
    direction = offset / np.maximum(distance, 1e-9)
    return Geometry(distance, direction * heading.conj(), -(velocity * direction.conj()).real)


def get_measurement(kernel: Kernel, geometry: Geometry) -> FloatArray:
    """Return the values to compare with `kernel.edge`. An angle is infinite without a heading."""
    if kernel.measure == "angle":
        return np.where(geometry.bearing == 0, inf, np.abs(np.angle(geometry.bearing / kernel.towards)))
    return geometry.distance if kernel.measure == "distance" else geometry.closing * kernel.towards.real


def apply_kernel(kernel: Kernel, measured: FloatArray) -> FloatArray:
    return 0.5 + 0.5 * np.tanh(kernel.sign * (measured - kernel.edge) / (2 * kernel.soft))


def probability(kernel: Kernel, geometry: Geometry) -> FloatArray:
    """
    >>> from rules.spatial_kernels import DEFAULT_KERNELS
    >>> northbound = compute_geometry(np.array([3j, -3, 3 + 3j]), np.array(-1j), np.array(1j))
    >>> [probability(DEFAULT_KERNELS[name], northbound).round(1).tolist() for name in ("in_front", "on_left")]
    [[1.0, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """
    p = apply_kernel(kernel, get_measurement(kernel, geometry))
    if kernel.within < inf:
        p *= apply_kernel(
            Kernel("distance", -1, kernel.within, _WITHIN_SOFTNESS * kernel.within), geometry.distance
        )
    return p


def compute_polygon_depth(points: Points, corners: Points) -> FloatArray:
    """Return each point's distance to the polygon's boundary, negative outside.

    >>> compute_polygon_depth(np.array([1 + 1j, 7 + 2j]), np.array([0, 4, 4 + 4j, 4j])).tolist()
    [1.0, -3.0]
    """
    start = corners - points[:, None]
    end = np.roll(start, -1, axis=1)
    side = end - start
    fraction = np.clip(-(start * side.conj()).real / np.maximum(np.abs(side) ** 2, 1e-18), 0, 1)
    nearest: FloatArray = np.abs(start + fraction * side).min(axis=1)
    is_inside = np.abs(np.angle(end * start.conj()).sum(axis=1)) > np.pi
    return np.where(is_inside, nearest, -nearest)
