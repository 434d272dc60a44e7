"""The predictions that one method made during one episode."""

from dataclasses import dataclass, field
from typing import NamedTuple

from agent.mind.messages import Assist

STEPS_AHEAD = 3

# An action's name and the position of one of its arguments.
type Slot = tuple[str, int]


class StepPrediction(NamedTuple):
    """The prediction after one action, made without access to later events."""

    next_p: dict[str, float]
    next_t: float
    intentions: dict[str, float]  # by name
    ahead: list[tuple[str, float]]  # the most likely action sequence, with times


class AssistStart(NamedTuple):
    """An assist's start message, and the number of the episode's actions that preceded it."""

    start: Assist
    action_count: int


@dataclass
class EpisodePredictions:
    steps: list[StepPrediction] = field(default_factory=list)  # one for each action
    triggers: list[tuple[float, str]] = field(default_factory=list)
    assist_starts: list[AssistStart] = field(default_factory=list)
    cancellations: list[str] = field(default_factory=list)  # reason codes
    cancel_times: dict[str, float] = field(default_factory=dict)  # by assist id
    # Baselines only, after each action: the predicted object kind for each slot that an assist uses.
    object_kinds: list[dict[Slot, str]] = field(default_factory=list)


def get_atom_name(atom: str) -> str:
    return atom.partition("(")[0]


def find_most_likely(probabilities: dict[str, float]) -> str:
    """Return the first key with the highest probability, or "" if there is none."""
    return max(probabilities, key=probabilities.__getitem__, default="")
