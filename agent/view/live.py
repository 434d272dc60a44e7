"""The live page's observer: a timeline for every stream, and details for the streams that a page requests."""

from collections import OrderedDict
from contextlib import suppress
from itertools import count
from uuid import uuid4

import structlog

from agent.daemon.core.processor import Processor
from agent.mind.explain.inspector import StreamInspector
from agent.mind.messages import Belief, Message
from agent.view.details import build_detail_sample
from agent.view.scenes import SceneHistory
from agent.view.timeline import START_STATES, Document, StreamTimeline
from rules.events import Control, Event, Feedback
from rules.scenes import Scene

MAX_TIMELINES = 250
TIMELINE_CAPACITY = 200
_MAX_INSPECTORS = 4

log = structlog.get_logger()


class LiveMonitor:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._timelines: OrderedDict[str, StreamTimeline] = OrderedDict()  # the least recently used first
        self._versions: dict[str, int] = {}
        self._inspectors: dict[str, StreamInspector] = {}
        self._scenes = SceneHistory()
        self._run_id = uuid4().hex
        self._change_counter = count(1)
        self.observe_messages([*processor.trackers.open_triggers.values()])
        for stream in list(processor.router.registry.live)[-MAX_TIMELINES:]:
            self._touch_timeline(stream)

    def observe_event(self, event: Event | Scene) -> None:
        """Call it after the tracker has processed `event`. It never raises, so no trigger is lost."""
        try:
            if isinstance(event, Scene):
                for stream in self._scenes.add_frame(event):
                    if stream in self._timelines and (timeline := self._touch_timeline(stream)):
                        timeline.extend_to(event.t)
            elif not isinstance(event, Feedback | Control):
                previous = self._timelines.get(event.stream)
                latest = self._processor.trackers.get_latest_time(event.stream)
                if previous and latest is not None and previous.is_clock_reset(latest):
                    self._drop_timeline(event.stream)
                if timeline := self._touch_timeline(event.stream):
                    timeline.add_event(event)
        except Exception:
            log.exception("internal error in the page")

    def observe_messages(self, messages: list[Message]) -> None:
        """A forgotten stream has no timeline, so its endings are not recorded."""
        try:
            for message in messages:
                timeline = self._touch_timeline(message.stream)
                if timeline and (
                    isinstance(message, Belief)
                    or _is_on_timeline(message.state, message.id in timeline.open_triggers)
                ):
                    timeline.add_message(message)
        except Exception:
            log.exception("internal error in the page")

    def forget_stream(self, stream: str) -> None:
        self._drop_timeline(stream)
        self._scenes.forget_stream(stream)

    def list_streams(self) -> Document:
        summaries = [
            timeline.to_summary()
            for timeline in sorted(self._timelines.values(), key=lambda it: (it.has_ended, it.stream))
        ]
        return {"streams": summaries, "live": len(self._processor.router.registry.live)}

    def get_version(self, stream: str) -> str | None:
        """Return a token that changes with the stream's document, and mark its timeline as recently used."""
        with suppress(KeyError):
            self._timelines.move_to_end(stream)
            return f"{self._run_id}-{self._versions[stream]}"
        return None

    def build_document(self, stream: str) -> Document:
        timeline, tracker = self._timelines[stream], self._processor.trackers.get_tracker(stream)
        samples = []
        if tracker is not None and tracker.model is timeline.model:
            inspector = self._inspectors.pop(stream, None)
            inspector = self._inspectors[stream] = (
                inspector if inspector and inspector.tracker is tracker else StreamInspector(tracker)
            )
            if len(self._inspectors) > _MAX_INSPECTORS:
                del self._inspectors[next(iter(self._inspectors))]
            if details := inspector.inspect_stream(stream):
                scene = self._scenes.build_map(stream, details.belief, tracker.space.forecaster)
                samples.append(
                    build_detail_sample(details, timeline.end, tracker.engine.names.latent_types)
                    | {"scene": scene}
                )
        return timeline.to_document() | {"samples": samples, "version": self.get_version(stream)}

    def _touch_timeline(self, stream: str) -> StreamTimeline | None:
        """Get or create the stream's timeline, and increment its version. A reloaded model gets a new one."""
        tracker, timeline = self._processor.trackers.get_tracker(stream), self._timelines.get(stream)
        if tracker is None:
            return None
        if timeline is None or timeline.model is not tracker.model:
            if (latest := tracker.get_latest_time(stream)) is None:
                return None
            timeline = self._timelines[stream] = StreamTimeline(stream, tracker.model, TIMELINE_CAPACITY)
            timeline.extend_to(latest)
            if len(self._timelines) > MAX_TIMELINES:
                self._drop_timeline(next(iter(self._timelines)))
        self._timelines.move_to_end(stream)
        self._versions[stream] = next(self._change_counter)
        return timeline

    def _drop_timeline(self, stream: str) -> None:
        self._timelines.pop(stream, None)
        self._versions.pop(stream, None)
        self._inspectors.pop(stream, None)


def _is_on_timeline(state: str, is_open: bool) -> bool:
    """An ending whose start is on an earlier timeline may have a time from before a clock reset."""
    return is_open or state in START_STATES
