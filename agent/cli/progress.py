"""A progress bar on standard error, shown only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich import progress as rich
lazy from rich.console import Console

from agent.cli.terminal import escape_unprintable


class ProgressBar:
    def __init__(self, update: Callable[..., None]) -> None:
        self._update = update

    def __call__(self, done: int, total: int) -> None:
        self._update(completed=done, total=total)

    def set_stage(self, description: str) -> None:
        self._update(description=escape_unprintable(description))


@contextmanager
def show_progress(description: str) -> Iterator[ProgressBar]:
    """Show a bar that is indeterminate until called with `done` and `total`, and erase it on exit."""
    if not sys.stderr.isatty():
        yield ProgressBar(lambda **_: None)
        return

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
    )
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape_unprintable(description), total=None)
        yield ProgressBar(lambda **fields: bar.update(task, **fields))
