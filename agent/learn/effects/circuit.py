"""The probability of each piece of evidence, as a circuit over the axioms' probabilities.

A literal is 2 x node, plus 1 for its negation. The first nodes are leaves, and node 0 is true. Every other
node is an if-then-else gate over three literals. A gate treats its inputs as independent, which is exact
while each axiom's conditions are certain or refer to its own fluent.
"""

from typing import NamedTuple

import numpy as np

from agent.mind.filter.primitives import Array, entry_point, kernel

TRUE, FALSE = 0, 1

# A step is (kind, subject, literal, literal).
RESET = 0
ACT = 1  # action; its probability given that no later alternative is true; TRUE on the last alternative
OBSERVE = 2  # fluent; the probability that the fact is correct; the stated value
SCORE = 3  # fluent; the probability of the fact if the fluent holds; and if it does not

# A row is one ground instance of an axiom. Rows are sorted by action and fluent, terminations first.
ACTION, FLUENT, INITIATES, FIRST_CONDITION, END_CONDITION, PROBABILITY = range(6)

END = -1  # closes one derivation among the conditions
_NONE = -1


class CircuitBuilder(NamedTuple):
    """The inputs and buffers of `build_circuit`."""

    rows: Array
    conditions: Array  # 2 x fluent, plus 1 under `not`
    derivations: Array  # fluents x 2: a span of `conditions`
    state: Array  # each fluent's current literal, excluding its derivations
    gates: Array
    count: Array  # of nodes, as one element


@kernel
def _add_gate(builder: CircuitBuilder, test: int, then: int, otherwise: int) -> int:
    """Return the literal of an if-then-else gate.

    If `gates` is full, only count it, so the caller can resize.
    """
    if test == TRUE or then == otherwise:
        return then
    if test == FALSE:
        return otherwise
    if then + otherwise == TRUE + FALSE:
        return test ^ then
    node: int = builder.count[0]
    builder.count[0] += 1
    if node < len(builder.gates):
        builder.gates[node, 0], builder.gates[node, 1], builder.gates[node, 2] = test, then, otherwise
    return 2 * node


@kernel
def _derive_fluent(builder: CircuitBuilder, fluent: int) -> int:
    derived, term = FALSE, TRUE
    for i in range(builder.derivations[fluent, 0], builder.derivations[fluent, 1]):
        condition = builder.conditions[i]
        if condition == END:
            derived, term = _add_gate(builder, term, TRUE, derived), TRUE
        else:
            term = _add_gate(builder, builder.state[condition >> 1] ^ (condition & 1), term, FALSE)
    return derived


@kernel
def _apply_rows(builder: CircuitBuilder, first: int, end: int, before: int) -> int:
    """Return the literal of the rows' common fluent after applying them to its literal `before`."""
    rows, after = builder.rows, before
    for row in range(first, end):
        outcome = TRUE if rows[row, INITIATES] else FALSE
        fires = FALSE if after == outcome else rows[row, PROBABILITY]
        for i in range(rows[row, FIRST_CONDITION], rows[row, END_CONDITION]):
            if fires != FALSE:
                fluent, negated = builder.conditions[i] >> 1, builder.conditions[i] & 1
                was_set = before if fluent == rows[row, FLUENT] else builder.state[fluent]
                holds = _add_gate(builder, _derive_fluent(builder, fluent), TRUE, was_set)
                fires = _add_gate(builder, holds ^ negated, fires, FALSE)
        after = _add_gate(builder, fires, outcome, after)
    return after


@kernel
def _update_fluent(builder: CircuitBuilder, first: int, end: int) -> int:
    fluent = builder.rows[first, FLUENT]
    before, reads_itself = builder.state[fluent], False
    for row in range(first, end):
        for i in range(builder.rows[row, FIRST_CONDITION], builder.rows[row, END_CONDITION]):
            reads_itself |= builder.conditions[i] >> 1 == fluent
    if not reads_itself or before <= FALSE:
        return _apply_rows(builder, first, end, before)
    if_true = _apply_rows(builder, first, end, TRUE)
    return _add_gate(builder, before, if_true, _apply_rows(builder, first, end, FALSE))


