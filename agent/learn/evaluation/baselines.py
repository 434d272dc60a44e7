"""Count-based baselines: a back-off n-gram, and the constant baseline as its case without context."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import heappush, heappushpop

from agent.learn.corpus import Episode, list_action_labels
from agent.learn.evaluation.predictions import (
    STEPS_AHEAD,
    EpisodePredictions,
    Slot,
    StepPrediction,
    find_most_likely,
)
from rules.events import Action, get_effective_time, get_object_kind
from rules.model import Settings

type Context = tuple[str, ...]

_NO_INTENTION = ""
# Witten-Bell smoothing: each distinct outcome of a context gives this many counts to the shorter context.
_BACK_OFF = 6.0
_MIN_GAP_COUNT = 8
_CACHE_SIZE = 1024  # contexts


class _RunningMedian:
    """The median of a growing sample, kept as two heaps."""

    def __init__(self) -> None:
        self._negated_lower: list[float] = []
        self._upper: list[float] = []
        self.count = 0

    def add_value(self, value: float) -> None:
        self.count += 1
        if self.count % 2 == 0:
            heappush(self._negated_lower, -heappushpop(self._upper, value))
        else:
            heappush(self._upper, -heappushpop(self._negated_lower, -value))

    @property
    def value(self) -> float:
        return self._upper[0] if self._upper else 0.0


@lru_cache(maxsize=_CACHE_SIZE)
def _list_suffixes(context: Context) -> list[Context]:
    """Return the suffixes of `context`, longest first."""
    return [context[start:] for start in range(len(context) + 1)]


class _ContextCounts:
    def __init__(self) -> None:
        self._counts: dict[Context, dict[str, int]] = defaultdict(dict)
        self._cache: dict[Context, tuple[dict[str, float], str]] = {}

    def add_outcome(self, context: Context, outcome: str) -> None:
        self._cache.clear()
        for counts in map(self._counts.__getitem__, _list_suffixes(context)):
            counts[outcome] = counts.get(outcome, 0) + 1

    def predict_outcome(self, context: Context) -> tuple[dict[str, float], str]:
        """Return each outcome's probability, and the most likely outcome."""
        if context not in self._cache:
            if len(self._cache) >= _CACHE_SIZE:
                self._cache.clear()
            p = self._smooth_counts(context)
            self._cache[context] = p, find_most_likely(p)
        return self._cache[context]

    def _smooth_counts(self, context: Context) -> dict[str, float]:
        """Interpolate the outcome frequencies of all suffixes of `context`."""
        rest, weighted = 1.0, []
        for counts in filter(None, map(self._counts.get, _list_suffixes(context))):
            back_off = _BACK_OFF * len(counts)
            weight = rest / (sum(counts.values()) + back_off)
            weighted.append((weight, counts))
            rest = weight * back_off
        weight, known = weighted.pop() if weighted else (0.0, {})
        floor = rest / (len(known) + 1)
        p = {outcome: floor + weight * count for outcome, count in known.items()}
        for weight, counts in weighted:
            for outcome, count in counts.items():
                p[outcome] += weight * count
        return p

    def find_most_common(self, context: Context) -> str:
        counts = self._counts.get(context) or self._counts[()]
        return max(counts, key=counts.__getitem__, default="")


class NGram:
    """Conditions on the last `context_size` actions. If `train` is None, it learns after each prediction."""

    def __init__(
        self, context_size: int, settings: Settings, slots: set[Slot], train: Sequence[Episode] | None
    ) -> None:
        self._context_size, self._settings, self._is_online = context_size, settings, train is None
        self._next, self._intention = _ContextCounts(), _ContextCounts()
        self._gaps: dict[Context, _RunningMedian] = defaultdict(_RunningMedian)
        self._kinds = {slot: _ContextCounts() for slot in slots}
        for episode in train or ():
            for _ in self._iter_contexts(episode, learning=True):
                pass

    def predict_episode(self, episode: Episode) -> EpisodePredictions:
        predictions, active = EpisodePredictions(), set[str]()
        for t, context, last_kinds in self._iter_contexts(episode, self._is_online):
            step = self._predict_step(context, t)
            predictions.steps.append(step)
            predictions.object_kinds.append(
                {s: self._kinds[s].find_most_common(last) for s, last in last_kinds.items()}
            )
            for name, p in step.intentions.items():
                if p < self._settings.release:
                    active.discard(name)
                elif p >= self._settings.threshold and name not in active:
                    active.add(name)
                    predictions.triggers.append((t, name))
        return predictions

    def _iter_contexts(
        self, episode: Episode, learning: bool
    ) -> Iterator[tuple[float, Context, dict[Slot, Context]]]:
        """Yield the context after each action, before its label or any later event is learned."""
        context: Context = ()
        last_kinds: dict[Slot, Context] = dict.fromkeys(self._kinds, ())
        previous: Action | None = None
        for action, labels in zip(episode.actions, list_action_labels(episode), strict=True):
            if learning and previous:
                self._next.add_outcome(context, action.action)
                gap = get_effective_time(action) - get_effective_time(previous)
                for suffix in _list_suffixes(context):
                    self._gaps[suffix].add_value(gap)
            for position, object_id in enumerate(action.args):
                if (slot := (action.action, position)) in self._kinds:
                    if learning:
                        self._kinds[slot].add_outcome(last_kinds[slot], get_object_kind(object_id))
                    last_kinds[slot] = (get_object_kind(object_id),)[: self._context_size]
            context, previous = self._extend_context(context, action.action), action
            yield get_effective_time(action), context, last_kinds
            if learning and episode.labels:
                self._intention.add_outcome(context, labels[-1].intention if labels else _NO_INTENTION)

    def _extend_context(self, context: Context, action: str) -> Context:
        return (*context, action)[-self._context_size :] if self._context_size else ()

    def _predict_step(self, context: Context, t: float) -> StepPrediction:
        intentions = self._intention.predict_outcome(context)[0].copy()
        next_p = self._next.predict_outcome(context)[0]
        intentions.pop(_NO_INTENTION, None)
        ahead = []
        for _ in range(STEPS_AHEAD):
            action, t = self._next.predict_outcome(context)[1], t + self._predict_gap(context)
            ahead.append((action, t))
            context = self._extend_context(context, action)
        return StepPrediction(next_p, ahead[0][1], intentions, ahead)

    def _predict_gap(self, context: Context) -> float:
        for gaps in map(self._gaps.get, _list_suffixes(context)):
            if gaps is not None and gaps.count >= _MIN_GAP_COUNT:
                return gaps.value
        return self._gaps[()].value
