"""Takes every GPU figure, the most telling first, in pieces that each save their result.

    python -m benchmarks.gpu --cifar10=cifar10.npz --out=gpu_figures --minutes=9

The same command goes on with the pieces that `--out` lacks. A piece that runs out of time keeps
its rows so far, and its runs resume.
"""

import argparse
import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.measure import SHARED

# The pieces of a wave compile side by side, and take turns at timing.
WAVES: list[dict[str, list[str]]] = [
    {"cifar10_run": []},
    {"paper_cycle": [], "selection": ["--pool=10000"], "cycle": []},
    {"views": [], "nets": []},
    {"cifar10_accuracy": [], "paper_accuracy": []},
    {"noise": ["--pool=10000"], "selection_50000": ["--pool=50000"]},
    {"self_training_accuracy": []},
]
PIECES = {name: flags for wave in WAVES for name, flags in wave.items()}
LONGEST_PIECE = 9.5 * 60  # Seconds.


def take(name: str, flags: list[str], out: Path, seconds: float) -> str:
    """Runs one piece for at most `seconds`, and says how it ended."""
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        name.rstrip("_0123456789"),
        *PIECES[name],
        *flags,
    ]
    partial = out / f"{name}.partial.md"
    with partial.open("w") as file:
        job = subprocess.Popen(command, stdout=file, start_new_session=True)
        try:
            if job.wait(seconds):
                return "failed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:  # Its contenders have processes of their own, which would keep the GPU.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    partial.rename(out / f"{name}.md")
    return "done"


def _write_noise(path: Path) -> Path:
    x, y = (
        np.random.default_rng(0).integers(0, 256, (160, 32, 32, 3), np.uint8),
        np.arange(160) % 10,
    )
    np.savez(path, x_train=x[:120], y_train=y[:120], x_test=x[120:], y_test=y[120:])
    return path


def main() -> int:
    """Returns 1 if a piece failed."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help=f"only these of: {', '.join(PIECES)}")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the tables")
    parser.add_argument("--cifar10", default="", help="as data.path; by default TFDS downloads it")
    parser.add_argument("--cache", type=Path, default=Path("runs/gpu"), help="for runs and inputs")
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after this long")
    parser.add_argument("--tiny", action="store_true", help="a rehearsal on noise, on any device")
    given = parser.parse_args()
    if unknown := set(given.names) - set(PIECES):
        parser.error(f"unknown piece {min(unknown)}; choose from {', '.join(PIECES)}")
    cache = given.cache / "tiny" if given.tiny else given.cache
    for folder in (given.out, cache):
        folder.mkdir(parents=True, exist_ok=True)
    cifar10 = _write_noise(cache / "noise.npz") if given.tiny else given.cifar10
    flags = [f"--cifar10={cifar10}", f"--cache={cache}", "--tiny" if given.tiny else "--need_gpu"]

    os.environ[SHARED] = str(cache / "timing.lock")
    # A rehearsal compiles on a few CPU cores, and is no test of their speed.
    longest = LONGEST_PIECE * (4 if given.tiny else 1)
    end, outcomes = time.monotonic() + 60 * given.minutes, []
    for wave in WAVES:
        names = [x for x in given.names or wave if x in wave]
        names = [x for x in names if not (given.out / f"{x}.md").exists()]
        if (seconds := min(end - time.monotonic(), longest)) > 0:
            piece = functools.partial(take, flags=flags, out=given.out, seconds=seconds)
            with ThreadPoolExecutor() as threads:
                for name, outcome in zip(names, threads.map(piece, names), strict=True):
                    outcomes.append(outcome)
                    print(f"{name}: {outcome}", flush=True)
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
