"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable

# What a spreadsheet would take for a formula, perhaps after quotes that we put there before.
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(cell: str) -> str:
    """`cell`, behind a quote if a spreadsheet would otherwise compute it."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """The content of a UTF-8 CSV file."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows([as_text(x) if isinstance(x, str) else x for x in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")
