"""Reads what the journal holds about one trigger."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adapters.codec import decode_feedback
from agent.daemon.core.outbox import Trigger, decode_trigger, is_start
from agent.daemon.journal.database import connect_read_only, read_format
from agent.protocol.topics import FEEDBACK
from rules.errors import InputError, UserError
from rules.events import Feedback

_FIRST_AUDITED_FORMAT = 2


class AuditRecord(NamedTuple):
    monotonic: float
    wall: float
    message: Trigger | Feedback
    is_applied: bool = True  # False for feedback that the daemon rejected


class StoredModel(NamedTuple):
    name: str
    text: str


class AuditTrail(NamedTuple):
    records: list[AuditRecord]  # in order of time
    models: dict[str, StoredModel]  # by hash


def read_audit_trail(path: Path, trigger_id: str) -> AuditTrail:
    """Raise UserError if the journal at `path` has no start or ending with `trigger_id`."""
    with connect_read_only(path) as connection:
        rows = []
        if trigger_id.isascii() and read_format(connection, path) >= _FIRST_AUDITED_FORMAT:
            query = "SELECT monotonic, wall, topic, payload FROM triggers WHERE id = ? ORDER BY seq"
            rows = connection.execute(query, (trigger_id,)).fetchall()
        if not rows:
            raise UserError(
                f"{path}: no trigger has the id {trigger_id!r}; the journal keeps triggers within "
                "`retention` and `journal_mb`, unless their stream is forgotten"
            )
        triggers = [decode_trigger(topic, payload) for _, _, topic, payload in rows]
        records = [AuditRecord(row[0], row[1], trigger) for row, trigger in zip(rows, triggers, strict=True)]

        stream = triggers[0].stream
        query = "SELECT monotonic, wall, topic, payload, events FROM journal WHERE stream = ? AND instr(payload, ?)"
        for monotonic, wall, topic, payload, events in connection.execute(
            query, (stream, trigger_id.encode())
        ):
            if topic.endswith(f"/{FEEDBACK}/{stream}"):
                with suppress(InputError):
                    if (feedback := decode_feedback(payload, stream, wall)).id == trigger_id:
                        records.append(AuditRecord(monotonic, wall, feedback, bool(events)))

        models = {}
        for model_hash in {trigger.model for trigger in triggers if trigger.model}:
            for name, text in connection.execute(
                "SELECT name, text FROM models WHERE hash = ?", (model_hash,)
            ):
                models[model_hash] = StoredModel(name, zlib.decompress(text).decode())
    # At equal times a start precedes feedback, which precedes the ending that it causes.
    records.sort(key=lambda record: (record.monotonic, _get_rank(record.message)))
    return AuditTrail(records, models)


def _get_rank(message: Trigger | Feedback) -> int:
    if isinstance(message, Feedback):
        return 1
    return 0 if is_start(message) else 2
