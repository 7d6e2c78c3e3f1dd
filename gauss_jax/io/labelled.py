"""Write labels: into a copy of a LAS or PLY file, or on their own."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from plyfile import PlyElement, PlyListProperty

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import tables
from gauss_jax.io.cloud import CHUNK_ROWS
from gauss_jax.io.ply import read_ply, records, write_changed_ply
from gauss_jax.io.points import LAS_SUFFIXES, label_property
lazy from gauss_jax.io.las.layout import LasFile
lazy from gauss_jax.io.las.writing import check_writable, write_las

LABEL_SUFFIXES = (".txt", ".labels", ".label", ".npy")
CONFIDENCE = "label_confidence"  # Scanners write a "confidence" of their own.
HEIGHT = "HeightAboveGround"  # As PDAL calls it.
SIDE_FILES = {CONFIDENCE: ".confidence", HEIGHT: ".height"}
# How a file of each kind starts. A .npy of labels has one axis, of integers.
STARTS = {".las": rb"LASF", ".laz": rb"LASF", ".ply": rb"ply\s"}
STARTS[".npy"] = rb"\x93NUMPY.{4,6}\{'descr': '.[iu]\d'.*?'shape': \(\d+,\)"


def is_labelled_kind(path: Path) -> bool:
    """Whether an existing file is of the kind that `write_labelled` would write under its name."""
    if path.suffix.lower() == ".label":
        return path.stat().st_size % 4 == 0
    with path.open("rb") as file:
        start = file.read(1000)
    return bool(
        re.match(STARTS.get(path.suffix.lower(), rb"(-?\d+\r?\n)*-?\d*\r?\Z"), start, re.DOTALL)
    )


def check_output(source: Path, target: Path, codes: Collection[int]) -> None:
    suffix = source.suffix.lower()
    copies = LAS_SUFFIXES if suffix in LAS_SUFFIXES else (".ply",) * (suffix == ".ply")
    if target.suffix.lower() not in (*copies, *LABEL_SUFFIXES):
        allowed = ", ".join((*copies, *LABEL_SUFFIXES))
        raise GaussJaxError(f"{target}: labels of a {suffix} file can be written as {allowed}")
    if target.suffix.lower() in LAS_SUFFIXES:
        with reading(source, "LAS"):
            check_writable(LasFile(source), target, codes)


def write_labelled(
    source: Path, target: Path, labels: np.ndarray, extra: Mapping[str, np.ndarray]
) -> None:
    """`extra` are further values of each point, by a key of `SIDE_FILES`."""
    suffix = target.suffix.lower()
    if suffix in LAS_SUFFIXES:
        write_las(source, target, labels, extra)
    elif suffix == ".ply":
        _write_ply(source, target, labels, extra)
    else:
        write_column(target, labels.astype("<u4" if suffix == ".label" else np.int32))
        for name, values in extra.items():
            beside = target.with_suffix(SIDE_FILES[name] + (".npy" if suffix == ".npy" else ".txt"))
            write_column(beside, values.astype(float).round(3))


def read_labels(path: Path) -> np.ndarray:
    """Those of a file of labels alone."""
    with reading(path, "labels"):
        if path.suffix.lower() == ".label":
            labels = np.fromfile(path, "<u4") & 0xFFFF  # The upper half is the instance.
        elif path.suffix.lower() == ".npy":
            labels = np.load(path)
        else:
            table = tables.open_table(path, 1)
            if table.width > 1 or table.above:
                raise GaussJaxError(f"{path}: has more on a line than a label")
            labels = np.concatenate([*tables.read_columns(table, [0])])[:, 0]
        if labels.ndim != 1 or (labels % 1).any():
            raise GaussJaxError(f"{path}: does not hold one whole number for each point")
        return labels.astype(np.int32)


def write_column(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, values)
        elif path.suffix.lower() == ".label":  # SemanticKITTI's raw numbers.
            file.write(values.data)
        else:
            for start in range(0, len(values), CHUNK_ROWS):
                lines = map(str, values[start : start + CHUNK_ROWS].tolist())
                file.write("\n".join(lines).encode() + b"\n")


def _write_ply(
    source: Path, target: Path, labels: np.ndarray, extra: Mapping[str, np.ndarray]
) -> None:
    data = read_ply(source)
    vertices = data["vertex"].data
    columns: dict[str, np.ndarray] = {label_property(vertices) or "label": labels.astype(np.int32)}
    columns |= {name: values.astype(np.float32) for name, values in extra.items()}
    kept = {name: vertices[name] for name in vertices.dtype.names} | columns
    lists = [p for p in data["vertex"].properties if isinstance(p, PlyListProperty)]
    lengths, values = (
        {p.name: getattr(p, kind) for p in lists} for kind in ("len_dtype", "val_dtype")
    )
    labelled = PlyElement.describe(
        records(kept), "vertex", lengths, values, data["vertex"].comments
    )
    data.elements = [labelled if element.name == "vertex" else element for element in data.elements]
    write_changed_ply(data, source, target)
