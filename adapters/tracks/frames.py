"""Decodes and validates one frame of JSON or MessagePack."""

from collections.abc import Callable
from functools import lru_cache
from reprlib import repr as brief
from typing import Any

from msgspec import Struct, json, msgpack

from adapters.payloads import convert_value, decode_payload, is_messagepack
from adapters.values import Scalar, check_name, check_stream, check_text, parse_time
from rules.errors import InputError
from rules.scenes import MAX_ENTITIES, Entity, Scene

MAX_COORDINATE = 1e8  # m; map grids such as UTM stay well inside it


class _FrameEntity(Struct, gc=False):
    id: Scalar
    x: float | None
    y: float | None
    kind: str | None = None


class Frame(Struct, gc=False):
    t: Any = None
    entities: list[_FrameEntity] | None = None
    scene: str | int | None = None
    stream: str | int | None = None
    end: bool | None = None

    def get_scene_name(self, default: str) -> str:
        name = self.stream if self.scene is None else self.scene
        return default if name is None else check_stream(str(name))


def decode_frame(payload: bytes) -> Frame:
    frame = convert_value(decode_payload(payload), Frame)
    if bool(frame.end) == (frame.entities is not None):
        raise InputError('a frame has either `entities`, a list of {"id", "kind", "x", "y"}, or a true `end`')
    return frame


def remove_entities(payload: bytes, should_remove: Callable[[str], bool]) -> bytes:
    """Return `payload` itself if no id is to be removed. Raises InputError if it is not a frame."""
    mask = [should_remove(_check_id(raw.id)) for raw in decode_frame(payload).entities or ()]
    if not any(mask):
        return payload
    value: Any = decode_payload(payload)
    value["entities"] = [
        entity for entity, is_removed in zip(value["entities"], mask, strict=True) if not is_removed
    ]
    return msgpack.encode(value) if is_messagepack(payload) else json.encode(value)


def convert_frame(frame: Frame, name: str, now: float, scale: tuple[float, float]) -> Scene:
    """Convert `frame` to metres, omitting each entity whose position is null."""
    entities = [
        Entity(_check_id(raw.id), check_kind(raw.kind), raw.x * scale[0], raw.y * scale[1])
        for raw in frame.entities or ()
        if raw.x is not None and raw.y is not None
    ]
    return build_scene(name, now if frame.t is None else parse_time(frame.t), entities)


def build_scene(name: str, t: float, entities: list[Entity]) -> Scene:
    if len(entities) > MAX_ENTITIES:
        raise InputError(
            f"{len(entities):,} entities in one frame are too many; the limit is {MAX_ENTITIES:,}"
        )
    by_id: dict[str, Entity] = {}
    for entity in entities:
        if not (abs(entity.x) <= MAX_COORDINATE and abs(entity.y) <= MAX_COORDINATE):
            raise InputError(f"entity {brief(entity.id)} cannot be at ({entity.x:g}, {entity.y:g}) metres")
        if by_id.setdefault(entity.id, entity) != entity:
            raise InputError(f"two entities of one frame have the id {brief(entity.id)}: give each its own")
    return Scene(name, t, tuple(by_id.values()))


def check_kind(kind: str | None) -> str:
    return check_name(kind, "`kind`") if kind else "person"


@lru_cache(maxsize=4096)
def _check_id(id: Scalar) -> str:
    return check_text(id, "`id`")
