"""Rule selection by minimum description length: each rule must gain more log likelihood than its penalty."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from agent.learn.batch import Floats
from agent.learn.result import round_significant
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule, Conjunction
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from rules.syntax import nodes as s

MAX_TERMS = 5
MAX_RULES = 60
_MAX_ADDED = 12
# A rule with under this fraction of the best gain would only compensate for the error in that rule's first estimate.
_MIN_GAIN_FRACTION = 0.1


def compute_penalty(column: ChoiceRule, model: ChoiceModel, features: ConjunctionFeatures) -> float:
    """Return the description length of a rule's weight, head and terms, in nats."""
    terms = sum(math.log(len(features.terms)) + features.terms[t].negated for t in column.body)
    return math.log(features.row_count) / 2 + math.log(len(model.offset)) + terms


def compute_score(model: ChoiceModel, features: ConjunctionFeatures) -> float:
    return model.objective - sum(compute_penalty(model.columns[j], model, features) for j in model.rules)


def list_subbodies(body: Conjunction) -> list[Conjunction]:
    """
    >>> list_subbodies((1, 4, 7))
    [(4, 7), (1, 7), (1, 4)]
    """
    return [body[:i] + body[i + 1 :] for i in range(len(body))]


def add_candidates(
    model: ChoiceModel, candidates: Sequence[ChoiceRule], features: ConjunctionFeatures
) -> tuple[ChoiceModel, Floats]:
    """Add the candidates that improve the score and prune. Also return each candidate's individual gain."""
    extended = model.add_columns(candidates, features.get_columns([column.body for column in candidates]))
    n, penalties = (
        len(model.columns),
        np.array([compute_penalty(column, model, features) for column in candidates]),
    )
    # The candidates' gradient and information with the active rules' weights profiled out.
    projections = np.linalg.solve(extended.information[:n, :n], extended.information[:n, n:])
    gradient = extended.gradient[n:] - projections.T @ extended.gradient[:n]
    information = extended.information[n:, n:] - extended.information[n:, :n] @ projections
    individual_gains = _estimate_gains(gradient, information)
    taken: list[int] = []
    while len(taken) < _MAX_ADDED:
        net_gains = _estimate_gains(gradient, information) - penalties
        best = int(np.argmax(net_gains))
        if net_gains[best] <= max(0.0, _MIN_GAIN_FRACTION * (individual_gains - penalties).max()):
            break
        taken.append(n + best)
        direction = information[best] / information[best, best]
        gradient, information = (
            gradient - direction * gradient[best],
            information - np.outer(direction, information[best]),
        )
    trial = (
        prune_rules(extended.select_columns([*range(n), *taken]).fit_weights(), features) if taken else model
    )
    return (
        trial if compute_score(trial, features) > compute_score(model, features) else model
    ), individual_gains


def _estimate_gains(gradient: Floats, information: Floats) -> Floats:
    return np.asarray(gradient**2 / np.maximum(information.diagonal(), 0.05) / 2)


def prune_rules(model: ChoiceModel, features: ConjunctionFeatures) -> ChoiceModel:
    """Drop rules, weakest first, until each one's gain exceeds its penalty."""
    verified: set[ChoiceRule] = set()
    while unverified := [j for j in model.rules if model.columns[j] not in verified]:
        losses = model.estimate_drop_losses()
        net_gain, weakest = min(
            (losses[j] - compute_penalty(model.columns[j], model, features), j) for j in unverified
        )
        is_over_limit = len(model.rules) > MAX_RULES
        if net_gain > 0 and not is_over_limit:
            break
        trial = model.drop_column(weakest).fit_weights()
        if is_over_limit or compute_score(trial, features) >= compute_score(model, features):
            model = trial
        else:
            verified.add(model.columns[weakest])  # The estimate is far too low for a rule without exceptions.
    return model


def _exchange_bodies(
    model: ChoiceModel, alternatives: dict[ChoiceRule, list[Conjunction]], features: ConjunctionFeatures
) -> ChoiceModel:
    """Swap each rule's body for its best alternative, if that scores better. Adding misses near duplicates."""
    features.prefetch_conjunctions([body for bodies in alternatives.values() for body in bodies])
    for column, bodies in alternatives.items():
        others = [ChoiceRule(column.head, body) for body in bodies]
        others = [other for other in others if features.is_allowed(other) and other not in model.columns]
        if not others:
            continue
        j = model.columns.index(column)
        best, predicted_gain = _find_best_alternative(model, j, others, features)
        if predicted_gain > 0:
            trial = (
                model.drop_column(j)
                .add_columns([best], features.get_columns([best.body]), model.log_factors[j])
                .fit_weights()
            )
            model = trial if compute_score(trial, features) > compute_score(model, features) else model
    return model


