"""Chooses and runs the learner that suits the recordings and the given model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

import numpy as np

from agent.learn.authorship import (
    MAX_WEIGHTED_RULES,
    add_checksums,
    describe_dropped_statements,
    split_by_author,
)
from agent.learn.batch import Floats, encode_episodes
from agent.learn.corpus import MAX_ACTIONS, MIN_ACTIONS, Episode, drop_windows
from agent.learn.counted.search import discover
from agent.learn.factorized.stages import fit_factorized_model
from agent.learn.factorized.uncertainty import resolve_uncertain_actions
from agent.learn.features.shares import drop_unread_fluents, propose_share_fluents
from agent.learn.passes import FilterPass, run_passes
from agent.learn.result import FitResult, Progress
from agent.learn.scenes import delay_relations
from agent.learn.skeleton import declare_actions
from agent.learn.spatial.learner import get_search, is_spatial_task
from agent.learn.tracks import fit_tracks
from agent.learn.weights.fit import fit_weights
from agent.learn.weights.initialization import replace_setting
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import Event
from rules.load import build_model
from rules.model import Model
from rules.scenes import Scene
from rules.syntax import nodes as s

_TRIAL_ACTIONS = 15_000
_TRIAL_MARGIN = 0.1  # nats per action that the full data might add


def fit(
    episodes: Sequence[Episode],
    given: Model | None = None,
    intentions: int = 0,
    keep_rules: bool = False,
    progress: Progress = lambda _: None,
    search: str | None = None,
    recorded: Sequence[Event | Scene] = (),
    warn: Callable[[str], None] = lambda _: None,
    timezone: str | None = None,
) -> Model:
    """Fit a model to `episodes`, starting from `given` if any, and discover `intentions` unlabelled intentions.

    `search` names a search for spatial rules. `recorded` is what the episodes were read from, if it has scenes.
    `warn` receives a message for each statement that a person wrote in `given` and that the result lacks.
    `timezone` replaces that of `given`. Times of day are learned in it, and the result states it.
    """
    if not MIN_ACTIONS <= (action_count := _count_actions(episodes)) <= MAX_ACTIONS:
        raise UserError(
            f"the recordings hold {action_count:,} actions; fit takes from {MIN_ACTIONS} to {MAX_ACTIONS:,}"
        )
    if timezone:
        given = _set_timezone(given or Model([]), timezone)
    keeps_structure = given is not None and (keep_rules or not _can_learn_afresh(given))
    if search and (keeps_structure or intentions):
        raise UserError(
            "--search learns rules afresh; drop --keep-rules, --intentions and any rules in --rules"
        )
    if given and keeps_structure:
        model = _fit_given_rules(episodes, given, intentions, keep_rules, progress).model
        # `grid` is a fitted number here.
        warnings = describe_dropped_statements(
            [x for x in given.statements if not isinstance(x, s.Setting)], model
        )
    else:
        if search or (not intentions and is_spatial_task(episodes, given, recorded)):
            result = fit_tracks(episodes, given, recorded, get_search(search or "columns"), progress)
        else:
            result = _fit_new_rules(episodes, given, intentions, progress)
        authorship = split_by_author(given or Model([]))
        model = add_checksums(result.model, authorship.retained)
        warnings = authorship.list_warnings(model)
    for warning in warnings:
        warn(warning)
    return _set_timezone(model, timezone) if timezone and not model.has_timezone else model


def _set_timezone(model: Model, timezone: str) -> Model:
    statements = [
        replace(x, value=timezone) if isinstance(x, s.Setting) and x.name == "timezone" else x
        for x in model.statements
    ]
    if not model.has_timezone:
        format_count = sum(isinstance(x, s.Setting) and x.name == "format" for x in statements[:1])
        statements.insert(format_count, s.Setting("timezone", timezone))
    return Model(statements, model.source, model.weight_files)


def _fit_given_rules(
    episodes: Sequence[Episode], given: Model, intentions: int, keep_rules: bool, progress: Progress
) -> FitResult:
    if keep_rules and len(given.get_statements(s.Rule)) > MAX_WEIGHTED_RULES:
        raise UserError(
            f"--keep-rules takes up to {MAX_WEIGHTED_RULES} rules; leave it out to refit this model"
        )
    if intentions and not keep_rules:
        raise UserError(
            "--intentions cannot add to existing rules; give --rules only declarations and fluents"
        )
    learner = fit_weights if keep_rules or given.settings.pace else discover
    return FitResult(_add_format(learner(given, episodes, progress)))


def _fit_new_rules(
    episodes: Sequence[Episode], given: Model | None, intentions: int, progress: Progress
) -> FitResult:
    """Learn a factorized model or, from actions alone, counted rules if they validate better."""
    certain = list(map(resolve_uncertain_actions, episodes))
    if (action_count := _count_actions(certain)) < MIN_ACTIONS:
        raise UserError(
            f"only {action_count} actions are as likely as not, by their `p`; fit needs {MIN_ACTIONS}"
        )
    if share_fluents := propose_share_fluents(certain, given):
        given = Model([*(given.statements if given else ()), *share_fluents])
    factorized = fit_factorized_model(list(map(delay_relations, certain)), given, intentions, progress)
    if share_fluents:
        return FitResult(
            drop_unread_fluents(factorized.model, share_fluents), factorized.validation_log_likelihood
        )
    has_declarations = given and any(getattr(x, "name", None) != "timezone" for x in given.statements)
    if has_declarations or factorized.model.get_names("intention"):
        return factorized
    declared = build_model([declare_actions(episodes)])

    def fit_counted_model(training: Sequence[Episode]) -> FitResult:
        model = _add_format(discover(declared, training, progress))
        return FitResult(model, _estimate_validation_likelihood(model, factorized, certain))

    # The search is slowest on large data that counted rules do not suit, so it is tried on a sample first.
    if action_count > 2 * _TRIAL_ACTIONS:
        trial = fit_counted_model(_sample_episodes(episodes))
        if not trial.is_better_than(factorized, _TRIAL_MARGIN):
            return factorized
    counted = fit_counted_model(episodes)
    return counted if counted.is_better_than(factorized) else factorized


def _count_actions(episodes: Sequence[Episode]) -> int:
    return sum(len(episode.actions) for episode in episodes)


def _can_learn_afresh(given: Model) -> bool:
    """Whether `given` has only declarations, or has the form of a large fitted model."""
    rules = [rule for rule in given.get_statements(s.Rule) if not rule.frozen]
    if given.get_names("mental") or _has_intention_arguments(given):
        return False
    if not given.settings.pace:
        # Under `pace` a frozen rate would keep its value but change its meaning.
        rates = any(rule.effect == "add" for rule in given.get_statements(s.Rule))
        return not (
            rules or rates or any(isinstance(x, s.Plan | s.Tempo | s.Completion) for x in given.statements)
        )
    return len(rules) > MAX_WEIGHTED_RULES and not any(rule.effect == "add" and rule.body for rule in rules)


def _has_intention_arguments(given: Model) -> bool:
    """Whether a statement binds an intention's arguments, which rules learned afresh never do."""
    atoms = [x.head for x in given.statements if isinstance(x, s.Rule | s.Plan)]
    atoms += [x.intention for x in given.get_statements(s.Completion)]
    atoms += [atom for rule in given.get_statements(s.Rule) for term in rule.body for atom in term.atoms]
    intentions = set(given.get_names("intention"))
    return any(atom.args and atom.name in intentions for atom in atoms)


