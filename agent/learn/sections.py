"""The layout of a fitted file: one titled section per intention, with the strongest rules first."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from rules.syntax import nodes as s

FIRST_TITLE = "Fitted to"
FETCH_TITLE = "Fetching"
_LEGEND = (
    'A note such as "12 of 15" says that '
    "the rule's head followed in 12 of the 15 cases in which its body held."
)
_TITLES = {
    "timing": "When the next action comes",
    "actions": "Which action comes next, whatever the intention",
    "arguments": "Which objects actions take, whatever the intention",
    "idle": "Without an intention",
    "assists": "Help",
}
_FIXED_LINES = "|".join(map(re.escape, [_LEGEND, *_TITLES.values(), FETCH_TITLE]))
GENERATED_HEADING = re.compile(
    rf"^({FIRST_TITLE} [\d,]+ actions in .*|.+: seen \d+ times, with \d+ actions(\nUsually .*)?|{_FIXED_LINES})(\n|$)",
    re.MULTILINE,
)


def strip_titles(statement: s.Statement) -> s.Statement:
    """Keep only the part of the heading that a person wrote."""
    return replace(statement, heading=GENERATED_HEADING.sub("", statement.heading).strip("\n"))


def arrange_sections(
    statements: list[s.Statement], action_count: int, stream_count: int, summaries: dict[str, str]
) -> list[s.Statement]:
    """Sort `statements` into sections. `summaries` completes each intention's title, after "NAME: seen"."""
    sections: dict[str, list[s.Statement]] = defaultdict(list)
    for statement in statements:
        sections[get_section_title(statement, summaries)].append(statement)
    totals = f"{action_count:,} actions in {stream_count:,} streams"
    suffixes = {FIRST_TITLE: f" {totals}. `frozen` keeps a rule through a refit.\n{_LEGEND}"}
    suffixes |= {f"{name}: seen": f" {summary}" for name, summary in summaries.items()}
    ordered: list[s.Statement] = []
    for title, suffix in (suffixes | dict.fromkeys(_TITLES.values(), "")).items():
        section = sections[title]
        if title not in (FIRST_TITLE, _TITLES["assists"]):
            section.sort(key=_get_sort_key)
        ordered += [replace(x, heading=f"{title}{suffix}\n{x.heading}".strip("\n")) for x in section[:1]]
        ordered += section[1:]
    return ordered


def get_section_title(statement: s.Statement, intentions: Collection[str]) -> str:
    """Return the start of the title of the section that `statement` belongs in."""
    match statement:
        case (
            s.Declaration("intention", (atom, *_))
            | s.Plan(atom)
            | s.Completion(_, atom)
            | s.Tempo("during", s.Atom() as atom)
        ):
            return f"{atom.name}: seen"
        case s.Rule(effect, head, body):
            for atom in (head, *(atom for term in body for atom in term.atoms)):
                if atom.name in intentions:
                    return f"{atom.name}: seen"
            if head == s.NO_INTENTION or any(term.kind == "idle" for term in body):
                return _TITLES["idle"]
            return _TITLES["arguments" if effect == "prefer" else "actions"]
        case s.Tempo(scope):
            return _TITLES["idle" if scope in ("idle", "starting") else "timing"]
    return _TITLES["assists"] if isinstance(statement, s.AssistRule) else FIRST_TITLE


def _get_sort_key(statement: s.Statement) -> tuple[object, ...]:
    """Order by an intention's lifecycle: onset, actions, completion, then calibration."""
    if not isinstance(statement, s.Rule):
        stages = {s.Declaration: 0, s.Plan: 1, s.Tempo: 6, s.Completion: 7}
        return stages[type(statement)], 0, "", -(getattr(statement, "weight", None) or 0)
    is_latent = any(term.kind in ("during", "starting") for term in statement.body)
    stage = {"add": 2, "multiply": 4 if is_latent else 3, "prefer": 5, "end": 8, "hint": 9}[statement.effect]
    size = sum(max(len(term.atoms), 1) for term in statement.body)
    return stage, size, "" if is_latent else statement.head.name, -math.log(statement.weight or 1e-300)
