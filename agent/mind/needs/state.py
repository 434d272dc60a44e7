"""One stream's history and learned counts, and the record in which they are stored."""

import math
from functools import lru_cache
from zlib import crc32

import numpy as np
from msgspec import Struct

from agent.mind.needs import kernel
from agent.mind.needs.model import NeedSettings
from rules.errors import UserError

MIN_ROW_CAPACITY, MAX_ROW_CAPACITY = 64, 4096
MAX_INSTANCES = 8  # per kind

_EMPTY_CONTEXT = np.zeros(1, kernel.CONTEXT)
_CONTEXT_TIME_FIELDS = ("anchor_time", "session_start", "last_taken_at", "action_times")
_OBJECT_TIME_FIELDS = ("taken_at", "needed_at", "touched_at")
_EMPTY_OBJECT = np.zeros(1, kernel.OBJECT)
for _name in _CONTEXT_TIME_FIELDS:
    _EMPTY_CONTEXT[_name] = -math.inf
for _name in _OBJECT_TIME_FIELDS:
    _EMPTY_OBJECT[_name] = -math.inf


@lru_cache(maxsize=8)
def _compute_roles_checksum(roles: tuple[tuple[str, int], ...]) -> int:
    return crc32(repr(roles).encode())


class NeedRecord(Struct, gc=False):
    """A stored NeedState. It suits any model: `kinds` names its columns, and its keys are hashes of names.

    Field names, and the kernel's record types in the byte fields, are a file format.
    """

    action: str
    lead_time: float
    horizon: float
    roles_checksum: int  # the roles in `objects` are valid only for a model with the same roles
    kinds: list[str]
    instances: dict[str, list[str]]
    recent_actions: list[str]
    last_taken: str
    context: bytes
    objects: bytes
    pending: bytes
    pending_eligible: bytes
    rows: bytes
    counts: bytes


