"""`query.html` in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.test_labeling import labels_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium; see .ci/run")
def test_keys_skip_undo_a_new_class_a_reload_and_the_download(project, tmp_path):
    for path in list((tmp_path / "photos").iterdir()):
        path.rename(path.with_name(f'=<img src=x onerror=alert(1)> "é" {path.name}'))
    paths, odd = project.query(6, classes=["daisy", "</script><b>rose"]), '=new, "one"'
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        trouble = []
        for event in ("dialog", "pageerror", "requestfailed"):
            page.on(event, lambda found: trouble.append(found))
        page.goto((project.workdir / "query.html").as_uri())
        assert page.evaluate("document.getElementById('picture').naturalHeight") == 30
        for key in ("1", "2", "2", "Backspace", "Space", "+"):
            page.keyboard.press(key)
        page.keyboard.type(f"{odd}\n")
        page.reload()
        assert page.text_content("#count") == "4 of 6"
        assert page.text_content("#path").endswith(paths[4])
        page.keyboard.press("3")
        page.locator("#strip button").first.click()
        page.locator("#classes button").nth(1).click()
        page.click("#undo")
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(tmp_path / "answers.csv")
    assert not trouble
    project.label(tmp_path / "answers.csv")
    labels = ["daisy", "</script><b>rose", None, odd, odd]
    assert labels_of(project) == dict(zip(paths, labels, strict=False))
    # A later download repeats the answer that has been corrected meanwhile.
    project.label({paths[0]: odd})
    project.label(shutil.copy(tmp_path / "answers.csv", tmp_path / "answers (1).csv"))
    assert labels_of(project)[paths[0]] == odd
    assert project.query(1) == paths[5:]
