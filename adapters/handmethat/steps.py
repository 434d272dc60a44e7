"""Converts the simulator's action objects and commands to steps with intentd's action names."""

import re
from collections.abc import Iterable, Iterator
from reprlib import repr as brief
from typing import NamedTuple

from adapters.values import check_args
from rules.errors import InputError

# The only objects whose names carry no number.
_UNNUMBERED = frozenset(
    {"floor", "countertop", "sofa", "bed", "stove", "table", "shelf", "toilet", "cabinet", "bathtub"}
    | {"microwave", "oven", "dishwasher", "refrigerator", "sink", "pool", "human"}
)
_ROBOT_START_LOCATION = "floor"
_MAX_PHRASE_LENGTH = 400

# By simulator name: the action, the argument count, and the indices to keep (0 is the human).
_ACTIONS: dict[str, tuple[str, int, tuple[int, ...]]] = {
    "human-move": ("move_to", 3, (2,)),
    "human-pick-up-at-location": ("pick_up", 3, (1, 2)),
    "human-pick-up-from-receptacle-at-location": ("pick_up", 4, (1, 2)),
    "human-put-inside-location": ("put", 3, (1, 2)),
    "human-put-ontop-location": ("put", 3, (1, 2)),
    "human-put-inside-receptacle-at-location": ("put", 4, (1, 2)),
    "human-put-ontop-receptacle-at-location": ("put", 4, (1, 2)),
    "human-open-location": ("open", 2, (1,)),
    "human-close-location": ("close", 2, (1,)),
    "human-open-receptacle-at-location": ("open", 3, (1,)),
    "human-close-receptacle-at-location": ("close", 3, (1,)),
    "human-toggle-on-location": ("toggle_on", 2, (1,)),
    "human-toggle-off-location": ("toggle_off", 2, (1,)),
    "human-toggle-on-movable-at-location": ("toggle_on", 3, (1,)),
    "human-toggle-off-movable-at-location": ("toggle_off", 3, (1,)),
    "human-heat-obj": ("heat", 3, (1,)),
    "human-cool-obj": ("cool", 3, (1,)),
    "human-slice-obj": ("slice", 4, (1, 2)),
    "human-soak-obj": ("soak", 3, (1,)),
    "human-clean-obj-at-location": ("clean", 4, (1, 2)),
    "human-clean-location": ("clean", 3, (2, 1)),
}


class Step(NamedTuple):
    action: str
    args: tuple[str, ...]
    by_robot: bool = False
    constraints: tuple[tuple[str, ...], ...] = ()  # of a request: each attribute or relation, with its value


class PhraseParser:
    """Maps phrases to actions. `{}` is an object that becomes an argument, `{_}` one that does not."""

    def __init__(self, phrases: dict[str, str]) -> None:
        patterns = (phrase.replace("{}", "(.+?)").replace("{_}", ".+?") for phrase in phrases)
        self._phrases = list(zip(map(re.compile, patterns), phrases.values(), strict=True))

    def parse_phrase(self, text: str) -> tuple[str, tuple[str, ...]] | None:
        if len(text) <= _MAX_PHRASE_LENGTH:
            for pattern, action in self._phrases:
                if match := pattern.fullmatch(text):
                    return action, check_args(tuple(map(parse_instance, match.groups())))
        return None


_COMMANDS = PhraseParser(
    {
        "move to {}": "move_to",
        "pick up {} from {}": "pick_up",
        "pick up {}": "pick_up",
        "put {} (?:into|onto) {}": "put",
        "give {} to human": "give",
        "take {} from human": "take",
        "open {}": "open",
        "close {}": "close",
        "toggle on {}": "toggle_on",
        "toggle off {}": "toggle_off",
        "heat {}": "heat",
        "cool {}": "cool",
        "soak {}": "soak",
        "slice {} with {}": "slice",
        "clean {} with {}": "clean",
    }
)
_NO_ACTION = re.compile(r"(?:look|examine|inventory|help|stop|question)\b")


def parse_instance(phrase: str) -> str:
    """Return the instance that `phrase` names. The simulator omits the number, 0, of a unique object.

    >>> [parse_instance(text) for text in ("rag 2", "large green box (box#1)", "small red box", "sink")]
    ['rag#2', 'box#1', 'box#0', 'sink']
    """
    match phrase.rpartition("(")[2].removesuffix(")").replace("#", " ").split():
        case [*_, kind, number] if number.isdecimal():
            return f"{kind}#{number}"
        case [*_, kind]:
            return kind if kind in _UNNUMBERED else f"{kind}#0"
    raise InputError(f"{brief(phrase)} names no object")


def build_human_step(name: str, arguments: tuple[str, ...]) -> Step:
    """Convert one of the simulator's action objects."""
    if name not in _ACTIONS:
        raise InputError(f"{brief(name)} is not one of HandMeThat's human actions")
    action, count, argument_indices = _ACTIONS[name]
    if len(arguments) != count:
        raise InputError(f"{name} takes {count} arguments, not {len(arguments)}")
    return Step(action, check_args(tuple(arguments[index] for index in argument_indices)))


def parse_robot_commands(commands: Iterable[str]) -> Iterator[Step]:
    """Parse the expert's commands. A pick-up without a location gets the robot's current one."""
    location = _ROBOT_START_LOCATION
    for command in commands:
        if _NO_ACTION.match(command):
            continue
        parsed = _COMMANDS.parse_phrase(command.strip())
        if parsed is None:
            raise InputError(f"{brief(command)} is not one of HandMeThat's robot commands")
        action, args = parsed
        if action == "move_to":
            location = args[0]
        elif action == "pick_up" and len(args) == 1:
            args = (args[0], location)
        yield Step(action, args, by_robot=True)
