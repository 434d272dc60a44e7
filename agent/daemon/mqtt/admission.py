"""Admission of each input: process it, add it to the backlog, reject it, or skip it as redelivered or foreign."""

from adapters.payloads import MAX_PAYLOAD, check_size
from agent.daemon.core.clocks import Instant
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.journal.writer import JournaledProcessor
from agent.daemon.mqtt.backlog import Backlog
from agent.daemon.mqtt.claims import PartitionClaims
from agent.daemon.mqtt.redelivery import RedeliveryDetector
from agent.daemon.settings import Settings
from agent.protocol.topics import CONTROL, TRACKS, Delivery
from rules.errors import InputError

TIME_SLICE = 0.003  # seconds of other work between two reads of the socket
LAG_THRESHOLD = 1.0  # seconds of lag, above which beliefs are coalesced and assists are backdated


class AdmissionControl:
    def __init__(self, journal: JournaledProcessor, claims: PartitionClaims, settings: Settings) -> None:
        self._journal, self._processor, self._claims = journal, journal.processor, claims
        self.backlog = Backlog(journal.database, settings)
        self.redeliveries = RedeliveryDetector(journal.database)
        self.message_count = self.redelivered_count = self.foreign_count = 0

    def admit_message(self, message: Delivery, now: Instant, queue_delay: float, was_queued: bool) -> None:
        """`was_queued` means that it was sent while the daemon was offline, so `max_rate` does not apply."""
        topic, payload, backlog = message.topic, message.payload, self.backlog
        partition = self._claims.partition
        if partition and self._is_foreign(topic, was_queued):
            self.foreign_count += 1
            self.redeliveries.count_unjournaled_packet()
            return
        key = message.packet_id and self.redeliveries.assign_key(
            message.packet_id, message.is_duplicate, topic, payload
        )
        if key is None:
            self.redelivered_count += 1
            return
        self.message_count += 1
        entry = JournalEntry(
            EntryKind.MESSAGE, "", *now, topic, payload, queue_delay, 0.0, self.redeliveries.arrival, key
        )
        try:
            stream = entry.stream = self._processor.router.get_stream(topic)
            check_size(payload)
            if partition and stream not in self._processor.router.registry:
                self._check_scene(stream, topic)
            is_admitted = stream not in backlog and (
                was_queued or not backlog.is_over_rate_limit(stream, now.monotonic)
            )
            # A pause must not wait behind a backlog, nor be rejected with it.
            if is_admitted or self._processor.router.get_kind(topic) == CONTROL:
                self._process_entry(entry, now)
                return
            if not was_queued:
                backlog.check_capacity(stream)
            backlog.add_entry(entry)
        except InputError as error:
            self._journal.enqueue_publications(self._processor.rejections.report_error(topic, error, now))
            entry.kind, entry.topic, entry.payload = EntryKind.REFUSAL, "", b""
            self._journal.record_entry(entry)  # to keep its deduplication key

    def admit_baseline(self, stream: str, message: Delivery, now: Instant) -> None:
        """Journal a device's retained state, unless it could hide an action that waits in the backlog."""
        is_owner = self._claims.partition is None or self._claims.partition.covers(stream)
        if is_owner and stream not in self.backlog and len(message.payload) <= MAX_PAYLOAD:
            entry = JournalEntry(EntryKind.BASELINE, stream, *now, message.topic, message.payload)
            self._journal.record_entry(entry)

    def process_backlog(self) -> None:
        """Process the backlog for one TIME_SLICE. Commit the journal before and after."""
        outputs, now = self._processor.outputs, self._journal.get_time()
        is_coalescing, deadline = outputs.is_coalescing, now.monotonic + TIME_SLICE
        while self.backlog and now.monotonic < deadline:
            entry = self.backlog.pop_next_entry()
            backlog_delay = now.monotonic - entry.monotonic
            outputs.is_coalescing = backlog_delay > LAG_THRESHOLD
            if entry.queue_delay or backlog_delay > LAG_THRESHOLD:
                entry.queue_delay += backlog_delay
            entry.wall, entry.monotonic = now
            self._process_entry(entry, now)
            now = self._journal.get_time()
        outputs.is_coalescing = is_coalescing

    def expire_foreign_streams(self) -> None:
        """Expire the streams of an earlier run that are outside the current partition."""
        partition, registry = self._claims.partition, self._processor.router.registry
        for stream in [*registry.live, *registry.ended]:
            if partition and not partition.covers(stream):
                self.backlog.forget_stream(stream)
                self._journal.record_entry(JournalEntry(EntryKind.FORGET, stream, *self._journal.get_time()))

    def _is_foreign(self, topic: str, was_queued: bool) -> bool:
        try:
            return not self._claims.is_owner(self._processor.router.get_stream(topic), was_queued)
        except InputError as error:
            self._journal.enqueue_publications(
                self._processor.rejections.report_error(topic, error, self._journal.get_time())
            )
            return True

    def _check_scene(self, stream: str, topic: str) -> None:
        """Streams without a scene prefix partition one scene, which partitioning would split across daemons."""
        if (
            ":" not in stream
            and self._processor.router.get_kind(topic) != TRACKS
            and self._processor.trackers.has_shared_scenes(topic)
        ):
            raise InputError("daemons divide the streams, and this model joins them: name it SCENE:PERSON")

    def _process_entry(self, entry: JournalEntry, now: Instant) -> None:
        if self._processor.router.registry.ended:
            for expiry in self._processor.iter_capacity_expiries(entry.stream, now):
                self._journal.record_entry(expiry)
        previous_count = self._processor.event_count
        self._journal.record_entry(entry)
        self.backlog.record_usage(entry.stream, self._processor.event_count - previous_count, now.monotonic)
