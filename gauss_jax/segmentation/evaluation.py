"""Score a segmentation model on every raw point of whole clouds, and write submissions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.labelled import write_labelled
from gauss_jax.io.points import Points, preview_points
from gauss_jax.segmentation.data.benchmarks import READERS
from gauss_jax.segmentation.data.catalogue import class_names, open_data
from gauss_jax.segmentation.data.crops import class_numbers
from gauss_jax.segmentation.data.sources import Cloud, labelled_files
from gauss_jax.segmentation.inference import Segmenter
from gauss_jax.segmentation.scoring import confusion_matrix, scores, three_class_miou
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


def evaluate(run: Run, data: str | None, limit: int | None, out: Path) -> Report:
    model = Segmenter(run)
    codes = model.codes.tolist()
    names, confusions, submitted = class_names(run.config.data, codes), {}, 0
    for cloud in tqdm(
        held_out_clouds(model, data)[:limit],
        "Scoring",
        unit="cloud",
        leave=False,
        delay=2,
        disable=None,
    ):
        true, predicted = _predict(model, cloud)
        if cloud.submission:
            target = out / "submission" / cloud.submission
            target.parent.mkdir(parents=True, exist_ok=True)
            write_labelled(cloud.files[0], target, predicted, None)
            submitted += 1
            continue
        if not confusions:
            rows, xyz = preview_points(cloud.read(), len(true))
            truth = np.where(true[rows] < 0, -1, model.codes[true[rows]])
            views = {f"{cloud.name}: truth": truth, "prediction": predicted[rows]}
            class_picture(xyz, views, names).savefig(out / "segmentation.png")
        confusions[cloud.name] = (
            sum(  # In parts, since a station has hundreds of millions of points.
                confusion_matrix(
                    np.where(part < 0, -1, truth), class_numbers(part, model.codes), len(codes)
                )
                for truth, part in zip(
                    *(np.array_split(a, 1 + len(a) // 10**7) for a in (true, predicted)),
                    strict=True,
                )
            )
        )

    def row(name: str, confusion: np.ndarray) -> dict[str, Any]:
        figures = {key: value for key, value in scores(confusion).items() if key != "IoU"}
        if names.get(2) == "ground":
            figures["3-class mIoU"] = three_class_miou(confusion, codes)
        return {"cloud": name, **figures}

    total = sum(confusions.values(), np.zeros((len(codes), len(codes)), int))
    clouds = [row(name, confusion) for name, confusion in confusions.items()]
    classes = [
        {"code": code, "class": names[code], "points": int(count), "IoU": iou}
        for code, count, iou in zip(codes, total.sum(1), scores(total)["IoU"], strict=True)
    ]
    text = [f"{run.name} at step {run.step}, trained on {run.data_name}."]
    if confusions:
        text += [
            table(
                [*clouds[: MOST_CLOUD_ROWS * (len(clouds) <= MOST_CLOUD_ROWS)], row("all", total)]
            ),
            table(classes),
        ]
    if run.config.data.source in PUBLISHED:
        text.append(f"Published mIoU, in percent: {PUBLISHED[run.config.data.source]}.")
    if submitted:
        text.append(f"Predictions for {submitted} unlabelled clouds are in submission/.")
    record = {"model": run.name, "step": run.step, "trained_on": run.data_name}
    headline = {key: value for key, value in row("all", total).items() if key != "cloud"}
    record |= {
        "headline": headline,
        "classes": classes,
        "clouds": clouds,
        "confusion": total.tolist(),
    }
    return Report("\n\n".join(text), record, confusion_plot(total, list(names.values())))
