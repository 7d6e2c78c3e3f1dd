"""Generated terrain: hills, cliffs, rock, earthworks and water."""

import numpy as np
from scipy import fft, ndimage

from gauss_jax.segmentation.scenes.rows import heading, log_uniform

PIXELS = 384
LEVEL, MOUNTAINOUS = 0.35, 0.2  # Shares of scenes; the rest are hilly.
# The chance of each.
CLIFFS, ROCK, CRAGS, TERRACES, EARTHWORKS, WATER = 0.35, 0.15, 0.18, 0.25, 0.5, 0.3


class Land:
    """Rasters over a square around the origin."""

    def __init__(self, side: float) -> None:
        self.side, self.pixel = side, side / (PIXELS - 1)
        axis = np.linspace(-side / 2, side / 2, PIXELS, dtype=np.float32)
        self.xy = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)
        self.z = np.zeros((PIXELS, PIXELS), np.float32)
        self.is_bare = np.zeros(self.z.shape, bool)  # Nothing grows or stands there.
        self.is_water = np.zeros(self.z.shape, bool)
        self.is_roadside = np.zeros(self.z.shape, bool)  # No building is generated there.

    def at(self, raster: np.ndarray, xy: np.ndarray) -> np.ndarray:
        where = (xy.T + self.side / 2) / self.pixel
        return ndimage.map_coordinates(
            raster, where, order=int(raster.dtype != bool), mode="nearest"
        )

    def height(self, xy: np.ndarray) -> np.ndarray:
        return self.at(self.z, xy)

    def slope(self, raster: np.ndarray) -> np.ndarray:
        return np.hypot(*np.gradient(raster, self.pixel))

    def random_position(self, rng: np.random.Generator, reach: float = 0.5) -> np.ndarray:
        return (rng.uniform(-reach, reach, 2) * self.side).astype(np.float32)

    def field(
        self, rng: np.random.Generator, shortest: float, longest: float, decay: float = 2.0
    ) -> np.ndarray:
        """Fractal noise of unit deviation, between two wavelengths."""
        frequency = np.hypot(
            fft.fftfreq(PIXELS, self.pixel)[:, None], fft.rfftfreq(PIXELS, self.pixel)
        )
        strength = np.hypot(frequency * longest, 1) ** -decay * np.exp(
            -((frequency * shortest) ** 2)
        )
        strength[0, 0] = 0
        phases = 2 * np.pi * rng.random(strength.shape, np.float32)
        noise = fft.irfft2(strength.astype(np.float32) * (np.cos(phases) + 1j * np.sin(phases)))
        return noise / noise.std()

    def blend(self, target: np.ndarray | float, distance: np.ndarray, bank: float) -> None:
        """Cut and fill to the target where `distance` is negative, with banks of this slope."""
        room = bank * np.maximum(distance, 0)
        self.z = np.clip(self.z, target - room, target + room).astype(np.float32)


def generate_land(side: float, is_rocky: bool, rng: np.random.Generator) -> Land:
    """Rocky land always has a cliff, and often crags."""
    land, kind = Land(side), rng.random()
    is_mountain = kind > 1 - MOUNTAINOUS
    if kind < LEVEL:
        slope = rng.uniform(0, 0.02)
    else:
        slope = rng.uniform(0.3, 0.8) if is_mountain else log_uniform(rng, 0.03, 0.35)
    hills = land.field(
        rng, log_uniform(rng, 3, 25), log_uniform(rng, 50, 500), rng.uniform(2.3, 3.3)
    )
    if rng.random() < 0.4:  # Sharp ridges, or gullies.
        hills = np.hypot(hills, rng.uniform(0, 0.2)) * rng.choice([-1, 1])
    land.z += hills * slope / land.slope(hills).mean()
    land.z += land.xy @ heading(rng)[0] * slope * rng.uniform(0, 1.1)
    has_crags = rng.random() < CRAGS * (1 + 2 * is_rocky)
    if not has_crags and rng.random() < TERRACES:
        _add_terraces(land, rng)
    for _ in range(rng.integers(1, 4) * (is_rocky or rng.random() < CLIFFS)):
        _add_cliff(land, rng)
    if rng.random() < ROCK * (1 + is_mountain):
        _add_rock(land, np.clip(land.field(rng, 10, 80) + rng.uniform(-0.5, 1.5), 0, 1), rng)
    if has_crags:
        _add_crags(land, rng)
    for _ in range(rng.integers(1, 7) * (not has_crags and rng.random() < EARTHWORKS)):
        _add_earthwork(land, rng)
    if rng.random() < WATER * (1 + 1.2 * has_crags):
        _add_water(land, rng)
    return land


