"""The neighbourhoods that the network reads, for training crops and inference windows alike."""

from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import choose
from gauss_jax.geometry.points import search_tree


class Level(NamedTuple):
    """One resolution of the input. The next is a subset of it."""

    points: Any  # (n, 3)
    coordinates: Any  # (n, 3): the points as input features, which training may augment alone
    mask: Any  # (n,), False for padding
    neighbours: Any  # (n, K)
    pooling: Any  # (coarser, K): the neighbours of the points that go on to the next level
    nearest_coarser: Any  # (n,)


def padded(array: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
    if len(array) == size:
        return array
    return np.concatenate(
        [array, np.full((size - len(array), *array.shape[1:]), fill, array.dtype)]
    )


def _padded_indices(indices: np.ndarray, size: int, limit: int) -> np.ndarray:
    """Padding points to many rows: on a GPU, gradients that all land on one row queue up."""
    spread = np.arange(len(indices), size, dtype=np.int32) % limit
    return np.concatenate([indices, np.broadcast_to(spread, (*indices.shape[1:], len(spread))).T])


def centred(
    points: np.ndarray, centre: np.ndarray, origin: np.ndarray, centring: str
) -> np.ndarray:
    """Axes that are not centred get the file's own coordinates back."""
    choose("data.centring", centring, ("xyz", "xy", "none"))
    return (points + np.where([axis in centring for axis in "xyz"], -centre, origin)).astype(
        np.float32
    )


def point_details(offsets: np.ndarray, attributes: np.ndarray, grid: float) -> np.ndarray:
    """What the point head knows of a raw point, beyond its cell."""
    scaled = offsets * np.array([3, 3, 8], np.float32) / np.float32(grid)
    return np.concatenate([scaled, attributes / np.float32(255)], axis=1, dtype=np.float32)


def build_pyramid(points: np.ndarray, size: int, model: ConfigDict, axes: int = 3) -> list[Level]:
    """Levels of shuffled points, each the first part of the one before, padded from `size` down.

    Neighbours are the nearest in the first `axes` coordinates.
    """
    levels, tree = [], search_tree(points[:, :axes])
    for ratio in model.ratios:
        found = np.empty((len(points), model.neighbours), np.int32)
        ranks = 1 + np.arange(model.neighbours) % len(points)  # A tiny cloud repeats its points.
        # Queries in the tree's own order stay in the cache.
        found[tree.indices] = tree.query(points[tree.indices, :axes], ranks.tolist())[1]
        kept, coarser_size = -(-len(points) // ratio), -(-size // ratio)
        tree = search_tree(points[:kept, :axes])
        # The nearest kept point is nearly always among the neighbours.
        nearest = found[np.arange(len(points)), (found < kept).argmax(1)]
        nearest[nearest >= kept] = tree.query(points[nearest >= kept, :axes])[1]
        mask = np.arange(size) < len(points)
        neighbours, nearest = (
            _padded_indices(found, size, size),
            _padded_indices(nearest, size, coarser_size),
        )
        own = padded(points, size)
        arrays = own, own, mask, neighbours, neighbours[:coarser_size], nearest
        levels.append(Level._make(arrays))
        points, size = points[:kept], coarser_size
    nothing = np.zeros(0, np.int32)
    own = padded(points, size)
    last = own, own, np.arange(size) < len(points), nothing, nothing, nothing
    return [*levels, Level._make(last)]
