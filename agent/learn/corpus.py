"""Training data: episodes of events in time order, with their labels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from statistics import median

from msgspec import structs

from rules.duplicates import drop_duplicates
from rules.errors import UserError
from rules.events import (
    Action,
    Control,
    End,
    Event,
    Fact,
    Heartbeat,
    Label,
    Signals,
    get_effective_time,
)
from rules.model import DEFAULT_DECAY
from rules.scenes import Scene
from rules.world.state import Assignment, get_event_time

Window = tuple[float, float]

MIN_ACTIONS, MAX_ACTIONS = 10, 200_000  # for fitting
_MAX_ASSERTION_GAP = 600.0


@dataclass
class Episode:
    """One stream from its initial state. `window` is the interval in which it was observed, if known."""

    stream: str
    events: list[Action | Fact | Signals | Assignment] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    window: Window | None = None

    @cached_property
    def actions(self) -> list[Action]:
        """The actions of the stream's own person."""
        return [e for e in self.events if isinstance(e, Action) and e.by is None]


def read_episodes(events: Iterable[Event | Assignment], window: Window | None = None) -> list[Episode]:
    """Split each stream into episodes at its `end` events.

    An episode that starts with a heartbeat counts as observed from then to its last event. `window`
    overrides that interval for all streams.
    """
    lines: dict[str, list[list[Event | Assignment]]] = defaultdict(lambda: [[]])
    for event in drop_duplicates(events):
        lines[event.stream][-1].append(event)
        if isinstance(event, End):
            lines[event.stream].append([])
    episodes = (
        _build_episode(stream, part, window) for stream, parts in lines.items() for part in parts if part
    )
    return [episode for episode in episodes if episode.actions or episode.window]


def read_training_events(items: Iterable[Event | Scene], signals: bool) -> list[Event | Scene]:
    """Return the `items` that fitting needs. Raise UserError at the first action beyond MAX_ACTIONS.

    Heartbeats, and signal events unless `signals` is set, only show when a stream was observed. They can
    outnumber the actions a thousandfold, so only the first and last of each consecutive run are kept.
    """
    kept: list[Event | Scene] = []
    runs: dict[str, list[int]] = defaultdict(list)  # by stream: indices of its last two filler events
    actions, filler_types = 0, Heartbeat if signals else (Heartbeat, Signals)
    for item in drop_duplicates(items):
        run = runs[item.stream]
        if not isinstance(item, filler_types):
            run.clear()
        elif len(run) == 2 and kept[run[0]].t <= kept[run[1]].t <= item.t:
            kept[run[1]] = item
            continue
        else:
            run[:] = *run[-1:], len(kept)
        kept.append(item)
        if isinstance(item, Action) and item.by is None and (actions := actions + 1) > MAX_ACTIONS:
            raise UserError(
                f"the recordings hold over {MAX_ACTIONS:,} actions, which is the limit of fit; give fewer"
            )
    return kept


def _build_episode(stream: str, lines: list[Event | Assignment], window: Window | None) -> Episode:
    timed = sorted((line for line in lines if not isinstance(line, Label)), key=get_event_time)
    events = [event for event in timed if isinstance(event, Action | Fact | Signals | Assignment)]
    if (
        window
        and events
        and not window[0] <= get_event_time(events[0]) <= get_event_time(events[-1]) <= window[1]
    ):
        raise UserError(
            f"stream {stream} has events outside the window {window[0]:g} to {window[1]:g}; widen it"
        )
    if window is None and timed and isinstance(timed[0], Heartbeat):
        window = timed[0].t, get_event_time(timed[-1])
    labels = [line for line in lines if isinstance(line, Label)] + _convert_assertions(timed)
    labels.sort(key=lambda label: label.t)
    return Episode(stream, events, labels, window)


def _convert_assertions(timed: Sequence[Event | Assignment]) -> list[Label]:
    """Return a label for each asserted intention.

    It lasts to the last action before its denial, another assertion, or a gap of `_MAX_ASSERTION_GAP`.
    """
    labels: list[Label] = []
    is_open = False
    for event in timed:
        t = get_event_time(event)
        if isinstance(event, Control) and event.intention is not None:
            if event.holds:
                labels.append(Label(event.stream, t, t, event.intention, event.args))
            is_open = bool(event.holds) or (is_open and labels[-1].intention != event.intention)
        elif is_open and isinstance(event, Action) and event.by is None:
            is_open = event.t - labels[-1].until <= _MAX_ASSERTION_GAP
            if is_open:
                labels[-1] = structs.replace(labels[-1], until=t)
    return labels


def compute_median_gap(episodes: Iterable[Episode], default: float = DEFAULT_DECAY) -> float:
    """Return the median positive time between consecutive actions, or `default` if there is none."""
    gaps = (b - a for episode in episodes for a, b in pairwise(map(get_effective_time, episode.actions)))
    return median([gap for gap in gaps if gap > 0] or [default])


def drop_windows(episodes: Iterable[Episode]) -> list[Episode]:
    """Return the episodes with actions, without windows: a `pace` model covers only the gaps between actions."""
    return [replace(episode, window=None) for episode in episodes if episode.actions]


def list_action_labels(episode: Episode) -> list[list[Label]]:
    """Return the labels that cover each action, ordered by start time."""
    covering: list[list[Label]] = []
    current: list[Label] = []
    pending = episode.labels[::-1]
    for action in episode.actions:
        t = get_effective_time(action)
        while pending and pending[-1].t <= t:
            current.append(pending.pop())
        current = [label for label in current if t <= label.until]
        covering.append(list(current))
    return covering
