"""The paper's network: it moves the points of each of two shapes onto the other."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.layers.head_groups import head_groups
from gauss_jax.layers.layer_norm import LayerNorm
from gauss_jax.layers.linear import linear
from gauss_jax.layers.residual_attention import Pair, ResidualAttention

SEPARATOR = -1.0


class PairTransformer(nn.Module):
    """Fields are the `model` keys of a config; `docs/configs.md` describes them."""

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
    dtype: Any = jnp.float32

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
    ) -> Float[Array, "rows 3"]:
        """Rows of the output: X̂, which aims at Y; SEP; Ŷ, which aims at X."""
        sigmas = jnp.zeros(0)
        if self.sigmas:
            sigmas = self.param("sigmas", lambda _: jnp.array(self.sigmas, jnp.float32))
        if not self.learn_sigmas:
            sigmas = jax.lax.stop_gradient(sigmas)
        pair = Pair(jnp.asarray(x), jnp.asarray(y), self.distance == "l1")
        joined = jnp.concatenate([x, jnp.full((1, 3), SEPARATOR), y])

        features = self._mlp(joined, (*self.lift_widths, self.width), "lift")
        groups = head_groups(self.heads, sigmas, len(joined))
        for layer in range(self.layers):
            attended, groups = ResidualAttention(
                heads=self.heads,
                head_width=self.head_width,
                gaussian_heads=len(self.sigmas) if layer in self.gaussian_layers else 0,
                rotate_keys_only=self.rope == "keys",
                blockwise=len(joined) > self.blockwise_above,
                dtype=self.dtype,
                name=f"attention_{layer}",
            )(features, pair, groups, masked)
            features = LayerNorm(name=f"attention_norm_{layer}")(features + attended)
            features += self._feed_forward(features, layer)
            if layer < self.layers - 1:
                features = LayerNorm(name=f"feed_forward_norm_{layer}")(features)
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            logits = [group.logits(jnp.arange(len(joined)), pair) for group in groups]
            self.sow("intermediates", "last_attention", jax.nn.softmax(jnp.concatenate(logits)))
        return self._mlp(features, (*reversed(self.lift_widths), 3), "lower")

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


def pair_loss(
    output: Float[Array, "rows 3"], x_target: Array, y_target: Array, pairs: int
) -> Array:
    """Eq. 4 for one pair, plus its share of SEP's mean squared error over a batch of `pairs`."""
    split = len(x_target)
    points = jnp.square(output[:split] - x_target).sum()
    points += jnp.square(output[split + 1 :] - y_target).sum()
    return points + jnp.square(output[split] - SEPARATOR).mean() / pairs
