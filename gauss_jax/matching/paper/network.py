"""Running a trained network of the paper's architecture."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.spatial import KDTree

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.points import centre_by_density, longest_axis_up, nearest
from gauss_jax.geometry.shape import Shape, checked_points
from gauss_jax.matching.config import pair_config
from gauss_jax.matching.data.collection import OWN_SHAPES_MARK
from gauss_jax.matching.paper.batches import SURREAL_RADIUS, SURREAL_SCALE, at_surreal_size
from gauss_jax.matching.paper.model import build_model
from gauss_jax.matching.pipeline.encoding import Encoding, ShapeQuality, build_encoding
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.pipeline.samples import RADIUS, draw_samples
from gauss_jax.matching.stages import Stages
from gauss_jax.stages import stored_stages
from gauss_jax.training.config import completed
from gauss_jax.training.task import Variables

# Confidence runs from 0 to 1 over these shares of points that return from a round trip. Even
# between unrelated shapes about half do.
RETURNING = 0.7, 1.0
UPRIGHT = 0.6, 0.9  # Likewise, the cosine between y and the longest principal axis.


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: nn.Module, variables: Variables, *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, *arguments)


class PairNetwork(Network):
    """The paper's network with its weights."""

    reads_any_frame = False

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config = config = completed(config, pair_config())
        self.model, self.stages = build_model(config), stored_stages(Stages(), config.stages)
        self.variables = jax.device_put(variables)
        self.takes_any_units = OWN_SHAPES_MARK in variables.get("constants", {})

    def remap(
        self, x: Any, y: Any, masked_head: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """X̂ and Ŷ for one pair, with no preprocessing. `masked_head` counts from 0."""
        x, y = (checked_points(p, name).astype(np.float32) for p, name in ((x, "x"), (y, "y")))
        heads = np.arange(self.config.model.heads)
        choose("masked_head", masked_head, (None, *heads.tolist()))
        masked = () if masked_head is None else (heads == masked_head,)
        output = np.array(_apply(self.model, self.variables, x, y, *masked))
        return output[: len(x)], output[len(x) + 1 :]

    def prepared(self, points: np.ndarray) -> np.ndarray:
        """Scaled and centred as in training. Unless it `takes_any_units`, they are in metres."""
        scaled = at_surreal_size(points) if self.takes_any_units else points * SURREAL_SCALE
        return centre_by_density(scaled)

    def remap_in_parts(
        self, x: np.ndarray, y: np.ndarray, masked_head: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """RoPE ties the network to its training size, so larger shapes are dealt into parts."""
        size = self.config.data.points
        parts = -(-max(len(x), len(y)) // size)
        if len(x) == len(y) <= size:
            return self.remap(x, y, masked_head)
        rng = np.random.default_rng(0)
        dealt = [np.resize(rng.permutation(len(points)), (parts, size)) for points in (x, y)]
        x_hat, y_hat = np.empty_like(x), np.empty_like(y)
        for x_rows, y_rows in zip(*dealt, strict=True):
            x_hat[x_rows], y_hat[y_rows] = self.remap(x[x_rows], y[y_rows], masked_head)
        return x_hat, y_hat

    def protocol_map(
        self, a: np.ndarray, b: np.ndarray, masked_head: int | None = None
    ) -> np.ndarray:
        """The authors' map from a to b."""
        x, y = self.prepared(a), self.prepared(b)
        x_hat, y_hat = self.remap_in_parts(x, y, masked_head)
        return nearest(x_hat, y) if chamfer(x_hat, y) < chamfer(y_hat, x) else nearest(x, y_hat)

    def protocol_maps(self, a: Shape, b: Shape) -> Iterator[np.ndarray]:
        yield self.protocol_map(a.vertices, b.vertices)

    def encode_pairs(
        self, reference: NamedShape, others: Iterable[NamedShape]
    ) -> Iterator[tuple[Encoding, Encoding, str]]:
        for b, name in others:  # This network sees both shapes at once.
            yield *self._encode_pair(reference[0], b, (reference[1], name)), name

    def _encode_pair(self, a: Shape, b: Shape, names: tuple[str, str]) -> tuple[Encoding, Encoding]:
        """Scaled and centred as in training. The embedding is a position on A, then on B."""
        count = max(self.config.data.points, 1000)
        first, second = (
            draw_samples(s, count, name, self.stages.cleaning)[-1]
            for s, name in zip((a, b), names, strict=True)
        )
        scale = float(self.variables.get("constants", {}).get("radius", SURREAL_RADIUS)) / RADIUS
        x, y = centre_by_density(first.points * scale), centre_by_density(second.points * scale)
        x_hat, y_hat = self.remap_in_parts(x, y)
        encodings = []
        for samples, own, moved, other, back in (
            (first, x, x_hat, y, y_hat),
            (second, y, y_hat, x, x_hat),
        ):
            # This network reports no doubt of its own, so a round trip has to measure it.
            spread = np.linalg.norm(back[nearest(moved, other)] - own, axis=1) / scale
            trust = 1 / (1 + (spread / 0.2) ** 4)
            embedding = np.hstack([own, moved] if samples is first else [moved, own]) / (
                scale * 2**0.5
            )
            quality = self._quality(samples.points, float(trust.mean()))
            encodings.append(
                build_encoding(samples, embedding, spread, trust, quality, 3, self.stages)
            )
        return encodings[0], encodings[1]

    def _quality(self, points: np.ndarray, returning: float) -> ShapeQuality:
        confidence = float(np.interp(returning, RETURNING, (0, 1)))
        doubt = f"only {returning:.0%} of its points return when mapped there and back"
        if not (self.config.data.rotate or self.takes_any_units):
            vertical = abs(np.linalg.eigh(np.cov(points.T))[1][1, -1])
            if (upright := float(np.interp(vertical, UPRIGHT, (0, 1)))) < confidence:
                confidence, doubt = upright, "this model knows only bodies that stand along y"
        return ShapeQuality(confidence, doubt, longest_axis_up(points))

    def last_attention(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The last layer's attention weights, (heads, rows, rows)."""
        return np.asarray(_last_attention(self.model, self.variables, x, y))


@functools.partial(jax.jit, static_argnums=0)
def _last_attention(model: nn.Module, variables: Variables, x: Any, y: Any) -> Any:
    sown = model.apply(variables, x, y, mutable="intermediates")[1].get("intermediates", {})
    if "logits" not in sown:
        raise GaussJaxError(f"{type(model).__name__}: sows no attention logits to study")
    return jax.nn.softmax(jax.numpy.stack(sown["logits"][-1]))


def chamfer(first: np.ndarray, second: np.ndarray) -> float:
    return KDTree(second).query(first)[0].mean() + KDTree(first).query(second)[0].mean()
