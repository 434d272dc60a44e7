"""Tracking frames. Adapters create them, already validated, in metres with y to the left of x."""

from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

MAX_ENTITIES = 1000
TRACK_TIMEOUT = 2.0  # s without a measurement after which a track ends
TIME_TOLERANCE = 1e-4  # s; absorbs rounding, so that two frames of 0.4 s always span 0.8 s
PERSON_KINDS = frozenset(
    {"person", "pedestrian", "ped", "player", "human", "worker", "biker", "cyclist", "skater"}
)
MOVEMENTS = ("straight", "left", "right", "turn_around", "stop", "start")

_MAX_STREAM_LENGTH = 128
MAX_STREAM_PREFIX_LENGTH = _MAX_STREAM_LENGTH - 17  # a hash replaces the rest of a longer name
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "/+#%:"}


class Entity(Struct, frozen=True, gc=False):
    """A person, if `kind` is in PERSON_KINDS, and otherwise an object."""

    id: str
    kind: str
    x: float
    y: float


class Scene(Struct, frozen=True, gc=False):
    """One frame. `stream` names the scene; `get_person_stream` names each person in it."""

    stream: str
    t: float
    entities: tuple[Entity, ...]


class Venue(Struct, frozen=True):
    """The parts of a model that the tracks adapter needs."""

    landmarks: tuple[Entity, ...] = ()
    shot: str = "shoot"  # the name of that action
    follows_ball: bool = False  # passes and shots go to the ball's own stream, not to the players'


NO_VENUE = Venue()


@lru_cache(maxsize=4096)
def get_person_stream(scene: str, id: str) -> str:
    """Return a topic level that is unique to `scene` and `id`.

    >>> get_person_stream("lobby", "7"), get_person_stream("lobby", "cam/2#7")
    ('lobby:7', 'lobby:cam%2F2%237')
    """
    name = f"{scene}:{id.translate(_ESCAPES)}"
    if len(name) > _MAX_STREAM_LENGTH:
        return f"{name[:MAX_STREAM_PREFIX_LENGTH]}~{sha256(name.encode()).hexdigest()[:16]}"
    return name


def get_stream_prefix(scene: str) -> str:
    """Return the prefix of every person's stream in `scene`."""
    return f"{scene}:"[:MAX_STREAM_PREFIX_LENGTH]


def remove_person(scene: Scene, stream: str) -> Scene:
    """Return a copy of `scene` without the entity whose stream is `stream`."""
    entities = tuple(x for x in scene.entities if get_person_stream(scene.stream, x.id) != stream)
    return Scene(scene.stream, scene.t, entities)
