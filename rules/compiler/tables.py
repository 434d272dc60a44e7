"""The layout of a compiled model: one record of flat arrays.

A kernel takes the record as a single pointer, so calls are cheap and one compilation serves every model.

Predicates have one numbering: actions, the unknown action, intentions, mental events, fluents, `idle`, and
times of day. An object id is `serial * limits.KINDS + kind`; serial 0 denotes the kind itself, and kind 0 an
undeclared kind. In an argument pattern, 0 matches anything and -1 - n is variable n.
"""

from rules import limits
from rules.compiler.records import (
    FloatVector,
    Int16,
    Int32,
    IntVector,
    Matrix,
    Record,
    UInt8,
    Vector,
    with_shape,
)
from rules.events import MAX_ARGS

NONE = -1
ADD, MULTIPLY, PREFER = range(3)

# A body's owner is the latent state that its conditions read: none, any, or intention n (FIRST_INTENTION + n).
SHARED, EVERY_STATE, FIRST_INTENTION = range(3)

INITIAL_STEP = 0  # an intention's step before its first action; afterwards the step is 1 + an action
HEADS = limits.ACTIONS + 1 + limits.LATENT_TYPES
LITERALS = 3 * limits.RULES
BODY_TESTS = 3
TESTS = 1 + LITERALS
GROUPS = (limits.ACTIONS + 2) * (limits.LATENT_TYPES + FIRST_INTENTION)
PREDICATES = HEADS + limits.FLUENTS + 1 + limits.TIMES_OF_DAY


class LiteralRow(Record):
    predicate: Int32
    args: IntVector = with_shape(MAX_ARGS)
    negated: bool
    min_lag: Int32  # in actions before the latest one
    max_lag: Int32
    max_age: float
    step: Int32


class GroundTest(Record):
    """A variable-free literal on observed facts, which has the same truth value in every body and state.

    Tests form linked lists by predicate and by the kind at `position`, or 0 if they name no object. Test 0 is
    always true, and terminates a list.
    """

    args: IntVector = with_shape(MAX_ARGS)
    position: Int32
    min_lag: Int32
    max_lag: Int32
    next: Int32
    max_age: float


class BodyRow(Record):
    tests: IntVector = with_shape(BODY_TESTS)
    negated: Vector[UInt8] = with_shape(BODY_TESTS)
    step: Int32  # the required step of the owning intention
    first_literal: Int32
    end_literal: Int32
    first_rule: Int32
    end_rule: Int32
    exported: Int32  # bit mask of the variables that the heads use


class RuleRow(Record):
    effect: Int32
    head: Int32
    args: IntVector = with_shape(MAX_ARGS)
    constrained: bool
    statement: Int32


class SoftRelationRow(Record):  # see rules.matching
    first: Int32
    second: Int32
    ordered: bool
    limit: float
    soft: float


class ExcitationRule(Record):
    """A rule on decayed match counts. It owns a range of rows, one for each partial match."""

    rule: Int32
    body: Int32
    decay: float
    first_row: Int32
    end_row: Int32
    n_terms: Int32
    n_kernels: Int32
    predicate: IntVector = with_shape(limits.TERMS)
    args: Matrix[Int32] = with_shape(limits.TERMS, MAX_ARGS)
    needs: IntVector = with_shape(limits.TERMS)  # bit mask of the terms that must precede each term
    span: Matrix[float] = with_shape(limits.TERMS, limits.TERMS)  # maximum delay from term i to term j
    keep_times: Vector[UInt8] = with_shape(1 << limits.TERMS)  # by mask: the times that later terms read
    keep_variables: Vector[UInt8] = with_shape(1 << limits.TERMS)
    reach: FloatVector = with_shape(limits.TERMS)  # the age beyond which a term's time has no effect
    kernels: Vector[SoftRelationRow] = with_shape(limits.KERNELS)


class PlanNodeRow(Record):
    first_edge: Int32
    end_edge: Int32
    complete: bool


class PlanEdgeRow(Record):
    action: Int32
    args: IntVector = with_shape(MAX_ARGS)
    target: Int32
    is_required: bool
    is_skip: bool
    fraction: float


class ArgumentLink(Record):
    """Maps an action's arguments to an intention's, for completions and for binding without a plan."""

    args: IntVector = with_shape(MAX_ARGS)
    p: float


