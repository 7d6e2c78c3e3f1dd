"""Score a segmentation model on every raw point of whole clouds, and write submissions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED, Points
from gauss_jax.io.points import file_units, preview_points
from gauss_jax.segmentation.classes import class_numbers
from gauss_jax.segmentation.data.benchmarks import READERS, TEST_CLOUDS
from gauss_jax.segmentation.data.scheme import ClassScheme
from gauss_jax.segmentation.data.sources import Cloud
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
from gauss_jax.segmentation.evaluation.selection import chosen_clouds
from gauss_jax.segmentation.evaluation.submission import write_archive, write_predictions
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.training.definition import Selection
from gauss_jax.training.runs import Run
from gauss_jax.viz.clouds import class_picture
from gauss_jax.viz.plots import confusion_plot
from gauss_jax.viz.report import Report, table

PUBLISHED = {
    "s3dis": "66.56 on Area 5",
    "semantic3d": "76.2 on the reduced-8 test set",
    "semantickitti": "54.6 on the test set",
}
MOST_CLOUD_ROWS = 20


def predict(model: Segmenter, cloud: Cloud, votes: int) -> tuple[np.ndarray, np.ndarray]:
    """True labels and predicted codes."""
    true = []

    def chunks() -> Iterator[Points]:
        for points in cloud.read():
            if points.labels is not None:
                true.append(points.labels.astype(np.int32))
            yield points

    predicted = model.label(chunks(), cloud.source, votes).labels
    return np.concatenate(true or [np.zeros(0, np.int32)]), predicted


def cloud_figures(
    cloud: Cloud, true: np.ndarray, predicted: np.ndarray, scheme: ClassScheme
) -> tuple[dict[str, float], np.ndarray]:
    """And the confusion matrix."""
    confusion = _confusion(true, predicted, scheme.codes)
    figures = headline_figures(confusion, list(scheme.names), scheme.is_asprs)
    if scheme.is_asprs:
        unsure = [label for label, codes in scheme.sets.items() if asprs.GROUND in codes]
        figures |= ground_figures(true, predicted, lambda: (p.xyz for p in cloud.read()), unsure)
    return figures, confusion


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


def iou_error(model: Segmenter, clouds: list[Cloud]) -> float:
    """1 − mIoU, with one vote."""
    confusions = [_confusion(*predict(model, cloud, 1), model.codes) for cloud in clouds]
    return 1 - scores(np.sum(confusions, 0))["mIoU"]


def _submit(
    model: Segmenter, run: Run, clouds: list[Cloud], votes: int, scratch: Path, out: Path
) -> str:
    write_predictions(model, run, clouds, votes, out / "submission")
    write_archive(clouds, out / "submission", scratch / "submission.zip")
    text = f"Predictions for {len(clouds):,} unlabelled clouds are in submission.zip."
    needed = TEST_CLOUDS[model.config.data.source]
    return text + f" The benchmark needs all {needed:,}." * (len(clouds) < needed)


def evaluate(model: Segmenter, run: Run, selection: Selection, scratch: Path, out: Path) -> Report:
    names, is_asprs, _ = model.scheme
    total = np.zeros((len(names), len(names)), int)
    clouds: list[dict[str, Any]] = []
    in_sets = 0
    by_cloud: dict[str, dict[str, float | None]] = {}
    if selection.votes is not None and selection.votes < 1:
        raise GaussJaxError(f"votes is {selection.votes}; it must be at least 1")
    every, votes = (
        chosen_clouds(run, model.config.data, selection),
        selection.votes or model.config.data.votes,
    )
    chosen, submitted = [c for c in every if not c.submission], [c for c in every if c.submission]
    for cloud in tqdm(chosen, "Scoring", leave=False, disable=None):
        true, predicted = predict(model, cloud, votes)
        if not clouds:
            rows, xyz = preview_points(cloud.read(), len(true))
            views = {f"{cloud.name}: truth": true[rows], "prediction": predicted[rows]}
            class_picture(xyz, views, names).savefig(scratch / "segmentation.png")
        figures, confusion = cloud_figures(cloud, true, predicted, model.scheme)
        clouds.append({"cloud": cloud.name, **figures})
        by_cloud[cloud.name] = dict(zip(names.values(), scores(confusion)["IoU"], strict=True))
        total += confusion
        in_sets += int(np.isin(true, [*model.scheme.sets]).sum())
    if not total.any() and not submitted:
        raise GaussJaxError(
            f"{selection.data or run.name}: has no points labelled with the codes {[*names]}"
        )

    headline = headline_figures(total, list(names), is_asprs) if clouds else {}
    headline |= mean_ground_figures(clouds)
    classes = class_rows(names, total)
    text = [run.description]
    if run.split:
        text[0] += run.split.seen(
            cloud.digest() for cloud in chosen if cloud.files and not cloud.recipe
        )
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
    if in_sets:
        text.append(
            f"OA, mAcc and IoU leave out {in_sets:,} points whose label allows several classes, so "
            "they miss any false class there. The figures of the ground count them."
        )
    if run.config.data.source in PUBLISHED:
        text.append(f"Published mIoU, in percent: {PUBLISHED[run.config.data.source]}.")
    if submitted:
        text.append(_submit(model, run, submitted, votes, scratch, out))
    record = run.origin | {
        "scored_on": f"{len(clouds)} clouds",
        "votes": votes,
        "headline": headline,
        "classes": classes,
        "clouds": [row | {"IoU": by_cloud[row["cloud"]]} for row in clouds],
        "confusion": total.tolist(),
    }
    return Report("\n\n".join(text), record, confusion_plot(total, list(names.values())))
