"""Stream partitions, by which several daemons divide the streams of one broker."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import ClassVar

import msgspec

from rules.errors import UserError

MAX_PATTERN_LENGTH = 128

_WHOLE_SCENE = ":*"
_PART = r"\[!?[^][!:/+#\x00-\x1f]+\]|[^][:/+#\x00-\x1f]"
_PARTS, _PATTERN = re.compile(_PART), re.compile(f"(?:{_PART})+")


class Share(msgspec.Struct, frozen=True):
    """The streams that the daemon with this client id takes, as patterns for a name up to its first colon."""

    kind: ClassVar[str] = "share"

    daemon: str
    streams: tuple[str, ...]

    def __post_init__(self) -> None:
        for pattern in self.streams:
            if len(pattern) > MAX_PATTERN_LENGTH or not _PATTERN.fullmatch(
                pattern.removesuffix(_WHOLE_SCENE)
            ):
                raise UserError(
                    f"streams: {pattern!r} is not a name like dock, a pattern like hall-* or *[0-4], "
                    "or a whole scene like cell-3:*"
                )

    def covers(self, stream: str) -> bool:
        """
        >>> [Share("a", ("hall-*", "dock")).covers(it) for it in ("hall-2", "dock:ana", "yard:hall-2")]
        [True, True, False]
        """
        return _compile_patterns(self.streams)(stream.partition(":")[0]) is not None

    @property
    def names(self) -> tuple[str, ...]:
        """The stream names, for use in topic filters. Empty if any pattern has a wildcard."""
        return () if re.search(r"[*?[]", "".join(self.streams)) else tuple(dict.fromkeys(self.streams))

    def find_overlap(self, other: Share) -> tuple[str, str] | None:
        """Return one pattern of each share such that some stream matches both, or None."""
        if self.names and other.names:
            return next(((name, name) for name in sorted({*self.names} & {*other.names})), None)
        return next(((a, b) for a in self.streams for b in other.streams if _can_match_same_name(a, b)), None)


def decode_share(daemon: str, payload: bytes) -> Share | None:
    """Decode a daemon's retained claim. Return None if `payload` is empty or invalid."""
    try:
        return Share(daemon, msgspec.json.decode(payload, type=Share).streams)
    except msgspec.DecodeError, UserError, UnicodeDecodeError, RecursionError:
        return None


@lru_cache(1024)
def _compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(translate(it.removesuffix(_WHOLE_SCENE)) for it in patterns) or "(?!)").match


def _can_match_same_name(one: str, other: str) -> bool:
    """Search the product of the two patterns' automata for a name that both accept."""
    a, b = ([*_PARTS.findall(it.removesuffix(_WHOLE_SCENE)), ""] for it in (one, other))
    visited, stack = set(), [(0, 0)]
    while stack:
        i, j = position = stack.pop()
        if position not in visited:
            visited.add(position)
            if a[i] == "*":
                stack.append((i + 1, j))
            if b[j] == "*":
                stack.append((i, j + 1))
            if a[i] and b[j] and _can_match_same_character(a[i], b[j]):
                stack.append((i if a[i] == "*" else i + 1, j if b[j] == "*" else j + 1))
    return (len(a) - 1, len(b) - 1) in visited


@lru_cache(4096)
def _can_match_same_character(one: str, other: str) -> bool:
    """If two character classes intersect, they do so at or next to the end of a range."""
    candidates = {chr(min(ord(end) + step, 0x10FFFF)) for end in one + other for step in (-1, 0, 1)}
    return any(fnmatchcase(it, one) and fnmatchcase(it, other) for it in candidates)
