"""Write labels: into a copy of a LAS or PLY file, or on their own."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from plyfile import PlyElement

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io.cloud import CHUNK_ROWS
from gauss_jax.io.ply import read_ply, records, write_changed_ply
from gauss_jax.io.points import LAS_SUFFIXES, label_property

LABEL_SUFFIXES = (".txt", ".labels", ".label", ".npy")
CONFIDENCE = "label_confidence"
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
        from gauss_jax.io.las.layout import LasFile
        from gauss_jax.io.las.writing import check_writable

        with reading(source, "LAS"):
            check_writable(LasFile(source), target, codes)


def write_labelled(
    source: Path, target: Path, labels: np.ndarray, confidence: np.ndarray | None
) -> None:
    suffix = target.suffix.lower()
    if suffix in LAS_SUFFIXES:
        from gauss_jax.io.las.writing import write_las

        write_las(source, target, labels, {} if confidence is None else {CONFIDENCE: confidence})
    elif suffix == ".ply":
        _write_ply(source, target, labels, confidence)
    else:
        write_column(target, labels.astype("<u4" if suffix == ".label" else np.int32))
        if confidence is not None:
            beside = target.with_suffix(".confidence" + (".npy" if suffix == ".npy" else ".txt"))
            write_column(beside, confidence.astype(float).round(3))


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
    source: Path, target: Path, labels: np.ndarray, confidence: np.ndarray | None
) -> None:
    data = read_ply(source)
    vertices = data["vertex"].data
    columns: dict[str, np.ndarray] = {label_property(vertices) or "label": labels.astype(np.int32)}
    if confidence is not None:  # Scanners write a "confidence" of their own.
        columns[CONFIDENCE] = confidence.astype(np.float32)
    kept = {name: vertices[name] for name in vertices.dtype.names} | columns
    labelled = PlyElement.describe(records(kept), "vertex")
    data.elements = [labelled if element.name == "vertex" else element for element in data.elements]
    write_changed_ply(data, source, target)
