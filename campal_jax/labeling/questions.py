"""The files in which a query goes to the person: a page, a sheet, and Label Studio's."""

import base64
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

from campal_jax.data.folder import in_threads
from campal_jax.data.pictures import open_picture
from campal_jax.labeling import label_studio
from campal_jax.labeling.log import Log, Question
from campal_jax.labeling.sheets import SKIP
from campal_jax.report import TEMPLATES
from campal_jax.spreadsheet import as_text, csv_bytes

PAGE, SHEET = "query.html", "query.csv"
_LONGEST_SIDE = 512


def path_cell(path: str) -> str:
    """`path` for a spreadsheet. With "./" in front it is no formula, and still the same path."""
    return f"./{path}" if as_text(path) != path or path != path.lstrip() else path


def question_files(root: Path, questions: Sequence[Question], log: Log) -> dict[str, bytes]:
    """The content of each file, by its name in the workdir."""
    thumbnails = in_threads(_thumbnail, [root / question.path for question in questions])
    data = {
        # Browsers give all local pages one store, so each project needs a name of its own there.
        "store": hashlib.sha256(bytes(log.path.resolve()) + log.started.encode()).hexdigest()[:16],
        "skip": SKIP,
        "classes": log.classes,
        "images": [
            {"id": question.id, "path": path_cell(question.path), "src": src}
            for question, src in zip(questions, thumbnails, strict=True)
        ],
    }
    page = TEMPLATES.get_template("query_page.html").render(title=root.name, data=data)
    return {
        PAGE: page.encode(errors="replace"),
        SHEET: csv_bytes([("path", "label"), *((path_cell(q.path), "") for q in questions)]),
        "label_studio/tasks.json": label_studio.tasks(questions, root.name),
        "label_studio/config.xml": label_studio.labeling_config(log.classes),
    }


def _thumbnail(path: Path) -> str:
    picture = open_picture(path, _LONGEST_SIDE)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.info.clear()  # The page may be passed on, and should carry no more than the picture.
    picture.save(content := io.BytesIO(), "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
