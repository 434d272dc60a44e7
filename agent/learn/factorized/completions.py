"""The completion component: `completes` and `ending` rules."""

from collections.abc import Iterator

import numpy as np

from agent.learn.factorized.components import ComponentData, format_support
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.result import round_significant
from rules.syntax import nodes as s

_ENDING_FAMILIES = ("last but one", "near", "lately")


class CompletionComponent:
    """Predicts whether an action is the last of its intention."""

    def __init__(self, data: ComponentData) -> None:
        self._data, latents = data, data.latents
        rows = np.flatnonzero((latents.intention >= 0) & ~latents.is_last)
        intention, action, n = (latents.intention[rows], latents.action[rows], len(data.observed.actions))
        pairs = [(z, a) for z in range(len(data.intentions)) for a in range(n)]
        bodies = FeatureMatrix.concatenate(
            FeatureMatrix.from_index(np.zeros(len(rows), np.int64), [(None, None)], "always"),
            FeatureMatrix.from_index(
                intention, [(z, None) for z in range(len(data.intentions))], "intention"
            ),
            FeatureMatrix.from_index(action, [(None, a) for a in range(n)], "action"),
            FeatureMatrix.from_index(np.where(action >= 0, intention * n + action, -1), pairs, "both"),
            data.build_contexts(rows, _ENDING_FAMILIES, ()).select_families(
                "starting", "step", *(f"during, {family}" for family in _ENDING_FAMILIES)
            ),
        )
        chosen = latents.completes[rows].astype(np.int64)
        self._counts = np.zeros((2, len(data.intentions), n + 1))
        np.add.at(self._counts, (chosen, intention, action), latents.weights[rows])
        regression = data.build_regression(
            bodies, rows, chosen, np.ones((2, len(rows))), heads={"": slice(1, None)}
        )
        self.regressions = [regression] if chosen.any() else []

    def build_statements(self, fold: int) -> Iterator[s.Statement]:
        actions = [*map(s.Atom, self._data.observed.actions), s.ANY_ACTION]
        for regression in self.regressions:
            odds = np.ones(self._counts.shape[1:])
            for rule in regression.list_rules(fold):
                if isinstance(first := rule.terms[0], s.Term):
                    yield s.Rule(
                        "end",
                        first.atoms[0],
                        rule.terms,
                        round_significant(rule.factor),
                        note=format_support(rule),
                    )
                else:
                    odds[tuple(slice(None) if i is None else i for i in rule.terms)] *= rule.factor
            probability, (continued, ended) = odds / (1 + odds), self._counts
            for z, name in enumerate(self._data.intentions):
                specific = np.flatnonzero((continued[z] + ended[z] >= 1)[:-1] & (odds[z] != odds[z, -1])[:-1])
                for a in specific.tolist():
                    note = f"{ended[z, a]:.0f} of {continued[z, a] + ended[z, a]:.0f}"
                    yield s.Completion(
                        actions[a], s.Atom(name), min(round_significant(probability[z, a]), 0.999), note=note
                    )
                yield s.Completion(
                    s.ANY_ACTION, s.Atom(name), min(round_significant(probability[z, -1]), 0.999)
                )
