"""Remove the rows in which a tracker writes (0, 0) or (-1, -1) for an empty slot or a missed detection."""

import logging
from array import array

import numpy as np

from adapters.tables.columns import MIN_CONSTANT_ROWS
from adapters.tracks.rows import TrackRows
from rules.scenes import PERSON_KINDS

_MIN_JUMP_RATIO = 5  # to the median step of those who move

_logger = logging.getLogger(__name__)


def remove_placeholders(rows: TrackRows, source: str) -> None:
    """Those are real positions too, so a run of them counts only if a person jumps to or from it, or never leaves."""
    order = np.lexsort((rows.times, rows.track_indices))
    points = (np.asarray(rows.xs) + 1j * np.asarray(rows.ys))[order]
    tracks = np.asarray(rows.track_indices)[order]
    is_person = np.array([kind in PERSON_KINDS for *_, kind in rows.tracks], dtype=bool)[tracks]
    is_marked = ((points == 0) & is_person) | (points == -1 - 1j)
    if not is_marked.any():
        return
    steps, is_same_track = np.abs(np.diff(points)), np.diff(tracks) == 0
    is_edge = is_same_track & (is_marked[1:] != is_marked[:-1])
    moves = steps[is_same_track & ~is_marked[1:] & ~is_marked[:-1] & (steps > 0)]
    is_walk = is_edge & (steps <= _MIN_JUMP_RATIO * (np.median(moves) if len(moves) else np.inf))
    is_jump = is_edge & ~is_walk & (np.diff(np.asarray(rows.times)[order]) > 0)
    runs = np.concatenate(([0], np.cumsum(is_edge | ~is_same_track)))
    has_walk, has_jump = (np.isin(runs, [runs[1:][edges], runs[:-1][edges]]) for edges in (is_walk, is_jump))
    is_long = np.bincount(runs)[runs] >= MIN_CONSTANT_ROWS
    is_placeholder = is_marked & ~has_walk & (has_jump | is_long)
    if count := int(is_placeholder.sum()):
        _logger.warning(
            "%s: %d rows at (0, 0) or (-1, -1) have no position, and were left out", source, count
        )
        kept = np.sort(order[~is_placeholder])
        for column in rows.times, rows.xs, rows.ys, rows.lines, rows.track_indices:
            column[:] = array(column.typecode, np.asarray(column)[kept].tobytes())
