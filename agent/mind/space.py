"""Applies tracking frames to the tracker: each person's relations and, on request, path forecasts."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
from msgspec import Struct, field

from agent.mind.messages import Belief, Message, Path
from agent.mind.paths.situations import Forecaster
from agent.mind.paths.trails import ScenePaths, TrailState
from rules.clock import MAX_LATENESS
from rules.errors import InputError
from rules.model import Model
from rules.scenes import Scene, get_person_stream, remove_person
from rules.space.layout import Layout
from rules.space.relations import RelationsState, RelationTracker, SceneUpdate
from rules.timestamps import TimestampFilter

_POINT_DTYPE = np.dtype([("x", float), ("y", float)])  # `tolist` then gives tuples, which are cheaper


class SceneState(Struct):
    relations: RelationsState
    trails: dict[str, TrailState] = {}  # by entity id; empty unless paths are forecast
    timestamps: TimestampFilter[Scene] = field(default_factory=TimestampFilter)


class SpaceState(Struct):
    """The stored spatial state. It is keyed by name, so any model can import it."""

    scenes: dict[str, SceneState] = {}


def remove_stream(state: SpaceState, stream: str) -> None:
    """Erase the person or scene `stream` from `state`. Other people keep their relations to that person."""
    for name, scene in list(state.scenes.items()):
        for by_id in (scene.relations.entities, scene.relations.people, scene.trails):
            for id in [id for id in by_id if get_person_stream(name, id) == stream]:
                del by_id[id]
        _remove_from_pending(scene.timestamps, stream)
        if name == stream or not scene.relations.people:
            del state.scenes[name]


def _remove_from_pending(timestamps: TimestampFilter[Scene], stream: str) -> None:
    timestamps.pending = [(t, remove_person(scene, stream)) for t, scene in timestamps.pending]


class Space:
    _paths: dict[str, ScenePaths]

    def __init__(self, model: Model) -> None:
        self.layout = Layout(model)
        self.forecaster: Forecaster | None = None
        self.reports_every_frame = False  # give each person a belief, even if no relation has changed
        self._path_count = 0
        self.import_state(SpaceState())

    def forecast_paths(self, forecaster: Forecaster, count: int) -> None:
        """Make each later frame give every person in it a belief with their `count` likeliest paths."""
        self.forecaster, self._path_count = forecaster, count
        self._paths = {}
        self.reports_every_frame = True

    def observe_scene(
        self, scene: Scene, apply_update: Callable[[SceneUpdate], list[Message]]
    ) -> list[Message]:
        """Raises InputError for a frame older than the last, unless it confirms a clock reset."""
        if not (self.layout.kernels or self.reports_every_frame):
            return []
        timestamps = self._timestamps.get(scene.stream) or TimestampFilter()
        # There is no arrival time here; a feed has already checked the shorter gaps against it.
        frames, _ = timestamps.admit_item(scene.t, scene, now=0.0, min_tolerance=MAX_LATENESS)
        messages = [message for _, frame in frames for message in self._apply_frame(frame, apply_update)]
        if scene.stream in self._relations.scenes:
            self._timestamps[scene.stream] = timestamps
        return messages

    def has_person(self, stream: str) -> bool:
        return self._relations.find_person(stream) is not None

    def forget_stream(self, stream: str) -> None:
        if person := self._relations.find_person(stream):
            name, id = person
            self._relations.forget_stream(stream)
            if name not in self._relations.scenes:
                self._paths.pop(name, None)
                self._timestamps.pop(name, None)
            if paths := self._paths.get(name):
                paths.history.forget_track(id)
            if timestamps := self._timestamps.get(name):
                _remove_from_pending(timestamps, stream)

    def export_state(self) -> SpaceState:
        state = SpaceState()
        for name, timestamps in self._timestamps.items():
            trails = self._paths[name].history.export_state() if name in self._paths else {}
            state.scenes[name] = SceneState(self._relations.export_scene(name), trails, deepcopy(timestamps))
        return state

    def import_state(self, state: SpaceState) -> None:
        """Replace the state with a copy of `state`. Call `forecast_paths` first, or its trails are dropped."""
        self._relations = RelationTracker(self.layout)
        self._timestamps = {name: deepcopy(scene.timestamps) for name, scene in state.scenes.items()}
        self._paths = {}
        for name, scene in state.scenes.items():
            self._relations.import_scene(name, scene.relations)
            if self.forecaster:
                self._paths[name] = ScenePaths(self.forecaster)
                self._paths[name].history.import_state(scene.trails)

    def _apply_frame(
        self, scene: Scene, apply_update: Callable[[SceneUpdate], list[Message]]
    ) -> list[Message]:
        messages: list[Message] = []
        for update in self._relations.observe_scene(scene, self.reports_every_frame):
            try:
                messages += apply_update(update)
            except InputError:
                # Another producer has put this stream on another clock. The other people are still updated.
                self.forget_stream(update.stream)
        if self.forecaster and scene.stream in self._relations.scenes:
            if scene.stream not in self._paths:
                self._paths[scene.stream] = ScenePaths(self.forecaster)
            self._attach_paths(scene, self._paths[scene.stream], messages)
        return messages

    def _attach_paths(self, scene: Scene, paths: ScenePaths, messages: list[Message]) -> None:
        paths.observe(scene)
        latest = {message.stream: message for message in messages if isinstance(message, Belief)}
        beliefs = {
            entity.id: belief
            for entity in scene.entities
            if (belief := latest.get(get_person_stream(scene.stream, entity.id)))
        }
        if not beliefs:
            return
        ids, forecast = paths.forecast({id: belief.next.p for id, belief in beliefs.items()})
        count, step = self._path_count, paths.forecaster.shape.step
        points = np.ascontiguousarray(forecast.paths[:, :count], complex).round(2).view(_POINT_DTYPE).tolist()
        weights = forecast.weights[:, :count].astype(float).round(4).tolist()
        for id, probabilities, futures in zip(ids, weights, points, strict=True):
            if id in beliefs:
                beliefs[id].paths = [
                    Path(p, step, future) for p, future in zip(probabilities, futures, strict=True)
                ]
