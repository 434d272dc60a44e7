"""Applying an encoded event to the workspace: to the belief, or only to the facts, as learners do."""

from agent.mind.kernel.hypotheses import compute_intention_probabilities, get_hypotheses, get_values
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import (
    FLUENT_ROWS,
    IN_ALTERNATIVES,
    IN_CHANGES,
    IN_ITEMS,
    IN_LABEL,
    IN_ONSET,
    IN_T,
    IN_UTC_OFFSET,
    ITEM_SIZE,
    FactRow,
)
from agent.mind.kernel.match.conditions import compute_time_mask
from agent.mind.kernel.predict.interval import predict_until
from agent.mind.kernel.update.calibration import calibrate_hypotheses
from agent.mind.kernel.update.evidence import condition_on_action, record_action
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import ModelTables
from rules.events import MAX_ARGS


@kernel
def decode_event(workspace: Workspace, event: FloatVector) -> None:
    update = workspace.update
    workspace.clock.utc_offset = event[IN_UTC_OFFSET]
    update.label, update.onset_label = int(event[IN_LABEL]), int(event[IN_ONSET])
    update.n_alternatives = int(event[IN_ALTERNATIVES])
    for index in range(update.n_alternatives):
        observed, item = update.alternatives[index], event[IN_ITEMS + index * ITEM_SIZE :]
        observed.action, observed.p = int(item[0]), item[ITEM_SIZE - 1]
        for i in range(MAX_ARGS):
            observed.args[i] = int(item[1 + i])


@kernel
def _is_same_fluent(fact: FactRow, item: FloatVector) -> bool:
    equal = fact.predicate == item[0]
    for i in range(MAX_ARGS):
        equal &= fact.args[i] == item[1 + i]
    return equal


@kernel
def update_fluents(workspace: Workspace, event: FloatVector) -> None:
    clock, facts = workspace.clock, workspace.match.facts
    for index in range(int(event[IN_CHANGES])):
        item = event[IN_ITEMS + (workspace.update.n_alternatives + index) * ITEM_SIZE :]
        row, end = FLUENT_ROWS, FLUENT_ROWS + clock.n_fluents
        while row < end and not _is_same_fluent(facts[row], item):
            row += 1
        if item[ITEM_SIZE - 1] > 0:
            if row == end:
                clock.n_fluents += 1
            facts[row].predicate, facts[row].p = int(item[0]), item[ITEM_SIZE - 1]
            for i in range(MAX_ARGS):
                facts[row].args[i] = int(item[1 + i])
        elif row < end:
            facts[row] = facts[end - 1]
            clock.n_fluents -= 1
        workspace.rates.stale = True


@kernel
def _clear_done_if_active(model: ModelTables, workspace: Workspace) -> None:
    """Clear `done` for intentions that are likely again, so that it always refers to their latest episode."""
    hypotheses, intention_p = get_hypotheses(workspace), workspace.update.intention_p
    compute_intention_probabilities(model, workspace, intention_p)
    for intention in range(model.n_intentions):
        if intention_p[intention] >= model.latent_types[intention].reactivation_p:
            for i in range(hypotheses.n):
                get_values(model, hypotheses, i)[model.n_latent_rows + intention] = 0.0


@kernel
def filter_event(model: ModelTables, workspace: Workspace, event: FloatVector) -> None:
    """Update the belief, with the fluents from before the event. `remove_completed_intentions` must follow."""
    decode_event(workspace, event)
    predict_until(model, workspace, event[IN_T])
    if workspace.update.n_alternatives:
        condition_on_action(model, workspace)
    update_fluents(workspace, event)
    if workspace.update.n_alternatives:
        if model.calibrated:
            calibrate_hypotheses(model, workspace)
        _clear_done_if_active(model, workspace)


@kernel
def advance_to_event(model: ModelTables, workspace: Workspace, event: FloatVector) -> None:
    """Decode `event` and set the clock to its time, without changing the facts or the belief."""
    decode_event(workspace, event)
    workspace.clock.now = event[IN_T]
    workspace.match.time_mask = compute_time_mask(model, workspace, event[IN_T])


@kernel
def apply_event_to_facts(workspace: Workspace, event: FloatVector) -> None:
    """After `advance_to_event`, record the alternatives with their reported probabilities, and the fluents."""
    action_p = 0.0
    for i in range(workspace.update.n_alternatives):
        action_p += workspace.update.alternatives[i].p
        workspace.excitation.jumps[i].n = 0
    if workspace.update.n_alternatives:
        record_action(workspace, action_p, 0.0)
    update_fluents(workspace, event)
