"""Prediction over an interval without actions, by the fast path if the model allows, else by the integrator."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.predict.integrator import integrate_segment
from agent.mind.kernel.predict.terminations import gather_groups, integrate_groups, scatter_groups
from agent.mind.kernel.workspace import Workspace
from rules.compiler.tables import ModelTables


@kernel
def predict_segment(model: ModelTables, workspace: Workspace, until: float, survival: float) -> float:
    if model.terminations_only:
        return integrate_groups(model, workspace, until, survival)
    return integrate_segment(model, workspace, until, survival)


@kernel
def predict_until(model: ModelTables, workspace: Workspace, t: float) -> None:
    start_time = workspace.clock.now
    grouped = model.terminations_only and start_time < t
    if grouped:
        gather_groups(model, workspace)
    while workspace.clock.now < t:
        workspace.update.log_likelihood += predict_segment(model, workspace, t, 0.0)
    if grouped:
        scatter_groups(model, workspace, start_time)
