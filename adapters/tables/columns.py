"""Parse a header into names and units, and assign its columns to roles such as `t`, `action` or `speed`."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from adapters.tables.numbers import MISSING_VALUES
from adapters.tables.rows import slugify_text
from rules.errors import InputError
from rules.events import normalize_text

OMITTED = "-"  # the value of `--column ROLE=` that leaves a role out
MIN_CONSTANT_ROWS = 5  # fewer equal values may be a coincidence

_BRACKETED_UNIT = re.compile(r"(.*)[(\[]([^()\[\]]*)[)\]]\s*", re.DOTALL)
_DIVIDED_UNIT = re.compile(r"(.+?) ?/ ?(.+)")
_SUFFIXED_UNIT = re.compile(r"(.+?)[_ ]([^_ ]+|km_h|m_s|m_s2)", re.IGNORECASE)
_POSITION = re.compile(r"\s*([1-9][0-9]{0,3})\s*")

_logger = logging.getLogger(__name__)


class Heading(NamedTuple):
    column_index: int
    text: str
    name: str  # the slug of `text` without its unit
    unit: str | None


type Columns = dict[str, list[Heading]]  # by role
type Rows = Sequence[list[str]]


class TableSchema(NamedTuple):
    """The roles of one kind of table, and the headings that select them."""

    names: Mapping[str, str]  # each role's heading names, separated by spaces, the most preferred first
    unit_suffixes: Collection[str]
    unranked_roles: Collection[str] = ()  # after the role's own name, all names are equally preferred
    multi_column_roles: Collection[str] = ()  # they take every column of their names
    joinable_roles: Collection[str] = ("t",)  # they take several columns if `--column` lists them
    varying_roles: Collection[str] = ("t",)  # a constant column is their last choice
    has_slug_suffixes: bool = False  # `startMs` and `start-ms` have a unit suffix too

    def parse_headings(self, header: list[str]) -> list[Heading]:
        """Return the header's named columns. Any text in trailing brackets counts as a unit.

        >>> [h[2:] for h in TableSchema({}, {"kmh"}).parse_headings(["Speed (OBD)[km/h]", "", "v_kmh", "v_x"])]
        [('speed_obd', 'km/h'), ('v', 'kmh'), ('v_x', None)]
        """
        named = [(i, text, slug) for i, text in enumerate(header) if (slug := slugify_text(text))]
        return [Heading(i, text, *self._split_unit(normalize_text(text), slug)) for i, text, slug in named]

    def select_columns(self, headings: list[Heading], requested: Mapping[str, str]) -> Columns:
        """Resolve `--column ROLE=HEADER` options. A HEADER that matches nothing gives an empty list."""
        columns = {}
        for role, text in requested.items():
            parts = text.split(",") if self.is_list(role, headings, requested) else [text]
            matches = [_find_headings(headings, part) for part in parts]
            columns[role] = [heading for match in matches for heading in match] if all(matches) else []
        return columns

    def is_list(self, role: str, headings: list[Heading], requested: Mapping[str, str]) -> bool:
        """Whether `--column` lists several columns for `role`, as opposed to one header with a comma."""
        text = requested.get(role, "").strip()
        takes_list = role in self.multi_column_roles or role in self.joinable_roles
        return takes_list and "," in text and all(heading.text != text for heading in headings)

    def assign_roles(
        self, headings: list[Heading], requested: Mapping[str, str], sample: Rows = ()
    ) -> Columns:
        """Assign the `requested` columns, then the other roles by name. A role without a column is omitted.

        Among a role's candidates, those that are blank in `sample` or repeat another are dropped.
        """
        columns = self.select_columns(headings, requested)
        heading_names = {heading.name for heading in headings}
        for role, names in self.names.items():
            if role not in columns and not heading_names.isdisjoint([role, *names.split()]):
                unassigned = list_unassigned_headings(headings, columns)
                ranks = [role, names] if role in self.unranked_roles else names.split()
                groups = [[h for h in unassigned if h.name in rank.split()] for rank in ranks]
                if role in self.varying_roles:
                    groups[:0] = [[h for h in group if not is_constant(h, sample)] for group in groups]
                columns[role] = next(filter(None, groups), [])
        for role, matches in columns.items():
            if (
                len(matches) > 1
                and sample
                and role not in self.multi_column_roles
                and not self.is_list(role, headings, requested)
            ):
                by_values = {
                    tuple(get_cells(h, sample)): h for h in reversed(matches) if not is_blank(h, sample)
                }
                columns[role] = sorted(by_values.values()) or matches[:1]
        return {role: matches for role, matches in columns.items() if matches}

    def check_columns(self, headings: list[Heading], columns: Columns, requested: Mapping[str, str]) -> None:
        """Raise InputError if a `requested` column is missing, or a single-column role has several."""
        if missing := [text for role, text in requested.items() if role not in columns and text != OMITTED]:
            raise InputError(f"no column is called {missing[0]!r}; there are {format_headings(headings)}")
        for role, matches in columns.items():
            if (
                len(matches) > 1
                and role not in self.multi_column_roles
                and not self.is_list(role, headings, requested)
            ):
                choices = " or ".join(f"--column {role}={h.column_index + 1}" for h in matches[:5])
                raise InputError(f"{format_headings(matches)} could each be the {role}: give {choices}")

    def _split_unit(self, text: str, slug: str) -> tuple[str, str | None]:
        if (match := _BRACKETED_UNIT.fullmatch(text)) and slugify_text(match[1]):
            return slugify_text(match[1]), match[2].strip()
        for match in (
            _SUFFIXED_UNIT.fullmatch(slug if self.has_slug_suffixes else text),
            _DIVIDED_UNIT.fullmatch(text),
        ):
            if match and (unit := match[2].replace("_", "/")).lower() in self.unit_suffixes:
                return slugify_text(match[1]), unit
        return slug, None


def get_position(requested: Mapping[str, str], *roles: str) -> int | None:
    """Return the first position, from 1, that `--column` gives for one of `roles`."""
    matches = (_POSITION.fullmatch(requested.get(role, "").partition(",")[0]) for role in roles)
    return next((int(match[1]) for match in matches if match), None)


def get_cells(heading: Heading, rows: Rows) -> list[str]:
    return [row[heading.column_index] for row in rows]


def is_blank(heading: Heading, rows: Rows) -> bool:
    return all(row[heading.column_index].lower() in MISSING_VALUES for row in rows)


def is_constant(heading: Heading, rows: Rows) -> bool:
    index = heading.column_index
    return len(rows) >= MIN_CONSTANT_ROWS and all(row[index] == rows[0][index] for row in rows)


def list_unassigned_headings(headings: list[Heading], columns: Columns) -> list[Heading]:
    assigned = {heading.column_index for matches in columns.values() for heading in matches}
    return [heading for heading in headings if heading.column_index not in assigned]


def format_headings(headings: list[Heading]) -> str:
    return ", ".join(repr(heading.text[:60]) for heading in headings[:20])


def report_columns(source: str, columns: Columns, unread: list[Heading], remedy: str = "") -> None:
    """Log which column has which role. `remedy` says how to use an `unread` one."""
    roles = (f"{role} from {format_headings(headings)}" for role, headings in columns.items())
    message = f"reading {'; '.join(roles)}" + (
        f"; not read: {format_headings(unread)}{remedy}" if unread else ""
    )
    level = logging.WARNING if unread else logging.INFO
    _logger.log(level, "%s: %s", source, message, extra={"deduplication_key": message})


def describe_missing_header(first_line: str, description: str, options: str) -> str:
    """Return the message for a table in which no header was recognised."""
    return (
        f"no header names {description} (it starts with {first_line[:80]!r}): use {options}, "
        "where a HEADER may also be a column's position, from 1"
    )


def _find_headings(headings: list[Heading], text: str) -> list[Heading]:
    """Match `text` exactly, else as a position, else by its slug, with or without the heading's unit."""
    if exact := [h for h in headings if h.text == text.strip() != OMITTED]:
        return exact
    if (position := _POSITION.fullmatch(text)) and headings and int(text) <= headings[-1].column_index + 1:
        unnamed = Heading(int(position[1]) - 1, f"column {position[1]}", f"column_{position[1]}", None)
        return [next((h for h in headings if h.column_index == unnamed.column_index), unnamed)]
    return [h for h in headings if slugify_text(text) in (h.name, slugify_text(h.text))]
