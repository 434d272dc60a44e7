"""Record types, declared once as classes. NumPy and Numba read the `dtype`, and mypy reads the annotations."""

import mmap
from annotationlib import get_annotations
from typing import Annotated, Any, ClassVar, Protocol, get_args, get_origin, overload

import numpy as np
from numpy.typing import NDArray


class Vector[T](Protocol):
    def __len__(self) -> int: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Vector[T]: ...


class Matrix[T](Protocol):
    def __setitem__(self, index: tuple[int, int], value: T) -> None: ...
    @overload
    def __getitem__(self, index: int) -> Vector[T]: ...
    @overload
    def __getitem__(self, index: tuple[int, int]) -> T: ...


Int32 = Annotated[int, np.int32]
Int16 = Annotated[int, np.int16]
UInt8 = Annotated[int, np.uint8]
IntVector = Vector[Int32]
FloatVector = Vector[float]


class Record:
    """Base class of record types, which are never instantiated. An array field is assigned its shape.

    >>> class Point(Record):
    ...     n: Int32
    ...     xy: FloatVector = with_shape(2)
    >>> Point.dtype["n"], Point.dtype["xy"].shape
    (dtype('int32'), (2,))
    """

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        fields = get_annotations(cls).items()
        cls.dtype = np.dtype([(k, _get_element_type(t), vars(cls).get(k, ())) for k, t in fields], align=True)


def with_shape(*dimensions: int) -> Any:
    return dimensions


def _get_element_type(annotation: Any) -> Any:
    while get_origin(annotation):
        annotation = get_args(annotation)[-1]
    return annotation.dtype if issubclass(annotation, Record) else annotation


def allocate_record(record: type[Record]) -> NDArray[Any]:
    """Return an array of one zeroed record. NumPy's allocator would use huge pages and commit unused memory."""
    return np.frombuffer(mmap.mmap(-1, record.dtype.itemsize, access=mmap.ACCESS_COPY), record.dtype)
