"""Detection of a redelivery: a journalled message whose acknowledgement never reached the broker."""

from zlib import crc32

from agent.daemon.journal.database import JournalDatabase

# Packet ids wrap around after 65,535 messages, so only much more recent keys are compared.
DEDUPLICATION_WINDOW = 30_000
_PERSIST_INTERVAL = 1000


class RedeliveryDetector:
    """A broker redelivers first, in order, with the same packet id and the DUP flag. Later messages are new."""

    def __init__(self, database: JournalDatabase) -> None:
        self._database = database
        arrivals = (arrival for arrival, _ in database.iter_deduplication_keys(2 * DEDUPLICATION_WINDOW))
        self.arrival: int = max(max(arrivals, default=0), database.get_metadata("arrival") or 0)
        self._persisted_arrival = self.arrival
        self._is_redelivering = False
        self._recent_keys: set[int] = set()

    def handle_connect(self, resumed: bool) -> None:
        self._is_redelivering, self._recent_keys = resumed, set()
        if not resumed:
            self.arrival += DEDUPLICATION_WINDOW
            self._database.set_metadata("arrival", self.arrival)

    def count_unjournaled_packet(self) -> None:
        """Count a packet id whose message is not journalled."""
        self.arrival += 1
        if self.arrival >= self._persisted_arrival + _PERSIST_INTERVAL:
            self._persisted_arrival = self.arrival
            self._database.set_metadata("arrival", self.arrival)

    def assign_key(self, packet_id: int, is_duplicate: bool, topic: str, payload: bytes) -> int | None:
        """Return the deduplication key of a QoS 1 message, or None if it is a redelivery."""
        key = crc32(payload, crc32(topic.encode())) << 16 | packet_id
        if self._is_redelivering:
            if is_duplicate and not self._recent_keys:
                recent = self._database.iter_deduplication_keys(2 * DEDUPLICATION_WINDOW)
                self._recent_keys = {
                    key for arrival, key in recent if arrival > self.arrival - DEDUPLICATION_WINDOW
                }
            if is_duplicate and key in self._recent_keys:
                return None
            self._is_redelivering, self._recent_keys = False, set()
        self.arrival += 1
        return key
