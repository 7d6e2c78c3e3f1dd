"""New airborne scenes from pieces of the training tiles, which must have ASPRS codes.

A few tiles hold a few dozen buildings, and hardly a cliff, a bridge or a stray point. A scene is a
mosaic of tiles laid over generated land, with more things set down on it, as some scanner saw it.
"""

import functools
import threading
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError
from gauss_jax.io.asprs import BUILDING, GROUND, HIGH, LOW, MEDIUM, NOISE, OTHER
from gauss_jax.io.cloud import Points
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation.attributes import ATTRIBUTES, attribute_names
from gauss_jax.segmentation.classes import class_sets
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.scenes import sensors
from gauss_jax.segmentation.scenes.bridges import plan_bridge
from gauss_jax.segmentation.scenes.landforms import Land, generate_land
from gauss_jax.segmentation.scenes.rows import (
    heading,
    is_solid,
    is_terrain,
    joined,
    log_uniform,
    new_rows,
    only,
    pulses,
)
from gauss_jax.segmentation.scenes.structures import HALL, plan_building
from gauss_jax.segmentation.scenes.tiles import (
    SourceTile,
    choose_tile,
    cut_object,
    mosaic,
    read_tile,
)
from gauss_jax.segmentation.scenes.wires import add_power_line

RECIPE = "remixed scenes 6"  # Keys their cache: count it up with any change in this package.
MOST_TILES = 64
SCENE_POINTS, SIDES = 110_000, (70, 400)
DENSITIES, DENSITY_SHARES = ((0.17, 1.5), (1.5, 6), (6, 35)), (0.28, 0.3, 0.42)  # In points/m².
LEAST_FOR_DETAIL = 1.5  # Points/m² for wires and small objects.
# Some scenes hold the widest roofs and plateaus. Others are so small that their edges cut it all.
WIDE, WIDE_SIDES, WIDE_POINTS, SMALL, SMALL_SIDES = 0.1, (250, 400), 350_000, 0.2, (35, 70)
SIDE_IN_FEET = 120  # So that it stays one region.
OBJECTS = {BUILDING: 10, OTHER: 20, LOW: 8, MEDIUM: 14, HIGH: 12}  # At most, in a dense scene.
LEAST_SEEDS = 300
MOST_HOUSES, BUILDING_PLOT = 30, 25
# The chance of each.
HOUSES, HALLS, BRIDGES, POWER_LINES, BARRENS = 0.45, 0.25, 0.3, 0.45, 0.15
NORMALISED, TILTED = 0.07, 0.15
WILD, WILD_IF_STEEP = 0.22, 0.45  # The chance that a scene is made of tiles without buildings.
STEEP, STEEPEST_FOR_PLANTS = 0.6, 2.5


def remixed_clouds(clouds: list[Cloud], data: ConfigDict) -> list[Cloud]:
    if data.remixes and not all(
        ATTRIBUTES[n].is_optional for n in attribute_names(data.attributes)
    ):
        raise GaussJaxError(
            "remixed scenes have returns, but no other attributes; set data.remixes=0"
        )
    chosen = np.sort(random_stream(0, "tiles").permutation(len(clouds))[:MOST_TILES])
    clouds, lock = [clouds[index] for index in chosen], threading.Lock()
    noise = [label for label, members in class_sets(data).items() if {*members} <= {*NOISE}]
    read_tiles = functools.cache(lambda: [*filter(None, (read_tile(c, noise) for c in clouds))])

    def in_feet(index: int) -> bool:
        return bool(random_stream(0, "feet", index).random() < data.feet)

    def read(index: int) -> Iterator[Points]:
        with lock:
            tiles = read_tiles()
        if not tiles:
            raise GaussJaxError("data.remixes needs tiles with ground, class 2; or set it to 0")
        yield remix(tiles, random_stream(0, "remix", index), in_feet(index))

    files = tuple(file for cloud in clouds for file in cloud.files)
    recipe = " ".join([RECIPE, *(cloud.recipe for cloud in clouds)])
    return [
        Cloud(
            f"remix {k}",
            files,
            functools.partial(read, k),
            "",
            recipe + " in feet" * in_feet(k),
            True,
        )
        for k in range(data.remixes)
    ]


