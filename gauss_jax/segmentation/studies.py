"""The STPC paper's study of one run."""

from typing import Any

import jax
import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.segmentation.batches.cache import cached_pieces
from gauss_jax.segmentation.batches.crops import Crops, network_inputs, one_spot_each
from gauss_jax.segmentation.evaluation.report import held_out_clouds
from gauss_jax.segmentation.segmenter import load_model
from gauss_jax.training.runs import Run
from gauss_jax.viz import plots
from gauss_jax.viz.report import Report, table


def coefficients(run: Run, data: str | None, limit: int | None, point: int) -> dict[str, Report]:
    """Eq. 8's coefficients of one point of a held-out crop, neighbour by atom, in every layer."""
    model, rng = load_model(run), np.random.default_rng(0)
    if model.model.aggregation != "stpc":
        raise GaussJaxError(f"{run.name}: pools its neighbours, so it has no coefficients")
    pieces = cached_pieces(held_out_clouds(model, run, data)[:1], model.config.data)[:1]
    crop = Crops(model.config, pieces, model.codes).crop(
        one_spot_each(pieces, rng)[0], rng, augment=False
    )

    @jax.jit
    def sown(variables: Any, *inputs: Any) -> Any:
        return model.model.apply(variables, *inputs, mutable="intermediates")[1]["intermediates"]

    layers = sown(model.variables, *network_inputs(crop))
    layers.pop("terrain", None)  # The coarse network's points are not the crop's.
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


STUDIES = {"coefficients": coefficients}
