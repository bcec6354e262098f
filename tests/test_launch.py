"""The launchers, against stand-ins on PATH and a Slurm of our own. Nothing contacts a cloud."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from tests.support import ROOT, read_metrics, tiny_flags

SETTINGS = {"PROJECT": "lab", "ZONE": "us-west4-a", "ACCELERATOR": "v5litepod-16"}
SETTINGS |= {"BUCKET": "gs://results", "NAME": "job", "SHARDS": "4"}
SETTINGS |= {"NODES": "2", "GPUS_PER_NODE": "4"}
CONFIG = "--config=configs/paper.py:svhn"
LAUNCHERS = {
    "tpu": (["tpu.sh"], ["PROJECT", "ZONE", "ACCELERATOR", "BUCKET", "NAME"], "tpu-vm delete"),
    "sky_gpu": (["sky.sh", "gpu"], ["BUCKET", "NAME"], "sky jobs launch"),
    "sky_tpu": (["sky.sh", "tpu"], ["BUCKET", "NAME"], "sky_tpu.yaml"),
    "array": (["slurm.sh", "array", "--workdir=w"], ["SHARDS"], "--array=0-3"),
    "nodes": (["slurm.sh", "nodes", "--workdir=w"], ["NODES", "GPUS_PER_NODE"], "--gres=gpu:4"),
}
STAND_IN = f"""#!{sys.executable}
import json, os, shutil, sys, time
here, words = os.path.dirname(sys.argv[0]), sys.argv[1:]
if "scp" in words:
    shutil.copy(words[words.index("scp") + 1], here + "/job.tgz")
with open(here + "/calls", "a") as log:
    print(json.dumps(words), file=log)
time.sleep(60 * (os.environ.get("HANG_AT", "never") in " ".join(words)))
sys.exit(7 * (os.environ.get("FAIL_AT", "never") in " ".join(words)))
"""


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}; see .ci/run")


@pytest.fixture
def launch(tmp_path):
    for name in ("gcloud", "sky", "sbatch"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def start(script, *arguments, **settings):
        return subprocess.Popen(
            [ROOT / "launch" / script, *arguments],
            cwd=ROOT,
            env=os.environ | SETTINGS | settings | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    return start


def calls(folder):
    path = folder / "calls"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@needs("shellcheck")
def test_the_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("launch/*.s*"), *ROOT.glob(".ci/*")]
    assert subprocess.run(["shellcheck", "-x", *scripts], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_dry_run_only_prints_and_a_missing_setting_is_named(name, launch, tmp_path):
    command, required, expected = LAUNCHERS[name]
    job = launch(*command, CONFIG, "--dry_run")
    output = job.communicate()[0]
    assert job.returncode == 0, output
    assert expected in output
    assert "paper.py:svhn" in output
    for setting in required:
        assert f"set {setting}" in launch(*command, CONFIG, **{setting: ""}).communicate()[0]
    assert "give --config" in launch(*command).communicate()[0]
    assert "does not exist" in launch(*command, "--config=none.py:x").communicate()[0]
    assert not calls(tmp_path)


def test_the_tpu_gets_this_checkout_and_the_arguments_as_typed(launch, tmp_path):
    odd = "--config.data.path=a b; $(touch c)"
    assert launch("tpu.sh", CONFIG, odd, SPOT="1").wait() == 0
    made = calls(tmp_path)
    assert [call[3] for call in made] == ["create", "scp", "ssh", "ssh", "ssh", "delete"]
    assert {"--spot", "--version=v2-alpha-tpuv5-lite", "--zone=us-west4-a"} <= set(made[0])
    assert f"tpu-vm delete {made[0][4]}" in " ".join(made[0])
    assert made[-1][4] == made[0][4]
    with tarfile.open(tmp_path / "job.tgz") as archive:
        archive.extractall(tmp_path / "job", filter="data")
    job = tmp_path / "job"
    assert (job / "job_config.py").read_text() == (ROOT / "configs/paper.py").read_text()
    assert (job / "campal_jax/main.py").exists()
    (job / ".venv/bin").mkdir(parents=True)
    shutil.copy(tmp_path / "gcloud", job / ".venv/bin/python")
    command = next(word for word in made[4] if word.startswith("--command=")).partition("=")[2]
    subprocess.run(
        ["bash", "-c", command], cwd=tmp_path, env=os.environ | {"HOME": "/h"}, check=True
    )
    assert calls(job / ".venv/bin")[0][2:] == [
        *("--config=job_config.py:svhn", odd, "--distributed", "--workdir=/h/results/job")
    ]


@pytest.mark.parametrize("step", ["create", "scp", "install", "run tpu"])
def test_the_tpu_is_deleted_after_any_failure(step, launch, tmp_path):
    assert launch("tpu.sh", CONFIG, FAIL_AT=step).wait() == 7
    assert calls(tmp_path)[-1][3] == "delete"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_the_tpu_is_deleted_when_the_launcher_is_stopped(stop, launch, tmp_path):
    job = launch("tpu.sh", CONFIG, HANG_AT="run tpu")
    while len(calls(tmp_path)) < 5:
        assert job.poll() is None
        time.sleep(0.05)
    os.killpg(job.pid, stop)
    assert job.wait() != 0
    assert calls(tmp_path)[-1][3] == "delete"


@needs("sky")
def test_the_skypilot_files_pass_its_own_schema(tmp_path):
    code = (
        "import sys, sky\nfrom sky.utils import common_utils, schemas, yaml_utils\n"
        "for path in sys.argv[1:]:\n"
        "  task = yaml_utils.read_yaml(path) | {'envs': {'BUCKET': 'gs://b', 'NAME': 'n'}}\n"
        "  for part, schema in ((task, schemas.get_task_schema()),\n"
        "      (task['resources'], schemas.get_resources_schema()),\n"
        "      (task['file_mounts']['/results'], schemas.get_storage_schema())):\n"
        "    common_utils.validate_schema(part, schema, path)\n"
        "  print(task['resources']['use_spot'])"
    )
    python = Path(shutil.which("sky")).resolve().with_name("python")
    env = os.environ | {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1", "HOME": str(tmp_path)}
    output = subprocess.check_output([python, "-c", code, *ROOT.glob("launch/*.yaml")], env=env)
    assert output.split() == [b"True", b"True"]


def with_slurm(*arguments, **settings):
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("a Slurm of our own needs root and a network namespace")
    settings |= {"HARDWARE": "cpu", "CPUS_PER_TASK": "1", "CAMPAL_PYTHON": sys.executable}
    command = [ROOT / ".ci/with_slurm", ROOT / "launch/slurm.sh", *arguments]
    subprocess.run(["timeout", "300", *command], cwd=ROOT, env=os.environ | settings, check=True)


@needs("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")
def test_slurm_runs_a_sweep_as_an_array_and_then_its_report(npz, tmp_path):
    workdir = tmp_path / "100% done"
    flags = tiny_flags(npz, workdir, {"budget.cycles": 1, "augment.labeled_strengths": 0})
    sweep = ["--config=configs/sweeps/methods.py", "--only=random", "--seeds=0,1,2"]
    with_slurm("array", *sweep, *flags, SHARDS="2")
    logs = sorted(log.read_text().count("done    random") for log in workdir.glob("slurm/*.log"))
    assert logs == [0, 1, 2]
    assert [len(read_metrics(run)) for run in workdir.glob("random*")] == [1, 1, 1]
    assert "3 runs" in (workdir / "report.html").read_text()
