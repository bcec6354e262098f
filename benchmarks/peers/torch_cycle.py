"""One cycle of the paper's protocol in PyTorch: as it is usually written, and tuned."""

import copy
import os
import random
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import kornia_views, pillow_views, torch_nets
from benchmarks.peers.torch_selection import DEVICE, badge

SINGLE, VIEWS, STRENGTHS, BATCH, INFERENCE_BATCH = 10, 16, (1, 2, 3, 4), 50, 2000
Batch = tuple[Tensor, Tensor]


class PillowViews(torch.utils.data.Dataset):
    """The usual way: a DataLoader whose workers make each view with Pillow."""

    def __init__(self, images: np.ndarray, targets: Tensor, strength: int, train: bool) -> None:
        self.images, self.targets, self.strength, self.train = images, targets, strength, train
        self.count = VIEWS if strength else 1
        self.batches: Iterable[Batch] = torch.utils.data.DataLoader(
            copy.copy(self),  # Without a reference cycle, so that workers end with their loader.
            BATCH if train else INFERENCE_BATCH,
            shuffle=train,
            num_workers=min(os.cpu_count() or 1, 12),
            persistent_workers=train,
            pin_memory=DEVICE == "cuda",
            multiprocessing_context="fork",
        )

    def __len__(self) -> int:
        return len(self.images) * self.count

    def __getitem__(self, index: int) -> Batch:
        row, view = divmod(index, self.count)
        image, target = Image.fromarray(self.images[row]), self.targets[row]
        if view > SINGLE:
            other, share = random.randrange(len(self.images)), self.strength / 8
            image = Image.blend(image, Image.fromarray(self.images[other]), share)
            target = target.lerp(self.targets[other], share)
        elif view:
            image = pillow_views.one_view(image, self.strength)
        if self.train:
            left, top = random.randint(-4, 4), random.randint(-4, 4)
            image = image.crop((left, top, left + 32, top + 32))
            image = ImageOps.mirror(image) if random.random() < 0.5 else image
        return torch.from_numpy(np.array(image)).permute(2, 0, 1), target

    def __iter__(self) -> Iterator[Batch]:
        for images, targets in self.batches:
            yield images.to(DEVICE, non_blocking=True), targets.to(DEVICE, non_blocking=True)


class DeviceViews:
    """The tuned way: all views are made once with kornia, and stay on the device."""

    def __init__(self, images: np.ndarray, targets: Tensor, strength: int, train: bool) -> None:
        x = torch.from_numpy(images).to(DEVICE).permute(0, 3, 1, 2)[:, None]
        y, self.train = targets.to(DEVICE)[:, None], train
        if strength:
            single = kornia_views.augment(x[:, 0].repeat_interleave(SINGLE, 0), strength)
            others = torch.randint(len(x), (len(x), VIEWS - 1 - SINGLE), device=DEVICE)
            mixed = x.float().lerp(x[others, 0].float(), strength / 8).round_().byte()
            x = torch.cat([x, single.unflatten(0, (-1, SINGLE)), mixed], 1)
            y = torch.cat([y.expand(-1, 1 + SINGLE, -1), y.lerp(y[others, 0], strength / 8)], 1)
        self.images, self.targets = (
            x.flatten(0, 1).permute(0, 2, 3, 1).contiguous(),
            y.flatten(0, 1),
        )

    def __iter__(self) -> Iterator[Batch]:
        x, y = self.images, self.targets
        if self.train:
            order = torch.randperm(len(x), device=DEVICE)
            rows, columns = torch.randint(9, (2, len(x), 1), device=DEVICE) + torch.arange(32).to(
                DEVICE
            )
            columns = columns.where(torch.rand(len(x), 1, device=DEVICE) < 0.5, columns.flip(1))
            padded = functional.pad(x, (0, 0, 4, 4, 4, 4))
            x, y = padded[order[:, None, None], rows[..., None], columns[:, None]], y[order]
        size = BATCH if self.train else INFERENCE_BATCH
        return zip(x.permute(0, 3, 1, 2).split(size), y.split(size), strict=True)


def _entropy(p: Tensor) -> Tensor:
    return torch.special.entr(p).sum(-1)


class Cycle:
    """Algorithm 1 with BADGE and Chamfer, then the test."""

    def __init__(self, epochs: int, tuned: bool) -> None:
        torch.backends.cudnn.benchmark = True
        self.epochs, self.tuned = epochs, tuned
        self.views = DeviceViews if tuned else PillowViews
        layout = torch.channels_last if tuned else torch.contiguous_format
        self.net = torch_nets.Net("resnet18").to(DEVICE, memory_format=layout)
        if tuned and DEVICE == "cuda":
            self.net.compile(mode="reduce-overhead", dynamic=False)

    def _train(self, images: np.ndarray, targets: Tensor, strength: int) -> None:
        for module in self.net.train().modules():
            getattr(module, "reset_parameters", lambda: None)()
        sgd = torch.optim.SGD(self.net.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=self.tuned)
        drops = [self.epochs * epoch // 300 for epoch in (100, 180, 240)]
        schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, drops)
        views = self.views(images, targets, strength, train=True)
        for _ in range(self.epochs):
            for batch in views:
                torch_nets.train_step(self.net, sgd, *batch, half=self.tuned)
            schedule.step()

    @torch.no_grad()
    def _infer(self, images: np.ndarray, targets: Tensor, strength: int) -> list[Tensor]:
        """Probabilities, features and targets, each `[N, V, ...]`."""
        parts = []
        for x, y in self.views(images, targets, strength, train=False):
            with torch_nets.autocast(DEVICE, self.tuned):
                logits, features = self.net.eval()(x)
            parts.append((logits.softmax(-1), features.clone(), y))
        return [torch.cat(x).unflatten(0, (len(images), -1)) for x in zip(*parts, strict=True)]

    def __call__(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        candidates: np.ndarray,
        test: np.ndarray,
        k: int,
    ) -> list[int]:
        """Returns the picks."""
        targets, unknown = torch.eye(10)[labels], torch.zeros(max(len(candidates), len(test)), 10)

        def equation_2(strength: int) -> float:
            p, _, y = self._infer(images, targets, strength)
            losses, single = -torch.xlogy(y, p).sum(-1), p[:, : 1 + SINGLE]
            divergence = _entropy(single.mean(1)) - _entropy(single).mean(1)
            return (losses[:, 0] + divergence + losses[:, 1 + SINGLE :].mean(1)).mean().item()

        def equation_1(strength: int) -> float:
            p = self._infer(candidates, unknown[: len(candidates)], strength)[0]
            differs = p[:, 1:].argmax(-1) != p[:, :1].argmax(-1)
            least = _entropy(p[:, 1:]).masked_fill_(differs, torch.inf).amin(1)
            return least.nan_to_num_(posinf=0).sum().item()

        self._train(images, targets, 0)
        self._train(images, targets, min(STRENGTHS, key=equation_2))
        self._infer(test, unknown[: len(test)], 0)[0].argmax(-1).cpu()
        strength = max(STRENGTHS, key=equation_1)
        p, features, _ = self._infer(candidates, unknown[: len(candidates)], strength)
        return badge(features, p, k, "chamfer")
