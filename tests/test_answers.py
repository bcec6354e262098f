"""Files of answers, as spreadsheets save them."""

import contextlib
import csv
import datetime
import shutil

import openpyxl
import pytest

from campal_jax import UserError
from campal_jax.data.folder import Entry, Folder
from campal_jax.labeling import finder
from campal_jax.labeling.log import Log
from campal_jax.labeling.rows import Row
from tests.photos import CLEAN
from tests.test_labeling import labels_of, rows_of

ODD = '"=1+1, <script>.png"'


@pytest.mark.parametrize(
    "text",
    [
        f"path,label\na/x.png,daisy\nb/x.png,rose\ncat+dog é #1.png,rose\n{ODD},=iris",
        "\ufeffpath;label\r\na/x.png;daisy\r\n;\r\nb/x.png;rose\r\ncat+dog é #1.png;rose\r\n"
        "./=1+1, <script>.png;'=iris\r\n\r\n",
        "My flowers\t\n\nNote\t LABEL \tPath\n1\t Daisy\ta\\x.png \n\tROSE\t.\\B\\X.PNG\n"
        "\trose\tcat+dog e\u0301 #1.png\n\t=iris\t'=1+1, <script>.png\n\t\t0_010.png\n",
        'path,label,note\na/x.png,daisy,"two\nlines, or so"\nb/x.png,rose\nTotal: 4\n'
        f"cat+dog é #1.png,ro\u200bse\n{ODD},=iris",
        'id,label\na/x,daisy\nb/x,rose\ncat+dog é #1,rose\n"=1+1, <script>",=iris',
        f"id,Photo,label\n0_010,a/x.png,daisy\n1,b/x.png,rose\n2,cat+dog é #1.png,rose\n"
        f"3,{ODD},=iris",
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
        ("b/x.png;rose\n0_010.png;rose", "Row 3, 'b/x.png;rose', has another separator"),
        ("b/x.png\trose", "another separator"),
        ("b/x.png rose", "another separator"),
        ('b/x.png,"\n0_010.png,"', "Row 3 has a label of several lines"),
        ('b/x.png,"', "ditto"),
        *((f"b/x.png,{mark}", "Row 3: .* no answer") for mark in ("〃", "''", "^", "ditto", "-")),
        *((f"b/x.png,{word}", "no answer") for word in ("NA", "nan", "#N/A", "None", "no_label")),
        *((f"b/x.png,{word}", "CSV UTF-8") for word in ("caf?", "cafÃ©", "çŒ«", "caf√©")),
        *((f"b/x.png,{word}", "a program") for word in ("-1", "#REF!", "01/02/2027", "1.2E+11")),
        ("b/x.png,rose/daisy", "takes one label"),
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
        ('path,label,note\na/x.png,rose,"big\nb/x.png,rose,', "a.csv", "Row 2 has a quote"),
        ('path,label,note\na/x.png,rose,"big\nb/x.png,rose,5"', "a.csv", "Row 2 has a quote"),
        ("a/x.png,rose\npath,label\nb/x.png,rose", "a.csv", "Row 1 names .* above the header"),
        ("path,label,class\na/x.png,,rose", "a.csv", "something under class"),
        ("path,label,campal_sha256\na/x.png,,rose", "a.csv", "where the picture's id belongs"),
        (f"path,label,campal_sha256;\na/x.png,,{'0' * 64};rose", "a.csv", "one column"),
        ("path,label,confidence\na/x.png,rose,1.0", "a.csv", "a model's predictions"),
        ("path,label", "a.xlsx", "not a whole .xlsx"),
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


def test_rows_without_a_label_are_named(take, capsys):
    take("path,label\na/x.png,daisy\nb/x.png,\nnonsense")
    assert "2 rows have no label: Row 3, Row 4" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ship", "skin", "unknown", "other", "Ärmel", "猫", "7"])
def test_ordinary_new_classes_are_taken(name, take, project):
    take(f"path,label\na/x.png,{name}")
    assert labels_of(project) == {"a/x.png": name}


def test_retyped_numbers_mean_their_class_and_retyped_dates_are_refused(take, project):
    project.label({}, classes=["007", "1", "3-4", "NA"])
    take("path,label\na/x.png,7\nb/x.png,1.0\n0_010.png,NA\n0_011.png,5-6")
    assert list(labels_of(project).values()) == ["007", "1", "NA", "5-6"]
    with pytest.raises(UserError, match="a program put there"):
        take("path,label\n0_012.png,04-Mar")


@pytest.mark.parametrize("classes", [["A", "a"], ["Rose"], ["1", "01"], "cat,dog"])
def test_declared_classes_never_merge(classes, take, project):
    with pytest.raises(UserError, match=r"differ only in|a list of names"):
        project.label({}, classes=classes)


def test_the_work_of_matching_does_not_grow_with_namesakes(tmp_path, monkeypatch):
    entries = {f"scans/{n}/image.png": Entry("", f"{n:064x}") for n in range(2000)}
    find = finder.Finder(Folder(tmp_path, entries, {}), Log(tmp_path)).find
    calls, folded = [], finder._folded
    monkeypatch.setattr(finder, "_folded", lambda text: calls.append(text) or folded(text))
    for n in range(2000):
        assert find(Row("", "x", f"{n}\\IMAGE.png"), 0)[0] == f"{n:064x}"
    assert len(calls) < 10 * 2000


def edit_workbook(path, labels):
    book = openpyxl.load_workbook(path)
    for row in book["labels"].iter_rows(min_row=2):
        row[1].value = labels.get(row[0].value.removeprefix("./"))
        row[1].data_type = "s" if isinstance(row[1].value, str) else "n"
    book.save(path)
    return book


def test_the_workbook_has_text_cells_and_a_drop_down_and_comes_back(take, project):
    project.query(100, classes=["007", "=iris", "a, b"])
    path = project.workdir / "query.xlsx"
    book = openpyxl.load_workbook(path)
    (rule,) = book["labels"].data_validations.dataValidation
    assert ("B61" in rule.sqref, rule.formula1) == (True, "classes!$A$1:$A$6")
    listed = [cell.value for (cell,) in book["classes"].rows]
    assert listed == ["daisy", "rose", "007", "=iris", "a, b", "skip"]
    cells = [cell for sheet in book for row in sheet.rows for cell in row]
    assert {(cell.number_format, cell.data_type == "f") for cell in cells} == {("@", False)}
    edit_workbook(path, CLEAN | {"0_010.png": 7})
    with pytest.raises(UserError, match=r"query\.xlsx holds answers"):
        project.query()
    assert project.label(path) == 5
    assert labels_of(project) == CLEAN | {"0_010.png": "007"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["path", "label"], ["b/x.png", "rose"]], None),
        ([["b/x.png", "rose"]], "Sheet 'more', row 1 names 'b/x.png', but lies under no header"),
        ([["path", "label"], ["b/x.png", "=Sheet!B2"]], "B2 has a formula that was never"),
        ([["path", "label"], ["b/x.png", datetime.date(2027, 1, 2)]], "a date"),
    ],
)
def test_every_sheet_of_a_workbook_is_taken_or_named(rows, message, take, project, tmp_path):
    book = openpyxl.Workbook()
    for sheet, content in (
        (book.active, [["path", "label"], ["a/x.png", "daisy"]]),
        (book.create_sheet("more"), rows),
    ):
        for row in content:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(UserError, match=message) if message else contextlib.nullcontext():
        project.label(tmp_path / "book.xlsx")
    assert len(labels_of(project)) == (0 if message else 2)
