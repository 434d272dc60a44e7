"""Finds the running shares of thresholded signals that tell labelled intentions apart.

The search approximates each share on a regular grid. The rules are then fitted to the fluents' exact values.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from agent.learn.batch import Floats, Ints
from agent.learn.corpus import Episode, list_action_labels
from rules import limits
from rules.events import Signals, get_effective_time
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_duration, format_number
from rules.world.derived_signals import MIN_COVERAGE, UPDATE_PERIOD

# In seconds. The longest few that a typical label can fill are used.
_WINDOWS = (0.25, 1.0, 5.0, 20.0, 60.0, 240.0, 900.0, 3600.0, 14_400.0, 86_400.0)
_WINDOW_COUNT, _MAX_WINDOW_IN_LABELS = 3, 0.75
_SLOPE_SPAN = 0.15  # of the shortest window
_THRESHOLD_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.65, 0.8, 0.9, 0.95, 0.98)
_LEVEL_COUNTS = (3, 5, 9)  # thresholds on the share, by window
_MAX_CONDITIONS, _CONDITIONS_PER_CLASS, _CONDITIONS_PER_SIGNAL = 12, 3, 2
_MAX_GRID_POINTS, _MAX_ROWS = 200_000, 4000
_DROPOUT_INTERVALS = 3
_MIN_CORRELATION = 0.2
_MIN_RELATIVE_CORRELATION = 0.5  # of the best condition's


class _Grid(NamedTuple):
    """One episode's signals at regular times, with NaN where they have no value."""

    values: dict[str | s.Slope, Floats]
    is_sampled: Floats  # 0 in a dropout
    rows: Ints  # the grid point before each action


def propose_share_fluents(episodes: Sequence[Episode], given: Model | None) -> list[s.SignalFluent]:
    """Return threshold fluents on the most informative shares, or none if `given` already has a share."""
    given = given or Model([])
    episodes = [
        x for x in episodes if x.labels and x.actions and any(isinstance(e, Signals) for e in x.events)
    ]
    if not episodes or any(isinstance(x.start.signal, s.Share) for x in given.get_statements(s.SignalFluent)):
        return []
    label_duration = np.median([label.until - label.t for episode in episodes for label in episode.labels])
    windows = [x for x in _WINDOWS if x <= _MAX_WINDOW_IN_LABELS * label_duration][-_WINDOW_COUNT:]
    names = [x[-1].intention if x else "" for episode in episodes for x in list_action_labels(episode)]
    rows = slice(None, None, math.ceil(len(names) / _MAX_ROWS))
    classes = np.unique(names[rows], return_inverse=True)[1]
    if not windows or not classes.any():
        return []
    duration = sum(x.events[-1].t - x.events[0].t for x in episodes)
    step = max(UPDATE_PERIOD * windows[0], duration / _MAX_GRID_POINTS)
    slope_span = float(f"{_SLOPE_SPAN * windows[0]:.1g}")
    grids = [_resample_episode(episode, step, slope_span) for episode in episodes]
    shares = {
        condition: np.vstack([_compute_shares(grid, condition, windows, step) for grid in grids])[rows]
        for condition in _list_conditions(grids)
    }
    if not shares or not (conditions := _select_conditions(shares, classes)):
        return []
    # It tells a low share from one that has no value yet.
    is_known = s.Comparison(s.Share((conditions[0],), windows[-1]), ">=", 0.0, "%")
    fluents = [
        s.SignalFluent(s.Atom("has_enough_samples"), is_known),
        *(fluent for x in conditions for fluent in _build_fluents(x, windows, shares[x])),
    ]
    taken = {*given.symbols, *names, *(action.action for episode in episodes for action in episode.actions)}
    unique = {x.fluent.name: x for x in fluents if x.fluent.name not in taken}
    return list(unique.values())[: limits.FLUENTS - len(given.get_names("fluent"))]


def drop_unread_fluents(model: Model, fluents: Collection[s.SignalFluent]) -> Model:
    """Remove those of `fluents` that no rule reads, since each change of one costs an event."""
    read = {atom.name for rule in model.get_statements(s.Rule) for term in rule.body for atom in term.atoms}
    unread = {x for x in fluents if x.fluent.name not in read}
    return Model(x for x in model.statements if x not in unread) if unread else model


