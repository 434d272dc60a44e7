"""The inputs that are not yet acknowledged, and whether their commit can be deferred for more inputs."""

import math

LINGER = 0.005  # seconds
_MAX_PENDING = 10
_PROBE_INTERVAL = 10 * LINGER


class PendingAcknowledgements:
    """One commit for several inputs is cheaper, and the broker keeps them until they are acknowledged.

    But a broker stops sending at its in-flight limit, which is unknown. So the commit is deferred up to the
    largest batch seen, and periodically beyond it as a probe.
    """

    def __init__(self) -> None:
        self._packet_ids: list[int] = []
        self._has_qos_0 = False
        self._max_batch_size = 0
        self._probed_at = -math.inf

    def add_packet(self, packet_id: int) -> None:
        if packet_id:
            self._packet_ids.append(packet_id)
        else:
            self._has_qos_0 = True  # the broker keeps no copy

    def can_defer(self, now: float) -> bool:
        pending_count = len(self._packet_ids)
        if self._has_qos_0 or pending_count >= _MAX_PENDING:
            return False
        if pending_count < self._max_batch_size or now < self._probed_at + LINGER:
            return True
        if can_probe := now > self._probed_at + _PROBE_INTERVAL:
            self._probed_at = now
        return can_probe

    def pop_packet_ids(self) -> list[int]:
        packet_ids, self._packet_ids = self._packet_ids, []
        self._has_qos_0 = False
        self._max_batch_size = max(self._max_batch_size, len(packet_ids))
        return packet_ids
