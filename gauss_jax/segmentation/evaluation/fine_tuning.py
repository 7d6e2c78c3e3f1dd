"""What a fine-tune changed, on the area that it held out."""

import numpy as np

from gauss_jax.io import asprs
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.evaluation.report import cloud_figures, predict
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.viz.report import table

WATCHED = (asprs.BUILDING, asprs.WIRE)  # A fine-tune on ground alone should not move these.


def before_and_after(before: Segmenter, after: Segmenter, clouds: list[Cloud]) -> str:
    rows: list[dict[str, object]] = []
    for cloud in clouds:
        for when, model in (("before", before), ("after", after)):
            true, predicted = predict(model, cloud, 1)
            figures = cloud_figures(cloud, true, predicted, after.scheme)[0]
            rows.append({"held-out part of": cloud.name, "model": when})
            rows[-1] |= {
                key: own for key, own in figures.items() if "error" in key or key == "RMSE"
            }
            if asprs.BUILDING in true:
                rows[-1]["building IoU"] = _iou(true == asprs.BUILDING, predicted == asprs.BUILDING)
            rows[-1] |= {f"share of {asprs.NAMES[c]}": np.mean(predicted == c) for c in WATCHED}
    return f"{table(rows)}\n\nErrors and shares are fractions of 1, and RMSE is in metres."


def _iou(is_true: np.ndarray, is_predicted: np.ndarray) -> float:
    return float((is_true & is_predicted).sum() / (is_true | is_predicted).sum())
