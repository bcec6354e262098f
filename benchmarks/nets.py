"""Training and inference of both backbones, beside PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import Work, measure, table, versus

BATCH, WIDTHS = 64, (32, 64, 128)


def ours(path: Path, name: str, train: bool) -> Work:
    """One epoch of SGD through `Trainer.fit`, initialisation included, or one pass of inference."""
    import jax

    from campal_jax.augment.views import Augmenter, PoolViews
    from campal_jax.config.recipes import recipe
    from campal_jax.methods import build_learner
    from campal_jax.training.batches import Examples

    images, key = np.load(path), jax.random.key(0)
    rows = np.arange(len(images))
    changes = {"model.name": name, "model.widths": WIDTHS, "train.batch_size": BATCH}
    changes |= {"train.optimizer": "sgd", "train.learning_rate": 0.01, "train.shift": 0}
    changes |= {"train.steps": len(images) // BATCH if train else 1}
    trainer = build_learner(recipe(changes=changes), 10).trainer
    views = PoolViews(key, Augmenter(), jax.device_put(images), rows)
    examples = Examples(views, rows % 10, 0, views.images)
    if train:
        return lambda: trainer.fit(key, examples).model.image_shape
    model = trainer.fit(key, examples).model
    return lambda: model(views.images).logits.shape


def pytorch(path: Path, name: str, train: bool, half: bool) -> Work:
    """The same in channels-last layout, in float32 or bfloat16."""
    import torch

    from benchmarks.peers import torch_nets
    from benchmarks.peers.torch_selection import DEVICE

    images = torch.from_numpy(np.load(path)).permute(0, 3, 1, 2).to(DEVICE)
    net = torch_nets.Net(name, WIDTHS).to(DEVICE, memory_format=torch.channels_last).train(train)
    sgd = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
    labels = torch.arange(BATCH, device=DEVICE) % 10

    def epoch() -> float:
        return [torch_nets.train_step(net, sgd, x, labels, half) for x in images.split(BATCH)][
            -1
        ].item()

    def inference() -> float:
        with torch.inference_mode(), torch_nets.autocast(DEVICE, half):
            return (
                [net(x)[0] for x in images.split(8192 if DEVICE == "cuda" else BATCH)][-1]
                .sum()
                .item()
            )

    return epoch if train else inference


def _rows(inputs: Inputs) -> Iterator[list[object]]:
    for name, count in (("resnet18", 512), ("fast_net", 2048)):
        count = 49152 if inputs.on_gpu else count
        for train in (True, False):
            arguments = inputs.images(count, 32), name, train
            mine = measure(ours, *arguments, repeats=3)
            peers = [measure(pytorch, *arguments, half, repeats=3) for half in (False, True)]
            ratios = ", ".join(versus(mine.warm, peer.warm, None) for peer in peers)
            yield [
                name,
                f"{'Training' if train else 'Inference'}, {count:,} images",
                mine,
                *peers,
                ratios,
            ]


def nets(inputs: Inputs) -> None:
    """At 32 pixels, with a batch of 64."""
    table(["Net", "Work", "Ours", "PyTorch float32", "PyTorch bfloat16", "Speed-up"], _rows(inputs))