def remix(tiles: list[SourceTile], rng: np.random.Generator, in_feet: bool = False) -> Points:
    side, density, is_wide = _extent(max(tile.density for tile in tiles), in_feet, rng)
    tiles = [tile for tile in tiles if tile.density > 0.7 * density]
    ground_density = 0.7 * density  # Pulses, rather than returns.
    is_normalised = rng.random() < NORMALISED  # Delivered as heights above the ground.
    has_wide_roof = is_wide and rng.random() < 0.65
    is_rocky = (side < SIDES[0] and rng.random() < 0.5) or (is_wide and not has_wide_roof)
    land = Land(side) if is_normalised else generate_land(side, is_rocky, rng)
    is_steep = np.quantile(land.slope(land.z), 0.85) > STEEP
    is_wild = not has_wide_roof and rng.random() < (WILD_IF_STEEP if is_steep else WILD)
    tiles = [
        tile for tile in tiles if not is_wild or len(tile.seeds[BUILDING]) < LEAST_SEEDS
    ] or tiles
    rows = mosaic([choose_tile(tiles, rng) for _ in range(rng.integers(1, 4))], side, density, rng)
    if density > LEAST_FOR_DETAIL and not is_wide:
        rows = _with_objects(rows, tiles, land, density, rng)
    if rng.random() < BARRENS * (1 + 2 * is_rocky):
        land.is_bare |= land.field(rng, 5, 80) > rng.uniform(-3, 0.5)

    builders, sizes = [], [log_uniform(rng, 70, 220)] * has_wide_roof
    if rng.random() < BRIDGES and not (is_normalised or has_wide_roof):
        builders.append(plan_bridge(land, ground_density, rng))
    elif not is_wild and rng.random() < HALLS / (1 - BRIDGES):
        sizes += [log_uniform(rng, HALL, max(25, 0.4 * side)) for _ in range(rng.integers(1, 3))]
    if rng.random() < HOUSES / (1 + 2 * is_wild):
        count = rng.integers(min(MOST_HOUSES, int(side / 10)))
        sizes += [log_uniform(rng, 2.5, HALL) for _ in range(count)]
    builders += [plan_building(land, ground_density, size, rng) for size in sizes]
    rows = _draped(rows, land, ground_density, rng)
    for build in builders:
        rows = build(rows)
    if density > LEAST_FOR_DETAIL and rng.random() < POWER_LINES / (1 + 2 * is_wild):
        for _ in range(rng.integers(1, 3 + int(side / 30))):
            rows = add_power_line(rows, land, ground_density, rng)
    if is_normalised:
        rows["z"] = np.where(is_terrain(rows), 0, rows["height"])
    else:
        rows = sensors.delivered(rows, land, density, rng)
    rows = sensors.with_noise(rows, land, rng)
    if rng.random() < TILTED and not (is_steep or land.is_water.any()):  # Roofs and all.
        rows["z"] += rows["xy"] @ heading(rng)[0] * rng.uniform(0.2, 0.8)
    xy = rows["xy"] @ heading(rng) if rng.random() < 0.5 and not in_feet else rows["xy"]
    xyz = np.column_stack([xy, rows["z"]]).astype(float) / METRES_PER_UNIT["ft" if in_feet else "m"]
    return Points(xyz, rows["label"], returns=rows["returns"])


def _extent(densest: float, in_feet: bool, rng: np.random.Generator) -> tuple[float, float, bool]:
    """A scene's side and density, and whether it is one of the wide ones."""
    density, kind = log_uniform(rng, *rng.choice(DENSITIES, p=DENSITY_SHARES)), rng.random()
    density = min(max(density, LEAST_FOR_DETAIL * (in_feet or kind < SMALL)), densest)
    if kind < SMALL:
        return rng.uniform(*SMALL_SIDES), density, False
    if kind > 1 - WIDE and not in_feet:
        return (side := rng.uniform(*WIDE_SIDES)), min(density, WIDE_POINTS / side**2), True
    longest = SIDE_IN_FEET if in_feet else SIDES[1]
    return float(np.clip((SCENE_POINTS / density) ** 0.5, SIDES[0], longest)), density, False


