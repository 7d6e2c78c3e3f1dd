"""The loss of a crop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gauss_jax.io import asprs
from gauss_jax.layers.stpc import atom_correlation
from gauss_jax.training.loss import Loss
from gauss_jax.training.source import Batch

IMPOSSIBLE = -1e9


class Prediction(NamedTuple):
    logits: Float[Array, "n classes"]
    embedding: Float[Array, "n width"]  # Before dropout.
    atoms: Float[Array, "layers M c"] | None  # If the network has a dictionary to decorrelate.
    coarse_logits: Float[Array, "pillars kinds"] | None  # If it has a coarse network.


class SegmentationLoss(Loss):
    """Weighted cross-entropy, and Eq. 5. A batch's loss is the mean over its crops."""

    codes: Any  # Of the classes.
    shares: Any  # Each one's share of the training points.
    allowed: Any  # For each label, the classes that it may mean.
    decorrelation: str
    decorrelation_weight: float
    class_weight_power: float

    def __call__(self, prediction: Prediction, crop: Batch) -> dict[str, Array]:
        """`crop["classes"]` has each point's label, or −1; labels begin with the classes."""

        def entropy(logits: Array, labels: Array, merged: np.ndarray) -> Array:
            allowed = self.allowed @ merged
            weights = label_weights(allowed, self.shares @ merged, self.class_weight_power)
            return crop_loss(logits, labels, allowed, weights)

        each_alone = np.eye(len(self.codes), dtype=bool)
        terms = {"classes": entropy(prediction.logits, crop["classes"], each_alone)}
        if prediction.coarse_logits is not None:
            in_kind = np.eye(len(asprs.Kind), dtype=bool)[
                [asprs.CLASSES[c].kind for c in self.codes]
            ]
            terms["coarse"] = entropy(prediction.coarse_logits, crop["pillars"]["classes"], in_kind)
        if prediction.atoms is not None:
            layers, count, _ = prediction.atoms.shape
            correlation = atom_correlation(prediction.atoms, self.decorrelation == "squared")
            terms["atoms"] = (
                self.decorrelation_weight * correlation / (layers * count * (count - 1))
            )
        return terms


def label_weights(allowed: np.ndarray, shares: np.ndarray, power: float) -> np.ndarray:
    """For each row of `allowed`: (share + 0.02)^−power, averaging 1 over the points. A set has the
    weight of its commonest class, and a label that allows nothing has none."""
    weights = (shares + 0.02) ** -power
    weights = np.where(allowed, weights / (weights @ shares), np.inf).min(1)
    return np.where(allowed.any(1), weights, 0).astype(np.float32)


def crop_loss(
    logits: Float[Array, "n classes"],
    labels: Int[Array, " n"],
    allowed: np.ndarray,
    weights: np.ndarray,
) -> Float[Array, ""]:
    """−log of the summed probability of the classes that each point's label allows, as a weighted
    mean over the labelled points. Labels are rows of `allowed` and `weights`."""
    likely = jax.nn.logsumexp(jnp.where(jnp.asarray(allowed)[labels], logits, IMPOSSIBLE), -1)
    own = jnp.asarray(weights)[labels]
    losses = jnp.where(own > 0, own * (jax.nn.logsumexp(logits, -1) - likely), 0)
    return losses.sum() / jnp.maximum((own > 0).sum(), 1)