def _resample_episode(episode: Episode, step: float, slope_span: float) -> _Grid:
    samples = [event for event in episode.events if isinstance(event, Signals)]
    sample_times = np.array([sample.t for sample in samples])
    start = episode.events[0].t
    times = start + step * np.arange((episode.events[-1].t - start) // step + 1)
    values: dict[str | s.Slope, Floats] = {}
    for name in dict.fromkeys(name for sample in samples for name in sample.signals):
        own_times, own = np.array([(x.t, x.signals[name]) for x in samples if name in x.signals], float).T
        values[name] = held = np.append(np.nan, own)[np.searchsorted(own_times, times, "right")]
        held_at = own_times[np.searchsorted(own_times, times, "right") - 1]
        earlier = np.interp(held_at - slope_span, own_times, own, left=np.nan)
        values[s.Slope(name, slope_span)] = abs(held - earlier) / slope_span
    age = times - sample_times[np.searchsorted(sample_times, times, "right") - 1]
    interval = np.quantile(np.diff(sample_times, prepend=sample_times[0]), 0.9)
    is_sampled = (age >= 0) & (age <= max(_DROPOUT_INTERVALS * interval, step))
    rows = np.searchsorted(times, [get_effective_time(action) for action in episode.actions], "right") - 1
    return _Grid(values, is_sampled.astype(float), np.maximum(rows, 0))


def _list_conditions(grids: list[_Grid]) -> Iterator[s.Comparison]:
    """Yield comparisons that select either tail of each signal."""
    for signal in dict.fromkeys(signal for grid in grids for signal in grid.values):
        values = np.concatenate([grid.values[signal] for grid in grids if signal in grid.values])
        if not len(values := values[np.isfinite(values)]) or values.min() == values.max():
            continue
        for quantile, value in zip(
            _THRESHOLD_QUANTILES, np.quantile(values, _THRESHOLD_QUANTILES), strict=True
        ):
            if values.min() < value < values.max():
                threshold = float(f"{value:.2g}")
            else:  # a switch, or another signal that is often at a limit
                threshold = float(f"{(values.min() + values.max()) / 2:.2g}")
            yield s.Comparison(signal, "<" if quantile < 0.5 else ">", threshold)


def _compute_shares(grid: _Grid, condition: s.Comparison, windows: list[float], step: float) -> Floats:
    """Return the share by action and window, with 0 where it has no value yet."""
    assert not isinstance(condition.signal, s.Share)
    values = grid.values.get(condition.signal, np.nan)
    holds = values < condition.value if condition.operator == "<" else values > condition.value
    columns = []
    for window in windows:
        decay = math.exp(-step / window)
        weights = lfilter([1 - decay], [1, -decay], [holds * grid.is_sampled, grid.is_sampled])[:, grid.rows]
        columns.append(weights[0] / np.where(weights[1] >= MIN_COVERAGE, weights[1], np.inf))
    return np.column_stack(columns)


def _select_conditions(shares: dict[s.Comparison, Floats], classes: Ints) -> list[s.Comparison]:
    """Let each class in turn take the condition whose shares correlate most with it.

    A few episodes are all the independent evidence there is, and a search for complementary conditions overfits them.
    """
    targets = _standardize(np.eye(classes.max() + 1)[classes])
    correlations = {
        condition: np.sqrt(np.mean((_standardize(np.sqrt(values)).T @ targets / len(classes)) ** 2, axis=0))
        for condition, values in shares.items()
    }
    minimum = np.max(
        [_MIN_RELATIVE_CORRELATION * x for x in correlations.values()], 0, initial=_MIN_CORRELATION
    )
    selected: list[s.Comparison] = []
    for index in list(range(targets.shape[1])) * _CONDITIONS_PER_CLASS:
        eligible = {
            condition: correlation[index]
            for condition, correlation in correlations.items()
            if correlation[index] >= minimum[index]
            and condition not in selected
            and sum(x.signal == condition.signal for x in selected) < _CONDITIONS_PER_SIGNAL
        }
        if eligible and len(selected) < _MAX_CONDITIONS:
            selected.append(max(eligible, key=eligible.__getitem__))
    return selected


def _standardize(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-3))


def _build_fluents(condition: s.Comparison, windows: list[float], shares: Floats) -> Iterator[s.SignalFluent]:
    signal = condition.signal
    subject = f"{signal.signal}_slope" if isinstance(signal, s.Slope) else signal
    threshold = format_number(condition.value).replace("-", "minus_").replace("+", "")
    prefix = f"{subject}_{'under' if condition.operator == '<' else 'over'}_{threshold}"
    for window, count, values in zip(windows[::-1], _LEVEL_COUNTS[::-1], shares.T[::-1], strict=False):
        levels = np.quantile(100 * values, np.arange(1, count + 1) / (count + 1))
        for percent in sorted({min(float(f"{round(x, 1):.2g}"), 95.0) for x in levels if x >= 0.1}):
            name = f"{prefix}_for_{percent:g}pct_of_{format_duration(window)}".replace(".", "_")
            yield s.SignalFluent(s.Atom(name), s.Comparison(s.Share((condition,), window), ">", percent, "%"))
