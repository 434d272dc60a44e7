"""Runs the model and the baselines on all episodes, and collects their scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count

from msgspec import Struct

from agent.learn.corpus import Episode
from agent.learn.evaluation.accumulator import MetricAccumulator, Scores
from agent.learn.evaluation.assists import find_forecast_slots, score_assists
from agent.learn.evaluation.baselines import NGram
from agent.learn.evaluation.comparison import DecisionDifference
from agent.learn.evaluation.metrics import get_observed_seconds, list_labelled_intentions, score_predictions
from agent.learn.evaluation.predictions import EpisodePredictions
from agent.learn.workers import get_configured_workers, split_into_chunks
from rules.errors import UserError
from rules.model import Model
from rules.syntax import nodes as s
lazy from agent.learn.evaluation.job import EvaluationJob  # defers loading Numba
lazy from agent.learn.evaluation.needs import score_needs

BASELINES = {"constant": 0, "ngram": 5}  # context size in actions
SECOND_MODEL = "model_2"  # its name among the methods
_CHUNK_EVENTS = 500


class Report(Struct, omit_defaults=True):
    episodes: int
    actions: int
    hours: float
    unknown_actions: dict[str, int]
    methods: dict[str, Scores]
    paths: dict[str, dict[str, float]] | None = None  # by forecaster, for recordings of tracks
    unknown_objects: dict[str, int] | None = None
    differences: list[DecisionDifference] | None = None  # between two models


def evaluate(
    model: Model,
    episodes: Sequence[Episode],
    train: Sequence[Episode] | None = None,
    progress: Callable[[int, int], None] | None = None,
    baselines: bool = True,
) -> Report:
    """Baselines learn from `train`, or online if it is None. Calls `progress(done, total)` in actions.

    >>> from rules.events import Action
    >>> from rules.load import parse_model
    >>> episode = Episode("hall", [Action("hall", float(t), "wave") for t in range(9)])
    >>> evaluate(parse_model("action wave."), [episode]).methods["model"].figures["next_error_pct"]
    0.0
    """
    total, done = sum(len(episode.actions) for episode in episodes), count(1)
    if not total:
        raise UserError("cannot evaluate: the recordings contain no actions of a person")
    labelled = list_labelled_intentions(episodes)
    job, chunks, workers = EvaluationJob(model, labelled), split_episodes(episodes), get_configured_workers()
    if workers:
        job.run([])  # Raises model errors here, and loads the kernel before a fork.
        shared = workers.share(job)
        results = workers.map(EvaluationJob.run, [(shared, chunk) for chunk in chunks])
    else:
        results = (
            job.run(chunk, lambda: progress(next(done), total) if progress else None) for chunk in chunks
        )
    slots, unknown = find_forecast_slots(model), Counter[str]()
    ngrams = {name: NGram(n, model.settings, slots, train) for name, n in BASELINES.items() if baselines}
    accumulators, actions = {name: MetricAccumulator() for name in ("model", *ngrams)}, 0
    unknown_objects = Counter[str]()
    own_predictions: list[EpisodePredictions] = []
    for chunk, result in zip(chunks, results, strict=True):
        accumulators["model"].merge_totals(result.metrics)
        unknown.update(result.unknown)
        unknown_objects.update(result.unknown_objects)
        own_predictions += result.predictions
        # Baselines run locally, since they may learn from each episode before the next.
        for episode, own in zip(chunk, result.predictions, strict=True):
            others = [(accumulators[name], ngram.predict_episode(episode)) for name, ngram in ngrams.items()]
            for metrics, predictions in others:
                score_predictions(metrics, episode, predictions, labelled)
            if model.get_statements(s.AssistRule):
                score_assists(accumulators["model"], model, episode, own, labelled, others)
            actions += len(episode.actions)
        if progress:
            progress(actions, total)
    hours = round(sum(map(get_observed_seconds, episodes)) / 3600, 4)
    methods = {name: metrics.compute_scores() for name, metrics in accumulators.items()}
    for name, figures in score_needs(model, episodes, own_predictions, train, baselines).items():
        methods.setdefault(name, Scores({})).figures.update(figures)
    objects = dict(unknown_objects.most_common()) or None
    return Report(len(episodes), total, hours, dict(unknown.most_common()), methods, unknown_objects=objects)


def split_episodes(episodes: Sequence[Episode]) -> list[Sequence[Episode]]:
    """Split `episodes` into one chunk per job."""
    sizes = (len(episode.events) for episode in episodes)
    return [episodes[span] for span in split_into_chunks(sizes, _CHUNK_EVENTS)]
