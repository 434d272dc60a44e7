"""Batch version of the filter's counters: a body's decayed match count at each head event, and its integral."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from agent.mind.filter.primitives import MAX_COUNT, Array

# Columns of an encoded body, which has one row per term. NEEDS and EQUAL are bit masks of other terms.
KIND, NEEDS, EQUAL = range(3)
NO_TERM = -1

_SIMULTANEOUS_SECONDS = 1e-6
_NEGLIGIBLE_COUNT = 1e-30


def _compile_function[F: Callable[..., Any]](function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


@_compile_function
def _list_transitions(body: Array, transitions: Array, is_transient: Array) -> tuple[int, int]:
    """Fill (kind, source, target) rows by descending source, so that no event extends its own match.

    A transient match holds half of an `equal` pair. Return the complete mask and the number of rows.
    """
    complete, n = (1 << np.sum(body[:, KIND] != NO_TERM)) - 1, 0
    for mask in range(complete, -1, -1):
        possible, is_transient[mask] = True, False
        for term in range(len(body)):
            if mask >> term & 1:
                possible &= body[term, NEEDS] & ~mask == 0
                is_transient[mask] |= body[term, EQUAL] & ~mask != 0
        for term in range(len(body)):
            if possible and (complete & ~mask) >> term & 1 and body[term, NEEDS] & ~mask == 0:
                transitions[n, 0] = body[term, KIND]
                transitions[n, 1], transitions[n, 2] = mask, mask | 1 << term
                n += 1
    return complete, n


@_compile_function
def _merge_sorted_arrays(first: Array, second: Array, merged: Array) -> int:
    """Write the union of two ascending arrays to `merged`, and return its length."""
    i = j = n = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        merged[n] = min(a, b)
        i, j, n = i + (a <= b), j + (b <= a), n + 1
    for rest in (first[i:], second[j:]):
        for event in rest:
            merged[n] = event
            n += 1
    return n


@_compile_function
def _select_relevant_events(
    body: Array, heads: Array, by_kind: Array, kind_starts: Array, buffers: Array
) -> Array:
    """Return the sorted indices of the head's events and of the events that `body` names."""
    events = heads
    for term in range(np.sum(body[:, KIND] != NO_TERM)):
        term_events = by_kind[kind_starts[body[term, KIND]] : kind_starts[body[term, KIND] + 1]]
        events = buffers[term % 2][: _merge_sorted_arrays(events, term_events, buffers[term % 2])]
    return events


@_compile_function
def count_matches(
    t: Array,
    kind: Array,
    stream: Array,
    stream_ends: Array,
    by_kind: Array,
    kind_starts: Array,
    heads: Array,
    bodies: Array,
    decays: Array,
) -> tuple[Array, Array]:
    """Return each body's decayed count just before each event in `heads`, and the count's integral."""
    counts, integrals = np.zeros((len(bodies), len(heads))), np.zeros(len(bodies))
    masks = 1 << bodies.shape[1]
    transitions, is_transient = np.empty((masks * bodies.shape[1], 3), np.int64), np.empty(masks, np.bool_)
    values, buffers = np.zeros(masks), np.empty((2, len(t)), np.int64)
    for b in range(len(bodies)):
        complete, transition_count = _list_transitions(bodies[b], transitions, is_transient)
        current, now, h, total_decay, rate = -1, 0.0, 0, 0.0, 1 / decays[b]
        values[:], values[0] = 0.0, 1.0
        for e in _select_relevant_events(bodies[b], heads, by_kind, kind_starts, buffers):
            if stream[e] != current:
                total_decay -= values[complete] * math.expm1(min(now - stream_ends[current], 0.0) * rate)
                values[1:], current = 0.0, stream[e]
            elif t[e] > now:
                decay_factor = math.exp(max((now - t[e]) * rate, -70.0))
                total_decay += values[complete] * (1 - decay_factor)
                for mask in range(1, complete + 1):
                    is_expired = is_transient[mask] and t[e] - now > _SIMULTANEOUS_SECONDS
                    is_zero = is_expired or values[mask] < _NEGLIGIBLE_COUNT
                    values[mask] = 0.0 if is_zero else values[mask] * decay_factor
            now = t[e]
            if h < len(heads) and heads[h] == e:
                counts[b, h] = values[complete]
                h += 1
            for j in range(transition_count):
                if transitions[j, 0] == kind[e]:
                    source, target = transitions[j, 1], transitions[j, 2]
                    values[target] = min(values[target] + values[source], MAX_COUNT)
        total_decay -= values[complete] * math.expm1(min(now - stream_ends[current], 0.0) * rate)
        integrals[b] = total_decay * decays[b]
    return counts, integrals
