"""S3DIS, read from its official download as it is."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.io.cloud import Points
from gauss_jax.io.listing import files_in
from gauss_jax.segmentation.data.sources import Cloud, DataSet, hold_out

CLASSES = [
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
NAMES = dict(enumerate(CLASSES))
ROOMS = 271


def read(path: Path, data: ConfigDict) -> DataSet:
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
        list(NAMES),
        ROOMS,
    )


def _read_room(objects: tuple[Path, ...]) -> Iterator[Points]:
    for file in objects:
        kind = file.stem.partition("_")[0]
        label = CLASSES.index(kind if kind in CLASSES else "clutter")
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
