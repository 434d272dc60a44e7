"""Parse numbers in spreadsheet formats: with a decimal comma, digit grouping or a unit."""

import re
from collections.abc import Iterable
from reprlib import repr as brief

from rules.errors import InputError
from rules.events import normalize_text

DECIMAL = "decimal"  # the key of --unit that sets the decimal mark
MISSING_VALUES = frozenset(("", "-", "?", "null", "none", "nil", "nan", "na", "n/a", "#n/a"))
LOST_VALUES = frozenset(
    ("unavailable", "unknown")
)  # the sensor is offline, so its last value no longer holds
MINUS_ONE = frozenset(("-1", "-1.0", "-1,0", "-1.00", "-1.000", "-1.000000"))

_MARKS = {"comma": ",", "point": "."}
_GROUP_SEPARATORS = " \u00a0\u202f\u2009'\u2019"
_QUANTITY = re.compile(
    rf"([-+]?(?:\d|[.,]\d)(?:[\d.,]|[{_GROUP_SEPARATORS}](?=\d{{3}}))*(?:[eE][-+]?\d+)?)\s*((?:[^\W\d]|[%°])\S*)?"
)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_REMOVE_SEPARATORS = str.maketrans("", "", _GROUP_SEPARATORS)


class NumberParser:
    """Parses the numbers of one table. An ambiguous `1,234` takes the decimal mark of its other numbers."""

    def __init__(self, separator: str, mark_name: str | None = None) -> None:
        if mark_name is not None and mark_name not in _MARKS:
            raise InputError(f"--unit {DECIMAL}={mark_name}: the decimal mark is `comma` or `point`")
        self._separator = separator
        self._is_mark_explicit = mark_name is not None
        self._mark = _MARKS.get(mark_name or "")

    def infer_decimal_mark(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if self._mark:
                return
            if match := _QUANTITY.fullmatch(cell):
                self._mark = _detect_mark(match[1].translate(_REMOVE_SEPARATORS))

    def parse_quantity(self, cell: str) -> tuple[float, str | None]:
        """Return the number and its unit. Raise ValueError for text, and InputError for an ambiguous number.

        >>> NumberParser(";").parse_quantity("24,5 km/h"), NumberParser(",").parse_quantity("1,234.5")
        ((24.5, 'km/h'), (1234.5, None))
        """
        if self._mark != "," or "." not in cell:
            try:
                return float(cell), None
            except ValueError:
                pass
        if not (match := _QUANTITY.fullmatch(cell if cell.isascii() else normalize_text(cell))):
            raise ValueError(cell)
        text = match[1].translate(_REMOVE_SEPARATORS)
        if self._resolve_mark(text) == ",":
            return float(text.replace(".", "").replace(",", ".")), match[2]
        if "," in text and not _GROUPED["."].fullmatch(text):
            raise ValueError(cell)
        return float(text.replace(",", "")), match[2]

    def _resolve_mark(self, text: str) -> str | None:
        if not _AMBIGUOUS_NUMBER.fullmatch(text):
            return _detect_mark(text)
        cell_mark = text[-4]
        # Spreadsheets separate cells by semicolons where the decimal mark is a comma.
        mark = self._mark or ("," if self._separator == ";" and cell_mark == "," else None)
        # A point is the decimal mark of most programs, so it groups digits only beside semicolons.
        if (
            cell_mark == mark
            or self._is_mark_explicit
            or (mark and (cell_mark == "," or self._separator == ";"))
        ):
            return mark
        if cell_mark == "." and mark is None:
            return "."
        raise InputError(
            f"{brief(text)} could be {text.replace(',', '.')} or {text.replace(cell_mark, '')}: "
            f"give --unit {DECIMAL}=comma or --unit {DECIMAL}=point"
        )


def find_missing_marks(cells: Iterable[str]) -> frozenset[str]:
    """Return the spellings of -1 if it stands for no value in this column, as opposed to being on its scale.

    >>> [bool(find_missing_marks(cells.split())) for cells in ("5 -1 7", "-2 -1 0", "-1 0 1", "-1 1711353600")]
    [True, False, False, True]
    """
    cells = list(cells)
    others = [cell for cell in cells if cell not in MINUS_ONE]
    starts_scale = others == cells[1:] and bool(others) and bool(re.match(r"0\b", others[0]))
    return frozenset() if starts_scale or any(re.match(r"-\d", cell) for cell in others) else MINUS_ONE


def _detect_mark(text: str) -> str | None:
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    grouped = (mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(text))
    marks = [mark for mark in ",." if mark in text]
    return next(grouped, marks[0] if len(marks) == 1 else None)
