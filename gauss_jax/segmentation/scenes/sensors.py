"""What scanners, software and vendors do to a cloud before it is delivered."""

import numpy as np
from scipy import ndimage

from gauss_jax.io.asprs import (
    GROUND,
    HIGH_NOISE,
    LOW,
    LOW_NOISE,
    WATER,
    is_vegetation,
    vegetation_class,
)
from gauss_jax.segmentation.scenes.landforms import Land
from gauss_jax.segmentation.scenes.rows import (
    heading,
    is_solid,
    is_terrain,
    joined,
    log_uniform,
    new_rows,
    only,
)

# The chance of each.
CLOSED_CANOPY, BRUSH, ONE_RETURN, PHOTOGRAMMETRY = 0.35, 0.28, 0.16, 0.07
THICK, SHIFTED, GAPS, NOISY = 0.22, 0.25, 0.3, 0.4
# The side of a square without ground, and the height below which its lowest plant passes for it.
ENVELOPES = ((1.5, 0.25), (2.4, 0.45), (4.5, 0.9), (9, 2))
GRASS = 0.12  # Lower plants cannot be told from the ground.
CANOPY_HEIGHT = 5
SPARSE = 2.5  # Points/m².


def delivered(rows: np.ndarray, land: Land, density: float, rng: np.random.Generator) -> np.ndarray:
    has_brush = rng.random() < BRUSH * (0.3 if density < SPARSE else 1)
    if has_brush:
        rows = _in_brush(rows, land, rng)
    if rng.random() < CLOSED_CANOPY / (1 + has_brush):
        rows = _closed_canopy(rows, land, density, rng)
    kind = rng.random()
    if kind < PHOTOGRAMMETRY:
        rows = _surface_only(rows, land, density, rng)
    elif kind < PHOTOGRAMMETRY + ONE_RETURN:
        number, count = rows["returns"].T
        rows = only(rows, number <= 1 if rng.random() < 0.6 else number >= count)
        rows["returns"] = rows["returns"] if rng.random() < 0.4 else 1
    if rng.random() < THICK / (1 + 2 * has_brush):
        rows = _thickened(rows, rng)
    elif rng.random() < 0.3:
        rows["z"] += rng.normal(0, rng.uniform(0, 0.04), len(rows))
    if density < SPARSE:  # So few points cannot tell grass from uneven ground.
        rows["label"][(rows["label"] == LOW) & (rows["height"] < 0.25)] = GROUND
        rows["z"] += (
            land.at(land.field(rng, 2, 12), rows["xy"])
            * rng.uniform(0, 0.12)
            * (rows["label"] == GROUND)
        )
    if rng.random() < SHIFTED:  # A strip that is shifted sideways doubles every steep face.
        is_shifted = rng.random(len(rows)) < rng.uniform(0.2, 0.5)
        rows["xy"][is_shifted] += heading(rng)[0] * log_uniform(rng, 0.05, 0.4)
    return _with_lowest_as_ground(
        _with_gaps(rows, land, rng) if rng.random() < GAPS else rows, land
    )


def _with_lowest_as_ground(rows: np.ndarray, land: Land) -> np.ndarray:
    """Where no pulse reached the ground, a vendor's filter takes the lowest plant for it. That
    gives a better terrain than a wide gap would."""
    for side, highest in ENVELOPES:
        pixels, lowest = _pixels(rows, land, side / 3)
        lowest += np.inf
        np.minimum.at(lowest, pixels, np.where(is_terrain(rows), -np.inf, rows["height"]))
        # The square is centred on the plant, since the network could not learn a fixed grid.
        is_lowest = rows["height"] == ndimage.minimum_filter(lowest, 3)[pixels]
        rows["label"][is_lowest & is_vegetation(rows["label"]) & (rows["height"] < highest)] = (
            GROUND
        )
    return rows


