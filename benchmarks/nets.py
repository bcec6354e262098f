"""Training and inference of the backbones, beside PyTorch and beside another checkout."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import Work, isolated, measure, table, versus

BATCH, CYCLES = 64, 5
# Each net's widths, its steps on a CPU, and the target against PyTorch's float32.
NETS = [
    ("mirror_net", (32, 64, 128), 128, 1.3),
    ("mirror_net", (64, 128, 256), 48, 1.3),
    ("fast_net", (32, 64, 128), 128, 1),
    ("resnet18", (), 16, 1),
]


def ours(path: Path, name: str, widths: tuple[int, ...], checkout: Path | None) -> list[float]:
    """The median seconds of an epoch of SGD, initialisation included, and of a pass of inference.

    They are phases of `campal_jax.run`, which any release has.
    """
    sys.path[:0] = [str(checkout)] if checkout else []
    import campal_jax

    x, config = np.load(path), campal_jax.get_config()
    config.model.update(name=name, widths=widths or config.model.widths)
    config.train.update(steps=len(x) // BATCH, batch_size=BATCH, shift=0.0)
    config.train.update(optimizer="sgd", learning_rate=0.01)
    config.budget.update(initial=len(x) // 2, query=1, cycles=CYCLES)
    config.augment.update(labeled_strengths=(0,), unlabeled_strengths=(0,))
    config.strategy.name, y = "random", np.arange(len(x)) % 10
    with tempfile.TemporaryDirectory() as folder:
        config.data.path = f"{folder}/images.npz"
        np.savez(config.data.path, x_train=x, y_train=y, x_test=255 - x, y_test=y)
        _, *warm = campal_jax.run(config, f"{folder}/run", verbose=False)
    return [statistics.median(m["seconds"][phase] for m in warm) for phase in ("train", "test")]


def pytorch(path: Path, name: str, widths: tuple[int, ...], train: bool, half: bool) -> Work:
    """The same in channels-last layout, in float32 or bfloat16."""
    import torch

    from benchmarks.peers import torch_nets
    from benchmarks.peers.torch_selection import DEVICE

    images = torch.from_numpy(np.load(path)).permute(0, 3, 1, 2).to(DEVICE)
    net = torch_nets.Net(name, widths).to(DEVICE, memory_format=torch.channels_last).train(train)
    sgd = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
    labels = torch.arange(BATCH, device=DEVICE) % 10

    def epoch() -> float:
        losses = [torch_nets.train_step(net, sgd, x, labels, half) for x in images.split(BATCH)]
        return losses[-1].item()

    def inference() -> float:
        with torch.inference_mode(), torch_nets.autocast(DEVICE, half):
            logits = [net(x)[0] for x in images.split(8192 if DEVICE == "cuda" else BATCH)]
            return logits[-1].sum().item()

    return epoch if train else inference


def _has_bfloat16() -> bool:
    import torch

    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


def _rows(inputs: Inputs) -> Iterator[list[object]]:
    halves = (False, True) if isolated(_has_bfloat16) else (False,)
    for name, widths, steps, target in inputs.first_if_tiny(NETS):
        count = BATCH * inputs.size(cpu=steps, gpu=256, tiny=1)
        net = inputs.images(count, 32), name, widths
        mine = isolated(ours, *net, None)
        before = isolated(ours, *net, inputs.baseline) if inputs.baseline else None
        for phase, work in enumerate(("Training", "Inference")):
            peers = [measure(pytorch, *net, not phase, half, repeats=5).warm for half in halves]
            goals = (None if phase or inputs.on_gpu else target, None)
            others = [*zip(peers, goals, strict=False), *[(0, None)] * (2 - len(peers))]
            others.append((before[phase] if before else 0, None))
            cells = [
                f"{x:.3g} s: {versus(mine[phase], x, goal)}" if x else "" for x, goal in others
            ]
            yield [
                f"{name} {widths or ''}",
                f"{work}, {count:,} images",
                f"{mine[phase]:.3g} s",
                *cells,
            ]


def nets(inputs: Inputs) -> None:
    """At 32 pixels, with a batch of 64. A cell is the peer's time, and our speed-up over it."""
    peers = ["PyTorch float32", "PyTorch bfloat16", "`--baseline`"]
    table(["Net", "Work", "Ours", *peers], _rows(inputs))
