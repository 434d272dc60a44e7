"""The time grid, which restarts at each action, and the hazard multipliers in each of its cells."""

import math

import numpy as np

from rules import limits
from rules.compiler.symbols import SymbolTable, Tables
from rules.syntax import nodes as s

_HORIZON = 1e8


def write_cells(names: SymbolTable, tables: Tables) -> None:
    model = names.model
    multipliers = model.get_statements(s.Tempo)
    steps = {edge for multiplier in multipliers for edge in multiplier.edges}
    names.check_limit(len(steps), limits.MULTIPLIER_EDGES, "different times in tempos")
    tables["widest_cell"] = max(model.settings.grid, _compute_max_cell_width(names, tables))
    ends = np.array([*sorted(steps.union(_build_grid(model.settings.grid))), math.inf])
    n = tables["n_cells"] = len(ends)
    tables["cell_end"][:n] = ends
    # A stream's first action follows an interval of unknown length, so it uses the last cell.
    tables["first_cell"] = n - 1 if multipliers else 0
    after = tables["multiplier_after"][: len(names.actions) + 1, :n]
    during = tables["latent_types"]["multiplier"][: len(names.latent_types), :n]
    scopes = {
        "always": after,
        "idle": tables["multiplier_idle"][:n],
        "starting": tables["multiplier_starting"][:n],
    }
    for table in (during, *scopes.values()):
        table[...] = 1.0
    for multiplier in multipliers:
        if multiplier.subject:
            table = (
                after[names.predicate[multiplier.subject.name]]
                if multiplier.scope == "after"
                else during[names.get_latent_type(multiplier.subject)]
            )
        else:
            table = scopes[multiplier.scope]
        table *= np.array(multiplier.factors)[np.searchsorted(multiplier.edges, ends)]


def _build_grid(step: float) -> list[float]:
    """Return cell ends that are `step` apart at first and then grow geometrically, to bound their number."""
    ends = [step]
    while ends[-1] < _HORIZON:
        ends.append(ends[-1] + max(step, ends[-1] / 2))
    return ends


def _compute_max_cell_width(names: SymbolTable, tables: Tables) -> float:
    """A cell holds at most one transition, so it must be shorter than the mean time between transitions."""
    between_actions = (
        names.latent_types[len(names.intentions) :] if names.model.settings.pace else names.latent_types
    )
    if not between_actions:
        return math.inf
    onsets = sum(tables["base"][names.predicate[name]] for name in between_actions)
    termination_rate = tables["latent_types"]["termination_rate"][: len(names.latent_types)].max()
    return float(0.5 / max(onsets, termination_rate, 1 / _HORIZON))
