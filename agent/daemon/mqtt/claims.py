"""Mutual exclusion on streams: each daemon publishes its partition as a retained claim, and reads the others'."""

import asyncio

import msgspec
import structlog

from agent.daemon.journal.database import JournalDatabase
from agent.daemon.mqtt.connection import Connection
from agent.daemon.settings import Settings
from agent.protocol.shares import Share, decode_share
from agent.protocol.topics import ONLINE, STATUS, Publication, build_topic
from rules.errors import InputError, UserError

log = structlog.get_logger()


class PartitionClaims:
    """A daemon without `streams` owns every stream. It publishes no claim, and runs only if none exists."""

    def __init__(self, settings: Settings, database: JournalDatabase) -> None:
        self.partition, self._database = settings.get_share(), database
        self.topic_prefix = build_topic(settings.publish_prefix, Share.kind, "")
        self.common_status_topic = build_topic(settings.publish_prefix, STATUS)
        stored = database.get_metadata(Share.kind)
        self._previous_partition = msgspec.json.decode(stored, type=Share) if stored else None
        self._claims: dict[str, Share] = {}
        self._common_status = b""
        self._claim_echoed = asyncio.Event()
        self._is_claimed = False
        self.last_error: str | None = None

    def is_owner(self, stream: str, was_queued: bool = False) -> bool:
        """Whether this daemon owns `stream`. Raises InputError if no daemon does."""
        if self.partition is None:
            return True
        if self.partition.covers(stream):
            # An input from before the partition grew was handled by the stream's previous owner.
            return not (was_queued and self._previous_partition) or self._previous_partition.covers(stream)
        if self._is_claimed and not any(share.covers(stream) for share in self._claims.values()):
            raise InputError("no daemon takes this stream: add it to the `streams` of one")
        return False

    def discard_previous_partition(self) -> None:
        """Call it once the inputs that the broker held before this start have been read."""
        self._previous_partition = None

    def handle_message(self, topic: str, payload: bytes) -> None:
        """Raises UserError if this daemon must stop."""
        if topic == self.common_status_topic:
            self._common_status = payload
            return
        name = topic.removeprefix(self.topic_prefix)
        self._claims.pop(name, None)
        if share := decode_share(name, payload):
            self._claims[name] = share
        if self.partition and name == self.partition.daemon:
            self._claim_echoed.set()
        elif self._is_claimed and (conflict := self._find_conflict()):
            if self.partition is None:
                raise UserError(conflict)
            log.error("a later daemon claims streams of this one, and must stop", reason=conflict)

    async def claim_partition(self, connection: Connection) -> None:
        """Call it on each connection, before any trigger is published. Raises UserError on a conflict."""
        self._claims = {}
        self._common_status = b""
        self._is_claimed = False
        denied = await connection.subscribe([f"{self.topic_prefix}+"], 0)
        if self.partition:
            await connection.fetch_retained_messages([self.common_status_topic])
        else:
            await connection.subscribe(
                [self.common_status_topic], 1
            )  # its SUBACK follows the retained claims
        conflict = self._find_conflict()
        if self.partition and not conflict:
            conflict = await self._publish_claim(self.partition, connection, denied)
        if conflict:
            raise UserError(conflict)
        self._is_claimed = True
        if self.partition or self._previous_partition:
            self._database.set_metadata(
                Share.kind, msgspec.json.encode(self.partition).decode() if self.partition else None
            )

    async def _publish_claim(self, partition: Share, connection: Connection, denied: list[str]) -> str | None:
        """Return any conflict. Of two concurrent claimants, the later receives the other's claim first."""
        topic = self.topic_prefix + partition.daemon
        previous_claim = self._claims.get(partition.daemon)
        self._claim_echoed.clear()
        if not denied:
            connection.publish([Publication(topic, msgspec.json.encode(partition), 1, True)])
        self.last_error = f"waiting for the broker to return {topic}; its access list must allow `readwrite`"
        log_timer = asyncio.get_running_loop().call_later(3, log.error, self.last_error)
        try:
            await self._claim_echoed.wait()
        finally:
            log_timer.cancel()
            self.last_error = None
        if conflict := self._find_conflict():
            payload = msgspec.json.encode(previous_claim) if previous_claim else b""
            connection.publish([Publication(topic, payload, 1, True)])
        elif self._common_status:  # the `offline` left by an unpartitioned daemon
            connection.publish([Publication(self.common_status_topic, b"", 1, True)])
        return conflict

    def _find_conflict(self) -> str | None:
        if self.partition and self._common_status == ONLINE:
            return (
                "a daemon without `streams` is online, and takes every stream; stop it, or if none runs, "
                f"clear the retained {self.common_status_topic}"
            )
        for name, share in self._claims.items():
            remedy = f"or if that daemon is gone for good, clear the retained {self.topic_prefix}{name}"
            if self.partition is None:
                return f"the daemon {name!r} takes a share of the streams; set `streams` here too, {remedy}"
            if name != self.partition.daemon and (overlap := self.partition.find_overlap(share)):
                return f"streams: {overlap[0]!r} overlaps {overlap[1]!r} of the daemon {name!r}; narrow one, {remedy}"
        return None
