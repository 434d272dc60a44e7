"""The report's plots against labels. The metrics come from `eval`'s code, so the two agree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from agent.learn.corpus import Episode, list_action_labels
from agent.learn.evaluation.accumulator import MetricAccumulator
from agent.learn.evaluation.metrics import (
    find_first_within,
    score_forecasts,
    score_intentions,
    score_triggers,
)
from agent.learn.evaluation.tracking import EvaluationTracker
from agent.view.timeline import Document
from rules.model import Model

NONE = "(none)"
_BIN_COUNT = 12
_MAX_CLASSES = 24


def compute_scores(
    model: Model, episodes: Sequence[Episode], progress: Callable[[int, int], None]
) -> Document | None:
    """Return None if no episode has labels."""
    labelled = sorted({label.intention for episode in episodes for label in episode.labels})
    if not labelled:
        return None
    tracker, accumulator = EvaluationTracker(model), MetricAccumulator()
    confusion: Counter[tuple[str, str]] = Counter()
    leads: list[float] = []
    for index, episode in enumerate(episodes):
        progress(index, len(episodes))
        predictions = tracker.predict_episode(episode, lambda: None)
        score_forecasts(accumulator, episode, predictions.steps)
        if episode.labels:
            beliefs = [step.intentions for step in predictions.steps]
            score_intentions(accumulator, episode, beliefs, labelled)
            score_triggers(accumulator, episode, predictions.triggers, labelled)
            confusion.update(_pair_labels_with_predictions(episode, beliefs, labelled))
            leads += _compute_lead_times(episode, predictions.triggers)
    counts, edges = np.histogram(leads, _BIN_COUNT, (0, max([*leads, 1e-3])))
    scores = accumulator.compute_scores()
    return {
        "metrics": scores.figures,
        "reliability": scores.reliability,
        "confusion": _build_confusion_matrix(confusion),
        "leads": {
            "counts": counts.tolist(),
            "edges": edges.tolist(),
            "median": float(np.median(leads)) if leads else None,
        },
    }


def _pair_labels_with_predictions(
    episode: Episode, beliefs: list[dict[str, float]], labelled: list[str]
) -> list[tuple[str, str]]:
    """Return the true and predicted intention at each action. Of overlapping labels, any is correct."""
    pairs = []
    for belief, labels in zip(beliefs, list_action_labels(episode), strict=True):
        p = {name: belief.get(name, 0.0) for name in labelled}
        p[NONE] = 1 - sum(p.values())
        predicted = max(p, key=p.__getitem__)
        true = [label.intention for label in labels] or [NONE]
        pairs.append((predicted if predicted in true else true[-1], predicted))
    return pairs


def _compute_lead_times(episode: Episode, triggers: list[tuple[float, str]]) -> list[float]:
    fired = defaultdict(list)
    for t, name in sorted(triggers):
        fired[name].append(t)
    hits = (
        (label, find_first_within(fired[label.intention], label.t, label.until)) for label in episode.labels
    )
    return [label.until - hit for label, hit in hits if hit is not None]


def _build_confusion_matrix(confusion: Counter[tuple[str, str]]) -> Document:
    """Only the `_MAX_CLASSES` most frequent names are included."""
    frequencies = Counter(name for pair in confusion.elements() for name in pair)
    names = sorted(
        (name for name, _ in frequencies.most_common(_MAX_CLASSES)), key=lambda name: (name == NONE, name)
    )
    return {"names": names, "counts": [[confusion[true, predicted] for predicted in names] for true in names]}
