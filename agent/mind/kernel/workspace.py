"""The preallocated record that kernels mutate, with one nested record for each stage."""

from agent.mind.kernel.layout import (
    FLUENT_ROWS,
    IN_ITEMS,
    ITEM_SIZE,
    LITERAL_CACHE_SIZE,
    MAX_CANDIDATES,
    MAX_CHILDREN,
    MAX_EVENT_ALTERNATIVES,
    MAX_FACTS,
    MAX_INSTANCES,
    MAX_LINKS,
    MAX_LIST,
    MAX_SERIALS,
    MAX_STATES,
    MAX_WIDTH,
    PATH_LENGTH,
    ActionBranch,
    BodyMatch,
    CachedLiteral,
    DiscreteState,
    FactorOverlap,
    FactRow,
    FilterClock,
    FiredFactor,
    HashBucket,
    HypothesisGroup,
    HypothesisSet,
    JumpList,
    LatentTransition,
    LatticeLayer,
    LatticeLink,
    ObservedAlternative,
    OutputSummary,
    PartialMatch,
    PosteriorRow,
    PredictedStep,
    RateTerm,
    StateRates,
    VariableBinding,
)
from rules import limits
from rules.compiler.records import FloatVector, IntVector, Matrix, Record, Vector, with_shape
from rules.compiler.tables import GROUPS, HEADS, PREDICATES, TESTS
from rules.events import MAX_ARGS
from rules.limits import LATENT_TYPES


class RequestWorkspace(Record):
    """Written by the caller."""

    event: FloatVector = with_shape(IN_ITEMS + ITEM_SIZE * (MAX_EVENT_ALTERNATIVES + 2 * MAX_FACTS))
    min_posterior: float  # less likely intentions get no row in the output
    rising_bounds: FloatVector = with_shape(LATENT_TYPES)  # by intention, for `rise_time`
    falling_bounds: Matrix[float] = with_shape(LATENT_TYPES, 2)  # by intention, for `fall_time`


class HypothesisWorkspace(Record):
    sets: Vector[HypothesisSet] = with_shape(2)  # parents and children
    current: int
    buckets: Vector[HashBucket] = with_shape(2 * MAX_CHILDREN)
    stamp: int
    precision: float  # of the rounding that decides which counts merge
    min_weight: float
    child_values: FloatVector = with_shape(MAX_WIDTH)  # of the child under construction
    ranking: FloatVector = with_shape(MAX_CHILDREN)
    mask_sums: FloatVector = with_shape(1 << limits.TERMS)
    published_weights: FloatVector = with_shape(MAX_CHILDREN)


class StateTable(Record):
    items: Vector[DiscreteState] = with_shape(MAX_STATES)
    n: int
    stamp: int
    buckets: Vector[HashBucket] = with_shape(2 * MAX_STATES)
    retained: Vector[DiscreteState] = with_shape(limits.HYPOTHESES)  # while the table is compacted


class MatchWorkspace(Record):
    facts: Vector[FactRow] = with_shape(FLUENT_ROWS + MAX_FACTS)
    newest: IntVector = with_shape(PREDICATES)  # the head of each predicate's linked list of facts
    older: IntVector = with_shape(FLUENT_ROWS + MAX_FACTS)
    time_mask: int  # the times of day that hold
    stack: Vector[VariableBinding] = with_shape(limits.CONDITIONS + 2)
    cursor: IntVector = with_shape(limits.CONDITIONS + 2)
    groundings: Vector[VariableBinding] = with_shape(MAX_FACTS)
    latest_grounding: int  # the index of the one that was added or combined last
    solve_count: int
    literal_args: IntVector = with_shape(MAX_ARGS)
    literal_cache: Vector[CachedLiteral] = with_shape(LITERAL_CACHE_SIZE)
    stamp: int
    tests: FloatVector = with_shape(TESTS)
    true_tests: IntVector = with_shape(TESTS + 1)
    n_true_tests: int
    group_stamp: Vector[int] = with_shape(GROUPS)
    end_passing: IntVector = with_shape(GROUPS)
    passing: IntVector = with_shape(limits.RULES)  # a group's prefiltered bodies, from its `first_body` on
    passing_truth: FloatVector = with_shape(limits.RULES)
    matches: Vector[BodyMatch] = with_shape(MAX_LIST)
    head_args: IntVector = with_shape(MAX_ARGS)


