"""What each stage of the airborne model gains: scores with that stage alone switched off.

    python -m tools.ablate_aerial TILE.laz ...

The tiles are those that training held out. It scores them, and new scenes remixed from them.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

import gauss_jax
from gauss_jax.io import asprs
from gauss_jax.io.cloud import Points
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation import segmenter
from gauss_jax.segmentation.airborne import coarse
from gauss_jax.segmentation.data.sources import labelled_files
from gauss_jax.segmentation.evaluation.ground import ground_figures
from gauss_jax.segmentation.scenes.remix import remix
from gauss_jax.segmentation.scenes.tiles import read_tile
from tools.ablation import ablation, remembered
from tools.score_aerial_variants import strays

SCENES = 24
SCORED = {
    "building": asprs.BUILDING,
    "water": asprs.WATER,
    "noise": asprs.NOISE,
    "low vegetation": asprs.LOW,
}


def figures(clouds: list[list[Points]], keeps_ground: bool, model: Any) -> dict[str, float]:
    """The mean terrain error, and IoUs over the points whose class is certain."""
    errors, pairs = [], []
    for chunks in clouds:
        true = np.concatenate([chunk.labels for chunk in chunks])
        found = model.label(chunks, "cloud", 1, keeps_ground, quiet=True).labels
        ground = ground_figures(true, found, lambda own=chunks: (chunk.xyz for chunk in own))
        errors.append(ground.get("terrain error", np.nan))
        pairs.append(np.stack([true, found])[:, np.isin(true, [*asprs.CLASSES])])
    row, both = {"terrain error": float(np.nanmean(errors))}, np.hstack(pairs)
    for name, codes in SCORED.items():
        is_class = np.isin(both, codes)
        row[name] = is_class.all(0).sum() / max(is_class.any(0).sum(), 1)
    return row


def with_strays(chunks: list[Points]) -> list[Points]:
    noise = strays(chunks[0].xyz, np.asarray(chunks[0].labels))
    return [*chunks, Points(noise, np.repeat(asprs.NOISE, len(noise) // 2))]


def with_origin(chunks: list[Points]) -> list[Points]:
    """With a point whose position was lost."""
    return [*chunks, Points(np.zeros((1, 3)), np.array([asprs.LOW_NOISE]))]


def main(*paths: str) -> None:
    segmenter._embedded, coarse._predict = map(remembered, (segmenter._embedded, coarse._predict))
    model = gauss_jax.load("aerial")
    files = [
        c for path in paths for c in labelled_files(Path(path), model.config.data, model.codes)
    ]
    sources = [*filter(None, (read_tile(cloud, []) for cloud in files))]
    scenes = [[remix(sources, random_stream(0, "ablation", k))] for k in range(SCENES)]
    tiles, rules = [[*cloud.read()] for cloud in files], "denoising flush_roofs mounds"
    for title, clouds, keeps_ground, names in (
        ("Held-out tiles, with strays", [*map(with_strays, tiles)], False, "denoising"),
        ("Held-out tiles, with a point at 0", [*map(with_origin, tiles)], False, "far_strays"),
        ("Scenes", scenes, False, rules),
        ("Scenes, with --keep 2", scenes, True, "known_ground"),
    ):
        score = functools.partial(figures, clouds, keeps_ground)
        print(title, ablation(model, names.split(), score), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
