"""The vocabulary of dialogues: object kinds, verb forms and states."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from adapters.files import open_lines
from rules.errors import UserError
from rules.events import normalize_name

DEFAULT_FILE_NAME = "ontology.toml"
LOCATION_FLUENT = "located"  # the state that "where" asks about

Phrase = Annotated[str, Meta(pattern=r"^[^\W_]+([ _-][^\W_]+){0,3}$", max_length=100)]
Words = tuple[str, ...]

# Stems that lose an e before -ed: by their last letters, or as one short syllable.
_SILENT_E = re.compile(r"([cuv]|[^sz][sz]|[^aeiourl]l|[dr]g|[ae]ng|[^aeo]at|^[^aeiou]*[aeiou][^aeiouwxy])$")
_DOUBLED = re.compile(r"[^aeiou][aeiou]([bdgmnprt])\1$")


class StateDefinition(Struct, frozen=True, forbid_unknown_fields=True):
    """A fluent, the kinds of its arguments, and the phrases that express it."""

    of: Annotated[tuple[Phrase, ...], Meta(min_length=1, max_length=2)]
    is_: tuple[Phrase, ...] = msgspec.field(default=(), name="is")
    is_not: tuple[Phrase, ...] = ()
    verbs: tuple[Phrase, ...] = ()
    single: bool = False  # a subject has one value at a time
    carries: bool = False  # the object is wherever the subject is

    def get_kinds(self, position: int) -> list[str]:
        return [normalize_name(kind) for kind in self.of[position].split(" or ")]


class _OntologyFile(Struct, frozen=True, forbid_unknown_fields=True):
    kinds: dict[Phrase, list[Phrase]] = {}
    verbs: dict[Phrase, list[Phrase]] = {}
    states: dict[Phrase, StateDefinition] = {}


class Ontology:
    """The merged `files`. Later files override earlier ones."""

    def __init__(self, *files: _OntologyFile) -> None:
        self.states = {normalize_name(name): state for file in files for name, state in file.states.items()}
        self.kinds = {
            "_".join(_split_phrase(noun)): normalize_name(kind)
            for file in files
            for kind, nouns in file.kinds.items()
            for noun in nouns
        }
        self.phrases: dict[Words, tuple[str, bool]] = {}
        self.state_verbs: dict[str, str] = {}
        for name, state in self.states.items():
            self.phrases |= {_split_phrase(phrase): (name, True) for phrase in state.is_}
            self.phrases |= {_split_phrase(phrase): (name, False) for phrase in state.is_not}
            self.state_verbs |= {verb.lower(): name for verb in state.verbs}
        verbs = [entry for file in files for entry in file.verbs.items()]
        verbs = [(verb, []) for verb in self.state_verbs] + verbs
        self._stems = {
            form.lower(): verb.lower()
            for verb, forms in verbs
            for form in (verb, f"{verb}s", verb.removesuffix("e") + "ed", *forms)
        }

    @property
    def single_valued_fluents(self) -> set[str]:
        return {name for name, state in self.states.items() if state.single}

    def find_stem(self, word: str, plural: bool = False) -> str | None:
        """Return the base form of the verb `word`, or None. An unlisted verb must be inflected unless `plural`.

        >>> [load_ontology().find_stem(w) for w in ("went", "arrives", "arrived", "dropped", "hurries", "blue")]
        ['go', 'arrive', 'arrive', 'drop', 'hurry', None]
        """
        if word in self._stems:
            return self._stems[word]
        if len(word) > 4 and word.endswith(("ies", "ied")):
            return word[:-3] + "y"
        if len(word) > 3 and word.endswith("ed"):
            stem = word[:-2]
            return stem[:-1] if _DOUBLED.search(stem) else stem + ("e" if _SILENT_E.search(stem) else "")
        if len(word) > 2 and word.endswith("s") and not word.endswith("ss"):
            return word[:-2] if word.endswith(("ches", "shes", "sses", "xes", "zzes", "oes")) else word[:-1]
        return word if plural else None


def load_ontology(path: str | None = None, dialogue: str | None = None) -> Ontology:
    """Load the bundled vocabulary, extended by `path` or else by the `ontology.toml` next to `dialogue`."""
    if path is None and dialogue and Path(dialogue).exists():
        default_path = Path(dialogue if Path(dialogue).is_dir() else Path(dialogue).parent, DEFAULT_FILE_NAME)
        path = str(default_path) if default_path.is_file() else None
    return Ontology(_load_bundled_file(), *([_load_file(path)] if path else []))


@cache
def _load_bundled_file() -> _OntologyFile:
    return _load_file(str(Path(__file__).with_name("english.toml")))


def _load_file(path: str) -> _OntologyFile:
    try:
        with open_lines(path, path) as lines:
            return msgspec.convert(tomllib.loads("".join(lines)), _OntologyFile)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: {error}; an ontology has [kinds], [verbs] and [states.NAME]") from None


def _split_phrase(phrase: str) -> Words:
    return tuple(re.split(r"[ _-]", phrase.lower()))
