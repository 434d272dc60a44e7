"""The entry point that filters whole recordings in one call, for learning."""

import numpy as np

from agent.mind.kernel.hypotheses import compute_intention_probabilities, get_hypotheses
from agent.mind.kernel.jit import Array, entry_point, kernel
from agent.mind.kernel.layout import IN_T, MAX_LINKS, NO_TRANSITION, SampledTransition
from agent.mind.kernel.transfer import compact_states, initialize_stream
from agent.mind.kernel.update.events import filter_event
from agent.mind.kernel.update.evidence import remove_completed_intentions
from agent.mind.kernel.vectors import sample_index
from agent.mind.kernel.workspace import LatticeWorkspace, Workspace
from rules.compiler.records import Vector
from rules.compiler.tables import NONE, ModelTables


@kernel
def _sample_link(lattice: LatticeWorkspace, layer: int, child: int) -> int:
    """Return one of the links into `child`, sampled by weight, or NONE."""
    chosen, total = NONE, 0.0
    for i in range(lattice.layers[layer - 1].end_link if layer else 0, lattice.layers[layer].end_link):
        if lattice.links[i].child == child:
            total += lattice.links[i].weight
            if chosen == NONE or np.random.random() * total < lattice.links[i].weight:
                chosen = i
    return chosen


@kernel
def _sample_history(
    workspace: Workspace, layer_events: Array, history: Vector[SampledTransition], n: int
) -> int:
    """Sample a path backwards through the lattice into `history[n:]`. Return the length that it requires."""
    hypotheses, lattice = get_hypotheses(workspace), workspace.lattice
    child = sample_index(hypotheses.weight, hypotheses.n)
    for layer in range(lattice.n_layers - 1, -1, -1):
        chosen = _sample_link(lattice, layer, child)
        if chosen == NONE:
            break
        link = lattice.links[chosen]
        child = link.parent
        if link.kind != NO_TRANSITION:
            if n < len(history):
                row = history[n]
                row.event, row.t, row.until = (
                    layer_events[layer],
                    lattice.layers[layer].t,
                    lattice.layers[layer].until,
                )
                row.kind, row.latent_type, row.action = link.kind, link.latent_type, link.action
            n += 1
    return n


@entry_point
def run_batch(
    models: Vector[ModelTables],
    workspaces: Vector[Workspace],
    events: Array,
    offsets: Array,
    stream_starts: Array,
    windowed: Array,
    log_likelihood: Array,
    intention_p: Array,
    histories: Array,
    n_samples: int,
    seed: int,
) -> int:
    """Fill each event's `log_likelihood`, and its row of `intention_p` unless that array is empty.

    Sample latent histories from the posterior into the `n_samples` rows of `histories`, and return the row length
    that they require. A `windowed` stream is observed from its first event, which has no action.
    """
    model, workspace = models[0], workspaces[0]
    update, lattice = workspace.update, workspace.lattice
    workspace.detail = False
    lattice.recording = n_samples > 0
    layer_events = np.empty(MAX_LINKS if n_samples else 0, np.int32)
    lengths = np.zeros(max(n_samples, 1), np.int64)
    np.random.seed(seed)
    for stream in range(len(windowed)):
        first, end = stream_starts[stream], stream_starts[stream + 1]
        lead_in = 0.0 if windowed[stream] else model.lead_in
        initialize_stream(model, workspace, events[offsets[first] + IN_T] - lead_in)
        lattice.n_links = lattice.n_layers = 0
        is_timed = windowed[stream]
        for event in range(first, end):
            update.log_likelihood = 0.0
            first_layer = lattice.n_layers
            compact_states(workspace)
            filter_event(model, workspace, events[offsets[event] :])
            if is_timed:
                log_likelihood[event] = update.log_likelihood
            else:  # The interval before the first action is unknown, so its time is not scored.
                is_timed = update.n_alternatives > 0
                log_likelihood[event] = update.log_action_p if is_timed else 0.0
            if len(intention_p):
                compute_intention_probabilities(model, workspace, intention_p[event])
            remove_completed_intentions(model, workspace)
            for layer in range(first_layer, lattice.n_layers):
                layer_events[layer] = event
            if event == end - 1 or max(lattice.n_links, lattice.n_layers) > MAX_LINKS // 2:
                for i in range(n_samples):
                    lengths[i] = _sample_history(workspace, layer_events, histories[i], lengths[i])
                lattice.n_links = lattice.n_layers = 0
    return int(lengths.max())
