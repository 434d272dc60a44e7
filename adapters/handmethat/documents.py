"""The simulator's JSON: an episode, a transcript of one, or a single action."""

from collections.abc import Iterator

from msgspec import Struct

from adapters.handmethat.requests import convert_request
from adapters.handmethat.scenes import FLUENT_OF_STATE, Observation
from adapters.handmethat.steps import Step, build_human_step, parse_robot_commands
from adapters.values import check_args


class ActionObject(Struct):
    name: str
    arguments: tuple[str, ...]

    def to_step(self) -> Step:
        return build_human_step(self.name, self.arguments)


class SceneEntry(Struct):
    states: dict[str, object] = {}
    inside: str | None = None
    ontop: str | None = None

    def iter_observations(self, name: str) -> Iterator[Observation]:
        """Yield each fluent that holds of the object `name`."""
        if self.inside:
            yield Observation("inside", check_args((name, self.inside)))
        if self.ontop:
            yield Observation("ontop", check_args((name, self.ontop)))
        for state, value in self.states.items():
            if state in FLUENT_OF_STATE and value is True:
                yield Observation(FLUENT_OF_STATE[state], check_args((name,)))
            elif state in FLUENT_OF_STATE and isinstance(value, str):
                yield Observation(FLUENT_OF_STATE[state], check_args((name, value)))


class Episode(Struct):
    """The observable fields, and the goal, which becomes a label and is never evidence."""

    action_list: list[ActionObject]
    utterance: tuple[str, dict[str, object], str | None] | None = None
    demo_actions: list[str] | None = None
    initial_object_dict: dict[str, SceneEntry] | None = None
    goal_idx: int | None = None

    def iter_steps(self) -> Iterator[Step]:
        yield from (action.to_step() for action in self.action_list)
        if self.utterance:
            yield convert_request(*self.utterance)
        yield from parse_robot_commands(self.demo_actions or ())

    def iter_initial_fluents(self) -> Iterator[Observation]:
        """Yield each fluent that holds at the start."""
        if not self.initial_object_dict:
            return
        for first in self.action_list[:1]:
            # A move names where it began; every other action ends with where it was done.
            yield Observation("at", check_args((first.arguments[1 if first.name == "human-move" else -1],)))
        for name, entry in self.initial_object_dict.items():
            yield from entry.iter_observations(name)


class _TranscriptTurn(Struct):
    observation: str


class Transcript(Struct):
    reset: str
    steps: list[_TranscriptTurn] = []

    def join_text(self) -> str:
        """Join the replies and omit the commands, since only a reply shows that a command succeeded."""
        return "\n".join([self.reset, *(turn.observation for turn in self.steps)])
