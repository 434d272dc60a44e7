"""Converts one car's live messages to events."""

import logging
from collections.abc import Sequence
from math import inf

from msgspec import Struct, field, msgpack

from adapters.feed import Feed
from adapters.telemetry.car import CORE_SIGNALS, Car, Values, compute_headway
from adapters.telemetry.samples import Sample, decode_bare_value, decode_samples
from adapters.telemetry.slope import MAX_DROPOUT
from adapters.telemetry.sources import BareSource
from adapters.values import check_stream
from rules.errors import InputError
from rules.events import End, Event, Heartbeat
from rules.timestamps import TimestampFilter

# A periodic source may miss one report, or slow to half its rate.
_TIMEOUT_IN_INTERVALS = 2.5
_MIN_INTERVAL = 0.01  # s
_MAX_PLAUSIBLE_ACCELERATION = 5.0  # m/s²
# For a source that repeats a stale speed. No car holds exactly one crawling speed for long, so it has parked.
_MAX_CRAWL_SPEED = 4.0  # m/s
_STALE_CRAWL_TIMEOUT, _STALE_SPEED_TIMEOUT = 20.0, 120.0  # s

_log = logging.getLogger(__name__)


class BareValue(Struct, gc=False):
    value: float | None
    expires_at: float


class TelemetryState(Struct):
    car: Car
    timestamps: TimestampFilter[Values] = field(default_factory=TimestampFilter)
    bare_values: dict[str, BareValue] = {}  # by signal
    unchanged_from: float | None = None  # from this time, no message means that the speed is unchanged
    speed_received_at: float | None = None
    repeated_speed: tuple[float | None, float] = (None, 0.0)  # the latest bare speed, and since when


