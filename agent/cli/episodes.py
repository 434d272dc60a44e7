"""Convert recordings to episodes, for the commands that load them into memory."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import BadParameter, Option

from agent.cli.events import Recording
from agent.cli.terminal import print_notice
from rules.events import Label
lazy from agent.learn.corpus import Episode, Window, read_episodes
lazy from agent.learn.scenes import derive_relations
lazy from rules.model import Model


def _check_window(window: tuple[float, float] | None) -> tuple[float, float] | None:
    if window and not -math.inf < window[0] < window[1] < math.inf:
        raise BadParameter("give a start and a later end, in seconds")
    return window


WindowOption = Annotated[
    tuple[float, float] | None,
    Option(metavar="A B", callback=_check_window, help="Every stream was observed from A to B, in seconds."),
]


def build_episodes(
    recordings: list[Recording], window: Window | None, model: Model | None = None
) -> list[Episode]:
    """`model` determines which spatial relations are derived from tracks."""
    items = (item for _, events in recordings for item in events)
    labelled: set[str] = set()
    episodes = read_episodes(_collect_labelled_streams(derive_relations(items, model), labelled), window)
    if unused := sorted(labelled.difference(episode.stream for episode in episodes if episode.actions)):
        print_notice(
            f"{len(unused)} streams have labels but no actions, such as {unused[0]}; those labels are left out."
        )
    return episodes


def _collect_labelled_streams[T](events: Iterable[T], streams: set[str]) -> Iterator[T]:
    for event in events:
        if isinstance(event, Label):
            streams.add(event.stream)
        yield event
