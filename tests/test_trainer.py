"""The loop and the run folder, on a task small enough to check by hand."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from gauss_jax import GaussJaxError
from gauss_jax.training import loop
from gauss_jax.training.config import task_config
from gauss_jax.training.export import export_run
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import open_run, work_path
from gauss_jax.training.stored import FORMAT_VERSION
from gauss_jax.training.task import Task
from gauss_jax.training.workdir import exclusive
from tests.helpers import assert_identical, stored_arrays

TARGETS = np.random.default_rng(0).normal(size=(40, 5, 2)).astype(np.float32)


def loss(variables, examples):
    place = variables["params"]["body"] + variables["params"]["output"]
    return jnp.square(examples.batch["target"] - place).sum(where=examples.mask[:, None]), {}


TASK = Task(
    init=lambda key: {"params": {"body": jnp.ones(2), "output": jnp.ones(2)}},
    batch=lambda step: {"target": TARGETS[step]},
    loss=loss,
    validate=lambda variables: abs(float(variables["params"]["body"][0]) - 0.62),
    examples=5,
    steps_per_epoch=2,
    data_name="targets",
    cpu_micro_batch=2,
)


def train(workdir, task=TASK, rate=0.1, **settings):
    config = task_config("toy", optimizer={"learning_rate": rate})
    config.train.update({"steps": 8, "log_every": 1, "checkpoint_every": 2} | settings)
    loop.train(config, task, work_path(workdir))
    return work_path(workdir)


def test_padded_micro_batches_follow_adam(tmp_path):
    logged = read_metrics(train(tmp_path))
    weight, first, second = np.ones(2), 0, 0
    for step, row in enumerate(logged, 1):
        misses = 2 * weight - TARGETS[step - 1]
        assert row["loss"] == pytest.approx(np.square(misses).sum(), rel=1e-4)
        assert row["seconds_per_step"] > 0
        gradient = 2 * misses.sum(0)
        assert row["gradient_norm"] == pytest.approx(2**0.5 * np.linalg.norm(gradient), rel=1e-3)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        weight -= 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
    assert len(logged) == 8
    np.testing.assert_allclose(open_run(tmp_path).variables["params"]["body"], weight, rtol=1e-4)
    assert any((tmp_path / "tensorboard").glob("events.*"))


def test_best_checkpoints_are_the_best_logged(tmp_path):
    train(tmp_path, steps=6)
    epochs = [row for row in read_metrics(train(tmp_path, steps=16)) if "epoch_loss" in row]
    for kind, score in (("best", "epoch_loss"), ("best_validation", "validation_error")):
        assert open_run(tmp_path, kind).step == min(epochs, key=lambda row: row[score])["step"]
    assert open_run(tmp_path, "best_validation").step == 4


def test_conflicting_settings_are_refused_and_change_nothing(tmp_path):
    stored = (train(tmp_path) / "config.json").read_text()
    with pytest.raises(GaussJaxError, match=r"optimizer.learning_rate was 0.1, now 0.2"):
        train(tmp_path, rate=0.2, steps=10)
    with pytest.raises(GaussJaxError, match="the data was targets, now others"):
        train(tmp_path, dataclasses.replace(TASK, data_name="others"), steps=10)
    assert (tmp_path / "config.json").read_text() == stored
    train(tmp_path, steps=10, parallel="pmap", log_every=5)
    assert open_run(tmp_path).step == 10


def test_a_stored_run_takes_the_default_of_a_key_added_since(tmp_path):
    def resume(value):
        config = task_config("toy", optimizer={"learning_rate": 0.1}, model={"new": value})
        config.train.update(steps=10)
        task = dataclasses.replace(TASK, defaults=task_config("toy", model={"new": "as before"}))
        loop.train(config, task, work_path(tmp_path))

    train(tmp_path)
    with pytest.raises(GaussJaxError, match=r"model.new was 'as before', now 'other'"):
        resume("other")
    resume("as before")
    assert open_run(tmp_path).step == 10


def test_another_programs_folder_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(GaussJaxError, match="not a run's"):
        train(tmp_path)
    assert (tmp_path / "config.json").read_text() == "{}"


def test_a_second_trainer_is_refused(tmp_path):
    with exclusive(work_path(tmp_path)), pytest.raises(GaussJaxError, match="another trainer"):
        train(tmp_path)


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path):
    def batch(step):
        return {"target": TARGETS[step] * (np.nan if step == 5 else 1)}

    with pytest.raises(GaussJaxError, match="non-finite loss at step 6"):
        train(tmp_path, dataclasses.replace(TASK, batch=batch), log_every=100)
    assert open_run(tmp_path).step == 4


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))]
)
def test_a_damaged_checkpoint_falls_back_and_is_kept(tmp_path, caplog, damage):
    train(tmp_path / "whole", steps=10)
    latest = train(tmp_path / "run") / "checkpoints/latest"
    files = list((tmp_path / "run/checkpoints/latest/8/weights").rglob("d/*"))
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
    assert open_run(tmp_path / "run").step == 6
    assert "damaged checkpoint" in caplog.text
    logged = read_metrics(train(tmp_path / "run", steps=10))
    assert [row["step"] for row in logged] == list(range(1, 11))
    assert len(
        list((tmp_path / "run").glob("checkpoints/latest/damaged-8-1/weights/**/d/*"))
    ) == len(files)
    assert (latest / "10").exists()
    assert_identical(stored_arrays(tmp_path / "run"), stored_arrays(tmp_path / "whole"))


@pytest.mark.parametrize("kind", ["latest", "best"])
def test_a_newer_format_is_refused(kind, tmp_path):
    train(tmp_path)
    for record in tmp_path.glob(f"checkpoints/{kind}/*/_CHECKPOINT_METADATA"):
        current = f'"format_version": {FORMAT_VERSION}'
        record.write_text(record.read_text().replace(current, '"format_version": 99'))
    with pytest.raises(GaussJaxError, match="format version 99"):
        train(tmp_path, steps=10)
    with pytest.raises(GaussJaxError, match="format version 99"):
        open_run(tmp_path, kind)


@pytest.mark.parametrize("shares", [True, False])
def test_fine_tuning_keeps_all_but_an_output_layer_of_another_meaning(tmp_path, shares):
    source = open_run(train(tmp_path / "source"))
    export_run(source, tmp_path / "source.npz")
    task = dataclasses.replace(TASK, shares_outputs=lambda pretrained: shares)
    tuned = open_run(train(tmp_path / "tuned", task, 0.0, init_from=str(tmp_path / "source.npz")))
    before, after = source.variables["params"], tuned.variables["params"]
    np.testing.assert_array_equal(after["body"], before["body"])
    np.testing.assert_array_equal(after["output"], before["output"] if shares else 1)


def test_bucket_addresses_are_not_mangled():
    assert str(work_path("gs://bucket/run") / "checkpoints") == "gs://bucket/run/checkpoints"