class TelemetryFeed(Feed[TelemetryState]):
    """One car. Its deadline is on the clock of `now`."""

    def __init__(self, stream: str, sources: Sequence[BareSource] = ()) -> None:
        self.stream = check_stream(stream)
        self._sources = sources
        self._state = TelemetryState(Car(self.stream))

    def feed(self, payload: bytes, now: float, topic: str = "") -> list[Event]:
        """Read a bare value if `topic` matches one of the feed's sources, and otherwise samples."""
        if topic and (sources := [x for x in self._sources if x.find_stream(topic) == self.stream]):
            for source in sources[1:]:  # so that a rejected payload changes nothing
                decode_bare_value(source, payload)
            return [event for source in sources for event in self.feed_value(source, payload, now)]
        samples = decode_samples(payload, self.stream)
        if len(samples) == 1:
            return self._handle_sample(samples[0], now)
        if samples and self._is_redelivered(samples):
            raise InputError(f"the samples are older than the last, at t={self._state.car.t}")
        events: list[Event] = []
        errors: list[InputError] = []
        for sample in samples:
            try:
                events += self._handle_sample(sample, now)
            except InputError as error:
                errors.append(error)
        if errors and not events:
            raise errors[0]
        if errors:
            _log.warning("stream %r: %d samples are out of order: %s", self.stream, len(errors), errors[0])
        return events

    def deadline(self) -> float | None:
        state = self._state
        if state.unchanged_from is None or (deadline := state.car.detector.compute_deadline()) is None:
            return None
        return max(deadline, state.unchanged_from)

    def advance(self, t: float) -> list[Event]:
        """The events do not depend on how often this is called."""
        events: list[Event] = []
        while (deadline := self.deadline()) is not None and deadline <= t:
            events += self._repeat_speed(deadline)
        return events

    def finish(self) -> list[Event]:
        return [] if self._state.car.t is None else self._end_trip(None, self._state.car.t)

    def forget_stream(self, stream: str) -> None:
        if stream == self.stream:
            self._state = TelemetryState(Car(stream))

    def export_state(self) -> TelemetryState:
        return _copy_state(self._state)

    def import_state(self, state: TelemetryState) -> None:
        self._state = _copy_state(state)

    def _is_redelivered(self, samples: list[Sample]) -> bool:
        """Whether an array ends at or just before the latest time. Its start could pass for a clock reset."""
        timestamps, first_t, last_t = self._state.timestamps, samples[0].t, samples[-1].t
        latest = timestamps.detector.latest
        if first_t is None or last_t is None or any(sample.content == "end" for sample in samples):
            return False
        return first_t < latest and (last_t == latest or timestamps.is_late(last_t))

    def _handle_sample(self, sample: Sample, now: float) -> list[Event]:
        t, content = sample.t, sample.content
        if content == "end":
            return self._end_trip(t, now)
        if content == "alive":
            return [Heartbeat(self.stream, self._state.car.clamp_time(now) if t is None else t, True)]
        if t is None:
            return self._observe_samples([(self._assign_timestamp(now), content)])
        admitted, is_reset = self._state.timestamps.admit_item(t, content, now)
        if is_reset:
            self._reset_clock()
        return self._observe_samples(admitted)

    def _observe_samples(self, samples: list[tuple[float, Values]]) -> list[Event]:
        state = self._state
        events: list[Event] = []
        for t, values in samples:
            events += state.car.observe_sample(state.car.clamp_time(t), values)
            state.unchanged_from = None
        return events

    def _end_trip(self, t: float | None, now: float) -> list[Event]:
        pending = self._state.timestamps.flush_items()
        events = self._observe_samples([sample for sample in pending if t is None or sample[0] <= t])
        end = max((time for time in (t, self._state.car.t) if time is not None), default=now)
        self.forget_stream(self.stream)
        return [*events, End(self.stream, end, True)]

    def _assign_timestamp(self, now: float) -> float:
        t, is_reset = self._state.timestamps.assign_timestamp(now)
        if is_reset:
            self._reset_clock()
        return self._state.car.clamp_time(t)

    def _reset_clock(self) -> None:
        """Discard what was timed on the old clock. The trip continues, so there is no `End`."""
        state = self._state
        state.car, state.unchanged_from = Car(self.stream), None
        state.speed_received_at, state.repeated_speed = None, (None, 0.0)
        state.bare_values = {name: bare for name, bare in state.bare_values.items() if bare.expires_at == inf}

    def feed_value(self, source: BareSource, payload: bytes, now: float) -> list[Event]:
        """Read a bare value of `source`."""
        if not (values := decode_bare_value(source, payload)):
            return []
        name, value = source.signal, values[source.signal]
        events = self.advance(now)
        t = self._assign_timestamp(now)
        state, car = self._state, self._state.car
        if name not in CORE_SIGNALS:
            return events + car.observe_sample(t, values)

        if name == "speed" and source.repeats_stale:
            value = self._replace_stale_speed(t, value)
        was_unchanged = state.unchanged_from is not None and t >= state.unchanged_from
        previous = self._get_bare_values(t).get(name)
        state.bare_values[name] = BareValue(value, inf if source.on_change else t + MAX_DROPOUT)
        current = self._get_bare_values(t)
        if name == "speed":
            is_steady = was_unchanged and car.detector.compute_deadline() is None
            if state.speed_received_at is not None and t - state.speed_received_at > MAX_DROPOUT:
                # A steady speed and a slow or disconnected source look alike, so the change has no known time.
                car.detector.estimator.mark_dropout()
            elif is_steady and _is_plausible_change(previous, value, source):
                car.detector.estimator.hold_speed(t - max(source.interval, _MIN_INTERVAL))
            if not source.is_status:
                car.speed_step = source.step * source.si_factor
            state.speed_received_at = t
            state.unchanged_from = None
            if source.on_change and value is not None:
                state.unchanged_from = t + _TIMEOUT_IN_INTERVALS * source.interval
            events += car.observe_sample(t, current)
            if current["speed"] is None:  # also if the car has rejected it
                state.bare_values[name].value = state.unchanged_from = None
            return events
        if was_unchanged:
            return events + self._repeat_speed(t)
        values["headway"] = compute_headway(current.get("gap"), current.get("speed"))
        return events + car.observe_sample(t, values)

    def _replace_stale_speed(self, t: float, speed: float | None) -> float | None:
        state = self._state
        if speed != state.repeated_speed[0]:
            state.repeated_speed = speed, t
        duration = t - state.repeated_speed[1]
        if speed is not None and abs(speed) <= _MAX_CRAWL_SPEED and duration >= _STALE_CRAWL_TIMEOUT:
            if state.car.validator.speed:
                state.car.detector.estimator.mark_dropout()
            return 0.0
        return speed if duration < _STALE_SPEED_TIMEOUT else None

    def _repeat_speed(self, t: float) -> list[Event]:
        car = self._state.car
        t = car.clamp_time(t)
        car.detector.estimator.hold_speed(t - _MIN_INTERVAL)
        return car.observe_sample(t, self._get_bare_values(t))

    def _get_bare_values(self, t: float) -> Values:
        return {name: bare.value for name, bare in self._state.bare_values.items() if t <= bare.expires_at}


def _copy_state(state: TelemetryState) -> TelemetryState:
    return msgpack.decode(msgpack.encode(state), type=TelemetryState)


def _is_plausible_change(previous: float | None, speed: float | None, source: BareSource) -> bool:
    """Whether `speed` can be the first change after `previous`. If not, the gap was a lost connection."""
    if previous is None or speed is None:
        return False
    return abs(speed - previous) <= _MAX_PLAUSIBLE_ACCELERATION * max(source.interval, 1.0)
