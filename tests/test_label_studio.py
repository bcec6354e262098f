"""Label Studio's import files and exports, in the forms that version 1.23 has."""

import csv
import io
import json
import urllib.parse
from xml.etree import ElementTree

import pytest
from PIL import Image

from campal_jax import UserError
from tests.photos import CLEAN
from tests.test_labeling import labels_of


def exports(tasks):
    """Two answers to the first task, one to the second, a skip, and a draft with a prediction."""

    def annotation(number, label):
        result = [{"type": "choices", "value": {"choices": [label]}}] if label else []
        stamp = f"2027-01-02T07:33:2{number}.5Z"
        return {"id": number, "result": result, "was_cancelled": not label, "updated_at": stamp}

    given = [[(1, "daisy"), (2, "rose")], [(3, "daisy")], [(4, "")], []]
    unused = {"drafts": [annotation(5, "rose")], "predictions": [annotation(6, "rose")]}
    full = [
        {"id": 90 + n, "data": task["data"], "annotations": [annotation(*x) for x in each]} | unused
        for n, (task, each) in enumerate(zip(tasks, given, strict=True))
    ]
    flat = [
        task["data"]
        | {"id": 90, "choice": label, "updated_at": annotation(number, "")["updated_at"]}
        for task, each in zip(tasks, given[:2], strict=False)
        for number, label in reversed(each)
    ]
    sheet = [list(flat[0]), *(row.values() for row in flat)]
    text = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in sheet)
    return {"full.json": json.dumps(full), "min.json": json.dumps(flat), "export.csv": text}


@pytest.mark.parametrize("name", ["full.json", "min.json", "export.csv"])
@pytest.mark.parametrize("ours", [True, False])
def test_label_studios_three_exports_agree(name, ours, take, project):
    project.query(100, classes=['a "<b>" & c'])
    tasks = json.loads((project.workdir / "label_studio/tasks.json").read_text())
    by_path = {task["data"]["path"]: task for task in tasks}
    tasks = [by_path[path] for path in reversed(CLEAN)]
    url = urllib.parse.urlsplit(tasks[1]["data"]["image"])
    assert urllib.parse.parse_qs(url.query) == {"d": ["photos/cat+dog é #1.png"]}
    choices = ElementTree.parse(project.workdir / "label_studio/config.xml").iter("Choice")
    assert [choice.get("value") for choice in choices] == ["daisy", "rose", 'a "<b>" & c']
    if not ours:
        tasks = [{"data": {"image": task["data"]["image"]}} for task in tasks]
    take(exports(tasks)[name], name)
    skip = {"b/x.png": None} if name == "full.json" else {}
    assert labels_of(project) == {"=1+1, <script>.png": "rose", "cat+dog é #1.png": "daisy"} | skip
    project.label({"cat+dog é #1.png": 0})
    assert take(exports(tasks)[name], f"later {name}") == 0
    assert labels_of(project)["cat+dog é #1.png"] == "0"


def full(image, *values, name="choice"):
    results = [{"from_name": name, "value": value} for value in values]
    return {"data": {"image": image}, "annotations": [{"result": results}]}


def flat(data, **controls):
    return data | {"id": 1} | controls | {"annotator": 1, "annotation_id": 1, "lead_time": 2.5}


def as_csv(record):
    cells = {k: x if isinstance(x, str) else json.dumps(x) for k, x in sorted(record.items())}
    csv.writer(text := io.StringIO()).writerows([cells, cells.values()])
    return text.getvalue()


LOCAL = "/data/local-files/?d=photos/cat%2Bdog%20%C3%A9%20%231.png"
TAXONOMY = {"taxonomy": [["flower", "rose"]]}


@pytest.mark.parametrize(
    "record",
    [
        full(LOCAL, {"choices": ["rose"]}, name="animal"),
        full(LOCAL, TAXONOMY, name="tree"),
        full(LOCAL, {"text": ["rose"]}, name="new_class"),
        full("/data/upload/3/0a1b2c3d-catdog_%C3%A9_1.png", {"choices": ["rose"]}),
        full("s3://bucket/photos/cat+dog é #1.png", {"choices": ["rose"]}),
        flat({"image": LOCAL}, animal="rose"),
        flat({"image": LOCAL}, tree=[TAXONOMY]),
        flat({"image": LOCAL, "label": "daisy"}, choice="rose"),
        flat({"image": LOCAL}, choice="", new_class="rose"),
        flat({"image": LOCAL, "path": "", "campal_id": ""}, choice="rose"),
        flat({"$undefined$": f"http://localhost:8080{LOCAL}"}, choice="rose"),
    ],
)
def test_any_control_that_names_a_class_and_any_source_of_tasks(record, take, project):
    forms = {"a.json": json.dumps([record])} | (
        {} if "data" in record else {"a.csv": as_csv(record)}
    )
    for name, text in forms.items():
        project.label({"cat+dog é #1.png": "daisy"})
        assert take(text, name) == 1
        assert labels_of(project) == {"cat+dog é #1.png": "rose"}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([full(LOCAL, {"x": 1, "rectanglelabels": ["rose"]})], "no class of the whole image"),
        ([full(LOCAL, {"choices": ["rose", "daisy"]})], "several choices"),
        ([full(LOCAL, TAXONOMY), full("a/x.png", {"taxonomy": [["wine", "rose"]]})], "wine > rose"),
        ([full(LOCAL, {"choices": [x]}, name=x) for x in ("kind", "blur")], "which of kind, blur"),
        ([flat({"image": LOCAL}, kind="rose", blur="yes")], "which of kind, blur"),
        ([full(LOCAL, {"choices": ["rose"]}, name=x) for x in ("choice", "kind")], "under kind"),
        ([flat({"image": LOCAL}, **{x: "rose"}) for x in ("choice", "kind")], "under kind"),
        ([{"data": {"image": LOCAL}}], "not a whole JSON"),
    ],
)
def test_an_export_with_other_answers_is_refused(records, message, take):
    with pytest.raises(UserError, match=message):
        take(json.dumps(records), "a.json")


def test_a_long_name_that_the_upload_cut_short(take, project, tmp_path):
    (tmp_path / "photos/a/x.png").rename(tmp_path / f"photos/{'long ' * 20}.png")
    image = f"/data/upload/4/bfbf12c0-{'long_' * 14}_T03GFmg.png"
    assert take(json.dumps([full(image, {"choices": ["rose"]})]), "a.json") == 1


def test_the_interface_needs_no_classes_and_a_tiff_comes_as_a_jpeg(project, tmp_path):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "photos/scan.tif")
    project.query(100)
    view = ElementTree.parse(project.workdir / "label_studio/config.xml").getroot()
    assert [control.tag for control in view] == ["Image", "TextArea"]
    tasks = json.loads((project.workdir / "label_studio/tasks.json").read_text())
    inline = [x["data"]["path"] for x in tasks if x["data"]["image"].startswith("data:image/jpeg")]
    assert inline == ["scan.tif"]
