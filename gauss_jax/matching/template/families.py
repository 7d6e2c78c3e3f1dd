"""What the template network trains on: generated bodies, or a folder of the user's shapes."""

import logging
from abc import abstractmethod
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.bodies.body import load_body
from gauss_jax.bodies.poses import draw_bodies
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.points import nearest, spatial_order, unit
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
    describe_split,
    read_collection,
    split_held_out,
)
from gauss_jax.matching.embedding import Template, build_template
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
    split: Split | None = None

    def __init__(self, config: ConfigDict) -> None:
        self._seed, self.size = config.seed, config.train.batch_size

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        """These rows of `count` random examples."""

    def block(self, step: int, first: int, count: int, rows: np.ndarray) -> Batch:
        return self.draw(block_stream(self._seed, "train", step, first), count, rows, False)


class BodyFamily(Family):
    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        body, self.name = load_body(), GENERATED_BODIES
        rest = Shape(body.template.astype(np.float64), body.faces)
        self.template = build_template(rest, config.model.anchors)

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        shapes, transforms = draw_bodies(rng, count)
        return {"shapes": shapes[rows], "transforms": transforms[rows]}


class FolderFamily(Family):
    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self._members = training, validation = split_held_out(read_collection(config.data.path))
        self.name = describe_split(training, validation)
        self.split = Split(*([member.entry() for member in role] for role in self._members))
        name = config.data.template
        named = [m for m in (*training, *validation) if name and m.name in (name, Path(name).stem)]
        if name and not named:
            raise GaussJaxError(f"data.template is {name}, which is not in {config.data.path}")
        first = (named or training)[0]
        log.info("The shapes are in correspondence, and %s is the template.", first.name)
        self.template = build_template(first.shape, config.model.anchors)
        self._mark_places = self.template.places[first.marks]
        self._kept: dict[tuple[int, bool], Batch] = {}

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        indices = rng.integers(len(self._members[held_out]), size=count)[rows]
        surfaces = [self._surface(index, held_out) for index in indices]
        return {key: np.stack([surface[key] for surface in surfaces]) for key in surfaces[0]}

    def _surface(self, index: int, held_out: bool) -> Batch:
        if (found := self._kept.get((index, held_out))) is None:
            rng = random_stream(0, "patches", index)
            found = _patches(self._members[held_out][index], self._mark_places, rng)
            if len(self._kept) < MOST_KEPT:
                self._kept[index, held_out] = found
        return found


def open_family(config: ConfigDict) -> Family:
    choose("data.source", config.data.source, ("bodies", "folder"))
    if config.data.path:
        return FolderFamily(config)
    if config.data.source == "folder":
        raise GaussJaxError("this config needs your shapes: add --config.data.path=PATH")
    return BodyFamily(config)


def _patches(member: Member, mark_places: np.ndarray, rng: np.random.Generator) -> Batch:
    """The fields of a `scanning.Surface`."""
    vertices, faces = member.shape
    vertices = (vertices - vertices.mean(0)) / vertices.std(0).max()
    places = mark_places[_nearest_marks(member)]
    if faces is None:
        rows = spatial_order(vertices)[np.arange(PATCHES) * len(vertices) // PATCHES]
        arrays = vertices[rows], np.zeros((PATCHES, 3)), np.ones(PATCHES), places[rows]
    else:
        outward = outward_faces(vertices, faces)
        normals = 0 * vertices if outward is None else vertex_normals(vertices, outward)
        sample = sample_surface(vertices, faces, PATCHES, rng)
        arrays = sample @ vertices, unit(sample @ normals), np.ones(PATCHES), sample @ places
    names = "points", "normals", "areas", "places"
    return {name: array.astype(np.float32) for name, array in zip(names, arrays, strict=True)}


def _nearest_marks(member: Member) -> np.ndarray:
    """For each vertex, the template point marked nearest to it along the surface."""
    vertices, marks = member.shape.vertices, nearest_along(edge_graph(member.shape), member.marks)
    marks[marks < 0] = nearest(vertices[marks < 0], vertices[member.marks])
    return marks
