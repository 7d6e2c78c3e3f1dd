"""The loss of the `fast` config. Besides the output, it supervises the steps that lead there."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from gauss_jax.errors import GaussJaxError
from gauss_jax.layers.linear import Linear
from gauss_jax.matching.paper.loss import Prediction
from gauss_jax.training.loss import Loss
from gauss_jax.training.source import Batch

# The widths of the soft labels, in the canonical embedding.
ANCHOR_SIGMA, COUNTERPART_SIGMA, NEIGHBOUR_SIGMA = 0.05, 0.04, 0.12
CROSS_HEAD, SELF_HEAD = 0, 1


class GuidedLoss(Loss):
    """Deep supervision (Lee et al. 2015), by linear probes that the trained model does without.

    Each field is the weight of a term, and each term a mean over the points of both shapes.
    """

    pairs: int
    distance: float = 10.0  # From the output to its target; unlike its square, robust to swaps.
    anchors: float = 1.0  # Probes on a middle and a late layer name the nearest template anchor.
    side: float = 0.3  # A probe on an early layer tells X from Y.
    counterpart: float = 1.0  # In the last layer, one head attends to the corresponding point.
    neighbours: float = 1.0  # In earlier layers, another attends to neighbours along the surface.

    @nn.compact
    def __call__(self, prediction: Prediction, pair: Batch) -> dict[str, Array]:
        if "anchors" not in pair:
            raise GaussJaxError("GuidedLoss needs data.subsample, which may equal data.points")
        features, logits = (prediction.intermediates[name] for name in ("features", "logits"))
        depth, count = len(features), len(pair["x"])
        x, y, x_rows, y_rows = (
            pair["x_embedding"],
            pair["y_embedding"],
            slice(count),
            slice(count + 1, None),
        )

        def probe(layer: int, width: int) -> Array:
            return Linear(width)(
                jnp.concatenate([features[layer][x_rows], features[layer][y_rows]])
            )

        def attention(head: Array, *blocks: tuple[slice, slice, Array]) -> Array:
            """Cross-entropy of a head's weights, with labels for X's rows and for Y's."""
            totals = jax.nn.logsumexp(head, 1)
            entropies = [
                totals[rows] - (head[rows, columns] * labels).sum(1)
                for rows, columns, labels in blocks
            ]
            return jnp.concatenate(entropies).mean()

        nearest = _soft_labels(jnp.concatenate([x, y]), pair["anchors"], ANCHOR_SIGMA)
        middle, late = (
            optax.softmax_cross_entropy(probe(layer, nearest.shape[1]), nearest).mean()
            for layer in ((depth - 1) // 2, max(depth - 2, 0))
        )
        is_y = jnp.arange(len(nearest)) >= count
        side = optax.sigmoid_binary_cross_entropy(probe(depth // 4, 1)[:, 0], is_y).mean()
        across = (
            (x_rows, y_rows, _soft_labels(x, y, COUNTERPART_SIGMA)),
            (y_rows, x_rows, _soft_labels(y, x, COUNTERPART_SIGMA)),
        )
        within = (
            (x_rows, x_rows, _soft_labels(x, x, NEIGHBOUR_SIGMA)),
            (y_rows, y_rows, _soft_labels(y, y, NEIGHBOUR_SIGMA)),
        )
        misses = prediction.x_hat - pair["x_target"], prediction.y_hat - pair["y_target"]
        terms = {
            "distance": jnp.sqrt(jnp.square(jnp.concatenate(misses)).sum(1) + 1e-6).mean(),
            "anchors": 0.3 * middle + late,
            "side": side,
            "counterpart": attention(logits[-1][CROSS_HEAD], *across),
            "neighbours": sum(
                attention(logits[layer][SELF_HEAD], *within) / 2
                for layer in (depth // 4, depth // 2)
            ),
        }
        return {
            k: getattr(self, k) * term / self.pairs for k, term in terms.items() if getattr(self, k)
        }


def _soft_labels(
    points: Float[Array, "n embedding"], classes: Float[Array, "m embedding"], sigma: float
) -> Float[Array, "n m"]:
    """Gaussian in the distance. Each point's own square is the same for all classes."""
    products = jnp.matmul(points, classes.T, precision="highest")
    return jax.nn.softmax((products - jnp.square(classes).sum(1) / 2) / sigma**2)
