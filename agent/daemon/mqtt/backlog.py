"""Fair queueing: inputs of a stream that exceeds `max_rate` are queued on disk, and served round-robin."""

from collections import OrderedDict
from dataclasses import dataclass

from agent.daemon.core.entries import JournalEntry
from agent.daemon.journal.database import JournalDatabase
from agent.daemon.settings import Settings
from rules.errors import InputError

_ROW_BYTES = 100  # storage overhead per message


@dataclass(slots=True)
class _StreamQueue:
    message_count: int = 0
    size: int = 0
    popped_seq: int = 0  # the `seq` of the last message popped


class Backlog:
    def __init__(self, database: JournalDatabase, settings: Settings) -> None:
        self._database = database
        self._max_rate = settings.max_rate
        self._max_stream_bytes = settings.backlog_mb << 20
        totals = database.get_backlog_totals()
        self._queues = OrderedDict(
            (name, _StreamQueue(n, size + n * _ROW_BYTES)) for name, n, size, _ in totals
        )
        self._seq = max((last for *_, last in totals), default=0)
        self._size = sum(queue.size for queue in self._queues.values())
        self._second = 0
        self._event_counts: dict[str, int] = {}  # per stream, during `_second`

    def __contains__(self, stream: object) -> bool:
        return stream in self._queues

    def __len__(self) -> int:
        return sum(queue.message_count for queue in self._queues.values())

    def __bool__(self) -> bool:
        return bool(self._queues)

    @property
    def is_overfull(self) -> bool:
        return self._size > 2 * self._max_stream_bytes

    def record_usage(self, stream: str, event_count: int, monotonic: float) -> None:
        if int(monotonic) != self._second:
            self._second, self._event_counts = int(monotonic), {}
        self._event_counts[stream] = self._event_counts.get(stream, 0) + (event_count or 1)

    def is_over_rate_limit(self, stream: str, monotonic: float) -> bool:
        return int(monotonic) == self._second and self._event_counts.get(stream, 0) >= self._max_rate

    def check_capacity(self, stream: str) -> None:
        if stream in self._queues and self._queues[stream].size >= self._max_stream_bytes:
            raise InputError(
                f"stream {stream!r}: backlog reached backlog_mb={self._max_stream_bytes >> 20}; "
                "reduce its rate or raise `backlog_mb`"
            )

    def add_entry(self, entry: JournalEntry) -> None:
        self._seq += 1
        self._database.append_backlog(self._seq, entry)
        self._update_totals(self._queues.setdefault(entry.stream, _StreamQueue()), entry, 1)

    def pop_next_entry(self) -> JournalEntry:
        """Pop the oldest message of the next stream in round-robin order. Commit all additions first."""
        stream, queue = self._queues.popitem(last=False)
        queue.popped_seq, entry = self._database.get_next_backlog_entry(stream, queue.popped_seq)
        self._database.delete_backlog(stream, queue.popped_seq)
        self._update_totals(queue, entry, -1)
        if queue.message_count:
            self._queues[stream] = queue
        else:
            self._size -= queue.size  # bytes that `forget_stream` erased from its queued frames
        return entry

    def forget_stream(self, stream: str) -> None:
        self._size -= self._queues.pop(stream, _StreamQueue()).size
        self._database.delete_backlog(stream, self._seq)

    def _update_totals(self, queue: _StreamQueue, entry: JournalEntry, sign: int) -> None:
        size = sign * (len(entry.payload) + _ROW_BYTES)
        queue.message_count += sign
        queue.size += size
        self._size += size
