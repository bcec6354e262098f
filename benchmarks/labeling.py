"""The labelling commands: accuracy per label, times, and memory. Known classes give the answers."""

import csv
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.inputs import Inputs
from benchmarks.measure import Work, isolated, measure, table, versus

SEEDS = range(5)


def _split_photos(source: Path, root: Path) -> None:
    """A split for each seed, which holds out another fifth of each class."""
    for folder in filter(Path.is_dir, source.iterdir()):
        for (number, path), seed in itertools.product(enumerate(sorted(folder.iterdir())), SEEDS):
            part = "test" if number % len(SEEDS) == seed else "pool"
            (target := root / str(seed) / part / folder.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)


def _curve(
    root: Path, seed: int, is_random: bool, step: int, budgets: tuple[int, ...]
) -> list[tuple[float, float]]:
    """A project's test accuracy and mean confidence at each budget. All share their features."""
    from campal_jax import Project

    split = root / str(seed)
    paths = sorted(path.relative_to(split / "pool").as_posix() for path in split.glob("pool/*/*"))
    drawn, accuracies = np.random.default_rng(seed).permutation(paths).tolist(), []
    (root / "cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as workdir:
        Path(workdir, "cache").symlink_to((root / "cache").resolve())
        project, setup = Project(workdir, verbose=False), {"images": split / "pool"}
        for labeled in budgets if is_random else range(step, max(budgets) + 1, step):
            asked = (
                drawn[:labeled]
                if is_random
                else project.query(step, overrides={"seed": seed}, **setup)
            )
            project.label({path: path.split("/")[0] for path in asked}, **setup)
            if labeled in budgets:
                found = project.predict(images=split / "test")
                each = [(x.label == x.path.split("/")[0], x.confidence) for x in found]
                accuracies.append(100 * np.mean(each, 0))
    return accuracies


def _accuracy_rows(root: Path, step: int, budgets: tuple[int, ...]) -> list[list[object]]:
    from campal_jax.experiments.report.statistics import Summary

    (ours, confidences), (random, _) = (
        np.array([_curve(root, seed, is_random, step, budgets) for seed in SEEDS]).T
        for is_random in (False, True)
    )
    return [
        [
            *(labels, *(f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in (a, b))),
            "{:+.1f} ({:+.1f} to {:+.1f})".format((a - b).mean(), *Summary.of(a - b).interval),
            f"{np.mean(confidence - a):+.1f}",
        ]
        for labels, a, b, confidence in zip(budgets, ours, random, confidences, strict=True)
    ]


def photo_accuracy(inputs: Inputs) -> None:
    """Five seeds of `query`, `label` and `predict`, beside labels drawn at random."""
    if inputs.photos:
        _split_photos(inputs.photos, root := inputs.cache / inputs.photos.name)
        rows = isolated(_accuracy_rows, root, 20, (20, 60, 200))
        table(["Labels", "Ours", "Random", "Difference (95% interval)", "Our overconfidence"], rows)


def _command(*arguments: str) -> list[str]:
    """The seconds and the peak memory of one command in a process of its own."""
    command, start = [sys.executable, "-m", "campal_jax.main", *arguments], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    assert not status, f"{command} failed."
    return [f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"]


def _asked(workdir: Path) -> list[str]:
    with (workdir / "query.csv").open(encoding="utf-8-sig") as file:
        return [row["path"] for row in csv.DictReader(file)]


def _write_answers(sheet: Path, paths: list[str]) -> None:
    sheet.write_text("path,label\n" + "".join(f"{p},{p.split('/')[0]}\n" for p in paths), "utf-8")


def _rounds(images: Path, *flags: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        workdir, sheet = f"--workdir={folder}", Path(folder, "answers.csv")
        cells = _command("query", workdir, f"--images={images}", "--count=60", *flags)
        _write_answers(sheet, _asked(Path(folder)))
        for command in (["label", f"--file={sheet}"], ["query"], ["status"], ["predict"]):
            cells += _command(*command, workdir)
    return cells


def _generated(root: Path, count: int, classes: int = 5) -> Path:
    """Class folders of 16-pixel images: a pattern for each class, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 128, (classes, 4, 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    for number in range(0 if root.exists() else count):
        (folder := root / f"class {number % classes}").mkdir(parents=True, exist_ok=True)
        pixels = patterns[number % classes] + rng.integers(0, 128, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
    return root


def photo_commands(inputs: Inputs) -> None:
    """Each command from start to exit: on real photos, and on many small ones with a small net."""
    from tests.photos import write_small_dinov2

    small = [f"--config.{k}={v}" for k, v in write_small_dinov2(inputs.cache / "small_net").items()]

    def rows() -> Iterator[list[object]]:
        if inputs.photos:
            yield [inputs.photos.name, *_rounds(inputs.photos)]
        for count in (10_000, 100_000):
            yield [
                f"{count:,} generated",
                *_rounds(_generated(inputs.cache / f"small_{count}", count), *small),
            ]

    table(["Images", "First `query`", "`label`", "Second `query`", "`status`", "`predict`"], rows())


def _first_query(inputs: Inputs) -> list[str]:
    images = _generated(inputs.cache / "200_classes", 20_000, 200)
    return ["query", f"--images={images}", "--count=60", "--config.model.resolution=56"]


def cached_project(inputs: Inputs) -> Path:
    """The workdir of `many_labels` after its first query."""
    if not (workdir := inputs.cache / "200_classes_project").exists():
        _command(*_first_query(inputs), f"--workdir={workdir}")
    return workdir


def many_labels(inputs: Inputs) -> None:
    """20,000 generated images in 200 classes, under DINOv2 at 56 pixels. Features are cached."""
    query, earlier = _first_query(inputs), cached_project(inputs)

    def rows(folder: Path) -> Iterator[list[object]]:
        workdir, sheet = f"--workdir={folder}", folder / "answers.csv"
        shutil.copytree(earlier / "cache", folder / "cache")
        (folder / "cache" / "entries.json").unlink()  # So that every file is read again.
        yield [0, *_command(*query, workdir), "", ""]
        others = [f"class {n % 200}/{n}.bmp" for n in range(10_000)]
        for count in (2000, 10_000):
            _write_answers(sheet, list(dict.fromkeys(_asked(folder) + others))[:count])
            commands = ["label", f"--file={sheet}"], ["status"], ["query"]
            label, status, later = (_command(*command, workdir) for command in commands)
            yield [f"{count:,}", *later, *label, *status]

    with tempfile.TemporaryDirectory() as folder:
        table(["Labels", "`query`", "`label`", "`status`"], rows(Path(folder)))


def _embedding(name: str, ours: bool) -> Work:
    """Features of 64 images at 224 pixels, none of them seen before."""
    from campal_jax.config.recipes import recipe
    from campal_jax.methods import build_learner

    images = np.random.default_rng(0).integers(0, 256, (64, 224, 224, 3), np.uint8)
    settings = recipe("photos", {"model.name": name})
    backbone = build_learner(settings, 2).trainer.untrained(images).backbone
    if ours:
        return lambda: len(build_learner(settings, 2).trainer.untrained(images)(images))
    import torch
    import transformers

    net, x = transformers.AutoModel.from_pretrained(backbone.repository), torch.from_numpy(images)
    return torch.inference_mode()(
        lambda: len([net(y.permute(0, 3, 1, 2) / 255) for y in x.split(8)])
    )


def photo_features(_: Inputs) -> None:
    """DINOv2's features of 64 images on the CPU, beside transformers in float32."""

    def row(name: str) -> list[object]:
        ours, theirs = (measure(_embedding, name, x, repeats=1) for x in (True, False))
        return [f"`{name}`", ours, theirs, versus(ours.warm, theirs.warm, None)]

    table(
        ["Backbone", "Ours", "transformers", "Speed-up"], map(row, ("dinov2_small", "dinov2_base"))
    )
