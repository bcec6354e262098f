"""Label Studio: tasks to import there, and its JSON and JSON-MIN exports. Its CSV is a sheet."""

import json
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

from campal_jax.errors import UserError
from campal_jax.labeling.log import Question
from campal_jax.labeling.sheets import SKIP, Row, columns_of

LOCAL_FILES = "/data/local-files/?d="


def tasks(questions: Sequence[Question], folder_name: str) -> bytes:
    """The import file, for a server whose document root is the parent of the image folder."""

    def data(question: Question) -> dict[str, str]:
        path = urllib.parse.quote(f"{folder_name}/{question.path}", errors="surrogateescape")
        # Only what is inside `data` survives every export.
        return {"image": LOCAL_FILES + path, "path": question.path, "campal_id": question.id}

    return json.dumps([{"data": data(question)} for question in questions], indent=1).encode()


def labeling_config(classes: Sequence[str]) -> bytes:
    """The project's labeling interface."""
    choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in classes)
    return (
        '<View>\n  <Image name="image" value="$image"/>\n'
        f'  <Choices name="choice" toName="image" choice="single">\n{choices}  </Choices>\n'
        "</View>\n"
    ).encode(errors="replace")


def read_export(text: str) -> list[Row]:
    """Every answer and skip of an export. Drafts and predictions are not answers."""
    try:
        return [
            row for number, task in enumerate(json.loads(text), 1) for row in _rows(number, task)
        ]
    except (json.JSONDecodeError, AttributeError, LookupError, TypeError) as error:
        raise UserError(
            f"It is not a whole JSON or JSON-MIN export of Label Studio ({error})."
        ) from error


def _rows(number: int, task: Mapping[str, Any]) -> Iterator[Row]:
    where, data = f"Task {task.get('id', number)}", task.get("data", task)
    values = list(data.values())
    fields = {role: values[places[0]] for role, places in columns_of(list(data)).items()}
    row = Row(where, "", str(fields.get("path", "")), str(fields.get("id", "")))
    if "data" not in task:
        label = fields.get("label") or ""
        chosen = label["choices"] if isinstance(label, Mapping) else [str(label)]
        yield row._replace(label=_single(where, chosen), time=fields.get("time") or "")
    for annotation in task.get("annotations", ()):
        chosen = [x for part in annotation["result"] for x in part["value"].get("choices", ())]
        label = SKIP if annotation.get("was_cancelled") else _single(where, chosen)
        yield row._replace(label=label, time=annotation.get("updated_at") or "")


def _single(where: str, chosen: Sequence[str]) -> str:
    if len(chosen) > 1:
        raise UserError(f"{where} has several choices, {', '.join(chosen)}. An image takes one.")
    return "".join(chosen).strip()
