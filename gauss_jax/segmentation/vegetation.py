"""Low, medium and high vegetation are heights above the ground, so they can be measured."""

import numpy as np

from gauss_jax.io import asprs
from gauss_jax.segmentation.tiling.dtm import Dtm
from gauss_jax.segmentation.tiling.regions import Region


def divide_vegetation(labels: np.ndarray, region: Region) -> None:
    """Corrects a region's share of the cloud's `labels` in place. Its overlap must be labelled."""
    ground = (c.compress(np.isin(labels[c["index"]], asprs.ANY_GROUND)) for c in region.chunks())
    dtm = Dtm(map(region.metres, ground))
    for chunk in region.chunks() if len(dtm.keys) else ():
        plants = chunk.compress(chunk["is_core"] & asprs.is_vegetation(labels[chunk["index"]]))
        labels[plants["index"]] = asprs.vegetation_class(dtm.heights_above(region.metres(plants)))
