"""A distribution over the sets of objects that a request may mean. Any object of the true set is a right answer."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.mind.needs.kernel import LEAF_COUNT, TREE_DEPTH
from agent.mind.requests.goals import GoalHypothesis, infer_remaining_objects
from agent.mind.requests.situation import ObjectSet, Situation
from agent.mind.requests.speaker import RECURSION_DEPTHS, Speaker, count_saved_steps
from rules.events import get_object_kind

_HYPOTHESIS_COUNT = 32
_MAX_MEANINGS = 40
_DEPTH_WEIGHTS = np.array([0.05, 0.2, 0.75])
_OBJECT_FEATURE_COUNT = 18
_MIN_P = 1e-7
_FALLBACK_P = 0.01  # that the speaker model is wrong, and any needed object that fits the words is meant


class MeaningTable(NamedTuple):
    """One row per meaning. The first is the empty set, which stands for any object that has no row."""

    meanings: list[ObjectSet]
    log_prior: NDArray[np.float64]
    features: NDArray[np.float32]
    needed_p: dict[str, float]  # by object, before the request's words are applied


def build_meaning_table(situation: Situation) -> MeaningTable:
    posterior = infer_remaining_objects(situation)
    needed_p: dict[str, float] = defaultdict(float)
    for hypothesis, p in posterior.items():
        for name in hypothesis.remaining:
            needed_p[name] += p
    sample = _resample_hypotheses(situation, posterior)
    speaker = Speaker(situation, sample)
    joint: dict[ObjectSet, NDArray[np.float64]] = defaultdict(lambda: np.zeros(len(RECURSION_DEPTHS)))
    for hypothesis, weight in sample.items():
        for names, probabilities in speaker.compute_joint_probabilities(hypothesis).items():
            joint[names] += weight * probabilities
    evidence = sum(joint.values(), np.full(len(RECURSION_DEPTHS), _MIN_P))
    prior = defaultdict(
        float, {x: float(p @ _DEPTH_WEIGHTS / (evidence @ _DEPTH_WEIGHTS)) for x, p in joint.items()}
    )
    fallback = {name: needed_p[name] + 1e-3 for name in sorted(situation.matching_names)}
    fallback_total = sum(fallback.values())
    for name, weight in fallback.items():
        prior[frozenset([name])] += _FALLBACK_P * weight / fallback_total
    meanings = [frozenset[str](), *sorted(prior, key=lambda names: -prior[names])[:_MAX_MEANINGS]]
    place_count = len({item.place for item in situation.objects.values()})
    prior[meanings[0]] = _FALLBACK_P + situation.unsearched_count / max(place_count, 1)
    log_prior = np.log([prior[names] + _MIN_P for names in meanings])

    vocabulary = situation.settings.vocabulary
    shared_features = [
        *np.log(evidence),
        len(situation.words),
        len(situation.matching_names),
        len(situation.transfers),
        situation.last_action == vocabulary.put,
        situation.last_action == vocabulary.open,
        situation.unsearched_count,
        max(posterior.values(), default=0.0),
        max((needed_p[name] for name in situation.matching_names), default=0.0),
    ]
    object_features = _compute_object_features(situation, frozenset[str]().union(*meanings), sample, needed_p)
    rows = [
        [
            len(names),
            row_log_prior,
            *np.log(joint[names] / evidence + _MIN_P),
            *(np.mean([object_features[name] for name in sorted(names or [""])], axis=0)),
            *shared_features,
        ]
        for names, row_log_prior in zip(meanings, log_prior, strict=True)
    ]
    return MeaningTable(meanings, log_prior, np.array(rows, np.float32), needed_p)


def compute_meaning_probabilities(table: MeaningTable, trees: NDArray[np.void]) -> NDArray[np.float64]:
    """Return the softmax of each row's log prior plus the sum of `trees`."""
    tree_indices, row_indices = np.arange(len(trees)), np.arange(len(table.meanings))[:, None]
    nodes = np.ones((len(table.meanings), len(trees)), np.intp)
    for _ in range(TREE_DEPTH):
        values = table.features[row_indices, trees["feature"][tree_indices, nodes]]
        nodes = 2 * nodes + (values > trees["threshold"][tree_indices, nodes])
    scores = table.log_prior + trees["value"][tree_indices, nodes - LEAF_COUNT].sum(axis=1)
    weights: NDArray[np.float64] = np.exp(scores - scores.max())
    return weights / float(weights.sum())


def _resample_hypotheses(
    situation: Situation, posterior: dict[GoalHypothesis, float]
) -> dict[GoalHypothesis, float]:
    """Return at most _HYPOTHESIS_COUNT hypotheses that the words fit, with importance weights.

    The sample is systematic and has no random offset, so that a replay is deterministic.
    """
    hypotheses = [x for x in posterior if not x.remaining.isdisjoint(situation.matching_names)]
    if len(hypotheses) <= _HYPOTHESIS_COUNT:
        return {hypothesis: posterior[hypothesis] for hypothesis in hypotheses}
    # An order that is unrelated to the enumeration's, whose period could coincide with the sample's.
    hypotheses = [hypotheses[i] for i in np.argsort(np.arange(len(hypotheses)) * math.sqrt(2) % 1)]
    cumulative = np.cumsum([posterior[hypothesis] for hypothesis in hypotheses])
    step = cumulative[-1] / _HYPOTHESIS_COUNT
    counts = Counter(np.searchsorted(cumulative, (np.arange(_HYPOTHESIS_COUNT) + 0.5) * step).tolist())
    return {hypotheses[index]: count * step for index, count in counts.items()}


def _compute_object_features(
    situation: Situation, names: ObjectSet, sample: dict[GoalHypothesis, float], needed_p: dict[str, float]
) -> dict[str, list[float]]:
    """Return the features of each of `names`, and under "" those of no object. None depends on a name."""
    saved_steps: dict[str, float] = defaultdict(float)
    sample_weights: dict[str, float] = defaultdict(float)
    for hypothesis, weight in sample.items():
        for name, count in count_saved_steps(situation, hypothesis).items():
            saved_steps[name] += weight * count
            sample_weights[name] += weight
    moved_names = [name for name, _ in situation.transfers]
    moved_kinds = list(map(get_object_kind, moved_names))
    destinations = [holder for _, holder in situation.transfers]
    sources = [args[-1] for args in situation.list_arguments(situation.settings.vocabulary.take)]
    features: dict[str, list[float]] = {}
    for name in names:
        item = situation.objects[name]
        peers = [x for x in situation.names_by_kind[item.kind] if x not in moved_names]
        features[name] = [
            needed_p[name],
            saved_steps[name] / (sample_weights[name] + _MIN_P),
            name in moved_names,
            moved_kinds.count(item.kind),
            moved_kinds[-1:] == [item.kind],
            len(peers),
            sum(x in situation.matching_names for x in peers),
            sum(map(situation.is_within_reach, peers)),
            sum(situation.objects[x].place == item.place for x in peers),
            situation.is_within_reach(name),
            item.place == situation.place,
            item.holder != item.place,
            situation.is_closed(item.holder),
            situation.is_closed(item.place),
            item.holder in situation.opened_holders,
            item.holder in sources,
            item.place in map(situation.get_place, destinations),
            len(item.modifiers),
        ]
    return features | {"": [-1.0] * _OBJECT_FEATURE_COUNT}
