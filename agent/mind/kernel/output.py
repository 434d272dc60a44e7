"""Writing the belief and the forecast to `Workspace.output`."""

import math

from agent.mind.kernel.forecast.next_action import finish_action_mass, reset_action_mass
from agent.mind.kernel.hypotheses import (
    compute_intention_probabilities,
    compute_published_weights,
    get_hypotheses,
    get_values,
)
from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import ENDING, FINISHED, NEGLIGIBLE_FRACTION, IntentionSlot, PosteriorRow
from agent.mind.kernel.match.excitation import get_mean_count
from agent.mind.kernel.match.rates import get_rates
from agent.mind.kernel.predict.hazards import accumulate_actions, compute_hazard
from agent.mind.kernel.states import get_onset_column
from agent.mind.kernel.vectors import add_scaled, copy_vector, fill_vector, find_argmax
from agent.mind.kernel.workspace import ForecastWorkspace, OutputRecord, Workspace
from rules.compiler.records import Vector
from rules.compiler.tables import NONE, ModelTables
from rules.events import MAX_ARGS
from rules.limits import SKIP_DEPTH

_NEGLIGIBLE_WEIGHT = 1e-6


@kernel
def _round_value(value: float, scale: float) -> float:
    return math.floor(value * scale + 0.5) / scale if abs(value * scale) < 1e18 else value


@kernel
def _find_posterior(model: ModelTables, rows: Vector[PosteriorRow], n: int, slot: IntentionSlot) -> int:
    """Return the index of the row for the slot's intention and arguments. If it is new, initialize row `n`."""
    arity = model.latent_types[slot.intention].arity
    for index in range(n):
        equal = rows[index].intention == slot.intention
        if equal:
            for i in range(arity):
                equal &= rows[index].args[i] == slot.bound[i]
        if equal:
            return index
    row = rows[n]
    row.intention = slot.intention
    row.p = row.continuing_p = row.onset_time = row.support = 0.0
    for i in range(MAX_ARGS):
        row.args[i] = slot.bound[i] if i < arity else 0
    return n


@kernel
def write_posteriors(model: ModelTables, workspace: Workspace) -> None:
    """Write each intention's probability, and a row for each ground intention with at least `min_posterior`."""
    hypotheses, output, n = get_hypotheses(workspace), workspace.output, 0
    rows, summary, overflow = output.posteriors, output.summary, len(output.posteriors) - 1
    compute_intention_probabilities(model, workspace, output.intention_p)
    for i in range(hypotheses.n):
        state, values = workspace.states.items[hypotheses.state[i]], get_values(model, hypotheses, i)
        weight = workspace.hypotheses.published_weights[i]
        for j in range(state.n):
            slot, column = state.slots[j], get_onset_column(model, j)
            is_listed = slot.position != FINISHED and weight >= _NEGLIGIBLE_WEIGHT
            index = _find_posterior(model, rows, n, slot) if is_listed else overflow
            if index != overflow:
                n = max(n, index + 1)
                rows[index].p += weight
                rows[index].continuing_p += 0.0 if slot.position == ENDING else weight
                rows[index].onset_time += weight * values[column]
                rows[index].support += weight * values[column + 1]
    summary.n_posteriors, summary.max_intention_p = 0, 0.0
    summary.surprise, summary.skip_count = _round_value(summary.surprise, 1e6), 0.0
    for depth in range(SKIP_DEPTH):
        summary.skip_count += workspace.clock.skips[depth].p
    for i in range(n):
        if rows[i].p >= workspace.request.min_posterior:
            rows[i].onset_time /= rows[i].p
            rows[i].p = _round_value(rows[i].p, 1e6)
            rows[summary.n_posteriors] = rows[i]
            summary.n_posteriors += 1
    for i in range(model.n_intentions):
        output.intention_p[i] = _round_value(output.intention_p[i], 1e6)
        summary.max_intention_p = max(summary.max_intention_p, output.intention_p[i])


@kernel
def write_intensities(model: ModelTables, workspace: Workspace) -> None:
    """Write each action's current intensity, and each intention's probability of being done."""
    hypotheses, output, min_weight = (
        get_hypotheses(workspace),
        workspace.output,
        workspace.hypotheses.min_weight,
    )
    reset_action_mass(model, workspace)
    fill_vector(output.done_p, 0.0, model.n_intentions)
    compute_published_weights(model, workspace)
    for i in range(hypotheses.n):
        state_id, weight, values = hypotheses.state[i], hypotheses.weight[i], get_values(model, hypotheses, i)
        if weight >= min_weight:
            scale = compute_hazard(model, workspace, state_id, values)[1]
            min_onset_p = NEGLIGIBLE_FRACTION * min_weight / weight
            accumulate_actions(model, workspace, state_id, values, weight, scale, min_onset_p)
        published = workspace.hypotheses.published_weights[i]
        add_scaled(output.done_p, values[model.n_latent_rows :], published, model.n_intentions)
    finish_action_mass(model, workspace)
    for action in range(model.n_actions):
        output.intensity[action] = _round_value(workspace.forecast.action_mass[action], 1e6)


@kernel
def write_contributions(model: ModelTables, workspace: Workspace) -> None:
    """Write, for each statement, the mean rate that it adds, or its mean factor minus 1."""
    hypotheses, contributions = get_hypotheses(workspace), workspace.output.contributions
    fill_vector(contributions, 0.0, model.n_statements)
    for index in range(hypotheses.n):
        weight, values = hypotheses.weight[index], get_values(model, hypotheses, index)
        if weight < workspace.hypotheses.min_weight:
            continue
        rates = get_rates(model, workspace, hypotheses.state[index])
        for i in range(rates.first_term, rates.end_term):
            term = workspace.rates.terms[i]
            count = 1.0 if term.row == NONE else get_mean_count(model, workspace, term.row, values)
            contributions[term.statement] += weight * term.total * count
        for i in range(rates.first_fired, rates.end_fired):
            fired = workspace.rates.fired[i]
            contributions[fired.statement] += weight * (fired.factor - 1)


@kernel
def write_forecast(model: ModelTables, forecast: ForecastWorkspace, output: OutputRecord) -> None:
    summary = output.summary
    summary.next_action, summary.next_time = forecast.step.action, _round_value(forecast.step.t, 1e3)
    summary.rise_time, summary.fall_time = forecast.rise_time, forecast.fall_time
    summary.next_latent_type = find_argmax(forecast.latent_mass, model.n_latent_types)
    summary.next_latent_p = _round_value(min(forecast.latent_mass[summary.next_latent_type], 1.0), 1e6)
    copy_vector(output.next_args, forecast.step.args, MAX_ARGS)
    for action in range(model.n_actions):
        output.next_p[action] = _round_value(forecast.action_mass[action], 1e6)
