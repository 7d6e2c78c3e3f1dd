"""`gauss-jax match`: files in, a folder of results out."""

import argparse
import functools
import itertools
import json
import logging
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gauss_jax.batch.jobs import Item, Job, Outcome
from gauss_jax.batch.runner import run_folder
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.io.changes import file_state
from gauss_jax.io.labelled import write_column
from gauss_jax.io.output import check_replaceable, remove_ours, staged_folder
from gauss_jax.io.ply import colour_columns, write_ply
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.api import load_model
from gauss_jax.matching.commands.landmarks import Landmarks, read_landmarks, write_matched
from gauss_jax.matching.commands.scans import find_scans, states
from gauss_jax.matching.commands.values import Values, read_values, write_values
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.result import Match
from gauss_jax.training.runs import ModelSource
from gauss_jax.viz.colouring import View, match_views
lazy from gauss_jax.viz.shapes import match_picture
lazy from gauss_jax.viz.viewer import viewer_page

log = logging.getLogger(__name__)

MAPS = ("a_to_b.txt", "b_to_a.txt", "a_confidence.txt", "b_confidence.txt", "summary.json")
OPTIONAL = ("?_to_?.map", "?_to_?.npz", "?_to_?_faces.txt", "b_values*", "b_landmarks.csv")
PICTURES = ("?_colours.ply", "match.*")


class Request(NamedTuple):
    """The command's arguments, but for B and the output."""

    a: Path
    model: ModelSource
    columns: str | None
    transfer: Path | None
    landmarks: Path | None
    one_based: bool
    no_refine: bool
    no_pictures: bool
    units: str | None
    states: str  # Of the files above, so that a changed one is read afresh.


def match_files(args: argparse.Namespace) -> None:
    files = [path and path.absolute() for path in (args.a, args.transfer, args.landmarks)]
    options = args.one_based, args.no_refine, args.no_pictures, args.units
    model = ModelSource.of(args.model, args.checkpoint)
    request = Request(files[0], model, args.columns, files[1], files[2], *options, states(files))
    if not args.b.is_dir():
        _match(request, args.b, args.out)
        log.info("Results are in %s, in each file's own units.", args.out)
        return
    _prepared(request)  # What is wrong with A or the model is wrong for every scan.
    out, jobs = args.out.resolve(), []
    recipe = [request.model.checksum, *map(str, request[2:])]
    groups, left_out = find_scans(args.b, out, files)
    for scan in itertools.chain(*groups):
        run = functools.partial(_job, request, scan.path, scan.stem)
        jobs.append(Job([Item(scan.name, [recipe, file_state(scan.path), scan.stem.name], 1)], run))
    run_folder(jobs, left_out, out, "scan", args.scheduler)


@functools.lru_cache(1)
def _prepared(request: Request) -> tuple[Network, NamedShape, Values | None, Landmarks | None]:
    a = read_shape(request.a, request.columns, allow_missing=True)
    values = read_values(request.transfer, len(a.vertices)) if request.transfer else None
    landmarks = read_landmarks(request.landmarks, a, "A") if request.landmarks else None
    network = request.model.loaded(load_model)
    if landmarks and network.is_for_specimens:
        log.warning("On teeth and bones, `gauss-jax register` places landmarks more exactly.")
    return (
        network.for_scans_in(request.units),
        (a, str(request.a)),
        values,
        landmarks,
    )


def _job(request: Request, b: Path, out: Path, due: Collection[str], _: Path) -> Iterator[Outcome]:
    start = time.perf_counter()
    result, outputs = _match(request, b, out)
    row = {
        "points": len(result.b_to_a),
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": "; ".join(result.warnings),
        "mirrored": result.mirrored,
        "missing_points": _missing(result.b),
        "a_matched": _share(result.has_match_a),
        "b_matched": _share(result.has_match_b),
        "seconds": round(time.perf_counter() - start, 2),
    }
    yield Outcome(next(iter(due)), row, outputs)


