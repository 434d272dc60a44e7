"""Column generation for fully observed events, where each head's rules are searched independently."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice

import numpy as np

from agent.learn.counted.bodies import (
    Body,
    build_terms,
    extract_body,
    is_expressible,
    list_generalizations,
    list_neighbours,
    list_short_bodies,
    remove_each_term,
)
from agent.learn.counted.master import HeadEvents, HeadFit
from agent.learn.counted.pricing import PricedRule, Pricer, PricingCandidate, quantize_time
from agent.learn.counted.softening import compute_held_out_gain, price_soft_rules
from agent.learn.counted.timeline import EventTimeline
from agent.learn.result import Progress, round_significant
from agent.learn.weights.initialization import is_base_rate
from agent.learn.weights.notes import set_fit_note
from rules import limits
from rules.compiler.excitation import KEYED_ROWS
from rules.model import DEFAULT_DECAY, Model
from rules.syntax import nodes as s

# Number of names that may join a longer body, ranked by their gain as one-term rules.
_MAX_PARTNERS = 8
_MAX_TRIALS = 4
_MAX_ROUNDS = 60


def is_fully_observed(model: Model) -> bool:
    """Whether all intensities are sums of base rates and counted rules on actions."""
    noisy = model.noise != s.Noise()
    has_timing_rules = model.settings.pace > 0 or len(model.get_statements(s.Tempo)) > 0
    if noisy or has_timing_rules or model.get_names("intention", "mental"):
        return False
    return all(is_base_rate(rule) or extract_body(model, rule) for rule in model.get_statements(s.Rule))


def search_observed_rules(model: Model, timeline: EventTimeline, progress: Progress) -> list[s.Statement]:
    solutions = []
    for name in timeline.names:
        progress(f"finding the rules for {name}")
        initial = build_initial_solution(model, HeadEvents(timeline, name))
        solutions.append(HeadSearch(model, initial).search_rules())
    return _build_statements(model, _enforce_model_limits(solutions))


def build_initial_solution(model: Model, head: HeadEvents) -> HeadFit:
    """Return the model's base rate and searchable rules for `head`."""
    rules = [
        (i, x) for i, x in enumerate(model.statements) if isinstance(x, s.Rule) and x.head.name == head.name
    ]
    index, base = [(i, rule) for i, rule in rules if is_base_rate(rule)][-1]
    column = head.build_base_column(base.frozen or not base.weight, index)
    solution = HeadFit(head, (column,), np.array([model.get_weight(base)]))
    for index, rule in rules:
        if body := extract_body(model, rule):
            column = head.build_column(body, rule.decay or DEFAULT_DECAY, rule.frozen, index)
            solution = solution.add_column(column, model.get_weight(rule))
    return solution


