"""Filter passes over a batch, split into chunks for the workers and joined in order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.batch import Batch, Bools, FilterResult, Ints
from agent.learn.workers import get_kernel_workers, split_into_chunks
from agent.mind.filter.primitives import SampledTransition
from rules.compiler.records import allocate_record
from rules.compiler.tables import ModelTables

_CHUNK_EVENTS = 1000  # events
_SEEDS_PER_CHUNK = 1000


class FilterPass(NamedTuple):
    """A model's tables, and a mask of the events whose results are requested, if not all."""

    tables: NDArray[Any]
    requested: Bools | None = None


class _StreamChunk(NamedTuple):
    """Consecutive streams of a batch, each from its first event."""

    indices: Ints  # of their events in the batch
    stream_starts: Ints
    windowed: Bools


def run_passes(
    batch: Batch, passes: Iterable[FilterPass], active: bool = False, draws: int = 0, seed: int = 0
) -> list[FilterResult]:
    """Like `Batch.run_filter`, but on the workers. Unrequested events may get zeros and no history."""
    # A sampled history depends on its whole stream, whereas filtering depends only on earlier events.
    results = map_chunks(batch, _filter_chunk, passes, not draws, active, draws, seed)
    return [_join_results(batch, by_chunk, active, draws) for by_chunk in results]


def map_chunks[T](
    batch: Batch, function: Callable[..., T], passes: Iterable[FilterPass], truncate: bool, *options: Any
) -> Iterator[list[tuple[Ints, T]]]:
    """For each pass, yield each chunk's event indices and `function(chunk, tables, chunk_index, *options)`.

    With `truncate`, a stream ends at its last requested event.
    """
    workers, indices, all_chunks = get_kernel_workers(), list[list[Ints]](), _split_batch(batch, None, False)

    def generate_jobs() -> Iterator[tuple[Any, ...]]:
        events = workers.share(batch.events)
        for tables, requested in passes:
            chunks = all_chunks if requested is None else _split_batch(batch, requested, truncate)
            indices.append([chunk.indices for chunk in chunks])
            shared = workers.share(_SparseTables(tables))
            for chunk_index, (event_indices, *streams) in enumerate(chunks):
                yield (
                    function,
                    shared,
                    [events, batch.offsets[event_indices], *streams],
                    chunk_index,
                    *options,
                )

    results = workers.map(_run_on_chunk, generate_jobs())
    return (list(zip(chunks, islice(results, len(chunks)), strict=True)) for chunks in indices)


def _split_batch(batch: Batch, requested: Bools | None, truncate: bool) -> list[_StreamChunk]:
    starts, ends = batch.stream_starts[:-1], batch.stream_starts[1:]
    streams = np.arange(len(starts))
    if requested is not None:
        after_latest = np.maximum.accumulate(np.arange(len(requested) + 1) * np.append(False, requested))[
            ends
        ]
        streams, ends = np.flatnonzero(after_latest > starts), after_latest if truncate else ends
    chunks = []
    for selected in (
        streams[span] for span in split_into_chunks((ends - starts)[streams].tolist(), _CHUNK_EVENTS)
    ):
        lengths = ends[selected] - starts[selected]
        bounds = np.append(0, np.cumsum(lengths))
        indices = np.arange(bounds[-1]) + np.repeat(starts[selected] - bounds[:-1], lengths)
        chunks.append(_StreamChunk(indices, bounds, batch.windowed[selected]))
    return chunks


def _join_results(
    batch: Batch, by_chunk: list[tuple[Ints, FilterResult]], active: bool, draws: int
) -> FilterResult:
    event_count, width = len(batch.offsets), by_chunk[0][1].active.shape[1] if by_chunk else 0
    log_likelihood, probabilities = np.zeros(event_count), np.zeros((event_count * active, width))
    histories = [[np.zeros(0, SampledTransition.dtype)] for _ in range(draws)]
    for indices, part in by_chunk:
        log_likelihood[indices] = part.log_likelihood
        if active:
            probabilities[indices] = part.active
        for history, sample in zip(histories, part.histories, strict=True):
            history.append(sample.astype(SampledTransition.dtype))
            history[-1]["event"] = indices[sample["event"]]
    return FilterResult(
        log_likelihood, probabilities, [np.concatenate(x, dtype=SampledTransition.dtype) for x in histories]
    )


@dataclass(eq=False)
class _SparseTables:
    """Pickles only the nonzero words of the tables, which are many megabytes and nearly all zeros."""

    tables: NDArray[Any]

    def __getstate__(self) -> tuple[NDArray[Any], NDArray[Any]]:
        words = self.tables.view(np.uint64)
        used = np.flatnonzero(words).astype(np.int32)
        return used, words[used]

    def __setstate__(self, state: tuple[NDArray[Any], NDArray[Any]]) -> None:
        self.tables = allocate_record(ModelTables)
        self.tables.view(np.uint64)[state[0]] = state[1]


def _run_on_chunk[T](
    function: Callable[..., T], sparse_tables: _SparseTables, arrays: list[Any], *options: Any
) -> T:
    # Arrays may arrive read-only or unaligned, and Numba would compile the kernel again for those.
    events, offsets, stream_starts, windowed = (
        np.require(array, requirements=("A", "W")) for array in arrays
    )
    batch = Batch(events, offsets, stream_starts, windowed, np.zeros(0, np.int64))
    return function(batch, sparse_tables.tables, *options)


def _filter_chunk(
    chunk: Batch, tables: NDArray[Any], chunk_index: int, active: bool, draws: int, seed: int
) -> FilterResult:
    return chunk.run_filter(tables, active, draws, seed + _SEEDS_PER_CHUNK * chunk_index)
