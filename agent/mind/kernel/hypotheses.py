"""The weighted hypotheses. A pass branches one set (the parents) into the other, merging similar children."""

import math

from agent.mind.kernel.jit import inline_kernel, kernel
from agent.mind.kernel.layout import (
    FINISHED,
    MAX_CHILD_VALUES,
    MAX_CHILDREN,
    MAX_LINKS,
    NO_TRANSITION,
    HypothesisSet,
)
from agent.mind.kernel.states import allocate_stamp, combine_hash, find_bucket
from agent.mind.kernel.vectors import add_scaled, copy_vector, fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import NONE, ModelTables


@kernel
def set_precision(model: ModelTables, workspace: Workspace, coarse: bool) -> None:
    """A higher hypothesis limit gives finer rounding and less pruning. Forecasts use the `coarse` values."""
    workspace.hypotheses.precision = max(3.0, model.hypotheses / 16) / (4 if coarse else 1)
    workspace.hypotheses.min_weight = (0.4 if coarse else 1e-3) / max(model.hypotheses, 32) ** 2


@kernel
def get_hypotheses(workspace: Workspace) -> HypothesisSet:
    return workspace.hypotheses.sets[workspace.hypotheses.current]


@kernel
def get_children(workspace: Workspace) -> HypothesisSet:
    return workspace.hypotheses.sets[1 - workspace.hypotheses.current]


@inline_kernel
def get_values(model: ModelTables, hypotheses: HypothesisSet, index: int) -> FloatVector:
    return hypotheses.values[index * model.width : (index + 1) * model.width]


@kernel
def begin_pass(workspace: Workspace) -> HypothesisSet:
    """Clear the children, and return the parents."""
    get_children(workspace).n = 0
    workspace.hypotheses.stamp = allocate_stamp(workspace)
    return get_hypotheses(workspace)


@kernel
def _hash_count(key: int, count: float, precision: float) -> int:
    return combine_hash(key, int(math.sqrt(count) * precision + 0.5) + 1)


@kernel
def _compute_merge_key(
    model: ModelTables, workspace: Workspace, state_id: int, values: FloatVector, precision: float
) -> int:
    """Hash the state and the rounded counts. A soft rule's counts are first summed over their times.

    Otherwise a mental event would split the hypotheses once for each cell in which it may have occurred.
    """
    key = combine_hash(1, state_id)  # hashed first, or the id and a count could cancel
    rows, sums, first = workspace.excitation.rows, workspace.hypotheses.mask_sums, model.n_hard_latent_rows
    for row in range(first):
        key = _hash_count(key, values[row], precision)
    while first < model.n_latent_rows:
        rule = model.excitation_rules[model.row_rule[first]]
        fill_vector(sums, 0.0, 1 << rule.n_terms)
        for row in range(first, rule.end_row):
            if rows[row].mask == 0:
                break
            sums[rows[row].mask] += values[row]
        for mask in range(1, 1 << rule.n_terms):
            key = _hash_count(key, sums[mask], precision)
        first = rule.end_row
    return key


@kernel
def _merge_child(
    model: ModelTables,
    workspace: Workspace,
    state_id: int,
    weight: float,
    values: FloatVector,
    precision: float,
) -> int:
    """Merge with the child whose counts round alike, if any. `end_pass` averages the weighted sums of values."""
    children, stamp = get_children(workspace), workspace.hypotheses.stamp
    if state_id == NONE or not weight > 0:
        return NONE
    key = (
        _compute_merge_key(model, workspace, state_id, values, precision) if model.n_latent_rows else state_id
    )
    bucket = find_bucket(workspace.hypotheses.buckets, 2 * MAX_CHILDREN - 1, stamp, key)
    if bucket.stamp == stamp:
        children.weight[bucket.index] += weight
        add_scaled(get_values(model, children, bucket.index), values, weight, model.width)
        return bucket.index
    child = children.n
    if child == MAX_CHILDREN or (child + 1) * model.width > MAX_CHILD_VALUES:
        return NONE
    bucket.stamp, bucket.key, bucket.index = stamp, key, child
    children.n += 1
    children.state[child], children.weight[child] = state_id, weight
    children.unchanged_weight[child] = children.acted_weight[child] = 0.0
    sums = get_values(model, children, child)
    for column in range(model.width):
        sums[column] = weight * values[column]
    return child


@kernel
def add_child(model: ModelTables, workspace: Workspace, state_id: int, weight: float) -> int:
    """Add a child with `child_values`. Return its index, or NONE if it has no weight or the set is full."""
    scratch = workspace.hypotheses
    return _merge_child(model, workspace, state_id, weight, scratch.child_values, scratch.precision)


@kernel
def record_link(
    workspace: Workspace, parent: int, child: int, weight: float, kind: int, latent_type: int, action: int
) -> None:
    lattice = workspace.lattice
    if lattice.recording and child != NONE and lattice.n_links < MAX_LINKS:
        link = lattice.links[lattice.n_links]
        link.parent, link.child, link.weight = parent, child, weight
        link.kind, link.latent_type, link.action = kind, latent_type, action
        lattice.n_links += 1


@kernel
def _link_unchanged(workspace: Workspace, parent: int, child: int, fraction: float) -> None:
    parents = get_hypotheses(workspace)
    if child != NONE:
        get_children(workspace).unchanged_weight[child] += fraction * parents.unchanged_weight[parent]
    record_link(workspace, parent, child, fraction * parents.weight[parent], NO_TRANSITION, NONE, NONE)


