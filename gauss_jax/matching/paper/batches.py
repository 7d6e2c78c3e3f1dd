"""Batches for the paper's network: from the SURREAL files, your own shapes or generated bodies."""

from abc import abstractmethod
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.bodies.body import load_body, skin
from gauss_jax.bodies.poses import draw_bodies
from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.geometry.points import centre_by_density, rms_radius, systematic_sample
from gauss_jax.geometry.surface import sample_surface
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.data.collection import (
    GENERATED_BODIES,
    Member,
    generated_members,
    read_collection,
    split_held_out,
    stacked_members,
)
from gauss_jax.matching.data.turns import random_headings, training_rotation
from gauss_jax.matching.paper.sampling import VertexSampler
from gauss_jax.randomness import random_stream
from gauss_jax.training.source import Batch, BlockSource, block_stream
from gauss_jax.training.split import Split, files_digest

SURREAL_FILE = "12k_shapes_train.npy"
SURREAL_SCALE = 0.741  # The training set's units per metre.
SURREAL_RADIUS = 0.37  # The RMS radius of a standing adult, in those units.
SURREAL_POINTS = 1000
VALIDATION_SHAPES = 16

Vertices = list[np.ndarray] | list[slice]  # For each pair, those that it is made of.


def at_surreal_size(points: np.ndarray) -> np.ndarray:
    return (points - points.mean(0)) * (SURREAL_RADIUS / rms_radius(points))


