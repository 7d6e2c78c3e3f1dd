"""Each network learns, and the paper-size STPC network takes the steps that its paper describes."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gauss_jax
from gauss_jax import tasks
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.data.collection import generated_members
from gauss_jax.segmentation.data.scenes import generate_scene
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.optimizer import build_optimizer
from gauss_jax.training.runs import work_path
from gauss_jax.training.step import Launcher, fresh_state, to_host
from gauss_jax.training.stored import flatten
from tests.helpers import tiny_config

QUIET = "train.log_every=50", "train.checkpoint_every=1000", "train.validate_every=1000"


@pytest.mark.slow
def test_the_papers_matcher_learns_where_points_go(tmp_path):
    """Each shape is one cloud with its axes permuted: x goes to y, y to z, or the reverse."""
    cloud = np.random.default_rng(0).normal(0, 1, (40, 3)) * (0.5, 0.1, 0.1)
    cloud[:, 1] += cloud[:, 0] ** 2
    shapes = np.array([cloud, cloud[:, [1, 2, 0]]] * 200)
    np.save(tmp_path / "12k_shapes_train.npy", shapes)
    settings = f"data.path={tmp_path}", "data.points=40", "data.rotate=False", "model.width=32"
    config = tiny_config(
        "pair",
        *QUIET,
        *settings,
        "data.shapes_per_epoch=384",
        "train.steps=600",
        "train.batch_size=16",
        "model.feed_forward_width=64",
        "model.layers=2",
        "optimizer.schedule=linear",
    )
    gauss_jax.train(config, tmp_path / "run")
    x, y = shapes[:2] - shapes[:2].mean(1, keepdims=True)
    network = gauss_jax.load(tmp_path / "run")
    for target in (x, y):  # The right answer depends on the other shape, so attention is needed.
        error = np.linalg.norm(network.remap(x, target[::-1])[0] - target, axis=1).mean()
        assert error < 0.25 * np.linalg.norm(x - y, axis=1).mean()


@pytest.mark.slow
def test_the_template_network_learns_the_parts_of_a_shape(tmp_path):
    along = np.linspace(0, 1, 400)[:, None]
    for index in range(3):  # A horn, whose two ends differ.
        around = np.random.default_rng(0).normal(size=(400, 3)) * (0.1 + index / 100) * along
        write_ply(tmp_path / f"{index}.ply", Shape(along**2 * (1, 0, 0) + around))
    errors = []
    for steps in (1, 200):
        settings = f"data.path={tmp_path}", f"train.steps={steps}", "optimizer.decay_steps=200"
        gauss_jax.train(
            tiny_config("template", *QUIET, *settings, "optimizer.learning_rate=0.01"),
            tmp_path / "run",
        )
        errors.append(read_metrics(work_path(tmp_path / "run"))[-1]["validation_error"])
    assert errors[1] < 0.5 * errors[0]


@pytest.mark.parametrize("name", ["stpc", "aerial"])
@pytest.mark.slow
def test_stpc_learns_ground_trees_and_roofs(name, tmp_path):
    gauss_jax.train(
        tiny_config(
            name,
            *QUIET,
            "train.steps=200",
            "data.steps_per_epoch=200",
            "train.batch_size=12",
            "optimizer.schedule=linear",
        ),
        tmp_path,
    )
    scene = generate_scene(np.random.default_rng(0))
    found = gauss_jax.segment(scene.xyz, tmp_path, votes=1)
    for code in (2, 5, 6):
        assert np.mean(found[scene.labels == code] == code) > 0.75


@pytest.mark.slow
def test_the_paper_size_stpc_network_steps_as_its_paper_says(tmp_path):
    rng = np.random.default_rng(0)
    room = tmp_path / "Area_1/office_1/Annotations"
    room.mkdir(parents=True)
    for name in ("floor", "wall", "chair"):
        np.savetxt(room / f"{name}_1.txt", rng.uniform(0, (2, 2, 2, 255, 255, 255), (4500, 6)))
    # With fewer points, the last pooling gives equal rows, whose gradients are only rounding noise.
    settings = f"data.path={tmp_path}", "data.crop_points=12288", "data.steps_per_epoch=2"
    config = gauss_jax.load_config(
        "s3dis", *(f"--config.{s}" for s in (*settings, "train.batch_size=1"))
    )
    task = tasks.build_task(config)
    optimizer = build_optimizer(config, task)
    launcher = Launcher(config, task, optimizer)
    state = to_host(jax.jit(lambda: fresh_state(task, optimizer, 0))())
    before = flatten(state.variables["params"])
    assert before["stem/kernel"].shape == (6, 8)  # Coordinates and colour.
    assert before["dictionary/atoms"].shape == (25, 16)
    assert before["level_4_0/filter/kernel"].shape == (25 * 256, 512)
    assert before["output/kernel"].shape == (32, 13)

    stepped, figures = launcher.run(
        launcher.place_state(state), *launcher.place_batch(task.batch(0))
    )
    assert np.isfinite(figures["loss"])
    moves = {
        k: np.abs(a - before[k]) for k, a in flatten(to_host(stepped).variables["params"]).items()
    }
    # Adam's first step moves each weight that has a gradient by exactly the rate.
    np.testing.assert_allclose(moves["stem/kernel"], 0.01, rtol=0.02)
    shares = [
        move.max() / (1e-4 if key.startswith("dictionary") else 0.01) for key, move in moves.items()
    ]
    assert 0 < min(shares) <= max(shares) < 1.2
    assert np.quantile(shares, 0.02) > 0.8  # A later batch norm cancels the gradient of a bias.

    # So does every step under a constant gradient.
    params = {"dictionary": np.zeros(1, "f4"), "output": np.zeros(1, "f4")}
    moments, rates = optimizer.init(params), []
    for _ in range(6):
        updates, moments = optimizer.update(jax.tree.map(np.ones_like, params), moments, params)
        rates.append([-updates[key][0] for key in params])
    np.testing.assert_allclose(
        rates, np.outer(0.95 ** (np.arange(6) // 2), (1e-4, 0.01)), rtol=1e-3
    )


def test_quick_muon_keeps_directions_and_evens_out_their_sizes():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 32)))[0] for rows in (96, 32))
    gradient = {"layer": {"kernel": (left * np.geomspace(1, 0.02, 32) @ right.T).astype("f4")}}
    settings = "optimizer.name=quick_muon", "optimizer.warmup_steps=0"
    config = tiny_config("template", *settings)
    optimizer = build_optimizer(config, SimpleNamespace(steps_per_epoch=1, rate_factors={}))
    params = jax.tree.map(np.zeros_like, gradient)
    update = optimizer.update(gradient, optimizer.init(params), params)[0]["layer"]["kernel"]
    sizes = left.T @ update @ right / (-config.optimizer.learning_rate * 0.2 * 96**0.5)
    np.testing.assert_allclose(sizes, np.eye(32), atol=0.31)
    np.testing.assert_allclose(sizes, np.diag(np.diag(sizes)), atol=1e-3)


@pytest.mark.slow
def test_a_run_refuses_to_resume_with_another_template(tmp_path):
    for member in generated_members("test", 4):
        write_ply(tmp_path / f"body{member.name}.ply", member.shape)

    def train(*overrides):
        gauss_jax.train(
            tiny_config("template", f"data.path={tmp_path}", *overrides), tmp_path / "run"
        )

    train("data.template=body1")
    train(f"data.template={tmp_path / 'body1.ply'}", "train.steps=3")
    with pytest.raises(gauss_jax.GaussJaxError, match="another template"):
        train("data.template=body2", "train.steps=4")
