"""Generated buildings."""

import numpy as np

from gauss_jax.io.asprs import BUILDING, HIGH
from gauss_jax.segmentation.scenes.landforms import Land
from gauss_jax.segmentation.scenes.rows import (
    Builder,
    heading,
    is_solid,
    is_terrain,
    joined,
    log_uniform,
    new_rows,
    only,
    outside,
    pulses,
)

HALL = 20
OVERHANG = 3  # How far a crown reaches over a roof.


def plan_building(land: Land, density: float, size: float, rng: np.random.Generator) -> Builder:
    """One to four wings; `size` is half the length of the first. A hall stands on level ground."""
    centre, frame = land.random_position(rng), heading(rng)
    is_hall, is_narrow = size > HALL, size < 60 and rng.random() < 0.2
    main = np.maximum(
        size * np.array([1, rng.uniform(*(0.1, 0.35) if is_narrow else (0.4, 1))]), 1.5
    )
    wings = [(np.zeros(2), main)]
    for _ in range(rng.choice(4, p=(0.4, 0.3, 0.2, 0.1))):
        wings.append(
            (main * rng.uniform(-1.1, 1.1, 2), np.maximum(main * rng.uniform(0.2, 0.8, 2), 1.5))
        )
    base = float(land.height(centre[None])[0])
    if land.at(land.is_water | land.is_roadside, centre[None])[0]:
        return lambda rows: rows
    if is_hall or rng.random() < 0.3:
        local, apron = (land.xy - centre) @ frame.T, rng.uniform(0, 0.3 * size + 3)
        distance = np.min([outside(local - middle, half) for middle, half in wings], 0) - apron
        land.blend(base, distance, rng.uniform(0.4, 2) + 1.5 * np.median(land.slope(land.z)))
        land.is_bare |= (distance < 0) & is_hall
        land.is_water &= distance > 8
    eaves = log_uniform(rng, 3.5, 22) if is_hall else log_uniform(rng, 2.4, 3 + 2.2 * size)

    def build(rows: np.ndarray) -> np.ndarray:
        for number, (middle, half) in enumerate(wings):
            factor = rng.uniform(0.4, 1.4) if number and rng.random() < 0.7 else 1
            top = base + max(2.3, eaves * factor)
            rows = _add_wing(rows, land, (centre + middle @ frame, frame, half), top, density, rng)
        return rows

    return build


def _roof(local: np.ndarray, half: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Heights above the eaves."""
    inset, across = -outside(local, half), half[1] - np.abs(local[:, 1])
    pitch = rng.uniform(0.15, min(1.2, 0.15 + 8 / half[1]))
    bays = (local[:, 0] / rng.uniform(5, 20)) % 1
    pitched = [pitch * across, pitch * inset, pitch * (local[:, 1] + half[1]) / 2]
    pitched.append(pitch * half[1] * (1 - (local[:, 1] / half[1]) ** 2) / 2)
    if half[1] > 10:
        pitched[:3] = rng.uniform(1, 3) * bays, rng.uniform(2, 6) * np.abs(bays - 0.5), across / 10
    if rng.random() < (0.3 if half[1] > 10 else 0.65):
        return pitched[rng.integers(len(pitched))]
    # A flat roof drains to its edges, or to valleys.
    heights = across % rng.choice([np.inf, 2 * (bay := rng.uniform(8, 40))])
    heights = np.abs(heights - bay) * rng.uniform(-0.04, 0.04) * (rng.random() < 0.7)
    heights -= heights.min(initial=0)
    heights += (inset < 0.4) * rng.uniform(0, 1) * (rng.random() < 0.5)  # A parapet.
    for _ in range(rng.poisson(min(25, half.prod() / 40)) * (rng.random() < 0.65)):
        sides = np.array([log_uniform(rng, 0.5, 5) for _ in "xy"])
        is_unit = outside(local - half * rng.uniform(-0.9, 0.9, 2), sides) < 0
        heights[is_unit] += log_uniform(rng, 0.3, 3.5)
    return heights


def _add_wing(
    rows: np.ndarray,
    land: Land,
    footprint: tuple[np.ndarray, np.ndarray, np.ndarray],
    top: float,
    density: float,
    rng: np.random.Generator,
) -> np.ndarray:
    centre, frame, half = footprint
    local = pulses(half, density, rng)
    z = top + _roof(local, half, rng) + rng.normal(0, rng.uniform(0.005, 0.04), len(local))
    roof = new_rows(centre + local @ frame, z, BUILDING)
    if not len(roof):
        return rows
    # An oblique scan sees some of two walls.
    wall_area = 2 * half.sum() * max(0, top - land.height(centre[None])[0])
    count = rng.poisson(wall_area * density * rng.uniform(0, 0.2) * (rng.random() < 0.6))
    on_wall, axes = rng.uniform(-1, 1, (count, 2)), rng.integers(2, size=count)
    on_wall[np.arange(count), axes] = rng.choice([-1, 1], 2)[axes]
    xy = centre + (on_wall * (half - 0.2) + rng.normal(0, 0.05, (count, 2))) @ frame
    walls = new_rows(xy, top - rng.random(count) * (top - land.height(xy)), BUILDING)
    added = joined(roof, walls)
    added["height"] = added["z"] - land.height(added["xy"])

    beyond = outside((rows["xy"] - centre) @ frame.T, half)
    under = np.flatnonzero(beyond < 0)
    old = rows.take(under)
    # A hillside that rises above the eaves stays, as do taller wings and overhanging crowns.
    stays = (is_terrain(old) & (old["z"] > top - 0.3)) | (is_solid(old) & (old["z"] > z.max()))
    stays |= (old["label"] == HIGH) & (old["z"] > z.max()) & (beyond[under] > -OVERHANG)
    beyond[under[stays]] = 0
    is_seen = (added["height"] > 0.3) & (np.abs(added["xy"]).max(1) < land.side / 2)
    return joined(only(rows, beyond >= 0), only(added, is_seen))
