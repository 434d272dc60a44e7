"""A fast parser for the long runs of factors in a fitted model, which have few distinct heads and bodies.

It only splits a line at its weight and arrow. The grammar parses each distinct fragment, once.
"""

import re
from functools import cache

from rules.syntax import nodes as s
from rules.syntax.parser import parse_statements
from rules.syntax.source import Source

_FACTOR_LINE = re.compile(
    r"(?P<word>[a-z]+ |)x(?P<weight>[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?) :: (?P<head>[^<.#']+)"
    r"(?P<body><- [^#']+|)\.\s*(?:#.*)?"
)


def parse_with_factor_cache(source: Source) -> tuple[s.Statement, ...]:
    """Like `parse_statements`, except that the locations of atoms and of errors are unreliable."""

    @cache
    def parse_fragment(text: str) -> s.Rule | None:
        first, *others = parse_statements(Source(text=text))
        return first if isinstance(first, s.Rule) and not others else None

    lines = source.text.split("\n")
    statements: list[s.Statement] = []
    follows_statement_end = False
    for number, text in enumerate(lines):
        # Only the previous line shows that this one does not continue an unfinished statement.
        if (line := _FACTOR_LINE.fullmatch(text)) and follows_statement_end:
            keyword, weight, head, body = line.groups()
            head_rule, body_rule = (
                parse_fragment(f"{keyword}x1 :: {head}."),
                parse_fragment(f"x1 :: a {body}."),
            )
            if head_rule and body_rule and not head_rule.frozen:
                location = s.SourceLocation(number + 1, head_rule.location.column + len(weight) - 1)
                rule = s.Rule(
                    head_rule.effect,
                    head_rule.head,
                    body_rule.body,
                    float(weight),
                    None,
                    body_rule.frozen,
                    location=location,
                )
                statements.append(rule)
                lines[number] = ""
        follows_statement_end = line is not None
    statements += parse_statements(Source(source.name, "\n".join(lines)))
    return tuple(sorted(statements, key=lambda statement: statement.location.line))
