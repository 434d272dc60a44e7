"""JSON Schemas of the payloads. Each is self-contained, and valid for draft 7 and later."""

from typing import Any, get_args

import msgspec

from adapters.codec import MAX_ETA
from adapters.handmethat.documents import ActionObject, Episode, Transcript
from adapters.telemetry.car import CORE_SIGNALS
from adapters.tracks.frames import Frame
from agent.protocol.topics import COMMAND_KINDS
from rules.events import FEEDBACK_RESULTS, MAX_ALTERNATIVES, MAX_ARGS, Control, Event, Feedback

Schema = dict[str, Any]

_TIME: Schema = {"anyOf": [{"type": "number"}, {"type": "string"}], "description": "Seconds, or ISO 8601."}
_NAME: Schema = {"anyOf": [{"type": "string"}, {"type": "number"}]}
_TRUE: Schema = {"type": "boolean", "const": True}

# Fields whose wire format is looser or stricter than the decoded event's type.
_WIRE_FIELDS: dict[str, Schema] = {
    "t": _TIME,
    "until": _TIME,
    "id": _NAME,
    "p": {"type": "number", "minimum": 0, "maximum": 1},
    "args": {"type": "array", "items": _NAME, "maxItems": MAX_ARGS},
    "alive": _TRUE,
    "end": _TRUE,
    "result": {"enum": list(FEEDBACK_RESULTS)},
    "eta": {"type": "number", "minimum": 0, "maximum": MAX_ETA},
    "intention": {"type": "string"},
    "holds": {"type": "boolean"},
    "paused": {"type": "boolean"},
}
_OPTIONAL_FIELDS = ("stream", "t", "holds")


def build_schema(kind: type) -> Schema:
    """
    >>> build_schema(Feedback)["required"]
    ['stream', 't', 'id', 'result']
    """
    root = msgspec.json.schema(kind, schema_hook=lambda _: {"description": "Any value."})
    definitions = root.pop("$defs", {})

    def inline_references(part: Any) -> Any:
        if isinstance(part, list):
            return [inline_references(item) for item in part]
        if not isinstance(part, dict):
            return part
        rest = {key: inline_references(value) for key, value in part.items() if key != "$ref"}
        if "prefixItems" in rest:  # the drafts spell a tuple differently
            rest = {key: value for key, value in rest.items() if key not in ("prefixItems", "items")}
        return (
            inline_references(definitions[part["$ref"].rpartition("/")[2]]) | rest if "$ref" in part else rest
        )

    return dict(inline_references(root))


def build_events_schema() -> Schema:
    kinds = [kind for kind in get_args(Event) if kind not in COMMAND_KINDS]
    return _allow_array({"anyOf": [_convert_to_wire_schema(build_schema(kind)) for kind in kinds]})


def build_feedback_schema() -> Schema:
    return _convert_to_wire_schema(build_schema(Feedback))


def build_control_schema() -> Schema:
    forms = [{"required": ["intention", "holds"]}, {"required": ["paused"]}]
    return _convert_to_wire_schema(build_schema(Control)) | {"oneOf": forms}


def build_handmethat_schema() -> Schema:
    text = {"type": "string", "description": "The simulator's text, which may also be sent without quotes."}
    return _allow_array({"anyOf": [*map(build_schema, (ActionObject, Episode, Transcript)), text]})


def build_telemetry_schema() -> Schema:
    measurement = {"anyOf": [{"type": "number"}, {"type": "string"}, {"type": "null"}]}
    sample = {
        "title": "Sample",
        "description": "A car's measurements in SI units. Any further number is a signal too.",
        "type": "object",
        "properties": {"t": _TIME} | dict.fromkeys(CORE_SIGNALS, measurement),
        "required": ["speed"],
    }
    markers = [{"type": "object", "properties": {key: _TRUE}, "required": [key]} for key in ("alive", "end")]
    return _allow_array({"anyOf": [sample, *markers]})


def build_tracks_schema() -> Schema:
    frame = build_schema(Frame)
    frame["properties"]["t"] = _TIME
    return frame


def _convert_to_wire_schema(event: Schema) -> Schema:
    fields = {name: _WIRE_FIELDS.get(name, field) for name, field in event["properties"].items()}
    if alternatives := fields.get("alternatives"):
        fields["alternatives"] = alternatives | {
            "items": _convert_to_wire_schema(alternatives["items"]),
            "maxItems": MAX_ALTERNATIVES,
        }
    return event | {
        "properties": fields,
        "required": [key for key in event["required"] if key not in _OPTIONAL_FIELDS],
    }


def _allow_array(item: Schema) -> Schema:
    return {"anyOf": [*item["anyOf"], {"type": "array", "items": item}]}
