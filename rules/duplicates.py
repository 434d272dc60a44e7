"""Duplicate events in a recording. The tracker applies the same rules to a bounded history of ids."""

from collections.abc import Iterable, Iterator

from rules.clock import MIN_UNIX_TIME
from rules.events import Action, End, Fact


def drop_duplicates[T](items: Iterable[T]) -> Iterator[T]:
    """Drop each event that has an id and equals an earlier event. A reused id with other content stays.

    An episode that begins exactly as the last one did, after an `end` without an id and on a clock that is not
    Unix time, comes from a producer that has restarted both its clock and its ids.
    """
    seen: dict[str, set[object]] = {}
    first_events: dict[str, object] = {}  # of each stream's latest episode
    ends: dict[str, End] = {}  # until the next event with an id
    for item in items:
        if isinstance(item, Action | Fact | End) and item.id is not None:
            stream = item.stream
            end = ends.get(stream)
            if end and end.id is None and item == first_events.get(stream) and item.t < MIN_UNIX_TIME:
                del seen[stream]
            if item in seen.setdefault(stream, set()):
                continue
            seen[stream].add(item)
            if ends.pop(stream, None) or stream not in first_events:
                first_events[stream] = item
        if isinstance(item, End):
            ends[item.stream] = item
        yield item
