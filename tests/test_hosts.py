"""Two real `jax.distributed` processes on loopback."""

import json
import signal
import socket
import time

import numpy as np
import pytest

import campal_jax
from campal_jax.runtime import hosts
from tests.support import finish, python, read_metrics, run, stripes, tiny_config, tiny_flags

# Gentle SGD, because Muon at full rate magnifies a difference in rounding.
GENTLE = {"train.steps": 5, "train.optimizer": "sgd", "train.learning_rate": 0.02}
# Small tiles, so that both hosts get some.
GENTLE |= {"model.inference_batch_size": 16}


def start_two(flags_of_host):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        coordinator = f"--coordinator=127.0.0.1:{spare.getsockname()[1]}"
    main = ("-m", "campal_jax.main", coordinator, "--num_hosts=2")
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