@kernel
def keep_modified(
    model: ModelTables, workspace: Workspace, parent: int, state_id: int, fraction: float
) -> None:
    """Add a `fraction` of `parent` as a child with `state_id` and `child_values`, recording no transition."""
    child = add_child(model, workspace, state_id, fraction * get_hypotheses(workspace).weight[parent])
    _link_unchanged(workspace, parent, child, fraction)


@kernel
def keep_parent(
    model: ModelTables, workspace: Workspace, parent: int, fraction: float, precision: float
) -> None:
    """Add a `fraction` of `parent` as a child, with the same state and values."""
    parents = get_hypotheses(workspace)
    weight, values = fraction * parents.weight[parent], get_values(model, parents, parent)
    child = _merge_child(model, workspace, parents.state[parent], weight, values, precision)
    _link_unchanged(workspace, parent, child, fraction)


@kernel
def sum_weights(hypotheses: HypothesisSet) -> float:
    total = 0.0
    for i in range(hypotheses.n):
        total += hypotheses.weight[i]
    return total


@kernel
def _swap_sets(model: ModelTables, workspace: Workspace, start_time: float) -> float:
    workspace.hypotheses.current = 1 - workspace.hypotheses.current
    hypotheses, lattice = get_hypotheses(workspace), workspace.lattice
    total = sum_weights(hypotheses)
    for i in range(hypotheses.n):
        values, scale = get_values(model, hypotheses, i), 1 / max(hypotheses.weight[i], 1e-300)
        for column in range(model.width):
            values[column] *= scale
        hypotheses.weight[i] /= total
        hypotheses.unchanged_weight[i] /= total
    if lattice.recording and lattice.n_layers < MAX_LINKS:
        layer = lattice.layers[lattice.n_layers]
        layer.end_link, layer.t, layer.until = lattice.n_links, start_time, workspace.clock.now
        lattice.n_layers += 1
    return total


@kernel
def end_pass(model: ModelTables, workspace: Workspace, start_time: float) -> float:
    """Make the children current, normalize them, and return their total weight before normalization.

    If there is no child, keep the parents and return 0.
    """
    return _swap_sets(model, workspace, start_time) if get_children(workspace).n > 0 else 0.0


@kernel
def _select_weight(hypotheses: HypothesisSet, ranking: FloatVector, rank: int) -> float:
    """Return the `rank`-th largest weight, counted from 1, by quickselect."""
    low, high = 0, hypotheses.n - 1
    copy_vector(ranking, hypotheses.weight, hypotheses.n)
    while low < high:
        pivot, i, j = ranking[(low + high) // 2], low, high
        while i <= j:
            if ranking[i] > pivot:
                i += 1
            elif ranking[j] < pivot:
                j -= 1
            else:
                ranking[i], ranking[j] = ranking[j], ranking[i]
                i, j = i + 1, j - 1
        low = i if rank - 1 >= i else low
        high = j if rank - 1 <= j else high
        if j < rank - 1 < i:
            break
    return ranking[rank - 1]


@kernel
def prune_hypotheses(model: ModelTables, workspace: Workspace) -> None:
    """Enforce the limit: merge the lighter half at decreasing precision, and only then drop the lightest."""
    fine = workspace.hypotheses.precision
    coarse = fine if model.n_latent_rows else 0.0
    while get_hypotheses(workspace).n > model.hypotheses:
        parents = begin_pass(workspace)
        merging = coarse > 0
        coarse = coarse / 3 if coarse > 0.5 else 0.0
        capacity = (model.hypotheses + 1) // 2 if merging else model.hypotheses
        cutoff = _select_weight(parents, workspace.hypotheses.ranking, capacity)
        for parent in range(parents.n):
            capacity -= parents.weight[parent] > cutoff
        for parent in range(parents.n):
            tied = parents.weight[parent] == cutoff and capacity > 0
            capacity -= tied
            heavy = tied or parents.weight[parent] > cutoff
            if heavy or merging:
                keep_parent(model, workspace, parent, 1.0, fine if heavy else coarse)
        _swap_sets(model, workspace, workspace.clock.now)


@kernel
def compute_published_weights(model: ModelTables, workspace: Workspace) -> None:
    """Fill `published_weights` with the normalized weights after calibration."""
    hypotheses, published, total = get_hypotheses(workspace), workspace.hypotheses.published_weights, 0.0
    corrected = model.calibrated and workspace.clock.n_actions > 0
    for i in range(hypotheses.n):
        correction = get_values(model, hypotheses, i)[model.width - 1] if corrected else 1.0
        published[i] = hypotheses.weight[i] * correction
        total += published[i]
    if corrected:
        for i in range(hypotheses.n):
            published[i] = published[i] / total if total > 0 else hypotheses.weight[i]


@kernel
def is_significant(model: ModelTables, workspace: Workspace, index: int) -> bool:
    """Whether a hypothesis's filtered or calibrated weight reaches `min_weight`."""
    hypotheses = get_hypotheses(workspace)
    correction = get_values(model, hypotheses, index)[model.width - 1] if model.calibrated else 1.0
    return hypotheses.weight[index] * max(correction, 1.0) >= workspace.hypotheses.min_weight


@kernel
def compute_intention_probabilities(model: ModelTables, workspace: Workspace, result: FloatVector) -> None:
    hypotheses = get_hypotheses(workspace)
    fill_vector(result, 0.0, model.n_intentions)
    compute_published_weights(model, workspace)
    for i in range(hypotheses.n):
        state = workspace.states.items[hypotheses.state[i]]
        for j in range(state.n):
            if state.slots[j].position != FINISHED:
                result[state.slots[j].intention] += workspace.hypotheses.published_weights[i]
