"""Evaluation of the model on one chunk of episodes, locally or on a worker."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode
from agent.learn.evaluation.accumulator import MetricAccumulator
from agent.learn.evaluation.metrics import score_predictions
from agent.learn.evaluation.predictions import EpisodePredictions
from agent.learn.evaluation.tracking import EvaluationTracker
from rules.model import Model


class EvaluationResult(NamedTuple):
    metrics: MetricAccumulator
    predictions: list[EpisodePredictions]  # by episode, without the steps, which are already scored
    unknown: Counter[str]
    unknown_objects: Counter[str]


class EvaluationJob:
    """`labelled` lists the intention names that have labels and can be scored."""

    def __init__(self, model: Model, labelled: list[str]) -> None:
        self._model, self._labelled = model, labelled
        self._idle_trackers: list[EvaluationTracker] = []  # one for each thread that has run the job

    def __reduce__(self) -> tuple[Any, ...]:
        return EvaluationJob, (self._model, self._labelled)

    def run(
        self, episodes: Sequence[Episode], on_action: Callable[[], None] = lambda: None
    ) -> EvaluationResult:
        try:
            tracker = self._idle_trackers.pop()
        except IndexError:
            tracker = EvaluationTracker(self._model)
        metrics, predictions = MetricAccumulator(), []
        for episode in episodes:
            predicted = tracker.predict_episode(episode, on_action)
            score_predictions(metrics, episode, predicted, self._labelled)
            predictions.append(replace(predicted, steps=[]))
        program, actions = tracker.engine.program, sum(len(episode.actions) for episode in episodes)
        likelihood = encode_episodes(program, episodes).run_filter(program.tables).log_likelihood
        metrics.add_ratio("log_likelihood", float(likelihood.sum()), actions)
        result = EvaluationResult(
            metrics, predictions, tracker.unknown.copy(), tracker.unknown_objects.copy()
        )
        tracker.unknown.clear()
        tracker.unknown_objects.clear()
        self._idle_trackers.append(tracker)
        return result
