"""Detect a table's header and separator below any title rows, and iterate over its data rows."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
lazy from _csv import Reader

from adapters.files import build_line_error
from adapters.tables.units import is_known_unit
from rules.errors import InputError
from rules.events import normalize_name, normalize_text

MAX_TITLE_LINES = 50
MAX_COLUMNS = 1000
SAMPLE_ROW_COUNT = 200  # rows read ahead to infer the decimal mark, the date order and units in cells

_MAX_HEADING_LENGTH = 300
_MAX_UNIT_ROWS = 3
_SPACES, _WIDE_SPACES = " ", "  "  # as separators: any white space, and a tab or several spaces
# A rule under a header, a footer that counts the rows, a Markdown fence, or a row of dashes.
_DECORATION = re.compile(
    r"(?=.*(?:---|===))[-=+|:\s]++|\(\d+ rows?(?: affected)?\)\s*|```\w*\s*|[- ]++|[A-Za-z]++: \d++\s*"
)
_TIME_START = re.compile(r"[-+]?\.?\d|.*\d:\d\d")
_CLOCK_START = re.compile(r"\d\d?:\d\d")


class Table:
    """`line` is the current row's line number. As a context manager, it adds `source` and `line` to errors."""

    def __init__(self, lines: Iterable[str], source: str, separators: str = ",;\t|") -> None:
        self.source, self.line = source, 0
        self.header: list[str] = []
        self.has_header = True
        self.separator = separators[0]
        self.min_width: int | None = None  # a row with fewer cells is an error; the header's width by default
        self.first_line = ""  # the first line that is neither blank nor a comment
        self.is_first_line = False  # whether the line being tried is that line
        self._lines, self._separators = iter(lines), separators
        self._head: list[str] = []
        self._header_index = 0
        self._rows: Iterator[tuple[int, list[str]]] = iter(())

    def __enter__(self) -> Table:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError | csv.Error):
            raise build_line_error(self.source, self.line, str(error)) from None

    @property
    def preamble(self) -> str:
        """The title lines, and the comments among the leading lines."""
        lines = (line for i, line in enumerate(self._head) if i < self._header_index or line.startswith("#"))
        return "\n".join(line[:_MAX_HEADING_LENGTH] for line in lines)

    def find_header(self, is_header: Callable[[list[str]], bool], time_position: int | None = None) -> bool:
        """Try each leading line with each separator until `is_header` accepts one, and return whether it did.

        With `time_position`, counted from 1, the first row with a time there starts the data instead.
        """
        content = self._read_head()
        if time_position is not None:
            return self._locate_data(content, time_position) and is_header(self.header)
        # Spaces come last, since the words of a title could pass for headings.
        for separators in self._separators, (_WIDE_SPACES, _SPACES):
            for index, line in enumerate(self._head):
                self.line, self.is_first_line = index + 1, content[:1] == [index]
                # A `#` before a separator names a column of row numbers; before a word it starts a comment.
                text = re.sub(r"^#+ +|^#+(?=\w)", "", line)
                for separator in separators:
                    self.separator = separator
                    header = _split_cells(text, self.separator)
                    if self._is_plausible(header, index, content) and is_header(_truncate_headings(header)):
                        self._start_rows(header, index, content)
                        return True
        return False

    def set_column_names(self, names: list[str]) -> None:
        """Treat the detected header line as the first data row, and name the columns `names`."""
        self.header, self.has_header = names, False
        self._rows = self._read_rows(self._header_index)

    def join_columns(self, indices: list[int], join: Callable[[list[str]], str]) -> None:
        """In every row, replace the first cell at `indices` by the `join` of all of them."""

        def join_cells(row: tuple[int, list[str]]) -> tuple[int, list[str]]:
            if len(cells := row[1]) > indices[0]:
                cells[indices[0]] = join([cells[index] for index in indices if index < len(cells)])
            return row

        self._rows = map(join_cells, self._rows)

    def peek_rows(self, count: int) -> list[list[str]]:
        """Return the next rows, padded to the header's width, without validating or consuming them."""
        buffered = list(islice(self._rows, count))
        self._rows = chain(buffered, self._rows)
        return [cells + [""] * (len(self.header) - len(cells)) for _, cells in buffered]

    def __iter__(self) -> Iterator[list[str]]:
        """Skip blank rows, comments and repeated headers. Each row is as wide as the header."""
        width = len(self.header)
        for line, cells in self._rows:
            self.line = line
            if len(cells) != width:
                if not (self.min_width or width) <= len(cells) < width:
                    raise InputError(
                        f"the row has {len(cells)} cells, but the table has {width} columns: "
                        "complete it, remove it, or quote a cell that holds the separator"
                    )
                cells += [""] * (width - len(cells))
            yield cells

    def _read_head(self) -> list[int]:
        """Return the indices of the leading lines that are not blank, comments or decoration."""
        self._head = self._head or [
            line.removeprefix("\ufeff") for line in islice(self._lines, MAX_TITLE_LINES)
        ]
        content = [
            index
            for index, line in enumerate(self._head)
            if line.strip(f"{self._separators} \r\n")
            and not line.startswith("#")
            and not _DECORATION.fullmatch(line)
        ]
        self.first_line = self._head[content[0]].strip() if content else ""
        return content

    def _is_plausible(self, header: list[str], index: int, content: list[int]) -> bool:
        """Reject a split that has too few or too many cells, or spaces that do not split the next row alike."""
        if not 2 <= len(header) <= MAX_COLUMNS:
            return False
        if self.separator == _WIDE_SPACES and not any(" " in cell for cell in header):
            return False
        if self.separator not in (_SPACES, _WIDE_SPACES) or _TIME_START.match(header[0]):
            return True
        rows = [_split_cells(self._head[i], self.separator) for i in content if i > index][:_MAX_UNIT_ROWS]
        return not rows or any(len(_join_dates(row, len(header))) == len(header) for row in rows)

    def _locate_data(self, content: list[int], time_position: int) -> bool:
        for separator in (*sorted(self._separators, key="\t;|,".index), _SPACES):
            self.separator = separator
            rows = {index: _split_cells(self._head[index], self.separator) for index in content}
            data = [
                index
                for index, cells in rows.items()
                if max(time_position, 2) <= len(cells) <= MAX_COLUMNS
                and _TIME_START.match(cells[time_position - 1])
            ]
            if not data or 2 * len(data) <= sum(index >= data[0] for index in content):
                continue
            if self.separator == "," and all(re.match(r"\d+\s", rows[index][1]) for index in data):
                continue  # These are decimal commas.
            untabbed = (self._head[index] for index in content if "\t" not in self._head[index])
            if separator == "\t" and any(re.match(r"[\d:./-]++ +\d\S* +\S", line) for line in untabbed):
                continue  # Tabs and spaces both separate.
            min_width = min(len(rows[index]) for index in data[len(data) // 2 :])
            # A title may have a number in that position too, but then a wider header follows it.
            first_wide = next(index for index, cells in rows.items() if len(cells) >= min_width)
            start = data[0] if first_wide in data else next(index for index in data if index > first_wide)
            above = [index for index in content if index < start][-1 - _MAX_UNIT_ROWS :]
            headers = [index for index in above if len(rows[start]) <= len(rows[index]) <= MAX_COLUMNS]
            if self.separator == _SPACES:
                headers = [index for index in headers if len(rows[index]) == len(rows[start])]
            self._header_index = headers[0] if headers else start
            self.line = self._header_index + 1
            if headers:
                self._start_rows(rows[headers[0]], headers[0], content)
            else:
                width = max(len(rows[index]) for index in data)
                self.set_column_names([f"column {n}" for n in range(1, width + 1)])
            return True
        return False

    def _start_rows(self, header: list[str], index: int, content: list[int]) -> None:
        """Append a row of units to the headings. Skip it, and any rows of text with a blank first cell below."""
        self.header, self._header_index = _truncate_headings(header), index
        start = index + 1
        following = [(i, _split_cells(self._head[i], self.separator)) for i in content if i > index]
        if following and _is_units_row(units := following[0][1]):
            for column, unit in enumerate(units[: len(header)]):
                if (unit := unit.strip("()[]")[:20]) and not _has_unit(header[column], unit):
                    self.header[column] += f" ({unit})"
            start = following[0][0] + 1
            for i, cells in following[1:_MAX_UNIT_ROWS]:
                if any(cells[:1]) or any(re.fullmatch(r"[-+\d.,:/ TZ]+", cell) for cell in cells):
                    break
                start = i + 1
        self._rows = self._read_rows(start, header)

    def _read_rows(self, start: int, header: list[str] | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows from the line index `start`. One is wider than the header only if it has more values."""
        width, header = len(self.header), header or []
        lines = _trim_padding(chain(self._head[start:], self._lines), self.separator)
        reader = _create_reader(lines, self.separator, strict=True)
        header_tail = header[1:]
        try:
            for row in reader:
                if len(row) > width and not any(row[width:]):
                    del row[width:]
                cells = list(map(str.strip, row))
                if not any(cells) or (
                    (len(cells) == 1 or cells[0][:1] in "#-=+(:`") and _is_decoration(cells, width)
                ):
                    continue
                if len(cells) != width:
                    cells = self._fit_to_header(cells)
                if not header or cells[1:] != header_tail or cells[0].lstrip("\ufeff") != header[0]:
                    yield start + reader.line_num, cells
        except csv.Error:
            self.line = start + reader.line_num
            raise

    def _fit_to_header(self, cells: list[str]) -> list[str]:
        """Remove padding and the tabs that only align, and rejoin a cell that spaces have split."""
        width = len(self.header)
        if len(cells) > width and not any(cells[width:]):
            return cells[:width]
        if self.separator == "\t" and self.has_header and self.header[0]:
            values = [cell for cell in cells if cell]
            if len(values) == sum(map(bool, self.header)):
                return [values.pop(0) if heading else "" for heading in self.header]
        if self.separator == _SPACES and len(cells) > width:
            if self.has_header:
                return _join_dates(cells, width)
            return [*cells[: width - 1], " ".join(cells[width - 1 :])]
        return cells


def has_header(lines: Iterable[str], is_header: Callable[[list[str]], bool]) -> bool:
    try:
        return Table(lines, "").find_header(is_header)
    except csv.Error:
        return False


def slugify_text(text: str) -> str:
    """Keep letters, digits and combining marks, which are the vowels of many scripts.

    >>> slugify_text("Start Time"), slugify_text("startTime"), slugify_text("START-TIME ")
    ('start_time', 'start_time', 'start_time')
    """
    name = normalize_name(text[:200])
    if name.isascii():
        return re.sub(r"[\W_]+", "_", name).strip("_")
    return "_".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in name).split())


def _truncate_headings(header: list[str]) -> list[str]:
    """Matching a heading takes superlinear time, so long cells are truncated."""
    return [cell[:_MAX_HEADING_LENGTH] for cell in header]


def _is_decoration(cells: list[str], width: int) -> bool:
    """Whether the row is a comment, a rule or a footer. A full row may start with an error value such as #N/A."""
    if cells[0].startswith("#"):
        return cells[0] == "#" or cells[0].startswith("# ") or len(cells) < width
    return bool(_DECORATION.fullmatch(" ".join(cells)))


def _is_units_row(cells: list[str]) -> bool:
    has_number = any(re.search(r"^[-+.]?\d(?!/[a-z])|\d\d", cell) for cell in cells)
    return not has_number and any(is_known_unit(cell.strip("()[]")) for cell in cells)


def _has_unit(heading: str, unit: str) -> bool:
    return normalize_text(heading).endswith((")", "]")) or slugify_text(heading).endswith(
        f"_{slugify_text(unit)}"
    )


def _join_dates(cells: list[str], width: int) -> list[str]:
    """Join each clock time to the date before it, if the row has more than `width` cells."""
    joined = cells[:1]
    for cell in cells[1:]:
        if (
            len(cells) > width
            and _CLOCK_START.match(cell)
            and re.fullmatch(r"\d+[-./]\w+[-./]\d+", joined[-1])
        ):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined


def _trim_padding(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Shorten a run of separators that pads a row to a spreadsheet's full width."""
    padding = separator * MAX_COLUMNS
    for line in lines:
        if len(line) > MAX_COLUMNS and (start := line.find(padding)) >= 0:
            text = line.rstrip("\r\n")
            if text[start:] == separator * (len(text) - start):
                line = f"{text[:start]}{padding}\n"
        yield line


def _create_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Reader:
    if separator == _WIDE_SPACES:
        lines, separator = (re.sub(r"\s{2,}", "\t", line.strip()) for line in lines), "\t"
    elif separator == _SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split_cells(line: str, separator: str) -> list[str]:
    cells = [cell.strip() for cell in next(_create_reader(_trim_padding([line], separator), separator), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells
