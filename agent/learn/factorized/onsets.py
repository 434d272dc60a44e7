"""The onset component: the intentions' base rates, their factors and `tempo starting`."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from agent.learn.batch import Ints
from agent.learn.factorized.components import ComponentData, build_gap_features, build_rule, build_tempo_steps
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.optimize.column_generation import SELECTED_HEAD
from agent.learn.result import round_significant
from rules.syntax import nodes as s

_MIN_EPISODES_FOR_DONE = 5


class OnsetComponent:
    """Predicts which intention an action starts when none is active. Option 0 is none."""

    def __init__(self, data: ComponentData) -> None:
        self._data, observed, latents = data, data.observed, data.latents
        rows = np.flatnonzero(latents.gap_intention < 0)
        actions = latents.row[rows]
        conditions = observed.conditions.select_rows(actions).select_families(
            "given", "last", "last but one", "near", "far", "lately", "time of day", "fluent"
        )
        parts = [
            data.build_intercept().select_rows(rows),
            build_gap_features(observed.gap[actions], data.edges, "gap"),
            conditions,
        ]
        # In a single long stream every intention is soon `done`, which does not generalize to other streams.
        if observed.is_first.sum() >= _MIN_EPISODES_FOR_DONE:
            parts.append(self._build_done_feature(rows))
        offset, heads = np.ones((1 + len(data.intentions), len(rows))), {"gap": slice(1), "": slice(1, None)}
        self.regressions = [
            data.build_regression(
                FeatureMatrix.concatenate(*parts), rows, latents.intention[rows] + 1, offset, heads=heads
            )
        ]

    def _build_done_feature(self, rows: Ints) -> FeatureMatrix:
        """Return one feature that selects every intention already completed in the episode."""
        latents = self._data.latents
        completed = (latents.intention[:, None] == np.arange(len(self._data.intentions))) & latents.completes[
            :, None
        ]
        before = np.cumsum(completed, axis=0) - completed
        start = np.maximum.accumulate(np.where(latents.is_first, np.arange(len(before)), 0))
        row, intention = np.nonzero((before > before[start])[rows])
        cells = intention + 3, np.zeros(len(row), np.int32), np.searchsorted(row, np.arange(len(rows) + 1))
        return FeatureMatrix(["done"], ["done"], sparse.csr_array(cells, (len(rows), 1)))

    def build_statements(self, fold: int) -> Iterator[s.Statement]:
        names, steps = self._data.intentions, {}
        for rule in self.regressions[0].list_rules(fold):
            if isinstance(rule.terms, int):
                steps[rule.terms] = 1 / rule.factor
            elif rule.head == SELECTED_HEAD:
                for atom in map(s.Atom, names):
                    yield s.Rule("multiply", atom, (s.Term("done", (atom,)),), round_significant(rule.factor))
            else:
                yield build_rule(s.Atom(names[rule.head - 1]), rule, rule.factor)
        if steps:
            yield s.Tempo("starting", None, *build_tempo_steps(steps, self._data.edges, 1.0))
