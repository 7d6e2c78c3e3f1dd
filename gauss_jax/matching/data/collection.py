"""Sets of shapes with known correspondence, for evaluation and for training on one's own shapes."""

import enum
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.bodies.body import load_body, skin
from gauss_jax.bodies.poses import draw_bodies
from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import rms_radius, search_tree
from gauss_jax.geometry.shape import Shape, checked_shape
from gauss_jax.geometry.surface import directed_edges
from gauss_jax.io.changes import content_digest
from gauss_jax.io.shapes import read_arrays, read_finite, read_shape, shape_files
from gauss_jax.randomness import random_stream
from gauss_jax.training.split import Entry

GENERATED_BODIES = "generated bodies"  # What runs without a `data.path` record as their data.
OWN_SHAPES_MARK = "own_shapes"  # A constant of the paper's network, if it trained on a user's.
MIRRORS_MARK = "mirrors"  # One of the template network, if it takes mirror images for the same.
SHARED_EDGES = 0.6  # Quads that are split the other way share two thirds.
MOST_STRETCH = 4


class Supervision(enum.IntEnum):
    """What a template network learnt from. A run stores it as the constant `supervision`."""

    BODIES = 0
    GROUND_TRUTH = 1
    SELF_TRAINING = 2
    SPECIMENS = 3  # Nearly rigid shapes, without correspondence.


class Unmatched(NamedTuple):
    """The shapes are sound, but nothing says which of their points correspond."""

    reason: str


class Member(NamedTuple):
    name: str
    shape: Shape
    ground_truth: np.ndarray  # This shape's vertex for each point of a template.

    def is_in_vertex_order(self) -> bool:
        return np.array_equal(self.ground_truth, np.arange(len(self.shape.vertices)))

    def entry(self) -> Entry:
        arrays = (array for array in (*self.shape, self.ground_truth) if array is not None)
        return self.name, content_digest(*(array.astype("<f8").tobytes() for array in arrays))


def stacked_members(vertices: np.ndarray, faces: np.ndarray | None, name: object) -> list[Member]:
    """Shapes whose vertex i matches vertex i."""
    if vertices.ndim != 3 or len(vertices) < 2:
        raise GaussJaxError(f"{name}: has shape {vertices.shape}; (shapes, points, 3) is needed")
    return [
        Member(str(index), checked_shape(points, faces, name), np.arange(len(points)))
        for index, points in enumerate(vertices)
    ]


def generated_members(purpose: str, count: int, coarse: bool = True) -> list[Member]:
    """Bodies from a random stream that training never draws from."""
    body = load_body(coarse)
    vertices = skin(body, *draw_bodies(random_stream(0, purpose), count))
    return stacked_members(vertices, body.faces, purpose)


def loose_files(path: Path) -> list[Path]:
    """One shape's file, or those of a folder or of its `off` subfolder."""
    files = shape_files(path) if path.is_dir() else [path]
    if len(files) < 2 and (path / "off").is_dir():
        files = shape_files(path / "off")
    if not files:
        raise GaussJaxError(f"{path}: holds no shape files")
    return files


def read_collection(path: str | os.PathLike[str]) -> list[Member]:
    if isinstance(found := find_correspondence(path), Unmatched):
        raise GaussJaxError(found.reason)
    return found


def find_correspondence(path: str | os.PathLike[str]) -> list[Member] | Unmatched:
    """One file of stacked shapes, or a folder of shapes."""
    path = Path(path)
    # FAUST's sampled clouds come with the registered meshes, which carry the ground truth.
    files = sorted(path.glob("registrations*.npz")) or loose_files(path)
    if len(files) == 1:
        vertices, faces = read_arrays(files[0])[:2]
        if vertices.ndim == 2:
            return Unmatched(f"{path}: holds only one shape")
        return stacked_members(vertices, faces, files[0])
    tables = {file.stem: file for file in path.rglob("*") if file.suffix.lower() == ".vts"}
    members: list[Member] = []
    for file in files:
        members.append(member := _read_member(file, tables))
        is_by_order = not tables and members[0].is_in_vertex_order() and member.is_in_vertex_order()
        if (count := len(member.ground_truth)) != (first := len(members[0].ground_truth)):
            reason = (
                f"{file}: has {count} corresponding points, but {files[0].name} has {first}; "
                "ground truth needs the same vertex order, or a .vts file each"
            )
            if is_by_order:
                return Unmatched(reason)
            raise GaussJaxError(reason)
        if is_by_order and not _agree(members[0].shape, member.shape):
            return Unmatched(
                f"{file}: has as many vertices as {files[0].name}, but they are not in "
                "correspondence; ground truth needs the same vertex order, or a .vts file each"
            )
    return members


def _agree(first: Shape, other: Shape) -> bool:
    """Whether vertices that are neighbours on the first shape are neighbours on the other."""
    if first.faces is not None and other.faces is not None:
        own, theirs = (
            np.sort(directed_edges(faces), axis=1) @ [len(first.vertices), 1]
            for faces in (first.faces, other.faces)
        )
        return bool(np.isin(own, theirs).mean() > SHARED_EDGES)
    rows = np.arange(0, len(first.vertices), 1 + len(first.vertices) // 2000)
    neighbours = search_tree(first.vertices).query(first.vertices[rows], [2])[1][:, 0]
    own, theirs = (
        np.median(np.linalg.norm(v[rows] - v[neighbours], axis=1)) / rms_radius(v)
        for v in (first.vertices, other.vertices)
    )
    return bool(theirs <= MOST_STRETCH * own or not own)


def _read_member(file: Path, tables: dict[str, Path]) -> Member:
    is_indexed = bool(tables) or file.suffix.lower() == ".npz"
    shape, source = (read_shape if is_indexed else read_finite)(file), tables.get(file.stem, file)
    ground_truth = np.arange(len(shape.vertices))
    with reading(source, "a table of corresponding vertices"):
        if source != file:
            ground_truth = (
                np.loadtxt(source, usecols=0, ndmin=1, encoding="utf-8-sig").astype(int) - 1
            )
        elif tables:
            raise GaussJaxError(f"{file}: has no .vts file, though other shapes beside it do")
        elif file.suffix.lower() == ".npz":
            with np.load(file) as stored:
                ground_truth = stored.get("smpl_matches", ground_truth).astype(int)
        if ground_truth.min() < 0 or ground_truth.max() >= len(shape.vertices):
            raise GaussJaxError(
                f"{source}: names a vertex outside 1 to {len(shape.vertices)}; .vts counts from 1"
            )
    return Member(file.stem, shape, ground_truth)


def split_held_out(members: list[Member]) -> tuple[list[Member], list[Member]]:
    """Training and validation shapes. The split depends on neither the seed nor the location."""
    order = random_stream(0, "split").permutation(len(members))
    held = max(len(members) // 8, 2 if len(members) > 4 else 1)
    return [members[i] for i in sorted(order[held:])], [members[i] for i in sorted(order[:held])]


def describe_split(training: list[Member], validation: list[Member]) -> str:
    return f"{len(training)} shapes from {training[0].name} on, with {len(validation)} held out"
