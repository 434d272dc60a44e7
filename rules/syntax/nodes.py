"""The syntax tree of a rule file. Equality ignores source locations and comments."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import pi
from typing import Literal

from msgspec import Struct

FORMAT = 1


@dataclass(frozen=True, slots=True)
class SourceLocation:
    line: int = 0
    column: int = 0


class Variable(Struct, frozen=True):
    """Not a dataclass, whose hash and equality are slow."""

    name: str


ANY = Variable("_")
Argument = str | Variable
SELF = "self"  # the stream's own person, as the actor of an action


@dataclass(frozen=True, slots=True)
class Atom:
    """A name with arguments. Written without brackets it has none, and matches any."""

    name: str
    args: tuple[Argument, ...] = ()
    location: SourceLocation = field(default=SourceLocation(), compare=False, repr=False)

    @property
    def variables(self) -> list[Variable]:
        return [arg for arg in self.args if isinstance(arg, Variable) and arg != ANY]


ANY_ACTION = Atom("_")
NO_INTENTION = ANY_ACTION  # as the head of a hint, written `idle`

TermKind = Literal[
    "atom", "then", "before", "after", "equal", "within",
    "during", "starting", "idle", "done", "last", "earlier", "time", "next", "unequal",
    "need", "skipped", "inactivity", "requested",
]  # fmt: skip
ORDERS = ("then", "before", "after", "equal")


@dataclass(frozen=True, slots=True)
class Term:
    """One comma-separated part of a body. `during I after A` has the atoms (I, A)."""

    kind: TermKind
    atoms: tuple[Atom, ...] = ()
    negated: bool = False
    seconds: float | None = None
    actions: int | None = None
    minutes: tuple[int, int] | None = None
    sides: tuple[Argument, ...] = ()  # of `X != Y`, or the object, holder and place of `requested`
    soft: float | None = None  # in seconds, of its order and its limit
    duration: float | None = None  # of `for`, in seconds

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return (*self.sides, *(arg for atom in self.atoms for arg in atom.args))


@dataclass(frozen=True, slots=True)
class Steps:
    """A part of a plan: one step, or parts in order, in any order, as a choice, or under ?, + or *."""

    kind: Literal["step", "order", "any_order", "choice", "?", "+", "*"]
    parts: tuple[Steps, ...] = ()
    atom: Atom | None = None
    weight: float | None = None


@dataclass(frozen=True, slots=True)
class Slope:
    """The absolute mean rate of change of `signal` over the last `seconds`."""

    signal: str
    seconds: float


@dataclass(frozen=True, slots=True)
class Share:
    """The running share of time in which all `conditions` held. `seconds` is its time constant."""

    conditions: tuple[Comparison, ...]
    seconds: float


@dataclass(frozen=True, slots=True)
class Comparison:
    signal: str | Slope | Share
    operator: str
    value: float
    unit: str = ""
    seconds: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Statement:
    location: SourceLocation = field(default=SourceLocation(), compare=False, repr=False)
    heading: str = field(default="", compare=False, repr=False)  # the comment lines above it
    note: str = field(default="", compare=False, repr=False)  # the trailing comment


@dataclass(frozen=True, slots=True)
class Declaration(_Statement):
    """Names of one sort; each atom's arguments are its types."""

    sort: Literal["action", "mental", "intention", "fluent"]
    atoms: tuple[Atom, ...]
    lasts: float | None = None
    threshold: float | None = None


@dataclass(frozen=True, slots=True)
class Kinds(_Statement):
    type: str
    kinds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Setting(_Statement):
    name: str
    value: float | str


@dataclass(frozen=True, slots=True)
class Noise(_Statement):
    drop: float = 0.0
    confuse: float = 0.0
    false: float = 0.0


@dataclass(frozen=True, slots=True)
class Exclusive(_Statement):
    intentions: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Rule(_Statement):
    """Adds to an intensity or multiplies it; or weighs arguments, the published belief or a completion."""

    effect: Literal["add", "multiply", "prefer", "hint", "end"]
    head: Atom
    body: tuple[Term, ...] = ()
    weight: float | None = None
    decay: float | None = None
    frozen: bool = False


@dataclass(frozen=True, slots=True)
class Plan(_Statement):
    head: Atom
    steps: Steps
    weight: float | None = None
    frozen: bool = False


