"""Simulates trips on an open road in two moods, using the regime detector for real cars.

The shares of time in close following and in changing speed, and their ranges over trips, are those of 15 trips
of UAH-DriveSet (Romera, Bergasa and Arroyo) on which three drivers were told to drive normally or aggressively.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from math import inf, log, sqrt
from random import Random
from statistics import NormalDist, fmean
from typing import NamedTuple

from adapters.telemetry.car import Car
from adapters.telemetry.slope import MAX_DROPOUT
from rules.events import Event, Label

RATE = 10  # Hz
_STEP = 1 / RATE
_TRIP_DURATION_RANGE = (600.0, 900.0)  # s, for which one mood lasts
_CRUISING_SPEED_RANGE = (20.0, 31.0)  # m/s; the same in both moods, since no real figure tells them apart
_TRAIT_CORRELATION = 0.5  # between any two of a trip's shares
_TRAIT_SCALE = 0.7  # below 1, so that as few trips as were measured already span the ranges
_LEADER_DURATION_RANGE = (8.0, 40.0)  # s
_MANOEUVRE_DURATION_RANGE = (3.0, 7.0)  # s
_STEADY_DURATION = 2.0  # s, of one draw without a manoeuvre
_DRIFT = 0.16  # m/s², the standard deviation of the acceleration between manoeuvres
_MEAN_TIME_BETWEEN_JAMS = 3600.0  # s
_JAM_ACCELERATION = 0.4  # m/s²
_MIN_GAP = 2.0  # m
# A stream opens with tailgating and these accelerations and durations, so that a short demo shows a warning.
_OPENING_DURATION = 60.0  # s
_OPENING_MANOEUVRES = ((1.2, 4.0), (0.0, 3.0), (-1.2, 4.0))


class ShareRange(NamedTuple):
    """A share of time over trips, in percent."""

    low: float
    mean: float
    high: float

    def get_quantile(self, probability: float) -> float:
        """Return a fraction from a power law that has this range and mean."""
        exponent = (self.high - self.mean) / (self.mean - self.low)
        return float(self.low + (self.high - self.low) * probability**exponent) / 100


class Mood(NamedTuple):
    name: str
    close: ShareRange  # headway under 1 s
    very_close: ShareRange  # under 0.6 s
    brisk: ShareRange  # over 0.5 m/s² either way, across 3 s
    harsh: ShareRange  # over 1 m/s²


AGGRESSIVE = Mood(
    "aggressive",
    ShareRange(11, 51, 86),
    ShareRange(9, 33, 60),
    ShareRange(6, 17, 27),
    ShareRange(0.6, 3.3, 6),
)
CONSERVATIVE = Mood(
    "conservative", ShareRange(0, 22, 46), ShareRange(0, 5, 10), ShareRange(2, 6, 11), ShareRange(0, 0.5, 1.3)
)


class _Trip:
    """One driver's habits on one trip, as shares of time."""

    def __init__(self, mood: Mood, duration: float, random: Random) -> None:
        common = random.gauss(0, sqrt(_TRAIT_CORRELATION))
        following, very_close, pedals, harsh = (
            random.gauss(0, sqrt(1 - _TRAIT_CORRELATION)) for _ in range(4)
        )

        def draw_share(share: ShareRange, deviation: float) -> float:
            return share.get_quantile(NormalDist(0, _TRAIT_SCALE).cdf(common + deviation))

        # Each stricter share is part of the milder one, so it mostly follows that.
        self.close = draw_share(mood.close, following)
        self.very_close = min(draw_share(mood.very_close, 0.8 * following + 0.6 * very_close), self.close)
        self.brisk = draw_share(mood.brisk, pedals)
        self.harsh = draw_share(mood.harsh, 0.8 * pedals + 0.6 * harsh)
        self.free = random.uniform(0.2, 0.7) * (1 - self.close)  # with no leader in range
        self.cruising_speed = random.uniform(*_CRUISING_SPEED_RANGE)
        # The measured ranges are those of whole trips, so chance within a trip must not widen them again.
        self.leader_draws = _generate_stratified_samples(
            random, round(duration / fmean(_LEADER_DURATION_RANGE))
        )
        self.manoeuvre_draws = _generate_stratified_samples(
            random, round(duration * (1 - self.brisk) / _STEADY_DURATION)
        )


def _generate_stratified_samples(random: Random, strata_count: int) -> Iterator[float]:
    """Yield uniform numbers in [0, 1), one from each stratum in random order, repeatedly."""
    while True:
        for stratum in random.sample(range(strata_count), strata_count):
            yield (stratum + random.random()) / strata_count


