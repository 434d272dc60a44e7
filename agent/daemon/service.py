"""Process MQTT inputs and deadlines. Commit the journal before acknowledging inputs or publishing triggers."""

import asyncio
import math
import sqlite3
from itertools import chain, islice

import structlog

from agent.daemon.core.clocks import Instant
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.core.outbox import drop_stale_triggers
from agent.daemon.core.queries import QueryHandler
from agent.daemon.journal.database import is_corruption
from agent.daemon.journal.writer import JournaledProcessor
from agent.daemon.lifecycle import LifecycleEvent, LifecycleState, get_next_state
from agent.daemon.mqtt.acknowledgements import LINGER, PendingAcknowledgements
from agent.daemon.mqtt.admission import LAG_THRESHOLD, TIME_SLICE, AdmissionControl
from agent.daemon.mqtt.claims import PartitionClaims
from agent.daemon.mqtt.connection import Connection
from agent.daemon.mqtt.reconnect import Reconnector
from agent.daemon.settings import Settings
from agent.protocol.topics import OFFLINE, ONLINE, Delivery, Publication
from rules.errors import InputError, UserError

STOP_TIMEOUT = 3.0  # seconds to wait for the broker's last acknowledgements
CATCH_UP_TIMEOUT = 10.0  # seconds without input, after which the broker's queue counts as drained
MAX_DEADLINE_DELAY = 10.0  # seconds by which unread inputs may postpone a deadline
COALESCE_INTERVAL = 0.1
MAX_WITHHELD = 10_000
DEADLINE_BATCH_SIZE = 64

log = structlog.get_logger()


