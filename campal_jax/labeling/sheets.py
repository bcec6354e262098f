"""Answers in a CSV file, as spreadsheets save it."""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from campal_jax.errors import UserError
from campal_jax.spreadsheet import from_text

SKIP = "skip"
# The names that a column may have, the likeliest first. Label Studio's are among them.
_COLUMNS = {
    "id": ("campal_id",),
    "path": ("path", "item_id", "filepath", "file_path", "filename", "file_name", "file", "image"),
    "label": ("label", "choice", "class", "labels", "category"),
    "time": ("updated_at",),
}
_ROWS_ABOVE_THE_HEADER = 20


class Row(NamedTuple):
    """One answer as its file gives it. `where` locates it for the user; `time` may order it."""

    where: str
    label: str
    path: str = ""
    id: str = ""
    time: str = ""


def columns_of(names: list[str]) -> dict[str, list[int]]:
    """The places of the columns that we read, by their role."""
    names = ["_".join(name.lower().split()) for name in names]
    present = {
        role: next(filter(names.__contains__, known), None) for role, known in _COLUMNS.items()
    }
    return {
        role: [place for place, other in enumerate(names) if other == name]
        for role, name in present.items()
        if name
    }


def read_sheet(text: str) -> list[Row]:
    """The rows under the first line that names a path column and a label column."""
    for delimiter in ",;\t":
        rows = _records(text, delimiter)
        for _, header in itertools.islice(rows, _ROWS_ABOVE_THE_HEADER):
            columns = columns_of(header)
            if "label" in columns and {"path", "id"} & set(columns):
                return [
                    _row(number, cells, header, columns)
                    for number, cells in rows
                    if cells != header
                ]
    raise UserError("It has no header row with the columns path and label. Add one.")


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((n, cells) for n, cells in enumerate(reader, 1) if "".join(cells).strip())
    except csv.Error as error:
        raise UserError(f"Line {reader.line_num} is not CSV: {error}.") from error


def _row(number: int, cells: list[str], header: list[str], columns: dict[str, list[int]]) -> Row:
    where = f"Row {number}"
    if "".join(cells[len(header) :]).strip():
        raise UserError(
            f"{where} has more cells than the header. Put quotes around any with a separator."
        )
    fields = {}
    for role, places in columns.items():
        values = {from_text(cells[place].strip()) for place in places if place < len(cells)} - {""}
        if len(values) > 1:
            raise UserError(f"{where} has two columns named {header[places[0]]}, and they differ.")
        fields[role] = values.pop() if values else ""
    if "\n" in fields["label"] or "\r" in fields["label"]:
        raise UserError(f"{where} has a label of several lines. Look for a stray quote in it.")
    return Row(where, **fields)
