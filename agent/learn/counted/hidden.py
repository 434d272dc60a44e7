"""Rule search for models with latent events, or with rules that the observed search cannot score."""

from collections.abc import Sequence

import numpy as np

from agent.learn.corpus import Episode
from agent.learn.counted.bodies import Body, extract_body
from agent.learn.counted.changes import RuleChange, group_into_stages, propose_softenings, select_activations
from agent.learn.counted.halving import MAX_SEARCH_EVENTS, FittedRuleSet, is_unused
from agent.learn.result import Progress
from agent.learn.weights.fit import finalize_model, fit_on_samples
from agent.learn.weights.likelihood import Likelihood
from agent.learn.weights.parameters import find_unused_mental_events, has_latent_term
from rules.model import Model
from rules.syntax import nodes as s

_MAX_ROUNDS = 24

# In nats: how far a refit may stop below the maximum, and how far successive halving may underestimate an
# edit. An edit can move the optimal parameters far along a ridge, which the estimate misses.
_REFIT_TOLERANCE = 8.0
_EDIT_TOLERANCE = 30.0

# A soft order on latent events can gain by fitting the filter's approximation error. Its softness must
# therefore span this many grid cells, and its gain must also exceed that error, in nats per event.
_MIN_SOFTNESS_CELLS = 1.5
_FILTER_ERROR_PER_EVENT = 1e-3


def search_hidden_rules(explicit_model: Model, episodes: Sequence[Episode], progress: Progress) -> Model:
    likelihood = Likelihood.build_for_fitting(explicit_model, episodes)
    parameters, sample = likelihood.list_parameters(explicit_model), likelihood.take_events(MAX_SEARCH_EVENTS)
    start = FittedRuleSet(parameters.build_model(fit_on_samples(parameters, sample, progress)), sample)
    search = _BestFirstSearch(start, progress)
    for name in explicit_model.get_names("mental"):
        search.activate_event(name)
    model = search.search_rules()
    if softened := _soften_orders(model, sample, progress):
        model = _BestFirstSearch(FittedRuleSet(softened, sample), progress).search_rules()
    if len(likelihood) > len(sample):
        model = _BestFirstSearch(FittedRuleSet(model, likelihood), progress).search_rules()
    kept = [statement for statement in model.statements if not is_unused(model, statement)]
    return finalize_model(Model(kept, model.source), likelihood, progress, near=True)


def _soften_orders(model: Model, likelihood: Likelihood, progress: Progress) -> Model | None:
    """Soften each order that, fitted to half of the events, predicts the rest better. None if none does."""
    grid, half = likelihood.grid or 0.0, max(len(likelihood) // 2, 1)
    if not propose_softenings(model, grid):
        return None
    best = start = FittedRuleSet(model, likelihood.take_events(half))
    while changes := propose_softenings(best.model, grid):
        # No tolerance here: a refit also improves the other parameters, which would look like a gain.
        finalists = (best.refit_with(x) for x in best.run_halving(changes, progress, 0.0) if x.gain > 0)
        better = next((x for x in finalists if _is_softening_validated(x, best, likelihood, half)), None)
        if better is None:
            break
        best = better
    return None if best is start else best.model


def _is_softening_validated(
    soft: FittedRuleSet, hard: FittedRuleSet, likelihood: Likelihood, training_count: int
) -> bool:
    """Compare at the model's full hypothesis limit, since a low limit favours the soft rule."""
    cost = hard.compute_penalty(soft.model) - hard.compute_penalty(hard.model)
    for rule, before in zip(
        soft.model.get_statements(s.Rule), hard.model.get_statements(s.Rule), strict=True
    ):
        softness = [term.soft for term in rule.body if term.soft]
        if softness and not any(term.soft for term in before.body) and has_latent_term(soft.model, rule):
            if min(softness) < _MIN_SOFTNESS_CELLS * (likelihood.grid or 0.0):
                return False
            cost += _FILTER_ERROR_PER_EVENT * len(likelihood)
    gain = np.subtract(*likelihood.compute_by_event([soft.model, hard.model]))
    return bool(gain[training_count:].sum() > 0 and gain.sum() > cost)


def _get_rule_forms(model: Model) -> frozenset[tuple[str, Body | None]]:
    bodies = ((rule.head.name, extract_body(model, rule)) for rule in model.get_statements(s.Rule))
    return frozenset((head, body and body.form) for head, body in bodies)


class _BestFirstSearch:
    """Refits each rule set at most once. `frontier` holds the fits whose edits have not been tried."""

    def __init__(self, start: FittedRuleSet, progress: Progress) -> None:
        self.best, self.frontier, self.progress = start, [start], progress
        self.tried, self.initial = {_get_rule_forms(start.model)}, start

    def activate_event(self, name: str) -> None:
        """Add a use of the unused event `name`, even at a loss: it gains little until its rules are right."""
        start = self.best
        if name in find_unused_mental_events(start.model) and (
            changes := select_activations(start.model, start.proposals, name)
        ):
            self.frontier = [start.refit_with(x) for x in start.run_halving(changes, self.progress)]
            self.tried |= {_get_rule_forms(fit.model) for fit in self.frontier}
            self.best = max(self.frontier or [start], key=lambda fit: fit.objective)

    def search_rules(self) -> Model:
        for _ in range(_MAX_ROUNDS):
            self.frontier = [x for x in self.frontier if x.objective > self.best.objective - _REFIT_TOLERANCE]
            if self.frontier:
                self.frontier.sort(key=lambda fit: fit.objective)
                fit = self.frontier.pop()
                self._try_changes(fit, group_into_stages(fit.model, fit.proposals).edits, _EDIT_TOLERANCE)
            elif self.initial.objective > self.best.objective:
                self.best, self.frontier = self.initial, [self.initial]
            else:
                stages = group_into_stages(self.best.model, self.best.proposals)
                remaining = stages.rules, stages.deactivations
                if not any(self._try_changes(self.best, x, _REFIT_TOLERANCE) for x in remaining):
                    break
        return self.best.model

    def _try_changes(self, start: FittedRuleSet, changes: list[RuleChange], tolerance: float) -> bool:
        """Refit the finalists estimated within `tolerance` nats of the best. Return whether one beats it."""
        untried = [x for x in changes if _get_rule_forms(x.apply_to(start.model)) not in self.tried]
        for candidate in start.run_halving(untried, self.progress, -_EDIT_TOLERANCE) if untried else ():
            if start.objective + candidate.gain > self.best.objective - tolerance:
                refitted = start.refit_with(candidate)
                self.tried.add(_get_rule_forms(refitted.model))
                if refitted.objective > self.best.objective:
                    self.best = refitted
                    self.frontier.append(refitted)
                    return True
        return False
