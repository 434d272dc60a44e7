"""The terminal display of `watch`: a row for each stream, and the latest triggers below."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from agent.cli.formatting import MIN_PROBABILITY, format_bar, format_line, format_time
from agent.cli.terminal import escape_unprintable
from agent.client import Belief, OpenAssists, Output, Status
from rules.events import format_ground_atom

RECENT_TRIGGER_COUNT = 6
MAX_STREAMS = 1000  # more than a screen holds


class Dashboard:
    def __init__(self, title: str) -> None:
        self._title = title
        self._statuses = {"": "waiting for a daemon's status"}  # by daemon, if several
        self._beliefs: dict[str, Belief] = {}  # ordered by last update
        self._assists: dict[str, str] = {}
        self._recent: deque[str] = deque(maxlen=RECENT_TRIGGER_COUNT)
        self._lock = Lock()  # Rich renders it from another thread

    def handle_output(self, output: Output | None) -> None:
        """`output` is None when the connection to the broker is lost."""
        with self._lock:
            if output is None or isinstance(output, Status):
                self._handle_status(output)
            elif isinstance(output, Belief):
                self._beliefs.pop(output.stream, None)
                self._beliefs[output.stream] = output
                if len(self._beliefs) > MAX_STREAMS:
                    del self._beliefs[next(iter(self._beliefs))]
            elif isinstance(output, OpenAssists):
                self._assists.pop(output.stream, None)
                if output.assists:
                    self._assists[output.stream] = ", ".join(assist.assist for assist in output.assists)
            else:
                self._recent.append(format_line(output))

    def _handle_status(self, status: Status | None) -> None:
        state = "reconnecting" if status is None else "online" if status.online else "offline"
        if status and status.share:
            self._statuses.pop("", None)
            self._statuses[status.share.daemon] = f"{escape_unprintable(status.share.daemon)} {state}"
        else:
            self._statuses = {"": state}
        if state != "online":
            for rows in self._assists, self._beliefs:
                for stream in [stream for stream in rows if status is None or status.covers(stream)]:
                    del rows[stream]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        names = ("Stream", "Time", "Intention", "Probability", "Next action", "Assists")
        table = Table(*(Column(name, no_wrap=True) for name in names), box=None, pad_edge=False)
        with self._lock:
            visible_streams = list(self._beliefs)[-max(1, options.size.height - RECENT_TRIGGER_COUNT - 6) :]
            for stream in sorted(visible_streams):
                table.add_row(
                    *(Text(escape_unprintable(cell)) for cell in self._format_row(self._beliefs[stream]))
                )
            hidden_count = len(self._beliefs) - len(visible_streams)
            recent = list(self._recent)
            statuses = [
                Text(status, "green" if status.endswith("online") else "red")
                for status in self._statuses.values()
            ]
        yield Text.assemble(f"{escape_unprintable(self._title)}: ", Text(", ").join(statuses), "\n")
        yield table
        yield Text(f"and {hidden_count} less recent streams\n" if hidden_count else "")
        yield from (Text(line, no_wrap=True, overflow="ellipsis") for line in recent)

    def _format_row(self, belief: Belief) -> tuple[str, ...]:
        name, p = max(belief.intentions.items(), key=lambda entry: entry[1], default=("", 0.0))
        return (
            belief.stream + (" (stale)" if belief.stale else ""),
            format_time(belief.t),
            name if p >= MIN_PROBABILITY else "",
            format_bar(p) if p >= MIN_PROBABILITY else "",
            format_ground_atom(belief.next.action, belief.next.args),
            self._assists.get(belief.stream, ""),
        )


@contextmanager
def open_dashboard(title: str) -> Iterator[Callable[[Output | None], None]]:
    dashboard = Dashboard(title)
    with Live(dashboard, refresh_per_second=8):
        yield dashboard.handle_output
