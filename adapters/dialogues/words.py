"""Tag each word with its grammar terminal. Unlisted names, nouns and verbs are tagged by their position."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from adapters.dialogues.ontology import Ontology, Words
from adapters.values import check_text
from rules.errors import InputError

MAX_WORDS = 40
_MAX_PHRASE = 4

_CLOSED_CLASSES = {
    "article": "the, a, an, his, her, their",
    "filler": "there, back, again, then, now, still, also, afterwards, after that, following that, later",
    "_BE": "is, are, was, were",
    "_DO": "does, do, did",
    "NOT": "not, no longer",
    "_AND": "and",
    "_OR": "or",
    "_EITHER": "either",
    "_WHERE": "where",
    "_WHO": "who",
    "_WHAT": "what",
    "PRONOUN": "he, she, they",
    "VERDICT": "yes, no, maybe, unknown, nothing, nobody, nowhere",
    "PREPOSITION": "to, in, into, at, from, out of, onto, with, through, towards",
    "PARTICLE": "up, down, on, off, out, away, over",
    # Read as names or verbs, these would change a sentence's meaning.
    "unsupported": "never, always, sometimes, perhaps, almost, if, unless, it, its, this, that, i, you, we, everyone,"
    " everybody, someone, somebody, no one, neither, nor, will, can, may, might, must",
}
_TAGS = {tuple(entry.split()): tag for tag, text in _CLOSED_CLASSES.items() for entry in text.split(", ")}
_WORD = re.compile(r"[^\W_]+|[^\s,_-]")


class Word(NamedTuple):
    tag: str
    name: str  # of the object, verb or state
    holds: bool = True  # False for a state's opposite, such as "off"
    is_proper_noun: bool = False


def tag_words(text: str, ontology: Ontology, is_reply: bool = False) -> Iterator[Word]:
    """Yield the tagged words, without articles and fillers. Raise InputError for a word that has no tag."""
    tokens = _WORD.findall(re.sub(r"n['\u2019]t\b", " not", text))
    if len(tokens) > MAX_WORDS:
        raise InputError(f"it has over {MAX_WORDS} words")
    words = tuple(word.lower() for word in tokens)
    index, after_article = 0, False
    tags: set[str] = set()
    while index < len(words):
        is_stative = is_reply or bool(tags & {"_BE", "_DO"})
        length, word = _match_phrase(
            words[index : index + _MAX_PHRASE], ontology, is_stative and not after_article
        )
        if word is None or (after_article and word.tag != "NOUN"):
            lacks_verb = not tags & {"VERB", "STATE", "_BE"} and bool(tags & {"NOUN", "PRONOUN", "_WHO"})
            plural = "_AND" in tags or "they" in words
            is_name = tokens[index][0].isupper() and not after_article
            expects_verb = lacks_verb and not (is_reply or after_article or words[index - 1] == "and")
            word = _tag_verb(words[index], ontology, plural) if expects_verb else None
            if word is None and (after_article or is_reply or is_name) and words[index].isalnum():
                word = Word("NOUN", check_text(words[index], "a name"), is_proper_noun=is_name)
            length = 1
        if word is None or word.tag == "unsupported":
            raise InputError(f"{tokens[index][:40]!r} has no place in it")
        index += length
        after_article = word.tag == "article"
        if word.tag not in ("article", "filler"):
            tags.add(word.tag)
            yield word


def _match_phrase(words: Words, ontology: Ontology, is_stative: bool) -> tuple[int, Word | None]:
    """Return the length and tag of the longest known phrase at the start of `words`."""
    for length in range(len(words), 0, -1):
        phrase, name = words[:length], "_".join(words[:length])
        if is_stative and phrase in ontology.phrases:
            return length, Word("STATE", *ontology.phrases[phrase])
        if name in ontology.kinds:
            return length, Word("NOUN", name)
        if phrase in _TAGS:
            return length, Word(_TAGS[phrase], name)
    return 1, None


def _tag_verb(word: str, ontology: Ontology, plural: bool) -> Word | None:
    stem = ontology.find_stem(word, plural) if word.isalpha() else None
    if stem in ontology.state_verbs:
        return Word("STATE", ontology.state_verbs[stem])
    return Word("VERB", check_text(stem, "a verb")) if stem else None
