"""The entry points for one live stream: `run_update`, then `run_forecast`."""

from agent.mind.kernel.forecast.backtracking import forecast_path, iterate_forecast
from agent.mind.kernel.forecast.next_action import forecast_action, forecast_args
from agent.mind.kernel.hypotheses import get_hypotheses, set_precision
from agent.mind.kernel.jit import Array, live_entry_point
from agent.mind.kernel.layout import COMMIT, DETAIL, IN_CHANGES, IN_T, KEEP_OUTPUT
from agent.mind.kernel.output import write_contributions, write_forecast, write_intensities, write_posteriors
from agent.mind.kernel.predict.integrator import prepare_rates
from agent.mind.kernel.states import allocate_stamp
from agent.mind.kernel.transfer import initialize_stream, load_stream, store_stream, take_snapshot
from agent.mind.kernel.update.events import filter_event
from agent.mind.kernel.update.evidence import remove_completed_intentions
from agent.mind.kernel.vectors import copy_vector, fill_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import Vector
from rules.compiler.tables import NONE, ModelTables
from rules.limits import HISTORY


@live_entry_point
def run_update(
    models: Vector[ModelTables],
    workspaces: Vector[Workspace],
    clock: Array,
    facts: Array,
    states: Array,
    values: Array,
    rows: Array,
    flags: int,
) -> bool:
    """Load a stream, filter `request.event`, and write the posteriors unless KEEP_OUTPUT is set.

    The stream's arrays change only with COMMIT. Return False, with no effect, if `facts` may be too short.
    """
    model, workspace, arrays = models[0], workspaces[0], (clock, facts, states, values, rows)
    event, lattice, detail = workspace.request.event, workspace.lattice, flags & DETAIL != 0
    if flags & COMMIT and HISTORY + clock[0].n_fluents + event[IN_CHANGES] > len(facts):
        return False
    workspace.rates.stale |= workspace.detail != detail
    workspace.detail = lattice.recording = detail
    lattice.n_links = lattice.n_layers = 0
    workspace.excitation.pin = allocate_stamp(workspace)
    fill_vector(workspace.output.best_statements, NONE, model.n_latent_types)
    if clock[0].n_hypotheses:
        load_stream(model, workspace, arrays)
    else:
        initialize_stream(model, workspace, event[IN_T] - model.lead_in)
    filter_event(model, workspace, event)
    if not flags & KEEP_OUTPUT:
        write_posteriors(model, workspace)
    remove_completed_intentions(model, workspace)
    if flags & COMMIT:
        store_stream(model, workspace, arrays)
    lattice.recording = False
    if detail:
        lattice.n_final_weights = get_hypotheses(workspace).n
        copy_vector(lattice.final_weights, get_hypotheses(workspace).weight, lattice.n_final_weights)
    return True


@live_entry_point
def run_forecast(models: Vector[ModelTables], workspaces: Vector[Workspace], whole_path: bool) -> None:
    """Forecast from the belief that `run_update` left in the workspace, which this consumes.

    Write the intensities and the next action, or with `whole_path` write `output.path` instead.
    """
    model, workspace = models[0], workspaces[0]
    prepare_rates(model, workspace, 0.0)
    set_precision(model, workspace, True)
    if workspace.detail:
        write_contributions(model, workspace)
    if whole_path:
        forecast_path(model, workspace)
        return
    write_intensities(model, workspace)
    take_snapshot(model, workspace)
    forecast_action(model, workspace)
    forecast_args(model, workspace)
    write_forecast(model, workspace.forecast, workspace.output)
    workspace.output.summary.stable = iterate_forecast(model, workspace)
    workspace.output.summary.rounds = 1 + workspace.forecast.n_assumed
