"""The expected utility of an assist."""


def compute_utility(p: float, p_pending: float, waste_cost: float) -> float:
    """An assist gains 1 if it is in time, which has probability `p`, and loses `waste_cost` if it is not needed.

    `p_pending` is the probability that it is needed at all. The right object, brought late, neither gains nor loses.

    >>> compute_utility(0.75, 0.75, 1.0), compute_utility(0.5, 1.0, 1.0)
    (0.5, 0.5)
    """
    return p - waste_cost * (1 - p_pending)
