import gzip
import pickle

import numpy as np
import pytest

from campal_jax import UserError
from campal_jax.data.loading import load_dataset
from campal_jax.data.originals import ORIGINALS
from tests import original_files
from tests.support import ROOT, data_section, stripes

GREY = stripes(shape=(8, 10, 1))


def load(tmp_path, arrays, **options):
    np.savez(tmp_path / "data.npz", **arrays)
    return load_dataset(data_section(path=str(tmp_path / "data.npz"), **options))


def converted(prefix, convert):
    return {name: convert(x) if name[0] == prefix else x for name, x in GREY.items()}


def test_the_shipped_sample():
    sample = load_dataset(data_section())
    assert (sample.x_train.shape, len(sample.y_test)) == ((8000, 28, 28, 1), 2000)
    assert sample.class_names[sample.y_train[0]] == "Ankle boot"
    assert sum(p.stat().st_size for p in (ROOT / "campal_jax/data/sample").iterdir()) < 5e6


@pytest.mark.parametrize(
    "arrays",
    [
        converted("x", lambda x: x[..., 0]),
        converted("x", lambda x: x / 255),
        converted("x", lambda x: np.float16(x / 255)),
        converted("x", np.float32),
        converted("x", np.int64),
        converted("x", np.asfortranarray),
        converted("y", lambda y: y[:, None]),
        converted("y", lambda y: y + 1),
        converted("y", lambda y: 10.0 * y - 1),
        converted("y", lambda y: np.array(["ant", "bee ", "émeu"])[y]),
        converted("y", lambda y: np.array([b"ant", b"bee", b"cat"])[y]),
    ],
)
def test_other_forms_equal_the_clean_one(tmp_path, arrays):
    assert load(tmp_path, arrays).fingerprint == load(tmp_path, GREY).fingerprint


@pytest.mark.parametrize(
    ("shift", "names", "first"), [(0, "abc", "a"), (1, "abc", "a"), (1, "abcde", "b")]
)
def test_class_names_follow_the_labels(tmp_path, shift, names, first):
    data = load(tmp_path, converted("y", lambda y: y + shift) | {"class_names": list(names)})
    assert data.class_names[data.y_train[0]] == first


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": GREY["x_train"] * np.nan}, "x_train has NaN"),
        ({"x_test": GREY["x_test"] / 100 - 1}, "x_test has pixels from"),
        ({"x_test": GREY["x_test"][:, :5]}, "x_test of"),
        ({"x_train": GREY["x_train"].reshape(101, -1)}, "x_train must be shaped"),
        ({"x_train": GREY["x_train"][:0], "y_train": []}, "x_train holds no images"),
        ({"y_train": GREY["y_train"][1:]}, "y_train must hold one label"),
        ({"y_test": np.eye(3)[GREY["y_test"]]}, "y_test must hold one label"),
        ({"y_test": GREY["y_test"] * np.nan}, "y_test has NaN"),
        ({"y_test": GREY["y_test"] + 5}, "share no class"),
        ({"y_train": GREY["y_train"].astype(object)}, r"y_train.*astype\(str\)"),
        ({"class_names": ["a", "b"]}, "class_names has 2"),
        (converted("y", np.zeros_like), "one class"),
        *(
            (converted("y", lambda y, x=labels: np.array(x)[y]), message)
            for labels, message in [
                ([-1, 0, 1], "'-1', which looks like a missing one"),
                ([-100, 3, 5], "'-100'"),
                (np.uint8([0, 1, 255]), "'255'"),
                (["cat", "dog", np.nan], "'nan'"),
                (["cat", "dog", "N/A"], "'N/A'"),
                (["cat", "dog", " "], "''"),
                (["cat", "dog", "not labelled"], "'not labelled'"),
                (["cat", "dog", "Cat"], "'Cat' and 'cat'"),
                (["1", "2", "1.0"], "'1' and '1.0'"),
            ]
        ),
        (converted("y", lambda y: y.astype(str)) | {"class_names": list("abc")}, "not among"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, GREY | change)


def test_bad_files_are_named(tmp_path):
    with pytest.raises(UserError, match=r"lacks x_train.*It holds: images"):
        load(tmp_path, {"images": GREY["x_train"]})
    path = tmp_path / "data.npz"
    path.write_bytes(path.read_bytes()[:500])
    for source, message in ((path, "not a whole"), (tmp_path, "data.name"), ("none", "not exist")):
        with pytest.raises(UserError, match=message):
            load_dataset(data_section(path=str(source)))


def test_a_holdout_replaces_the_test_set_and_leaves_the_pool(tmp_path):
    data = load(tmp_path, GREY, holdout=20)
    np.testing.assert_array_equal(data.x_train, GREY["x_train"][:81])
    np.testing.assert_array_equal(data.x_test, GREY["x_train"][81:])
    with pytest.raises(UserError, match=r"data\.holdout"):
        load(tmp_path, GREY, holdout=101)


UNZIPPED = {name[:-3]: gzip.decompress(x) for name, x in original_files.fashion_mnist().items()}
LAYOUTS = [
    *((name, original_files.downloads(name)) for name in ORIGINALS),
    ("fashion_mnist", UNZIPPED),
    *((f"cifar{n}", original_files.cifar(n, v)) for n in (10, 100) for v in ("binary", "python")),
    ("cifar10", original_files.cifar_archive(10, "python")),
]


@pytest.mark.parametrize(("name", "files"), LAYOUTS, ids=[min(files) for _, files in LAYOUTS])
def test_original_files_whole_cut_short_and_missing(tmp_path, name, files):
    folder, source = tmp_path / "nested" / "raw", data_section(name, str(tmp_path))
    original_files.write(files, folder)
    original_files.assert_holds(load_dataset(source), name)
    largest = folder / max(files, key=lambda file: len(files[file]))
    for damage in (lambda: largest.write_bytes(files[largest.name][:1001]), largest.unlink):
        damage()
        with pytest.raises(UserError, match=f"original files of {name}"):
            load_dataset(source)


def test_a_cifar_pickle_cannot_name_other_code(tmp_path):
    files = original_files.cifar(10, "python") | {"test_batch": pickle.dumps(print)}
    original_files.write(files, tmp_path)
    with pytest.raises(UserError, match=r"holds no builtins\.print"):
        load_dataset(data_section("cifar10", str(tmp_path)))


@pytest.mark.parametrize(
    ("labels", "names"),
    [([-1, 1, 1], None), ([-1, 0, 1], list("abc")), (["A", "a", "none"], ["A", "a", "none"])],
)
def test_odd_labels_that_are_classes(labels, names, tmp_path):
    arrays = converted("y", lambda y: np.array(labels)[y]) | (
        {"class_names": names} if names else {}
    )
    assert len(load(tmp_path, arrays).class_names) == len(set(labels))


@pytest.mark.parametrize(
    "names",
    [
        ("train_images", "train_labels", "test_images", "test_labels"),
        ("X_train", "Y_train", "X_val", "Y_val"),
        ("trainX", "trainY", "testX", "testY"),
    ],
)
def test_other_names_for_the_arrays(names, tmp_path):
    arrays = dict(zip(names, GREY.values(), strict=True)) | {"dev_images": 0, "dev_labels": 0}
    data = load(tmp_path, arrays)
    assert data.fingerprint == load(tmp_path, GREY).fingerprint
    assert data.notes[-1].endswith("dev_images, dev_labels.")


def test_image_size_scales_arrays_too(tmp_path):
    assert load(tmp_path, GREY, image_size=4).x_test.shape == (30, 4, 4, 1)
