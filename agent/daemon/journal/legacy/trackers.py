"""Converts a tracker of snapshot format 1 or 2 to version 1 of exported tracker state, without its filter state."""

import math
import struct
from hashlib import blake2b
from typing import Any

import zstandard
from msgspec import msgpack

from agent.daemon.journal.legacy.graph import Instance

type Record = dict[str, Any]

_EVENT_FIELDS = {
    "Action": "stream t action args p alternatives until by id",
    "Fact": "stream t fluent holds args p id",
    "Assignment": "stream t fluents",
}
_MOTION_FIELDS = """t position velocity heading jitter _covariance:covariance _seen:measurement
    _before:previous_measurement _samples:sample_count"""
_ID_ENTRY = struct.Struct(
    "<8sId"
)  # the id's digest, 0 for any content, and an upper bound on the event's time
_DEFAULT_COOLDOWN = 300.0


def to_plain(value: Any) -> Any:
    """Replace each instance in `value` with a dictionary of its attributes."""
    if isinstance(value, Instance):
        return {name: to_plain(item) for name, item in vars(value).items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value


def rename_fields(instance: Any, fields: str) -> Record:
    """`fields` lists attributes, each as `name` or `old_name:new_name`."""
    return {
        field.split(":")[-1]: to_plain(getattr(instance, field.split(":")[0])) for field in fields.split()
    }


def convert_motion(motion: Any) -> Record:
    return rename_fields(motion, _MOTION_FIELDS)


def convert_tracker(tracker: Any) -> bytes:
    used_fluents: set[str] = set()
    streams = {name: _convert_stream(stream, used_fluents) for name, stream in tracker._streams.items()}
    return msgpack.encode(
        {
            "version": 1,
            "used_fluents": sorted(used_fluents),
            "streams": streams,
            "scenes": {name: _convert_scene(scene) for name, scene in tracker._scenes.items()},
            "ids": _convert_ids(tracker),
            "episodes": tracker._episodes,
            "unknown_actions": tracker.unknown,
            "space": _convert_space(tracker.space),
        }
    )


def _pack(value: object) -> bytes:
    return zstandard.compress(msgpack.encode(value))


def _unpack(data: bytes) -> Any:
    return msgpack.decode(zstandard.decompress(data))


def _convert_stream(stream: Any, used_fluents: set[str]) -> Record:
    """Also add the names in its index of facts, which keeps those that no longer hold, to `used_fluents`."""
    history, assists, intentions = stream.history, stream.assists, stream.intentions
    if evicted := getattr(stream, "_stowed", b""):
        (_, events, _, (_, (facts, index), *_)), ended_assists = _unpack(evicted)
    else:
        facts = history.world._stored.p
        index = history.world._stored._by_name
        log = history.log
        events = (
            list(map(_encode_entry, log))
            if isinstance(log, list)
            else log.packed + list(map(_encode_entry, log.recent))
        )
        ended_assists = {key: _convert_ended_assist(ended) for key, ended in assists._ended.items()}
    used_fluents.update(index)
    state = rename_fields(
        stream,
        """now _acted_at:last_action_at _episode:episode _events:event_count _cause:trigger_seed
        _heard_at:last_signal_at _belief_due:belief_deadline""",
    ) | {
        "clock": {"latest": stream.clock.latest},
        "heartbeats": rename_fields(
            stream._liveness, "_beats:times _timeout:timeout stale_at stale:is_stale"
        ),
        "facts": facts,
        "checkpoint_facts": _convert_checkpoint(history._checkpoints[0]),
        "recent_events": events,
        "signals": {name: value for gate in stream._gates for name, value in gate._values.items()},
        "intentions": {
            intention.name: _convert_intention(intention) for intention in intentions.open.values()
        },
        "intention_count": intentions._started,
        "assists": {
            atom: rename_fields(assist, "message expected:expected_step")
            | {"intention_id": assist.intention.id}
            for atom, assist in assists.open.items()
        },
        "ended_assists": ended_assists,
        "offers": _convert_offers(intentions.open.values()),
        "cooldowns": assists._held_until,
        "assist_count": assists._started,
    }
    return {"state": _pack(state), "latest": stream.clock.latest}


def _convert_checkpoint(checkpoint: Any) -> bytes | None:
    world = checkpoint[2] if isinstance(checkpoint, tuple) else checkpoint.world
    if packed := getattr(checkpoint, "packed", b""):
        return _pack(_unpack(packed)[1])
    return world and _pack(world.stored)


def _encode_entry(entry: Any) -> bytes:
    event = entry.event
    fields = rename_fields(event, _EVENT_FIELDS[event.class_name])
    return msgpack.encode(
        (entry.t, entry.credit, list(_EVENT_FIELDS).index(event.class_name), list(fields.values()))
    )


def _convert_intention(intention: Any) -> Record:
    return rename_fields(intention, "id name args atom since because t lasts p") | {
        "posteriors": [
            rename_fields(item, "args p stays:p_continuing since support") for item in intention.readings
        ],
        "previous_completion": getattr(intention, "follows", -math.inf),
    }


def _convert_offers(intentions: Any) -> dict[Any, Record]:
    offers: dict[Any, Record] = {}
    for intention in intentions:
        for key in intention.offered:
            offers.setdefault(key, {"owners": []})["owners"].append(intention.id)
    return offers


def _convert_ended_assist(ended: Any) -> list[Any]:
    if ended.class_name == "_Ended":
        return list(rename_fields(ended, "name args t ttl cooldown intention lasts reason").values())
    start, intention = ended.message, ended.intention  # format 1 refers to the model for the cooldown
    return [
        start.name,
        start.args,
        start.t,
        start.ttl,
        _DEFAULT_COOLDOWN,
        intention.id,
        intention.lasts,
        ended.ended_by,
    ]


def _convert_scene(scene: Any) -> Record:
    return {
        "facts": scene.common.fluents,
        # Each open assist holds all that is in use, until the rebuild has found its rule.
        "resources": {
            "holds": {
                start.id: {
                    "stream": name,
                    "key": (start.name, start.args),
                    "resources": scene.in_use,
                    "until": math.inf,
                }
                for name, stream in scene.streams.items()
                for start in (assist.message for assist in stream.assists.open.values())
            }
        },
        "clock_offsets": {name: stream.behind for name, stream in scene.streams.items() if stream.behind},
        "now": scene.now,
    }


def _convert_ids(tracker: Any) -> Record:
    """An ended stream's times are not stored. Its ids may come back with any timestamp, so that no event is lost."""
    if hasattr(tracker, "_repeats"):
        digests = {
            name: [data[offset : offset + 8] for offset in range(0, len(data), 8)]
            for name, data in tracker._repeats._digests.items()
        }
    else:
        digests = {
            name: [blake2b(str(item).encode(errors="surrogatepass"), digest_size=8).digest() for item in ids]
            for name, ids in tracker._ids.items()
        }
    histories = {}
    for name, stream_digests in digests.items():
        latest = tracker._streams[name].clock.latest if name in tracker._streams else -math.inf
        histories[name] = {
            "entries": b"".join(_ID_ENTRY.pack(digest, 0, latest) for digest in stream_digests)
        }
    return histories


def _convert_space(space: Any) -> Record:
    scenes = {}
    for name, site in space._news.sites.items():
        people = {entity_id: space._news._people[stream] for entity_id, stream in site.streams.items()}
        trails = space._paths[name]._trails._tracks if name in space._paths else {}
        relations = {
            "t": site.t,
            "entities": {
                entity_id: {"kind": instance.partition("#")[0], "motion": convert_motion(motion)}
                for entity_id, (instance, _, motion) in site.surroundings.tracks.items()
            },
            "people": {
                entity_id: {"reported": list(person.told.items()), "active": list(person.risen)}
                for entity_id, person in people.items()
            },
        }
        scenes[name] = {
            "relations": relations,
            "trails": {
                entity_id: {"times": times, "points": points} for entity_id, (times, points) in trails.items()
            },
            "timestamps": {"detector": {"latest": site.t}},
        }
    return {"scenes": scenes}
