"""The likelihood of the evidence under a theory, and EM for the theory's probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent.learn.effects import circuit
from agent.learn.effects.data import EffectData
from rules.syntax import nodes as s

type Floats = NDArray[np.float64]
type Theory = Mapping[s.Effect, float]

# A fluent may change without a cause, at a noise rate that EM also learns. The prior adds this many noise-
# free facts, so that noise cannot explain a few examples.
NOISE_PSEUDOCOUNT = 100.0
_EPSILON = 1e-12
_MAX_STEP = 0.7
_STALL_LIMIT = 5


@dataclass(frozen=True)
class TheoryFit:
    theory: Theory
    noise: Floats  # per fluent: the probabilities of uncaused initiation and termination
    log_likelihood: float


class TheoryLikelihood:
    """The circuit of a set of axioms. It scores any theory that is a subset of them."""

    def __init__(self, data: EffectData, axioms: Theory) -> None:
        self.data = data
        self.axioms = {axiom: index for index, axiom in enumerate(axioms)}
        self._first_axiom = 1 + data.noise_count + len(data.constants)
        self._leaves = self._first_axiom + len(axioms)
        self._gates, self._evidence = self._build_circuit()
        self._value = np.empty(2 * len(self._gates))

    def _build_circuit(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        data = self.data
        parts = [data.grounding.get_rows(axiom) for axiom in self.axioms]
        probabilities = np.repeat(
            2 * np.arange(self._first_axiom, self._leaves), [len(part) for part in parts]
        )
        rows = np.column_stack([np.concatenate([np.empty((0, 5)), *parts]), probabilities]).astype(np.int32)
        rows = rows[np.lexsort(rows[:, [circuit.INITIATES, circuit.FLUENT, circuit.ACTION]].T)]
        starts = np.searchsorted(rows[:, circuit.ACTION], np.arange(len(data.occurrences) + 1))
        conditions = np.frombuffer(data.grounding.conditions, np.int32)
        scratch = np.empty((4, len(data.grounding.indices)), np.int32)
        evidence = np.empty(len(data.weights), np.int32)
        gates, size = np.empty((0, 3), np.int32), self._leaves
        while size > len(gates):
            gates, count = np.empty((size, 3), np.int32), np.array([self._leaves])
            builder = circuit.CircuitBuilder(
                rows, conditions, data.grounding.derivations, scratch[3], gates, count
            )
            circuit.build_circuit(builder, data.steps, starts, scratch, evidence)
            size = int(count[0])
        return gates[: circuit.prune_gates(gates, self._leaves, evidence, np.zeros(size, np.int32))], evidence

    def predict_evidence(self, theory: Theory, noise: Floats) -> Floats:
        """Return the probability of each piece of evidence, given the facts before it."""
        return self._run_circuit(np.concatenate([noise, self._vectorize_theory(theory)]))

    def score_theory(self, theory: Theory, noise: Floats) -> TheoryFit:
        score, _ = self._score_vector(np.concatenate([noise, self._vectorize_theory(theory)]))
        return TheoryFit(theory, noise, score)

    def fit_theory(self, theory: Theory, noise: Floats, rounds: int, tolerance: float = 1e-3) -> TheoryFit:
        """Run generalized EM. A step grows while its sign is stable, and is halved until the score holds."""
        p = np.concatenate([np.maximum(noise, 1e-4), self._vectorize_theory(theory)])
        absent = p == 0
        score, probabilities = self._score_vector(p)
        gains, last, stall_count = np.ones_like(p), np.zeros_like(p), 0
        for _ in range(rounds):
            start = _to_log_odds(p)
            step = _to_log_odds(self._run_em_step(p, probabilities)) - start
            gains, last = np.clip(gains * np.where(step * last > 0, 1.3, 0.5), 0.25, 100), step
            step = np.clip(gains * step, -_MAX_STEP, _MAX_STEP)
            for fraction in 0.5 ** np.arange(8):
                trial = np.where(absent, 0, _from_log_odds(start + fraction * step))
                trial_score, probabilities = self._score_vector(trial)
                if trial_score >= score:
                    break
            else:
                break
            stall_count = stall_count + 1 if trial_score - score < tolerance else 0
            p, score = trial, trial_score
            if stall_count == _STALL_LIMIT:
                break
        noise, learned = np.split(p, [self.data.noise_count])
        return TheoryFit({x: float(learned[self.axioms[x]]) for x in theory}, noise, score)

    def _vectorize_theory(self, theory: Theory) -> Floats:
        p = np.zeros(len(self.axioms))
        p[[self.axioms[axiom] for axiom in theory]] = list(theory.values())
        return p

    def _run_circuit(self, p: Floats) -> Floats:
        noise_count = self.data.noise_count
        leaves = np.concatenate([[1.0], p[:noise_count], self.data.constants, p[noise_count:]])
        self._value[0 : 2 * self._leaves : 2], self._value[1 : 2 * self._leaves : 2] = leaves, 1 - leaves
        circuit.run_forward(self._gates, self._leaves, self._value)
        return self._value[self._evidence]

    def _score_vector(self, p: Floats) -> tuple[float, Floats]:
        probabilities = np.maximum(self._run_circuit(p), _EPSILON)
        prior = NOISE_PSEUDOCOUNT * np.log1p(-p[: self.data.noise_count]).sum()
        return float((self.data.weights * np.log(probabilities)).sum() + prior), probabilities

    def _run_em_step(self, p: Floats, probabilities: Floats) -> Floats:
        """Return the EM update of `p`, which must be the vector that was scored last."""
        gradient = np.bincount(self._evidence, self.data.weights / probabilities, len(self._value))
        circuit.run_backward(self._gates, self._leaves, self._value, gradient)
        counts = (gradient[: 2 * self._leaves] * self._value[: 2 * self._leaves]).reshape(-1, 2)
        fired, failed = np.concatenate([counts[1 : 1 + self.data.noise_count], counts[self._first_axiom :]]).T
        failed[: self.data.noise_count] += NOISE_PSEUDOCOUNT
        tried = fired + failed
        return np.asarray(np.divide(fired, tried, out=p.copy(), where=tried > 0))


def _to_log_odds(p: Floats) -> Floats:
    p = np.clip(p, _EPSILON, 1 - _EPSILON)
    return np.asarray(np.log(p) - np.log1p(-p))


def _from_log_odds(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(log_odds, -27, 27))))
