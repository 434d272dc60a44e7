"""The last seconds of each scene, and the map around one person in it."""

from collections import deque
from heapq import nsmallest

from agent.mind.messages import Belief
from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
from agent.mind.paths.situations import Forecaster
from agent.mind.paths.trails import ScenePaths
from agent.view.timeline import Document
from rules.scenes import PERSON_KINDS, Scene, get_person_stream

_MIN_FRAME_INTERVAL = 0.19  # seconds
_MAX_FRAMES = 20
_MAX_NEIGHBOURS = 16
_MAX_PATHS = 6
_MAX_SCENES = 64


class SceneHistory:
    def __init__(self) -> None:
        self._scenes: dict[str, deque[Scene]] = {}

    def add_frame(self, scene: Scene) -> list[str]:
        """Return the streams of the people in it."""
        frames = self._scenes[scene.stream] = self._scenes.pop(scene.stream, deque(maxlen=_MAX_FRAMES))
        if frames and scene.t < frames[-1].t:
            frames.clear()
        if len(frames) > 1 and frames[-1].t - frames[-2].t < _MIN_FRAME_INTERVAL:
            frames.pop()
        frames.append(scene)
        if len(self._scenes) > _MAX_SCENES:
            del self._scenes[next(iter(self._scenes))]
        return [get_person_stream(scene.stream, it.id) for it in scene.entities if it.kind in PERSON_KINDS]

    def forget_stream(self, stream: str) -> None:
        """Drop the scene named `stream`, or the scene of the person with that stream."""
        self._scenes.pop(stream, None)
        self._scenes.pop(stream.rpartition(":")[0], None)

    def build_map(self, stream: str, belief: Belief, forecaster: Forecaster | None) -> Document | None:
        """The person's own track comes first. None for a stream that is in no scene now."""
        name = stream.rpartition(":")[0]
        scenes = list(self._scenes.get(name, ()))
        present = scenes[-1].entities if scenes else ()
        person = next(
            (it for it in present if it.kind in PERSON_KINDS and get_person_stream(name, it.id) == stream),
            None,
        )
        if person is None:
            return None
        others = (it for it in present if it is not person)
        neighbours = nsmallest(
            _MAX_NEIGHBOURS, others, key=lambda it: abs(complex(it.x - person.x, it.y - person.y))
        )
        trails: dict[str, list[tuple[float, float]]] = {it.id: [] for it in (person, *neighbours)}
        paths = ScenePaths(forecaster or ConstantVelocityForecaster())
        for scene in scenes:
            shown = tuple(it for it in scene.entities if it.id in trails)
            paths.observe(Scene(name, scene.t, shown))
            for it in shown:
                trails[it.id].append((round(it.x, 2), round(it.y, 2)))
        ids, forecast = paths.forecast({person.id: belief.next.p})
        row = ids.index(person.id)
        futures = zip(forecast.weights[row].tolist(), forecast.paths[row].tolist(), strict=True)
        return {
            "tracks": [
                (it.id, it.kind in PERSON_KINDS, trails[it.id][::-2][::-1]) for it in (person, *neighbours)
            ],
            "paths": [
                (round(p, 3), [(round(z.real, 2), round(z.imag, 2)) for z in path])
                for p, path in list(futures)[:_MAX_PATHS]
            ],
        }
