from pathlib import Path

import jax
import numpy as np
import pytest

import gauss_jax
from gauss_jax.layers import head_groups
from gauss_jax.matching.paper.loss import PairLoss, Prediction
from gauss_jax.matching.paper.model import build_model
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.matching.paper.state_dict import authors_name, import_state_dict
from gauss_jax.training.stored import flatten
from tests.oracles import dense_pair_transformer

REFERENCE = Path(__file__).parent / "reference"
NAMES = ["dot_only", "gaussian_all_layers", "gaussian_layer1"]


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", NAMES)
def test_outputs_equal_the_authors(name):
    network = PairNetwork(*import_state_dict(REFERENCE / f"{name}.pt"))
    vectors = np.load(REFERENCE / f"{name}.npz")
    cases = [("output", "y", None), ("output_short", "y_short", None)]
    cases += [(f"output_head{head}_masked", "y", head) for head in (1, 6)]
    for output, second, head in cases:
        remapped = [
            np.concatenate(network.remap(*pair, head))
            for pair in zip(vectors["x"], vectors[second], strict=True)
        ]
        assert_close(remapped, np.delete(vectors[output], 48, axis=1))


@pytest.mark.parametrize("name", NAMES)
def test_loss_and_gradients_equal_the_authors(name):
    config, variables = import_state_dict(REFERENCE / f"{name}.pt")
    model = build_model(config, learn_sigmas=True)
    vectors = dict(np.load(REFERENCE / f"{name}.npz"))

    def loss(variables, x, y):
        output = jax.vmap(model.apply, (None, 0, 0))(variables, x, y)
        predictions = jax.vmap(lambda own: Prediction.of(own, x.shape[1], {}))(output)
        terms = jax.vmap(PairLoss(len(x)))(predictions, {"x_target": y, "y_target": x})
        return sum(terms.values()).sum(), output

    run = jax.jit(jax.value_and_grad(loss, has_aux=True))
    (value, output), gradients = run(variables, vectors["x"], vectors["y"])
    assert_close(output, vectors["output"])
    assert_close(value, vectors["loss"])
    by_name = {authors_name(path): own for path, own in flatten(gradients["params"]).items()}
    for key in [key for key in vectors if key.startswith("grad/")]:
        assert_close(by_name[key[5:]].T, vectors[key])


@pytest.mark.parametrize(("name", "count"), [("0gh600", 19_251_779), ("4gh600", 17_678_919)])
def test_parameter_counts_are_the_papers(name, count):
    model = build_model(gauss_jax.load_config(name))
    points = np.zeros((1000, 3), np.float32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), points, points)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gaussian_layers": (0, 2), "rope": "keys", "distance": "euclidean", "activation": "relu"},
        {"sigmas": (0.1, 0.3, 1.0)},
        {"blockwise_above": 0},
        {"blockwise_above": 0, "gaussian_layers": (1,)},
    ],
    ids=str,
)
def test_fast_forms_equal_the_dense_one(settings, monkeypatch):
    monkeypatch.setattr(head_groups, "BLOCK_ROWS", 8)
    monkeypatch.setattr(head_groups, "CACHE_ROWS", 1000 if settings else 0)
    small = {"width": 16, "layers": 3, "heads": 3, "head_width": 8, "feed_forward_width": 24}
    small |= {"lift_widths": (8,), "sigmas": (0.2, 0.7), "learn_sigmas": True}
    model = build_model(gauss_jax.load_config("4gh600"), **small | settings)
    x, y, direction = np.split(
        np.random.default_rng(0).normal(0, 0.3, (65, 3)).astype("f4"), [19, 32]
    )
    params = jax.jit(model.init)(jax.random.key(0, impl="rbg"), x, y)["params"]

    def with_gradients(network):
        output, pull_back = jax.vjp(network, params)
        return output, pull_back(direction)

    fast = jax.jit(
        lambda: with_gradients(lambda p: model.apply({"params": p}, x, y, np.arange(3) == 0))
    )()
    dense = jax.jit(lambda: with_gradients(lambda p: dense_pair_transformer(model, p, x, y, 0)))()
    jax.tree.map(lambda actual, expected: assert_close(actual, expected, 1e-4), fast, dense)
