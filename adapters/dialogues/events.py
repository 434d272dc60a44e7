"""Convert dialogues to actions and facts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from adapters.dialogues.ontology import load_ontology
from adapters.dialogues.script import Dialogue, Turn, read_dialogues
from adapters.dialogues.sentences import (
    QUERY_VARIABLE,
    ActionStatement,
    Claim,
    Question,
    Reply,
    SentenceParser,
)
from adapters.values import sanitize_stream_name
from rules.events import Action, Fact


def read_dialogue_events(lines: Iterable[str], source: str, stream: str) -> Iterator[Action | Fact]:
    """Yield each dialogue's events. The first uses `stream`, and later ones STREAM-2, STREAM-3, ..."""
    parser = SentenceParser(load_ontology(dialogue=source))
    for number, dialogue in enumerate(read_dialogues(lines, source, parser), 1):
        name = stream if number == 1 else sanitize_stream_name(f"{stream}-{number}")
        for _, events in generate_turn_events(dialogue, parser, name):
            yield from events


def generate_turn_events(
    dialogue: Dialogue,
    parser: SentenceParser,
    stream: str,
    initial_facts: Iterable[tuple[str, tuple[str, ...]]] = (),
) -> Iterator[tuple[Turn, list[Action | Fact]]]:
    """Yield each turn with its events. A question's events are those of its answer."""
    context = _DialogueContext(parser, stream)
    for fluent, args in initial_facts:
        context.register_objects(args, fluent)
    for turn in dialogue.turns:
        yield turn, list(context.generate_events(turn))


class _DialogueContext:
    """The objects mentioned so far. Asserting a single-valued fluent denies it for all other candidates."""

    def __init__(self, parser: SentenceParser, stream: str) -> None:
        self.ontology, self.stream = parser.ontology, stream
        self.candidates: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
        self.slots = [
            (name, position, state.get_kinds(position))
            for name, state in self.ontology.states.items()
            for position in range(len(state.of))
        ]
        self.kinds = parser.kinds

    def register_objects(self, args: tuple[str, ...], fluent: str | None = None) -> None:
        for index, name in enumerate(args):
            # The kind of an unlisted object is inferred from its verb, and "thing" is only the default.
            is_kind_unknown = name not in self.ontology.kinds and self.kinds.get(name) == "thing"
            for state, position, kinds in self.slots:
                if is_kind_unknown or self.kinds.get(name) in kinds or (state, position) == (fluent, index):
                    self.candidates[state, position][name] = None

    def generate_events(self, turn: Turn) -> Iterator[Action | Fact]:
        match turn.meaning:
            case ActionStatement(action, args):
                self.register_objects(args)
                yield Action(self.stream, float(turn.t), action, args)
            case Claim() as claim:
                yield from self._convert_claim(claim, turn.t)
            case Question() as question if turn.reply:
                yield from self._convert_answer(question, turn.reply, turn.t)

    def _convert_claim(self, claim: Claim, t: float) -> Iterator[Fact]:
        for args in claim.options:
            self.register_objects(args, claim.fluent)
        certain = claim.options if len(claim.options) == 1 else ()
        denied = [] if certain else list(dict.fromkeys(claim.options))
        if claim.holds and self.ontology.states[claim.fluent].single:
            denied = self._list_alternatives(claim.fluent, (*claim.options[0][:-1], QUERY_VARIABLE), certain)
        yield from (Fact(self.stream, float(t), claim.fluent, False, args) for args in denied)
        for args in dict.fromkeys(claim.options):
            yield Fact(self.stream, float(t), claim.fluent, claim.holds, args, 1 / len(claim.options))

    def _convert_answer(self, question: Question, reply: Reply, t: float) -> Iterator[Fact]:
        if reply.verdict in ("yes", "no"):
            holds = (reply.verdict == "yes") == question.holds
            yield from self._convert_claim(Claim(question.fluent, (question.args,), holds), t)
        elif reply.verdict not in ("maybe", "unknown"):
            groundings = tuple(_bind_variable(question.args, name) for name in reply.objects)
            for args in groundings:
                self.register_objects(args, question.fluent)
            # An answer is exhaustive: the fluent is false for every other candidate.
            for args in self._list_alternatives(question.fluent, question.args, groundings):
                yield Fact(self.stream, float(t), question.fluent, False, args)
            for args in groundings:
                facts = self._convert_claim(Claim(question.fluent, (args,), True), t)
                yield from (fact for fact in facts if fact.holds or question.args[-1] != QUERY_VARIABLE)

    def _list_alternatives(
        self, fluent: str, pattern: tuple[str, ...], groundings: tuple[tuple[str, ...], ...]
    ) -> list[tuple[str, ...]]:
        names = self.candidates[fluent, pattern.index(QUERY_VARIABLE)]
        return [
            args
            for name in names
            if name not in pattern and (args := _bind_variable(pattern, name)) not in groundings
        ]


def _bind_variable(pattern: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(name if arg == QUERY_VARIABLE else arg for arg in pattern)
