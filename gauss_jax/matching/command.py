"""`gauss-jax match`: files in, a folder of results out."""

import argparse
import functools
import json
import logging
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.batch.jobs import Item, Job, Outcome, file_state, find_inputs
from gauss_jax.batch.runner import run_folder
from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.labelled import write_column
from gauss_jax.io.output import check_replaceable, output_names, remove_ours, staged_folder
from gauss_jax.io.ply import write_ply
from gauss_jax.io.shapes import SHAPE_SUFFIXES, read_shape
from gauss_jax.matching.annotations import (
    Landmarks,
    Values,
    read_landmarks,
    read_values,
    write_landmarks,
    write_values,
)
from gauss_jax.matching.api import load_model
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.result import Match
from gauss_jax.training.runs import ModelSource

log = logging.getLogger(__name__)

MAPS = ("a_to_b.txt", "b_to_a.txt", "a_confidence.txt", "b_confidence.txt", "summary.json")
OPTIONAL = ("?_to_?.map", "b_values*", "b_landmarks.csv", "?_colours.ply", "a_on_b.ply", "match.*")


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
    states: str  # Of the files above, so that a changed one is read afresh.


def match_files(args: argparse.Namespace) -> None:
    files = [path and path.absolute() for path in (args.a, args.transfer, args.landmarks)]
    states = repr([file_state(path) for path in files if path and path.exists()])
    options = args.one_based, args.no_refine, args.no_pictures
    model = ModelSource.of(args.model, args.checkpoint)
    request = Request(files[0], model, args.columns, files[1], files[2], *options, states)
    if not args.b.is_dir():
        _match(request, args.b, args.out)
        log.info("Results are in %s, in each file's own units.", args.out)
        return
    _prepared(request)  # What is wrong with A or the model is wrong for every scan.
    folder, out, jobs = args.b.resolve(), args.out.resolve(), []
    recipe = [request.model.checksum, *map(str, request[2:])]
    for found in find_inputs(folder, SHAPE_SUFFIXES, out):
        others = [path for path in found if not any(f and path.samefile(f) for f in files)]
        for path, stem in zip(others, output_names(others), strict=True):
            name = path.relative_to(folder)
            run = functools.partial(_job, request, path, out / name.with_name(stem))
            jobs.append(Job([Item(name.as_posix(), [recipe, file_state(path)], 1)], run))
    if not jobs:
        raise GaussJaxError(f"{args.b}: holds no shape files to match")
    run_folder(jobs, out, "scan", args.scheduler)


@functools.lru_cache(1)
def _prepared(request: Request) -> tuple[Network, NamedShape, Values | None, Landmarks | None]:
    a = read_shape(request.a, request.columns)
    values = read_values(request.transfer, len(a.vertices)) if request.transfer else None
    landmarks = read_landmarks(request.landmarks, a) if request.landmarks else None
    return request.model.loaded(load_model), (a, str(request.a)), values, landmarks


def _job(request: Request, b: Path, out: Path, due: Collection[str], _: Path) -> Iterator[Outcome]:
    start = time.perf_counter()
    result, outputs = _match(request, b, out)
    row = {
        "points": len(result.b_to_a),
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": "; ".join(result.warnings),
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
        a, [(read_shape(b, request.columns), str(b))], not request.no_refine
    )
    with staged_folder(out, inputs) as scratch:
        if values:
            write_values(values, result, scratch)
        if landmarks:
            write_landmarks(landmarks, result, scratch / "b_landmarks.csv")
        _write_match(result, scratch, b, request)
        written = [out / path.name for path in scratch.iterdir()]
    # What an earlier match left would describe other shapes than the maps beside it.
    remove_ours({path for name in OPTIONAL for path in out.glob(name)} - {*written}, inputs)
    log.info("%s ↔ %s: confidence %.2f", request.a.name, b.name, result.confidence)
    if result.low_confidence:
        log.warning("Low confidence; do not rely on this map. %s.", "; ".join(result.warnings))
    return result, written


def _write_match(result: Match, folder: Path, b_path: Path, args: Request) -> None:
    for (source, target), side in (("ab", result), ("ba", result.reversed())):
        write_column(folder / f"{source}_to_{target}.txt", side.a_to_b)
        write_column(folder / f"{source}_confidence.txt", side.confidence_a.astype(float).round(4))
        if args.one_based:
            write_column(folder / f"{source}_to_{target}.map", side.a_to_b + 1)
    summary = {
        "format_version": 1,
        "a": {"file": str(args.a), "points": len(result.a_to_b)},
        "b": {"file": str(b_path), "points": len(result.b_to_a)},
        "model": args.model.source,
        "refined": not args.no_refine,
        "maps": "Line i of a_to_b.txt is the point of B that matches point i of A, both from 0.",
        "index_base": 0,
        "units": "Each file's own. The model rescales both shapes, so it needs none.",
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": result.warnings,
    }
    if not args.no_pictures:
        _write_pictures(result, folder, (args.a.name, b_path.name))
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def _write_pictures(result: Match, folder: Path, names: tuple[str, str]) -> None:
    from gauss_jax.viz.shapes import match_picture, position_colours
    from gauss_jax.viz.viewer import viewer_page

    colours = position_colours(result.a.vertices)
    views = [(result.a, colours), (result.b, colours[result.b_to_a])]
    moved = Shape(result.a_on_b, result.a.faces), colours
    for name, (shape, rgb) in zip(
        ("a_colours", "b_colours", "a_on_b"), (*views, moved), strict=True
    ):
        channels = dict(zip(("red", "green", "blue"), (255 * rgb).astype(np.uint8).T, strict=True))
        write_ply(folder / f"{name}.ply", shape, **channels)
    match_picture(result.a, result.b, result.b_to_a, result.confidence_b, names).savefig(
        folder / "match.png"
    )
    caption = (
        f"Matching points have the same colour. Drag to turn. Confidence: {result.confidence:.2f}. "
    )
    page = viewer_page(views, " and ".join(names), caption + "; ".join(result.warnings))
    (folder / "match.html").write_text(page, "utf-8", "replace")
