"""Successive halving of rule changes, scored by the filter's likelihood.

Refitting a candidate takes one pass per parameter. Instead, the current model's scores give the parameter
shift that compensates for a change, and candidates are compared on growing samples at one pass each.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from agent.learn.batch import Floats
from agent.learn.counted.bodies import extract_body
from agent.learn.counted.changes import RuleChange, propose_changes
from agent.learn.counted.master import compute_rule_penalty
from agent.learn.counted.timeline import EventTimeline
from agent.learn.result import Progress
from agent.learn.weights.likelihood import ARRIVAL, Likelihood
from agent.learn.weights.parameters import find_unused_mental_events
from agent.learn.weights.scoring import maximize_likelihood
from rules.compiler.program import compile_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.source import RuleError

# Hypothesis limits. Comparisons need more, since a low limit is biased against rules on mental events.
_GRADIENT_HYPOTHESES, _COMPARISON_HYPOTHESES = 4, 16

_PRICING_EVENTS = 10_000

# Above this event count the filter's bias exceeds sampling noise, and a spurious rule could fit it.
MAX_SEARCH_EVENTS = 33_000

# For each round: the fraction of the events, and the number of candidates that survive it.
_ROUNDS = ((1 / 24, None), (1 / 8, 12), (1 / 3, 4), (1.0, 2))
_MIN_ROUND_EVENTS = 1000
_RIDGE = 2.0

# Cap in nats on the predicted gain of a parameter shift, which is inaccurate for large shifts.
_MAX_PREDICTED_GAIN = 2.0


def is_unused(model: Model, statement: s.Statement) -> bool:
    if not isinstance(statement, s.Rule) or statement.frozen:
        return False
    return statement.head.name in find_unused_mental_events(model) and bool(extract_body(model, statement))


def _is_within_limits(model: Model, change: RuleChange) -> bool:
    """Whether the changed model still compiles. A soft rule needs many partial-match rows."""
    changed = change.apply_to(model)
    if change.body and any(term.soft for rule in changed.get_statements(s.Rule) for term in rule.body):
        try:
            compile_model(changed)
        except RuleError:
            return False
    return True


@dataclass(frozen=True)
class Candidate:
    """A change, the shifted parameters `x`, and the estimated `gain` in nats with its standard `error`."""

    change: RuleChange
    x: Floats
    gain: float = 0.0
    error: float = 0.0


class FittedRuleSet:
    """A model with fitted parameters. `objective` is its log likelihood minus the rule penalties."""

    def __init__(self, start: Model, likelihood: Likelihood) -> None:
        max_hypotheses = int(start.settings.hypotheses)
        self.likelihood = replace(likelihood, hypotheses=min(_COMPARISON_HYPOTHESES, max_hypotheses))
        coarse = replace(likelihood, hypotheses=min(_GRADIENT_HYPOTHESES, max_hypotheses))
        self.parameters = vector = likelihood.list_parameters(start)
        tolerance = 2.0 * len(vector.values)
        self.point = maximize_likelihood(vector, self.likelihood, coarse, vector.values, tolerance)
        self.model = self.parameters.build_model(self.point.x)
        self.objective = float(self.point.by_event.sum()) - self.compute_penalty(self.model)

    @cached_property
    def proposals(self) -> list[RuleChange]:
        sample = self.likelihood.take_events(_PRICING_EVENTS)
        return propose_changes(self.model, EventTimeline.from_posterior(self.model, sample, draws=2, seed=0))

    def refit_with(self, candidate: Candidate) -> FittedRuleSet:
        shifted = self.parameters.build_model(candidate.x)
        return FittedRuleSet(candidate.change.apply_to(shifted), self.likelihood)

    def run_halving(
        self, changes: list[RuleChange], progress: Progress, min_gain: float = -math.inf
    ) -> list[Candidate]:
        """Return the finalists, best first. Drop candidates whose gain is significantly below `min_gain`."""
        progress(f"trying {len(changes)} changes to the rules on {len(self.likelihood):,} events")
        candidates = [Candidate(x, self.point.x) for x in changes if _is_within_limits(self.model, x)]
        for fraction, survivor_count in _ROUNDS:
            sample = self.likelihood.take_events(max(int(fraction * len(self.likelihood)), _MIN_ROUND_EVENTS))
            candidates = sorted(self._run_round(candidates, sample), key=lambda x: -x.gain)[:survivor_count]
            if survivor_count:
                candidates = [x for x in candidates if x.gain + 3 * x.error > min_gain]
        return candidates

    def _run_round(self, candidates: list[Candidate], sample: Likelihood) -> list[Candidate]:
        n, total = len(sample), len(self.likelihood)
        current, scores = self.point.by_event[:n], self.point.derivatives.scores[:, :n]
        inverse = np.linalg.inv(scores @ scores.T + _RIDGE * np.eye(len(scores)))
        models = [x.change.apply_to(self.parameters.build_model(x.x)) for x in candidates]
        results = []
        for candidate, model, by_event in zip(
            candidates, models, sample.compute_by_event(models), strict=True
        ):
            difference = by_event - current
            # Events follow approximately the current intensity, so the intensity ratio gives the gradient.
            gradient = scores @ -np.expm1(difference[:, ARRIVAL].clip(-3.0, 1.5))
            shift = inverse @ gradient
            nats = (difference.sum() + min(gradient @ shift / 2, _MAX_PREDICTED_GAIN)) * total / n
            gain = nats - self.compute_penalty(model) + self.compute_penalty(self.model)
            x = self.parameters.clip_to_bounds(candidate.x + shift / max(1.0, np.abs(shift).max(initial=0.0)))
            error = difference.sum(axis=1).std() * total / math.sqrt(n)
            results.append(Candidate(candidate.change, x, gain, error))
        return results

    def compute_penalty(self, model: Model) -> float:
        name_count = len(model.get_names("action", "intention", "mental"))
        event_count = len(self.likelihood) // len(model.get_names("action"))
        bodies = (extract_body(model, x) for x in model.get_statements(s.Rule) if not is_unused(model, x))
        scale = max(1.0, len(self.likelihood) / MAX_SEARCH_EVENTS) if model.get_names("mental") else 1.0
        return scale * sum(compute_rule_penalty(body, event_count, name_count) for body in bodies)
