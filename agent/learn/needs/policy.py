"""Simulates the offer policy on a dataset's rows."""

import numpy as np

from agent.learn.needs.dataset import Array, Dataset


def select_offers(dataset: Dataset, is_due: Array) -> Array:
    """Return the indices of the due rows at which no earlier offer of the same kind is still open."""
    rows = np.flatnonzero(is_due)
    offers, open_group, open_until = [], -1, 0.0
    columns = (
        rows.tolist(),
        dataset.group[rows].tolist(),
        dataset.t[rows].tolist(),
        dataset.closed_at[rows].tolist(),
    )
    for row, group, t, closed_at in zip(*columns, strict=True):
        if group != open_group or t >= open_until:
            offers.append(row)
            open_group, open_until = group, closed_at
    return np.array(offers, int)


def find_later_offers(dataset: Dataset, is_due: Array) -> tuple[Array, Array]:
    """Return whether each row has a later due row in its group before its offer would close, and the first."""
    row_count = len(is_due)
    due_rows = np.append(np.flatnonzero(is_due), row_count)
    next_rows = due_rows[np.searchsorted(due_rows, np.arange(row_count), "right")]
    is_offered = next_rows < row_count
    next_rows[~is_offered] = 0
    is_offered &= (dataset.group[next_rows] == dataset.group) & (dataset.t[next_rows] < dataset.closed_at)
    return is_offered, next_rows
