import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gauss_jax import GaussJaxError
from gauss_jax.layers import neighbours, rope, stpc
from gauss_jax.layers.batch_norm import MaskedBatchNorm
from gauss_jax.layers.gaussian import gaussian_kernel, local_moments
from gauss_jax.layers.kernels import neighbours as neighbour_kernels
from gauss_jax.layers.linear import Linear
from gauss_jax.layers.local_attention import GaussianAttention, Neighbourhood
from gauss_jax.layers.stpc import STPC, atom_correlation
from tests.oracles import looped_stpc

GENERATORS = st.integers(0, 2**31).map(np.random.default_rng)
KEY = jax.random.key(0)


def use_blocks(monkeypatch, points):
    monkeypatch.setattr(neighbour_kernels, "BLOCK_POINTS", points)
    monkeypatch.setattr(neighbour_kernels, "FEWEST_BLOCKS", 2)


def stpc_inputs(rng, atoms=25):
    normal = [rng.normal(size=shape).astype("f4") for shape in ((12, 3), (12, 4), (atoms, 6))]
    return normal[0], normal[1], rng.integers(12, size=(12, 5)), normal[2]


@pytest.mark.parametrize(
    ("sharpness", "block", "atoms"), [(1.0, 1024, 25), (8.0, 5, 25), (8.0, 5, stpc.LANES)]
)
def test_stpc_equals_a_loop_over_the_equations(sharpness, block, atoms, monkeypatch):
    use_blocks(monkeypatch, block)
    layer, inputs = STPC(7, sharpness, threshold=0.02), stpc_inputs(np.random.default_rng(0), atoms)
    variables = jax.jit(layer.init)(KEY, *inputs)
    expected = looped_stpc(variables["params"], *inputs, sharpness, 0.02)
    np.testing.assert_allclose(jax.jit(layer.apply)(variables, *inputs), expected, atol=1e-5)
    assert np.abs(expected - looped_stpc(variables["params"], *inputs, sharpness, 0)).max() > 1e-3


