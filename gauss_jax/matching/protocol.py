"""Test sets, and the conditions under which each is scored."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy.spatial.transform import Rotation

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.data.collection import (
    Member,
    generated_members,
    read_collection,
    split_held_out,
)
from gauss_jax.matching.data.pairs import paper_rotation
from gauss_jax.matching.scoring import Ruler, cyclic_pairs, paper_pairs
from gauss_jax.training.task import random_stream

SCORED_POINTS = 200  # On shapes of more than 1,000 corresponding points.
DRAWN_POINTS = 2000
FAUST1K_FILE = "FAUSTS_rem.mat"


class Condition(NamedTuple):
    name: str
    faces: bool = False
    noise: float = 0.0  # In the file's units, on
    noisy_share: float = 1.0  # this share of the points.
    drawn: bool = False  # Each shape gets its own random vertices, besides the scored ones.
    rotated: bool = False
    permuted: bool = False


PAPER = (
    Condition("clean"),
    Condition("noisy", noise=0.01),
    Condition("rotated", rotated=True),
    Condition("permuted", permuted=True),
)
OUTLIERS = Condition("outliers", noise=0.03, noisy_share=0.3)
WITH_FACES, POINTS_ONLY = Condition("with faces", faces=True), Condition("points only")
DRAWN = Condition("2,200 drawn", drawn=True)


class Trial(NamedTuple):
    a: Shape
    b: Shape
    scored: np.ndarray  # Rows of `a`.
    true: np.ndarray  # For each of those, a vertex of the whole, clean B.
    b_vertices: np.ndarray  # For each row of `b`, its vertex of the whole, clean B.
    ruler: Ruler

    def errors(self, a_to_b: np.ndarray) -> np.ndarray:
        return self.ruler.errors(self.b_vertices[a_to_b[self.scored]], self.true)


class Benchmark:
    """Shapes with ground truth, and the pairs of them that are scored."""

    def __init__(self, config: ConfigDict, path: str | None, limit: int | None) -> None:
        is_custom = config.task == "template_matching" and config.data.path and not path
        if config.data.get("source") == "folder" and not (path or is_custom):
            raise GaussJaxError("this model has no held-out shapes of its own; give --data")
        if is_custom:
            training, self.members = split_held_out(read_collection(config.data.path))
            self.members += training[: 2 - len(self.members)] if len(self.members) < 2 else []
            self.name = "held-out shapes"
        elif path:
            file = Path(path) / FAUST1K_FILE if (Path(path) / FAUST1K_FILE).exists() else Path(path)
            self.members, self.name = read_collection(file), file.name
        else:
            self.members, self.name = generated_members("test", 100), "held-out generated bodies"
        self._in_vertex_order = all(
            np.array_equal(m.marks, np.arange(len(m.shape.vertices))) for m in self.members
        )
        # The paper's protocol is for stacks of 1,000-point bodies in metres.
        self.follows_paper = (
            self._in_vertex_order and len(self.members[0].marks) == 1000 and not is_custom
        )
        self.is_faust1k = self.follows_paper and self.name.startswith("FAUST")
        meshes = self.members
        if (
            self.is_faust1k
            and meshes[0].shape.faces is None
            and file.with_name(FAUST1K_FILE).exists()
        ):
            meshes = read_collection(file.with_name(FAUST1K_FILE))  # A noisy variant has no faces.
        self._rulers = [Ruler(member.shape) for member in meshes]
        self.pairs = (paper_pairs if self.follows_paper else cyclic_pairs)(len(self.members))[
            :limit
        ]

    def conditions(self, paper_network: bool) -> tuple[Condition, ...]:
        if self.follows_paper:
            return PAPER if paper_network else (*PAPER[:2], OUTLIERS)
        can_draw = (
            self._in_vertex_order and len(self.members[0].marks) > DRAWN_POINTS + SCORED_POINTS
        )
        has_faces = all(member.shape.faces is not None for member in self.members)
        return (WITH_FACES,) * has_faces + (DRAWN if can_draw else POINTS_ONLY,)

    def trials(self, condition: Condition, disguised: bool = False) -> Iterator[Trial]:
        """`disguised` also rotates, rescales, moves and reorders each shape at random."""
        for number, (first, second) in enumerate(
            self.pairs[: 30 if condition == OUTLIERS else None]
        ):
            rng = random_stream(0, "trial", number)
            marks = np.arange(len(self.members[first].marks))
            marks = marks if len(marks) <= 1000 else rng.choice(marks, SCORED_POINTS, replace=False)
            a, a_vertices = _presented(self.members[first], marks, condition, disguised, rng)
            b, b_vertices = _presented(self.members[second], marks, condition, disguised, rng)
            order = np.argsort(a_vertices)
            scored = order[
                np.searchsorted(a_vertices, self.members[first].marks[marks], sorter=order)
            ]
            yield Trial(
                a, b, scored, self.members[second].marks[marks], b_vertices, self._rulers[second]
            )


def _presented(
    member: Member,
    marks: np.ndarray,
    condition: Condition,
    disguised: bool,
    rng: np.random.Generator,
) -> tuple[Shape, np.ndarray]:
    """The shape as the model gets it, and the original vertex of each of its rows."""
    vertices, faces = member.shape
    rows = np.arange(len(vertices))
    if condition.drawn:
        others = np.setdiff1d(rows, member.marks[marks])
        rows = np.concatenate(
            [member.marks[marks], rng.choice(others, DRAWN_POINTS, replace=False)]
        )
    if condition.permuted or disguised:
        rows = rng.permutation(rows)
    is_noisy = rng.random((len(rows), 1)) < condition.noisy_share
    vertices = vertices[rows] + is_noisy * rng.normal(0, condition.noise, (len(rows), 3))
    if disguised:
        vertices = (
            Rotation.random(rng=rng).apply(vertices) + rng.normal(size=3)
        ) * 10 ** rng.uniform(-1, 1)
    elif condition.rotated:
        vertices = vertices @ paper_rotation(rng).T
    return Shape(vertices, np.argsort(rows)[faces] if condition.faces else None), rows
