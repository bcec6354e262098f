"""Image files as people have them."""

import io
import itertools
import shutil
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import campal_jax
from campal_jax import UserError
from campal_jax.data import folder as folders
from campal_jax.data.folder import Folder
from campal_jax.data.loading import load_dataset
from campal_jax.data.pictures import decode
from tests.photos import write_photos
from tests.support import PLAIN, data_section, run, tiny_config

Y, X = np.mgrid[:32, :48]
RGB = Image.fromarray(np.uint8(np.dstack([5 * X, 8 * Y, 255 - 2 * X - 4 * Y])))
GREY = np.uint16(4 * X + 2 * Y)

# An orientation of 6, and a resolution that is text where Pillow expects a fraction.
ODD_EXIF = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 274, 3, 1, 6, 282, 2, 4, b"abc", 0)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return RGB.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def half_transparent():
    image = RGB.copy()
    image.putalpha(Image.fromarray(np.uint8(255 * (X < 24))))
    return image


FORMS = {
    "plain.JPG": (RGB, {"format": "jpeg"}, RGB),
    "turned.jpg": (*turned(), RGB),
    "turned.webp": (*turned(), RGB),
    "odd_exif.jpg": (turned()[0], {"exif": ODD_EXIF}, RGB),
    "profile.png": (RGB, {"icc_profile": bytes(3_000_000)}, RGB),
    "cmyk.jpg": (RGB.convert("CMYK"), {}, RGB),
    "palette.png": (RGB.quantize(), {}, RGB),
    "plain.tiff": (RGB, {}, RGB),
    "moving.gif": (RGB, {"save_all": True, "append_images": [RGB.rotate(180)]}, RGB),
    "alpha.png": (half_transparent(), {}, np.where(X[..., None] < 24, RGB, 255)),
    "white.png": (
        Image.fromarray(np.uint8(np.dstack([X * 0 + 255, 255 * (X < 24)]))),
        {},
        255 * (X < 24),
    ),
    "sixteen.png": (Image.fromarray(GREY * 257), {}, GREY),
    "twelve.tif": (Image.fromarray(GREY * 16), {}, GREY),
    "float.tif": (Image.fromarray(np.float32(GREY / 255)), {}, GREY),
    "phone.heic": (pillow_heif.from_pillow(RGB), {"quality": 95}, RGB),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_picture_that_a_viewer_shows(name, tmp_path):
    image, options, expected = FORMS[name]
    image.save(tmp_path / name, **options)
    folder = Folder.scan(tmp_path)
    (found,) = folder.pictures(list(folder.paths), (32, 48))[:]
    assert np.abs(found - np.atleast_3d(np.float32(expected))).mean() < 5


def test_a_large_photo_is_scaled_while_decoding():
    RGB.resize((6000, 4000), Image.Resampling.NEAREST).save(file := io.BytesIO(), "jpeg")
    assert decode(file, 224).image.size == (750, 500)


def test_clutter_is_ignored_damage_is_listed_and_copies_count_once(tmp_path):
    RGB.resize((300, 200)).save(tmp_path / "whole.jpg")
    whole = (tmp_path / "whole.jpg").read_bytes()
    files = {".DS_Store": b"x", "Thumbs.db": b"x", "._whole.jpg": b"x", "notes.txt": b"x"}
    files |= {"cut.jpg": whole[: len(whole) // 2], "empty.png": b"", "a/copy.jpeg": whole}
    files |= {"script.png": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", ".git/x.png": b""}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    folder = Folder.scan(tmp_path)
    assert list(folder.paths.values()) == ["a/copy.jpeg"]
    left_out = [note.split()[2] for note in folder.left_out()]
    assert left_out == ["cut.jpg:", "empty.png:", "gone.png:", "script.png:"]


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    write_photos(tmp_path, 2)
    earlier, opened = Folder.scan(tmp_path).entries, []
    monkeypatch.setattr(folders, "decode", lambda *a: opened.append(a) or decode(*a))
    (tmp_path / "0_000.png").rename(tmp_path / "renamed.png")
    RGB.save(tmp_path / "0_001.png")
    later = Folder.scan(tmp_path, earlier).entries
    assert len(opened) == 1
    assert later["renamed.png"].digest == earlier["0_000.png"].digest
    assert later["0_001.png"].digest != earlier["0_001.png"].digest


def test_limits(tmp_path, monkeypatch):
    write_photos(tmp_path, 1)
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    assert "exceeds limit" in Folder.scan(tmp_path).left_out()[0]
    monkeypatch.setattr(folders, "MOST_IMAGES", 3)
    with pytest.raises(UserError, match="over 3 images"):
        Folder.scan(tmp_path)


def test_class_folders_get_a_seeded_split_without_a_leak(tmp_path):
    write_photos(tmp_path / "a", 10, by_class=True)
    first = load_dataset(data_section("cifar10", str(tmp_path / "a")))
    assert (first.x_train.shape, first.class_names) == ((24, 64, 64, 3), ("daisy", "iris", "rose"))
    assert np.bincount(first.y_test).tolist() == [2, 2, 2]
    for path in shutil.copytree(tmp_path / "a", tmp_path / "b").glob("*/*.png"):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    assert load_dataset(data_section(path=str(tmp_path / "b"))).fingerprint == first.fingerprint
    shutil.copy(tmp_path / "a/daisy/0.png", tmp_path / "a/rose/also.png")
    doubled = load_dataset(data_section(path=str(tmp_path / "a")))
    assert len(doubled.x_train) + len(doubled.x_test) == 29
    assert "daisy/0.png and rose/also.png" in doubled.notes[1]


def test_a_given_split_is_kept(tmp_path):
    write_photos(tmp_path / "Train", 4, by_class=True)
    write_photos(tmp_path / "val", 1, by_class=True, seed=1)
    (tmp_path / "val/rose/bad.png").touch()
    data = load_dataset(data_section(path=str(tmp_path), image_size=16))
    assert (data.x_train.shape, len(data.x_test)) == ((12, 16, 16, 3), 3)
    assert "rose/bad.png" in data.notes[0]


def test_a_class_may_be_named_train(tmp_path):
    write_photos(tmp_path, 2, by_class=True)
    (tmp_path / "rose").rename(tmp_path / "train")
    assert load_dataset(data_section(path=str(tmp_path))).class_names == ("daisy", "iris", "train")


def test_a_folder_without_classes_points_to_query(tmp_path):
    write_photos(tmp_path, 1)
    with pytest.raises(UserError, match="query command"):
        load_dataset(data_section(path=str(tmp_path)))


def write_tree(root, *names):
    """Two images of their own in each of these folders."""
    for name, number in itertools.product(names, range(2)):
        (root / name).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([number, *name.encode()])
        Image.fromarray(rng.integers(0, 256, (4, 4), np.uint8)).save(root / name / f"{number}.png")


def both(*splits):
    return [split.format(name) for split in splits for name in ("cat", "dog")]


@pytest.mark.parametrize(
    ("tree", "sizes", "note"),
    [
        (both("Training/{}", "Testing/{}"), (4, 4), ""),
        (both("train/{}", "dev/{}"), (4, 4), ""),
        (both("seg_train/seg_train/{}", "seg_test/seg_test/{}", "seg_pred"), (4, 4), "seg_pred/"),
        (both("archive/TrainSet/{}", "archive/validationset/{}"), (4, 4), ""),
        (both("{}/train", "{}/test"), (4, 4), ""),
        (both("train/{}", "test/{}", "val/{}"), (4, 4), "4 images in val/"),
        (both("train/{}", "test", "val/{}"), (4, 4), "2 images in test/"),
        (both("train/{}", "test"), (2, 2), "2 images are held out"),
        (both("train/{}", "test/unknown"), (2, 2), "2 images in test/"),
        (both("train/{}", "unlabeled"), (2, 2), "2 images in unlabeled/"),
        (both("{}", "Unsorted", "."), (2, 2), "2 images in the top folder"),
        (both("train/{0}/indoor", "train/{0}/outdoor"), (6, 2), ""),
        ([*both("train/{}"), "val/Cat", "val/DOG "], (4, 4), ""),
    ],
)
def test_splits_are_never_taken_for_classes(tree, sizes, note, tmp_path):
    write_tree(tmp_path, *tree)
    data = load_dataset(data_section(path=str(tmp_path)))
    assert (data.class_names, (len(data.x_train), len(data.x_test))) == (("cat", "dog"), sizes)
    assert note in "\n".join(data.notes)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (both("Entrenamiento/{}", "Prueba/{}"), "a class, or a split"),
        (both("train/{}", "prueba/{}"), "classes or splits"),
        (both("{}", "more/{}"), "more/ is a class, or a split"),
        (both("archive/{}"), "archive/ is a class, or a split"),
        (both("{}", "test"), "test/ looks like a split"),
        (["cat", "Cat", "dog"], "'Cat' and 'cat'"),
        (["1", "01", "2"], "'01' and '1'"),
    ],
)
def test_a_tree_with_two_readings_is_refused(tree, message, tmp_path):
    write_tree(tmp_path, *tree)
    with pytest.raises(UserError, match=message):
        load_dataset(data_section(path=str(tmp_path)))


def test_label_reads_splits_and_leaves_out_a_picture_of_two_classes(tmp_path, capsys):
    write_tree(tmp_path / "data", *both("train/{}", "val/{}"))
    shutil.copy(tmp_path / "data/train/cat/0.png", tmp_path / "data/val/dog/twin.png")
    project = campal_jax.Project(tmp_path / "project")
    project.label(tmp_path / "data", images=tmp_path / "data")
    assert "train/cat/0.png and val/dog/twin.png" in capsys.readouterr().out
    assert project.status().counts == {"cat": 3, "dog": 4}


@pytest.mark.parametrize(
    ("dtype", "bright", "white"),
    [
        ("u2", 60_000, 65_535),
        ("u2", 4000, 4095),
        ("f4", 0.9, 1),
        ("f4", 3, 4),
        ("f4", 9e-4, 2**-10),
    ],
)
def test_a_set_has_one_scale_which_its_model_keeps(dtype, bright, white, small_backbone, tmp_path):
    for (name, top), number in itertools.product(
        {"dim": bright / 16, "bright": bright}.items(), range(5)
    ):
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        values = np.full((8, 8), top) * (1 - (X[:8, :8] == number) / 2)
        Image.fromarray(values.astype(dtype)).save(tmp_path / f"data/{name}/{number}.tif")
    data = load_dataset(data_section(path=str(tmp_path / "data")))
    tops = data.x_train.max((1, 2, 3))
    np.testing.assert_allclose(tops, 255 * bright / white / 16**data.y_train, atol=0.6)

    project = campal_jax.Project(tmp_path / "project", verbose=False)
    project.query(1, images=tmp_path / "data", overrides=small_backbone)
    project.label({f"{name}/{n}.tif": name for name in ("dim", "bright") for n in range(3)})
    assert {x.label for x in project.predict(images=tmp_path / "data/dim")} == {"dim"}
    run(tiny_config(tmp_path / "data", small_backbone | PLAIN), tmp_path / "run")
    Image.fromarray(np.full((8, 8), 4.0 * white, np.int32 if white > 4 else "f4")).save(
        tmp_path / "x.tif"
    )
    for model in map(campal_jax.load_model, (project.workdir, tmp_path / "run")):
        assert campal_jax.predict_files(model, [tmp_path / "data/dim/4.tif"])[0].label == "dim"
        with pytest.raises(UserError, match="was trained on 0 to"):
            campal_jax.predict_files(model, [tmp_path / "x.tif"])


def test_features_follow_the_scale(tmp_path):
    Image.fromarray(GREY * 16).save(tmp_path / "dim.png")
    before = Folder.scan(tmp_path)
    Image.fromarray(GREY * 257).save(tmp_path / "bright.png")
    old, new = (
        folder.pictures(list(before.paths), (8, 8)).digests(np.arange(1))
        for folder in (before, Folder.scan(tmp_path, before.entries))
    )
    assert old != new


def test_further_pages_and_unread_formats_are_reported(project, tmp_path):
    RGB.save(tmp_path / "photos/stack.tif", save_all=True, append_images=[RGB.rotate(90)] * 2)
    (tmp_path / "photos/raw.CR2").touch()
    for _ in range(2):
        assert "stack.tif has 3 pages" in str(project.status())
        assert "Left out 1 .cr2 files" in str(project.status())
