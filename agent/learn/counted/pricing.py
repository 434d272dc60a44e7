"""The pricing subproblem: each candidate rule's estimated log likelihood gain, computed in batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agent.learn.batch import Floats
from agent.learn.counted.bodies import Body
from agent.learn.counted.master import HeadEvents, HeadFit

# Maximum number of counts in one batch and in the cache.
_MAX_BATCH_COUNTS = 2_000_000
_MAX_CACHED_COUNTS = 20_000_000


class PricedRule(NamedTuple):
    """`parent` is the column index of the rule that this one is an edit of."""

    gain: float
    body: Body
    decay: float
    weight: float
    parent: int | None


type PricingCandidate = tuple[Body, float, int | None]


def quantize_time(seconds: float) -> float:
    """Quantize `seconds`, so that a slightly changed time still hits the count cache."""
    return float(2 ** np.round(np.log2(seconds))) if seconds else 0.0


class Pricer:
    """Caches counts across rounds, since they do not depend on the weights."""

    def __init__(self, head: HeadEvents) -> None:
        self.head = head
        self._cache: dict[tuple[Body, float], Floats] = {}

    def price_candidates(self, solution: HeadFit, candidates: Sequence[PricingCandidate]) -> list[PricedRule]:
        """Return each body with a positive gradient at its best decay, by descending gain.

        The gain is the score statistic: the squared gradient over twice the residual information.
        """
        scores, _ = solution.compute_scores(solution.free)
        scale = np.linalg.norm(scores, axis=1) + 1e-150
        scores /= scale[:, None]
        inverse = np.linalg.inv(scores @ scores.T + 1e-6 * np.eye(len(scores)))
        best: dict[tuple[Body, int | None], PricedRule] = {}
        size = max(1, _MAX_BATCH_COUNTS // len(solution.rates))
        for start in range(0, len(candidates), size):
            chunk = candidates[start : start + size]
            counts = self._get_counts([(body, decay) for body, decay, _ in chunk])
            candidate_scores = counts[:, :-1] / np.maximum(solution.rates[:-1], 1e-100)
            covariance = candidate_scores @ scores.T
            information = np.einsum("ij,ij->i", candidate_scores, candidate_scores)
            gradient = candidate_scores.sum(axis=1) - counts[:, -1]
            explained = np.einsum("ij,ij->i", covariance @ inverse, covariance)
            residual = np.maximum(information - explained, 1e-4 * information) + 1e-200
            for i in np.flatnonzero((gradient > 0) & (counts[:, -1] > 0)).tolist():
                body, decay, parent = chunk[i]
                gain = gradient[i] ** 2 / (2 * residual[i])
                priced = PricedRule(gain, body, decay, gradient[i] / information[i], parent)
                best[body, parent] = max(priced, best.get((body, parent), priced), key=lambda x: x.gain)
        return sorted(best.values(), key=lambda priced: -priced.gain)

    def _get_counts(self, keys: list[tuple[Body, float]]) -> Floats:
        if len(self._cache) * len(self.head.events) > _MAX_CACHED_COUNTS:
            self._cache.clear()
        if new := [key for key in dict.fromkeys(keys) if key not in self._cache]:
            counts = self.head.timeline.compute_counts(self.head.events, *zip(*new, strict=True))
            self._cache.update(zip(new, np.column_stack(counts).astype(np.float32), strict=True))
        return np.array([self._cache[key] for key in keys], float)
