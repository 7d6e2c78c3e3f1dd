"""The shipped airborne model on changed copies of labelled tiles.

python tools/score_aerial_variants.py TILE.laz ...

It gives the three-class mIoU on bare, thinned and tilted copies. Then it adds 0.1% of points 2 to
50 m underground and as many 60 to 400 m up, and gives the share of those that is found, and the
share of the others that enters or leaves the ground or the buildings. Last, it gives the share
that is right of the points whose confidence is above 0.95, with all vegetation as one class.
"""

import sys
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

import gauss_jax
from gauss_jax.io import asprs
from gauss_jax.segmentation.classes import class_numbers
from gauss_jax.segmentation.evaluation.scoring import (
    WITHOUT_OTHERS,
    confusion_matrix,
    headline_figures,
)
from gauss_jax.viz.report import table

CODES = np.array([*asprs.NAMES])
# The highest density in points/m², and the slope.
VARIANTS = {"bare": (np.inf, 0), "5/m²": (5, 0), "0.3/m²": (0.3, 0), "60% slope": (np.inf, 0.6)}


def variants(xyz: np.ndarray, true: np.ndarray) -> dict[str, float | None]:
    # Each point's rank in a random order, as the density at which it would still be kept.
    density, row = np.random.default_rng(0).permutation(len(xyz)) / np.prod(xyz.max(0)[:2]), {}
    for name, (most, slope) in VARIANTS.items():
        kept = density < most
        found = gauss_jax.segment(xyz[kept] + slope * xyz[kept, :1] * (0, 0, 1))
        confusion = confusion_matrix(
            *(class_numbers(c, CODES) for c in (true[kept], found)), len(CODES)
        )
        row[name] = headline_figures(confusion, CODES.tolist(), True).get(WITHOUT_OTHERS)
    return row


def strays(xyz: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Points underground, then as many in the air."""
    rng, count = np.random.default_rng(0), len(xyz) // 1000
    noise, ground = xyz[rng.integers(len(xyz), size=2 * count)], xyz[np.isin(true, asprs.TERRAIN)]
    noise[:, 2] = ground[KDTree(ground[:, :2]).query(noise[:, :2])[1], 2]
    noise[:, 2] += np.concatenate([-rng.uniform(2, 50, count), rng.uniform(60, 400, count)])
    return noise


def with_noise(xyz: np.ndarray, true: np.ndarray) -> dict[str, float]:
    noise = strays(xyz, true)
    before, confidence = gauss_jax.segment(xyz, return_confidence=True)
    after = gauss_jax.segment(np.vstack([xyz, noise]))
    is_right = (before == true) | (asprs.is_vegetation(before) & asprs.is_vegetation(true))
    is_sure = (confidence > 0.95) & np.isin(true, CODES[CODES != asprs.OTHER])
    moved = [
        (before == code) != (after[: len(xyz)] == code) for code in (asprs.GROUND, asprs.BUILDING)
    ]
    return {
        "noise found": np.isin(after[len(xyz) :], asprs.NOISE).mean(),
        "others moved": np.any(moved, 0).mean(),
        "sure": is_sure.mean(),
        "right": is_right[is_sure].mean(),
    }


if __name__ == "__main__":
    gauss_jax.runtime.cache_compilations()
    rows = []
    for path in map(Path, sys.argv[1:]):
        tile = laspy.read(path)
        xyz, true = tile.xyz - tile.xyz.min(0), np.array(tile.classification)
        has_three = {asprs.HIGH, asprs.BUILDING} <= {*true.tolist()}
        rows.append(
            {
                "tile": path.stem,
                **with_noise(xyz, true),
                **(variants(xyz, true) if has_three else {}),
            }
        )
    print(table(rows))
