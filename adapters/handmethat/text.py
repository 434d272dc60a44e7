"""Parses the simulator's text, in any of its three spellings, into steps, observations and episode markers."""

import re
from collections.abc import Iterator
from enum import Enum

from adapters.handmethat.requests import parse_request
from adapters.handmethat.scenes import DESCRIPTION, Observation, parse_description
from adapters.handmethat.steps import PhraseParser, Step
from rules.errors import InputError


class Marker(Enum):
    WELCOME = "Welcome to the world"
    HISTORY = "The human agent has taken"
    NO_HISTORY = "You cannot see whether the human"
    RECALL = "Recall your task"
    TURN = "Now it is your turn"
    GOAL = "You reach the goal"
    STOP = "You stop the game"


_HUMAN_PHRASES = PhraseParser(
    {
        "moves to the {}": "move_to",
        "picks up the {} from the {} at the {_}": "pick_up",
        "picks up the {} at the {}": "pick_up",
        "puts the {} (?:into|on) the {}": "put",
        "opens the {}(?: at the {_})?": "open",
        "closes the {}(?: at the {_})?": "close",
        "toggles the {} on(?: at the {_})?": "toggle_on",
        "toggles the {} off(?: at the {_})?": "toggle_off",
        "heats the {} up with the {_}": "heat",
        "cools the {} down in the {_}": "cool",
        "slices up the {} with the {} at the {_}": "slice",
        "makes the {} soaked in the {_}": "soak",
        "cleans up the {} with the {}(?: at the {_})?": "clean",
    }
)
_ROBOT_PHRASES = PhraseParser(
    {
        "move from the {_} to the {}": "move_to",
        "pick up the {} from the {}(?: at the {_})?": "pick_up",
        "put the {} (?:into|on) the {}(?: at the {_})?": "put",
        "give the {} to human": "give",
        "take the {} from human": "take",
        "open the {}(?: at the {_})?": "open",
        "close the {}(?: at the {_})?": "close",
        "toggle the {} on(?: at the {_})?": "toggle_on",
        "toggle the {} off(?: at the {_})?": "toggle_off",
        "heat the {} up with the {_}": "heat",
        "cool the {} down with the {_}": "cool",
        "make the {} soaked in the {_}": "soak",
        "slice up the {} with the {}(?: at the {_})?": "slice",
        "clean up the {} with the {}(?: at the {_})?": "clean",
    }
)

_SENTENCE = re.compile(
    rf"\b(?:(?P<mark>{'|'.join(mark.value for mark in Marker)})"
    r"|(?P<actor>Human(?! is )"
    r"|You(?= (?:move|pick|put|give|take|open|close|toggle|heat|cool|make|slice|clean) ))"
    r" (?P<phrase>[^.\n]*)(?P<stop>\.?))"
)
_SENTENCE_OR_DESCRIPTION = re.compile(f"{_SENTENCE.pattern}|{DESCRIPTION}")
# Prefixes of other output: descriptions, failures, answers to questions and the lines of the help text.
_OTHER_OUTPUT = re.compile(
    r"(?:You|I|Now|On|In|The|Human|Not|Yes|No|Inside|Put it)\b|question:|[a-z ]+\[[A-Z]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read_text(text: str) -> Iterator[Step | Observation | Marker]:
    """Skip other sentences. Raises InputError for a step that cannot be parsed."""
    for sentence in _SENTENCE_OR_DESCRIPTION.finditer(_normalize_text(text)):
        if sentence["mark"]:
            yield Marker(sentence["mark"])
        elif not sentence["actor"]:
            yield from parse_description(sentence)
        elif not sentence["stop"]:
            raise InputError(f"{sentence[0][:80]!r} has no full stop: send whole sentences")
        elif step := (_parse_human_step if sentence["actor"] == "Human" else _parse_robot_step)(
            sentence["phrase"]
        ):
            yield step
        else:
            raise InputError(f"{sentence[0][:80]!r} is not one of HandMeThat's sentences")


def is_simulator_text(text: str) -> bool:
    text = _normalize_text(text).strip()
    return bool(not text or _OTHER_OUTPUT.match(text) or _SENTENCE.search(text))


def starts_with_simulator_text(line: str) -> bool:
    return _SENTENCE.match(_normalize_text(line)) is not None


def _normalize_text(text: str) -> str:
    """Remove ANSI colours and collapse whitespace, either of which would prevent a match."""
    return "\n".join(" ".join(line.split()) for line in _COLOUR.sub("", text).splitlines())


def _parse_human_step(phrase: str) -> Step | None:
    return parse_request(phrase) or _parse_step(_HUMAN_PHRASES, phrase, by_robot=False)


def _parse_robot_step(phrase: str) -> Step | None:
    return _parse_step(_ROBOT_PHRASES, phrase, by_robot=True)


def _parse_step(phrases: PhraseParser, phrase: str, by_robot: bool) -> Step | None:
    parsed = phrases.parse_phrase(phrase)
    if parsed is None:
        return None
    action, args = parsed
    # For a location the simulator swaps target and tool: "cleans up the rag 0 with the oven".
    is_swapped = action == "clean" and "#" not in args[1]
    return Step(action, args[::-1] if is_swapped else args, by_robot)
