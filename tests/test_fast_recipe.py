"""The `fast` config's short cuts leave a plain network, and its loss teaches what it should."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

import gauss_jax
from gauss_jax import tasks
from gauss_jax.matching.paper import guided_loss
from gauss_jax.matching.paper.guided_loss import GuidedLoss
from gauss_jax.matching.paper.loss import Prediction
from gauss_jax.matching.paper.model import PairTransformer, build_model
from gauss_jax.matching.paper.planes import slow_planes
from gauss_jax.runtime import usable_cores
from gauss_jax.training.stored import flatten
from tests.helpers import finish, start_training
from tests.oracles import dense_pair_transformer

SMALL = "model.width=32", "model.layers=2", "model.feed_forward_width=32", "train.batch_size=4"


def fast_config(*overrides):
    return gauss_jax.load_config("fast", *(f"--config.{key}" for key in (*SMALL, *overrides)))


def test_a_network_of_slow_planes_equals_the_full_one_with_zeros():
    model, planes = build_model(fast_config()), slow_planes(8, 64)
    narrow, (x, y) = model.clone(planes=8), np.random.default_rng(0).normal(0, 0.3, (2, 150, 3))
    params = jax.jit(narrow.init)(jax.random.key(0, impl="rbg"), x, y)["params"]
    with jax.default_matmul_precision("highest"):
        found = jax.jit(narrow.apply)({"params": params}, x, y)
        expected = jax.jit(lambda: dense_pair_transformer(model, planes.put(params), x, y))()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    jax.tree.map(np.testing.assert_allclose, planes.take(planes.put(params)), params)


def test_subsampled_pairs_correspond_and_grow_during_the_run():
    source = tasks.build_task(fast_config("data.subsample=(40, 90)", "train.steps=10")).batch
    assert [source(step)["x"].shape[1] for step in (0, 4, 5, 9)] == [40, 40, 90, 90]
    first, second = ({key: rows[index] for key, rows in source(0).items()} for index in (0, 1))
    counterparts = cdist(first["x_embedding"], first["y_embedding"]).argmin(1)
    assert (counterparts != np.arange(40)).mean() > 0.8
    np.testing.assert_array_equal(first["x_target"], first["y"][counterparts])
    assert np.mean(cdist(first["x_embedding"], second["x_embedding"]).min(1) == 0) < 0.3


def test_the_guided_terms_are_distances_and_cross_entropies():
    rng = np.random.default_rng(0)
    pair = {
        f"{side}{part}": rng.normal(0, 0.05, (6, 3))
        for side in "xy"
        for part in ("", "_target", "_embedding")
    }
    pair["anchors"], output, logits = (rng.normal(size=s) for s in ((5, 3), (13, 3), (2, 13, 13)))
    sown = {"features": [rng.normal(size=(13, 4))], "logits": [logits]}
    loss = GuidedLoss(pairs=2, distance=1.0, counterpart=1.0)
    terms, _ = loss.init_with_output(jax.random.key(0), Prediction.of(output, 6, sown), pair)

    misses = np.delete(output, 6, 0) - np.concatenate([pair["x_target"], pair["y_target"]])
    assert 2 * terms["distance"] == pytest.approx(np.linalg.norm(misses, axis=1).mean(), rel=1e-5)
    closeness = -cdist(pair["x_embedding"], pair["y_embedding"], "sqeuclidean") / 2
    closeness /= guided_loss.COUNTERPART_SIGMA**2
    weights = log_softmax(logits[guided_loss.CROSS_HEAD], 1)
    total = (
        softmax(closeness, 1) * weights[:6, 7:] + softmax(closeness.T, 1) * weights[7:, :6]
    ).sum()
    assert 2 * terms["counterpart"] == pytest.approx(-total / 12, rel=1e-4)


def test_a_fast_run_gives_a_plain_network_with_its_fixed_sigmas(tmp_path):
    config = fast_config("train.steps=3", "data.subsample=(32,)", "data.validation_pairs=1")
    gauss_jax.train(config, tmp_path)
    network = gauss_jax.load(tmp_path)
    assert type(network.model) is PairTransformer
    assert (network.model.planes, network.model.full_points) == (0, 0)
    params = flatten(network.variables["params"])
    np.testing.assert_array_equal(params["sigmas"], np.float32(config.model.sigmas))
    by_plane = np.abs(params["attention_0/value/kernel"]).reshape(-1, 32).max(0)
    np.testing.assert_array_equal(by_plane > 0, np.arange(32) >= 32 - config.train.planes)


def test_the_full_size_recipe_has_the_papers_network():
    config = gauss_jax.load_config("fast.full")
    assert config.model.to_dict() == gauss_jax.load_config("4gh600").model.to_dict()
    assert config.data.rotate


@pytest.mark.slow
def test_each_core_can_be_a_device(tmp_path):
    settings = "--config.train.device_per_core=True", "--config.train.steps=1"
    finish(start_training("pair", tmp_path, *settings, devices=None))
    assert f"on {min(usable_cores(), 6)} × cpu" in (tmp_path / "log.txt").read_text("utf-8")


def test_headings_follow_their_schedule_and_keep_bodies_upright():
    def pairs(*settings):
        source = tasks.build_task(
            fast_config("train.steps=2", "train.batch_size=16", *settings)
        ).batch
        return [source(step)["x"] for step in range(2)]

    plain, turned = pairs("data.headings=()"), pairs("data.headings=(0,1)")
    np.testing.assert_array_equal(turned[0], plain[0])
    np.testing.assert_allclose(turned[1][..., 1], plain[1][..., 1], atol=1e-5)
    np.testing.assert_allclose(*(np.linalg.norm(x[1], axis=-1) for x in (turned, plain)), atol=1e-5)
    assert np.abs(turned[1] - plain[1]).mean() > 0.03
