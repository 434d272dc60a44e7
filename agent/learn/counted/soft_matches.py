"""Match counts of soft bodies.

They depend on each pair of event times, so the filter's counters compute them.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.learn.batch import Floats, Ints, get_workspace
from agent.learn.counted.bodies import Body, build_terms
from agent.mind.filter.primitives import (
    ON_AVERAGE,
    Array,
    Workspace,
    allocate_stamp,
    apply_jumps_to_rows,
    decay_rows,
    entry_point,
    find_end_row,
    kernel,
    plan_jumps,
    set_decay_factors,
)
from rules.compiler.program import compile_model
from rules.compiler.tables import NONE, ModelTables
from rules.model import Model
from rules.syntax import nodes as s


@kernel
def _get_complete_count(model: ModelTables, workspace: Workspace) -> float:
    counted, rows = model.excitation_rules[0], workspace.excitation.rows
    for row in range(find_end_row(rows, counted)):
        if rows[row].mask == (1 << counted.n_terms) - 1:
            return float(rows[row].count)
    return 0.0


@kernel
def _advance_time(model: ModelTables, workspace: Workspace, span: float) -> float:
    """Decay the counts over `span` seconds, and return the integral of the complete count."""
    set_decay_factors(model, workspace, span)
    integral = _get_complete_count(model, workspace) * workspace.excitation.decay[ON_AVERAGE, 0] * span
    decay_rows(model, workspace)
    return float(integral)


@entry_point
def _count_events(
    models: Array,
    workspaces: Array,
    t: Array,
    predicate: Array,
    stream: Array,
    stream_ends: Array,
    counts: Array,
) -> float:
    model, workspace, integral = models[0], workspaces[0], 0.0
    for e in range(len(t)):
        if e == 0 or stream[e] != stream[e - 1]:
            workspace.excitation.rows[0].mask = 0
        counts[e] = _get_complete_count(model, workspace)
        if predicate[e] != NONE:
            workspace.excitation.pin = allocate_stamp(workspace)
            plan_jumps(
                model,
                workspace,
                workspace.excitation.jumps[0],
                predicate[e],
                workspace.arguments.wildcard,
                t[e],
            )
            apply_jumps_to_rows(workspace, 0, 1, False)
        has_next = e + 1 < len(t) and stream[e + 1] == stream[e]
        integral += _advance_time(
            model, workspace, max((t[e + 1] if has_next else stream_ends[stream[e]]) - t[e], 0.0)
        )
    return integral


@lru_cache(maxsize=64)
def _compile_tables(body: Body, decay: float) -> NDArray[Any]:
    names = tuple(map(s.Atom, dict.fromkeys(body.terms)))
    rule = s.Rule("add", names[0], build_terms(body), 1.0, decay)
    return compile_model(Model([s.Declaration("action", names), rule])).tables


def count_soft_matches(
    body: Body, decay: float, t: Floats, predicate: Ints, stream: Ints, stream_ends: Floats
) -> tuple[Floats, float]:
    """Return the count before each event, and its integral.

    `predicate` indexes the body's names or is NONE.
    """
    names = list(dict.fromkeys(body.terms))
    shape = body._replace(terms=tuple(f"e{names.index(name)}" for name in body.terms))
    counts = np.empty(len(t))
    return counts, _count_events(
        _compile_tables(shape, decay), get_workspace(), t, predicate, stream, stream_ends, counts
    )
