"""The paper's network: it moves the points of each of two shapes onto the other."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.layers import rope
from gauss_jax.layers.gaussian import Kernel
from gauss_jax.layers.head_groups import Pair, head_groups
from gauss_jax.layers.linear import linear
from gauss_jax.layers.residual_attention import ResidualAttention
from gauss_jax.training.names import build_module, named_class

SEPARATOR = -1.0


class PairTransformer(nn.Module):
    """Fields up to `kernel` are the `model` keys of a config; `docs/configs.md` describes them."""

    width: int
    layers: int
    heads: int
    head_width: int
    feed_forward_width: int
    lift_widths: tuple[int, ...]
    sigmas: tuple[float, ...]
    gaussian_layers: tuple[int, ...]
    learn_sigmas: bool
    activation: str
    rope: str
    distance: str
    blockwise_above: int
    kernel: str | None = None
    dtype: Any = jnp.float32
    # Two short cuts that only training takes, by `train.planes` and `data.subsample`.
    planes: int = 0  # Each head has only this many of its RoPE planes, the slowest.
    full_points: int = 0  # Rows are numbered as if each shape had this many.

    def __post_init__(self) -> None:
        choose("model.activation", self.activation, ("gelu", "relu"))
        choose("model.rope", self.rope, ("all", "keys"))
        choose("model.distance", self.distance, ("l1", "euclidean"))
        if self.sigmas and not set(self.gaussian_layers) & set(range(self.layers)):
            raise GaussJaxError(
                f"model.gaussian_layers names none of layers 0 to {self.layers - 1}"
            )
        if len(self.sigmas) > self.heads or 0 in self.sigmas:
            raise GaussJaxError(f"model.sigmas needs at most {self.heads} values, none of them 0")
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "nx 3"],
        y: Float[Array, "ny 3"],
        masked: Bool[Array, " heads"] | None = None,
        *,
        x_mask: Bool[Array, " nx"] | None = None,
        y_mask: Bool[Array, " ny"] | None = None,
    ) -> Float[Array, "rows 3"]:
        """Rows of the output: X̂, which aims at Y; SEP; Ŷ, which aims at X.

        Heads flagged in `masked` attend uniformly. `x_mask` and `y_mask` are False for padding.
        """
        sigmas = jnp.zeros(0)
        if self.sigmas:
            sigmas = self.param("sigmas", lambda _: jnp.array(self.sigmas, jnp.float32))
        if not self.learn_sigmas:
            sigmas = jax.lax.stop_gradient(sigmas)
        kind = named_class("model.kernel", self.kernel, Kernel) if self.kernel else Kernel
        pair = Pair.of(x, y, x_mask, y_mask)
        joined = jnp.concatenate([pair.x, jnp.full((1, 3), SEPARATOR), pair.y])

        features = self._mlp(joined, (*self.lift_widths, self.width), "lift")
        groups, angles = head_groups(self.heads, len(sigmas), pair.rows), self._angles(pair)
        for layer in range(self.layers):
            own_sigmas = sigmas if layer in self.gaussian_layers else sigmas[:0]
            attended, groups = ResidualAttention(
                heads=self.heads,
                kernel=kind(city_block=self.distance == "l1"),
                rotate_keys_only=self.rope == "keys",
                blockwise=pair.rows > self.blockwise_above,
                dtype=self.dtype,
                name=f"attention_{layer}",
            )(features, pair, angles, own_sigmas, groups, masked)
            features = _norm(f"attention_norm_{layer}", features + attended)
            features += self._feed_forward(features, layer)
            if layer < self.layers - 1:
                features = _norm(f"feed_forward_norm_{layer}", features)
            if self.is_mutable_collection("intermediates") and not self.is_initializing():
                logits = [group.logits(jnp.arange(pair.rows), pair) for group in groups]
                self.sow("intermediates", "logits", [head for own in logits for head in own])
                self.sow("intermediates", "features", features)
        return self._mlp(features, (*reversed(self.lift_widths), 3), "lower")

    @nn.nowrap
    def _angles(self, pair: Pair) -> Any:
        """Of each row and RoPE plane. Padding takes no row number."""
        rows = np.arange(pair.rows)
        if full := self.full_points:
            x_rows, y_rows = ((np.arange(n) + 0.5) * full // n for n in (len(pair.x), len(pair.y)))
            rows = np.concatenate([x_rows, [full], full + 1 + y_rows]).astype(int)
        angles = rope.row_angles(int(rows[-1]) + 1, self.head_width)[rows, -self.planes :]
        return angles if pair.mask is None else jnp.asarray(angles)[jnp.cumsum(pair.mask) - 1]

    @nn.nowrap
    def _feed_forward(self, features: Array, layer: int) -> Array:
        hidden = linear(self.feed_forward_width, f"expand_{layer}", self.dtype)(features)
        hidden = nn.relu(hidden) if self.activation == "relu" else exact_gelu(hidden)
        return linear(self.width, f"contract_{layer}", self.dtype)(hidden)

    @nn.nowrap
    def _mlp(self, features: Array, widths: tuple[int, ...], name: str) -> Array:
        # Always float32: bfloat16 would round coordinates to a few millimetres.
        for index, width in enumerate(widths):
            features = jnp.tanh(features) if index else features
            features = linear(width, f"{name}_{index}", jnp.float32)(features)
        return features


def exact_gelu(hidden: Array) -> Array:
    """GELU through erf; `jax.nn.gelu` uses erfc, which is several times slower on a CPU."""
    return 0.5 * hidden * (1 + jax.lax.erf(hidden * 2**-0.5))


def build_model(config: ConfigDict, **given: Any) -> Any:
    """A `PairTransformer`, or the module that `model.module` names."""
    return build_module("model", config.model.to_dict(), PairTransformer, nn.Module, **given)


def _norm(name: str, features: Array) -> Array:
    """With PyTorch's epsilon, and in float32 at any precision."""
    return nn.LayerNorm(1e-5, use_fast_variance=False, name=name)(features.astype(jnp.float32))
