"""Bounding the number of a soft rule's partial matches, each of which has its own times.

Matches older than the rule's reach have equal weights, and merge without loss. If over half of the rule's rows
are still in use, the closest pairs merge too, at their mean times.
"""

import math

from agent.mind.kernel.hypotheses import get_hypotheses, get_values
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import PartialMatch
from agent.mind.kernel.match.timing import is_expired
from agent.mind.kernel.workspace import Workspace
from rules.compiler.tables import ExcitationRule, ModelTables
from rules.limits import VARIABLES

MAX_COUNT = 32.0

# Each sweep merges pairs with up to this multiple of the smallest loss, so that few sweeps are needed.
_TOLERANCE_FACTOR = 4.0


@kernel
def _compute_expected_count(model: ModelTables, workspace: Workspace, row: int) -> float:
    if row >= model.n_latent_rows:
        return workspace.excitation.rows[row].count
    hypotheses, count = get_hypotheses(workspace), 0.0
    for i in range(hypotheses.n):
        count += hypotheses.weight[i] * hypotheses.values[i * model.width + row]
    return count


@kernel
def _remove_row(model: ModelTables, workspace: Workspace, rule: ExcitationRule, row: int, last: int) -> None:
    """Overwrite `row` with `last`, the rule's last row in use."""
    rows, counts = workspace.excitation.rows, workspace.excitation.expected_counts
    workspace.rates.stale |= rows[last].mask == (1 << rule.n_terms) - 1
    rows[row], counts[row] = rows[last], counts[last]
    rows[last].mask = 0
    if row < model.n_latent_rows:
        hypotheses = get_hypotheses(workspace)
        for i in range(hypotheses.n):
            hypotheses.values[i * model.width + row] = hypotheses.values[i * model.width + last]
            hypotheses.values[i * model.width + last] = 0.0


@kernel
def _compute_squared_distance(rule: ExcitationRule, a: PartialMatch, b: PartialMatch, t: float) -> float:
    """For partial matches of the same terms. Times are clamped to the rule's reach."""
    distance = 0.0
    for variable in range(VARIABLES):
        if a.bound[variable] != b.bound[variable]:
            return math.inf
    for i in range(rule.n_terms):
        oldest = t - rule.reach[i]
        difference = max(a.times[i], oldest) - max(b.times[i], oldest)
        distance += difference * difference
    return distance


@kernel
def _merge_rows(
    model: ModelTables, workspace: Workspace, rule: ExcitationRule, row: int, other: int, t: float
) -> None:
    excitation, hypotheses = workspace.excitation, get_hypotheses(workspace)
    target, source, counts = excitation.rows[row], excitation.rows[other], excitation.expected_counts
    counts[row] += counts[other]
    for i in range(rule.n_terms):
        oldest = t - rule.reach[i]
        target_time, source_time = max(target.times[i], oldest), max(source.times[i], oldest)
        if target_time != source_time:
            target.times[i] = target_time + (source_time - target_time) * counts[other] / counts[row]
    target.count = min(target.count + source.count, MAX_COUNT)
    if row < model.n_latent_rows:
        for i in range(hypotheses.n):
            values = get_values(model, hypotheses, i)
            values[row] = min(values[row] + values[other], MAX_COUNT)


@kernel
def _merge_close_pairs(
    model: ModelTables, workspace: Workspace, rule: ExcitationRule, end: int, t: float, tolerance: float
) -> tuple[int, float]:
    """Merge pairs that lose at most `tolerance` of variance. Return the new `end` and the next smallest loss."""
    rows, counts, min_loss = workspace.excitation.rows, workspace.excitation.expected_counts, math.inf
    for other in range(end - 1, rule.first_row, -1):
        nearest, nearest_loss = other, math.inf
        for row in range(rule.first_row, other):
            if rows[row].mask == rows[other].mask and rule.keep_times[rows[row].mask]:
                distance = _compute_squared_distance(rule, rows[row], rows[other], t)
                loss = distance / (1 / counts[row] + 1 / counts[other])
                if loss < nearest_loss:
                    nearest, nearest_loss = row, loss
        if nearest_loss <= tolerance:
            _merge_rows(model, workspace, rule, nearest, other, t)
            end -= 1
            _remove_row(model, workspace, rule, other, end)
        else:
            min_loss = min(min_loss, nearest_loss)
    return end, min_loss


@kernel
def merge_partial_matches(
    model: ModelTables, workspace: Workspace, rule: ExcitationRule, end: int, t: float
) -> None:
    """Drop expired matches and merge similar ones. `end` is the end index of the rule's rows in use."""
    excitation = workspace.excitation
    for row in range(rule.first_row, end):
        if excitation.pinned[row] == excitation.pin:  # A planned jump refers to it, so rows must not move.
            return
    for row in range(end - 1, rule.first_row - 1, -1):
        match = excitation.rows[row]
        excitation.expected_counts[row] = count = _compute_expected_count(model, workspace, row)
        if (count < 1e-100 or is_expired(rule, match, t)) and rule.keep_times[match.mask]:
            end -= 1
            _remove_row(model, workspace, rule, row, end)
    end, min_loss = _merge_close_pairs(model, workspace, rule, end, t, 0.0)
    while 2 * end > rule.first_row + rule.end_row and min_loss < math.inf:
        end, min_loss = _merge_close_pairs(model, workspace, rule, end, t, _TOLERANCE_FACTOR * min_loss)
