"""Grid-subsampled training clouds on disk. Crops read only the rows that they need."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.errors import writing
from gauss_jax.geometry.points import spatial_order
from gauss_jax.io import asprs
from gauss_jax.io.changes import content_digest
from gauss_jax.io.output import staged_folder
from gauss_jax.prefetch import prefetched
from gauss_jax.runtime import cache_folder, usable_cores
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.tiling.dtm import points_per_square_metre
from gauss_jax.segmentation.tiling.grid import Grid, cell_features, subsample
from gauss_jax.segmentation.tiling.pillars import PILLAR_CELLS, Pillars, build_pillars
from gauss_jax.segmentation.tiling.regions import Region, split_regions
from gauss_jax.segmentation.tiling.settings import FIXED_PER_METRE, Tiling

LAYOUT_VERSION = 5
RUN = 128  # Rows are stored in compact runs of this many.
SAMPLES = 4  # Raw points kept per cell, whose labels the network is trained on.
EXAMPLES = 16  # Positions kept of each label, on which crops can be centred.


class CachedRegion(NamedTuple):
    """One region of one cloud, at one density."""

    path: Path
    origin: np.ndarray
    run_centres: np.ndarray
    run_labels: np.ndarray  # The label at each of those.
    codes: np.ndarray  # The labels that occur.
    counts: np.ndarray  # Of each.
    examples: np.ndarray  # (codes, EXAMPLES, 3)

    @property
    def pillar_path(self) -> Path:
        return self.path.with_suffix(".pillars.npy")


def cached_regions(clouds: list[Cloud], data: ConfigDict) -> list[CachedRegion]:
    root = Path(data.cache or cache_folder() / "grids")
    folders = prefetched(partial(_cached, root=root, data=data), clouds, usable_cores())
    regions = []
    folders = tqdm(folders, "Subsampling", len(clouds), False, unit="cloud", delay=2, disable=None)
    for folder in folders:
        for path in sorted(folder.glob("*.npz")):
            with np.load(path) as summary:
                regions.append(CachedRegion(path.with_suffix(".npy"), **summary))
    return regions


def _cached(cloud: Cloud, root: Path, data: ConfigDict) -> Path:
    settings = Tiling.of(data), data.thinning, data.classes, data.ignore, data.meanings
    names = [path.name for path in cloud.files]  # They choose the reader, and the rules for codes.
    key = repr((LAYOUT_VERSION, cloud.name, cloud.recipe, names, cloud.digest(), settings))
    folder = root / content_digest(key.encode())
    if not (folder / "complete").exists():  # Two processes that both get here write the same.
        with writing(root):
            folder.mkdir(parents=True, exist_ok=True)
            with staged_folder(folder, private=True) as scratch:
                _write_regions(cloud, scratch, data)
            (folder / "complete").touch()
    return folder


def _write_regions(cloud: Cloud, folder: Path, data: ConfigDict) -> None:
    tiling, densities = Tiling.of(data), () if cloud.is_generated else data.thinning
    with split_regions(cloud.read(), tiling, cloud.source, cloud.is_generated) as regions:
        for number, whole in enumerate(regions.parts):
            for variant, share in enumerate(_kept_shares(whole, densities)):
                if next((region := whole._replace(share=share)).chunks(), None) is not None:
                    _write_region(region, folder / f"{number:06}_{variant}.npy", tiling)


def _write_region(region: Region, path: Path, tiling: Tiling) -> None:
    grid = subsample(region, tiling)
    rows = _rows(grid, cell_features(grid, tiling), region.chunks())
    if tiling.has_pillars:
        pillars = build_pillars(grid, PILLAR_CELLS * tiling.grid)
        rows["pillar"] = pillars.of_cells
        np.save(path.with_suffix(".pillars.npy"), _pillar_rows(pillars, rows[pillars.lowest]))
    rows = rows.take(spatial_order(grid.points))
    np.save(path, rows)
    starts, rng = np.arange(0, len(rows), RUN), np.random.default_rng(0)
    codes, counts = np.unique(rows["labels"], return_counts=True)
    labels = rows["labels"].ravel()
    chosen = [rng.choice(np.flatnonzero(labels == code), EXAMPLES) // SAMPLES for code in codes]
    centres = rows[(starts + np.minimum(starts + RUN, len(rows))) // 2]
    np.savez(
        path.with_suffix(".npz"),
        origin=region.origin + grid.corner / FIXED_PER_METRE,
        run_centres=centres["point"],
        run_labels=centres["labels"][:, 0],
        codes=codes,
        counts=counts,
        examples=rows["point"][np.array(chosen)],
    )


def _pillar_rows(pillars: Pillars, lowest: np.ndarray) -> np.ndarray:
    fields = [
        ("point", "f4", 3),
        ("features", "f2", pillars.features.shape[1:]),
        ("label", "i4"),
        ("rank", "i1"),
    ]
    rows = np.zeros(len(lowest), fields)
    rows["point"], rows["features"], rows["rank"] = lowest["point"], pillars.features, pillars.ranks
    has_ground = (lowest["labels"] == asprs.GROUND).any(1)  # Grass shares its cell with the ground.
    rows["label"] = np.where(has_ground, asprs.GROUND, lowest["labels"][:, 0])
    return rows


def _kept_shares(region: Region, densities: tuple[float, ...]) -> list[float]:
    """1 for the region as it is, then a share for each density (points/m²) well below its own."""
    if not densities:
        return [1.0]
    own = points_per_square_metre(c["fixed"][:, :2] / FIXED_PER_METRE for c in region.chunks())
    return [1.0, *(density / own for density in densities if density < 0.7 * own)]


def _rows(grid: Grid, features: np.ndarray, chunks: Iterator[np.ndarray]) -> np.ndarray:
    fields = [
        ("point", "f4", (3,)),
        ("features", "f2", features.shape[1:]),
        ("offsets", "f2", (SAMPLES, 3)),
        ("attributes", "u1", (SAMPLES, grid.attributes.shape[1])),
        ("labels", "i4", (SAMPLES,)),
        ("pillar", "i4"),
    ]
    rows, rng = np.zeros(len(grid.keys), fields), np.random.default_rng(0)
    rows["point"], rows["features"] = grid.points, features
    # Each slot keeps the raw point that drew the lowest ticket: a uniform choice, streamed.
    lowest = np.full((SAMPLES, len(rows)), np.inf)
    for chunk in chunks:
        cells = grid.cells_of(chunk)
        offsets = grid.offsets(chunk, cells)
        for slot in range(SAMPLES):
            tickets = rng.random(len(chunk))
            np.minimum.at(lowest[slot], cells, tickets)
            won = np.flatnonzero(tickets == lowest[slot, cells])
            rows["offsets"][cells[won], slot] = offsets[won]
            rows["attributes"][cells[won], slot] = chunk["attributes"][won]
            rows["labels"][cells[won], slot] = chunk["label"][won]
    return rows
