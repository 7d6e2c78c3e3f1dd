"""New airborne scenes from pieces of the training tiles, which must have ASPRS codes.

A few tiles hold a few dozen buildings, and a network soon knows each by heart. A remixed scene is
four patches of tiles side by side, on new terrain, with objects from other tiles set down on it.
"""

import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.io.points import Points
from gauss_jax.segmentation.data.asprs import (
    BUILDING,
    GROUND,
    HIGH,
    LOW,
    MEDIUM,
    OTHER,
    is_vegetation,
    vegetation_class,
)
from gauss_jax.segmentation.data.sources import Cloud, without_ignored
from gauss_jax.segmentation.data.terrain import Surface, surface_through
from gauss_jax.training.task import random_stream

DENSE, DENSEST = 5, 40  # Points/m². Objects are only cut from dense tiles.
MOST_TILES, TILE_POINTS = 32, 300_000  # Held in memory: of a larger file, one square.
OBJECTS = {BUILDING: 14, OTHER: 40, LOW: 20, MEDIUM: 30, HIGH: 20}  # At most, in a scene.
# z is above smoothed terrain, which keeps kerbs and ditches; height is above the very ground.
_ROW = np.dtype(
    [("xy", "f4", 2), ("z", "f4"), ("height", "f4"), ("label", "i4"), ("returns", "u1", 2)]
)


class Tile(NamedTuple):
    rows: np.ndarray
    density: float
    appeal: float  # High if most points are labelled, and many of them are not ground.


def remixed_clouds(clouds: list[Cloud], data: ConfigDict) -> list[Cloud]:
    if data.remixes and data.attributes == "rgb":
        raise GaussJaxError("remixed scenes have no colours; set data.remixes=0")
    chosen = np.sort(random_stream(0, "tiles").permutation(len(clouds))[:MOST_TILES])
    clouds, lock = [clouds[index] for index in chosen], threading.Lock()
    read_tiles = functools.cache(lambda: [*filter(None, map(_read_tile, clouds))])

    def read(index: int) -> Iterator[Points]:
        with lock:
            tiles = read_tiles()
        if not tiles:
            raise GaussJaxError("data.remixes needs tiles with ground, class 2; or set it to 0")
        rng = random_stream(0, "remix", index)
        yield without_ignored(remix([tiles[k] for k in rng.permutation(len(tiles))], rng), data, "")

    code = [Path(__file__).with_name(name) for name in ("remix.py", "asprs.py", "terrain.py")]
    files = (*(file for cloud in clouds for file in cloud.files), *code)  # These key the cache.
    return [Cloud(f"remix {k}", files, functools.partial(read, k)) for k in range(data.remixes)]


