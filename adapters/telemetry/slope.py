"""Estimates acceleration from speeds that may be noisy, quantized, repeated, irregular or missing."""

from math import copysign, exp, inf, sqrt

from msgspec import Struct

MAX_DROPOUT = 15.0  # s; nothing is inferred across a longer gap
_MAX_RESOLUTION = 0.5  # m/s; just over one mph
_STEADY_ACCELERATION = 0.4  # m/s²
_MIN_JUMP = 0.7  # m/s; more than quantization explains, even from mph to km/h
_MAX_ACCELERATION = 15.0  # m/s²; more is a glitch, which must not read as hard braking
_MAX_REFRESH_INTERVAL = 2.5  # s
_MIN_BLOCK_DURATION, _MAX_BLOCK_DURATION = 0.08, 0.7  # s
_SMOOTHING_TIME = 0.2  # s
_NEGLIGIBLE_NOISE = 0.015  # m/s; needs no averaging
_SLOPE_NOISE = 0.05  # m/s²; the lower, the longer the blocks that noisy speeds are averaged over


class SlopeEstimator(Struct, gc=False):
    """Fits adjoining linear segments to speeds. It is stored.

    It also estimates the source's resolution, noise and refresh interval: a logger repeats a value
    between two measurements.
    """

    slope: float | None = None  # of the latest segment
    acceleration: float | None = None  # the slope, smoothed
    segment_start: float = -inf
    segment_end: float = -inf
    resolution: float = _MAX_RESOLUTION
    refresh_interval: float = 1.0
    noise_variance: float = 0.0
    residual: float = 0.0
    sampled_at: float = -inf
    changed_at: float = -inf
    speed: float = 0.0  # as reported
    level: float = 0.0  # the speed, corrected for quantization
    is_flat: bool = False
    knot: tuple[float, float] = (0.0, 0.0)  # the time and level from which the next segment starts
    block_start: float = 0.0
    block_count: int = 0
    block_time_sum: float = 0.0
    block_level_sum: float = 0.0

    def add_sample(self, t: float, speed: float) -> bool:
        """Add a sample no older than the last. Return whether it completes a segment."""
        previous_t = self.sampled_at
        self.sampled_at = t
        if t == previous_t and speed != self.speed:
            return False
        if t - previous_t > MAX_DROPOUT:
            self.slope = self.acceleration = None
            self.is_flat = False
            self.changed_at = self.segment_end = t
            self.speed = self.level = speed
            self._start_block(t, speed)
            return False
        if speed == self.speed:
            return self._handle_repeat(t, t - previous_t)
        return self._handle_change(t, speed, previous_t)

    def hold_speed(self, t: float) -> None:
        """Record that the speed was unchanged until `t`, so that the gap is not a dropout."""
        self.sampled_at = max(self.sampled_at, t)

    def mark_dropout(self) -> None:
        """Infer no slope between the last sample and the next."""
        self.sampled_at = -inf

    @property
    def noise(self) -> float:
        """The standard deviation of a speed's error, in m/s."""
        return sqrt(self.noise_variance)

    @property
    def steady_time(self) -> float:
        """The time from which an unchanged speed means a steady car, and not a pending measurement."""
        return self.changed_at + max(1.5 * self.refresh_interval, self._step_duration)

    @property
    def _step_duration(self) -> float:
        """A car that takes longer than this for one quantization step is steady."""
        return self.resolution / _STEADY_ACCELERATION

    def _handle_repeat(self, t: float, spacing: float) -> bool:
        is_remeasured = spacing > 0.7 * self.refresh_interval and t - self.changed_at > self._step_duration
        if t <= self.segment_end or not (is_remeasured or t >= self.steady_time):
            return False
        self.is_flat = True
        self._end_segment(t, 0.0)
        self.acceleration = 0.0
        return True

    def _handle_change(self, t: float, speed: float, previous_t: float) -> bool:
        step, interval = speed - self.speed, t - self.changed_at
        # The resolution grows slowly, so that it recovers from one outlier.
        self.resolution = min(abs(step) + 1e-4, 1.02 * self.resolution, _MAX_RESOLUTION)
        is_jump = abs(step) > min(2.2 * self.resolution, _MIN_JUMP)
        if interval < (1.5 * _MAX_REFRESH_INTERVAL if is_jump else self.refresh_interval):
            target = min(interval, 2 * self.refresh_interval + 0.1, _MAX_REFRESH_INTERVAL)
            self.refresh_interval += 0.25 * (target - self.refresh_interval)
        # A quantized speed changes when the true one crosses the boundary between two values. Using that
        # boundary as the level makes an oscillation between the two flat.
        level = speed - copysign(self.resolution / 2, step)
        if self.is_flat:
            # One step may have accumulated over the whole flat segment; a jump is recent.
            recent_t = max(self.changed_at, min(previous_t, t - self.refresh_interval))
            self._start_block(recent_t if is_jump else self.changed_at, self.level)
            self.segment_end = max(self.segment_end, recent_t)
            self.is_flat = False
        elif self.slope is not None:
            self._update_noise(level - self.level - self.slope * interval)
        elif not is_jump and self.block_count == 0 and interval < self._step_duration:
            # The first speed may already have been at that boundary.
            self.knot = (self.knot[0], level)
        self.changed_at, self.speed, self.level = t, speed, level
        return self._add_to_block(t, level)

    def _update_noise(self, residual: float) -> None:
        """Noise makes successive residuals alternate in sign; a real change of slope does not."""
        variance = -residual * self.residual
        self.residual = residual
        limit = 9 * self.noise_variance + 0.01
        self.noise_variance += 0.05 * (max(-limit, min(variance, limit)) - self.noise_variance)
        self.noise_variance = max(self.noise_variance, 0.0)

    def _add_to_block(self, t: float, level: float) -> bool:
        """Once the block is long enough, end a segment at its mean and return True."""
        knot_time, knot_level = self.knot
        self.block_count += 1
        self.block_time_sum += t - knot_time
        self.block_level_sum += level
        span = self.block_time_sum / self.block_count
        duration = t - self.block_start
        is_noisy = (
            self.noise_variance - _NEGLIGIBLE_NOISE**2 > self.block_count * (_SLOPE_NOISE * duration) ** 2
        )
        if duration < (_MAX_BLOCK_DURATION if is_noisy else _MIN_BLOCK_DURATION):
            return False
        level = self.block_level_sum / self.block_count
        self._end_segment(max(self.segment_end, knot_time + span), (level - knot_level) / span)
        self._start_block(knot_time + span, level)
        self.block_start = t
        return True

    def _end_segment(self, end: float, slope: float) -> None:
        self.segment_start = self.segment_end
        self.segment_end, self.slope = end, slope
        if abs(slope) > _MAX_ACCELERATION:
            return
        previous = slope if self.acceleration is None else self.acceleration
        self.acceleration = slope + (previous - slope) * exp((self.segment_start - end) / _SMOOTHING_TIME)

    def _start_block(self, t: float, level: float) -> None:
        self.knot, self.block_start = (t, level), t
        self.block_count, self.block_time_sum, self.block_level_sum = 0, 0.0, 0.0
