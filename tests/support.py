"""Small data and configs that the tests share, so that they also share compiled code."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

import campal_jax
from campal_jax.config import parsing
from campal_jax.config.recipes import recipe, to_config
from campal_jax.cycle import cycle
from campal_jax.methods import build_learner, named_selector

ROOT = Path(__file__).parent.parent
KEY = jax.random.key(0)
PLAIN = {"augment.labeled_strengths": 0, "augment.unlabeled_strengths": 0}
TINY = {
    "budget.initial": 12,
    "budget.query": 5,
    "budget.cycles": 3,
    "budget.candidates": 0,
    "augment.operators": "brightness,cutout",
    "augment.ranges": "paper",
    "augment.labeled_strengths": "1,2",
    "augment.unlabeled_strengths": "1,2",
    "augment.single_views": 2,
    "augment.mixed_views": 1,
    "model.widths": 24,
    "train.steps": 20,
    "train.batch_size": 16,
}


def stripes(train=101, test=30, classes=3, shape=(8, 10, 3)):
    """Noisy images whose class is the spacing of their stripes."""
    rng = np.random.default_rng(0)
    labels = np.arange(train + test) % classes
    lines = np.arange(shape[1]) % (2 + labels[:, None] % 4) == 0
    images = (rng.integers(0, 80, (len(labels), *shape)) + 150 * lines[:, None, :, None]).astype(
        "u1"
    )
    return {
        "x_train": images[:train],
        "y_train": labels[:train],
        "x_test": images[train:],
        "y_test": labels[train:],
    }


def tiny_settings(changes=None):
    return parsing.changed(recipe(), TINY | (changes or {}))


def slow_with_helper_nets(value, strategy):
    """`value` as a parameter. The methods that train nets of their own take long to compile."""
    is_slow = strategy in ("lada", "bgadl", "ta_vaal", "sraal", "typiclust")
    return pytest.param(value, marks=[pytest.mark.slow] * is_slow)


def data_section(name="fashion_sample", path="", **others):
    return parsing.changed(recipe().data, {"name": name, "path": path} | others)


def tiny_learner(changes=None, classes=3):
    return build_learner(tiny_settings(changes), classes)


class Method(NamedTuple):
    learner: campal_jax.Learner
    selector: campal_jax.Selector

    @classmethod
    def tiny(cls, changes=None, classes=3):
        return cls(tiny_learner(changes, classes), named_selector(tiny_settings(changes).strategy))

    def cycle(self, pool, k, state=None, key=KEY):
        return cycle(key, self.learner, self.selector, pool, state or {}, k)


def tiny_config(path, changes=None):
    return to_config(tiny_settings({"data.path": path} | (changes or {})))


def tiny_flags(path, workdir, changes=None):
    values = TINY | {"data.path": path} | (changes or {})
    return [f"--workdir={workdir}", *(f"--config.{key}={value}" for key, value in values.items())]


def run(config, workdir, **options):
    return campal_jax.run(config, workdir, verbose=False, **options)


def read_metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def untimed(history):
    return [{key: value for key, value in m.items() if key != "seconds"} for m in history]


def python(*arguments, devices=1):
    """Starts another Python process with `devices` CPU devices."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output, _ = process.communicate(timeout=1500)
    assert process.returncode == 0, output
    return output


def start(function, devices=1):
    """Calls `function` in another process."""
    code = f"import json, {function.__module__} as m; print(json.dumps(m.{function.__name__}()))"
    return python("-c", code, devices=devices)


def result(job):
    return json.loads(finish(job).splitlines()[-1])


def in_process(function, devices=1):
    return result(start(function, devices))


@contextlib.contextmanager
def compilations():
    """Yields a list that gains the name of each function that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
