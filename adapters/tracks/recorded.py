"""Read track files as scenes and events, as a live feed would give them."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, pairwise
from reprlib import repr as brief

import numpy as np
from numpy.typing import NDArray

from adapters.files import Record, build_line_error, open_lines
from adapters.options import RecordingFile
from adapters.tables.numbers import DECIMAL
from adapters.tables.rows import MAX_TITLE_LINES
from adapters.tables.times import TIME_FORMATS
from adapters.tables.units import FOOT, parse_axis_scales, parse_frame_rate, parse_period
from adapters.tracks.ball import BALL
from adapters.tracks.frames import build_scene, check_kind, decode_frame
from adapters.tracks.live import TracksFeed
from adapters.tracks.placeholders import remove_placeholders
from adapters.tracks.rows import PERSON, TrackRows, has_track_rows, read_rows
from adapters.tracks.units import compute_median_step, has_pixel_units, infer_frame_rate, infer_scale
from adapters.values import MAX_TIME, parse_time, scale_unix_time
from rules.errors import InputError, UserError
from rules.events import Event
from rules.scenes import PERSON_KINDS, TRACK_TIMEOUT, Entity, Scene

_MIN_CONSTANT_ROWS = 20
_SPORTVU_UNITS = {"frame": "100fps", "x": "ft"}
_SPORTVU_STEP = 12
_BASKETS = tuple(Entity(f"basket_{n}", "basket", x * FOOT, 25 * FOOT) for n, x in ((1, 5.25), (2, 88.75)))

_logger = logging.getLogger(__name__)


def select_track_files(files: list[str], columns: Mapping[str, str]) -> set[str]:
    """Return the `files` that start with track rows, since text files in a directory are often notes."""
    tables = {file for file in files if _is_track_file(file, columns)}
    for file in files if tables else ():
        if file not in tables:
            _logger.warning("%s: left out, since it does not begin as the directory's other tracks do", file)
    return tables


def _is_track_file(file: str, columns: Mapping[str, str]) -> bool:
    try:
        with open_lines(file, file) as lines:
            return has_track_rows(list(islice(filter(str.strip, lines), MAX_TITLE_LINES)), columns)
    except UserError:
        return False


def read_frames(records: Iterable[Record], file: RecordingFile) -> Iterator[Event | Scene]:
    """Read JSON frames in the topic's format. `file.stream` is the scene of those that name none."""
    source, units = file.source, file.options.units
    feeds: dict[str, TracksFeed] = {}
    kinds: set[str] = set()
    if units.keys() - {"x", "y"}:
        raise UserError(f"{source}: JSON frames are timed in seconds, so --unit can only set x and y")
    for line, record in records:
        try:
            frame = decode_frame(record)
            if frame.t is None and not frame.end:
                raise InputError("a recorded frame needs a time: add `t`")
            if (scene := frame.get_scene_name(file.stream)) not in feeds:
                feeds[scene] = TracksFeed(
                    scene, file.include_scenes, parse_axis_scales(units), file.options.venue
                )
            yield from feeds[scene].feed_frame(frame, 0.0)
            if not kinds & PERSON_KINDS:
                kinds.update(check_kind(entity.kind) for entity in frame.entities or ())
        except InputError as error:
            raise build_line_error(source, line, error) from None
    if kinds and not kinds & PERSON_KINDS:
        raise _build_no_people_error(source, kinds)
    for feed in feeds.values():
        yield from feed.finish()


def read_table(lines: Iterable[str], file: RecordingFile) -> Iterator[Event | Scene]:
    source, options = file.source, file.options
    rows = read_rows(lines, source, options.columns, options.units)
    units = {
        key: unit
        for key, unit in options.units.items()
        if key not in (DECIMAL, PERSON) and unit not in TIME_FORMATS
    }
    if rows.time_role == "frame" and parse_frame_rate(units.get("t", "s")):  # as in a table of actions
        units["frame"] = units.pop("t")
    remove_placeholders(rows, source)
    _check_variation(rows, source, options.columns)
    feed = None
    for line, scene in _generate_scenes(rows, source, file.stream, units):
        if feed is None or feed.scene != scene.stream:
            yield from feed.finish() if feed else ()
            feed = TracksFeed(scene.stream, file.include_scenes, venue=options.venue)
        try:
            yield from feed.feed_scene(scene)
        except InputError as error:
            raise build_line_error(source, line, f"{error}, or use --unit") from None
    yield from feed.finish() if feed else ()


def read_table_scenes(
    lines: Iterable[str], source: str, default_scene: str, units: Mapping[str, str]
) -> Iterator[Scene]:
    """Return only the scenes, which is faster than deriving actions too."""
    rows = read_rows(lines, source, {}, {})
    return (scene for _, scene in _generate_scenes(rows, source, default_scene, units))


