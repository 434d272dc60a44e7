"""Fits a need model: count tables, the trees that combine them, the value of waiting, and calibration."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs
from scipy.optimize import brentq
from scipy.special import expit

from agent.learn.corpus import Episode
from agent.learn.needs.dataset import Array, Dataset, build_dataset
from agent.learn.needs.policy import find_later_offers, select_offers
from agent.learn.needs.replay import UtcOffset, get_zero_offset
from agent.learn.needs.settings import derive_settings
from agent.learn.needs.trees import convert_trees, predict_raw, train_booster
from agent.mind.needs import NeedModel, kernel
from agent.mind.needs.forecaster import MIN_PROBABILITY

TREE_FOLD_COUNT = 4
MAX_TRAINING_ROWS = 40_000
NEED_TREE_COUNT, WAITING_TREE_COUNT, DELAY_TREE_COUNT = 120, 40, 12
WAITING_ITERATIONS, MAX_WAITING_ROWS = 3, 25_000
# Fitted on few needs, the value of waiting is unreliable, and would defer a new habit until it is too late.
MAX_WAITING_MARGIN, NEEDS_FOR_NO_MARGIN = 0.15, 300
OUTCOME_WEIGHT = 0.25  # of a row's outcome in its utility; the rest is its probability
CALIBRATION_PRIOR_PRECISION = 5.0  # pulls the logit offset toward 0 where there are few offers
NEED_PARAMETERS: dict[str, Any] = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 28,
    "min_data_in_leaf": 60,
    "lambda_l2": 30,
    "feature_fraction": 0.3,
}
WAITING_PARAMETERS: dict[str, Any] = {
    "objective": "l2",
    "learning_rate": 0.12,
    "num_leaves": 12,
    "min_data_in_leaf": 40,
    "lambda_l2": 20,
    "feature_fraction": 0.5,
}
DELAY_PARAMETERS: dict[str, Any] = {"objective": "l2", "learning_rate": 0.35, "num_leaves": 20}
# Unless the out-of-fold utility is this many standard errors above 0, probabilities are capped below 0.5.
# The estimate is optimistic on a handful of offers, so this also requires ten of them.
MIN_UTILITY_Z_SCORE = 3.0
UNPREDICTABLE_MAX_PROBABILITY = 0.45


def fit_needs(
    episodes: list[Episode],
    action: str,
    lead_time: float | None = None,
    horizon: float | None = None,
    utc_offset: UtcOffset = get_zero_offset,
) -> NeedModel:
    """Learn on which objects `action` will begin between `lead_time` and `horizon` seconds from now.

    Labels are not read. Raise UserError if the durations are invalid or `episodes` hold too few needs.
    """
    settings = derive_settings(episodes, action, lead_time, horizon)
    return fit_trees(*build_dataset(episodes, settings, utc_offset))


def fit_trees(model: NeedModel, dataset: Dataset) -> NeedModel:
    """Return `model` with the four tree ensembles, trained on `dataset`."""
    is_useful = dataset.is_useful
    if not is_useful.any():
        return replace(model, settings=structs.replace(model.settings, max_probability=0.0))
    dataset.features[:, kernel.PROBABILITY_FEATURE] = 0
    need_trees, logits = _fit_need_trees(dataset)
    dataset.features[:, kernel.PROBABILITY_FEATURE] = expit(logits)
    delays = dataset.delay[is_useful] / model.horizon
    delay_booster = train_booster(
        dataset.features[is_useful], delays, None, DELAY_TREE_COUNT, DELAY_PARAMETERS
    )

    # Rows below 0.3 matter only at a low waste cost, so a sample of them is enough.
    is_plausible = expit(logits) >= np.where(np.arange(len(logits)) % 8, 0.3, MIN_PROBABILITY)
    plausible, logits = dataset.select_rows(is_plausible), logits[is_plausible]
    gain_trees, later_offer_trees, is_timely, is_timely_out_of_fold = _fit_waiting_trees(
        plausible, expit(logits)
    )
    shift = _fit_calibration_shift(plausible, logits, is_timely)
    need_trees["value"][0] += shift
    offers = select_offers(plausible, is_timely_out_of_fold & (logits + shift > 0))
    utility = 2 * plausible.is_useful[offers].sum() - len(offers)
    is_predictable = utility > MIN_UTILITY_Z_SCORE * math.sqrt(len(offers))

    ensembles = need_trees, gain_trees, later_offer_trees, convert_trees(delay_booster)
    settings = structs.replace(
        model.settings,
        tree_counts=tuple(map(len, ensembles)),
        max_probability=1.0 if is_predictable else UNPREDICTABLE_MAX_PROBABILITY,
    )
    return replace(model, settings=settings, trees=np.concatenate(ensembles))


def _sample_weights(dataset: Dataset) -> Array:
    """Return inverse sampling probabilities, and 0 for unsampled rows. Easy negatives are sampled least."""
    score, is_useful = dataset.features[:, kernel.SCORE_FEATURE].astype(float), dataset.is_useful
    if len(score) <= MAX_TRAINING_ROWS:
        return np.ones(len(score))
    importance = np.where(is_useful, np.sqrt(np.abs(1 - score)), score) + 0.01
    rate = np.minimum(1, importance * MAX_TRAINING_ROWS / importance.sum())
    weights: Array = (np.random.default_rng(0).random(len(rate)) < rate) / rate
    return weights


def _fit_need_trees(dataset: Dataset) -> tuple[Array, Array]:
    """Return the trees for the logit of a need, and every row's out-of-fold logit."""
    weights, is_useful = _sample_weights(dataset), dataset.is_useful
    folds, is_sampled = dataset.fold % TREE_FOLD_COUNT, weights > 0

    def train_on(mask: Array) -> Any:
        return train_booster(
            dataset.features[mask], is_useful[mask], weights[mask], NEED_TREE_COUNT, NEED_PARAMETERS
        )

    logits = np.full(len(weights), -10.0)
    for fold in np.unique(folds):
        if (is_training := is_sampled & (folds != fold)).any():
            logits[folds == fold] = predict_raw(train_on(is_training), dataset.features[folds == fold])
    return convert_trees(train_on(is_sampled)), logits


