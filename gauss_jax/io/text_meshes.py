"""OBJ and OFF, with row i as vertex i of the file; mesh libraries split or drop vertices."""

import functools
import re
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import triangulate
from gauss_jax.io.materials import corner_colours, read_materials
from gauss_jax.io.mesh_file import MeshFile, Polygons
from gauss_jax.io.tables import read_lines
from gauss_jax.io.textures import file_beside, vertex_means


def _without_comments(text: str) -> str:
    return re.sub(r"#.*", "", text).replace("\\\n", " ")


def _coordinates(lines: list[str]) -> np.ndarray:
    return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2) if lines else np.zeros((0, 3))


def _statements(text: str, keyword: str) -> list[str]:
    return re.findall(rf"^[ \t]*{keyword}[ \t]+(.*)", text, re.MULTILINE)


def _triangles(path: Path, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    if (sizes < 3).any():
        raise GaussJaxError(f"{path}: face {np.argmax(sizes < 3) + 1} has fewer than three corners")
    return triangulate(corners, sizes) if len(sizes) else None


def _colours(lines: list[str], first: int) -> np.ndarray | None:
    if any(len(line.split()) < first + 3 for line in lines):
        return None
    return np.loadtxt(lines, usecols=range(first, first + 3), ndmin=2)


def read_obj(path: Path) -> MeshFile:
    text = _without_comments(raw := "\n".join(read_lines(path)))
    lines, faces = _statements(text, "v"), _statements(text, "f")
    vertices, plain = _coordinates(lines), _obj_corners(path, text, faces)

    def colours() -> np.ndarray | None:
        """A texture, or else the vertices' own colours, or else those of the materials."""
        own, materials = _colours(lines, 3), read_materials(_libraries(path, raw))
        images = [material.image for material in materials.values() if material.image]
        is_textured = any(map(Path.is_file, images)) and polygons().uvs is not None
        if not faces or (own is not None and not is_textured):
            return own
        found = vertex_means(plain.corners, corner_colours(polygons(), materials), len(vertices))
        return own if found is None else found

    def side_files() -> list[Path]:
        libraries = _libraries(path, raw)
        return [*libraries, *(m.image for m in read_materials(libraries).values() if m.image)]

    @functools.cache
    def polygons() -> Polygons:
        # Names such as Material_#25 are not comments.
        return _with_groups(_with_uvs(plain, path, text, faces), path, raw)

    return MeshFile(vertices, _triangles(path, *plain[:2]), colours, polygons, side_files)


def _with_groups(polygons: Polygons, path: Path, text: str) -> Polygons:
    lines = re.findall(r"^[ \t]*(?:(f)[ \t]|((?:[gos]|usemtl)[ \t].*))", text, re.MULTILINE)
    before = np.cumsum([bool(face) for face, _ in lines]).tolist()
    statements = tuple((n, line) for n, (_, line) in zip(before, lines, strict=True) if line)
    return polygons._replace(statements=statements, libraries=_libraries(path, text))


def _libraries(path: Path, text: str) -> tuple[Path, ...]:
    names = re.split(r"(?i)(?<=\.mtl)\s+|\n", "\n".join(_statements(text, "mtllib")))
    return tuple(file_beside(path, name) for name in names if name.strip())


def _with_uvs(polygons: Polygons, path: Path, text: str, faces: list[str]) -> Polygons:
    if not (lines := _statements(text, "vt")):
        return polygons
    uvs = np.array([[*line.split(), 0][:2] for line in lines], float)
    numbers = np.array([[*word.split("/"), ""][1] or 0 for word in " ".join(faces).split()], int)
    uv_corners = _obj_rows(text, "vt", numbers, polygons.sizes)
    if uv_corners.max() >= len(uvs) or uv_corners.min() < -1:
        raise GaussJaxError(f"{path}: a face names a UV outside its {len(uvs)} vt lines")
    return polygons._replace(uvs=uvs, uv_corners=uv_corners)


def _obj_corners(path: Path, text: str, faces: list[str]) -> Polygons:
    # OBJ counts from 1, so a 0 can mark the end of each face.
    numbers = np.fromstring(re.sub(r"/\S*", "", " 0 ".join([*faces, ""])), np.int64, sep=" ")
    ends = np.flatnonzero(numbers == 0)
    if len(ends) != len(faces):
        raise GaussJaxError(f"{path}: a face names vertex 0, but OBJ files count from 1")
    sizes = np.diff(ends, prepend=-1) - 1
    return Polygons(_obj_rows(text, "v", numbers[numbers != 0], sizes), sizes)


def _obj_rows(text: str, keyword: str, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From 0. A negative number counts back from the last such statement before its face."""
    if (numbers < 0).any():
        is_face = np.array(re.findall(rf"^[ \t]*({keyword}|f)[ \t]", text, re.MULTILINE)) == "f"
        before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
        numbers = np.where(numbers < 0, numbers + before + 1, numbers)
    return numbers - 1


def read_off(path: Path) -> MeshFile:
    text = _without_comments("\n".join(read_lines(path)))
    header = re.match(r"\s*(?:ST)?(C?)(N?)OFF\s*(\d+)\s+(\d+).*", text)
    if not header:
        raise GaussJaxError(f"{path}: does not start with OFF and its vertex and face counts")
    vertex_count, face_count = map(int, header.groups()[2:])
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise GaussJaxError(
            f"{path}: is truncated; it announces {vertex_count} vertices and {face_count} faces, "
            f"but has {len(lines)} lines"
        )
    rows, found = lines[:vertex_count], _off_corners(path, lines[vertex_count:][:face_count])
    return MeshFile(
        _coordinates(rows),
        _triangles(path, *found),
        lambda: _colours(rows, 6 if header[2] else 3) if header[1] else None,  # After any normal.
        lambda: Polygons(*found),
    )


def _off_corners(path: Path, faces: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if not faces:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    sizes = np.loadtxt(faces, np.int64, usecols=0, ndmin=1)
    if (sizes == 3).all():
        return np.loadtxt(faces, np.int64, usecols=(1, 2, 3)).ravel(), sizes
    corners = [line.split()[1 : size + 1] for line, size in zip(faces, sizes, strict=True)]
    if list(map(len, corners)) != sizes.tolist():
        raise GaussJaxError(f"{path}: a face has fewer corners than it announces")
    return np.concatenate(corners).astype(np.int64), sizes
