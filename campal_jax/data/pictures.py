"""From an image file to the picture that a viewer shows."""

import functools
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = frozenset(
    [
        ".apng",
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".pbm",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
# Left out are those formats, such as EPS, for which Pillow would run another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "PPM", "JPEG2000")


@functools.cache
def _formats() -> tuple[str, ...]:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def open_picture(source: Path | IO[bytes], at_least: int) -> Image.Image:
    """The upright first frame in RGB, shrunk while decoding to no less than `at_least` a side."""
    with Image.open(source, formats=_formats()) as image:
        # Pillow keeps only the upper byte of 16-bit colour, and then no longer says so.
        was_deep = any(";16" in str(tile[3]) for tile in image.tile)
        image.draft(None, (at_least, at_least))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(np.asarray(image))
    picture = _flattened(image)
    if was_deep and np.max(picture.getextrema()) < 16:
        picture = picture.point(lambda level: 17 * level)
    return picture


def square(picture: Image.Image, height: int, width: int) -> np.ndarray:
    """The picture's centre, scaled to `[height, width, 3]`."""
    if (factor := min(picture.height // height, picture.width // width) // 2) > 1:
        picture = picture.reduce(factor)
    return np.asarray(ImageOps.fit(picture, (width, height)))


def _to_eight_bits(values: np.ndarray) -> Image.Image:
    """Grey of 16 bits or more. Sensors often fill only 10, 12 or 14, so the data sets the scale."""
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    levels -= min(levels.min(), 0)
    top = float(levels.max())
    depths = (1, 8, 10, 12, 14, 16) if values.dtype.kind == "f" else (8, 10, 12, 14, 16)
    levels *= 255 / next((2**bits - 1 for bits in depths if top < 2**bits - 0.5), top)
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)).convert("RGB")


def _flattened(image: Image.Image) -> Image.Image:
    """Lays a transparent image on white, or on black where white would hide all of it."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    for ground in ("white", "black"):
        picture = Image.new("RGB", image.size, ground)
        picture.paste(image, mask=image)
        if np.min(picture.getextrema()) < 240:
            break
    return picture