def _match(request: Request, b: Path, out: Path) -> tuple[Match, list[Path]]:
    """The match of A and one other shape, and the files that it wrote."""
    inputs = [p for p in (request.a, b, request.transfer, request.landmarks) if p]
    for name in MAPS:
        check_replaceable(out / name, inputs)
    model, a, values, landmarks = _prepared(request)
    (result,) = model.match_many(
        a, [(read_shape(b, request.columns, allow_missing=True), str(b))], not request.no_refine
    )
    with staged_folder(out, inputs) as scratch:
        if values:
            write_values(values, result, scratch)
        if landmarks:
            write_matched(landmarks, result, scratch / "b_landmarks.csv")
        _write_match(result, scratch, b, request)
        written = [out / path.name for path in scratch.iterdir()]
    # What an earlier match left would describe other shapes than the maps beside it.
    remove_ours(
        {path for name in OPTIONAL + PICTURES for path in out.glob(name)} - {*written}, inputs
    )
    log.info(
        "%s ↔ %s: confidence %.2f; %.0f%% of the first and %.0f%% of the second are matched",
        *(request.a.name, b.name, result.confidence),
        *(100 * result.has_match_a.mean(), 100 * result.has_match_b.mean()),
    )
    for path, shape in ((request.a, result.a), (b, result.b)):
        if count := _missing(shape):
            log.info("%s: %d points are NaN, and have no match.", path.name, count)
    if result.mirrored and not result.low_confidence:
        log.info("%s is a mirror image of %s.", b.name, request.a.name)
    if result.low_confidence:
        log.warning("Low confidence; do not rely on this map. %s.", "; ".join(result.warnings))
    return result, written


def _missing(shape: Shape) -> int:
    return int(np.isnan(shape.vertices[:, 0]).sum())


def _share(mask: np.ndarray) -> float:
    return round(float(mask.mean()), 3)


def _write_match(result: Match, folder: Path, b_path: Path, args: Request) -> None:
    for (source, target), side in (("ab", result), ("ba", result.reversed())):
        write_column(folder / f"{source}_to_{target}.txt", side.a_to_b)
        write_column(folder / f"{source}_confidence.txt", side.confidence_a.astype(float).round(4))
        write_column(folder / f"{source}_has_match.txt", side.has_match_a.astype(int))
        if side.b.faces is not None:
            _write_landings(side, folder / f"{source}_to_{target}")
        if args.one_based:
            write_column(folder / f"{source}_to_{target}.map", side.a_to_b + 1)
    summary = {
        "format_version": 1,
        "a": {
            "file": str(args.a),
            "points": len(result.a_to_b),
            "missing_points": _missing(result.a),
            "matched": _share(result.has_match_a),
        },
        "b": {
            "file": str(b_path),
            "points": len(result.b_to_a),
            "missing_points": _missing(result.b),
            "matched": _share(result.has_match_b),
        },
        "model": args.model.source,
        "refined": not args.no_refine,
        "maps": "Line i of a_to_b.txt is the point of B that matches point i of A, both from 0.",
        "index_base": 0,
        "units": "Each file's own. The model rescales both shapes, so it needs none.",
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": result.warnings,
        "mirrored": result.mirrored,
    }
    views = match_views(result)
    columns = colour_columns(255 * views[0][1]) | {"has_match": result.has_match_a.astype(np.uint8)}
    faces = (result.a.mirrored() if result.mirrored else result.a).faces
    write_ply(folder / "a_on_b.ply", Shape(result.a_on_b, faces), **columns)
    if not args.no_pictures:
        _write_pictures(result, views, folder, (args.a.name, b_path.name))
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def _write_landings(side: Match, stem: Path) -> None:
    rows = np.column_stack([side.a_to_b_faces, side.a_to_b_weights])
    np.savetxt(f"{stem}_faces.txt", rows, "%d %.5f %.5f %.5f")
    sparse.save_npz(f"{stem}.npz", side.a_to_b_matrix, compressed=False)


def _write_pictures(result: Match, views: list[View], folder: Path, names: tuple[str, str]) -> None:
    for name, shape, (_, rgb) in zip("ab", (result.a, result.b), views, strict=True):
        write_ply(folder / f"{name}_colours.ply", shape, **colour_columns(255 * rgb))
    parts = [finite_part(shape) for shape, _ in views]
    views = [(part, rgb[rows]) for (part, rows), (_, rgb) in zip(parts, views, strict=True)]
    match_picture(views, result.confidence_b[parts[1][1]], names).savefig(folder / "match.png")
    caption = (
        "Matching points have the same colour, and grey ones have no match. Drag to turn. "
        f"Confidence: {result.confidence:.2f}. "
    )
    page = viewer_page(views, " and ".join(names), caption + "; ".join(result.warnings))
    (folder / "match.html").write_text(page, "utf-8", "replace")
