"""The launchers, against stand-ins on PATH and a Slurm of our own. Nothing contacts a cloud."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import ROOT, read_metrics, tiny_flags

SETTINGS = {"PROJECT": "lab", "ZONE": "us-west4-a", "ACCELERATOR": "v5litepod-16"}
SETTINGS |= {"BUCKET": "gs://results", "NAME": "job", "SHARDS": "4"}
SETTINGS |= {"NODES": "1", "GPUS_PER_NODE": "4", "SSH_AUTH_SOCK": ""}
CONFIG = "--config=configs/paper.py:svhn"
LAUNCHERS = {
    "tpu": (["tpu.sh"], ["PROJECT", "ZONE", "ACCELERATOR", "BUCKET", "NAME"], "tpu-vm delete"),
    "sky_gpu": (["sky.sh", "gpu"], ["BUCKET", "NAME"], "sky jobs launch"),
    "sky_tpu": (["sky.sh", "tpu"], ["BUCKET", "NAME"], "sky_tpu.yaml"),
    "array": (["slurm.sh", "array", "--workdir=w"], ["SHARDS"], "--array=0-3"),
    "nodes": (["slurm.sh", "nodes", "--workdir=w"], ["NODES", "GPUS_PER_NODE"], "--gres=gpu:4"),
}
RECORDER = f"""#!{sys.executable} -IS
import json, os, shutil, signal, subprocess, sys
here, words = os.path.dirname(sys.argv[0]), sys.argv[1:]
with open(here + "/calls", "a") as log:
    print(json.dumps(words), file=log)
if os.environ.get("FAIL_AT", "never") in " ".join(words):
    sys.exit(7)
"""
# A slice of two hosts, each a folder, on which the commands really run.
GCLOUD = """
verb, homes = words[3], [here + "/host0", here + "/host1"]
if verb in ("scp", "ssh") and not os.path.exists(os.environ["SSH_AUTH_SOCK"]):
    sys.exit("the key is not in the agent")
if verb == "scp":
    for home in homes:
        os.mkdir(home)
        shutil.copy(words[4], home + "/job.tgz")
if verb == "describe":
    state = os.environ.get("STATE", "READY")
    sys.exit(state) if "ERROR" in state else print(state)
if verb == "delete":
    open(here + "/go", "w").close()
if verb == "ssh":
    command = next(word for word in words if word.startswith("--command=")).partition("=")[2]
    is_lost = "poll run" in command and os.path.exists(here + "/offline")
    output = subprocess.DEVNULL if is_lost else None
    for home in homes:
        path = here + "/host_bin:" + os.defpath
        env = os.environ | {"HOME": home, "HOSTNAME": home[-5:], "PATH": path}
        shell = subprocess.Popen(
            ["bash", "-c", command], cwd=home, env=env, stdout=output, stderr=output,
            start_new_session=True,
        )
        assert shell.wait() == 0
        try:
            os.killpg(shell.pid, signal.SIGKILL)  # What is not detached ends with the connection.
        except ProcessLookupError:
            pass
    sys.exit(255 * is_lost)
