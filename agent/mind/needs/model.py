"""A fitted need model, and its safetensors encoding."""

import math
import zlib
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from agent.mind.needs import kernel
from rules.errors import UserError

FORMAT_VERSION = 1
MAX_KINDS = 112
SPARE_KIND_COUNT = 16  # columns for the kinds that a stream names and the training data did not
MAX_DECISION_DELAYS = 64


class NeedSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a model that is not an array."""

    version: int = FORMAT_VERSION
    action: str
    lead_time: float
    horizon: float
    kinds: tuple[str, ...]
    roles: tuple[tuple[str, int], ...]  # (action or fluent, argument position); the role is the index + 1
    listing_roles: tuple[tuple[str, int], ...]  # the fluent arguments that name candidates
    decision_delays: tuple[float, ...]  # seconds after an action, ascending from 0
    uses_time_of_day: bool
    requires_listing: bool
    is_single_use: bool
    max_probability: float = 1.0
    tree_counts: tuple[int, ...] = (0,) * kernel.ENSEMBLE_COUNT

    @property
    def column_count(self) -> int:
        return len(self.kinds) + SPARE_KIND_COUNT


@dataclass(frozen=True, eq=False)
class NeedModel:
    """Forecasts on which objects a person will begin `action` between `lead_time` and `horizon` from now."""

    settings: NeedSettings
    keys: NDArray[np.int64]  # the sorted context hashes
    counts: NDArray[np.uint16]  # (1 + keys, channels, columns); row 0 holds zeros
    object_counts: NDArray[np.uint16]  # (object states, hits and trials, columns)
    trees: NDArray[np.void]

    def __post_init__(self) -> None:
        if problem := _find_settings_problem(self.settings) or self._find_array_problem():
            raise UserError(f"invalid need model: {problem}; fit it again")

    @property
    def action(self) -> str:
        return self.settings.action

    @property
    def lead_time(self) -> float:
        return self.settings.lead_time

    @property
    def horizon(self) -> float:
        return self.settings.horizon

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.settings.kinds

    def to_bytes(self) -> bytes:
        """Return the model as safetensors. Equal models give equal bytes."""
        tensors = {name: np.ascontiguousarray(self.trees[name]) for name in kernel.TREE.names or ()}
        tensors["keys"] = self.keys
        for name, counts in (("counts", self.counts), ("object_counts", self.object_counts)):
            tensors[name] = np.frombuffer(zlib.compress(counts.tobytes()), np.uint8)  # mostly zeros
        return save(tensors | {"settings": np.frombuffer(msgspec.json.encode(self.settings), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> NeedModel:
        """Decode the result of `to_bytes`. Raise UserError if `data` is not a valid model."""
        try:
            tensors = load(data)
            settings = msgspec.json.decode(tensors["settings"].tobytes(), type=NeedSettings)
            trees = np.zeros(len(tensors["value"]), kernel.TREE)
            for name in kernel.TREE.names or ():
                np.copyto(trees[name], tensors[name], casting="no")
            counts, object_counts = (
                np.frombuffer(bytearray(zlib.decompress(tensors[name].tobytes())), np.uint16).reshape(
                    -1, channel_count, settings.column_count
                )
                for name, channel_count in (("counts", kernel.FITTED_CHANNEL_COUNT), ("object_counts", 2))
            )
            return cls(settings, tensors["keys"], counts, object_counts, trees)
        except (SafetensorError, zlib.error, msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"invalid need model: cannot decode it ({error}); fit it again") from None

    def _find_array_problem(self) -> str | None:
        column_count = self.settings.column_count
        for name, dtype, shape in (
            ("keys", np.int64, (self.keys.size,)),
            ("counts", np.uint16, (self.keys.size + 1, kernel.FITTED_CHANNEL_COUNT, column_count)),
            ("object_counts", np.uint16, (kernel.OBJECT_STATE_COUNT, 2, column_count)),
            ("trees", kernel.TREE, (sum(self.settings.tree_counts),)),
        ):
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
                return f"{name} has type {array.dtype} and shape {array.shape}, expected shape {shape}"
        if np.any(self.keys[1:] <= self.keys[:-1]):
            return "keys are not in ascending order"
        if np.any(self.trees["feature"] >= kernel.FEATURE_COUNT):
            return f"a tree reads a feature index above {kernel.FEATURE_COUNT - 1}"
        if not np.isfinite(self.trees["value"]).all():
            return "a tree has a leaf value that is not finite"
        return None


def _find_settings_problem(settings: NeedSettings) -> str | None:
    delays = settings.decision_delays
    if settings.version != FORMAT_VERSION:
        return f"its format version is {settings.version}, and this release reads {FORMAT_VERSION}"
    if not 0 <= settings.lead_time < settings.horizon < math.inf:
        return f"lead_time={settings.lead_time:g} is not between 0 and horizon={settings.horizon:g}"
    if not len(set(settings.kinds)) == len(settings.kinds) <= MAX_KINDS:
        return f"kinds must be at most {MAX_KINDS} distinct names"
    if len(settings.roles) >= kernel.ROLE_COUNT:
        return f"it has more than {kernel.ROLE_COUNT - 1} roles"
    if not 0 < len(delays) <= MAX_DECISION_DELAYS or delays[0] != 0 or np.any(np.diff(delays) <= 0):
        return f"decision_delays must be at most {MAX_DECISION_DELAYS} ascending values from 0"
    has_whole_batches = all(
        count >= 0 and count % kernel.TREE_BATCH_SIZE == 0 for count in settings.tree_counts
    )
    if len(settings.tree_counts) != kernel.ENSEMBLE_COUNT or not has_whole_batches:
        return (
            f"tree_counts must be {kernel.ENSEMBLE_COUNT} non-negative multiples of {kernel.TREE_BATCH_SIZE}"
        )
    if not 0 <= settings.max_probability <= 1:
        return f"max_probability={settings.max_probability:g} is not between 0 and 1"
    return None
