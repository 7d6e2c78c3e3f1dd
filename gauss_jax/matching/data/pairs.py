"""Batches for the paper's network, from the SURREAL files or from generated bodies."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy.spatial.transform import Rotation

from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.geometry.points import centre_by_density
from gauss_jax.geometry.surface import sample_surface
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.config import GENERATED_BODIES
from gauss_jax.matching.data.body import load_body, skin
from gauss_jax.matching.data.collection import Member, generated_members, stacked_members
from gauss_jax.matching.data.poses import draw_bodies
from gauss_jax.matching.pair_model import SURREAL_SCALE
from gauss_jax.training.task import Batch, random_stream

VALIDATION_SHAPES = 16


class ShapeSource(NamedTuple):
    name: str
    shapes_per_epoch: int
    draw: Callable[[int], np.ndarray]  # A step's shapes, (batch, vertices, 3), in SURREAL's units.
    faces: np.ndarray | None
    held_out: list[Member]  # In metres, like every evaluation set.


def shape_source(config: ConfigDict) -> ShapeSource:
    choose("data.noise_on", config.data.noise_on, ("side", "points"))
    if config.train.batch_size % 2:
        raise GaussJaxError("train.batch_size counts shapes, two to a pair, so it must be even")
    source = _surreal(config) if config.data.path else _generated(config)
    if source.shapes_per_epoch < config.train.batch_size:
        raise GaussJaxError(
            f"train.batch_size exceeds the {source.shapes_per_epoch} training shapes"
        )
    return source


def _generated(config: ConfigDict) -> ShapeSource:
    body = load_body(coarse=True)

    def draw(step: int) -> np.ndarray:
        # Two draws, because one draw holds each pose twice, once mirrored.
        rng, pairs = random_stream(config.seed, "shapes", step), config.train.batch_size // 2
        sides = [skin(body, *draw_bodies(rng, pairs)) for _ in range(2)]
        return np.stack(sides, axis=1).reshape(2 * pairs, -1, 3) * SURREAL_SCALE

    held_out = generated_members("validation", VALIDATION_SHAPES)
    return ShapeSource(GENERATED_BODIES, config.data.shapes_per_epoch, draw, body.faces, held_out)


def _surreal(config: ConfigDict) -> ShapeSource:
    path = Path(config.data.path)
    training = _read_stack(path / "12k_shapes_train.npy" if path.is_dir() else path)
    folder = path if path.is_dir() else path.parent
    template, test = folder / "12ktemplate.ply", folder / "12k_shapes_test.npy"
    faces = read_shape(template).faces if template.exists() else None
    if config.data.resample and faces is None:
        raise GaussJaxError(f"{template}: is missing, and data.resample needs its faces")
    if test.exists():
        validation = _read_stack(test)[:VALIDATION_SHAPES]
    else:
        held = min(VALIDATION_SHAPES, max(2, len(training) // 8))
        training, validation = training[:-held], training[-held:]
    count, size = min(len(training), config.data.shapes_per_epoch), config.train.batch_size

    def draw(step: int) -> np.ndarray:
        epoch, position = divmod(step, count // size)
        order = random_stream(config.seed, "epoch", epoch).permutation(count)
        return training[order[position * size : (position + 1) * size]]

    held_out = stacked_members(validation / SURREAL_SCALE, faces, test)
    return ShapeSource(f"SURREAL files ({count} shapes)", count, draw, faces, held_out)


def _read_stack(path: Path) -> np.ndarray:
    with reading(path, "SURREAL shapes"):
        stack = np.load(path, mmap_mode="r")
        if stack.ndim != 3 or stack.shape[2] != 3:
            raise GaussJaxError(f"{path}: has shape {stack.shape}; (shapes, points, 3) is needed")
        if not np.isfinite(stack).all():
            raise GaussJaxError(f"{path}: has a NaN or infinite coordinate")
    return stack


def paper_rotation(rng: np.random.Generator) -> np.ndarray:
    """One of five with equal chance: about x, y and z in turn; about one of them; or none."""
    axes = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])[rng.integers(5)]
    return Rotation.from_euler("xyz", rng.uniform(0, 2 * np.pi, 3) * axes).as_matrix()


def pair_batch(config: ConfigDict, source: ShapeSource, step: int) -> Batch:
    """Row i of `x_target` is where point i of `x` lies on `y`, and the reverse."""
    rng, settings = random_stream(config.seed, "augment", step), config.data
    shapes = source.draw(step).astype(np.float64)
    pairs = shapes.reshape(-1, 2, *shapes.shape[1:])
    if settings.resample and source.faces is not None:
        samplers = [sample_surface(pair[0], source.faces, settings.points, rng) for pair in pairs]
        pairs = np.array(
            [[take @ x, take @ y] for take, (x, y) in zip(samplers, pairs, strict=True)]
        )
    if settings.rotate:
        pairs = np.array([[shape @ paper_rotation(rng).T for shape in pair] for pair in pairs])
    pairs = np.array([[centre_by_density(shape) for shape in pair] for pair in pairs])
    if settings.noise:
        chosen = (1, 2, 1, 1) if settings.noise_on == "side" else (*pairs.shape[:3], 1)
        pairs += (rng.random(chosen) < 0.5) * rng.normal(0, settings.noise, pairs.shape)

    x, y = pairs.astype(np.float32).swapaxes(0, 1)
    every = np.tile(np.arange(x.shape[1]), (len(x), 1))
    x_order = rng.permuted(every, axis=1)[:, : settings.points]
    y_order, rows = rng.permuted(x_order, axis=1), np.arange(len(x))[:, None]
    return {
        "x": x[rows, x_order],
        "x_target": y[rows, x_order],
        "y": y[rows, y_order],
        "y_target": x[rows, y_order],
    }
