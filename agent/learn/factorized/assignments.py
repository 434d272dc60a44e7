"""The latent variables of each action: its intention, whether it is the onset, and the true action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.learn.batch import Bools, Ints, LabelConstraints
from agent.learn.factorized.observations import Observations
from agent.mind.filter.primitives import ACTION, NO_INTENTION, ONSET_AT_ACTION, UNLABELLED
from rules.compiler.tables import NONE


@dataclass(frozen=True)
class LatentAssignments:
    """One row per action and posterior draw. An action's draws share a total weight of 1."""

    row: Ints  # index into the observations
    intention: Ints
    opens: Bools
    action: Ints  # NONE if misrecognized and unknown
    is_first: Bools
    weights: NDArray[np.float64]  # 0 where the intention is still unknown
    draws: int

    @staticmethod
    def from_draws(observed: Observations, draws: Sequence[tuple[Ints, Bools, Ints]]) -> LatentAssignments:
        intention, opens, action = map(np.concatenate, zip(*draws, strict=True))
        row = np.tile(np.arange(len(observed.t)), len(draws))
        weights, intention = (intention != UNLABELLED) / len(draws), np.maximum(intention, NO_INTENTION)
        changed = observed.is_first[row] | (intention != np.roll(intention, 1))
        return LatentAssignments(
            row,
            intention,
            (opens | changed) & (intention >= 0),
            action,
            observed.is_first[row],
            weights,
            len(draws),
        )

    @staticmethod
    def from_labels(observed: Observations, labels: LabelConstraints) -> LatentAssignments:
        return LatentAssignments.from_draws(observed, [(labels.intention, labels.opens > 0, observed.action)])

    @property
    def gap_intention(self) -> Ints:
        """The intention during the gap before the action."""
        return np.where(self.opens, NO_INTENTION, self.intention)

    @property
    def previous_step(self) -> Ints:
        """The intention's previous action."""
        return np.where(self.gap_intention >= 0, np.roll(self.action, 1), NONE)

    @property
    def completes(self) -> Bools:
        """Whether the action is its intention's last. Undefined at the last action of an episode."""
        return np.asarray((self.intention >= 0) & (np.roll(self.gap_intention, -1) < 0))

    @property
    def is_last(self) -> Bools:
        return np.roll(self.is_first, -1)


def parse_history(history: NDArray[Any], action_events: Ints, n_actions: int) -> tuple[Ints, Bools, Ints]:
    """Return the intentions, onsets and actions of a sampled history, which omits false and unexplained reports."""
    acts = history[np.isin(history["kind"], (ACTION, ONSET_AT_ACTION))]
    rows = np.searchsorted(action_events, acts["event"])
    intention, action = np.full(len(action_events), NO_INTENTION), np.full(len(action_events), NONE)
    opens = np.zeros(len(action_events), bool)
    intention[rows], opens[rows] = acts["latent_type"], acts["kind"] == ONSET_AT_ACTION
    action[rows] = np.where(acts["action"] < n_actions, acts["action"], NONE)
    return intention, opens, action
