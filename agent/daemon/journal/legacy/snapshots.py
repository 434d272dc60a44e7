"""Converts a snapshot of format 1 or 2 to the fields of a format-3 processor state."""

from fnmatch import fnmatchcase
from typing import Any

from msgspec import json, msgpack

from agent.daemon.journal.legacy.graph import decode_graph
from agent.daemon.journal.legacy.trackers import (
    Record,
    convert_motion,
    convert_tracker,
    rename_fields,
    to_plain,
)

_ESTIMATOR_FIELDS = """slope acceleration start:segment_start end:segment_end _resolution:resolution
    _refresh:refresh_interval _variance:noise_variance _surprise:residual seen:sampled_at _changed:changed_at
    _speed:speed _level:level flat:is_flat _knot:knot _block_start:block_start _count:block_count
    _time_sum:block_time_sum _level_sum:block_level_sum"""
_MOVEMENT_FIELDS = """_moving:is_moving _course:course _course_age:course_age _spot:anchor _spot_since:anchored_at
    _acted:last_action_at"""


def convert_snapshot(data: bytes) -> Record:
    parts = {key.split()[0]: part for key, part in msgpack.decode(data)["parts"].items()}
    inputs = decode_graph(parts["inputs"])
    router, published = decode_graph(parts["minds"])
    return {
        "trackers": {
            "trackers": [convert_tracker(tracker) for tracker in router.trackers],
            "routes": {stream: _convert_route(stream, router, inputs) for stream in router._homes},
            "open_triggers": _convert_triggers(router.open),
        },
        "router": {
            "handmethat": {
                stream: rename_fields(feed, "next_time in_episode recalling:is_recalling")
                for stream, feed in inputs._households.items()
            },
            "telemetry": {stream: _convert_car(car.feed) for stream, car in inputs._cars.items()},
            "tracks": {scene: _convert_crowd(feed._crowd) for scene, feed in inputs._scenes.items()},
            "mappings": {
                stream: _convert_mapping(values, inputs._mapper.sources)
                for stream, values in inputs._mapper._last.items()
            },
            "clocks": _convert_clocks(inputs.clocks),
            "feed_clocks": _convert_clocks(inputs.car_clocks),
            "registry": rename_fields(inputs.roster, "live ended"),
        },
        "published": _convert_triggers(
            {key: start for starts in published.values() for key, start in starts.items()}
        ),
    }


def _convert_route(stream: str, router: Any, inputs: Any) -> Record:
    """The stream's first topic was not stored, so choose one that its tracker would receive."""
    tracker = router._homes[stream]
    roots = {kind: root for root, kind in inputs._roots.items()}
    topics = [f"{roots['events']}/{stream}"]
    if stream in inputs._households:
        topics.insert(0, f"{roots['handmethat']}/{stream}")
    if stream in inputs._cars:
        topics.insert(0, f"{roots['telemetry']}/{stream}")
    topics[:0] = [f"{roots['tracks']}/{scene}" for scene in inputs._scenes if stream.startswith(f"{scene}:")]
    topics += [pattern for pattern, target in router._routes if target is tracker]

    def is_routed_there(topic: str) -> bool:
        return (
            next((target for pattern, target in router._routes if fnmatchcase(topic, pattern)), None)
            is tracker
        )

    return {
        "tracker_index": router.trackers.index(tracker),
        "topic": next(filter(is_routed_there, topics), topics[-1]),
    }


def _convert_triggers(starts: dict[str, Any]) -> Record:
    return {
        field: {key: to_plain(start) for key, start in starts.items() if start.class_name == class_name}
        for field, class_name in (("intentions", "Intention"), ("assists", "Assist"))
    }


def _convert_clocks(clocks: Any) -> Record:
    return {
        stream: rename_fields(clock, "t heard:received_at lag deadline alarm")
        for stream, clock in clocks._clocks.items()
    }


def _convert_mapping(values: dict[tuple[int, str, str], Any], sources: list[Any]) -> Record:
    tables = [
        json.encode(
            [source.topic, source.action, source.args, source.per, source.when], order="sorted"
        ).decode()
        for source in sources
    ]
    return {
        "last_values": [
            {"table": tables[index], "topic": topic, "key": key, "actions": actions}
            for (index, topic, key), actions in values.items()
        ]
    }


def _convert_timestamps(latest: float | None) -> Record:
    return {} if latest is None else {"detector": {"latest": latest}}


def _convert_car(feed: Any) -> Record:
    detector = feed._car.detector
    detector_state = rename_fields(
        detector, "regime _dated:onset _differs_since:differs_since _leader:leader"
    ) | {
        "estimator": rename_fields(detector.meter, _ESTIMATOR_FIELDS),
        "trend": rename_fields(detector._trend, "now:current onset _evidence:evidence _since:evidence_since"),
    }
    return {
        "car": {"stream": feed.stream, "t": feed._car.t, "detector": detector_state},
        "timestamps": _convert_timestamps(feed._car.t),
        "bare_values": {name: {"value": value, "expires_at": t} for name, (value, t) in feed._latest.items()},
        "unchanged_from": feed._unchanged_from,
    }


def _convert_crowd(crowd: Any) -> Record:
    play = crowd._play
    tracks = {}
    for entity_id, mover in crowd._movers.items():
        turn = mover._turn and rename_fields(
            mover._turn, "began:started_at glanced:checked_at position heading"
        )
        tracks[entity_id] = rename_fields(mover, _MOVEMENT_FIELDS) | {
            "motion": convert_motion(mover.motion),
            "turn": turn,
        }
    return {
        "t": crowd.t,
        "tracks": tracks,
        "possession": {
            "holder": play._holder,
            "held_at": play._held[0],
            "held_position": play._held[1],
            "nearest": play._nearest[0],
            "nearest_since": play._nearest[1],
            "ball_position": play._ball,
        },
        "implausible_frame_count": crowd._jumps,
        "timestamps": _convert_timestamps(crowd.t),
    }
