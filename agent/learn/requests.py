"""Fits a request model: the goals from labelled plans, and the trees from the objects that were meant."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.needs.trees import convert_trees, train_booster
from agent.mind.requests.model import (
    MAX_TRANSFER_COUNT,
    Goal,
    KindDescription,
    RequestSettings,
    RequestVocabulary,
    Subgoal,
)
from agent.mind.requests.ranker import MeaningTable
from agent.mind.requests.situation import ObjectSet
from rules.events import get_object_kind

_TREE_COUNT = 120
_TREE_PARAMETERS = {
    "learning_rate": 0.06,
    "num_leaves": 12,
    "min_sum_hessian_in_leaf": 3.0,
    "lambda_l2": 10.0,
}
_PROGRESS_PSEUDO_COUNT = 0.2


class LabelledPlan(NamedTuple):
    goal: str
    transfers: Sequence[tuple[str, str]]  # each object with its destination, to the end of the plan
    done_count: int  # of `transfers`, at the request


def fit_settings(
    vocabulary: RequestVocabulary, kinds: dict[str, KindDescription], plans: Sequence[LabelledPlan]
) -> RequestSettings:
    plans_by_goal: dict[str, list[LabelledPlan]] = defaultdict(list)
    counts = np.full((MAX_TRANSFER_COUNT + 1,) * 2, _PROGRESS_PSEUDO_COUNT)
    for plan in plans:
        plans_by_goal[plan.goal].append(plan)
        counts[min(len(plan.transfers), MAX_TRANSFER_COUNT), min(plan.done_count, MAX_TRANSFER_COUNT)] += 1
    goals = tuple(_fit_goal(kinds, x, len(x) / len(plans)) for _, x in sorted(plans_by_goal.items()))
    progress = (counts / counts.sum(axis=1, keepdims=True)).round(4)
    return RequestSettings(vocabulary, kinds, goals, tuple(map(tuple, progress.tolist())))


def fit_trees(tables: Sequence[MeaningTable], meanings: Sequence[ObjectSet]) -> NDArray[np.void]:
    """Minimize the cross-entropy of a softmax over each table's rows. `meanings` are the true ones."""
    groups = np.repeat(np.arange(len(tables)), [len(table.meanings) for table in tables])
    log_prior = np.concatenate([table.log_prior for table in tables])
    targets = np.concatenate([_build_targets(*pair) for pair in zip(tables, meanings, strict=True)])

    def compute_derivatives(scores: NDArray[np.float64], _: Any) -> tuple[Any, Any]:
        weights = np.exp(log_prior + scores)
        p = weights / np.bincount(groups, weights)[groups]
        return p - targets, p * (1 - p)

    features = np.concatenate([table.features for table in tables])
    parameters = _TREE_PARAMETERS | {"objective": compute_derivatives}
    return convert_trees(train_booster(features, targets, None, _TREE_COUNT, parameters))


def _fit_goal(kinds: dict[str, KindDescription], plans: list[LabelledPlan], prior: float) -> Goal:
    """A goal has one subgoal for each kind that its median plan moves, by category and destination."""
    moved_kinds: dict[tuple[tuple[str, ...], str], set[str]] = defaultdict(set)
    plan_counts, one_kind_count = [], 0
    for plan in plans:
        pairs = {(get_object_kind(name), get_object_kind(holder)) for name, holder in plan.transfers}
        for kind, destination in pairs:
            moved_kinds[kinds[kind].categories, destination].add(kind)
        plan_counts.append(Counter((kinds[kind].categories, destination) for kind, destination in pairs))
        one_kind_count += len({kind for kind, _ in pairs}) == 1 < len(pairs)
    subgoals = tuple(
        Subgoal(tuple(sorted(names)), key[1])
        for key, names in sorted(moved_kinds.items())
        for _ in range(median_high(counts[key] for counts in plan_counts))
    )
    return Goal(prior, subgoals, one_kind_count > len(plans) / 2)


def _build_targets(table: MeaningTable, meaning: ObjectSet) -> NDArray[np.float64]:
    """Mark the row that overlaps `meaning` most, or the empty row if none does."""
    overlaps = [len(names & meaning) / len(names | meaning) for names in table.meanings]
    targets = np.zeros(len(overlaps))
    targets[np.argmax(overlaps)] = 1.0
    return targets
