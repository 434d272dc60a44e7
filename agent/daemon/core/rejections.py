"""Publishes and logs why an input was rejected, limited by a token bucket."""

import math

import structlog

from agent.daemon.core.clocks import Instant
from agent.protocol.topics import Publication, Rejection, build_topic, create_encoder
from rules.errors import InputError

REPORTS_PER_SECOND = 5.0
BURST = 20.0
MAX_TEXT_LENGTH = 500

log = structlog.get_logger()


class RejectionReporter:
    def __init__(self, prefix: str, encoding: str) -> None:
        self._topic = build_topic(prefix, Rejection.kind)
        self._encode = create_encoder(encoding)
        self._tokens = BURST
        self._refilled_at = -math.inf
        self._suppressed_count = 0
        self.count = 0

    def report_error(self, topic: str, error: Exception, now: Instant) -> list[Publication]:
        self.count += 1
        self._tokens = min(BURST, self._tokens + (now.monotonic - self._refilled_at) * REPORTS_PER_SECOND)
        self._refilled_at = now.monotonic
        if self._tokens < 1:
            self._suppressed_count += 1
            return []
        self._tokens -= 1
        suppressed = self._suppressed_count
        self._suppressed_count = 0
        topic = topic[:MAX_TEXT_LENGTH]
        if isinstance(error, InputError):
            reason = str(error)[:MAX_TEXT_LENGTH]
            log.warning("rejected", topic=topic, reason=reason, suppressed=suppressed)
        else:
            reason = f"internal error ({type(error).__name__}); see the daemon's log"
            log.error("internal error", topic=topic, exc_info=error)
        return [Publication(self._topic, self._encode(Rejection(topic, reason, now.wall, suppressed)))]
