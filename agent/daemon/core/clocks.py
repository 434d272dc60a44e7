"""Each stream's own clock, mapped to the monotonic clock, and a heap of the deadlines on those clocks."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from rules.clock import MAX_FORWARD_JUMP, MAX_LATENESS, MIN_UNIX_TIME

# NTP slews the wall clock and the monotonic clock alike, so only a step changes their difference.
MIN_WALL_STEP = 1.0


class Instant(NamedTuple):
    """Only `monotonic` measures durations, so that a step of the wall clock makes no deadline due."""

    wall: float
    monotonic: float  # continues from one start of the daemon to the next


class StreamClock(Struct, omit_defaults=True, gc=False):
    """Snapshots store it."""

    t: float  # of the stream's latest event
    received_at: float  # monotonic
    lag: float = 0.0  # how long that event had been queued
    deadline: float = math.inf  # on the stream's clock
    alarm: float = math.inf  # monotonic: the key of its entry in the heap
    wall_offset: float | None = None  # wall minus monotonic time, when `t` last agreed with the wall clock
    has_timestamps: bool = False  # a producer sets this clock, and not only the daemon
    is_ahead: bool = False  # `t` advanced by much more than the time that had passed
    unconfirmed_jump: float = 0.0  # that excess, if it may be one wrong timestamp

    def get_time(self, now: Instant) -> float:
        return self.t + (now.monotonic - self.received_at)

    def get_wall_step(self, now: Instant) -> float:
        """Return how far the wall clock has stepped since this clock agreed with it."""
        if self.wall_offset is None:
            return 0.0
        step = now.wall - now.monotonic - self.wall_offset
        return step if abs(step) > MIN_WALL_STEP else 0.0


class StreamClocks:
    """A deadline is due `grace` seconds after an event with that timestamp should have arrived.

    Postponing a deadline costs no heap operation: the old entry is popped early and pushed again.
    """

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._clocks: dict[str, StreamClock] = {}
        self._alarms: list[tuple[float, str]] = []

    def __contains__(self, stream: str) -> bool:
        return stream in self._clocks

    def export_state(self) -> dict[str, StreamClock]:
        return self._clocks

    def import_state(self, clocks: dict[str, StreamClock]) -> None:
        self._clocks = clocks
        self._alarms = sorted(
            (clock.alarm, stream) for stream, clock in clocks.items() if clock.alarm < math.inf
        )

    def get_timestamp(self, stream: str, now: Instant) -> float:
        """Return the time to give an event that has none. A new stream starts on the wall clock."""
        clock = self._clocks.get(stream)
        if clock is None:
            return now.wall
        if clock.has_timestamps:
            return clock.get_time(now) - clock.unconfirmed_jump
        return clock.get_time(now) + clock.get_wall_step(now)

    def get_lag(self, stream: str) -> float:
        clock = self._clocks.get(stream)
        return 0.0 if clock is None else clock.lag

    def get_age(self, stream: str, t: float | None, now: Instant, queue_delay: float) -> float:
        """Estimate how long ago an event was sent that was queued for at most `queue_delay`.

        `t` is None if it has no timestamp. Call it before `update_time`.
        """
        clock = self._clocks.get(stream)
        if t is None:
            return max(queue_delay, clock.lag if clock and clock.received_at == now.monotonic else 0.0)
        if clock is None:
            return max(0.0, now.wall - t) if t > MIN_UNIX_TIME else queue_delay
        return min(max(0.0, clock.get_time(now) + clock.lag - t), max(queue_delay, clock.lag))

    def apply_wall_step(self, stream: str, t: float | None, now: Instant, queue_delay: float) -> float:
        """Shift the stream's clock if it follows a step of the wall clock. Return the offset, or 0.

        A producer on another machine need not have stepped, so the timestamp `t` of its next event decides.
        """
        clock = self._clocks.get(stream)
        if clock is None or not (step := clock.get_wall_step(now)):
            return 0.0
        if clock.has_timestamps:
            if t is None:
                return 0.0
            # How far `t` is from the interval in which a queued event can have been sent, on each clock.
            error = t - (clock.get_time(now) + clock.lag - queue_delay / 2)
            old_distance, new_distance = (
                max(abs(error - shift) - queue_delay / 2, 0.0) for shift in (0.0, step)
            )
            if new_distance >= min(old_distance, MAX_LATENESS):
                return 0.0
        clock.t += step
        clock.deadline += step
        clock.wall_offset = now.wall - now.monotonic
        return step

    def update_time(
        self, stream: str, t: float, now: Instant, lag: float = 0.0, has_timestamp: bool = True
    ) -> None:
        """Set a stream's latest time. It moves back only after a clock reset or a wrong timestamp."""
        clock = self._clocks.get(stream)
        is_wall_time = abs(now.wall - t) <= MAX_LATENESS + lag
        if clock is None or t < clock.t:
            clock = self._clocks[stream] = StreamClock(t, now.monotonic, has_timestamps=clock is not None)
        elif t > clock.t:
            excess = t - clock.get_time(now) - clock.lag
            is_ahead = MAX_LATENESS < excess <= MAX_FORWARD_JUMP and not is_wall_time
            clock.unconfirmed_jump = excess if is_ahead and not clock.is_ahead else 0.0
            clock.is_ahead = is_ahead
            clock.t = t
            clock.received_at = now.monotonic
        clock.lag = lag
        clock.has_timestamps |= has_timestamp
        if is_wall_time:
            clock.wall_offset = now.wall - now.monotonic

    def suspend_stream(self, stream: str) -> None:
        """Cancel an idle stream's deadline. Its clock is kept only if it follows the wall clock."""
        clock = self._clocks.get(stream)
        if clock is not None and clock.wall_offset is not None:
            clock.deadline = math.inf
        else:
            self.remove_stream(stream)

    def remove_stream(self, stream: str) -> None:
        self._clocks.pop(stream, None)

    def set_deadline(self, stream: str, deadline: float | None) -> None:
        """Replace a stream's deadline; None cancels it."""
        clock = self._clocks.get(stream)
        if clock is not None:
            clock.deadline = math.inf if deadline is None else deadline
            if deadline is not None:
                self._set_alarm(stream, clock)

    def get_next_alarm(self) -> float:
        """Return the monotonic time before which `pop_due_timers` yields nothing."""
        return self._alarms[0][0] if self._alarms else math.inf

    def pop_due_timers(self, now: Instant) -> Iterator[tuple[str, float]]:
        """Yield each stream whose deadline has passed, with that deadline, earliest first."""
        while self.get_next_alarm() <= now.monotonic:
            alarm, stream = heapq.heappop(self._alarms)
            clock = self._clocks.get(stream)
            if clock is None or clock.alarm != alarm:
                continue
            clock.alarm = math.inf
            if self._get_due_time(clock) > now.monotonic:
                self._set_alarm(stream, clock)
            else:
                deadline = clock.deadline
                clock.deadline = math.inf
                yield stream, deadline

    def _get_due_time(self, clock: StreamClock) -> float:
        return clock.received_at + (clock.deadline - clock.t) + self._grace

    def _set_alarm(self, stream: str, clock: StreamClock) -> None:
        due_time = self._get_due_time(clock)
        if due_time < clock.alarm:
            clock.alarm = due_time
            heapq.heappush(self._alarms, (due_time, stream))