"""
STAND_INS = {
    "gcloud": RECORDER + GCLOUD,
    "sky": RECORDER,
    "sbatch": RECORDER,
    # The file that SSH_AUTH_SOCK names exists while that agent holds the key.
    "ssh-agent": 'if [ "$1" = -k ]; then rm -f "$SSH_AUTH_SOCK"; '
    'else echo "export SSH_AUTH_SOCK=$HERE/agent"; fi',
    "ssh-add": 'if [ "$1" = -T ]; then [ -e "$SSH_AUTH_SOCK" ]; '
    'else [ -z "$LOCKED" ] && cp "$1" "$SSH_AUTH_SOCK"; fi',
    "ssh-keygen": 'echo new >"${!#}"',
    "nvidia-smi": '[ -n "$GPUS" ] && echo "$GPUS"',
    "date": 'cat "$HERE/clock" 2>/dev/null || echo 0',
    "sleep": '/bin/sleep 0.02; cd "$HERE"; [ ! -e host0/job/steps/run ] || eval "$BETWEEN_POLLS"',
    "base_python": 'if [ "$1" = -VV ]; then echo "$VERSION"; else mkdir -p "${!#}/bin"; '
    'echo "${!#}" >>"$HERE/venvs"; for x in python pip; do cp "$HERE/sky" "${!#}/bin/$x"; done; fi',
    "host_bin/python3": 'mkdir -p .uv/bin; cp "$HERE/host_bin/uv" .uv/bin',
    "host_bin/uv": 'mkdir -p .venv/bin; cp "$HERE/host_bin/job" .venv/bin/python; exit "${UV:-0}"',
    "host_bin/job": 'printf "%s\\n" "$@" >>"$HOME/arguments"; eval "$JOB"',
    # Like the real one, it leaves a process behind.
    "host_bin/gcsfuse": 'until [ -e "$HERE/go" ]; do sleep 0.1; done &',
}
WAIT = 'until [ -e "$HERE/go" ]; do sleep 0.02; done'
V100 = "7.0, 580.65.06, Tesla V100-SXM2-16GB"
A100 = "8.0, 580.65.06, NVIDIA A100-SXM4-40GB"


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}; see .ci/run")


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "host_bin").mkdir()
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(text if text.startswith("#!") else f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    own = {"HOME": str(tmp_path), "HERE": str(tmp_path), "PYTHON": str(tmp_path / "base_python")}
    yield os.environ | SETTINGS | own | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    (tmp_path / "go").touch()


@pytest.fixture
def launch(environment):
    def start(script, *arguments, checkout=ROOT, **settings):
        # Under nohup, the launcher would inherit a SIGHUP that it cannot trap.
        is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        return subprocess.Popen(
            [
                *["env", "--default-signal=HUP"] * is_ignored,
                checkout / "launch" / script,
                *arguments,
            ],
            cwd=ROOT,
            env=environment | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    return start


@pytest.fixture
def checkout(tmp_path):
    """A copy in which the launchers may make venvs."""
    shutil.copytree(ROOT / "launch", tmp_path / "checkout/launch")
    for name in ("setup.cfg", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    return tmp_path / "checkout"


def ended(job):
    """The launcher's status and output."""
    try:
        output = job.communicate(timeout=60)[0]
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        raise
    return job.returncode, output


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


