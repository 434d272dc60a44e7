"""Whether a producer that sends heartbeats is still connected. One that sends none is never stale."""

import math
from itertools import pairwise
from statistics import median

from agent.mind.state.records import HeartbeatState

_INITIAL_TIMEOUT = 10.0
_MIN_TIMEOUT = 3.0
_MAX_MISSED_HEARTBEATS = 3
_INTERVAL_COUNT = 5


def is_new_heartbeat(state: HeartbeatState, t: float) -> bool:
    return not state.times or t > state.times[-1]


def record_heartbeat(state: HeartbeatState, t: float, now: float) -> None:
    state.times = [*state.times[-_INTERVAL_COUNT:], t]
    state.timeout = _INITIAL_TIMEOUT
    if intervals := [later - earlier for earlier, later in pairwise(state.times)]:
        state.timeout = max(_MIN_TIMEOUT, _MAX_MISSED_HEARTBEATS * median(intervals))
    mark_alive(state, now)


def mark_alive(state: HeartbeatState, t: float) -> None:
    state.is_stale = False
    state.stale_at = t + state.timeout


def mark_stale(state: HeartbeatState) -> None:
    state.is_stale = True
    state.stale_at = math.inf
