"""Prefiltering rule bodies by their ground tests, once for each epoch, so that few need a join.

The loops are branchless, because the processor cannot predict which bodies hold.
"""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import FactRow
from agent.mind.kernel.match.patterns import is_match
from agent.mind.kernel.states import allocate_stamp
from agent.mind.kernel.workspace import MatchWorkspace, Workspace
from rules.compiler.tables import BODY_TESTS, NONE, BodyRow, ModelTables
from rules.limits import KINDS


@kernel
def _apply_fact(model: ModelTables, workspace: Workspace, fact: FactRow, kind: int, position: int) -> None:
    """Add the evidence of `fact` to the tests that are listed under `kind`."""
    match, clock = workspace.match, workspace.clock
    lag, age = clock.n_actions - fact.serial, clock.last_action_time - fact.t
    index, n_true = model.first_test[fact.predicate, kind], match.n_true_tests
    while index:
        test, before = model.tests[index], match.tests[index]
        applies = (test.min_lag <= lag) & (lag <= test.max_lag) & (age <= test.max_age)
        if kind:
            applies = applies and test.position == position and is_match(test.args, fact.args)
        match.tests[index] = after = 1 - (1 - before) * (1 - fact.p * applies)
        match.true_tests[n_true] = index
        n_true += (before == 0) & (after > 0)
        index = test.next
    match.n_true_tests = n_true


@kernel
def evaluate_tests(model: ModelTables, workspace: Workspace) -> None:
    """Compute the truth value of every test from the linked facts."""
    match = workspace.match
    for i in range(match.n_true_tests):
        match.tests[match.true_tests[i]] = 0.0
    match.tests[0] = 1.0
    match.n_true_tests, match.stamp = 0, allocate_stamp(workspace)
    for predicate in range(model.n_predicates):
        lags = model.tested_lags[predicate]
        row = match.newest[predicate] if lags else NONE
        while row != NONE and workspace.clock.n_actions - match.facts[row].serial < lags:
            fact = match.facts[row]
            _apply_fact(model, workspace, fact, 0, NONE)
            for position in range(model.tested_args[predicate]):
                if fact.args[position] % KINDS:
                    _apply_fact(model, workspace, fact, fact.args[position] % KINDS, position)
            row = match.older[row]


@kernel
def multiply_tests(match: MatchWorkspace, body: BodyRow) -> float:
    truth = 1.0
    for i in range(BODY_TESTS):
        truth *= abs(body.negated[i] - match.tests[body.tests[i]])
    return truth


@kernel
def prefilter_bodies(model: ModelTables, match: MatchWorkspace, group: int) -> int:
    """List the group's bodies that pass their tests in `match.passing`, and return the end index."""
    if match.group_stamp[group] != match.stamp:
        first = end_gated = end_passing = model.first_body[group]
        for body in range(first, model.first_body[group + 1]):
            match.passing[end_gated] = body
            end_gated += match.tests[model.gates[body]] > 0
        for i in range(first, end_gated):
            body = match.passing[i]
            truth = multiply_tests(match, model.bodies[body])
            match.passing[end_passing], match.passing_truth[end_passing] = body, truth
            end_passing += truth > 0
        match.group_stamp[group], match.end_passing[group] = match.stamp, end_passing
    return match.end_passing[group]
