"""Initializes unlabelled intentions by clustering actions with similar neighbours."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import svds

from agent.learn.batch import Ints
from agent.learn.factorized.observations import Observations

_CONTEXT_RADIUS = 4  # actions on each side
_CONTEXT_DECAY = 0.75
_RESTARTS = 10
_ROUNDS = 20


def cluster_actions(observed: Observations, rows: Ints, count: int) -> Ints:
    """Return a cluster index below `count` for each action in `rows`, by k-means on its neighbouring actions."""
    points = _embed_contexts(observed, count)[rows]
    random = np.random.default_rng(0)
    return max((_run_k_means(points, count, random) for _ in range(_RESTARTS)), key=lambda result: result[0])[
        1
    ]


def _embed_contexts(observed: Observations, count: int) -> NDArray[np.float64]:
    n, width = len(observed.t), len(observed.actions) + len(observed.kinds)
    named = np.nonzero(observed.args > 0)
    cells = (
        np.append(np.arange(n), named[0]),
        np.append(observed.action, len(observed.actions) + observed.args[named]),
    )
    counts = sparse.csr_array((np.ones(len(cells[0])), cells), (n, width))
    # A long gap weakens the link between two actions, and an episode boundary removes it.
    gaps = observed.gap[~observed.is_first]
    link = _CONTEXT_DECAY / (1 + observed.gap / (5 * max(float(np.median(gaps)) if len(gaps) else 1.0, 1e-3)))
    forward = sparse.diags_array(link[1:], offsets=-1, shape=(n, n))
    bags, before, after = counts, counts, counts
    for _ in range(_CONTEXT_RADIUS):
        before, after = forward @ before, forward.T @ after
        bags = bags + before + after
    # Inverse document frequency: what occurs everywhere identifies no cluster.
    bags = bags.sqrt() @ sparse.diags_array(np.log((n + 1) / ((bags > 0).sum(axis=0) + 0.5)))
    rank = 2 * count
    points = bags.toarray() if min(bags.shape) <= rank + 1 else bags @ svds(bags, rank, rng=0)[2].T
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12))


def _run_k_means(points: NDArray[np.float64], count: int, random: np.random.Generator) -> tuple[float, Ints]:
    """Run spherical k-means from a k-means++ start. Return the total similarity and the assignment."""
    centres = points[[random.integers(len(points))]]
    while len(centres) < count:
        distance = np.maximum(1 - (points @ centres.T).max(axis=1), 1e-9) ** 2
        centres = np.vstack([centres, points[random.choice(len(points), p=distance / distance.sum())]])
    for _ in range(_ROUNDS):
        sums = np.eye(count)[(points @ centres.T).argmax(axis=1)].T @ points
        centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
    similarity = points @ centres.T
    return float(similarity.max(axis=1).sum()), similarity.argmax(axis=1)


def name_intentions(
    observed: Observations, row: Ints, intention: Ints, indices: range, taken: set[str]
) -> list[str]:
    """Name each intention in `indices` after its most characteristic action, avoiding the names in `taken`."""
    overall, names = Counter(observed.action[row].tolist()), []
    for index in indices:
        counts = Counter(observed.action[row[intention == index]].tolist())
        typical = max(counts, key=lambda action: counts[action] ** 2 / overall[action], default=0)
        stem = f"routine_{observed.actions[typical]}"
        options = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(taken) + len(indices) + 2))
        names.append(next(name for name in options if name not in taken and name not in names))
    return names
