"""The ready-to-use network: it maps each point of one shape into a template's embedding.

Narrow blocks see every point and wide blocks every fourth, so the input must be in an order in
which every fourth point is spread evenly. Coordinates have an RMS radius of `RADIUS`.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from gauss_jax.layers.attention import merge_heads, split_heads
from gauss_jax.layers.gaussian import gaussian_kernel, local_moments
from gauss_jax.layers.linear import linear
from gauss_jax.layers.local_attention import GaussianAttention, Neighbourhood
from gauss_jax.matching.pipeline.samples import RADIUS
from gauss_jax.training.loss import Loss
from gauss_jax.training.names import build_module

STRIDE = 4
PART_SIGMA = 0.1  # About the size of a hand or a foot.
LABEL_SIGMA = 0.03  # The width of the soft label over anchors.


class TransformerBlock(nn.Module):
    dot_heads: int
    dtype: Any

    @nn.compact
    def __call__(
        self, features: Array, neighbourhood: Neighbourhood, context: Array | None = None
    ) -> tuple[Array, None]:
        attend = GaussianAttention(self.dot_heads, dtype=self.dtype, name="attention")
        features += attend(nn.LayerNorm(dtype=self.dtype)(features), neighbourhood, context)
        width = features.shape[-1]
        hidden = linear(4 * width, "expand", self.dtype)(nn.LayerNorm(dtype=self.dtype)(features))
        return features + linear(width, "contract", self.dtype)(jnp.square(nn.relu(hidden))), None


class TemplateTransformer(nn.Module):
    """Fields are the `model` keys of a config; `docs/configs.md` describes them."""

    anchors: int
    width: int
    coarse_width: int
    layers: int
    coarse_layers: int
    dot_heads: int
    sigmas: tuple[float, ...]
    coarse_sigmas: tuple[float, ...]
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, points: Float[Array, "n 3"], normals: Float[Array, "n 3"]
    ) -> Float[Array, "n classes"]:
        """Logits of each anchor, then of "not on the shape". Unknown normals are zero."""
        tokens = points[::STRIDE]
        fine = Neighbourhood.of(points, self.sigmas, dtype=self.dtype)
        coarse = Neighbourhood.of(tokens, self.coarse_sigmas, dtype=self.dtype)
        upward = Neighbourhood.of(points, self.coarse_sigmas[:2], tokens, self.dtype)

        waves = (points[:, :, None] * (2.0 ** jnp.arange(1, 6))).reshape(len(points), -1)
        kernel = gaussian_kernel(points, points, jnp.array(self.sigmas))
        inputs = [3 * points, jnp.sin(waves), jnp.cos(waves), 2 * normals]
        inputs.append(local_moments(points, kernel, self.sigmas))
        features = linear(2 * self.width, "lift_0", jnp.float32)(jnp.concatenate(inputs, -1))
        features = linear(self.width, "lift_1", self.dtype)(nn.silu(features)).astype(jnp.float32)
        for layer in range(self.layers):
            features, _ = TransformerBlock(0, self.dtype, name=f"encoder_{layer}")(features, fine)

        normed = nn.LayerNorm(dtype=self.dtype, name="pool_norm")(features)
        values = split_heads(normed, self.width // len(self.sigmas))
        pooled = [normed[::STRIDE], merge_heads(fine.average(values)[:, ::STRIDE])]
        wide = linear(self.coarse_width, "pool", self.dtype)(jnp.concatenate(pooled, -1))
        stack = nn.scan(
            TransformerBlock,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=self.coarse_layers,
        )
        wide, _ = stack(self.dot_heads, self.dtype, name="coarse")(wide.astype(jnp.float32), coarse)
        wide = nn.LayerNorm(dtype=self.dtype, name="coarse_norm")(wide)

        for layer in range(self.layers):
            features, _ = TransformerBlock(2, self.dtype, name=f"unpool_{layer}")(
                features, upward, wide
            )
            features, _ = TransformerBlock(0, self.dtype, name=f"decoder_{layer}")(features, fine)
        features = nn.LayerNorm(name="output_norm")(features)
        return linear(self.anchors + 1, "output", jnp.float32)(features)


def build_model(config: ConfigDict, **given: Any) -> Any:
    """A `TemplateTransformer`, or the module that `model.module` names."""
    return build_module("model", config.model.to_dict(), TemplateTransformer, nn.Module, **given)


def principal_frame(points: Float[Array, "n 3"], flip: Array) -> tuple[Array, Array]:
    """Normalised points in their principal axes, and the rotation. `flip`, 0 to 3, picks signs."""
    centred = points - points.mean(0)
    centred *= RADIUS / jnp.sqrt(jnp.square(centred).sum(1).mean())
    axes = jnp.linalg.eigh(jnp.matmul(centred.T, centred, precision="highest"))[1][:, 1:]
    # Skewness fixes each axis's sign, so that the frame does not depend on the input's.
    skew = (jnp.matmul(centred, axes, precision="highest") ** 3).sum(0)
    axes *= jnp.where((skew < 0) ^ (flip >> jnp.arange(2) & 1 == 1), -1, 1)
    rotation = jnp.column_stack([jnp.cross(axes[:, 0], axes[:, 1]), axes])
    return jnp.matmul(centred, rotation, precision="highest"), rotation


def _squared_distances(embedding: Array, anchors: Array) -> Array:
    products = jnp.matmul(embedding, anchors.T, precision="highest")
    return jnp.square(embedding).sum(-1, keepdims=True) + jnp.square(anchors).sum(-1) - 2 * products


class TemplateLoss(Loss):
    """Cross-entropy against a soft label, and the error of the expected embedding."""

    anchors: Float[Array, "anchors embedding"]

    def __call__(self, logits: Float[Array, "n classes"], scan: Any) -> dict[str, Array]:
        """`scan` is a `scanning.SimulatedScan`."""
        on_shape, stray = logits[:, :-1], logits[:, -1]
        label = jax.nn.softmax(
            _squared_distances(scan.embedding, self.anchors) / (-2 * LABEL_SIGMA**2)
        )
        true = jnp.where(scan.is_stray, stray, (label * on_shape).sum(-1))
        expected = jnp.matmul(jax.nn.softmax(on_shape), self.anchors, precision="highest")
        error = jnp.sqrt(jnp.square(expected - scan.embedding).sum(-1) + 1e-6)
        return {
            "anchors": (jax.nn.logsumexp(logits, -1) - true).mean(),
            "position": jnp.where(scan.is_stray, 0, 10 * error).mean(),
        }


class Modes(NamedTuple):
    """The two likeliest parts of the template for each point."""

    embedding: Any  # (2, n, channels)
    masses: Any  # (2, n)
    spread: Any  # (n,): the RMS distance of the distribution from the first mode.


def read_out(probabilities: Array, anchors: Array) -> Modes:
    """The mean within each part: a mean over two limbs would lie on neither."""
    between = _squared_distances(anchors, anchors)
    scores = probabilities * jnp.square(probabilities @ jnp.exp(between / (-2 * PART_SIGMA**2)))
    first = between[scores.argmax(-1)]
    second = between[jnp.where(first > (4 * PART_SIGMA) ** 2, scores, -1).argmax(-1)]
    near = jnp.where(jnp.stack([first, second]) < (2.5 * PART_SIGMA) ** 2, probabilities + 1e-12, 0)
    embedding = jnp.matmul(near, anchors, precision="highest") / near.sum(-1, keepdims=True)
    # A trace of probability on the other foot would outweigh all doubt about this one.
    likely = jnp.where(probabilities > 1e-3, probabilities, 0)
    variance = (likely * _squared_distances(embedding[0], anchors)).sum(-1)
    return Modes(embedding, near.sum(-1), jnp.sqrt(jnp.maximum(variance, 0)))
