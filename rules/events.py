"""The input events of a stream. Adapters create and validate them; the tracker consumes them."""

import re
import unicodedata
from functools import lru_cache

from msgspec import Struct

MAX_ARGS = 4
MAX_ALTERNATIVES = 7
MINUS = "minus_"  # replaces the sign of a negative number in a name

# The soft hyphen, the zero-width space, direction marks, the word joiner and the byte order mark.
_INVISIBLE_CHARACTERS = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))
_DASHES = dict.fromkeys((0x2010, 0x2012, 0x2013, 0x2212), "-")

_GROUND_ARGUMENT = re.compile(r"(?:'((?:[^']|'')+)'|([^,()']*))[,)]")


class _Event(Struct, frozen=True, omit_defaults=True, gc=False):
    stream: str
    t: float


class ActionAlternative(Struct, frozen=True, omit_defaults=True, gc=False):
    """An alternative recognition of an observed action, with probability `p`."""

    action: str
    args: tuple[str, ...] = ()
    p: float = 1.0


class Action(_Event, frozen=True):
    """An observed action. The actor is the stream's person, unless `by` names another."""

    action: str
    args: tuple[str, ...] = ()
    p: float = 1.0
    alternatives: tuple[ActionAlternative, ...] = ()
    until: float | None = None
    by: str | None = None
    id: str | None = None


class Fact(_Event, frozen=True):
    """An observation of a fluent's truth value."""

    fluent: str
    holds: bool
    args: tuple[str, ...] = ()
    p: float = 1.0
    id: str | None = None


class Signals(_Event, frozen=True):
    """Named measurements in SI units. None means that the signal is currently unavailable."""

    signals: dict[str, float | None]


class Heartbeat(_Event, frozen=True):
    """The producer is connected and still observes the person."""

    alive: bool


class End(_Event, frozen=True):
    """The end of an episode, which resets the stream."""

    end: bool
    id: str | None = None


class Feedback(_Event, frozen=True):
    """The robot's report on the assist `id`. `result` is one of FEEDBACK_RESULTS."""

    id: str
    result: str
    eta: float | None = None  # with `accepted`: the seconds that the robot expects to need


class Control(_Event, frozen=True):
    """An operator's command: either assert or deny `intention`, or pause or resume the stream's assists."""

    intention: str | None = None
    args: tuple[str, ...] = ()
    holds: bool | None = None  # set together with `intention`
    paused: bool | None = None


class Label(_Event, frozen=True):
    """The true intention from `t` to `until`. Only learning and evaluation read it."""

    until: float
    intention: str
    args: tuple[str, ...] = ()


Event = Action | Fact | Signals | Heartbeat | End | Feedback | Control | Label

FEEDBACK_RESULTS = ("accepted", "done", "failed", "declined")


def get_effective_time(event: Event) -> float:
    """Return the time at which `event` takes effect: `until` for an action with a duration, else `t`."""
    return event.until if type(event) is Action and event.until is not None else event.t


def get_object_kind(name: str) -> str:
    """Return the kind of the object instance `name`.

    >>> get_object_kind("rag#2")
    'rag'
    """
    return name.partition("#")[0]


def format_ground_atom(name: str, args: tuple[str, ...]) -> str:
    """Format an action, fluent or intention as it appears in messages. Different arguments give different texts.

    >>> print(format_ground_atom("inside", ("rag#2", "sink")), format_ground_atom("has", ("o'neil", "a,b")))
    inside(rag#2,sink) has('o''neil','a,b')
    """
    if not args:
        return name
    text = ",".join(args)
    if "(" in text or ")" in text or "'" in text or ("," in text and text.count(",") >= len(args)):
        text = ",".join(map(quote_argument, args))
    return f"{name}({text})"


def needs_quotes(argument: str) -> bool:
    return "," in argument or "(" in argument or ")" in argument or "'" in argument


def quote_argument(argument: str) -> str:
    return "'" + argument.replace("'", "''") + "'" if needs_quotes(argument) else argument


def parse_ground_atom(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the name and the arguments that `format_ground_atom` made `text` from."""
    name, bracket, listed = text.partition("(")
    matches = _GROUND_ARGUMENT.findall(listed) if bracket else []
    return name, tuple(quoted.replace("''", "'") or plain for quoted, plain in matches)


def normalize_text(text: str) -> str:
    r"""Give one spelling to texts that look alike: NFKC, with single spaces and no invisible characters.

    >>> normalize_text("\uff21nna\xa0 Berg\u200b")
    'Anna Berg'
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE_CHARACTERS)).translate(_DASHES)
    return " ".join(text.split())


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Convert an action, fluent or intention name to snake case.

    >>> {normalize_name(name) for name in ("Pick Up", "pick-up", "PickUp", "pick_up")}
    {'pick_up'}
    >>> normalize_name("floor -1"), normalize_name("floor-1")
    ('floor_minus_1', 'floor_1')
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize_text(name))
    name = re.sub(r"[ \-]+", "_", re.sub(r"(?<![^ _])-(?=[0-9])", MINUS, name)).lower()
    return normalize_text(name)  # A lower-case letter may have a composed form that its capital lacks.