class NeedState:
    """The mutable state of one stream. Its arrays have one column per kind: the model's, then spare ones."""

    __slots__ = (
        *("context", "counts", "instances", "last_taken", "objects", "pending", "pending_eligible"),
        *("recent_actions", "rows", "settings", "spare_columns"),
    )

    def __init__(self, settings: NeedSettings) -> None:
        self.settings = settings
        self.spare_columns: dict[str, int] = {}  # by kind
        self.pending = np.zeros(kernel.MAX_PENDING, kernel.PENDING)
        self.pending_eligible = np.zeros((kernel.MAX_PENDING, settings.column_count), np.uint8)
        self.rows = np.zeros(0, kernel.ROW)
        self.counts = np.zeros((1, 2, settings.column_count), np.uint8)  # row 0 holds zeros
        self.context = _EMPTY_CONTEXT.copy()
        self.clear_history()

    def clear_history(self) -> None:
        """Reset everything except the learned counts."""
        previous = self.context[0]
        self.context = _EMPTY_CONTEXT.copy()
        self.context["row_count"] = previous["row_count"]
        self.context["update_count"] = previous["update_count"]
        self.objects = np.frombuffer(
            bytearray(_EMPTY_OBJECT.data) * self.settings.column_count, kernel.OBJECT
        )
        self.objects["is_known"][: len(self.settings.kinds) + len(self.spare_columns)] = 1
        self.instances: dict[str, list[str]] = {}  # by kind, the preferred instance first
        self.recent_actions: list[str] = []  # the latest three, for explanations
        self.last_taken = ""

    def clear_counts(self) -> None:
        """Erase the learned counts, and the decisions that are waiting to be counted."""
        self.counts[:] = 0
        self.context["row_count"] = self.context["pending_count"] = 0

    def shift_times(self, offset: float) -> None:
        """Add `offset` seconds to every stored time."""
        for name in _CONTEXT_TIME_FIELDS:
            self.context[name] += offset
        for name in _OBJECT_TIME_FIELDS:
            self.objects[name] += offset
        self.pending["t"] += offset

    def clamp_times(self, t: float) -> None:
        """Move every stored time that is later than `t` to `t`."""
        for name in _CONTEXT_TIME_FIELDS:
            self.context[name] = np.minimum(self.context[name], t)
        for name in _OBJECT_TIME_FIELDS:
            self.objects[name] = np.minimum(self.objects[name], t)
        self.pending["t"] = np.minimum(self.pending["t"], t)

    def get_kind(self, column: int) -> str:
        kinds = self.settings.kinds
        if column < len(kinds):
            return kinds[column]
        return next(kind for kind, spare_column in self.spare_columns.items() if spare_column == column)

    def allocate_column(self, kind: str) -> int:
        """Give `kind` a spare column. If none is free, evict the kind taken, or else touched, least recently."""
        first_spare = len(self.settings.kinds)
        column = first_spare + len(self.spare_columns)
        if column == self.settings.column_count:
            spare = self.objects[first_spare:]
            column = first_spare + int(np.lexsort((spare["touched_at"], spare["taken_at"]))[0])
            evicted = self.get_kind(column)
            del self.spare_columns[evicted]
            self.instances.pop(evicted, None)
            self.counts[:, :, column] = 0
            self.pending_eligible[:, column] = 0
            self.objects[column] = _EMPTY_OBJECT[0]
        self.objects["is_known"][column] = 1
        self.spare_columns[kind] = column
        return column

    def reserve_rows(self) -> None:
        """Double the capacity for personal rows, or at the limit evict the least recently updated quarter."""
        rows = self.rows[: self.context["row_count"][0]]
        kept_counts = self.counts[1 : len(rows) + 1]
        capacity = min(max(2 * len(self.rows), MIN_ROW_CAPACITY), MAX_ROW_CAPACITY)
        if capacity == len(self.rows):
            # A row that recurs outlives one that was seen once, even if that was more recent.
            idle_updates = self.context["update_count"][0] - rows["updated_at"] + 1
            order = np.argsort(idle_updates / rows["total"], kind="stable")
            rows = rows[np.sort(order[: capacity * 3 // 4])]
            kept_counts = self.counts[rows["index"]]
            rows["index"] = np.arange(1, len(rows) + 1)
        self.counts = np.zeros((capacity + 1, *self.counts.shape[1:]), np.uint8)
        self.counts[1 : len(rows) + 1] = kept_counts
        self.rows = np.zeros(capacity, kernel.ROW)
        self.rows[: len(rows)] = rows
        self.context["row_count"] = len(rows)

    def export_record(self) -> NeedRecord:
        settings, context = self.settings, self.context[0]
        pending = (context["pending_start"] + np.arange(context["pending_count"])) % kernel.MAX_PENDING
        stored_context = self.context.copy()
        stored_context["pending_start"] = 0
        spare_kinds = sorted(self.spare_columns, key=self.spare_columns.__getitem__)
        kinds = [*settings.kinds, *spare_kinds]
        return NeedRecord(
            settings.action,
            settings.lead_time,
            settings.horizon,
            _compute_roles_checksum(settings.roles),
            kinds,
            {kind: list(names) for kind, names in self.instances.items()},
            list(self.recent_actions),
            self.last_taken,
            stored_context.tobytes(),
            self.objects[: len(kinds)].tobytes(),
            self.pending.take(pending).tobytes(),
            self.pending_eligible[pending, : len(kinds)].tobytes(),
            self.rows[: context["row_count"]].tobytes(),
            self.counts[1 : context["row_count"] + 1, :, : len(kinds)].tobytes(),
        )

    @classmethod
    def from_record(cls, settings: NeedSettings, record: NeedRecord) -> NeedState:
        """Restore `record`, which may come from another model. Raise UserError if it is inconsistent.

        Counts for another action, lead time or horizon answer another question, and are not restored.
        """
        state = cls(settings)
        if record.action != settings.action:
            return state
        try:
            state._import_record(record)
        except ValueError as error:
            raise UserError(f"invalid stored need state: {error}") from None
        return state

    def _import_record(self, record: NeedRecord) -> None:
        settings, kind_count = self.settings, len(record.kinds)
        objects = np.frombuffer(record.objects, kernel.OBJECT).reshape(kind_count)
        sources, columns = self._map_columns(record.kinds, objects)
        self.context = np.frombuffer(bytearray(record.context), kernel.CONTEXT).reshape(1)
        self.objects[columns] = objects[sources]
        if record.roles_checksum != _compute_roles_checksum(settings.roles):
            self.objects["role"] = 0
        self.objects["is_known"] = np.arange(settings.column_count) < len(settings.kinds) + len(
            self.spare_columns
        )
        self.instances = {
            kind: list(names)
            for kind, names in record.instances.items()
            if kind in self.spare_columns or kind in settings.kinds
        }
        self.recent_actions, self.last_taken = list(record.recent_actions), record.last_taken
        context = self.context[0]
        context["pending_start"] = context["pending_count"] = context["row_count"] = 0
        if (record.lead_time, record.horizon) != (settings.lead_time, settings.horizon):
            return
        pending, rows = np.frombuffer(record.pending, kernel.PENDING), np.frombuffer(record.rows, kernel.ROW)
        if len(rows) > MAX_ROW_CAPACITY or np.any((rows["index"] < 1) | (rows["index"] > len(rows))):
            raise ValueError(f"its {len(rows)} rows exceed the limit or have an index out of range")
        context["pending_count"], context["row_count"] = len(pending), len(rows)
        self.pending[: len(pending)] = pending
        eligible = np.frombuffer(record.pending_eligible, np.uint8).reshape(len(pending), kind_count)
        self.pending_eligible[: len(pending), columns] = eligible[:, sources]
        capacity = min(len(rows) + MIN_ROW_CAPACITY, MAX_ROW_CAPACITY)
        self.rows = np.frombuffer(
            bytearray(record.rows.ljust(capacity * kernel.ROW.itemsize, b"\0")), kernel.ROW
        )
        self.counts = np.zeros((capacity + 1, 2, settings.column_count), np.uint8)
        counts = np.frombuffer(record.counts, np.uint8).reshape(len(rows), 2, kind_count)
        self.counts[1 : len(rows) + 1, :, columns] = counts[:, :, sources]

    def _map_columns(
        self, kinds: list[str], objects: kernel.Array
    ) -> tuple[slice, slice] | tuple[list[int], list[int]]:
        """Assign the spare columns. Return the indices in `kinds` that are kept, and the column of each."""
        settings, first_spare = self.settings, len(self.settings.kinds)
        if tuple(kinds[:first_spare]) == settings.kinds and len(kinds) <= settings.column_count:
            self.spare_columns = {
                kind: column for column, kind in enumerate(kinds[first_spare:], first_spare)
            }
            if first_spare + len(self.spare_columns) != len(kinds):
                raise ValueError("a kind occurs twice")
            return slice(len(kinds)), slice(len(kinds))
        columns = {kind: column for column, kind in enumerate(settings.kinds)}
        for source in np.argsort(-objects["touched_at"], kind="stable"):
            if kinds[source] not in columns and len(columns) < settings.column_count:
                self.spare_columns[kinds[source]] = columns[kinds[source]] = len(columns)
        sources = [source for source, kind in enumerate(kinds) if kind in columns]
        return sources, [columns[kinds[source]] for source in sources]
