"""The posterior over the sets of objects that the person has yet to move."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from agent.mind.requests.model import MAX_TRANSFER_COUNT, Goal, Subgoal
from agent.mind.requests.situation import ObjectSet, Situation
from rules.events import get_object_kind

_UNEXPLAINED_TRANSFER_P = 1e-4
_CARRIED_HOLDER_P = 0.05
_UNEXPLAINED_APPROACH_P = 0.01
_MIN_RELATIVE_GOAL_P = 1e-3
_MAX_ASSIGNMENTS = 2048  # of kinds to the subgoals of one goal


class GoalHypothesis(NamedTuple):
    remaining: ObjectSet
    destinations: frozenset[str]  # the places to which the person must go in any case


class _GoalMatch(NamedTuple):
    goal: Goal
    likelihood: float
    unstarted: list[Subgoal]
    carried_holders: set[str]  # kinds that were moved only to put other objects into them


def infer_remaining_objects(situation: Situation) -> dict[GoalHypothesis, float]:
    """Return each hypothesis with its probability, given the actions and the scene."""
    started = {
        (get_object_kind(name), get_object_kind(holder)): holder for name, holder in situation.transfers
    }
    matches = [_match_goal(goal, list(started)) for goal in situation.settings.goals]
    min_likelihood = _MIN_RELATIVE_GOAL_P * max((match.likelihood for match in matches), default=0.0)
    weights: dict[GoalHypothesis, float] = defaultdict(float)
    for match in matches:
        if match.likelihood >= min_likelihood:
            for hypothesis, weight in _enumerate_hypotheses(situation, match, started):
                weights[hypothesis] += weight
    total = sum(weights.values())
    return {hypothesis: weight / total for hypothesis, weight in weights.items() if weight}


def _match_goal(goal: Goal, started: list[tuple[str, str]]) -> _GoalMatch:
    """Subgoals are taken in a random order. `started` has the kind and the destination of each so far."""
    unstarted, likelihood = list(goal.subgoals), goal.prior
    carried_holders = set()
    for index, (kind, destination) in enumerate(started):
        fitting = [x for x in unstarted if x.destination == destination and kind in x.kinds]
        if not fitting:
            is_holder = any(subgoal.destination == kind for subgoal in goal.subgoals)
            likelihood *= _CARRIED_HOLDER_P if is_holder else _UNEXPLAINED_TRANSFER_P
            if is_holder:
                carried_holders.add(kind)
            continue
        kind_p = float(kind == started[0][0]) if goal.has_one_kind and index else 1 / len(fitting[0].kinds)
        likelihood *= kind_p * len(fitting) / len(unstarted)
        unstarted.remove(fitting[0])
    return _GoalMatch(goal, likelihood, unstarted, carried_holders)


def _enumerate_hypotheses(
    situation: Situation, match: _GoalMatch, started: dict[tuple[str, str], str]
) -> Iterator[tuple[GoalHypothesis, float]]:
    """Assign a kind to each subgoal that has not been started."""
    objects, names_by_kind = situation.objects, situation.names_by_kind
    started = {key: holder for key, holder in started.items() if key[0] not in match.carried_holders}
    started_kinds = {kind for kind, _ in started}
    destinations = frozenset(
        [*map(situation.get_place, started.values()), *(subgoal.destination for subgoal in match.unstarted)]
    )
    unfinished = frozenset(
        name
        for (kind, _), holder in started.items()
        for name in names_by_kind[kind]
        if objects[name].holder != holder
    )
    if match.goal.has_one_kind and started:
        if unfinished and match.unstarted:
            # One object suffices for each subgoal, and the person may ask for one that is already moved.
            last_name = situation.transfers[-1][0]
            for names in (unfinished, unfinished | {last_name}, frozenset([last_name])):
                weight = match.likelihood * _get_progress_p(situation, 1) / 3
                yield GoalHypothesis(names.intersection(objects), destinations), weight
        return
    choices = [
        [
            (
                kind,
                [x for x in names_by_kind[kind] if get_object_kind(objects[x].holder) != subgoal.destination],
            )
            for kind in subgoal.kinds
            if names_by_kind[kind] and kind not in started_kinds
        ]
        or [("", [])]
        for subgoal in match.unstarted
    ]
    assignment_p = match.likelihood / math.prod(map(len, choices))
    reach_shares = {
        kind: sum(map(situation.is_within_reach, names)) / len(names)
        for choice in choices
        for kind, names in choice
        if names
    }
    for assignment in islice(product(*choices), _MAX_ASSIGNMENTS):
        if not (remaining := unfinished.union(*(names for _, names in assignment))):
            continue
        weight = assignment_p * _get_progress_p(situation, len(remaining))
        if not unfinished:  # the latest steps belong to a new subgoal
            shares = [reach_shares[kind] for kind, names in assignment if names]
            weight *= sum(shares) / len(shares) + _UNEXPLAINED_APPROACH_P
        yield GoalHypothesis(remaining, destinations), weight


def _get_progress_p(situation: Situation, remaining_count: int) -> float:
    done_count = len(situation.transfers)
    row = situation.settings.progress[min(done_count + remaining_count, MAX_TRANSFER_COUNT)]
    return row[min(done_count, MAX_TRANSFER_COUNT)]