class HeadSearch:
    def __init__(self, model: Model, initial: HeadFit) -> None:
        self.model, self.head, self.pricer = model, initial.head, Pricer(initial.head)
        self.solution = initial.solve_weights()
        names = self.head.timeline.names
        singles = self.pricer.price_candidates(self.solution, self._list_seeds(()))
        ranked = dict.fromkeys([*(priced.body.terms[0] for priced in singles), *names])
        self.partners = list(ranked)[:_MAX_PARTNERS]
        self.seeds = self._list_seeds(self.partners)

    def search_rules(self) -> HeadFit:
        for _ in range(_MAX_ROUNDS):
            trials = chain(map(_prune_rules, self._generate_trials()), self._generate_soft_trials())
            better = next((x for x in trials if x.objective > self.solution.objective + 0.1), None)
            if better is None:
                break
            self.solution = _prune_rules(better.solve_weights())
        return _prune_rules(self.solution)

    def price_candidates(self) -> list[PricedRule]:
        """Return candidate rules by descending gain after their marginal penalty."""
        solution, timeline = self.solution, self.head.timeline
        candidates = list(self.seeds)
        for i in solution.free:
            if body := solution.columns[i].body:
                body, decay = body._replace(soft=quantize_time(body.soft)), solution.columns[i].decay
                neighbours = list_neighbours(body, self.partners, timeline.has_ties)
                candidates += [(other, quantize_time(decay), i) for other in neighbours]
        present = {column.body.form for column in solution.columns if column.body}
        new = [x for x in self.pricer.price_candidates(solution, candidates) if x.body.form not in present]
        return sorted(new, key=lambda priced: self._compute_marginal_penalty(priced) - priced.gain)

    def _compute_marginal_penalty(self, priced: PricedRule) -> float:
        cost = self.head.compute_penalty(priced.body)
        if priced.parent is None:
            return cost
        # About half the time the edit makes its parent redundant, which saves the parent's penalty.
        return cost - self.head.compute_penalty(self.solution.columns[priced.parent].body) / 2

    def _generate_trials(self) -> Iterator[HeadFit]:
        solution, trial_count = self.solution, 0
        for priced in self.price_candidates():
            # The score test underestimates a strong rule on few events, so the threshold is low.
            if trial_count == _MAX_TRIALS or priced.gain < self._compute_marginal_penalty(priced) / 4:
                break
            if is_expressible(self.model, priced.body):
                trial_count += 1
                column = self.head.build_column(priced.body, priced.decay)
                trial = solution.add_column(column, priced.weight)
                trial = trial.solve_weights([len(solution.columns), priced.parent or 0])
                if priced.parent is not None:
                    replaced = _replace_body(solution, priced.parent, priced.body)
                    trial = max(trial, replaced, key=lambda x: x.objective)
                yield trial
        for i in solution.free:
            if body := solution.columns[i].body:
                simpler = list(remove_each_term(body))
                if body.soft:
                    simpler.append(body._replace(soft=0.0))
                yield from (_replace_body(solution, i, x) for x in simpler if is_expressible(self.model, x))
        for i, j in combinations(solution.free, 2):
            if (first := solution.columns[i].body) and (second := solution.columns[j].body):
                bodies = (x for x in list_generalizations(first, second) if is_expressible(self.model, x))
                yield from (_replace_body(solution.remove_column(j), i, x) for x in bodies)

    def _generate_soft_trials(self) -> Iterator[HeadFit]:
        solution = self.solution
        soft_rules = price_soft_rules(solution, self.pricer, self.partners)
        for priced in islice((x for x in soft_rules if is_expressible(self.model, x.body)), _MAX_TRIALS):
            if priced.parent is None:
                trial = solution.add_column(self.head.build_column(priced.body, priced.decay), priced.weight)
                trial = _prune_rules(trial.solve_weights([len(solution.columns)]))
            else:
                trial = _prune_rules(_replace_body(solution, priced.parent, priced.body))
            if trial.objective > solution.objective and compute_held_out_gain(trial, solution) > 0:
                yield trial

    def _list_seeds(self, paired: Sequence[str]) -> list[PricingCandidate]:
        bodies = list_short_bodies(self.head.timeline.names, paired)
        return [(body, decay, None) for body in bodies for decay in self.head.timeline.decays.tolist()]


def _replace_body(solution: HeadFit, i: int, body: Body) -> HeadFit:
    old, weights = solution.columns[i], solution.weights.copy()
    new = solution.head.build_column(body, old.decay, statement=old.statement)
    weights[i] *= old.count[-1] / max(new.count[-1], 1e-9)
    columns = (*solution.columns[:i], new, *solution.columns[i + 1 :])
    return HeadFit(solution.head, columns, weights).solve_weights([i])


def _estimate_removal_losses(solution: HeadFit) -> dict[int, float]:
    """Return the Wald estimate of the log likelihood lost by removing each free rule."""
    scores, _ = solution.compute_scores(())
    scale = np.linalg.norm(scores, axis=1) + 1e-150
    scores = scores / scale[:, None]
    variance = np.diag(np.linalg.inv(scores @ scores.T + 1e-9 * np.eye(len(scores))))
    losses = (solution.weights[solution.free] * scale) ** 2 / (2 * variance)
    return {i: loss for i, loss in zip(solution.free, losses.tolist(), strict=True) if i}