def _check_variation(rows: TrackRows, source: str, requested: Mapping[str, str]) -> None:
    """Raise UserError if the time or the position is constant, unless `--column` names it."""
    if len(rows.lines) < max(_MIN_CONSTANT_ROWS, 2 * len(rows.tracks)):
        return
    for description, role, columns in (
        ("time", rows.time_role, [rows.times]),
        ("position", "x", [rows.xs, rows.ys]),
    ):
        if role not in requested and all(min(column) == max(column) for column in columns):
            raise UserError(
                f"{source}: the {description} never changes: give the right column with --column {role}=HEADER, "
                f"or confirm this one with --column {role}={rows.indices[role] + 1}"
            )


def _generate_scenes(
    rows: TrackRows, source: str, default_scene: str, unit_options: Mapping[str, str]
) -> Iterator[tuple[int, Scene]]:
    """Yield each frame with the line number of its last row, ordered by scene and then by time."""
    if not rows.lines:
        raise UserError(
            f"{source}: the table has no positions; check whatever wrote it, or use --column x=HEADER"
        )
    if not PERSON_KINDS & (kinds := {kind for *_, kind in rows.tracks}):
        raise _build_no_people_error(
            source, kinds, f", or give --unit {PERSON}={min(kinds)} or --column kind=-"
        )
    try:
        units, landmarks = _resolve_units(rows, source, unit_options)
        period = parse_period(rows.time_role, units.get(rows.time_role, "s"))
        x_scale, y_scale = parse_axis_scales(units)
    except InputError as error:
        raise UserError(f"{source}: {error}") from None
    tracks = list(rows.tracks)
    for frame in _group_rows_by_frame(rows):
        line = rows.lines[frame[-1]]
        scene = tracks[rows.track_indices[frame[0]]][0]
        entities = [
            Entity(id, kind, rows.xs[row] * x_scale, rows.ys[row] * y_scale)
            for row in frame.tolist()
            for _, id, kind in [tracks[rows.track_indices[row]]]
        ]
        try:
            t = parse_time(round(rows.times[frame[0]] * period, 6))
            yield line, build_scene(scene or default_scene, t, [*entities, *landmarks])
        except InputError as error:
            raise build_line_error(source, line, error) from None


def _build_no_people_error(source: str, kinds: set[str], remedy: str = "") -> UserError:
    return UserError(
        f"{source}: nobody is in it, only {brief(sorted(kinds))}: give people the kind `person`{remedy}"
    )


def _group_rows_by_frame(rows: TrackRows) -> Iterator[NDArray[np.intp]]:
    indices: dict[str | None, int] = {}
    track_scenes = np.array([indices.setdefault(scene, len(indices)) for scene, _, _ in rows.tracks])
    scenes = track_scenes[rows.track_indices]
    times = np.asarray(rows.times)
    order = np.lexsort((times, scenes))
    starts = np.flatnonzero((np.diff(times[order]) != 0) | (np.diff(scenes[order]) != 0)) + 1
    return (order[start:end] for start, end in pairwise([0, *starts, len(order)]))


def _resolve_units(
    rows: TrackRows, source: str, unit_options: Mapping[str, str]
) -> tuple[dict[str, str], tuple[Entity, ...]]:
    """Return the units (from options, else the header, else inferred) and a known court's landmarks."""
    if unknown := sorted(unit_options.keys() - {"x", "y", "t", "frame"}):
        raise InputError(f"--unit {unknown[0]}: tracks have units for x, y, t and frame")
    has_axis_options = bool(unit_options.keys() & {"x", "y"})
    units = {key: unit for key, unit in rows.units.items() if key in ("t", "frame") or not has_axis_options}
    units |= unit_options
    time_role = rows.time_role
    if (other_role := "t" if time_role == "frame" else "frame") in unit_options:
        raise InputError(f"its rows are timed by {time_role}, not {other_role}: give --unit {time_role}=...")
    order = np.lexsort((rows.times, rows.track_indices))
    times, tracks = np.asarray(rows.times)[order], np.asarray(rows.track_indices)[order]
    step = compute_median_step(times, tracks)
    kinds = {kind for *_, kind in rows.tracks}
    if rows.is_headerless and step == _SPORTVU_STEP and kinds == {BALL, "player"}:
        units = {**_SPORTVU_UNITS, **units}
        return units, _BASKETS if parse_axis_scales(units) == (FOOT, FOOT) else ()
    if time_role == "t" and "t" not in units and (latest := float(times.max())) >= MAX_TIME:
        units["t"] = f"{scale_unix_time(latest) / latest:.0e}s"
    if time_role == "frame" and "frame" not in units:
        units |= infer_frame_rate(step, source)
    period = parse_period(time_role, units.get(time_role, "s"))
    if step is not None and step * period > TRACK_TIMEOUT:
        raise InputError(
            f"a track's rows are {step * period:g} s apart, and over {TRACK_TIMEOUT:g} s it has vanished: "
            "check --unit t=ms or --unit frame=25fps"
        )
    if (is_pixels := has_pixel_units(units)) or not units.keys() & {"x", "y"}:
        points = (np.asarray(rows.xs) + 1j * np.asarray(rows.ys))[order]
        scale = infer_scale(times * period, points, tracks, is_pixels, source)
        units = {key: unit for key, unit in units.items() if key not in ("x", "y")} | scale
    return units, ()