def _add_cliff(land: Land, rng: np.random.Generator) -> None:
    """Along a contour of a random field: an escarpment, a plateau or the benches of a quarry."""
    field = land.field(rng, log_uniform(rng, 2, 20), log_uniform(rng, 80, 600), rng.uniform(2.2, 3))
    beyond = (field - rng.uniform(-1, 1)) / land.slope(field).mean()
    benches = 1 if rng.random() < 0.6 else rng.integers(2, 6)
    height = log_uniform(rng, 1.5, 60 if benches == 1 else 15)
    width = max(height * log_uniform(rng, 0.08, 0.9), land.pixel)
    heights = height * np.clip(1 + rng.uniform(0, 0.6) * land.field(rng, 25, 150), 0, 2)
    tread, face = width + rng.uniform(3, 25), np.zeros_like(field)
    for bench in range(benches):
        rise = np.clip((beyond - bench * tread) / width + 0.5, 0, 1)
        land.z += heights * rise
        face = np.maximum(face, np.clip(1.5 - np.abs(beyond - bench * tread) / (width + 1), 0, 1))
    if height > 4 and rng.random() < 0.7:
        _add_rock(land, face, rng)


def _add_rock(land: Land, where: np.ndarray, rng: np.random.Generator) -> None:
    size = log_uniform(rng, 3, 25)
    rock = land.field(rng, size / rng.uniform(4, 12), size, rng.uniform(1.6, 2.4))
    shapes = np.abs(rock), -np.abs(rock), np.maximum(rock - 0.5, 0), rock + np.sin(5 * rock) / 4
    land.z += where * shapes[rng.integers(len(shapes))] * size * rng.uniform(0.02, 0.12)
    if rng.random() < 0.7:
        land.is_bare |= where > rng.uniform(0.3, 1)


def _add_crags(land: Land, rng: np.random.Generator) -> None:
    """Bare stacks, boulders and tilted slabs, whose faces are as flat as roofs."""
    size = log_uniform(rng, 8, 50)
    outline = land.field(rng, size / rng.uniform(3, 10), size, 2.2) - rng.uniform(-0.3, 1)
    inward = np.maximum(outline, 0) / land.slope(outline).mean()
    tallest = size * rng.uniform(0.1, 0.7) * np.exp(0.4 * land.field(rng, size, 3 * size))
    crags = tallest * np.tanh(inward * log_uniform(rng, 0.8, 5) / tallest)
    facet = max(log_uniform(rng, 1.5, 10), 3 * land.pixel)
    is_seed = rng.random(land.z.shape) < (land.pixel / facet) ** 2
    seeds = tuple(ndimage.distance_transform_edt(~is_seed, None, False, True))
    tilts = rng.normal(0, 0.5, 2) + rng.normal(0, rng.uniform(0.1, 0.6), land.xy.shape)
    slabs = crags[seeds] + ((land.xy - land.xy[seeds]) * tilts[seeds]).sum(-1)
    land.z += crags + rng.random() * np.clip(outline + 0.7, 0, 1) * (slabs - crags)
    if rng.random() < 0.4:  # The sea has cut their feet back to sheer walls.
        land.z += (outline > 0) * log_uniform(rng, 2, 20)
    _add_rock(land, np.clip(outline + 1, 0, 1) * rng.random(), rng)
    land.is_bare |= outline > rng.uniform(-2.5, 0)


