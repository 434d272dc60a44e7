"""Detects one person's movement actions from past positions only."""

from cmath import phase
from math import radians
from typing import Self

from msgspec import Struct

from rules.motion import MIN_SPEED, Motion, MotionState, Point, to_point
from rules.scenes import TIME_TOLERANCE

STRAIGHT_INTERVAL = 1.0  # s between two `straight` actions
TURN_ANGLE = radians(30)
TURN_AROUND_ANGLE = radians(135)

_COURSE_WINDOW = 3.0  # s; a change of less than TURN_ANGLE in this time is not a turn
_MIN_TURN_RATE = radians(30)  # per second; a turn ends below it
_MAX_TURN_DURATION = 1.6  # s
_TURN_RATE_WINDOW = 0.4  # s
_MIN_TURN_TRAVEL = 0.25  # m beyond the jitter, in that window; the heading is unreliable while stopping
_STOP_DURATION = 0.8  # s
_START_DISTANCE = 0.4  # m beyond the jitter


class TurnState(Struct, frozen=True, gc=False):
    started_at: float
    checked_at: float  # when the turn rate was last measured, at `position` and `heading`
    position: Point
    heading: Point


class MovementState(Struct, frozen=True, gc=False):
    motion: MotionState
    is_moving: bool | None
    course: Point | None
    course_age: float
    anchor: Point
    anchored_at: float
    last_action_at: float
    turn: TurnState | None


class MovementDetector:
    def __init__(self, t: float, measurement: complex) -> None:
        self._is_moving: bool | None = None
        self._restart_track(t, measurement)

    def _restart_track(self, t: float, measurement: complex) -> None:
        self.motion = Motion(t, measurement)
        self._course: complex | None = None  # the mean heading since the last turn
        self._course_age = 0.0
        self._anchor, self._anchored_at = measurement, t  # where the person may be standing
        self._last_action_at = t
        self._turn: TurnState | None = None

    def observe_position(self, t: float, measurement: complex) -> str | None:
        """Return the action that `measurement` completes, if any."""
        motion = self.motion
        if motion.is_jump(t, measurement):
            self._restart_track(t, measurement)
            return None
        dt = t - motion.t
        motion.update(t, measurement)
        action = self._update_walking(t, dt) if self._is_moving else self._update_standing(t)
        if action:
            self._last_action_at = t
        return action

    def export_state(self) -> MovementState:
        return MovementState(
            self.motion.export_state(),
            self._is_moving,
            None if self._course is None else to_point(self._course),
            self._course_age,
            to_point(self._anchor),
            self._anchored_at,
            self._last_action_at,
            self._turn,
        )

    @classmethod
    def from_state(cls, state: MovementState) -> Self:
        detector = cls(state.anchored_at, complex(*state.anchor))
        detector.motion = Motion.from_state(state.motion)
        detector._is_moving, detector._turn = state.is_moving, state.turn
        detector._course, detector._course_age = state.course and complex(*state.course), state.course_age
        detector._last_action_at = state.last_action_at
        return detector

    def _update_standing(self, t: float) -> str | None:
        motion = self.motion
        distance = abs(motion.position - self._anchor)
        if distance > _START_DISTANCE + 4 * motion.jitter and motion.speed > MIN_SPEED:
            self._is_moving = True
            self._anchor, self._anchored_at = motion.position, t
            return "start"
        if self._is_moving is None and self._has_stood(t, 2 * _STOP_DURATION):
            return self._record_stop()
        return None

    def _update_walking(self, t: float, dt: float) -> str | None:
        motion = self.motion
        if abs(motion.position - self._anchor) > _STOP_DURATION * MIN_SPEED / 2 + motion.jitter:
            self._anchor, self._anchored_at = motion.position, t
        elif self._has_stood(t, _STOP_DURATION):
            return self._record_stop()
        if motion.heading is None or motion.speed < MIN_SPEED:
            return None
        if self._course is None:
            self._course = motion.heading
        if self._turn is not None:
            return self._update_turn(t, self._turn, motion.heading, self._course)
        if abs(phase(motion.heading / self._course)) > TURN_ANGLE:
            self._turn = TurnState(t, t, to_point(motion.position), to_point(motion.heading))
            return None
        self._course_age = min(self._course_age, _COURSE_WINDOW) + dt
        self._course += dt / self._course_age * (motion.heading - self._course)
        return "straight" if t - self._last_action_at >= STRAIGHT_INTERVAL - TIME_TOLERANCE else None

    def _has_stood(self, t: float, duration: float) -> bool:
        return t - self._anchored_at >= duration - TIME_TOLERANCE and self.motion.speed < MIN_SPEED

    def _record_stop(self) -> str:
        self._is_moving, self._turn = False, None
        self._anchor = self.motion.position
        return "stop"

    def _update_turn(self, t: float, turn: TurnState, heading: complex, course: complex) -> str | None:
        """Classify a turn only when it ends, or every `turn_around` would be two turns."""
        motion, elapsed = self.motion, t - turn.checked_at
        travel = motion.position - complex(*turn.position)
        if elapsed < _TURN_RATE_WINDOW - TIME_TOLERANCE or abs(travel) < _MIN_TURN_TRAVEL + motion.jitter:
            return None
        is_turning = abs(phase(heading / complex(*turn.heading))) > _MIN_TURN_RATE * elapsed
        if is_turning and t - turn.started_at < _MAX_TURN_DURATION - TIME_TOLERANCE:
            self._turn = TurnState(turn.started_at, t, to_point(motion.position), to_point(heading))
            return None
        self._turn = None
        angle = phase(heading / course)
        if min(abs(angle), abs(phase(travel / course))) <= TURN_ANGLE:
            return None
        self._course, self._course_age = heading, 0.0
        return "turn_around" if abs(angle) >= TURN_AROUND_ANGLE else "left" if angle > 0 else "right"
