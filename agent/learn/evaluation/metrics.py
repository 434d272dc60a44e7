"""Metrics of forecasts, intentions and triggers against a recording."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import mul

from agent.learn.corpus import Episode, list_action_labels
from agent.learn.evaluation.accumulator import MetricAccumulator
from agent.learn.evaluation.predictions import (
    STEPS_AHEAD,
    EpisodePredictions,
    StepPrediction,
    find_most_likely,
)
from rules.events import get_effective_time
from rules.world.state import get_event_time

# Probability floor that keeps the mean log loss finite.
MIN_PROBABILITY = 1e-4
_AHEAD_ERROR = [f"ahead_{step + 1}_error_pct" for step in range(STEPS_AHEAD)]
_AHEAD_TIME = [f"ahead_{step + 1}_time_mae" for step in range(STEPS_AHEAD)]


def list_labelled_intentions(episodes: Sequence[Episode]) -> list[str]:
    return sorted({label.intention for episode in episodes for label in episode.labels})


def score_predictions(
    metrics: MetricAccumulator, episode: Episode, predictions: EpisodePredictions, labelled: list[str]
) -> None:
    score_forecasts(metrics, episode, predictions.steps)
    if episode.labels:
        score_intentions(metrics, episode, [step.intentions for step in predictions.steps], labelled)
        score_triggers(metrics, episode, predictions.triggers, labelled)


def score_forecasts(metrics: MetricAccumulator, episode: Episode, steps: list[StepPrediction]) -> None:
    names = [action.action for action in episode.actions]
    times = list(map(get_effective_time, episode.actions))
    for index, (next_p, next_t, _, ahead) in enumerate(steps[:-1], 1):
        actual, total = names[index], max(sum(next_p.values()), 1)
        likeliest = find_most_likely(next_p)
        metrics.add_classification("next", next_p.get(likeliest, 0) / total, likeliest == actual)
        metrics.add_next_action(likeliest, actual)
        metrics.add_ratio("next_log_loss", -math.log(max(next_p.get(actual, 0) / total, MIN_PROBABILITY)))
        metrics.add_ratio("next_time_mae", abs(next_t - times[index]))
        for step, (name, t) in enumerate(ahead[: len(names) - index]):
            metrics.add_ratio(_AHEAD_ERROR[step], 100 * (name != names[index + step]))
            metrics.add_ratio(_AHEAD_TIME[step], abs(t - times[index + step]))


def score_intentions(
    metrics: MetricAccumulator, episode: Episode, beliefs: Sequence[dict[str, float]], labelled: list[str]
) -> None:
    """Score the `labelled` names only. The remaining probability is that of no intention."""
    for belief, labels in zip(beliefs, list_action_labels(episode), strict=True):
        actual = {label.intention for label in labels}
        p = {name: belief.get(name, 0.0) for name in labelled}
        likeliest, none = find_most_likely(p), 1 - sum(p.values())
        if none > p[likeliest]:
            metrics.add_classification("intention", none, not actual)
        else:
            metrics.add_classification("intention", min(p[likeliest], 1), likeliest in actual)
        errors = [(x if x < 1 else 1) - (name in actual) for name, x in p.items()]
        metrics.add_ratio("intention_brier", sum(map(mul, errors, errors)))


def score_triggers(
    metrics: MetricAccumulator, episode: Episode, triggers: list[tuple[float, str]], labelled: list[str]
) -> None:
    fired: dict[str, list[float]] = defaultdict(list)
    for t, name in sorted(triggers):
        fired[name].append(t)
    action_times, correct = [get_effective_time(action) for action in episode.actions], set()
    for label in episode.labels:
        hit = find_first_within(fired[label.intention], label.t, label.until)
        if hit is not None:
            correct.add((hit, label.intention))
        # An interval without an action cannot be detected.
        if find_first_within(action_times, label.t, label.until) is not None:
            metrics.add_ratio("trigger_recall", hit is not None)
            if hit is not None:
                metrics.add_ratio("trigger_lead", (label.until - hit) / max(label.until - label.t, 1e-9))
    metrics.add_ratio("trigger_precision", len(correct), sum(len(fired[name]) for name in labelled))
    metrics.add_ratio(
        "false_triggers_per_hour", len(triggers) - len(correct), get_observed_seconds(episode) / 3600
    )


def find_first_within(times: list[float], start: float, end: float) -> float | None:
    index = bisect_left(times, start)
    return times[index] if index < len(times) and times[index] <= end else None


def get_observed_seconds(episode: Episode) -> float:
    if episode.window:
        return episode.window[1] - episode.window[0]
    times = [
        *map(get_event_time, episode.events),
        *(t for label in episode.labels for t in (label.t, label.until)),
    ]
    return max(times, default=0.0) - min(times, default=0.0)
