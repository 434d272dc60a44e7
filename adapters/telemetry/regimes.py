"""Detects the seven driving regimes from past samples only."""

from math import inf

from msgspec import Struct, field

from adapters.telemetry.slope import SlopeEstimator

STEADY, UP, DOWN = range(3)
REGIMES = (("cruise", "follow"), ("free_accelerate", "accelerate"), ("free_decelerate", "decelerate"))
STAND = "stand"

STEADY_LIMIT = 0.5  # m/s²
MAX_BACKDATING = 0.95  # s, or the duration of the latest segment if that is longer
_MAX_ERROR = 0.3  # m/s²; errors are clipped, so that no single spike changes the trend
_THRESHOLD = 0.055  # m/s of evidence that changes the trend at once
_LATE_THRESHOLD = 0.02  # applies when waiting would put the onset beyond MAX_BACKDATING
_NOISE_THRESHOLD = 1.5  # standard deviations of the speed's noise that evidence must also exceed
_MAX_THRESHOLD = 0.5

_STOPPED_SPEED, _MOVING_SPEED = 0.1, 0.5  # m/s
_JAM_GAP = 4.0  # m
_NEAR_HEADWAY, _HEADWAY, _FAR_HEADWAY = 1.5, 2.0, 3.0  # s
_CLOSING_TIME = 1.0  # s
_LEADER_TIMEOUT = 1.0  # s; bridges short radar dropouts
_RECHECK_INTERVAL = 0.5  # s


class TrendDetector(Struct):
    """A CUSUM test of STEADY, UP and DOWN against the current trend. It is stored."""

    current: int | None = None
    onset: float = -inf
    evidence: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    evidence_since: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])

    def update_trend(self, t: float, start: float, end: float, slope: float, noise: float) -> bool:
        """Add the segment from `start` to `end`, completed at `t`. Return whether the trend changes."""
        errors = (
            min(max(abs(slope) - STEADY_LIMIT, 0.0), _MAX_ERROR),
            min(max(STEADY_LIMIT - slope, 0.0), _MAX_ERROR),
            min(max(STEADY_LIMIT + slope, 0.0), _MAX_ERROR),
        )
        current_error = _MAX_ERROR if self.current is None else errors[self.current]
        evidence, since = self.evidence, self.evidence_since
        for trend in (STEADY, UP, DOWN):
            if evidence[trend] == 0.0:
                since[trend] = start
            evidence[trend] = max(evidence[trend] + (current_error - errors[trend]) * (end - start), 0.0)
        best = evidence.index(max(evidence))
        is_late = t + (end - start) - since[best] > MAX_BACKDATING
        threshold = max(
            _LATE_THRESHOLD if is_late else _THRESHOLD, min(_NOISE_THRESHOLD * noise, _MAX_THRESHOLD)
        )
        if errors[best] > 0.0 or evidence[best] < threshold:
            return False
        self.current = best
        self.onset = max(since[best], min(t - MAX_BACKDATING, start))
        self.evidence = [0.0, 0.0, 0.0]
        return True


class RegimeDetector(Struct):
    """Reports each change of regime with its onset. Onsets never decrease. It is stored."""

    estimator: SlopeEstimator = field(default_factory=SlopeEstimator)
    trend: TrendDetector = field(default_factory=TrendDetector)
    regime: str | None = None
    onset: float = -inf
    differs_since: float = inf  # since when the samples have indicated another regime
    leader: tuple[float, float, float | None] = (-inf, 0.0, None)  # the latest t, gap and lead_speed

    def update_regime(
        self, t: float, speed: float, gap: float | None = None, lead_speed: float | None = None
    ) -> tuple[float, str] | None:
        """Add a sample no older than the last. Return the onset and name of a new regime, if any."""
        estimator, trend = self.estimator, self.trend
        if gap is not None:
            self.leader = (t, gap, lead_speed)
        elif t - self.leader[0] <= _LEADER_TIMEOUT:
            _, gap, lead_speed = self.leader
        is_new_trend = False
        if estimator.add_sample(t, speed) and estimator.slope is not None:
            is_new_trend = trend.update_trend(
                t, estimator.segment_start, estimator.segment_end, estimator.slope, estimator.noise
            )
        elif estimator.slope is None and trend.current is not None:  # after a dropout
            self.trend, self.differs_since = TrendDetector(), inf
            return None
        if trend.current is None:
            return None

        # Hysteresis only avoids actions, so a regime that begins anyway needs none.
        is_starting = is_new_trend or self.regime == STAND
        if trend.current == STEADY and speed < (_MOVING_SPEED if is_starting else _STOPPED_SPEED):
            regime = STAND
        else:
            free, following = REGIMES[trend.current]
            headway = _HEADWAY if is_starting else _FAR_HEADWAY if self.regime == following else _NEAR_HEADWAY
            regime = following if _is_following(speed, gap, lead_speed, headway) else free

        if regime == self.regime:
            self.differs_since = inf
            return None
        self.differs_since = min(self.differs_since, t)
        # A change within one trend must persist. The delay also lets a pending trend change be backdated.
        if not is_new_trend and t - self.differs_since < MAX_BACKDATING:
            return None
        self.regime, self.differs_since = regime, inf
        self.onset = max(self.onset, trend.onset if is_new_trend else t - MAX_BACKDATING)
        return self.onset, regime

    def compute_deadline(self) -> float | None:
        """Return when repeating the last speed could next change the regime, or None if it cannot."""
        if self.estimator.is_flat and self.trend.current == STEADY and self.differs_since == inf:
            return None
        return max(self.estimator.steady_time, self.estimator.sampled_at + _RECHECK_INTERVAL)


def _is_following(speed: float, gap: float | None, lead_speed: float | None, headway: float) -> bool:
    """Whether the leader is within `headway` seconds. The limit grows with the closing speed."""
    if gap is None:
        return False
    closing_speed = 0.0 if lead_speed is None else speed - lead_speed
    return gap < _JAM_GAP + headway * speed + _CLOSING_TIME * closing_speed
