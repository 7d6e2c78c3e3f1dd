"""Cover a cloud with overlapping windows, so that every point is well inside one of them."""

import math
from collections.abc import Iterator

import numpy as np

CORE_SHARE = 0.75


def window_size(count: int, crop_points: int, most_crops: int) -> int:
    """One of three sizes, since each is compiled on its own."""
    sizes = [crop_points * crops for crops in (1, math.isqrt(most_crops), most_crops)]
    return next((size for size in sizes if size >= count), sizes[-1])


def cover(
    points: np.ndarray, wanted: np.ndarray, size: int, core_share: float = CORE_SHARE
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs (core, context) of indices, at most `size` together. The cores partition `wanted`."""
    core, context = np.flatnonzero(wanted), np.flatnonzero(~wanted)
    parts = 1 if len(points) <= size else math.ceil(len(core) / (core_share * size))
    if len(core):
        yield from _split(
            np.ascontiguousarray(points.T), core, context, min(parts, len(core)), size
        )


def _split(
    points: np.ndarray, core: np.ndarray, context: np.ndarray, parts: int, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`points` has a row for each axis."""
    axes = points.take(core, axis=1)
    low, high = axes.min(1), axes.max(1)
    # A border of the same width holds more points around a larger core.
    room = size - len(core) if parts == 1 else int(size * math.sqrt(parts))
    if len(context) > room:
        around = points.take(context, axis=1)
        outside = np.maximum(np.maximum(low[:, None] - around, around - high[:, None]), 0)
        context = context[np.argpartition(np.square(outside).sum(0), room)[:room]]
    if parts == 1:
        yield core, context
        return
    cut = len(core) * (parts // 2) // parts
    first, second = np.split(core[np.argpartition(axes[np.argmax(high - low)], cut)], [cut])
    yield from _split(points, first, np.concatenate([second, context]), parts // 2, size)
    yield from _split(points, second, np.concatenate([first, context]), parts - parts // 2, size)
