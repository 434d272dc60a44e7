"""A plain particle filter for the two synthetic models, on a fine grid, with each count written out."""

import numpy as np

STEP = 0.02
SYN1 = """action a1, a2. mental m1. grid 250ms. 0.2 :: a1. 0.1 :: a2. 0.3 :: m1.
0.6 :: m1 <- a1 decay 1.124s. 0.6 :: a1 <- a2 decay 1.124s. 0.8 :: a2 <- m1 decay 1.124s."""
SYN2 = """action a1, a2. mental m1, m2. grid 250ms. 0.3 :: a1. 0.28 :: a2. 0.25 :: m1. 0.2 :: m2.
0.6 :: m1 <- a1 decay 667ms. 0.6 :: m2 <- a1 then a2 decay 667ms.
1 :: a1 <- m2 then a2 decay 667ms. 1 :: a2 <- m1 decay 667ms."""
A1, A2, M1, M2, A1_A2, M2_A2 = range(6)


class ParticleFilter:
    def __init__(self, model, n, seed):
        self.model, self.rng = model, np.random.default_rng(seed)
        self.counts, self.weights = np.zeros((6, n)), np.ones(n)

    def compute_rates(self):
        counts = self.counts
        if self.model == SYN1:
            return np.array(
                [0.2 + 0.6 * counts[A2], 0.1 + 0.8 * counts[M1], 0.3 + 0.6 * counts[A1], 0 * counts[M2]]
            )
        return np.array(
            [0.3 + counts[M2_A2], 0.28 + counts[M1], 0.25 + 0.6 * counts[A1], 0.2 + 0.6 * counts[A1_A2]]
        )

    def advance_step(self):
        """Return the weight with which each action occurs in this step."""
        half = np.exp(-STEP / 2 / (1.124 if self.model == SYN1 else 0.667))
        self.counts *= half
        rates = self.compute_rates()
        self.counts[M1 : M2 + 1] += self.rng.random(rates[M1:].shape) < rates[M1:] * STEP
        self.counts *= half
        hazard = rates[A1] + rates[A2]
        acted = self.weights * -np.expm1(-hazard * STEP)
        self.weights = self.weights - acted
        return (rates[:M1] / hazard * acted).sum(1)

    def predict_interval(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.advance_step()

    def observe_action(self, action):
        weights = self.weights * self.compute_rates()[action]
        self.counts = self.counts[:, self.rng.choice(len(weights), len(weights), p=weights / weights.sum())]
        self.weights = np.ones(len(weights))
        if action == A2:
            self.counts[A1_A2] += self.counts[A1]
            self.counts[M2_A2] += self.counts[M2]
        self.counts[action] += 1

    def forecast_action(self):
        """Return the probability that the next action is a1, and the median delay, from a tenth of the particles."""
        subsample = ParticleFilter(self.model, len(self.weights) // 10, 0)
        subsample.counts = self.counts[:, ::10].copy()
        mass, median = np.zeros(2), 0.0
        while subsample.weights.mean() > 0.005:
            mass += subsample.advance_step()
            median += STEP * (subsample.weights.mean() > 0.5)
        return mass[A1] / mass.sum(), median + STEP / 2
