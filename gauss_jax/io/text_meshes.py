"""OBJ and OFF, with row i as vertex i of the file; mesh libraries split or drop vertices."""

import re
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import triangulate
from gauss_jax.io.tables import read_lines

Arrays = tuple[np.ndarray, np.ndarray | None]
Corners = tuple[np.ndarray, np.ndarray]  # Of all polygons in turn, and how many each has.


def plain_text(path: Path) -> str:
    return re.sub(r"#.*", "", "\n".join(read_lines(path))).replace("\\\n", " ")


def _coordinates(lines: list[str]) -> np.ndarray:
    return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2) if lines else np.zeros((0, 3))


def obj_statements(text: str, keyword: str) -> list[str]:
    return re.findall(rf"^[ \t]*{keyword}[ \t]+(.*)", text, re.MULTILINE)


def _triangles(path: Path, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    if (sizes < 3).any():
        raise GaussJaxError(f"{path}: face {np.argmax(sizes < 3) + 1} has fewer than three corners")
    return triangulate(corners, sizes) if len(sizes) else None


def read_obj(path: Path) -> Arrays:
    text = plain_text(path)
    return _coordinates(obj_statements(text, "v")), _triangles(path, *obj_corners(path, text))


def obj_corners(path: Path, text: str) -> Corners:
    faces = obj_statements(text, "f")
    # OBJ counts from 1, so a 0 can mark the end of each face.
    numbers = np.fromstring(re.sub(r"/\S*", "", " 0 ".join([*faces, ""])), np.int64, sep=" ")
    ends = np.flatnonzero(numbers == 0)
    if len(ends) != len(faces):
        raise GaussJaxError(f"{path}: a face names vertex 0, but OBJ files count from 1")
    sizes = np.diff(ends, prepend=-1) - 1
    return obj_rows(text, "v", numbers[numbers != 0], sizes), sizes


def obj_rows(text: str, keyword: str, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From 0. A negative number counts back from the last such statement before its face."""
    if (numbers < 0).any():
        is_face = np.array(re.findall(rf"^[ \t]*({keyword}|f)[ \t]", text, re.MULTILINE)) == "f"
        before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
        numbers = np.where(numbers < 0, numbers + before + 1, numbers)
    return numbers - 1


def read_off(path: Path) -> Arrays:
    vertices, faces = off_lines(path)
    return _coordinates(vertices), _triangles(path, *off_corners(path, faces))


def off_lines(path: Path) -> tuple[list[str], list[str]]:
    """Those of the vertices, and of the faces."""
    text = plain_text(path)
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
    return lines[:vertex_count], lines[vertex_count:][:face_count]


def off_corners(path: Path, faces: list[str]) -> Corners:
    if not faces:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    sizes = np.loadtxt(faces, np.int64, usecols=0, ndmin=1)
    if (sizes == 3).all():
        return np.loadtxt(faces, np.int64, usecols=(1, 2, 3)).ravel(), sizes
    corners = [line.split()[1 : size + 1] for line, size in zip(faces, sizes, strict=True)]
    if list(map(len, corners)) != sizes.tolist():
        raise GaussJaxError(f"{path}: a face has fewer corners than it announces")
    return np.concatenate(corners).astype(np.int64), sizes
