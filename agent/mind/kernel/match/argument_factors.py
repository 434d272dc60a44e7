"""The effect on an action's rate of factors that constrain its arguments."""

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import MAX_PRODUCT, FiredFactor, StateRates
from agent.mind.kernel.match.arguments import compute_argument_weights, compute_pattern_probability
from agent.mind.kernel.match.patterns import CONFLICT, unify_objects
from agent.mind.kernel.vectors import copy_vector
from agent.mind.kernel.workspace import Workspace
from rules.compiler.records import IntVector, Vector
from rules.compiler.tables import ModelTables
from rules.events import MAX_ARGS


@kernel
def _intersect_patterns(a: IntVector, b: IntVector, result: IntVector) -> bool:
    for i in range(MAX_ARGS):
        result[i] = unify_objects(a[i], b[i])
        if result[i] == CONFLICT:
            return False
    return True


@kernel
def _compute_mean_factor(
    model: ModelTables, workspace: Workspace, rates: StateRates, action: int, pattern: IntVector
) -> float:
    """Return the expected product of the factors on the action's arguments, given that they match `pattern`.

    Each factor is 1 + (f - 1)[it matches], so the expectation sums over the sets of compatible factors.
    """
    arguments = workspace.arguments
    stack, depth, mean = arguments.overlaps, 0, 1.0
    pattern_p = max(compute_pattern_probability(model, arguments, pattern), 1e-300)
    stack[0].next, stack[0].product = rates.first_fired, 1.0
    copy_vector(stack[0].args, pattern, MAX_ARGS)
    while depth >= 0:
        top, child = stack[depth], stack[depth + 1]
        if top.next == rates.end_fired:
            depth -= 1
            continue
        fired = workspace.rates.fired[top.next]
        top.next += 1
        if (
            fired.head == action
            and fired.joint != 1
            and _intersect_patterns(top.args, fired.args, child.args)
        ):
            child.next, child.product = top.next, top.product * (fired.joint - 1)
            mean += child.product * min(
                compute_pattern_probability(model, arguments, child.args) / pattern_p, 1.0
            )
            depth = min(depth + 1, len(stack) - 2)
    return min(max(mean, 0.0), MAX_PRODUCT)


@kernel
def _has_same_target(a: FiredFactor, b: FiredFactor) -> bool:
    equal = a.constrained and a.head == b.head
    if equal:
        for i in range(MAX_ARGS):
            equal &= a.args[i] == b.args[i]
    return equal


@kernel
def _join_factors(fired: Vector[FiredFactor], rates: StateRates) -> None:
    """Multiply factors with equal patterns, or `_compute_mean_factor` would visit every subset of them."""
    for i in range(rates.first_fired, rates.end_fired):
        fired[i].joint = 1.0
        if fired[i].constrained:
            first = rates.first_fired
            while not _has_same_target(fired[first], fired[i]):
                first += 1
            fired[first].joint = min(fired[first].joint * fired[i].factor, MAX_PRODUCT)


@kernel
def apply_argument_factors(
    model: ModelTables, workspace: Workspace, rates: StateRates, state_id: int
) -> None:
    fired, terms = workspace.rates.fired, workspace.rates.terms
    _join_factors(fired, rates)
    for index in range(rates.first_fired, rates.end_fired):
        action, is_first = fired[index].head, fired[index].constrained
        for earlier in range(rates.first_fired, index):
            is_first &= not (fired[earlier].constrained and fired[earlier].head == action)
        if is_first:
            compute_argument_weights(model, workspace, action, state_id)
            wildcard = workspace.arguments.wildcard
            rates.rate[action] *= _compute_mean_factor(model, workspace, rates, action, wildcard)
            for i in range(rates.first_term, rates.end_term):
                if terms[i].head == action:
                    terms[i].total *= _compute_mean_factor(model, workspace, rates, action, terms[i].args)
