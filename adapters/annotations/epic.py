"""The action annotations of EPIC-KITCHENS-100."""

import logging
from pathlib import Path

from adapters.files import open_lines
from adapters.tables.rows import Table, slugify_text
from rules.errors import InputError

_HEADER = {"video_id", "start_timestamp", "verb", "verb_class", "noun", "noun_class"}

_logger = logging.getLogger(__name__)


def get_column_options(header: list[str]) -> dict[str, str]:
    """Return no options for other tables. Ends are ignored: a quarter of the actions overlap the next."""
    return {"stream": "video_id", "t": "start_timestamp", "until": "-"} if set(header) >= _HEADER else {}


def replace_with_class_names(header: list[str], rows: list[list[str]], source: str) -> None:
    """Replace the narrated verbs and nouns by their class names, read from two files next to `source`."""
    for part_of_speech in ("verb", "noun"):
        path = Path(source).with_name(f"EPIC_100_{part_of_speech}_classes.csv")
        if not path.is_file():
            _logger.warning(
                "%s: the %ss are as narrated; put %s beside it for their classes",
                source,
                part_of_speech,
                path.name,
            )
            continue
        with open_lines(str(path), str(path)) as lines, Table(lines, str(path)) as table:
            if not table.find_header(lambda cells: cells[:2] == ["id", "key"]):
                raise InputError("expected the columns `id` and `key`")
            names = {row[0]: slugify_text(row[1]) for row in table}
        word_index, class_index = header.index(part_of_speech), header.index(f"{part_of_speech}_class")
        for row in rows:
            row[word_index] = names.get(row[class_index], row[word_index])