def _prune_rules(solution: HeadFit) -> HeadFit:
    """Remove the rules whose gain is below their penalty."""
    for i, loss in sorted(_estimate_removal_losses(solution).items(), key=lambda pair: pair[1]):
        if loss < 1.5 * solution.head.compute_penalty(solution.columns[i].body):
            # Refitting decays is slow, and only those of rules that share a term change much.
            terms = set(getattr(solution.columns[i].body, "terms", ()))
            rest = solution.remove_column(i)
            rest = rest.solve_weights(
                [j for j, x in enumerate(rest.columns) if x.body and terms & set(x.body.terms)]
            )
            if rest.objective > solution.objective:
                return _prune_rules(rest)
    return solution


def _iter_rule_losses(solutions: list[HeadFit]) -> Iterator[tuple[float, int, int]]:
    return ((loss, n, i) for n, x in enumerate(solutions) for i, loss in _estimate_removal_losses(x).items())


def _enforce_model_limits(solutions: list[HeadFit]) -> list[HeadFit]:
    """Remove the least useful rules, and harden soft orders, until the model is within its size limits."""
    while sum(len(solution.columns) - 1 for solution in solutions) > limits.EXCITATION_RULES:
        _, n, i = min(_iter_rule_losses(solutions))
        solutions[n] = solutions[n].remove_column(i).solve_weights(())
    while sum(_count_partial_matches(c.body) for x in solutions for c in x.columns) > limits.ROWS:
        timed = [
            (loss, n, i, body)
            for loss, n, i in _iter_rule_losses(solutions)
            if (body := solutions[n].columns[i].body) and (body.soft or body.equal)
        ]
        if not timed:
            break
        _, n, i, body = min(timed)
        old, hard = solutions[n], body._replace(soft=0.0)
        solutions[n] = old.remove_column(i).solve_weights(()) if body.equal else _replace_body(old, i, hard)
    return solutions


def _count_partial_matches(body: Body | None) -> int:
    """Return an upper bound on the partial-match rows that the filter needs for `body`."""
    if body is None:
        return 0
    return KEYED_ROWS if body.soft or body.equal else (1 << len(body.terms)) - 1


def _build_statements(model: Model, solutions: list[HeadFit]) -> list[s.Statement]:
    """Keep the input rules in order, and append new rules by head and descending event count."""
    kept: dict[int, s.Statement] = {}
    new: list[s.Statement] = []
    for solution in solutions:
        for i in sorted(solution.free, key=lambda i: -solution.count_explained_events(i)):
            column = solution.columns[i]
            initial = None if column.statement is None else model.statements[column.statement]
            rule = initial if isinstance(initial, s.Rule) else s.Rule("add", s.Atom(solution.head.name))
            if body := column.body:
                soft = max(round_significant(body.soft), limits.MIN_SECONDS) if body.soft else 0.0
                written = extract_body(model, rule)
                terms = rule.body if written and written.form == body.form else build_terms(body)
                rule = replace(rule, body=tuple(replace(x, soft=soft) if x.soft else x for x in terms))
            decay = max(round_significant(column.decay), limits.MIN_SECONDS) if column.body else None
            support = f"explains {solution.count_explained_events(i):,.0f} of {len(solution.head.events):,}"
            rule = replace(rule, weight=round_significant(solution.weights[i]), decay=decay)
            fitted = set_fit_note(rule, support)
            if column.statement is None:
                new.append(fitted)
            else:
                kept[column.statement] = fitted
    is_retained = [not isinstance(x, s.Rule) or x.frozen or is_base_rate(x) for x in model.statements]
    return [kept.get(i, x) for i, x in enumerate(model.statements) if i in kept or is_retained[i]] + new