def _add_terraces(land: Land, rng: np.random.Generator) -> None:
    """Plots that are each made level, behind retaining walls or banks, as in a town on a hill."""
    frame, sides = heading(rng), np.array([log_uniform(rng, 25, 120), log_uniform(rng, 8, 45)])
    local = land.xy @ frame.T
    local[..., 1] += rng.uniform(0, 6) * land.field(rng, 60, 200)
    rows = local[..., 1] // sides[1]
    local[..., 0] += sides[0] * np.sin(rows * 5)
    plots = (local // sides).astype(int)
    middles = land.xy + ((plots + 0.5) * sides - local) @ frame
    level = land.height(middles.reshape(-1, 2)).reshape(land.z.shape)
    draws = rng.random((2, 32, 32))[:, plots[..., 0] % 32, plots[..., 1] % 32]
    rise = (level - land.z).clip(-6, 6) * (draws[0] < rng.uniform(0.4, 1))
    # Some are sunk, and some rise as ramps.
    depth, along = rng.uniform(1, 7), local[..., 0] / sides[0] % 1
    rise += (
        depth * np.select([draws[1] < 0.12, draws[1] > 0.88], [-1, along]) * (rng.random() < 0.6)
    )
    land.z += ndimage.gaussian_filter(rise, rng.uniform(0, 1.5) * (rng.random() < 0.4) / land.pixel)


def _add_earthwork(land: Land, rng: np.random.Generator) -> None:
    """A bank, a ditch, a road cut into the slope, or a terrace behind a retaining wall."""
    along, across = np.moveaxis((land.xy - land.random_position(rng)) @ heading(rng).T, -1, 0)
    across = across + along**2 * rng.normal(0, 0.002)
    half_width, kind = log_uniform(rng, 0.5, 14), rng.random()
    outside = np.abs(across) - half_width
    is_walled = rng.random() < 0.35
    bank = 20 if is_walled else rng.uniform(0.4, 1.5)
    if kind < 0.25:
        land.z += np.clip(across * bank, 0, log_uniform(rng, 0.8, 9))
    elif kind < 0.5:
        middle = land.xy - across[..., None] * np.stack(np.gradient(across, land.pixel), -1)
        bed = ndimage.uniform_filter(land.z, int(15 / land.pixel) + 1, mode="nearest")
        level = land.at(bed, middle.reshape(-1, 2)).reshape(land.z.shape)
        share = np.clip(1 - outside / rng.uniform(0.5, 5), 0, 1)
        land.z += share * (level - land.z)
    else:
        is_ditch = rng.random() < 0.5 or (is_walled and half_width < 4)  # Else it would be a wall.
        height = log_uniform(rng, 0.5, min(9, 2 + 2 * half_width))
        land.z += np.clip(height - bank * outside, 0, height) * (-1 if is_ditch else 1)
    if kind >= 0.25:
        land.is_bare |= outside < 0


def _add_water(land: Land, rng: np.random.Generator) -> None:
    """The sea at the foot of the land, or lakes that each have a level of their own."""
    if rng.random() < 0.5 and np.ptp(land.z) > 4:
        level = np.quantile(land.z, rng.uniform(0.1, 0.6))
        land.is_water, land.z = land.z < level, np.maximum(land.z, level)
        return
    field = land.field(rng, rng.uniform(6, 30), log_uniform(rng, 50, 300), 2.5)
    field += (land.z - land.z.mean()) / (land.z.std() + 1)
    lakes, count = ndimage.label(field < np.quantile(field, rng.uniform(0.05, 0.4)))
    levels = np.array(ndimage.minimum(land.z, lakes, np.arange(count + 1)))
    levels -= log_uniform(rng, 0.2, 2.5)
    distance, nearest = ndimage.distance_transform_edt(lakes == 0, land.pixel, return_indices=True)
    bank = log_uniform(rng, 0.1, 4) + np.median(land.slope(land.z))
    dug = np.minimum(land.z, levels[lakes[tuple(nearest)]] + bank * distance)
    land.z += np.clip(1 - distance / 30, 0, 1) * (dug - land.z)
    land.is_water = lakes > 0
