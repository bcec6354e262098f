"""Excel workbooks, whose cells stay text where a spreadsheet would retype those of a CSV."""

import contextlib
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from campal_jax.errors import UserError

_TEXT_FORMAT = "@"


def workbook_bytes(
    header: Sequence[str], rows: Sequence[Sequence[object]], choices: Iterable[str]
) -> bytes:
    """A table whose column `label` has a drop-down of `choices`, and takes other names too."""
    book = openpyxl.Workbook(write_only=True)
    sheet, listed = book.create_sheet("labels"), book.create_sheet("classes")
    listed.sheet_state, sheet.freeze_panes = "hidden", "A2"
    sheet.column_dimensions["A"].width, sheet.column_dimensions["B"].width = 50, 25
    for row in (header, *rows):
        sheet.append([_cell(sheet, value) for value in row])
    # On a sheet of their own, because a list in the rule takes no commas and 255 letters.
    for name in (choices := list(choices)):
        listed.append([_cell(listed, name)])
    rule = DataValidation("list", f"classes!$A$1:$A${len(choices)}", allow_blank=True)
    column = get_column_letter(header.index("label") + 1)
    rule.add(f"{column}2:{column}{len(rows) + 2}")
    sheet.data_validations.append(rule)
    book.save(content := io.BytesIO())
    return content.getvalue()


def _cell(sheet: Any, value: object) -> Any:
    if not isinstance(value, str):
        return value
    text = ILLEGAL_CHARACTERS_RE.sub("?", value.encode(errors="replace").decode())
    cell = WriteOnlyCell(sheet, text or None)
    cell.data_type, cell.number_format = "s", _TEXT_FORMAT  # Never a formula, whatever it reads.
    return cell


def read_workbook(path: Path, most_bytes: int) -> dict[str, list[list[str]]]:
    """The text of each cell, by the name of its sheet."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > most_bytes:
                raise UserError(f"Unpacked, it is over {most_bytes >> 20} MB. Split it.")
        sheets = _cells(path, data_only=False)
        has_formulas = any(x.data_type == "f" for t in sheets.values() for r in t for x in r)
        results = _cells(path, data_only=True) if has_formulas else sheets
    except UserError:
        raise
    except Exception as error:  # Its ZIP, its XML and its schema each have errors of their own.
        raise UserError(
            f"It is not a whole .xlsx workbook, or has a password ({error}). Save it again."
        ) from error
    return {
        name: [list(itertools.starmap(_text, zip(*rows, strict=True))) for rows in pairs]
        for name in sheets
        for pairs in [zip(sheets[name], results[name], strict=True)]
    }


def first_row(path: Path) -> list[str]:
    """The first row of the first sheet, or one empty cell if the file is no workbook."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True).worksheets[0]
        return [str(cell.value) for cell in next(sheet.iter_rows())]
    return [""]


def _cells(path: Path, data_only: bool) -> dict[str, list[Any]]:
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state too few rows.
        return {sheet.title: list(sheet.iter_rows()) for sheet in book.worksheets}


def _text(written: Any, result: Any) -> str:
    """What a cell shows, given its content and its stored result."""
    value = result.value
    if value is None and written.data_type == "f" and result.data_type != "str":
        raise UserError(
            f"The cell {written.coordinate} has a formula that was never computed. Open the "
            "workbook in a spreadsheet, and save it."
        )
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
