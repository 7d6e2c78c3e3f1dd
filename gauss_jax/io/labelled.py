"""Write labels: into a copy of a LAS or PLY file, or on their own."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from plyfile import PlyElement

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io.ply import read_ply, records
from gauss_jax.io.points import LAS_SUFFIXES, label_property
from gauss_jax.io.tables import CHUNK_ROWS

LABEL_SUFFIXES = (".txt", ".labels", ".label", ".npy")


def check_output(source: Path, target: Path, codes: Collection[int]) -> None:
    suffix = source.suffix.lower()
    copies = LAS_SUFFIXES if suffix in LAS_SUFFIXES else (".ply",) * (suffix == ".ply")
    if target.suffix.lower() not in (*copies, *LABEL_SUFFIXES):
        allowed = ", ".join((*copies, *LABEL_SUFFIXES))
        raise GaussJaxError(f"{target}: labels of a {suffix} file can be written as {allowed}")
    if target.suffix.lower() in LAS_SUFFIXES:
        from gauss_jax.io.las import check_codes_fit

        with reading(source, "LAS"):
            check_codes_fit(source, codes)


def write_labelled(
    source: Path, target: Path, labels: np.ndarray, confidence: np.ndarray | None
) -> None:
    suffix = target.suffix.lower()
    if suffix in LAS_SUFFIXES:
        from gauss_jax.io.las import write_las

        write_las(source, target, labels, confidence)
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
        columns["label_confidence"] = confidence.astype(np.float32)
    kept = {name: vertices[name] for name in vertices.dtype.names} | columns
    labelled = PlyElement.describe(records(kept), "vertex")
    data.elements = [labelled if element.name == "vertex" else element for element in data.elements]
    data.write(target)
