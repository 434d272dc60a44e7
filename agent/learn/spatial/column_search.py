"""Column generation over conjunctions: price each body one term away from an active one, add and drop."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np

from agent.learn.batch import Singles
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule, Conjunction
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from agent.learn.spatial.selection import (
    MAX_TERMS,
    add_candidates,
    compute_score,
    list_subbodies,
    simplify_rules,
)

_MAX_ROUNDS = 15
_ROOT_EXTENSIONS, _EXTENSIONS_PER_BODY, _SHORTLIST = 24, 4, 100
_BEAM = 6
_MIN_GAIN = 1.0  # nats


def search_rules(
    model: ChoiceModel, features: ConjunctionFeatures, report: Callable[[str], None]
) -> ChoiceModel:
    pricer = _ExtensionPricer(features)
    beam: list[Conjunction] = []
    stalled = 0
    for round_index in range(_MAX_ROUNDS):
        report(f"searching for spatial rules, round {round_index + 1}")
        before, candidates = compute_score(model, features), pricer.build_shortlist(model, beam)
        if not candidates:
            break
        model, gains = add_candidates(model, candidates, features)
        model = simplify_rules(model, features, partial(_list_alternatives, candidates))
        # A rejected body may be part of a good one, so the best of them are extended in the next round.
        beam = [candidates[c].body for c in np.argsort(-gains) if candidates[c] not in model.columns][:_BEAM]
        stalled = stalled + 1 if compute_score(model, features) < before + _MIN_GAIN else 0
        if stalled == 2:
            break
    return model


def _list_alternatives(candidates: list[ChoiceRule], column: ChoiceRule) -> list[Conjunction]:
    """Return the candidate bodies that add a term to `column`'s body, or replace one."""
    similar = (c.body for c in candidates if c.head == column.head and len({*column.body} - {*c.body}) <= 1)
    return [body for body in similar if {*body} & {*column.body}][:_EXTENSIONS_PER_BODY]


class _ExtensionPricer:
    """Ranks extensions as if terms were independent, in one matrix product, for a shortlist to score exactly."""

    def __init__(self, features: ConjunctionFeatures) -> None:
        self._features = features
        self._linked = [t for t, term in enumerate(features.terms) if term.atoms[0].variables]
        # Terms that share a variable are far from independent, so their pairs are evaluated exactly.
        self._parts = [(t,) for t in range(len(features.terms))] + list(combinations(self._linked, 2))
        self._matrix = features.get_columns(self._parts)
        self._squares = self._matrix**2

    def build_shortlist(self, model: ChoiceModel, beam: list[Conjunction]) -> list[ChoiceRule]:
        bodies = [model.columns[j].body for j in model.rules]
        parents = list(
            dict.fromkeys([(), *bodies, *(b for body in bodies for b in list_subbodies(body)), *beam])
        )
        self._features.prefetch_conjunctions(
            [*parents, *(body for parent in parents for body in self._extend_on_variable(parent))]
        )
        gains: dict[ChoiceRule, float] = {}
        for parent in parents:
            found = (x for x in self._rank_extensions(model, parent) if x[0] not in model.columns)
            for _, (column, gain) in zip(
                range(_EXTENSIONS_PER_BODY if parent else _ROOT_EXTENSIONS), found, strict=False
            ):
                gains[column] = max(gain, gains.get(column, 0.0))
        return sorted(gains, key=lambda column: -gains[column])[:_SHORTLIST]

    def _extend_on_variable(self, parent: Conjunction) -> list[Conjunction]:
        """Return the extensions of `parent` by a term on the variable that it already uses."""
        if len(parent) >= MAX_TERMS or not {*parent} & {*self._linked}:
            return []
        return [tuple(sorted((*parent, t))) for t in self._linked if t not in parent]

    def _rank_extensions(self, model: ChoiceModel, parent: Conjunction) -> Iterator[tuple[ChoiceRule, float]]:
        """Yield the extensions of `parent` with their estimated gains, the best first."""
        truth, linked_bodies = self._features.get_columns([parent]), self._extend_on_variable(parent)
        variances = model.probabilities * (1 - model.probabilities)
        gradients, curvatures = model.residuals * truth, variances * truth**2
        sums = [self._matrix @ gradients.T, self._squares @ curvatures.T, self._matrix @ curvatures.T]
        if linked_bodies:
            exact = self._features.get_columns(linked_bodies)
            more = exact @ model.residuals.T, exact**2 @ variances.T, exact @ (variances * truth).T
            sums = [np.vstack(pair) for pair in zip(sums, more, strict=True)]
        gains = _estimate_gains(sums[0], sums[1], sums[2], gradients.sum(axis=1), curvatures.sum(axis=1))
        excluded = {*parent, *(self._linked if linked_bodies else ())}
        for cell in np.argsort(-gains, axis=None).tolist():
            part, head = divmod(cell, gains.shape[1])
            if part >= len(self._parts):
                body = linked_bodies[part - len(self._parts)]
            elif excluded.isdisjoint(self._parts[part]):
                body = tuple(sorted(parent + self._parts[part]))
            else:
                continue
            if self._features.is_allowed(ChoiceRule(head, body)) and len(body) <= MAX_TERMS:
                yield ChoiceRule(head, body), float(gains[part, head])


def _estimate_gains(
    gradient: Singles,
    curvature: Singles,
    cross_curvature: Singles,
    parent_gradient: Singles,
    parent_curvature: Singles,
) -> Singles:
    """Return each extension's second-order gain, alone or together with its parent, whichever is greater."""
    projection = cross_curvature / (parent_curvature + 1)
    joint = (gradient - projection * parent_gradient) ** 2 / (
        np.maximum(curvature - projection * cross_curvature, 0) + 1
    )
    return np.asarray(np.maximum(gradient**2 / (curvature + 1), joint) / 2)
