"""Reading and editing exported tracker state, and the key that says whether its filter state is valid."""

import math
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec

from agent.mind.space import SpaceState, remove_stream
from agent.mind.state.carryover import anonymize_holds
from agent.mind.state.packing import encode, unpack_value
from agent.mind.state.records import STATE_VERSION, SceneGroupState, StreamState, TrackerState
from rules.errors import InputError
from rules.model import Model
from rules.world.scenes import get_scene_name

_ROOT = Path(__file__).parents[3]


@cache
def get_source_digest() -> bytes:
    """Return a digest of the code that gives a `FilterState` its meaning."""
    digest = sha256()
    for package in ("agent/mind", "rules"):
        for path in sorted((_ROOT / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def compute_model_key(model: Model) -> str:
    text = model.source.text or repr(model.statements)
    return sha256(get_source_digest() + ascii((text, len(model.statements))).encode()).hexdigest()


def decode_tracker_state(data: bytes) -> TrackerState:
    try:
        state = msgspec.msgpack.decode(data, type=TrackerState)
    except msgspec.DecodeError as error:
        raise InputError(f"this is not a state from export_state: {error}") from None
    if state.version > STATE_VERSION:
        raise InputError(
            f"the state has version {state.version}, and this release reads up to {STATE_VERSION}; upgrade intentd"
        )
    return state


def decode_space_state(state: TrackerState) -> SpaceState:
    return msgspec.msgpack.decode(state.space, type=SpaceState)


def has_stream(data: bytes, stream: str) -> bool:
    """Whether exported state holds more of `stream` than its count of episodes."""
    state = decode_tracker_state(data)
    return (
        stream in state.streams
        or stream in state.expired_streams
        or stream in state.ids
        or stream in state.learned_needs
    )


def forget_stream(data: bytes, stream: str) -> bytes:
    """Return exported state without `stream`. It needs no model, and so produces no endings."""
    state = decode_tracker_state(data)
    scene_name = get_scene_name(stream)
    scene = state.scenes.get(scene_name)
    if record := state.streams.pop(stream, None):
        state.episodes[stream] = state.episodes.get(stream, 0) + 1
        for assist in unpack_value(record.state, StreamState).assists.values():
            if scene and (hold := scene.resources.holds.get(assist.message.id)):
                hold.is_open = False
                hold.until = -math.inf if assist.accepted_until is None else hold.until
    for by_stream in (state.expired_streams, state.ids, state.learned_needs, state.unknown_guards):
        by_stream.pop(stream, None)
    if scene:
        scene.resources.queue.pop(stream, None)
        anonymize_holds(scene.resources, stream)
        scene.clock_offsets.pop(stream, None)
        if scene_name not in map(get_scene_name, state.streams | state.expired_streams):
            # The robot may still be working for the stream.
            state.scenes[scene_name] = SceneGroupState(resources=scene.resources, now=scene.now)
            if all(hold.until <= scene.now for hold in scene.resources.holds.values()):
                del state.scenes[scene_name]
    space = decode_space_state(state)
    remove_stream(space, stream)
    state.space = msgspec.Raw(encode(space))
    return encode(state)
