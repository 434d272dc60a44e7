"""Parse one sentence into an action, a claim, a question or a reply."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

lazy from lark import Lark, Token, Tree, UnexpectedToken

from adapters.dialogues.ontology import LOCATION_FLUENT, Ontology
from adapters.dialogues.words import Word, tag_words
from rules.errors import InputError
from rules.events import MAX_ARGS

QUERY_VARIABLE = "_"
_TO_PREPOSITIONS = ("to", "in", "into", "at")


class ActionStatement(NamedTuple):
    action: str
    args: tuple[str, ...]


class Claim(NamedTuple):
    """Asserts that a fluent holds or does not. With several `options` for its arguments, it holds for one."""

    fluent: str
    options: tuple[tuple[str, ...], ...]
    holds: bool


class Question(NamedTuple):
    """Asks whether a fluent has the value `holds`, or which objects can replace QUERY_VARIABLE in `args`."""

    fluent: str
    args: tuple[str, ...]
    holds: bool = True


class Reply(NamedTuple):
    verdict: str | None  # yes, no, maybe, nothing, ...
    objects: tuple[str, ...] = ()


Meaning = ActionStatement | Claim | Question


class SentenceParser:
    """Parses sentences in order, keeping the last subjects for pronouns and the kind of each object seen."""

    def __init__(self, ontology: Ontology) -> None:
        self.ontology = ontology
        self.kinds: dict[str, str] = {}
        self.subjects: list[str] = []
        self._cache: dict[tuple[str, str], tuple[str, list[Word], list[Word]]] = {}

    def parse_statement(self, text: str) -> list[Meaning]:
        """Return one meaning for each subject. Raise InputError if `text` cannot be parsed."""
        form, subjects, predicate = self.parse_text(text, "sentence")
        self.subjects = [name for word in subjects for name in self._resolve_names(word, "person")]
        if form == "action":
            return list(self._build_actions(predicate))
        state = next(word for word in predicate if word.tag == "STATE")
        if any(word.tag == "STATE" and word != state for word in predicate):
            raise InputError("the two sides of `or` must be the same state")
        holds = state.holds != any(word.tag == "NOT" for word in predicate)
        objects = [[word] for word in predicate if word.tag == "NOUN"] or [[]]
        return [
            Claim(
                state.name, tuple(self._resolve_args(state, [Word("NOUN", name), *x]) for x in objects), holds
            )
            for name in self.subjects
        ]

    def parse_question(self, text: str) -> Question:
        form, _, words = self.parse_text(text, "question")
        state = next((word for word in words if word.tag == "STATE"), Word("STATE", LOCATION_FLUENT))
        nouns = [word for word in words if word.tag != "STATE"]
        if form != "whether" and not state.holds:
            raise InputError("ask what is so, not what is not")
        if form != "whether":
            nouns.insert(0 if form == "who" else len(nouns), Word("NOUN", QUERY_VARIABLE))
        return Question(state.name, self._resolve_args(state, nouns), state.holds)

    def parse_reply(self, text: str, question: Question) -> Reply:
        words = self.parse_text(text, "reply")[2]
        verdict = words[0].name if words[0].tag == "VERDICT" else None
        if QUERY_VARIABLE not in question.args:
            if verdict not in ("yes", "no", "maybe", "unknown"):
                raise InputError("the answer must be yes, no or maybe")
            return Reply(verdict)
        if verdict in ("yes", "no"):
            raise InputError("the answer must name something")
        if len(nouns := [word for word in words if word.tag == "NOUN"]) > len(re.split(r",| and ", text)):
            raise InputError("a name of several words must be listed")
        kind = self.ontology.states[question.fluent].get_kinds(question.args.index(QUERY_VARIABLE))[-1]
        return Reply(verdict, tuple(self._resolve_names(word, kind)[0] for word in nouns))

    def _build_actions(self, words: list[Word]) -> Iterator[ActionStatement]:
        """Prepositions and particles join the verb, except a lone "to": go(mary, hall), put_in(mary, cup, hall)."""
        objects = [
            self._resolve_names(
                word, "place" if previous.name in (*_TO_PREPOSITIONS, "from", "out_of") else "thing"
            )[0]
            for previous, word in pairwise(words)
            if word.tag == "NOUN"
        ]
        if len(objects) >= MAX_ARGS:
            raise InputError(f"an action has at most {MAX_ARGS - 1} objects")
        parts = [word.name for word in words if word.tag != "NOUN"]
        if len(objects) == 1 and parts[-1] in _TO_PREPOSITIONS:
            parts.pop()
        return (ActionStatement("_".join(parts), (subject, *objects)) for subject in self.subjects)

    def _resolve_args(self, state: Word, nouns: list[Word]) -> tuple[str, ...]:
        declared = self.ontology.states[state.name]
        if len(nouns) != len(declared.of):
            raise InputError(f"{state.name} is said of a {' and a '.join(declared.of)}")
        names = [self._resolve_names(word, declared.get_kinds(i)[-1]) for i, word in enumerate(nouns)]
        if any(len(resolved) > 1 for resolved in names):
            raise InputError("ask about one person at a time")
        return tuple(name for (name,) in names)

    def _resolve_names(self, word: Word, expected_kind: str) -> list[str]:
        if word.tag == "PRONOUN":
            if not self.subjects:
                raise InputError(f"nothing before it says who {word.name!r} is")
            return self.subjects
        if word.name != QUERY_VARIABLE and (word.name not in self.kinds or expected_kind == "place"):
            default_kind = "person" if word.is_proper_noun and expected_kind != "place" else expected_kind
            self.kinds[word.name] = self.ontology.kinds.get(word.name, default_kind)
        return [word.name]

    def parse_text(self, text: str, start: str) -> tuple[str, list[Word], list[Word]]:
        """Return the sentence's grammar rule, its subjects and its other words. `start` is the start symbol."""
        if (text, start) not in self._cache:
            if len(self._cache) > 10_000:
                self._cache.clear()
            self._cache[text, start] = _parse_words(
                list(tag_words(text, self.ontology, start == "reply")), start
            )
        return self._cache[text, start]


def _parse_words(words: list[Word], start: str) -> tuple[str, list[Word], list[Word]]:
    parser = _load_grammar().parse_interactive("", start=start)
    try:
        for position, word in enumerate(words):
            parser.feed_token(Token(word.tag, str(position)))
        tree = parser.feed_token(Token("$END", ""))
    except UnexpectedToken as error:
        raise InputError(
            f"{words[int(error.token)].name!r} is out of place" if error.token else "it ends too soon"
        ) from None
    subjects = [token for part in tree.children if isinstance(part, Tree) for token in part.children]
    predicate = [part for part in tree.children if isinstance(part, Token)]
    return str(tree.data), [words[int(str(x))] for x in subjects], [words[int(x)] for x in predicate]


@cache
def _load_grammar() -> Lark:
    starts = ["sentence", "question", "reply"]
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", start=starts)
