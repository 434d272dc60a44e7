"""Builds the count tables, and the out-of-fold feature matrix on which the trees are trained."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from agent.learn.corpus import Episode
from agent.learn.needs.replay import UtcOffset, find_episode_ends, iterate_decisions, list_events
from agent.learn.needs.scoring import get_taken_kind
from agent.mind.needs import NeedForecaster, NeedModel, NeedState, kernel
from agent.mind.needs.model import NeedSettings
from rules.events import Action, Fact, get_effective_time

type Array = NDArray[Any]

FOLD_COUNT = 8
MAX_TABLE_CELLS = 1_000_000
MAX_COUNT = np.iinfo(np.uint16).max


class _Segment(NamedTuple):
    """Consecutive events of one episode that lie in one fold."""

    episode_index: int
    fold: int
    events: list[Action | Fact]
    start: float  # -inf for an episode's first segment
    stop: float
    is_last: bool


@dataclass
class Dataset:
    """One row per decision and candidate, sorted by episode, kind and time."""

    features: Array
    fold: Array
    group: Array  # identifies the episode and the kind
    t: Array
    delay: Array  # until the need that an offer would serve; NaN if there is none
    closed_at: Array  # when an offer made at `t` would end: the kind is taken, or the horizon passes

    def select_rows(self, mask: Array) -> Dataset:
        return Dataset(*(column[mask] for column in vars(self).values()))

    @property
    def is_useful(self) -> Array:
        return np.isfinite(self.delay)


def build_dataset(
    episodes: list[Episode], settings: NeedSettings, utc_offset: UtcOffset
) -> tuple[NeedModel, Dataset]:
    """Return a model with the counts of all `episodes` and no trees, and the rows for training those.

    A row's features come from the other folds' counts, and from those that the stream has learned since the
    start of its fold. That is what the forecaster sees live.
    """
    segments = _split_folds(episodes)
    outcomes = _Outcomes(episodes, settings)
    counter = _Counter(episodes, segments, outcomes, settings, utc_offset)
    blocks = [np.zeros((0, kernel.FEATURE_COUNT), np.float32)]
    row_fields: list[float] = []
    group_ids: dict[tuple[int, str], int] = {}
    for segment, forecaster, state, t in _replay_segments(
        episodes, segments, counter.build_forecaster, utc_offset
    ):
        kinds, features = forecaster.compute_features(state, t, utc_offset(t))
        blocks.append(features)
        for kind in kinds:
            group_id = group_ids.setdefault((segment.episode_index, kind), len(group_ids))
            row_fields += segment.fold, group_id, t
    fold, group, times = np.array(row_fields).reshape(-1, 3).T
    order = np.argsort(group, kind="stable")
    fold, group, times = fold[order].astype(int), group[order].astype(int), times[order]
    delay, closed_at = np.empty(len(order)), np.empty(len(order))
    bounds = pairwise(np.searchsorted(group, np.arange(len(group_ids) + 1)))
    for (episode_index, kind), (start, stop) in zip(group_ids, bounds, strict=True):
        delay[start:stop] = outcomes.compute_delays(episode_index, kind, times[start:stop])
        closed_at[start:stop] = outcomes.compute_closing_times(episode_index, kind, times[start:stop])
    return counter.build_model(None), Dataset(
        np.concatenate(blocks)[order], fold, group, times, delay, closed_at
    )


class _Outcomes:
    """When each kind was taken in each episode."""

    def __init__(self, episodes: list[Episode], settings: NeedSettings) -> None:
        self.settings = settings
        self.takes: list[dict[str, list[Action]]] = [defaultdict(list) for _ in episodes]
        for takes, episode in zip(self.takes, episodes, strict=True):
            for action in episode.actions:
                if (kind := get_taken_kind(action, settings.action)) is not None:
                    takes[kind].append(action)

    def compute_delays(self, episode_index: int, kind: str, times: Array) -> Array:
        starts = np.sort([action.t for action in self.takes[episode_index].get(kind, ())])
        need_times = np.append(starts[np.diff(starts, prepend=-math.inf) > self.settings.horizon], math.inf)
        next_times = need_times[np.searchsorted(need_times, times + self.settings.lead_time)]
        return np.where(next_times <= times + self.settings.horizon, next_times - times, math.nan)

    def find_early_takes(self, episode_index: int, kind: str, times: Array) -> Array:
        """Return whether the first take that is unknown at each time begins within the lead time."""
        takes = self.takes[episode_index].get(kind, ())
        starts = np.array([*(action.t for action in takes), math.inf])
        next_starts = starts[np.searchsorted([*map(get_effective_time, takes)], times, "right")]
        return np.asarray(next_starts < times + self.settings.lead_time)

    def compute_closing_times(self, episode_index: int, kind: str, times: Array) -> Array:
        ends = np.array([*map(get_effective_time, self.takes[episode_index].get(kind, ())), math.inf])
        closing_times: Array = np.minimum(
            ends[np.searchsorted(ends, times, "right")], times + self.settings.horizon
        )
        return closing_times


class _Counter:
    """Counts every decision's outcome under its contexts, for any subset of the folds."""

    def __init__(
        self,
        episodes: list[Episode],
        segments: list[_Segment],
        outcomes: _Outcomes,
        settings: NeedSettings,
        utc_offset: UtcOffset,
    ) -> None:
        self.settings = settings
        no_counts = np.zeros((0, kernel.FITTED_CHANNEL_COUNT, len(settings.kinds)))
        no_object_counts = np.zeros((kernel.OBJECT_STATE_COUNT, 2, len(settings.kinds)))
        empty = NeedForecaster(
            self._assemble_model(np.zeros(0, np.int64), no_counts, no_object_counts), False
        )
        decisions = [
            (segment.episode_index, segment.fold, t, *empty.describe_decision(state, t, utc_offset(t)))
            for segment, _, state, t in _replay_segments(episodes, segments, lambda fold: empty, utc_offset)
        ]
        episode_indices, folds, times, keys, eligible, object_states = map(
            np.array, zip(*decisions, strict=True)
        )
        del decisions
        kind_count = len(settings.kinds)
        observations = np.zeros((len(times), kernel.FITTED_CHANNEL_COUNT, kind_count), np.uint8)
        observations[:, kernel.TRIALS] = eligible[:, :kind_count]
        bounds = pairwise(np.searchsorted(episode_indices, np.arange(len(episodes) + 1)))
        for episode_index, (start, stop) in enumerate(bounds):
            for kind in outcomes.takes[episode_index].keys() & settings.kinds:
                column = settings.kinds.index(kind)
                delays = outcomes.compute_delays(episode_index, kind, times[start:stop])
                block = observations[start:stop, :, column]
                block[:, kernel.HITS] = np.isfinite(delays)
                block[:, kernel.SOON] = (
                    delays <= settings.lead_time + (settings.horizon - settings.lead_time) / 6
                )
                block[:, kernel.EARLY] = outcomes.find_early_takes(episode_index, kind, times[start:stop])
        observations *= eligible[:, None, :kind_count]
        self._observations, self._folds = csr_array(observations.reshape(len(times), -1)), folds
        decision_indices, key_columns = np.nonzero(keys != kernel.NO_KEY)
        self._keys, key_indices = np.unique(keys[decision_indices, key_columns], return_inverse=True)
        self._incidence = csr_array(
            (np.ones(len(key_indices), np.float32), (key_indices, decision_indices)),
            (len(self._keys), len(times)),
        )
        self._object_counts = np.array(
            [
                _count_object_states(
                    object_states[folds == fold, :, :kind_count], observations[folds == fold]
                )
                for fold in range(FOLD_COUNT)
            ]
        )

    def build_model(self, excluded_fold: int | None) -> NeedModel:
        """Return the model with the most frequent contexts of all folds except `excluded_fold`."""
        is_included = self._folds != excluded_fold
        frequencies = self._incidence @ is_included.astype(np.float32)
        row_count = min(np.count_nonzero(frequencies), MAX_TABLE_CELLS // self.settings.column_count)
        rows = np.sort(np.argsort(-frequencies, kind="stable")[:row_count])
        counts = (self._incidence[rows].multiply(is_included) @ self._observations).toarray()
        object_counts = self._object_counts[np.arange(FOLD_COUNT) != excluded_fold].sum(0)
        return self._assemble_model(
            self._keys[rows],
            counts.reshape(-1, kernel.FITTED_CHANNEL_COUNT, len(self.settings.kinds)),
            object_counts,
        )

    def build_forecaster(self, excluded_fold: int) -> NeedForecaster:
        return NeedForecaster(self.build_model(excluded_fold))

    def _assemble_model(self, keys: Array, counts: Array, object_counts: Array) -> NeedModel:
        def pad_counts(values: Array, leading_row_count: int) -> Array:
            scale = MAX_COUNT / np.maximum(values[:, kernel.TRIALS, None], MAX_COUNT)
            spare_count = self.settings.column_count - len(self.settings.kinds)
            return np.pad(
                (values * scale).astype(np.uint16), ((leading_row_count, 0), (0, 0), (0, spare_count))
            )

        return NeedModel(
            self.settings, keys, pad_counts(counts, 1), pad_counts(object_counts, 0), np.zeros(0, kernel.TREE)
        )


def _count_object_states(object_states: Array, observations: Array) -> Array:
    """Return the (state, hits and trials, kind) sums of `observations`, each counted under both its states."""
    kind_count = observations.shape[2]
    counts = np.zeros((kernel.OBJECT_STATE_COUNT, 2, kind_count), np.int32)
    for field in (kernel.HITS, kernel.TRIALS):
        decisions, kinds = np.nonzero(observations[:, field])
        cells = object_states[decisions, :, kinds].astype(int) * kind_count + kinds[:, None]
        counts[:, field] = np.bincount(cells.ravel(), minlength=counts.size // 2).reshape(-1, kind_count)
    return counts


def _split_folds(episodes: list[Episode]) -> list[_Segment]:
    """Cut the events into FOLD_COUNT consecutive parts. Only an episode longer than half a fold is split."""
    event_lists = [list_events(episode) for episode in episodes]
    fold_size = sum(map(len, event_lists)) / FOLD_COUNT
    segments, position = [], 0
    for episode_index, (events, end_time) in enumerate(
        zip(event_lists, find_episode_ends(episodes), strict=True)
    ):
        is_split = len(events) > fold_size / 2
        folds = [int((position + (index if is_split else 0)) / fold_size) for index in range(len(events))]
        position += len(events)
        first = 0
        for fold, members in groupby(folds):
            last = first + len(list(members))
            start = get_effective_time(events[first]) if first else -math.inf
            stop = get_effective_time(events[last]) if last < len(events) else end_time
            segments.append(
                _Segment(episode_index, fold, events[first:last], start, stop, last == len(events))
            )
            first = last
    return segments


def _replay_segments(
    episodes: list[Episode],
    segments: list[_Segment],
    build_forecaster: Callable[[int], NeedForecaster],
    utc_offset: UtcOffset,
) -> Iterator[tuple[_Segment, NeedForecaster, NeedState, float]]:
    """Yield every decision. A stream keeps its history across a fold boundary, and loses its counts."""
    states: dict[str, NeedState] = {}
    for fold, fold_segments in groupby(segments, lambda segment: segment.fold):
        forecaster = build_forecaster(fold)
        for state in states.values():
            state.clear_counts()
        for segment in fold_segments:
            stream = episodes[segment.episode_index].stream
            state = states.pop(stream) if stream in states else forecaster.create_state()
            for t, _ in iterate_decisions(
                forecaster, state, segment.events, utc_offset, segment.start, segment.stop
            ):
                yield segment, forecaster, state, t
            if segment.stop < math.inf:
                states[stream] = state
                if segment.is_last:
                    forecaster.end_episode(state, segment.stop, utc_offset(segment.stop))