class Service:
    """Construct it inside the event loop that runs it. `agent.daemon.lifecycle` describes its states."""

    def __init__(self, journal: JournaledProcessor, settings: Settings) -> None:
        self.journal, self._processor, self._database = journal, journal.processor, journal.database
        self.claims = PartitionClaims(settings, self._database)
        self.admission = AdmissionControl(journal, self.claims, settings)
        self.reconnector = Reconnector(
            settings.get_address(), settings.session_id, settings.keepalive, settings.status_topic, self
        )
        self._queries = QueryHandler(self._processor, settings)
        self._status_topic = settings.status_topic
        self._status_topics = settings.status_topic, self.claims.common_status_topic
        self._unjournaled_prefixes = self._queries.root, self.claims.topic_prefix
        self._loop = asyncio.get_running_loop()

        self.state = LifecycleState.DISCONNECTED
        self._is_session_resumed = False
        self._has_read_retained_outputs = False
        self._handshake: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._fatal_error: Exception | None = None

        self.storage_error: str | None = None
        self.corruption: sqlite3.Error | None = None

        self._acknowledgements = PendingAcknowledgements()
        self._withheld: list[Publication] = []  # committed triggers that wait for the state ONLINE
        self._batch_has_messages = False
        self._lagging_since = math.inf  # since when inputs have been waiting to be read, if they are now
        self._alarm = math.inf  # when `_deadline_timer` fires
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._flush_timer: asyncio.TimerHandle | None = None
        self._coalesce_timer: asyncio.TimerHandle | None = None

    @property
    def is_online(self) -> bool:
        """Whether the published status is `online`."""
        return self.state in (LifecycleState.ONLINE, LifecycleState.CATCHING_UP)

    @property
    def undelivered_count(self) -> int:
        unpublished_count = len(self._withheld) + len(self.journal.triggers)
        return unpublished_count + self.reconnector.connection.undelivered_count

    @property
    def _is_queue_drained(self) -> bool:
        return self.state is LifecycleState.ONLINE or not self._is_session_resumed

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, then end the open triggers and publish `offline`.

        Raises UserError if another daemon has claimed the same streams.
        """
        self._stop = stop
        self.flush_outputs()
        async with asyncio.TaskGroup() as tasks:
            connection_task = tasks.create_task(self.reconnector.maintain_connection())
            await stop.wait()
            self._begin_shutdown()
            await self.reconnector.close(STOP_TIMEOUT)
            self.flush_outputs()
            connection_task.cancel()
        if self._fatal_error:
            raise self._fatal_error
        if self.undelivered_count:
            log.warning("stopped without the broker; the next start delivers the remaining triggers")
        else:
            log.info("stopped")

    def _apply_event(self, event: LifecycleEvent) -> None:
        self.state = get_next_state(self.state, event)

    def _begin_shutdown(self) -> None:
        if self.state is LifecycleState.STOPPING:
            return
        self._set_alarm(math.inf)
        self.journal.enqueue_publications(self._processor.outputs.pop_coalesced_beliefs())
        self.journal.record_entry(JournalEntry(EntryKind.STOP, "", *self.journal.get_time()))
        if self.flush_outputs() and self.is_online:
            self.reconnector.connection.publish([*self._pop_withheld(), self._build_status(OFFLINE)])
        self._apply_event(LifecycleEvent.STOP_REQUESTED)

    def _stop_with_error(self, error: Exception) -> None:
        self._fatal_error = error
        self._stop.set()
        self._begin_shutdown()

    def handle_connect(self, is_resumed: bool) -> None:
        self._apply_event(LifecycleEvent.CONNECTED)
        self._is_session_resumed = is_resumed
        self.reconnector.record_connection(is_resumed)
        self.admission.redeliveries.handle_connect(is_resumed)
        self._handshake = asyncio.create_task(self._claim_and_subscribe(self.reconnector.connection))

    async def _claim_and_subscribe(self, connection: Connection) -> None:
        try:
            await self.claims.claim_partition(connection)
            self._apply_event(LifecycleEvent.CLAIMED)
            if not self._has_read_retained_outputs:
                self.admission.expire_foreign_streams()
                await connection.fetch_retained_messages(self._processor.outputs.retained_filters)
                self._has_read_retained_outputs = True
            partition = self.claims.partition
            input_filters = self._processor.router.get_filters(partition.names if partition else ())
            filters = [*input_filters, f"{self._queries.root}#", self._status_topic]
            if denied := await connection.subscribe(filters, 1):
                log.error("the broker denies subscriptions; allow them in its access list", filters=denied)
                return
            self._apply_event(LifecycleEvent.SUBSCRIBED)
            if not self._is_session_resumed:
                self._apply_event(LifecycleEvent.QUEUE_DRAINED)
            if self.is_online:
                connection.publish([self._build_status(ONLINE)])
                self.journal.enqueue_publications(self._processor.get_retained_state())
                log.info("online")
                self.handle_batch_end(has_more=False)
        except Exception as error:
            self._stop_with_error(error)

    def handle_disconnect(self, unconfirmed: list[Publication]) -> None:
        if self._handshake:
            self._handshake.cancel()
        if self.state is not LifecycleState.DISCONNECTED and self._is_queue_drained:
            self.claims.discard_previous_partition()
        self._apply_event(LifecycleEvent.CONNECTION_LOST)
        self._withheld[:0] = [publication for publication in unconfirmed if publication.seq]
        self._acknowledgements = PendingAcknowledgements()
        self._lagging_since = math.inf
        self._set_alarm(math.inf)

    def handle_message(self, message: Delivery) -> None:
        if self.state is LifecycleState.STOPPING:
            return  # it stays unacknowledged, so the broker redelivers it at the next start
        journal, topic = self.journal, message.topic
        now = journal.get_time()
        if not (self._batch_has_messages or journal.beliefs or self._lagging_since < math.inf):
            journal.send_next_belief = self.reconnector.connection.publish  # ahead of the batch's end
        if (
            message.is_retained
            or topic in self._status_topics
            or topic.startswith(self._unjournaled_prefixes)
        ):
            self._handle_unjournaled_message(message, now)
        elif self._is_queue_drained:
            lag = now.monotonic - self._lagging_since
            self.admission.admit_message(message, now, lag if lag > LAG_THRESHOLD else 0.0, was_queued=False)
        else:
            queue_delay = max(now.monotonic - journal.read_until, 1e-3)
            self.admission.admit_message(message, now, queue_delay, was_queued=True)
        self._acknowledgements.add_packet(message.packet_id)
        self._batch_has_messages = True

    def _handle_unjournaled_message(self, message: Delivery, now: Instant) -> None:
        """Handle a status, a claim, a query or a retained message. None of them is a new input."""
        topic, payload, claims = message.topic, message.payload, self.claims
        if message.packet_id:
            self.admission.redeliveries.count_unjournaled_packet()
        is_common_status = topic == claims.common_status_topic and message.is_retained
        if topic == self._status_topic:
            if payload == ONLINE and not message.is_retained:
                self._apply_event(LifecycleEvent.QUEUE_DRAINED)
        elif is_common_status or topic.startswith(claims.topic_prefix):
            try:
                claims.handle_message(topic, payload)
            except UserError as error:
                self._stop_with_error(error)
        elif message.is_retained and (stream := self._processor.router.find_mapped_stream(topic)):
            self.admission.admit_baseline(stream, message, now)
        elif message.is_retained:
            if claims.partition is None or claims.partition.covers(topic.rpartition("/")[2]):
                self.journal.enqueue_publications(
                    self._processor.handle_retained_message(topic, payload, now)
                )
        elif topic.startswith(self._queries.root):
            self.journal.enqueue_publications(self._queries.answer_query(topic, payload, now))

    def handle_batch_end(self, has_more: bool) -> None:
        had_messages, self._batch_has_messages = self._batch_has_messages, False
        backlog = self.admission.backlog
        self.journal.send_next_belief = None
        self._publish_beliefs()
        now = self.journal.get_time().monotonic
        if has_more or backlog or self.journal.triggers or not self._acknowledgements.can_defer(now):
            # Not reading applies backpressure to the broker.
            while self.flush_outputs() and backlog.is_overfull:
                self.admission.process_backlog()
            now = self.journal.get_time().monotonic
        elif self._flush_timer is None:
            self._flush_timer = self._loop.call_later(LINGER, self.flush_outputs)
        self._lagging_since = min(self._lagging_since, now) if has_more else math.inf
        self._processor.outputs.is_coalescing = now - self._lagging_since > LAG_THRESHOLD
        if self.state is LifecycleState.ONLINE:
            if not has_more:
                self.journal.read_until = now
            alarm = now if backlog or self._withheld else self._processor.get_next_alarm()
            if alarm < self._alarm:
                self._set_alarm(alarm)
        elif self.state is LifecycleState.CATCHING_UP and (had_messages or self._deadline_timer is None):
            self._set_alarm(now + CATCH_UP_TIMEOUT)  # a full queue or an access list can drop the `online`

    def flush_outputs(self) -> bool:
        """Commit the journal, then publish triggers and acknowledge inputs. Return whether it committed."""
        journal, connection = self.journal, self.reconnector.connection
        self._publish_beliefs()
        if self._flush_timer is not None:
            self._flush_timer.cancel()
            self._flush_timer = None
        if self._database.has_outbox:
            pending = chain(connection.iter_undelivered_publications(), self._withheld, journal.triggers)
            self._database.delete_delivered_rows(before=next((it.seq for it in pending if it.seq), None))
        try:
            self._database.commit()
        except sqlite3.Error as error:
            self.handle_storage_error(error)
            return False
        triggers, journal.triggers = journal.triggers, []
        if self._withheld or self.state is not LifecycleState.ONLINE:
            self._withheld += triggers
            triggers = self._pop_withheld() if self.is_online and len(self._withheld) > MAX_WITHHELD else []
        connection.publish(triggers, self._acknowledgements.pop_packet_ids())
        if self._coalesce_timer is None and self._processor.outputs.has_coalesced_beliefs:
            self._coalesce_timer = self._loop.call_later(COALESCE_INTERVAL, self._publish_coalesced_beliefs)
        return True

    def handle_storage_error(self, error: Exception) -> None:
        """Drop the connection, so that the broker queues the inputs and publishes `offline`."""
        if self.storage_error is None:
            reason = f"the daemon cannot write its journal ({error}), and takes no input until it can"
            log.error("cannot write the journal; offline until it is writable", reason=str(error))
            self.reconnector.connection.publish(
                self._processor.rejections.report_error("", InputError(reason), self.journal.get_time())
            )
        if isinstance(error, sqlite3.Error) and is_corruption(error):
            self.corruption = error
        self.storage_error = str(error)
        self.reconnector.suspend_connection()

    def clear_storage_error(self) -> None:
        log.info("the journal can be written again")
        self.storage_error = None
        self.reconnector.resume_connection()

    def process_deadlines(self) -> None:
        """Process one batch of due deadlines and one time slice of the backlog, if the state is ONLINE."""
        if self.state is not LifecycleState.ONLINE:
            return
        now, backlog, connection = (
            self.journal.get_time(),
            self.admission.backlog,
            self.reconnector.connection,
        )
        lag = min(max(now.monotonic - self._lagging_since, 0.0), MAX_DEADLINE_DELAY)
        due_count = 0
        for entry in islice(self._processor.pop_due_timers(now, backlog, lag), DEADLINE_BATCH_SIZE):
            self.journal.record_entry(entry)
            due_count += 1
        if self.flush_outputs() and backlog and connection.is_writable:
            self.admission.process_backlog()
            self.flush_outputs()
        if self.state is not LifecycleState.ONLINE:
            return
        if due_count == DEADLINE_BATCH_SIZE or backlog:
            self._set_alarm(now.monotonic + (0.0 if connection.is_writable else TIME_SLICE))
        else:
            self._set_alarm(self._processor.get_next_alarm())
        if due_count < DEADLINE_BATCH_SIZE and self._withheld:
            connection.publish(self._pop_withheld())  # last, since a failed write calls `handle_disconnect`

    def _handle_alarm(self) -> None:
        self._apply_event(LifecycleEvent.QUEUE_DRAINED)  # while CATCHING_UP, the alarm is CATCH_UP_TIMEOUT
        self.process_deadlines()

    def _set_alarm(self, alarm: float) -> None:
        if self._deadline_timer is not None:
            self._deadline_timer.cancel()
        self._alarm, self._deadline_timer = alarm, None
        if alarm < math.inf:
            delay = alarm - self.journal.get_time().monotonic
            self._deadline_timer = self._loop.call_later(delay, self._handle_alarm)

    def _pop_withheld(self) -> list[Publication]:
        triggers, self._withheld = self._withheld, []
        return drop_stale_triggers(triggers, self.journal.get_time().wall)

    def _publish_beliefs(self) -> None:
        """Beliefs trigger nothing, so they need not wait for a commit."""
        if beliefs := self.journal.beliefs:
            self.journal.beliefs = []
            self.reconnector.connection.publish(beliefs)

    def _publish_coalesced_beliefs(self) -> None:
        self._coalesce_timer = None
        self.reconnector.connection.publish(self._processor.outputs.pop_coalesced_beliefs())

    def _build_status(self, status: bytes) -> Publication:
        return Publication(self._status_topic, status, qos=1, retain=True)
