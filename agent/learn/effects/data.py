"""Encodes interpretations as the steps of a circuit."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from agent.learn.effects import circuit
from agent.learn.effects.bias import LanguageBias
from agent.learn.effects.circuit import FALSE, TRUE
from agent.learn.effects.grounding import MAX_REACH, GroundAction, Grounding
from agent.learn.effects.interpretations import Ground, Interpretation, ObservedFact
from rules.events import Action, ActionAlternative
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, ground_arguments

# One round of the search grounds at most this many pairs of a candidate and a distinct action.
MAX_GROUNDINGS = 40_000
_BLAME_WINDOW = 8  # number of actions before a mispredicted fact that share its weight


class EffectData:
    """The circuit's leaves are: true, two noise rates per fluent, the constants, and then the axioms."""

    def __init__(
        self, interpretations: list[Interpretation], model: Model, bias: LanguageBias, given: list[s.Effect]
    ) -> None:
        self.fluents = {name: index for index, name in enumerate(bias.fluents)}
        self.noise_count = 2 * len(self.fluents)
        self._settable = set(bias.targets)
        self._arity = {name: len(model.symbols[name].types) for name in self.fluents}
        self._initial_facts = [
            ObservedFact((x.fluent.name, ground_arguments(x.fluent, {})), True, model.get_weight(x), False)
            for x in model.get_statements(s.Initially)
        ]
        steps = [*self._initial_facts, *(step for x in interpretations for step in x.steps)]
        actions = dict.fromkeys(a for x in steps if isinstance(x, Action) for a, _ in _iter_alternatives(x))
        self._action_indices = {ground_action: index for index, ground_action in enumerate(actions)}
        self.distinct_counts = Counter(ground_action.action for ground_action in actions)
        observed = dict.fromkeys(
            x.fluent for x in steps if isinstance(x, ObservedFact) and self._is_declared(x.fluent)
        )
        self.hidden = self.fluents.keys() - {name for name, _ in observed}
        unconditional = list(bias.iter_unconditional_axioms())
        if sum(self.distinct_counts[axiom.action.name] for axiom in unconditional) > MAX_GROUNDINGS:
            unconditional = [axiom for axiom in unconditional if axiom.fluent.name in self.hidden]
        self.grounding = Grounding(actions, observed, model, given + unconditional)

        self._constants: dict[float, int] = {}
        self._weights: list[float] = []
        self._actions: list[str] = []
        self._windows: list[tuple[str, bool, int, int]] = []  # per evidence
        # Normalize to a mean of 1, so that the scale of the weights does not affect the result.
        scale = len(interpretations) / (sum(x.weight for x in interpretations) or 1.0)
        encoded = [row for x in interpretations for row in self._encode_steps(x, scale * x.weight)]
        self.steps = np.array(encoded, np.int32).reshape(-1, 4)
        self.weights = np.array(self._weights)
        self.constants = np.array(list(self._constants))
        self.occurrences = np.bincount(self.steps[self.steps[:, 0] == circuit.ACT, 1], minlength=len(actions))

    def count_instances(self, axiom: s.Effect) -> int:
        """Return the instances that `axiom` adds to a circuit: 0 if it never applies or exceeds MAX_REACH."""
        return int(self.occurrences[self.grounding.get_rows(axiom, MAX_REACH)[:, circuit.ACTION]].sum())

    def attribute_errors(self, probabilities: NDArray[np.float64]) -> dict[tuple[str, str, bool], float]:
        """Return the weight of mispredicted evidence after each action, by (action, fluent, holds)."""
        blame: dict[tuple[str, str, bool], float] = {}
        for at in np.flatnonzero(probabilities < 0.5):
            fluent, holds, first, end = self._windows[at]
            for age, action in enumerate(reversed(self._actions[max(first, end - _BLAME_WINDOW) : end])):
                key = action, fluent, holds
                blame[key] = blame.get(key, 0.0) + self._weights[at] / 4**age
        return blame

    def _is_declared(self, fluent: Ground) -> bool:
        return self._arity.get(fluent[0]) == len(fluent[1]) and UNKNOWN not in fluent[1]

    def _intern_constant(self, p: float) -> int:
        if not 1e-12 < p < 1 - 1e-12:
            return TRUE if p > 0.5 else FALSE
        return 2 * (1 + self.noise_count + self._constants.setdefault(p, len(self._constants)))

    def _encode_steps(
        self, interpretation: Interpretation, weight: float
    ) -> Iterator[tuple[int, int, int, int]]:
        yield circuit.RESET, 0, 0, 0
        start, last_observed = len(self._actions), dict[int, int]()
        for position, step in enumerate([*self._initial_facts, *interpretation.steps]):
            if isinstance(step, Action):
                self._actions.append(step.action)
                yield from self._encode_action(step)
            elif self._is_declared(step.fluent):
                name, fluent = step.fluent[0], self.grounding.indices[step.fluent]
                probability = self._intern_constant(step.p)
                if step.evidence and weight * step.p:
                    self._weights.append(weight * step.p)
                    first = last_observed.get(fluent, start)
                    self._windows.append((name, step.holds, first, len(self._actions)))
                    initiated = 2 * (1 + 2 * self.fluents[name])
                    not_terminated = initiated + 3
                    negated = not step.holds
                    yield circuit.SCORE, fluent, not_terminated ^ negated, initiated ^ negated
                last_observed[fluent] = len(self._actions)
                if name in self._settable:
                    yield circuit.OBSERVE, fluent, probability, TRUE if step.holds else FALSE
                if step.holds and position >= len(self._initial_facts):
                    for other in self.grounding.find_exclusive_fluents(step.fluent):
                        yield circuit.OBSERVE, other, probability, FALSE

    def _encode_action(self, action: Action) -> Iterator[tuple[int, int, int, int]]:
        alternatives = list(_iter_alternatives(action))
        cumulative = max(0.0, 1 - sum(p for _, p in alternatives))
        for index, (ground_action, p) in enumerate(alternatives, 1):
            cumulative += p
            last = TRUE if index == len(alternatives) else FALSE
            literal = self._intern_constant(p / (cumulative or 1))
            yield circuit.ACT, self._action_indices[ground_action], literal, last


def _iter_alternatives(action: Action) -> Iterator[tuple[GroundAction, float]]:
    alternatives: list[Action | ActionAlternative] = [action, *action.alternatives]
    return ((GroundAction(x.action, x.args, action.by or s.SELF), x.p) for x in alternatives)
