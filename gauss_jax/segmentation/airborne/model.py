"""Two scales of the STPC network. The coarse one reads pillars, and finds the terrain and the
noise. The fine one reads cells, with what the coarse one saw and their height above its terrain."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gauss_jax.io.asprs import Kind
from gauss_jax.layers.neighbours import gather
from gauss_jax.segmentation.paper.model import SegmentationNetwork
from gauss_jax.segmentation.tiling.pillars import PILLAR_CELLS
from gauss_jax.segmentation.tiling.pyramid import Level

EXAGGERATION = (1.0, 1.0, 2.0)  # Half a metre of height matters more than half a metre across.


class CoarsePrediction(NamedTuple):
    """What the coarse network makes of each pillar."""

    embedding: Float[Array, "pillars width"]
    logits: Float[Array, "pillars kinds"]
    plane: Float[Array, "pillars 3"]  # The terrain's slopes in x and y, and its relative height.
    support: Float[Array, "pillars 1"]  # How much terrain that plane rests on.


class AirborneNetwork(SegmentationNetwork):
    """The fine network, with the coarse one inside it. Both have the same `model` settings."""

    def setup(self) -> None:
        super().setup()
        keys = {field.name for field in dataclasses.fields(SegmentationNetwork)} - {
            "parent",
            "name",
        }
        shared = {key: getattr(self, key) for key in keys}
        own: dict[str, Any] = {
            "classes": len(Kind),
            "grid": PILLAR_CELLS * self.grid,
            "point_head": False,
        }
        self.terrain = SegmentationNetwork(**shared | own)

    def predict_coarse(
        self, features: Array, levels: list[Level], train: bool = False
    ) -> CoarsePrediction:
        stretched = [level.points * jnp.array(EXAGGERATION) for level in levels]
        taller = [
            own._replace(points=p, coordinates=p) for own, p in zip(levels, stretched, strict=True)
        ]
        embedding = self.terrain.embed(features, taller, train)
        logits = self.terrain.output(embedding)
        is_terrain = jax.nn.softmax(jax.lax.stop_gradient(logits))[:, : Kind.WATER + 1].sum(-1)
        return CoarsePrediction(embedding, logits, *terrain_planes(levels[0], is_terrain))

    def embed_in_context(self, features: Array, levels: list[Level], *coarse: Any) -> Array:
        """`coarse` is the arguments of `cell_context`."""
        return self.embed(features, levels, context=cell_context(*coarse))

    def __call__(self, features: Array, levels: list[Level], details: Array, *coarse: Any) -> Array:
        """`coarse` is the arguments of `predict_coarse`, then the last two of `cell_context`."""
        context = self.predict_coarse(*coarse[:2]), *coarse[2:]
        return self.classify(self.embed_in_context(features, levels, *context), details)


def terrain_planes(lowest: Level, is_terrain: Float[Array, " pillars"]) -> tuple[Array, Array]:
    """A plane through the neighbouring pillars, each weighted by its chance of being terrain."""
    offsets = gather(lowest.points, lowest.neighbours) - lowest.points[:, None]
    x, y, z = jnp.unstack(offsets.clip(-100, 100), axis=-1)
    weights = gather(is_terrain, lowest.neighbours) ** 3 / (1 + (x**2 + y**2) / 2) ** 2 + 1e-9
    support = weights.sum(1, keepdims=True)

    def mean(values: Array) -> Array:
        return (weights * values).sum(1, keepdims=True) / support

    dx, dy, dz = x - mean(x), y - mean(y), z - mean(z)
    ridge = 0.05  # In m². Voxels along a line say nothing of the slope across it.
    xx, xy, yy = mean(dx * dx) + ridge, mean(dx * dy), mean(dy * dy) + ridge
    xz, yz, determinant = mean(dx * dz), mean(dy * dz), xx * yy - xy**2
    along_x, along_y = (yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant
    height = mean(z) - along_x * mean(x) - along_y * mean(y)
    return jnp.concatenate([along_x, along_y, height], -1), support


def cell_context(
    prediction: CoarsePrediction,
    pillars: Int[Array, " cells"],
    from_lowest: Float[Array, "cells 3"],
) -> Array:
    """Each cell's share of the prediction, given its pillar and its offset from that."""
    embedding, logits, plane, support = (gather(part, pillars) for part in prediction)
    on_terrain = (from_lowest[:, :2] * plane[:, :2]).sum(1) + plane[:, 2]
    heights = jnp.stack([from_lowest[:, 2] - on_terrain, from_lowest[:, 2]], 1).clip(-500, 500)
    sure = support / (support + 0.02)
    parts = [embedding / 2, jax.nn.softmax(logits), sure, jnp.arcsinh(heights[:, 1:] / 0.2) / 2]
    near = jnp.tanh(heights[:, :1] / jnp.array([0.15, 0.5, 2.0]))
    return jnp.concatenate([*parts, 2 * sure * near, sure * jnp.arcsinh(heights[:, :1])], -1)
