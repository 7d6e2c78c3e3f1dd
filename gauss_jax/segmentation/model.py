"""The network that a config describes."""

from typing import Any

from ml_collections import ConfigDict

from gauss_jax.segmentation.airborne.model import AirborneNetwork
from gauss_jax.segmentation.paper.model import SegmentationNetwork


def build_network(config: ConfigDict, classes: int, **options: Any) -> SegmentationNetwork:
    kind = AirborneNetwork if config.data.terrain_points else SegmentationNetwork
    return kind(classes, config.data.grid, **config.model.to_dict(), **options)