class LatentType(Record):
    """An intention or a mental event."""

    arity: Int32
    start_node: Int32
    plan_statement: Int32
    plan_rate: float
    termination_rate: float
    reactivation_p: float  # `done` is cleared when the intention's probability reaches this value
    excludes: Vector[UInt8] = with_shape(limits.LATENT_TYPES)
    after_done: FloatVector = with_shape(limits.LATENT_TYPES)
    first_done: Int32
    end_done: Int32
    step_after: Vector[Int16] = with_shape(limits.ACTIONS + 1)
    n_relevant_actions: Int32  # those whose step or completion differs from the unknown action's
    actions: Vector[Int16] = with_shape(limits.ACTIONS)  # the relevant ones first
    completion: IntVector = with_shape(limits.ACTIONS + 1)
    binding: IntVector = with_shape(limits.ACTIONS + 1)
    multiplier: FloatVector = with_shape(limits.CELLS)  # on the action hazard (`tempo`)


class ModelTables(Record):
    n_actions: int
    n_intentions: int
    n_latent_types: int
    n_kinds: int
    n_types: int
    n_predicates: int
    n_excitation_rules: int
    n_latent_rows: int
    n_hard_latent_rows: int  # those without soft relations, which come first
    n_rows: int
    n_cells: int
    first_cell: int
    n_times: int
    n_statements: int
    idle: int
    max_active: int  # `focus`
    hypotheses: int
    width: int  # the number of values in a hypothesis
    widest_cell: float
    lead_in: float
    resolution: float
    base_action_rate: float  # `pace`; if positive, the model is factorized
    inverse_temperature: float  # `trust`
    calibration_weight: float  # `hints`
    calibrated: bool
    terminations_only: bool  # between actions, the only transition is the termination of the one intention
    has_exclusions: bool
    has_skip_edges: bool
    drop: float
    confuse: float
    false_alarms: float
    base: FloatVector = with_shape(HEADS)
    weight: FloatVector = with_shape(limits.RULES)
    arity: IntVector = with_shape(limits.ACTIONS + 1)
    types: Matrix[Int32] = with_shape(limits.ACTIONS + 1, MAX_ARGS)
    known: Matrix[UInt8] = with_shape(limits.TYPES, limits.KINDS)
    n_known: IntVector = with_shape(limits.TYPES)
    # Bodies are sorted by family (intensities, each action's preferences, calibration), then by owner.
    first_body: IntVector = with_shape(GROUPS + 1)
    bodies: Vector[BodyRow] = with_shape(limits.RULES)
    gates: IntVector = with_shape(limits.RULES)  # by body, a test that is a necessary condition
    first_test: Matrix[Int32] = with_shape(PREDICATES, limits.KINDS)
    tested_lags: IntVector = with_shape(PREDICATES)  # 1 + the largest `max_lag` of its tests; 0 without tests
    tested_args: IntVector = with_shape(PREDICATES)
    tests: Vector[GroundTest] = with_shape(TESTS)
    literals: Vector[LiteralRow] = with_shape(LITERALS)
    rules: Vector[RuleRow] = with_shape(limits.RULES)
    excitation_rules: Vector[ExcitationRule] = with_shape(limits.EXCITATION_RULES)
    first_mention: IntVector = with_shape(HEADS + 1)
    mentions: IntVector = with_shape(limits.EXCITATION_RULES * limits.TERMS)
    row_rule: IntVector = with_shape(limits.ROWS)
    nodes: Vector[PlanNodeRow] = with_shape(limits.PLAN_NODES)
    edges: Vector[PlanEdgeRow] = with_shape(limits.PLAN_EDGES)
    links: Vector[ArgumentLink] = with_shape(limits.RULES)
    latent_types: Vector[LatentType] = with_shape(limits.LATENT_TYPES)
    cell_end: FloatVector = with_shape(limits.CELLS)
    multiplier_after: Matrix[float] = with_shape(limits.ACTIONS + 1, limits.CELLS)
    multiplier_idle: FloatVector = with_shape(limits.CELLS)
    multiplier_starting: FloatVector = with_shape(limits.CELLS)
    # The first of the trailing SHARED bodies that read the time of day; NONE unless all only scale whole heads.
    first_timed: int
    time_tests: IntVector = with_shape(limits.TIMES_OF_DAY)
    times_of_day: Matrix[float] = with_shape(limits.TIMES_OF_DAY, 2)
