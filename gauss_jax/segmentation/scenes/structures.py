"""Generated buildings, bridges and power lines.

A building or bridge first shapes the land, and returns a function that builds it among the rows
once they lie on that land.
"""

from collections.abc import Callable

import numpy as np

from gauss_jax.io.asprs import BRIDGE, BUILDING, HIGH, OTHER, WIRE
from gauss_jax.segmentation.scenes.landforms import Land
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

Builder = Callable[[np.ndarray], np.ndarray]
OVERHANG = 3  # How far a crown reaches over a roof.


def _outside(local: np.ndarray, half_sides: np.ndarray) -> np.ndarray:
    """The distance from a rectangle around the origin; negative within it."""
    return np.maximum(np.abs(local[..., 0]) - half_sides[0], np.abs(local[..., 1]) - half_sides[1])


def plan_building(land: Land, density: float, is_hall: bool, rng: np.random.Generator) -> Builder:
    """One to four wings. A hall is up to 280 m long, and stands on levelled ground."""
    centre, frame = land.random_position(rng), heading(rng)
    size = (
        log_uniform(rng, 15, max(20, min(140, 0.4 * land.side)))
        if is_hall
        else log_uniform(rng, 2.5, 22)
    )
    main = size * np.array([1, rng.uniform(0.45 if is_hall else 0.3, 1)])
    wings = [(np.zeros(2), main)]
    for _ in range(rng.choice(4, p=(0.4, 0.3, 0.2, 0.1))):
        wings.append(
            (main * rng.uniform(-1.1, 1.1, 2), np.maximum(main * rng.uniform(0.2, 0.8, 2), 1.5))
        )
    base = float(land.height(centre[None])[0])
    if land.at(land.is_water, centre[None])[0]:
        return lambda rows: rows
    if is_hall or rng.random() < 0.3:
        local, apron = (land.xy - centre) @ frame.T, rng.uniform(0, 0.3 * size + 3)
        distance = np.min([_outside(local - middle, half) for middle, half in wings], 0) - apron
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
    inset, across = -_outside(local, half), half[1] - np.abs(local[:, 1])
    pitch = rng.uniform(0.15, min(1.2, 0.15 + 8 / half[1]))
    bays = (local[:, 0] / rng.uniform(5, 20)) % 1
    pitched = [pitch * across, pitch * inset, pitch * (local[:, 1] + half[1]) / 2]
    pitched.append(pitch * half[1] * (1 - (local[:, 1] / half[1]) ** 2) / 2)
    if half[1] > 10:
        pitched[:3] = rng.uniform(1, 3) * bays, rng.uniform(2, 6) * np.abs(bays - 0.5), across / 10
    if rng.random() < (0.3 if half[1] > 10 else 0.65):
        return pitched[rng.integers(len(pitched))]
    heights = across * rng.uniform(0, 0.03) * (rng.random() < 0.6)
    heights += (inset < 0.4) * rng.uniform(0, 1) * (rng.random() < 0.5)  # A parapet.
    for _ in range(rng.poisson(min(25, half.prod() / 40)) * (rng.random() < 0.65)):
        sides = np.array([log_uniform(rng, 0.5, 5) for _ in "xy"])
        is_unit = _outside(local - half * rng.uniform(-0.9, 0.9, 2), sides) < 0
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

    outside = _outside((rows["xy"] - centre) @ frame.T, half)
    under = np.flatnonzero(outside < 0)
    old = rows.take(under)
    # A hillside that rises above the eaves stays, as do taller wings and overhanging crowns.
    stays = (is_terrain(old) & (old["z"] > top - 0.3)) | (is_solid(old) & (old["z"] > z.max()))
    stays |= (old["label"] == HIGH) & (old["z"] > z.max()) & (outside[under] > -OVERHANG)
    outside[under[stays]] = 0
    is_seen = (added["height"] > 0.3) & (np.abs(added["xy"]).max(1) < land.side / 2)
    return joined(only(rows, outside >= 0), only(added, is_seen))


