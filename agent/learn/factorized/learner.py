"""Fits the components of a factorized model to latent assignments, and runs the tracker on each fold's model."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from agent.learn.batch import Batch, Bools, FilterResult, Floats, LabelConstraints, encode_episodes
from agent.learn.corpus import Episode, compute_median_gap
from agent.learn.factorized.assignments import LatentAssignments, parse_history
from agent.learn.factorized.choices import ActionComponent, ArgumentComponent
from agent.learn.factorized.completions import CompletionComponent
from agent.learn.factorized.components import ComponentData
from agent.learn.factorized.observations import build_observations
from agent.learn.factorized.onsets import OnsetComponent
from agent.learn.factorized.timing import TimingComponent, choose_tempo_edges, detect_clock_resolution
from agent.learn.features.evaluate import build_query_rules
from agent.learn.features.folds import FOLDS
from agent.learn.features.matrix import Body
from agent.learn.optimize.column_generation import ALL_ROWS, Regularizer, RuleRegression
from agent.learn.optimize.tuning import optimize_folds, tune_regularizer
from agent.learn.passes import FilterPass, run_passes
from agent.learn.sections import arrange_sections
from agent.learn.threads import map_in_parallel
from agent.mind.filter.primitives import UNLABELLED
from rules import limits
from rules.compiler.program import compile_model
from rules.compiler.tables import NONE
from rules.load import build_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement

# Folds are used until about this many actions are fitted in total, so large data sets use only one.
_MAX_FITTED_ACTIONS = 35_000
_MAX_SAMPLED_ACTIONS = 4000
# `lasts` as a multiple of the observed duration. Labels end intentions, so spontaneous termination must be rare.
_LASTS_FACTOR = 20


class Component(Protocol):
    regressions: list[RuleRegression]

    def build_statements(self, fold: int) -> Iterator[s.Statement]: ...


class FactorizedLearner:
    def __init__(
        self,
        declarations: list[s.Statement],
        episodes: Sequence[Episode],
        intentions: list[str],
        extra_bodies: list[Body],
    ) -> None:
        self.declarations, self.episodes, self.intentions = declarations, episodes, intentions
        declared = Model(declarations)
        self.observed = build_observations(declared, episodes, extra_bodies)
        self.arities = [len(declared.symbols[name].types) for name in self.observed.actions]
        gaps = self.observed.gap[~self.observed.is_first]
        self.resolution, self._median_gap = detect_clock_resolution(gaps), compute_median_gap(episodes, 1.0)
        self._edges = choose_tempo_edges(gaps, self.resolution)
        fold_count = max(1, min(FOLDS, _MAX_FITTED_ACTIONS // len(self.observed.t)))
        self.folds: list[int] = np.unique(self.observed.fold).tolist()[:fold_count]
        self.is_validation = np.isin(self.observed.fold, self.folds)
        self.regularizers: dict[type, Regularizer] = {}
        self.extra_statements: list[s.Statement] = []  # noise and plans
        self._batch: Batch | None = None
        self._labelled: tuple[LabelConstraints, Batch] | None = None

    def fit_parameters(self, latents: LatentAssignments, retune: bool, intention_only: bool = False) -> None:
        """Fit each fold. With `intention_only`, actions depend on the intention alone, which aids discovery."""
        self.latents = latents
        timing = self._edges, self.resolution
        data = ComponentData(self.observed, latents, self.intentions, self.arities, *timing, intention_only)
        component_types: list[Any] = [TimingComponent, ActionComponent, ArgumentComponent]
        if self.intentions:
            component_types += [OnsetComponent, CompletionComponent]

        def fit_component(component_type: Any) -> Component:
            component: Component = component_type(data)
            if component.regressions and (retune or component_type not in self.regularizers):
                self.regularizers[component_type] = tune_regularizer(component.regressions, self.folds)
            elif component.regressions:
                optimize_folds(component.regressions, self.folds, self.regularizers[component_type], 5)
            return component

        self.components = map_in_parallel(fit_component, component_types)

    def build_statements(self, fold: int) -> list[s.Statement]:
        unfitted = [x for x in self.components if x.regressions and fold == ALL_ROWS]
        map_in_parallel(
            lambda x: optimize_folds(x.regressions, [fold], self.regularizers[type(x)], 3), unfitted
        )
        settings = [s.Setting("grid", max(self._edges, default=1.0))]
        if self.resolution:
            settings.append(s.Setting("resolution", self.resolution))
        if self.intentions:
            settings.append(s.Setting("focus", 1))
        learned = [
            statement for component in self.components for statement in component.build_statements(fold)
        ]
        return [*self.declarations, *self._build_declarations(), *settings, *self.extra_statements, *learned]

    def _build_declarations(self) -> Iterator[s.Declaration]:
        latents, gaps = self.latents, self.observed.gap[self.latents.row]
        for index, name in enumerate(self.intentions):
            inner_gaps = gaps[latents.gap_intention == index]
            mean_duration = inner_gaps.sum() / max((latents.opens & (latents.intention == index)).sum(), 1)
            lasts = _LASTS_FACTOR * max(inner_gaps.max(initial=0.0), mean_duration, self._median_gap)
            yield s.Declaration("intention", (s.Atom(name),), min(float(f"{lasts:.1g}"), limits.MAX_SECONDS))

    def assemble_model(self, statements: list[s.Statement], rejected_plans: dict[str, s.Plan]) -> Model:
        """Arrange `statements` in sections whose titles give each intention's support and any rejected plan."""
        summaries = {}
        for index, name in enumerate(self.intentions):
            weights = self.latents.weights * (self.latents.intention == index)
            summaries[name] = f"{weights @ self.latents.opens:.0f} times, with {weights.sum():.0f} actions"
            if name in rejected_plans:
                summaries[name] += "\nUsually " + format_statement(rejected_plans[name]).partition(": ")[2]
        return build_model(arrange_sections(statements, len(self.observed.t), len(self.episodes), summaries))

    def compile_folds(self) -> dict[int, Any]:
        """Return each fold's compiled tables."""
        programs = {fold: compile_model(Model(self.build_statements(fold))) for fold in self.folds}
        self._batch = self._batch or self._encode_batch(programs[self.folds[0]].model)
        return {fold: program.tables for fold, program in programs.items()}

    def _encode_batch(self, model: Model) -> Batch:
        """Encode with every fluent read by some rule: unread ones are omitted, and a later model may need any."""
        bodies = [(s.Term("atom", (s.Atom(name),)),) for name in model.get_names("fluent")]
        rules = build_query_rules(self.observed.actions[0], bodies)
        return encode_episodes(compile_model(Model([*model.statements, *rules])), self.episodes)

    def _run_folds(
        self, tables: dict[int, Any], labels: LabelConstraints | None, rows: Bools, **options: Any
    ) -> dict[int, FilterResult]:
        """Run each fold's model on the episodes that contain its validation actions among `rows`."""
        batch = self._batch
        assert batch
        if labels:
            # Cached, since each new batch is broadcast to the workers.
            if not self._labelled or self._labelled[0] is not labels:
                self._labelled = labels, batch.apply_labels(*labels)
            batch = self._labelled[1]
        validation_fold = np.full(len(batch.offsets), ALL_ROWS)
        validation_fold[batch.actions[rows]] = np.where(
            self.is_validation, self.observed.fold, self.folds[0]
        )[rows]
        passes = [FilterPass(compiled, validation_fold == fold) for fold, compiled in tables.items()]
        return dict(zip(tables, run_passes(batch, passes, **options), strict=True))

    def _merge_folds(self, by_fold: dict[int, Any]) -> Any:
        """Take each action's result from the fold that validates it, or else from the first fold."""
        result = next(iter(by_fold.values())).copy()
        for fold, values in by_fold.items():
            result[self.observed.fold == fold] = values[self.observed.fold == fold]
        return result

    def validate_folds(
        self, tables: dict[int, Any], labels: LabelConstraints | None = None
    ) -> tuple[Floats, Floats]:
        """Return each action's validation log likelihood (0 outside the folds) and its filtered intentions."""
        results = self._run_folds(tables, labels, self.is_validation, active=True).items()
        assert self._batch
        actions = self._batch.actions
        likelihood = self._merge_folds({fold: result.log_likelihood[actions] for fold, result in results})
        filtered = self._merge_folds({fold: result.active[actions] for fold, result in results})
        return likelihood * self.is_validation, filtered

    def sample_assignments(self, labels: LabelConstraints, seed: int) -> LatentAssignments:
        """Run the E-step. To avoid self-confirmation, each action is sampled under a model not trained on it."""
        draws = max(1, min(4, _MAX_SAMPLED_ACTIONS // len(self.observed.t)))
        results = self._run_folds(
            self.compile_folds(), labels, np.ones_like(self.is_validation), draws=draws, seed=seed
        )
        assert self._batch
        actions, n = self._batch.actions, len(self.observed.actions)
        samples = self._merge_folds(
            {f: np.array([parse_history(h, actions, n) for h in r.histories]).T for f, r in results.items()}
        )
        known, onsets = labels.intention != UNLABELLED, labels.opens != NONE
        return LatentAssignments.from_draws(
            self.observed,
            [
                (np.where(known, labels.intention, z), np.where(onsets, labels.opens, opens) > 0, a)
                for z, opens, a in samples.T
            ],
        )
