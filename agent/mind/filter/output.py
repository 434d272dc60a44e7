"""The filter's results, as typed views of the workspace."""

import ctypes
from annotationlib import get_annotations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.ctypeslib import as_ctypes_type
from numpy.typing import NDArray

from agent.mind.kernel.layout import OutputSummary


class FilterOutput(ctypes.Structure, OutputSummary):
    """The fields of `OutputSummary`, and memory views of the arrays of `OutputRecord`.

    Nothing is copied, so the values are valid only until the engine's next `update`.
    """

    _fields_ = tuple((name, as_ctypes_type(kind)) for name, kind in get_annotations(OutputSummary).items())

    @classmethod
    def from_workspace(cls, workspaces: NDArray[Any], action_count: int, intention_count: int) -> Self:
        output = cls.from_buffer(workspaces["output"]["summary"].view(np.uint8))
        output._create_views(workspaces["output"][0], action_count, intention_count)
        return output

    def _create_views(self, record: Any, action_count: int, intention_count: int) -> None:
        self.next_args: memoryview[int] = record["next_args"].data
        self.next_p: memoryview[float] = record["next_p"][:action_count].data
        self.intensity: memoryview[float] = record["intensity"][:action_count].data
        self.intention_p: memoryview[float] = record["intention_p"][:intention_count].data
        self.done_p: memoryview[float] = record["done_p"][:intention_count].data
        self.best_statements: memoryview[int] = record["best_statements"][:intention_count].data
        self.contributions: NDArray[np.float64] = record["contributions"]
        self.path: memoryview[int] = record["path"].view(np.uint8).data
        rows = record["posteriors"]  # one view for each column; the first `n_posteriors` rows are valid
        self.row_intention: memoryview[int] = rows["intention"].data
        self.row_args: list[memoryview[int]] = [column.data for column in rows["args"].T]
        self.row_p: memoryview[float] = rows["p"].data
        self.row_continuing_p: memoryview[float] = rows["continuing_p"].data
        self.row_onset_time: memoryview[float] = rows["onset_time"].data
        self.row_support: memoryview[float] = rows["support"].data


class Lattice(NamedTuple):
    """The links from the hypotheses before one event to those after it, and the final weights."""

    links: NDArray[Any]
    layers: list[tuple[int, float, float]]
    weights: NDArray[np.float64]