class ExcitationWorkspace(Record):
    rows: Vector[PartialMatch] = with_shape(limits.ROWS)
    jumps: Vector[JumpList] = with_shape(MAX_EVENT_ALTERNATIVES + LATENT_TYPES)  # alternatives, latent types
    pinned: Vector[int] = with_shape(limits.ROWS)  # equal to `pin` for rows that a planned jump uses
    pin: int
    candidates: Vector[PartialMatch] = with_shape(limits.ROWS)
    increments: FloatVector = with_shape(limits.ROWS)
    expected_counts: FloatVector = with_shape(limits.ROWS)
    decay: Matrix[float] = with_shape(4, limits.EXCITATION_RULES)


class ArgumentWeights(Record):
    weights: Matrix[float] = with_shape(MAX_ARGS, MAX_CANDIDATES)
    totals: FloatVector = with_shape(MAX_ARGS)


class ArgumentWorkspace(Record):
    instances: IntVector = with_shape(MAX_INSTANCES)
    n_instances: int
    instance_index: IntVector = with_shape(MAX_SERIALS)
    instances_epoch: int
    prior: Matrix[float] = with_shape(limits.TYPES, MAX_CANDIDATES)
    prior_epoch: Vector[int] = with_shape(limits.TYPES)
    levels: Vector[ArgumentWeights] = with_shape(2)  # for all states, and for one state
    level: int
    cache_key: int
    preferences: Vector[FiredFactor] = with_shape(MAX_FACTS)
    n_preferences: int
    overlaps: Vector[FactorOverlap] = with_shape(16)
    wildcard: IntVector = with_shape(MAX_ARGS)  # always zero


class RateCache(Record):
    epoch: int
    stale: bool
    by_state: Vector[StateRates] = with_shape(MAX_STATES)  # entry 0 holds the part common to all states
    terms: Vector[RateTerm] = with_shape(MAX_LIST)
    n_terms: int
    fired: Vector[FiredFactor] = with_shape(MAX_LIST)
    n_fired: int
    transitions: Vector[LatentTransition] = with_shape(MAX_LIST)
    n_transitions: int


class PredictWorkspace(Record):
    excitation_rates: FloatVector = with_shape(LATENT_TYPES)
    transition_rates: FloatVector = with_shape(MAX_LIST)
    onset_weights: FloatVector = with_shape(MAX_LIST)  # by transition: relative probability at an action
    mean_values: FloatVector = with_shape(MAX_WIDTH)  # the parent's, averaged over the cell
    child_mean_values: FloatVector = with_shape(MAX_WIDTH)
    groups: Vector[HypothesisGroup] = with_shape(1 + LATENT_TYPES)
    n_groups: int
    group_index: IntVector = with_shape(1 + LATENT_TYPES)
    acted_weights: Matrix[float] = with_shape(limits.CELLS, 1 + LATENT_TYPES)  # by segment and group
    onset_multipliers: FloatVector = with_shape(limits.CELLS)  # by segment
    n_segments: int
    idle_values: FloatVector = with_shape(MAX_WIDTH)


class UpdateWorkspace(Record):
    alternatives: Vector[ObservedAlternative] = with_shape(MAX_EVENT_ALTERNATIVES)
    n_alternatives: int
    label: int
    onset_label: int
    onset_intention: int
    onset_values: FloatVector = with_shape(MAX_WIDTH)
    action_args: IntVector = with_shape(MAX_ARGS)
    tentative_bound: IntVector = with_shape(MAX_ARGS)
    before_completion: DiscreteState
    completion_p: FloatVector = with_shape(limits.ACTIVE_INTENTIONS)
    branches: Vector[ActionBranch] = with_shape(MAX_LIST)
    branch_at_step: IntVector = with_shape(limits.ACTIONS + 2)
    best_statement_weights: FloatVector = with_shape(LATENT_TYPES)
    intention_p: FloatVector = with_shape(LATENT_TYPES)
    log_likelihood: float
    log_action_p: float  # of the latest action, given its time


