"""Evaluates candidate rule bodies before each action, with the tracker's own kernel.

One pass serves both kinds of feature: sparse indicators of very many bodies, and dense probabilities of a few.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from agent.learn.batch import Batch, Ints, Singles, get_workspace
from agent.learn.features.matrix import Body
from agent.mind.filter.primitives import (
    FLUENT_ROWS,
    IN_T,
    MAX_FACTS,
    Array,
    Workspace,
    advance_to_event,
    allocate_stamp,
    apply_event_to_facts,
    entry_point,
    evaluate_tests,
    fill_vector,
    get_object_id,
    index_facts,
    initialize_stream,
    kernel,
    link_facts,
    match_group,
    resolve_pattern,
    update_argument_prior,
)
from rules.compiler.tables import FIRST_INTENTION, NONE, SHARED, ModelTables
from rules.events import MAX_ARGS
from rules.limits import KINDS
from rules.syntax import nodes as s

_INDICATOR_THRESHOLD = 0.5


class RelationOverrides(NamedTuple):
    """Probabilities that replace the recorded ones of some spatial relations."""

    predicates: Ints
    objects: Ints  # by row and slot
    probabilities: Singles  # by predicate, row and slot


NO_OVERRIDES = RelationOverrides(
    np.zeros(0, np.int64), np.zeros((0, 0), np.int64), np.zeros((0, 0, 0), np.float32)
)


class Indicators(NamedTuple):
    """By event. `before` and `after` it are by statement, with the values of a FeatureMatrix."""

    before: Any
    after: Any
    argument_prior: Singles  # by kind


class _FeatureBuffers(NamedTuple):
    """The kernel fills `probabilities` if that has any element, and otherwise the other two."""

    probabilities: Singles = np.zeros((0, 0), np.float32)  # by statement and row
    cells: Any = np.zeros((0, 3), np.int32)  # (row, statement, kind that its head selects)
    argument_prior: Singles = np.zeros((0, 0), np.float32)  # by row and kind


def build_query_rules(action: str, bodies: Iterable[Body]) -> list[s.Rule]:
    """Wrap `bodies` in factor rules on any declared `action`, so that the compiler includes them."""
    head = s.Atom(action)
    return [s.Rule("multiply", head, body, 2.0) for body in bodies]


def compute_probabilities(
    batch: Batch, tables: Array, statements: range, row_events: Ints, overrides: RelationOverrides
) -> Singles:
    """Return the probability of the body of each of `statements` before each of `row_events`."""
    rows = np.full(len(batch.offsets), NONE)
    rows[row_events] = np.arange(len(row_events))
    buffers = _FeatureBuffers(probabilities=np.zeros((len(statements), len(row_events)), np.float32))
    _run_kernel(batch, tables, statements, rows, overrides, buffers)
    return buffers.probabilities


def compute_indicators(chunk: Batch, tables: Array, _: int, statements: range) -> Indicators:
    """Return where the body of each of `statements` is more likely than not. A job for `map_chunks`."""
    event_count, kind_count = len(chunk.offsets), int(tables[0]["n_kinds"])
    capacity = 200 * event_count
    while True:
        cells, prior = np.empty((capacity, 3), np.int32), np.zeros((event_count, kind_count), np.float32)
        buffers = _FeatureBuffers(cells=cells, argument_prior=prior)
        cell_count = _run_kernel(chunk, tables, statements, np.arange(event_count), NO_OVERRIDES, buffers)
        if cell_count <= capacity:
            break
        capacity = cell_count
    rows, columns, kinds = cells[:cell_count].T
    shape = 2 * event_count, len(statements), kind_count + 2
    keys = np.sort(np.ravel_multi_index((rows, columns, kinds + 2), shape))
    # Two instances of one kind match a preference twice. Preferences are learned by kind, so one is kept.
    rows, columns, values = np.unravel_index(keys[np.diff(keys, prepend=-1) > 0], shape)
    # Built from CSR arrays, since the coordinate constructor would sum a statement's values in one row.
    arrays = values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))
    matrix = sparse.csr_array(tuple(x.astype(np.int32) for x in arrays), shape[:2])
    return Indicators(matrix[:event_count], matrix[event_count:], prior)


def _run_kernel(
    batch: Batch,
    tables: Array,
    statements: range,
    rows: Ints,
    overrides: RelationOverrides,
    buffers: _FeatureBuffers,
) -> int:
    inputs = batch.events, batch.offsets, batch.stream_starts, rows, statements.start
    return compute_features(tables, get_workspace(), *inputs, tuple(overrides), tuple(buffers))


@entry_point
def compute_features(
    models: Array,
    workspaces: Array,
    events: Array,
    offsets: Array,
    stream_starts: Array,
    rows: Array,
    first_statement: int,
    overrides: Any,
    buffers: Any,
) -> int:
    """Evaluate the factor rules before each event whose row is not NONE. Return the number of cells needed.

    Indicators also cover the preferences of the action taken, and the factor rules after it, in row + len(rows).
    """
    model, workspace, count = models[0], workspaces[0], 0
    probabilities, _, argument_prior = buffers
    is_sparse = probabilities.size == 0
    for stream in range(len(stream_starts) - 1):
        initialize_stream(model, workspace, events[offsets[stream_starts[stream]] + IN_T])
        for index in range(stream_starts[stream], stream_starts[stream + 1]):
            event, row = events[offsets[index] :], rows[index]
            advance_to_event(model, workspace, event)
            is_requested = row != NONE and (workspace.update.n_alternatives > 0 or not is_sparse)
            if is_requested:
                workspace.rates.epoch = allocate_stamp(workspace)
                link_facts(model, workspace)
                _override_relations(workspace, overrides, row)
                evaluate_tests(model, workspace)
                count = _record_matches(model, workspace, SHARED, first_statement, row, buffers, count)
            if is_requested and is_sparse:
                preferences = (1 + workspace.update.alternatives[0].action) * FIRST_INTENTION
                count = _record_matches(model, workspace, preferences, first_statement, row, buffers, count)
                if model.n_types:
                    _sum_prior_by_kind(model, workspace, argument_prior[row])
            apply_event_to_facts(workspace, event)
            if is_requested and is_sparse:
                index_facts(model, workspace)
                count = _record_matches(
                    model, workspace, SHARED, first_statement, len(rows) + row, buffers, count
                )
    return count


@kernel
def _override_relations(workspace: Workspace, overrides: Any, row: int) -> None:
    """Replace the indexed facts of each overridden predicate."""
    predicates, objects, probabilities = overrides
    free_index = FLUENT_ROWS + workspace.clock.n_fluents
    for i in range(len(predicates)):
        predicate = predicates[i]
        workspace.match.newest[predicate] = NONE
        for slot in range(objects.shape[1]):
            if probabilities[i, row, slot] > 0 and free_index < FLUENT_ROWS + MAX_FACTS:
                fact = workspace.match.facts[free_index]
                fact.predicate, fact.p = predicate, probabilities[i, row, slot]
                fact.t, fact.serial = workspace.clock.last_action_time, workspace.clock.n_actions
                fill_vector(fact.args, 0, MAX_ARGS)
                fact.args[0] = objects[row, slot]
                workspace.match.older[free_index] = workspace.match.newest[predicate]
                workspace.match.newest[predicate] = free_index
                free_index += 1


@kernel
def _record_matches(
    model: ModelTables,
    workspace: Workspace,
    group: int,
    first_statement: int,
    row: int,
    buffers: Any,
    count: int,
) -> int:
    """Write the matches of a rule group to `buffers`, and return the new cell count."""
    probabilities, cells, _ = buffers
    for match_index in range(match_group(model, workspace, group, NONE)):
        match = workspace.match.matches[match_index]
        for rule_index in range(match.first_rule, match.end_rule):
            rule = model.rules[rule_index]
            column = rule.statement - first_statement
            if column >= 0 and probabilities.size:
                probabilities[column, row] = match.truth
            elif column >= 0 and match.truth >= _INDICATOR_THRESHOLD:
                kind = NONE
                resolve_pattern(rule.args, match.bound, workspace.match.head_args)
                for i in range(MAX_ARGS):
                    if workspace.match.head_args[i] != 0:
                        kind = workspace.match.head_args[i] % KINDS
                if rule.constrained and kind == NONE:
                    continue  # the argument that it would copy was not observed
                if count < len(cells):
                    cells[count, 0], cells[count, 1], cells[count, 2] = row, column, kind
                count += 1
    return count


@kernel
def _sum_prior_by_kind(model: ModelTables, workspace: Workspace, result: Array) -> None:
    update_argument_prior(model, workspace, 0)
    for candidate in range(model.n_kinds + workspace.arguments.n_instances):
        result[get_object_id(model, workspace.arguments, candidate) % KINDS] += workspace.arguments.prior[
            0, candidate
        ]
