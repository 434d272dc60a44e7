"""Converts frames to updates of each person's stream: changed relations, and the actions that they perform."""

from dataclasses import dataclass, field
from math import inf

from msgspec import Struct

from rules.events import Action, End
from rules.motion import Motion, MotionState
from rules.scenes import Scene, get_person_stream
from rules.space.layout import Layout
from rules.space.neighborhoods import SceneTracks, compute_relations
from rules.unify import ground_arguments, match_atom
from rules.world.state import Assignment
from rules.world.store import Changes, Ground

MIN_CHANGE = 0.1 - 1e-9
# A relation performs its action on reaching the first, and again only after falling to the second.
ON_THRESHOLD, OFF_THRESHOLD = 0.75, 0.25

type SceneUpdate = Action | Assignment | End


class EntityState(Struct, frozen=True):
    kind: str
    motion: MotionState


class PersonState(Struct, frozen=True):
    reported: list[tuple[Ground, float]]  # each relation's probability, as last sent to the stream
    active: list[Ground]  # relations that have reached ON_THRESHOLD and not yet fallen to OFF_THRESHOLD


class RelationsState(Struct, frozen=True):
    """One scene. Both dictionaries are keyed by entity id."""

    t: float
    entities: dict[str, EntityState]
    people: dict[str, PersonState]


@dataclass(slots=True)
class _PersonRelations:
    scene: str
    id: str
    reported: Changes = field(default_factory=dict)
    active: dict[Ground, None] = field(default_factory=dict)


@dataclass(slots=True)
class _TrackedScene:
    smoother: SceneTracks = field(default_factory=SceneTracks)
    streams: dict[str, str] = field(default_factory=dict)  # by id
    t: float = -inf


class RelationTracker:
    """Serves both live tracking and learning. A scene is kept while it has a person."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.scenes: dict[str, _TrackedScene] = {}
        self._people: dict[str, _PersonRelations] = {}  # by stream

    def observe_scene(self, scene: Scene, include_unchanged: bool = False) -> list[SceneUpdate]:
        """With `include_unchanged`, every person in the frame gets an Assignment.

        The caller filters timestamps: a frame older than the last is a confirmed clock reset, and ends
        every stream. Call `forget_stream` for each stream that ends.
        """
        tracked = self.scenes.get(scene.stream) or _TrackedScene()
        if scene.t == tracked.t:
            return []
        if scene.t < tracked.t:
            tracked.smoother.tracks.clear()
            return [End(stream, tracked.t, True) for stream in tracked.streams.values()]
        neighborhoods = tracked.smoother.observe_scene(self.layout, scene)
        expired = [stream for id, stream in tracked.streams.items() if id not in tracked.smoother.tracks]
        updates: list[SceneUpdate] = []
        for id, current in zip(neighborhoods.ids, compute_relations(self.layout, neighborhoods), strict=True):
            is_new = id not in tracked.streams
            stream = tracked.streams[id] = get_person_stream(scene.stream, id)
            if is_new:
                self._people[stream] = _PersonRelations(scene.stream, id)
            person = self._people[stream]
            actions = self._detect_onsets(person, current, stream, scene.t)
            if not is_new:
                updates += actions
            if (changes := _report_changes(person, current)) or include_unchanged or is_new:
                updates.append(Assignment(stream, scene.t, changes))
        updates += [End(stream, tracked.t, True) for stream in expired]
        tracked.t = scene.t
        if tracked.streams:
            self.scenes[scene.stream] = tracked
        return updates

    def find_person(self, stream: str) -> tuple[str, str] | None:
        """Return the scene and id of `stream`, or None if it is not a tracked person."""
        return (person.scene, person.id) if (person := self._people.get(stream)) else None

    def forget_stream(self, stream: str) -> None:
        if person := self._people.pop(stream, None):
            tracked = self.scenes[person.scene]
            del tracked.streams[person.id]
            tracked.smoother.tracks.pop(person.id, None)
            if not tracked.streams:
                del self.scenes[person.scene]

    def export_scene(self, name: str) -> RelationsState:
        tracked = self.scenes[name]
        tracks, people = tracked.smoother.tracks, map(self._people.__getitem__, tracked.streams.values())
        return RelationsState(
            tracked.t,
            {id: EntityState(kind, motion.export_state()) for id, (kind, motion) in tracks.items()},
            {person.id: PersonState(list(person.reported.items()), list(person.active)) for person in people},
        )

    def import_scene(self, name: str, state: RelationsState) -> None:
        """`state` may come from another layout. Relations that this one lacks are dropped."""
        tracked = self.scenes[name] = _TrackedScene(t=state.t)
        for id, entity in state.entities.items():
            tracked.smoother.tracks[id] = entity.kind, Motion.from_state(entity.motion)
        for id, person in state.people.items():
            stream = tracked.streams[id] = get_person_stream(name, id)
            reported = {atom: p for atom, p in person.reported if atom[0] in self.layout.kernels}
            self._people[stream] = _PersonRelations(name, id, reported, dict.fromkeys(person.active))
        # A relation that already holds must not perform its action merely because the model has gained it.
        ids = [id for id in state.people if id in state.entities and state.entities[id].motion.t == state.t]
        neighborhoods = tracked.smoother.find_neighborhoods(self.layout, ids)
        for id, current in zip(ids, compute_relations(self.layout, neighborhoods), strict=True):
            if self.layout.onsets:
                active = self._people[tracked.streams[id]].active
                active |= {atom: None for atom, p in current.items() if p >= ON_THRESHOLD}

    def _detect_onsets(
        self, person: _PersonRelations, current: Changes, stream: str, t: float
    ) -> list[Action]:
        if not self.layout.onsets:
            return []
        previous = person.active
        person.active = {
            atom: None
            for atom, p in current.items()
            if p >= ON_THRESHOLD or (p > OFF_THRESHOLD and atom in previous)
        }
        return [
            Action(stream, t, onset.action.name, ground_arguments(onset.action, bindings))
            for name, args in person.active
            if (name, args) not in previous
            for onset in self.layout.onsets
            if onset.relation.name == name and (bindings := match_atom(onset.relation, args, {})) is not None
        ]


def _report_changes(person: _PersonRelations, current: Changes) -> Changes:
    """Return every change once any reaches MIN_CHANGE, 0 or 1, and until then none."""
    reported = person.reported
    if current == reported:
        return {}
    changes = {atom: p for atom, p in current.items() if p != reported.get(atom)}
    changes |= {atom: 0.0 for atom in reported if atom not in current}
    if not any(p in (0, 1) or abs(p - reported.get(atom, 0)) >= MIN_CHANGE for atom, p in changes.items()):
        return {}
    person.reported = current
    return changes
