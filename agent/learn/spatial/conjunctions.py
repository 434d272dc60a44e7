"""Soft features on demand: the probability of any conjunction of terms before each action."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from agent.learn.batch import Ints, Singles, encode_episodes
from agent.learn.corpus import Episode
from agent.learn.features.evaluate import (
    NO_OVERRIDES,
    RelationOverrides,
    build_query_rules,
    compute_probabilities,
)
from agent.learn.features.matrix import Body
from agent.learn.spatial.choice_model import ChoiceRule, Conjunction
from agent.mind.filter.primitives import UNLABELLED
from rules.compiler.program import Program, compile_model
from rules.errors import UserError
from rules.model import Model
from rules.syntax import nodes as s

MAX_ROWS = 60_000
_CACHE_BYTES = 200_000_000


def sample_labelled_rows(labels: Ints) -> Ints:
    """Return the indices of the actions whose intention is known, sampled down to MAX_ROWS."""
    rows = np.flatnonzero(labels != UNLABELLED)
    if not len(rows):
        raise UserError(
            "the model declares intentions, but the recordings label none; add labels or drop them"
        )
    return np.sort(np.random.default_rng(0).permutation(rows)[:MAX_ROWS])


class ConjunctionFeatures:
    """A cache of feature columns. `rows` selects among the episodes' actions, and `during` marks each intention's."""

    def __init__(
        self,
        world: Model,
        episodes: Sequence[Episode],
        terms: list[s.Term],
        rows: Ints,
        during: dict[str, Singles],
        frozen: Sequence[tuple[int, Body]] = (),
    ) -> None:
        """`frozen` holds the head and body of each rule that must not be learned again."""
        self.terms, self.row_count, self._during = terms, len(rows), during
        self._frozen = {(head, frozenset(body)) for head, body in frozen}
        indices = {replace(term, negated=not term.negated): t for t, term in enumerate(terms)}
        self.opposites = {t: indices[term] for t, term in enumerate(terms) if term in indices}
        self._action = world.get_names("action")[0]
        # Every program starts with these statements, so that it indexes fluents and objects as the batch does.
        self._preamble = [
            *world.statements,
            *self._build_queries([(x,) for x in terms] + [body for _, body in frozen]),
        ]
        self.program: Program = compile_model(Model(self._preamble))
        self._batch = encode_episodes(self.program, episodes)
        self._row_events = self._batch.actions[rows]
        self._cache: dict[Conjunction, Singles] = {}

    def get_body(self, conjunction: Conjunction) -> Body:
        return tuple(self.terms[t] for t in conjunction)

    def is_allowed(self, column: ChoiceRule) -> bool:
        body = self.get_body(column.body)
        kinds = [term.kind for term in body if not term.negated]
        # A factor f on a lone negation is a factor 1/f on its opposite.
        if not (kinds or len(body) > 1) or kinds.count("last") > 2 or kinds.count("during") > 1:
            return False
        # Soft terms are treated as independent, so reading one fact twice would only distort its kernel.
        linked = {term.atoms[0].name for term in body if term.atoms[0].variables}
        has_duplicate = any(term.atoms[0].name in linked and not term.atoms[0].variables for term in body)
        has_duplicate |= any(self.opposites.get(t) in column.body for t in column.body)
        return not has_duplicate and (column.head, frozenset(body)) not in self._frozen

    def get_columns(self, conjunctions: Sequence[Conjunction]) -> Singles:
        """Return probabilities by conjunction and row."""
        self.prefetch_conjunctions(conjunctions)
        return np.stack([self._cache[conjunction] for conjunction in conjunctions])

    def prefetch_conjunctions(self, conjunctions: Sequence[Conjunction]) -> None:
        """Evaluate the uncached `conjunctions` in one pass over the data, evicting the oldest entries."""
        requested = dict.fromkeys(conjunctions)
        if new := [conjunction for conjunction in requested if conjunction not in self._cache]:
            excess = max(0, len(self._cache) + len(new) - _CACHE_BYTES // (4 * self.row_count))
            for oldest in [conjunction for conjunction in self._cache if conjunction not in requested][
                :excess
            ]:
                del self._cache[oldest]
            self._cache |= zip(
                new, map(np.copy, self.evaluate_bodies([self.get_body(x) for x in new])), strict=True
            )

    def evaluate_bodies(self, bodies: Sequence[Body], overrides: RelationOverrides = NO_OVERRIDES) -> Singles:
        statements = [*self._preamble, *self._build_queries(bodies)]
        queries = range(len(self._preamble), len(statements))
        tables = compile_model(Model(statements)).tables
        columns = compute_probabilities(self._batch, tables, queries, self._row_events, overrides)
        for column, body in zip(columns, bodies, strict=True):
            if not _drop_during_terms(body):
                column[:] = 1
            for term in body:
                if term.kind == "during":
                    column *= self._during[term.atoms[0].name]
        return columns

    def _build_queries(self, bodies: Iterable[Body]) -> list[s.Rule]:
        return build_query_rules(self._action, map(_drop_during_terms, bodies))


def _drop_during_terms(body: Body) -> Body:
    return tuple(term for term in body if term.kind != "during")
