"""What a researcher would write outside the package."""

import jax.numpy as jnp

from gauss_jax.layers.gaussian import Kernel
from gauss_jax.matching.paper.loss import PairLoss
from gauss_jax.matching.paper.model import PairTransformer
from gauss_jax.segmentation.loss import SegmentationLoss
from gauss_jax.segmentation.paper.model import SegmentationNetwork


class Cauchy(Kernel):
    def profile(self, squared):
        return 1 / (1 + squared)


class Shifted(PairTransformer):
    shift: float = 0.25

    def __call__(self, *inputs, **masks):
        return super().__call__(*inputs, **masks) + self.shift


class WithConstant(PairLoss):
    constant: float = 1.0

    def __call__(self, prediction, pair):
        return super().__call__(prediction, pair) | {"constant": self.constant / self.pairs}


class LastClass(SegmentationNetwork):
    def classify(self, embedding, details):
        return super().classify(embedding, details).at[..., -1].add(1000)


class SmallEmbedding(SegmentationLoss):
    def __call__(self, prediction, crop):
        size = jnp.square(prediction.embedding).mean()
        return super().__call__(prediction, crop) | {"size": size}


class Misspelt(Kernel):
    def profil(self, squared):
        return 1 / (1 + squared)
