"""What the components of a factorized model share: training data, context features and rule construction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from agent.learn.batch import Ints
from agent.learn.factorized.assignments import LatentAssignments
from agent.learn.factorized.observations import Observations
from agent.learn.features.matrix import Body, FeatureMatrix
from agent.learn.optimize.column_generation import RuleRegression, WeightedRule
from agent.learn.result import round_significant
from rules.syntax import nodes as s

MIN_ROWS = 2
_MIN_CONJUNCTION_ROWS = 5


def format_support(rule: WeightedRule) -> str:
    return f"{rule.positives:.0f} of {rule.support:.0f}"


def build_rule(head: s.Atom, rule: WeightedRule, weight: float) -> s.Rule:
    """Return a factor rule, or a base rate if `rule` has no conditions."""
    return s.Rule(
        "multiply" if rule.terms else "add",
        head,
        rule.terms,
        round_significant(weight),
        note=format_support(rule),
    )


@dataclass(frozen=True)
class ComponentData:
    observed: Observations
    latents: LatentAssignments
    intentions: list[str]
    arities: list[int]
    edges: list[float]  # times at which the hazard multiplier steps
    resolution: float
    intention_only: bool  # whether to omit all features but the intention

    @property
    def during_bodies(self) -> list[Body]:
        return [(s.Term("during", (s.Atom(name),)),) for name in self.intentions]

    @cached_property
    def steps(self) -> list[Body]:
        actions = [*map(s.Atom, self.observed.actions)]
        return [(s.Term("during", (s.Atom(name), step)),) for name in self.intentions for step in actions]

    def build_intercept(self) -> FeatureMatrix:
        return FeatureMatrix.from_index(np.zeros(len(self.latents.row), np.int64), [()], "always")

    def build_regression(
        self, bodies: FeatureMatrix, rows: Ints, chosen: Ints, offset: np.ndarray, **options: Any
    ) -> RuleRegression:
        weights = self.latents.weights[rows]
        candidates = bodies.drop_redundant(weights, MIN_ROWS / 2 if self.latents.draws > 1 else MIN_ROWS)
        return RuleRegression(
            candidates, chosen, offset, weights, self.observed.fold[self.latents.row[rows]], **options
        )

    def build_contexts(
        self,
        rows: Ints,
        by_intention: tuple[str, ...],
        by_last: tuple[str, ...],
        families: tuple[str, ...] = (),
    ) -> FeatureMatrix:
        """Return the features of `rows`, alone and in conjunction with the intention or the last action."""
        latents, actions, min_support = (
            self.latents,
            self.observed.actions,
            _MIN_CONJUNCTION_ROWS * self.latents.draws,
        )
        intention, conditions = (
            latents.intention[rows],
            self.observed.conditions.select_rows(latents.row[rows]),
        )
        conditions = conditions.select_families() if self.intention_only else conditions
        starting = [(s.Term("starting", (s.Atom(name),)),) for name in self.intentions]
        step = np.where(
            latents.previous_step[rows] >= 0, intention * len(actions) + latents.previous_step[rows], -1
        )
        last_bodies = [(s.Term("last", (s.Atom(name),)),) for name in actions]
        return FeatureMatrix.concatenate(
            self.build_intercept().select_rows(rows),
            FeatureMatrix.from_index(intention, self.during_bodies, "during"),
            FeatureMatrix.from_index(np.where(intention < 0, 0, -1), [(s.Term("idle"),)], "during"),
            FeatureMatrix.from_index(np.where(latents.opens[rows], intention, -1), starting, "starting"),
            FeatureMatrix.from_index(step, self.steps, "step"),
            conditions.select_families(*families) if families else conditions,
            *(
                conditions.select_families(f).conjoin_with(
                    intention, self.during_bodies, f"during, {f}", min_support
                )
                for f in by_intention
            ),
            *(
                conditions.select_families(f).conjoin_with(
                    self.observed.previous_action[latents.row[rows]], last_bodies, f"last, {f}", min_support
                )
                for f in by_last
            ),
        )


def build_gap_features(gaps: np.ndarray, edges: list[float], family: str) -> FeatureMatrix:
    """Return one feature per edge, which holds for gaps beyond it. Its term is the edge's index."""
    beyond = sparse.csr_array(gaps[:, None] > np.array(edges), dtype=np.int32)
    return FeatureMatrix(list(range(len(edges))), [family] * len(edges), beyond)


def build_tempo_steps(
    steps: dict[int, float], edges: list[float], level: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return a `tempo` statement's factors and edges, from its initial `level` and its `steps` by edge index."""
    factors = level * np.cumprod([1.0, *(steps[edge] for edge in sorted(steps))])
    return tuple(map(round_significant, factors.tolist())), tuple(edges[edge] for edge in sorted(steps))
