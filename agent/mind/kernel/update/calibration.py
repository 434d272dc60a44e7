"""Calibration rules (`hint`) and the inverse temperature (`trust`) change only the published weights.

So they can be fitted directly to labels, and the filter does not count their evidence again at the next action.
"""

from agent.mind.kernel.hypotheses import get_hypotheses, get_values
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.match.conditions import match_group
from agent.mind.kernel.match.rates import begin_epoch
from agent.mind.kernel.vectors import fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.tables import FIRST_INTENTION, NONE, ModelTables


@kernel
def _get_class(workspace: Workspace, state_id: int) -> int:
    """Return 0 for an idle state, else 1 + its intention."""
    state = workspace.states.items[state_id]
    return 1 + state.slots[0].intention if state.n else 0


@kernel
def _update_best_statement(
    model: ModelTables, workspace: Workspace, intention: int, statement: int, factor: float
) -> None:
    """The largest factor is the reason if no other rule is, or if calibration outweighs the filter."""
    max_factor, best = workspace.calibration.max_factor, workspace.output.best_statements
    if intention < 0 or factor <= max_factor[intention]:
        return
    if best[intention] == NONE or max_factor[intention] > 1 or model.calibration_weight > 0.5:
        best[intention], max_factor[intention] = statement, factor


@kernel
def _fire_calibration_rules(model: ModelTables, workspace: Workspace) -> None:
    factors, group = (
        workspace.calibration.factors,
        (1 + model.n_actions) * (FIRST_INTENTION + model.n_intentions),
    )
    if workspace.rates.stale:
        begin_epoch(model, workspace)
    fill_vector(factors, 1.0, 1 + model.n_intentions)
    fill_vector(workspace.calibration.max_factor, 1.0, model.n_intentions)
    for match_index in range(match_group(model, workspace, group, NONE)):
        match = workspace.match.matches[match_index]
        for rule in range(match.first_rule, match.end_rule):
            index, factor = (
                model.rules[rule].head - model.n_actions,
                1 + match.truth * (model.weight[rule] - 1),
            )
            _update_best_statement(model, workspace, index - 1, model.rules[rule].statement, factor)
            factors[index] = min(max(factors[index] * factor, 1e-100), 1e100)


@kernel
def calibrate_hypotheses(model: ModelTables, workspace: Workspace) -> None:
    """After an action, store each hypothesis's correction, which applies until the next action."""
    hypotheses, calibration, n_classes = (
        get_hypotheses(workspace),
        workspace.calibration,
        1 + model.n_intentions,
    )
    filtered, tempered, factors = calibration.filtered, calibration.tempered, calibration.factors
    fill_vector(filtered, 0.0, n_classes)
    for i in range(hypotheses.n):
        filtered[_get_class(workspace, hypotheses.state[i])] += hypotheses.weight[i]
    _fire_calibration_rules(model, workspace)
    tempered_total = factor_total = 0.0
    for i in range(n_classes):
        tempered[i] = filtered[i] ** model.inverse_temperature
        tempered_total += tempered[i]
        factor_total += factors[i]
    for i in range(1, n_classes):
        if filtered[i] == 0:  # A pruned intention's factor goes to idle, or it would raise the others.
            factors[0] += factors[i]
    for i in range(n_classes):
        p = (1 - model.calibration_weight) * tempered[i] / tempered_total
        p += model.calibration_weight * factors[i] / factor_total
        calibration.corrections[i] = p / max(filtered[i], 1e-100)
    for i in range(hypotheses.n):
        correction = calibration.corrections[_get_class(workspace, hypotheses.state[i])]
        get_values(model, hypotheses, i)[model.width - 1] = correction