class PairBatches(BlockSource):
    """Row i of `x_target` is where point i of `x` lies on `y`, and the reverse.

    With `data.subsample`, a pair also has each point's canonical embedding, `x_embedding` and
    `y_embedding`, and `anchors` that are spread evenly over that embedding.
    """

    name: str
    shapes_per_epoch: int
    held_out: list[Member]  # In metres, unless they are the user's own.
    split: Split | None = None

    def __init__(self, config: ConfigDict, template: Member, pool: int | None = None) -> None:
        """A pair is made of `pool` of the template's vertices; by default, of all."""
        self._config, self.size = config, config.train.batch_size // 2
        self._template, self._pool = template, pool or len(template.ground_truth)
        needs_sampler = self._pool < len(template.ground_truth) or config.data.subsample
        self._sampler = VertexSampler(template) if needs_sampler else None
        if config.data.resample and (needs_sampler or template.shape.faces is None):
            raise GaussJaxError(
                f"data.resample needs faces (for SURREAL, 12ktemplate.ply) and at most "
                f"{self._pool} vertices, and excludes data.subsample and data.vary_sampling"
            )

    @property
    def steps_per_epoch(self) -> int:
        return self.shapes_per_epoch // (2 * self.size)

    @abstractmethod
    def shapes(
        self, step: int, first: int, count: int, rows: np.ndarray, vertices: Vertices
    ) -> np.ndarray:
        """The pairs of `block`, as (rows, 2, vertices, 3) in SURREAL's units."""

    def block(self, step: int, first: int, count: int, rows: np.ndarray) -> Batch:
        seed, settings, sampler = self._config.seed, self._config.data, self._sampler
        rng = block_stream(seed, "augment", step, first)
        streams = [random_stream(seed, "resample", step, first + row) for row in rows]
        vertices: Vertices = [slice(None)] * len(rows)
        if sampler:
            vertices = [sampler.draw(self._pool, own) for own in streams]
        pairs = self.shapes(step, first, count, rows, vertices).astype(np.float64)
        if settings.resample and (faces := self._template.shape.faces) is not None:
            takes = [
                sample_surface(x, faces, max(settings.points, len(x)), own)
                for (x, _), own in zip(pairs, streams, strict=True)
            ]
            pairs = np.array([[t @ x, t @ y] for t, (x, y) in zip(takes, pairs, strict=True)])
        pairs = pairs @ self._turns(step, rng, 2 * count).reshape(count, 2, 3, 3)[rows]
        pairs = np.array([[centre_by_density(shape) for shape in pair] for pair in pairs])
        whole = (count, *pairs.shape[1:])
        if settings.noise:
            chosen = (1, 2, 1, 1) if settings.noise_on == "side" else (*whole[:3], 1)
            pairs += ((rng.random(chosen) < 0.5) * rng.normal(0, settings.noise, whole))[rows]

        x, y = pairs.astype(np.float32).swapaxes(0, 1)
        own, batch = np.arange(len(x))[:, None], {}
        if sampler and settings.subsample:
            orders = [self._subsample(step, x.shape[1], stream) for stream in streams]
            x_order, y_order = np.swapaxes(orders, 0, 1)
            embeddings = sampler.embedding[np.array(vertices)]
            batch["x_embedding"], batch["y_embedding"] = (
                embeddings[own, order] for order in (x_order, y_order)
            )
            batch["anchors"] = np.tile(sampler.anchors, (len(x), 1, 1))
        else:  # Each shape keeps points of its own, as it must wherever the true map is unknown.
            shuffled = rng.permuted(np.tile(np.arange(x.shape[1]), (count, 1)), axis=1)
            x_order = shuffled[rows, : settings.points]
            y_order = rng.permuted(shuffled, axis=1)[rows, : settings.points]
        return batch | {
            "x": x[own, x_order],
            "x_target": y[own, x_order],
            "y": y[own, y_order],
            "y_target": x[own, y_order],
        }

    def _scheduled[T](self, values: tuple[T, ...], step: int) -> T:
        """Each value holds for an equal share of the run."""
        train = self._config.train
        steps = self._config.optimizer.decay_steps or train.steps
        stage = step * len(values) // (steps or train.epochs * self.steps_per_epoch)
        return values[min(stage, len(values) - 1)]

    def _turns(self, step: int, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rotations of rows, (count, 3, 3)."""
        settings, turns = self._config.data, np.tile(np.eye(3), (count, 1, 1))
        if settings.headings:
            turns = random_headings(rng, count, self._scheduled(settings.headings, step))
        if settings.rotate:
            turns = turns @ np.array([training_rotation(rng).T for _ in range(count)])
        return turns

    def _subsample(self, step: int, total: int, rng: np.random.Generator) -> list[np.ndarray]:
        """For each shape, rows that are spread evenly, so that few stand well for all."""
        count = min(self._scheduled(self._config.data.subsample, step), total)
        chosen = systematic_sample(np.ones(total), count, rng.random(count))
        return [rng.permutation(chosen) for _ in "xy"]


class GeneratedPairs(PairBatches):
    def __init__(self, config: ConfigDict) -> None:
        self._coarse = not config.data.vary_sampling
        body = load_body(self._coarse)
        rest = body.rest
        super().__init__(
            config, Member("rest", rest, np.arange(len(rest.vertices))), SURREAL_POINTS
        )
        self.name, self.shapes_per_epoch = GENERATED_BODIES, config.data.shapes_per_epoch
        self.held_out = generated_members("validation", VALIDATION_SHAPES)

    def shapes(
        self, step: int, first: int, count: int, rows: np.ndarray, vertices: Vertices
    ) -> np.ndarray:
        # Two draws, because one draw holds each pose twice, once mirrored.
        rng, body = block_stream(self._config.seed, "shapes", step, first), load_body(self._coarse)
        sides = [draw_bodies(rng, count) for _ in "xy"]
        # One at a time, since the rounding of a product depends on how many rows it has.
        pairs = [
            [skin(body, shapes[row], poses[row], own) for shapes, poses in sides]
            for row, own in zip(rows, vertices, strict=True)
        ]
        return np.array(pairs) * SURREAL_SCALE


class SurrealPairs(PairBatches):
    """One array, which is taken in its own units."""

    def __init__(self, config: ConfigDict) -> None:
        path = Path(config.data.path)
        self._file = path / SURREAL_FILE if path.is_dir() else path
        training, folder = _read_stack(self._file), self._file.parent
        template, test = folder / "12ktemplate.ply", folder / "12k_shapes_test.npy"
        faces = read_shape(template).faces if template.exists() else None
        if test.exists():
            validation = _read_stack(test)[:VALIDATION_SHAPES]
        else:
            held = min(VALIDATION_SHAPES, max(2, len(training) // 8))
            training, validation = training[:-held], training[-held:]
        self.shapes_per_epoch = min(len(training), config.data.shapes_per_epoch)
        kind = "SURREAL files" if self._file.name == SURREAL_FILE else self._file.name
        self.name = f"{kind} ({self.shapes_per_epoch} shapes)"
        roles = [self._file], [test] * test.exists()
        self.split = Split(*([(f.name, files_digest([f])) for f in files] for files in roles))
        self.held_out = stacked_members(validation / SURREAL_SCALE, faces, test)
        super().__init__(config, self.held_out[0])

    def shapes(
        self, step: int, first: int, count: int, rows: np.ndarray, vertices: Vertices
    ) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        order = random_stream(self._config.seed, "epoch", epoch).permutation(self.shapes_per_epoch)
        pairs = position * self.size + first + rows
        stack = np.load(self._file, mmap_mode="r")[order[2 * pairs[:, None] + np.arange(2)]]
        return np.array([pair[:, own] for pair, own in zip(stack, vertices, strict=True)])


class OwnPairs(PairBatches):
    """Random pairs of registered shapes in any units, each brought to the size of SURREAL's."""

    def __init__(self, config: ConfigDict) -> None:
        path = Path(config.data.path)
        roles = training, validation = split_held_out(read_collection(path))
        if len(training) < 2:
            raise GaussJaxError(
                f"{path}: holds 2 shapes; two to train on and one to hold out are needed"
            )
        self._stack = np.array(
            [at_surreal_size(m.shape.vertices[m.ground_truth]) for m in training], "f4"
        )
        self.name = (
            f"{path.resolve().name} ({len(training)} shapes, and {len(validation)} held out)"
        )
        self.shapes_per_epoch = config.data.shapes_per_epoch
        self.split = Split(*([member.entry() for member in role] for role in roles))
        self.held_out = (validation + training[:1] * (len(validation) < 2))[:VALIDATION_SHAPES]
        if config.data.resample and not training[0].is_in_vertex_order():
            raise GaussJaxError(f"{path}: data.resample needs shapes with the same vertex order")
        points = config.data.points * (1 if config.data.subsample else 2)
        super().__init__(config, training[0], max(points, SURREAL_POINTS))

    def shapes(
        self, step: int, first: int, count: int, rows: np.ndarray, vertices: Vertices
    ) -> np.ndarray:
        rng = block_stream(self._config.seed, "shapes", step, first)
        pairs = np.array([rng.choice(len(self._stack), 2, replace=False) for _ in range(count)])
        return np.array(
            [
                [at_surreal_size(self._stack[index][own]) for index in pair]
                for pair, own in zip(pairs[rows], vertices, strict=True)
            ]
        )


def pair_batches(config: ConfigDict) -> PairBatches:
    choose("data.noise_on", config.data.noise_on, ("side", "points"))
    choose("data.layout", config.data.layout, ("auto", "surreal"))
    if config.train.batch_size % 2:
        raise GaussJaxError("train.batch_size counts shapes, two to a pair, so it must be even")
    path = Path(config.data.path or "")
    source: PairBatches
    if not config.data.path:
        source = GeneratedPairs(config)
    elif (
        config.data.layout == "surreal"
        or path.name == SURREAL_FILE
        or (path / SURREAL_FILE).exists()
    ):
        source = SurrealPairs(config)
    else:
        source = OwnPairs(config)
    if source.shapes_per_epoch < config.train.batch_size:
        raise GaussJaxError(
            f"train.batch_size exceeds the {source.shapes_per_epoch} training shapes of an epoch"
        )
    return source


def _read_stack(path: Path) -> np.ndarray:
    with reading(path, "SURREAL shapes"):
        stack = np.load(path, mmap_mode="r")
        if stack.ndim != 3 or stack.shape[2] != 3:
            raise GaussJaxError(f"{path}: has shape {stack.shape}; (shapes, points, 3) is needed")
        if not np.isfinite(stack).all():
            raise GaussJaxError(f"{path}: has a NaN or infinite coordinate")
    return stack
