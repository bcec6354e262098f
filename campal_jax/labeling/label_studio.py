"""Label Studio: tasks to import there, and its JSON, JSON-MIN and CSV exports."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

from campal_jax.errors import UserError
from campal_jax.labeling.classes import SKIP
from campal_jax.labeling.log import Question
from campal_jax.labeling.rows import PATH_COLUMNS, Reading, Row, column_name, find_columns

_LOCAL_FILES = "/data/local-files/?d="
# The controls of our labeling interface.
_CHOICE, _NEW_CLASS = "choice", "new_class"
_NO_CONTROLS = (
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"),
    *("$undefined$", "campal_id", *PATH_COLUMNS),
)


def tasks(questions: Sequence[Question], folder_name: str, previews: Mapping[str, str]) -> bytes:
    """The import file, for a server whose document root is the parent of the image folder.

    `previews` holds, by id, the data URLs of those pictures that a browser cannot show.
    """

    def data(question: Question) -> dict[str, str]:
        path = urllib.parse.quote(f"{folder_name}/{question.path}", errors="surrogateescape")
        image = previews.get(question.id, _LOCAL_FILES + path)
        # Only what is inside `data` survives every export.
        return {"image": image, "path": question.path, "campal_id": question.id}

    return json.dumps([{"data": data(question)} for question in questions], indent=1).encode()


def labeling_config(classes: Sequence[str]) -> bytes:
    """The labeling interface: the classes to choose from, if any, and a field for a new one."""
    choices = [f"  <Choice value={quoteattr(name)}/>" for name in classes]
    parts = [
        '<Image name="image" value="$image"/>',
        *(
            [f'<Choices name="{_CHOICE}" toName="image">', *choices, "</Choices>"]
            if classes
            else []
        ),
        f'<TextArea name="{_NEW_CLASS}" toName="image" placeholder="New class"/>',
    ]
    return "\n  ".join(["<View>", *parts]).encode(errors="replace") + b"\n</View>\n"


def file_of(url: str) -> str:
    """The path in an address at which Label Studio serves a file. Other text stays as it is."""
    if match := re.search(r"/data/local-files/?\?d=(.*)", url):
        return urllib.parse.unquote(match[1])
    if re.match(r"https?://|/data/upload/", url):
        url = urllib.parse.unquote(urllib.parse.urlsplit(url).path)
    return re.sub(r"^(.*/)?upload/\d+/[0-9a-f]{8}-", "", url)


def read_export(text: str) -> Reading:
    """Every answer and skip of a JSON or JSON-MIN export. Drafts and predictions are no answers."""
    try:
        found = [(f"Task {x.get('id', n)}", x) for n, x in enumerate(json.loads(text), 1)]
        is_full = any("annotations" in task or "data" in task for _, task in found)
        return Reading(_read_full(found) if is_full else read_flat(found))
    except (json.JSONDecodeError, AttributeError, LookupError, TypeError) as error:
        raise UserError(
            f"It is not a whole JSON or JSON-MIN export of Label Studio ({error!r})."
        ) from error


def _read_full(found: Sequence[tuple[str, Mapping[str, Any]]]) -> list[Row]:
    def results(annotation: Mapping[str, Any]) -> list[Any]:
        return [] if annotation.get("was_cancelled") else annotation["result"]

    parts = [part for _, task in found for x in task["annotations"] for part in results(x)]
    names = {part.get("from_name", _CHOICE): part["value"] for part in parts}
    classifying = [name for name, value in names.items() if {"choices", "taxonomy"} & set(value)]
    controls = _controls(names, classifying or list(names))
    leaves: dict[str, Any] = {}
    rows = []
    for where, task in found:
        question = _question(where, task["data"])
        for annotation in task["annotations"]:
            values = [(x.get("from_name", _CHOICE), x["value"]) for x in results(annotation)]
            label = _label(where, [value for name, value in values if name in controls], leaves)
            _require_no_other(where, label, [name for name, _ in values if name not in controls])
            label = SKIP if annotation.get("was_cancelled") else label
            time = annotation.get("updated_at") or annotation.get("created_at") or ""
            rows.append(question._replace(label=label, time=time))
        rows += [] if task["annotations"] else [question]
    return rows


def read_flat(found: Sequence[tuple[str, Mapping[str, Any]]]) -> list[Row]:
    """The answers of a JSON-MIN or CSV export, where each control is a field beside the data."""
    candidates: dict[str, None] = {}
    for _, record in found:
        names = list(record)
        # JSON-MIN puts the controls between these two. A CSV's columns are sorted.
        if "id" in names and "annotator" in names[names.index("id") :]:
            names = names[names.index("id") : names.index("annotator")]
        candidates |= dict.fromkeys(name for name in names if name not in _NO_CONTROLS)
    usual = find_columns(list(map(column_name, candidates)), lambda _: "").get("label")
    controls = _controls(
        candidates, [n for n in candidates if column_name(n) == usual] or candidates
    )
    leaves: dict[str, Any] = {}
    rows = [
        _question(where, record)._replace(
            label=_label(where, [_parsed(record.get(name)) for name in controls], leaves),
            time=str(record.get("updated_at") or ""),
        )
        for where, record in found
    ]
    # A field that labeled tasks have too is their data, and no control that took over.
    data = {k for row, (_, x) in zip(rows, found, strict=True) if row.label for k in x if x[k]}
    for row, (_, record) in zip(rows, found, strict=True):
        others = [name for name in candidates if record.get(name) and name not in data]
        _require_no_other(row.where, row.label, others)
    return rows


def _require_no_other(where: str, label: str, others: Sequence[str]) -> None:
    if others and not label:
        raise UserError(
            f"{where} has no label, but an answer under {others[0]}. If that control holds labels "
            f"too, name it {_CHOICE}. Otherwise give the task a class."
        )


def _controls(present: Collection[str], likely: Collection[str]) -> list[str]:
    """Those whose values are labels: ours, or else the only likely one."""
    if ours := [name for name in (_CHOICE, _NEW_CLASS) if name in present]:
        return ours
    if len(likely) > 1:
        raise UserError(
            f"Cannot tell which of {', '.join(likely)} holds the labels. Name that control or "
            f"column {_CHOICE}."
        )
    return list(likely)


def _question(where: str, data: Mapping[str, Any]) -> Row:
    """The image of a task. One from a synced storage has no values in the columns of ours."""
    values = {column_name(name): str(value) for name, value in data.items() if value}
    columns = find_columns(list(values), list(values.values()).__getitem__)
    row = Row(where, "", *(values.get(columns.get(role, ""), "") for role in ("path", "shown")))
    # The server then showed whatever lay at that path.
    is_by_path = _LOCAL_FILES in str(data.get("image"))[:300]
    return row._replace(shown="", asked=row.shown) if is_by_path else row


def _parsed(cell: Any) -> Any:
    """A CSV export has JSON in the cells that hold more than one name."""
    if isinstance(cell, str) and cell.startswith(("[{", '{"', '["')):
        with contextlib.suppress(json.JSONDecodeError):
            return json.loads(cell)
    return cell


def _label(where: str, values: Sequence[Any], leaves: dict[str, Any]) -> str:
    chosen = list(dict.fromkeys(filter(None, _names(where, list(values), leaves))))
    if len(chosen) > 1:
        raise UserError(f"{where} has several choices, {', '.join(chosen)}. An image takes one.")
    return "".join(chosen)


def _names(where: str, value: Any, leaves: dict[str, Any]) -> list[str]:
    """The class names in a control's value. `leaves` remembers the branch of each taxonomy leaf."""
    if isinstance(value, list):
        return [name for item in value for name in _names(where, item, leaves)]
    if not isinstance(value, Mapping):
        return [] if value is None else [str(value).strip()]
    if "taxonomy" in value:
        for branch in value["taxonomy"]:
            if (other := leaves.setdefault(branch[-1], branch)) != branch:
                raise UserError(
                    f"{where}: the taxonomy has both {' > '.join(other)} and {' > '.join(branch)}. "
                    "A class is named by its last part, so give those different names."
                )
        return [branch[-1] for branch in value["taxonomy"]]
    if not {"choices", "text"} & set(value):
        raise UserError(
            f"{where} has an answer with {', '.join(value)}, which is no class of the whole image. "
            "Label with Choices or a Taxonomy."
        )
    return _names(where, value.get("choices", value.get("text")), leaves)
