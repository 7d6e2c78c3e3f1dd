"""Batch normalisation over the real points of all devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class MaskedBatchNorm(nn.Module):
    """Flax's own averages the devices' means, which is wrong when they hold unequal counts."""

    axis_name: str | None = None
    momentum: float = 0.95

    @nn.compact
    def __call__(
        self, features: Float[Array, "n width"], mask: Bool[Array, " n"] | None
    ) -> Float[Array, "n width"]:
        """With a mask it trains; with None it uses the running statistics."""
        features, shape = features.astype(jnp.float32), features.shape[-1:]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if mask is not None:
            real = jnp.where(mask[:, None], features, 0)
            sums = mask.sum(), real.sum(0), (real * real).sum(0)
            count, total, squares = jax.lax.psum(sums, self.axis_name) if self.axis_name else sums
            mean = total / jnp.maximum(count, 1)
            # A pass of nothing but padding must stay finite, and leave no trace.
            variance = jnp.where(
                count > 0, jnp.maximum(squares / jnp.maximum(count, 1) - mean**2, 0), 1
            )
            rate = (1 - self.momentum) * (count > 0)
            running_mean.value += rate * (mean - running_mean.value)
            running_variance.value += rate * (variance - running_variance.value)
        scale = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + 1e-5)
        return features * scale + (self.param("bias", nn.initializers.zeros, shape) - mean * scale)
