import os
import shutil
import tempfile

import chex  # noqa: F401 (defines the flag below)
import hypothesis
import jax
import numpy as np
import pytest
from absl.flags import FLAGS

from campal_jax import Project, get_config
from campal_jax.config.recipes import to_settings
from campal_jax.labeling.setup import Setup
from campal_jax.models.frozen_features import FrozenFeatures
from tests.photos import CLEAN, write_photos, write_small_dinov2
from tests.support import stripes, tiny_config

# chex would skip its pmap variants on a single device.
FLAGS.chex_skip_pmap_variant_if_single_device = False
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Compiling is most of the suite's time, so its processes share a cache for this one run."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    folder = tempfile.mkdtemp()
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    for name, value in {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0.15,
        "jax_compilation_cache_max_size": 2**33,  # A limit makes JAX lock the folder.
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture
def npz(tmp_path):
    path = tmp_path / "stripes.npz"
    np.savez(path, **stripes())
    return path


@pytest.fixture
def config(npz):
    return tiny_config(npz)


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """The config values of a frozen backbone that needs no download."""
    return write_small_dinov2(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def embedded(monkeypatch):
    """Gains the number of images each time that a frozen backbone runs."""
    counts, embed = [], FrozenFeatures._embed
    monkeypatch.setattr(FrozenFeatures, "_embed", lambda *a: counts.append(len(a[-1])) or embed(*a))
    return counts


@pytest.fixture
def truth(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def project(truth, small_backbone, tmp_path):
    """A project on the photos, with no question asked yet."""
    settings = to_settings(get_config("photos"), small_backbone)
    Setup(tmp_path / "photos", settings).save(tmp_path / "project")
    return Project(tmp_path / "project", verbose=False)


@pytest.fixture
def take(project, truth, tmp_path):
    """Gives the project a file with this content. It knows daisy and rose."""
    for old, new in zip(truth, CLEAN, strict=False):
        (tmp_path / "photos" / new).parent.mkdir(exist_ok=True)
        (tmp_path / "photos" / old).rename(tmp_path / "photos" / new)
    project.label({}, classes=["daisy", "rose"])

    def take(text, name="answers.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Project(project.workdir).label(tmp_path / name, **options)

    return take


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("campal_jax.experiments.report.figures.draw", lambda panel: {})
