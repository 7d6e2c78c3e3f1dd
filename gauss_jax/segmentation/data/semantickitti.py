"""SemanticKITTI, read from its official download as it is."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.io.labelled import read_labels
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.data.sources import Cloud, DataSet, hold_out

# The first raw id of each class is its code, which submissions use.
CLASSES = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
NAMES = {ids[0]: name for name, ids in CLASSES.items()}
LABELLED_SCANS, TEST_SCANS = 23_201, 20_351


def read(path: Path, data: ConfigDict) -> DataSet:
    root = next((p for p in (path / "dataset/sequences", path / "sequences") if p.is_dir()), path)
    labelled: list[Cloud] = []
    test: list[Cloud] = []
    for file in sorted(root.glob("[0-9][0-9]/velodyne/[0-9]*.bin")):
        sequence = file.parents[1].name
        name, labels = f"{sequence}_{file.stem}", file.parents[1] / "labels" / f"{file.stem}.label"
        if int(sequence) > 10:
            submission = f"sequences/{sequence}/predictions/{labels.name}"
            test.append(Cloud(name, (file,), partial(read_points, file), submission))
        else:
            labelled.append(Cloud(name, (file, labels), partial(_read_sweep, file, labels)))
    if not labelled + test:
        raise GaussJaxError(f"{path}: holds no sequences/NN/velodyne/*.bin scans")
    training, validation = hold_out(labelled, data.validation, official=("08",))
    return DataSet("SemanticKITTI", training, validation, test, list(NAMES), LABELLED_SCANS)


def _read_sweep(file: Path, label_file: Path) -> Iterator[Points]:
    codes = np.full(1 << 16, UNLABELLED, np.int32)
    for ids in CLASSES.values():
        codes[list(ids)] = ids[0]
    labels = codes[read_labels(label_file)]
    chunks = list(read_points(file))
    xyz, remission = (np.concatenate([getattr(c, k) for c in chunks]) for k in ("xyz", "intensity"))
    if len(labels) != len(xyz):
        raise GaussJaxError(f"{label_file}: has {len(labels)} labels for {len(xyz)} points")
    yield Points(xyz, labels, intensity=remission)
