"""The training arrays that do not depend on the intentions, with one row per action."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from agent.learn.batch import Ints, encode_episodes
from agent.learn.corpus import Episode, compute_median_gap
from agent.learn.features.evaluate import build_query_rules, compute_indicators
from agent.learn.features.folds import assign_folds
from agent.learn.features.matrix import Body, FeatureMatrix
from agent.learn.features.templates import TemplateGenerator
from agent.learn.passes import FilterPass, map_chunks
from rules.compiler.program import compile_model
from rules.events import MAX_ARGS, get_effective_time, get_object_kind
from rules.model import Model
from rules.syntax import nodes as s


@dataclass(frozen=True)
class Observations:
    actions: list[str]
    kinds: list[str]  # index 0 stands for all other kinds
    t: NDArray[np.float64]
    action: Ints
    args: Ints  # kind index of each argument, or -1
    is_first: NDArray[np.bool_]  # in its episode
    fold: Ints
    conditions: FeatureMatrix
    conditions_after: FeatureMatrix  # the same features, evaluated just after each action
    preferences: FeatureMatrix  # its terms are whole `prefer` rules
    argument_prior: NDArray[np.float32]  # by action and kind

    @property
    def gap(self) -> NDArray[np.float64]:
        return np.where(self.is_first, np.inf, np.diff(self.t, prepend=0.0))

    @property
    def previous_action(self) -> Ints:
        return np.where(self.is_first, -1, np.roll(self.action, 1))


def build_observations(world: Model, episodes: Sequence[Episode], extra_bodies: list[Body]) -> Observations:
    """`world` declares the actions, kinds and fluents. `extra_bodies` are evaluated besides the templates."""
    actions = world.get_names("action")
    kinds = ["_", *(kind for statement in world.get_statements(s.Kinds) for kind in statement.kinds)]
    templates = TemplateGenerator(world, episodes, compute_median_gap(episodes, 1.0))
    conditions = dict.fromkeys(extra_bodies, "given") | templates.list_conditions(set(kinds))
    preferences = templates.list_preferences()
    queries = build_query_rules(actions[0], conditions) + list(preferences)
    preamble = [
        x
        for x in world.statements
        if not (isinstance(x, s.Declaration) and x.sort in ("intention", "mental"))
    ]
    program = compile_model(Model([*preamble, *queries]))
    # A relation may name a kind that no action takes, and a preference may then select it.
    kinds = ["_", *list(program.names.objects)[: program.names.n_kinds - 1]]
    batch = encode_episodes(program, episodes)
    statements = range(len(preamble), len(preamble) + len(queries))
    (chunks,) = map_chunks(batch, compute_indicators, [FilterPass(program.tables)], False, statements)
    befores, afters, argument_prior = zip(*(indicators for _, indicators in chunks), strict=True)
    before, after = (sparse.vstack(x, format="csr")[batch.actions] for x in (befores, afters))
    events = [action for episode in episodes for action in episode.actions]
    action_index, kind_index = ({name: n for n, name in enumerate(names)} for names in (actions, kinds))
    args = np.full((len(events), MAX_ARGS), -1)
    for row, action in zip(args, events, strict=True):
        row[: len(action.args)] = [kind_index.get(get_object_kind(arg), 0) for arg in action.args]
    return Observations(
        actions,
        kinds,
        np.array([get_effective_time(action) for action in events]),
        np.array([action_index[action.action] for action in events]),
        args,
        np.array([n == 0 for episode in episodes for n in range(len(episode.actions))]),
        assign_folds(episodes),
        FeatureMatrix(list(conditions), list(conditions.values()), before[:, : len(conditions)]),
        FeatureMatrix(list(conditions), list(conditions.values()), after[:, : len(conditions)]),
        FeatureMatrix(list(preferences), list(preferences.values()), before[:, len(conditions) :]),
        np.concatenate(argument_prior)[batch.actions],
    )
