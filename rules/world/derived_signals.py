"""Signals derived from a stream's samples: `abs_slope(...)` and `share(...)`.

The state's times are on a clock of its own that never goes back, so a change of the stream's clock
affects only `sampled_at`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from rules.syntax.nodes import SI_UNITS, Comparison, Share, Slope
from rules.syntax.printer import format_signal

type SignalValues = dict[str, float | None]
type SignalTest = tuple[str, Callable[[float, float], bool], float]  # a key, an operator and an SI threshold

# As fractions of a share's window: the period of its updates, and the longest time for which a sample counts.
UPDATE_PERIOD, _MAX_HOLD = 0.05, 0.1
MIN_COVERAGE = 0.2  # of the window's weight; with less, the share has no value
_SLOPE_POINT_SPACING = 1 / 12  # of its span
_INTERVAL_DECAY = 0.95  # per sample
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class RunningShare(Struct, array_like=True, gc=False):
    """Exponentially weighted times, as fractions of the window."""

    true_weight: float = 0.0
    total_weight: float = 0.0
    due_at: float = 0.0


class DerivedState(Struct, omit_defaults=True, gc=False):
    """It is stored. Keys are the signals as written in a rule file."""

    sampled_at: float = -math.inf  # on the stream's clock
    elapsed: float = 0.0  # the latest sample's time on this state's clock
    integrated_at: float = 0.0
    interval: float = 0.0  # a decaying maximum of the recent sampling intervals
    shares: dict[str, RunningShare] = {}
    slope_points: dict[str, list[tuple[float, float]]] = {}
    values: SignalValues = {}


def get_signal_key(signal: str | Slope | Share) -> str:
    return signal if isinstance(signal, str) else format_signal(signal)


def compile_test(comparison: Comparison) -> SignalTest:
    threshold = (
        comparison.value / 100 if comparison.unit == "%" else comparison.value * SI_UNITS[comparison.unit]
    )
    return get_signal_key(comparison.signal), _OPERATORS[comparison.operator], threshold


class DerivedSignals:
    """The derived signals that `comparisons` read. It holds no stream's state."""

    def __init__(self, comparisons: Iterable[Comparison]) -> None:
        signals = dict.fromkeys(comparison.signal for comparison in comparisons)
        shares = [signal for signal in signals if isinstance(signal, Share)]
        conditions = list(dict.fromkeys(share.conditions for share in shares))
        signals |= dict.fromkeys(test.signal for tests in conditions for test in tests)
        self._conditions = [[compile_test(test) for test in tests] for tests in conditions]
        self._shares = [(format_signal(x), x.seconds, conditions.index(x.conditions)) for x in shares]
        self._slopes = [(format_signal(x), x.signal, x.seconds) for x in signals if isinstance(x, Slope)]
        self.is_empty = not (self._shares or self._slopes)

    def adapt_state(self, state: DerivedState) -> None:
        """Add the signals that `state` lacks, and drop those that only an earlier model read."""
        state.shares = {key: state.shares.get(key) or RunningShare() for key, _, _ in self._shares}
        state.slope_points = {key: state.slope_points.get(key, []) for key, _, _ in self._slopes}
        state.values = {key: state.values.get(key) for key in (*state.shares, *state.slope_points)}

    def evaluate_conditions(self, values: Mapping[str, float | None]) -> list[bool]:
        conditions_met = []
        for tests in self._conditions:
            for key, compare, threshold in tests:
                if (value := values.get(key)) is None or not compare(value, threshold):
                    conditions_met.append(False)
                    break
            else:
                conditions_met.append(True)
        return conditions_met

    def update_slopes(
        self, state: DerivedState, now: float, signals: Mapping[str, float | None], values: SignalValues
    ) -> None:
        for key, name, span in self._slopes:
            if name in signals:
                value = signals[name]
                slope = None if value is None else _update_slope(state.slope_points[key], now, value, span)
                values[key] = state.values[key] = slope

    def integrate_shares(self, state: DerivedState, now: float, conditions_met: list[bool]) -> SignalValues:
        """Account for the time until `now`, in which `conditions_met` held. Return the shares that are due."""
        held_until = min(now, state.elapsed + get_max_interval(state))
        updates: SignalValues = {}
        for key, window, condition_index in self._shares:
            share = state.shares[key]
            decay = math.exp((state.integrated_at - now) / window)
            weight = math.exp((min(held_until, state.elapsed + _MAX_HOLD * window) - now) / window) - decay
            share.total_weight = share.total_weight * decay + weight
            share.true_weight = share.true_weight * decay + (
                weight if conditions_met[condition_index] else 0.0
            )
            if now >= share.due_at:
                share.due_at = now + UPDATE_PERIOD * window
                is_covered = share.total_weight >= MIN_COVERAGE
                updates[key] = share.true_weight / share.total_weight if is_covered else None
        state.integrated_at = now
        state.values |= updates
        return updates


def get_max_interval(state: DerivedState) -> float:
    """Return the longest time between two samples that is not a dropout."""
    return 2 * state.interval + 1.0


def advance_clock(state: DerivedState, t: float, now: float) -> None:
    interval = now - state.elapsed
    if interval > state.interval:
        state.interval = min(interval, get_max_interval(state))
    else:
        state.interval *= _INTERVAL_DECAY
    state.sampled_at, state.elapsed = t, now


def _update_slope(points: list[tuple[float, float]], t: float, value: float, span: float) -> float | None:
    """Add a sample to `points`. Return the absolute mean slope over `span`, interpolated between samples."""
    start = t - span
    if not points or t - points[-1][0] >= _SLOPE_POINT_SPACING * span:
        points.append((t, value))
    while len(points) > 2 and points[1][0] <= start:
        del points[0]
    if len(points) < 2 or points[0][0] > start:
        return None
    (t0, value0), (t1, value1) = points[0], points[1]
    return abs(value - value0 - (value1 - value0) * (start - t0) / (t1 - t0)) / span
