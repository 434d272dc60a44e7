"""Capacities, codes and element records of the kernel's arrays."""

from rules import limits
from rules.compiler.records import FloatVector, Int16, Int32, IntVector, Matrix, Record, Vector, with_shape
from rules.compiler.tables import HEADS
from rules.events import MAX_ALTERNATIVES, MAX_ARGS

MAX_EVENT_ALTERNATIVES = 1 + MAX_ALTERNATIVES
MAX_FACTS = 4096
LITERAL_CACHE_SIZE = 4093  # a prime, so that consecutive object ids do not collide
MAX_SERIALS = 32768
MAX_INSTANCES = 512
MAX_STATES = 8192
MAX_CHILDREN = 16384
MAX_CHILD_VALUES = 1 << 20
MAX_LIST = 1 << 17
MAX_LINKS = 1 << 21
MAX_WIDTH = limits.LATENT_ROWS + limits.LATENT_TYPES + 2 * limits.ACTIVE_INTENTIONS + limits.SKIP_DEPTH + 1
MAX_CANDIDATES = limits.KINDS + MAX_INSTANCES
MAX_PRODUCT = 1e15  # bound on a product of factors, so that no rate overflows
PATH_LENGTH = 3
SKIP_CANDIDATES = 4
MAX_SURPRISE = 20.0  # that of an unknown action
LATENT_JUMPS = MAX_EVENT_ALTERNATIVES  # the first latent type's index in `ExcitationWorkspace.jumps`
NEGLIGIBLE_FRACTION = 0.05  # of `min_weight`; a forecast skips the rates of states with less weight

# Rows of `MatchWorkspace.facts`: recent actions, the assumed state's intentions, idle, times of day, fluents.
SLOT_ROWS = limits.HISTORY
IDLE_ROW = SLOT_ROWS + limits.ACTIVE_INTENTIONS
TIME_ROWS = IDLE_ROW + 1
FLUENT_ROWS = TIME_ROWS + limits.TIMES_OF_DAY

# Special plan positions. An ENDING intention is still active at the instant of its last action.
NO_PLAN, ENDING, FINISHED = -1, -2, -3

# Kinds of transition. A MISSED_STEP is a plan step that the recogniser dropped.
NO_TRANSITION, ONSET, MENTAL_EVENT, TERMINATION, MISSED_STEP, ACTION, ONSET_AT_ACTION = range(7)

UNLABELLED, NO_INTENTION = -2, -1

# An encoded event: these fields, then ITEM_SIZE numbers (predicate, args, p) per alternative and fluent update.
IN_T, IN_UTC_OFFSET, IN_LABEL, IN_ONSET, IN_ALTERNATIVES, IN_CHANGES, IN_ITEMS = range(7)
ITEM_SIZE = MAX_ARGS + 2

# Flags of `entry.run_update`.
COMMIT, KEEP_OUTPUT, DETAIL = 1, 2, 4


class SkipCandidate(Record):
    edge: Int32
    bound: IntVector = with_shape(MAX_ARGS)
    weight: float


class SkipLayer(Record):
    """The action at `t` followed a skip edge with probability `p`. The candidates share the total `weight`."""

    t: float
    p: float
    weight: float
    candidates: Vector[SkipCandidate] = with_shape(SKIP_CANDIDATES)


class FilterClock(Record):
    now: float
    last_action_time: float
    grid_origin: float  # the time of the last action, plus the idle seconds skipped since
    utc_offset: float
    last_action: int
    cell: int
    n_actions: int
    n_history_facts: int
    n_fluents: int
    n_hypotheses: int
    skips: Vector[SkipLayer] = with_shape(limits.SKIP_DEPTH)  # the latest action first


class FactRow(Record):
    predicate: Int32
    args: IntVector = with_shape(MAX_ARGS)
    step: Int32
    p: float
    t: float
    serial: int


class IntentionSlot(Record):
    intention: Int32
    position: Int32
    step: Int32
    bound: IntVector = with_shape(MAX_ARGS)


class DiscreteState(Record):
    """A hypothesis's active intentions, sorted by index."""

    n: Int32
    slots: Vector[IntentionSlot] = with_shape(limits.ACTIVE_INTENTIONS)


class PartialMatch(Record):
    mask: Int32  # the matched terms; 0 marks the end of a rule's rows
    bound: IntVector = with_shape(limits.VARIABLES)
    times: FloatVector = with_shape(limits.TERMS)
    count: float  # in a latent row, an upper bound on the count that each hypothesis has in its values


class JumpList(Record):
    """The increments that one event causes: row `target` gains `weight` times the count of row `source`."""

    n: int
    source: IntVector = with_shape(limits.ROWS)
    target: IntVector = with_shape(limits.ROWS)
    weight: FloatVector = with_shape(limits.ROWS)


