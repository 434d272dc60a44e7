"""Errors with a location in a rule file."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from rules.errors import UserError
from rules.syntax.nodes import SourceLocation

_CONTEXT_WIDTH = 100


class RuleError(UserError):
    """An error in a model. The message has the location and reason, then the source line and a caret."""


@dataclass(frozen=True)
class Source:
    name: str = "model"
    text: str = ""

    def build_error(self, location: SourceLocation, message: str) -> RuleError:
        lines = self.text.split("\n")
        if not self.text or not 0 < location.line <= len(lines):
            return RuleError(f"{self.name}: {message}")
        start = max(0, location.column - _CONTEXT_WIDTH)
        excerpt = "".join(
            character if character.isprintable() else " "
            for character in lines[location.line - 1][start:][: 2 * _CONTEXT_WIDTH]
        )
        caret = " " * (location.column - 1 - start) + "^"
        return RuleError(
            f"{self.name}:{location.line}:{location.column}: {message}\n  {excerpt.rstrip()}\n  {caret}"
        )


def suggest_name(word: str, known: Iterable[str]) -> str:
    """Return a "did you mean" clause for the closest of `known`, or an empty string."""
    return "".join(f"; did you mean {match}?" for match in get_close_matches(word.lower(), list(known), n=1))
