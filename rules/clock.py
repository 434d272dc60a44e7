"""Clock-reset detection: tells a late event or one wrong timestamp from a producer whose clock was set."""

import math
from enum import Enum, auto

from msgspec import Struct

MAX_LATENESS = 60.0  # seconds behind the latest timestamp
MAX_FORWARD_JUMP = 366 * 86400.0
MIN_UNIX_TIME = 1e9

# How many distinct, increasing timestamps out of range confirm a new clock.
_FORWARD_RUN, _BACKWARD_RUN = 2, 3
# Unix time seldom steps back, so a run of old timestamps is more likely a delayed batch.
_BACKWARD_RUN_IN_UNIX_TIME = 20
_REVERT_RUN = 2


class TimestampStatus(Enum):
    """The caller buffers each `OUT_OF_RANGE` input, and applies the last `run_length` on `REVERT` or `RESET`."""

    IN_RANGE = auto()
    OUT_OF_RANGE = auto()
    REVERT = auto()  # the latest forward jump was one wrong timestamp, and the earlier clock continues
    RESET = auto()  # the producer's clock was set


class ClockResetDetector(Struct, gc=False):
    """One producer's latest timestamp, and the current run of timestamps that are out of range. It is stored.

    >>> detector = ClockResetDetector()
    >>> [detector.classify_time(t).name for t in (0, 1, 3600, 2, 3, 4)]
    ['IN_RANGE', 'IN_RANGE', 'IN_RANGE', 'OUT_OF_RANGE', 'REVERT', 'IN_RANGE']
    """

    latest: float = -math.inf
    # `latest` before a forward jump that no second timestamp has confirmed; None if there is no such jump.
    before_jump: float | None = None
    run_length: int = 0  # inputs in the run, including those with equal timestamps
    run_timestamp_count: int = 0  # distinct timestamps in the run
    run_start: float = 0.0
    run_end: float = 0.0

    def classify_time(self, t: float, max_forward_jump: float = MAX_FORWARD_JUMP) -> TimestampStatus:
        """Record the timestamp `t`. After `REVERT` or `RESET`, `latest` is `t`."""
        gap = t - self.latest
        if -MAX_LATENESS <= gap <= max_forward_jump or self.latest == -math.inf:
            if gap:
                self.before_jump = self.latest if gap > MAX_LATENESS else None
            if gap > 0:
                self.latest = t
            self.run_length = self.run_timestamp_count = 0
            return TimestampStatus.IN_RANGE
        is_same_direction = (self.run_end > self.latest) == (gap > 0)
        if not (self.run_timestamp_count and is_same_direction and 0 <= t - self.run_end <= MAX_FORWARD_JUMP):
            self.run_length, self.run_timestamp_count, self.run_start, self.run_end = 0, 1, t, t
        self.run_length += 1
        self.run_timestamp_count += t > self.run_end
        self.run_end = t
        if gap > 0:
            status, required_count = TimestampStatus.RESET, _FORWARD_RUN
        elif self.before_jump is not None and self.run_start >= self.before_jump:
            status, required_count = TimestampStatus.REVERT, _REVERT_RUN
        elif self.before_jump is not None or t < MIN_UNIX_TIME:
            status, required_count = TimestampStatus.RESET, _BACKWARD_RUN
        else:
            status, required_count = TimestampStatus.RESET, _BACKWARD_RUN_IN_UNIX_TIME
        if self.run_timestamp_count < required_count:
            return TimestampStatus.OUT_OF_RANGE
        self.latest, self.before_jump, self.run_timestamp_count = t, None, 0
        return status

    def shift_times(self, offset: float) -> None:
        """Add `offset` seconds to the stored timestamps, and discard the run."""
        self.latest += offset
        self.run_length = self.run_timestamp_count = 0
        if self.before_jump is not None:
            self.before_jump += offset
