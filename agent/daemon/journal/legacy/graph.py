"""Decodes a stored object graph without its classes. Arrays, which hold only filter state, become None."""

from ast import literal_eval
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from typing import Any

import numpy as np
import zstandard
from msgspec import msgpack

# Format 1 stores an immutable instance as a list of its fields. Any class that is not here becomes a tuple.
_FORMAT_1_FIELDS = {
    "adapters.mapping:ActionSource": "topic stream action args when per repeats t p",
    "adapters.tracks.movements:_Turn": "began glanced position heading",
    "agent.mind.history:Entry": "t event credit lattice",
    "rules.events:Action": "stream t action args p alternatives until by id",
    "rules.events:Fact": "stream t fluent holds args p id",
    "rules.events:Reading": "action args p",
    "rules.world.state:Assignment": "stream t fluents",
    "rules.world.state:Snapshot": "stored shown groups exact as_declared",
}


class Instance:
    """An instance of the stored class `class_name`, with its attributes."""

    __slots__ = ("__dict__", "class_name")

    def __init__(self, class_name: str) -> None:
        self.class_name = class_name.partition(":")[2]


class _Tag(IntEnum):
    """In format 1, the first item of a list that stands for a value."""

    REFERENCE = 0
    CONSTANT = 1
    CLASS = 2
    IMMUTABLE = 3
    COLLECTION = 4
    MAPPING = 5
    ARRAY = 6
    SCALAR = 7
    OBJECT = 8
    COMPLEX = 9


class _Form(IntEnum):
    """In format 2, the kind of the values in one group."""

    ATOM = 0
    REFERENCE = 1
    CLASS = 2
    COMPLEX = 3
    SCALAR = 4
    SEQUENCE = 5
    RECORD = 6
    OBJECT = 7
    COLLECTION = 8
    MAPPING = 9
    ARRAY = 10
    BUFFER = 11


def decode_graph(data: bytes) -> Any:
    """Sets and deques become lists, a complex number a pair, and a reference to a part of the model its path."""
    if data.startswith(zstandard.FRAME_HEADER):
        return _ColumnReader(data).read_column(1)[0]
    return _read_tree(msgpack.decode(data), [])


def _read_tree(item: Any, objects: list[Any]) -> Any:
    """Read format 1. A mutable value joins `objects` before its parts are read, since they may refer to it."""
    if type(item) is not list:
        return item

    def read_items(items: list[Any]) -> list[Any]:
        return [_read_tree(part, objects) for part in items]

    value: Any
    match item:
        case [_Tag.REFERENCE, index]:
            return objects[index]
        case [_Tag.CONSTANT | _Tag.CLASS, name]:
            return name
        case [_Tag.COMPLEX, real, imaginary]:
            return real, imaginary
        case [_Tag.SCALAR, layout, data]:
            return _read_scalar(decode_graph(layout)[0], data)
        case [_Tag.IMMUTABLE, name, items] if name not in _FORMAT_1_FIELDS:
            return tuple(read_items(items))
        case [_Tag.IMMUTABLE, name, items]:
            value = Instance(name)
            vars(value).update(zip(_FORMAT_1_FIELDS[name].split(), read_items(items), strict=True))
        case [_Tag.OBJECT, name, attributes, items]:
            objects.append(value := Instance(name))
            vars(value).update(zip(attributes, read_items(items), strict=True))
        case [_Tag.COLLECTION, _, _, items]:
            objects.append(value := [])
            value += read_items(items)
        case [_Tag.MAPPING, _, _, keys, items]:
            objects.append(value := {})
            value.update(zip(read_items(keys), read_items(items), strict=True))
        case [_Tag.ARRAY, *_]:
            objects.append(value := None)
        case _:
            raise ValueError(f"unknown tag {item[0]!r} in a snapshot of format 1")
    return value


class _ColumnReader:
    """Reads format 2. A column is a run of blocks; a block has groups of one form, followed by their parts' columns."""

    def __init__(self, data: bytes) -> None:
        self._stream = zstandard.ZstdDecompressor().stream_reader(data)
        self._objects: list[Any] = []

    def read_column(self, size: int) -> list[Any]:
        values: list[Any] = []
        while len(values) < size:
            headers, order, shared_indices = msgpack.decode(
                self._stream.read(int.from_bytes(self._stream.read(4)))
            )
            groups = [_create_group(*header) for header in headers]
            if shared_indices:
                merged = _merge_groups(groups, order)
                self._objects += [merged[index] for index in shared_indices]
            groups = [
                self._fill_group(group, header[0], header[3])
                for group, header in zip(groups, headers, strict=True)
            ]
            values += _merge_groups(groups, order)
        return values

    def _fill_group(self, group: list[Any], form: int, details: Any) -> list[Any]:
        match form:
            case _Form.REFERENCE:
                return [key if type(key) is str else self._objects[key] for key in details]
            case _Form.SEQUENCE:
                return [tuple(items) for items in self._read_runs(details[0])]
            case _Form.COLLECTION:
                for collection, items in zip(group, self._read_runs(details[0]), strict=True):
                    collection += items
            case _Form.MAPPING:
                runs = self._read_runs(details[0]), self._read_runs(details[0])
                for mapping, keys, items in zip(group, *runs, strict=True):
                    mapping.update(zip(keys, items, strict=True))
            case _Form.RECORD | _Form.OBJECT:
                for attribute in details:
                    for instance, value in zip(group, self.read_column(len(group)), strict=True):
                        vars(instance)[attribute] = value
        return group

    def _read_runs(self, lengths: list[int]) -> Iterator[list[Any]]:
        items = iter(self.read_column(sum(lengths)))
        return (list(islice(items, length)) for length in lengths)


def _create_group(form: int, size: int, class_name: str, details: Any) -> list[Any]:
    """Return the values of a group, still without their parts."""
    match form:
        case _Form.ATOM | _Form.CLASS:
            return list(details)
        case _Form.COMPLEX:
            return [tuple(pair) for pair in details]
        case _Form.SCALAR:
            return [_read_scalar(literal_eval(details[0])[0], data) for data in details[2]]
        case _Form.BUFFER:
            return list(details[1])
        case _Form.COLLECTION:
            return [[] for _ in range(size)]
        case _Form.MAPPING:
            return [{} for _ in range(size)]
        case _Form.RECORD | _Form.OBJECT:
            return [Instance(class_name) for _ in range(size)]
    return [None] * size


def _merge_groups(groups: list[list[Any]], order: list[int] | None) -> list[Any]:
    iterators = [iter(group) for group in groups]
    return groups[0] if order is None else [next(iterators[index]) for index in order]


def _read_scalar(dtype: object, data: bytes) -> Any:
    return np.frombuffer(data, dtype).item() if isinstance(dtype, str) else None
