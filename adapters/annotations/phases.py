"""Pair the rows that mark the start and the stop of an action or an intention."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from enum import Enum, auto


class Phase(Enum):
    START = auto()
    STOP = auto()
    POINT = auto()  # the row is a whole action
    OTHER = auto()  # a transition of a process log at which no work begins or ends


_PHASES = {
    **dict.fromkeys(("start", "started", "begin", "onset"), Phase.START),
    **dict.fromkeys(
        ("stop", "stopped", "end", "ended", "offset", "complete", "completed", "finish", "finished"),
        Phase.STOP,
    ),
    **dict.fromkeys(("", "point"), Phase.POINT),
    **dict.fromkeys(
        (
            "schedule",
            "assign",
            "reassign",
            "suspend",
            "resume",
            "withdraw",
            "autoskip",
            "manualskip",
            "ate_abort",
            "pi_abort",
        ),
        Phase.OTHER,
    ),
}
_MARKED_NAME = re.compile(r'(.+?)[ _=]"?(begin|start|end|stop)"?', re.IGNORECASE)


def parse_phase(cell: str) -> Phase | None:
    return _PHASES.get(cell.lower())


def is_phase_column(name: str, cells: list[str]) -> bool:
    phases = set(map(parse_phase, cells))
    return None not in phases and (name.startswith("lifecycle") or phases >= {Phase.START, Phase.STOP})


def split_phase(text: str) -> tuple[str, Phase]:
    """
    >>> split_phase("Sleeping begin")[0], split_phase("Sleeping")[1].name
    ('Sleeping', 'POINT')
    """
    match = _MARKED_NAME.fullmatch(text[:200])
    return (match[1], _PHASES[match[2].casefold()]) if match and match[2].isascii() else (text, Phase.POINT)


def pair_phases(marks: Iterable[tuple[Hashable, Phase]]) -> dict[int, int]:
    """Map the index of each start to that of the next free stop with its key. `marks` are in time order."""
    open_starts: dict[Hashable, deque[int]] = defaultdict(deque)
    stops = {}
    for index, (key, phase) in enumerate(marks):
        if phase is Phase.START:
            open_starts[key].append(index)
        elif phase is Phase.STOP and open_starts[key]:
            stops[open_starts[key].popleft()] = index
    return stops
