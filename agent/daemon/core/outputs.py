"""Encodes the tracker's messages as publications, and maintains the retained topics that list open triggers."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b

import structlog
from msgspec.structs import replace

from adapters.codec import check_stream
from adapters.payloads import convert_value, decode_payload
from agent.daemon.core.clocks import Instant
from agent.daemon.core.discovery import Discovery
from agent.daemon.core.outbox import Trigger, TriggerRecords, build_ending, is_start
from agent.daemon.settings import Settings
from agent.mind.messages import Assist, Belief, Intention, Message
from agent.protocol.topics import OpenAssists, Publication, build_topic, create_encoder
from rules.errors import InputError

RESTART = "restart"

log = structlog.get_logger()


class OutputEncoder:
    """It ends only a trigger whose start it published, and under the id of that start."""

    def __init__(self, settings: Settings) -> None:
        self._prefix = settings.publish_prefix
        self._encode = create_encoder(settings.encoding)
        self._discovery = (
            Discovery(settings) if settings.home_assistant and not settings.output_prefix else None
        )
        # Starts as published, by stream and by the tracker's id, which can differ after a rebuild.
        self.open_triggers: dict[str, dict[str, Trigger]] = {}
        self._coalesced_beliefs: dict[str, Belief] = {}
        self.is_coalescing = False  # keep only each stream's latest belief, for `pop_coalesced_beliefs`
        self.coalesced_count = 0
        self.assist_outcomes: Counter[str] = Counter()  # published endings, by reason
        self.retained_filters = [
            build_topic(self._prefix, kind.kind, "+") for kind in (OpenAssists, Intention)
        ]
        # Trigger ids of an earlier run that the journal has, and topics on which the outbox has a newer message.
        self.recovered_keys: set[str] = set()

    @property
    def has_coalesced_beliefs(self) -> bool:
        return bool(self._coalesced_beliefs)

    def export_state(self) -> TriggerRecords:
        return TriggerRecords.from_starts(
            {key: start for starts in self.open_triggers.values() for key, start in starts.items()}
        )

    def import_state(self, state: TriggerRecords) -> None:
        for key, start in state.get_starts().items():
            self.open_triggers.setdefault(start.stream, {})[key] = start

    def encode_messages(
        self, messages: Iterable[Message], now: Instant, age: float = 0.0
    ) -> list[Publication]:
        """`age` is how long the input that caused them was queued."""
        publications = []
        for message in messages:
            if not isinstance(message, Belief):
                if is_start(message):
                    publications += self._start_trigger(message.id, message, now, age)
                else:
                    publications += self._end_trigger(message, now)
                continue
            if self._coalesced_beliefs and (skipped := self._coalesced_beliefs.pop(message.stream, None)):
                message.fluents = skipped.fluents | message.fluents
                self.coalesced_count += 1
            if self.is_coalescing:
                self._coalesced_beliefs[message.stream] = message
            else:
                publications.append(
                    Publication(f"{self._prefix}/belief/{message.stream}", self._encode(message))
                )
        return publications

    def pop_coalesced_beliefs(self) -> list[Publication]:
        beliefs = self._coalesced_beliefs.values()
        self._coalesced_beliefs = {}
        return [Publication(self._get_topic(belief), self._encode(belief)) for belief in beliefs]

    def get_tracker_id(self, stream: str, published_id: str) -> str:
        ids = (key for key, start in self.open_triggers.get(stream, {}).items() if start.id == published_id)
        return next(ids, published_id)

    def build_discovery(self, stream: str) -> list[Publication]:
        return self._discovery.build_configs(stream) if self._discovery else []

    def clear_retained_outputs(self, stream: str) -> list[Publication]:
        self._coalesced_beliefs.pop(stream, None)
        topics = [build_topic(self._prefix, kind.kind, stream) for kind in (OpenAssists, Intention)]
        topics += [publication.topic for publication in self.build_discovery(stream)]
        return [Publication(topic, b"", 1, True) for topic in topics]

    def get_retained_state(self) -> list[Publication]:
        """Return the lists of open assists again, for a broker that may have lost them."""
        return [
            self._encode_open_assists(stream, max(assist.t for assist in assists))
            for stream in self.open_triggers
            if (assists := self._get_assists(stream))
        ]

    def reconcile_triggers(
        self, published: Iterable[Trigger], expected: Mapping[str, Trigger], reason: str, now: Instant
    ) -> list[Publication]:
        """Publish the difference between the `published` starts and those that the trackers hold open.

        An equal trigger continues under its published id. No assist starts, since it may have been performed.
        """
        unmatched_ids = {_get_identity(trigger): key for key, trigger in expected.items()}
        self.open_triggers = {}
        obsolete = []
        for start in published:
            if (key := unmatched_ids.pop(_get_identity(start), None)) is None:
                key = f"old {start.id}"
                obsolete.append(replace(start, id=key))
            self.open_triggers.setdefault(start.stream, {})[key] = start
        publications = []
        for start in sorted(obsolete, key=lambda start: isinstance(start, Intention)):
            publications += self._end_trigger(build_ending(start, reason), now)
        for key in unmatched_ids.values():
            if isinstance(intention := expected[key], Intention):
                new_id = blake2b(f"{key} {now.wall}".encode(), digest_size=8).hexdigest()
                publications += self._start_trigger(key, replace(intention, id=new_id), now, 0.0)
        return publications

    def end_orphans(self, topic: str, payload: bytes, now: Instant) -> list[Publication]:
        """End the triggers that a retained message shows as open and that the journal has lost."""
        if topic in self.recovered_keys:
            return []
        root, _, stream = topic.rpartition("/")
        with suppress(InputError):
            if root == build_topic(self._prefix, OpenAssists.kind):
                assists = convert_value(decode_payload(payload), OpenAssists).assists
                return self._cancel_orphans(check_stream(stream), assists, now)
            if root == build_topic(self._prefix, Intention.kind):
                intention = convert_value(decode_payload(payload), Intention)
                return self._retract_orphan(check_stream(stream), intention, now)
        return []

    def _start_trigger(self, key: str, start: Trigger, now: Instant, age: float) -> list[Publication]:
        sent = now.wall
        expires = math.inf
        if isinstance(start, Assist):
            if age >= start.ttl:
                log.info("assist expired in a queue", stream=start.stream, assist=start.assist, id=start.id)
                return []
            sent -= age
            expires = sent + start.ttl
        start = replace(start, sent=sent)
        self.open_triggers.setdefault(start.stream, {})[key] = start
        return self._encode_trigger(start, expires)

    def _end_trigger(self, ending: Trigger, now: Instant) -> list[Publication]:
        start = self.open_triggers.get(ending.stream, {}).pop(ending.id, None)
        if start is None:
            return []  # its start was never published
        if not self.open_triggers[ending.stream]:
            del self.open_triggers[ending.stream]
        if isinstance(ending, Assist):
            self.assist_outcomes[ending.reason or ending.state] += 1
        return self._encode_trigger(replace(ending, id=start.id, sent=now.wall), None)

    def _encode_trigger(self, trigger: Trigger, expires: float | None) -> list[Publication]:
        topic = self._get_topic(trigger)
        if isinstance(trigger, Assist):
            publication = Publication(topic, self._encode(trigger), 1, False, trigger.id, expires)
            return [publication, self._encode_open_assists(trigger.stream, trigger.t)]
        trigger = replace(trigger, active=self._get_intentions(trigger.stream))
        return [Publication(topic, self._encode(trigger), 1, True, trigger.id, expires)]

    def _is_orphan(self, stream: str, trigger_id: str) -> bool:
        open_ids = (start.id for start in self.open_triggers.get(stream, {}).values())
        return trigger_id not in self.recovered_keys and trigger_id not in open_ids

    def _cancel_orphans(self, stream: str, assists: list[Assist], now: Instant) -> list[Publication]:
        endings = [
            build_ending(replace(assist, stream=stream, sent=now.wall), RESTART)
            for assist in assists
            if self._is_orphan(stream, assist.id)
        ]
        return [publication for ending in endings for publication in self._encode_trigger(ending, None)]

    def _retract_orphan(self, stream: str, retained: Intention, now: Instant) -> list[Publication]:
        """The message has the id of one intention only. If that one has ended, its `active` is corrected."""
        if not retained.active or self._get_intentions(stream) or not self._is_orphan(stream, retained.id):
            return []
        ending = build_ending(replace(retained, sent=now.wall), RESTART) if is_start(retained) else retained
        return self._encode_trigger(replace(ending, stream=stream), None)

    def _get_intentions(self, stream: str) -> list[str]:
        starts = self.open_triggers.get(stream, {}).values()
        return [start.intention for start in starts if isinstance(start, Intention)]

    def _get_assists(self, stream: str) -> list[Assist]:
        return [start for start in self.open_triggers.get(stream, {}).values() if isinstance(start, Assist)]

    def _encode_open_assists(self, stream: str, t: float) -> Publication:
        message = OpenAssists(stream, t, self._get_assists(stream))
        return Publication(self._get_topic(message), self._encode(message), 1, True)

    def _get_topic(self, message: Message | OpenAssists) -> str:
        return build_topic(self._prefix, message.kind, message.stream)


def _get_identity(trigger: Trigger) -> tuple[str, str, str]:
    return trigger.kind, trigger.stream, trigger.assist if isinstance(trigger, Assist) else trigger.intention
