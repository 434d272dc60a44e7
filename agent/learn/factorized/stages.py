"""The stages of a factorized fit: intentions, recogniser noise, plans and calibration, each validated on the folds."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from agent.learn.batch import Bools, LabelConstraints, build_label_constraints
from agent.learn.corpus import Episode, drop_windows, list_action_labels
from agent.learn.factorized.assignments import LatentAssignments
from agent.learn.factorized.calibration import HintRegression
from agent.learn.factorized.clusters import cluster_actions, name_intentions
from agent.learn.factorized.hypothesis_limit import select_hypothesis_limit
from agent.learn.factorized.learner import FactorizedLearner
from agent.learn.factorized.plans import propose_plan
from agent.learn.optimize.column_generation import ALL_ROWS
from agent.learn.result import FitResult, Progress, round_significant
from agent.learn.skeleton import build_skeleton
from agent.learn.threads import get_thread_pool
from agent.mind.filter.primitives import UNLABELLED
from rules.compiler.tables import NONE
from rules.errors import UserError
from rules.model import Model
from rules.syntax import nodes as s

_ROUNDS_UNLABELLED, _ROUNDS_PARTLY_LABELLED, _ROUNDS_NOISE = 12, 2, 6
# A model fitted without noise has absorbed it into its rules, so EM starts with some rounds at a fixed high rate.
_INITIAL_CONFUSION, _MIN_CONFUSION, _WARMUP_ROUNDS = 0.35, 0.13, 3
_MIN_NOISE_GAIN = 0.02  # nats per action
_MIN_PLAN_GAIN = 3.0  # nats
_PLAN_WEIGHTS = (0.03, 0.15, 0.7, 3.0)


def fit_factorized_model(
    episodes: Sequence[Episode], given: Model | None, unnamed_count: int, progress: Progress
) -> FitResult:
    """Learn a `pace` model, with `unnamed_count` more intentions discovered among the unlabelled actions."""
    episodes = drop_windows(episodes)
    skeleton = build_skeleton(episodes, given, unnamed_count)
    progress("reading conditions")
    learner = FactorizedLearner(skeleton.statements, episodes, skeleton.intentions, skeleton.bodies)
    labels = build_label_constraints(episodes, skeleton.intentions)
    is_labelled, hints = labels.intention >= 0, None
    if unnamed_count:
        labels = LabelConstraints(
            np.where(is_labelled, labels.intention, UNLABELLED), np.where(is_labelled, labels.opens, NONE)
        )
        _discover_intentions(learner, labels, unnamed_count, progress)
    else:
        if (is_labelled & learner.is_validation).any():
            hints = get_thread_pool().submit(
                HintRegression, learner.observed, skeleton.intentions, labels.intention, learner.folds
            )
        progress("fitting rules")
        learner.fit_parameters(LatentAssignments.from_labels(learner.observed, labels), retune=True)
        for round_index in range(_ROUNDS_PARTLY_LABELLED if UNLABELLED in labels.intention else 0):
            progress("inferring the intentions that are not labelled")
            learner.fit_parameters(learner.sample_assignments(labels, round_index), retune=False)
    rejected_plans: dict[str, s.Plan] = {}
    if skeleton.intentions:
        # An authored `noise` would replace the estimate, on which the rules would then depend.
        if not any(isinstance(x, s.Noise) for x in skeleton.kept):
            learner = _fit_noise(learner, labels, progress)
        progress("looking for plans")
        rejected_plans = _add_plans(learner, labels)
    progress("calibrating")
    tables = learner.compile_folds()
    likelihood, filtered = learner.validate_folds(tables)
    rules = get_thread_pool().submit(learner.build_statements, ALL_ROWS)
    truth, calibration = _build_label_matrix(episodes, skeleton.intentions), list[s.Statement]()
    if skeleton.can_select_hypothesis_limit:
        known = np.where((labels.intention == UNLABELLED)[:, None], np.nan, truth)
        calibration += select_hypothesis_limit(learner, tables, (likelihood, filtered), known)
    if hints:
        calibration += hints.result().build_statements(truth, filtered)
    model = learner.assemble_model(
        skeleton.merge_learned_statements(rules.result() + calibration), rejected_plans
    )
    return FitResult(model, np.where(learner.is_validation, likelihood, np.nan))


def _build_label_matrix(episodes: Sequence[Episode], intentions: list[str]) -> Bools:
    """Return whether each action lies within a label of each intention."""
    covering = [
        {x.intention for x in labels} for episode in episodes for labels in list_action_labels(episode)
    ]
    return np.array([[name in names for name in intentions] for names in covering])


def _discover_intentions(
    learner: FactorizedLearner, labels: LabelConstraints, count: int, progress: Progress
) -> None:
    observed, first = learner.observed, len(learner.intentions) - count
    rows = np.flatnonzero(labels.intention == UNLABELLED)
    if len(rows) < 10 * count:
        raise UserError(
            f"{len(rows)} unlabelled actions are too few to find {count} intentions; ask for fewer"
        )
    initial = labels.intention.copy()
    initial[rows] = first + cluster_actions(observed, rows, count)
    latents = LatentAssignments.from_labels(observed, labels._replace(intention=initial))
    for round_index in range(_ROUNDS_UNLABELLED):
        progress(f"finding intentions, round {round_index + 1} of {_ROUNDS_UNLABELLED}")
        learner.fit_parameters(latents, retune=round_index == 0, intention_only=True)
        latents = learner.sample_assignments(labels, round_index)
    taken = {*Model(learner.declarations).symbols, *learner.intentions[:first]}
    learner.intentions[first:] = name_intentions(
        observed, latents.row, latents.intention, range(first, first + count), taken
    )
    learner.fit_parameters(latents, retune=True)


def _fit_noise(clean: FactorizedLearner, labels: LabelConstraints, progress: Progress) -> FactorizedLearner:
    """Estimate the recogniser's confusion rate by EM. Return `clean` if it is low or does not validate better."""
    noisy, confusion = copy(clean), _INITIAL_CONFUSION
    noisy.regularizers = dict(clean.regularizers)
    for round_index in range(_ROUNDS_NOISE):
        progress("estimating the recogniser's errors")
        is_warmup = round_index < _WARMUP_ROUNDS
        noisy.extra_statements = [
            s.Noise(confuse=round_significant(_INITIAL_CONFUSION if is_warmup else confusion))
        ]
        latents = noisy.sample_assignments(labels, round_index)
        is_wrong = latents.action != noisy.observed.action[latents.row]
        error_rate = float(is_wrong[noisy.is_validation[latents.row]].mean())
        # A confused report is uniform over the actions, so it is sometimes correct.
        action_count = max(len(noisy.observed.actions), 2)
        confusion = min(error_rate * action_count / (action_count - 1), 0.9)
        if is_warmup and confusion < _MIN_CONFUSION:
            return clean
        noisy.fit_parameters(latents, retune=round_index % 3 == 1)
    noisy.extra_statements = [s.Noise(confuse=round_significant(confusion))]
    clean_score, noisy_score = (x.validate_folds(x.compile_folds(), labels)[0].sum() for x in (clean, noisy))
    return noisy if noisy_score - clean_score > _MIN_NOISE_GAIN * clean.is_validation.sum() else clean


