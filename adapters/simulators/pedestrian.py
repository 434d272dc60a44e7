"""Simulates tracked people crossing a lobby between its doors and tables, independently of any rules."""

from cmath import rect
from collections.abc import Iterator
from itertools import count
from random import Random

from rules.events import Label, get_object_kind
from rules.scenes import Entity, Scene, get_person_stream

DESTINATIONS = {
    "door#west": 0 + 7j,
    "door#north": 8 + 12j,
    "door#east": 16 + 7j,
    "table#1": 4 + 1j,
    "table#2": 12 + 1j,
}
INTENTION = "head_for"
STEP = 0.1  # s between frames

_ARRIVAL_RADIUS = 0.4  # m
_RESPONSE_TIME = 0.5  # s, the time constant of a change of velocity
_PERSONAL_SPACE = 1.2  # m
_GOAL_CHANGE_RATE = 0.02  # per second
_JITTER = 0.03  # m
_MISS_PROBABILITY = 0.02


class _Pedestrian:
    def __init__(self, id: str, t: float, random: Random) -> None:
        self.id, self._random = id, random
        self.goal = random.choice([name for name in DESTINATIONS if get_object_kind(name) == "door"])
        self.position, self._velocity = DESTINATIONS[self.goal], 0j
        self._speed, self._heading_error = random.uniform(0.9, 1.6), 0.0
        self.has_left = False
        self._choose_goal(t + random.uniform(0, 1))

    def _choose_goal(self, t: float) -> None:
        candidates = [
            name
            for name, point in DESTINATIONS.items()
            if name != self.goal and abs(point - self.position) > 3
        ]
        self.goal, self.start_time = self._random.choice(candidates), t

    def advance(self, t: float, others: list[complex]) -> tuple[float, str] | None:
        """Move by one frame. If that ends a walk, return its start time and goal."""
        offset = DESTINATIONS[self.goal] - self.position
        target_velocity = 0j
        walk = (self.start_time, self.goal)
        if t >= self.start_time:
            self._heading_error += -self._heading_error * STEP / 2 + self._random.gauss(0, 0.03)
            target_velocity = offset / abs(offset) * rect(self._speed, self._heading_error) + sum(
                map(self._compute_repulsion, others)
            )
        self._velocity += (target_velocity - self._velocity) * STEP / _RESPONSE_TIME
        self.position += self._velocity * STEP
        if t < self.start_time:
            return None
        if abs(offset) < _ARRIVAL_RADIUS:
            self.has_left = get_object_kind(self.goal) == "door"
            self._choose_goal(t + self._random.uniform(4, 10))
            return walk
        if self._random.random() < _GOAL_CHANGE_RATE * STEP:
            self._choose_goal(t)
            return walk
        return None

    def _compute_repulsion(self, other: complex) -> complex:
        away = self.position - other
        if not 0 < abs(away) < _PERSONAL_SPACE:
            return 0j
        return away / abs(away) * (1 - abs(away) / _PERSONAL_SPACE) * (0.8 + 0.5j)


def simulate(stream: str, seconds: float, seed: int, people: int = 3) -> Iterator[Scene | Label]:
    """Yield frames with at most `people` people and a circling robot, and each walk's Label at its end."""
    random, ids = Random(seed), map(str, count(1))
    walkers: list[_Pedestrian] = []
    t = 0.0
    for frame in range(int(seconds / STEP)):
        t = round(frame * STEP, 1)
        if not walkers or random.random() < (people - len(walkers)) * STEP / 2:
            walkers.append(_Pedestrian(next(ids), t, random))
        robot = 8 + 6j + rect(2, t / 10)
        others = [robot, *(walker.position for walker in walkers)]
        for walker in walkers:
            if walk := walker.advance(t, others):
                yield Label(get_person_stream(stream, walker.id), walk[0], t, INTENTION, walk[1:])
        walkers = [walker for walker in walkers if not walker.has_left]
        detections = [(w.id, "person", w.position) for w in walkers if random.random() >= _MISS_PROBABILITY]
        yield Scene(
            stream, t, tuple(_measure_entity(*x, random) for x in [*detections, ("r1", "robot", robot)])
        )
    for walker in walkers:
        if walker.start_time < t:
            yield Label(get_person_stream(stream, walker.id), walker.start_time, t, INTENTION, (walker.goal,))


def simulate_frames(stream: str, seconds: float, seed: int) -> Iterator[Scene]:
    return (item for item in simulate(stream, seconds, seed) if isinstance(item, Scene))


def _measure_entity(id: str, kind: str, point: complex, random: Random) -> Entity:
    return Entity(id, kind, *(round(random.gauss(axis, _JITTER), 3) for axis in (point.real, point.imag)))
