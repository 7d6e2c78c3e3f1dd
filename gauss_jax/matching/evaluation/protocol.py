"""Test sets, and the conditions under which each is scored."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.rigid import Similarity
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.data.collection import (
    OWN_SHAPES_MARK,
    Member,
    Unmatched,
    describe_split,
    find_correspondence,
    generated_members,
    read_collection,
    split_held_out,
)
from gauss_jax.matching.data.turns import rotation_in_turn
from gauss_jax.matching.evaluation.scoring import GeodesicError, cyclic_pairs, paper_pairs
from gauss_jax.randomness import random_stream
from gauss_jax.training.runs import Run, check_unchanged

PAPER_POINTS = 1000  # The paper's protocol is for stacks of such bodies, in metres.
SCORED_POINTS = 200  # On shapes with more corresponding points than that.
GENERATED_SHAPES, OUTLIER_PAIRS = 100, 30
OWN_SHAPES = "held-out shapes"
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
    metric: GeodesicError

    def errors(self, a_to_b: np.ndarray) -> np.ndarray:
        return self.metric.errors(self.b_vertices[a_to_b[self.scored]], self.true)


class ScoredShapes(NamedTuple):
    members: list[Member]
    name: str
    file: Path | None = None  # Or folder, if the user named one.


def scored_shapes(run: Run, path: str | None) -> ScoredShapes | Unmatched:
    if path:
        file = Path(path) / FAUST1K_FILE if (Path(path) / FAUST1K_FILE).exists() else Path(path)
        found = find_correspondence(file)
        return found if isinstance(found, Unmatched) else ScoredShapes(found, file.name, file)
    config = run.config
    on_own_shapes = OWN_SHAPES_MARK in run.variables.get("constants", {})
    # The paper's network holds out nothing of SURREAL for a test.
    if config.data.path and (on_own_shapes or "shapes_per_epoch" not in config.data):
        if isinstance(members := find_correspondence(config.data.path), Unmatched):
            return members
        if run.split:
            held = run.split.held_out([member.entry()[1] for member in members], config.data.path)
            training = [member for k, member in enumerate(members) if k not in held]
            held_out = [members[k] for k in held]
        else:
            training, held_out = split_held_out(members)
            check_unchanged(run, describe_split(training, held_out), config.data.path)
        return ScoredShapes(held_out + training[: max(0, 2 - len(held_out))], OWN_SHAPES)
    if on_own_shapes or config.data.get("source") == "folder":
        raise GaussJaxError("this model has no held-out shapes of its own; give --data")
    return ScoredShapes(generated_members("test", GENERATED_SHAPES), "held-out generated bodies")


def _measured_shapes(members: list[Member], file: Path | None) -> list[Member]:
    """Those along which errors are measured. A noisy variant of FAUST1k has no faces of its own."""
    is_variant = file and file.name.startswith("FAUST") and members[0].shape.faces is None
    if file and is_variant and file.with_name(FAUST1K_FILE).exists():
        return read_collection(file.with_name(FAUST1K_FILE))
    return members


class Benchmark:
    """Shapes with ground truth, and the pairs of them that are scored."""

    def __init__(self, shapes: ScoredShapes | Unmatched, limit: int | None) -> None:
        if isinstance(shapes, Unmatched):
            raise GaussJaxError(shapes.reason)
        self.members, self.name, file = shapes
        self._in_vertex_order = all(member.is_in_vertex_order() for member in self.members)
        has_paper_size = len(self.members[0].ground_truth) == PAPER_POINTS
        self.follows_paper = self._in_vertex_order and has_paper_size and self.name != OWN_SHAPES
        self.is_like_faust1k = self.follows_paper and (not file or file.name.startswith("FAUST"))
        measured = _measured_shapes(self.members, file if self.follows_paper else None)
        self._metrics = [GeodesicError(member.shape) for member in measured]
        pairs = paper_pairs if self.follows_paper else cyclic_pairs
        self.pairs = pairs(len(self.members))[:limit]
        self.description = f"{len(self.pairs)} pairs of {self.name}"

    def conditions(self, reads_any_frame: bool) -> tuple[Condition, ...]:
        if self.follows_paper:  # Turning and reordering are then part of every condition.
            return (*PAPER[:2], OUTLIERS) if reads_any_frame else PAPER
        can_draw = (
            self._in_vertex_order
            and len(self.members[0].ground_truth) > DRAWN_POINTS + SCORED_POINTS
        )
        has_faces = all(member.shape.faces is not None for member in self.members)
        return (WITH_FACES,) * has_faces + (DRAWN if can_draw else POINTS_ONLY,)

    def trials(self, condition: Condition, moved: bool = False) -> Iterator[Trial]:
        """`moved` also rotates, rescales, moves and reorders each shape at random."""
        for number, (first, second) in enumerate(
            self.pairs[: OUTLIER_PAIRS if condition == OUTLIERS else None]
        ):
            rng = random_stream(0, "trial", number)
            points = np.arange(len(self.members[first].ground_truth))
            points = (
                points
                if len(points) <= PAPER_POINTS
                else rng.choice(points, SCORED_POINTS, replace=False)
            )
            a, a_vertices = _presented(self.members[first], points, condition, moved, rng)
            b, b_vertices = _presented(self.members[second], points, condition, moved, rng)
            order = np.argsort(a_vertices)
            scored = order[
                np.searchsorted(a_vertices, self.members[first].ground_truth[points], sorter=order)
            ]
            yield Trial(
                a,
                b,
                scored,
                self.members[second].ground_truth[points],
                b_vertices,
                self._metrics[second],
            )


def random_motion(rng: np.random.Generator) -> Similarity:
    rotation, shift = Rotation.random(rng=rng).as_matrix().T, rng.normal(size=3)
    scale = 10 ** rng.uniform(-1, 1)
    return Similarity(rotation, scale, scale * shift)


def randomly_moved(shape: Shape, rng: np.random.Generator) -> tuple[Shape, np.ndarray]:
    """Turned, rescaled, moved and reordered; and the original vertex of each of its rows."""
    vertices, faces = shape.reordered(rows := rng.permutation(len(shape.vertices)))
    return Shape(random_motion(rng)(vertices), faces), rows


def _presented(
    member: Member,
    points: np.ndarray,
    condition: Condition,
    moved: bool,
    rng: np.random.Generator,
) -> tuple[Shape, np.ndarray]:
    """The shape as the model gets it, and the original vertex of each of its rows."""
    vertices, faces = member.shape
    rows = np.arange(len(vertices))
    if condition.drawn:
        others = np.setdiff1d(rows, member.ground_truth[points])
        rows = np.concatenate(
            [member.ground_truth[points], rng.choice(others, DRAWN_POINTS, replace=False)]
        )
    if condition.permuted or moved:
        rows = rng.permutation(rows)
    is_noisy = rng.random((len(rows), 1)) < condition.noisy_share
    vertices = vertices[rows] + is_noisy * rng.normal(0, condition.noise, (len(rows), 3))
    if moved:
        vertices = random_motion(rng)(vertices)
    elif condition.rotated:
        vertices = vertices @ rotation_in_turn(rng).T
    return Shape(vertices, np.argsort(rows)[faces] if condition.faces else None), rows
