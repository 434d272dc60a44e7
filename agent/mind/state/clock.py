"""Applies the clock-reset detector to a stream's events, and buffers those that are out of range."""

import math
from typing import NamedTuple

from agent.mind.state.event_log import TimedEvent, decode_event, encode_event
from agent.mind.state.history import History
from agent.mind.state.records import StreamState
from rules.clock import MAX_FORWARD_JUMP, MAX_LATENESS, TimestampStatus
from rules.errors import InputError
from rules.events import Heartbeat, Signals

_MAX_BUFFERED_EVENTS = 64
_APPLIED = b""  # in the buffer, an event of the run that was processed and must not be again


class ClockCorrection(NamedTuple):
    is_revert: bool  # of one wrong timestamp; otherwise the producer's clock was set
    t: float  # from which the stream continues
    events: list[TimedEvent]  # to process after the correction, the present one last


def check_timestamp(
    state: StreamState, history: History, event: TimedEvent, t: float
) -> ClockCorrection | None:
    """Return None if `event` is to be processed as usual.

    Raises InputError if it is too late or too far ahead. It is still processed if the next events confirm its clock.
    """
    clock, buffer = state.clock, state.out_of_range_events
    if 0 <= t - clock.latest <= MAX_FORWARD_JUMP and t >= history.t and not buffer:
        clock.classify_time(t)
        return None
    is_signal = isinstance(event, (Heartbeat, Signals))
    is_late = not is_signal and history.is_too_late(t)
    is_behind = t < clock.latest - MAX_LATENESS
    before_jump = clock.before_jump
    if is_late and not is_behind:
        raise history.build_lateness_error(t)
    # An event that is behind only the heartbeats or signals is delayed, unless those have just jumped ahead.
    is_delayed = is_behind and not (is_late or is_signal)
    if is_delayed and (before_jump is None or t <= before_jump):
        return None
    status = TimestampStatus.OUT_OF_RANGE
    if not buffer or encode_event(event) not in buffer:
        status = clock.classify_time(t)
        if status is TimestampStatus.IN_RANGE:
            buffer.clear()
            return None
        buffer.append(
            _APPLIED if is_delayed and status is TimestampStatus.OUT_OF_RANGE else encode_event(event)
        )
        del buffer[: -min(clock.run_length, _MAX_BUFFERED_EVENTS)]
    if status is not TimestampStatus.OUT_OF_RANGE:
        state.out_of_range_events = []
        events = [decode_event(item) for item in buffer if item != _APPLIED]
        if status is TimestampStatus.RESET or before_jump is None:
            return ClockCorrection(False, clock.run_start, events)
        is_run_start = _APPLIED in buffer or before_jump == -math.inf
        return ClockCorrection(True, clock.run_start if is_run_start else before_jump, events)
    if not is_behind:
        raise InputError(f"too far ahead: t={t} is over a year after the stream's t={clock.latest}")
    if is_late:
        raise history.build_lateness_error(t)
    return None
