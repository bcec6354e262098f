import chex  # noqa: F401 (defines the flag below)
import hypothesis
import numpy as np
import pytest
from absl.flags import FLAGS

from tests.support import stripes, tiny_config

# chex would skip its pmap variants on a single device.
FLAGS.chex_skip_pmap_variant_if_single_device = False
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def npz(tmp_path):
    path = tmp_path / "stripes.npz"
    np.savez(path, **stripes())
    return path


@pytest.fixture
def config(npz):
    return tiny_config(npz)
