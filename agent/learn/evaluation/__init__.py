"""Evaluation of a model on recordings, against a constant and an n-gram baseline.

Every method produces `EpisodePredictions`, which the same functions score.
"""

from agent.learn.evaluation.report import Report, evaluate

__all__ = ["Report", "evaluate"]
