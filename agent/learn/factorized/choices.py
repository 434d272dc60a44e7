"""The action and argument components: factors on actions, and preferences among their arguments."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from agent.learn.batch import Ints
from agent.learn.factorized.components import MIN_ROWS, ComponentData, build_rule, format_support
from agent.learn.features.matrix import FeatureMatrix
from agent.learn.optimize.column_generation import SELECTED_HEAD, RuleRegression
from agent.learn.result import round_significant
from rules.syntax import nodes as s

# Feature families that are also conjoined with the intention, and with the last action.
_BY_INTENTION = ("last but one", "last object", "near", "ever", "same object", "fluent")
_BY_LAST = ("near", "far", "object before")
_FEW_ACTIONS = 10


class ActionComponent:
    """Predicts the next action."""

    def __init__(self, data: ComponentData) -> None:
        self._data, rows = data, np.flatnonzero(data.latents.action >= 0)
        offset = np.ones((len(data.observed.actions), len(rows)))
        bodies = data.build_contexts(rows, _BY_INTENTION, _BY_LAST)
        self.regressions = [data.build_regression(bodies, rows, data.latents.action[rows], offset)]
        self.regressions[0].is_small = len(offset) <= _FEW_ACTIONS
        self.regressions[
            0
        ].degrees_of_freedom = 1e6  # effectively a normal prior, which suits many weak rules

    def build_statements(self, fold: int) -> Iterator[s.Statement]:
        rules = list(self.regressions[0].list_rules(fold))
        total = sum(rule.factor for rule in rules if not rule.terms)
        for rule in rules:
            head = s.Atom(self._data.observed.actions[rule.head])
            yield build_rule(head, rule, rule.factor if rule.terms else rule.factor / total)


class ArgumentComponent:
    """Predicts the object kind of each argument of each action."""

    def __init__(self, data: ComponentData) -> None:
        self._data, observed, latents = data, data.observed, data.latents
        self._slots: list[tuple[int, int]] = []
        self.regressions = []
        copy_rules = defaultdict(list)
        for index, rule in enumerate(observed.preferences.terms):
            copy_rules[
                rule.head.name, next(i for i, arg in enumerate(rule.head.args) if arg != s.ANY)
            ].append(index)
        for action, name in enumerate(observed.actions):
            taken = (latents.action == action) & (observed.action[latents.row] == action)
            for position in range(data.arities[action]):
                rows = np.flatnonzero(taken & (observed.args[latents.row, position] >= 0))
                if len(rows) >= MIN_ROWS * latents.draws:
                    self._slots.append((action, position))
                    self.regressions.append(
                        self._build_slot_regression(rows, position, copy_rules[name, position])
                    )

    def _build_slot_regression(self, rows: Ints, position: int, copy_rules: list[int]) -> RuleRegression:
        data, observed = self._data, self._data.observed
        actions = data.latents.row[rows]
        copies = observed.preferences.select_rows(actions).select_columns(
            np.isin(np.arange(len(observed.preferences.terms)), copy_rules)
        )
        copies = FeatureMatrix([rule.body for rule in copies.terms], copies.families, copies.matrix)
        contexts = data.build_contexts(
            rows, ("last object",), (), ("given", "last", "last object", "object before", "time of day")
        )
        # Each action takes few of the many kinds, so unconditional preferences are penalized like any other rule.
        contexts = replace(
            contexts, families=["kind" if family == "always" else family for family in contexts.families]
        )
        offset = np.ascontiguousarray(observed.argument_prior[actions].T)
        return data.build_regression(
            FeatureMatrix.concatenate(contexts, copies),
            rows,
            observed.args[actions, position],
            offset,
            heads={"": slice(1, None)},
        )

    def build_statements(self, fold: int) -> Iterator[s.Statement]:
        observed = self._data.observed
        for (action, position), regression in zip(self._slots, self.regressions, strict=True):
            for rule in regression.list_rules(fold):
                arg = s.Variable("X") if rule.head == SELECTED_HEAD else observed.kinds[rule.head]
                args = tuple(arg if i == position else s.ANY for i in range(self._data.arities[action]))
                note = f"{rule.positives:.0f} times" if rule.head == SELECTED_HEAD else format_support(rule)
                yield s.Rule(
                    "prefer",
                    s.Atom(observed.actions[action], args),
                    rule.terms,
                    round_significant(rule.factor),
                    note=note,
                )
