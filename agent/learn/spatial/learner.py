"""Learns the choice of action from soft conditions, and the spatial kernels that those conditions read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from agent.learn.batch import Bools, build_label_constraints
from agent.learn.corpus import Episode
from agent.learn.result import Progress, round_significant
from agent.learn.scenes import delay_relations, has_relations
from agent.learn.skeleton import ModelSkeleton
from agent.learn.spatial import column_search
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule, compute_log_multipliers
from agent.learn.spatial.conjunctions import ConjunctionFeatures, sample_labelled_rows
from agent.learn.spatial.geometry import SceneGeometry, iterate_update_times
from agent.learn.spatial.kernels import fit_kernels
from agent.learn.spatial.selection import build_rule, prune_rules
from agent.learn.spatial.terms import list_candidate_terms
from rules.errors import UserError
from rules.events import Event, Fact
from rules.model import Model
from rules.scenes import Scene
from rules.space.layout import Layout
from rules.spatial_kernels import build_statement
from rules.syntax import nodes as s
lazy from agent.learn.spatial import generator_search

type RuleSearch = Callable[[ChoiceModel, ConjunctionFeatures, Progress], ChoiceModel]

# The choice model holds several dense arrays by action and row.
MAX_ACTION_NAMES = 50


def is_spatial_task(
    episodes: Sequence[Episode], given: Model | None, recorded: Sequence[Event | Scene]
) -> bool:
    """Whether there are tracks or reports of `given`'s spatial relations, and at most MAX_ACTION_NAMES actions."""
    if len({action.action for episode in episodes for action in episode.actions}) > MAX_ACTION_NAMES:
        return False
    if any(isinstance(item, Scene) for item in recorded) or has_relations(episodes):
        return True
    relations = given.relations if given else {}
    return any(isinstance(x, Fact) and x.fluent in relations for episode in episodes for x in episode.events)


def get_search(name: str) -> RuleSearch:
    if name == "columns":
        return column_search.search_rules
    if name != "transformer":
        raise UserError(f"--search takes columns or transformer, not {name}")
    if not find_spec("torch"):
        raise UserError("--search transformer needs torch: pip install 'intentd[learn]'")
    return generator_search.search_rules


class ChoiceProblem:
    """The features and the initial model for the choice of action, at the actions whose intention is known."""

    def __init__(self, world: Model, episodes: Sequence[Episode], skeleton: ModelSkeleton) -> None:
        self._heads = [s.Atom(name) for name in world.get_names("action")]
        if len(self._heads) > MAX_ACTION_NAMES:
            raise UserError(f"{len(self._heads)} different actions, but --search takes {MAX_ACTION_NAMES}")
        episodes = [delay_relations(episode) for episode in episodes]
        actions = [action for episode in episodes for action in episode.actions]
        self.labels = build_label_constraints(episodes, skeleton.intentions)
        rows = sample_labelled_rows(self.labels.intention)
        self._rows = rows
        moments = list(iterate_update_times(episodes))
        self.moments = [moments[row] for row in rows.tolist()]
        during = {
            x: (self.labels.intention[rows] == z).astype(np.float32)
            for z, x in enumerate(skeleton.intentions)
        }
        frozen = [x for x in skeleton.kept if isinstance(x, s.Rule) and self._is_learnable(x)]
        terms = list_candidate_terms(world, episodes, skeleton.intentions)
        frozen_bodies = [(self._heads.index(rule.head), rule.body) for rule in frozen]
        self.features = ConjunctionFeatures(world, episodes, terms, rows, during, frozen_bodies)
        offset = np.zeros((len(self._heads), len(rows)), np.float32)
        for rule in frozen:
            log = np.log([max(rule.weight or 0.0, 1e-9)])
            offset[self._heads.index(rule.head)] += compute_log_multipliers(
                self.features.evaluate_bodies([rule.body]), log
            )[0]
        indices = {head.name: n for n, head in enumerate(self._heads)}
        self.start = ChoiceModel.from_base_rates(
            np.array([indices[actions[row].action] for row in rows.tolist()]), offset
        )

    def _is_learnable(self, rule: s.Rule) -> bool:
        is_supported = all(
            term.kind in ("atom", "last", "earlier", "time")
            or term == s.Term("during", (s.Atom(term.atoms[0].name),) if term.atoms else ())
            for term in rule.body
        )
        return rule.effect == "multiply" and rule.head in self._heads and is_supported

    def transfer_rules(self, model: ChoiceModel, old_features: ConjunctionFeatures) -> ChoiceModel:
        """Return the rules of `model`, which was fitted on `old_features`, refitted on these features."""
        indices = {term: t for t, term in enumerate(self.features.terms)}
        bodies = [(model.columns[j].head, old_features.get_body(model.columns[j].body)) for j in model.rules]
        rules = [
            ChoiceRule(h, tuple(sorted(indices[t] for t in body)))
            for h, body in bodies
            if {*body} <= {*indices}
        ]
        if not rules:
            return self.start
        return prune_rules(
            self.start.add_columns(rules, self.features.get_columns([x.body for x in rules])).fit_weights(),
            self.features,
        )

    def build_statements(self, model: ChoiceModel, mask: Bools) -> Iterator[s.Rule]:
        """Yield the base rates and rules, refitted and pruned on the actions in `mask`."""
        if not mask.all():
            model = prune_rules(model.select_rows(mask[self._rows]).fit_weights(), self.features)
        rates = np.exp(model.log_factors[: len(self._heads)])
        for head, rate in zip(self._heads, rates / rates.sum(), strict=True):
            yield s.Rule("add", head, (), round_significant(rate))
        yield from (build_rule(model, j, "multiply", self._heads, self.features) for j in model.rules)


def refit_kernels(
    world: Model,
    skeleton: ModelSkeleton,
    choice: ChoiceProblem,
    model: ChoiceModel,
    recorded: Sequence[Event | Scene],
    progress: Progress,
) -> tuple[Model, ChoiceModel] | None:
    """Refit the kernels, except frozen ones and those that a kept statement, an action or a fluent depends on."""
    layout, stated = Layout(world), world.get_statements(s.Spatial)
    others = Model([*skeleton.kept, *(x for x in world.statements if not isinstance(x, s.Spatial))])
    fixed = {*others.relations, *(x.relation.name for x in stated if x.frozen)}
    free = {name: kernel for name, kernel in layout.kernels.items() if name not in fixed}
    if not (free and model.rules):
        return None
    progress("fitting the spatial kernels")
    scenes = (item for item in recorded if isinstance(item, Scene))
    geometry = SceneGeometry(layout, choice.features.program.names, scenes, choice.moments)
    changed, model = fit_kernels(model, choice.features, geometry, free)
    new: dict[s.Statement, s.Statement] = {
        x: replace(build_statement(x.relation, changed[x.relation.name]), heading=x.heading, note=x.note)
        for x in stated
        if x.relation.name in changed
    }
    return (Model(new.get(x, x) for x in world.statements), model) if changed else None