class CalibrationWorkspace(Record):
    """By class: idle, then each intention."""

    filtered: FloatVector = with_shape(1 + LATENT_TYPES)
    tempered: FloatVector = with_shape(1 + LATENT_TYPES)
    factors: FloatVector = with_shape(1 + LATENT_TYPES)
    corrections: FloatVector = with_shape(1 + LATENT_TYPES)
    max_factor: FloatVector = with_shape(LATENT_TYPES)  # by intention


class ForecastWorkspace(Record):
    action_mass: FloatVector = with_shape(HEADS)
    false_alarm_mass: float
    exposed_states: IntVector = with_shape(MAX_STATES)
    n_exposed: int
    first_latent_p: FloatVector = with_shape(LATENT_TYPES)  # that it is the first transition
    latent_mass: FloatVector = with_shape(LATENT_TYPES)  # its expected count before the next action
    time_mask: int
    rescaled: bool  # whether `time_mask` differs from the one under which rates were computed
    rate_ratios: FloatVector = with_shape(HEADS + LATENT_TYPES)
    present_factors: FloatVector = with_shape(HEADS + LATENT_TYPES)
    future_factors: FloatVector = with_shape(HEADS + LATENT_TYPES)
    present_p: FloatVector = with_shape(LATENT_TYPES)
    future_p: FloatVector = with_shape(LATENT_TYPES)
    rise_time: float
    fall_time: float
    argument_mixture: Matrix[float] = with_shape(MAX_ARGS, MAX_CANDIDATES)
    argument_weights: FloatVector = with_shape(MAX_CANDIDATES)
    assumed_events: IntVector = with_shape(8)
    n_assumed: int
    step: PredictedStep


class WorkspaceSnapshot(Record):
    clock: FilterClock
    epoch: int
    rows: Vector[PartialMatch] = with_shape(limits.ROWS)
    hypotheses: HypothesisSet


class LatticeWorkspace(Record):
    """Links from each hypothesis set to the next, in layers. Filled only while `recording`."""

    recording: bool
    links: Vector[LatticeLink] = with_shape(MAX_LINKS)
    n_links: int
    layers: Vector[LatticeLayer] = with_shape(MAX_LINKS)
    n_layers: int
    final_weights: FloatVector = with_shape(limits.HYPOTHESES)
    n_final_weights: int


class SamplerWorkspace(Record):
    event_rates: FloatVector = with_shape(MAX_LIST)  # by transition, then the action rate
    action_weights: FloatVector = with_shape(MAX_LIST)  # by action, then by rate term
    state: DiscreteState  # at the sampled event


class OutputRecord(Record):
    summary: OutputSummary
    next_args: IntVector = with_shape(MAX_ARGS)
    next_p: FloatVector = with_shape(limits.ACTIONS)
    intensity: FloatVector = with_shape(limits.ACTIONS)
    intention_p: FloatVector = with_shape(LATENT_TYPES)
    done_p: FloatVector = with_shape(LATENT_TYPES)
    best_statements: IntVector = with_shape(LATENT_TYPES)  # by intention: which best explains the action
    path: Vector[PredictedStep] = with_shape(PATH_LENGTH)
    posteriors: Vector[PosteriorRow] = with_shape(limits.ACTIVE_INTENTIONS * limits.HYPOTHESES)
    contributions: FloatVector = with_shape(2 * limits.RULES)


class Workspace(Record):
    clock: FilterClock
    stamp: int
    detail: bool
    request: RequestWorkspace
    hypotheses: HypothesisWorkspace
    states: StateTable
    match: MatchWorkspace
    excitation: ExcitationWorkspace
    arguments: ArgumentWorkspace
    rates: RateCache
    predict: PredictWorkspace
    update: UpdateWorkspace
    calibration: CalibrationWorkspace
    forecast: ForecastWorkspace
    snapshot: WorkspaceSnapshot
    lattice: LatticeWorkspace
    sampler: SamplerWorkspace
    output: OutputRecord
