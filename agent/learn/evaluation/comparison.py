"""The decisions in which two models differ on one recording, with the robot's recorded feedback."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from agent.mind.messages import Assist, Belief, Message
from rules.errors import InputError
from rules.events import Event, Feedback, Label
from rules.model import Model
from rules.scenes import Scene
lazy from agent.mind.tracker import Tracker

_MAX_EQUAL_DELAY = 1.0  # seconds between two starts that count as the same decision

type _TriggerKey = tuple[str, str, str]  # stream, kind and text


class DecisionDifference(Struct, omit_defaults=True):
    """A trigger that only one model starts, or that they start at different times."""

    stream: str
    kind: str
    trigger: str
    starts: tuple[float | None, float | None]  # by model
    feedback: str | None = None  # the robot's last recorded result


@dataclass
class _Interval:
    key: _TriggerKey
    id: str
    start: float
    end: float = math.inf
    feedback: str | None = None


class _Replay:
    def __init__(self, model: Model) -> None:
        self.tracker = Tracker(model)
        self.intervals: dict[str, _Interval] = {}  # by id
        self.latest: dict[_TriggerKey, _Interval] = {}

    def observe_event(self, event: Event | Scene) -> None:
        with suppress(InputError):  # as live, a refused event changes nothing
            self.record_messages(self.tracker.observe(event))

    def record_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if isinstance(message, Belief):
                continue
            if message.id in self.intervals:
                self.intervals[message.id].end = message.t
            else:
                key = (
                    message.stream,
                    message.kind,
                    message.assist if isinstance(message, Assist) else message.intention,
                )
                self.intervals[message.id] = self.latest[key] = _Interval(key, message.id, message.t)


def compare_decisions(models: Sequence[Model], events: Iterable[Event | Scene]) -> list[DecisionDifference]:
    """Feedback on one model's assist is also given to the other's latest start of the same assist."""
    replays = first, second = [_Replay(model) for model in models]
    for event in events:
        if isinstance(event, Feedback):
            _apply_feedback(replays, event)
        elif not isinstance(event, Label):
            for replay in replays:
                replay.observe_event(event)
    for replay in replays:
        replay.record_messages(replay.tracker.finish())
    by_key: dict[_TriggerKey, tuple[list[_Interval], list[_Interval]]] = defaultdict(lambda: ([], []))
    for index, replay in enumerate((first, second)):
        for interval in replay.intervals.values():
            by_key[interval.key][index].append(interval)
    differences = [
        DecisionDifference(
            *key,
            (a.start if a else None, b.start if b else None),
            next((x.feedback for x in (a, b) if x and x.feedback), None),
        )
        for key, intervals in by_key.items()
        for a, b in _pair_intervals(*intervals)
        if not (a and b and abs(a.start - b.start) <= _MAX_EQUAL_DELAY)
    ]
    return sorted(differences, key=lambda x: (x.stream, min(t for t in x.starts if t is not None)))


def _apply_feedback(replays: list[_Replay], feedback: Feedback) -> None:
    for replay in replays:
        # The assist may have started at a deadline before the feedback.
        replay.record_messages(replay.tracker.advance(feedback.t, feedback.stream))
    named = next(
        (replay.intervals[feedback.id] for replay in replays if feedback.id in replay.intervals), None
    )
    for replay in replays if named else ():
        if interval := replay.intervals.get(feedback.id) or (named and replay.latest.get(named.key)):
            interval.feedback = feedback.result
            replay.observe_event(replace(feedback, id=interval.id))


def _pair_intervals(
    first: list[_Interval], second: list[_Interval]
) -> list[tuple[_Interval | None, _Interval | None]]:
    """Pair those that overlap, in time order."""
    pairs: list[tuple[_Interval | None, _Interval | None]] = []
    i = j = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        if a.end < b.start:
            pairs.append((a, None))
            i += 1
        elif b.end < a.start:
            pairs.append((None, b))
            j += 1
        else:
            pairs.append((a, b))
            i += 1
            j += 1
    return [*pairs, *((a, None) for a in first[i:]), *((None, b) for b in second[j:])]
