"""Label some adjoining tiles as one cloud, with a margin of those around them, and write each."""

import functools
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.batch.jobs import Job, Outcome, failure, outcomes
from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.cloud import Points, Units, chosen_rows
from gauss_jax.io.labelled import CONFIDENCE, HEIGHT, check_output, is_labelled_kind, write_labelled
from gauss_jax.io.output import IsKind, check_replaceable, staged_folder
from gauss_jax.io.points import file_crs, file_units, preview_points, read_points
from gauss_jax.segmentation.folders.plan import Tile
from gauss_jax.segmentation.folders.terrain import Raster, Terrain
from gauss_jax.segmentation.keeping import Keeping, label_points, report_kept
from gauss_jax.segmentation.segmenter import Segmenter, load_model
from gauss_jax.segmentation.tiling.dtm import CELL, SAME_GROUND, cell_keys
from gauss_jax.training.runs import ModelSource
lazy from gauss_jax.io.geotiff import write_geotiff
lazy from gauss_jax.viz.clouds import class_picture

log = logging.getLogger(__name__)

MARGIN_CELLS = 75  # 30 m for the shipped model.
PREVIEW_CELLS = 1000  # Across a hillshade, roughly at most.
GAP_REACH = 200.0  # Metres beyond a seam in which ground is sought, under a large roof or a lake.
THINNEST_OVERLAP = 0.3  # Metres.
SQUARE = 2.0  # Metres. In such squares, the ground of two tiles is compared.

Read = Callable[[], Iterable[Points]]

SHARE = "share of "  # Starts the report's column for each class.


class Options(NamedTuple):
    model: ModelSource
    units: str | None
    crs: str | None
    columns: str | None
    keeping: Keeping
    votes: int | None
    confidence: bool
    preview: bool
    height: bool
    terrain_cell: float | None  # In the file's units; None for no terrain model.
    terrain_classes: tuple[int, ...]
    is_named: bool  # The user named the one output file.
    quiet: bool

    def units_of(self, path: Path) -> Units:
        return file_units(path, self.units, self.columns, self.crs)

    def crs_of(self, path: Path) -> str | None:
        """As WKT."""
        with reading(path, "a cloud whose CRS a GeoTIFF can hold"):
            return file_crs(path, self.units, self.crs).wkt


def rim_name(tile: Tile) -> str:
    return hashlib.sha256(os.fsencode(tile.name)).hexdigest()[:32] + ".npz"


