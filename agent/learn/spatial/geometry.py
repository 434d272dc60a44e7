"""The geometry around the person at each action, computed once so that any kernel can be evaluated on it."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from agent.learn.batch import Ints, Singles
from agent.learn.corpus import Episode
from rules import limits
from rules.compiler.symbols import SymbolTable
from rules.events import Action, get_object_kind
from rules.scenes import Scene, get_person_stream
from rules.space.geometry import Geometry, apply_kernel, compute_polygon_depth, probability
from rules.space.layout import Layout
from rules.space.neighborhoods import Neighborhoods, SceneTracks
from rules.spatial_kernels import ZONE_RELATION, Kernel
from rules.world.state import Assignment

_NEGLIGIBLE = 1e-4

Moment = tuple[str, float]  # a stream and a time
PersonFrame = tuple[Neighborhoods, int]  # a frame, and the person's row in it


class SceneGeometry:
    """Arrays by action and slot. The first slots are the zones, and the others the objects in the scene."""

    def __init__(
        self, layout: Layout, names: SymbolTable, scenes: Iterable[Scene], moments: Sequence[Moment]
    ) -> None:
        found = _find_frames(layout, scenes, moments)
        rows = [(row, *found[moment]) for row, moment in enumerate(moments) if moment in found]
        self._layout, self._zones = layout, len(layout.zones)
        shape = len(moments), self._zones + max((view.objects.shape[1] for _, view, _ in rows), default=0)
        self._geometry = Geometry(np.zeros(shape), np.zeros(shape, complex), np.zeros(shape))
        self._name_at, positions = np.zeros(shape, np.int64), np.zeros(len(moments), complex)
        name_indices = {name: n for n, name in enumerate(["", *layout.zones])}  # 0 is an empty slot
        for row, view, person in rows:
            slots = slice(self._zones, self._zones + view.objects.shape[1])
            present_names = [
                name_indices.setdefault(view.names[n], len(name_indices))
                for n in view.objects[person].tolist()
            ]
            self._name_at[row, : self._zones] = range(1, 1 + self._zones)
            self._name_at[row, slots], positions[row] = (
                view.present[person] * present_names,
                view.positions[person],
            )
            for target, source in zip(self._geometry, view.geometry, strict=True):
                target[row, slots] = source[person]
        self._depths = np.zeros(shape)
        for slot, corners in enumerate(layout.zones.values()):
            self._depths[:, slot] = compute_polygon_depth(positions, corners)
        self._names = list(name_indices)
        self.objects = self._assign_object_ids(names)

    def _assign_object_ids(self, names: SymbolTable) -> Ints:
        """Return the kernel's object ids. An object that no rule names only needs an id unique in its row."""
        named = np.array([names.objects.get(name, 0) for name in self._names])[self._name_at]
        kinds = np.array([names.objects.get(get_object_kind(name), 0) for name in self._names])[self._name_at]
        serials = 1 + limits.INSTANCES + np.arange(self._name_at.shape[1])
        return np.where(named > 0, named, serials * limits.KINDS + kinds)

    def compute_probabilities(self, relation: str, kernel: Kernel) -> Singles:
        """Return the relation's probabilities, without the tracker's rounding, which would hide small changes."""
        is_target = np.array([bool(name) and self._layout.is_target(relation, name) for name in self._names])
        is_zone = np.arange(self._name_at.shape[1]) < self._zones
        p = (
            apply_kernel(kernel, self._depths)
            if relation == ZONE_RELATION
            else probability(kernel, self._geometry)
        )
        is_relevant = is_target[self._name_at] & (is_zone == (relation == ZONE_RELATION)) & (p > _NEGLIGIBLE)
        return np.asarray(p * is_relevant, np.float32)


def iterate_update_times(episodes: Sequence[Episode]) -> Iterator[Moment]:
    """Yield each action's stream and the time at which its relations last changed."""
    for episode in episodes:
        changed = -math.inf
        for event in episode.events:
            if isinstance(event, Assignment):
                changed = event.t
            elif isinstance(event, Action) and event.by is None:
                yield episode.stream, changed


def _find_frames(
    layout: Layout, scenes: Iterable[Scene], moments: Sequence[Moment]
) -> dict[Moment, PersonFrame]:
    """Return the last frame at or before each moment."""
    times: dict[str, list[float]] = defaultdict(list)
    for stream, t in sorted(set(moments)):
        times[stream].append(t)
    sites: dict[str, SceneTracks] = defaultdict(SceneTracks)
    found = {}
    for scene in scenes:
        view = sites[scene.stream].observe_scene(layout, scene)
        for person, id in enumerate(view.ids):
            stream = get_person_stream(scene.stream, id)
            if (n := bisect_left(times[stream], scene.t)) < len(times[stream]):
                found[stream, times[stream][n]] = view, person
    return found
