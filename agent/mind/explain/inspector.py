"""A detailed, read-only view of one stream of any tracker."""

from typing import NamedTuple

from agent.mind.details import add_detail
from agent.mind.explain.progress import PlanIndex, Progress
from agent.mind.explain.verdicts import Verdict, explain_assists, explain_intentions
from agent.mind.filter.beliefs import read_belief
from agent.mind.messages import Belief
from agent.mind.state.event_log import LogEntry
from agent.mind.state.history import History
from agent.mind.tracker import Tracker

_MIN_REPLAYED_EVENTS = 16  # enough to fill the grid


class StreamDetails(NamedTuple):
    belief: Belief  # with its detail, and every fluent that may hold
    plans: list[Progress]
    intentions: list[Verdict]
    assists: list[Verdict]


class StreamInspector:
    """The grid needs lattices that a plain tracker does not keep, so this replays a stream's latest events on a copy.

    Inspecting the same stream again replays only the new events.
    """

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._plans = PlanIndex(tracker.model)
        self._copy = History(tracker.engine, detail=True)
        self._last_copied: LogEntry | None = None

    def inspect_stream(self, name: str) -> StreamDetails | None:
        """Return the details at the stream's present time; None if it is not live or awaits a rebuild."""
        stream, engine = self.tracker.get_stream(name), self.tracker.engine
        if stream is None or stream.rebuild_reason:
            return None
        history, t = self._update_copy(stream.history), stream.state.now
        belief = read_belief(engine, name, t, history.predict_output(t), history.objects, history.world.facts)
        add_detail(engine, history, belief)
        policy, context = stream.environment.policy, stream.create_context(t)
        return StreamDetails(
            belief,
            self._plans.compute_progress(stream.history.arrays),
            explain_intentions(policy, context, stream.history.predict_output(t)),
            explain_assists(policy, context),
        )

    def _update_copy(self, history: History) -> History:
        # A late event or an eviction recreates the entries, so the one copied last is then not found.
        recent = history.log.recent
        start = next((index + 1 for index, entry in enumerate(recent) if entry is self._last_copied), None)
        if start is None:
            self._copy, entries = history.fork_with_detail(_MIN_REPLAYED_EVENTS)
        else:
            entries = recent[start:]
        for entry in entries:
            self._copy.insert_event(entry.t, entry.event)
        self._copy.skip_interval(history.skipped_until)
        self._last_copied = recent[-1] if recent else None
        return self._copy
