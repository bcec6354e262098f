"""The backbones in PyTorch, layer for layer. Each returns logits and features."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


class _MirrorConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        mirrored = self.weight.flip(3).roll(self.in_channels // 2, 1)
        return functional.conv2d(x, torch.cat([self.weight, mirrored]), padding=1)


class _MirrorNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        # In channels-last layout, both halves side by side are only another view.
        pixels = x.permute(0, 2, 3, 1)
        halves = pixels.reshape(*pixels.shape[:2], -1, self.num_features).permute(0, 3, 1, 2)
        return super().forward(halves).permute(0, 2, 3, 1).reshape(pixels.shape).permute(0, 3, 1, 2)


class _FastBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, deep: bool, mirror: bool) -> None:
        super().__init__()

        def layers(inputs: int) -> list[nn.Module]:
            if mirror:
                return [_MirrorConv(inputs, outputs // 2, 3, bias=False), _MirrorNorm(outputs // 2)]
            return [*_conv_norm(inputs, outputs, 3)]

        conv, norm = layers(inputs)
        self.entry = nn.Sequential(conv, nn.MaxPool2d(2, ceil_mode=True), norm, nn.GELU())
        rest = (nn.Sequential(*layers(outputs), nn.GELU()) for _ in range(1 + deep))
        self.rest, self.deep = nn.Sequential(*rest), deep

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        return x + self.rest(x) if self.deep else self.rest(x)


class Net(nn.Module):
    """`resnet18`, or `fast_net` or `mirror_net` with `widths`, for ten classes of colour images."""

    def __init__(self, name: str, widths: tuple[int, ...] = ()) -> None:
        super().__init__()
        mirror = name == "mirror_net"
        if name == "resnet18":
            widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
            blocks = itertools.starmap(_Residual, itertools.pairwise(widths))
            layers = [_conv_norm(3, 64, 3), nn.ReLU(inplace=True), *blocks, nn.AdaptiveAvgPool2d(1)]
        else:
            first = 24 * (1 + mirror)
            whiten = nn.Conv2d(3, first, (2, 2 + mirror), bias=False).requires_grad_(False)
            pairs = enumerate(itertools.pairwise((first, *widths)))
            blocks = (_FastBlock(*pair, i > 0 or mirror, mirror) for i, pair in pairs)
            stem = [nn.ReplicationPad2d((int(mirror), 1, 0, 1)), whiten, nn.GELU()]
            layers = [*stem, *blocks, nn.AdaptiveMaxPool2d(1)]
        self.body, self.head = nn.Sequential(*layers), nn.Linear(widths[-1], 10)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Classifies uint8 `[N, C, H, W]` images."""
        features = self.body((images - 120.0) / 64).flatten(1)
        return self.head(features).float(), features.float()


def autocast(device: str, enabled: bool) -> torch.autocast:
    """bfloat16 where `enabled`."""
    return torch.autocast(device, torch.bfloat16, enabled=enabled)


def train_step(
    net: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, targets: Tensor, half: bool
) -> Tensor:
    """One update; returns the loss without waiting for it."""
    with autocast(images.device.type, half):
        loss = functional.cross_entropy(net(images)[0], targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
