"""The tracker's output messages. Each type's `kind` is the topic level under which it is published."""

from typing import ClassVar, Literal

from msgspec import Struct


class Next(Struct, gc=False):
    """The next action: the likeliest one with its arguments, the median time, and each action's probability."""

    action: str
    args: tuple[str, ...]
    t: float
    p: dict[str, float]


class Step(Struct, gc=False):
    """One action on the likeliest path ahead; `p` is its probability given the steps before it."""

    action: str
    args: tuple[str, ...]
    t: float
    p: float


class NeedSummary(Struct, gc=False):
    """An action that the person will begin, between the lead time and the horizon, with probability `p`."""

    action: str
    args: tuple[str, ...]
    p: float
    t: float


class SkippedStep(Struct, gc=False):
    """A required step of an intention's plan that the person passed over at `t`, with probability `p`."""

    action: str
    args: tuple[str, ...]
    intention: str
    t: float
    p: float


class NextIntention(Struct, gc=False):
    """The mental event likeliest to occur next, and the probability that it precedes the next action."""

    intention: str
    p: float


class Backtracking(Struct, frozen=True, gc=False):
    rounds: int
    stable: bool


class Cell(Struct, gc=False):
    """The smoothed probability that each mental event occurred between `t` and `until`."""

    t: float
    until: float
    p: dict[str, float]


class Path(Struct, gc=False):
    """Where the person may go: [x, y] in metres, every `step` seconds after the belief's time."""

    p: float
    step: float
    points: list[tuple[float, float]]


class Belief(Struct, omit_defaults=True, gc=False):
    kind: ClassVar[str] = "belief"

    stream: str
    t: float
    cause: Literal["event", "tick"]
    intentions: dict[str, float]
    next: Next
    next_intention: NextIntention | None
    intensity: dict[str, float]
    fluents: dict[str, float]
    backtracking: Backtracking
    stale: bool = False
    grid: list[Cell] | None = None
    rules: dict[str, float] | None = None
    ahead: list[Step] | None = None
    paths: list[Path] | None = None
    needs: list[NeedSummary] | None = None
    skipped: list[SkippedStep] | None = None
    surprise: float | None = None
    paused: bool = False


class Evidence(Struct, omit_defaults=True, gc=False):
    """An observed action."""

    t: float
    action: str
    id: str | None = None


class Reason(Struct, omit_defaults=True, gc=False):
    """A rule's text, and the observed actions that it explains or follows from.

    For an assist it also has the rule's line, each condition's probability, and a sentence.
    """

    rule: str
    events: list[Evidence]
    line: int | None = None
    conditions: dict[str, float] | None = None
    text: str | None = None


class Intention(Struct, omit_defaults=True, gc=False):
    kind: ClassVar[str] = "intention"

    stream: str
    t: float
    id: str
    state: Literal["started", "completed", "retracted"]
    intention: str
    p: float
    since: float
    active: list[str]
    because: list[Reason]
    reason: str | None = None
    sent: float | None = None
    model: str | None = None
    skipped: list[SkippedStep] | None = None


class AssistAlternative(Struct, gc=False):
    """Other arguments that the assist could have had, and the probability that they are needed."""

    args: tuple[str, ...]
    p: float


class Assist(Struct, omit_defaults=True, gc=False):
    kind: ClassVar[str] = "assist"

    stream: str
    t: float
    id: str
    state: Literal["start", "cancel", "done"]
    assist: str
    name: str
    args: tuple[str, ...]
    intention: str | None
    p: float
    needed_at: float
    ttl: float
    reason: str | None = None
    sent: float | None = None
    intention_p: float | None = 0.0  # the default only lets a stored message without the field load
    model: str | None = None
    alternatives: list[AssistAlternative] | None = None
    because: list[Reason] | None = None


Message = Belief | Intention | Assist
