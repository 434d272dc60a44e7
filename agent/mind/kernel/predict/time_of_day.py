"""Forecasting across times of day, if those only scale whole heads, as in fitted models.

The cached rates are multiplied by one ratio for each head instead of being recomputed. Meanwhile `action_mass` is
stored divided by that ratio, so that accumulation is unaffected.
"""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import MAX_PRODUCT
from agent.mind.kernel.match.prefilter import multiply_tests
from agent.mind.kernel.match.rates import flush_exposure, get_completion_index, get_rates
from agent.mind.kernel.vectors import fill_vector, sum_products
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import FloatVector
from rules.compiler.tables import SHARED, ModelTables


@kernel
def _compute_time_factors(
    model: ModelTables, workspace: Workspace, time_mask: int, factors: FloatVector
) -> None:
    for i in range(model.n_times):
        if model.time_tests[i]:
            workspace.match.tests[model.time_tests[i]] = time_mask >> i & 1
    fill_vector(factors, 1.0, get_completion_index(model, model.n_intentions))
    for i in range(model.first_timed, model.first_body[SHARED + 1]):
        body = model.bodies[i]
        truth = multiply_tests(workspace.match, body)
        if truth > 0:
            for rule in range(body.first_rule, body.end_rule):
                factor = factors[model.rules[rule].head] * (1 + truth * (model.weight[rule] - 1))
                factors[model.rules[rule].head] = min(max(factor, 1 / MAX_PRODUCT), MAX_PRODUCT)


@kernel
def apply_time_of_day_factors(model: ModelTables, workspace: Workspace, time_mask: int) -> None:
    """Continue the forecast under `time_mask`. The caller must restore `match.time_mask` before it ends."""
    forecast, ratios = workspace.forecast, workspace.forecast.rate_ratios
    flush_exposure(model, workspace)
    if forecast.rescaled:
        for action in range(model.n_actions):
            forecast.action_mass[action] *= ratios[action]
    forecast.time_mask = time_mask
    forecast.rescaled = time_mask != workspace.match.time_mask
    if forecast.rescaled:
        _compute_time_factors(model, workspace, time_mask, forecast.future_factors)
        # This call is last, because it restores the truth values of the tests.
        _compute_time_factors(model, workspace, workspace.match.time_mask, forecast.present_factors)
        for head in range(model.n_actions + 1 + model.n_latent_types):
            ratios[head] = forecast.future_factors[head] / forecast.present_factors[head]
        for action in range(model.n_actions):
            forecast.action_mass[action] /= ratios[action]


@kernel
def compute_rescaled_total(model: ModelTables, workspace: Workspace, state_id: int) -> float:
    rates = get_rates(model, workspace, state_id)
    if workspace.forecast.rescaled:
        return sum_products(rates.rate, workspace.forecast.rate_ratios, model.n_actions) + 1e-100
    return rates.total
