"""Unify the spellings of streams and arguments that look alike. `Ann` and `ann` are a typo or two people."""

from collections import Counter

from rules.errors import InputError
from rules.events import normalize_text

CASE = "case"  # the key of --unit that sets `case_mode`


def unify_spellings(rows: list[list[str]], column_indices: list[int], case_mode: str | None) -> None:
    """Replace each cell of these columns by its most frequent spelling, in any case if `case_mode` is `ignore`."""
    if case_mode not in (None, "ignore", "keep"):
        raise InputError(f"--unit {CASE}={case_mode}: give `ignore` or `keep`")
    for index in column_indices:
        canonical_by_key: dict[str, str] = {}
        replacements = {}
        for cell, _ in Counter(row[index] for row in rows).most_common():
            text = normalize_text(cell)
            key = text if case_mode == "keep" else text.casefold().rstrip(".")
            canonical = replacements[cell] = canonical_by_key.setdefault(key, cell)
            if case_mode is None and canonical != cell and normalize_text(canonical) != text:
                raise InputError(
                    f"{canonical[:60]!r} is also written {cell[:60]!r}: "
                    f"give --unit {CASE}=ignore if they are one, or --unit {CASE}=keep if they are two"
                )
        for row in rows:
            row[index] = replacements[row[index]]
