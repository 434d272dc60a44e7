"""Replay recordings through a tracker, into timelines and detail samples of bounded size."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from agent.mind.explain.inspector import StreamInspector
from agent.mind.messages import Belief, Message
from agent.mind.paths.situations import Forecaster
from agent.mind.tracker import Tracker
from agent.view.details import build_detail_sample
from agent.view.scenes import SceneHistory
from agent.view.timeline import Document, StreamTimeline
from rules.errors import InputError
from rules.events import End, Event, Label, get_effective_time
from rules.scenes import Scene

# Limits for the whole report. Points and samples are divided among its timelines.
MAX_TIMELINES = 24
MAX_POINTS = 24_000
MAX_SAMPLES = 1200
_YEAR = 3e7  # seconds; an event this far ahead may be rejected, so no deadline is processed before it


class ReportTimeline:
    """A timeline that is truncated when full, with detail samples that are downsampled as it grows."""

    def __init__(self, timeline: StreamTimeline, capacity: int, max_samples: int) -> None:
        self.timeline, self._capacity, self._max_samples = timeline, capacity, max_samples
        self.samples: list[Document] = []
        self.trigger_samples: list[Document] = []  # never downsampled
        self.stride = 1
        self._instant_count = 0
        self.is_truncated = False

    def check_capacity(self) -> bool:
        timeline = self.timeline
        lengths = (
            len(timeline.actions),
            len(timeline.curves),
            len(timeline.speeds) // 4,
            len(timeline.triggers),
        )
        self.is_truncated = max(lengths) >= self._capacity
        return not self.is_truncated

    def select_sample_list(self, is_trigger: bool) -> list[Document] | None:
        if is_trigger and len(self.trigger_samples) < self._max_samples:
            return self.trigger_samples
        self._instant_count += 1
        if len(self.samples) >= self._max_samples:
            self.samples = self.samples[::2]
            self.stride *= 2
        return None if (self._instant_count - 1) % self.stride else self.samples

    def to_document(self) -> Document:
        samples = sorted(
            self.samples + self.trigger_samples, key=lambda sample: (sample["t"], sample["order"])
        )
        fields = {
            "start": self.timeline.start,
            "samples": samples,
            "stride": self.stride,
            "is_truncated": self.is_truncated,
        }
        return self.timeline.to_document() | fields


class ReportBuilder:
    """Collects timelines within the time range `span`, for the first streams or those named in `only`."""

    def __init__(
        self, tracker: Tracker, only: Sequence[str], span: tuple[float, float], forecaster: Forecaster
    ) -> None:
        self._tracker, self._only, self._span = tracker, only, span
        self._forecaster = forecaster
        self._scenes = SceneHistory()
        self._inspectors: dict[str, StreamInspector] = {}
        self._current: dict[str, ReportTimeline] = {}
        self._expected_count = 1
        self._order = count()
        self.entries: list[ReportTimeline] = []
        self.omitted_streams: set[str] = set()
        self.rejection_counts: Counter[str] = Counter()

    def replay_events(self, events: Sequence[Event | Scene], progress: Callable[[int, int], None]) -> None:
        streams = {e.stream for e in events if not isinstance(e, Scene) and self._is_requested(e.stream)}
        endings = sum(isinstance(e, End) and e.stream in streams for e in events)
        self._expected_count = min(max(len(streams), endings, 1), MAX_TIMELINES)
        for index, event in enumerate(events):
            if isinstance(event, Label):
                self._add_label(event)
            else:
                self._observe_event(event)
            if index % 256 == 0:
                progress(index, len(events))
        for stream in list(self._tracker.streams):
            self._process_deadlines(stream, math.inf)

    def _add_label(self, label: Label) -> None:
        previous = self._current.get(label.stream)
        if previous and previous.timeline.has_ended and previous.timeline.is_clock_reset(label.t):
            del self._current[label.stream]
        if entry := self._get_entry(label.stream, max(label.t, min(label.until, self._span[0]))):
            entry.timeline.add_event(label)

    def _observe_event(self, event: Event | Scene) -> None:
        t = event.t if isinstance(event, Scene) else get_effective_time(event)
        if t < (self._tracker.get_latest_time(event.stream) or 0.0) + _YEAR:
            self._process_deadlines(event.stream, t)
        try:
            messages = self._tracker.observe(event)
        except InputError as error:
            self.rejection_counts[str(error).partition(":")[0]] += 1
            return
        if isinstance(event, Scene):
            self._record_messages(messages, dict.fromkeys(self._scenes.add_frame(event), t))
            return
        # Endings have times from before the clock reset, so they go to the previous timeline.
        previous, latest = self._current.get(event.stream), self._tracker.get_latest_time(event.stream)
        ending = [
            m
            for m in messages
            if previous and not isinstance(m, Belief) and m.id in previous.timeline.open_triggers
        ]
        if previous and latest is not None and previous.timeline.is_clock_reset(latest):
            self._record_messages(ending, {})
            messages = [m for m in messages if m not in ending]
            del self._current[event.stream]
        if entry := self._get_entry(event.stream, t):
            entry.timeline.add_event(event)
        self._record_messages(messages, {})

    def _process_deadlines(self, stream: str, t: float) -> None:
        """Process them one at a time, so that each gets a detail sample."""
        while (deadline := self._tracker.deadline(stream)) is not None and deadline <= t:
            self._record_messages(self._tracker.advance(deadline, stream), {})
            if self._tracker.deadline(stream) == deadline:
                return

    def _record_messages(self, messages: Sequence[Message], updated_at: dict[str, float]) -> None:
        triggered = {message.stream for message in messages if not isinstance(message, Belief)}
        for message in messages:
            if entry := self._get_entry(message.stream, message.t):
                entry.timeline.add_message(message)
                updated_at[message.stream] = message.t
        for stream, t in updated_at.items():
            if stream in self._current and (entry := self._get_entry(stream, t)):
                entry.timeline.extend_to(t)
                if (samples := entry.select_sample_list(stream in triggered)) is not None:
                    samples += self._capture_details(entry.timeline)

    def _capture_details(self, timeline: StreamTimeline) -> Iterator[Document]:
        if timeline.stream not in self._inspectors:
            self._inspectors[timeline.stream] = StreamInspector(self._tracker)
        if details := self._inspectors[timeline.stream].inspect_stream(timeline.stream):
            sample = build_detail_sample(details, timeline.end, self._tracker.engine.names.latent_types)
            scene = self._scenes.build_map(timeline.stream, details.belief, self._forecaster)
            yield sample | {"scene": scene, "order": next(self._order)}

    def _is_requested(self, stream: str) -> bool:
        return not self._only or stream in self._only

    def _get_entry(self, stream: str, t: float) -> ReportTimeline | None:
        if not self._span[0] <= t <= self._span[1] or not self._is_requested(stream):
            return None
        if stream not in self._current:
            if len(self.entries) == MAX_TIMELINES:
                self.omitted_streams.add(stream)
                return None
            # An unexpected timeline, after a clock reset, gets the smallest capacity.
            divisor = self._expected_count if len(self.entries) < self._expected_count else MAX_TIMELINES
            capacity = MAX_POINTS // divisor
            self._current[stream] = ReportTimeline(
                StreamTimeline(stream, self._tracker.model, capacity), capacity, MAX_SAMPLES // divisor
            )
            self.entries.append(self._current[stream])
        entry = self._current[stream]
        return entry if entry.check_capacity() else None
