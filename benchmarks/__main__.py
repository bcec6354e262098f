"""Prints the benchmarks as Markdown tables. A cell is: warm time (first call, peak memory)."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import (
    breadth,
    cycles,
    jobs,
    labeling,
    nets,
    sampling,
    selection,
    self_training,
    sizes,
    spreading,
    transfers,
    views,
)
from benchmarks.inputs import Inputs, describe_device
from benchmarks.measure import isolated, share_device

EVERYWHERE = [
    *(views.views, selection.selection, selection.noise, selection.plain, selection.memory),
    *(sampling.sampling, cycles.cycle, nets.nets, transfers.transfers),
    *(breadth.start_up, breadth.quick_start, breadth.strategies, breadth.scale, breadth.report),
    *(
        labeling.photo_features,
        labeling.photo_commands,
        labeling.many_labels,
        labeling.photo_accuracy,
    ),
    *(sizes.unusual_sizes, jobs.live_page, spreading.spreading_round),
]
GPU_ONLY = [cycles.cifar10_run, cycles.paper_cycle, cycles.cifar10_accuracy, cycles.paper_accuracy]
GPU_ONLY += [self_training.self_training_accuracy]
BY_NAME_ONLY = [spreading.spreading_accuracy, spreading.spreading_harm]
BY_NAME_ONLY += [spreading.backbones, self_training.self_training_harm]
BY_NAME_ONLY += [jobs.jobs, jobs.zero_shot, jobs.bounds, jobs.photo_bounds, jobs.estimates]
BENCHMARKS = {function.__name__: function for function in EVERYWHERE + GPU_ONLY + BY_NAME_ONLY}


def main() -> None:
    """Runs the named benchmarks, or all that suit the device."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--cifar10", default="", help="as data.path; by default TFDS downloads it")
    parser.add_argument("--cifar100", default="", help="likewise")
    parser.add_argument("--svhn", default="", help="likewise")
    parser.add_argument("--fashion_mnist", default="", help="likewise")
    parser.add_argument("--photos", type=Path, help="a folder of class folders, for labelling")
    parser.add_argument("--cache", type=Path, help="a folder that keeps inputs and runs for reuse")
    parser.add_argument("--pool", type=int, nargs="+", help="pool sizes for selection and noise")
    parser.add_argument("--baseline", type=Path, help="another checkout, as a peer")
    parser.add_argument("--tiny", action="store_true", help="rehearse what benchmarks.gpu runs")
    parser.add_argument("--need_gpu", action="store_true", help="refuse to run on a CPU")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share the GPU.
    share_device()
    on_gpu, description = isolated(describe_device)
    if flags.need_gpu and not on_gpu:
        parser.error(f"there is no GPU for {description}. Install the cuda extra.")
    print(
        f"{description}, {os.cpu_count()} cores" + flags.tiny * ". A rehearsal: ignore its figures"
    )
    pools = tuple(flags.pool or ((10_000, 50_000) if on_gpu else (10_000,)))
    pools = (120,) if flags.tiny else pools
    chosen = [BENCHMARKS[name] for name in flags.names] or GPU_ONLY * on_gpu + EVERYWHERE
    sources = flags.cifar10, flags.cifar100, flags.svhn, flags.fashion_mnist, flags.photos
    with tempfile.TemporaryDirectory() as scratch:
        cache = flags.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        for benchmark in chosen:
            print(f"\n## {benchmark.__name__}\n\n{benchmark.__doc__}", flush=True)
            benchmark(Inputs(*sources, cache, on_gpu, pools, flags.baseline, flags.tiny))


if __name__ == "__main__":
    main()
