"""Semantic3D, read from its official download as it is."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import tables
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.data.sources import Cloud, DataSet

CLASSES = [
    "man-made terrain",
    "natural terrain",
    "high vegetation",
    "low vegetation",
    "buildings",
    "hard scape",
    "artefacts",
    "cars",
]
VALIDATION = ("bildstein_station3", "sg27_station2")
SUBMISSIONS = {
    "marketplacefeldkirch_station4": "marketsquarefeldkirch4",
    "sg27_station10": "sg27_10",
    "sg28_station2": "sg28_2",
    "stgallencathedral_station6": "stgallencathedral6",
}
NAMES = dict(enumerate(CLASSES, 1))


def read(path: Path, data: ConfigDict) -> DataSet:
    training: list[Cloud] = []
    validation: list[Cloud] = []
    test: list[Cloud] = []
    label_files = {file.stem: file for file in path.rglob("*.labels")}
    for file in sorted(path.rglob("*_[sS]tation*.txt")):
        station = re.sub(r"(_station\d+).*", r"\1", file.stem.lower())
        if labels := label_files.get(file.stem):
            cloud = Cloud(file.stem, (file, labels), partial(_read_station, file, labels))
            (validation if station in VALIDATION else training).append(cloud)
        elif station in SUBMISSIONS and file.stem.endswith("reduced"):
            submission = f"{SUBMISSIONS[station]}-reduced.labels"
            test.append(Cloud(file.stem, (file,), partial(read_points, file), submission))
    if not training + validation + test:
        raise GaussJaxError(f"{path}: holds no Semantic3D stations; unpack the .7z archives first")
    return DataSet("Semantic3D", training, validation, validation + test, list(NAMES))


def _read_station(file: Path, label_file: Path) -> Iterator[Points]:
    label_chunks = tables.read_columns(label_file, tables.find_layout(label_file, 1), [0])
    for points in read_points(file):
        labels = next(label_chunks, np.zeros((0, 1)))[:, 0].astype(np.int32)
        if len(labels) != len(points.xyz):
            raise GaussJaxError(
                f"{label_file}: does not have one label for each point of {file.name}"
            )
        yield points._replace(labels=np.where(labels == 0, UNLABELLED, labels))
