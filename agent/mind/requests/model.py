"""A fitted request model, and its safetensors encoding."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from agent.mind.needs.kernel import TREE
from rules.errors import UserError

FORMAT_VERSION = 1
MAX_TRANSFER_COUNT = 16


class RequestVocabulary(msgspec.Struct, frozen=True):
    """The names under which a domain reports its actions and fluents."""

    request: str  # action (verb, noun)
    verb: str  # of the requests to answer
    any_noun: str
    constraint: str  # fluent (attribute or relation, value), sent before the request; a boolean is yes or no
    move: str  # action (place)
    take: str  # action (object, holder)
    put: str  # action (object, holder)
    open: str  # action (holder)
    opened: str  # fluent (holder)
    relations: dict[str, str]  # fluents (object, holder), each with its preposition
    describing: str  # fluent; a description of the scene has begun and is not complete
    unsearched: str  # fluent (place); its contents are unknown


class KindDescription(msgspec.Struct, frozen=True, array_like=True):
    categories: tuple[str, ...]  # the most general first
    attributes: tuple[str, ...]  # fluents (object) or (object, value)


class Subgoal(msgspec.Struct, frozen=True, array_like=True):
    """Every object of one of `kinds` is to be moved to a holder of the kind `destination`."""

    kinds: tuple[str, ...]
    destination: str


class Goal(msgspec.Struct, frozen=True, array_like=True):
    prior: float
    subgoals: tuple[Subgoal, ...]
    has_one_kind: bool  # all its subgoals move the same kind


class RequestSettings(msgspec.Struct, frozen=True):
    """The part of a model that is not a tree."""

    vocabulary: RequestVocabulary
    kinds: dict[str, KindDescription]
    goals: tuple[Goal, ...]
    # [total][done]: the probability of asking after `done` of a goal's `total` transfers
    progress: tuple[tuple[float, ...], ...]
    version: int = FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class RequestModel:
    settings: RequestSettings
    trees: NDArray[np.void]

    def to_bytes(self) -> bytes:
        """Return the model as safetensors. Equal models give equal bytes."""
        tensors = {name: np.ascontiguousarray(self.trees[name]) for name in TREE.names or ()}
        return save(tensors | {"settings": np.frombuffer(msgspec.json.encode(self.settings), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> RequestModel:
        """Decode the result of `to_bytes`. Raise UserError if `data` is not a request model of this format."""
        try:
            tensors = load(data)
            settings = msgspec.json.decode(tensors["settings"].tobytes(), type=RequestSettings)
            trees = np.zeros(len(tensors["value"]), TREE)
            for name in TREE.names or ():
                np.copyto(trees[name], tensors[name], casting="no")
        except (SafetensorError, KeyError, TypeError, ValueError, msgspec.DecodeError) as error:
            raise UserError(f"invalid request model: cannot decode it ({error}); fit it again") from None
        if settings.version != FORMAT_VERSION:
            raise UserError(
                f"the request model has format {settings.version}, and this release reads {FORMAT_VERSION}"
            )
        return cls(settings, trees)