class Block(NamedTuple):
    options: Options
    members: list[Tile]
    around: list[Tile]  # Those that adjoin a member.
    farther: list[Tile]  # All others within `GAP_REACH`, if a terrain is needed.

    @property
    def model(self) -> Segmenter:
        return self.options.model.loaded(load_model)

    def run(self, due: Collection[str], scratch: Path) -> Iterator[Outcome]:
        """All members are labelled, so that the result does not depend on which are due."""
        start, reads, ready = time.perf_counter(), {}, []
        for tile in self.members:
            try:
                reads[tile.name] = self._reader(tile)
                if tile.name in due:
                    self._check(tile)
                    ready.append(tile)
            except GaussJaxError as error:
                if tile.name in due:
                    yield failure(tile.name, error)
        if not ready:
            return
        first = next(tile for tile in self.members if tile.name in reads)
        try:
            context = self._context(scratch)
            lent = self._replace(around=[tile for tile in self.around if tile.name in context])
            cloud = _Cloud(lent, reads, [*context.values()], first.source)
        except GaussJaxError:
            if len(self.members) == 1:
                raise
            for tile in ready:  # One of them is at fault, and the others can do without it.
                others = [other for other in self.members if other.name != tile.name]
                alone = self._replace(members=[tile], around=[*self.around, *others])
                yield from outcomes(Job((), alone.run), [tile.name], scratch)
            return
        pace = (time.perf_counter() - start) / sum(
            len(cloud.labels[rows]) for rows in cloud.rows.values()
        )
        for tile in ready:
            try:
                yield self._write(tile, cloud, pace)
            except GaussJaxError as error:
                yield failure(tile.name, error)

    def _read(self, tile: Tile) -> Iterator[Points]:
        own = self.options
        return read_points(tile.source, own.units, self.model.own_codes, own.columns, own.crs)

    def _reader(self, tile: Tile) -> Read:
        """Tiles that go together are small, and read at once so that a bad one harms no other."""
        if len(self.members) == 1:
            return functools.partial(self._read, tile)
        chunks = list(self._read(tile))
        for chunk in chunks:
            checked_points(chunk.xyz, tile.source)
        return lambda: chunks

    def _named(self, tile: Tile) -> dict[str, IsKind]:
        return {tile.target.name: is_labelled_kind} if self.options.is_named else {}

    def _inputs(self, tile: Tile) -> list[Any]:
        return [tile.source, self.options.model.source]

    def _check(self, tile: Tile) -> None:
        """Refuse what can be foreseen before any long work."""
        self.options.units_of(tile.source)
        check_replaceable(tile.target, self._inputs(tile), self._named(tile).get(tile.target.name))
        check_output(tile.source, tile.target, self.model.codes.tolist())
        if self.options.terrain_cell:
            check_replaceable(tile.target.with_suffix(".tif"), self._inputs(tile))
            self.options.crs_of(tile.source)

    def _context(self, scratch: Path) -> dict[str, Points]:
        """By tile, the points in the margin. Those within the block would double its own."""
        margin, found = self.margin, {}
        own = functools.cache(self._own_near_others)
        for tile in self.around:
            with suppress(GaussJaxError):  # Its own job names it.
                rim = self._rim(tile, margin, scratch)
                gaps = self._distances(rim.xyz)
                is_inside = gaps < -THINNEST_OVERLAP
                if is_inside.any() and not _agree(own(), rim.xyz[is_inside], tile):
                    continue  # It is of another date, and would make a step at the border.
                if (is_near := (gaps > 0) & (gaps < margin)).any():
                    found[tile.name] = rim.only(is_near)
        return found

    def _own_near_others(self) -> np.ndarray:
        chunks = (chunk.xyz for member in self.members for chunk in self._read(member))
        return np.concatenate(
            [
                xyz[np.any([_outside(xyz, tile) < 0 for tile in self.around], axis=0)]
                for xyz in chunks
            ]
        )

    def far_ground(self, gaps: np.ndarray) -> list[np.ndarray]:
        """Ground beyond the margin, around these places of the margin that have none near them.
        The tile on the other side does the same, so both span the gap alike."""
        low, high, chunks = gaps.min(0) - GAP_REACH, gaps.max(0) + GAP_REACH, []
        tree = search_tree(gaps)
        # With the members too, since a roof that ends at the seam would pass for ground.
        for tile in (*self.members, *self.around, *self.farther):
            assert tile.box is not None
            if (tile.box[0, :2] < high).all() and (tile.box[1, :2] > low).all():
                with suppress(GaussJaxError):
                    chunks += [
                        chunk.only(tree.query(chunk.xyz[:, :2], eps=0.2)[0] < GAP_REACH)
                        for chunk in self._read(tile)
                    ]
        if not (chunks := [chunk for chunk in chunks if len(chunk.xyz)]):
            return []
        result = label_points(
            self.model, chunks, self.members[0].source, self.options.keeping, 1, True
        )
        is_ground = np.isin(result.labels, self.options.terrain_classes) & ~result.is_noise
        found = chosen_rows((chunk.xyz for chunk in chunks), is_ground)
        return [xyz[self._distances(xyz) >= self.margin] for xyz in found]

    def _distances(self, xyz: np.ndarray) -> np.ndarray:
        return np.min([_outside(xyz, member) for member in self.members], axis=0)

    @property
    def margin(self) -> float:
        return MARGIN_CELLS * self.model.config.data.grid

    def _rim(self, tile: Tile, margin: float, scratch: Path) -> Points:
        """A tile's points near its edges, which spares its eight neighbours reading all of it."""
        path = scratch / rim_name(tile)
        if not path.exists():
            parts = [
                chunk.only(_outside(chunk.xyz, tile) > -3 * margin / 2)
                for chunk in self._read(tile)
            ]
            fields = zip(Points._fields, zip(*parts, strict=True), strict=True)
            arrays: Any = {name: np.concatenate(own) for name, own in fields if own[0] is not None}
            with staged_folder(scratch, private=True) as staged:
                np.savez(staged / path.name, **arrays)
        with np.load(path) as stored:
            return Points(**stored)

    def _write(self, tile: Tile, cloud: _Cloud, pace: float) -> Outcome:
        start, options, rows = time.perf_counter(), self.options, cloud.rows[tile.name]
        units, labels = options.units_of(tile.source), cloud.labels[rows]
        names = self.model.scheme.names
        extra = {CONFIDENCE: cloud.confidence[rows]} if options.confidence else {}
        if options.height:
            above = cloud.terrain(CELL).heights_above(cloud.xyz(tile.name), tile.source)
            extra[HEIGHT] = above / np.float32(abs(units.metres[2]))
        with staged_folder(tile.target.parent, self._inputs(tile), self._named(tile)) as staged:
            target = staged / tile.target.name
            write_labelled(tile.source, target, labels, extra)
            if options.terrain_cell:
                heights, corner, cell = cloud.raster(tile, options.terrain_cell * units.metres[0])
                place = np.rint(corner / cell) * options.terrain_cell, options.terrain_cell
                wkt = options.crs_of(tile.source)
                write_geotiff(target.with_suffix(".tif"), heights / units.metres[2], *place, wkt)
            if options.preview:
                self._draw(tile, cloud, names).savefig(f"{target}.png")
            outputs = [tile.target.with_name(path.name) for path in staged.iterdir()]
        report_kept(tile.source, labels, cloud.is_kept[rows], options.keeping)
        counts = {name: np.count_nonzero(labels == code) for code, name in names.items()}
        row = {"points": len(labels), "units": units.origin}
        row |= {SHARE + name: round(count / len(labels), 6) for name, count in counts.items()}
        row[f"{SHARE}other codes"] = round(1 - sum(counts.values()) / len(labels), 6)
        row["seconds"] = round(pace * len(labels) + time.perf_counter() - start, 2)
        return Outcome(tile.name, row, outputs)

    def _draw(self, tile: Tile, cloud: _Cloud, names: dict[int, str]) -> Any:
        labels, terrain = cloud.labels[cloud.rows[tile.name]], None
        rows, xyz = preview_points(cloud.reads[tile.name](), len(labels))
        if self.model.scheme.is_asprs:
            with suppress(GaussJaxError):  # A tile without ground still has its classes to show.
                terrain = cloud.raster(
                    tile, max(CELL, np.ptp(xyz[:, :2], axis=0).max() // PREVIEW_CELLS)
                )
        return class_picture(xyz, {tile.source.name: labels[rows]}, names, terrain)


class _Cloud:
    """A block's tiles and context, end to end, with their labels."""

    def __init__(
        self, block: Block, reads: dict[str, Read], context: list[Points], path: Path
    ) -> None:
        self._block, self.reads, self._context, options = block, reads, context, block.options
        self.rows: dict[str, slice] = {}
        self._terrains: dict[float, Terrain] = {}

        def chunks() -> Iterator[Points]:
            count = 0
            for name, read in reads.items():
                start = count
                for chunk in read():
                    count += len(chunk.xyz)
                    yield chunk
                self.rows[name] = slice(start, count)
            yield from context

        self.labels, self.confidence, self.is_kept, self._is_noise = label_points(
            block.model, chunks(), path, options.keeping, options.votes, options.quiet
        )

    @functools.cached_property
    def _far_ground(self) -> list[np.ndarray]:
        if not self._context:
            return []
        xy = np.concatenate([chunk.xyz[:, :2] for chunk in self._context])
        is_ground = np.isin(self.labels[-len(xy) :], self._block.options.terrain_classes)
        squares = cell_keys(xy, self._block.margin / 3)
        gaps = xy[np.unique(squares, return_index=True)[1]]
        if is_ground.any():
            gaps = gaps[search_tree(xy[is_ground]).query(gaps)[0] > self._block.margin / 2]
        return self._block.far_ground(gaps) if len(gaps) else []

    def xyz(self, name: str | None = None) -> Iterator[np.ndarray]:
        """Of one tile, or of everything."""
        sources = (
            [self.reads[name]()]
            if name
            else [*(read() for read in self.reads.values()), self._context]
        )
        return (chunk.xyz for chunk in itertools.chain(*sources))

    def terrain(self, cell: float) -> Terrain:
        if cell not in self._terrains:
            codes = self._block.options.terrain_classes
            self._terrains[cell] = Terrain(
                self.xyz, self.labels, codes, self._is_noise, cell, self._far_ground
            )
        return self._terrains[cell]

    def raster(self, tile: Tile, cell: float) -> Raster:
        own = chosen_rows(self.xyz(tile.name), ~self._is_noise[self.rows[tile.name]])
        return self.terrain(cell).raster(own, tile.source)


def _outside(xyz: np.ndarray, tile: Tile) -> np.ndarray:
    """How far each point is from the tile's box, on the map; negative within it."""
    assert tile.box is not None
    (west, south, _), (east, north, _) = tile.box
    x, y = xyz[:, 0], xyz[:, 1]
    return np.maximum(np.maximum(west - x, x - east), np.maximum(south - y, y - north))


def _agree(ours: np.ndarray, theirs: np.ndarray, tile: Tile) -> bool:
    """Whether a block and a tile have the same lowest heights where they overlap."""

    def lowest(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        xyz = xyz[np.argsort(xyz[:, 2])]
        keys, first = np.unique(cell_keys(xyz, SQUARE), return_index=True)
        return keys, xyz[first, 2]

    (keys, z), (other_keys, other_z) = lowest(ours[_outside(ours, tile) < 0]), lowest(theirs)
    _, own, other = np.intersect1d(keys, other_keys, True, return_indices=True)
    return not len(own) or bool(np.median(np.abs(z[own] - other_z[other])) < SAME_GROUND)