def _pixels(
    rows: np.ndarray, land: Land, pixel: float
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Each row's pixel, and a raster of zeros that holds them all."""
    count = int(land.side / pixel) + 1
    pixels = ((rows["xy"] + land.side / 2) // pixel).astype(int).clip(0, count - 1)
    return tuple(pixels.T), np.zeros((count, count), np.float32)


def _in_brush(rows: np.ndarray, land: Land, rng: np.random.Generator) -> np.ndarray:
    """Heath, ferns and scrub stop most pulses, at any depth. They are too low for a second return,
    so their points have the return numbers that the ground would have had."""
    cover = np.clip(land.field(rng, 5, 60) + rng.uniform(0, 3), 0, 1) * ~land.is_bare
    lumps = land.field(rng, log_uniform(rng, 0.8, 3), log_uniform(rng, 2, 12), 1.5)
    # Lower or smoother brush could not be told from thick ground.
    tops = log_uniform(rng, 0.7, 3) * np.exp(rng.uniform(0.25, 0.7) * lumps)
    tops *= np.exp(rng.uniform(0, 0.5) * land.field(rng, 10, 50)) * cover
    reaching = log_uniform(rng, 0.01, 0.4) * np.exp(-rng.random() * lumps)
    own = np.flatnonzero(rows["label"] == GROUND)
    own = own[rng.random(len(own)) > land.at(reaching, rows["xy"][own])]
    depths = rng.beta(log_uniform(rng, 0.9, 4), log_uniform(rng, 1.2, 4), len(own))
    heights = land.at(tops, rows["xy"][own]) * depths
    rows["z"][own] += heights
    rows["height"][own] = heights
    rows["label"][own] = np.where(heights < GRASS, GROUND, vegetation_class(heights))
    return rows


def _closed_canopy(
    rows: np.ndarray, land: Land, density: float, rng: np.random.Generator
) -> np.ndarray:
    """In leaf, or in the tropics, few pulses reach the ground, and undergrowth stops some."""
    pixels, cover = _pixels(rows, land, max(1.5, 2 / density**0.5))
    np.maximum.at(cover, pixels, (rows["height"] > CANOPY_HEIGHT) & ~is_solid(rows))
    is_shaded = ndimage.grey_closing(cover, 3)[pixels] > 0
    if rng.random() < 0.6:
        shoots = only(rows, is_shaded & is_terrain(rows) & (rng.random(len(rows)) < rng.random()))
        shoots = np.repeat(shoots, rng.integers(1, 4))
        shoots["xy"] += rng.normal(0, 0.2, (len(shoots), 2))
        growth = log_uniform(rng, 0.7, 4) * np.exp(
            0.7 * land.at(land.field(rng, 1.5, 10), shoots["xy"])
        )
        shoots["height"] = 0.2 + growth * rng.gamma(rng.uniform(1, 3), 0.6, len(shoots))
        shoots["z"] += shoots["height"]
        shoots["label"] = vegetation_class(shoots["height"])
        rows, is_shaded = joined(rows, shoots), np.append(is_shaded, np.ones(len(shoots), bool))
    through = log_uniform(rng, 0.005, 0.4) * np.exp(land.at(land.field(rng, 4, 30), rows["xy"]))
    chance = through ** np.clip(1 - rows["height"] / log_uniform(rng, 4, 25), 0, 1)
    # A pulse that does not reach the ground has its last return among the leaves.
    is_last = is_shaded & (rng.random(len(rows)) < rng.uniform(0.2, 1))
    rows["returns"][is_last, 1] = rows["returns"][is_last, 0]
    return only(rows, ~is_shaded | is_solid(rows) | (rng.random(len(rows)) < chance))


def _surface_only(
    rows: np.ndarray, land: Land, density: float, rng: np.random.Generator
) -> np.ndarray:
    """Photographs give the top surface alone, with its edges rounded."""
    pixels, tops = _pixels(rows, land, 1.3 / density**0.5)
    tops -= np.inf
    np.maximum.at(tops, pixels, rows["height"])
    tops = ndimage.grey_closing(tops, 2).clip(0)
    smooth = ndimage.gaussian_filter(tops, rng.uniform(0.3, 0.9))[pixels]
    is_top = rows["height"] > tops[pixels] - 0.4
    rows["z"] += (smooth - rows["height"]).clip(-1, 0.15) * (smooth > 0.3)
    rows["z"] += land.at(land.field(rng, 1, 6), rows["xy"]) * rng.uniform(0, 0.06)
    rows["returns"] = 1
    return only(rows, is_top)


def _thickened(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scatter in range, and flight strips that do not agree. Grass is lost in it."""
    scatter, misfit = log_uniform(rng, 0.05, 0.2), rng.uniform(0.1, 0.5) * (rng.random() < 0.4)
    overlap = (rows["xy"] @ heading(rng)[0]) / rng.uniform(20, 60) + rng.normal(0, 2)
    strips = (rng.random(len(rows)) < np.where(overlap > 1, 0, rng.uniform(0.3, 0.7))) - 0.5
    rows["z"] += rng.normal(0, scatter, len(rows)) + misfit * strips
    rows["xy"] += rng.normal(0, scatter / 2, (len(rows), 2))
    rows["label"][(rows["label"] == LOW) & (rows["height"] < 2.5 * scatter + misfit / 2)] = GROUND
    return rows


def _with_gaps(rows: np.ndarray, land: Land, rng: np.random.Generator) -> np.ndarray:
    """Strips overlap in places, leave holes in others, and end in the middle of a tile."""
    across = rows["xy"] @ heading(rng)[0] - land.random_position(rng)[0]
    is_thinned = (across > 0) & (rng.random(len(rows)) < rng.uniform(0.2, 0.7))
    in_hole = land.at(land.field(rng, 8, 60), rows["xy"]) > rng.uniform(1.2, 3)
    is_missed = np.abs(across) < rng.uniform(1, 8) * (rng.random() < 0.3)
    return only(rows, ~(is_thinned | in_hole | is_missed))


def with_noise(rows: np.ndarray, land: Land, rng: np.random.Generator) -> np.ndarray:
    """Single points, clumps and sheets: below the ground, and as birds, mist and cloud."""
    if rng.random() > NOISY or not len(rows):
        return rows
    parts, clear = [rows], max(35, np.quantile(rows["height"], 0.999) + 15)
    kinds = (LOW_NOISE, -1, 1.5, 40, 1200), (HIGH_NOISE, 1, clear, 500, 6000)
    for label, sign, nearest, farthest, largest in kinds:
        singles = round(len(rows) * log_uniform(rng, 5e-5, 5e-3)) * (rng.random() < 0.7)
        clumps = rng.integers(1, 6) * (rng.random() < 0.65)
        largest = max(4, min(largest, len(rows) // 20))
        sizes = np.array([1] * singles + [log_uniform(rng, 4, largest) for _ in range(clumps)], int)
        seeds = np.repeat(rng.integers(len(rows), size=len(sizes)), sizes)
        distances = np.exp(rng.uniform(np.log(nearest), np.log(farthest), len(sizes)))
        distances *= np.where(rng.random(len(sizes)) < 0.01, 100, 1)  # Such as −9999 for no data.
        radii = np.sqrt(sizes - 1) * np.exp(rng.uniform(np.log(0.08), np.log(0.8), len(sizes)))
        radii = radii.clip(max=land.side / (12 if sign < 0 else 4))
        depths = np.minimum(radii, 8) * 0.6 * rng.random(len(sizes)) ** 2
        offsets = np.repeat(np.stack([radii, radii, depths], 1), sizes, axis=0)
        is_sheet = rng.random() < 0.5  # With a sharp rim, as the echo of a pond or a window has.
        offsets *= (
            rng.uniform(-1.5, 1.5, offsets.shape) if is_sheet else rng.normal(size=offsets.shape)
        )
        xy = rows["xy"][seeds] + offsets[:, :2] + rng.normal(0, 0.2, (len(seeds), 2))
        xy = xy.clip(-land.side / 2, land.side / 2)
        z = sign * land.height(rows["xy"][seeds]) + np.repeat(distances, sizes) + offsets[:, 2]
        parts.append(new_rows(xy, sign * np.maximum(z, sign * land.height(xy) + nearest), label))
        parts[-1]["returns"] = rows["returns"][seeds] if rng.random() < 0.5 else 1
    return joined(*parts)


def water_returns(water: np.ndarray, land: Land, rng: np.random.Generator) -> np.ndarray:
    """Calm water mirrors most pulses away; a rough sea returns them all."""
    patchiness = land.at(land.field(rng, 10, 100), water["xy"]) * rng.uniform(0, 1.5)
    water = only(water, rng.random(len(water)) < log_uniform(rng, 0.04, 1.5) * np.exp(patchiness))
    waves = log_uniform(rng, 0.02, 0.25) * (rng.random() < 0.35)
    water["z"] += waves * land.at(land.field(rng, 2, log_uniform(rng, 4, 25)), water["xy"])
    water["z"] += rng.normal(0, log_uniform(rng, 0.01, 0.07), len(water))
    water["label"] = WATER
    return water
