"""Training examples: sequences of actions and facts, where each fact is either evidence or given."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from adapters.dialogues.events import generate_turn_events
from adapters.dialogues.script import Dialogue
from adapters.dialogues.sentences import SentenceParser
from rules.events import Action, End, Event, Fact, get_effective_time

type Ground = tuple[str, tuple[str, ...]]


class ObservedFact(NamedTuple):
    """A fact that corrects the state. If `evidence` is set, the axioms' prediction of it is scored first."""

    fluent: Ground
    holds: bool
    p: float
    evidence: bool


type Step = Action | ObservedFact


@dataclass(frozen=True)
class Interpretation:
    steps: list[Step]
    weight: float = 1.0


def interpret_dialogue(dialogue: Dialogue, reader: SentenceParser) -> Interpretation:
    """Answers are evidence. Statements are given facts, unless the dialogue has no answers."""
    answered = any(turn.reply for turn in dialogue.turns)
    events = [
        (event, bool(turn.reply) or (not answered and len(getattr(turn.meaning, "options", ())) == 1))
        for turn, turn_events in generate_turn_events(dialogue, reader, "dialogue")
        for event in turn_events
    ]
    return Interpretation(_build_steps(events, reader.ontology.single_valued_fluents), dialogue.weight)


def interpret_recording(events: Iterable[Event], single: Collection[str] = ()) -> Iterator[Interpretation]:
    """Yield one interpretation per stream, starting a new one after each End."""
    streams: dict[str, list[Action | Fact]] = defaultdict(list)
    ids: dict[str, set[str]] = defaultdict(set)

    def close_stream(stream: str) -> Interpretation:
        ids.pop(stream, None)
        return Interpretation(
            _build_steps([(x, True) for x in sorted(streams.pop(stream), key=get_effective_time)], single)
        )

    for event in events:
        if isinstance(event, Action | Fact) and event.id not in ids[event.stream]:
            streams[event.stream].append(event)
            ids[event.stream].update(filter(None, [event.id]))
        elif isinstance(event, End) and event.stream in streams:
            yield close_stream(event.stream)
    yield from map(close_stream, list(streams))


def _build_steps(events: list[tuple[Action | Fact, bool]], single: Collection[str]) -> list[Step]:
    steps: list[Step] = []
    acted = False
    for event, evidence in events:
        if isinstance(event, Action):
            acted = True
            steps.append(event)
        else:
            steps.append(ObservedFact((event.fluent, event.args), event.holds, event.p, evidence and acted))
    return list(_infer_previous_values(steps, single))


def _infer_previous_values(steps: list[Step], single: Collection[str]) -> Iterator[Step]:
    """Add the implied fact about a single-valued fluent's previous value, if the facts omit it.

    A subject observed with a new value has lost the previous one. A subject observed without the value that
    its only action since then named has kept the previous one.
    """
    values: dict[tuple[str, str], Ground] = {}
    since: dict[tuple[str, str], list[Action]] = {}
    batch: list[ObservedFact] = []
    for step in [*steps, None]:
        if isinstance(step, ObservedFact):
            batch.append(step)
            yield step
            continue
        stated = {fact.fluent for fact in batch}
        for fact in sorted(batch, key=lambda fact: not fact.holds):
            name, args = fact.fluent
            if name not in single or len(args) != 2:
                continue
            key = name, args[0]
            old, actions = values.pop(key, None), since.pop(key, [])
            kept = not fact.holds and len(actions) == 1 and args[1] in actions[0].args
            if old and old not in stated and (fact.holds or kept):
                yield fact._replace(fluent=old, holds=kept)
            if fact.holds and fact.p > 0.5:
                values[key], since[key] = fact.fluent, []
            elif old and old != fact.fluent:
                values[key], since[key] = old, [] if kept else actions
        batch = []
        if step:
            for key in ((name, arg) for name in single for arg in set(step.args)):
                if key in since:
                    since[key].append(step)
            yield step
