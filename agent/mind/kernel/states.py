"""Discrete states, interned so that hypotheses compare by id. State 0 is the one under construction."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import FINISHED, MAX_STATES, DiscreteState, HashBucket, IntentionSlot
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector, Vector
from rules.compiler.tables import INITIAL_STEP, NONE, ModelTables
from rules.events import MAX_ARGS

DRAFT = 0


@kernel
def combine_hash(key: int, value: int) -> int:
    """One step of a 64-bit hash. Colliding keys are treated as equal, which is negligible at this width."""
    key = (key ^ value) * 0x2545F4914F6CDD1D
    return key ^ (key >> 29 & 0x7FFFFFFFF)


@kernel
def find_bucket(buckets: Vector[HashBucket], mask: int, stamp: int, key: int) -> HashBucket:
    """Return the bucket that holds `key`, or a free one. Buckets with another `stamp` are free."""
    i = key & mask
    while buckets[i].stamp == stamp and buckets[i].key != key:
        i = (i + 1) & mask
    return buckets[i]


@kernel
def allocate_stamp(workspace: Workspace) -> int:
    workspace.stamp += 1
    return workspace.stamp


@kernel
def clear_states(workspace: Workspace) -> None:
    workspace.states.n, workspace.states.stamp = 1, allocate_stamp(workspace)
    workspace.forecast.n_exposed = 0
    workspace.rates.stale = True


@kernel
def intern_draft(workspace: Workspace) -> int:
    """Return the id of the DRAFT state, or NONE if it is new and the table is full."""
    states = workspace.states
    draft = states.items[DRAFT]
    key = combine_hash(1, draft.n)
    for i in range(draft.n):
        slot = draft.slots[i]
        key = combine_hash(key, slot.intention + (slot.step << 12) + ((slot.position - FINISHED) << 24))
        for j in range(0, MAX_ARGS, 2):
            key = combine_hash(key, slot.bound[j] + (slot.bound[j + 1] << 31))
    bucket = find_bucket(states.buckets, 2 * MAX_STATES - 1, states.stamp, key)
    if bucket.stamp != states.stamp:
        if states.n == MAX_STATES:
            return NONE
        bucket.stamp, bucket.key, bucket.index = states.stamp, key, states.n
        states.items[states.n] = draft
        rates = workspace.rates.by_state[states.n]
        rates.epoch = NONE
        rates.pending_exposure = rates.total_exposure = 0.0
        states.n += 1
    return bucket.index


@kernel
def intern_idle_state(workspace: Workspace) -> int:
    workspace.states.items[DRAFT].n = 0
    return intern_draft(workspace)


@kernel
def copy_to_draft(workspace: Workspace, state: DiscreteState) -> DiscreteState:
    workspace.states.items[DRAFT] = state
    return workspace.states.items[DRAFT]


@kernel
def remove_slot(state: DiscreteState, index: int) -> None:
    state.n -= 1
    for i in range(index, state.n):
        state.slots[i] = state.slots[i + 1]


@kernel
def can_start(model: ModelTables, state: DiscreteState, intention: int) -> bool:
    """Whether `intention` is inactive, and fits within `max_active` once those it excludes are removed."""
    remaining = 0
    for i in range(state.n):
        if state.slots[i].intention == intention:
            return False
        remaining += not model.latent_types[intention].excludes[state.slots[i].intention]
    return remaining < model.max_active


@kernel
def add_intention(model: ModelTables, state: DiscreteState, intention: int) -> IntentionSlot:
    """Remove the intentions that it excludes, and return its slot."""
    latent = model.latent_types[intention]
    for i in range(state.n - 1, -1, -1):
        if latent.excludes[state.slots[i].intention]:
            remove_slot(state, i)
    i = state.n
    while i > 0 and state.slots[i - 1].intention > intention:
        state.slots[i] = state.slots[i - 1]
        i -= 1
    state.n += 1
    slot = state.slots[i]
    slot.intention, slot.position, slot.step = intention, latent.start_node, INITIAL_STEP
    fill_vector(slot.bound, 0, MAX_ARGS)
    return slot


@kernel
def follow_edge(model: ModelTables, slot: IntentionSlot, edge: int) -> None:
    node = model.edges[edge].target
    slot.position = FINISHED if model.nodes[node].first_edge == model.nodes[node].end_edge else node


@kernel
def get_onset_column(model: ModelTables, slot: int) -> int:
    """The index of a slot's onset time in a hypothesis's values. Its support is in the next column."""
    return model.n_latent_rows + model.n_intentions + 2 * slot


@kernel
def copy_slot_values(
    model: ModelTables, old: DiscreteState, new: DiscreteState, source: FloatVector, target: FloatVector
) -> None:
    """Copy the onset time and support of each intention in both states to its slot in `new`."""
    for j in range(new.n):
        for i in range(old.n):
            if old.slots[i].intention == new.slots[j].intention:
                copy_vector(target[get_onset_column(model, j) :], source[get_onset_column(model, i) :], 2)