@dataclass(frozen=True, slots=True)
class Completion(_Statement):
    action: Atom
    intention: Atom
    weight: float | None = None
    frozen: bool = False


@dataclass(frozen=True, slots=True)
class Tempo(_Statement):
    """A step function of the time since the last action: one more factor than edges."""

    scope: Literal["always", "after", "during", "idle", "starting"]
    subject: Atom | None
    factors: tuple[float, ...]
    edges: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Effect(_Statement):
    """`body` is read just before the action. `actor` is what follows `by`."""

    action: Atom
    initiates: bool
    fluent: Atom
    weight: float | None = None
    body: tuple[Term, ...] = ()
    actor: Argument = ANY


@dataclass(frozen=True, slots=True)
class Derived(_Statement):
    fluent: Atom
    body: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Unique(_Statement):
    """For each value of their variables, starting one of these fluents ends the others."""

    fluents: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Shared(_Statement):
    fluents: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Resources(_Statement):
    names: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Initially(_Statement):
    fluent: Atom
    weight: float | None = None


@dataclass(frozen=True, slots=True)
class SignalFluent(_Statement):
    fluent: Atom
    start: Comparison
    stop: Comparison | None = None


@dataclass(frozen=True, slots=True)
class AssistRule(_Statement):
    head: Atom
    body: tuple[Term, ...]
    ttl: float | None = None
    cooldown: float | None = None
    using: tuple[Atom, ...] = ()
    lead_time: float | None = None
    timeout: float | None = None
    retries: float | None = None
    priority: float | None = None


@dataclass(frozen=True, slots=True)
class LearnedNeed(_Statement):
    """`need action` is forecast by the weights in `file`, which lies beside the rule file."""

    action: Atom
    horizon: float
    lead_time: float
    file: str
    hash: str
    frozen: bool = False  # its counts do not learn from live streams


@dataclass(frozen=True, slots=True)
class LearnedRequest(_Statement):
    """`requested` is inferred by the weights in `file`, which lies beside the rule file or is a pack's."""

    file: str
    hash: str


Quantity = tuple[float, str]  # with its unit
Point = tuple[float, float]  # in metres


@dataclass(frozen=True, slots=True)
class Spatial(_Statement):
    """A relation's kernel. The atom's arguments are the kinds and instances that it is computed for."""

    relation: Atom
    edge: Quantity | None = None
    soft: Quantity | None = None
    within: Quantity | None = None
    frozen: bool = False


@dataclass(frozen=True, slots=True)
class Landmark(_Statement):
    name: str
    point: Point


@dataclass(frozen=True, slots=True)
class Zone(_Statement):
    name: str
    corners: tuple[Point, ...]


@dataclass(frozen=True, slots=True)
class Onset(_Statement):
    """The action is observed when the relation becomes true."""

    relation: Atom
    action: Atom


Statement = (
    Declaration | Kinds | Setting | Noise | Exclusive | Rule | Plan | Completion
    | Tempo | Effect | Initially | Derived | Unique | Shared | SignalFluent | AssistRule | Resources
    | Spatial | Landmark | Zone | Onset | LearnedNeed | LearnedRequest
)  # fmt: skip

SECONDS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
SI_UNITS = SECONDS | {
    "": 1.0,
    "m": 1.0,
    "m/s": 1.0,
    "m/s2": 1.0,
    "km/h": 1 / 3.6,
    "mph": 0.44704,
    "deg": pi / 180,
}


def list_step_atoms(steps: Steps) -> list[Atom]:
    """Return every action that a plan mentions, in the order written."""
    return [steps.atom] if steps.atom else [atom for part in steps.parts for atom in list_step_atoms(part)]


def substitute_variables(term: Term, values: Mapping[Variable, str]) -> Term:
    """Return `term` with each variable that has a value replaced by it."""

    def substitute_arguments(args: tuple[Argument, ...]) -> tuple[Argument, ...]:
        return tuple(values.get(arg, arg) if isinstance(arg, Variable) else arg for arg in args)

    atoms = tuple(Atom(atom.name, substitute_arguments(atom.args)) for atom in term.atoms)
    return replace(term, atoms=atoms, sides=substitute_arguments(term.sides))
