"""Semantic3D, read from its official download as it is."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import tables
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.data.sources import Cloud, DataSet, hold_out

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
# One archive unpacks to a file without the name of its place.
MISNAMED = {"station1_xyz_intensity_rgb": "neugasse_station1_xyz_intensity_rgb"}
SUBMISSIONS = {
    "marketplacefeldkirch_station4": "marketsquarefeldkirch4",
    "sg27_station10": "sg27_10",
    "sg28_station2": "sg28_2",
    "stgallencathedral_station6": "stgallencathedral6",
}
LABELLED_STATIONS = 15
XYZ = "1,2,3"
NAMES = dict(enumerate(CLASSES, 1))


def read(path: Path, data: ConfigDict) -> DataSet:
    labelled: list[Cloud] = []
    test: list[Cloud] = []
    label_files = {file.stem: file for file in path.rglob("*[sS]tation*.labels")}
    for file in sorted(path.rglob("*[sS]tation*.txt")):
        name = MISNAMED.get(file.stem, file.stem)
        station = re.sub(r"(_station\d+).*", r"\1", name.lower())
        if labels := label_files.pop(name, None):
            labelled.append(Cloud(name, (file, labels), partial(_read_station, file, labels)))
        elif station in SUBMISSIONS and file.stem.endswith("reduced"):
            submission = f"{SUBMISSIONS[station]}-reduced.labels"
            test.append(
                Cloud(file.stem, (file,), partial(read_points, file, columns=XYZ), submission)
            )
    if label_files:
        raise GaussJaxError(f"{min(label_files.values())}: has no cloud; unpack its .7z archive")
    if not labelled + test:
        raise GaussJaxError(f"{path}: holds no Semantic3D stations; unpack the .7z archives first")
    training, validation = hold_out(labelled, data.validation, VALIDATION)
    return DataSet("Semantic3D", training, validation, test, list(NAMES), LABELLED_STATIONS)


def _label_table(path: Path) -> tables.Table:
    with reading(path, "labels"):
        table = tables.open_table(path, 1)
    if table.above:
        raise GaussJaxError(f"{path}: line {table.above[0][0]} is not a label")
    return table


def _read_station(file: Path, label_file: Path) -> Iterator[Points]:
    label_chunks = tables.read_columns(_label_table(label_file), [0])
    for points in read_points(file, columns=XYZ):
        labels = next(label_chunks, np.zeros((0, 1)))[:, 0].astype(np.int32)
        if len(labels) != len(points.xyz):
            raise GaussJaxError(
                f"{label_file}: does not have one label for each point of {file.name}"
            )
        yield points._replace(labels=np.where(labels == 0, UNLABELLED, labels))
    if next(label_chunks, None) is not None:
        raise GaussJaxError(f"{label_file}: has more labels than {file.name} has points")
