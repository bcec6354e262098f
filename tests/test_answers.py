"""Files of answers, as spreadsheets and Label Studio save them."""

import csv
import json
import shutil
import urllib.parse
from xml.etree import ElementTree

import pytest

from campal_jax import Project, UserError
from campal_jax.labeling.log import Log
from tests.test_labeling import labels_of, rows_of

CLEAN = {
    "a/x.png": "daisy",
    "b/x.png": "rose",
    "cat+dog é #1.png": "rose",
    "=1+1, <script>.png": "=iris",
}
ODD = '"=1+1, <script>.png"'


@pytest.fixture
def take(project, truth, tmp_path):
    for old, new in zip(truth, CLEAN, strict=False):
        (tmp_path / "photos" / new).parent.mkdir(exist_ok=True)
        (tmp_path / "photos" / old).rename(tmp_path / "photos" / new)
    project.label({}, classes=["daisy", "rose"])

    def take(text, name="answers.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Project(project.workdir).label(tmp_path / name, **options)

    return take


@pytest.mark.parametrize(
    "text",
    [
        f"path,label\na/x.png,daisy\nb/x.png,rose\ncat+dog é #1.png,rose\n{ODD},=iris",
        "\ufeffpath;label\r\na/x.png;daisy\r\n;\r\nb/x.png;rose\r\ncat+dog é #1.png;rose\r\n"
        "./=1+1, <script>.png;'=iris\r\n\r\n",
        "My flowers\t\n\nNote\t LABEL \tPath\n1\t Daisy\ta\\x.png \n\tROSE\t.\\B\\X.PNG\n"
        "\trose\tcat+dog e\u0301 #1.png\n\t=iris\t'=1+1, <script>.png\n\t\t0_010.png\n",
        "sep=,\rfilename, class,,\rC:\\photos\\a\\x.png, daisy,,\r/home/photos/b/x.png, rose\r"
        f"filename, class,,\rcat+dog é #1.png, rose\r{ODD}, =iris\r",
    ],
)
def test_a_spreadsheets_file_equals_the_clean_one(text, take, project):
    assert take(text) == 4
    assert labels_of(project) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.png,rose", "Row 3: 'x.png' could be a/x.png or b/x.png"),
        ("c/y.png,rose", "Row 3: There is no image 'c/y.png'"),
        ("a/0_010.png,rose", "Row 3: There is no image"),
        ("b/x.png,\x1b[32mtulip", "control character"),
        (",rose", "Row 3: It has a label but no path"),
        ("b/x.png,dasiy", "Row 3: 'dasiy' is a new class, but close to 'daisy'"),
        ("b/x.png,skipp", "close to 'skip'"),
        ("b/x.png,tulip\n0_010.png,tulips\n0_011.png,tulips", "Row 3: 'tulip' is a new class"),
        ("b/x.png,rose,daisy", "Row 3 has more cells"),
        ('b/x.png,"rose\n0_010.png,daisy', "stray quote"),
        ("a/x.png,rose", "same picture, labeled"),
        ("b/x.png," + "x" * 300, "right column"),
    ],
)
def test_one_bad_row_and_nothing_is_written(text, message, take, project):
    before = (project.workdir / "labels.jsonl").read_bytes()
    with pytest.raises(UserError, match=message):
        take(f"path,label\na/x.png,daisy\n{text}\n")
    assert (project.workdir / "labels.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a/x.png,daisy", "a.csv", "no header row"),
        ("path,label\né.png,x".encode("cp1252"), "a.csv", "CSV UTF-8"),
        ("path,label,label\na/x.png,rose,daisy", "a.csv", "two columns"),
        ("campal_id,label\n" + "0" * 64 + ",rose", "a.csv", "is not in"),
        ('[{"id": 1, "data"', "a.json", "not a whole JSON"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(content, name, message, take):
    with pytest.raises(UserError, match=message):
        take(content, name)


def test_new_classes_are_announced_and_near_misses_can_be_confirmed(take, project, capsys):
    take("path,label\na/x.png,type 1\nb/x.png,type 2\n0_010.png,roses", classes=["roses"])
    assert capsys.readouterr().out.count("New class: ") == 3
    assert Log.read(project.workdir).classes == ["daisy", "rose", "roses", "type 1", "type 2"]


def test_similar_classes_that_one_file_uses_often_need_no_confirming(take):
    rows = (f"0_0{number}.png,{'wo' * (number % 2)}man" for number in range(10, 16))
    assert take("\n".join(["path,label", *rows])) == 6


def test_a_correction_wins_and_the_old_file_cannot_undo_it(take, project, tmp_path):
    take("path,label\na/x.png,daisy\nb/x.png,rose", "first.csv")
    log = project.workdir / "labels.jsonl"
    before = log.read_bytes()
    assert (project.label(tmp_path / "first.csv"), log.read_bytes()) == (0, before)
    assert take("path,label\na/x.png,rose\nb/x.png,skip") == 1
    assert project.label(tmp_path / "first.csv") == 0
    assert labels_of(project) == {"a/x.png": "rose", "b/x.png": "rose"}
    assert log.read_text().count('"a/x.png"') == 2


def test_identical_files_are_asked_once_and_their_conflict_is_reported(take, project, tmp_path):
    shutil.copy(tmp_path / "photos/a/x.png", tmp_path / "photos/copy.png")
    assert len(project.query(100)) == 60
    with pytest.raises(UserError, match=r"a/x\.png.*copy\.png.*same picture"):
        take("path,label\na/x.png,daisy\ncopy.png,rose")


def test_odd_names_stay_text_and_come_back(take, project, tmp_path):
    project.query(100)
    cells = [row["path"] for row in rows_of(project.workdir / "query.csv")]
    assert "./=1+1, <script>.png" in cells
    assert "<script>.png" not in (project.workdir / "query.html").read_text("utf-8")
    with (tmp_path / "filled.csv").open("w", encoding="utf-8", newline="") as file:
        rows = ((cell, CLEAN.get(cell.removeprefix("./"), "")) for cell in cells)
        csv.writer(file).writerows([("path", "label"), *rows])
    project.label(tmp_path / "filled.csv")
    assert labels_of(project) == CLEAN
    project.predict(tmp_path / "out.csv")
    assert '"./=1+1, <script>.png",\'=iris,1.0' in (tmp_path / "out.csv").read_text("utf-8")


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
