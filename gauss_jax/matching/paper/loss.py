"""The paper's loss, and what any other loss for its network gets to see."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.matching.paper.model import SEPARATOR
from gauss_jax.training.loss import Loss
from gauss_jax.training.source import Batch


class Prediction(NamedTuple):
    x_hat: Float[Array, "nx 3"]  # Each point of X, moved onto Y.
    separator: Float[Array, " 3"]
    y_hat: Float[Array, "ny 3"]
    intermediates: dict[str, Any]  # What the network sows. What no loss reads costs nothing.

    @classmethod
    def of(cls, output: Float[Array, "rows 3"], x_rows: int, intermediates: Any) -> Prediction:
        return cls(output[:x_rows], output[x_rows], output[x_rows + 1 :], intermediates)


class PairLoss(Loss):
    """Eq. 4 for one pair, and its share of SEP's mean squared error over a batch of `pairs`.

    A batch's loss is the sum over its pairs.
    """

    pairs: int = 1

    def __call__(self, prediction: Prediction, pair: Batch) -> dict[str, Array]:
        misses = prediction.x_hat - pair["x_target"], prediction.y_hat - pair["y_target"]
        return {
            "points": jnp.square(jnp.concatenate(misses)).sum(),
            "separator": jnp.square(prediction.separator - SEPARATOR).mean() / self.pairs,
        }
