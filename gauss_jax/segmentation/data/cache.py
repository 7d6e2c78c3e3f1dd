"""Grid-subsampled training clouds on disk. Crops read only the rows that they need."""

import hashlib
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.errors import reading, writing
from gauss_jax.geometry.points import spatial_order
from gauss_jax.prefetch import prefetched
from gauss_jax.runtime import cache_folder
from gauss_jax.segmentation.data.grid import Grid, subsample
from gauss_jax.segmentation.data.regions import TICKS_PER_METRE, Region, split_regions
from gauss_jax.segmentation.data.sources import Cloud

LAYOUT_VERSION = 2
SETTINGS = ("grid", "region_cells", "attributes", "heights", "thinning", "classes", "ignore")
RUN = 128  # Rows are stored in compact runs of this many.
SAMPLES = 4  # Raw points kept per cell, whose labels the network is trained on.


class Piece(NamedTuple):
    """One region of one cloud, at one density."""

    path: Path
    origin: np.ndarray
    run_centres: np.ndarray
    codes: np.ndarray
    counts: np.ndarray  # Of each code.


def cached_pieces(clouds: list[Cloud], data: ConfigDict) -> list[Piece]:
    root = Path(data.cache or cache_folder() / "grids")
    folders = prefetched(partial(_cached, root=root, data=data), clouds)
    pieces = []
    for folder in tqdm(
        folders, "Subsampling", len(clouds), unit="cloud", delay=2, leave=False, disable=None
    ):
        for path in sorted(folder.glob("*.npz")):
            with np.load(path) as summary:
                pieces.append(Piece(path.with_suffix(".npy"), **summary))
    return pieces


def _cached(cloud: Cloud, root: Path, data: ConfigDict) -> Path:
    # No edit of a file can keep its change time, so a stale entry is never found.
    with reading(cloud.source, "a labelled cloud"):
        stats = [(path.resolve(), path.stat()) for path in cloud.files]
    files = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    key = repr((LAYOUT_VERSION, cloud.name, files, [data[setting] for setting in SETTINGS]))
    folder = root / hashlib.sha256(key.encode()).hexdigest()[:32]
    if not folder.exists():
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
        with writing(root), tempfile.TemporaryDirectory(dir=root) as scratch:
            staged = Path(scratch) / "pieces"
            staged.mkdir()
            _write_pieces(cloud, staged, data)
            try:
                staged.rename(folder)
            except OSError:  # Another process of the job may have got there first.
                if not folder.exists():
                    raise
    return folder


def _write_pieces(cloud: Cloud, folder: Path, data: ConfigDict) -> None:
    with split_regions(cloud.read(), data, cloud.source) as regions:
        for number, region in enumerate(regions.parts):
            for variant, share in enumerate(_kept_shares(region, data.thinning)):
                chunks = partial(_thinned, region, share)
                if next(chunks(), None) is None:
                    continue
                grid = subsample(chunks, data)
                rows = _rows(grid, chunks())[spatial_order(grid.points)]
                path = folder / f"{number:06}_{variant}.npy"
                np.save(path, rows)
                starts = np.arange(0, len(rows), RUN)
                codes, counts = np.unique(rows["labels"], return_counts=True)
                np.savez(
                    path.with_suffix(".npz"),
                    origin=region.origin + grid.corner / TICKS_PER_METRE,
                    run_centres=rows["point"][(starts + np.minimum(starts + RUN, len(rows))) // 2],
                    codes=codes,
                    counts=counts,
                )


def _kept_shares(region: Region, densities: tuple[float, ...]) -> list[float]:
    """1 for the region as it is, then a share for each density (points/m²) well below its own."""
    count, squares = 0, set()
    for chunk in region.chunks() if densities else ():
        count += len(chunk)
        squares |= {*np.unique(chunk["ticks"][:, :2] // (4 * TICKS_PER_METRE) @ [1 << 31, 1])}
    shares = [density * 16 * len(squares) / count for density in densities]
    return [1.0, *(share for share in shares if share < 0.7)]


def _thinned(region: Region, share: float) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for chunk in region.chunks():
        if len(kept := chunk if share >= 1 else chunk[rng.random(len(chunk)) < share]):
            yield kept


def _rows(grid: Grid, chunks: Iterator[np.ndarray]) -> np.ndarray:
    fields = [
        ("point", "f4", (3,)),
        ("features", "f2", grid.features.shape[1:]),
        ("offsets", "f2", (SAMPLES, 3)),
        ("attributes", "u1", (SAMPLES, 3)),
        ("labels", "i4", (SAMPLES,)),
    ]
    rows, rng = np.zeros(len(grid.keys), fields), np.random.default_rng(0)
    rows["point"], rows["features"] = grid.points, grid.features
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
