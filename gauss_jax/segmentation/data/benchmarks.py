"""S3DIS, Semantic3D and SemanticKITTI, each read from its official download as it is."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.io import tables
from gauss_jax.io.points import UNLABELLED, Points, read_points
from gauss_jax.io.shapes import files_in
from gauss_jax.segmentation.data.sources import Cloud, DataSet, hold_out

S3DIS_CLASSES = [
    "ceiling",
    "floor",
    "wall",
    "beam",
    "column",
    "window",
    "door",
    "table",
    "chair",
    "sofa",
    "bookcase",
    "board",
    "clutter",
]
SEMANTIC3D_CLASSES = [
    "man-made terrain",
    "natural terrain",
    "high vegetation",
    "low vegetation",
    "buildings",
    "hard scape",
    "artefacts",
    "cars",
]
SEMANTIC3D_VALIDATION = ("bildstein_station3", "sg27_station2")
SEMANTIC3D_SUBMISSIONS = {
    "marketplacefeldkirch_station4": "marketsquarefeldkirch4",
    "sg27_station10": "sg27_10",
    "sg28_station2": "sg28_2",
    "stgallencathedral_station6": "stgallencathedral6",
}
# The first raw id of each class is its code, which submissions use.
KITTI_CLASSES = {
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
CLASS_NAMES = {
    "s3dis": dict(enumerate(S3DIS_CLASSES)),
    "semantic3d": dict(enumerate(SEMANTIC3D_CLASSES, 1)),
    "semantickitti": {ids[0]: name for name, ids in KITTI_CLASSES.items()},
}


def s3dis(path: Path, data: ConfigDict) -> DataSet:
    """Validation rooms come from the training areas: no checkpoint is chosen on the test area."""
    choose("data.test_area", data.test_area, tuple(range(1, 7)))
    rooms = []
    for folder in sorted(path.glob("**/Area_*/*/Annotations")):
        files = files_in(folder, (".txt",))
        # "wall_3 (1).txt" is a second copy of "wall_3.txt".
        originals = {file.with_stem(re.sub(r" \(\d+\)$", "", file.stem)): file for file in files}
        objects = tuple(name if name.exists() else file for name, file in originals.items())
        name = f"{folder.parents[1].name}_{folder.parent.name}"
        rooms.append(Cloud(name, objects, partial(_read_room, objects)))
    if not rooms:
        raise GaussJaxError(f"{path}: holds no Area_N/room/Annotations folders")
    prefix = f"Area_{data.test_area}_"
    test = [room for room in rooms if room.name.startswith(prefix)]
    training, validation = hold_out(
        [r for r in rooms if not r.name.startswith(prefix)], data.validation
    )
    return DataSet(
        f"S3DIS without Area {data.test_area}",
        training,
        validation,
        test,
        list(CLASS_NAMES["s3dis"]),
    )


def _read_room(objects: tuple[Path, ...]) -> Iterator[Points]:
    for file in objects:
        kind = file.stem.partition("_")[0]
        label = S3DIS_CLASSES.index(kind if kind in S3DIS_CLASSES else "clutter")
        with reading(file, "an S3DIS object"):
            table = np.loadtxt(io.BytesIO(_without_control_bytes(file.read_bytes())), ndmin=2)
            yield Points(table[:, :3], np.full(len(table), label), table[:, 3:6])


def _without_control_bytes(text: bytes) -> bytes:
    """The download has a few stray bytes, some inside a number and some in place of a space."""
    control = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
    while found := control.search(text):
        start, stop = (
            text.rfind(b"\n", 0, found.start()) + 1,
            (text + b"\n").index(b"\n", found.start()),
        )
        dropped = control.sub(b"", text[start:stop])
        row = dropped if len(dropped.split()) == 6 else control.sub(b" ", text[start:stop])
        text = text[:start] + row + text[stop:]
    return text


def semantic3d(path: Path, data: ConfigDict) -> DataSet:
    training: list[Cloud] = []
    validation: list[Cloud] = []
    test: list[Cloud] = []
    label_files = {file.stem: file for file in path.rglob("*.labels")}
    for file in sorted(path.rglob("*_[sS]tation*.txt")):
        station = re.sub(r"(_station\d+).*", r"\1", file.stem.lower())
        if labels := label_files.get(file.stem):
            cloud = Cloud(file.stem, (file, labels), partial(_read_station, file, labels))
            (validation if station in SEMANTIC3D_VALIDATION else training).append(cloud)
        elif station in SEMANTIC3D_SUBMISSIONS and file.stem.endswith("reduced"):
            submission = f"{SEMANTIC3D_SUBMISSIONS[station]}-reduced.labels"
            test.append(Cloud(file.stem, (file,), partial(read_points, file), submission))
    if not training + validation + test:
        raise GaussJaxError(f"{path}: holds no Semantic3D stations; unpack the .7z archives first")
    return DataSet(
        "Semantic3D", training, validation, validation + test, list(CLASS_NAMES["semantic3d"])
    )


def _read_station(file: Path, label_file: Path) -> Iterator[Points]:
    label_chunks = tables.read_columns(label_file, tables.find_layout(label_file, 1), [0])
    for points in read_points(file):
        labels = next(label_chunks, np.zeros((0, 1)))[:, 0].astype(np.int32)
        if len(labels) != len(points.xyz):
            raise GaussJaxError(
                f"{label_file}: does not have one label for each point of {file.name}"
            )
        yield points._replace(labels=np.where(labels == 0, UNLABELLED, labels))


def semantic_kitti(path: Path, data: ConfigDict) -> DataSet:
    root = next((p for p in (path / "dataset/sequences", path / "sequences") if p.is_dir()), path)
    training: list[Cloud] = []
    validation: list[Cloud] = []
    test: list[Cloud] = []
    for file in sorted(root.glob("[0-9][0-9]/velodyne/[0-9]*.bin")):
        sequence = file.parents[1].name
        name, labels = f"{sequence}_{file.stem}", file.parents[1] / "labels" / f"{file.stem}.label"
        if int(sequence) > 10:
            submission = f"sequences/{sequence}/predictions/{labels.name}"
            test.append(Cloud(name, (file,), partial(read_points, file), submission))
        else:
            cloud = Cloud(name, (file, labels), partial(_read_sweep, file, labels))
            (validation if sequence == "08" else training).append(cloud)
    if not training + validation + test:
        raise GaussJaxError(f"{path}: holds no sequences/NN/velodyne/*.bin scans")
    return DataSet(
        "SemanticKITTI", training, validation, validation + test, list(CLASS_NAMES["semantickitti"])
    )


def _read_sweep(file: Path, label_file: Path) -> Iterator[Points]:
    codes = np.full(1 << 16, UNLABELLED, np.int32)
    for ids in KITTI_CLASSES.values():
        codes[list(ids)] = ids[0]
    with reading(label_file, "SemanticKITTI labels"):
        labels = codes[np.fromfile(label_file, "<u4") & 0xFFFF]
    xyz = np.concatenate([points.xyz for points in read_points(file)])
    if len(labels) != len(xyz):
        raise GaussJaxError(f"{label_file}: has {len(labels)} labels for {len(xyz)} points")
    yield Points(xyz, labels)


READERS = {"s3dis": s3dis, "semantic3d": semantic3d, "semantickitti": semantic_kitti}
