"""Generated bridges. What tells a deck from a roof is that the road runs on to it."""

from typing import NamedTuple

import numpy as np

from gauss_jax.io.asprs import BRIDGE, OTHER
from gauss_jax.segmentation.scenes.landforms import Land
from gauss_jax.segmentation.scenes.rows import (
    Builder,
    heading,
    is_terrain,
    joined,
    log_uniform,
    new_rows,
    only,
    outside,
    pulses,
)

APPROACH = 100  # The length of road at each end.
TWIN, CURVED, VIADUCT = 0.3, 0.5, 0.35  # The chance of each.


class Road(NamedTuple):
    centre: np.ndarray
    frame: np.ndarray
    half: np.ndarray  # Of the span's length and width.
    median: float  # Half the gap between twin decks.
    curvature: float
    level: float
    grade: float
    camber: float
    cross_fall: float
    ramp: float  # The approaches' slope,
    rise: float  # and by how much they climb.

    def local(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along and across."""
        along, across = np.moveaxis((xy - self.centre) @ self.frame.T, -1, 0)
        return along, across + self.curvature * along**2

    def height(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        within = along.clip(-self.half[0], self.half[0])
        deck = self.level + self.grade * within + self.camber * (1 - (within / self.half[0]) ** 2)
        deck += self.cross_fall * across.clip(-self.half[1], self.half[1])
        return deck - np.minimum(self.ramp * np.abs(along - within), self.rise)

    def inset(self, across: np.ndarray) -> np.ndarray:
        """The distance from the nearest edge of a carriageway; negative beside it."""
        return np.minimum(self.half[1] - np.abs(across), np.abs(across) - self.median)


def plan_bridge(land: Land, density: float, rng: np.random.Generator) -> Builder:
    """A road that crosses a valley or a cutting, or another road between two embankments."""
    centre, frame = land.random_position(rng, rng.choice([0.25, 0.5])), heading(rng)
    is_viaduct = rng.random() < VIADUCT
    half = np.array([log_uniform(rng, 15 if is_viaduct else 4, 90), log_uniform(rng, 1.5, 12)])
    half[0], median = min(half[0], 0.45 * land.side), -np.inf
    if rng.random() < TWIN:
        median = log_uniform(rng, 0.5, 7)
        half[1] = median + rng.uniform(5, 20)
    clearance = rng.uniform(3, 6 + half[0] / 2 if is_viaduct else 10)
    rise = 0 if is_viaduct else clearance * rng.choice([0, rng.random(), 1])
    ends = land.height(centre + np.outer([-1, 1], half[0] * frame[0]))
    road = Road(
        centre,
        frame,
        half,
        median,
        curvature=rng.normal(0, 0.0015) * (rng.random() < CURVED),
        level=ends.mean() + rise,
        grade=np.clip((ends[1] - ends[0]) / (2 * half[0]) + rng.normal(0, 0.02), -0.08, 0.08),
        camber=rng.uniform(0, 0.02) * half[0],
        cross_fall=rng.normal(0, 0.03),
        ramp=rng.uniform(0.01, 0.09),
        rise=rise,
    )
    _shape_land(land, road, clearance, is_viaduct, rng)
    return lambda rows: _with_deck(rows, land, road, density, rng)


def _shape_land(
    land: Land, road: Road, clearance: float, is_viaduct: bool, rng: np.random.Generator
) -> None:
    """Only the road, and what it crosses, is cleared: plants stand right up to a real bridge."""
    (along, across), (length, width) = road.local(land.xy), road.half
    bank = rng.uniform(0.4, 1) + np.median(land.slope(land.z))
    from_road = np.maximum(np.abs(across) - width, np.abs(along) - length - APPROACH)
    before = land.z
    land.blend(road.height(along, across), from_road - rng.uniform(0, 2), bank)

    # Under the span the land is as it was, or lower, between two abutments.
    from_middle = np.abs(along + rng.normal(0, 0.45) * across.clip(-60, 60))
    abutment, step = rng.choice([20, bank, bank]), rng.uniform(0, 3)
    from_middle += is_viaduct * rng.uniform(0, 3) * land.field(rng, 15, 80)
    depth = np.minimum(step + abutment * (length - from_middle), clearance)
    if is_viaduct:
        depth = np.minimum(depth, step + (length - from_middle) * clearance / length * 1.5)
    floor = road.height(along, 0 * across) - depth
    is_crossed = from_middle < length
    lowered = np.minimum(np.maximum(before, land.z - depth), floor)
    land.z += is_crossed * np.clip(3 - np.abs(across) / 50, 0, 1) * (lowered - land.z)

    is_bed = is_crossed & (from_middle < length * rng.uniform(0.1, 0.7)) & (np.abs(across) < 100)
    land.is_roadside = from_road < 18
    land.is_water &= ~land.is_roadside
    if is_bed.any() and rng.random() < 0.4:
        level = np.quantile(land.z[is_bed], 0.3)
        is_river = is_bed & (land.z <= level + 0.5)
        land.z[is_river], land.is_water[is_river] = level, True
    land.is_bare |= (from_road < rng.uniform(0, 2)) & ~is_crossed | is_bed & (rng.random() < 0.6)


def _with_deck(
    rows: np.ndarray, land: Land, road: Road, density: float, rng: np.random.Generator
) -> np.ndarray:
    """And with barriers and traffic, on the approaches as well."""
    reach = np.array([min(road.half[0] + APPROACH, land.side), road.half[1]])
    local = pulses(reach, density * log_uniform(rng, 0.7, 1.4), rng)
    along, across = (local := local[road.inset(local[:, 1]) > 0]).T
    xy = road.centre + np.column_stack([along, across - road.curvature * along**2]) @ road.frame
    deck = new_rows(xy, road.height(along, across), BRIDGE)
    is_spanned = deck["z"] > land.height(xy) + 0.4

    is_barrier = road.inset(across) < rng.uniform(0.2, 0.6)
    is_barrier &= rng.random(len(xy)) < rng.uniform(-0.4, 1.3)
    deck["z"] += is_barrier * rng.uniform(rng.uniform(0.2, 0.8), 1.1, len(xy))
    deck["label"][is_barrier & ~is_spanned] = OTHER
    for _ in range(rng.poisson(reach.prod() * rng.uniform(0, 0.012))):
        length, height = (7, 3.8) if rng.random() < 0.2 else (2.2, rng.uniform(1.3, 2))
        is_car = outside(local - reach * rng.uniform(-1, 1, 2), np.array([length, 1])) < 0
        deck["z"][is_car], deck["label"][is_car] = deck["z"][is_car] + height, OTHER
    deck["z"] += rng.normal(0, log_uniform(rng, 0.008, 0.04), len(deck))
    deck["height"] = deck["z"] - land.height(xy)
    is_shown = (is_spanned | (deck["label"] == OTHER)) & (np.abs(xy).max(1) < land.side / 2)

    # Oblique pulses reach under the deck, the further the higher it is.
    along, across = road.local(rows["xy"])
    below = road.height(along, across) - rows["z"]
    is_hidden = (np.abs(along) < reach[0]) & (below > np.where(is_terrain(rows), 0.4, -4))
    angles = rng.uniform(-0.35, 0.35, 2)[rng.integers(rng.integers(1, 3), size=len(rows))]
    is_hidden &= road.inset(across + angles * below.clip(0)) > 0
    return joined(only(rows, ~is_hidden), only(deck, is_shown))
