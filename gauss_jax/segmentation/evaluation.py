"""Score a segmentation model on every raw point of whole clouds, and write submissions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.labelled import write_labelled
from gauss_jax.io.points import UNLABELLED, Points, preview_points
from gauss_jax.io.tables import CHUNK_ROWS
from gauss_jax.segmentation.data import asprs
from gauss_jax.segmentation.data.benchmarks import READERS
from gauss_jax.segmentation.data.catalogue import class_names, open_data
from gauss_jax.segmentation.data.sources import Cloud, labelled_files
from gauss_jax.segmentation.inference import Segmenter, load_model
from gauss_jax.segmentation.scoring import class_numbers, confusion_matrix, scores, three_class_miou
from gauss_jax.training.runs import Run
from gauss_jax.viz.plots import confusion_plot
from gauss_jax.viz.report import Report, table
from gauss_jax.viz.shapes import class_picture

PUBLISHED = {
    "s3dis": "66.56 on Area 5",
    "semantic3d": "76.2 on the reduced-8 test set",
    "semantickitti": "54.6 on the test set",
}
MOST_CLOUD_ROWS = 20


def held_out_clouds(model: Segmenter, path: str | None) -> list[Cloud]:
    data = model.config.data
    if path and data.source not in READERS:
        held_out = Path(path) / "val"
        return labelled_files(
            held_out if held_out.is_dir() else Path(path), data, model.codes.tolist()
        )
    if not (path or data.path or data.source == "generated"):
        raise GaussJaxError("this model has no held-out data of its own; give --data")
    if clouds := open_data(data, path or data.path).test:
        return clouds
    raise GaussJaxError(f"{path or data.path}: has no held-out clouds to score; give --data")


def _predict(model: Segmenter, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
    """True class numbers and predicted codes."""
    true = []

    def chunks() -> Iterator[Points]:
        for points in cloud.read():
            if points.labels is not None:
                true.append(class_numbers(points.labels, model.codes).astype(np.int16))
            yield points

    predicted = model.label(chunks(), cloud.source, model.config.data.votes).labels
    return np.concatenate(true or [np.zeros(0, np.int16)]), predicted


def _confusion(true: np.ndarray, predicted: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Noise, which gets no prediction, is left out. In parts, since a station can be very large."""
    total = np.zeros((len(codes), len(codes)), int)
    for start in range(0, len(true), CHUNK_ROWS):
        numbers = class_numbers(predicted[start : start + CHUNK_ROWS], codes)
        truth = np.where(numbers < 0, UNLABELLED, true[start : start + CHUNK_ROWS])
        total += confusion_matrix(truth, numbers, len(codes))
    return total


def _figures(confusion: np.ndarray, names: dict[int, str]) -> dict[str, float]:
    figures = {key: value for key, value in scores(confusion).items() if key != "IoU"}
    if names.get(asprs.GROUND) == asprs.NAMES[asprs.GROUND]:
        figures["3-class mIoU"] = three_class_miou(confusion, list(names))
    return figures


def evaluate(run: Run, data: str | None, limit: int | None, out: Path) -> Report:
    model = load_model(run)
    names = class_names(run.config.data, model.codes.tolist())
    total, submitted = np.zeros((len(names), len(names)), int), 0
    clouds: list[dict[str, Any]] = []
    for cloud in tqdm(held_out_clouds(model, data)[:limit], "Scoring", leave=False, disable=None):
        true, predicted = _predict(model, cloud)
        if cloud.submission:
            target = out / "submission" / cloud.submission
            target.parent.mkdir(parents=True, exist_ok=True)
            write_labelled(cloud.files[0], target, predicted, None)
            submitted += 1
            continue
        if not clouds:
            rows, xyz = preview_points(cloud.read(), len(true))
            truth = np.where(true[rows] < 0, UNLABELLED, model.codes[true[rows]])
            views = {f"{cloud.name}: truth": truth, "prediction": predicted[rows]}
            class_picture(xyz, views, names).savefig(out / "segmentation.png")
        confusion = _confusion(true, predicted, model.codes)
        clouds.append({"cloud": cloud.name, **_figures(confusion, names)})
        total += confusion
    if not total.any() and not submitted:
        raise GaussJaxError(f"{data or run.name}: has no points labelled with the codes {[*names]}")

    headline = _figures(total, names) if clouds else {}
    classes = [
        {"code": code, "class": names[code], "points": int(count), "IoU": iou}
        for code, count, iou in zip(names, total.sum(1), scores(total)["IoU"], strict=True)
    ]
    text = [f"{run.name} at step {run.step}, trained on {run.data_name}."]
    if clouds:
        shown = clouds if len(clouds) <= MOST_CLOUD_ROWS else []
        text += [table([*shown, {"cloud": "all", **headline}]), table(classes)]
    if run.config.data.source in PUBLISHED:
        text.append(f"Published mIoU, in percent: {PUBLISHED[run.config.data.source]}.")
    if submitted:
        text.append(f"Predictions for {submitted} unlabelled clouds are in submission/.")
    record = {"model": run.name, "step": run.step, "trained_on": run.data_name}
    record |= {
        "headline": headline,
        "classes": classes,
        "clouds": clouds,
        "confusion": total.tolist(),
    }
    return Report("\n\n".join(text), record, confusion_plot(total, list(names.values())))