class _Following:
    """The headway to one leader after another. A new one appears by a lane change."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._target: float | None = 0.5
        self._until = _OPENING_DURATION
        self._deviation = 0.0  # of the log headway from its target
        self._deviation_rate = 0.0

    def advance(self, t: float, trip: _Trip) -> float | None:
        """Return the headway, or None without a leader."""
        random = self._random
        if t >= self._until:
            self._until = t + random.uniform(*_LEADER_DURATION_RANGE)
            self._target = self._draw_target(trip)
        # A damped oscillation, so that the relative speed is continuous.
        self._deviation_rate += (-0.4 * self._deviation_rate - 0.08 * self._deviation) * _STEP
        self._deviation_rate += random.gauss(0, 0.025 * sqrt(_STEP))
        self._deviation += self._deviation_rate * _STEP
        return None if self._target is None else self._target * (1 + self._deviation)

    def _draw_target(self, trip: _Trip) -> float | None:
        choice = next(trip.leader_draws)
        if choice < trip.very_close:
            return self._random.uniform(0.3, 0.55)
        if choice < trip.close:
            return self._random.uniform(0.68, 0.97)
        return None if choice < trip.close + trip.free else self._random.uniform(1.05, 3.0)


class _Motion:
    """A speed that drifts, changes in manoeuvres of a few seconds, and now and then falls to 0 in a jam."""

    def __init__(self, random: Random, speed: float) -> None:
        self._random = random
        self.speed = speed
        self.acceleration = self._drift = 0.0
        self._target, self._until = 0.0, 0.0  # the manoeuvre's acceleration and end
        self._opening = iter(_OPENING_MANOEUVRES)
        self._is_in_jam = False

    def advance(self, t: float, trip: _Trip) -> None:
        if t >= self._until:
            self._target, duration = next(self._opening, None) or self._draw_manoeuvre(trip)
            self._until = t + duration
        self._drift += -self._drift * _STEP / 2 + self._random.gauss(0, _DRIFT * sqrt(_STEP))
        drift = 0.0 if self._is_in_jam else self._drift
        self.acceleration += 0.25 * (self._target + drift - self.acceleration)  # actuator lag
        self.speed = max(self.speed + self.acceleration * _STEP, 0.0)

    def _draw_manoeuvre(self, trip: _Trip) -> tuple[float, float]:
        """Return an acceleration and its duration."""
        random, deficit = self._random, trip.cruising_speed - self.speed
        if self._is_in_jam and deficit > 5:
            return _JAM_ACCELERATION, _STEADY_DURATION
        self._is_in_jam = random.random() < _STEADY_DURATION / _MEAN_TIME_BETWEEN_JAMS
        if self._is_in_jam:
            return -_JAM_ACCELERATION, self.speed / _JAM_ACCELERATION + random.uniform(5.0, 15.0)
        # The weights turn shares of time into probabilities of draws that differ in duration.
        harsh, brisk = 0.54 * trip.harsh, 0.55 * max(trip.brisk - 1.7 * trip.harsh, 0.0)
        choice = next(trip.manoeuvre_draws) * (harsh + brisk + 1 - 1.4 * trip.brisk)
        if choice >= harsh + brisk:
            return max(-0.15, min(0.02 * deficit, 0.15)), _STEADY_DURATION
        size = 1.05 - 0.3 * log(1 - random.random()) if choice < harsh else random.uniform(0.55, 0.9)
        sign = 1 if random.gauss(deficit, 3.0) > 0 else -1
        return sign * min(size, 2.2), random.uniform(*_MANOEUVRE_DURATION_RANGE)


def simulate(stream: str, seconds: float, seed: int) -> Iterator[Event]:
    """Yield Signals, Actions and Labels of the true mood, in time order. The first mood is aggressive."""
    heap: list[tuple[float, int, Event]] = []
    for order, event in enumerate(_generate_events(stream, seconds, Random(seed))):
        heappush(heap, (event.t, order, event))
        # Actions are backdated, so an event is buffered until none can precede it.
        while heap[0][0] < event.t - MAX_DROPOUT:
            yield heappop(heap)[2]
    while heap:
        yield heappop(heap)[2]


def _generate_events(stream: str, seconds: float, random: Random) -> Iterator[Event]:
    car, following = Car(stream), _Following(random)
    motion = _Motion(random, random.uniform(*_CRUISING_SPEED_RANGE))
    mood, trip_end, previous_gap = CONSERVATIVE, -inf, None
    for tick in count():
        t = tick / RATE
        if t >= seconds:
            return
        if t >= trip_end:
            mood = CONSERVATIVE if mood is AGGRESSIVE else AGGRESSIVE
            trip_end = round(t + random.uniform(*_TRIP_DURATION_RANGE), 1)
            trip = _Trip(mood, trip_end - t, random)
            yield Label(stream, t, min(trip_end, seconds), mood.name)
        speed, headway = motion.speed, following.advance(t, trip)
        gap = None if headway is None else max(headway * speed, _MIN_GAP)
        lead_speed = None
        if gap is not None:
            gap_change = inf if previous_gap is None else gap - previous_gap
            is_same_leader = abs(gap_change) < 1.0
            lead_speed = round(max(speed + gap_change * RATE, 0.0) if is_same_leader else speed, 2)
        yield from car.observe_sample(
            t,
            {
                "speed": round(abs(speed + random.gauss(0.0, 0.01)), 3) if speed else 0.0,
                "gap": gap and round(gap, 2),
                "lead_speed": lead_speed,
                "brake": float(motion.acceleration < -0.8 or speed == 0.0),
            },
        )
        previous_gap = gap
        motion.advance(t, trip)
