"""Infer a track table's frame rate and length unit from its values."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rules.errors import InputError

_PIXEL_UNITS = ("px", "pixel", "pixels")
_WALKING_SPEED = 1.3  # m/s
_MAX_METRE_SPEED, _MIN_PIXEL_SPEED = 3.0, 8.0  # units a second; speeds in between may be runners, or in feet
_BENCHMARK_STEP = 0.4  # s between the rows of a track in the pedestrian benchmarks
_BENCHMARK_FRAMES = (6, 10, 12)
_VIDEO_RATE = 25

type Floats = NDArray[np.float64]


_logger = logging.getLogger(__name__)


def has_pixel_units(units: Mapping[str, str]) -> bool:
    return (units.get("x") or units.get("y", "")).lower() in _PIXEL_UNITS


def compute_median_step(times: Floats, tracks: NDArray[np.int64]) -> float | None:
    """Return the median time between two rows of a track. The columns are sorted by track, then by time."""
    steps = np.diff(times)[(np.diff(tracks) == 0) & (np.diff(times) > 0)]
    return float(np.median(steps)) if len(steps) else None


def infer_frame_rate(step: float | None, source: str) -> dict[str, str]:
    if step in _BENCHMARK_FRAMES:
        reason = f"rows are {step:g} frames apart, which in the benchmarks is 0.4 s"
        return _assume_unit(source, "frame", f"{step / _BENCHMARK_STEP:g}fps", reason)
    return _assume_unit(source, "frame", f"{_VIDEO_RATE}fps", "it counts frames, and gives no rate")


def infer_scale(
    seconds: Floats, points: NDArray[np.complex128], tracks: NDArray[np.int64], is_pixels: bool, source: str
) -> dict[str, str]:
    """Infer the unit from the median speed of moving people, measured over a second to suppress jitter."""
    lag = max(round(1 / (compute_median_step(seconds, tracks) or 1)), 1)
    durations = seconds[lag:] - seconds[:-lag]
    is_same_track = (tracks[lag:] == tracks[:-lag]) & (durations > 0)
    speeds = np.abs(points[lag:] - points[:-lag])[is_same_track] / durations[is_same_track]
    speed = float(np.median(speeds[speeds >= np.quantile(speeds, 0.9) / 4])) if len(speeds) else 0.0
    if speed <= _MAX_METRE_SPEED and not is_pixels:
        return {}
    if speed and (is_pixels or _MIN_PIXEL_SPEED <= speed <= 20 * _MIN_PIXEL_SPEED):
        reason = f"people move {speed:.0f} a second, as if in pixels"
        return _assume_unit(source, "x", f"{_WALKING_SPEED / speed:.3g}m/px", reason)
    raise InputError(
        f"people move {speed:.3g} units a second, so the unit is ambiguous: "
        "give --unit x=m, x=ft, x=mm or x=0.04m/px, and check --unit frame=25fps"
    )


def _assume_unit(source: str, role: str, unit: str, reason: str) -> dict[str, str]:
    _logger.warning("%s: assuming --unit %s=%s, since %s", source, role, unit, reason)
    return {role: unit}
