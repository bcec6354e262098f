"""Table 5 in kornia, batched: each operator runs once, on the images that drew it."""

from collections.abc import Callable

import torch
from kornia import enhance, geometry
from torch import Tensor

from benchmarks.peers.pillow_views import OPERATORS, SIGNED


def _cutout(x: Tensor, ratio: Tensor, fill: float) -> Tensor:
    def covered(size: int) -> Tensor:
        centre = torch.rand(len(x), 1, device=x.device)
        return (torch.arange(size, device=x.device) / size - centre).abs() < ratio[:, None] / 2

    box = covered(x.shape[2])[:, None, :, None] & covered(x.shape[3])[:, None, None, :]
    return x.masked_fill(box, fill)


def _along(transform: Callable[..., Tensor], axis: int, in_pixels: bool) -> Callable[..., Tensor]:
    def operator(x: Tensor, v: Tensor) -> Tensor:
        amounts = torch.zeros(len(x), 2, device=x.device)
        amounts[:, axis] = v * (x.shape[3 - axis] if in_pixels else 1)
        return transform(x, amounts, mode="nearest")

    return operator


_KORNIA: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "auto_contrast": lambda x, _: enhance.normalize_min_max(x),
    "brightness": enhance.adjust_brightness_accumulative,
    "color": enhance.adjust_saturation_with_gray_subtraction,
    "contrast": enhance.adjust_contrast_with_mean_subtraction,
    "cutout": lambda x, v: _cutout(x, v, 0),
    "cutout_abs": lambda x, v: _cutout(x, v, 0.5),
    "equalize": lambda x, _: enhance.equalize(x),
    "identity": lambda x, _: x,
    "invert": lambda x, _: enhance.invert(x),
    "posterize": lambda x, _: enhance.posterize(x, 6),
    "rotate": lambda x, v: geometry.rotate(x, v, mode="nearest"),
    "sharpness": enhance.sharpness,
    "shear_x": _along(geometry.shear, 0, in_pixels=False),
    "shear_y": _along(geometry.shear, 1, in_pixels=False),
    "solarize": lambda x, v: enhance.solarize(x, v / 255),
    "solarize_add": lambda x, v: enhance.solarize(x, 0.5, v / 255),
    "translate_x": _along(geometry.translate, 0, in_pixels=True),
    "translate_y": _along(geometry.translate, 1, in_pixels=True),
}


def augment(images: Tensor, strength: int) -> Tensor:
    """One view of each uint8 `[N, C, H, W]` image."""
    x = images / 255
    for _ in range(strength):
        choices = torch.randint(len(OPERATORS), (len(x),))
        for number, (name, (_, low, high)) in enumerate(OPERATORS.items()):
            rows = (choices == number).nonzero()[:, 0].to(x.device)
            if len(rows):
                magnitudes = low + (high - low) * torch.rand(len(rows), device=x.device)
                if name in SIGNED:
                    magnitudes *= torch.randn_like(magnitudes).sign()
                x[rows] = _KORNIA[name](x[rows], magnitudes).clamp_(0, 1)
    return x.mul_(255).round_().to(torch.uint8)
