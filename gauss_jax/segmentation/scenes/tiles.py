"""Real tiles with their terrain taken out, and the patches and objects that are cut from them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gauss_jax.io.asprs import (
    BUILDING,
    GROUND,
    HIGH,
    LOW,
    NOISE,
    OTHER,
    WATER,
    is_vegetation,
    vegetation_class,
)
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.scenes.rows import (
    ROW,
    heading,
    is_solid,
    is_terrain,
    joined,
    log_uniform,
    only,
)
from gauss_jax.segmentation.tiling.detrending import HeightField, filled, sampled
from gauss_jax.segmentation.tiling.dtm import points_per_square_metre

TILE_POINTS = 1_000_000  # Held in memory: of a larger file, one square.
DENSE = 5  # Points/m². Objects are only cut from denser tiles.
WIDEST_PIECE = 40  # A longer row of houses is cut, so that it steps down a hill.
HEIGHT_SLACK = 0.15  # By which a vegetation class may disagree with its height.
HALF_SIDES = {BUILDING: (1.3, 12), OTHER: (2, 4), LOW: (1, 12)}  # Of cut objects, or else
PLANT_HALF_SIDES = (0.6, 7)
LEAST_HEIGHTS = {OTHER: 0.4, BUILDING: 2}  # Of a point around which such an object is cut.


class SourceTile(NamedTuple):
    """z is above smoothed terrain, which keeps kerbs and ditches. Rows are shuffled."""

    rows: np.ndarray
    density: float
    appeal: float  # High if much stands on it, and that is labelled exactly.
    seeds: dict[int, np.ndarray]  # By class, the rows around which an object can be cut.


def read_tile(cloud: Cloud, noise_labels: list[int]) -> SourceTile | None:
    """None for a cloud with too little ground."""
    rows = _central_rows(cloud, [*NOISE, *noise_labels])
    if np.count_nonzero(rows["label"] == GROUND) < 100:
        return None
    density = points_per_square_metre([rows["xy"]])
    pixel = max(0.5, 2 / density**0.5)
    rows["height"] = rows["z"] - _ground(rows, pixel, 0.5)(rows["xy"])
    rows["to_anchor"] = _to_anchors(rows, max(1.0, pixel))
    rows["z"] -= _ground(rows, 4 * pixel, 2.5)(rows["xy"] + rows["to_anchor"])
    rows = only(rows, rows["label"] != WATER)  # It would not stay level.
    if density > DENSE:  # Some tiles call all vegetation high.
        bounds = (vegetation_class(rows["height"] + sign * HEIGHT_SLACK) for sign in (-1, 1))
        rows["label"] = np.where(
            is_vegetation(rows["label"]), np.clip(rows["label"], *bounds), rows["label"]
        )
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    seeds = {
        code: np.flatnonzero(
            (rows["label"] == code) & (rows["height"] > LEAST_HEIGHTS.get(code, 0))
        )
        for code in range(OTHER, BUILDING + 1)
    }
    standing, built = np.mean(rows["height"] > 0.5), np.mean(rows["label"] == BUILDING)
    exact = np.mean(rows["label"] <= max(NOISE))
    return SourceTile(rows, density, exact * (standing + 2 * built + 0.01) ** 0.5, seeds)


def _central_rows(cloud: Cloud, left_out: list[int]) -> np.ndarray:
    rows, centre = np.zeros(0, ROW), None
    for points in (chunk for chunk in cloud.read() if len(chunk.xyz)):
        centre = np.median(points.xyz, axis=0) if centre is None else centre
        new = np.zeros(len(points.xyz), ROW)
        new["xy"], new["z"] = points.xyz[:, :2] - centre[:2], points.xyz[:, 2] - centre[2]
        new["label"] = points.labels
        new["returns"] = 1 if points.returns is None else points.returns
        is_kept = (new["label"] >= 0) & ~np.isin(new["label"], left_out)
        rows = joined(
            rows, only(new, is_kept if points.is_noise is None else is_kept & ~points.is_noise)
        )
        if len(rows) > TILE_POINTS:
            rows = rows.take(np.argsort(np.abs(rows["xy"]).max(1), kind="stable")[:TILE_POINTS])
    return rows


def _ground(rows: np.ndarray, pixel: float, smoothing: float) -> HeightField:
    """The mean height of the terrain's points in each pixel, smoothed."""
    ground = only(rows, is_terrain(rows))
    low = ground["xy"].min(0)
    cells = tuple(((ground["xy"] - low) // pixel).astype(int).T)
    totals, counts = np.zeros((2, *(axis.max() + 1 for axis in cells)))
    np.add.at(totals, cells, ground["z"].astype(float))
    np.add.at(counts, cells, 1.0)
    raster = ndimage.gaussian_filter(filled(totals / counts.clip(1), counts == 0), smoothing)
    return lambda xy: sampled(raster, (xy - low).T / pixel - 0.5)


def _to_anchors(rows: np.ndarray, pixel: float) -> np.ndarray:
    """From each point of a building or bridge to the middle of its piece."""
    offsets, solid = np.zeros((len(rows), 2)), is_solid(rows)
    if solid.any():
        xy = rows["xy"][solid] - rows["xy"][solid].min(0)
        pixels = tuple((xy // pixel).astype(int).T)
        raster = np.zeros([axis.max() + 1 for axis in pixels], bool)
        raster[pixels] = True
        names = np.column_stack([ndimage.label(raster)[0][pixels], xy // WIDEST_PIECE])
        pieces = np.unique(names @ [1e6, 1e3, 1], return_inverse=True)[1]
        middles = np.stack([np.bincount(pieces, axis) / np.bincount(pieces) for axis in xy.T], 1)
        offsets[solid] = middles[pieces] - xy
    return offsets


def choose_tile(tiles: list[SourceTile], rng: np.random.Generator) -> SourceTile:
    appeal = np.array([tile.appeal for tile in tiles])
    return tiles[rng.choice(len(tiles), p=appeal / appeal.sum())]


def mosaic(
    tiles: list[SourceTile], side: float, density: float, rng: np.random.Generator
) -> np.ndarray:
    """A square around the origin, of patches from these tiles, thinned to the density."""
    smallest = min(np.ptp(tile.rows["xy"][:1000], axis=0).min() for tile in tiles)
    count = int(np.clip(np.ceil(side / max(smallest, 1) / 1.05), 2, 10))
    middles = side * ((np.arange(count) + 0.5) / count - 0.5)
    patches = []
    for place in np.stack(np.meshgrid(middles, middles), -1).reshape(-1, 2):
        patches.append(_patch(tiles[rng.integers(len(tiles))], side / count, density, rng))
        patches[-1]["xy"] += place
    return joined(*patches)


def _patch(tile: SourceTile, side: float, density: float, rng: np.random.Generator) -> np.ndarray:
    """A square of the tile, mirrored and widened, with all that is tall made taller or lower."""
    count = int(np.clip(len(tile.rows) * 1.2 * density / tile.density, 1, len(tile.rows)))
    rows = tile.rows[(start := rng.integers(len(tile.rows) - count + 1)) : start + count]
    scale, some = rng.uniform(1.05, 1.2, 2).astype(np.float32), rows[:1000]
    low, high = some["xy"].min(0) + side / 2 / scale, some["xy"].max(0) - side / 2 / scale
    centre = np.clip(some["xy"][np.argmax(rng.random(len(some)) + (some["height"] > 1))], low, high)
    inside = [
        np.abs(rows["xy"][:, axis] - centre[axis]) < side / 2 / scale[axis] for axis in (0, 1)
    ]
    rows = only(rows, inside[0] & inside[1])
    turn = (np.diag(scale * rng.choice([-1, 1], 2)))[:, rng.permutation(2)]
    rows["xy"], rows["to_anchor"] = (rows["xy"] - centre) @ turn, rows["to_anchor"] @ turn
    rows["z"] += rng.uniform(-0.5, 0.6) * np.maximum(rows["z"] - 2, 0) * (rows["height"] > 1)
    return rows


def cut_object(
    tile: SourceTile, label: int, density: float, rng: np.random.Generator
) -> np.ndarray:
    """What stands around a random point of this class, resized, with z above the ground."""
    seed = tile.rows[rng.choice(tile.seeds[label])]
    half_sides = np.array(
        [log_uniform(rng, *HALF_SIDES.get(label, PLANT_HALF_SIDES)) for _ in "xy"]
    )
    is_plant = is_vegetation(label)
    rows = tile.rows[: int(len(tile.rows) * min(1, density / tile.density))]
    rows = only(rows, np.abs(rows["xy"][:, 0] - seed["xy"][0]) < 1.5 * half_sides.max())
    xy = (rows["xy"] - seed["xy"]) @ heading(rng)
    reach = np.linalg.norm(xy / half_sides, 2 if is_plant else np.inf, axis=1)
    inside = (
        (reach < 1) & (rows["label"] <= label) & (rows["label"] >= (LOW if is_plant else label))
    )
    rows, xy, reach = only(rows, inside), xy[inside], reach[inside]
    if label == BUILDING:
        gable = rng.uniform(0, 0.8) * (rng.random() < 0.4) * (half_sides[0] - np.abs(xy[:, 0]))
        rows["z"] *= (log_uniform(rng, 2.2, 16) + gable.clip(max=5)) / max(seed["z"], 2)
    elif is_plant:
        dome = (1 - reach**2) ** rng.uniform(0, 0.3)
        rows["z"] = rows["height"] * dome * rng.uniform(0.25 if label == HIGH else 0.7, 1.4)
        rows["label"] = vegetation_class(rows["z"])
    else:
        rows["z"] = rows["height"] * rng.uniform(0.85, 1.3)
    rows["xy"], rows["height"] = xy @ heading(rng) * rng.uniform(0.85, 1.2), rows["z"]
    rows["to_anchor"] = -rows["xy"] * (label == BUILDING)
    return only(rows, rows["z"] > 0.05)
