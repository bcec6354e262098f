"""Results of two versions of a user's piece are never mixed."""

import importlib
import sys

import pytest

import campal_jax
from campal_jax import UserError
from campal_jax.config.source_code import fingerprint
from tests.support import PLAIN, run, tiny_config

MAIN = '''
import numpy
from own_helpers import POWER, sharpen
import own_table
SCALE = 2
def other(x): return x
def score(logits):
    """Doubt."""
    return -sharpen(logits * SCALE).max(-1) ** POWER * own_table.SIGN
'''
FILES = {
    "own_main": MAIN,
    "own_helpers": "POWER = 1\nUNUSED = 3\ndef sharpen(x): return x + 4",
    "own_table": "SIGN = 5",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return fingerprint("own_main:score")

    return write


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        (".max(", ".min(", True),
        ("SCALE = 2", "SCALE = 7", True),
        ("POWER = 1", "POWER = 7", True),
        ("x + 4", "x + 7", True),
        ("SIGN = 5", "SIGN = 7", True),
        ("Doubt", "How unsure it is", False),
        ("SCALE = 2", "SCALE  =  2  # Tuned.", False),
        ("def other(x)", "def another(x, y)", False),
        ("UNUSED = 3", "UNUSED = 7", False),
        ("import numpy", "import numpy, os", False),
    ],
)
def test_only_code_that_the_piece_uses_counts(old, new, matters, write):
    assert (write() != write(old, new)) == matters


def test_an_edited_piece_extends_no_run_and_joins_no_mean(write, npz, tmp_path, no_figures):
    changes = PLAIN | {"strategy.name": "own_main:score", "budget.cycles": 1}
    write()
    run(tiny_config(npz, changes), tmp_path / "runs/0")
    write(".max(", ".min(")
    with pytest.raises(UserError, match="another version of own_main:score"):
        run(tiny_config(npz, changes | {"budget.cycles": 2}), tmp_path / "runs/0")
    run(tiny_config(npz, changes | {"seed": 1}), tmp_path / "runs/1")
    assert "1 is left out: its code" in campal_jax.write_report(tmp_path / "runs").read_text()
