"""`gauss-jax segment`: clouds in, labelled clouds out."""

import argparse
import logging
from pathlib import Path

from gauss_jax.batch.inputs import find_inputs
from gauss_jax.batch.jobs import Item, Job
from gauss_jax.batch.runner import run_folder
from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.changes import file_state
from gauss_jax.io.output import output_names
from gauss_jax.io.points import CLOUD_SUFFIXES, LABELLED_SUFFIXES
from gauss_jax.segmentation.data.benchmarks import READERS
from gauss_jax.segmentation.folders.block import GAP_REACH, SHARE, Block, Options, rim_name
from gauss_jax.segmentation.folders.plan import (
    Tile,
    blocks,
    neighbours,
    read_tile,
    surveys,
    within_reach,
)
from gauss_jax.segmentation.keeping import Keeping
from gauss_jax.segmentation.segmenter import VOTED_POINTS, default_votes, load_model
from gauss_jax.training.runs import ModelSource
lazy from gauss_jax.io.crs import given_crs

log = logging.getLogger(__name__)


def segment_files(args: argparse.Namespace) -> None:
    is_folder = args.input.is_dir()
    wants_terrain = args.terrain or (args.terrain_classes and not args.height_above_ground)
    options = Options(
        model=ModelSource.of(args.model, args.checkpoint),
        units=args.units,
        crs=args.crs,
        columns=args.columns,
        keeping=Keeping(args.keep, args.relabel_all),
        votes=args.votes,
        confidence=args.confidence,
        preview=args.preview,
        height=args.height_above_ground,
        terrain_cell=args.cell_size or (1.0 if wants_terrain else None),
        terrain_classes=args.terrain_classes or asprs.ANY_GROUND,
        is_named=not is_folder and bool(args.out.suffix) and not args.out.is_dir(),
        quiet=is_folder,
    )
    if args.crs:
        given_crs(args.crs)  # If that is wrong, it is wrong for every file.
    model = options.model.loaded(load_model)
    if options.terrain_cell or options.height:
        if (source := model.config.data.source) in READERS:
            raise GaussJaxError(
                f"{args.model}: has the codes of {source}, in which 2 is not ground"
            )
        if not args.terrain_classes and asprs.GROUND not in (*model.codes, *args.keep):
            raise GaussJaxError(f"{args.model}: has no class 2, so it finds no ground; see --keep")
    if is_folder:
        folder, out = args.input.resolve(), args.out.resolve()
        groups, left_out = find_inputs(folder, CLOUD_SUFFIXES, out)
        run_folder(plan_jobs(folder, groups, out, options), left_out, out, "point", args.scheduler)
        return
    target = args.out if options.is_named else args.out / _result_names([args.input])[0]
    (outcome,) = Block(options, [Tile("file", args.input, target, 0)], [], []).run(["file"], Path())
    if outcome.cause:
        raise GaussJaxError(outcome.cause)
    row = outcome.row
    shares = (
        f"{key.removeprefix(SHARE)} {row[key]:.1%}"
        for key in row
        if key.startswith(SHARE) and row[key]
    )
    log.info(
        "%s: %s points; %s. Units: %s; --crs or --units overrides that.",
        target,
        f"{row['points']:,}",
        ", ".join(shares),
        row["units"],
    )


def _result_names(files: list[Path]) -> list[str]:
    names = [
        file.name if file.suffix.lower() in LABELLED_SUFFIXES else f"{stem}.labels"
        for file, stem in zip(files, output_names(files), strict=True)
    ]
    # Other programs go by the name, and the result is not COPC.
    plain, taken = [name.replace(".copc.", ".") for name in names], set(names)
    return [name if own in taken else own for name, own in zip(names, plain, strict=True)]


def plan_jobs(folder: Path, groups: list[list[Path]], out: Path, options: Options) -> list[Job]:
    tiles = []
    for files in groups:
        for source, result in zip(files, _result_names(files), strict=True):
            name = source.relative_to(folder)
            tiles.append(
                read_tile(
                    name.as_posix(),
                    source,
                    out / name.with_name(result),
                    options.units,
                    options.crs,
                )
            )
    if not tiles:
        raise GaussJaxError(f"{folder}: holds no point cloud files ({', '.join(CLOUD_SUFFIXES)})")
    if options.terrain_cell:
        _refuse_shared_stems(tiles)
    adjoining, states = neighbours(tiles), [[t.name, file_state(t.source)] for t in tiles]
    is_large, jobs = sum(tile.points for tile in tiles) > VOTED_POINTS and len(tiles) > 1, []
    for survey in surveys(adjoining):
        own = options
        if is_large or len(survey) > 1:  # Only a small job can spare the time for more votes.
            votes = 1 if is_large else default_votes(sum(tiles[k].points for k in survey))
            own = options._replace(votes=options.votes or votes)
        recipe = [own.model.checksum, *own[1:]]
        for members in blocks(tiles, survey):
            near = {other for k in members for other in adjoining[k]} - {*members}
            far: set[int] = set()
            if own.terrain_cell or own.height:
                far = far.union(*(within_reach(tiles, adjoining, k, GAP_REACH) for k in members))
            parts = [sorted(part) for part in (members, near, far - near - {*members})]
            # A block is labelled as one cloud, so each of its results depends on all of it.
            sources = [[states[k] for k in part] for part in parts]
            items = [
                Item(tiles[k].name, [recipe, sources, tiles[k].target.name], tiles[k].points)
                for k in members
            ]
            block = Block(own, *([tiles[k] for k in part] for part in parts))
            jobs.append(Job(items, block.run, [rim_name(tile) for tile in block.around]))
    return jobs


def _refuse_shared_stems(tiles: list[Tile]) -> None:
    seen: dict[Path, Tile] = {}
    for tile in tiles:
        if (other := seen.setdefault(tile.target.with_suffix(""), tile)) is not tile:
            raise GaussJaxError(f"{tile.source} and {other.source}: would share a .tif; rename one")
