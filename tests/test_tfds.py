"""Real TFDS downloads and preparation, from a server on loopback."""

import functools
import hashlib
import http.server
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from campal_jax import UserError
from campal_jax.data import tfds as source
from campal_jax.data.loading import load_dataset
from campal_jax.data.originals import ORIGINALS
from tests import original_files
from tests.support import data_section


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = tmp_path / "site"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(files):
        original_files.write(files, folder)
        infos = {
            f"http://127.0.0.1:{server.server_port}/{name}": tfds.download.checksums.UrlInfo(
                tfds.core.utils.Size(len(content)), hashlib.sha256(content).hexdigest(), name
            )
            for name, content in files.items()
        }
        monkeypatch.setattr(source, "published_files", lambda _: infos)

    def close():
        server.shutdown()
        server.server_close()

    yield types.SimpleNamespace(folder=folder, publish=publish, close=close)
    close()


@pytest.mark.parametrize("name", ORIGINALS)
def test_downloads_once_keeps_the_order_and_needs_no_tensorflow(site, name):
    files = original_files.downloads(name)
    assert {info.filename for info in source.published_files(name).values()} == set(files)
    site.publish(files)
    original_files.assert_holds(load_dataset(data_section(name)), name)
    site.close()
    original_files.assert_holds(load_dataset(data_section(name)), name)
    assert "tensorflow" not in sys.modules


def test_two_jobs_download_one_set_at_once(site):
    site.publish(original_files.svhn())
    with ThreadPoolExecutor(3) as jobs:
        for data in jobs.map(load_dataset, [data_section("svhn")] * 3):
            original_files.assert_holds(data, "svhn")


@pytest.mark.parametrize("fault", ["offline", "gone", "altered"])
def test_a_failed_download_points_to_data_path(site, fault):
    site.publish(original_files.svhn())
    {
        "offline": site.close,
        "gone": lambda: shutil.rmtree(site.folder),
        "altered": lambda: (site.folder / "test_32x32.mat").write_bytes(b"other"),
    }[fault]()
    with pytest.raises(UserError, match=r"--config\.data\.path"):
        load_dataset(data_section("svhn"))


class MixedSizes(tfds.core.GeneratorBasedBuilder):
    """A catalog set with images of many sizes, whose test labels are secret."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["dark", "light"])
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(False), "test": self._generate_examples(True)}

    def _generate_examples(self, secret):
        for i in range(10):
            image = Image.new("RGB", (20 + i, 30), (i % 2 * 200,) * 3)
            yield i, {"image": image, "label": -1 if secret else i % 2}


class Numbers(MixedSizes):
    def _info(self):
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict({"x": np.int64})
        )


@pytest.mark.parametrize(("asked", "size"), [(0, 64), (12, 12)])
def test_any_other_image_classification_set(asked, size):
    data = load_dataset(data_section("mixed_sizes", image_size=asked))
    assert (data.x_train.shape, len(data.x_test)) == ((8, size, size, 3), 2)
    assert data.class_names == ("dark", "light")
    np.testing.assert_array_equal(data.x_train[:, 0, 0, 0], 200 * data.y_train)


@pytest.mark.parametrize(
    ("name", "message"), [("numbers", "not an image classification"), ("cifar_10", "'cifar10'")]
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        load_dataset(data_section(name))
