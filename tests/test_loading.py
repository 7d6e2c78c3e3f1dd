"""Batch sources, and the processes that run them."""

import pickle
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
import pytest

from gauss_jax import tasks
from gauss_jax.training import source
from tests.helpers import finish, start_training, tiny, tiny_config, wait_for_step

CASES = [
    ("pair", "data.noise=0.02"),
    ("pair", "data.resample=True"),
    ("template", "train.batch_size=3"),
    ("aerial", "seed=1"),
]


@pytest.mark.parametrize(("name", "setting"), CASES)
@pytest.mark.parametrize("block", [2, 128])
def test_a_share_of_a_batch_equals_those_rows_of_the_whole(name, setting, block, monkeypatch):
    monkeypatch.setattr(source, "BLOCK", block)
    batches = tasks.build_task(tiny_config(name, setting)).batch
    for numbers in ([1], [0, 2]):
        jax.tree.map(
            lambda share, whole, rows=numbers: np.testing.assert_array_equal(share, whole[rows]),
            batches.examples(5, numbers),
            batches(5),
        )
    first = jax.tree.leaves(batches(5))[-1]
    assert len(first) == 3
    assert not np.array_equal(first, jax.tree.leaves(batches(6))[-1])


def test_sources_run_without_jax():
    sources = [tasks.build_task(tiny_config(*case)).batch for case in CASES]
    script = (
        "import pickle, sys; [s(0) for s in pickle.load(sys.stdin.buffer)]; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(sources))
    assert b"gauss_jax.segmentation.batches.crops" in loaded.split()
    assert b"jax" not in loaded.split()


def started_with_workers(workdir):
    process = start_training(
        "pair", workdir, "--config.train.steps=100000", "--config.train.workers=2"
    )
    wait_for_step(process, workdir, 3)
    children = psutil.Process(process.pid).children(recursive=True)
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    assert len(workers) == 2
    return process, children, workers


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_no_worker_outlives_a_killed_trainer(tmp_path):
    process, children, _ = started_with_workers(tmp_path)
    process.kill()
    deadline = time.monotonic() + 30
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    finish(process, -9)


def test_a_killed_worker_is_a_refusal(tmp_path):
    process, _, workers = started_with_workers(tmp_path)
    workers[0].kill()
    output = finish(process, 1)
    assert "lower train.workers" in output
    assert "Traceback" not in output


@pytest.mark.slow
def test_workers_do_not_run_the_users_script_again(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gauss_jax\nprint('started')\n"
        f"config = gauss_jax.load_config({tiny('pair')!r}, '--config.train.workers=2')\n"
        "gauss_jax.train(config, 'run')\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"started\n"
