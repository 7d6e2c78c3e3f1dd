"""Which tiles adjoin, from their headers alone, and which are labelled together."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.changes import file_state
from gauss_jax.io.las.layout import LasFile
from gauss_jax.io.points import LAS_SUFFIXES, file_crs, file_units

WIDEST_GAP = 5.0  # Metres between tiles that adjoin.
MOST_OVERLAP = 0.4  # Of the shorter side. Buffers stay below it, and a second date does not.
SHARED_EDGE = 0.002  # An overlap this small is the rounding of a border.
LOCAL = 10_000  # Without a CRS, coordinates this small are a cloud's own.
BLOCK_POINTS = 4_000_000  # Small tiles go together, or their context would outweigh them.
BYTES_PER_POINT = 30  # For the progress bar, where no header gives the count.


class Tile(NamedTuple):
    name: str
    source: Path
    target: Path
    points: int
    box: np.ndarray | None = None  # The least and the largest x, y and z in metres, if placed.
    crs: str = ""
    metres: float = 1  # In a unit of x, with the map's scale.


def read_tile(
    name: str, source: Path, target: Path, units: str | None, crs: str | None = None
) -> Tile:
    """One that cannot be read stands alone, and is refused when its turn comes."""
    lone = Tile(name, source, target, sum(file_state(source)[:1]) // BYTES_PER_POINT)
    if source.suffix.lower() not in LAS_SUFFIXES:
        return lone
    try:
        metres, file = file_units(source, units, crs=crs).metres, LasFile(source)
    except GaussJaxError:
        return lone
    try:
        map_name = file_crs(source, units, crs).name
    except GaussJaxError:  # With --units, labels need none.
        map_name = ""
    box = np.sort(file.box * metres, axis=0)
    is_placed = file.count and (box[1, :2] > box[0, :2]).all() and np.isfinite(box).all()
    is_placed = is_placed and (map_name or np.abs(box[:, :2]).max() > LOCAL)
    return Tile(
        name, source, target, file.count, box if is_placed else None, map_name, round(metres[0], 4)
    )


def neighbours(tiles: list[Tile]) -> list[list[int]]:
    """For each tile, those that adjoin it. Of two dates of a neighbour, it takes the one that is
    named most like itself, if that one does the same; or neither."""
    touching: list[set[int]] = [set() for _ in tiles]
    twins: list[set[int]] = [set() for _ in tiles]
    for first, second, overlap in _close_pairs(tiles):
        found = twins if overlap > MOST_OVERLAP else touching
        found[first].add(second)
        found[second].add(first)

    def likeness(own: int, other: int) -> float:
        return difflib.SequenceMatcher(None, tiles[own].name, tiles[other].name).ratio()

    def prefers(own: int, other: int) -> bool:
        return all(
            likeness(own, other) > likeness(own, rival) for rival in twins[other] & touching[own]
        )

    return [
        sorted(o for o in others if prefers(k, o) and prefers(o, k))
        for k, others in enumerate(touching)
    ]


def _close_pairs(tiles: list[Tile]) -> Iterator[tuple[int, int, float]]:
    """Pairs in one CRS whose boxes nearly touch, and the share of a side that they overlap."""
    placed = np.array([k for k, tile in enumerate(tiles) if tile.box is not None])
    if not len(placed):
        return
    low, high = np.array([tiles[k].box for k in placed]).swapaxes(0, 1)
    middles, sides = (low + high)[:, :2] / 2, (high - low)[:, :2]
    # The larger of two tiles finds the other.
    near = KDTree(middles).query_ball_point(middles, sides.max(1) + WIDEST_GAP, np.inf)
    first, second = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near)
    shared = np.minimum(high[first], high[second]) - np.maximum(low[first], low[second])
    overlaps = (shared[:, :2].clip(0) / np.minimum(sides[first], sides[second])).min(1)
    is_close = (first != second) & (shared[:, :2] > -WIDEST_GAP).all(1)
    is_close &= (shared[:, 2] > -WIDEST_GAP) | (overlaps > MOST_OVERLAP)
    for own, other, overlap in zip(
        placed[first[is_close]], placed[second[is_close]], overlaps[is_close], strict=True
    ):
        if (tiles[own].crs, tiles[own].metres) == (tiles[other].crs, tiles[other].metres):
            yield int(own), int(other), float(overlap)


def surveys(adjoining: list[list[int]]) -> list[np.ndarray]:
    """The sets of tiles that hang together."""
    starts = np.repeat(np.arange(len(adjoining)), list(map(len, adjoining)))
    ends = np.array([other for others in adjoining for other in others], int)
    links = coo_array((np.ones(len(ends)), (starts, ends)), (len(adjoining),) * 2)
    numbers = csgraph.connected_components(links, directed=False)[1]
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def blocks(tiles: list[Tile], members: np.ndarray) -> Iterator[list[int]]:
    """Compact groups of a survey's tiles, in an order that keeps neighbours close in time."""
    if len(members) == 1:
        yield members.tolist()
        return
    boxes = np.array([tiles[k].box for k in members])[..., :2]
    is_small = sum(tiles[k].points for k in members) <= BLOCK_POINTS
    # Where tiles overlap, the points of one are a buffer or another date, and no part of the other.
    if is_small and not any(p[2] > SHARED_EDGE for p in _close_pairs([tiles[k] for k in members])):
        yield sorted(members.tolist())
        return
    middles = boxes.mean(1)
    along = middles[:, np.ptp(middles, axis=0).argmax()]
    order = np.argsort(along, kind="stable")
    # Near the middle, but between two rows of tiles rather than through one.
    steps, places = np.diff(along[order]), np.arange(1, len(members))
    cut = places[np.argmax(steps * np.minimum(places, len(members) - places))]
    for part in np.split(members[order], [cut]):
        yield from blocks(tiles, part)


def within_reach(
    tiles: list[Tile], adjoining: list[list[int]], start: int, reach: float
) -> set[int]:
    """The tiles of the same survey that are this near to one, itself included."""
    found, queue, own = {start}, [start], tiles[start].box
    for other in (other for k in queue for other in adjoining[k] if other not in found):
        box = tiles[other].box
        assert own is not None and box is not None
        if max(*(box[0, :2] - own[1, :2]), *(own[0, :2] - box[1, :2])) < reach:
            found.add(other)
            queue.append(other)
    return found
