"""Decode captured MQTT messages with the daemon's router, using the capture's timestamps as the clock."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from adapters.captures.capture import Capture, CapturedMessage, TruncatedCaptureError
from adapters.captures.mosquitto import ADVICE
from adapters.files import build_line_error
from adapters.payloads import check_size
from adapters.telemetry.sources import PRESETS
from agent.cli.terminal import print_notice
from agent.daemon.core.clocks import Instant
from agent.daemon.core.router import InputRouter
from agent.daemon.settings import Settings
from agent.protocol.topics import COMMAND_KINDS, DEFAULT_PREFIX
from rules.clock import ClockResetDetector
from rules.errors import InputError, UserError
from rules.events import End, Event, Label, get_effective_time
from rules.scenes import NO_VENUE, Scene, Venue

# The settings that affect decoding. A recording's header stores only these.
ROUTING_SETTINGS = ("prefix", "merge_robot", "presets", "values", "actions")
MAX_LISTED_REJECTIONS = 5


def decode_capture(
    capture: Capture, merge_robot: bool, venue: Venue = NO_VENUE, config: Settings | None = None
) -> Iterator[Event | Scene]:
    """Yield the events of `capture`. Like the daemon, report an invalid message and continue.

    The routing settings that `config` sets replace those of the capture.
    """
    decoder, source = _CaptureDecoder(capture, merge_robot, venue, config), capture.source
    rejected_count = 0
    try:
        for line_number, message in capture.messages:
            yield from decoder.advance(message.steady)
            try:
                yield from decoder.decode_message(line_number, message)
            except InputError as error:
                if (rejected_count := rejected_count + 1) <= MAX_LISTED_REJECTIONS:
                    print_notice(
                        f"{source}:{line_number}: refused, as by the daemon: {message.topic}: {error}"
                    )
    except TruncatedCaptureError as truncation:
        print_notice(f"{truncation}; all before that was read.")
    yield from decoder.advance(math.inf)
    if rejected_count > MAX_LISTED_REJECTIONS:
        print_notice(f"{source}: {rejected_count - MAX_LISTED_REJECTIONS:,} more messages were refused.")
    if not decoder.input_count:
        raise UserError(
            f"{source}: it has no message on an input topic, such as {DEFAULT_PREFIX}/events/STREAM; "
            "for a device's topics, give --config FILE with an [[actions]] table that matches them"
        )


class _CaptureDecoder:
    """If the capture has no settings, every preset is enabled and the first valid input sets the prefix."""

    def __init__(self, capture: Capture, merge_robot: bool, venue: Venue, config: Settings | None) -> None:
        self._venue = venue
        self._source, self._infers_prefix = capture.source, capture.settings is None
        header = {"presets": list(PRESETS)} if capture.settings is None else capture.settings
        routing_settings = {key: header[key] for key in ROUTING_SETTINGS if key in header}
        try:
            settings = msgspec.convert(
                routing_settings | ({"merge_robot": True} if merge_robot else {}), Settings
            )
        except (msgspec.ValidationError, UserError) as error:
            raise UserError(f"{capture.source}: the recording's header is damaged: {error}") from None
        if config:
            defaults = Settings()
            values = {key: getattr(config, key) for key in ROUTING_SETTINGS}
            settings = replace(settings, **{k: v for k, v in values.items() if v != getattr(defaults, k)})
            self._infers_prefix &= config.prefix == DEFAULT_PREFIX
        self._inputs = InputRouter(settings)
        self._roots = tuple(
            name.removesuffix("#")
            for name in self._inputs.filters
            if name.startswith(f"{settings.prefix}/") and name.endswith("#")
        )
        self._prefix: str | None = None
        self._detectors: defaultdict[str, ClockResetDetector] = defaultdict(ClockResetDetector)
        self.input_count = 0

    def decode_message(self, line_number: int, message: CapturedMessage) -> Sequence[Event | Scene]:
        prefix, topic = self._resolve_topic(message.topic)
        if topic is None:
            return []
        if message.is_retained:
            self._inputs.set_baseline(topic, message.payload, Instant(message.steady, message.steady))
            return []
        self.input_count += 1
        if message.received is None:
            raise build_line_error(
                self._source, line_number, f"-v shows no times, so each payload needs a `t`; {ADVICE}"
            )
        now = Instant(message.received, message.steady)
        self._inputs.get_stream(topic)
        check_size(message.payload)
        events = self._inputs.decode_payload(topic, message.payload, now, lambda _: self._venue)
        self._prefix = self._prefix or prefix
        if prefix not in (None, self._prefix):
            remedy = "keep the lines of one, since their streams may share names"
            raise build_line_error(
                self._source, line_number, f"inputs under both {self._prefix} and {prefix}; {remedy}"
            )
        return self._update_clocks(events, now)

    def advance(self, until: float) -> Iterator[Event | Scene]:
        """Yield the events implied by having no message before `until`, such as a car's constant speed."""
        clocks = self._inputs.feed_clocks
        while (alarm := clocks.get_next_alarm()) <= until and alarm < math.inf:
            now = Instant(alarm, alarm)
            for stream, deadline in clocks.pop_due_timers(now):
                yield from self._update_clocks(self._inputs.advance_feed(stream, deadline), now)

    def _resolve_topic(self, topic: str) -> tuple[str | None, str | None]:
        """Return the inferred prefix or None, and the topic for the router or None if it is not an input."""
        if self._inputs.find_mapped_stream(topic) is not None:
            return None, topic
        if self._infers_prefix and len(levels := topic.rsplit("/", 2)) == 3:
            default_topic = "/".join([DEFAULT_PREFIX, *levels[1:]])
            if default_topic.startswith(self._roots):
                return levels[0], default_topic
        try:
            self._inputs.get_stream(topic)
        except InputError:
            return None, topic if topic.startswith(self._roots) else None
        return None, topic

    def _update_clocks(self, events: Sequence[Event | Scene], now: Instant) -> Sequence[Event | Scene]:
        """Advance each stream's clock, which timestamps the messages that have no `t`."""
        for event in events:
            if isinstance(event, Scene | Label):
                continue
            latest = None
            if type(event) is End:
                self._detectors.pop(event.stream, None)
            elif type(event) not in COMMAND_KINDS:
                detector = self._detectors[event.stream]
                detector.classify_time(get_effective_time(event))
                latest = detector.latest
            self._inputs.update_clock(event, latest, now)
        return events
