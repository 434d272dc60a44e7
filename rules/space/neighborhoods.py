"""Finds the objects nearest to each person in a frame, and the person's relations to them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.motion import Motion
from rules.scenes import PERSON_KINDS, TIME_TOLERANCE, TRACK_TIMEOUT, Scene
from rules.space.geometry import (
    Geometry,
    Points,
    apply_kernel,
    compute_geometry,
    compute_polygon_depth,
    probability,
)
from rules.space.layout import Layout
from rules.spatial_kernels import ZONE_RELATION
from rules.world.store import Changes

MAX_NEAREST_PEOPLE = 4
MAX_NEAREST_OBJECTS = 32
_PROBABILITY_LEVELS = 20  # probabilities are rounded to twentieths


class Neighborhoods(NamedTuple):
    """N people, each with the M nearest objects that are the target of some relation."""

    ids: list[str]
    positions: Points  # [N]
    names: list[str]  # of all objects
    objects: NDArray[np.intp]  # [N, M], indices into `names`
    geometry: Geometry  # [N, M]
    present: NDArray[np.bool_]  # [N, M], false where the object is the person themselves


class SceneTracks:
    """Smooths one scene's tracks. A track that a frame lacks keeps its position until it times out."""

    def __init__(self) -> None:
        self.tracks: dict[str, tuple[str, Motion]] = {}  # the kind and motion, by id

    def observe_scene(self, layout: Layout, scene: Scene) -> Neighborhoods:
        t, cutoff = scene.t, scene.t - TRACK_TIMEOUT - TIME_TOLERANCE
        self.tracks = {id: track for id, track in self.tracks.items() if cutoff <= track[1].t <= t}
        for entity in scene.entities:
            position, track = complex(entity.x, entity.y), self.tracks.get(entity.id)
            motion = track[1] if track and not track[1].is_jump(t, position) else Motion(t, position)
            motion.update(t, position)
            self.tracks[entity.id] = entity.kind, motion
        return self.find_neighborhoods(layout, [x.id for x in scene.entities if x.kind in PERSON_KINDS])

    def find_neighborhoods(self, layout: Layout, ids: list[str]) -> Neighborhoods:
        name_by_id = {id: layout.get_object_name(kind, id) for id, (kind, _) in self.tracks.items()}
        rows = [
            (name_by_id[id], kind in PERSON_KINDS, motion.position, motion.velocity)
            for id, (kind, motion) in self.tracks.items()
        ]
        rows += [(name, False, point, 0j) for name, point in layout.landmarks.items()]
        relations = [name for name in layout.kernels if name != ZONE_RELATION]
        rows = [row for row in rows if any(layout.is_target(relation, row[0]) for relation in relations)]
        names = [row[0] for row in rows]
        is_person = np.array([row[1] for row in rows], bool)
        points, velocities = np.array([row[2:] for row in rows], complex).reshape(-1, 2).T
        motions = [self.tracks[id][1] for id in ids]
        own = np.array([(x.position, x.velocity, x.heading or 0) for x in motions], complex).reshape(-1, 3)
        distance = np.abs(points - own[:, :1])
        nearest_people = _find_nearest_indices(distance, is_person, MAX_NEAREST_PEOPLE + 1)
        objects = np.hstack(
            [nearest_people, _find_nearest_indices(distance, ~is_person, MAX_NEAREST_OBJECTS)]
        )
        columns = {name: column for column, name in enumerate(names)}
        own_columns = np.array([columns.get(name_by_id[id], -1) for id in ids], np.intp)
        geometry = compute_geometry(
            points[objects] - own[:, :1], velocities[objects] - own[:, 1:2], own[:, 2:]
        )
        return Neighborhoods(ids, own[:, 0], names, objects, geometry, objects != own_columns[:, None])


def _find_nearest_indices(
    distance: NDArray[np.float64], mask: NDArray[np.bool_], count: int
) -> NDArray[np.intp]:
    columns = np.flatnonzero(mask)
    return columns[np.argsort(distance[:, columns], axis=1, kind="stable")[:, :count]]


def compute_relations(layout: Layout, neighborhoods: Neighborhoods) -> list[Changes]:
    """Return each person's relations that have a nonzero probability."""
    relations: list[Changes] = [{} for _ in neighborhoods.ids]
    for relation, kernel in layout.kernels.items():
        if relation == ZONE_RELATION:
            names = [name for name in layout.zones if layout.is_target(relation, name)]
            depths = np.array(
                [compute_polygon_depth(neighborhoods.positions, layout.zones[x]) for x in names]
            )
            p = apply_kernel(kernel, depths.reshape(len(names), len(relations)).T)
            objects = np.broadcast_to(np.arange(len(names)), p.shape)
        else:
            names, objects = neighborhoods.names, neighborhoods.objects
            is_target = np.array([layout.is_target(relation, name) for name in names], bool)
            p = probability(kernel, neighborhoods.geometry) * (is_target[objects] & neighborhoods.present)
        p = np.rint(p * _PROBABILITY_LEVELS) / _PROBABILITY_LEVELS
        nonzero = p.nonzero()
        for row, column, value in zip(
            nonzero[0].tolist(), objects[nonzero].tolist(), p[nonzero].tolist(), strict=True
        ):
            relations[row][relation, (names[column],)] = value
    return relations
