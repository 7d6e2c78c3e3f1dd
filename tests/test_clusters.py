"""Buckets, file systems without locks, and the joining of processes."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from gauss_jax import runtime
from gauss_jax.training import hosts
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import work_path
from gauss_jax.training.workdir import exclusive
from tests.helpers import (
    ROOT,
    assert_identical,
    finish,
    free_address,
    start_training,
    stored_arrays,
    tiny,
)

NEVER = "^$"


def train_in_bucket(folder, kill_at):
    arguments = "train", f"--config={tiny('pair')}", "--workdir=gs://bucket/run"
    line = (
        sys.executable,
        "-m",
        "tests.bucket",
        folder,
        kill_at,
        *arguments,
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(line, cwd=ROOT, env=os.environ | {"JAX_PLATFORMS": "cpu"}, **pipes)
    return finish(process, 0 if kill_at == NEVER else -signal.SIGKILL)


@pytest.mark.slow
def test_a_run_in_a_bucket_survives_kills_before_during_and_after_its_first_save(tmp_path):
    run = tmp_path / "bucket/run"
    train_in_bucket(tmp_path, "tensorboard")
    assert not (run / "checkpoints").exists()
    train_in_bucket(tmp_path, "latest/2/commit_success")
    assert (run / "checkpoints/latest/2/weights").exists()
    assert "starting at step 0" in train_in_bucket(tmp_path, "latest/4/commit_success")
    assert "resuming from step 2" in train_in_bucket(tmp_path, NEVER)
    for file in run.glob("checkpoints/latest/6/weights/**/d/*"):
        file.write_bytes(b"damage")
    assert "resuming from step 4" in train_in_bucket(tmp_path, NEVER)
    assert any(run.glob("checkpoints/latest/damaged-6-1/weights/**/d/*"))

    finish(start_training("pair", whole := tmp_path / "whole"))
    assert_identical(stored_arrays(run), stored_arrays(whole))
    ours, theirs = (
        [(r["step"], r["loss"]) for r in read_metrics(work_path(p))] for p in (run, whole)
    )
    assert ours == theirs
    writes = [line.split() for line in (tmp_path / "writes").read_text().splitlines()]
    assert np.diff([float(when) for when, name in writes if name.endswith(".jsonl")]).min() >= 1
    events = [name for _, name in writes if "tfevents" in name]
    assert len(events) == len({*events}) > 0


def test_a_file_system_without_locks_is_not_blocked_by_an_old_marker(tmp_path, monkeypatch, caplog):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / ".lock").write_text("12345\nanother-host\n")  # As a killed trainer left it.
    with exclusive(work_path(tmp_path)):
        assert "has no locks" in caplog.text


@pytest.mark.parametrize(
    ("coordinator", "given", "bound", "devices"),
    [
        ("127.0.0.1:7", None, "127.0.0.1:7", (1,)),
        ("node1:7", None, None, None),
        ("node1:7", (2, 3), None, (2, 3)),
    ],
)
def test_what_a_process_binds_and_claims(coordinator, given, bound, devices, monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", asked.update)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hosts.join_by_hand(coordinator, 2, 1, given)
    assert (asked["coordinator_bind_address"], asked["local_device_ids"]) == (bound, devices)


@pytest.mark.parametrize(
    ("variables", "given", "devices"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_LOCALID": "0"}, None, ()),
        ({"SLURM_STEP_TASKS_PER_NODE": "4,2"}, None, (2, 3)),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, None, (1,)),
        ({"SLURM_GPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": "0"}, None, ()),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, (0, 3), (0, 3)),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(variables, given, devices, monkeypatch):
    asked, node = {}, {"SLURM_NODEID": "1", "SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    monkeypatch.setattr(jax.distributed, "initialize", asked.update)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(os, "environ", node | variables)
    hosts.join_cluster("slurm", given)
    assert asked["local_device_ids"] == devices
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "0,1"})
    hosts.join_by_hand("127.0.0.1:7", 2, 1, None)
    assert asked["local_device_ids"] == (1,)


def test_sigterm_ends_a_job_that_is_still_preparing_and_no_cache_is_written(tmp_path):
    ready, config = tmp_path / "ready", tmp_path / "slow.py"
    config.write_text(
        "import jax, pathlib, time\ndef get_config():\n"
        f"    pathlib.Path({str(ready)!r}).write_text(repr(jax.config.jax_compilation_cache_dir))\n"
        "    time.sleep(60)\n"
    )
    options = f"--coordinator={free_address()}", "--processes=1", "--process-id=0"
    process = start_training("pair", tmp_path / "run", f"--config={config}", *options)
    while not (ready.exists() and ready.read_text()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
    process.terminate()
    finish(process, -signal.SIGTERM)
    assert ready.read_text() == "None"


def test_a_cuda_install_gets_a_flag_that_xla_knows(tmp_path, monkeypatch):
    (tmp_path / "jax_cuda13_plugin.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", "")
    for _ in range(2):
        runtime.compile_quickly_on_gpus()
    assert os.environ["XLA_FLAGS"] == "--xla_gpu_enable_triton_gemm=false"
    subprocess.run([sys.executable, "-c", "import jax; jax.numpy.ones(1)"], check=True)
