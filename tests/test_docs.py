import dataclasses
import re

import pytest

from campal_jax import settings
from tests.support import ROOT


@pytest.mark.parametrize("page", ["library.md", "data.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


def test_every_config_key_is_listed_with_its_value():
    text = (ROOT / "docs/runs.md").read_text("utf-8")
    table = text.split("## Config keys")[1].split("##")[0]
    listed = dict(re.findall(r"^\| `([\w.]+)` \| ?([^|]*?) ?\|", table, re.M))
    assert list(listed) == list(settings.flatten(dataclasses.asdict(settings.Settings())))
    del listed["augment.operators"]
    assert settings.changed(settings.Settings(), listed) == settings.Settings()
