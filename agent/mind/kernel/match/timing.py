"""The temporal relations of a partial match: hard time limits, and the weights of soft relations."""

import math

from agent.mind.kernel.jit import kernel
from agent.mind.kernel.layout import PartialMatch
from rules.compiler.tables import ExcitationRule


def evaluate_soft_relation(gap: float, ordered: bool, limit: float, soft: float) -> float:
    """Return the truth value of a soft relation whose second event is `gap` seconds after its first.

    >>> [round(evaluate_soft_relation(gap, True, 0.0, 0.5), 2) for gap in (-1.0, 0.0, 1.0)]
    [0.12, 0.5, 0.88]
    >>> [round(evaluate_soft_relation(gap, False, 1.0, 0.5), 2) for gap in (-1.5, 0.0, 1.0)]
    [0.61, 1.0, 1.0]
    """
    if ordered:
        return 1 / (1 + math.exp(min(-gap / soft, 700.0)))
    excess = max(abs(gap) - limit, 0.0) / soft
    return math.exp(-excess * excess / 2)


_evaluate_relation = kernel(evaluate_soft_relation)


@kernel
def is_within_limits(rule: ExcitationRule, match: PartialMatch, term: int, t: float) -> bool:
    for i in range(rule.n_terms):
        if match.mask >> i & 1 and t - match.times[i] > rule.span[i, term]:
            return False
    return True


@kernel
def is_expired(rule: ExcitationRule, match: PartialMatch, t: float) -> bool:
    expired = False
    for term in range(rule.n_terms):
        expired |= not match.mask >> term & 1 and not is_within_limits(rule, match, term, t)
    return expired


@kernel
def compute_extension_weight(rule: ExcitationRule, match: PartialMatch, term: int, t: float) -> float:
    """Return the product of the soft relations between `match` and `term` at time `t`."""
    weight = 1.0
    for i in range(rule.n_kernels):
        relation = rule.kernels[i]
        if relation.second == term and match.mask >> relation.first & 1:
            gap = t - match.times[relation.first]
        elif relation.first == term and match.mask >> relation.second & 1:
            gap = match.times[relation.second] - t
        else:
            continue
        weight *= _evaluate_relation(gap, relation.ordered, relation.limit, relation.soft)
    return weight
