"""Converts one scene's frames to the events of the people in it, both live and from files."""

import logging
from copy import copy, deepcopy

from msgspec import Struct, field

from adapters.feed import Feed
from adapters.tracks.ball import BALL, GOAL_KINDS, SHOOT, PossessionTracker
from adapters.tracks.frames import Frame, convert_frame, decode_frame
from adapters.tracks.movements import MovementDetector, MovementState
from adapters.values import check_stream
from rules.errors import InputError
from rules.events import Action, End, Event
from rules.motion import MAX_SPEED
from rules.scenes import (
    MAX_ENTITIES,
    NO_VENUE,
    PERSON_KINDS,
    TIME_TOLERANCE,
    TRACK_TIMEOUT,
    Entity,
    Scene,
    Venue,
    get_person_stream,
    remove_person,
)
from rules.timestamps import TimestampFilter

MAX_TRACKS = 10 * MAX_ENTITIES

_MAX_IMPLAUSIBLE_FRAMES = 5

_log = logging.getLogger(__name__)


class TracksState(Struct):
    t: float | None = None  # of the latest applied frame
    tracks: dict[str, MovementState] = {}  # by id
    possession: PossessionTracker = field(default_factory=PossessionTracker)
    implausible_frame_count: int = 0  # consecutive frames in which every track exceeded MAX_SPEED
    timestamps: TimestampFilter[Scene] = field(default_factory=TimestampFilter)


