"""The exact filter of a continuous-time Markov chain that reports actions, by matrix exponentials.

`list_transitions(state)` lists the (rate, next state) of latent transitions, and `list_emissions(state)`
the (rate, report, next state) of reported actions. Both are derived from a model's documented meaning.
"""

import numpy as np
from scipy.linalg import expm
from scipy.optimize import brentq


class ExactFilter:
    def __init__(self, start, list_transitions, list_emissions):
        self.states, self.list_transitions, self.list_emissions = [start], list_transitions, list_emissions
        for state in self.states:
            for *_, target in (*list_transitions(state), *list_emissions(state)):
                if target not in self.states:
                    self.states.append(target)
        self.belief = np.eye(len(self.states))[0]

    def _build_matrix(self, list_edges):
        matrix = np.zeros((len(self.states),) * 2)
        for i, state in enumerate(self.states):
            for rate, *_, target in list_edges(state):
                matrix[i, self.states.index(target)] += rate
        return matrix

    def _build_emission_matrix(self, get_weight):
        return self._build_matrix(
            lambda s: [(rate * get_weight(report), to) for rate, report, to in self.list_emissions(s)]
        )

    def _build_generator(self):
        rates = self._build_matrix(self.list_transitions)
        return rates - np.diag(rates.sum(1) + self._build_emission_matrix(lambda _: 1).sum(1))

    def predict_interval(self, seconds):
        after = self.belief @ expm(self._build_generator() * seconds)
        self.belief = after / after.sum()

    def observe_action(self, alternatives):
        """`alternatives` gives each report's p; the remainder is the probability that no action occurred."""
        after, action_p = (
            self.belief @ self._build_emission_matrix(lambda r: alternatives.get(r, 0)),
            sum(alternatives.values()),
        )
        self.belief = action_p * after / after.sum() + (1 - action_p) * self.belief

    def compute_probability(self, predicate):
        return sum(p for state, p in zip(self.states, self.belief, strict=True) if predicate(state))

    def compute_next_probability(self, predicate):
        return self.belief @ np.linalg.solve(
            -self._build_generator(), self._build_emission_matrix(predicate).sum(1)
        )

    def compute_median_delay(self):
        generator = self._build_generator()
        return brentq(lambda t: (self.belief @ expm(generator * t)).sum() - 0.5, 0, 1000)