def assert_same_values_and_gradients(ours, theirs, *inputs, tolerance=1e-5):
    def gradients(function):
        def loss(*inputs):
            return jnp.sin(function(*inputs)).sum()

        found = jax.jit(jax.grad(loss, range(len(inputs))))(*inputs)
        return [jax.jit(function)(*inputs), *jax.tree.leaves(found)]

    for found, expected in zip(gradients(ours), gradients(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("backend", "block"), [("cpu", 1024), ("cpu", 5), ("gpu", 1024)])
def test_stpc_gradients_equal_those_of_the_plain_equations(backend, block, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    use_blocks(monkeypatch, block)
    layer, inputs = STPC(7, 8.0, threshold=0.02), stpc_inputs(np.random.default_rng(0))
    points, features, members, atoms = inputs

    def ours(params, points, features, atoms):
        return layer.apply({"params": params}, points, features, members, atoms)

    def plain(params, points, features, atoms):
        def dense(name, inputs):
            return inputs @ params[name]["kernel"] + params[name]["bias"]

        def unit(vectors):
            return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)

        hidden = nn.leaky_relu(dense("direction_0", points[:, None] - points[members]), 0.2)
        alphas = nn.softmax(8 * unit(dense("direction_1", hidden)) @ unit(atoms).T)
        by_atom = jnp.einsum("nkm,nkc->nmc", alphas * (alphas >= 0.02), features[members])
        return by_atom.reshape(12, -1) @ params["filter"]["kernel"]

    params = jax.jit(layer.init)(KEY, *inputs)["params"]
    assert_same_values_and_gradients(ours, plain, params, points, features, atoms, tolerance=1e-4)


def test_bfloat16_gradients_survive_a_sum_over_many_blocks(monkeypatch):
    use_blocks(monkeypatch, 2)
    *arrays, atoms = stpc_inputs(np.random.default_rng(0), atoms=4)
    inputs = *(np.tile(array, (200, 1)) for array in arrays), atoms
    variables = jax.jit(STPC(7).init)(KEY, *inputs)

    def filter_gradient(dtype):
        def total(variables):
            return STPC(7, dtype=dtype).apply(variables, *inputs).sum(dtype="f4")

        return jax.jit(jax.grad(total))(variables)["params"]["filter"]["kernel"]

    expected = filter_gradient(jnp.float32)
    np.testing.assert_allclose(
        filter_gradient(jnp.bfloat16), expected, atol=0.02 * np.abs(expected).max()
    )


def test_max_pool_and_its_gradient_equal_a_plain_maximum():
    _, features, members, _ = stpc_inputs(np.random.default_rng(0))  # Some members repeat.
    assert_same_values_and_gradients(
        lambda rows: neighbours.max_pool(rows, members), lambda rows: rows[members].max(1), features
    )


@pytest.mark.parametrize("width", [4, 20])
def test_a_bfloat16_linear_layer_has_nearly_the_float32_gradient(width):
    features = np.random.default_rng(0).normal(size=(3, 7, 10))
    ours, exact = Linear(width, dtype=jnp.bfloat16), Linear(width)
    variables = exact.init(KEY, features)
    assert_same_values_and_gradients(ours.apply, exact.apply, variables, features, tolerance=0.02)


@pytest.mark.parametrize("aggregation", stpc.AGGREGATIONS)
def test_only_the_unordered_ablation_depends_on_neighbour_order(aggregation):
    layer, rng = STPC(7, aggregation=aggregation), np.random.default_rng(1)
    points, features, members, atoms = inputs = stpc_inputs(rng)
    apply, variables = jax.jit(layer.apply), jax.jit(layer.init)(KEY, *inputs)
    shuffled = apply(variables, points, features, rng.permuted(members, axis=1), atoms)
    assert np.allclose(shuffled, apply(variables, *inputs), atol=1e-5) == (
        aggregation != "unordered"
    )


def test_a_batch_is_refused_in_plain_words():
    points, *others = stpc_inputs(np.random.default_rng(0))
    with pytest.raises(GaussJaxError, match="vmap"):
        STPC(7).init(KEY, points[None], *others)
    with pytest.raises(GaussJaxError, match="vmap"):
        Neighbourhood.of(points[None], [0.1])


def test_one_atom_is_sum_pooling():
    inputs = stpc_inputs(np.random.default_rng(2), atoms=1)
    output, variables = jax.jit(STPC(7).init_with_output)(KEY, *inputs)
    np.testing.assert_allclose(
        output, STPC(7, aggregation="sum").apply(variables, *inputs), atol=1e-5
    )
    np.testing.assert_allclose(
        output, inputs[1][inputs[2]].sum(1) @ variables["params"]["filter"]["kernel"], atol=1e-5
    )


@given(GENERATORS)
def test_atom_correlation_sums_the_cosines_of_distinct_pairs(rng):
    atoms = rng.normal(size=(6, 4))
    cosines = (1 - cdist(atoms, atoms, "cosine"))[~np.eye(6, dtype=bool)]
    assert atom_correlation(atoms) == pytest.approx(cosines.sum(), abs=1e-4)
    assert atom_correlation(atoms, squared=True) == pytest.approx(
        np.square(cosines).sum(), abs=1e-4
    )


@given(GENERATORS)
def test_masked_batch_norm_equals_flax_on_the_real_rows(rng):
    features, ours, theirs = (
        rng.normal(2, 3, (20, 4)),
        MaskedBatchNorm(),
        nn.BatchNorm(False, momentum=0.95),
    )
    mask = np.arange(20) < 13
    output, state = ours.apply(ours.init(KEY, features, None), features, mask, mutable=True)
    expected, their_state = theirs.apply(theirs.init(KEY, features), features[mask], mutable=True)
    np.testing.assert_allclose(output[mask], expected, atol=1e-4)
    np.testing.assert_allclose(
        state["batch_stats"]["variance"], their_state["batch_stats"]["var"], rtol=1e-4
    )


@given(GENERATORS)
def test_spatial_rope_logits_depend_on_offsets_only(rng):
    points, (queries, keys) = rng.normal(size=(5, 3)), rng.normal(size=(2, 1, 5, 32))

    def logits(points):
        angles = rope.spatial_angles(points, 32)
        return rope.rotate(queries, angles) @ rope.rotate(keys, angles).swapaxes(1, 2)

    np.testing.assert_allclose(logits(points + rng.normal(size=3)), logits(points), atol=1e-3)
    assert not np.allclose(logits(2 * points), logits(points), atol=0.1)


def test_gaussian_attention_is_a_kernel_average_in_any_point_order():
    rng = np.random.default_rng(0)
    points, features, order = rng.normal(size=(9, 3)), rng.normal(size=(9, 8)), rng.permutation(9)
    output, variables = GaussianAttention().init_with_output(
        KEY, features, Neighbourhood.of(points, [0.7])
    )
    kernel, params = (
        np.exp(-cdist(points, points, "sqeuclidean") / (2 * 0.7**2)),
        variables["params"],
    )
    averaged = kernel / kernel.sum(1, keepdims=True) @ features
    np.testing.assert_allclose(
        output, averaged @ params["value"]["kernel"] @ params["output"]["kernel"], atol=1e-5
    )

    @jax.jit
    def with_dot_heads(features, points):
        return GaussianAttention(2).init_with_output(
            KEY, features, Neighbourhood.of(points, [0.7])
        )[0]

    np.testing.assert_allclose(
        with_dot_heads(features[order], points[order]),
        with_dot_heads(features, points)[order],
        atol=1e-5,
    )


def test_local_moments_are_weighted_means_and_covariances():
    points = np.random.default_rng(0).normal(size=(30, 3))
    kernel = gaussian_kernel(points, points, jnp.array([0.5]))
    moments, weights = local_moments(points, kernel, [0.5])[4], np.asarray(kernel[0, 4], np.float64)
    covariance = np.cov(points.T, aweights=weights, ddof=0)[np.triu_indices(3)]
    np.testing.assert_allclose(
        moments[:3], 4 * (np.average(points, 0, weights) - points[4]), atol=1e-4
    )
    np.testing.assert_allclose(moments[3:9], 8 * covariance, atol=1e-4)
