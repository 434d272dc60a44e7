"""Beam search over axioms, with greedy selection of the theory.

Candidates are fitted jointly and then pruned. Forward selection would fail on hidden fluents: neither "take
initiates holding" nor "a held object moves with its holder" improves the likelihood alone.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from agent.learn.effects.bias import LanguageBias, get_specificity
from agent.learn.effects.data import MAX_GROUNDINGS, EffectData
from agent.learn.effects.likelihood import Theory, TheoryFit, TheoryLikelihood
from rules.syntax import nodes as s

BEAM_WIDTH = 4  # axioms refined for each action in a round
MAX_ROUNDS = 6
MAX_INSTANCES = 3_000_000  # of new candidates in one circuit
SPECIFICITY_PENALTY = 3.0  # log likelihood that each condition or constant must gain

_NEGLIGIBLE = 1e-4


class TheorySearch:
    def __init__(
        self, data: EffectData, bias: LanguageBias, given: Theory, report: Callable[[str], None]
    ) -> None:
        self.data, self.bias, self.given, self.report = data, bias, given, report
        # Noise rates start at zero in each fit, so that axioms explain the evidence first.
        self.no_noise = np.zeros(data.noise_count)
        self.base_penalty = 1 + 0.5 * math.log(max(1.0, data.weights.sum()))
        self.start = self.fit_theory(given, self.no_noise, 200)
        # Of two actions that explain the same facts, prefer the one that is closer to them in time.
        self.get_proximity = self.build_blame(self.start)

    def search_theory(self) -> TheoryFit:
        self.report("Trying plain axioms")
        unconditional = list(self.bias.iter_unconditional_axioms())
        best = self.extend_theory(self.start, self.rank_axioms(unconditional, self.start))
        if self.is_perfect(best):
            return self.finalize_theory(self.reassign_causes(best))
        self.report("Trying axioms about other objects")
        beam, seeds = self.select_beam(best), [*unconditional, *self.bias.iter_indirect()]
        # A theory without these axioms has distorted its hidden fluents to compensate, so restart.
        origin = self.start if self.limit_to_budget(seeds) == seeds else best
        best = max(best, self.extend_theory(origin, self.rank_axioms(seeds, origin)), key=self.get_objective)
        for index in range(MAX_ROUNDS):
            if self.is_perfect(best):
                break
            self.report(f"Refining, round {index + 1}")
            parents = dict.fromkeys(beam + self.select_beam(best))
            refined = (x for axiom in parents for x in self.bias.iter_refinements(axiom))
            before = best
            best = self.extend_theory(best, self.limit_to_budget(refined) + self.rank_axioms(seeds, best))
            if self.get_objective(best) < self.get_objective(before) + 1:
                break
        return self.finalize_theory(self.reassign_causes(best))

    def fit_theory(
        self, theory: Theory, noise: np.ndarray, rounds: int, tolerance: float = 1e-3
    ) -> TheoryFit:
        return TheoryLikelihood(self.data, theory).fit_theory(theory, noise, rounds, tolerance)

    def compute_penalty(self, axiom: s.Effect) -> float:
        return (
            0.0 if axiom in self.given else self.base_penalty + SPECIFICITY_PENALTY * get_specificity(axiom)
        )

    def get_objective(self, fit: TheoryFit) -> float:
        return fit.log_likelihood - sum(map(self.compute_penalty, fit.theory))

    def is_perfect(self, fit: TheoryFit) -> bool:
        """Whether the remaining loss is below the penalty of one condition."""
        return -fit.log_likelihood < SPECIFICITY_PENALTY

    def select_beam(self, fit: TheoryFit) -> list[s.Effect]:
        """Return, for each action, its most useful axioms with a probability below 1."""
        likelihood = TheoryLikelihood(self.data, fit.theory)
        uncertain = [axiom for axiom, p in fit.theory.items() if p < 0.999 and axiom not in self.given]
        uncertain.sort(
            key=lambda x: likelihood.score_theory(remove_axiom(fit.theory, x), fit.noise).log_likelihood
        )
        counts: Counter[str] = Counter()
        beam = []
        for axiom in uncertain:
            counts[axiom.action.name] += 1
            if counts[axiom.action.name] <= BEAM_WIDTH:
                beam.append(axiom)
        return beam

    def rank_axioms(self, candidates: list[s.Effect], fit: TheoryFit) -> list[s.Effect]:
        """Return all `candidates` if within budget, else those most likely to correct a misprediction."""
        if self.limit_to_budget(candidates) == candidates:
            return candidates
        blame = self.build_blame(fit)

        def get_priority(axiom: s.Effect) -> float:
            hidden = axiom.fluent.name in self.data.hidden
            return 1.0 if hidden else blame(axiom) / 100.0 ** len(axiom.body)

        return self.limit_to_budget(sorted(filter(get_priority, candidates), key=get_priority, reverse=True))

    def build_blame(self, fit: TheoryFit) -> Callable[[s.Effect], float]:
        """Return a function giving the mispredicted evidence that shortly follows an axiom's action."""
        blame = self.data.attribute_errors(
            TheoryLikelihood(self.data, fit.theory).predict_evidence(fit.theory, self.no_noise)
        )
        return lambda axiom: blame.get((axiom.action.name, axiom.fluent.name, axiom.initiates), 0.0)

    def limit_to_budget(self, candidates: Iterable[s.Effect]) -> list[s.Effect]:
        candidates = list(candidates)
        groundings = np.cumsum([self.data.distinct_counts[axiom.action.name] for axiom in candidates])
        return candidates[: np.searchsorted(groundings, MAX_GROUNDINGS, side="right")]

    def extend_theory(self, fit: TheoryFit, candidates: list[s.Effect]) -> TheoryFit:
        """Return the best theory from `fit` and as many `candidates` as one circuit can hold."""
        theory, total = {}, 0
        for axiom in dict.fromkeys(candidates):
            cost = self.data.count_instances(axiom)
            if 0 < cost <= MAX_INSTANCES - total:
                theory[axiom], total = 0.5 / (1 + 2 * get_specificity(axiom)), total + cost
        theory |= {axiom: min(max(p, 0.05), 0.95) for axiom, p in fit.theory.items()}
        extended = self.prune_theory(self.fit_theory(theory, self.no_noise, 100, 0.05))
        return max(fit, extended, key=self.get_objective)

    def prune_theory(self, fit: TheoryFit) -> TheoryFit:
        """Remove each axiom whose gain is below its penalty: first without refitting, then with it."""
        kept = {axiom: p for axiom, p in fit.theory.items() if p > _NEGLIGIBLE or axiom in self.given}
        for rounds in (0, 25):
            likelihood = TheoryLikelihood(self.data, kept)
            fit = likelihood.fit_theory(kept, fit.noise, 30)
            optional = [axiom for axiom in kept if axiom not in self.given]
            for axiom in sorted(
                optional, key=lambda x: (-get_specificity(x), self.get_proximity(x), kept[x])
            ):
                rest = remove_axiom(fit.theory, axiom)
                trial = likelihood.score_theory(rest, fit.noise)
                if rounds and self.get_objective(trial) < self.get_objective(fit):
                    trial = likelihood.fit_theory(_clip_related_axioms(rest, axiom), fit.noise, rounds, 0.05)
                fit = max(trial, fit, key=self.get_objective)
            kept = dict(fit.theory)
        return fit

    def reassign_causes(self, fit: TheoryFit) -> TheoryFit:
        """Move each effect to an action closer to the facts, if the likelihood does not fall."""
        unconditional = sorted(self.bias.iter_unconditional_axioms(), key=self.get_proximity, reverse=True)
        for axiom in [x for x in fit.theory if x not in self.given and not get_specificity(x)]:
            effect, proximity = (axiom.fluent.name, axiom.initiates), self.get_proximity(axiom)
            similar = [x for x in unconditional if (x.fluent.name, x.initiates) == effect]
            causes = [x for x in similar if self.get_proximity(x) > proximity and x not in fit.theory]
            if causes := [x for x in causes[:BEAM_WIDTH] if self.data.count_instances(x)]:
                likelihood = TheoryLikelihood(self.data, {**fit.theory, **dict.fromkeys(causes, 0.0)})
                rest, p = remove_axiom(fit.theory, axiom), fit.theory[axiom]
                swaps = (likelihood.score_theory({**rest, cause: p}, fit.noise) for cause in causes)
                fit = next((x for x in swaps if x.log_likelihood > fit.log_likelihood - 1e-3), fit)
        return fit

    def finalize_theory(self, fit: TheoryFit) -> TheoryFit:
        """Set a probability to 1 if the likelihood does not fall, since EM only approaches 1."""
        likelihood = TheoryLikelihood(self.data, fit.theory)
        refits = [likelihood.fit_theory(fit.theory, x, 300, 1e-12) for x in (fit.noise, self.no_noise)]
        fit = max(refits, key=self.get_objective)
        for axiom in fit.theory:
            certain = likelihood.score_theory({**fit.theory, axiom: 1.0}, fit.noise)
            if certain.log_likelihood > fit.log_likelihood - 1e-9 and (
                axiom not in self.given or fit.theory[axiom] > 0.999
            ):
                fit = certain
        return fit


def remove_axiom(theory: Theory, axiom: s.Effect) -> Theory:
    return {other: p for other, p in theory.items() if other != axiom}


def _clip_related_axioms(theory: Theory, dropped: s.Effect) -> Theory:
    """Clip the probabilities of the axioms on the action of `dropped`, since EM is slow to leave 0 and 1."""
    related = dropped.action.name
    return {x: min(max(p, 0.1), 0.9) if x.action.name == related else p for x, p in theory.items()}
