"""The files in which a query goes to the person: a page, a sheet, and Label Studio's."""

import base64
import codecs
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

from campal_jax.data.folder import Folder, in_threads, suffix_of
from campal_jax.data.pictures import BROWSER_SUFFIXES, decode
from campal_jax.labeling import label_studio
from campal_jax.labeling.classes import SKIP
from campal_jax.labeling.log import Log, Question
from campal_jax.storage.spreadsheet import as_text, csv_bytes
from campal_jax.storage.templates import render

PAGE, SHEET, WORKBOOK = "query.html", "query.csv", "query.xlsx"
_HEADER = ("path", "label", "campal_sha256")
_LONGEST_SIDE = 512


def path_cell(path: str) -> str:
    """`path` for a spreadsheet. With "./" in front it is no formula, and still the same path."""
    return f"./{path}" if as_text(path) != path or path != path.lstrip() else path


def question_files(folder: Folder, questions: Sequence[Question], log: Log) -> dict[str, bytes]:
    """The content of each file, by its name in the workdir."""
    from campal_jax.labeling.workbook import workbook_bytes  # openpyxl is slow to import.

    thumbnails = in_threads(lambda question: _thumbnail(folder, question.path), questions)
    sources = {question.id: src for question, src in zip(questions, thumbnails, strict=True)}
    data = {
        # Browsers give all local pages one store, so each project needs a name of its own there.
        "store": hashlib.sha256(bytes(log.path.resolve()) + log.started.encode()).hexdigest()[:16],
        "skip": SKIP,
        "classes": log.classes,
        "images": [
            {"id": q.id, "path": path_cell(q.path), "src": sources[q.id]} for q in questions
        ],
    }
    page = render(Path(__file__).parent / "page/query_page.html", title=folder.root.name, data=data)
    previews = {
        q.id: sources[q.id]
        for q in questions
        if suffix_of(q.path) not in BROWSER_SUFFIXES or folder.entries[q.path].range
    }
    rows = [(path_cell(question.path), "", question.id) for question in questions]
    return {
        PAGE: page.encode(errors="replace"),
        # Without the mark, Excel neither reads nor saves it as UTF-8.
        SHEET: codecs.BOM_UTF8 + csv_bytes([_HEADER, *rows]),
        WORKBOOK: workbook_bytes(_HEADER, rows, [*log.classes, SKIP]),
        "label_studio/tasks.json": label_studio.tasks(questions, folder.root.name, previews),
        "label_studio/config.xml": label_studio.labeling_config(log.classes),
    }


def _thumbnail(folder: Folder, path: str) -> str:
    picture = decode(folder.root / path, _LONGEST_SIDE).picture(folder.scale)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.info.clear()  # The page may be passed on, and should carry no more than the picture.
    picture.save(content := io.BytesIO(), "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