@needs("flock", "setsid")
class TestTpu:
    def test_it_gets_this_checkout_and_the_arguments_as_typed(self, launch, tmp_path):
        odd = "--config.data.path=a b; $(touch c)"
        status, output = ended(launch("tpu.sh", CONFIG, odd, SPOT="1"))
        assert status == 0, output
        made = calls(tmp_path)
        assert [call[3] for call in made if call[3] != "ssh"] == ["create", "scp", "delete"]
        assert {"--spot", "--version=v2-alpha-tpuv5-lite", "--zone=us-west4-a"} <= set(made[0])
        assert f"tpu-vm delete {made[0][4]}" in " ".join(made[0])
        assert made[-1][4] == made[0][4]
        for home in tmp_path / "host0", tmp_path / "host1":
            sent = (home / "job/job_config.py").read_text()
            assert sent == (ROOT / "configs/paper.py").read_text()
            assert (home / "job/campal_jax/main.py").exists()
            assert (home / "arguments").read_text().splitlines() == [
                *("-m", "campal_jax.main", "--config=job_config.py:svhn", odd),
                *("--distributed", f"--workdir={home}/results/job"),
            ]
        assert (tmp_path / ".ssh/google_compute_engine").exists()
        assert not (tmp_path / "agent").exists()

    def test_the_users_own_agent_is_used_and_left_running(self, launch, tmp_path):
        (agent := tmp_path / "own_agent").touch()
        assert ended(launch("tpu.sh", CONFIG, SSH_AUTH_SOCK=str(agent), LOCKED="1"))[0] == 0
        assert agent.exists()

    def test_nothing_is_rented_without_the_key(self, launch, tmp_path):
        (key := tmp_path / ".ssh/google_compute_engine").parent.mkdir()
        key.write_text("old")
        status, output = ended(launch("tpu.sh", CONFIG, LOCKED="1"))
        assert (status, calls(tmp_path), key.read_text()) == (2, [], "old")
        assert "ssh-add" in output

    @pytest.mark.parametrize("state", ["READY", "ERROR: the network is down"])
    def test_the_job_and_its_log_outlast_lost_connections(self, state, launch, tmp_path):
        (tmp_path / "offline").touch()
        job = f'echo "$HOSTNAME begins"; {WAIT}; echo "$HOSTNAME ends"'
        script = "echo >>polls; case $(wc -l <polls) in 2) rm offline ;; 4) touch go ;; esac"
        status, output = ended(launch("tpu.sh", CONFIG, JOB=job, BETWEEN_POLLS=script, STATE=state))
        assert status == 0, output
        assert output.count("The job goes on") == 2
        for line in ("host0 begins", "host1 begins", "host0 ends", "host1 ends"):
            assert output.count(line) == 1

    def test_it_waits_for_the_last_host(self, launch):
        job = f'[ "$HOSTNAME" = host0 ] || {{ {WAIT}; echo "the last word"; }}'
        script = "echo >>polls; [ $(wc -l <polls) != 3 ] || touch go"
        status, output = ended(launch("tpu.sh", CONFIG, JOB=job, BETWEEN_POLLS=script))
        assert (status, "the last word" in output) == (0, True)

    @pytest.mark.parametrize(
        ("settings", "expected", "words"),
        [
            ({"FAIL_AT": "create"}, 7, []),
            ({"FAIL_AT": "scp"}, 7, []),
            ({"UV": "7"}, 7, ["setup failed"]),
            (
                {"JOB": f'[ "$HOSTNAME" = host0 ] || {{ echo no data; exit 7; }}; {WAIT}'},
                7,
                ["no data", "run failed on host1"],
            ),
            ({"JOB": "kill -9 0"}, 1, ["was killed"]),
            ({"FAIL_AT": "poll run", "STATE": "PREEMPTED"}, 1, ["was preempted", "resumes"]),
            ({"FAIL_AT": "poll run", "STATE": "TERMINATED"}, 1, ["was shut down"]),
            (
                {"JOB": WAIT, "MAX_HOURS": "2", "BETWEEN_POLLS": "echo 7200 >clock"},
                124,
                ["deleted after MAX_HOURS=2", "reached MAX_HOURS=2", "resumes"],
            ),
        ],
    )
    def test_it_says_why_and_deletes_the_slice(self, settings, expected, words, launch, tmp_path):
        status, output = ended(launch("tpu.sh", CONFIG, **settings))
        assert status == expected, output
        assert all(word in output for word in words), output
        assert calls(tmp_path)[-1][3] == "delete"

    def test_a_slice_that_is_gone_ends_the_launcher(self, launch):
        gone = "ERROR: (gcloud.compute.tpus.tpu-vm.describe) NOT_FOUND: Resource was not found"
        status, output = ended(launch("tpu.sh", CONFIG, FAIL_AT="poll run", STATE=gone))
        assert (status, "no longer exists" in output) == (1, True)

    @pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
    def test_it_is_deleted_when_the_launcher_is_stopped(self, stop, launch, tmp_path):
        job = launch("tpu.sh", CONFIG, JOB=WAIT)
        while not (tmp_path / "host1/arguments").exists():
            assert job.poll() is None
            time.sleep(0.05)
        os.killpg(job.pid, stop)
        assert ended(job)[0] != 0
        assert calls(tmp_path)[-1][3] == "delete"