def _fit_waiting_trees(dataset: Dataset, probability: Array) -> tuple[Array, Array, Array, Array]:
    """Fit the value of waiting by policy iteration, at a waste cost of 1.

    Return the trees for the gain from waiting and for the probability of a later offer, and whether each row
    gains nothing from waiting, in sample and out of fold. In sample, the trees can memorize the few useful
    offers of unpredictable data. A row's utility is taken mostly from its out-of-fold `probability`, which
    has far less variance than its outcome.
    """
    row_count = len(probability)
    if not row_count:
        return np.zeros(0, kernel.TREE), np.zeros(0, kernel.TREE), np.zeros(0, bool), np.zeros(0, bool)
    utility = 2 * (probability + OUTCOME_WEIGHT * (dataset.is_useful - probability)) - 1
    sample = np.sort(np.random.default_rng(0).permutation(row_count)[:MAX_WAITING_ROWS])
    features, is_timely = dataset.features[sample], np.ones(row_count, bool)
    useful = dataset.select_rows(dataset.is_useful)
    need_count = len(set(zip(useful.group.tolist(), useful.closed_at.tolist(), strict=True)))
    min_gain = MAX_WAITING_MARGIN * max(1 - need_count / NEEDS_FOR_NO_MARGIN, 0.0)
    for _ in range(WAITING_ITERATIONS):
        is_offered, later_rows = find_later_offers(dataset, is_timely & (probability > 0.5))
        gain = is_offered * utility[later_rows] - utility - min_gain
        gain_booster = train_booster(features, gain[sample], None, WAITING_TREE_COUNT, WAITING_PARAMETERS)
        is_timely = predict_raw(gain_booster, dataset.features) <= 0
    offer_booster = train_booster(features, is_offered[sample], None, DELAY_TREE_COUNT, DELAY_PARAMETERS)
    folds, is_timely_out_of_fold = dataset.fold % TREE_FOLD_COUNT, np.ones(row_count, bool)
    for fold in np.unique(folds):
        if len(rows := sample[folds[sample] != fold]):
            booster = train_booster(
                dataset.features[rows], gain[rows], None, WAITING_TREE_COUNT, WAITING_PARAMETERS
            )
            is_timely_out_of_fold[folds == fold] = predict_raw(booster, dataset.features[folds == fold]) <= 0
    return convert_trees(gain_booster), convert_trees(offer_booster), is_timely, is_timely_out_of_fold


def _fit_calibration_shift(dataset: Dataset, logits: Array, is_timely: Array) -> float:
    """Return the logit offset at which the selected offers' mean probability equals their precision."""
    is_useful = dataset.is_useful

    def compute_excess(shift: float) -> float:
        offers = select_offers(dataset, is_timely & (logits + shift > 0))
        return float(
            expit(logits[offers] + shift).sum()
            - is_useful[offers].sum()
            + CALIBRATION_PRIOR_PRECISION * shift
        )

    low, high = -3.0, 1.0
    if compute_excess(high) <= 0:
        return high
    return low if compute_excess(low) >= 0 else float(brentq(compute_excess, low, high, xtol=0.01))
