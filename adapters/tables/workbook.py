"""Read one sheet of an .xlsx workbook as the lines of a CSV file."""

import csv
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from typing import Any
from zipfile import ZipFile

import openpyxl

from adapters.tables.rows import MAX_COLUMNS
from rules.errors import UserError

MAX_EXPANSION = 100  # the ratio of XML to compressed bytes; real workbooks stay under 30
MAX_SHEET_ROWS = 1 << 20  # the format's limit

_MIN_LIMITED_SIZE = 1 << 21

_logger = logging.getLogger(__name__)


def read_sheet_lines(path: str, source: str, sheet_name: str | None) -> Iterator[str]:
    """Without `sheet_name`, read the first visible sheet that has any content. A formula gives its saved value."""
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            compressed_size = sum(member.compress_size for member in archive.infolist())
        if size > max(MAX_EXPANSION * compressed_size, _MIN_LIMITED_SIZE):
            raise UserError(
                f"{source}: the workbook expands to {size:,} bytes; save its sheet as CSV (UTF-8)"
            )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it does not read
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
        with closing(workbook):
            yield from _format_rows(_select_sheet(workbook.worksheets, source, sheet_name), source)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{source}: cannot read it: {error.strerror or error}") from None
    except Exception as error:  # the archive, the XML parser and the library each have errors of their own
        raise UserError(f"{source}: not a valid .xlsx workbook ({error!s:.100}); save it again") from None


def _select_sheet(sheets: list[Any], source: str, name: str | None) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs store wrong ones.
    if name is not None:
        if matches := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]:
            return matches[0]
        raise UserError(
            f"{source}: no sheet is called {name!r}; there are {[sheet.title for sheet in sheets]}"
        )
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(_format_rows(sheet, source))]
    if not filled:
        raise UserError(f"{source}: it is empty; check whatever wrote it")
    if len(filled) > 1:
        others = ", ".join(repr(sheet.title) for sheet in filled[1:])
        _logger.warning(
            "%s: reading the sheet %r; --sheet NAME reads one of %s", source, filled[0].title, others
        )
    return filled[0]


def _format_rows(sheet: Any, source: str) -> Iterator[str]:
    """Yield a line for each row, padded to the widest so far, since a sheet omits trailing blank cells."""
    width = blank_count = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(_format_cell, row[:MAX_COLUMNS]))
        if number > MAX_SHEET_ROWS or any(row[MAX_COLUMNS:]):
            raise UserError(
                f"{source}:{number}: a sheet has at most {MAX_COLUMNS:,} columns and {MAX_SHEET_ROWS:,} rows"
            )
        if not any(cells):
            blank_count += 1
            continue
        width = max(width, len(cells))
        line = io.StringIO()
        csv.writer(line).writerow(cells + [""] * (width - len(cells)))
        yield from ["\n"] * blank_count
        yield line.getvalue()
        blank_count = 0


def _format_cell(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    return "" if value is None else " ".join(str(value).splitlines())
