"""The arrays that hold one stream's filter between events."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.limits import HISTORY


def _copy_array(array: NDArray[Any], extra_rows: int = 0) -> NDArray[Any]:
    """Copy the bytes, since NumPy copies records field by field."""
    data = bytearray(array.tobytes()) + bytes(extra_rows * array.strides[0])
    return np.ndarray((len(array) + extra_rows, *array.shape[1:]), array.dtype, data)


class FilterArrays(NamedTuple):
    """`agent.mind.kernel.layout.StreamArrays` gives their contents."""

    clock: NDArray[Any]
    facts: NDArray[Any]
    states: NDArray[Any]
    values: NDArray[Any]
    rows: NDArray[Any]

    def copy(self) -> FilterArrays:
        return FilterArrays(*map(_copy_array, self))

    def to_bytes(self) -> list[bytes]:
        return [array.tobytes() for array in self]

    def list_object_ids(self) -> list[int]:
        candidates = self.clock["skips"]["candidates"]
        columns = self.facts["args"], self.states["slots"]["bound"], self.rows["bound"], candidates["bound"]
        return [object_id for column in columns for object_id in np.unique(column).tolist()]

    def ensure_fluent_capacity(self, new_fluent_count: int) -> FilterArrays:
        fluent_count = int(self.clock["n_fluents"][0]) + new_fluent_count
        if len(self.facts) >= HISTORY + fluent_count:
            return self
        return self._replace(facts=_copy_array(self.facts, HISTORY + 2 * fluent_count - len(self.facts)))
