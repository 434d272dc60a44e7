"""Applies the clock-reset detector to periodic inputs: telemetry samples and tracking frames."""

import logging
from math import inf

from msgspec import Struct, field

from rules.clock import MAX_LATENESS, ClockResetDetector, TimestampStatus
from rules.errors import InputError

_MAX_PENDING = 64
_MAX_GAP_IN_INTERVALS = 3

_log = logging.getLogger(__name__)


class TimestampFilter[T](Struct):
    """Releases inputs in time order, and discards one whose timestamp the next input contradicts. It is stored.

    An input is buffered if it is further ahead than the sampling interval and its arrival time explain.

    >>> timestamps = TimestampFilter()
    >>> [[t for t, _ in timestamps.admit_item(t, None, now=0)[0]] for t in (0, 1, 50, 2, 90, 91)]
    [[0], [1], [], [2], [], [90, 91]]
    """

    detector: ClockResetDetector = field(default_factory=ClockResetDetector)
    pending: list[tuple[float, T]] = []  # the detector's current run, with timestamps
    interval: float = 0.0  # a decaying maximum of the gaps between timestamps; 0 before the first gap
    received_at: float = 0.0  # the arrival time of the latest released input

    def admit_item(
        self, t: float, item: T, now: float, min_tolerance: float = 0.0
    ) -> tuple[list[tuple[float, T]], bool]:
        """Return the inputs to apply, and whether the clock was set back before the first of them.

        `item` has the timestamp `t` and arrived at `now`. A gap of up to `min_tolerance` seconds is never
        buffered. Raises InputError if `t` is older than the latest and does not confirm a reset.
        """
        latest = self.detector.latest
        gap = t - latest
        if 0 < gap <= _MAX_GAP_IN_INTERVALS * self.interval and not self.pending:  # the common case
            self.detector.classify_time(t, inf)
            self.interval, self.received_at = max(gap, self.interval / 2), now
            return [(t, item)], False
        if self.is_late(t):
            raise _build_order_error(t, latest)
        tolerance = _MAX_GAP_IN_INTERVALS * self.interval or MAX_LATENESS
        tolerance = max(tolerance + max(now - self.received_at, 0.0), min_tolerance)
        status = self.detector.classify_time(t, tolerance)
        run = [*self.pending, (t, item)][-min(self.detector.run_length or 1, _MAX_PENDING) :]
        if self.pending and len(run) == 1 and self.pending[0][0] > latest:
            _log.warning("discarded the input at t=%s, since the next has t=%s", self.pending[0][0], t)
        if status is TimestampStatus.OUT_OF_RANGE:
            self.pending = run
            if t < latest:
                raise _build_order_error(t, latest)
            return [], False
        self.pending, self.received_at = [], now
        if status is not TimestampStatus.IN_RANGE and t > latest:
            # `t` confirms the jump before it, but may itself be wrong.
            self.detector = ClockResetDetector(run[0][0])
            self.interval = run[0][0] - latest
            return run[:-1] + self.admit_item(t, item, now, min_tolerance)[0], False
        if 0 < gap < inf:
            self.interval = max(gap, self.interval / 2)
        return run, t < latest

    def is_late(self, t: float) -> bool:
        """Whether `t` is older than the latest timestamp, but by too little to suggest a clock reset."""
        return 0 < self.detector.latest - t <= MAX_LATENESS

    def assign_timestamp(self, now: float) -> tuple[float, bool]:
        """Return the timestamp of an input that has none, and whether the receiver's clock was set back."""
        latest = self.detector.latest
        self.detector.classify_time(now, inf)
        self.pending, self.received_at = [], now
        return self.detector.latest, self.detector.latest < latest

    def flush_items(self) -> list[tuple[float, T]]:
        """Return and clear the inputs buffered after a forward jump, which nothing has contradicted."""
        pending, self.pending = self.pending, []
        return [(t, item) for t, item in pending if t > self.detector.latest]


def _build_order_error(t: float, latest: float) -> InputError:
    return InputError(
        f't={t} is older than the last input, at t={latest}; send {{"end": true}} if the clock restarted'
    )
