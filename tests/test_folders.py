"""Image files as people have them."""

import io
import shutil

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from campal_jax import UserError
from campal_jax.data import folder as folders
from campal_jax.data import load_dataset
from campal_jax.data.folder import Folder
from campal_jax.data.pictures import open_picture
from campal_jax.settings import Data
from tests.photos import write_photos

Y, X = np.mgrid[:32, :48]
RGB = Image.fromarray(np.uint8(np.dstack([5 * X, 8 * Y, 255 - 2 * X - 4 * Y])))
GREY = np.uint16(4 * X + 2 * Y)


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
    assert open_picture(file, 224).size == (750, 500)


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
    left_out = [note.split()[2] for note in folder.notes()]
    assert left_out == ["cut.jpg:", "empty.png:", "gone.png:", "script.png:"]


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    write_photos(tmp_path, 2)
    earlier, opened = Folder.scan(tmp_path).entries, []
    monkeypatch.setattr(folders, "open_picture", lambda *a: opened.append(a) or open_picture(*a))
    (tmp_path / "0_000.png").rename(tmp_path / "renamed.png")
    RGB.save(tmp_path / "0_001.png")
    later = Folder.scan(tmp_path, earlier).entries
    assert len(opened) == 1
    assert later["renamed.png"].digest == earlier["0_000.png"].digest
    assert later["0_001.png"].digest != earlier["0_001.png"].digest


def test_limits(tmp_path, monkeypatch):
    write_photos(tmp_path, 1)
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    assert "exceeds limit" in Folder.scan(tmp_path).notes()[0]
    monkeypatch.setattr(folders, "MOST_IMAGES", 3)
    with pytest.raises(UserError, match="over 3 images"):
        Folder.scan(tmp_path)


def test_class_folders_get_a_seeded_split_without_a_leak(tmp_path):
    write_photos(tmp_path / "a", 10, by_class=True)
    first = load_dataset(Data("cifar10", str(tmp_path / "a")))
    assert (first.x_train.shape, first.class_names) == ((24, 64, 64, 3), ("daisy", "iris", "rose"))
    assert np.bincount(first.y_test).tolist() == [2, 2, 2]
    for path in shutil.copytree(tmp_path / "a", tmp_path / "b").glob("*/*.png"):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    assert load_dataset(Data(path=str(tmp_path / "b"))).fingerprint == first.fingerprint
    shutil.copy(tmp_path / "a/daisy/0.png", tmp_path / "a/rose/also.png")
    with pytest.raises(UserError, match=r"daisy/0\.png and rose/also\.png"):
        load_dataset(Data(path=str(tmp_path / "a")))


def test_a_given_split_is_kept(tmp_path):
    write_photos(tmp_path / "Train", 4, by_class=True)
    write_photos(tmp_path / "val", 1, by_class=True, seed=1)
    (tmp_path / "val/rose/bad.png").touch()
    data = load_dataset(Data(path=str(tmp_path), image_size=16))
    assert (data.x_train.shape, len(data.x_test)) == ((12, 16, 16, 3), 3)
    assert "rose/bad.png" in data.notes[0]


def test_a_class_may_be_named_train(tmp_path):
    write_photos(tmp_path, 2, by_class=True)
    (tmp_path / "rose").rename(tmp_path / "train")
    assert load_dataset(Data(path=str(tmp_path))).class_names == ("daisy", "iris", "train")


def test_a_folder_without_classes_points_to_query(tmp_path):
    write_photos(tmp_path, 1)
    with pytest.raises(UserError, match="query command"):
        load_dataset(Data(path=str(tmp_path)))
