"""What the template network trains on: generated bodies, or a folder of the user's shapes."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.bodies.body import load_body
from gauss_jax.bodies.poses import draw_bodies
from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import even_choice, nearest, spatial_order, unit
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import (
    edge_graph,
    nearest_along,
    outward_faces,
    sample_surface,
    vertex_normals,
)
from gauss_jax.matching.data.collection import (
    GENERATED_BODIES,
    Member,
    Supervision,
    describe_split,
    split_held_out,
)
from gauss_jax.matching.embedding import Template, build_template
from gauss_jax.matching.template.trial import TRIED
from gauss_jax.randomness import random_stream
from gauss_jax.training.source import Batch, BlockSource, block_stream
from gauss_jax.training.split import Split

log = logging.getLogger(__name__)

PATCHES = 8192
MOST_KEPT = 1024  # Shapes whose patches stay in memory.


class Family(BlockSource):
    """Shapes of one kind. A batch holds bodies' parameters, or else patches of surfaces."""

    name: str
    template: Template
    supervision: Supervision
    split: Split | None = None
    mirrors = False  # Whether a shape and its mirror image are the same to the network.
    mirrored: Sequence[str] = ()  # The shapes that are known to be such images of the template.
    is_symmetry_hidden = False  # Whether one was looked for in vain, which a pose may cause.

    def __init__(self, config: ConfigDict) -> None:
        self._seed, self.size = config.seed, config.train.batch_size

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        """These rows of `count` random examples."""

    def block(self, step: int, first: int, count: int, rows: np.ndarray) -> Batch:
        return self.draw(block_stream(self._seed, "train", step, first), count, rows, False)


class BodyFamily(Family):
    supervision = Supervision.BODIES

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.name, self._standing = GENERATED_BODIES, config.data.standing
        self.template = build_template(load_body().rest, config.model.anchors)

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        shapes, transforms = draw_bodies(rng, count, self._standing)
        return {"shapes": shapes[rows], "transforms": transforms[rows]}


class FolderFamily(Family):
    supervision = Supervision.GROUND_TRUTH

    def __init__(self, config: ConfigDict, members: list[Member]) -> None:
        super().__init__(config)
        self._members = training, validation = split_held_out(members)
        self.name = describe_split(training, validation)
        self.split = Split(*([member.entry() for member in role] for role in self._members))
        name = config.data.template
        named = [m for m in (*training, *validation) if name and m.name in (name, Path(name).stem)]
        if name and not named:
            raise GaussJaxError(f"data.template is {name}, which is not in {config.data.path}")
        first = (named or training)[0]
        log.info("The shapes are in correspondence, and %s is the template.", first.name)
        self.template = build_template(first.shape, config.model.anchors)
        self._true_embedding = self.template.embedding[first.ground_truth]
        others = even_choice([m for m in training if m is not first], TRIED)
        self.tried = [(m.shape, m.name) for m in (first, *others)]
        self._kept: dict[tuple[int, bool], Batch] = {}

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        indices = rng.integers(len(self._members[held_out]), size=count)[rows]
        surfaces = [self._surface(index, held_out) for index in indices]
        return {key: np.stack([surface[key] for surface in surfaces]) for key in surfaces[0]}

    def _surface(self, index: int, held_out: bool) -> Batch:
        if (found := self._kept.get((index, held_out))) is None:
            member, rng = self._members[held_out][index], random_stream(0, "patches", index)
            found = patches(member.shape, self._true_embedding[_nearest_true_points(member)], rng)
            if len(self._kept) < MOST_KEPT:
                self._kept[index, held_out] = found
        return found


def patches(shape: Shape, embedding: np.ndarray, rng: np.random.Generator) -> Batch:
    """The fields of a `scanning.Surfels`, given the embedding of each vertex."""
    vertices, faces = shape
    vertices = (vertices - vertices.mean(0)) / vertices.std(0).max()
    if faces is None:
        rows = spatial_order(vertices)[np.arange(PATCHES) * len(vertices) // PATCHES]
        arrays = vertices[rows], np.zeros((PATCHES, 3)), np.ones(PATCHES), embedding[rows]
    else:
        outward = outward_faces(vertices, faces)
        normals = 0 * vertices if outward is None else vertex_normals(vertices, outward)
        sample = sample_surface(vertices, faces, PATCHES, rng)
        arrays = sample @ vertices, unit(sample @ normals), np.ones(PATCHES), sample @ embedding
    names = "points", "normals", "areas", "embedding"
    return {name: array.astype(np.float32) for name, array in zip(names, arrays, strict=True)}


def _nearest_true_points(member: Member) -> np.ndarray:
    """For each vertex, the template point whose true vertex is nearest along the surface."""
    vertices, found = (
        member.shape.vertices,
        nearest_along(edge_graph(member.shape), member.ground_truth),
    )
    found[found < 0] = nearest(vertices[found < 0], vertices[member.ground_truth])
    return found