def test_skypilot_takes_several_nodes_for_gpus_only(launch, tmp_path):
    status, output = ended(launch("sky.sh", "tpu", CONFIG, NODES="2"))
    assert (status, "ACCELERATOR=" in output, calls(tmp_path)) == (2, True, [])
    assert ended(launch("sky.sh", "gpu", CONFIG, NODES="two"))[0] == 2
    assert ended(launch("sky.sh", "gpu", CONFIG, NODES="2"))[0] == 0
    assert "--num-nodes=2" in calls(tmp_path)[0]


def test_a_venv_is_used_again_only_if_it_is_made_from_the_same(launch, checkout, tmp_path):
    def venvs_made(**settings):
        assert ended(launch("local.sh", "cpu", checkout=checkout, **settings))[0] == 0
        return (tmp_path / "venvs").read_text().splitlines()

    (first,) = venvs_made()
    assert venvs_made() == [first]
    Path(first, "bin/pip").unlink()  # As when making it was interrupted.
    assert venvs_made() == [first, first]
    (checkout / "setup.cfg").write_text("other dependencies")
    assert len(set(venvs_made())) == 2
    assert len(set(venvs_made(VERSION="3.14"))) == 3
    checkout = checkout.rename(tmp_path / "moved")
    assert len({Path(venv).name for venv in venvs_made()}) == 4
    assert (checkout / Path(first).name / "bin/python").exists()


def test_a_rented_machine_keeps_no_old_venv(launch, checkout, tmp_path):
    (old := checkout / ".venv/old_package").mkdir(parents=True)
    path = f"{tmp_path}/host_bin:{os.defpath}"
    assert ended(launch("remote.sh", "install", "tpu", checkout=checkout, PATH=path))[0] == 0
    assert (checkout / ".venv/bin/python").exists()
    assert not old.exists()


@pytest.mark.parametrize(
    ("hardware", "gpus", "expected", "cause"),
    [
        ("cuda", f"{V100}\n{V100}", 2, "the Tesla V100-SXM2-16GB has 7.0"),
        ("cuda", f"{A100}\n{V100}", 0, "the Tesla V100-SXM2-16GB has 7.0"),
        ("cuda", A100.replace("580", "575"), 0, "driver 580"),
        ("cuda", "7.5, 580.65.06, Tesla T4\n12.0, 590.44.01, NVIDIA GeForce RTX 5090", 0, ""),
        ("cuda", "", 0, ""),
        ("cuda12", V100, 0, ""),
    ],
)
def test_what_is_too_old_for_cuda_13_is_named(hardware, gpus, expected, cause, launch, checkout):
    status, output = ended(launch("local.sh", hardware, checkout=checkout, GPUS=gpus))
    assert (status, "Use cuda12" in output) == (expected, bool(cause))
    assert cause in output
    assert bool(list(checkout.glob(".venv*"))) == (status == 0)


@pytest.mark.parametrize("mode", ["array", "nodes"])
def test_slurm_checks_the_gpus_of_the_job(mode, launch, environment, checkout, tmp_path):
    flags = CONFIG, f"--workdir={tmp_path}/runs"
    assert ended(launch("slurm.sh", mode, *flags, checkout=checkout, GPUS=V100))[0] == 0
    script = list(itertools.dropwhile(lambda word: word.startswith("--"), calls(tmp_path)[0]))
    (tmp_path / "srun").write_text('#!/bin/bash\nexec "${@:3}"')
    (tmp_path / "srun").chmod(0o755)
    environment |= {"SLURM_ARRAY_TASK_ID": "1", "SLURM_CPUS_PER_TASK": "4"}
    old = subprocess.run(script, env=environment | {"GPUS": V100}, capture_output=True, text=True)
    assert (old.returncode, "HARDWARE=cuda12" in old.stderr) == (2, True)
    subprocess.run(script, env=environment | {"GPUS": A100}, check=True)
    words = ["sweep", *flags, "--shard=1/4"] if mode == "array" else [*flags, "--distributed"]
    assert calls(next(checkout.glob(".venv*/bin")))[-1] == ["-m", "campal_jax.main", *words]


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
