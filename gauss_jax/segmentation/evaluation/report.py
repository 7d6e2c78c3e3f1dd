"""Score a segmentation model on every raw point of whole clouds, and write submissions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED, Points
from gauss_jax.io.labelled import write_labelled
from gauss_jax.io.points import file_units, preview_points
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.classes import class_numbers, class_sets
from gauss_jax.segmentation.data.benchmarks import READERS
from gauss_jax.segmentation.data.catalogue import class_names, has_asprs_codes, open_data
from gauss_jax.segmentation.data.sources import Cloud, labelled_files, training_folder
from gauss_jax.segmentation.evaluation.ground import (
    ground_figures,
    mean_ground_figures,
)
from gauss_jax.segmentation.evaluation.scoring import (
    class_rows,
    confusion_matrix,
    headline_figures,
    scores,
)
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.training.runs import Run, check_unchanged
from gauss_jax.viz.clouds import class_picture
from gauss_jax.viz.plots import confusion_plot
from gauss_jax.viz.report import Report, table

PUBLISHED = {
    "s3dis": "66.56 on Area 5",
    "semantic3d": "76.2 on the reduced-8 test set",
    "semantickitti": "54.6 on the test set",
}
MOST_CLOUD_ROWS = 20


def held_out_clouds(model: Segmenter, run: Run, path: str | None) -> list[Cloud]:
    data, codes = model.config.data, model.codes.tolist()
    if not (path or data.path or data.source == "generated"):
        raise GaussJaxError("this model has no held-out data of its own; give --data")
    if data.source in READERS or not (path or data.path):
        clouds = open_data(data, path or data.path).test
    elif (folder := Path(path or data.path) / "val").is_dir():
        clouds = labelled_files(folder, data, codes)
    elif path:
        clouds = labelled_files(folder.parent, data, codes)
    elif run.split:
        every = labelled_files(training_folder(folder.parent), data, codes)
        clouds = [every[k] for k in run.split.held_out([c.digest() for c in every], data.path)]
    else:
        source = open_data(data, data.path)
        check_unchanged(run, source.name, data.path)
        clouds = source.test
    if not clouds:
        raise GaussJaxError(f"{path or data.path}: has no held-out clouds to score; give --data")
    return clouds


def _predict(model: Segmenter, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
    """True labels and predicted codes."""
    true = []

    def chunks() -> Iterator[Points]:
        for points in cloud.read():
            if points.labels is not None:
                true.append(points.labels.astype(np.int32))
            yield points

    predicted = model.label(chunks(), cloud.source, model.config.data.votes).labels
    return np.concatenate(true or [np.zeros(0, np.int32)]), predicted


def _ground_figures(
    cloud: Cloud, true: np.ndarray, predicted: np.ndarray, data: ConfigDict
) -> dict[str, float]:
    unsure = [label for label, codes in class_sets(data).items() if {*codes} & {*asprs.ANY_GROUND}]
    return ground_figures(true, predicted, lambda: (p.xyz for p in cloud.read()), unsure)


def _confusion(true: np.ndarray, predicted: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Sets, and points without a prediction, are left out. In parts, for large stations."""
    total = np.zeros((len(codes), len(codes)), int)
    for start in range(0, len(true), CHUNK_ROWS):
        numbers = class_numbers(predicted[start : start + CHUNK_ROWS], codes)
        truth = np.where(
            numbers < 0, UNLABELLED, class_numbers(true[start : start + CHUNK_ROWS], codes)
        )
        total += confusion_matrix(truth, numbers, len(codes))
    return total


def evaluate(model: Segmenter, run: Run, data: str | None, limit: int | None, out: Path) -> Report:
    names = class_names(model.config.data, model.codes.tolist())
    is_asprs = has_asprs_codes(model.config.data)
    total, submitted = np.zeros((len(names), len(names)), int), 0
    clouds: list[dict[str, Any]] = []
    by_cloud: dict[str, dict[str, float | None]] = {}
    chosen = held_out_clouds(model, run, data)[:limit]
    for cloud in tqdm(chosen, "Scoring", leave=False, disable=None):
        true, predicted = _predict(model, cloud)
        if cloud.submission:
            target = out / "submission" / cloud.submission
            target.parent.mkdir(parents=True, exist_ok=True)
            write_labelled(cloud.files[0], target, predicted, {})
            submitted += 1
            continue
        if not clouds:
            rows, xyz = preview_points(cloud.read(), len(true))
            views = {f"{cloud.name}: truth": true[rows], "prediction": predicted[rows]}
            class_picture(xyz, views, names).savefig(out / "segmentation.png")
        confusion = _confusion(true, predicted, model.codes)
        clouds.append({"cloud": cloud.name, **headline_figures(confusion, list(names), is_asprs)})
        if is_asprs:
            clouds[-1] |= _ground_figures(cloud, true, predicted, model.config.data)
        by_cloud[cloud.name] = dict(zip(names.values(), scores(confusion)["IoU"], strict=True))
        total += confusion
    if not total.any() and not submitted:
        raise GaussJaxError(f"{data or run.name}: has no points labelled with the codes {[*names]}")

    headline = headline_figures(total, list(names), is_asprs) if clouds else {}
    headline |= mean_ground_figures(clouds)
    classes = class_rows(names, total)
    text = [f"{run.name} at step {run.step}, trained on {run.data_name}."]
    if run.split:
        text[0] += run.split.seen(cloud.digest() for cloud in chosen if cloud.files)
    files = [c.files[0] for c in chosen if c.files and model.config.data.source not in READERS]
    units = sorted({file_units(file).origin for file in files}) or [
        "metres, as the data set defines"
    ]
    text[0] += f"\nUnits: {'; '.join(units)}."
    if clouds:
        shown = clouds if len(clouds) <= MOST_CLOUD_ROWS else []
        text += [table([*shown, {"cloud": "all", **headline}]), table(classes)]
        if len(shown) > 1:
            text.append(table([{"IoU": name, **own} for name, own in by_cloud.items()], 2))
    if run.config.data.source in PUBLISHED:
        text.append(f"Published mIoU, in percent: {PUBLISHED[run.config.data.source]}.")
    if submitted:
        text.append(f"Predictions for {submitted} unlabelled clouds are in submission/.")
    record = {"model": run.name, "step": run.step, "trained_on": run.data_name}
    record |= {
        "headline": headline,
        "classes": classes,
        "clouds": [row | {"IoU": by_cloud[row["cloud"]]} for row in clouds],
        "confusion": total.tolist(),
    }
    return Report("\n\n".join(text), record, confusion_plot(total, list(names.values())))
