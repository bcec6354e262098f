"""Downloads and reads data sets through tensorflow-datasets (TFDS)."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

from campal_jax.data.dataset import ARRAYS, Dataset
from campal_jax.data.originals import ORIGINALS, read_originals
from campal_jax.errors import UserError, unknown
from campal_jax.runtime import progress
from campal_jax.storage import files

_PART_BYTES = 2**24


def read_tfds(name: str, image_size: int, natural_size: int) -> Dataset:
    """Reads the set `name` from `TFDS_DATA_DIR`, after preparing it there if need be."""
    if name in ORIGINALS:
        builder = _prepared(lambda: CampalOriginals(config=name, file_format="array_record"))
        source = builder.as_data_source("train")
        content = b"".join(source[i]["part"].tobytes() for i in range(len(source)))
        with np.load(io.BytesIO(content)) as arrays:
            return Dataset.from_arrays(**arrays)
    return _read_examples(name, image_size, natural_size)


def published_files(name: str) -> dict[str, Any]:
    """The addresses and checksums that TFDS registers for one of the paper's four sets."""
    registered = tfds.builder_cls("svhn_cropped" if name == "svhn" else name).url_infos
    # SVHN's extra split is 1.3 GB that no experiment uses.
    return {url: info for url, info in registered.items() if "extra" not in url}


class CampalOriginals(tfds.core.GeneratorBasedBuilder):
    """The paper's four sets, prepared without the TensorFlow that their stock builders need.

    The records are the parts of one `.npz`. That keeps the published order, so that indices mean
    the same from any source, and it loads without decoding images one by one.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in ORIGINALS)

    @property
    def url_infos(self) -> dict[str, Any]:
        """The files to download, which TFDS checks against their checksums."""
        return published_files(self.builder_config.name)

    def _info(self) -> tfds.core.DatasetInfo:
        part = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"part": part})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        paths = dl_manager.download({info.filename: url for url, info in self.url_infos.items()})
        return {"train": self._generate_examples({name: Path(p) for name, p in paths.items()})}

    def _generate_examples(self, paths: dict[str, Path]) -> Iterator[tuple[int, dict]]:
        dataset, buffer = read_originals(self.builder_config.name, paths), io.BytesIO()
        np.savez(buffer, **{name: getattr(dataset, name) for name in (*ARRAYS, "class_names")})
        content = np.frombuffer(buffer.getbuffer(), np.uint8)
        for start in range(0, len(content), _PART_BYTES):
            yield start, {"part": content[start : start + _PART_BYTES]}


def _catalog_builder(name: str) -> tfds.core.DatasetBuilder:
    try:
        return tfds.builder(name, file_format="array_record", try_gcs=False)
    except tfds.core.DatasetNotFoundError as error:
        choices = ["fashion_sample", *ORIGINALS, "or a name from the TFDS catalog"]
        raise unknown("data.name", name, choices) from error
    except ImportError as error:
        raise _needs_tensorflow(name, error) from error
    except ValueError as error:
        raise UserError(f"TFDS cannot open data.name {name!r}: {error}") from error


def _needs_tensorflow(name: str, error: ImportError) -> UserError:
    return UserError(
        f"TFDS needs another package to prepare {name} ({error}). "
        "For TensorFlow, install campal_jax with its extra: pip install '.[tensorflow]'."
    )


def _prepared(build: Callable[[], tfds.core.DatasetBuilder]) -> tfds.core.DatasetBuilder:
    if (builder := build()).is_prepared():
        return builder
    try:
        # Without a network TFDS retries for minutes, so ask once first.
        for url in [url for url in builder.url_infos or () if url.startswith("http")][:1]:
            requests.head(url, timeout=10)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        tfds.display_progress_bar(progress.can_redraw())
        # TFDS cannot share a download. A job that has waited here finds the set prepared.
        with files.locked(Path(builder.data_dir_root), patience=-1):
            builder.download_and_prepare(download_config=config)
    except (requests.RequestException, tfds.download.DownloadError, _WrongChecksum) as error:
        raise UserError(
            f"Cannot download {builder.info.full_name} ({type(error).__name__}). Fetch its files "
            "elsewhere and pass --config.data.path=FOLDER, or pass --config.data.path=FILE.npz "
            "with x_train, y_train, x_test and y_test."
        ) from error
    except ImportError as error:
        raise _needs_tensorflow(builder.name, error) from error
    return build()  # Only a new builder reads what another job has prepared.


_WrongChecksum = tfds.core.download.download_manager.NonMatchingChecksumError


def _read_examples(name: str, image_size: int, natural_size: int) -> Dataset:
    builder = _catalog_builder(name)
    features = builder.info.features
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    kinds = {image_key: tfds.features.Image, label_key: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise UserError(f"{builder.name} is not an image classification set: it has {features}.")
    if (dtype := np.dtype(features[image_key].np_dtype)) != np.uint8:
        raise UserError(f"{builder.name} has {dtype} pixels. Scale them, and save them as an .npz.")
    height, width, channels = features[image_key].shape
    size = image_size or (0 if height and width else natural_size)

    def fit(pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        image = image.convert("L" if channels == 1 else "RGB")
        return np.asarray(ImageOps.fit(image, (size, size)) if size else image)

    def read(split: str) -> tuple[np.ndarray, np.ndarray]:
        examples = builder.as_data_source(split) if split in builder.info.splits else ()
        # TFDS writes -1 where a label is kept secret.
        pairs = [(fit(e[image_key]), e[label_key]) for e in examples if e[label_key] >= 0]
        return np.array([image for image, _ in pairs]), np.array([label for _, label in pairs])

    builder = _prepared(lambda: _catalog_builder(name))
    images, labels = read("train")
    names = features[label_key].names
    if not len(labels):
        raise UserError(f"{builder.name} has no labeled train split: {list(builder.info.splits)}.")
    secret = builder.info.splits["train"].num_examples - len(labels)
    notes = [f"Left out {secret:,} training images that have no label."] if secret else []
    for test in map(read, ("test", "validation")):
        if len(test[1]):
            return Dataset.from_arrays(images, labels, *test, names).noting(*notes)
    # TFDS has shuffled the examples, the same way on every machine.
    cut = len(labels) * 4 // 5
    dataset = Dataset.from_arrays(images[:cut], labels[:cut], images[cut:], labels[cut:], names)
    return dataset.noting(*notes, "There is no labeled test split, so a fifth is held out.")
