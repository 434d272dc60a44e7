"""A sparse matrix of features: candidate rule bodies by the data rows in which they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from agent.learn.batch import Ints
from rules.syntax.nodes import Term

Body = tuple[Term, ...]


@dataclass(frozen=True)
class FeatureMatrix:
    """Features of one family share a ridge penalty.

    A stored value is 1, or 2 + the option that the body selects through a variable.
    """

    terms: list[Any]
    families: list[str]
    matrix: Any  # sparse, rows by features

    @staticmethod
    def from_index(index: Ints, terms: Sequence[Any], family: str) -> FeatureMatrix:
        """One-hot encode `index`. A row whose index is negative has no feature."""
        rows = np.flatnonzero(index >= 0)
        matrix = sparse.csr_array(
            (np.ones(len(rows), np.int32), (rows, index[rows])), (len(index), len(terms))
        )
        return FeatureMatrix(list(terms), [family] * len(terms), matrix)

    @staticmethod
    def concatenate(*parts: FeatureMatrix) -> FeatureMatrix:
        terms, families = (
            [x for part in parts for x in getattr(part, name)] for name in ("terms", "families")
        )
        return FeatureMatrix(terms, families, sparse.hstack([part.matrix for part in parts], format="csr"))

    def select_rows(self, index: NDArray[Any]) -> FeatureMatrix:
        return FeatureMatrix(self.terms, self.families, self.matrix[index])

    def select_columns(self, keep: NDArray[Any]) -> FeatureMatrix:
        index = np.flatnonzero(keep).tolist()
        return FeatureMatrix(
            [self.terms[i] for i in index], [self.families[i] for i in index], self.matrix[:, index]
        )

    def select_families(self, *families: str) -> FeatureMatrix:
        return self.select_columns(np.array([family in families for family in self.families], bool))

    def conjoin_with(
        self, index: Ints, terms: Sequence[Any], family: str, min_support: float
    ) -> FeatureMatrix:
        """Return each feature's conjunctions with `terms[index[row]]` that hold in at least `min_support` rows."""
        cells = self.matrix.tocoo()
        is_active = index[cells.row] >= 0
        keys = index[cells.row[is_active]] * len(self.terms) + cells.col[is_active]
        pairs, column, support = np.unique(keys, return_inverse=True, return_counts=True)
        kept = support >= min_support
        used, new_column = kept[column], np.cumsum(kept) - 1
        entries = cells.data[is_active][used], (cells.row[is_active][used], new_column[column[used]])
        joined = [
            terms[a] + self.terms[b]
            for a, b in (divmod(key, len(self.terms)) for key in pairs[kept].tolist())
        ]
        return FeatureMatrix(
            joined, [family] * len(joined), sparse.csr_array(entries, (len(index), len(joined)))
        )

    def drop_redundant(self, weights: NDArray[np.float64], min_support: float) -> FeatureMatrix:
        """Drop features with a weighted support under `min_support`, and all but the first of identical ones."""
        signature = self.matrix.T @ np.random.default_rng(0).integers(0, 1 << 40, self.matrix.shape[0])
        keep = np.zeros(len(self.terms), bool)
        keep[np.unique(signature, return_index=True)[1]] = True
        # Built by hand, since SciPy's comparisons would first sum a feature's several options in one row.
        is_stored = (self.matrix.data > 0).astype(np.float32)
        indicator = sparse.csr_array((is_stored, self.matrix.indices, self.matrix.indptr), self.matrix.shape)
        keep &= indicator.T @ weights >= min_support - 1e-9
        keep |= np.array([family in ("always", "given") for family in self.families], bool)
        return self.select_columns(keep)