def plan_bridge(land: Land, density: float, rng: np.random.Generator) -> Builder:
    """A road that crosses a river or a cutting, or another road between two embankments."""
    centre, frame = land.random_position(rng, 0.3), heading(rng)
    half = np.array([log_uniform(rng, 5, min(70, 0.3 * land.side)), log_uniform(rng, 1.5, 18)])
    clearance, raised = rng.uniform(3, 9), rng.choice([0, rng.random(), 1])
    ends = land.height(centre + np.outer([-1, 1], half[0] * frame[0]))
    bed = ends.min() - (1 - raised) * clearance
    grade = np.clip((ends[1] - ends[0]) / (2 * half[0]), -0.06, 0.06)
    camber, ramp = rng.uniform(0, 0.02) * half[0], rng.uniform(0.03, 0.09)

    def road(along: np.ndarray) -> np.ndarray:
        within = along.clip(-half[0], half[0])
        deck = bed + clearance + grade * within + camber * (1 - (within / half[0]) ** 2)
        return deck - np.minimum(ramp * np.abs(along - within), raised * clearance)

    along, across = np.moveaxis((land.xy - centre) @ frame.T, -1, 0)
    skew, bank = rng.normal(0, 0.3), rng.uniform(0.5, 1) + np.median(land.slope(land.z))
    from_road = np.maximum(np.abs(across) - half[1], np.abs(along) - half[0] - 100)
    land.blend(road(along), from_road, bank)
    abutment = rng.choice([20, bank])
    from_bed = np.abs(along + skew * across) - max(half[0] - clearance / abutment, half[0] / 3)
    channel = np.minimum(land.z, bed + abutment * np.maximum(from_bed, 0))
    land.z += np.clip(3 - np.abs(across) / 50, 0, 1) * (channel - land.z)
    land.is_water &= from_road > 15
    land.is_water |= (np.abs(land.z - bed) < 1e-3) & (from_bed < 0) & (rng.random() > 0.4 + raised)
    land.is_bare |= (from_road < 1) | ((from_bed < 0) & (np.abs(across) < 100))

    def build(rows: np.ndarray) -> np.ndarray:
        def is_spanned(xy: np.ndarray) -> np.ndarray:
            own = (xy - centre) @ frame.T
            is_over = road(own[:, 0]) > land.height(xy) + 0.3
            return is_over & (_outside(own, np.array([2 * half[0], half[1]])) < 0)

        local = pulses(half * (2, 1), density, rng)
        z = road(local[:, 0]) + rng.normal(0, 0.02, len(local))
        deck = new_rows(centre + local @ frame, z, BRIDGE)
        is_rail = (np.abs(local[:, 1]) > half[1] - 0.3) & (rng.random(len(local)) < rng.random())
        deck["z"] += is_rail * rng.uniform(0.3, 1.1, len(local))
        for _ in range(rng.poisson(half.prod() / 100)):
            is_car = _outside(local - half * rng.uniform(-1, 1, 2), np.array([2.2, 0.9])) < 0
            deck["z"][is_car], deck["label"][is_car] = z[is_car] + rng.uniform(1.3, 2), OTHER
        deck["height"] = deck["z"] - land.height(deck["xy"])
        return joined(only(rows, ~is_spanned(rows["xy"])), only(deck, is_spanned(deck["xy"])))

    return build


def add_power_line(
    rows: np.ndarray, land: Land, density: float, rng: np.random.Generator
) -> np.ndarray:
    """Wires that sag between poles, or between pylons in a corridor cleared of trees."""
    centre, frame = land.random_position(rng, 0.35), heading(rng)
    is_street = rng.random() < 0.6
    height = rng.uniform(6, 14) if is_street else log_uniform(rng, 12, 45)
    span, arm = height * rng.uniform(4, 9), height * rng.uniform(0.05, 0.3)
    posts = span * (np.arange(-2 - land.side // span, 3 + land.side // span) + rng.random())
    feet = land.height(centre + posts[:, None] * frame[0])
    sag, per_metre = (
        height * rng.uniform(0.03, 0.15 if is_street else 0.3),
        density**0.5 * log_uniform(rng, 0.1, 1.3),
    )

    def wire_height(along: np.ndarray) -> np.ndarray:
        share = (along - posts[0]) / span % 1
        return np.interp(along, posts, feet) + height - 4 * sag * share * (1 - share)

    parts, tiers = [], np.arange(rng.integers(1, 4)) * height * rng.uniform(0.08, 0.17)
    for tier in tiers:
        for offset in np.linspace(
            -arm, arm, rng.integers(2 - is_street, 5 - is_street)
        ) * rng.uniform(0.6, 1):
            along = np.arange(-land.side, land.side, 1 / per_metre)
            along = along[rng.random(len(along)) < rng.uniform(0.5, 1)]
            xyz = np.column_stack([along, 0 * along + offset, wire_height(along) + tier])
            xyz += rng.normal(0, (0.3 / per_metre, *[log_uniform(rng, 0.02, 0.12)] * 2), xyz.shape)
            parts.append(new_rows(centre + xyz[:, :2] @ frame, xyz[:, 2], WIRE))
    for post, foot in zip(posts, feet, strict=True):
        up = rng.random(rng.poisson(density * height**2 / 60 + 1)) ** 0.6
        xy = rng.uniform(-1, 1, (len(up), 2)) * (0.1 + (height > 18) * 3 * (1.2 - up[:, None]))
        xy[:, 1] += (up > 0.85) * rng.uniform(-arm, arm, len(up))  # The cross-arms.
        parts.append(
            new_rows(
                centre + (xy + np.array([post, 0])) @ frame, foot + up * (height + tiers[-1]), OTHER
            )
        )
    line = joined(*parts)
    line["height"], line["returns"] = line["z"] - land.height(line["xy"]), (1, 2)
    line = only(line, (np.abs(line["xy"]).max(1) < land.side / 2) & (line["height"] > 2))
    along, across = ((rows["xy"] - centre) @ frame.T).T
    is_level_with_them = np.abs(rows["z"] - wire_height(along)) < 3
    touches = (np.abs(across) < arm + rng.uniform(*(-1, 1.5) if is_street else (1, 8))) & (
        rows["z"] > wire_height(along) - 2
    )
    touches &= is_level_with_them | (not is_street)
    return joined(only(rows, ~touches | is_terrain(rows) | is_solid(rows)), line)
