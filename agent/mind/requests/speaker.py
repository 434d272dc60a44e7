"""A rational speech acts model of the person who asks, after Wan, Mao and Tenenbaum (2022).

The person chooses a meaning: a description that fits only objects that they need, preferably a short one of objects
that are laborious to fetch. They then say as little of it as a listener who reasons likewise would need.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray

from agent.mind.requests.goals import GoalHypothesis
from agent.mind.requests.situation import ObjectSet, Property, Situation

RECURSION_DEPTHS = (0, 2, 10)  # of the speakers whose probabilities are returned; 0 is the literal one
_EFFORT_WEIGHT = 3.0  # log odds of a meaning, per step that it saves
_LENGTH_WEIGHT = 1.5  # and per property that it has
_RATIONALITY = 2.0
_MIN_MEANING_P = 1e-3
_MAX_MODIFIERS = 6
_TINY = 1e-300


class Speaker:
    def __init__(self, situation: Situation, hypotheses: Iterable[GoalHypothesis]) -> None:
        self._situation = situation
        names = frozenset[str]().union(*(hypothesis.remaining for hypothesis in hypotheses))
        self._indices: dict[frozenset[Property], int] = {}
        self._costs: list[int] = []
        # By the objects that they fit: each meaning's length, and the descriptions that it implies.
        self._meanings: dict[ObjectSet, list[tuple[int, NDArray[np.intp]]]] = {}
        for name in sorted(names):
            self._add_descriptions(name, names)
        self._brevity = np.exp(-_RATIONALITY * np.array(self._costs, float))

    def compute_joint_probabilities(self, hypothesis: GoalHypothesis) -> dict[ObjectSet, NDArray[np.float64]]:
        """Return P(the objects meant, the request's words | `hypothesis`) at each of RECURSION_DEPTHS."""
        spoken_index = self._indices.get(self._situation.words)
        object_sets = [names for names in self._meanings if names <= hypothesis.remaining]
        if spoken_index is None or not object_sets:
            return {}
        savings = count_saved_steps(self._situation, hypothesis)
        set_indices, scores, implied = [], [], []
        for index, names in enumerate(object_sets):
            score = _EFFORT_WEIGHT * sum(savings[name] for name in names) / len(names)
            for length, descriptions in self._meanings[names]:
                set_indices.append(index)
                scores.append(score - _LENGTH_WEIGHT * length)
                implied.append(descriptions)
        prior = np.exp(scores)
        prior /= prior.sum()
        kept = np.flatnonzero(prior >= min(_MIN_MEANING_P, prior.max()))
        # One element per pair of a meaning and an utterance that is true of it.
        meanings = np.repeat(kept, [len(implied[index]) for index in kept])
        utterances = np.concatenate([implied[index] for index in kept])
        is_spoken = utterances == spoken_index
        if not is_spoken.any():
            return {}
        spoken_sets = np.array(set_indices)[meanings[is_spoken]]
        pair_prior, brevity = prior[meanings], self._brevity[utterances]
        listener, speaker, columns = np.ones(len(meanings)), np.ones(len(meanings)), []
        for depth in range(RECURSION_DEPTHS[-1] + 1):
            if depth:
                listener = _normalize_groups(pair_prior * speaker, utterances)
            choice = _normalize_groups(listener**_RATIONALITY * brevity, meanings)
            if depth:
                speaker = choice
            if depth in RECURSION_DEPTHS:
                columns.append(np.bincount(spoken_sets, (pair_prior * choice)[is_spoken], len(object_sets)))
        joint = np.stack(columns, axis=1)
        return {object_sets[index]: joint[index] for index in np.flatnonzero(joint[:, 0])}

    def _add_descriptions(self, name: str, needed_names: ObjectSet) -> None:
        item = self._situation.objects[name]
        modifiers = item.modifiers[:_MAX_MODIFIERS]
        shapes, implications = _list_description_shapes(len(item.nouns), len(modifiers))
        indices, meanings = [], []
        for shape_index, (level, selectors) in enumerate(shapes):
            description = frozenset((*item.nouns[level - 1 : level], *compress(modifiers, selectors)))
            # A category that is named like its only kind gives one description, at the category's cost.
            if description not in self._indices:
                self._indices[description] = len(self._costs)
                self._costs.append(level + sum(selectors))
                if (names := self._situation.find_objects(description)) <= needed_names:
                    meanings.append((names, len(description), shape_index))
            indices.append(self._indices[description])
        index_array = np.array(indices)
        for names, length, shape_index in meanings:
            self._meanings.setdefault(names, []).append((length, index_array[implications[shape_index]]))


def count_saved_steps(situation: Situation, hypothesis: GoalHypothesis) -> dict[str, int]:
    """Return for each remaining object the moves and openings that the person needs for it alone."""
    steps = {}
    for name in hypothesis.remaining:
        item = situation.objects[name]
        steps[name] = [("open", x) for x in {item.holder, item.place} if situation.is_closed(x)]
        if item.place != situation.place:
            steps[name].append(("move", item.place))
    counts = Counter(step for object_steps in steps.values() for step in object_steps)
    return {
        name: sum(counts[step] == 1 and step[1] not in hypothesis.destinations for step in object_steps)
        for name, object_steps in steps.items()
    }


@cache
def _list_description_shapes(
    noun_count: int, modifier_count: int
) -> tuple[list[tuple[int, tuple[int, ...]]], list[NDArray[np.intp]]]:
    """Return each choice of a noun (0 for none) and of modifiers, and the indices of the choices that it implies."""
    shapes = list(product(range(noun_count + 1), product((0, 1), repeat=modifier_count)))
    table = np.array([(level, *selectors) for level, selectors in shapes])
    return shapes, [np.flatnonzero((table <= row).all(axis=1)) for row in table]


def _normalize_groups(weights: NDArray[np.float64], groups: NDArray[np.intp]) -> NDArray[np.float64]:
    return weights / (np.bincount(groups, weights)[groups] + _TINY)
