"""Each stream's recent history, bounded so that it can be retained_ids for many streams."""

import math
from array import array
from collections import deque
from collections.abc import Iterable
from typing import Any

from agent.mind.messages import Assist, Belief, Intention, Message
from rules.clock import MAX_LATENESS
from rules.events import (
    Action,
    Control,
    End,
    Event,
    Feedback,
    Label,
    Signals,
    format_ground_atom,
    get_effective_time,
)
from rules.model import Model
from rules.syntax import nodes as s

type Document = dict[str, Any]

START_STATES = ("start", "started")
_SPEED_INTERVAL = 0.2  # seconds


class StreamTimeline:
    """One stream between clock resets. Each series keeps its latest `capacity` items."""

    def __init__(self, stream: str, model: Model, capacity: int) -> None:
        self.stream, self.model = stream, model
        self._intention_indices = {name: index for index, name in enumerate(model.get_names("intention"))}
        self.actions: deque[Action] = deque(maxlen=capacity)
        self.labels: deque[Label] = deque(maxlen=capacity)
        self.triggers: deque[Intention | Assist] = deque(maxlen=capacity)
        self.curves: deque[tuple[float, array[float]]] = deque(maxlen=capacity)
        self.speeds: deque[tuple[float, float | None]] = deque(maxlen=4 * capacity)
        self.open_triggers: dict[str, Intention | Assist] = {}
        self.belief: Belief | None = None
        self.start, self.end = math.inf, -math.inf
        self.has_ended = False

    def is_clock_reset(self, t: float) -> bool:
        """Whether `t` is so early that the stream's clock must have restarted."""
        return t < self.end - (0 if self.has_ended else MAX_LATENESS)

    def extend_to(self, t: float) -> None:
        self.start, self.end = min(self.start, t), max(self.end, t)

    def add_event(self, event: Event) -> None:
        if isinstance(event, Label):
            self.labels.append(event)
            return
        if isinstance(event, Feedback | Control):  # their times are not the producer's
            return
        self.has_ended = isinstance(event, End)
        self.extend_to(get_effective_time(event))
        if isinstance(event, Action):
            self.actions.append(event)
        elif isinstance(event, Signals) and "speed" in event.signals:
            is_due = not self.speeds or event.t >= self.speeds[-1][0] + _SPEED_INTERVAL
            if is_due:
                self.speeds.append((event.t, event.signals["speed"]))

    def add_message(self, message: Message) -> None:
        self.extend_to(message.t)
        if isinstance(message, Belief):
            probabilities = array("f", bytes(4 * len(self._intention_indices)))
            for atom, p in message.intentions.items():
                probabilities[
                    self._intention_indices.get(atom) or self._intention_indices[atom.partition("(")[0]]
                ] += p
            self.belief = message
            self.curves.append((message.t, probabilities))
            return
        self.triggers.append(message)
        if message.state in START_STATES:
            self.open_triggers[message.id] = message
        else:
            self.open_triggers.pop(message.id, None)

    def to_summary(self) -> Document:
        """Return its row in the list of streams."""
        probabilities = self.curves[-1][1] if self.curves else []
        p, name = max(zip(probabilities, self._intention_indices, strict=False), default=(0.0, ""))
        assists = sum(isinstance(trigger, Assist) for trigger in self.open_triggers.values())
        return {
            "name": self.stream,
            "intention": name,
            "p": round(p, 2),
            "assists": assists,
            "ended": self.has_ended,
        }

    def to_document(self) -> Document:
        actions = sorted(self.actions, key=get_effective_time)
        curves = sorted(self.curves, key=lambda sample: sample[0])
        retained_ids = {trigger.id for trigger in self.triggers if trigger.state in START_STATES}
        triggers = [
            *(start for id, start in self.open_triggers.items() if id not in retained_ids),
            *self.triggers,
        ]
        is_full = len(self.curves) == self.curves.maxlen
        return {
            "name": self.stream,
            "start": curves[0][0] if is_full else self.start,
            "end": self.end,
            "model": describe_model(self.model),
            "actions": [
                (get_effective_time(a), a.action, format_ground_atom(a.action, a.args), a.p, a.by)
                for a in actions
            ],
            "labels": [(label.t, label.until, label.intention) for label in self.labels],
            "curves": [(t, [round(p, 3) or 0 for p in probabilities]) for t, probabilities in curves],
            "speeds": [(t, speed and round(speed, 2)) for t, speed in self.speeds],
            "triggers": _pair_starts_with_ends(triggers, self.model),
        }


def _pair_starts_with_ends(triggers: Iterable[Intention | Assist], model: Model) -> list[Document]:
    pairs: dict[str, Document] = {}
    for trigger in triggers:
        if trigger.state in START_STATES:
            pairs[trigger.id] = {
                "kind": trigger.kind,
                "start": trigger,
                "rules": _get_assist_rules(trigger),
            }
        elif trigger.id in pairs:
            pairs[trigger.id]["end"] = {"t": trigger.t, "state": trigger.state, "reason": trigger.reason}
    return list(pairs.values())


def _get_assist_rules(trigger: Intention | Assist) -> list[str]:
    """Return the assist rule that started `trigger`. An intention carries its own reasons."""
    return [reason.rule for reason in trigger.because or ()] if isinstance(trigger, Assist) else []


def describe_model(model: Model) -> Document:
    intentions = model.get_names("intention")
    return {
        "actions": model.get_names("action"),
        "intentions": intentions,
        "thresholds": [model.symbols[name].threshold for name in intentions],
        "latent_types": model.get_names("intention", "mental"),
        "release": model.settings.release,
        "assists": bool(model.get_statements(s.AssistRule)),
        "landmarks": [(x.name, x.point) for x in model.get_statements(s.Landmark)],
        "zones": [(x.name, x.corners) for x in model.get_statements(s.Zone)],
    }
