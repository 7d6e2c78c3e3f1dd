"""The STPC paper's study of one run."""

from typing import Any

import jax
import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.segmentation.architecture import architecture
from gauss_jax.segmentation.batches.cache import cached_regions
from gauss_jax.segmentation.batches.crops import one_centre_each
from gauss_jax.segmentation.evaluation.selection import chosen_clouds
from gauss_jax.segmentation.segmenter import load_model
from gauss_jax.training.definition import Selection
from gauss_jax.training.runs import Run
from gauss_jax.viz import plots
from gauss_jax.viz.report import Report, table


def coefficients(runs: list[Run], selection: Selection, point: int) -> dict[str, Report]:
    """Eq. 8's coefficients of one point of a held-out crop, neighbour by atom, in every layer."""
    (run,), rng = runs, np.random.default_rng(0)
    model = load_model(run)
    if model.config.model.aggregation != "stpc":
        raise GaussJaxError(f"{run.name}: pools its neighbours, so it has no coefficients")
    config = model.config
    regions = cached_regions(chosen_clouds(run, config.data, selection)[:1], config.data)[:1]
    crops = architecture(config).crops(config, regions, model.codes)
    crop = crops.crop(one_centre_each(regions, rng)[0], rng, augment=False)

    @jax.jit
    def sown(variables: Any, *inputs: Any) -> Any:
        return model.model.apply(variables, *inputs, mutable="intermediates")[1].get(
            "intermediates", {}
        )

    # Not those of a coarse network within it, whose points are not the crop's.
    layers = {
        k: own
        for k, own in sown(model.variables, *crops.network_inputs(crop)).items()
        if "coefficients" in own
    }
    if not layers:
        raise GaussJaxError(f"{run.name}: has no STPC layers of its own")
    count = int(crop["levels"][-2].mask.sum())  # The first points are in every level.
    if not 0 <= point < count:
        raise GaussJaxError(f"--point is {point}; it must be from 0 to {count - 1}")
    images = {name: np.asarray(layer["coefficients"][0][point]) for name, layer in layers.items()}
    rows = [
        {"layer": name, "largest": float(a.max()), "share dropped": np.mean(a == 0)}
        for name, a in images.items()
    ]
    record = {
        "layers": rows,
        "coefficients": {name: image.tolist() for name, image in images.items()},
    }
    return {
        "coefficients": Report(table(rows), record, plots.matrices(images, "neighbour", "atom"))
    }
