"""The STPC encoder-decoder. It reads one flat cloud; a batch is its crops laid end to end."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gauss_jax.errors import GaussJaxError
from gauss_jax.layers.batch_norm import MaskedBatchNorm
from gauss_jax.layers.linear import linear
from gauss_jax.layers.neighbours import gather, max_pool
from gauss_jax.layers.stpc import STPC, DirectionDictionary, leaky_relu
from gauss_jax.segmentation.tiling.pyramid import Level


def end_to_end(levels: list[Level], is_real: Any) -> list[Level]:
    """A batch of crops as one cloud. `is_real` is False for crops that only pad the batch."""

    def flat(array: Array) -> Array:
        return array.reshape(-1, *array.shape[2:])

    def shifted(indices: Array, level: Level) -> Array:
        starts = np.arange(len(indices), dtype=np.int32) * level.points.shape[1]
        return flat((indices.T + starts).T)

    return [
        Level(
            flat(level.points),
            flat(level.coordinates),
            flat(level.mask & is_real[:, None]),
            shifted(level.neighbours, level),
            shifted(level.pooling, level),
            shifted(level.nearest_coarser, coarser),
        )
        for level, coarser in zip(levels, [*levels[1:], levels[-1]], strict=True)
    ]


class SegmentationNetwork(nn.Module):
    """Fields from `widths` to `point_head` are the `model` keys of a config."""

    classes: int
    grid: float
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    ratios: tuple[int, ...]
    neighbours: int
    atoms: int
    atom_width: int
    sharpness: float
    threshold: float
    aggregation: str
    coordinates: bool
    coordinate_units: tuple[float, ...]
    head_widths: tuple[int, ...]
    dropout: float
    point_head: bool
    axis_name: str | None = None
    dtype: Any = jnp.float32

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.blocks) == len(self.ratios):
            raise GaussJaxError(
                "model.widths, model.blocks and model.ratios need one entry per level"
            )
        if len(self.coordinate_units) != 3:
            raise GaussJaxError("model.coordinate_units needs a length for each of x, y and z")
        super().__post_init__()

    def setup(self) -> None:
        self.dictionary = DirectionDictionary(sum(self.blocks), self.atoms, self.atom_width)
        self.output = linear(self.classes, None, jnp.float32)
        hidden = range(2) if self.point_head else ()
        self.point_layers = [linear(48, None, jnp.float32) for _ in hidden]

    def layer_atoms(self) -> Float[Array, "layers M c"]:
        return self.dictionary()

    @nn.compact
    def embed(
        self,
        features: Array,
        levels: list[Level],
        train: bool = False,
        context: Array | None = None,
    ) -> Array:
        """Features of each grid point, from which `classify` labels the raw points in its cell.

        `context`, which the paper does not have, joins the first and the last layer.
        """

        def informed(name: str, width: int) -> Any:
            return 0 if context is None else linear(width, name, self.dtype, bias=False)(context)

        masks = [level.mask if train else None for level in levels]
        atoms = iter(self.dictionary())
        width = max(8, self.widths[0] // 2)
        features = self._unit(
            self._located(features, levels[0]),
            width,
            masks[0],
            "stem",
            informed("stem_context", width),
        )
        skips = []
        for depth, level in enumerate(levels[:-1]):
            for block in range(self.blocks[depth]):
                name = f"level_{depth}_{block}"
                features = self._block(features, level, masks[depth], depth, next(atoms), name)
            skips.append(features)
            features = max_pool(features, level.pooling)
        features = self._unit(features, features.shape[-1], masks[-1], "bottom")
        for depth, skip in reversed(list(enumerate(skips))):
            # A linear layer commutes with upsampling, so it runs on the coarser points.
            width = 2 * self.widths[max(depth - 1, 0)]
            coarse = linear(width, f"up_{depth}", self.dtype, bias=False)(features)
            upsampled = gather(coarse, levels[depth].nearest_coarser)
            features = self._unit(skip, width, masks[depth], f"decoder_{depth}", upsampled)
        for index, width in enumerate(self.head_widths):
            add = informed(f"head_{index}_context", width)
            features = self._unit(features, width, masks[0], f"head_{index}", add)
        return features

    def classify(self, embedding: Array, details: Array) -> Array:
        """Logits of raw points. `details` are their offsets in the cell and their attributes."""
        for index, layer in enumerate(self.point_layers):
            embedding = leaky_relu(
                layer(jnp.concatenate([embedding, details], -1) if index == 0 else embedding)
            )
        return self.output(embedding)

    def __call__(self, features: Array, levels: list[Level], details: Array) -> Array:
        return self.classify(self.embed(features, levels), details)

    @nn.nowrap
    def _located(self, features: Array, level: Level) -> Array:
        if not self.coordinates:
            return features
        return jnp.concatenate(
            [level.coordinates / np.array(self.coordinate_units, np.float32), features], -1
        )

    @nn.nowrap
    def _unit(
        self, features: Array, width: int, mask: Array | None, name: str, add: Any = 0
    ) -> Array:
        mixed = linear(width, name, self.dtype, bias=False)(features) + add
        return leaky_relu(MaskedBatchNorm(self.axis_name, name=f"{name}_norm")(mixed, mask))

    @nn.nowrap
    def _block(
        self, features: Array, level: Level, mask: Array | None, depth: int, atoms: Array, name: str
    ) -> Array:
        width = self.widths[depth]
        narrow = self._unit(self._located(features, level), width // 2, mask, f"{name}_features")
        layer = STPC(width, self.sharpness, self.threshold, self.aggregation, self.dtype, name=name)
        # On a surface, keeping a quarter of the points doubles their spacing.
        filtered = layer(
            level.points / (self.grid * 2 ** (depth + 1)), narrow, level.neighbours, atoms
        )
        filtered = leaky_relu(MaskedBatchNorm(self.axis_name, name=f"{name}_norm")(filtered, mask))
        if features.shape[-1] != 2 * width:
            features = linear(2 * width, f"{name}_shortcut", self.dtype, bias=False)(features)
        return self._unit(filtered, 2 * width, mask, f"{name}_expand", features)
