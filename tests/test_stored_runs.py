"""A workdir of every released format must open in every later release. Never regenerate one."""

import shutil

import numpy as np
import pytest

import campal_jax
from tests.support import ROOT, read_metrics, run, stripes, tiny_config


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").iterdir()), ids=lambda p: p.name)
def test_its_model_loads_and_its_run_continues(stored, npz, tmp_path):
    workdir, data = shutil.copytree(stored, tmp_path / "run"), stripes()
    before = read_metrics(workdir)
    logits = campal_jax.load_model(workdir)(data["x_test"]).logits
    np.testing.assert_allclose(logits, np.load(workdir / "test_logits.npy"), atol=1e-3)
    history = run(tiny_config(npz), workdir)
    assert history[:2] == before
    assert history[2]["added"] == before[1]["queried"]
