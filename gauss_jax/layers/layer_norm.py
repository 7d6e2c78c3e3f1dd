"""Layer normalisation. Flax's gives the same, but its gradient is slower on a CPU."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.kernels.layer_norm import normalise


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, features: Float[Array, "n width"]) -> Float[Array, "n width"]:
        scale = self.param("scale", nn.initializers.ones, features.shape[1:])
        bias = self.param("bias", nn.initializers.zeros, features.shape[1:])
        return normalise(features.astype(jnp.float32), scale, bias)
