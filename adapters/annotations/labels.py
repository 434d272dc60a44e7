"""Derive labels from a column that gives each action's intention."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import inf
from statistics import median_low

from rules.events import Action, Label, get_effective_time

type Atom = tuple[str, tuple[str, ...]]
type Step = tuple[Action, Atom | None]  # an action and its intention

# A gap of this many median gaps separates two instances of an intention, such as tea at 08:00 and at 16:00.
MAX_GAP_RATIO = 30
MAX_PAUSE = 6 * 3600.0  # s; the most to which the pauses of one intention, such as sleep, extend that limit

_MIN_CHANGE_COUNT = 10


def generate_run_labels(steps: list[Step], max_gap: float | None = None) -> Iterator[Label]:
    """Yield one label for each run of actions with one intention. `steps` are one stream's, in time order."""
    times = [get_effective_time(action) for action, _ in steps]
    max_gaps = _estimate_max_gaps(steps, times) if max_gap is None else defaultdict(lambda: max_gap)
    start = 0
    for end, (action, intention) in enumerate(steps, 1):
        if (
            end == len(steps)
            or steps[end][1] != intention
            or steps[end][0].t - times[end - 1] > max_gaps[intention]
        ):
            if intention:
                yield Label(action.stream, min(a.t for a, _ in steps[start:end]), times[end - 1], *intention)
            start = end


def _estimate_max_gaps(steps: list[Step], times: list[float]) -> dict[Atom | None, float]:
    """Return, by intention, the longest gap within one instance.

    Where each intention follows the last without a pause, the log labels all of the time, and so a pause
    between two rows of one intention is part of it.
    """
    gaps: dict[Atom, list[float]] = defaultdict(list)
    change_gaps = []
    for ((_, first), (_, second)), (earlier, later) in zip(pairwise(steps), pairwise(times), strict=True):
        if first != second:
            change_gaps.append(later - earlier)
        elif first and later > earlier:
            gaps[first].append(later - earlier)
    limit = MAX_GAP_RATIO * median_low([gap for values in gaps.values() for gap in values] or [inf])
    is_continuous = len(change_gaps) >= _MIN_CHANGE_COUNT and median_low(change_gaps) <= limit
    max_gaps: dict[Atom | None, float] = defaultdict(lambda: limit)
    for intention, values in gaps.items():
        pause = inf if is_continuous else MAX_GAP_RATIO * median_low(values)
        max_gaps[intention] = max(limit, min(pause, MAX_PAUSE))
    return max_gaps