def _sample_episodes(episodes: Sequence[Episode]) -> list[Episode]:
    sample, remaining = list[Episode](), _TRIAL_ACTIONS
    for episode in Random(0).sample(episodes, len(episodes)):
        if len(episode.actions) >= remaining:
            return [*sample, Episode(episode.stream, [*episode.actions[:remaining]])]
        sample.append(episode)
        remaining -= len(episode.actions)
    return sample


def _estimate_validation_likelihood(
    counted: Model, reference: FitResult, episodes: Sequence[Episode]
) -> Floats:
    """Score the actions that `reference` validated. `counted` was trained on them, so subtract the AIC penalty."""
    assert reference.validation_log_likelihood is not None
    is_validation = ~np.isnan(reference.validation_log_likelihood)
    program = compile_model(replace_setting(counted, "resolution", reference.model.settings.resolution))
    batch = encode_episodes(program, drop_windows(episodes))
    requested = np.isin(np.arange(len(batch.offsets)), batch.actions[is_validation])
    likelihood = run_passes(batch, [FilterPass(program.tables, requested)])[0].log_likelihood[batch.actions]
    parameter_count = sum(2 if rule.decay else 1 for rule in counted.get_statements(s.Rule))
    return np.where(is_validation, likelihood - parameter_count / len(likelihood), np.nan)


def _add_format(model: Model) -> Model:
    stated = any(setting.name == "format" for setting in model.get_statements(s.Setting))
    return model if stated else build_model([s.Setting("format", s.FORMAT), *model.statements])
