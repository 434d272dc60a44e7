"""Triggers outside the tracker: decoding them, ending them, and selecting those that are still to be sent."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from adapters.payloads import convert_value, decode_payload
from agent.mind.messages import Assist, Intention
from agent.protocol.topics import Publication

type Trigger = Intention | Assist


class TriggerRecords(Struct, omit_defaults=True):
    """Starts by the tracker's id, as a snapshot stores them."""

    intentions: dict[str, Intention] = {}
    assists: dict[str, Assist] = {}

    @classmethod
    def from_starts(cls, starts: Mapping[str, Trigger]) -> Self:
        return cls(
            {key: start for key, start in starts.items() if isinstance(start, Intention)},
            {key: start for key, start in starts.items() if isinstance(start, Assist)},
        )

    def get_starts(self) -> dict[str, Trigger]:
        return {**self.intentions, **self.assists}

    def forget_stream(self, stream: str) -> Self:
        return self.from_starts(
            {key: start for key, start in self.get_starts().items() if start.stream != stream}
        )


def is_start(trigger: Trigger) -> bool:
    return trigger.state in ("start", "started")


def build_ending(start: Trigger, reason: str) -> Trigger:
    if isinstance(start, Assist):
        return replace(start, state="cancel", reason=reason, alternatives=None, because=None)
    return replace(start, state="retracted", reason=reason)


def decode_trigger(topic: str, payload: bytes) -> Trigger:
    message = decode_payload(payload)
    if topic.split("/")[-2] == Assist.kind:
        return convert_value(message, Assist)
    return convert_value(message, Intention)


def drop_superseded_state(publications: list[Publication]) -> list[Publication]:
    """Of retained messages that are not triggers, such as a list of open assists, keep each topic's last."""
    last_index = {
        item.topic: index for index, item in enumerate(publications) if item.retain and item.id is None
    }
    return [
        item
        for index, item in enumerate(publications)
        if item.id or last_index.get(item.topic, index) <= index
    ]


def drop_stale_triggers(triggers: list[Publication], wall: float) -> list[Publication]:
    """Drop the start of each assist that has expired by `wall` or ended, and any list that names it.

    Its ending is kept, since the start may have been delivered.
    """
    kept = []
    ended_ids = set()
    for trigger in reversed(drop_superseded_state(triggers)):
        if trigger.expires is None:
            ended_ids.add(trigger.id)
        elif not trigger.retain and (trigger.id in ended_ids or trigger.expires <= wall):
            continue
        kept.append(trigger)
    return kept[::-1]
