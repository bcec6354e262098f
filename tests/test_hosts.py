"""Two real `jax.distributed` processes on loopback."""

import json
import re
import shutil
import signal
import socket
import time

import numpy as np
import pytest

import campal_jax
from campal_jax.runtime import hosts
from tests.support import (
    PLAIN,
    TINY,
    finish,
    python,
    read_metrics,
    run,
    stripes,
    tiny_config,
    tiny_flags,
)

# Gentle SGD, because Muon at full rate magnifies a difference in rounding.
GENTLE = {"train.steps": 5, "train.optimizer": "sgd", "train.learning_rate": 0.02}
# Small tiles, so that both hosts get some.
GENTLE |= {"model.inference_batch_size": 16}
QUICK = TINY | GENTLE | PLAIN | {"strategy.name": "random", "budget.cycles": 1}


def start_two(flags_of_host, program=("-m", "campal_jax.main")):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        coordinator = f"--coordinator=127.0.0.1:{spare.getsockname()[1]}"
    main = (*program, coordinator, "--num_hosts=2")
    return [python(*main, f"--host_id={host}", *flags_of_host(host)) for host in (0, 1)]


@pytest.mark.slow
def test_two_hosts_agree_with_one_through_a_sigterm_and_only_the_first_writes(npz, tmp_path):
    changes = GENTLE | {"strategy.name": "badge", "budget.cycles": 12}
    first, second = folders = tmp_path / "first", tmp_path / "second"
    jobs = start_two(lambda host: tiny_flags(npz, folders[host], changes))
    alone = run(tiny_config(npz, changes), tmp_path / "alone")
    while not (first / "metrics.jsonl").exists():
        assert jobs[0].poll() is None, jobs[0].stdout.read()
        time.sleep(0.005)
    for job in jobs:
        job.send_signal(signal.SIGTERM)
    for job in jobs:
        assert "the same command resumes" in job.communicate()[0]
        assert job.returncode == 128 + signal.SIGTERM

    outputs = list(map(finish, start_two(lambda host: tiny_flags(npz, folders[host], changes))))
    assert ["Resuming" in output for output in outputs] == [True, False]
    assert not second.exists()
    assert json.loads((first / "config.json").read_text())["device"]["count"] == 2
    for ours, theirs in zip(read_metrics(first), alone, strict=True):
        assert ours["queried"] == theirs["queried"]
        assert ours["unlabeled_objective"] == pytest.approx(theirs["unlabeled_objective"], abs=1e-4)
    models = [campal_jax.load_model(tmp_path / name) for name in ("first", "alone")]
    np.testing.assert_allclose(*(model(stripes()["x_test"]).logits for model in models), atol=1e-4)


def test_a_refusal_on_the_first_host_stops_both(npz, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for job in start_two(lambda _: tiny_flags(npz, tmp_path)):
        assert "would overwrite" in job.communicate(timeout=120)[0]
        assert job.returncode == 1


def sweep_on_two(tmp_path, paths_of_host, prelude):
    """Each host's status and output, after a sweep with a run on each of its data files."""

    def flags(host):
        paths = enumerate(paths_of_host(host))
        runs = {f"run{n}": QUICK | {"data.path": str(path)} for n, path in paths}
        (plan := tmp_path / f"plan{host}.py").write_text(
            "import campal_jax as c\ndef get_config():\n"
            f"    return c.Sweep({{n: c.get_config(changes=x) for n, x in {runs}.items()}}, [0])"
        )
        return "sweep", f"--config={plan}", f"--workdir={tmp_path / 'runs'}"

    code = (
        "import sys\nfrom campal_jax import main\nfrom campal_jax.runtime import hosts\n"
        f"hosts._PATIENCE = 5\n{prelude}\nsys.exit(main.main())"
    )
    jobs = start_two(flags, ("-c", code))
    try:
        outputs = [job.communicate(timeout=120)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    return [(job.returncode, output) for job, output in zip(jobs, outputs, strict=True)]


@pytest.mark.slow
def test_a_sweep_goes_on_after_data_that_one_host_lacks_or_an_error_on_all(npz, tmp_path):
    a, b, c = (shutil.copy(npz, tmp_path / f"{name}.npz") for name in "abc")
    prelude = (
        "from campal_jax.experiments.store import Store\nbegin = Store.begin\n"
        "Store.begin = lambda *a: open('none') if a[-1] == 'run2' else begin(*a)"
    )
    paths = [("gone0.npz", b, c, npz), (a, "gone1.npz", c, npz)]
    for status, output in sweep_on_two(tmp_path, paths.__getitem__, prelude):
        assert status == 1
        assert "3 of 4 runs failed" in output, output
        assert re.search(r"run0, seed 0: On host 0: .*gone0", output)
        assert re.search(r"run1, seed 0: On host 1: .*gone1", output)
        assert "run2, seed 0: [Errno 2]" in output
    (finished,) = tmp_path.glob("runs/*/metrics.jsonl")
    assert json.loads(finished.with_name("config.json").read_text())["name"] == "run3"


@pytest.mark.slow
@pytest.mark.parametrize(("host", "error"), [(0, "OSError"), (1, "OSError"), (1, "KeyError")])
def test_an_error_on_one_host_in_training_stops_both(host, error, npz, tmp_path):
    prelude = (
        "from campal_jax.runtime import data_parallel\nacross = data_parallel._across_hosts\n"
        "def failing(local, parts, *axes):\n"
        f"    if axes and hosts.index() == {host}: raise {error}('the disk broke')\n"
        "    return across(local, parts, *axes)\n"
        "data_parallel._across_hosts = failing"
    )
    paths = npz, shutil.copy(npz, tmp_path / "copy.npz")
    for status, output in sweep_on_two(tmp_path, lambda _: paths, prelude):
        assert status != 0
        assert re.search(rf"On host {host}: .*the disk broke.*so all stop", output, re.S), output
    assert len(list(tmp_path.glob("runs/*/config.json"))) == 1


@pytest.mark.parametrize(
    ("size", "collectives"), [(0, 1), (2**16 - 8, 1), (2**16 - 7, 2), (10**7, 2)]
)
def test_a_message_of_any_length_takes_at_most_two_collectives(size, collectives, monkeypatch):
    sent, message = [], np.random.default_rng(0).bytes(size)
    exchange = "jax.experimental.multihost_utils.broadcast_one_to_all"
    monkeypatch.setattr(exchange, lambda words: sent.append(words) or words)
    assert hosts._broadcast(message) == message
    assert len(sent) == collectives
    monkeypatch.setattr(exchange, lambda words: sent.pop(0).reshape(words.shape))
    assert hosts._broadcast(b"") == message
