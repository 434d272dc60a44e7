"""Estimates a proposed rule's gain: its added likelihood, and the penalties of rules it makes redundant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agent.learn.batch import Floats
from agent.learn.spatial.choice_model import RIDGE, ChoiceModel, ChoiceRule
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from agent.learn.spatial.selection import compute_penalty, compute_score, prune_rules


class RuleGain(NamedTuple):
    gain: float  # nats, to second order, before the rule's own penalty
    displaced: tuple[ChoiceRule, ...]  # empty unless the exchange improves the score


def estimate_rule_gains(
    model: ChoiceModel, rules: Sequence[ChoiceRule], features: ConjunctionFeatures
) -> list[RuleGain]:
    """Estimate each rule's gain with the active rules refitted or dropped, since they may be compensating for it."""
    gradients, variances, cross_information = _compute_moments(model, rules, features)
    covariance = np.linalg.inv(model.information)
    projections = covariance @ cross_information
    variances = np.maximum(variances - (cross_information * projections).sum(axis=0), 0) + RIDGE
    gradients = gradients - model.gradient @ projections
    penalties = np.array([compute_penalty(x, model, features) if x.body else -np.inf for x in model.columns])
    gains = []
    for rule, gradient, variance, direction in zip(rules, gradients, variances, projections.T, strict=True):
        log_factors, widened = (
            model.log_factors - direction * gradient / variance,
            covariance + np.outer(direction, direction) / variance,
        )
        gain, (saved, dropped) = (
            gradient**2 / variance / 2,
            _estimate_savings(log_factors, widened, penalties),
        )
        # Otherwise a near duplicate of an active rule would count that rule's penalty as its own gain.
        if gain + saved <= compute_penalty(rule, model, features):
            saved, dropped = 0.0, []
        gains.append(RuleGain(gain + saved, tuple(model.columns[j] for j in dropped)))
    return gains


def _compute_moments(
    model: ChoiceModel, rules: Sequence[ChoiceRule], features: ConjunctionFeatures
) -> tuple[Floats, Floats, Floats]:
    """Return, at a factor of 1, each rule's gradient, information, and cross information with the active columns."""
    features.prefetch_conjunctions([rule.body for rule in rules])
    heads = np.array([rule.head for rule in rules])
    expected = model.derivatives * model.probabilities[model.heads]
    gradients, variances, cross_information = (
        np.zeros(len(rules)),
        np.zeros(len(rules)),
        np.zeros((len(model.log_factors), len(rules))),
    )
    for head in sorted({rule.head for rule in rules}):
        indices, p = np.flatnonzero(heads == head), model.probabilities[head]
        matrix = features.get_columns([rules[c].body for c in indices.tolist()])
        gradients[indices], variances[indices] = matrix @ model.residuals[head], matrix**2 @ (p * (1 - p))
        cross_information[:, indices] = (expected * ((model.heads == head)[:, None] - p)) @ matrix.T
    return gradients, variances, cross_information


def _estimate_savings(log_factors: Floats, covariance: Floats, penalties: Floats) -> tuple[float, list[int]]:
    """Greedily drop columns whose penalty exceeds their gain. Return the net saving and their indices."""
    saved, dropped = 0.0, list[int]()
    while True:
        net_gains = penalties - log_factors**2 / np.maximum(covariance.diagonal(), 1e-12) / 2
        net_gains[dropped] = 0
        if net_gains[j := int(net_gains.argmax())] <= 0:
            return saved, dropped
        direction = covariance[j] / covariance[j, j]
        log_factors, covariance = (
            log_factors - direction * log_factors[j],
            covariance - np.outer(direction, covariance[j]),
        )
        saved += net_gains[j]
        dropped.append(j)


def replace_rules(
    model: ChoiceModel, rule: ChoiceRule, displaced: Sequence[ChoiceRule], features: ConjunctionFeatures
) -> ChoiceModel:
    """Replace the `displaced` rules with `rule`, if that improves the score."""
    kept = [j for j, column in enumerate(model.columns) if column not in displaced]
    if rule in model.columns or len(kept) == len(model.columns):
        return model
    trial = prune_rules(
        model.select_columns(kept).add_columns([rule], features.get_columns([rule.body])).fit_weights(),
        features,
    )
    return trial if compute_score(trial, features) > compute_score(model, features) else model
