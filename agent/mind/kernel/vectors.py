"""Loops over the first `n` elements of an array. The remaining elements are unused capacity."""

import numpy as np

from agent.mind.kernel.jit import kernel, reduction_kernel
from rules.compiler.records import FloatVector, Vector


@kernel
def fill_vector[T](target: Vector[T], value: float, n: int) -> None:
    for i in range(n):
        target[i] = value  # type: ignore[assignment]


@kernel
def copy_vector[T](target: Vector[T], source: Vector[T], n: int) -> None:
    for i in range(n):
        target[i] = source[i]


@kernel
def add_scaled(target: FloatVector, source: FloatVector, factor: float, n: int) -> None:
    for i in range(n):
        target[i] += factor * source[i]


@reduction_kernel
def sum_vector(values: FloatVector, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += values[i]
    return total


@reduction_kernel
def sum_products(a: FloatVector, b: FloatVector, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@kernel
def find_argmax(values: FloatVector, n: int) -> int:
    best = 0
    for i in range(n):
        best = i if values[i] > values[best] else best
    return best


@kernel
def sample_index(weights: FloatVector, n: int) -> int:
    chosen, total = 0, 0.0
    for i in range(n):
        total += weights[i]
        chosen = i if np.random.random() * total < weights[i] else chosen
    return chosen
