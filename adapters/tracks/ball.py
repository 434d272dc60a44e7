"""Detects passes and shots from the ground positions of the ball and the players."""

from collections.abc import Mapping

from msgspec import Struct

from rules.motion import Point, to_point
from rules.scenes import TIME_TOLERANCE

BALL = "ball"
GOAL_KINDS = frozenset({"basket", "hoop", "goal"})
PASS, SHOOT = "pass", "shoot"

_POSSESSION_RADIUS = 1.0  # m
_POSSESSION_DURATION = 0.3  # s within one player's radius; a ball that flies past leaves sooner
_MIN_PASS_DISTANCE = 2.0  # m; over less, two players are contesting the ball
_MAX_FLIGHT_DURATION = 3.0  # s
_GOAL_RADIUS = 0.5  # m


class PossessionTracker(Struct, gc=False):
    """Which player has the ball. Teams are unknown, so an interception counts as a pass. It is stored."""

    holder: str | None = None
    held_at: float = 0.0  # when the holder last had the ball, at `held_position`
    held_position: Point = (0.0, 0.0)
    nearest: str | None = None  # the player within _POSSESSION_RADIUS
    nearest_since: float = 0.0
    ball_position: Point | None = None

    def observe_frame(
        self, t: float, ball: complex, people: Mapping[str, complex], goals: list[complex]
    ) -> tuple[str, str] | None:
        """Return the player's id and PASS or SHOOT when the ball arrives, and otherwise None."""
        previous = ball if self.ball_position is None else complex(*self.ball_position)
        self.ball_position = to_point(ball)
        if t - self.held_at > _MAX_FLIGHT_DURATION:
            self.holder = None
        holder = self.holder
        if any(_is_goal_crossed(goal, previous, ball) for goal in goals):
            self.holder = self.nearest = None
            return None if holder is None else (holder, SHOOT)
        distances = {
            id: distance
            for id, position in people.items()
            if (distance := abs(position - ball)) <= _POSSESSION_RADIUS
        }
        if holder in distances:
            self.held_at, self.held_position = t, self.ball_position
            self.nearest, self.nearest_since = holder, t
            return None
        if self.nearest not in distances:
            self.nearest, self.nearest_since = min(distances, key=distances.__getitem__, default=None), t
        if self.nearest is None or t - self.nearest_since < _POSSESSION_DURATION - TIME_TOLERANCE:
            return None
        pass_distance = abs(ball - complex(*self.held_position))
        self.holder = self.nearest
        self.held_at, self.held_position = t, self.ball_position
        return (holder, PASS) if holder is not None and pass_distance >= _MIN_PASS_DISTANCE else None

    def forget_track(self, id: str) -> None:
        if id in (self.holder, self.nearest):
            self.holder = self.nearest = None
            self.held_at, self.held_position = 0.0, (0.0, 0.0)


def _is_goal_crossed(goal: complex, start: complex, end: complex) -> bool:
    fraction = min(max(((goal - start) / (end - start)).real, 0), 1) if end != start else 0
    return abs(start + fraction * (end - start) - goal) <= _GOAL_RADIUS
