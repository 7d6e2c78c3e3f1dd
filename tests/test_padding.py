"""Padded clouds give the real points the outputs and gradients of the clouds alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.linen import LayerNorm
from jax.sharding import Mesh, PartitionSpec

import gauss_jax
from gauss_jax.layers import head_groups, neighbours, stpc
from gauss_jax.layers.local_attention import GaussianAttention, Neighbourhood
from gauss_jax.layers.stpc import STPC
from gauss_jax.matching.paper.model import build_model
from tests.test_layers import KEY, assert_same_values_and_gradients, stpc_inputs, use_blocks

SMALL = {"width": 16, "layers": 2, "heads": 3, "head_width": 8, "feed_forward_width": 24}
SMALL |= {"lift_widths": (8,), "sigmas": (0.2, 0.7), "learn_sigmas": True}


def scattered(rows, mask, filler=np.nan):
    """`rows` where the mask is True, among padding that would spoil any sum it reached."""
    return jnp.full((len(mask), rows.shape[1]), filler).at[np.flatnonzero(mask)].set(rows)


def random_mask(rng, real, padding):
    return rng.permutation(real + padding) < real


@pytest.mark.parametrize("filler", [0.0, 1e4, np.nan])
@pytest.mark.parametrize("has_context", [False, True])
def test_gaussian_attention_ignores_padding(filler, has_context):
    rng, layer = np.random.default_rng(0), GaussianAttention(dot_heads=1)
    cloud, other = (rng.normal(size=(count, 3 + 8)).astype("f4") for count in (9, 7))
    mask, other_mask = random_mask(rng, 9, 4), random_mask(rng, 7, 3)

    def inputs(sigmas, cloud, other, **masks):
        points, features = (other[:, :3], other[:, 3:]) if has_context else (None, None)
        return cloud[:, 3:], Neighbourhood.of(cloud[:, :3], sigmas, points, **masks), features

    def alone(variables, *arrays):
        return layer.apply(variables, *inputs(*arrays))

    def padded(variables, sigmas, cloud, other):
        clouds = scattered(cloud, mask, filler), scattered(other, other_mask, filler)
        masks = {"mask": mask} | ({"context_mask": other_mask} if has_context else {})
        return layer.apply(variables, *inputs(sigmas, *clouds, **masks))[np.flatnonzero(mask)]

    arrays = jnp.array([0.4, 1.5]), cloud, other
    variables = jax.jit(lambda: layer.init(KEY, *inputs(*arrays)))()
    assert_same_values_and_gradients(padded, alone, variables, *arrays, tolerance=1e-4)


@pytest.mark.parametrize("settings", [{}, {"gaussian_layers": (1,), "blockwise_above": 0}], ids=str)
def test_the_papers_matcher_ignores_padding(settings, monkeypatch):
    monkeypatch.setattr(head_groups, "BLOCK_ROWS", 8)
    rng = np.random.default_rng(0)
    model = build_model(gauss_jax.load_config("4gh600"), **SMALL | settings)
    x, y = np.split(rng.normal(0, 0.3, (20, 3)).astype("f4"), [11])
    x_mask, y_mask = random_mask(rng, 11, 3), random_mask(rng, 9, 5)

    def padded(variables, x, y):
        clouds = scattered(x, x_mask), scattered(y, y_mask)
        output = model.apply(variables, *clouds, x_mask=x_mask, y_mask=y_mask)
        return output[np.flatnonzero([*x_mask, True, *y_mask])]

    variables = jax.jit(model.init)(jax.random.key(0, impl="rbg"), x, y)
    assert_same_values_and_gradients(padded, model.apply, variables, x, y, tolerance=1e-4)


@pytest.mark.parametrize(
    ("aggregation", "block"),
    [("stpc", 5), *((kind, 1024) for kind in stpc.AGGREGATIONS if kind != "unordered")],
)
def test_stpc_ignores_absent_neighbours_and_padding(aggregation, block, monkeypatch):
    use_blocks(monkeypatch, block)
    rng, layer = np.random.default_rng(0), STPC(7, 4.0, aggregation=aggregation)
    points, features, members, atoms = inputs = stpc_inputs(rng)
    mask = np.arange(15) < 12
    wider = np.full((15, 7), -1)
    wider[:12] = rng.permuted(np.column_stack([members, np.tile([-1, 15], (12, 1))]), axis=1)

    def alone(variables, points, features):
        return layer.apply(variables, points, features, members, atoms)

    def padded(variables, *arrays):
        return layer.apply(variables, *(scattered(a, mask) for a in arrays), wider, atoms)[:12]

    variables = jax.jit(layer.init)(KEY, *inputs)
    assert_same_values_and_gradients(padded, alone, variables, points, features, tolerance=1e-4)


def test_max_pool_ignores_absent_members():
    features, members = -1 - np.arange(8.0).reshape(4, 2), np.array([[-1, 2, 3], [4, -1, 4]])
    np.testing.assert_array_equal(neighbours.max_pool(features, members), [[-5, -6], [0, 0]])


@pytest.mark.parametrize(("dtype", "block"), [(jnp.float32, 1024), (jnp.bfloat16, 5)])
@pytest.mark.slow
def test_gradients_under_shard_map_equal_plain_ones(dtype, block, monkeypatch):
    use_blocks(monkeypatch, block)
    points, features, members, atoms = stpc_inputs(np.random.default_rng(0))
    convolution, attention = STPC(8, dtype=dtype), GaussianAttention(1, dtype=dtype)
    matcher = build_model(gauss_jax.load_config("4gh600"), **SMALL, dtype=dtype)
    around = Neighbourhood.of(points, [0.5])
    weights = jax.jit(
        lambda: (
            convolution.init(KEY, points, features, members, atoms),
            LayerNorm().init(KEY, np.ones((12, 8))),
            attention.init(KEY, np.ones((12, 8)), around),
            matcher.init(KEY, points, points),
        )
    )()

    def loss(weights, points, features):
        hidden = convolution.apply(weights[0], points, features, members, atoms)
        hidden = LayerNorm().apply(weights[1], neighbours.max_pool(hidden, members))
        hidden = attention.apply(weights[2], hidden, Neighbourhood.of(points, [0.5]))
        return hidden.sum(dtype="f4") + matcher.apply(weights[3], points, points[::-1]).sum()

    split = PartitionSpec("clouds")
    sharded = jax.shard_map(
        lambda weights, *clouds: jax.lax.psum(loss(weights, *(c[0] for c in clouds)), "clouds"),
        mesh=Mesh(np.array(jax.devices()[:1]), ("clouds",)),
        in_specs=(PartitionSpec(), split, split),
        out_specs=PartitionSpec(),
    )
    found = jax.jit(jax.grad(sharded))(weights, points[None], features[None])
    expected = jax.jit(jax.grad(loss))(weights, points, features)
    for ours, plain in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        tolerance = 1e-4 if dtype == jnp.float32 else 0.02
        np.testing.assert_allclose(ours, plain, atol=tolerance * np.abs(plain).max())