class RateTerm(Record):
    """One additive term of an intensity."""

    head: Int32
    args: IntVector = with_shape(MAX_ARGS)
    rate: float  # after the factors on the whole head
    total: float  # after the factors on arguments too
    row: Int32
    edge: Int32
    slot: Int32
    latent_type: Int32
    statement: Int32


class FiredFactor(Record):
    head: Int32
    args: IntVector = with_shape(MAX_ARGS)
    constrained: bool
    factor: float
    joint: float  # the product of all factors with this head and these args, in the first of them; else 1
    latent_type: Int32
    statement: Int32


class LatentTransition(Record):
    kind: Int32
    latent_type: Int32
    slot: Int32
    term: Int32
    target: Int32
    rate: float


class StateRates(Record):
    """A discrete state's rates, valid for one epoch of observed facts."""

    epoch: int
    total: float
    constrained: bool
    pending_exposure: float  # not yet added to the forecast's action mass
    total_exposure: float
    first_term: Int32
    first_excitation_term: Int32
    end_term: Int32
    first_fired: Int32
    end_fired: Int32
    first_transition: Int32
    end_transition: Int32
    factor: FloatVector = with_shape(HEADS + limits.LATENT_TYPES)  # on heads, then on completion odds
    rate: FloatVector = with_shape(HEADS)


class HypothesisSet(Record):
    """Each hypothesis has `model.width` values: latent counts, each intention's `done` probability, each slot's
    onset time and support, those of `update.skips`, and in a calibrated model the factor on its published weight."""

    n: int
    state: IntVector = with_shape(MAX_CHILDREN)
    weight: FloatVector = with_shape(MAX_CHILDREN)
    unchanged_weight: FloatVector = with_shape(MAX_CHILDREN)  # with no transition since the forecast began
    acted_weight: FloatVector = with_shape(MAX_CHILDREN)  # that acted after a transition in the same cell
    values: FloatVector = with_shape(MAX_CHILD_VALUES)


class HashBucket(Record):
    stamp: int
    key: int
    index: int


class ObservedAlternative(Record):
    action: Int32
    args: IntVector = with_shape(MAX_ARGS)
    p: float
    posterior: float
    noise_p: float  # its probability among false reports


class ActionBranch(Record):
    term: Int32
    action: Int32
    binds: bool
    density: float
    completion_p: float  # the mean over the actions of a merged branch; else NONE


class VariableBinding(Record):
    truth: float
    bound: IntVector = with_shape(limits.VARIABLES)


class CachedLiteral(Record):
    """The probability that no fact matches a literal with `args`."""

    key: int  # identifies the call of `solve_body`, and the literal's depth in it
    absent: float
    args: IntVector = with_shape(MAX_ARGS)


class BodyMatch(Record):
    first_rule: Int32
    end_rule: Int32
    truth: float
    bound: IntVector = with_shape(limits.VARIABLES)


class FactorOverlap(Record):
    next: Int32
    args: IntVector = with_shape(MAX_ARGS)
    product: float


class HypothesisGroup(Record):
    """The hypotheses with one intention, or none, during an interval."""

    intention: int
    weight: float
    published_weight: float
    active: float  # the fraction of `weight` that still has the intention
    terminated: float
    acted_active: float  # the weight that has acted while the intention was active
    acted_idle: float


class LatticeLink(Record):
    parent: Int32
    child: Int32
    weight: float
    kind: Int16
    latent_type: Int16
    action: Int16


class LatticeLayer(Record):
    end_link: int
    t: float
    until: float


class SampledTransition(Record):
    event: int  # the index of the event that it precedes or, for an action, is
    t: float
    until: float
    kind: Int32
    latent_type: Int32
    action: Int32


class PredictedStep(Record):
    action: Int32
    args: IntVector = with_shape(MAX_ARGS)
    t: float
    p: float
    args_p: FloatVector = with_shape(MAX_ARGS)


PREDICTED_STEP_FORMAT = f"i{MAX_ARGS}i2d{MAX_ARGS}d"  # the same layout for `struct`, which reads it faster


class PosteriorRow(Record):
    """The posterior of one intention with one tuple of arguments."""

    intention: Int32
    args: IntVector = with_shape(MAX_ARGS)
    p: float
    continuing_p: float  # excludes the probability that the latest action completed it
    onset_time: float
    support: float


class OutputSummary(Record):
    n_posteriors: int
    max_intention_p: float
    surprise: float  # of the latest action
    skip_count: float  # the expected number of recent actions that passed over a required step
    next_action: int
    next_time: float
    next_latent_type: int
    next_latent_p: float
    rounds: int  # of forward backtracking
    stable: bool
    rise_time: float  # when, without an action, an intention first reaches its rising bound
    fall_time: float  # when one first drops below a falling bound, or at the latest when the forecast expires


# One stream's clock, facts (history, then fluents), states, values (column 0 is the weight) and partial matches.
type StreamArrays = tuple[
    Vector[FilterClock], Vector[FactRow], Vector[DiscreteState], Matrix[float], Vector[PartialMatch]
]
