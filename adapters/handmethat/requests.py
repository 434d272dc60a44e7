"""Converts a request, as words or as the episode's `utterance`, to a step with constraints."""

import re
from collections.abc import Iterable
from reprlib import repr as brief

from adapters.handmethat.scenes import ADJECTIVES, FLUENT_OF_STATE, RELATIONS
from adapters.handmethat.steps import Step, parse_instance
from adapters.values import check_args
from rules.errors import InputError

_VERB_OF_QUEST = {"bring_me": "bring", "move_to": "move"}
_CHANGES = ("toggle", "heat", "cool", "slice", "soak", "clean", "open")
_VERB_SYNONYMS = {"hand": "bring", "give": "bring", "put": "move", "toggle": "toggle_on"}
_NOUN_KEYS = ("type", "subclass", "class")
_REQUEST_ADJECTIVES = ADJECTIVES | {
    **{f"un{word}": (word, False) for word in ("cooked", "frozen", "sliced")},
    "clean": ("dusty", False),
    "not-soaked": ("soaked", False),
    # In a request the simulator prints these two the wrong way round.
    "toggled-on": ("running", False),
    "toggled-off": ("running", True),
}
_REQUEST = re.compile(
    r"stops and says,? ['\"](?:please |can you )?"
    r"(?P<verb>hand|bring|give|move|put|toggle|heat|cool|slice|soak|clean|open)(?: me| on| up| down)? "
    r"(?:it|that|the (?P<adjectives>(?:[\w,-]+ ){0,12}?)(?P<noun>\w+))"
    r"(?: (?P<preposition>in|on) the (?P<holder>.+?))?(?: to the .*| over there| on| up| down)?"
)


def parse_request(phrase: str) -> Step | None:
    """
    >>> parse_request("stops and says, 'Hand me the large, clean one in the red box (box#1)").constraints
    (('dusty', 'no'), ('inside', 'box#1'), ('size', 'large'))
    """
    if not (request := _REQUEST.fullmatch(phrase.lower())):
        return None
    words = re.findall(r"[\w-]+", (request["adjectives"] or "").replace("not ", "not-"))
    # An unknown adjective is kept, so that no object fits it.
    constraints = [_REQUEST_ADJECTIVES.get(word, (word, True)) for word in words]
    if request["holder"]:
        constraints.append((RELATIONS[request["preposition"]], parse_instance(request["holder"])))
    return _build_step(request["verb"], None if request["noun"] == "one" else request["noun"], constraints)


def convert_request(quest: str, description: dict[str, object], argument: str | None) -> Step:
    verb = argument if quest == "change_state" and argument in _CHANGES else _VERB_OF_QUEST.get(quest)
    if verb is None:
        raise InputError(f"`utterance` is not one of HandMeThat's requests: {brief((quest, argument))}")
    noun = next(filter(None, map(description.get, _NOUN_KEYS)), None)
    constraints = [
        (FLUENT_OF_STATE.get(key, key), value) for key, value in description.items() if key not in _NOUN_KEYS
    ]
    return _build_step(verb, noun if isinstance(noun, str) else None, constraints)


def _build_step(verb: str, noun: str | None, constraints: Iterable[tuple[str, object]]) -> Step:
    args = check_args((_VERB_SYNONYMS.get(verb, verb), noun.lower() if noun else "something"))
    pairs = (check_args((name, _format_value(value))) for name, value in constraints)
    return Step("request", args, constraints=tuple(sorted(pairs)))


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)
