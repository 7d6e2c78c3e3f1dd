"""Scores from a confusion matrix, whose rows are true classes and columns predicted ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gauss_jax.io import asprs

WITHOUT_OTHERS = "3-class mIoU without others"


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Points whose true class number is negative are left out."""
    pairs = (true.astype(np.int64) * classes + predicted)[true >= 0]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def scores(confusion: np.ndarray) -> dict[str, Any]:
    """Means are over the classes that truly occur; the IoU of the others is None."""
    correct, true, predicted = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    occurs = true > 0
    iou = correct / np.maximum(true + predicted - correct, 1)
    count = max(occurs.sum(), 1)
    return {
        "OA": float(correct.sum() / max(true.sum(), 1)),
        "mAcc": float((correct[occurs] / true[occurs]).sum() / count),
        "mIoU": float(iou[occurs].sum() / count),
        "IoU": [
            float(value) if present else None for value, present in zip(iou, occurs, strict=True)
        ],
    }


def class_rows(names: Mapping[int, str], confusion: np.ndarray) -> list[dict[str, Any]]:
    columns = names.items(), confusion.sum(1).tolist(), scores(confusion)["IoU"]
    return [
        {"code": code, "class": name, "points": count, "IoU": iou}
        for (code, name), count, iou in zip(*columns, strict=True)
    ]


def three_class_miou(confusion: np.ndarray, codes: list[int], counts_others: bool = False) -> float:
    """Ground, vegetation and building in ASPRS codes, over the points truly in one of them. With
    `counts_others`, a car that is taken for a building is a mistake too."""
    groups = [np.isin(codes, group) for group in (asprs.GROUND, asprs.VEGETATION, asprs.BUILDING)]
    merge = np.array([*groups, ~np.any(groups, axis=0)], int)
    found = scores(merge @ confusion @ merge.T * [[1], [1], [1], [counts_others]])["IoU"][:3]
    return float(np.mean([iou for iou in found if iou is not None]))


def headline_figures(confusion: np.ndarray, codes: list[int], is_asprs: bool) -> dict[str, float]:
    """A reference that is only ground or not gets no three-class score."""
    figures = {key: value for key, value in scores(confusion).items() if key != "IoU"}
    occurring = {code for code, count in zip(codes, confusion.sum(1), strict=True) if count}
    if is_asprs and occurring & {*asprs.VEGETATION, asprs.BUILDING}:
        figures["3-class mIoU"] = three_class_miou(confusion, codes, counts_others=True)
        figures[WITHOUT_OTHERS] = three_class_miou(confusion, codes)
    return figures
