"""Attach comments to statements, so that printing a model preserves them."""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace

from rules.model import Model

# A `#` inside quotes is part of a name.
_LINE = re.compile(r"(?P<code>(?:[^'#]|'[^']*')*)(?:#\s?(?P<comment>.*))?")


def attach_comments(model: Model) -> Model:
    """A trailing comment becomes its statement's `note`; a full-line one, the next statement's `heading`."""
    starts = [statement.location.line for statement in model.statements]
    headings: dict[int, list[str]] = defaultdict(list)
    notes: dict[int, list[str]] = defaultdict(list)
    for number, text in enumerate(model.source.text.split("\n"), 1):
        if (line := _LINE.match(text)) and line["comment"]:
            following = bisect_right(starts, number)
            if line["code"].strip():
                notes[max(following - 1, 0)].append(line["comment"].rstrip())
            else:
                headings[min(following, len(starts) - 1)].append(line["comment"].rstrip())
    statements = (
        replace(x, heading="\n".join(headings[n]) or x.heading, note=" ".join(notes[n]) or x.note)
        for n, x in enumerate(model.statements)
    )
    return Model(statements, model.source)
