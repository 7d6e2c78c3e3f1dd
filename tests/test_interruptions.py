"""Real processes, really stopped. `tools/stress.py` does the same many times over."""

import signal

import pytest

from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import open_run, work_path
from tests.helpers import assert_identical, finish, start_training, stored_arrays, wait_for_step

LONG = "--config.train.steps=100000"


@pytest.mark.parametrize(("name", "polite"), [("pair", signal.SIGTERM), ("stpc", signal.SIGINT)])
@pytest.mark.slow
def test_an_interrupted_run_equals_an_uninterrupted_one(name, polite, tmp_path):
    run = tmp_path / "run"
    process = start_training(name, run, LONG, "--config.train.checkpoint_every=1000")
    seen = wait_for_step(process, run, 3)
    process.send_signal(polite)
    assert "Traceback" not in finish(process, 128 + polite)
    saved = open_run(run).step
    assert saved >= seen

    process = start_training(name, run, LONG)
    wait_for_step(process, run, saved + 7)
    process.kill()
    finish(process, -signal.SIGKILL)

    last = read_metrics(work_path(run))[-1]["step"] + 3
    for workdir in (run, tmp_path / "whole"):
        finish(start_training(name, workdir, f"--config.train.steps={last}"))
    assert_identical(stored_arrays(run), stored_arrays(tmp_path / "whole"))
    resumed, whole = (read_metrics(work_path(workdir)) for workdir in (run, tmp_path / "whole"))
    assert [row["step"] for row in resumed] == list(range(1, last + 1))
    assert [row["loss"] for row in resumed] == [row["loss"] for row in whole]
