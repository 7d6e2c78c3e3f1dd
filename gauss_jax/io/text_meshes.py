"""OBJ and OFF, with row i as vertex i of the file; mesh libraries split or drop vertices."""

import re
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import triangulate
from gauss_jax.io.tables import read_lines

Arrays = tuple[np.ndarray, np.ndarray | None]


def _text(path: Path) -> str:
    return re.sub(r"#.*", "", "\n".join(read_lines(path))).replace("\\\n", " ")


def _coordinates(lines: list[str]) -> np.ndarray:
    return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2) if lines else np.zeros((0, 3))


def _polygons(path: Path, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if (sizes < 3).any():
        raise GaussJaxError(f"{path}: face {np.argmax(sizes < 3) + 1} has fewer than three corners")
    return triangulate(corners, sizes)


def read_obj(path: Path) -> Arrays:
    text = _text(path)
    vertices = _coordinates(re.findall(r"^[ \t]*v[ \t]+(.*)", text, re.MULTILINE))
    faces = re.findall(r"^[ \t]*f[ \t]+(.*)", text, re.MULTILINE)
    if not faces:
        return vertices, None
    # OBJ counts from 1, so a 0 can mark the end of each face.
    numbers = np.fromstring(re.sub(r"/\S*", "", " 0 ".join([*faces, ""])), np.int64, sep=" ")
    ends = np.flatnonzero(numbers == 0)
    if len(ends) != len(faces):
        raise GaussJaxError(f"{path}: a face names vertex 0, but OBJ files count from 1")
    corners, sizes = numbers[numbers != 0], np.diff(ends, prepend=-1) - 1
    if (corners < 0).any():  # These count back from the last vertex before the face.
        is_vertex = np.array(re.findall(r"^[ \t]*([vf])[ \t]", text, re.MULTILINE)) == "v"
        before = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
        corners = np.where(corners < 0, corners + before + 1, corners)
    return vertices, _polygons(path, corners - 1, sizes)


def read_off(path: Path) -> Arrays:
    text = _text(path)
    header = re.match(r"\s*(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*", text)
    if not header:
        raise GaussJaxError(f"{path}: does not start with OFF and its vertex and face counts")
    vertex_count, face_count = map(int, header.groups())
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise GaussJaxError(
            f"{path}: is truncated; it announces {vertex_count} vertices and {face_count} faces, "
            f"but has {len(lines)} lines"
        )
    vertices, faces = _coordinates(lines[:vertex_count]), lines[vertex_count:][:face_count]
    if not faces:
        return vertices, None
    sizes = np.loadtxt(faces, np.int64, usecols=0, ndmin=1)
    if (sizes == 3).all():
        return vertices, np.loadtxt(faces, np.int64, usecols=(1, 2, 3), ndmin=2)
    corners = [line.split()[1 : size + 1] for line, size in zip(faces, sizes, strict=True)]
    if list(map(len, corners)) != sizes.tolist():
        raise GaussJaxError(f"{path}: a face has fewer corners than it announces")
    return vertices, _polygons(path, np.concatenate(corners).astype(np.int64), sizes)
