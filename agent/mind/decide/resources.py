"""Which assists hold a scene's resources, and the queue of those that wait for them."""

import math

from agent.mind.state.records import AssistKey, QueuedAssist, ResourceHold, ResourceState

# An assist that has waited this long goes before any priority, so that no wait is unbounded.
MAX_PRIORITY_WAIT = 60.0
# A hold that has timed out stays in the table, since the time that ended it may turn out to be wrong.
_MAX_HOLDS = 64


class ResourcePool:
    """One stream's view of `state`, whose times are on the scene's clock. Its methods take the stream's."""

    __slots__ = ("_clock_offsets", "_state", "_stream")

    def __init__(self, stream: str, state: ResourceState, clock_offsets: dict[str, float]) -> None:
        self._stream = stream
        self._state = state
        self._clock_offsets = clock_offsets

    @property
    def is_queued(self) -> bool:
        return self._stream in self._state.queue

    def acquire_resources(
        self, assist_id: str, key: AssistKey, resources: tuple[str, ...], t: float, until: float
    ) -> None:
        """Hold `resources` from `t` to `until`, or move the end of an existing hold."""
        holds, offset = self._state.holds, self._get_clock_offset()
        if len(holds) >= _MAX_HOLDS:
            for expired_id in [
                other_id for other_id, hold in holds.items() if not hold.is_active(t + offset)
            ]:
                del holds[expired_id]
        holds[assist_id] = ResourceHold(self._stream, key, resources, until + offset)

    def release_resources(self, assist_id: str) -> None:
        self._state.holds.pop(assist_id, None)

    def get_hold(self, assist_id: str) -> ResourceHold | None:
        hold = self._state.holds.get(assist_id)
        return hold if hold and hold.stream == self._stream else None

    def get_expiry(self, assist_id: str) -> float:
        hold = self.get_hold(assist_id)
        return hold.until - self._get_clock_offset() if hold else -math.inf

    def list_held_keys(self, t: float) -> list[AssistKey]:
        """Return this stream's assists that are open, or that the robot is still working on."""
        t += self._get_clock_offset()
        return [
            hold.key
            for hold in self._state.holds.values()
            if hold.stream == self._stream and hold.is_active(t)
        ]

    def list_queued_keys(self) -> list[AssistKey]:
        return [entry.key for entry in self._state.queue.get(self._stream, ())]

    def get_busy_resources(self, t: float) -> set[str]:
        return get_busy_resources(self._state, t + self._get_clock_offset())

    def is_contested(self, assist_id: str, t: float) -> bool:
        """Whether another assist holds one of this one's resources, because the robot accepted it late."""
        holds, scene_time = self._state.holds, t + self._get_clock_offset()
        resources = set(holds[assist_id].resources) if len(holds) > 1 and assist_id in holds else set()
        return any(
            other_id != assist_id and hold.is_active(scene_time) and not resources.isdisjoint(hold.resources)
            for other_id, hold in holds.items()
        )

    def get_next_expiry(self, t: float) -> float:
        offset = self._get_clock_offset()
        expiries = (hold.until - offset for hold in self._state.holds.values())
        return min((expiry for expiry in expiries if expiry > t), default=math.inf)

    def is_available(self, key: AssistKey, resources: tuple[str, ...], priority: float, t: float) -> bool:
        """Whether `resources` are free, and no other stream has a better claim to any of them."""
        if not resources:
            return True
        scene_time = t + self._get_clock_offset()
        busy = get_busy_resources(self._state, scene_time)
        if not busy.isdisjoint(resources):
            return False
        rank = _get_rank(self.create_queue_entry(key, resources, priority, t), scene_time)
        return not any(
            _get_rank(entry, scene_time) < rank and not set(resources).isdisjoint(entry.resources)
            for stream, entries in self._state.queue.items()
            for entry in entries
            if stream != self._stream and busy.isdisjoint(entry.resources)
        )

    def create_queue_entry(
        self, key: AssistKey, resources: tuple[str, ...], priority: float, t: float
    ) -> QueuedAssist:
        """An assist that is queued already keeps its time of arrival."""
        arrivals = (entry.since for entry in self._state.queue.get(self._stream, ()) if entry.key == key)
        return QueuedAssist(key, resources, priority, next(arrivals, t + self._get_clock_offset()))

    def set_queue(self, entries: list[QueuedAssist]) -> None:
        if entries:
            self._state.queue[self._stream] = entries
        else:
            self._state.queue.pop(self._stream, None)

    def _get_clock_offset(self) -> float:
        return self._clock_offsets.get(self._stream, 0.0)


def get_busy_resources(state: ResourceState, t: float) -> set[str]:
    return {resource for hold in state.holds.values() if hold.is_active(t) for resource in hold.resources}


def find_next_stream(state: ResourceState, t: float, excluded: set[str]) -> str | None:
    """Return the stream with the best claim among those whose resources are all free."""
    busy = get_busy_resources(state, t)
    claims = [
        (_get_rank(entry, t), stream)
        for stream, entries in state.queue.items()
        for entry in entries
        if stream not in excluded and busy.isdisjoint(entry.resources)
    ]
    return min(claims, key=lambda claim: claim[0])[1] if claims else None


def _get_rank(entry: QueuedAssist, t: float) -> tuple[float, float]:
    """Lower goes first."""
    return -math.inf if t - entry.since >= MAX_PRIORITY_WAIT else -entry.priority, entry.since
