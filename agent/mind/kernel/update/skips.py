"""The probability that a recent action passed over a required plan step, revised by the actions after it.

A hypothesis has one value for each of the last SKIP_DEPTH actions: the probability that it followed a skip edge
there. Merging averages these values, so their weighted sum is the smoothed probability.
"""

from agent.mind.kernel.hypotheses import get_hypotheses, get_values
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import SKIP_CANDIDATES, ActionBranch, SkipLayer
from agent.mind.kernel.states import DRAFT, get_onset_column
from agent.mind.kernel.vectors import copy_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS
from rules.limits import SKIP_DEPTH


@kernel
def clear_skip_layer(layer: SkipLayer) -> None:
    layer.t = layer.p = layer.weight = 0.0
    for i in range(SKIP_CANDIDATES):
        candidate = layer.candidates[i]
        candidate.edge, candidate.weight = NONE, 0.0
        for j in range(MAX_ARGS):
            candidate.bound[j] = 0


@kernel
def shift_skip_layers(model: ModelTables, workspace: Workspace) -> None:
    """Make layer 0, and each hypothesis's first skip value, refer to the action that is being observed."""
    hypotheses, layers = get_hypotheses(workspace), workspace.clock.skips
    first = get_onset_column(model, model.max_active)
    for i in range(hypotheses.n):
        values = get_values(model, hypotheses, i)
        for depth in range(SKIP_DEPTH - 1, 0, -1):
            values[first + depth] = values[first + depth - 1]
        values[first] = 0.0
    for depth in range(SKIP_DEPTH - 1, 0, -1):
        layers[depth] = layers[depth - 1]
    clear_skip_layer(layers[0])
    layers[0].t = workspace.clock.now


@kernel
def record_skip(model: ModelTables, workspace: Workspace, branch: ActionBranch, weight: float) -> None:
    """Write to `child_values` whether `branch` follows a skip edge, and keep the heaviest such edges."""
    is_skip = branch.term != NONE and model.edges[workspace.rates.terms[branch.term].edge].is_skip
    workspace.hypotheses.child_values[get_onset_column(model, model.max_active)] = is_skip
    if not is_skip:
        return
    term, layer, lightest = workspace.rates.terms[branch.term], workspace.clock.skips[0], 0
    bound = workspace.states.items[DRAFT].slots[term.slot].bound
    layer.weight += weight
    for i in range(SKIP_CANDIDATES):
        candidate = layer.candidates[i]
        equal = candidate.edge == term.edge
        for j in range(MAX_ARGS):
            equal &= candidate.bound[j] == bound[j]
        if equal:
            candidate.weight += weight
            return
        lightest = i if candidate.weight < layer.candidates[lightest].weight else lightest
    candidate = layer.candidates[lightest]
    if weight > candidate.weight:
        candidate.edge, candidate.weight = term.edge, weight
        copy_vector(candidate.bound, bound, MAX_ARGS)


@kernel
def update_skip_probabilities(model: ModelTables, workspace: Workspace) -> None:
    hypotheses, first = get_hypotheses(workspace), get_onset_column(model, model.max_active)
    for depth in range(SKIP_DEPTH):
        p = 0.0
        for i in range(hypotheses.n):
            p += hypotheses.weight[i] * hypotheses.values[i * model.width + first + depth]
        workspace.clock.skips[depth].p = p
