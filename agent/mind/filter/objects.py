"""Maps one stream's object names to the integer ids that the kernel compares."""

from collections.abc import Iterable
from typing import Any

from agent.mind.kernel.layout import MAX_SERIALS
from rules.compiler.symbols import SymbolTable
from rules.events import get_object_kind, needs_quotes
from rules.limits import KINDS
from rules.unify import UNKNOWN

_MIN_LIMIT = 512


class ObjectTable:
    def __init__(self, names: SymbolTable) -> None:
        self._model_objects = names.objects
        self._next_serial = 1 + len(names.objects) - (names.n_kinds - 1)
        self._free_serials: list[int] = []
        self._limit = _MIN_LIMIT
        self.ids = {UNKNOWN: 0}
        self.names: dict[int, str] = {}
        self.has_quoted_names = False  # whether any of `names` needs quotes in a message

    def get_id(self, name: str) -> int:
        object_id = self.ids.get(name)
        if object_id is None:
            object_id = self.ids[name] = self._model_objects.get(name) or self._allocate_id(name)
        return object_id

    def _allocate_id(self, name: str) -> int:
        if not self._free_serials and self._next_serial == MAX_SERIALS:
            return 0
        serial = self._free_serials.pop() if self._free_serials else self._next_serial
        if serial == self._next_serial:
            self._next_serial += 1
        object_id = serial * KINDS + self._model_objects.get(get_object_kind(name), 0)
        self.names[object_id] = name
        self.has_quoted_names |= needs_quotes(name)
        return object_id

    def export_state(self) -> object:
        return self.ids, self.names, self._next_serial, self._free_serials, self._limit

    def import_state(self, state: list[Any]) -> None:
        self.ids, self.names, self._next_serial, self._free_serials, self._limit = state
        self.has_quoted_names = needs_quotes("".join(self.ids))

    @property
    def needs_compaction(self) -> bool:
        return len(self.ids) > self._limit

    def remove_unused_ids(self, used_ids: Iterable[int]) -> None:
        """Free every id that is not in `used_ids`, so that memory stays bounded as new objects appear."""
        kept = set(used_ids)
        self._free_serials += sorted(object_id // KINDS for object_id in self.names if object_id not in kept)
        self.names = {object_id: name for object_id, name in self.names.items() if object_id in kept}
        self.ids = {UNKNOWN: 0} | {name: object_id for object_id, name in self.names.items()}
        self._limit = _MIN_LIMIT + 2 * len(self.names)
