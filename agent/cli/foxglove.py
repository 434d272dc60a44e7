"""Schemas as Foxglove reads them: one type for each field, and no dynamic keys."""

from functools import partial
from typing import Any

from adapters.captures.mcap import ChannelLayout
from agent.daemon.catalog import get_topics
from agent.protocol.schemas import Schema

# The fields in which the recorder wraps a bare number and plain text.
_WRAPPER_FIELDS = {"value": {"type": "number"}, "text": {"type": "string"}}
_NO_FIELDS = {"type": "object", "properties": {}}  # replaces a nested array


def build_layout(prefix: str, name: str) -> ChannelLayout:
    topic = get_topics().get(name.removeprefix(f"{prefix}/").partition("/")[0])
    if topic is None or not name.startswith(f"{prefix}/"):
        return ChannelLayout("intentd.value", {"type": "object", "properties": _WRAPPER_FIELDS})
    schema = _collapse_union(topic.schema)
    fields = _simplify_schema(schema, maps_as_lists=not topic.is_input).get("properties", {})
    if topic.is_input or not fields:
        return ChannelLayout(
            f"intentd.{topic.kind}", {"type": "object", "properties": _WRAPPER_FIELDS | fields}
        )
    return ChannelLayout(
        f"intentd.{topic.kind}",
        {"type": "object", "properties": fields},
        partial(_convert_maps_to_lists, schema),
    )


def _collapse_union(schema: Schema) -> Schema:
    """Merge an `anyOf` of objects into one object. For any other `anyOf`, return its first option."""
    if "anyOf" not in schema:
        return schema
    options = [option for option in schema["anyOf"] if option.get("type") != "null"]
    fields = {name: field for option in options for name, field in option.get("properties", {}).items()}
    return {"type": "object", "properties": fields} if fields else options[0]


def _simplify_schema(schema: Schema, maps_as_lists: bool) -> Schema:
    schema = _collapse_union(schema)
    kind = schema.get("type", "string")
    if kind == "array":
        item = _simplify_schema(schema.get("items", {}), maps_as_lists)
        return {"type": "array", "items": _NO_FIELDS if item["type"] == "array" else item}
    if kind != "object":
        return {"type": kind}
    if maps_as_lists and "properties" not in schema:
        entry = {"name": {"type": "string"}, "value": schema.get("additionalProperties", {})}
        return {
            "type": "array",
            "items": _simplify_schema({"type": "object", "properties": entry}, maps_as_lists),
        }
    fields = schema.get("properties", {})
    return {
        "type": "object",
        "properties": {name: _simplify_schema(field, maps_as_lists) for name, field in fields.items()},
    }


def _convert_maps_to_lists(schema: Schema, value: Any) -> Any:
    """Return `value` with each map, such as a belief's intentions, as a list of names and values."""
    if isinstance(value, list):
        items = _collapse_union(schema).get("items", {})
        return [_convert_maps_to_lists(items, item) for item in value]
    if not isinstance(value, dict):
        return value
    schema = _collapse_union(schema)
    if "properties" in schema:
        return {
            key: _convert_maps_to_lists(schema["properties"].get(key, {}), item)
            for key, item in value.items()
        }
    items = schema.get("additionalProperties", {})
    return [{"name": key, "value": _convert_maps_to_lists(items, item)} for key, item in value.items()]