def _find_best_alternative(
    model: ChoiceModel, j: int, others: list[ChoiceRule], features: ConjunctionFeatures
) -> tuple[ChoiceRule, float]:
    """Rank `others` by the exact gain at the same weight, plus a Newton step on it, plus the change in penalty."""
    column, factor = model.columns[j], np.float32(np.exp(model.log_factors[j]))
    p, taken = model.probabilities[column.head], (model.chosen == column.head).astype(np.float32)
    alternative = features.get_columns([other.body for other in others])
    factors = 1 - alternative + alternative * factor
    ratios = factors / (1 - model.features[j] + model.features[j] * factor)
    totals = 1 - p + p * ratios
    derivatives, probabilities = alternative * factor / factors, p * ratios / totals
    gains = np.log(ratios) @ taken - np.log(totals).sum(axis=1)
    gains += (derivatives * (taken - probabilities)).sum(axis=1) ** 2 / (
        2 * (derivatives**2 * probabilities * (1 - probabilities)).sum(axis=1) + 1
    )
    gains += compute_penalty(column, model, features) - np.array(
        [compute_penalty(other, model, features) for other in others]
    )
    return others[int(np.argmax(gains))], float(gains.max())


def simplify_rules(
    model: ChoiceModel,
    features: ConjunctionFeatures,
    alternatives: Callable[[ChoiceRule], list[Conjunction]] = lambda _: [],
) -> ChoiceModel:
    """Drop redundant terms, try each rule's `alternatives`, and merge pairs of rules."""
    rules = [model.columns[j] for j in model.rules]
    model = prune_rules(
        _exchange_bodies(model, {x: list_subbodies(x.body) + alternatives(x) for x in rules}, features),
        features,
    )
    rewrites = [
        rewrite
        for j in model.rules
        for rewrite in _propose_rewrites(model, j, features)
        if features.is_allowed(rewrite.new)
    ]
    features.prefetch_conjunctions([rewrite.new.body for rewrite in rewrites])
    for old, new, log in rewrites:
        if all(column in model.columns for column in old) and new not in model.columns:
            trial = model.select_columns([j for j, column in enumerate(model.columns) if column not in old])
            trial = prune_rules(
                trial.add_columns([new], features.get_columns([new.body]), log).fit_weights(), features
            )
            model = trial if compute_score(trial, features) > compute_score(model, features) else model
    return model


class _Rewrite(NamedTuple):
    old: tuple[ChoiceRule, ...]
    new: ChoiceRule
    log: float


def _propose_rewrites(model: ChoiceModel, j: int, features: ConjunctionFeatures) -> Iterator[_Rewrite]:
    """Yield merges of two rules, which no change to either alone would find.

    `x3 <- a` with `x0.33 <- a, not b` is `x3 <- a, b`; and `x3 <- a, b` with `x3 <- a, not b` is `x3 <- a`.
    """
    column = model.columns[j]
    siblings = [other for other in model.columns if other.head == column.head and other != column]
    for term, rest in zip(column.body, list_subbodies(column.body), strict=True):
        if term not in features.opposites:
            continue
        inverse = ChoiceRule(column.head, tuple(sorted({*rest, features.opposites[term]})))
        if inverse in siblings and len(rest) == 1 and features.terms[rest[0]].negated:
            yield _Rewrite(
                (column, inverse),
                ChoiceRule(column.head, (features.opposites[rest[0]],)),
                -model.log_factors[j],
            )
        elif inverse in siblings:
            yield _Rewrite((column, inverse), ChoiceRule(column.head, rest), model.log_factors[j])
        elif features.terms[term].negated or any({*rest} & {*other.body} for other in siblings):
            yield _Rewrite((column,), inverse, -model.log_factors[j])


def build_rule(
    model: ChoiceModel,
    j: int,
    effect: Literal["multiply", "hint"],
    heads: list[s.Atom],
    features: ConjunctionFeatures,
) -> s.Rule:
    head, body = model.columns[j]
    note = f"{model.features[j] @ (model.chosen == head):.0f} of {model.features[j].sum():.0f}"
    return s.Rule(
        effect,
        heads[head],
        features.get_body(body),
        round_significant(math.exp(model.log_factors[j])),
        note=note,
    )
