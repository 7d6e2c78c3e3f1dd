"""Batches for the paper's network, from the SURREAL files or from generated bodies."""

from abc import abstractmethod
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.bodies.body import load_body, skin
from gauss_jax.bodies.poses import draw_bodies
from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.geometry.points import centre_by_density
from gauss_jax.geometry.surface import sample_surface
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.data.collection import (
    GENERATED_BODIES,
    Member,
    generated_members,
    stacked_members,
)
from gauss_jax.matching.data.turns import training_rotation
from gauss_jax.randomness import random_stream
from gauss_jax.training.source import Batch, BlockSource, block_stream
from gauss_jax.training.split import Split, files_digest

SURREAL_SCALE = 0.741  # The training set's units per metre.
SURREAL_RADIUS = 0.37  # The RMS radius of a standing adult, in those units.
VALIDATION_SHAPES = 16


class PairBatches(BlockSource):
    """Row i of `x_target` is where point i of `x` lies on `y`, and the reverse."""

    name: str
    shapes_per_epoch: int
    faces: np.ndarray | None
    held_out: list[Member]  # In metres, like every evaluation set.
    split: Split | None = None

    def __init__(self, config: ConfigDict) -> None:
        self._seed, self._settings = config.seed, config.data
        self.size = config.train.batch_size // 2

    @abstractmethod
    def shapes(self, step: int, first: int, count: int, rows: np.ndarray) -> np.ndarray:
        """The pairs of `block`, as (rows, 2, vertices, 3) in SURREAL's units."""

    def block(self, step: int, first: int, count: int, rows: np.ndarray) -> Batch:
        rng, settings = block_stream(self._seed, "augment", step, first), self._settings
        pairs = self.shapes(step, first, count, rows).astype(np.float64)
        if settings.resample and self.faces is not None:
            streams = (random_stream(self._seed, "resample", step, first + row) for row in rows)
            samplers = [
                sample_surface(x, self.faces, max(settings.points, len(x)), own)
                for (x, _), own in zip(pairs, streams, strict=True)
            ]
            pairs = np.array(
                [[take @ x, take @ y] for take, (x, y) in zip(samplers, pairs, strict=True)]
            )
        if settings.rotate:
            turns = np.array([[training_rotation(rng).T for _ in "xy"] for _ in range(count)])
            pairs = pairs @ turns[rows]
        pairs = np.array([[centre_by_density(shape) for shape in pair] for pair in pairs])
        whole = (count, *pairs.shape[1:])
        if settings.noise:
            chosen = (1, 2, 1, 1) if settings.noise_on == "side" else (*whole[:3], 1)
            pairs += ((rng.random(chosen) < 0.5) * rng.normal(0, settings.noise, whole))[rows]

        x, y = pairs.astype(np.float32).swapaxes(0, 1)
        every = np.tile(np.arange(x.shape[1]), (count, 1))
        # Each shape keeps points of its own, as it must wherever the true map is unknown.
        shuffled, own = rng.permuted(every, axis=1), np.arange(len(x))[:, None]
        x_order = shuffled[rows, : settings.points]
        y_order = rng.permuted(shuffled, axis=1)[rows, : settings.points]
        return {
            "x": x[own, x_order],
            "x_target": y[own, x_order],
            "y": y[own, y_order],
            "y_target": x[own, y_order],
        }


class GeneratedPairs(PairBatches):
    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.name, self.shapes_per_epoch = GENERATED_BODIES, config.data.shapes_per_epoch
        self.faces = load_body(coarse=True).faces
        self.held_out = generated_members("validation", VALIDATION_SHAPES)

    def shapes(self, step: int, first: int, count: int, rows: np.ndarray) -> np.ndarray:
        # Two draws, because one draw holds each pose twice, once mirrored.
        rng, body = block_stream(self._seed, "shapes", step, first), load_body(coarse=True)
        sides = [draw_bodies(rng, count) for _ in "xy"]
        # One at a time, since the rounding of a product depends on how many rows it has.
        pairs = [[skin(body, shapes[row], poses[row]) for shapes, poses in sides] for row in rows]
        return np.array(pairs) * SURREAL_SCALE


class SurrealPairs(PairBatches):
    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        path = Path(config.data.path)
        self._file = path / "12k_shapes_train.npy" if path.is_dir() else path
        training, folder = _read_stack(self._file), self._file.parent
        template, test = folder / "12ktemplate.ply", folder / "12k_shapes_test.npy"
        self.faces = read_shape(template).faces if template.exists() else None
        if config.data.resample and self.faces is None:
            raise GaussJaxError(f"{template}: is missing, and data.resample needs its faces")
        if test.exists():
            validation = _read_stack(test)[:VALIDATION_SHAPES]
        else:
            held = min(VALIDATION_SHAPES, max(2, len(training) // 8))
            training, validation = training[:-held], training[-held:]
        self.shapes_per_epoch = min(len(training), config.data.shapes_per_epoch)
        self.name = f"SURREAL files ({self.shapes_per_epoch} shapes)"
        roles = [self._file], [test] * test.exists()
        self.split = Split(*([(f.name, files_digest([f])) for f in files] for files in roles))
        self.held_out = stacked_members(validation / SURREAL_SCALE, self.faces, test)

    def shapes(self, step: int, first: int, count: int, rows: np.ndarray) -> np.ndarray:
        epoch, position = divmod(step, self.shapes_per_epoch // (2 * self.size))
        order = random_stream(self._seed, "epoch", epoch).permutation(self.shapes_per_epoch)
        pairs = position * self.size + first + rows
        return np.load(self._file, mmap_mode="r")[order[2 * pairs[:, None] + np.arange(2)]]


def pair_batches(config: ConfigDict) -> PairBatches:
    choose("data.noise_on", config.data.noise_on, ("side", "points"))
    if config.train.batch_size % 2:
        raise GaussJaxError("train.batch_size counts shapes, two to a pair, so it must be even")
    source = SurrealPairs(config) if config.data.path else GeneratedPairs(config)
    if source.shapes_per_epoch < config.train.batch_size:
        raise GaussJaxError(
            f"train.batch_size exceeds the {source.shapes_per_epoch} training shapes"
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