@entry_point
def build_circuit(
    builder: CircuitBuilder, steps: Array, row_starts: Array, scratch: Array, evidence: Array
) -> None:
    """Add gates after the leaves counted in `builder`, and fill `evidence`. `scratch` is 3 x fluents."""
    rows, state, outcome, mixed, touched = builder.rows, builder.state, scratch[0], scratch[1], scratch[2]
    scored, n_touched = 0, 0
    outcome[:], mixed[:] = _NONE, _NONE
    for step in range(len(steps)):
        kind, subject, a, b = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        if kind == RESET:
            state[:] = FALSE
        elif kind == OBSERVE:
            # A derived fluent is not set, or it would persist after its conditions end.
            stated = FALSE
            if b == TRUE:
                stated = _add_gate(builder, _derive_fluent(builder, subject), state[subject], TRUE)
            state[subject] = _add_gate(builder, a, stated, state[subject])
        elif kind == SCORE:
            holds = _add_gate(builder, _derive_fluent(builder, subject), TRUE, state[subject])
            evidence[scored] = _add_gate(builder, holds, a, b)
            scored += 1
        else:
            first = row_starts[subject]
            for row in range(first, row_starts[subject + 1]):
                fluent = rows[row, FLUENT]
                if row + 1 == row_starts[subject + 1] or rows[row + 1, FLUENT] != fluent:
                    outcome[fluent] = _update_fluent(builder, first, row + 1)
                    first = row + 1
                    if mixed[fluent] == _NONE:
                        mixed[fluent], touched[n_touched] = state[fluent], fluent
                        n_touched += 1
            for i in range(n_touched):
                fluent = touched[i]
                term = state[fluent] if outcome[fluent] == _NONE else outcome[fluent]
                mixed[fluent], outcome[fluent] = _add_gate(builder, a, term, mixed[fluent]), _NONE
                if b == TRUE:
                    state[fluent], mixed[fluent] = mixed[fluent], _NONE
            n_touched = 0 if b == TRUE else n_touched


@entry_point
def prune_gates(gates: Array, leaves: int, evidence: Array, new_index: Array) -> int:
    """Compact `gates` in place to those that `evidence` depends on.

    `new_index` starts as one zero per node.
    """
    for literal in evidence:
        new_index[literal >> 1] = 1
    for node in range(len(gates) - 1, leaves - 1, -1):
        for k in range(3 * new_index[node]):
            new_index[gates[node, k] >> 1] = 1
    kept = 0
    for node in range(len(gates)):
        if node < leaves or new_index[node]:
            for k in range(3 if node >= leaves else 0):
                gates[kept, k] = 2 * new_index[gates[node, k] >> 1] + (gates[node, k] & 1)
            new_index[node] = kept
            kept += 1
    for i in range(len(evidence)):
        evidence[i] = 2 * new_index[evidence[i] >> 1] + (evidence[i] & 1)
    return kept


@kernel
def _read_gate(gates: Array, node: int) -> tuple[np.uint32, np.uint32, np.uint32]:
    return np.uint32(gates[node, 0]), np.uint32(gates[node, 1]), np.uint32(gates[node, 2])


@entry_point
def run_forward(gates: Array, leaves: int, value: Array) -> None:
    """Compute each literal's probability from the leaves. Negations are summed separately, for precision."""
    for node in range(leaves, len(gates)):
        test, then, otherwise = _read_gate(gates, node)
        yes, no = value[test], value[test ^ 1]
        true = yes * value[then] + no * value[otherwise]
        false = yes * value[then ^ 1] + no * value[otherwise ^ 1]
        # Rounding in the pair's sum would double with each gate that reads a node twice.
        value[2 * node], value[2 * node + 1] = (true, 1 - true) if true < false else (1 - false, false)


@entry_point
def run_backward(gates: Array, leaves: int, value: Array, gradient: Array) -> None:
    """Backpropagate `gradient` from the evidence. A leaf literal's value x gradient is its expected count.

    The part that a node's two gradients share, where the node has no influence, is omitted. It changes no
    fixed point of EM, but it multiplies through conditions and stalls convergence.
    """
    for node in range(len(gates) - 1, leaves - 1, -1):
        test, then, otherwise = _read_gate(gates, node)
        yes, no, difference = value[test], value[test ^ 1], gradient[2 * node] - gradient[2 * node + 1]
        true, false = max(difference, 0.0), max(-difference, 0.0)
        gradient[test] += true * value[then] + false * value[then ^ 1]
        gradient[test ^ 1] += true * value[otherwise] + false * value[otherwise ^ 1]
        gradient[then] += true * yes
        gradient[then ^ 1] += false * yes
        gradient[otherwise] += true * no
        gradient[otherwise ^ 1] += false * no
