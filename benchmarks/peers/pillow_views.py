"""Table 5 in Pillow: the oracle of the operator tests, and a peer in the benchmarks."""

import functools
import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

Picture = Image.Image


def _affine(image: Picture, *coefficients: float) -> Picture:
    return image.transform(image.size, Image.Transform.AFFINE, coefficients)


def _solarize_add(image: Picture, addition: float) -> Picture:
    raised = [min(int(level + addition), 255) for level in range(256)]
    return image.point([x if x < 128 else 255 - x for x in raised] * len(image.getbands()))


def cutout(image: Picture, ratio: float, centre: tuple[float, float], fill: int) -> Picture:
    """Fills a box with `ratio` of each side around `centre`, given as (row, column)."""
    width, height = (max(round(ratio * side), 1) for side in image.size)
    top, left = (
        int(centre[0] * image.height) - height // 2,
        int(centre[1] * image.width) - width // 2,
    )
    result = image.copy()
    result.paste((fill,) * len(image.getbands()), (left, top, left + width, top + height))
    return result


def _cutout_anywhere(fill: int, image: Picture, ratio: float) -> Picture:
    return cutout(image, ratio, (random.random(), random.random()), fill)


# Each entry: the function of an image and a magnitude, and that magnitude's range.
OPERATORS: dict[str, tuple[Callable[[Picture, float], Picture], float, float]] = {
    "auto_contrast": (lambda x, _: ImageOps.autocontrast(x), 0, 0),
    "brightness": (lambda x, v: ImageEnhance.Brightness(x).enhance(v), 1, 1.18),
    "color": (lambda x, v: ImageEnhance.Color(x).enhance(v), 1, 1.18),
    "contrast": (lambda x, v: ImageEnhance.Contrast(x).enhance(v), 1, 1.18),
    "cutout": (functools.partial(_cutout_anywhere, 0), 0.09, 0.11),
    "cutout_abs": (functools.partial(_cutout_anywhere, 128), 0.09, 0.11),
    "equalize": (lambda x, _: ImageOps.equalize(x), 0, 0),
    "identity": (lambda x, _: x, 0, 0),
    "invert": (lambda x, _: ImageOps.invert(x), 0, 0),
    "posterize": (lambda x, v: ImageOps.posterize(x, int(v)), 6, 6.4),
    "rotate": (lambda x, v: x.rotate(v), 20, 30),
    "sharpness": (lambda x, v: ImageEnhance.Sharpness(x).enhance(v), 1, 1.18),
    "shear_x": (lambda x, v: _affine(x, 1, v, 0, 0, 1, 0), 0.15, 0.18),
    "shear_y": (lambda x, v: _affine(x, 1, 0, 0, v, 1, 0), 0.15, 0.18),
    "solarize": (ImageOps.solarize, 96, 128),
    "solarize_add": (_solarize_add, 50, 60),
    "translate_x": (lambda x, v: _affine(x, 1, 0, v * x.width, 0, 1, 0), 0.1, 0.15),
    "translate_y": (lambda x, v: _affine(x, 1, 0, 0, 0, 1, v * x.height), 0.1, 0.15),
}
SIGNED = frozenset({"rotate", "shear_x", "shear_y", "translate_x", "translate_y"})
_NAMES = list(OPERATORS)


def one_view(image: Picture, strength: int) -> Picture:
    """Stacks `strength` random operators."""
    for name in random.choices(_NAMES, k=strength):
        function, low, high = OPERATORS[name]
        sign = random.choice((-1, 1)) if name in SIGNED else 1
        image = function(image, sign * random.uniform(low, high))
    return image


def fill_views(images: np.ndarray, views: np.ndarray, strength: int) -> None:
    """Writes views of the colour `images` into `views`, which is `[N, V, H, W, 3]`."""
    for pixels, row in zip(images, views, strict=True):
        image = Image.fromarray(pixels)
        for view in row:
            view[:] = np.asarray(one_view(image, strength))
