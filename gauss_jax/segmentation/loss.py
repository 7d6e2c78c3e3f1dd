"""The loss of a crop."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

IMPOSSIBLE = -1e9


def label_weights(allowed: np.ndarray, shares: np.ndarray, power: float) -> np.ndarray:
    """For each row of `allowed`: (share + 0.02)^−power, averaging 1 over the points. A set has the
    weight of its commonest class, and a label that allows nothing has none."""
    weights = (shares + 0.02) ** -power
    weights = np.where(allowed, weights / (weights @ shares), np.inf).min(1)
    return np.where(allowed.any(1), weights, 0).astype(np.float32)


def crop_losses(
    logits: Float[Array, "crops n classes"],
    labels: Int[Array, "crops n"],
    allowed: np.ndarray,
    weights: np.ndarray,
) -> Float[Array, " crops"]:
    """−log of the summed probability of the classes that each point's label allows, as a weighted
    mean over each crop's labelled points. Labels are rows of `allowed` and `weights`."""
    likely = jax.nn.logsumexp(jnp.where(jnp.asarray(allowed)[labels], logits, IMPOSSIBLE), -1)
    own = jnp.asarray(weights)[labels]
    losses = jnp.where(own > 0, own * (jax.nn.logsumexp(logits, -1) - likely), 0)
    return losses.sum(1) / jnp.maximum((own > 0).sum(1), 1)
