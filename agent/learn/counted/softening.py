"""Proposal and cross-validation of soft relations, which must also improve the held-out likelihood."""

from collections import Counter
from collections.abc import Iterator, Sequence

from agent.learn.counted.bodies import list_soft_variants, make_body
from agent.learn.counted.master import HeadEvents, HeadFit
from agent.learn.counted.pricing import PricedRule, Pricer, PricingCandidate, quantize_time

# Minimum score-test gain in nats at which a soft rule is fitted.
_MIN_GAIN = 1.0


def price_soft_rules(solution: HeadFit, pricer: Pricer, partners: Sequence[str]) -> Iterator[PricedRule]:
    """Yield soft variants of the current rules, and a soft `equal` of the two best `partners`."""
    hard = {i: body for i in solution.free if (body := solution.columns[i].body) and not body.soft}
    candidates: list[PricingCandidate] = []
    for i, body in hard.items():
        decay = quantize_time(solution.columns[i].decay)
        candidates += [(soft, decay, i) for soft in list_soft_variants(body, decay)]
    if hard and len(partners) > 1:
        decay = quantize_time(min(solution.columns[i].decay for i in hard))
        simultaneous = list_soft_variants(make_body(tuple(partners[:2]), equal=((0, 1),)), decay)
        candidates += [(soft, decay, None) for soft in simultaneous]
    # Two rules on the same events can mimic one soft rule so well that merging them only saves a penalty.
    shared = Counter(body.terms for body in hard.values())
    present = {column.body.form for column in solution.columns if column.body}
    for priced in pricer.price_candidates(solution, candidates):
        if priced.body.form not in present and (priced.gain > _MIN_GAIN or shared[priced.body.terms] > 1):
            present.add(priced.body.form)
            yield priced


def compute_held_out_gain(soft: HeadFit, hard: HeadFit) -> float:
    """Return the log likelihood of `soft` minus that of `hard`, by two-fold cross-validation."""
    first, second = (HeadEvents(half, soft.head.name) for half in soft.head.timeline.halves)
    return sum(
        sign * solution.transfer_to(train).solve_weights().transfer_to(test).log_likelihood
        for sign, solution in ((1, soft), (-1, hard))
        for train, test in ((first, second), (second, first))
    )
