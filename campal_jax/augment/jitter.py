"""The standard crop and flip, which training applies after the operators."""

import dm_pix as pix
import jax

from campal_jax.types import Image, Key


def jitter(key: Key, image: Image, *, shift: int, flip: bool, reflect: bool = False) -> Image:
    """Moves the image by up to `shift` pixels each way, and with `flip` mirrors it half the time.

    The gap is black, or with `reflect` the mirror image of what lies next to it.
    """
    crop_key, flip_key = jax.random.split(key)
    if shift:
        height, width, _ = image.shape
        padded = pix.pad_to_size(
            image, height + 2 * shift, width + 2 * shift, mode="reflect" if reflect else "constant"
        )
        image = pix.random_crop(crop_key, padded, image.shape)
    return pix.random_flip_left_right(flip_key, image) if flip else image
