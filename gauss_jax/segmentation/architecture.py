"""The two architectures: the paper's network, and two of them at different scales."""

from typing import NamedTuple

from ml_collections import ConfigDict

from gauss_jax.segmentation.airborne.segmenter import AirborneSegmenter
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.segmentation.tiling.settings import Tiling
lazy from gauss_jax.segmentation.airborne.crops import AirborneCrops
lazy from gauss_jax.segmentation.batches.crops import Crops


class Architecture(NamedTuple):
    segmenter: type[Segmenter]
    crops: type[Crops]


def architecture(config: ConfigDict) -> Architecture:
    if Tiling.of(config.data).has_pillars:
        return Architecture(AirborneSegmenter, AirborneCrops)
    return Architecture(Segmenter, Crops)