def _with_objects(
    rows: np.ndarray, tiles: list[SourceTile], land: Land, density: float, rng: np.random.Generator
) -> np.ndarray:
    """Seen from above, a roof or a car hides all beneath it, and a plant hides a share."""
    pixel = 1.5 / density**0.5

    def keys(part: np.ndarray) -> np.ndarray:
        x, y = ((part["xy"] + land.side / 2) // pixel).astype(int).clip(0, count - 1).T
        return x * count + y

    count, pieces = int(land.side / pixel) + 1, [rows]
    tops, owners, shade = np.zeros(count**2), np.zeros(count**2, int), [0.0]
    for label, most in OBJECTS.items():
        donors = [tile for tile in tiles if len(tile.seeds[label]) > LEAST_SEEDS]
        for _ in range(rng.integers(most + 1) if donors else 0):
            piece = cut_object(choose_tile(donors, rng), label, density, rng)
            piece["xy"] += land.random_position(rng, 0.45)
            is_higher = piece["z"] > tops[keys(piece)]
            np.maximum.at(tops, keys(piece), piece["z"].astype(float))
            owners[keys(piece)[is_higher]] = len(pieces)
            shade.append(1 if label in (BUILDING, OTHER) else rng.uniform(0.2, 0.8))
            pieces.append(piece)
    own = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    rows = joined(*pieces)
    over, top = owners[keys(rows)], tops[keys(rows)]
    shaded = np.array(shade)[over] * ((over != own) & (rows["z"] < top))
    rows["returns"][(top > sensors.CANOPY_HEIGHT) & (rng.random(len(rows)) < shaded)] = 2
    return only(rows, rng.random(len(rows)) >= shaded)


def _draped(rows: np.ndarray, land: Land, density: float, rng: np.random.Generator) -> np.ndarray:
    """Roofs stay level, and all else follows the land. Bare land and water get new points."""
    slope = land.slope(land.z)
    is_cleared = land.is_bare | land.is_water | (slope > STEEPEST_FOR_PLANTS)
    anchors = rows["xy"] + rows["to_anchor"]
    ground, lift = land.height(rows["xy"]), land.height(anchors)
    rows["z"] += lift
    rows["height"] += lift - ground
    is_buried = is_solid(rows) & (rows["height"] < 0.3) & (lift < ground - 0.3)
    rows["z"][is_buried], rows["label"][is_buried], rows["height"][is_buried] = (
        ground[is_buried],
        GROUND,
        0,
    )
    # Scraps of roof among rocks would pass for rock: a roof needs open land all around its middle.
    is_unfit = ndimage.uniform_filter(1.0 * is_cleared, int(BUILDING_PLOT / land.pixel)) > 0.3
    is_gone = land.at(is_cleared, rows["xy"]) | (is_solid(rows) & land.at(is_unfit, anchors))
    rows = only(rows, ~is_gone)

    xy = pulses(np.full(2, land.side / 2), density, rng)
    xy = xy[land.at(is_cleared, xy)]
    # A face is higher than it is wide, and an oblique scan sees some of that, unless it overhangs.
    extra = (slope.ravel() - 1).clip(0) * land.pixel**2 * density * max(rng.uniform(-0.25, 0.5), 0)
    faces = np.repeat(land.xy.reshape(-1, 2), rng.poisson(extra), axis=0)
    xy = np.concatenate([xy, faces + rng.uniform(-0.5, 0.5, faces.shape) * land.pixel])
    if rng.random() < 0.4:  # It misses the faces that are turned away.
        look = heading(rng)[0] * land.pixel
        xy = xy[land.height(xy) - land.height(xy + look) < rng.uniform(0.7, 3) * land.pixel]
    bare = new_rows(xy, land.height(xy), GROUND)
    is_wet = land.at(land.is_water, xy)
    water, bare = sensors.water_returns(only(bare, is_wet), land, rng), only(bare, ~is_wet)
    bare["z"] += rng.normal(0, log_uniform(rng, 0.008, 0.05), len(bare))
    bare["z"] += land.at(land.field(rng, 1.5, 12), bare["xy"]) * log_uniform(rng, 0.005, 0.1)
    ledges = np.clip(land.at(slope, bare["xy"]) - 1, 0, 1) * rng.uniform(0, 0.4)
    bare["xy"] += rng.normal(0, 1, (len(bare), 2)) * ledges[:, None]
    return joined(rows, bare, water)
