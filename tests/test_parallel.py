"""However the work is spread, the update is the same."""

import jax
import numpy as np
import pytest

from gauss_jax import tasks
from gauss_jax.training.optimizer import build_optimizer
from gauss_jax.training.runs import open_run
from gauss_jax.training.step import Launcher, fresh_state
from tests.helpers import (
    assert_identical,
    finish,
    start_training,
    start_two_processes,
    stored_arrays,
    tiny_config,
)

# Adam turns the rounding of a tiny gradient into a whole step, which at a high rate flips ReLUs.
RATE = "--config.optimizer.learning_rate=1e-3"
TWO_STEPS = "--config.train.steps=2", RATE


def assert_same_update(workdir, expected):
    for key, array in stored_arrays(workdir).items():
        scale = np.abs(expected[key]).max()
        np.testing.assert_allclose(array, expected[key], atol=1e-3 * scale + 1e-7, err_msg=key)


@pytest.fixture(scope="module", params=["pair", "stpc"])
def one_device(request, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one")
    finish(start_training(request.param, workdir, *TWO_STEPS))
    return request.param, stored_arrays(workdir)


@pytest.mark.xdist_group("parallel")
@pytest.mark.parametrize("launcher", ["jit", "pmap"])
@pytest.mark.slow
def test_three_examples_on_four_devices_give_the_same_update(one_device, launcher, tmp_path):
    name, expected = one_device
    finish(
        start_training(name, tmp_path, *TWO_STEPS, f"--config.train.parallel={launcher}", devices=4)
    )
    assert_same_update(tmp_path, expected)


@pytest.mark.xdist_group("parallel")
@pytest.mark.slow
def test_worker_processes_give_the_identical_update(one_device, tmp_path):
    name, expected = one_device
    finish(start_training(name, tmp_path, *TWO_STEPS, "--config.train.workers=2"))
    assert_identical(stored_arrays(tmp_path), expected)


@pytest.mark.xdist_group("parallel")
@pytest.mark.slow
def test_two_processes_resume_one_and_give_the_same_update(one_device, tmp_path):
    name, expected = one_device
    finish(start_training(name, tmp_path, "--config.train.steps=1", RATE))
    launcher = "--config.train.parallel=" + ("jit" if name == "pair" else "pmap")
    for process in start_two_processes(name, tmp_path, *TWO_STEPS, launcher):
        finish(process)
    assert_same_update(tmp_path, expected)


@pytest.mark.parametrize(("backend", "platform"), [("gpu", "cuda"), ("tpu", "tpu")])
@pytest.mark.parametrize("name", ["pair", "stpc", "template", "aerial"])
def test_the_step_lowers_for_accelerators(name, backend, platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)  # Layers choose their form by it.
    config = tiny_config(name, "train.precision=bfloat16")
    task = tasks.build_task(config)
    optimizer = build_optimizer(config, task)
    launcher = Launcher(config, task, optimizer, jax.devices()[:1])
    state = jax.eval_shape(lambda: fresh_state(task, optimizer, 0))
    traced = launcher.run.trace(state, *launcher.place_batch(task.batch(0)))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "bf16" in program
    assert "lapack" not in program


@pytest.mark.xdist_group("parallel")
@pytest.mark.slow
def test_two_processes_save_all_kinds_of_checkpoint_in_the_same_steps(tmp_path):
    often = "--config.train.checkpoint_every=1", "--config.train.validate_every=1"
    for process in start_two_processes("pair", tmp_path, "--config.train.steps=24", *often):
        finish(process)
    assert open_run(tmp_path).step == 24
    assert open_run(tmp_path, "best").step % 4 == 0