class TracksFeed(Feed[TracksState]):
    """`scale` is metres per unit of x and of y; a negative one flips its axis, as an image's y needs.

    With `scenes`, each frame's Scene follows its actions, so that an action is evaluated against the previous
    frame. `venue` holds what the model declares, such as goals that the frames do not show.

    >>> feed = TracksFeed("lobby")
    >>> frames = [b'{"t": %d, "entities": [{"id": 7, "x": %d, "y": 0}]}' % (t, t) for t in range(3)]
    >>> [(event.stream, event.action) for frame in frames for event in feed.feed(frame, 0.0)]
    [('lobby:7', 'start'), ('lobby:7', 'straight')]
    """

    _t: float | None
    _tracks: dict[str, MovementDetector]  # least recently seen first
    _timestamps: TimestampFilter[Scene]

    def __init__(
        self,
        scene: str,
        scenes: bool = False,
        scale: tuple[float, float] = (1.0, 1.0),
        venue: Venue = NO_VENUE,
    ) -> None:
        self.scene = check_stream(scene)
        self.venue = venue
        self._emits_scenes, self._scale = scenes, scale
        self.import_state(TracksState())

    def feed(self, payload: bytes, now: float, topic: str = "") -> list[Event | Scene]:
        return self.feed_frame(decode_frame(payload), now)

    def feed_frame(self, frame: Frame, now: float) -> list[Event | Scene]:
        if (name := frame.get_scene_name(self.scene)) != self.scene:
            raise InputError(f"the frame names the scene {name!r}, but its topic names {self.scene!r}")
        if frame.end:
            return self.finish()
        scene = convert_frame(frame, self.scene, now, self._scale)
        if frame.t is not None:
            return self._apply_frames(*self._timestamps.admit_item(scene.t, scene, now))
        t, is_reset = self._timestamps.assign_timestamp(now)
        return self._apply_frames([(t, Scene(self.scene, t, scene.entities))], is_reset)

    def feed_scene(self, scene: Scene) -> list[Event | Scene]:
        """Apply a validated frame, bypassing clock-reset detection. Ignore one no later than the last."""
        t = scene.t
        if self._t is not None and t <= self._t:
            return []
        people = {x.id: complex(x.x, x.y) for x in scene.entities if x.kind in PERSON_KINDS}
        self._check_people(t, people)
        items: list[Event | Scene] = [*self.advance(t - TIME_TOLERANCE)]
        self._t = t
        for id, position in people.items():
            track = self._tracks.pop(id, None)
            self._tracks[id] = track or MovementDetector(t, position)
            # Rules about the ball declare no movements, which would only degrade their fit and scores.
            if track and (action := track.observe_position(t, position)) and not self.venue.follows_ball:
                items.append(Action(get_person_stream(self.scene, id), t, action))
        if ball := next((entity for entity in scene.entities if entity.kind == BALL), None):
            items += self._detect_ball_actions(scene, ball, people)
        return [*items, scene] if self._emits_scenes else items

    def deadline(self) -> float | None:
        """Return when the next track times out, on the scene's clock, or None if there is no track."""
        return next((track.motion.t + TRACK_TIMEOUT for track in self._tracks.values()), None)

    def advance(self, t: float) -> list[Event]:
        """End the streams of the tracks that time out by `t`."""
        events: list[Event] = []
        while (deadline := self.deadline()) is not None and deadline <= t:
            del self._tracks[id := next(iter(self._tracks))]
            events.append(End(get_person_stream(self.scene, id), deadline, True))
        return events

    def finish(self) -> list[Event | Scene]:
        """End every stream at the last frame. The next frame may be on a new clock."""
        pending = self._timestamps.flush_items()
        self._timestamps = TimestampFilter()
        return self._apply_buffered_frames(pending) + self._end_tracks()

    def forget_stream(self, stream: str) -> None:
        """`stream` names one person, or the whole scene."""
        if stream == self.scene:
            self.import_state(TracksState())
        for id in [id for id in self._tracks if get_person_stream(self.scene, id) == stream]:
            del self._tracks[id]
            self._possession.forget_track(id)
        self._timestamps.pending = [
            (t, remove_person(scene, stream)) for t, scene in self._timestamps.pending
        ]

    def export_state(self) -> TracksState:
        tracks = {id: track.export_state() for id, track in self._tracks.items()}
        return TracksState(
            self._t, tracks, copy(self._possession), self._implausible_frame_count, deepcopy(self._timestamps)
        )

    def import_state(self, state: TracksState) -> None:
        self._t = state.t
        self._tracks = {id: MovementDetector.from_state(track) for id, track in state.tracks.items()}
        self._possession = copy(state.possession)
        self._implausible_frame_count = state.implausible_frame_count
        self._timestamps = deepcopy(state.timestamps)

    def _apply_frames(self, frames: list[tuple[float, Scene]], is_reset: bool) -> list[Event | Scene]:
        if is_reset:
            return self._end_tracks() + self._apply_buffered_frames(frames)
        return self.feed_scene(frames[0][1]) if len(frames) == 1 else self._apply_buffered_frames(frames)

    def _apply_buffered_frames(self, frames: list[tuple[float, Scene]]) -> list[Event | Scene]:
        """Log a rejected frame instead of raising, which would lose the events of the others."""
        items: list[Event | Scene] = []
        for t, scene in frames:
            try:
                items += self.feed_scene(scene)
            except InputError as error:
                _log.warning("scene %r: rejected the frame at t=%s: %s", self.scene, t, error)
        return items

    def _end_tracks(self) -> list[Event | Scene]:
        ends = [End(get_person_stream(self.scene, id), self._t or 0.0, True) for id in self._tracks]
        self.import_state(TracksState(timestamps=self._timestamps))
        return [*ends]

    def _check_people(self, t: float, people: dict[str, complex]) -> None:
        known = [(self._tracks[id].motion, position) for id, position in people.items() if id in self._tracks]
        if len(self._tracks) + len(people) - len(known) > MAX_TRACKS and t < (self.deadline() or 0.0):
            raise InputError(f"over {MAX_TRACKS:,} ids in {TRACK_TIMEOUT:g} s: each person must keep one id")
        if known and all(motion.is_jump(t, position) for motion, position in known):
            if self._implausible_frame_count >= _MAX_IMPLAUSIBLE_FRAMES:
                raise InputError(f"everyone keeps moving at over {MAX_SPEED:g} m/s: give metres and seconds")
            self._implausible_frame_count += 1
        elif known:
            self._implausible_frame_count = 0

    def _detect_ball_actions(self, scene: Scene, ball: Entity, people: dict[str, complex]) -> list[Action]:
        position, venue = complex(ball.x, ball.y), self.venue
        if venue.follows_ball:  # Its stream times out as a person's does.
            self._tracks.pop(ball.id, None)
            self._tracks[ball.id] = MovementDetector(scene.t, position)
        goals = [complex(x.x, x.y) for x in (*venue.landmarks, *scene.entities) if x.kind in GOAL_KINDS]
        detected = self._possession.observe_frame(scene.t, position, people, goals)
        if detected is None or detected[0] not in self._tracks:
            return []
        player_id, action = detected
        stream = get_person_stream(self.scene, ball.id if venue.follows_ball else player_id)
        return [Action(stream, scene.t, venue.shot if action == SHOOT else action)]
