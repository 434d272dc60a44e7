"""Cross-validation folds."""

from collections.abc import Sequence

import numpy as np

from agent.learn.batch import Ints
from agent.learn.corpus import Episode

FOLDS = 5
_BLOCKS = 20


def assign_folds(episodes: Sequence[Episode]) -> Ints:
    """Assign blocks of whole episodes to folds in turn. An episode longer than a fold is split across all.

    Behaviour drifts, so validation rows adjacent to training rows would give an optimistic score.
    """
    lengths = np.array([len(episode.actions) for episode in episodes])
    block = max(1.0, lengths.sum() / _BLOCKS)
    start, length = np.repeat(np.cumsum(lengths) - lengths, lengths), np.repeat(lengths, lengths)
    segment = (np.arange(lengths.sum()) - start) * FOLDS // length
    return np.asarray(np.where(length > lengths.sum() / FOLDS, segment, start // block % FOLDS), np.int64)
