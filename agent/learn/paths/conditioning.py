"""Recorded windows, with the beliefs on which the live tracker would condition their forecasts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from agent.learn.paths.windows import SceneBeliefs, Windows, cut_conditioned_windows
from agent.mind.messages import Belief
from agent.mind.paths.situations import FloatArray, Shape
from agent.mind.tracker import Tracker
from rules.errors import InputError
from rules.events import Event
from rules.model import Model
from rules.scenes import Scene, get_person_stream


def cut_windows_with_beliefs(
    model: Model, recorded: Iterable[Event | Scene], shape: Shape
) -> tuple[Windows, FloatArray]:
    """Raises UserError if there is no window."""
    return cut_conditioned_windows(_attach_beliefs(Tracker(model), recorded), shape)


def _attach_beliefs(tracker: Tracker, recorded: Iterable[Event | Scene]) -> Iterator[SceneBeliefs]:
    tracker.space.reports_every_frame = True
    for item in recorded:
        messages = []
        with suppress(InputError):
            messages = tracker.observe(item)
        if isinstance(item, Scene):
            latest = {message.stream: message.next.p for message in messages if isinstance(message, Belief)}
            yield item, {x.id: latest.get(get_person_stream(item.stream, x.id), {}) for x in item.entities}
