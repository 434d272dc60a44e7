"""Hint rules on a person's position. The filter conditions on the scene, so it takes no evidence from it."""

from collections.abc import Sequence

import numpy as np

from agent.learn.batch import Ints, encode_episodes
from agent.learn.calibration import select_calibration
from agent.learn.corpus import Episode
from agent.learn.result import Progress, round_significant
from agent.learn.spatial.choice_model import ChoiceModel
from agent.learn.spatial.conjunctions import ConjunctionFeatures, sample_labelled_rows
from agent.learn.spatial.learner import RuleSearch
from agent.learn.spatial.selection import build_rule
from agent.learn.spatial.terms import list_candidate_terms
from rules.compiler.program import compile_model
from rules.model import Model
from rules.syntax import nodes as s

_INVERSE_TEMPERATURES = (1.0, 0.8, 0.6, 0.4)
_HINT_SHARES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)


def add_spatial_hints(
    statements: list[s.Statement],
    world: Model,
    episodes: Sequence[Episode],
    labels: Ints,
    search: RuleSearch,
    progress: Progress,
) -> list[s.Statement]:
    """Replace any calibration in `statements`, which ignores the scene, unless spatial hints get no share."""
    uncalibrated = [x for x in statements if not _is_calibration(x)]
    calibration = _fit_hints(Model(uncalibrated), world, episodes, labels, search, progress)
    if len(uncalibrated) < len(statements) and not any(isinstance(x, s.Rule) for x in calibration):
        return statements
    return uncalibrated + calibration


def _is_calibration(statement: s.Statement) -> bool:
    if isinstance(statement, s.Rule):
        return statement.effect == "hint" and not statement.frozen
    return isinstance(statement, s.Setting) and statement.name in ("trust", "hints")


def _fit_hints(
    model: Model,
    world: Model,
    episodes: Sequence[Episode],
    labels: Ints,
    search: RuleSearch,
    progress: Progress,
) -> list[s.Statement]:
    """Run `search` with intentions as heads. Actions change no relation, so features before them are valid after."""
    terms = [x for x in list_candidate_terms(world, episodes, []) if x.atoms[0].name in world.relations]
    if not (terms and (labels >= 0).any()):
        return []
    program, rows = compile_model(model), sample_labelled_rows(labels)
    batch = encode_episodes(program, episodes)
    filtered = batch.run_filter(program.tables, active=True).active[batch.actions[rows]]
    heads = [s.NO_INTENTION, *map(s.Atom, model.get_names("intention"))]
    features = ConjunctionFeatures(world, episodes, terms, rows, {})
    start = ChoiceModel.from_base_rates(labels[rows] + 1, np.zeros((len(heads), len(rows)), np.float32))
    hints = search(start, features, progress)
    truth = labels[rows, None] == np.arange(len(heads) - 1)
    hinted = hints.probabilities.T.astype(float)
    calibration = select_calibration(filtered, hinted, truth, _INVERSE_TEMPERATURES, _HINT_SHARES)
    statements = calibration.build_settings()
    if calibration.hint_share:
        for head, log_factor in zip(heads, hints.log_factors, strict=False):
            statements.append(s.Rule("hint", head, (), round_significant(np.exp(log_factor))))
        statements += (build_rule(hints, j, "hint", heads, features) for j in hints.rules)
    return statements
