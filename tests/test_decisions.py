"""Which picture an answer is for, and which of several answers stands."""

import csv
import hashlib
import json
import os
import time

import openpyxl
import pytest

from campal_jax import UserError
from campal_jax.labeling.log import Log
from campal_jax.labeling.rows import iso
from tests.test_labeling import answer, labels_of, rows_of


def save(path, rows, shift=0):
    """Writes rows as a CSV that was saved `shift` seconds from now."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    os.utime(path, (time.time() + shift,) * 2)
    return path


@pytest.fixture
def swap(tmp_path):
    def swap(first, second):
        a, b, spare = (tmp_path / "photos" / name for name in (first, second, "spare"))
        for old, new in ((a, spare), (b, a), (spare, b)):
            old.rename(new)

    return swap


def by_content(project, *names):
    """The label of the picture that each of these files holds now."""
    contents = ((project.workdir.parent / "photos" / name).read_bytes() for name in names)
    return [Log.read(project.workdir).labels.get(hashlib.sha256(x).hexdigest()) for x in contents]


def filled(project, columns=("path", "label", "campal_sha256")):
    rows = zip(rows_of(project.workdir / "query.csv"), ("daisy", "rose"), strict=True)
    return [{name: (row | {"label": label})[name] for name in columns} for row, label in rows]


@pytest.mark.parametrize("columns", [("path", "label", "campal_sha256"), ("path", "label")])
@pytest.mark.parametrize("queried_again", [False, True])
def test_answers_given_before_a_swap_stay_with_their_pictures(
    columns, queried_again, project, swap, tmp_path
):
    first, second = project.query(2)
    sheet = save(tmp_path / "answers.csv", filled(project, columns), -5)
    swap(first, second)
    if queried_again:
        project.query(2)
    project.label(sheet)
    assert by_content(project, second, first) == ["daisy", "rose"]


@pytest.mark.parametrize("columns", [("path", "label", "campal_sha256"), ("path", "label")])
def test_answers_given_after_a_swap_are_refused_until_the_next_query(columns, project, swap):
    first, second = project.query(2)
    swap(first, second)
    sheet = save(project.workdir / "query.csv", filled(project, columns), 5)
    for attempt in (lambda: project.label(sheet), project.query):
        with pytest.raises(UserError, match="different picture") as refusal:
            attempt()
        assert "Run label" not in str(refusal.value)
    sheet.unlink()
    assert project.query(2) == [second, first]
    project.label(save(sheet, filled(project, columns), 5))
    assert by_content(project, second, first) == ["daisy", "rose"]


def test_a_taken_file_saved_again_does_not_label_the_paths_new_pictures(project, swap, tmp_path):
    first, second = project.query(2)
    rows = filled(project, ("path", "label"))
    project.label(save(tmp_path / "answers.csv", rows))
    swap(first, second)
    project.query(2)
    with pytest.raises(UserError, match="gave that answer before"):
        project.label(save(tmp_path / "answers.csv", rows, 5))


def test_answers_about_files_never_asked_are_refused_after_a_swap(project, swap, tmp_path):
    project.status()
    rows = [{"path": "0_000.png", "label": "daisy"}]
    swap("0_000.png", "0_001.png")
    with pytest.raises(UserError, match="renamed after this answer was saved"):
        project.label(save(tmp_path / "answers.csv", rows, -5))
    assert project.label(save(tmp_path / "answers.csv", rows, 5)) == 1


def test_the_page_shows_its_pictures_so_renaming_cannot_confuse_it(project, swap, tmp_path):
    first, second = project.query(2)
    rows = [
        {"path": x["path"], "label": x["label"], "campal_id": x["campal_sha256"]}
        for x in filled(project)
    ]
    swap(first, second)
    project.label(save(tmp_path / "answers.csv", rows, 5))
    assert by_content(project, second, first) == ["daisy", "rose"]


@pytest.mark.parametrize("column", ["campal_sha256", "campal_id"])
def test_columns_that_were_sorted_apart_are_refused(column, project, tmp_path):
    project.query(2)
    rows = filled(project)
    mixed = [
        {"path": row["path"], "label": row["label"], column: other["campal_sha256"]}
        for row, other in zip(rows, reversed(rows), strict=True)
    ]
    with pytest.raises(UserError, match="different picture"):
        project.label(save(tmp_path / "answers.csv", mixed, 5))


def export(*answers):
    """The full JSON of answers to a/x.png, each given so many seconds from now."""
    annotations = [
        {"result": [{"value": {"choices": [label]}}], "updated_at": iso(NOW + shift)}
        for label, shift in answers
    ]
    return json.dumps([{"data": {"image": "a/x.png"}, "annotations": annotations}]), "e.json"


def sheet(name, *labels):
    rows = zip(("a/x.png", "b/x.png", "0_010.png"), labels, strict=False)
    return "\n".join(["path,label", *map(",".join, rows)]), name


NOW, DAY = time.time(), 86_400
STORIES = {
    "an export repeats what a sheet gave and another corrected": (
        [sheet("a.csv", "daisy"), export(("daisy", -DAY)), sheet("b.csv", "rose")],
        export(("daisy", -DAY)),
        "rose",
    ),
    "an older export follows a newer": ([export(("rose", -9))], export(("daisy", -DAY)), "rose"),
    "an export from between a label and its confirmation": (
        [export(("rose", -3 * DAY)), export(("rose", -DAY))],
        export(("daisy", -2 * DAY)),
        "rose",
    ),
    "a server whose clock is ahead": (
        [export(("daisy", DAY)), sheet("a.csv", "rose")],
        export(("daisy", DAY)),
        "rose",
    ),
    "a later answer in an export": ([sheet("a.csv", "rose")], export(("daisy", DAY)), "daisy"),
    "an export edited by hand": ([export(("rose", -DAY))], export(("daisy", -DAY)), "daisy"),
    "a sheet is filled further": (
        [sheet("a.csv", "daisy"), sheet("b.csv", "rose")],
        sheet("a.csv", "daisy", "daisy"),
        "rose",
    ),
    "a sheet is saved under another name": (
        [sheet("a.csv", "daisy", "daisy"), sheet("b.csv", "rose")],
        sheet("copy.csv", "daisy", "daisy", "rose"),
        "rose",
    ),
    "a sheet is filled further under another name": (
        [sheet("a.csv", "daisy"), sheet("b.csv", "rose")],
        sheet("copy.csv", "daisy", "rose"),
        "rose",
    ),
    "changed back in the same sheet": (
        [sheet("a.csv", "daisy", "daisy"), sheet("a.csv", "rose", "daisy")],
        sheet("a.csv", "daisy", "daisy"),
        "daisy",
    ),
    "changed back in a file of its own": (
        [sheet("a.csv", "daisy", "daisy"), sheet("b.csv", "rose")],
        sheet("c.csv", "daisy"),
        "daisy",
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_latest_decision_stands(story, take, project, capsys):
    earlier, last, label = STORIES[story]
    for file in (*earlier, last):
        take(*file)
    assert labels_of(project)["a/x.png"] == label
    assert ("Kept a/x.png as rose, not daisy" in capsys.readouterr().out) == (label == "rose")


def test_a_file_that_changed_nothing_undoes_nothing_when_taken_again(take, project, tmp_path):
    for file in (sheet("a.csv", "daisy"), sheet("b.csv", "daisy"), sheet("c.csv", "rose")):
        take(*file)
    assert project.label(tmp_path / "b.csv") == 0


def test_only_changed_and_confirmed_predictions_become_labels(project, truth, tmp_path):
    given = answer(project, truth, 9)
    project.predict(out := tmp_path / "predictions.csv")
    project.label({given[0]: "tulip"})
    assert project.label(out) == 0
    rows = rows_of(out)
    changed, confirmed, *_ = (row for row in rows if row["source"] == "model")
    changed["label"], confirmed["source"] = "tulip", "Person"
    save(out, rows)
    with pytest.raises(UserError, match="not been taken"):
        project.predict(out)
    assert project.label(out) == 2
    labels = labels_of(project)
    assert (len(labels), labels[given[0]], labels[changed["path"]]) == (11, "tulip", "tulip")
    project.predict(out)
    for dropped, message in (("guess", "no guess to tell"), ("source", "a model's predictions")):
        rows = [{k: x for k, x in row.items() if k != dropped} for row in rows_of(out)]
        with pytest.raises(UserError, match=message):
            project.label(save(tmp_path / "cut.csv", rows))


def test_predictions_as_a_workbook(project, truth, tmp_path):
    answer(project, truth, 9)
    for _ in range(2):
        project.predict(out := tmp_path / "predictions.xlsx")
    book = openpyxl.load_workbook(out)
    row = next(row for row in book["labels"].rows if row[3].value == "model")
    row[1].value = "tulip"
    book.save(out)
    assert project.label(out) == 1
    assert labels_of(project)[row[0].value] == "tulip"
    with pytest.raises(UserError, match="holds no predictions"):
        project.predict(project.workdir / "query.xlsx")
