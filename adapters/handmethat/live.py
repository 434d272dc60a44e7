"""Converts one stream of HandMeThat output to events. The simulator has no clock: a step takes a second."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from copy import copy
from math import ceil

from msgspec import Struct

from adapters.feed import Feed
from adapters.handmethat.documents import ActionObject, Episode, Transcript
from adapters.handmethat.scenes import Observation
from adapters.handmethat.steps import Step
from adapters.handmethat.text import Marker, is_simulator_text, read_text
from adapters.payloads import check_size, convert_value, decode_payload, is_messagepack
from adapters.values import check_name, check_stream
from rules.errors import InputError
from rules.events import Action, End, Event, Fact, Label

STEP_SECONDS = 1.0

_JSON = re.compile(rb'\s*(?:[{"]|\[(?!SEP))')


class HandMeThatState(Struct):
    next_time: float = 0.0
    in_episode: bool = False
    is_recalling: bool = False  # `inventory` prints the history again, up to and including the request
    is_opening: bool = False  # the opening describes the scene after the request
    is_describing: bool = False


class HandMeThatFeed(Feed[HandMeThatState]):
    """
    >>> feed = HandMeThatFeed("home")
    >>> [(e.t, e.action, e.args) for e in feed.feed(b"Human makes the rag 2 soaked in the sink.", now=0)]
    [(0.0, 'soak', ('rag#2',))]
    """

    def __init__(self, stream: str, merge_robot: bool = False) -> None:
        self.stream = check_stream(stream)
        self.merge_robot = merge_robot
        self._state = HandMeThatState()

    def feed(self, payload: bytes, now: float, topic: str = "") -> list[Event]:
        """Read text or JSON. `now` is ignored, so an episode gives the same events live as from its file."""
        check_size(payload)
        payload = payload.removeprefix(BOM_UTF8)
        if is_messagepack(payload) or _JSON.match(payload):
            return self.feed_document(decode_payload(payload))
        try:
            return self.feed_document(payload.decode())
        except UnicodeDecodeError:
            raise InputError("the message is not UTF-8 text") from None

    def feed_document(self, document: object) -> list[Event]:
        checkpoint = self.export_state()
        try:
            parts = document if isinstance(document, list) else [document]
            return [event for part in parts for event in self._read_document(part)]
        except InputError:
            self._state = checkpoint
            raise

    def advance(self, t: float) -> list[Event]:
        """Give the next step a time no earlier than `t`."""
        self._state.next_time = max(self._state.next_time, float(ceil(t)))
        return []

    def finish(self) -> list[Event]:
        self._state.is_recalling = False
        if not self._state.in_episode:
            return []
        self._state = HandMeThatState(self._state.next_time)
        return [End(self.stream, self._allocate_time(), True)]

    def forget_stream(self, stream: str) -> None:
        if stream == self.stream:
            self._state = HandMeThatState()

    def export_state(self) -> HandMeThatState:
        return copy(self._state)

    def import_state(self, state: HandMeThatState) -> None:
        self._state = copy(state)

    def feed_steps(self, items: Iterable[Step | Observation | Marker]) -> Iterator[Event]:
        """The fluent `describing` holds throughout each description, so that nothing is decided on a part of it."""
        for item in items:
            if isinstance(item, Step):
                is_repeat = self._state.is_recalling and not item.by_robot
                self._state.is_recalling = is_repeat and item.action != "request"
                if not is_repeat:
                    self._state.in_episode = True
                    self._state.is_opening &= not item.by_robot
                    by = "robot" if item.by_robot and not self.merge_robot else None
                    yield from (self._build_fact(Observation("specified", x)) for x in item.constraints)
                    yield Action(self.stream, self._allocate_time(), item.action, item.args, by=by)
            elif isinstance(item, Observation):
                self._state.is_opening |= item.fluent == "unsearched" and item.holds
                yield from self._set_describing(True)
                yield self._build_fact(item)
            elif item is Marker.TURN:
                self._state.is_opening = False
                yield from self._set_describing(False)
            elif item is Marker.RECALL:
                self._state.is_recalling = True
            elif item in (Marker.WELCOME, Marker.GOAL, Marker.STOP) or not self._state.is_recalling:
                yield from self.finish()
        if not self._state.is_opening:
            yield from self._set_describing(False)

    def _set_describing(self, is_describing: bool) -> Iterator[Fact]:
        if self._state.is_describing != is_describing:
            self._state.is_describing = is_describing
            yield self._build_fact(Observation("describing", (), is_describing))

    def _build_fact(self, observation: Observation) -> Fact:
        """An observation takes no step: it has the time of the next."""
        return Fact(
            self.stream, self._state.next_time, observation.fluent, observation.holds, observation.args
        )

    def _read_document(self, document: object) -> Iterator[Event]:
        match document:
            case str(text) if is_simulator_text(text):
                yield from self.feed_steps(read_text(text))
            case str(text):
                raise InputError(f"{text[:80]!r} is not the simulator's text: send its replies, not commands")
            case {"action_list": _}:
                yield from self._read_episode(convert_value(document, Episode))
            case {"reset": _}:
                yield from self.finish()
                yield from self.feed_steps(read_text(convert_value(document, Transcript).join_text()))
                yield from self.finish()
            case {"name": _}:
                self._state.is_recalling = False
                yield from self.feed_steps([convert_value(document, ActionObject).to_step()])
            case _:
                raise InputError(
                    "expected an episode (`action_list`), a transcript (`reset`) or an action (`name`)"
                )

    def _read_episode(self, episode: Episode) -> Iterator[Event]:
        steps = list(episode.iter_steps())
        yield from self.finish()
        start = self._state.next_time
        self._state.in_episode = True
        if episode.goal_idx is not None:
            goal = check_name(f"goal_{episode.goal_idx}", "`goal_idx`")
            yield Label(self.stream, start, start + len(steps) * STEP_SECONDS, goal)
        yield from map(self._build_fact, episode.iter_initial_fluents())
        yield from self.feed_steps(steps)
        yield from self.finish()

    def _allocate_time(self) -> float:
        t = self._state.next_time
        self._state.next_time += STEP_SECONDS
        return t
