"""The simulator's descriptions of the room, as observations of fluents."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from adapters.handmethat.steps import parse_instance
from adapters.values import check_args

FLUENT_OF_STATE = {"open": "opened", "toggled": "running"} | {
    state: state for state in ("soaked", "dusty", "stained", "cooked", "frozen", "sliced", "color", "size")
}
# By adjective: the fluent, and its second argument or its truth value.
ADJECTIVES: dict[str, tuple[str, str | bool]] = {
    **{word: (word, True) for word in ("soaked", "dusty", "stained", "cooked", "frozen", "sliced")},
    **{word: ("color", word) for word in ("red", "green", "blue")},
    **{word: ("size", word) for word in ("large", "small")},
    "open": ("opened", True),
    "closed": ("opened", False),
    "toggled-on": ("running", True),
    "toggled-off": ("running", False),
}
RELATIONS = {"in": "inside", "on": "ontop"}
DESCRIPTION = (
    r"\b(?:In the room,? there is (?P<places>[^.\n]*)"
    r"|You see (?P<place>[\w -]{1,100})"
    r"|(?P<preposition>In|On) (?P<holder>\w{1,100}(?:[# ]\d+)?) you can see (?P<contents>[^.\n]*))\."
)


class Observation(NamedTuple):
    fluent: str
    args: tuple[str, ...]
    holds: bool = True


def parse_description(sentence: re.Match[str]) -> Iterator[Observation]:
    """Convert a match of DESCRIPTION."""
    if sentence["places"] is not None:
        for place in re.findall(r"\ban? (\w+)", sentence["places"]):
            yield Observation("unsearched", check_args((place,)))
    elif sentence["place"]:
        *adjectives, place = sentence["place"].split(" ")
        yield from _describe_object(place, adjectives)
    else:
        holder, relation = parse_instance(sentence["holder"]), RELATIONS[sentence["preposition"].lower()]
        words: list[str] = []
        # One spelling has no commas, so only its number ends an object's phrase.
        for word in re.findall(r"[\w-]+", sentence["contents"]):
            if word.isdecimal() and words:
                name = f"{words.pop()}#{word}"
                yield Observation(relation, check_args((name, holder)))
                yield from _describe_object(name, words)
                words = []
            else:
                words.append(word)
        if "#" not in holder:
            yield Observation("unsearched", check_args((holder,)), False)


def _describe_object(name: str, adjectives: list[str]) -> Iterator[Observation]:
    for fluent, value in (ADJECTIVES[word] for word in adjectives if word in ADJECTIVES):
        args = (name,) if isinstance(value, bool) else (name, value)
        yield Observation(fluent, check_args(args), bool(value))
