"""Split a file into dialogues, and pair each answer with its question."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from adapters.dialogues.ontology import load_ontology
from adapters.dialogues.sentences import Claim, Meaning, Question, Reply, SentenceParser
from adapters.files import build_line_error
from rules.errors import InputError

# bAbI's "12", the paper's "S.2.1", or a list's "3." or "-".
_LABEL = re.compile(r"\s*(?:[-*]\s+)?(?:(?:S\.?(?P<dialogue>\d{1,9})\.)?(?P<number>\d{1,9})[.):]?\s+)?")
_SENTENCE = re.compile(r"([^.?!]+)([.?!]*)")
_WEIGHT = re.compile(r"(?:weight:?\s|prob\s*\()\s*(\S+?)\s*\)?\.?", re.IGNORECASE)
_SUPPORTING_LINES = re.compile(r"(?<=\s)\d[\d\s]*$")
_BABI_QUESTION = re.compile(r"([^?]*\?) *\t[^\t]*")  # bAbI: a question, its answer, then what supports it
_QUESTION_START = re.compile(r"(where|who|what|is|are|does|do)\b", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d_][\w'-]*,?( +[\w',-]+)+ *[.?!](\s|$)")
_NAME = r"(?:(?:the|an?) (?:[\w-]+ ){0,2})?[\w-]+(?: room)?"
_FRAGMENT = re.compile(
    rf"(?:yes|no),.*|(?:in |at |inside )?{_NAME}(?:(?:,? and |, ?){_NAME})*", re.IGNORECASE
)
_MAX_OBJECTS = 1000
_MAX_LINE = 10_000
_MAX_WEIGHT = 1e9


class Turn(NamedTuple):
    line: int
    t: int  # the sentence's number in its dialogue; a question and its answer share one
    meaning: Meaning
    reply: Reply | None = None


@dataclass
class Dialogue:
    turns: list[Turn] = field(default_factory=list)
    weight: float = 1.0


def is_dialogue_start(line: str) -> bool:
    """Whether a file's first `line` looks like a dialogue's, even if the grammar rejects it."""
    text = _split_label(line[:_MAX_LINE])[1]
    if not text or _WEIGHT.fullmatch(text) or _PROSE.match(text):
        return True
    with suppress(InputError):
        return bool(SentenceParser(load_ontology()).parse_statement(text))
    return False


def read_dialogues(
    lines: Iterable[str], source: str, parser: SentenceParser, include_answers: bool = True
) -> Iterator[Dialogue]:
    """Answers are skipped unless `include_answers`. Raise UserError, naming the line, for a bad sentence."""
    builder = _DialogueBuilder(parser, include_answers)
    is_boundary, last_label = False, None
    for lineno, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE:
            raise build_line_error(
                source, lineno, f"a line of a dialogue has at most {_MAX_LINE:,} characters"
            )
        label, text = _split_label(line)
        if not text:
            is_boundary = is_boundary or not line.strip()
            continue
        if label and last_label:
            is_boundary = label[0] != last_label[0] or label[1] <= last_label[1]
        elif _QUESTION_START.match(text) or builder.is_reply(text):
            is_boundary = False  # No dialogue starts with a question or an answer.
        if is_boundary and builder.dialogue.turns:
            yield builder.dialogue
            builder = _DialogueBuilder(parser, include_answers)
        try:
            builder.add_line(text, lineno)
        except InputError as error:
            raise build_line_error(source, lineno, error) from None
        is_boundary, last_label = False, label
    if builder.dialogue.turns:
        yield builder.dialogue


def _split_label(line: str) -> tuple[tuple[str | None, int] | None, str]:
    line = line.partition("#")[0].replace("\ufeff", "")
    label = _LABEL.match(line)
    assert label
    return (label["dialogue"], int(label["number"])) if label["number"] else None, line[label.end() :].strip()


class _DialogueBuilder:
    """Accumulates the turns of one dialogue."""

    def __init__(self, parser: SentenceParser, include_answers: bool) -> None:
        self.dialogue, self.parser, self.include_answers = Dialogue(), parser, include_answers
        self.open_question: Question | None = None
        self.objects: set[str] = set()
        parser.subjects = []

    def add_line(self, text: str, line: int) -> None:
        if weight := _WEIGHT.fullmatch(text):
            self.dialogue.weight = _parse_weight(weight[1])
            return
        turns = self.dialogue.turns
        first_index = max(0, len(turns) - 1)
        if babi_question := _BABI_QUESTION.match(text):
            text = babi_question[0] if self.include_answers else babi_question[1]
        for words, mark in _SENTENCE.findall(_SUPPORTING_LINES.sub("", text) if "?" in text else text):
            try:
                if words := words.strip():
                    self._add_sentence(words, "?" in mark or bool(_QUESTION_START.match(words)), line)
            except InputError as error:
                remedy = "reword it, or add its words to an ontology"
                raise InputError(f"cannot read {(words + mark)[:120]!r}: {error}; {remedy}") from None
        self.objects.update(name for turn in turns[first_index:] for name in _list_objects(turn))
        if len(self.objects) > _MAX_OBJECTS:
            raise InputError(
                f"a dialogue names at most {_MAX_OBJECTS:,} objects; separate dialogues with a blank line"
            )

    def is_reply(self, text: str) -> bool:
        """Whether `text` is a fragment that answers the open question. A full sentence is a new statement."""
        if not self.open_question or not (words := text.rstrip(".!").lower().split()):
            return False
        if not _FRAGMENT.fullmatch(" ".join(words)) and "_".join(words) not in self.parser.ontology.kinds:
            return False
        with suppress(InputError):
            self.parser.parse_text(text.rstrip(".!"), "sentence")
            return False
        return True

    def _add_sentence(self, text: str, is_question: bool, line: int) -> None:
        turns = self.dialogue.turns
        t = turns[-1].t + 1 if turns else 1
        question = None
        if is_question:
            question = self.parser.parse_question(text)
            turns.append(Turn(line, t, question))
        elif not (self.open_question and self.is_reply(text)):
            turns += [Turn(line, t, meaning) for meaning in self.parser.parse_statement(text)]
        elif self.include_answers:
            reply = self.parser.parse_reply(re.sub(r"(?i)^(yes|no),.*", r"\1", text), self.open_question)
            turns[-1] = turns[-1]._replace(reply=reply)
        self.open_question = question


def _list_objects(turn: Turn) -> list[str]:
    options = turn.meaning.options if isinstance(turn.meaning, Claim) else (turn.meaning.args,)
    return [name for args in (*options, turn.reply.objects if turn.reply else ()) for name in args]


def _parse_weight(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= _MAX_WEIGHT:
            return float(text)
    raise InputError(f"a weight is a number from 0 to {_MAX_WEIGHT:,.0f}, such as 0.5, not {text[:40]!r}")
