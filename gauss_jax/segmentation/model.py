"""The network that a config describes."""

from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.segmentation.paper.model import SegmentationNetwork
from gauss_jax.training.names import build_module


def build_network(
    config: ConfigDict, kind: type[SegmentationNetwork], classes: int, **options: Any
) -> SegmentationNetwork:
    """One of this kind, or the module that `model.module` names."""
    given = {"classes": classes, "grid": config.data.grid, **options}
    base = nn.Module if kind is SegmentationNetwork else kind
    network: Any = build_module("model", config.model.to_dict(), kind, base, **given)
    if not (hasattr(network, "embed") and hasattr(network, "classify")):
        raise GaussJaxError(
            f"model.module names {config.model.module}, which lacks the methods `embed` and "
            "`classify` of SegmentationNetwork"
        )
    return network
