"""The backward half of backtracking: a backward pass over recent lattices gives the times of latent events."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.mind.filter.engine import MIN_PUBLISHED_P
from agent.mind.filter.output import Lattice
from agent.mind.filter.primitives import MENTAL_EVENT, ONSET, ONSET_AT_ACTION
from agent.mind.messages import Cell

MAX_CELLS = 32


def smooth_latent_events(newest_first: Iterable[Lattice], latent_types: list[str]) -> list[Cell]:
    """Return the posterior probability of each latent event in each recent cell, the oldest cell first."""
    cells: list[Cell] = []
    belief: NDArray[Any] | None = None
    for lattice in newest_first:
        belief = lattice.weights if belief is None else belief
        starts = [0, *(end for end, _, _ in lattice.layers)]
        for first, (end, t, until) in reversed(list(zip(starts, lattice.layers, strict=False))):
            links = lattice.links[first:end]
            merged = np.bincount(links["child"], links["weight"], len(belief))
            ratio = np.pad(belief, (0, len(merged) - len(belief))) / np.maximum(merged, 1e-300)
            flow = links["weight"] * ratio[links["child"]]
            belief = np.bincount(links["parent"], flow)
            is_event = np.isin(links["kind"], (ONSET, MENTAL_EVENT, ONSET_AT_ACTION))
            if until > t or is_event.any():
                totals = np.bincount(links["latent_type"][is_event], flow[is_event], len(latent_types))
                pairs = zip(latent_types, totals.round(6).tolist(), strict=True)
                probabilities = {name: p for name, p in pairs if p >= MIN_PUBLISHED_P}
                cells.append(Cell(round(t, 6), round(until, 6), probabilities))
            if len(cells) == MAX_CELLS:
                return cells[::-1]
    return cells[::-1]
