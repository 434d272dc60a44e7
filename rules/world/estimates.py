"""Estimates of derived fluents in polynomial time, for when exact inference exceeds its work limit.

A fluent's value in all `SAMPLE_COUNT` sampled worlds is one bit vector, so a rule is applied to them all at once.
The samples are seeded by the fluents' names, so the same state always gives the same estimates.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import groupby
from random import Random

from rules.world.axioms import Axioms
from rules.world.groups import Group
from rules.world.proofs import Derivation, Prover
from rules.world.store import Changes, Ground

SAMPLE_COUNT = 4096
_ALL = (1 << SAMPLE_COUNT) - 1
_PRECISION_BITS = 16


class Estimator:
    def __init__(
        self, axioms: Axioms, prover: Prover, stored: Changes, groups: Mapping[Ground, Group]
    ) -> None:
        self._axioms = axioms
        self._prover = prover
        self._stored = stored
        self._groups = groups
        self._stored_samples: dict[Ground, int] = {}
        self.is_exact = True  # no uncertain fluent has been sampled

    def estimate_probabilities(self, fluents: list[Ground]) -> Changes:
        derivations = self._ground_rules(fluents)
        samples = {fluent: self._sample_stored_fluent(fluent) for fluent in derivations}
        strata = self._axioms.strata
        derived = sorted((x for x in derivations if derivations[x]), key=lambda x: strata[x[0]])
        for _, stratum in groupby(derived, key=lambda x: strata[x[0]]):
            self._solve_stratum({fluent: derivations[fluent] for fluent in stratum}, samples)
        return {fluent: samples[fluent].bit_count() / SAMPLE_COUNT for fluent in fluents}

    def _ground_rules(self, fluents: Iterable[Ground]) -> dict[Ground, list[Derivation]]:
        """Return the derivations of `fluents` and of all that they depend on."""
        derivations: dict[Ground, list[Derivation]] = {}
        queue = list(fluents)
        for fluent in queue:
            if fluent not in derivations:
                derivations[fluent] = list(self._prover.iter_derivations(fluent))
                queue += [x for present, absent in derivations[fluent] for x in (*present, *absent)]
        return derivations

    def _solve_stratum(self, derivations: dict[Ground, list[Derivation]], samples: dict[Ground, int]) -> None:
        """Extend `samples` to the least fixed point. Negated fluents are in lower strata, so they are final."""
        dependents = defaultdict(list)
        blocked = dict.fromkeys(derivations, 0)
        for fluent, alternatives in derivations.items():
            for premise in {x for present, _ in alternatives for x in present}:
                dependents[premise].append(fluent)
            for blocker in self._prover.list_blockers(fluent):
                blocked[fluent] |= self._sample_stored_fluent(blocker)
        queue, queued = deque(derivations), set(derivations)
        while queue:
            fluent = queue.popleft()
            queued.remove(fluent)
            before = samples[fluent]
            for present, absent in derivations[fluent]:
                holds = _ALL & ~blocked[fluent]
                for premise in present:
                    holds &= samples[premise]
                for premise in absent:
                    holds &= ~samples[premise]
                samples[fluent] |= holds
            if samples[fluent] != before:
                queue += [x for x in dependents[fluent] if x not in queued]
                queued.update(dependents[fluent])

    def _sample_stored_fluent(self, fluent: Ground) -> int:
        p = self._stored.get(fluent, 0.0)
        if p in (0, 1):
            return _ALL if p else 0
        if fluent not in self._stored_samples:
            self.is_exact = False
            members, states = self._groups.get(fluent) or Group((fluent,), {1: p, 0: 1 - p})
            self._stored_samples |= dict.fromkeys(members, 0)
            random, unassigned, remaining_p = Random(repr(members)), _ALL, sum(states.values())
            for state, state_p in states.items():
                worlds = unassigned & _draw_bits(random, state_p / max(remaining_p, state_p))
                unassigned ^= worlds
                remaining_p -= state_p
                for index, member in enumerate(members):
                    if state >> index & 1:
                        self._stored_samples[member] |= worlds
        return self._stored_samples[fluent]


def _draw_bits(random: Random, p: float) -> int:
    """Return a vector whose bits are each set with probability `p`, built from the binary digits of `p`."""
    digits = round(p * (1 << _PRECISION_BITS))
    if digits >> _PRECISION_BITS:
        return _ALL
    bits = 0
    for position in range(_PRECISION_BITS):
        fair_bits = random.getrandbits(SAMPLE_COUNT)
        bits = bits | fair_bits if digits >> position & 1 else bits & fair_bits
    return bits
