"""Evaluation scores of the encoder. It uses later events, so it is not comparable with online methods."""

from collections.abc import Sequence

from agent.learn.corpus import Episode
from agent.learn.encoder.network import AttentionEncoder
from agent.learn.encoder.smoothing import compute_elbo, smooth
from agent.learn.evaluation.accumulator import MetricAccumulator, Scores
from agent.learn.evaluation.metrics import get_observed_seconds, list_labelled_intentions, score_intentions
from rules.model import Model


def score_encoder(model: Model, encoder: AttentionEncoder, episodes: Sequence[Episode]) -> Scores:
    metrics, beliefs, event_count = MetricAccumulator(), [], 0.0
    for cell in smooth(model, encoder, episodes):
        event_count += sum(cell.p.values())
        beliefs += [cell.intentions or {}] if cell.action else []
    metrics.add_ratio("mental_events_per_hour", event_count, sum(map(get_observed_seconds, episodes)) / 3600)
    labelled, first = list_labelled_intentions(episodes), 0
    for episode in episodes:
        if episode.labels and encoder.labelled:
            score_intentions(metrics, episode, beliefs[first : first + len(episode.actions)], labelled)
        first += len(episode.actions)
    if (bound := compute_elbo(model, encoder, episodes)) is not None:
        metrics.add_ratio("elbo", bound, len(beliefs))
    return metrics.compute_scores()