def _add_plans(learner: FactorizedLearner, labels: LabelConstraints) -> dict[str, s.Plan]:
    """Add the plans that validate better than the factor rules alone, and return the others by intention."""
    observed, latents, names = learner.observed, learner.latents, learner.intentions
    actions = [action for episode in learner.episodes for action in episode.actions]
    intention = latents.intention[: len(actions)]
    bounds = [*np.flatnonzero((latents.gap_intention < 0)[: len(actions)]).tolist(), len(actions)]
    arity, proposed = dict(zip(observed.actions, learner.arities, strict=True)), {}
    for index, name in enumerate(names):
        runs = [actions[start:end] for start, end in pairwise(bounds) if intention[start] == index]
        if steps := propose_plan(runs, arity, set(observed.kinds[1:])):
            proposed[index] = s.Plan(s.Atom(name), steps)
    noise = learner.extra_statements
    learner.extra_statements = [*noise, *proposed.values()]
    tables, scores = learner.compile_folds(), []
    for weight in (0.0, *_PLAN_WEIGHTS) if proposed else ():
        for compiled in tables.values():
            compiled[0]["latent_types"]["plan_rate"][: len(names)] = weight
        likelihood, _ = learner.validate_folds(tables, labels)
        scores.append(np.bincount(intention + 1, likelihood, 1 + len(names))[1:])
    learner.extra_statements, rejected = list(noise), {}
    for index, plan in proposed.items():
        gains = [score[index] - scores[0][index] for score in scores[1:]]
        if max(gains) > _MIN_PLAN_GAIN:
            learner.extra_statements.append(replace(plan, weight=_PLAN_WEIGHTS[int(np.argmax(gains))]))
        else:
            rejected[plan.head.name] = plan
    return rejected