def _read_tile(cloud: Cloud) -> Tile | None:
    rows, centre = np.zeros(0, _ROW), None
    for points in (chunk for chunk in cloud.read() if len(chunk.xyz)):
        centre = np.median(points.xyz, axis=0) if centre is None else centre
        new = np.zeros(len(points.xyz), _ROW)
        new["xy"], new["z"] = points.xyz[:, :2] - centre[:2], points.xyz[:, 2] - centre[2]
        new["label"], new["returns"] = (
            points.labels,
            1 if points.returns is None else points.returns,
        )
        rows = np.concatenate([rows, new if points.is_noise is None else new[~points.is_noise]])
        rows = rows[np.argsort(np.abs(rows["xy"]).max(1), kind="stable")[:TILE_POINTS]]
    if np.count_nonzero(rows["label"] == GROUND) < 100:
        return None
    density = len(rows) / 16 / len(np.unique(rows["xy"] // 4 @ np.array([1e6, 1])))
    rows = rows[np.random.default_rng(0).random(len(rows)) < DENSEST / density]
    pixel = max(0.5, 2 / density**0.5)
    rows["height"] = rows["z"] - _ground(rows, pixel, 0.5)(rows["xy"])
    rows["z"] -= _ground(rows, 4 * pixel, 2.5)(rows["xy"])
    if density > DENSE:  # Some tiles call all vegetation high.
        bounds = (vegetation_class(rows["height"] + margin) for margin in (-0.15, 0.15))
        rows["label"] = np.where(
            is_vegetation(rows["label"]), np.clip(rows["label"], *bounds), rows["label"]
        )
    standing = np.mean(_is_standing(rows))
    labelled = standing + np.mean(rows["label"] == GROUND)
    return Tile(rows, density, labelled**2 * (standing + 0.01) ** 0.5)


def _is_standing(rows: np.ndarray) -> np.ndarray:
    return np.isin(rows["label"], (OTHER, LOW, MEDIUM, HIGH, BUILDING))


def _ground(rows: np.ndarray, pixel: float, smoothing: float) -> Surface:
    points = np.column_stack([rows["xy"], rows["z"]])[rows["label"] == GROUND]
    xy = points[:, :2] if len(points) else rows["xy"]
    surface = surface_through([points], xy.min(0), xy.max(0), pixel, smoothing)
    return surface or (lambda xy: np.zeros(len(xy)))


def remix(tiles: list[Tile], rng: np.random.Generator) -> Points:
    """The first tile decides whether the scene is dense or sparse."""
    is_dense = tiles[0].density > DENSE
    tiles = [tile for tile in tiles if (tile.density > DENSE) == is_dense]
    side = 50 if is_dense else 200
    corners = side / 2 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
    base = np.concatenate([_patch(tiles, side, corner, rng) for corner in corners])
    level, hills = _ground(base, side / 100, 0.5), _hills(rng)
    base["z"] += hills(base["xy"])
    parts = [base]
    for label, most in OBJECTS.items() if is_dense else ():
        donors = [tile.rows for tile in tiles if _is_typical(tile.rows, label).sum() > 300]
        for _ in range(rng.integers(most + 1) if donors else 0):
            piece = _object(donors[rng.integers(len(donors))], label, rng)
            place = rng.uniform(-0.9 * side, 0.9 * side, (1, 2))
            piece["xy"] += place
            ground = level(piece["xy"]) + hills(piece["xy"])
            # A building stays level on a slope; other things follow the ground.
            piece["z"] += level(place) + hills(place) if label == BUILDING else ground
            parts.append(piece[piece["z"] > ground + (1 if label == BUILDING else 0.05)])
    rows = _visible(parts, rng) if is_dense else base
    xyz = np.column_stack([rows["xy"], rows["z"]]).astype(float)
    xyz[:, 2] += rng.normal(0, rng.uniform(0, 0.03) * (rng.random() < 0.25), len(xyz))
    xyz = xyz @ turn_about_z(rng.uniform(0, 2 * np.pi))
    return Points(xyz, rows["label"], returns=rows["returns"])


def _patch(
    tiles: list[Tile], side: float, place: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A square from one of the tiles, with all that is tall made taller or lower."""
    appeal = np.array([tile.appeal for tile in tiles])
    rows = tiles[rng.choice(len(tiles), p=appeal / appeal.sum())].rows
    xy = rows["xy"] * rng.uniform(1, 1.2, 2)
    centre = xy[np.argmax(rng.random(len(rows)) + _is_standing(rows))]
    xy -= np.clip(centre, xy.min(0) + side / 2, xy.max(0) - side / 2)
    inside = (np.abs(xy) < side / 2).all(1)
    rows = rows[inside]
    rows["xy"] = xy[inside][:, rng.permutation(2)] * rng.choice([-1, 1], 2) + place
    rows["z"] += rng.uniform(-0.6, 0.6) * np.maximum(rows["z"] - 2, 0) * (rows["height"] > 1)
    return rows


def _hills(rng: np.random.Generator) -> Surface:
    """Waves and terraces; half of all scenes stay flat."""
    angles, phases = rng.uniform(0, 2 * np.pi, (2, 8))
    waves = np.stack([np.cos(angles), np.sin(angles)]) * 2 * np.pi / rng.uniform(30, 400, 8)
    slope = rng.uniform(0.02, 0.3) * (rng.random() < 0.5)
    heights = slope / np.linalg.norm(waves, axis=0)
    terrace, sharpness = rng.uniform(0, 2) * (rng.random() < 0.4), rng.uniform(3, 30)

    def height(xy: np.ndarray) -> np.ndarray:
        swell = np.sin(xy @ waves + phases)
        return swell @ heights + terrace * np.tanh(sharpness * (swell[:, 0] + swell[:, 1]))

    return height


def _is_typical(rows: np.ndarray, label: int) -> np.ndarray:
    return (rows["label"] == label) & (rows["height"] > {OTHER: 0.4, BUILDING: 2}.get(label, 0))


def _object(rows: np.ndarray, label: int, rng: np.random.Generator) -> np.ndarray:
    """What stands around a random point of this class, resized, with z above the ground."""
    seed = rows[rng.choice(np.flatnonzero(_is_typical(rows, label)))]
    smallest, largest = {BUILDING: (1.3, 14), OTHER: (2, 4), LOW: (1, 12)}.get(label, (0.6, 7))
    half_sides = np.exp(rng.uniform(np.log(smallest), np.log(largest), 2))
    is_plant = is_vegetation(label)
    rows = rows[
        is_vegetation(rows["label"]) & (rows["label"] <= label)
        if is_plant
        else rows["label"] == label
    ]
    xy = (rows["xy"] - seed["xy"]) @ turn_about_z(rng.uniform(0, 2 * np.pi))[:2, :2]
    reach = np.linalg.norm(xy / half_sides, 2 if is_plant else np.inf, axis=1)
    rows, xy, reach = rows[reach < 1], xy[reach < 1], reach[reach < 1]
    if label == BUILDING:
        eaves = np.exp(rng.uniform(np.log(2.2), np.log(16)))
        gable = rng.uniform(0, 0.8) * (rng.random() < 0.4) * (half_sides[0] - np.abs(xy[:, 0]))
        rows["z"] *= (eaves + gable.clip(max=5)) / max(seed["z"], 2)
    elif is_plant:
        dome = (1 - reach**2) ** rng.uniform(0, 0.3)
        rows["z"] = rows["height"] * dome * rng.uniform(0.25 if label == HIGH else 0.7, 1.4)
        rows["label"] = vegetation_class(rows["z"])
    else:
        rows["z"] = rows["height"] * rng.uniform(0.85, 1.3)
    rows["xy"] = xy @ turn_about_z(rng.uniform(0, 2 * np.pi))[:2, :2] * rng.uniform(0.85, 1.2)
    return rows


def _visible(parts: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Seen from above, a roof or a car hides all beneath it, and a plant hides a share."""
    rows = np.concatenate(parts)
    part = np.repeat(np.arange(len(parts)), [len(piece) for piece in parts])
    cells = ((rows["xy"] - rows["xy"].min(0)) // 0.25).astype(int).T

    def cover(chosen: np.ndarray) -> np.ndarray:
        """For each point, the part whose chosen points lie over it, or −1."""
        tops = np.full(cells.max(1) + 1, -np.inf)
        # Whole centimetres leave room for the part's number, which then rides along.
        coded = np.rint(100.0 * (rows["z"] - rows["z"].min())).astype(float) * len(parts) + part
        np.maximum.at(tops, tuple(cells[:, chosen]), coded[chosen])
        top = ndimage.grey_closing(tops, 3)[tuple(cells)]
        over = np.maximum(top, 0).astype(int) % len(parts)
        return np.where((top > coded) & (over != part), over, -1)

    is_solid = _is_typical(rows, BUILDING) | _is_typical(rows, OTHER)
    plant = cover(is_vegetation(rows["label"]) & (part > 0))
    shade = np.append(rng.uniform(0.2, 0.8, len(parts)), 0)[plant]
    is_under_tree = cover((rows["label"] == HIGH) & (part > 0)) >= 0
    rows["returns"][is_under_tree & (rng.random(len(rows)) < shade)] = 2
    return rows[(cover(is_solid) < 0) & (rng.random(len(rows)) >= shade)]
